"""The archives and queries that the benchmarks of asking share."""

import csv
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from diagnosis_sets import rows_of

from medalike import Archive

QUERY_FOLDS = {"0", "1"}


@dataclass(frozen=True)
class Bench:
    work: Path
    """Where archives are kept."""
    scratch: Path
    most_queries: int
    tuning: bool
    """Ask with the stored folds, each image without its own patient, and leave the query folds unread."""

    def stored(self, name):
        return [row for row in rows_of(name) if row["fold"] not in QUERY_FOLDS]

    def queries(self, name, wanted=lambda row: True):
        rows = [row for row in rows_of(name) if (row["fold"] in QUERY_FOLDS) != self.tuning and wanted(row)]
        return random.Random(0).sample(rows, min(len(rows), self.most_queries))

    def archive(self, name):
        """Folds 2 to 4 of a set, with patients and no labels. It is a copy, free to be changed."""
        kept, copy = self.work / name, self.scratch / "copy"
        with Archive.open(kept, create=True) as archive:
            if not archive.status().images:
                rows = self.stored(name)
                patients = self.table(rows, patient_id=lambda row: f"patient {row['group']}")
                archive.index(*(row["path"] for row in rows), labels=patients)
        shutil.rmtree(copy, ignore_errors=True)
        return Archive.open(shutil.copytree(kept, copy))

    def table(self, rows, **columns):
        """A label table. Each column is a function of a row."""
        path = self.scratch / "table.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["path", *columns])
            writer.writerows([row["path"], *(column(row) for column in columns.values())] for row in rows)
        return path


def precision(hits, truth, wanted):
    """P@10, in percent. `truth` is by path. A hit that is missing counts as wrong."""
    return 10 * sum(truth[hit.path] == wanted for hit in hits[:10])

"""Measures what `medalike adapt` gains on the diagnosis sets, with its defaults. It needs the torch extra.

    uv run python benchmarks/adapting.py [SET ...] [--work DIR] [--boxes N] [--together] [--steps N]

Folds 2 to 4 are the archive and folds 0 and 1 the queries. All ten sets take about 70 minutes of one core.
"""

import argparse
import csv
import random
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from operator import eq
from pathlib import Path

import numpy as np
from diagnosis_sets import NAMES, rows_of

from medalike import Archive

QUERY_FOLDS = {"0", "1"}
COLUMNS = ("balanced accuracy", "P@10", "all hits wrong", "calibration error", "coverage")
MIN_QUERIES = 5


def build(names, unlabelled, steps, folder):
    """Index the stored folds of these sets, and adapt to them."""
    stored = [
        [row["path"], "" if name in unlabelled else row["label"], f"{name} {row['group']}"]
        for name in [*names, *unlabelled]
        for row in rows_of(name)
        if row["fold"] not in QUERY_FOLDS
    ]
    with folder.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "label", "patient_id"], *stored])
    with Archive.open(folder, create=True) as archive:
        archive.index(*(path for path, _, _ in stored), labels=folder.with_suffix(".csv"))
        clock, processor = time.monotonic(), time.process_time()
        adaptation = archive.adapt(steps=steps)
    seconds = f"{time.monotonic() - clock:.0f} seconds, {time.process_time() - processor:.0f} CPU seconds"
    print(f"{folder.name}: {seconds}, {adaptation}")


@contextmanager
def frozen_and_adapted(names, options):
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := (options.work or Path(scratch)) / "+".join([*names, *options.unlabelled])).exists():
            folder.parent.mkdir(exist_ok=True)
            build(names, options.unlabelled, options.steps, folder)
        with Archive.open(folder) as adapted:
            adapted.backup(Path(scratch, "reverted"))
            with Archive.open(Path(scratch, "reverted")) as frozen:
                frozen.revert_adaptation()
                yield frozen, adapted


def queries_of(name):
    return [row for row in rows_of(name) if row["fold"] in QUERY_FOLDS]


def hits_of(archive, queries):
    answers = archive.search_many([row["path"] for row in queries])
    return [[hit.id for hit in answer.hits] for answer in answers]


def mean_over_diagnoses(queries, values):
    by_label = defaultdict(list)
    for row, value in zip(queries, values, strict=True):
        by_label[row["label"]].append(value)
    return np.mean([np.mean(each) for each in by_label.values() if len(each) >= MIN_QUERIES])


def figures(archive, queries):
    """Return the `COLUMNS` in percent. The last two are over the queries that get a differential."""
    answers = list(archive.search_many([row["path"] for row in queries]))
    pairs = [(row["label"], answer) for row, answer in zip(queries, answers, strict=True)]
    right = [[each.label for each in answer.differential[:1]] == [label] for label, answer in pairs]
    precision = [sum(label in hit.labels for hit in answer.hits) / 10 for label, answer in pairs]
    agree = [len({tuple(hit.labels) for hit in answer.hits}) == 1 for answer in answers]
    misled = np.array(agree) & (np.array(precision) == 0)
    answered = [(label, answer) for label, answer in pairs if answer.differential]
    confidence = np.array([answer.differential[0].probability for _, answer in answered])
    gaps = [answer.differential[0].label == label for label, answer in answered] - confidence
    calibration_error = np.abs(np.bincount((10 * confidence).astype(int), gaps)).sum() / len(answered)
    coverage = np.mean([label in answer.not_ruled_out for label, answer in answered])
    by_diagnosis = [mean_over_diagnoses(queries, each) for each in (right, precision, misled)]
    return 100 * np.array([*by_diagnosis, calibration_error, coverage])


def mean_average_precision(archive, queries):
    """Rank every stored patient for each query's box."""
    patients, precisions = archive.status().patients, []
    for row in queries:
        hits = archive.search(row["path"], box=tuple(map(int, row["box"].split(","))), k=patients).hits
        ranks = 1 + np.flatnonzero([row["label"] in hit.labels for hit in hits])
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return 100 * np.mean(precisions)


def show(name, before, after):
    print(
        f"{name:22}",
        *(f"{c} {b:4.1f} -> {a:4.1f}" for c, b, a in zip(COLUMNS, before, after, strict=True)),
        sep="  ",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=NAMES)
    parser.add_argument("--work", type=Path, help="keep the adapted archives here, and use them again")
    parser.add_argument(
        "--boxes", type=int, default=0, help="also ask brain-mri-cheng with so many tumours' boxes"
    )
    parser.add_argument("--together", action="store_true", help="store the sets in one archive")
    parser.add_argument("--unlabelled", nargs="+", default=[], help="store these sets too, without labels")
    parser.add_argument("--steps", type=int, help="for each network, in place of the default budget")
    options, results = parser.parse_args(), []
    for names in [options.sets] if options.together else [[name] for name in options.sets]:
        with frozen_and_adapted(names, options) as archives:
            for name in names:
                queries = queries_of(name)
                results.append([figures(each, queries) for each in archives])
                show(name, *results[-1])
                if options.boxes and name == "brain-mri-cheng":
                    boxed = random.Random(0).sample(queries, min(options.boxes, len(queries)))
                    before, after = (mean_average_precision(each, boxed) for each in archives)
                    print(f"{'':22}  mean average precision with a box {before:.1f} -> {after:.1f}")
            for name in options.unlabelled:
                before, after = (hits_of(each, queries_of(name)) for each in archives)
                print(f"{name:22}  the same hits for {sum(map(eq, before, after))} of {len(before)} queries")
    show("mean", *np.mean(results, axis=0))


if __name__ == "__main__":
    main()

"""Times the fitting of a large labelled archive, and prints each figure with its target.

    uv run python benchmarks/fitting.py --work DIR

The archive is the one that `auditing.py scale` uses, and is built first if DIR lacks it.
It exits with 1 if a target is missed.
"""

import argparse
import csv
import shutil
from pathlib import Path

from auditing import large
from speed import MEDALIKE, Report, run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="where to keep the archives")
    parser.add_argument("--images", type=int, default=100_000, help="images in the large archive")
    options, report = parser.parse_args(), Report()
    folder = large(options)
    with folder.with_suffix(".csv").open(newline="", encoding="utf-8") as file:
        first = next(csv.DictReader(file))

    shutil.rmtree(folder / "derived", ignore_errors=True)
    whole = run(MEDALIKE, "search", first["id"], "-a", folder, watch_memory=True)
    report.line(f"fitting {options.images:,} images from nothing, features included", whole.seconds, "s")
    report.line("  peak memory", whole.peak_bytes / 1e9, "GB", most=4)

    table = options.work / "one-change.csv"
    table.write_text(f"id,notes\n{first['id']},{whole.seconds}\n")
    refit = run(MEDALIKE, "label", table, "-a", folder, watch_memory=True)
    report.line("label, which fits all that depends on labels", refit.seconds, "s", most=120)
    report.line("  peak memory", refit.peak_bytes / 1e9, "GB", most=4)
    report.line(
        "search in a new process, by id", run(MEDALIKE, "search", first["id"], "-a", folder).seconds, "s"
    )
    return report.missed


if __name__ == "__main__":
    raise SystemExit(main())

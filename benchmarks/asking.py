"""Measures searching by region, series, words and feedback, and prints each figure with its target.

    uv run python benchmarks/asking.py [PART...] [--work DIR]

Archives hold folds 2 to 4 of a set, and folds 0 and 1 are the queries. `recall` and `speed` index 10,000
images; `speed` is timed, so run it on an idle machine. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import asking_feedback
import asking_regions
import asking_series
import asking_words
from asking_archives import Bench
from speed import Report

PARTS = {
    "region": asking_regions.measure,
    "recall": asking_regions.measure_recall,
    "speed": asking_regions.measure_speed,
    "series": asking_series.measure,
    "words": asking_words.measure,
    "feedback": asking_feedback.measure,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep the archives here for the next run")
    parser.add_argument("--queries", type=int, default=1000, help="at most this many a set, a seeded sample")
    parser.add_argument("--tuning", action="store_true", help="ask with folds 2 to 4, to choose settings")
    options, report = parser.parse_args(), Report()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{min(unknown)}'")
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        bench = Bench(work, Path(scratch), options.queries, options.tuning)
        work.mkdir(parents=True, exist_ok=True)
        for part in options.parts or PARTS:
            PARTS[part](bench, report)
    sys.exit(report.missed)


if __name__ == "__main__":
    main()

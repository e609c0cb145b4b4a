"""Feedback: one round of marks on the top ten, in archives that hold no labels."""

import numpy as np
from asking_archives import precision
from diagnosis_sets import NAMES


def measure(bench, report, count=60):
    means = []
    for name in NAMES:
        labels = {str(row["path"]): row["label"] for row in bench.stored(name)}
        with bench.archive(name) as archive:
            rounds = [one_round(archive, row, labels) for row in bench.queries(name)[:count]]
        means.append(np.mean(rounds, axis=0))
        report.line(f"  {name}: P@10 of the unseen, from {means[-1][0]:.1f} to", means[-1][1], "%")
    before, after = np.mean(means, axis=0)
    report.line(f"feedback: mean of the ten sets, from {before:.1f} to", after, "%")
    report.line(f"feedback: gain, {count} queries a set", after - before, "points", least=8)


def one_round(archive, row, labels):
    """Both lists leave out the ten patients who were shown, and so choose among the same images."""
    hits = archive.search(row["path"], k=20).hits
    like = [hit.id for hit in hits[:10] if labels[hit.path] == row["label"]]
    unlike = [hit.id for hit in hits[:10] if hit.id not in like]
    refined = archive.search(row["path"], like=like, unlike=unlike).hits
    return precision(hits[10:], labels, row["label"]), precision(refined, labels, row["label"])

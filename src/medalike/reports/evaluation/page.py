"""An evaluation's figures, charts and worst queries."""

from medalike.evaluation.records import Evaluation, LabelScores
from medalike.reports.evaluation import charts, tables
from medalike.reports.pages import Preview, render

_LISTED_LABELS = 12


def html_report(evaluation: Evaluation, preview: Preview) -> str:
    return render(
        "evaluation", preview, evaluation=evaluation, tables=tables, charts=charts, confusion=_confusion
    )


def _confusion(labels: list[LabelScores]) -> tuple[list[str], list[tuple[LabelScores, list[int]]]]:
    """The headings and rows of the commonest diagnoses; calls of all others share one column."""
    listed = labels[:_LISTED_LABELS]
    names = [row.label for row in listed]
    counts = [[row.called.get(name, 0) for name in names] for row in listed]
    others = [row.queries - row.abstained - sum(calls) for row, calls in zip(listed, counts, strict=True)]
    for heading, column in (("(another)", others), ("(abstained)", [row.abstained for row in listed])):
        if any(column):
            names.append(heading)
            counts = [[*calls, count] for calls, count in zip(counts, column, strict=True)]
    return names, list(zip(listed, counts, strict=True))

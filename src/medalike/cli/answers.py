"""An answer as a terminal shows it."""

from pathlib import Path

from medalike.cli.terminal import show, show_table
from medalike.records import Answer, Hit
from medalike.reports.wording import percent, scope_of_differential

_NOTES_SHOWN = 60
_NAMES_SHOWN = 10


def show_answer(answer: Answer) -> None:
    show(f"Cases like {answer.query}", "bold")
    if answer.hits:
        headings = [
            "#",
            "score",
            "similarity",
            "label",
            "modality",
            "id",
            "file",
            "box",
            "slices matched",
            "notes",
        ]
        show_table(
            headings, map(_row, enumerate(answer.hits, 1)), numeric=headings[:3], long=["file", "notes"]
        )
    else:
        show("None.")
    if answer.differential:
        _show_differential(answer)
    show()
    for message in answer.messages:
        show(message, "yellow")
    if answer.messages:
        show()


def _show_differential(answer: Answer) -> None:
    show()
    show(f"Differential: it {scope_of_differential(answer)}", "bold")
    rows = [
        [
            each.label,
            percent(each.probability),
            f"{each.patients:,}",
            " ".join(hit.id for hit in each.closest[:2]),
        ]
        for each in answer.differential
    ]
    show_table(
        ["diagnosis", "probability", "patients", "closest cases"], rows, numeric=["probability", "patients"]
    )
    more = len(answer.not_ruled_out) - _NAMES_SHOWN
    names = "; ".join(answer.not_ruled_out[:_NAMES_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")
    show(f"Cannot be ruled out (90% set): {names}")


def _row(ranked: tuple[int, Hit]) -> list[str]:
    rank, hit = ranked
    path = Path(hit.path)
    place = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else hit.path)
    return [
        str(rank),
        f"{hit.score:.2f}",
        "" if hit.similarity in (None, hit.score) else f"{hit.similarity:.2f}",
        "; ".join(hit.labels),
        hit.modality,
        hit.id,
        f"{place} (frame {hit.frame})" if hit.frame else place,
        ",".join(map(str, hit.box or ())),
        _matched(hit),
        hit.notes if len(hit.notes) <= _NOTES_SHOWN else hit.notes[: _NOTES_SHOWN - 1] + "…",
    ]


def _matched(hit: Hit) -> str:
    """The first, middle and last of the query's slices, each with its match; --json gives them all."""
    shown = sorted({0, len(hit.matches) // 2, len(hit.matches) - 1}) if hit.matches else []
    if len({match.id for match in hit.matches}) == 1:  # a lone picture: which slice is it most like?
        shown = [max(range(len(hit.matches)), key=lambda place: hit.matches[place].similarity)]
    return " ".join(f"{hit.matches[place].query_slice}→{hit.matches[place].slice}" for place in shown)

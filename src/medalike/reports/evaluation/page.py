"""One HTML file that needs no other, runs no script and makes no connection."""

import io
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from PIL import Image

from medalike.arrays import Picture
from medalike.evaluation.records import Evaluation, LabelScores
from medalike.imaging import shrink
from medalike.reports import wording
from medalike.reports.evaluation import charts, tables
from medalike.reports.saving import MAKER

_TILE = 200
_LISTED_LABELS = 12


def html_report(evaluation: Evaluation, preview: Callable[[str], Picture]) -> str:
    """`preview` gives an image's picture by id, as `Archive.picture` does."""

    @cache
    def thumbnail(image_id: str) -> str:
        jpeg = io.BytesIO()
        Image.fromarray(shrink(preview(image_id), _TILE)).save(jpeg, "JPEG", quality=80)
        return _address(jpeg.getvalue(), "jpeg")

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"svg": lambda content: _address(content, "svg+xml"), "commas": "{:,}".format}
    folder = files(__package__)
    return environment.from_string((folder / "page.html").read_text("utf-8")).render(
        evaluation=evaluation,
        maker=MAKER,
        style=(folder / "page.css").read_text("utf-8"),
        tables=tables,
        charts=charts,
        wording=wording,
        thumbnail=thumbnail,
        confusion=_confusion,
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


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(content).decode()}"

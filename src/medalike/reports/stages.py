"""One figure of the stages by which a method describes a picture."""

import warnings
from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from medalike.descriptors import Stage
from medalike.reports.wording import printable

if TYPE_CHECKING:
    from medalike.answering.explaining import Explanation

_MOST_COLUMNS = 4
_PANEL, _HEADING = 3.4, 0.55  # inches
_INK, _FAINT, _RULE = "#1c2430", "#5d6875", "#c9ced6"
_STYLE: Any = {
    "font.size": 9,
    "text.color": _INK,
    "text.parse_math": False,  # a file's name may hold dollar signs
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "legend.frameon": False,
}


def draw_stages(explanation: "Explanation") -> Image.Image:
    """Numbered panels in even rows, and under them the picture beside its hit."""
    stages, matches = explanation.stages, explanation.matches
    rows = ceil(len(stages) / _MOST_COLUMNS)
    columns = ceil(len(stages) / rows)
    width = max(columns, 2) * _PANEL
    heights = [_HEADING, rows * _PANEL, *([width / 2] if matches else [])]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, sum(heights)), dpi=130, facecolor="white")
        figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
        bands = figure.add_gridspec(len(heights), height_ratios=heights)
        _head(figure.add_subfigure(bands[0]), explanation)
        numbered = [Stage(f"{number}  {stage.title}", stage.draw) for number, stage in enumerate(stages, 1)]
        _fill(figure.add_subfigure(bands[1]), numbered, columns)
        if matches:
            _fill(figure.add_subfigure(bands[2]), matches, len(matches))
        canvas = FigureCanvasAgg(figure)
        pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


def _head(band: SubFigure, explanation: "Explanation") -> None:
    band.text(0.01, 0.45, printable(explanation.method), size=14, weight="bold")
    band.text(0.01, 0.08, printable(explanation.image), color=_FAINT)


def _fill(band: SubFigure, stages: Sequence[Stage], columns: int) -> None:
    for number, stage in enumerate(stages, 1):
        axes = band.add_subplot(ceil(len(stages) / columns), columns, number)
        stage.draw(axes)
        axes.set_anchor("N")
        axes.set_title(stage.title, loc="left", size=10)

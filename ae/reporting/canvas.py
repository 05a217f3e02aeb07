"""The style that all plots share, and the canvas on which one is drawn and saved.

Margins are given in inches, since matplotlib's own layout would draw each plot twice more.
"""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ae.tables.notes import one_line

# Okabe and Ito's palette for colour-blind readers. Lines also differ in their marks and dashes.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY, INK = "#56B4E9", "#CC79A7", "#BBBBBB", "#222222"
WIDTH = 7.6

_COLOURS = (INK, BLUE, ORANGE, GREEN, RED, PURPLE, SKY)
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")
_MOST_CHARACTERS = 36
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "text.hinting": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply our style and ignore the user's matplotlibrc, which could send names through TeX."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short(label: str) -> str:
    """Shorten a label in the middle, since it starts with its point and ends with its method."""
    label, half = one_line(label), _MOST_CHARACTERS // 2
    return label if len(label) <= _MOST_CHARACTERS else f"{label[: half - 1]}…{label[-half:]}"


def label_inches(labels: Sequence[str]) -> float:
    return 0.2 + 0.072 * max(len(short(label)) for label in labels)


def line_style(index: int, section: int = 0) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[(index + 3 * section) % len(_MARKERS)],
        "linestyle": _DASHES[(section + index // len(_COLOURS)) % len(_DASHES)],
        "markersize": 4.5,
        "linewidth": 1.4,
    }


class Canvas:
    """A figure with a title above, the conditions below, and `height` inches between them."""

    def __init__(self, title: str, conditions: str, height: float) -> None:
        lines = textwrap.wrap(one_line(conditions), 135, max_lines=4)
        self._foot = 0.14 + 0.13 * len(lines)
        self._height = self._foot + height + 0.4
        self.figure = Figure((WIDTH, self._height))
        heading = textwrap.shorten(one_line(title), 88, placeholder="…")
        self.text(0.1, height + 0.14, heading, size=10.5)
        self.text(0.1, 0.07 - self._foot, "\n".join(lines), size=7, color="#555555")

    def text(self, x: float, y: float, text: str, **options: Any) -> None:
        self.figure.text(*self.at(x, y), text, **options)

    def at(self, x: float, y: float) -> tuple[float, float]:
        """Convert inches, counted from above the conditions, to fractions of the figure."""
        return x / WIDTH, (self._foot + y) / self._height

    def axes(self, left: float, bottom: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((*self.at(left, bottom), width / WIDTH, height / self._height))
        axes.set_title("", y=1)  # Otherwise matplotlib measures the ticks to place a title.
        return axes

    def save(self) -> tuple[bytes, bytes]:
        """Return the PNG and the PDF, without dates, so that equal results give equal files."""
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=160, pil_kwargs={"compress_level": 3})
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return png.getvalue(), pdf.getvalue()

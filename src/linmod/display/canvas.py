"""What all plots share: axes, colours, and labels that stay text."""

import datetime
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from linmod.display.text import printable
from linmod.errors import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", "-.", ":")
GUIDE_LINE: dict[str, Any] = {"color": "#777777", "linestyle": ":", "linewidth": 1}
"""matplotlib's arguments for a line of reference."""
_MOST_NAMED = 6
"""About as many names as fit in a line of a title."""
_MOST_TICKS = 40
"""On an axis with more levels than this, only some are named."""
_CHARACTERS_PER_INCH = 13
"""Names that would be packed more tightly than this along an axis are turned upright."""
_MOST_DIVIDED_DECADES = 3
"""Over more decades than this, ticks at 2 and 5 would crowd those at the powers of ten."""
_IN_BACKTICKS = re.compile(r"`([^`\\]+)`")
_AXIS_LABEL_WIDTH = 60
"""The characters that fit along the shorter side of a figure."""


def new_figure(**options: Any) -> "Figure":
    return require("matplotlib.pyplot", "plot").figure(layout="constrained", **options)


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is None:
        ax = new_figure().add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour_of(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


def marker_of(series: int) -> str:
    return MARKERS[series % len(MARKERS)]


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics, nor hide from a legend for its leading underscore.

    Control characters are spelled out, since an SVG file that holds one is not valid XML.
    """
    escaped = "\n".join(map(printable, str(text).split("\n"))).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def unquoted(text: str) -> str:
    """Without the backticks that a formula needs round a name such as "Yield (t/ha)", and a reader does not."""
    return _IN_BACKTICKS.sub(r"\1", text)


def axis_label(text: str) -> str:
    """A variable or an expression, folded so that it does not run off the figure."""
    return literal(textwrap.fill(unquoted(text), _AXIS_LABEL_WIDTH, max_lines=3))


def show_dates(axis: "Axis", zone: datetime.tzinfo | None) -> None:
    """Tick an axis of days since 1970 by the calendar, with labels short enough not to overlap."""
    dates = require("matplotlib.dates", "plot")
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))


def show_whole_numbers(axis: "Axis") -> None:
    """Tick an axis only at whole numbers, written in full, so that a year is never 2005.5 or 5 + 2e3."""
    ticker = require("matplotlib.ticker", "plot")
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    formatter = ticker.ScalarFormatter(useOffset=False)
    formatter.set_scientific(False)
    axis.set_major_formatter(formatter)


def show_plain_logarithms(axis: "Axis") -> None:
    """Tick a log axis at round numbers written in full, such as 500, 1000 and 2000, and not as powers of ten."""
    ticker = require("matplotlib.ticker", "plot")
    lowest, highest = sorted(axis.get_view_interval())
    decades = math.log10(highest / lowest)
    if decades < 1:
        # So short a stretch may hold no power of ten, and is near enough to linear for evenly spaced numbers.
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades <= _MOST_DIVIDED_DECADES else (1,)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:.9g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def show_levels(ax: "Axes", levels: Sequence[str]) -> None:
    """Name the levels at 0, 1, 2 and so on along the horizontal axis; or some of them, if all would not fit."""
    ticks = range(0, len(levels), math.ceil(len(levels) / _MOST_TICKS))
    texts = [literal(levels[tick]) for tick in ticks]
    inches = ax.bbox.width / ax.figure.dpi
    fits = len(texts) * max(map(len, texts)) < _CHARACTERS_PER_INCH * inches
    ax.set_xticks(ticks, texts, rotation=0 if fits else 90)


def some_of(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """The first few names, and a count of the rest."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def wrapped(lines: Iterable[str], width: int = 75) -> str:
    """A title of these lines, less the empty ones, each folded to the width of a figure."""
    return literal("\n".join(textwrap.fill(line, width, max_lines=2) for line in lines if line))

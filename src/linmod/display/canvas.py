"""What all plots share: axes, colours, and labels that stay text."""

import datetime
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


def new_figure(**options: Any) -> "Figure":
    return require("matplotlib.pyplot", "plot").figure(layout="constrained", **options)


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is None:
        ax = new_figure().add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics, nor hide from a legend for its leading underscore.

    Control characters are spelled out, since an SVG file that holds one is not valid XML.
    """
    escaped = "\n".join(map(printable, str(text).split("\n"))).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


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

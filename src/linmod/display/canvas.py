"""What all plots share: axes, colours, and labels that stay text."""

from typing import Any

from linmod.errors import require

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
MARKERS = "os^Dv<>P"
DASHES = ("-", "--", "-.", ":")


def new_figure(**options: Any) -> Any:
    return require("matplotlib.pyplot", "plot").figure(layout="constrained", **options)


def axes_or_new(ax: Any) -> Any:
    if ax is None:
        ax = new_figure().add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics, nor hide from a legend for its leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped

"""Daniel's half-normal plot of a two-level factorial's effects, with Lenth's margins of error."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.display.canvas import COLOURS, GUIDE_LINE, axes_or_new, some_of, wrapped
from linmod.display.numbers import percent
from linmod.display.point_labels import label_point, separate_labels
from linmod.errors import LinmodError
from linmod.inference.inference import Inference
from linmod.report.factorial_effects import factorial_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FEWEST_EFFECTS = 3
"""Lenth's t has a third as many degrees of freedom as there are effects, and needs one."""
_MOST_LABELS = 20
_ROUNDING = 1e-12
"""An effect below this share of the largest is zero, but for rounding."""


class Margins(NamedTuple):
    """Lenth's pseudo standard error, and the sizes beyond which an effect is active, alone or among them all."""

    stderr: float
    margin: float
    simultaneous: float


def lenth_margins(sizes: Floats, alpha: float) -> Margins:
    """Most effects are taken to be noise, so 1.5 times their median size estimates their standard error.

    The median is taken again without the effects that are over 2.5 times that first estimate.
    """
    small = sizes[sizes < 2.5 * 1.5 * np.median(sizes)]
    stderr = 1.5 * float(np.median(small)) if len(small) else 0.0
    alpha_of_each = -np.expm1(np.log1p(-alpha) / len(sizes))
    margin, simultaneous = -special.stdtrit(len(sizes) / 3, np.array([alpha, alpha_of_each]) / 2) * stderr
    return Margins(stderr, margin, simultaneous)


def plot_effects(inference: Inference, alpha: float, ax: "Axes | None") -> "Figure":
    if not isinstance(alpha, float | np.floating) or not 0 < alpha < 1:
        raise LinmodError(f"alpha={alpha!r} is not between 0 and 1. Give a significance level, such as 0.05.")
    if inference.covariance.meat is not None:
        raise LinmodError(
            "plot_effects() judges the effects against each other, so they must share one error variance, which "
            f"this covariance ({inference.covariance.description}) denies. Use plot_coefficients(), or fit the model "
            "with vcov='classical' and a single error term."
        )
    fit = inference.fit
    if fit.is_constant:
        raise LinmodError("The response is constant, so every effect is zero. Check the response and the subset.")
    found = factorial_effects(fit)
    count = len(found.effects)
    if count < _FEWEST_EFFECTS:
        raise LinmodError(
            f"plot_effects() needs at least {_FEWEST_EFFECTS} two-level effects to compare, and the model has "
            f"{count}. Add the interactions, as in y ~ A*B*C, or use anova()."
        )
    order = np.argsort(np.abs(found.effects), kind="stable")
    sizes = np.abs(found.effects)[order]
    sizes[sizes < _ROUNDING * sizes[-1]] = 0
    quantiles = special.ndtri(0.5 + (np.arange(count) + 0.5) / (2 * count))
    margins = lenth_margins(sizes, alpha)
    is_active = sizes > margins.margin

    axes = axes_or_new(ax)
    axes.scatter(quantiles, sizes, s=28, c=np.where(is_active, COLOURS[1], COLOURS[0]), zorder=3, clip_on=False)
    for place in is_active.nonzero()[0][::-1][:_MOST_LABELS]:
        label_point(axes, found.labels[order[place]], quantiles[place], sizes[place])
    lines = [f"Half-normal plot of {fit.design.formula.text}"]
    if margins.stderr:
        _draw_margins(axes, margins, quantiles[-1], alpha)
    else:
        lines.append("no margin of error: so many effects are zero that Lenth's estimate is too")
    if is_active.sum() > _MOST_LABELS:
        lines.append(f"the largest {_MOST_LABELS} of {is_active.sum()} active effects are named")
    if found.others:
        lines.append(f"adjusted for {some_of(found.others)}")
    if found.aliased:
        lines.append(f"aliased, so not drawn: {some_of(found.aliased)}")
    if not found.is_orthogonal:
        lines.append("the effects are correlated or differ in precision, so the margins are rough")
    axes.set_title(wrapped(lines), fontsize="medium")
    axes.set(xlabel="Half-normal quantile", ylabel=wrapped([f"|Effect| on {fit.design.formula.response.text}"]))
    axes.set(xlim=(0, 1.12 * quantiles[-1]), ylim=(0, None))
    figure = cast("Figure", axes.figure)
    separate_labels(axes.figure.figure, [axes])
    return figure


def _draw_margins(ax: "Axes", margins: Margins, last_quantile: float, alpha: float) -> None:
    """The two margins, and the line on which effects that are only noise would lie."""
    level = percent(1 - alpha)
    simultaneous = f"{level} simultaneous margin, {margins.simultaneous:.4g}"
    ax.axhline(margins.simultaneous, color="#444444", linestyle="-.", linewidth=1, label=simultaneous)
    margin = f"{level} margin of error, {margins.margin:.4g}"
    ax.axhline(margins.margin, color="#444444", linestyle="--", linewidth=1, label=margin)
    noise = f"Pseudo standard error, {margins.stderr:.4g}"
    ax.plot([0, last_quantile], [0, last_quantile * margins.stderr], **GUIDE_LINE, label=noise)
    ax.legend(title="Lenth's method", loc="upper left", fontsize="small", title_fontsize="small", framealpha=1)

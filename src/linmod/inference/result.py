"""The result of any test."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from linmod.display import numbers
from linmod.display.canvas import COLOURS, axes_or_new, literal
from linmod.display.document import Document
from linmod.display.markup import Shown
from linmod.inference.distributions import Distribution, check_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LOWER_TAIL_OMITTED = 1e-3
_UPPER_TAIL_OMITTED = 2e-3
"""The probability that a plot leaves out at each end. F and χ² have long upper tails, so more goes there."""
_DENSITY_POINTS = 400
_PEAK_QUANTILE = 0.98
"""This quantile of the density stands for its peak, since χ² with one degree of freedom has no finite one."""
_HEADROOM = 1.3
"""The axes are this much taller than the peak, to leave room for the legend."""
_LONGEST_NULL = 70
"""The characters that fit across a plot's title."""


@dataclass(frozen=True, repr=False)
class TestResult(Shown):
    """The outcome of a hypothesis test. Print it, `plot` it, or read its members.

    name: the test's name.
    null: the null hypothesis, as text.
    statistic, p_value: the outcome; NaN where the test is undefined.
    distribution: the statistic's distribution under the null, from which `df` and `critical_value` come.
    tail: where the test rejects: "upper", "lower" or "both".
    method: the convention or approximation in use, if there is one to state.
    """

    __test__ = False  # not a pytest class, despite its name

    name: str
    null: str
    statistic: float
    p_value: float
    distribution: Distribution
    tail: str = "upper"
    method: str = ""

    @property
    def df(self) -> float | tuple[float, float] | None:
        """The degrees of freedom: a pair for F, a number for t and χ², and None for other statistics."""
        return self.distribution.df

    def critical_value(self, alpha: float = 0.05) -> float | tuple[float, float]:
        """Where the rejection region of size `alpha` starts; a pair (lower, upper) if it lies in both tails."""
        check_level(alpha, "alpha")
        quantile = self.distribution.quantile
        if self.tail == "both":
            return float(quantile(alpha / 2)), float(quantile(1 - alpha / 2))
        return float(quantile(alpha if self.tail == "lower" else 1 - alpha))

    @property
    def symbol(self) -> str:
        """The statistic's name with its degrees of freedom, such as "F(2, 522)"."""
        if self.df is None:
            return self.distribution.symbol
        degrees = ", ".join(map(numbers.degrees, np.atleast_1d(self.df).tolist()))
        return f"{self.distribution.symbol}({degrees})"

    def headline(self) -> str:
        """The statistic and its p-value, on one line."""
        if math.isnan(self.statistic):
            return f"{self.symbol} is undefined"
        p_value = numbers.p_value(self.p_value)
        relation = p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}"
        return f"{self.symbol} = {numbers.significant(self.statistic)}, p {relation}"

    def _document(self, complete: bool) -> Document:
        lines = [f"Null hypothesis: {self.null}", self.headline()]
        if self.method:
            lines.append(self.method)
        return Document(self.name, lines)

    def plot(self, alpha: float = 0.05, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the null density, the rejection region of size `alpha` and the statistic, and return the figure.

        ax: the axes to draw on, in place of a new figure.
        """
        limits = np.atleast_1d(self.critical_value(alpha)).tolist()
        axes = axes_or_new(ax)
        low = float(self.distribution.quantile(min(_LOWER_TAIL_OMITTED, alpha / 10)))
        high = float(self.distribution.quantile(1 - min(_UPPER_TAIL_OMITTED, alpha / 10)))
        # A statistic far out would squash the density, so it is marked at the edge.
        margin = (high - low) / 2
        marked = float(np.clip(self.statistic, low - margin, high + margin))

        # Some distributions are known only by their CDF, so the density is its slope.
        edges = np.linspace(np.fmin(low, marked), np.fmax(high, marked), _DENSITY_POINTS + 1)
        x = (edges[1:] + edges[:-1]) / 2
        density = np.diff(self.distribution.cdf(edges)) / np.diff(edges)
        axes.plot(x, density, color=COLOURS[0], label="Density under the null")

        rejected = ((x <= limits[0]) & (self.tail != "upper")) | ((x >= limits[-1]) & (self.tail != "lower"))
        beyond = " and ".join(numbers.significant(limit, 4) for limit in limits)
        label = f"Reject at {numbers.percent(alpha)}: beyond {beyond}"
        axes.fill_between(x, density, where=rejected, color=COLOURS[1], alpha=0.6, linewidth=0, label=label)

        label = self.headline()
        if abs(marked - self.statistic) > 0:
            label += " (off the scale)"
        axes.axvline(marked, color="black", linestyle="--", label=label)

        axes.set(xlabel=self.symbol, ylabel="Density", title=literal(f"{self.name}\nNull: {self.null[:_LONGEST_NULL]}"))
        peak = np.nan_to_num(np.nanquantile(np.append(density, 0), _PEAK_QUANTILE))
        axes.set_ylim(0, _HEADROOM * peak or 1)
        axes.legend(loc="upper right", framealpha=0.95)
        return cast("Figure", axes.figure)

"""The result of any test."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod.display import numbers
from linmod.display.canvas import COLOURS, axes_or_new, literal
from linmod.display.document import Document
from linmod.display.markup import Shown
from linmod.inference.distributions import Distribution, check_level


@dataclass(frozen=True, repr=False)
class TestResult(Shown):
    """A test: its `null` hypothesis, `statistic`, `df`, `p_value` and `critical_value(alpha)`."""

    __test__ = False  # not a pytest class, despite its name

    name: str
    null: str
    statistic: float
    p_value: float
    distribution: Distribution
    tail: str = "upper"
    """Where the test rejects: "upper", "lower" or "both"."""
    method: str = ""
    """The convention or approximation in use."""

    @property
    def df(self) -> Any:
        """A pair for F, a number for t and χ², and None for other statistics."""
        return self.distribution.df

    def critical_value(self, alpha: float = 0.05) -> Any:
        """Where the rejection region starts; a pair (lower, upper) for a test that rejects in both tails."""
        check_level(alpha, "alpha")
        quantile = self.distribution.quantile
        if self.tail == "both":
            return float(quantile(alpha / 2)), float(quantile(1 - alpha / 2))
        return float(quantile(alpha if self.tail == "lower" else 1 - alpha))

    @property
    def symbol(self) -> str:
        """The statistic's name with its degrees of freedom, such as "F(2, 522)"."""
        inside = "" if self.df is None else f"({', '.join(map(numbers.degrees, np.atleast_1d(self.df).tolist()))})"
        return self.distribution.symbol + inside

    def headline(self) -> str:
        """The statistic and its p-value, on one line."""
        if math.isnan(self.statistic):
            return f"{self.symbol} is undefined"
        p_value = numbers.p_value(self.p_value)
        relation = p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}"
        return f"{self.symbol} = {numbers.significant(self.statistic)}, p {relation}"

    def _document(self, complete: bool) -> Document:
        return Document(self.name, [f"Null hypothesis: {self.null}", self.headline(), *filter(None, [self.method])])

    def plot(self, alpha: float = 0.05, *, ax: Any = None) -> Any:
        """Draw the null density, the rejection region and the statistic. Returns the figure."""
        limits = np.atleast_1d(self.critical_value(alpha)).tolist()
        ax, quantile = axes_or_new(ax), self.distribution.quantile
        low, high = float(quantile(min(1e-3, alpha / 10))), float(quantile(1 - min(2e-3, alpha / 10)))
        # A statistic far out would squash the density, so it is marked at the edge.
        shown = float(np.clip(self.statistic, low - (high - low) / 2, high + (high - low) / 2))
        edges = np.linspace(np.fmin(low, shown), np.fmax(high, shown), 401)
        x, density = (edges[1:] + edges[:-1]) / 2, np.diff(self.distribution.cdf(edges)) / np.diff(edges)
        rejected = ((x <= limits[0]) & (self.tail != "upper")) | ((x >= limits[-1]) & (self.tail != "lower"))
        ax.plot(x, density, color=COLOURS[0], label="Density under the null")
        beyond = " and ".join(numbers.significant(limit, 4) for limit in limits)
        ax.fill_between(x, density, where=rejected, color=COLOURS[1], alpha=0.6, linewidth=0,
                        label=f"Reject at {numbers.percent(alpha)}: beyond {beyond}")  # fmt: skip
        ax.axvline(
            shown,
            color="black",
            linestyle="--",
            label=self.headline() + " (off the scale)" * (abs(shown - self.statistic) > 0),
        )
        ax.set(xlabel=self.symbol, ylabel="Density", title=literal(f"{self.name}\nNull: {self.null[:70]}"))
        ax.set_ylim(0, 1.3 * np.nan_to_num(np.nanquantile(np.append(density, 0), 0.98)) or 1)
        ax.legend(loc="upper right", framealpha=0.95)
        return ax.figure

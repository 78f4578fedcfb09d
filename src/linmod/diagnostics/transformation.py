"""Which transformation of the response suits the model best: Box and Cox's powers, or a shifted logarithm."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, refuse_robust, refuse_sampling_weights, testable
from linmod.diagnostics.profile import Family, Profile
from linmod.display import numbers
from linmod.display.canvas import COLOURS, axes_or_new, literal
from linmod.display.document import Document
from linmod.display.markup import Shown
from linmod.errors import check_choice
from linmod.fit.result import Fit
from linmod.inference.distributions import check_level
from linmod.inference.inference import FittedModel
from linmod.sample.batch import Batch

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAME = "Box-Cox likelihood"
_SIMPLE_POWERS = {-2: "-2", -1: "-1 (reciprocal)", -0.5: "-0.5", 0: "0 (log)", 0.5: "0.5 (root)", 1: "1 (none)", 2: "2"}
_POWER_PANEL = 8.0
"""The position is λ times the largest |log(y/ẏ)|, so a response changes by a factor of at most e⁴ from mid-panel."""
_SHIFT_PANEL = 4.0
"""A logarithm is interpolated less readily than an exponential, so its panels are shorter."""
_USUAL_POWER = 2.0
"""Every power from minus this to this is tried. The search goes further only while the likelihood rises."""
_FARTHEST_POWER = 48.0
"""At this position the transformed response spans twenty orders of magnitude, and a few rows decide everything."""
_FARTHEST_SHIFT = 12.0
"""With α over 100,000 times the response's range, the logarithm is a straight line and its likelihood is flat."""
_CURVE_POINTS = 201
_CURVE_MARGIN = 0.6
"""The curve goes past each limit of the interval by this share of that limit's distance from the estimate."""


@dataclass(frozen=True, repr=False, eq=False)
class BoxCox(Shown):
    """The best transformation of a response, by profile likelihood. Print it, `plot` it, or read its members.

    response: the response, as the formula has it.
    family: "power" for (y^λ − 1)/λ, or "shifted_log" for log(y + α).
    estimate: the λ or α of greatest likelihood.
    lower, upper, level: its likelihood-ratio interval. An end that the data does not bound is that of the family.
    profile: the log-likelihood less its maximum, at values around the estimate.
    """

    response: str
    family: str
    estimate: float
    lower: float
    upper: float
    level: float
    profile: pd.Series
    _is_bounded: bool

    @property
    def _symbol(self) -> str:
        return "λ" if self.family == "power" else "α"

    @property
    def _title(self) -> str:
        if self.family == "power":
            return f"Box-Cox transformation of {self.response}"
        return f"Shifted logarithm, log({self.response} + α)"

    @property
    def _interval(self) -> str:
        lower, upper = numbers.significant(self.lower, 4), numbers.significant(self.upper, 4)
        return f"{numbers.percent(self.level)} interval {lower} to {upper}"

    def _document(self, complete: bool) -> Document:
        lines = [f"{self._symbol} = {numbers.significant(self.estimate, 4)}, {self._interval}"]
        if self.family == "power":
            inside = [text for power, text in _SIMPLE_POWERS.items() if self.lower <= power <= self.upper]
            lines.append(f"Simple powers in the interval: {', '.join(inside) or 'there are none'}")
        if not self._is_bounded:
            lines.append("The likelihood falls too little to close the interval, so it runs to the family's end.")
        return Document(self._title, lines)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the profile log-likelihood with the estimate and its interval, and return the figure.

        ax: the axes to draw on, in place of a new figure.
        """
        axes = axes_or_new(ax)
        values = self.profile.index.to_numpy()
        axes.plot(values, self.profile.to_numpy(), color=COLOURS[0])
        start, stop = max(self.lower, values[0]), min(self.upper, values[-1])
        axes.axvspan(start, stop, color=COLOURS[0], alpha=0.12, linewidth=0, label=self._interval)
        axes.axhline(-_drop(self.level), color=COLOURS[-1], linestyle=":")
        label = f"{self._symbol} = {numbers.significant(self.estimate, 4)}"
        axes.axvline(self.estimate, color=COLOURS[1], linestyle="--", label=label)
        axes.set(xlabel=self._symbol, ylabel="Log-likelihood less its maximum", title=literal(self._title))
        axes.legend(loc="lower center", framealpha=0.95)
        return cast("Figure", axes.figure)


def boxcox(model: FittedModel, level: float = 0.95, *, family: str = "power") -> BoxCox:
    """The power λ for which (y^λ − 1)/λ best follows the model with normal errors of one variance (Box and Cox, 1964).

    level: of the likelihood-ratio interval.
    family: "shifted_log" finds the α of log(y + α) instead, which allows a response that is zero or negative.
    """
    check_level(level)
    check_choice("family", family, ("power", "shifted_log"))
    inference = testable(model)
    fit = inference.fit
    refuse_sampling_weights(fit, _NAME)
    refuse_robust(inference, _NAME)
    _check_transformable(fit)
    transformations = _powers(fit) if family == "power" else _shifted_logs(fit)
    profile, parameter = Profile(fit, transformations), transformations.parameter

    peak = profile.peak()
    if math.isinf(peak):
        raise NotApplicableError(_no_maximum(family, peak))
    lower, upper = (profile.fallen_by(_drop(level), peak, direction) for direction in (-1, 1))
    start, stop = (_end_of_curve(peak, limit, transformations.panel_width) for limit in (lower, upper))
    positions = np.linspace(start, stop, _CURVE_POINTS).tolist()
    heights = np.array([profile(position) for position in positions]) - profile(peak)
    curve = pd.Series(heights, [parameter(position) for position in positions], name="loglik")
    response, is_bounded = fit.design.formula.response.text, math.isfinite(upper - lower)
    return BoxCox(response, family, parameter(peak), parameter(lower), parameter(upper), level, curve, is_bounded)


def _drop(level: float) -> float:
    """How far below its maximum the log-likelihood is at the limits of an interval."""
    return float(special.chdtri(1, 1 - level)) / 2


def _end_of_curve(peak: float, limit: float, panel_width: float) -> float:
    if math.isinf(limit):
        return peak + math.copysign(panel_width / 2, limit)
    return limit + _CURVE_MARGIN * (limit - peak)


def _no_maximum(family: str, peak: float) -> str:
    if family == "power":
        return "The likelihood keeps rising as the power grows extreme, so no power is best. Look for outliers."
    if peak > 0:
        return (
            "The likelihood keeps rising with α, and a large α is no transformation at all. "
            "Leave the response as it is, or try family='power'."
        )
    return (
        "The likelihood keeps rising as y + α nears zero in the lowest row, so no α is best. "
        "Choose a shift yourself, and try family='power' on the shifted response."
    )


def _check_transformable(fit: Fit) -> None:
    design, timing = fit.design, fit.sample.timing
    if design.formula.offsets:
        raise NotApplicableError(
            "An offset is on the scale of the response, and would not follow it through a transformation. "
            "Make the offset an ordinary term, or divide the response by the exposure."
        )
    response_columns = set(design.env.columns_in(design.formula.response))
    if timing is not None and timing.has_lags and response_columns and response_columns <= set(design.predictors):
        raise NotApplicableError(
            "The response is among the predictors, as a lag that would have to be transformed with it. "
            "Apply boxcox to the model without that lag."
        )


class _Extent(NamedTuple):
    """The range of the response, and the sum of its logarithms if it is positive."""

    lowest: float
    highest: float
    log_sum: float

    def merge(self, other: "_Extent") -> "_Extent":
        return _Extent(min(self.lowest, other.lowest), max(self.highest, other.highest), self.log_sum + other.log_sum)


def _extent(fit: Fit) -> _Extent:
    least_squares = fit.least_squares

    def extent_of(batch: Batch) -> _Extent:
        response, frequencies = np.asarray(batch.observed.response), least_squares.frequencies(batch.rows)
        lowest, counts = float(response.min()), 1.0 if frequencies is None else frequencies
        log_sum = float(np.sum(counts * np.log(response))) if lowest > 0 else math.nan
        return _Extent(lowest, float(response.max()), log_sum)

    extent = fit.sample.reduce(extent_of, _Extent.merge)
    if extent.lowest == extent.highest:
        raise NotApplicableError("The response is constant, so no transformation can change the fit. Check it.")
    return extent


def _powers(fit: Fit) -> Family:
    """Powers of the response over its geometric mean ẏ. Their Jacobian is 1, and the response's units drop out."""
    extent, name = _extent(fit), fit.design.formula.response.text
    if extent.lowest <= 0:
        raise NotApplicableError(
            f"A power needs a positive response, and {name} goes down to {extent.lowest:g}. "
            "Add a constant to it, or let family='shifted_log' choose one."
        )
    centre = extent.log_sum / fit.nobs
    reach = max(math.log(extent.highest) - centre, centre - math.log(extent.lowest))

    def transform(response: Floats, position: float) -> Floats:
        # No node is at zero, where this would be the logarithm itself: interpolation supplies that limit.
        return np.expm1((np.log(response) - centre) * (position / reach)) / position

    usual = min(_USUAL_POWER * reach, _FARTHEST_POWER - _POWER_PANEL)
    return Family(transform, None, lambda position: position / reach, _POWER_PANEL, usual, _FARTHEST_POWER)


def _shifted_logs(fit: Fit) -> Family:
    """The position is the logarithm of the lowest y + α, in units of the response's range."""
    if not fit.spans_constant:
        raise NotApplicableError(
            "Without an intercept, the best α for log(y + α) would depend on the response's units. Add an intercept."
        )
    lowest, highest, _ = _extent(fit)
    span = highest - lowest

    def transform(response: Floats, position: float) -> Floats:
        return np.log1p((response - lowest) / span * math.exp(-position))

    def log_slope(response: Floats, position: float) -> Floats:
        return -np.log((response - lowest) / span + math.exp(position))

    def shift(position: float) -> float:
        return span * math.exp(position) - lowest

    # The likelihood grows without limit as the lowest y + α nears zero, so a wide scan would find only that.
    return Family(transform, log_slope, shift, _SHIFT_PANEL, usual=0.0, farthest=_FARTHEST_SHIFT)

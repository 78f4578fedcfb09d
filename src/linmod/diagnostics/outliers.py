"""Bonferroni's test of the largest studentized residual."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from linmod.diagnostics.auxiliary import NotApplicableError, refuse_robust, refuse_sampling_weights, testable
from linmod.diagnostics.influence import MEASURES, measurer
from linmod.display import numbers
from linmod.inference.distributions import Distribution
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.sample.batch import Batch

_NAME = "Bonferroni outlier test"


@dataclass(frozen=True, repr=False, kw_only=True)
class OutlierTest(TestResult):
    """A `TestResult` that also names the row tested.

    row: the label, in the data's index, of the row with the largest studentized residual.
    unadjusted_p_value: that row's two-sided p-value, had it been chosen before the residuals were seen.
    """

    row: Hashable
    unadjusted_p_value: float


class _Extreme(NamedTuple):
    """The largest studentized residual among some observations, and how many of them have one."""

    residual: float
    row: Hashable
    observations: int

    def merge(self, other: "_Extreme") -> "_Extreme":
        larger = self if self.observations and abs(self.residual) >= abs(other.residual) else other
        return larger._replace(observations=self.observations + other.observations)


def outlier_test(model: FittedModel) -> OutlierTest:
    """Whether the largest studentized residual is larger than chance allows. `.row` is the label of its row.

    The p-value is the row's own two-sided one, times the number of observations, and at most 1.
    """
    inference = testable(model)
    fit = inference.fit
    refuse_sampling_weights(fit, _NAME)
    refuse_robust(inference, _NAME)
    if fit.df_resid < 2:
        raise NotApplicableError(
            f"The {_NAME} needs a residual degree of freedom to be left without the row. Use more rows or fewer terms."
        )
    measure, least_squares = measurer(fit), fit.least_squares

    def extreme(batch: Batch) -> _Extreme:
        residuals = measure(batch)[:, MEASURES.index("student_resid")]
        # A row of leverage 1 has no studentized residual, so it is not among those that the test chooses from.
        is_defined = ~np.isnan(residuals)
        if not is_defined.any():
            return _Extreme(0.0, None, 0)
        frequencies = least_squares.frequencies(batch.rows)
        count = is_defined.sum() if frequencies is None else frequencies[is_defined].sum()
        position = int(np.nanargmax(np.abs(residuals)))
        return _Extreme(residuals.item(position), batch.index[[position]].tolist()[0], int(count))

    residual, row, count = fit.sample.reduce(extreme, _Extreme.merge)
    df = fit.df_resid - 1
    unadjusted = 2 * float(special.stdtr(df, -abs(residual)))
    shown = numbers.p_value(unadjusted)
    return OutlierTest(
        _NAME,
        "no row is an outlier",
        residual,
        min(1.0, count * unadjusted),
        _bonferroni_bound(df, count),
        tail="both",
        method=f"Row {row} has the largest of {count:,} studentized residuals. Its unadjusted p-value is {shown}.",
        row=row,
        unadjusted_p_value=unadjusted,
    )


def _bonferroni_bound(df: int, count: int) -> Distribution:
    """The bound on the most extreme of `count` t statistics, so that critical values agree with the p-value."""

    def cdf(statistic: Any) -> Any:
        tail = np.minimum(0.5, count * special.stdtr(df, -np.abs(statistic)))
        return np.where(statistic < 0, tail, 1 - tail)

    def quantile(probability: Any) -> Any:
        lower = special.stdtrit(df, np.minimum(probability, 1 - probability) / count)
        return np.where(probability < 0.5, lower, -lower)

    return Distribution(symbol="t", df=df, cdf=cdf, quantile=quantile)

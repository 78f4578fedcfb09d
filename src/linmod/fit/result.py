"""A fit: a solution with its sample, and the statistics of the whole."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.source import AbsentSource, Source
from linmod.design.design import Design
from linmod.design.screening import Dropped
from linmod.errors import LinmodError
from linmod.fit.nesting import Occupied
from linmod.fit.strata.estimates import Strata, StrataFit, fit_strata
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms
from linmod.sample.row_filter import WeightTotals
from linmod.sample.sample import Sample

CONSTANT_RESPONSE = 1e-14
"""A response that varies by less than this share of its size differs only in the last two of float64's 16 digits."""
_PERFECT_FIT = 4e-16
"""Residuals below this share of the response are about two units in its last place, which rounding alone can leave."""


class ColumnMoments(NamedTuple):
    """The weighted mean and standard deviation of each of the triangle's columns."""

    means: Floats
    deviations: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    """A sample, its least squares solution, and the statistics of the whole."""

    sample: Sample
    solution: Solution
    dropped: Dropped
    weights: WeightTotals
    occupied: tuple[Occupied, ...] = ()
    """The cells that show how the design's factors nest. Only a fit with aliased columns needs them."""
    strata: StrataFit | None = None
    """With `Error()`. Then `sigma` and `df_resid` are the finest stratum's, and the sums of squares least squares'."""

    @property
    def design(self) -> Design:
        return self.sample.design

    @property
    def qr(self) -> Factorisation:
        return self.solution.qr

    @property
    def least_squares(self) -> LeastSquares:
        """The fit without its rows: what a function may refer to if it is mapped over the sample."""
        return LeastSquares(self.sample.layout, self.solution, self.sigma, self.sample.row_filter.has_frequencies)

    @property
    def nobs(self) -> int:
        return self.sample.nobs + self.weights.repeats

    @property
    def total_weight(self) -> float:
        return self.qr.column_norms.item(self.qr.roles.constant) ** 2

    @property
    def df_resid(self) -> int:
        return self._df_left if self.strata is None else self.strata.finest.df

    @property
    def _df_left(self) -> int:
        return self.nobs - self.sample.absorbed_rank - self.qr.rank

    @property
    def df_model(self) -> int:
        return self.sample.absorbed_rank + self.qr.rank - self.spans_constant

    @property
    def spans_constant(self) -> bool:
        return self.qr.spans_constant or self.sample.absorbed is not None

    @cached_property
    def ss_resid(self) -> float:
        if not self.df_resid or self.is_constant:
            return 0.0
        return self.solution.residual_norm * self.solution.residual_norm

    @property
    def sigma(self) -> float:
        if not self.df_resid:
            return math.nan
        if self.is_constant:
            return 0.0
        if self.strata is not None:
            return self.strata.finest.sigma
        return self.solution.residual_norm / math.sqrt(self.df_resid)

    @cached_property
    def model_norm(self) -> float:
        """The length of the fitted values, about their mean if the columns span a constant.

        The statistics are built from lengths because sums of squares can overflow where their ratios do not.
        """
        qr = self.qr
        effects = qr.triangle.factor[qr.kept, self.solution.column]
        if self.sample.absorbed is not None:
            effects = np.append(effects, self.absorbed_norm)
        elif qr.roles.has_intercept:
            effects = effects[1:]
        elif qr.spans_constant:
            constant = qr.coordinates[:, qr.roles.constant]
            effects = effects - constant * (constant @ effects / (constant @ constant))
        return math.hypot(*effects.tolist())

    @property
    def absorbed_norm(self) -> float:
        """The length of what the absorbed effects alone explain, about its mean."""
        if self.sample.absorbed is None or self.sample.absorbed_rank == 1:
            return 0.0
        total, within = self.sample.absorbed.spread.centred_lengths.item(-1), self.solution.shifted_response_norm
        return math.sqrt(max(0.0, total - within)) * math.sqrt(total + within)

    @property
    def r_squared_within(self) -> float:
        """The share that the design explains of what the absorbed effects leave; R² itself if there are none."""
        if self.sample.absorbed is None:
            return self.r_squared
        explained = math.hypot(*self.solution.shifted_effects.tolist())
        within = math.hypot(explained, self.solution.residual_norm)
        return (explained / within) ** 2 if within else math.nan

    @property
    def _response_norm(self) -> float:
        absorbed = self.sample.absorbed
        return self.solution.response_norm if absorbed is None else absorbed.spread.lengths.item(-1)

    @property
    def _total_norm(self) -> float:
        """The root of the total sum of squares."""
        return math.hypot(self.model_norm, self.solution.residual_norm)

    @property
    def ss_model(self) -> float:
        if self.is_constant:
            return 0.0
        return self.model_norm * self.model_norm

    @property
    def unexplained(self) -> float:
        """1 − R², without the subtraction that would lose its digits when R² is near 1."""
        if self.is_constant:
            return math.nan
        if not self.df_resid:
            return 0.0
        return (self.solution.residual_norm / self._total_norm) ** 2

    @property
    def r_squared(self) -> float:
        if self.is_constant:
            return math.nan
        return (self.model_norm / self._total_norm) ** 2

    @property
    def adj_r_squared(self) -> float:
        if not self.df_resid:
            return math.nan
        return 1 - self.unexplained * (self.df_model + self._df_left) / self._df_left

    def column_moments(self) -> ColumnMoments:
        """Each column's mean is its regression on the constant, and its deviation comes from what that leaves."""
        bessel_correction = math.sqrt(self.nobs / max(1, self.nobs - 1))
        if self.sample.absorbed is not None:
            weight, means, lengths = self.sample.absorbed.spread
            deviations = lengths * (bessel_correction / math.sqrt(weight))
            return ColumnMoments(np.insert(means, -1, 1), np.insert(deviations, -1, 0))
        factor = self.qr.triangle.factor
        constant = factor[:, self.qr.roles.constant]
        total_weight = constant @ constant
        shifted_means = constant @ factor / total_weight
        deviations = norms(factor - np.outer(constant, shifted_means)) / math.sqrt(total_weight)
        return ColumnMoments(shifted_means + self.qr.shift, deviations * bessel_correction)

    @cached_property
    def is_constant(self) -> bool:
        """Whether the response leaves nothing to explain but rounding error."""
        return self._total_norm <= CONSTANT_RESPONSE * self._response_norm

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than the rounding error in the response."""
        return self.solution.residual_norm <= _PERFECT_FIT * self._response_norm

    @property
    def is_testable(self) -> bool:
        is_all_absorbed = self.sample.absorbed is not None and not self.solution.shifted_response_norm
        return self.df_resid > 0 and not self.is_constant and not is_all_absorbed

    @property
    def untestable_reason(self) -> str:
        if not self.df_resid:
            return (
                "There are no residual degrees of freedom, so errors and tests are NaN. Use more rows or fewer terms."
            )
        if not self.is_constant:
            return "The absorbed effects explain the response exactly, so errors and tests are NaN. Absorb fewer."
        return "The response is constant, so errors and tests are NaN. Check the response and the subset."

    def with_strata(self, strata: Strata) -> "Fit":
        fitted, solution = fit_strata(strata, self.solution)
        return replace(self, solution=solution, strata=fitted)

    def check_one_stratum(self, what: str, error: type[LinmodError] = LinmodError) -> None:
        """Refuse what takes the errors to be independent, with one variance."""
        if self.strata is None:
            return
        formula = self.design.formula
        coarser = {stratum.label for stratum in self.strata.strata.each[:-1]}
        units = " + ".join(term.text for term in formula.strata if term.label in coarser) or "0"
        terms = replace(formula, error=None).terms_text()
        raise error(
            f"{what} needs one error variance, and Error() gives each stratum its own. For the finest stratum, absorb "
            f"the units instead: model.update({f'. ~ {terms} | {units}'!r})."
        )

    def with_source(self, source: Source) -> "Fit":
        return replace(self, sample=replace(self.sample, source=source))

    def without_held_rows(self) -> "Fit":
        return self if self.sample.held is None else replace(self, sample=replace(self.sample, held=None))

    def without_rows(self) -> "Fit":
        return self.with_source(AbsentSource(list(self.sample.plan.columns)))

    def for_workers(self) -> "Fit":
        """Without the rows, and without the pairs of absorbed levels, which can be as many."""
        fit, absorbed = self.without_rows(), self.sample.absorbed
        return (
            fit if absorbed is None else replace(fit, sample=replace(fit.sample, absorbed=absorbed.without_crossings()))
        )

    def loglik(self, ss_resid: float | None = None) -> float:
        """The normal log-likelihood at its maximum, of this fit or of a submodel with this residual sum of squares."""
        self.check_one_stratum("The likelihood")
        if ss_resid is None:
            ss_resid = self.ss_resid
        variance = ss_resid / self.nobs
        if not variance > 0:
            return math.inf
        return 0.5 * (self.weights.log_sum - self.nobs * (math.log(2 * math.pi * variance) + 1))

    def criterion(self, penalty: float, rank: int | None = None, ss_resid: float | None = None) -> float:
        """AIC or BIC, of this fit or of a submodel. As in R, the error variance counts as a parameter."""
        if rank is None:
            rank = self.qr.rank
        parameters = 1 + self.sample.absorbed_rank + rank
        return -2 * self.loglik(ss_resid) + penalty * parameters

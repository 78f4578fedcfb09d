"""A fit with its covariance: the one place where estimates get standard errors and subspaces get tests."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special
from scipy.linalg import eigh, eigvalsh

from linmod.arrays import Floats
from linmod.display.numbers import percent
from linmod.errors import listing
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Covariance
from linmod.inference.distributions import f_distribution, t_critical, two_sided_p
from linmod.inference.result import TestResult
from linmod.linalg.layout import multiply
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

_NO_VARIANCE = 1e-7
"""A robust error this much smaller than the classical one is rounding noise: the residuals say nothing about it."""


class Linear(NamedTuple):
    """Linear functions of the coefficients."""

    estimate: Floats
    directions: Floats
    aliased_values: Floats
    """Their weights on the aliased columns, which decide whether they can be estimated."""

    def difference(self, first: Any, second: Any) -> "Linear":
        return Linear(*(part[first] - part[second] for part in self))


def linear(solution: Solution, weights: Floats, constant: Any = 0.0) -> Linear:
    """Functions given by rows of weights on the triangle's shifted columns, plus a constant."""
    kept = weights[:, solution.qr.kept]
    estimate = kept @ solution.shifted_coef + weights[:, 0] * solution.response_shift + constant
    return Linear(estimate, multiply(kept, solution.qr.inverse), weights[:, solution.qr.aliased])


class Wald(NamedTuple):
    df: int
    sum_sq: float
    statistic: float
    p_value: float
    df_resid: float


@dataclass(frozen=True, eq=False)
class Inference:
    fit: Fit
    covariance: Covariance

    @property
    def scale(self) -> float:
        return self.fit.sigma if self.fit.is_testable else math.nan

    @cached_property
    def note(self) -> str:
        """A sentence for any output that a robust covariance has changed."""
        if self.covariance.choice.kind == "classical":
            return ""
        return f"Covariance: {self.covariance.description}. {self.two_way_note}".rstrip()

    @cached_property
    def two_way_note(self) -> str:
        """What is done about two-way variances that are not positive, if there can be any."""
        meat = self.covariance.meat
        if meat is None or not self.covariance.one_way_meats or eigvalsh(meat)[0] > _NO_VARIANCE**2:
            return ""
        solution = self.fit.solution
        is_replaced = _variance_ratios(_unit_rows(solution.qr.coef_directions), meat) < _NO_VARIANCE**2
        names = self.fit.design.coding.names[solution.qr.kept[is_replaced]].tolist()
        among = f", as for {listing(names)}," if names else ""
        return f"Where a two-way variance is not positive{among} the larger one-way variance is used."

    def interval_note(self, level: float) -> str:
        return f"lower and upper bound a {percent(level)} confidence interval. {self.note}".rstrip()

    def stderr(self, directions: Floats) -> Floats:
        lengths, meat, leverage_one = norms(directions, 1), self.covariance.meat, self.covariance.leverage_one
        if meat is None:
            return self.scale * lengths
        units = _unit_rows(directions)
        ratios = _variance_ratios(units, meat)
        if self.covariance.one_way_meats:
            one_way = np.maximum(*(_variance_ratios(units, own) for own in self.covariance.one_way_meats))
            ratios = np.where(ratios < _NO_VARIANCE**2, one_way, ratios)
        inflation = np.sqrt(ratios.clip(0))
        inflation[(inflation < _NO_VARIANCE) & (lengths > 0)] = np.nan
        if leverage_one is not None:
            inflation[norms(multiply(units, leverage_one.T), 1) > 1e-7] = np.nan
        return self.scale * lengths * inflation

    def df(self, directions: Floats) -> Any:
        df_of = self.covariance.df_of
        return self.covariance.df if df_of is None else df_of(directions)

    def by_column(self, kept_values: Floats) -> Floats:
        """Values for the kept columns, with NaN for the aliased ones."""
        solution = self.fit.solution
        if solution.qr.rank == solution.qr.roles.design_width:
            return kept_values.copy()
        values = np.full(solution.qr.roles.design_width, np.nan)
        values[solution.qr.kept] = kept_values
        return values

    @cached_property
    def coef_stderr(self) -> Floats:
        return self.by_column(self.stderr(self.fit.qr.coef_directions))

    @cached_property
    def coef_df(self) -> Any:
        df = self.df(self.fit.qr.coef_directions)
        return self.by_column(df) if np.ndim(df) else df

    def coef_columns(self, level: float) -> dict[str, Floats]:
        return tidy_columns(self.by_column(self.fit.solution.coef), self.coef_stderr.copy(), self.coef_df, level)

    def coef_covariance(self) -> Floats:
        solution, meat = self.fit.solution, self.covariance.meat
        directions = solution.qr.coef_directions * self.scale
        covariance = np.full((solution.qr.roles.design_width, solution.qr.roles.design_width), np.nan)
        inner = multiply(directions if meat is None else multiply(directions, meat), directions.T)
        covariance[np.ix_(solution.qr.kept, solution.qr.kept)] = (inner + inner.T) / 2
        if self.covariance.one_way_meats:
            np.fill_diagonal(covariance, np.square(self.coef_stderr))
        unknown = np.isnan(self.coef_stderr)
        covariance[unknown], covariance[:, unknown] = np.nan, np.nan
        return covariance

    def assess(self, functions: Linear) -> tuple[Floats, Floats, Any]:
        """Estimates, standard errors and degrees of freedom; NaN for what the fit cannot estimate."""
        estimate, stderr = functions.estimate.copy(), self.stderr(functions.directions)
        if functions.aliased_values.size:
            unknown = ~self.fit.qr.is_estimable(functions.directions, functions.aliased_values)
            estimate[unknown], stderr[unknown] = np.nan, np.nan
        return estimate, stderr, self.df(functions.directions)

    def wald(self, basis: Floats, values: Floats | None = None) -> Wald:
        """The F test that the coordinates on an orthonormal basis are zero: those of Qᵀy, unless others are given."""
        values = basis.T @ self.fit.solution.effects if values is None else values
        count, meat, leverage_one = basis.shape[1], self.covariance.meat, self.covariance.leverage_one
        # In a perfect fit σ can be smaller than the rounding error in the effects, which is no evidence of anything.
        rounding = 1e-15 * self.fit.solution.shifted_response_norm
        with np.errstate(all="ignore"):
            sum_sq, scaled = float(values @ values), values / np.maximum(self.scale, rounding)
            statistic = float(scaled @ scaled) / count if count else math.nan
            if meat is not None and count:
                statistic = _robust_f(scaled, basis, meat)
                if math.isnan(statistic) and self.covariance.one_way_meats:
                    # The smaller statistic is that of the larger variance, as for a single restriction.
                    statistic = float(np.min([_robust_f(scaled, basis, own) for own in self.covariance.one_way_meats]))
                if leverage_one is not None and np.abs(leverage_one @ basis).max() >= 1e-7:
                    statistic = math.nan
        df_resid = self.covariance.df
        if count == 1 and self.covariance.df_of is not None:
            df_resid = float(self.covariance.df_of(basis.T)[0])
        return Wald(count, sum_sq, statistic, float(special.fdtrc(count, df_resid, statistic)), df_resid)

    def f_test(self, name: str, null: str, wald: Wald) -> TestResult:
        return TestResult(
            name, null, wald.statistic, wald.p_value, f_distribution(wald.df, wald.df_resid), method=self.note
        )


def _unit_rows(directions: Floats) -> Floats:
    lengths = norms(directions, 1)
    return directions / np.where(lengths > 0, lengths, 1)[:, None]


def _variance_ratios(units: Floats, meat: Floats) -> Floats:
    """Each direction's robust variance over its classical one."""
    return np.einsum("ij,ij->i", multiply(units, meat), units)


def _robust_f(scaled: Floats, basis: Floats, meat: Floats) -> float:
    """Wald's statistic over its degrees of freedom; NaN unless the covariance on this basis is positive definite."""
    spectrum, axes = eigh(multiply(multiply(basis.T, meat), basis))
    if not spectrum[0] > max(1e-12 * spectrum[-1], _NO_VARIANCE**2):
        return math.nan
    return float((np.square(scaled @ axes) / spectrum).mean())


def tidy_columns(estimate: Floats, stderr: Floats, df: Any, level: float) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        statistic, margin = estimate / stderr, t_critical(df, level) * stderr
        lower, upper = estimate - margin, estimate + margin
    return {"estimate": estimate, "stderr": stderr, "statistic": statistic, "p_value": two_sided_p(statistic, df),
            "lower": lower, "upper": upper}  # fmt: skip


class Fitted(Protocol):
    """A `Model`, to the functions that take one."""

    @property
    def _inference(self) -> Inference: ...

    @property
    def _options(self) -> Any: ...


def inference_of(model: Fitted) -> Inference:
    if not hasattr(model, "_inference"):
        raise TypeError(f"Expected a model made by linmod.lm, but got a {type(model).__name__}.")
    return model._inference

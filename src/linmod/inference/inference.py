"""A fit with its covariance: the one place where estimates get standard errors and subspaces get tests."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.display.numbers import percent
from linmod.errors import LinmodError, listing
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.sandwich import is_positive_definite, lacks_variance, robust_f, stderr_ratios
from linmod.inference.distributions import f_distribution
from linmod.inference.linear import Linear
from linmod.inference.result import TestResult
from linmod.inference.tidy import Estimates, tidy_columns
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms

_EFFECT_ROUNDING = 1e-15
"""The rounding error in an element of Qᵀy, as a share of the response's length: a few units in the last place."""


@dataclass(frozen=True)
class ErrorVariance:
    """An estimate of an error variance: the denominator of an F test.

    It is held as its root, which stays finite for data whose squares would overflow.
    """

    sigma: float
    df: float

    @classmethod
    def from_sum_sq(cls, sum_sq: float, df: float) -> "ErrorVariance":
        """The mean square of a line in an anova table."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls(float(np.sqrt(np.float64(sum_sq) / df)), df)


class Wald(NamedTuple):
    """An F test on `df` and `df_resid` degrees of freedom, with the sum of squares that its hypothesis accounts for."""

    df: int
    sum_sq: float
    statistic: float
    p_value: float
    df_resid: float


@dataclass(frozen=True, eq=False)
class Inference:
    """A fit with the covariance of its coefficients.

    Estimates are given to it as directions, which are weights on Qᵀy (see `Factorisation`), and hypotheses as
    orthonormal bases of directions.
    """

    fit: Fit
    covariance: Covariance

    @cached_property
    def residual_variance(self) -> ErrorVariance:
        """The residual mean square. Its sigma is NaN if the fit leaves nothing to test against."""
        return ErrorVariance(self.fit.sigma if self.fit.is_testable else math.nan, self.fit.df_resid)

    def classical(self) -> "Inference":
        return Inference(self.fit, Covariance(Choice(), "classical", self.fit.df_resid))

    def stderr(self, directions: Floats) -> Floats:
        """The standard error of the estimate along each direction."""
        lengths = norms(directions, 1)
        classical = self.residual_variance.sigma * lengths
        if self.covariance.meat is None:
            return classical
        return classical * stderr_ratios(self.covariance, directions, lengths)

    def df(self, directions: Floats) -> float | Floats:
        """The degrees of freedom of those standard errors: one number, unless each has Satterthwaite's own."""
        if self.covariance.df_of is None:
            return self.covariance.df
        return self.covariance.df_of(directions)

    def assess(self, functions: Linear) -> Estimates:
        """Estimates, standard errors and degrees of freedom; NaN for what the fit cannot estimate."""
        estimate = functions.estimate.copy()
        stderr = self.stderr(functions.directions)
        if functions.aliased_values.size:
            unknown = ~self.fit.qr.is_estimable(functions.directions, functions.aliased_values)
            estimate[unknown] = np.nan
            stderr[unknown] = np.nan
        return Estimates(estimate, stderr, self.df(functions.directions))

    def wald(self, basis: Floats, values: Floats | None = None, error: ErrorVariance | None = None) -> Wald:
        """The F test that the coordinates on an orthonormal basis are zero: those of Qᵀy, unless others are given.

        error: the variance to test against in place of the residual's, such as that of a smaller model.
        """
        solution = self.fit.solution
        if values is None:
            values = basis.T @ solution.effects
        if error is None:
            # In a perfect fit σ can be smaller than the rounding error in Qᵀy, which is no evidence of anything.
            sigma = np.maximum(self.residual_variance.sigma, _EFFECT_ROUNDING * solution.shifted_response_norm)
        elif self.covariance.meat is None:
            sigma = error.sigma
        else:
            raise LinmodError("A robust covariance has no one error variance to replace. Use vcov='classical'.")
        with np.errstate(all="ignore"):
            sum_sq = float(values @ values)
            statistic = self._f_statistic(basis, values / sigma)
        df, df_resid = basis.shape[1], self._denominator_df(basis, error)
        return Wald(df, sum_sq, statistic, float(special.fdtrc(df, df_resid, statistic)), df_resid)

    def f_test(self, name: str, null: str, wald: Wald) -> TestResult:
        distribution = f_distribution(wald.df, wald.df_resid)
        method = f"{self.note} {self.undefined_reason}".strip() if wald.df and math.isnan(wald.statistic) else self.note
        return TestResult(name, null, wald.statistic, wald.p_value, distribution, method=method)

    @property
    def undefined_reason(self) -> str:
        """Why a hypothesis that the model can estimate has no test."""
        if not self.fit.is_testable:
            return self.fit.untestable_reason
        if self.covariance.meat is None:
            return ""
        if self.fit.strata is not None:
            return "A test is undefined where it draws on a stratum with no residuals to estimate its error."
        unit = "cluster" if self.covariance.cluster_counts else "row"
        return f"A test is undefined if its restrictions outnumber the {unit}s, or if a single {unit} decides one."

    def _f_statistic(self, basis: Floats, scaled: Floats) -> float:
        df = basis.shape[1]
        if not df:
            return math.nan
        if self.covariance.meat is None:
            return float(scaled @ scaled) / df
        return robust_f(self.covariance, basis, scaled)

    def _denominator_df(self, basis: Floats, error: ErrorVariance | None) -> float:
        if error is not None:
            return error.df
        # The test of one restriction is the square of a t test, so it has that test's degrees of freedom.
        if basis.shape[1] == 1 and self.covariance.df_of is not None:
            return float(self.covariance.df_of(basis.T)[0])
        if basis.shape[1] > 1 and self.covariance.joint_df_of is not None:
            return self.covariance.joint_df_of(basis)
        return self.covariance.df

    def by_column(self, kept_values: Floats) -> Floats:
        """Values for the kept columns, with NaN for the aliased ones."""
        qr = self.fit.qr
        width = qr.roles.design_width
        if qr.rank == width:
            return kept_values.copy()
        values = np.full(width, np.nan)
        values[qr.kept] = kept_values
        return values

    @cached_property
    def coef_stderr(self) -> Floats:
        return self.by_column(self.stderr(self.fit.qr.coef_directions))

    @cached_property
    def coef_df(self) -> Floats:
        """Each coefficient's degrees of freedom."""
        qr = self.fit.qr
        return self.by_column(np.full(qr.rank, self.df(qr.coef_directions), float))

    def coef_columns(self, level: float) -> dict[str, Floats]:
        """The columns of the table of coefficients."""
        # When the coefficients share their degrees of freedom, one quantile of t serves them all.
        df = self.covariance.df if self.covariance.df_of is None else self.coef_df
        return tidy_columns(Estimates(self.by_column(self.fit.solution.coef), self.coef_stderr.copy(), df), level)

    def coef_covariance(self) -> Floats:
        """The covariance matrix of the coefficients; NaN in the row and column of one that has no standard error."""
        qr, meat = self.fit.qr, self.covariance.meat
        bread = qr.coef_directions * self.residual_variance.sigma
        sandwich = multiply(bread if meat is None else multiply(bread, meat), bread.T)
        width = qr.roles.design_width
        covariance = np.full((width, width), np.nan)
        covariance[np.ix_(qr.kept, qr.kept)] = (sandwich + sandwich.T) / 2
        if self.covariance.one_way_meats:
            # A two-way variance that is not positive has been replaced, and the diagonal must agree.
            np.fill_diagonal(covariance, np.square(self.coef_stderr))
        unknown = np.isnan(self.coef_stderr)
        covariance[unknown, :] = np.nan
        covariance[:, unknown] = np.nan
        return covariance

    @cached_property
    def note(self) -> str:
        """A sentence for any output that a robust covariance has changed."""
        if self.covariance.choice.kind == "classical" and self.fit.strata is None:
            return ""
        return f"Covariance: {self.covariance.description}. {self.two_way_note}".rstrip()

    @cached_property
    def two_way_note(self) -> str:
        """What is done about two-way variances that are not positive, if there can be any."""
        qr, meat = self.fit.qr, self.covariance.meat
        if meat is None or not self.covariance.one_way_meats or is_positive_definite(meat):
            return ""
        replaced = qr.kept[lacks_variance(meat, qr.coef_directions)]
        names = self.fit.design.coding.names[replaced].tolist()
        among = f", as for {listing(names)}," if names else ""
        return f"Where a two-way variance is not positive{among} the larger one-way variance is used."

    def interval_note(self, level: float) -> str:
        return f"lower and upper bound a {percent(level)} confidence interval. {self.note}".rstrip()


class FittedModel(Protocol):
    """A `Model`, to the functions that take one."""

    @property
    def _inference(self) -> Inference: ...

    @property
    def _options(self) -> Any:
        """The options as the user gave them. Their type belongs to a later layer, so it cannot be named here."""


class NotOneModelError(LinmodError, TypeError):
    """A function that takes one model was given many, or something else."""


def inference_of(model: FittedModel) -> Inference:
    if not hasattr(model, "_inference"):
        remedy = " Take one of them, as in models[name]." if isinstance(model, Mapping) else ""
        raise NotOneModelError(f"Expected one model made by linmod.lm, but got a {type(model).__name__}.{remedy}")
    return model._inference

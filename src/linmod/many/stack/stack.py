"""Many fits as arrays, and their statistics. Arrays run over row sets, then responses, then columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.design.design import Design
from linmod.design.screening import Dropped
from linmod.fit.result import CONSTANT_RESPONSE, Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.sandwich import NO_STDERR, ORTHOGONAL
from linmod.inference.inference import Inference
from linmod.linalg.factorisation import factorise
from linmod.linalg.solution import solve
from linmod.linalg.stacked.solving import Solutions
from linmod.linalg.stacked.triangles import lengths
from linmod.linalg.triangle import Triangle
from linmod.many.stack.own_columns import LevelsPresent
from linmod.many.stack.panels import Bundle, StackReader
from linmod.sample.absorbed import Spread
from linmod.sample.row_filter import WeightTotals
from linmod.sample.sample import Sample


class Robust(NamedTuple):
    """The counterpart of a robust `Covariance`."""

    meats: Floats
    """For each row set and response, the covariance of Qᵀy over σ², which would be the identity if classical."""
    leverage_one: Floats
    """For each row set, Σ qqᵀ over its rows of Q that have leverage 1."""
    df: Floats
    cluster_counts: Ints | None = None


@dataclass(frozen=True, eq=False)
class Stack:
    """The counterpart of `Fit` and `Inference`, for the row sets of one bundle that have any rows."""

    sample: Sample
    reader: StackReader
    bundle: Bundle
    sets: Ints
    """The row sets' numbers in the bundle, in rising order."""
    members: Ints
    """For each row set and response, its model's number in the request."""
    is_valid: Bools
    """False for a member that has no fit, or that needs a separate one. Its numbers here mean nothing."""
    solutions: Solutions
    is_own: Bools
    """Whether a column is one of the row set's own model's, aliased or not."""
    levels: LevelsPresent
    nobs: Ints
    log_weights: Floats
    spread: Spread | None = None
    """Of the responses that are read, before any absorbed effects were taken out."""
    robust: Robust | None = None

    @property
    def design(self) -> Design:
        return self.sample.design

    @cached_property
    def responses(self) -> Ints:
        """The position of each member's response among those that are read."""
        return self.bundle.responses[self.sets // self.bundle.group_count]

    def places(self, sets: Ints) -> Ints:
        """Each of these row sets' position in the stack, or -1 if it had no rows."""
        places = self.sets.searchsorted(sets).clip(max=len(self.sets) - 1)
        return np.where(self.sets[places] == sets, places, -1)

    @property
    def is_kept(self) -> Bools:
        return self.solutions.is_kept[:, : self.solutions.width]

    @cached_property
    def df_resid(self) -> Ints:
        """This and the other counts are columns, which broadcast over the responses."""
        return (self.nobs - self.sample.absorbed_rank - self.solutions.rank)[:, None]

    @property
    def df(self) -> Floats:
        """Those of the tests and intervals."""
        return self.df_resid.astype(float) if self.robust is None else self.robust.df

    @property
    def df_model(self) -> Ints:
        spans_constant = self.solutions.spans_constant | (self.spread is not None)
        return (self.sample.absorbed_rank + self.solutions.rank - spans_constant)[:, None]

    @cached_property
    def centred_effects(self) -> Floats:
        """Qᵀy over the design's columns, less its part along the constant if they span that."""
        solutions = self.solutions
        effects = solutions.effects[:, :, : solutions.width].copy()
        if solutions.roles.has_intercept:
            effects[:, :, 0] = 0
        elif self.spread is None:
            constant = self.constant_direction[:, None]
            effects -= constant * (effects * constant).sum(axis=2, keepdims=True)
        return effects

    @cached_property
    def constant_direction(self) -> Floats:
        """Of unit length; zero for a row set whose columns do not span the constant."""
        solutions = self.solutions
        constant = solutions.coordinates[:, solutions.roles.constant, : solutions.width]
        spans = solutions.spans_constant[:, None]
        return constant * spans / np.where(spans, lengths(constant)[:, None], 1)

    @cached_property
    def explained_norms(self) -> Floats:
        """The length of what the design explains beyond a constant or the absorbed effects."""
        return lengths(self.centred_effects)

    @cached_property
    def total_norms(self) -> Floats:
        if self.spread is not None:
            return self.spread.centred_lengths[self.responses]
        return np.hypot(self.explained_norms, self.solutions.residual_norms)

    @property
    def response_norms(self) -> Floats:
        return self.solutions.response_norms if self.spread is None else self.spread.lengths[self.responses]

    @cached_property
    def is_constant(self) -> Bools:
        return self.total_norms <= CONSTANT_RESPONSE * self.response_norms

    @cached_property
    def is_testable(self) -> Bools:
        return (self.df_resid > 0) & ~self.is_constant

    @cached_property
    def residual_norms(self) -> Floats:
        return np.where(self.is_testable, self.solutions.residual_norms, 0.0)

    @cached_property
    def test_sigma(self) -> Floats:
        """NaN where the fit leaves nothing to test against."""
        return np.where(self.is_testable, self.residual_norms / np.sqrt(self.df_resid.clip(1)), np.nan)

    def stderr(self, directions: Floats, places: Ints | slice = slice(None)) -> Floats:
        """For some directions of each row set, or of those at some places, the standard error under each response."""
        sizes = lengths(directions)
        classical = self.test_sigma[places, :, None] * sizes[:, None]
        if self.robust is None:
            return classical
        units = directions / np.where(sizes > 0, sizes, 1)[:, :, None]
        variances = np.einsum("skij,sij->ski", units[:, None] @ self.robust.meats[places], units)
        ratios = np.sqrt(variances.clip(0))
        unknown = np.einsum("sij,sij->si", units @ self.robust.leverage_one[places], units) > ORTHOGONAL**2
        ratios[((ratios < NO_STDERR) & (sizes > 0)[:, None]) | unknown[:, None]] = np.nan
        return classical * ratios

    def statistics(self) -> dict[str, Floats | Ints]:
        """As `glance` names them, but for the overall test."""
        nobs, df_resid = self.nobs[:, None], self.df_resid
        total = np.where(self.is_constant, np.nan, self.total_norms)
        unexplained = (self.residual_norms / total) ** 2
        within = np.hypot(self.explained_norms, self.residual_norms)
        with np.errstate(all="ignore"):
            log_variance = np.log(2 * math.pi * self.residual_norms**2 / nobs)
            loglik = 0.5 * (self.log_weights[:, None] - nobs * (log_variance + 1))
            values: dict[str, Floats | Ints] = {
                "nobs": nobs,
                "df_model": self.df_model,
                "df_resid": df_resid,
                "r_squared": (self.explained_norms / total) ** 2 if self.spread is None else 1 - unexplained,
                "adj_r_squared": np.where(
                    df_resid > 0, 1 - unexplained * (self.df_model + df_resid) / df_resid, np.nan
                ),
                "sigma": np.where(df_resid > 0, self.residual_norms / np.sqrt(df_resid), np.nan),
                "loglik": loglik,
                "aic": -2 * loglik + 2 * (1 + nobs - df_resid),
                "bic": -2 * loglik + np.log(nobs) * (1 + nobs - df_resid),
            }
            if self.spread is not None:
                values["r_squared_within"] = (self.explained_norms / within) ** 2
        return values


def in_coefficients(sample: Sample) -> Inference:
    """A stand-in for a fit of this design, with the identity for its triangle and zero for its coefficients.

    Its directions are then weights on the coefficients, so what the code for one model makes of a hypothesis on it
    serves every row set.
    """
    roles = sample.design.roles
    solution = solve(factorise(Triangle(np.eye(roles.width), np.zeros(roles.width)), roles))
    return Inference(Fit(sample, solution, Dropped(), WeightTotals()), Covariance(Choice(), "classical", 1))

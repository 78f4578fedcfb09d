"""The wild cluster bootstrap, with the null imposed and Rademacher weights (Cameron, Gelbach and Miller).

A draw flips the sign of each cluster's restricted residuals at random, fits again, and takes the CR1 statistic. Both
the estimate and the clusters' scores are linear in the signs, so no draw needs the rows (Roodman, MacKinnon, Nielsen
and Webb). They are linear in the hypothesised value too, which makes the test cheap to invert.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.covariances.cluster_rows import ClusterSums, cluster_rows
from linmod.inference.covariances.clusters import cluster_names, residual_factor
from linmod.inference.covariances.nested_effects import parents_among
from linmod.inference.covariances.sandwich import NO_VARIANCE
from linmod.inference.distributions import Distribution, check_level
from linmod.inference.inference import Inference
from linmod.inference.result import TestResult
from linmod.linalg.matrices import dense, multiply
from linmod.linalg.triangle import norms
from linmod.sample.groups import Groups

MAX_DRAWS = 10_000_000
_TIE = 1e-9
"""A draw that is this close to the observed statistic equals it, as the draw with no sign flipped must."""
_SIGNS_AT_ONCE = 2**17
_FEWEST_DRAWS_AT_ONCE = 8
"""Draws are made in batches of about a megabyte of signs, but never so few that matrix products become slow."""
_FEW_CLUSTERS = 1000
"""Up to here, the map from signs to scores is formed as a matrix."""
_CANCELLED = 1e-11
"""A sum of scores that is below this share of the sum of their sizes is zero but for rounding."""
_WIDEST = 1e6
"""An interval that reaches so many standard errors has no end."""
_FIRST_STEP = 0.25
_STEP_GROWTH = 1.05
"""The search for a limit walks out in small steps of standard errors, since the p-value need not fall steadily."""
_HALVINGS = 45
"""The last step is halved this often, which finds the limit to about 14 digits."""
_SMOOTHING_QUANTILES = 41
"""A plot shows the draws as a histogram with a bar between each two of these quantiles."""


@dataclass(frozen=True)
class Draws:
    """Which signs to draw."""

    count: int
    seed: int

    def __post_init__(self) -> None:
        is_whole = isinstance(self.count, int | np.integer) and not isinstance(self.count, bool)
        if not is_whole or not 0 < self.count <= MAX_DRAWS:
            raise LinmodError(f"bootstrap= is the number of draws, from 1 to {MAX_DRAWS:,}. The usual choice is 9999.")
        if not isinstance(self.seed, int | np.integer) or self.seed < 0:
            raise LinmodError("seed= must be a whole number from 0.")

    @classmethod
    def of(cls, count: int | None, seed: int) -> "Draws | None":
        return None if count is None else cls(count, seed)

    def are_all(self, clusters: int) -> bool:
        return 2**clusters <= self.count

    def flips(self, clusters: int) -> Iterator[Ints]:
        """Matrices with a row for each draw, and a 1 for each cluster whose sign it flips."""
        count = 2**clusters if self.are_all(clusters) else self.count
        random = np.random.default_rng(self.seed)
        step = max(_FEWEST_DRAWS_AT_ONCE, _SIGNS_AT_ONCE // clusters)
        for start in range(0, count, step):
            numbers = np.arange(start, min(count, start + step))
            if self.are_all(clusters):
                # The binary digits of the numbers from 0 run through every pattern of signs.
                yield (numbers[:, None] >> np.arange(clusters)) & 1
            else:
                yield random.integers(0, 2, (len(numbers), clusters), np.int8)


class _Flipping(NamedTuple):
    """What flipping the signs of some residuals does to the clusters' scores along one direction."""

    own: Floats
    """Each cluster's score, if no model were fitted again."""
    direction: ClusterSums
    residuals: ClusterSums
    matrix: Floats | None

    def estimates(self, signs: Floats) -> Floats:
        """Each draw's estimate less the hypothesised value, with exact zeros where the clusters' scores cancel.

        Where absorbed effects pair the clusters, some draws leave neither an estimate nor a residual. Their statistic
        must be zero, and not a ratio of two rounding errors.
        """
        estimates = np.einsum("g,gb->b", self.own, signs)
        estimates[np.abs(estimates) <= _CANCELLED * np.abs(self.own).sum()] = 0
        return estimates

    def scores(self, signs: Floats) -> Floats:
        """The scores of what is left after fitting again."""
        if self.matrix is not None:
            return multiply(self.matrix, signs)
        fitted = self.direction.largest @ (self.residuals.largest.T @ signs)
        fitted += multiply(self.direction.others, multiply(self.residuals.others.T, signs))
        return self.own[:, None] * signs - fitted


class _Clusters:
    """The fit's rows by cluster, ready for any hypothesis."""

    def __init__(self, inference: Inference, draws: Draws) -> None:
        fit = inference.fit
        if fit.strata is not None:
            raise LinmodError("The wild bootstrap needs clusters. Fit without Error(), and give its units as cluster=.")
        if len(fit.sample.side_columns.clusters) != 1:
            raise LinmodError("The wild bootstrap needs one cluster variable, as in model.update(cluster='state').")
        if inference.covariance.meat is None or not fit.is_testable:
            raise LinmodError("The fit has no residuals or no coefficients to bootstrap. Use more rows.")
        self.basis, self.residuals = cluster_rows(fit, "The wild bootstrap")
        self.count = len(self.basis.starts)
        self._draws = draws
        # Signs go to the clusters in the order of their residuals, which no label or order of the rows can change.
        self._ranks = np.float32(self.totals(np.square(self.residuals))).argsort(kind="stable").argsort()
        which = f"all {2**self.count:,}" if draws.are_all(self.count) else f"{draws.count:,}"
        self.note = (
            f"Wild cluster bootstrap of the CR1 statistic, by {cluster_names(fit)} ({self.count:,} clusters): "
            f"{which} draws of Rademacher signs, with the null imposed."
        )

    def cr1_factor(self, fit: Fit) -> float:
        groups = Groups(self.basis.clusters, np.arange(self.count, dtype=np.uint64))
        absorbed = () if fit.sample.absorbed is None else self.basis.codes
        nested = [term for term, codes in enumerate(absorbed) if parents_among(groups, codes) is not None]
        return self.count / (self.count - 1) * residual_factor(fit, nested)

    def totals(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.basis.starts)

    def signs(self) -> Iterator[Floats]:
        """Matrices with a row for each cluster and a column for each draw."""
        return ((1.0 - 2.0 * flips.take(self._ranks, axis=1)).T for flips in self._draws.flips(self.count))

    def flipping(self, column: Floats, residuals: Floats) -> _Flipping:
        own = self.totals(column * residuals)
        direction, summed = self.basis.sums(column), self.basis.sums(residuals)
        matrix = None
        if self.count <= _FEW_CLUSTERS:
            fitted = dense(direction.largest @ summed.largest.T) + multiply(direction.others, summed.others.T)
            matrix = np.diag(own) - fitted
        return _Flipping(own, direction, summed, matrix)


def bootstrap_test(
    inference: Inference, basis: Floats, coordinates: Floats, null: str, alternative: str, draws: Draws
) -> TestResult:
    """The test that the coordinates on an orthonormal basis of directions are zero."""
    clusters = _Clusters(inference, draws)
    count = basis.shape[1]
    if count >= clusters.count:
        raise LinmodError(f"{clusters.count:,} clusters cannot test {count:,} restrictions at once. Test fewer.")
    columns = clusters.basis.along(basis)
    scaled = coordinates / inference.fit.sigma
    restricted = clusters.residuals + multiply(columns, scaled[:, None])[:, 0]
    flippings = [clusters.flipping(column, restricted) for column in columns.T]

    def statistics(estimates: Floats, scores: Floats) -> Floats:
        """From a row of estimates and a matrix of scores for each draw: t for one restriction, and otherwise F."""
        variances = scores @ scores.swapaxes(1, 2)
        with np.errstate(all="ignore"):
            if count == 1:
                return estimates[:, 0] / np.sqrt(variances[:, 0, 0])
            values, vectors = np.linalg.eigh(variances)
            return (np.square(np.einsum("bi,bij->bj", estimates, vectors)) / values.clip(0)).mean(axis=1)

    scores = clusters.totals(columns * clusters.residuals[:, None]).T
    if np.linalg.eigvalsh(scores @ scores.T)[0] < NO_VARIANCE:
        raise LinmodError("This hypothesis has no clustered variance: single clusters decide it. Test another.")
    observed = statistics(scaled[None], scores[None]).item()
    parts = []
    for signs in clusters.signs():
        estimates = np.array([flipping.estimates(signs) for flipping in flippings]).T
        parts.append(statistics(estimates, np.array([own.scores(signs) for own in flippings]).transpose(2, 0, 1)))
    drawn = np.nan_to_num(np.concatenate(parts), nan=0.0)

    # CR1's factor for small samples is the same in every draw. It matters only to the statistic that is shown.
    factor = clusters.cr1_factor(inference.fit)
    if alternative != "two-sided":
        sign = 1 if alternative == "greater" else -1
        p_value = np.mean(sign * drawn >= sign * observed - _TIE * abs(observed))
        distribution = _distribution("t", drawn / math.sqrt(factor))
        tail = "upper" if sign > 0 else "lower"
        method = f"Alternative: the left side is {alternative}. {clusters.note}"
        statistic = observed / math.sqrt(factor)
        return TestResult("One-sided bootstrap t test", null, statistic, float(p_value), distribution, tail, method)
    if count == 1:
        observed, drawn = observed**2, np.square(drawn)
    p_value = np.mean(drawn >= observed * (1 - _TIE))
    distribution = _distribution("F", drawn / factor)
    return TestResult("Bootstrap F test", null, observed / factor, float(p_value), distribution, method=clusters.note)


def _distribution(symbol: str, drawn: Floats) -> Distribution:
    """The draws' quantiles, and a distribution function through a few of them, whose slope is a histogram."""
    drawn = np.sort(drawn[np.isfinite(drawn)])
    probabilities = np.linspace(0, 1, _SMOOTHING_QUANTILES)
    cdf = partial(np.interp, xp=np.quantile(drawn, probabilities), fp=probabilities)
    return Distribution(symbol, None, cdf, partial(np.quantile, drawn))


class Intervals(NamedTuple):
    """The limits for each of the design's columns, and the note that says how they were found."""

    lower: Floats
    upper: Floats
    note: str


def bootstrap_intervals(inference: Inference, level: float, draws: Draws) -> Intervals:
    """For each coefficient, the values around the estimate that the two-sided test does not reject."""
    check_level(level)
    clusters = _Clusters(inference, draws)
    fit = inference.fit
    lengths = norms(fit.qr.coef_directions, 1)
    limits = np.full((2, fit.qr.rank), np.nan)
    for position, direction in enumerate(fit.qr.coef_directions / lengths[:, None]):
        column = clusters.basis.along(direction[:, None])[:, 0]
        stderr = math.hypot(*clusters.totals(column * clusters.residuals))
        if stderr**2 > NO_VARIANCE:
            p_value = _p_value_curve(clusters, column, stderr)
            ends = [sign * _last_accepted(p_value, sign, 1 - level) for sign in (1, -1)]
            limits[:, position] = fit.solution.coef[position] - np.array(ends) * stderr * lengths[position] * fit.sigma
    note = clusters.note
    if np.isinf(limits).any():
        note += " A limit is infinite where so few clusters cannot reject any value."
    return Intervals(inference.by_column(limits[0]), inference.by_column(limits[1]), note)


class _PValueCurve(NamedTuple):
    """The p-value when the estimate is t standard errors above the hypothesised value.

    Each draw's estimate is then a polynomial in t of degree 1, and its variance one of degree 2.
    """

    estimates: Floats
    variances: Floats

    def __call__(self, t: float) -> float:
        estimates = self.estimates[0] + t * self.estimates[1]
        variances = self.variances[0] + t * (self.variances[1] + t * self.variances[2])
        is_as_extreme = np.square(estimates) >= t * t * variances * (1 - _TIE)
        return float(np.mean(is_as_extreme & (estimates != 0)))


def _p_value_curve(clusters: _Clusters, column: Floats, stderr: float) -> _PValueCurve:
    fixed, moving = clusters.flipping(column, clusters.residuals), clusters.flipping(column, stderr * column)
    estimates, variances = [], []
    for signs in clusters.signs():
        first, second = fixed.scores(signs), moving.scores(signs)
        estimates.append([fixed.estimates(signs), moving.estimates(signs)])
        variances.append([(first * first).sum(0), 2 * (first * second).sum(0), (second * second).sum(0)])
    return _PValueCurve(np.hstack(estimates), np.hstack(variances))


def _last_accepted(p_value: _PValueCurve, sign: int, alpha: float) -> float:
    """How many standard errors one can go from the estimate before the test first rejects."""
    accepted, beyond = 0.0, _FIRST_STEP
    while p_value(sign * beyond) > alpha:
        if beyond > _WIDEST:
            return math.inf
        accepted, beyond = beyond, max(beyond + _FIRST_STEP, beyond * _STEP_GROWTH)
    for _ in range(_HALVINGS):
        middle = (accepted + beyond) / 2
        if p_value(sign * middle) > alpha:
            accepted = middle
        else:
            beyond = middle
    return accepted

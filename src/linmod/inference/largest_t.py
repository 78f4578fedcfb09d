"""The distribution of the largest of some correlated t statistics, to which Dunnett's test refers.

The tail of the largest normal variable is tabulated once, and then averaged over the standard error's distribution.
If one common factor explains the correlations, the table takes a single integral. Otherwise it is averaged over fixed
quasi-random points, by conditioning or by directions, so no random state that a caller could change plays a part.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from linmod.arrays import Floats
from linmod.inference.distributions import studentized_tail
from linmod.linalg.matrices import multiply

_WIDEST = 8.0
"""Beyond this the normal tail is below 1e-15, and the multiplier that adjusts it is taken as constant."""
_BOUNDS_FOR_QUADRATURE = 161
_BOUNDS_FOR_SAMPLING = 33
"""The bounds in the table, from zero up. Sampling is costly, and these leave less error than it does."""
_SPLINE_DEGREE = 5
_FACTOR_REACH = 9.0
"""The common factor is integrated this far each way, which covers where it lies when a variable reaches `_WIDEST`."""
_EXACT_FIT = 1e-9
"""Correlations this close to products of loadings have one common factor, but for rounding."""
_SMALLEST_OWN_VARIANCE = 1e-4
"""With less variance than this apart from the common factor, the quadrature would need too many points."""
_LOADING_STEPS = 200
_NEARLY_SINGULAR = 0.01
"""With an eigenvalue below this, conditioning makes an integrand so steep that sampling directions does better."""
_NO_VARIANCE = 1e-12
_REPLICATES = 8
"""Shifted copies of the points, whose spread measures the error."""
_FIRST_POINTS = 256
_LARGEST_BATCH = 2**12
"""Points taken at a time: few enough to stay in the processor's cache."""
_BITS = 30
"""The binary digits in each coordinate of a point."""
_GOAL = 4e-5
"""Sampling stops when three standard errors are below this, which makes four decimals good."""
_WORK_FOR_CONDITIONING = 2**21
_WORK_FOR_DIRECTIONS = 2**29
"""The most points times variables in a replicate. Each limit amounts to about half a minute."""
_TRIAL_SHARE = 1 / 64
"""Each way of sampling is first tried with this share of its work."""
_DIMENSIONS_THAT_DOUBLE_WORK = 100
"""With this many dimensions, mixing them into a variable costs as much as all else that is done with it."""
_BINS = 2048
"""The steps from 0 to 1 at which a direction's largest variable is tabulated."""


class _Table(NamedTuple):
    """The chance that the largest normal variable exceeds each bound, and how far any of those may be out."""

    tails: Floats
    error: float = 0.0


class _Integrand(NamedTuple):
    """A way to estimate the table from points in the unit cube."""

    tails: Callable[[Floats], Floats]
    """From a column for each point, the average estimate at each bound."""
    dimensions: int
    most_points: float


class LargestT:
    """The largest of t statistics with this correlation matrix; with two sides, the largest in absolute value."""

    def __init__(self, correlation: Floats, sides: int) -> None:
        self.sides = sides
        self._count = len(correlation)
        # An order that follows from the correlations keeps the sampling error the same however levels are named.
        order = np.argsort(-np.square(correlation).sum(axis=1).round(9), kind="stable")
        correlation = correlation[np.ix_(order, order)]
        loadings = _loadings(correlation)
        has_one_factor = _has_one_factor(correlation, loadings)
        bounds = _WIDEST * np.linspace(0, 1, _BOUNDS_FOR_QUADRATURE if has_one_factor else _BOUNDS_FOR_SAMPLING) ** 1.5
        if sides == 1:
            bounds = np.concatenate([-bounds[:0:-1], bounds])
        if has_one_factor:
            table = _by_quadrature(loadings, bounds, sides)
        else:
            table = _by_sampling(correlation, loadings, bounds, sides)
        self.error = table.error
        """How far a probability may be out because of sampling."""
        # What is interpolated is the tail over one variable's own, which lies between 1 and the number of variables.
        multipliers = (table.tails / (sides * special.ndtr(-bounds))).clip(1, self._count)
        self._log_multiplier = scipy.interpolate.make_interp_spline(bounds, np.log(multipliers), k=_SPLINE_DEGREE)

    def _normal_log_tail(self, bounds: Floats) -> Floats:
        log_multipliers = self._log_multiplier(bounds.clip(-_WIDEST, _WIDEST)).clip(0, math.log(self._count))
        return math.log(self.sides) + special.log_ndtr(-bounds) + log_multipliers

    def tail(self, bound: float | Floats, df: float | Floats) -> Floats:
        """The chance that the largest statistic exceeds the bound."""
        return studentized_tail(self._normal_log_tail, bound, df, variance=1)

    def critical(self, level: float, df: float) -> float:
        """The value that the largest statistic stays below with probability `level`."""

        def excess(stretched: float) -> float:
            return float(self.tail(math.sinh(stretched), df)) - (1 - level)

        # On this scale one bracket holds every quantile in use, even on one degree of freedom.
        return math.sinh(scipy.optimize.brentq(excess, 0 if self.sides == 2 else -40, 40, xtol=1e-11))


def _loadings(correlation: Floats) -> Floats:
    """The λ whose products λᵢλⱼ are nearest the correlations, by least squares for one loading at a time."""
    between = correlation - np.eye(len(correlation))
    loadings = np.sqrt(np.abs(between).max(axis=1)) * np.where(between[0] < 0, -1, 1)
    for _ in range(_LOADING_STEPS):
        previous = loadings.copy()
        for variable, row in enumerate(between):
            loadings[variable] = 0
            others = np.square(loadings).sum()
            loadings[variable] = (row * loadings).sum() / others if others > _NO_VARIANCE else 0
        if np.abs(loadings - previous).max() < _NO_VARIANCE:
            break
    return loadings


def _has_one_factor(correlation: Floats, loadings: Floats) -> bool:
    """Comparisons of independent means with one control do: the factor is the control's error."""
    left = correlation - np.outer(loadings, loadings)
    own = left.diagonal()
    return bool(own.min() > _SMALLEST_OWN_VARIANCE and np.abs(left - np.diag(own)).max() < _EXACT_FIT)


def _by_quadrature(loadings: Floats, bounds: Floats, sides: int) -> _Table:
    """Given the common factor the variables are independent, which leaves one integral (Dunnett, 1955)."""
    deviations = np.sqrt(1 - np.square(loadings))
    factor = np.linspace(-_FACTOR_REACH, _FACTOR_REACH, math.ceil(10 * _FACTOR_REACH / deviations.min()))
    log_inside = np.zeros((len(bounds), len(factor)))
    # In a balanced design all the loadings are equal, and one evaluation serves them all.
    for loading, count in zip(*np.unique(loadings.round(11), return_counts=True)):
        deviation = math.sqrt(1 - loading**2)
        outside = special.ndtr((loading * factor - bounds[:, None]) / deviation)
        if sides == 2:
            outside += special.ndtr((-loading * factor - bounds[:, None]) / deviation)
        with np.errstate(divide="ignore"):
            log_inside += count * np.log1p(-outside.clip(max=1))
    density = np.exp(-0.5 * np.square(factor))
    return _Table((-np.expm1(log_inside) * density).sum(axis=1) / density.sum())


def _by_sampling(correlation: Floats, loadings: Floats, bounds: Floats, sides: int) -> _Table:
    """Conditioning is far quicker when one factor nearly fits, and directions when it does not, so a trial decides."""
    if np.linalg.eigvalsh(correlation)[0] <= _NEARLY_SINGULAR:
        return _sample(_directions(correlation, bounds, sides))
    conditioning = _conditioning(correlation, loadings, bounds, sides)
    trial = _sample(conditioning, _TRIAL_SHARE)
    if trial.error < _GOAL:
        return trial
    directions = _directions(correlation, bounds, sides)
    return _sample(conditioning if trial.error < _sample(directions, _TRIAL_SHARE).error else directions)


def _conditioning(correlation: Floats, loadings: Floats, bounds: Floats, sides: int) -> _Integrand:
    """Genz's (1992) method, after conditioning on the nearest common factor, which leaves it little to sample."""
    # What the factor leaves must still be a covariance matrix, and not too near a singular one.
    explained = loadings @ np.linalg.solve(correlation, loadings)
    limit = 1 - 0.2 / len(loadings)
    if explained > limit:
        loadings = loadings * math.sqrt(limit / explained)
    root = np.linalg.cholesky(correlation - np.outer(loadings, loadings))
    tails = partial(_conditional_tails, loadings, root, bounds, sides)
    return _Integrand(tails, len(root), _WORK_FOR_CONDITIONING / len(root))


def _conditional_tails(loadings: Floats, root: Floats, bounds: Floats, sides: int, points: Floats) -> Floats:
    """Each variable in turn is drawn within the bounds, given those before, and its chance of leaving is counted."""
    # The factor is drawn from a logistic distribution, whose longer tails reach the rare values that decide small p.
    factor = special.logit(points[0])
    weights = np.exp(-0.5 * np.square(factor)) / (points[0] * (1 - points[0]))
    tails = np.empty(len(bounds))
    draws = np.empty(points.shape)
    for place, bound in enumerate(bounds):
        left = np.zeros(len(factor))
        for variable, row in enumerate(root):
            centre = loadings[variable] * factor + np.einsum("i,ij->j", row[:variable], draws[:variable])
            above = special.ndtr((centre - bound) / row[variable])
            below = special.ndtr((-centre - bound) / row[variable]) if sides == 2 else 0.0
            left += (1 - left) * (above + below)
            if variable + 1 < len(root):
                share = below + points[variable + 1] * (1 - above - below)
                if sides == 2 and bound <= 0:
                    draws[variable] = 0  # Two bounds at zero leave no room to draw from.
                else:
                    draws[variable] = special.ndtri(share).clip(-_FACTOR_REACH, _FACTOR_REACH)
        tails[place] = (left * weights).sum() / weights.sum()
    return tails


def _directions(correlation: Floats, bounds: Floats, sides: int) -> _Integrand:
    """A normal vector is a direction times a length. Only the direction is sampled, in as many dimensions as it has."""
    variances, axes = np.linalg.eigh(correlation)
    kept = np.flatnonzero(variances > _NO_VARIANCE)[::-1]
    root = axes[:, kept] * np.sqrt(variances[kept])
    reaches = np.linspace(-1, 1, 2 * _BINS + 1)
    # For a direction whose largest variable is `reach` at length 1, the chance of a length that passes each bound.
    with np.errstate(all="ignore"):
        far_enough = special.chdtrc(len(kept), np.square(bounds[:, None] / reaches))
    # A positive bound is passed only by going far enough up, and a negative one unless the vector goes as far down.
    of_positive_bound = np.where(reaches > 0, far_enough, 0)
    of_negative_bound = np.where(reaches < 0, 1 - far_enough, 1)
    chances = np.where(bounds[:, None] >= 0, of_positive_bound, of_negative_bound)

    def tails(points: Floats) -> Floats:
        normal = special.ndtri(points)
        variables = multiply(normal.T, root.T).T
        lengths = np.sqrt(np.einsum("ij,ij->j", normal, normal))
        forwards, backwards = variables.max(axis=0) / lengths, -variables.min(axis=0) / lengths
        # With one side, the opposite direction is a second draw that costs nothing.
        largest = np.maximum(forwards, backwards) if sides == 2 else np.concatenate([forwards, backwards])
        # Each direction is shared between the two tabulated reaches on either side of its own.
        position = ((largest + 1) * _BINS).clip(0, 2 * _BINS - 1e-9)
        lower = position.astype(np.intp)
        share = position - lower
        counts = np.bincount(lower, 1 - share, len(reaches)) + np.bincount(lower + 1, share, len(reaches))
        return np.einsum("ij,j->i", chances, counts) / len(largest)

    work_per_point = len(root) * (1 + len(kept) / _DIMENSIONS_THAT_DOUBLE_WORK)
    return _Integrand(tails, len(kept), _WORK_FOR_DIRECTIONS / work_per_point)


def _sample(integrand: _Integrand, share_of_work: float = 1.0) -> _Table:
    """Average over Sobol's points, doubling their number until the answer is good enough or the work is used up."""
    tails, dimensions, most_points = integrand
    sobol = scipy.stats.qmc.Sobol(dimensions, scramble=False, bits=_BITS)
    # NumPy promises that this generator's stream will never change.
    shifts = np.random.RandomState(0).randint(2**_BITS, size=(_REPLICATES, dimensions, 1))
    totals: Floats | float = 0.0
    count, target = 0, _FIRST_POINTS
    while True:
        while count < target:
            size = min(target - count, _LARGEST_BATCH)
            digits = np.ascontiguousarray((sobol.random(size).T * 2**_BITS).astype(np.int64))
            totals = totals + size * np.array([tails(((digits ^ shift) + 0.5) / 2**_BITS) for shift in shifts])
            count += size
        replicates = np.asarray(totals) / count
        error = 3 * float(replicates.std(axis=0, ddof=1).max()) / math.sqrt(_REPLICATES)
        target *= 2
        if error < _GOAL or target > share_of_work * most_points:
            return _Table(replicates.mean(axis=0), error)

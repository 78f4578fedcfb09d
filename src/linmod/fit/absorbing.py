"""Fitting with absorbed effects: solve for the effects of every column, take them out, and reduce what is left."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.linalg.absorbing.crossings import Crossings, pairs_of_rows, pairs_of_tables, tabulate_pairs
from linmod.linalg.absorbing.equations import Effects, Equations
from linmod.linalg.absorbing.iterative import NotConvergedError
from linmod.linalg.absorbing.rank import Rank, rank_of
from linmod.linalg.absorbing.sums import LevelSums, merge_each, sum_by_level
from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.layout import Layout
from linmod.linalg.rank import TOLERANCE
from linmod.linalg.rows import Rows, ones
from linmod.linalg.triangle import Triangle, norms, too_large
from linmod.sample.absorbed import Absorbed, Spread
from linmod.sample.absorbed_levels import LevelFinder, Levels
from linmod.sample.batch import Batch
from linmod.sample.projection import varying_columns
from linmod.sample.sample import Sample
from linmod.sample.survey import WholeSample
from linmod.threads import in_parallel, without_blas_threads

EXPLAINED = TOLERANCE
"""If the effects leave less than this share of a column's length, what is left is rounding, as for any aliasing."""
_TOLERANCE = 1e-7
"""The error allowed in the residuals of an iterative solve. It leaves the coefficients over 12 digits."""
_SMALL_TOLERANCE = 1e-11
_SMALL_SAMPLE = 100_000
"""Up to so many rows, four more digits in the residuals take too little time to notice."""
_MAGNIFICATION = 20
"""Collinearity or a close fit may magnify that error so many times before the effects are solved for again."""
_SUM_ROUNDING = 1e-15
"""Even an exact solve starts from sums that are in error by this share of a column's length."""
_EXTREME_WEIGHTS = 1e6
"""With weights further apart than this, rounding can spoil the equations themselves. So the solution is checked."""
_SETTLED = 1e-9
"""The check is passed once solving again moves no column by more than this share of its length."""
_MOST_ROUNDS = 6


class Projected(NamedTuple):
    """A sample whose passes take the absorbed effects out, and the triangle of what they leave."""

    sample: Sample
    triangle: Triangle
    rounding: Floats
    """See `Factorisation.rounding`."""


class Absorption(NamedTuple):
    """What the effects leave of some columns, and the effects themselves."""

    projected: Projected
    absorbed: Absorbed


class _Sums(NamedTuple):
    """What a pass finds of the columns' sums by level."""

    by_term: list[LevelSums]
    spread: Spread

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(merge_each(self.by_term, other.by_term), self.spread.merge(other.spread))

    def solve(self, equations: Equations, tolerance: float) -> Effects:
        return equations.solve([own.in_full() for own in self.by_term], self.spread.lengths, tolerance)


class _Tables(NamedTuple):
    """What the first of those passes finds besides."""

    sums: _Sums
    level_weights: list[LevelSums]
    """Empty without weights, since the levels' counts are known."""
    pairs: list[LevelSums]
    """Empty if the rows are at hand, since their own codes then serve."""
    lightest: float
    heaviest: float

    def merge(self, other: "_Tables") -> "_Tables":
        return _Tables(
            self.sums.merge(other.sums),
            merge_each(self.level_weights, other.level_weights),
            merge_each(self.pairs, other.pairs),
            min(self.lightest, other.lightest),
            max(self.heaviest, other.heaviest),
        )

    def weights_of(self, levels: tuple[Levels, ...]) -> tuple[Floats, ...]:
        """For each term, the total weight in each of its levels."""
        if self.level_weights:
            return tuple(own.in_full()[0] for own in self.level_weights)
        return tuple(own.counts.astype(float) for own in levels)


def absorb(sample: Sample, levels: tuple[Levels, ...], whole: WholeSample | None) -> Projected:
    sizes = [len(own.keys) for own in levels]
    sample = sample.finding(tuple(LevelFinder(own.keys) for own in levels), whole)
    tables = sample.reduce(partial(_tabulate, sample.layout, sizes, whole is None), _Tables.merge)
    if whole is None:
        pairs = pairs_of_tables(tables.pairs, sizes)
    else:
        weights = whole.observed.weights
        pairs = pairs_of_rows(whole.effect_codes, ones(sample.nobs) if weights is None else weights)
    with without_blas_threads(sample.nobs):
        equations = Equations(Crossings(tables.weights_of(levels), pairs))
    return _solve(sample, levels, tables, equations).projected


def absorb_auxiliary(sample: Sample, is_reweighted: bool = False) -> Absorption:
    """Take a fitted model's effects out of the columns of an auxiliary regression on its sample.

    is_reweighted: the regression's weights are not the model's, so the model's equations do not serve.
    """
    model = sample.absorbed
    assert model is not None and sample.auxiliary is not None
    sizes = [len(own.keys) for own in model.levels]
    tables = sample.reduce(partial(_tabulate, sample.layout, sizes, is_reweighted), _Tables.merge)
    if is_reweighted:
        equations = Equations(Crossings(tables.weights_of(model.levels), pairs_of_tables(tables.pairs, sizes)))
    else:
        equations = model.equations()
    return _solve(sample, model.levels, tables, equations, model.rank)


def _solve(
    sample: Sample, levels: tuple[Levels, ...], tables: _Tables, equations: Equations, rank: Rank | None = None
) -> Absorption:
    """Solve for the effects and take them out; and solve again if their errors could show in the results."""
    spread = tables.sums.spread
    if not np.isfinite(spread.lengths).all():
        raise too_large()
    tolerance = _SMALL_TOLERANCE if sample.nobs <= _SMALL_SAMPLE else _TOLERANCE
    with without_blas_threads(sample.nobs):
        effects = tables.sums.solve(equations, tolerance)
    if rank is None:
        # The first solve has taken a probe along, which usually settles the rank as well.
        rank = rank_of(equations)
    first = _project(sample, Absorbed(levels, tuple(effects.by_factor), spread, rank, equations.crossings))
    if tables.heaviest > _EXTREME_WEIGHTS * tables.lightest:
        return _solve_until_settled(sample, first, equations)
    errors = np.maximum(effects.errors, _SUM_ROUNDING * spread.lengths)
    if _magnified(errors, first.projected) > _MAGNIFICATION * tolerance:
        return _solve_again(sample, first, equations).absorption
    return first


def _project(sample: Sample, absorbed: Absorbed, errors: float | Floats = 0.0) -> Absorption:
    """`errors` is what solving could not remove from each column, and so must count as its rounding."""
    projecting = sample.projecting(absorbed)
    triangle = projecting.triangle()
    rounding = np.diag(np.insert(np.maximum(EXPLAINED * absorbed.spread.lengths, _MAGNIFICATION * errors), -1, 0))
    # Noise must not pass for a column, and in the response it would be tested against noise.
    triangle.factor[:, norms(triangle.factor) <= rounding.diagonal()] = 0
    return Absorption(Projected(projecting, triangle, rounding), absorbed)


def _magnified(errors: Floats, projected: Projected) -> float:
    """The largest share that these errors in the columns are of what is new in any one, the response included."""
    roles = ColumnRoles(len(errors) - 1, has_intercept=False)
    qr = factorise(projected.triangle, roles, rounding=projected.rounding)
    in_design = norms(qr.inverse * errors[qr.kept, None]).max(initial=0)
    factor = qr.triangle.factor
    if not factor[:, -1].any():
        return float(in_design)
    in_residuals = math.hypot(errors[-1], *(errors[qr.kept] * (qr.inverse @ factor[qr.kept, -1])))
    return float(max(in_design, in_residuals / max(abs(factor[-1, -1]), projected.rounding[-1, -1])))


class _Corrected(NamedTuple):
    absorption: Absorption
    has_settled: bool


def _solve_again(sample: Sample, earlier: Absorption, equations: Equations) -> _Corrected:
    """Regress the projected columns on the effects, as closely as rounding allows, and add what that finds."""
    projected, absorbed = earlier
    sums = projected.sample.reduce(partial(_sum, projected.sample.layout, equations.crossings.sizes), _Sums.merge)
    corrections, errors = sums.solve(equations, 0.0)
    units = np.where(sums.spread.lengths > 0, sums.spread.lengths, 1)[:, None]
    moved = sum(
        np.einsum("ij,ij->i", own / units, total.in_full() / units) for own, total in zip(corrections, sums.by_term)
    )
    allowed = _SETTLED + EXPLAINED * absorbed.spread.lengths / units[:, 0]
    effects = tuple(old + new for old, new in zip(absorbed.effects, corrections))
    return _Corrected(_project(sample, replace(absorbed, effects=effects), errors), bool(np.all(moved <= allowed**2)))


def _solve_until_settled(sample: Sample, absorption: Absorption, equations: Equations) -> Absorption:
    for _ in range(_MOST_ROUNDS):
        absorption, has_settled = _solve_again(sample, absorption, equations)
        if has_settled:
            return absorption
    raise NotConvergedError


def _tabulate(layout: Layout, sizes: list[int], with_pairs: bool, batch: Batch) -> _Tables:
    codes, weights = batch.effect_codes, batch.rows.weights
    sums = _sum(layout, sizes, batch)
    pairs = tabulate_pairs(codes, sizes, ones(len(batch.rows)) if weights is None else weights) if with_pairs else []
    if weights is None:
        return _Tables(sums, [], pairs, 1.0, 1.0)
    level_weights = [sum_by_level(own, size, [weights]) for own, size in zip(codes, sizes)]
    return _Tables(sums, level_weights, pairs, weights.min(), weights.max())


def _sum(layout: Layout, sizes: list[int], batch: Batch) -> _Sums:
    rows = batch.rows
    columns = varying_columns(layout, rows)
    by_term = [sum_by_level(codes, size, columns, rows.weights) for codes, size in zip(batch.effect_codes, sizes)]
    total_weight = float(len(rows) if rows.weights is None else rows.weights.sum())
    means = by_term[-1].totals.sum(axis=1) / total_weight
    return _Sums(by_term, Spread(total_weight, means, _centred_lengths(columns, means, rows)))


def _centred_lengths(columns: list[Floats], means: Floats, rows: Rows) -> Floats:
    def lengths(part: Rows) -> Floats:
        centred = np.empty((len(columns), len(part)))
        for column, mean, out in zip(part.columns, means, centred):
            np.subtract(column, mean, out)
        return norms(part.weigh(centred.T))

    parts = list(Rows(columns, (), rows.weights).blocks(len(columns)))
    return np.hypot.reduce(in_parallel(lengths, parts, len(rows)))

"""Covariances that are robust to serial correlation: Newey and West's, and Driscoll and Kraay's for panels."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from linmod.arrays import Floats, Ints
from linmod.errors import LinmodError, counted
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.level_basis import LevelBasis, level_basis, rotated
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import block_height
from linmod.sample.batch import Batch
from linmod.sample.serial_order import (
    Run,
    in_whole_frames,
    no_neighbours,
    order_description,
    sample_clocks,
    serial_order,
    used_stamps,
)
from linmod.sample.time.clocks import Clocks
from linmod.sample.time.periods import TimeError
from linmod.sample.time.timing import needs_time

_BLOCK_PER_LAG = 4
"""Each block goes over the `lags` rows before it again, so a block this many times as long wastes little."""


class _OneSide(NamedTuple):
    """Σ k(t − u)·sᵤsₜᵀ over u ≤ t, with lag 0 at half its weight, so that this plus its transpose is the whole sum."""

    total: Floats
    has_pairs: bool
    """Whether any two rows are within the kernel's reach of each other."""

    def merge(self, other: "_OneSide") -> "_OneSide":
        return _OneSide(self.total + other.total, self.has_pairs or other.has_pairs)


def newey_west(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σₜᵤ k(t − u)·sₜsᵤᵀ over each unit's scores s, with Bartlett's kernel k, times n/(n − p)."""
    if fit.sample.row_filter.has_frequencies:
        raise LinmodError(
            "vcov='HAC' needs the observations in order, and those that a frequency weight repeats have none. "
            "Use vcov='DK' with time=, which sums each period's observations, or use cluster=."
        )
    clocks = sample_clocks(fit.sample)
    lags = _default_lags(fit, clocks) if choice.lags is None else choice.lags
    if lags >= fit.nobs:
        raise LinmodError(f"lags={lags} is not less than the {fit.nobs:,} rows. Use fewer lags.")
    by_level = level_basis(fit)
    width = fit.sample.layout.width if by_level is None else by_level.to_others.shape[1]
    height = max(block_height(width), _BLOCK_PER_LAG * lags)
    order = serial_order(fit.sample, clocks, lags)
    half, has_pairs = order.reduce(partial(_one_side, fit.least_squares, by_level, lags), _OneSide.merge, height)
    described = order_description(clocks)
    if lags and not has_pairs:
        raise TimeError(no_neighbours(lags, described))
    if by_level is not None:
        half = rotated(half, by_level.rotation)
    description = f"Newey-West (HAC), {counted(lags, 'lag')} {described}"
    return Covariance(choice, description, fit.df_resid, (half + half.T) * fit.nobs / fit.df_resid)


def _one_side(least_squares: LeastSquares, by_level: LevelBasis | None, lags: int, run: Run) -> _OneSide:
    # The longest lag comes first.
    kernel = np.append(np.arange(1, lags + 1) / (lags + 1), 0.5)
    has_pairs = len(run.rows) > 1 if run.slots is None else bool((np.diff(run.slots) <= lags).any())
    if by_level is not None:
        return _OneSide(_products_by_level(least_squares, by_level, kernel, run), has_pairs)
    scores = run.series(least_squares.scores(run.rows))
    return _OneSide(multiply(_trailing(scores, kernel)[run.own].T, scores[run.own]), has_pairs)


def _trailing(series: Floats, kernel: Floats) -> Floats:
    """For each slot, the kernel's sum of that row of the series and those before it."""
    return scipy.ndimage.correlate1d(series.T, kernel, axis=1, mode="constant", origin=(len(kernel) - 1) // 2).T


def _products_by_level(least_squares: LeastSquares, by_level: LevelBasis, kernel: Floats, run: Run) -> Floats:
    """The total of `_OneSide` on a `LevelBasis`. Products of a level's column with another may be on either side."""
    count, rows = len(by_level.inverse_weights), run.rows
    scores = run.series(by_level.entries(rows, rows.weigh(least_squares.scaled_residuals(rows))))
    levels = run.series(by_level.levels(rows).astype(float)).astype(np.intp)
    later = np.zeros_like(scores)
    later[run.own] = scores[run.own]
    trailing, leading = _trailing(scores[:, 1:], kernel), _trailing(later[::-1, 1:], kernel)[::-1]
    total = np.zeros((len(by_level.rotation),) * 2)
    total[count:, count:] = multiply(trailing.T, later[:, 1:])
    np.add.at(total[:count, count:], levels, later[:, :1] * trailing + scores[:, :1] * leading)
    row_starts = levels * len(total)
    for lag, weight in enumerate(kernel[::-1][: len(levels)]):
        earlier = slice(len(levels) - lag)
        np.add.at(total.reshape(-1), row_starts[earlier] + levels[lag:], weight * scores[earlier, 0] * later[lag:, 0])
    return total


def _default_lags(fit: Fit, clocks: Clocks | None) -> int:
    """Newey and West's rule of thumb for Bartlett's kernel, ⌊4·(T/100)^(2/9)⌋, for T periods."""
    count = fit.nobs
    if clocks is not None and clocks.timing.terms.panel is not None:
        count = len(_sum_by_period(fit, clocks).ticks)
    return min(count - 1, math.floor(4 * (count / 100) ** (2 / 9)))


class _PeriodSums(NamedTuple):
    """For each period that has rows, in order, the sum of their scores."""

    ticks: Ints
    totals: Floats

    def merge(self, other: "_PeriodSums") -> "_PeriodSums":
        ticks = np.union1d(self.ticks, other.ticks)
        totals = np.zeros((len(ticks), self.totals.shape[1]))
        for part in (self, other):
            totals[ticks.searchsorted(part.ticks)] += part.totals
        return _PeriodSums(ticks, totals)


def _sum_by_period(fit: Fit, clocks: Clocks) -> _PeriodSums:
    summed = partial(_sum_batch, fit.least_squares, clocks.without_lookups())
    return in_whole_frames(fit.sample, clocks, clocks.parcels()).reduce(summed, _PeriodSums.merge)


def _sum_batch(least_squares: LeastSquares, clocks: Clocks, batch: Batch) -> _PeriodSums:
    rows, qr = batch.rows, least_squares.qr
    periods, ticks = pd.factorize(used_stamps(clocks.stamps(batch.observed.block), batch).ticks, sort=True)
    residuals = rows.weigh(least_squares.scaled_residuals(rows))
    sums = least_squares.layout.group_sums(rows, residuals, periods, len(ticks), qr.shift)
    return _PeriodSums(ticks, multiply(sums, qr.to_directions))


def driscoll_kraay(fit: Fit, choice: Choice) -> Covariance:
    """Newey and West's meat of the scores summed by period, times T/(T − 1)·(n − 1)/(n − p), as in fixest."""
    clocks = sample_clocks(fit.sample)
    if clocks is None or clocks.timing.terms.time is None:
        raise LinmodError(needs_time("vcov='DK'"))
    if fit.sample.row_filter.has_frequencies and clocks.timing.terms.counts_rows:
        raise LinmodError(
            "vcov='DK' by row order has no meaning with frequency weights, since a row's repeats have no order. "
            "Name a column as time=."
        )
    ticks, totals = _sum_by_period(fit, clocks)
    count = len(ticks)
    if count < 2:
        raise TimeError("All rows are in one period, and vcov='DK' needs many. Use cluster= or vcov='HC1'.")
    lags = math.isqrt(math.isqrt(count)) if choice.lags is None else choice.lags
    if lags >= count:
        raise LinmodError(f"lags={lags} is not less than the {count:,} periods. Use fewer lags.")
    periods = (ticks - ticks[0]) // clocks.period.length
    described = order_description(clocks, within_units=False)
    if lags and np.diff(periods).min() > lags:
        raise TimeError(no_neighbours(lags, described))
    meat = multiply(totals.T, totals)
    for lag in range(1, lags + 1):
        # Each period is paired with the one `lag` places before it, which is more periods away if there is a gap.
        weights = (1 - (periods[lag:] - periods[:-lag]) / (lags + 1)).clip(0)
        one_side = multiply(totals[lag:].T * weights, totals[:-lag])
        meat += one_side + one_side.T
    df = count - 1
    description = f"Driscoll-Kraay, {counted(lags, 'lag')} {described} ({count:,} periods; t with {df:,} df)"
    return Covariance(choice, description, df, meat * count / df * (fit.nobs - 1) / fit.df_resid)

"""HC0 to HC3, and CR1 with one way of clustering, for a whole stack in one more pass."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints, Keys
from linmod.inference.covariances.covariance import Choice
from linmod.inference.covariances.heteroskedastic import LEVERAGE_POWERS
from linmod.linalg.least_squares import LEVERAGE_ONE
from linmod.linalg.stacked.segments import SortedGroups
from linmod.linalg.stacked.triangles import VALUES_AT_ONCE
from linmod.many.stack.panels import BlockRows, Bundle, Panel, StackReader
from linmod.many.stack.reducing import SetTotals, add_by_code, merge_by_bundle
from linmod.many.stack.stack import Robust, Stack
from linmod.sample.batch import Batch
from linmod.sample.groups import Groups, crossed_keys, groups_of_keys, label_keys, number_values

KINDS = ("classical", *LEVERAGE_POWERS, "CR1")
_CLUSTERS_AT_ONCE = 1024


class _Scorer(NamedTuple):
    """What gives the rows of Q and the residuals of any panel. It is all that a worker needs of a stack."""

    bundle: Bundle
    sets: Ints
    shift: Floats
    to_directions: Floats
    effects: Floats
    sigma: Floats
    """Infinite where there is nothing to test, which makes the scaled residuals zero."""

    @classmethod
    def of(cls, stack: Stack) -> "_Scorer":
        own = stack.solutions
        sigma = np.where(stack.test_sigma > 0, stack.test_sigma, np.inf)
        shift = np.hstack([own.shift, own.response_shift])
        return cls(stack.bundle, stack.sets, shift, own.to_directions, own.effects[:, :, : own.width], sigma)

    def weighted(self, panel: Panel) -> "_Weighted":
        places = self.sets.searchsorted(panel.sets)
        columns = panel.columns
        columns -= self.shift[places, :, None]
        columns *= np.sqrt(panel.weights)[:, None]
        _, response_count, width = self.effects.shape
        q_rows = self.to_directions[places].swapaxes(1, 2) @ columns[:, :width]
        residuals = columns[:, -response_count:] - self.effects[places] @ q_rows
        return _Weighted(q_rows, residuals / self.sigma[places, :, None])


class _Weighted(NamedTuple):
    """Both have a column for each of a segment's rows."""

    q_rows: Floats
    residuals: Floats
    """√w·r/σ."""


def robust_covariances(stacks: Sequence[Stack], choice: Choice, uncounted_effects: int) -> list[Robust]:
    """For stacks of one sample. `uncounted_effects` are the absorbed ones that are nested in the clusters."""
    sample, reader = stacks[0].sample, stacks[0].reader
    scorers = list(map(_Scorer.of, stacks))
    if choice.kind == "CR1":
        sums = sample.reduce(partial(_sum_by_cluster, reader, scorers), partial(merge_by_bundle, _ClusterSums.added))
        return [_clustered(stack, own, uncounted_effects) for stack, own in zip(stacks, sums)]
    power, has_frequencies = LEVERAGE_POWERS[choice.kind], sample.row_filter.has_frequencies
    sum_products = partial(_sum_products, reader, scorers, power, has_frequencies)
    totals = sample.reduce(sum_products, partial(merge_by_bundle, SetTotals.added))
    found = []
    for stack, own in zip(stacks, totals):
        assert own is not None
        products = own.of(stack.sets)
        meats = products[:, 1:]
        if choice.kind == "HC1":
            meats = meats * (stack.nobs[:, None] / stack.df_resid.clip(1))[:, :, None, None]
        found.append(Robust(meats, products[:, 0], stack.df_resid.astype(float)))
    return found


def _sum_products(
    reader: StackReader, scorers: list[_Scorer], power: int, has_frequencies: bool, batch: Batch
) -> list[SetTotals | None]:
    rows = reader.read(batch)
    each = [rows.over_panels(own.bundle, partial(_products, own, power, has_frequencies)) for own in scorers]
    return [SetTotals.added(parts) if parts else None for parts in each]


def _products(scorer: _Scorer, power: int, has_frequencies: bool, panel: Panel) -> SetTotals:
    """Σ ω·qqᵀ: first with ω = 1 on the rows of leverage 1, and then with ω = r²/(1 − h)ᵖ for each response."""
    q_rows, residuals = scorer.weighted(panel)
    # A row of frequency w is w observations, each with its share of the row's leverage and of its squared residual.
    repeats = np.maximum(panel.weights, 1) if has_frequencies else np.ones(1)
    complement = 1 - np.einsum("sjh,sjh->sh", q_rows, q_rows) / repeats
    is_exact = complement < LEVERAGE_ONE
    scale = ~is_exact / (np.where(is_exact, 1, complement) ** power * repeats)
    omegas = np.concatenate([is_exact[:, None], np.square(residuals) * scale[:, None]], axis=1)
    count, width, height = q_rows.shape
    if omegas.shape[1] < width:
        return SetTotals(panel.sets, (q_rows[:, None] * omegas[:, :, None]) @ q_rows[:, None].swapaxes(2, 3))
    # With many responses, one product with each pair of columns serves them all.
    pairs = (q_rows[:, :, None] * q_rows[:, None]).reshape(count, width * width, height)
    return SetTotals(panel.sets, (omegas @ pairs.swapaxes(1, 2)).reshape(count, -1, width, width))


class _ClusterSums(NamedTuple):
    """For each pair of a row set and a cluster that has rows, the sum of the scores under each response."""

    sets: Ints
    keys: Keys
    """Of the pair."""
    totals: Floats

    @classmethod
    def added(cls, parts: Sequence["_ClusterSums"]) -> "_ClusterSums":
        sets, keys, totals = map(np.concatenate, zip(*parts))
        codes, distinct = groups_of_keys(keys)
        if len(distinct) == len(keys):
            return cls(sets, keys, totals)
        own_sets = np.empty(len(distinct), sets.dtype)
        own_sets[codes] = sets
        return cls(own_sets, distinct, add_by_code(codes, len(distinct), totals))


def _sum_by_cluster(reader: StackReader, scorers: list[_Scorer], batch: Batch) -> list[_ClusterSums | None]:
    rows: BlockRows = reader.read(batch)
    (clusters,) = batch.clusters
    each = [rows.over_panels(own.bundle, partial(_cluster_sums, own, clusters)) for own in scorers]
    return [_ClusterSums.added(parts) if parts else None for parts in each]


def _cluster_sums(scorer: _Scorer, clusters: Groups, panel: Panel) -> _ClusterSums:
    q_rows, residuals = scorer.weighted(panel)
    segments, places = np.nonzero(panel.weights)
    pairs = segments * len(clusters.keys) + clusters.codes.take(panel.rows[segments, places])
    codes, distinct, _ = number_values(pairs)
    scores = residuals[segments, :, places][:, :, None] * q_rows[segments, :, places][:, None]
    sets = panel.sets[distinct // len(clusters.keys)]
    keys = crossed_keys(label_keys(sets), clusters.keys[distinct % len(clusters.keys)])
    return _ClusterSums(sets, keys, add_by_code(codes, len(distinct), scores))


def _clustered(stack: Stack, sums: _ClusterSums | None, uncounted_effects: int) -> Robust:
    assert sums is not None
    _, response_count, width = sums.totals.shape
    by_set = SortedGroups.of(stack.sets.searchsorted(sums.sets), len(stack.sets))
    meats = np.zeros((len(stack.sets), response_count, width, width))
    for segments in by_set.segments(_CLUSTERS_AT_ONCE, VALUES_AT_ONCE // (response_count * width)):
        pairs, is_real = segments.padded()
        scores = (sums.totals[pairs] * is_real[:, :, None, None]).swapaxes(1, 2)
        np.add.at(meats, segments.groups, scores.swapaxes(2, 3) @ scores)
    counts = by_set.sizes[:, None]
    factor = counts / (counts - 1).clip(1) * (stack.nobs[:, None] - 1) / (stack.df_resid + uncounted_effects).clip(1)
    nothing = np.zeros((len(stack.sets), width, width))
    return Robust(meats * factor[:, :, None, None], nothing, counts - 1.0, by_set.sizes)

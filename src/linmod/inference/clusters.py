"""Sums of scores by cluster, for the usual cluster-robust covariance."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.data.labels import Labels, label_text
from linmod.errors import DataError
from linmod.fit import Batch, Fit
from linmod.inference.rowwise import scaled_residuals
from linmod.linalg.layout import multiply
from linmod.linalg.rows import block_height


def number_clusters(variables: Sequence[Labels]) -> tuple[Ints, Any]:
    """Each row's cluster, numbered from 0, and for each cluster a 64-bit key that is the same in every block."""
    return reduce(_cells, map(_number_levels, variables))


def _cells(first: tuple[Ints, Any], second: tuple[Ints, Any]) -> tuple[Ints, Any]:
    (first_groups, first_keys), (second_groups, second_keys) = first, second
    return _numbered(pd.util.hash_array(first_keys).take(first_groups) ^ second_keys.take(second_groups))


def _number_levels(labels: Labels) -> tuple[Ints, Any]:
    is_present = np.bincount(labels.codes, minlength=len(labels.levels)) > 0
    return (is_present.cumsum() - 1).take(labels.codes), _keys(np.array(labels.levels, object)[is_present])


def _keys(levels: Any) -> Any:
    """Whole numbers are hashed as they are, which is much faster than by their text."""
    if pd.api.types.infer_dtype(levels) == "integer":
        with suppress(OverflowError):
            return pd.util.hash_array(levels.astype(np.int64))
    keys = pd.util.hash_array(np.array(list(map(label_text, levels)), object), categorize=False)
    whole = [not isinstance(level, str) and level % 1 == 0 and -(2**63) <= level < 2**63 for level in levels]
    keys[whole] = pd.util.hash_array(levels[whole].astype(np.int64))
    return keys


def _numbered(keys: Any) -> tuple[Ints, Any]:
    """Each key's place among the distinct ones. A panel's pairs are all distinct, which a sort shows much sooner."""
    ordered = np.sort(keys)
    return (np.arange(len(keys)), keys) if (ordered[1:] != ordered[:-1]).all() else pd.factorize(keys)


def check_cluster_count(count: int) -> None:
    if count < 2:
        raise DataError("All rows are in one cluster. Cluster on a variable with several values.")


class _Sums(NamedTuple):
    keys: Any
    totals: Any

    def merge(self, other: "_Sums") -> "_Sums":
        places, keys = _numbered(np.concatenate([self.keys, other.keys]))
        parts = [self.totals, other.totals]
        stacked = (
            sparse.vstack(list(map(sparse.csr_array, parts))) if any(map(sparse.issparse, parts)) else np.vstack(parts)
        )
        if len(keys) == len(places):
            return _Sums(keys, stacked)
        return _Sums(
            keys, sparse.csc_array((np.ones(len(places)), places, np.arange(len(places) + 1))).tocsr() @ stacked
        )


def cluster_meats(fit: Fit) -> list[tuple[Floats, int]]:
    """Σ sₘsₘᵀ over the clusters m, and their number: for each cluster variable, then for the pairs that two form."""
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma

    def summarise(batch: Batch) -> list[_Sums]:
        scale = batch.rows.weigh(scaled_residuals(layout, solution, batch.rows, sigma))
        groupings = [number_clusters(variables) for variables in batch.observed.clusters]
        if len(groupings) == 2:
            groupings.append(_cells(*groupings))
        return [
            _Sums(keys, layout.group_sums(batch.rows, scale, groups, len(keys), solution.shift))
            for groups, keys in groupings
        ]

    meats: list[tuple[Floats, int]] = []
    height = block_height(layout.width)
    for keys, totals in fit.sample.reduce(summarise, lambda a, b: list(map(_Sums.merge, a, b))):
        check_cluster_count(len(keys))
        totals = totals if isinstance(totals, np.ndarray) else totals.tocsr()
        meat = np.zeros((solution.rank, solution.rank))
        for start in range(0, len(keys), height):
            scores = multiply(totals[start : start + height], solution.to_directions)
            meat += multiply(scores.T, scores)
        meats.append((meat, len(keys)))
    return meats

"""The usual cluster-robust covariance, CR1, for one way of clustering or two."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from linmod.arrays import Floats, Ints, Keys
from linmod.errors import DataError
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.level_basis import LevelBasis, cross_rows, level_basis, rotated
from linmod.inference.covariances.nested_effects import Nesting, find_nesting, merge_nesting, uncounted_effects
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import block_height
from linmod.sample.batch import Batch
from linmod.sample.binding import is_array_option
from linmod.sample.groups import groups_of_keys


class _Sums(NamedTuple):
    """For each cluster seen so far, the sum over its rows of w·r·x/σ."""

    keys: Keys
    totals: Floats | sparse.csr_array

    def merge(self, other: "_Sums") -> "_Sums":
        places, keys = groups_of_keys(np.concatenate([self.keys, other.keys]))
        stacked = _stack(self.totals, other.totals)
        if len(keys) == len(places):
            return _Sums(keys, stacked)
        # Some clusters are in both.
        return _Sums(keys, cast("Floats | sparse.csr_array", _membership(places, len(keys)) @ stacked))


class _Scores(NamedTuple):
    """The sums for each way of clustering, and then for the pairs that two ways form."""

    sums: list[_Sums]
    nesting: Nesting

    def merge(self, other: "_Scores") -> "_Scores":
        return _Scores(list(map(_Sums.merge, self.sums, other.sums)), merge_nesting(self.nesting, other.nesting))


def _membership(clusters: Ints, count: int) -> sparse.csr_array:
    """Column j has a 1 in the row of the cluster that j belongs to."""
    size = len(clusters)
    return sparse.csc_array((np.ones(size), clusters, np.arange(size + 1)), shape=(count, size)).tocsr()


def _stack(upper: Floats | sparse.csr_array, lower: Floats | sparse.csr_array) -> Floats | sparse.csr_array:
    if isinstance(upper, np.ndarray) and isinstance(lower, np.ndarray):
        return np.vstack([upper, lower])
    return sparse.csr_array(sparse.vstack([sparse.csr_array(upper), sparse.csr_array(lower)]))


def cr1(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σ sₘsₘᵀ over the clusters' summed scores, times G/(G − 1)·(n − 1)/(n − k).

    k is the number of coefficients and absorbed effects, less the effects that are nested in the clusters.
    """
    # Two ways can form as many pairs as there are rows, which are too many to take to Q's dense columns.
    by_level = level_basis(fit) if len(fit.sample.side_columns.clusters) == 2 else None
    sums, nesting = fit.sample.reduce(partial(_sum_by_cluster, fit.least_squares, by_level), _Scores.merge)
    factor = residual_factor(fit, (term for term, _ in nesting))
    meats = [factor * _meat(fit, by_level, own) for own in sums]
    counts = [len(own.keys) for own in sums[:2]]  # a third set of sums is for the cells of the first two
    df = min(counts) - 1
    sizes = " and ".join(f"{count:,}" for count in counts)
    description = f"clustered by {cluster_names(fit)} ({sizes} clusters; CR1, t with {df:,} df)"
    if len(meats) == 1:
        return Covariance(choice, description, df, meats[0], cluster_counts=tuple(counts))
    # Cameron, Gelbach and Miller's: rows that share both clusters are in each of the first two, and so count twice.
    first, second, both = meats
    return Covariance(
        choice, description, df, first + second - both, one_way_meats=(first, second), cluster_counts=tuple(counts)
    )


def nested_terms(fit: Fit) -> list[int]:
    """The absorbed terms that are nested in the clusters."""
    return [term for term, _ in fit.sample.reduce(_nesting_in, merge_nesting)]


def _nesting_in(batch: Batch) -> Nesting:
    return find_nesting(batch, batch.clusters)


def residual_factor(fit: Fit, nested: Iterable[int]) -> float:
    """CR1's (n − 1)/(n − k), given which absorbed terms are nested in the clusters."""
    return (fit.nobs - 1) / (fit.df_resid + uncounted_effects(fit, nested))


def cluster_names(fit: Fit) -> str:
    terms = fit.sample.side_columns.clusters
    return " and ".join(term.label.strip("()") if is_array_option(term.variables[0]) else term.label for term in terms)


def check_cluster_count(count: int) -> None:
    if count < 2:
        raise DataError("All rows are in one cluster. Cluster on a variable with several values.")


def _sum_by_cluster(least_squares: LeastSquares, by_level: LevelBasis | None, batch: Batch) -> _Scores:
    rows, ways = batch.rows, batch.clusters
    nesting = find_nesting(batch, ways)
    if len(ways) == 2:
        ways.append(ways[0].crossed(ways[1]))
    layout, shift, roles = least_squares.layout, least_squares.qr.shift, least_squares.qr.roles
    residuals = rows.weigh(least_squares.scaled_residuals(rows))
    if by_level is not None:
        scores = by_level.matrix(rows, residuals)
        return _Scores([_Sums(keys, _membership(codes, len(keys)) @ scores) for codes, keys in ways], nesting)
    spare = roles.width - roles.design_width
    sums = [_Sums(keys, layout.group_sums(rows, residuals, codes, len(keys), shift, spare)) for codes, keys in ways]
    return _Scores(sums, nesting)


def _meat(fit: Fit, by_level: LevelBasis | None, sums: _Sums) -> Floats:
    count = len(sums.keys)
    check_cluster_count(count)
    if by_level is not None:
        summed = sparse.csr_array(sums.totals)
        return rotated(cross_rows(summed, summed), by_level.rotation) * count / (count - 1)
    height = block_height(fit.sample.layout.width)
    totals = sums.totals if isinstance(sums.totals, np.ndarray) else sums.totals.tocsr()
    meat = np.zeros((fit.qr.rank, fit.qr.rank))
    for start in range(0, count, height):
        scores = multiply(totals[start : start + height], fit.qr.to_directions)
        meat += multiply(scores.T, scores)
    return meat * count / (count - 1)

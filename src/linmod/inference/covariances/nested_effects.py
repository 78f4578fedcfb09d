"""Which absorbed terms are nested in the clusters, as firms are in themselves or in their states.

The residuals sum to zero within such a level, and that is all that its effect does to its cluster's score. G/(G − 1)
allows for it already. Counting the effects again would inflate a two-period panel's standard errors by √2.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints, Keys
from linmod.fit.result import Fit
from linmod.sample.batch import Batch
from linmod.sample.groups import Groups, number_values

_SCREENED_ROWS = (2**8, 2**12, 2**16)
"""Enough to show that most terms are not nested, so that few need checking on all rows."""


class _Parents(NamedTuple):
    """The one cluster that each of some levels has been seen in."""

    levels: Ints
    clusters: Keys


Nesting = dict[tuple[int, int], _Parents]
"""By absorbed term and way of clustering, for the pairs that no row has refuted."""
_BY_DEFINITION = _Parents(np.zeros(0, np.intp), np.zeros(0, np.uint64))
"""A term that is nested by its very variables, as firm is in firm, needs no levels to be kept and compared."""


def find_nesting(batch: Batch, ways: Sequence[Groups]) -> Nesting:
    side = batch.reader.recipe.side_columns
    nesting = {}
    for term, codes in enumerate(batch.effect_codes):
        for way, groups in enumerate(ways):
            if side.clusters[way].is_within(side.absorbed[term]):
                nesting[term, way] = _BY_DEFINITION
            elif (parents := parents_among(groups, codes)) is not None:
                nesting[term, way] = parents
    return nesting


def parents_among(groups: Groups, levels: Ints) -> _Parents | None:
    """None unless each level lies within one of the groups."""
    for count in _SCREENED_ROWS:
        if count < len(levels) and _parents(levels[:count], groups.keys.take(groups.codes[:count])) is None:
            return None
    return _parents(levels, groups.keys.take(groups.codes))


def merge_nesting(first: Nesting, second: Nesting) -> Nesting:
    merged = {}
    for pair in first.keys() & second.keys():
        ours, theirs = first[pair], second[pair]
        parents = _parents(np.append(ours.levels, theirs.levels), np.append(ours.clusters, theirs.clusters))
        if parents is not None:
            merged[pair] = parents
    return merged


def _parents(levels: Ints, clusters: Keys) -> _Parents | None:
    """None if a level is in two clusters."""
    numbered = number_values(levels)
    parents = np.empty(len(numbered.values), np.uint64)
    parents[numbered.codes] = clusters
    return _Parents(numbered.values, parents) if np.array_equal(parents.take(numbered.codes), clusters) else None


def uncounted_effects(fit: Fit, nested_terms: Iterable[int]) -> int:
    """The rank of the nested terms, but for the constant, which still counts. This is fixest's and reghdfe's rule."""
    terms = sorted(set(nested_terms))
    if not terms or fit.sample.absorbed is None:
        return 0
    return fit.sample.absorbed.rank_of(terms) - 1

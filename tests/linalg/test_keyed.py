"""However a group's rows are split up and merged, what is left of them has the same cross products."""

from functools import reduce

import numpy as np
import pytest
from support import assert_close

from linmod.linalg.keyed import condense_by_key

WIDTH = 5
SIZES = [1, 3, 8, 9, 40, 300]


def make_rows(width=WIDTH):
    """Groups in random order, whose keys differ only in bits that float64 would drop. One has two empty columns."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    values = rng.normal(size=(len(groups), width))
    values[groups == 4, 1:3] = 0
    return groups.astype(np.uint64) + np.uint64(2**63), values


def condensed(keys, values):
    order = keys.argsort(kind="stable")
    return condense_by_key(keys[order], values[order])


def merged(*parts):
    return condensed(np.concatenate([part.keys for part in parts]), np.vstack([part.values for part in parts]))


def assert_same_cross_products(result, keys, values):
    # Each key starts exactly one run of rows.
    assert sorted(result.keys[result.starts].tolist()) == sorted(set(keys.tolist()))
    for key in np.unique(keys):
        actual, expected = result.values[result.keys == key], values[keys == key]
        assert_close(actual.T @ actual, expected.T @ expected)


@pytest.mark.parametrize("width", [1, WIDTH, 20])
@pytest.mark.parametrize("blocks", [1, 2, 7, 60])
def test_merging_keeps_each_groups_cross_products(width, blocks):
    keys, values = make_rows(width)
    parts = [condensed(*block) for block in zip(np.array_split(keys, blocks), np.array_split(values, blocks))]
    assert_same_cross_products(merged(*parts), keys, values)
    assert_same_cross_products(reduce(merged, parts), keys, values)
    assert_same_cross_products(reduce(merged, reversed(parts)), keys, values)


def test_a_large_group_is_left_with_a_row_for_each_column_that_it_uses():
    result = condensed(*make_rows())
    assert np.unique(result.keys, return_counts=True)[1].tolist() == [1, 3, 8, WIDTH, WIDTH - 2, WIDTH]


def test_a_column_may_be_empty_in_only_one_of_the_parts():
    keys, values = make_rows()
    values[:200, 0] = 0
    values[200:, 3] = 0
    both = merged(condensed(keys[:200], values[:200]), condensed(keys[200:], values[200:]))
    assert_same_cross_products(both, keys, values)


def test_a_group_of_zeros_is_still_a_group():
    keys, values = make_rows()
    values[keys == keys.max()] = 0
    assert_same_cross_products(merged(condensed(keys, values)), keys, values)

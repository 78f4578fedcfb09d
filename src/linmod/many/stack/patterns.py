"""Which responses are missing in the same rows, and so can share a factorisation."""

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.stack.panels import Bundle

_RESPONSES_AT_ONCE = 256
"""A pattern with more is cut into several, so that its panels fit the cache and threads can share them."""
_RESPONSES_PER_COLUMN = 4
"""Each piece factorises the design again, which is negligible beside this many responses for each of its columns."""


def patterns_of(values: Floats) -> Ints:
    """A number for each response, which is the same for those that lack the same rows."""
    is_missing = np.isnan(values)
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    patterns = np.zeros(len(values), np.intp)
    if len(incomplete):
        packed = [row.tobytes() for row in np.packbits(is_missing[incomplete], axis=1)]
        patterns[incomplete] = 1 + pd.factorize(np.array(packed, object))[0]
    return patterns


def merge_patterns(first: Ints, second: Ints) -> Ints:
    """The patterns over the rows of two blocks."""
    return pd.factorize(first * (int(second.max()) + 1) + second)[0]


def bundles_of(patterns: Ints, width: int, group_count: int) -> list[Bundle]:
    pieces = SortedGroups.of(patterns, int(patterns.max()) + 1)
    segments = pieces.segments(max(_RESPONSES_AT_ONCE, _RESPONSES_PER_COLUMN * width), len(patterns))
    starts = np.concatenate([own.starts for own in segments])
    sizes = np.concatenate([own.lengths for own in segments])
    return [
        Bundle(pieces.order[starts[sizes == size, None] + np.arange(size)], group_count) for size in np.unique(sizes)
    ]

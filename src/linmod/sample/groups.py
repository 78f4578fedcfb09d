"""Rows numbered by group, in a way that blocks which have never met still agree on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints, Keys
from linmod.data.columns.columns import Identifiers, Integers
from linmod.data.columns.labels import label_text

_RANGE_PER_ROW = 4
"""Whole numbers in a range of no more than this for each row are numbered by counting, which beats hashing them."""
_SMALL_RANGE = 1024


class Groups(NamedTuple):
    """Some rows' groups, as integer codes."""

    codes: Ints
    """Each row's group, numbered from 0 among the groups that these rows have."""
    keys: Keys
    """For each of those groups, a hash of its labels. It is the same in every block, so results can be joined on it."""

    def crossed(self, other: "Groups") -> "Groups":
        """The groups of rows that agree in both."""
        numbered = number_values(self.codes.astype(np.int64) * len(other.keys) + other.codes)
        own, theirs = np.divmod(numbered.values, len(other.keys))
        return Groups(numbered.codes, crossed_keys(self.keys.take(own), other.keys.take(theirs)))


class Numbered(NamedTuple):
    """A column as the positions of its rows among its distinct values."""

    codes: Ints
    values: np.ndarray
    counts: Ints | None = None
    """How many rows have each value, if that was found on the way."""


def number_values(values: Ints) -> Numbered:
    """Number the distinct values among some whole numbers."""
    if not len(values):
        return Numbered(np.zeros(0, np.intp), values)
    lowest, highest = values.min(), values.max()
    if int(highest) - int(lowest) > _RANGE_PER_ROW * len(values) + _SMALL_RANGE:
        return Numbered(*pd.factorize(values))
    codes = np.subtract(values, lowest, dtype=np.intp, casting="unsafe")
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    if len(present) < len(counts):
        codes, counts = ((counts > 0).cumsum() - 1).take(codes), counts[present]
    return Numbered(codes, present.astype(values.dtype) + lowest, counts)


def number_labels(column: Identifiers) -> Numbered:
    """The values are whole numbers if the column's are, and otherwise its levels, as objects. None may be missing."""
    if isinstance(column, Integers) and column.values.dtype != object:
        return number_values(column.values)
    labels = column.as_labels()
    codes, used, counts = number_values(labels.codes.astype(np.intp, copy=False))
    # Codes that were numbered by counting are in order, so if all are used, the levels need no picking out.
    if counts is not None and len(used) == len(labels.levels):
        levels = labels.levels
    else:
        levels = tuple(map(labels.levels.__getitem__, used.tolist()))
    return Numbered(codes, np.fromiter(levels, object, len(levels)), counts)


def groups_of_labels(variables: Sequence[Identifiers]) -> Groups:
    """The groups of rows that agree in all these variables, of which none is missing."""
    numbered = map(number_labels, variables)
    return reduce(Groups.crossed, (Groups(own.codes, label_keys(own.values)) for own in numbered))


def groups_of_keys(keys: Keys) -> Groups:
    """Number the distinct keys. A panel's pairs are all distinct, which a sort shows much sooner than hashing does."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return Groups(np.arange(len(keys)), keys)
    return Groups(*pd.factorize(keys))


def crossed_keys(first: Keys, second: Keys) -> Keys:
    # Hashing one side again keeps the pair (a, b) apart from (b, a).
    return pd.util.hash_array(first) ^ second


def label_keys(levels: np.ndarray) -> Keys:
    """Whole numbers are hashed as they are, which is much faster than by their text."""
    kind = pd.api.types.infer_dtype(levels)
    if kind == "string":
        return pd.util.hash_array(levels, categorize=False)
    if kind == "integer" and levels.dtype != np.uint64:
        with suppress(OverflowError):
            return pd.util.hash_array(levels.astype(np.int64, copy=False))
    levels = levels.astype(object)
    keys = pd.util.hash_array(np.array(list(map(label_text, levels)), object), categorize=False)
    whole = [not isinstance(level, str) and level % 1 == 0 and -(2**63) <= level < 2**63 for level in levels]
    keys[whole] = pd.util.hash_array(levels[whole].astype(np.int64))
    return keys

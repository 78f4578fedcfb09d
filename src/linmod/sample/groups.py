"""Rows numbered by group, in a way that blocks which have never met still agree on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmod.arrays import Ints, Keys
from linmod.data.columns.labels import Labels, label_text


class Groups(NamedTuple):
    """Some rows' groups, as integer codes."""

    codes: Ints
    """Each row's group, numbered from 0 among the groups that these rows have."""
    keys: Keys
    """For each of those groups, a hash of its labels. It is the same in every block, so results can be joined on it."""

    def crossed(self, other: "Groups") -> "Groups":
        """The groups of rows that agree in both."""
        # Hashing one side again keeps the pair (a, b) apart from (b, a).
        return groups_of_keys(pd.util.hash_array(self.keys).take(self.codes) ^ other.keys.take(other.codes))


def groups_of_labels(variables: Sequence[Labels]) -> Groups:
    """The groups of rows that agree in all these variables, of which none is missing."""
    return reduce(Groups.crossed, map(_groups_of_one, variables))


def groups_of_keys(keys: Keys) -> Groups:
    """Number the distinct keys. A panel's pairs are all distinct, which a sort shows much sooner than hashing does."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return Groups(np.arange(len(keys)), keys)
    return Groups(*pd.factorize(keys))


def _groups_of_one(labels: Labels) -> Groups:
    is_present = np.bincount(labels.codes, minlength=len(labels.levels)) > 0
    return Groups((is_present.cumsum() - 1).take(labels.codes), _keys(np.array(labels.levels, object)[is_present]))


def _keys(levels: NDArray[np.object_]) -> Keys:
    """Whole numbers are hashed as they are, which is much faster than by their text."""
    if pd.api.types.infer_dtype(levels) == "integer":
        with suppress(OverflowError):
            return pd.util.hash_array(levels.astype(np.int64))
    keys = pd.util.hash_array(np.array(list(map(label_text, levels)), object), categorize=False)
    whole = [not isinstance(level, str) and level % 1 == 0 and -(2**63) <= level < 2**63 for level in levels]
    keys[whole] = pd.util.hash_array(levels[whole].astype(np.int64))
    return keys

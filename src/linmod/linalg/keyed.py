"""A reduction keyed by group: each group's rows become a triangle of their own."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints, Keys
from linmod.linalg.triangle import householder

_SMALL_GROUP = 8
"""A group of no more rows than this is left as it is, since a QR would save less than it costs."""


class KeyedRows(NamedTuple):
    """Rows of a matrix, group by group. A group's rows have the cross products of all that it has been given."""

    keys: Keys
    """Each row's group. Equal keys are adjacent."""
    values: Floats

    @property
    def starts(self) -> Ints:
        """The first row of each group."""
        return np.append(0, (self.keys[1:] != self.keys[:-1]).nonzero()[0] + 1)


def condense_by_key(keys: Keys, values: Floats) -> KeyedRows:
    """Replace each group that has more rows than nonzero columns by its triangle. Equal keys must be adjacent.

    `values` is overwritten.
    """
    starts = KeyedRows(keys, values).starts
    sizes = np.diff(starts, append=len(keys))
    is_large = sizes > _SMALL_GROUP
    keep = np.ones(len(keys), bool)
    for start, size in zip(starts[is_large].tolist(), sizes[is_large].tolist()):
        group = values[start : start + size]
        # A group often meets few of a factor's levels, and the columns of the others need no rows in its triangle.
        used = np.flatnonzero(group.any(axis=0))
        if size > len(used) > 0:
            group[: len(used), used] = householder(group[:, used])
            keep[start + len(used) : start + size] = False
    return KeyedRows(keys[keep], values[keep])

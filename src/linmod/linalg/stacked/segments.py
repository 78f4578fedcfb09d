"""Laying out groups of unequal size as rectangular arrays. Rows of zeros pad them, which changes no cross product."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Ints

_PADDING = 1.2
"""Segments share an array if their lengths are within this ratio, which bounds the work that padding wastes."""
_RADIX = 2**16
"""NumPy sorts integers below this by radix, in linear time."""


class Segments(NamedTuple):
    """Some runs of about equal length in the sorted items. Each run lies within one group."""

    groups: Ints
    starts: Ints
    lengths: Ints
    order: Ints
    """All the items, sorted by group."""

    def padded(self, least_height: int = 1) -> "Padded":
        steps = np.arange(max(least_height, self.lengths.max()))
        places = np.minimum(steps, self.lengths[:, None] - 1) + self.starts[:, None]
        return Padded(self.order.take(places), steps < self.lengths[:, None])


class Padded(NamedTuple):
    """A row for each segment."""

    items: Ints
    """Its items, and then the last of them again as padding."""
    is_real: Bools


class SortedGroups(NamedTuple):
    order: Ints
    """The items, group by group and otherwise as they came."""
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, codes: Ints, count: int) -> "SortedGroups":
        """An item whose code is -1 is in no group."""
        from_zero = codes + 1
        sizes = np.bincount(from_zero, minlength=count + 1)
        if (codes[1:] >= codes[:-1]).all():
            order = np.arange(len(codes))
        else:
            # The sort takes a pass for each byte of the type.
            order = from_zero.astype(np.min_scalar_type(min(count, _RADIX - 1))).argsort(kind="stable")
            if count >= _RADIX:
                order = order.take((from_zero // _RADIX).astype(np.uint16).take(order).argsort(kind="stable"))
        return cls(order, sizes.cumsum()[:-1], sizes[1:])

    def items_of(self, group: int) -> Ints:
        return self.order[self.starts[group] : self.starts[group] + self.sizes[group]]

    def segments(self, longest: int, items_at_once: int) -> list[Segments]:
        """Cut each group into equal runs of at most `longest`, and gather those of like length."""
        counts = -(-self.sizes // longest)
        groups = np.repeat(np.arange(len(counts)), counts)
        if not len(groups):
            return []
        within = np.arange(len(groups)) - (counts.cumsum() - counts)[groups]
        starts, stops = (self.sizes[groups] * (within + end) // counts[groups] for end in (0, 1))
        lengths = stops - starts
        starts += self.starts[groups]
        classes = (np.log(lengths) / np.log(_PADDING)).astype(np.uint8)
        by_class = classes.argsort(kind="stable")
        found = []
        for alike in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
            step = max(1, items_at_once // int(lengths[alike[0]]))
            for first in range(0, len(alike), step):
                own = alike[first : first + step]
                found.append(Segments(groups[own], starts[own], lengths[own], self.order))
        return found

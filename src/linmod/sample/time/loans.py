"""Which rows each frame needs from the others. Only those rows leave their frames."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.source import Key
from linmod.sample.time.clocks import Clocks
from linmod.sample.time.timeline import Stamps, join_stamps


class Loans(NamedTuple):
    """Frames lend rows to a pool, in their own order, and borrow from it.

    Rows are asked for by their stamps and not by position, since Dask may give a partition's rows in another order.
    """

    lent: dict[Key, Stamps]
    """For each frame that lends any, the rows that it lends."""
    borrowed: dict[Key, Ints]
    """For each frame, the positions in the pool of the rows that it needs."""
    pool: Stamps


def plan_loans(clocks: Clocks, stamps: Mapping[Key, Stamps], periods: Iterable[int]) -> Loans:
    """The loans that give each row its unit's rows so many periods earlier."""
    keys, every_row = list(stamps), join_stamps(list(stamps.values()))
    timeline = clocks.timeline(every_row)
    count = len(every_row.ticks)
    frame_of = np.repeat(np.arange(len(keys)), [len(own.ticks) for own in stamps.values()])

    # Each need is the number of a frame and the position of a row, as one number.
    needs = np.zeros(0, np.int64)
    for back in periods:
        earlier = timeline.earlier(back)
        is_elsewhere = (earlier >= 0) & (frame_of[earlier] != frame_of)
        needs = np.union1d(needs, frame_of[is_elsewhere] * count + earlier[is_elsewhere])
    borrowers, rows = np.divmod(needs, max(count, 1))
    pooled, positions = np.unique(rows, return_inverse=True)

    later_frames = np.arange(1, len(keys))
    lent = np.split(pooled, frame_of[pooled].searchsorted(later_frames))
    borrowed = np.split(positions, borrowers.searchsorted(later_frames))
    return Loans(
        {key: every_row.take(own) for key, own in zip(keys, lent) if len(own)},
        dict(zip(keys, borrowed)),
        every_row.take(pooled),
    )

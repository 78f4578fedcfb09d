"""Choosing what to subtract from each column, so that a large mean costs no digits.

Subtracting the mean would take a pass of its own. Any value in the midst of the data does as well, because the
intercept takes up the rest.
"""

import numpy as np

from linmod.arrays import Floats
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows


def choose_shift(layout: Layout, rows: Rows) -> Floats:
    """A typical value of each shiftable input, judged from three rows that lie far apart, and zero for the others.

    The value is near the median of the three, which one outlier cannot move. With weights it is near the heaviest row,
    since that row can dominate the fit. The shift is written to saved models, so it is the midpoint between that value
    and its nearer neighbour: an actual value would reveal that row's data.
    """
    count = len(rows)
    first = 0 if rows.weights is None else int(rows.weights.argmax())
    second = (first + count // 3) % count
    third = (first - count // 3) % count
    shift = np.zeros(layout.input_count)
    for input_column in layout.shiftable:
        value_at = rows.columns[input_column].item
        values = [value_at(first), value_at(second), value_at(third)]
        typical = sorted(values)[1] if rows.weights is None else values[0]
        values.remove(typical)
        to_nearer_neighbour = min(values[0] - typical, values[1] - typical, key=abs)
        shift[input_column] = typical + to_nearer_neighbour / 2
    return shift

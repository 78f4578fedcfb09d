"""The step between reading a sample's rows and reducing them, where absorbed effects are taken out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows, ones
from linmod.threads import in_parallel

_ROWS_IN_CACHE = 2**16
"""Effects are subtracted from this many rows at a time, so that a column is written to memory only once."""


class Projection(NamedTuple):
    """Replaces each of a design's columns, and the response, by its residual on the absorbed effects.

    By the Frisch-Waugh-Lovell theorem, the projected rows give the coefficients and the residuals of the model that
    has an indicator for every level. Their inputs are the constant, as it was, and then the projected columns.
    """

    layout: Layout
    """Makes the columns from the rows as they are read."""
    effects: Sequence[Floats]
    """For each absorbed term, a row for each column but the constant, with the effect of each level."""

    def apply(self, rows: Rows, codes: Sequence[Ints]) -> Rows:
        """`codes` has each row's level in each absorbed term."""
        columns = varying_columns(self.layout, rows)
        projected = np.empty((len(columns), len(rows)))
        # The largest term's effects hold a column's mean. Taking them first leaves small numbers, which round less.
        terms = sorted(range(len(codes)), key=lambda term: -self.effects[term].shape[1])

        def project(start: int) -> None:
            part = slice(start, start + _ROWS_IN_CACHE)
            taken = np.empty(len(codes[0][part]))
            for position, column in enumerate(columns):
                left = column[part]
                for term in terms:
                    # No code is out of range. "wrap" is only the fastest mode, since it writes straight to `out`.
                    self.effects[term][position].take(codes[term][part], out=taken, mode="wrap")
                    left = np.subtract(left, taken, projected[position, part])

        in_parallel(project, range(0, len(rows), _ROWS_IN_CACHE), len(rows))
        return Rows([ones(len(rows)), *projected], (), rows.weights)


def varying_columns(layout: Layout, rows: Rows) -> list[Floats]:
    """The design's columns and then the response, under a layout that has the constant between them."""
    if layout.indicator_blocks:
        columns = list(layout.matrix(rows).T)
    else:
        columns = [rows.columns[input_column] for input_column, _ in sorted(layout.plain, key=lambda pair: pair[1])]
    del columns[-2]
    return columns


@lru_cache(maxsize=64)
def projected_layout(width: int) -> Layout:
    """The layout of projected rows, for a triangle of this width: the design's columns, the constant, the response."""
    design = [(column + 1, column) for column in range(width - 2)]
    return Layout(width, (*design, (0, width - 2), (width - 1, width - 1)))

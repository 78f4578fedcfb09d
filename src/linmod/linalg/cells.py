"""Condensing rows cell by cell, which is what makes factors cheap.

A cell is a combination of the levels of some factors. Within one cell those factors' indicators are constant, so every
column of the design is either zero or a copy of one of a few "base columns". Rotating a cell's rows changes no cross
product, so they can be replaced by the R factor of their base columns.

Take `y ~ x + g + h` on a million rows, where g has 50 levels and h has 3. With the response it has 54 columns.

1. Group by g. Within a level of g, the intercept and that level's indicator are both the constant, and g's other
   indicators are zero. That leaves 5 base columns: the constant, x, y, and the two indicators of h.
2. Sort the rows by g, and take the QR of those 5 columns in each of the 50 cells. Each cell is now 5 rows.
3. Only the constant is "cell-specific", which means that the design columns it goes to depend on the cell. It comes
   first, so it is zero in all but the first row of each triangle. The other 4 rows (in effect, deviations from the
   cell's means) no longer depend on which cell they came from, and one more QR pools all 200 of them into 4.
4. Expand the remaining 50 + 4 rows to the 54 columns, and take their QR. That step is in `reduction.py`.

So the million rows met a QR of 5 columns and not of 54. Grouping by both g and h would give 150 cells and only 3 base
columns: the constant, x and y. `planner.py` chooses between these, and `regrouping.py` finds the base columns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from linmod.arrays import Floats
from linmod.linalg.layout import Layout, identity_layout
from linmod.linalg.rows import CondensedRows, Rows, cell_index, join_condensed
from linmod.linalg.shift import choose_shift
from linmod.linalg.triangle import PANEL, factor_rows, factor_segments, weighted_panel

MAX_CELLS = 2**16 - 1
"""Cells are numbered in 8 or 16 bits, because NumPy sorts such integers by radix, in linear time."""
_MAX_CELLS_IN_A_BYTE = 2**8 - 1

_SLAB_ELEMENTS = 2**22
"""Rows are sorted and condensed a slab at a time, so that the copy of their base columns takes about 32 MB at most."""

# Condensing after every merge would visit every cell for the sake of a few rows. So merged rows may pile up to this
# multiple of their condensed height, plus a number of rows that is too small to be worth a QR.
_PILE_MULTIPLE = 4
_PILE_ALLOWANCE = 256


@dataclass(frozen=True)
class Grouping:
    """A way to condense rows: by the cells of `factors`, on the base columns that `inner` makes."""

    inner: Layout
    """Makes the base columns from the input columns and the codes of the factors that are not grouped."""
    factors: tuple[int, ...]
    """The factors to group by. With none, all rows are in one cell."""
    sizes: tuple[int, ...]
    """The number of levels of every factor, grouped or not."""
    cell_specific: int
    """How many base columns, from the first, go to different columns of the design in different cells."""

    @property
    def cells(self) -> int:
        return math.prod(self.sizes[factor] for factor in self.factors)

    @property
    def condensed_height(self) -> int:
        """The most rows that condensing needs to leave: a few for each cell, and one triangle that all cells share."""
        return self.cells * self.cell_specific + self.inner.indicator_width

    def condense(self, rows: Rows, subtract: Floats | None = None) -> CondensedRows:
        """Condense rows of data, less `subtract` in each input column; by default, less a typical value."""
        if subtract is None:
            subtract = choose_shift(self.inner, rows)
        return self._condense(rows, subtract, self.inner.column_shift(subtract))

    def condense_further(self, condensed: CondensedRows) -> CondensedRows:
        """Condense input columns that a finer grouping has condensed, and so shifted, already."""
        return self._condense(condensed.rows, None, self.inner.column_shift(condensed.shift))

    def condense_again(self, condensed: CondensedRows) -> CondensedRows:
        """Condense the joined results of this same grouping, whose columns are the base columns already."""
        return replace(self, inner=identity_layout(self.inner.indicator_width)).condense_further(condensed)

    def merge(self, first: CondensedRows, second: CondensedRows) -> CondensedRows:
        """Join condensed rows, and condense them again once they have piled up."""
        joined = join_condensed([first, second])
        if len(joined) <= _PILE_MULTIPLE * self.condensed_height + _PILE_ALLOWANCE:
            return joined
        return self.condense_again(joined)

    def _condense(self, rows: Rows, subtract: Floats | None, shift: Floats) -> CondensedRows:
        """The work of the three methods above, which differ only in what has been done to the columns so far.

        subtract: what is still to be taken off each input column; None if they are shifted already.
        shift: what each base column will then have lost in all, which the result records.
        """
        if not self.factors:
            return CondensedRows(Rows(factor_rows(self.inner, rows, subtract).T), shift)
        height = max(PANEL, _SLAB_ELEMENTS // self.inner.indicator_width)
        slabs = [CondensedRows(self._condense_slab(slab, subtract), shift) for slab in rows.slices(height)]
        return join_condensed(slabs)

    def _condense_slab(self, rows: Rows, subtract: Floats | None) -> Rows:
        # Sort the rows by cell, and reduce each cell's base columns to a triangle.
        dtype = np.uint8 if self.cells <= _MAX_CELLS_IN_A_BYTE else np.uint16
        cell = cell_index(rows.codes, self.sizes, self.factors, dtype)
        order = cell.argsort(kind="stable")
        cell_starts = cell.searchsorted(np.arange(self.cells, dtype=dtype), sorter=order).tolist()
        triangles = factor_segments(weighted_panel(self.inner, rows, subtract, order), cell_starts)

        # A triangle's first rows stay with their cell, and take their level codes from one of its rows of data.
        stays_in_cell = triangles.row_in_triangle < self.cell_specific
        values = triangles.values[stays_in_cell]
        representatives = order[triangles.segment_start[stays_in_cell]]

        # Its other rows are zero in every cell-specific column. So they can be pooled, and any cell's codes will do.
        if not stays_in_cell.all():
            pooled = self._pool(triangles.values[~stays_in_cell, self.cell_specific :])
            values = np.vstack([values, pooled])
            representatives = np.concatenate([representatives, representatives[:1].repeat(len(pooled))])
        return Rows(values.T, [code[representatives] for code in rows.codes])

    def _pool(self, shared_columns: Floats) -> Floats:
        """The triangle of the base columns that all cells share, with zeros in front for the cell-specific ones."""
        count = shared_columns.shape[1]
        pooled = np.zeros((count, self.inner.indicator_width))
        pooled[:, self.cell_specific :] = factor_rows(identity_layout(count), Rows(shared_columns.T), None)
        return pooled

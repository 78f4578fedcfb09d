"""Splitting the design and the response among the error strata. It takes one pass, which keeps each cell's means."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.fit.strata.estimates import Strata, Stratum, regress
from linmod.fit.strata.units import Partition, Units
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import multiply, totals_by_code
from linmod.linalg.triangle import householder
from linmod.sample.absorbed_levels import LevelFinder, Levels, tally_levels
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

WITHIN = "Within"
"""R's name for the last stratum."""
_MOST_CONDITIONS = 5000
"""Their covariance matrix is formed, and with more than this it would take seconds."""


class _Cells(NamedTuple):
    """The triangle's columns, as their means in each cell and the triangle of their deviations from those."""

    levels: Levels
    means: Floats
    within: Floats

    def merge(self, other: "_Cells") -> "_Cells":
        places = LevelFinder(self.levels.keys).places(other.levels.keys)
        is_shared = places >= 0
        ours, theirs = self.levels.counts[places[is_shared], None], other.levels.counts[is_shared, None]
        gaps = other.means[is_shared] - self.means[places[is_shared]]
        means = np.vstack([self.means, other.means[~is_shared]])
        means[places[is_shared]] += gaps * (theirs / (ours + theirs))
        # The two parts of a cell differ in their means, and that is variation within the cell too.
        between = gaps * np.sqrt(ours * (theirs / (ours + theirs)))
        within = householder(np.vstack([self.within, other.within, between]))
        return _Cells(self.levels.merge(other.levels), means, within)


def _read_cells(layout: Layout, shift: Floats, batch: Batch) -> _Cells:
    levels, codes = tally_levels(batch.observed.side_labels[-1])
    columns = layout.matrix(batch.rows, shift)
    means = totals_by_code(codes, len(levels.keys), columns.T).T / levels.counts[:, None]
    return _Cells(levels, means, householder(columns - means[codes]))


def split_into_strata(sample: Sample, qr: Factorisation, has_dropped_rows: bool) -> Strata:
    formula, layout = sample.design.formula, sample.layout
    assert formula.unit_cells is not None
    # An auxiliary regression adds columns after the design's.
    shift = np.insert(qr.shift, [qr.roles.design_width] * (layout.width - qr.roles.width), 0)
    cells = sample.in_dense_blocks().reduce(partial(_read_cells, layout, shift), _Cells.merge)
    cells.levels.check_spellings(formula.unit_cells)
    units = Units(formula.strata, formula.unit_cells, cells.levels)
    units.check_balance(has_dropped_rows)

    # The strata are orthogonal, so each term's share is the means of what the terms before it have left.
    counts = cells.levels.counts.astype(float)
    grand_mean = counts @ cells.means / sample.nobs
    left = cells.means - grand_mean
    strata, partitions = [], []
    for position, (term, partition, size) in enumerate(zip(units.terms, units.partitions, units.dimensions())):
        if size:
            rows_per_unit = sample.nobs / partition.size
            means = totals_by_code(partition.codes, partition.size, left.T, counts).T / rows_per_unit
            left -= means[partition.codes]
            stratum = Stratum(term.label, size, householder(means * math.sqrt(rows_per_unit)))
            strata.append(stratum._replace(epsilon=_epsilon(units, position, stratum, means, qr)))
            partitions.append(partition)

    if size := sample.nobs - 1 - sum(stratum.size for stratum in strata):
        within = householder(np.vstack([left * np.sqrt(counts)[:, None], cells.within]))
        strata.append(Stratum(WITHIN, size, within))
    return Strata(tuple(strata), grand_mean * math.sqrt(sample.nobs), _mean_weights(partitions, len(strata)))


def _mean_weights(partitions: list[Partition], stratum_count: int) -> Floats:
    """The combination of the strata's expected mean squares that is the grand mean's, which has every component.

    Nested strata give the coarsest alone. A Latin square gives rows plus columns less the residual.
    """
    # A stratum's expected mean square has the variance component of each term whose units split its own. The stratum
    # within all the units, if there is one, comes last: every stratum has its component, and it has no other.
    has_component = np.triu(np.ones((stratum_count, stratum_count)))
    for stratum, units in enumerate(partitions):
        has_component[stratum, : len(partitions)] = [other.splits(units) for other in partitions]
    return np.linalg.solve(has_component.T, np.ones(stratum_count))


def _epsilon(units: Units, position: int, stratum: Stratum, means: Floats, qr: Factorisation) -> float:
    """Greenhouse and Geisser's (tr S)²/(d·tr S²), from the residuals' covariance S over the d contrasts within a unit.

    It is NaN unless the stratum's units are subjects under conditions that they all share. `means` has the stratum's
    share of each column, with a row for each unit.
    """
    measures = units.repeated_measures(position)
    if measures is None or measures.conditions.size > _MOST_CONDITIONS:
        return math.nan
    subjects, conditions = measures
    coef = qr.inverse @ regress(stratum, qr).coordinates
    residuals = means[:, -1] - multiply(means[:, qr.kept], coef[:, None])[:, 0]
    table = np.empty((subjects.size, conditions.size))
    table[subjects.codes, conditions.codes] = residuals[units.partitions[position].codes]
    largest = np.abs(table).max()
    if not largest:
        return math.nan
    # Epsilon does not depend on the scale of S, and on this one its fourth powers cannot overflow.
    covariance = multiply(table.T / largest, table / largest)
    contrast_count = stratum.size / subjects.size
    return min(1.0, float(np.trace(covariance) ** 2 / np.square(covariance).sum()) / contrast_count)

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
    cells = sample.in_dense_blocks().reduce(partial(_read_cells, layout, qr.shift), _Cells.merge)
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

    # Stratum i's variance is the sum of the variance components of all the terms j that split it.
    is_split = [[finer.splits(partition) for finer in partitions] for partition in partitions]
    if size := sample.nobs - 1 - sum(stratum.size for stratum in strata):
        within = householder(np.vstack([left * np.sqrt(counts)[:, None], cells.within]))
        strata.append(Stratum(WITHIN, size, within))
        is_split = [*([*row, True] for row in is_split), [*[False] * len(partitions), True]]
    mean_weights = np.linalg.solve(np.array(is_split, float).reshape(len(strata), len(strata)).T, np.ones(len(strata)))
    return Strata(tuple(strata), grand_mean * math.sqrt(sample.nobs), mean_weights)


def _epsilon(units: Units, position: int, stratum: Stratum, means: Floats, qr: Factorisation) -> float:
    """Greenhouse and Geisser's (tr S)²/(d·tr S²), from the residuals' covariance S over the d contrasts within a unit.

    It is NaN unless the stratum's term crosses the units of an earlier term with conditions that they all share.
    """
    term, partition = units.terms[position], units.partitions[position]
    for outer, subjects in zip(units.terms[:position], units.partitions):
        if outer.is_within(term):
            conditions = units.partition([node for node in term.variables if node not in outer.variables])
            if subjects.size * conditions.size == partition.size and conditions.size <= _MOST_CONDITIONS:
                return _epsilon_of(_residual_table(stratum, means, qr, partition, subjects, conditions), stratum.size)
    return math.nan


def _residual_table(
    stratum: Stratum, means: Floats, qr: Factorisation, partition: Partition, subjects: Partition, conditions: Partition
) -> Floats:
    coef = qr.inverse @ regress(stratum, qr).coordinates
    residuals = means[:, -1] - multiply(means[:, qr.kept], coef[:, None])[:, 0]
    table = np.empty((subjects.size, conditions.size))
    table[subjects.codes, conditions.codes] = residuals[partition.codes]
    return table


def _epsilon_of(residuals: Floats, size: int) -> float:
    largest = np.abs(residuals).max()
    if not largest:
        return math.nan
    products = multiply(residuals.T / largest, residuals / largest)
    return min(1.0, float(np.trace(products) ** 2 / np.square(products).sum()) * len(residuals) / size)

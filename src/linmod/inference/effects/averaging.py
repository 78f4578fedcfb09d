"""Averaging slopes and changes over the fitted rows of each group, at each combination of settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Floats, Ints
from linmod.data.columns.labels import Labels
from linmod.data.source import AbsentSource
from linmod.design.levels import Factor
from linmod.design.variables import Observed
from linmod.inference.blanks import blank_notes
from linmod.inference.effects.changes import (
    Change,
    Changes,
    NoSlopeError,
    at_settings,
    is_unchanged,
)
from linmod.inference.effects.feedback import LongRun
from linmod.inference.effects.profiles import profile
from linmod.inference.effects.settings import Names, Settings, combinations, settings_index, variable_names
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear, linear
from linmod.inference.tidy import join_estimates, tidy_columns
from linmod.linalg.layout import Layout
from linmod.linalg.matrices import Matrix, dense
from linmod.linalg.rows import cell_index
from linmod.sample.batch import Batch

_MOST_SUMS_IN_A_PASS = 2**23
"""Quantities share a pass over the data for as long as their sums, even if none were zero, fit in this many values."""
_MOST_DENSE = 2**20
"""A table of groups by columns with more values than this is held sparse, and made dense a block at a time."""


class _Sums(NamedTuple):
    """Sums of a `Change` over the rows of each group. There is a row for each group at each combination of settings."""

    columns: Matrix
    constant: Floats

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(self.columns + other.columns, self.constant + other.constant)


class _Totals(NamedTuple):
    """What a pass finds."""

    sums: dict[str, _Sums]
    weight: Floats
    """Each group's number of rows, or their total frequency or sampling weight."""

    def merge(self, other: "_Totals") -> "_Totals":
        sums = {label: own.merge(other.sums[label]) for label, own in self.sums.items() if label in other.sums}
        return _Totals(sums, self.weight + other.weight)


class Averages(NamedTuple):
    """The rows of a table, and the notes on any that are blank."""

    rows: pd.DataFrame
    notes: list[str]


class _Summing(NamedTuple):
    """What a pass needs. It may travel to Dask's workers, and so holds neither the fit nor any rows."""

    groups: Mapping[str, Factor]
    group_count: int
    settings: Settings
    scenarios: list[dict[str, int]]
    is_small: bool

    def totals(self, quantities: Mapping[str, Changes], skips_steps: bool, batch: Batch) -> _Totals:
        design, observed, count = batch.reader.design, batch.observed, self.group_count
        cells, shares = _membership(self.groups, observed)
        if batch.reader.recipe.row_filter.weighs_averages and observed.weights is not None:
            shares = shares * observed.weights

        def sums_of(change: Change) -> _Sums:
            columns = _changing_part(design.coding.layout, change).group_sums(change.rows, shares, cells, count)
            constant = np.bincount(cells, change.constant * shares, count).astype(float)
            return _Sums(dense(columns) if self.is_small else sparse.csr_array(columns), constant)

        by_scenario: dict[str, list[_Sums]] = {label: [] for label in quantities}
        with np.errstate(all="ignore"):
            for places in self.scenarios:
                moved = at_settings(design, observed, self.settings, places)
                for label in list(by_scenario):
                    try:
                        by_scenario[label].append(reduce(_Sums.merge, map(sums_of, quantities[label](moved))))
                    except NoSlopeError:
                        if not skips_steps:
                            raise
                        del by_scenario[label]
        sums = {label: _end_to_end(parts) for label, parts in by_scenario.items()}
        return _Totals(sums, np.bincount(cells, shares, count).astype(float))


class Averaging:
    """Averages over each `by` group's own rows, with all rows moved to each combination of the settings in turn."""

    def __init__(self, inference: Inference, by: Names, settings: Settings, long_run: LongRun | None) -> None:
        self._inference, self._settings, self._long_run = inference, settings, long_run
        fit = inference.fit
        if isinstance(fit.sample.source, AbsentSource):
            fit.sample.source.refuse()
        self.by_names = variable_names(fit.design, by, fit.sample.source.names)
        names = [name for name in self.by_names if name not in settings]
        profiles = profile(fit, names, names) if names else {}
        self._groups = {name: Factor(found.levels) for name, found in profiles.items()}
        everything: Settings = {name: Labels(np.arange(len(f.levels)), f.levels) for name, f in self._groups.items()}
        everything = everything | settings
        positions = combinations(everything, [*settings, *self._groups])
        self._index = settings_index(everything, positions) if positions else None
        # With no settings there is one scenario, in which the rows stay as they are.
        self._scenarios = [dict(zip(settings, places)) for places in np.ndindex(*map(len, settings.values()))]
        self._group_count = math.prod(len(factor.levels) for factor in self._groups.values())
        self._table_size = len(self._scenarios) * self._group_count * fit.design.coding.layout.width

    def of(self, quantities: Mapping[str, Changes], level: float, skips_steps: bool = False) -> dict[str, Averages]:
        """skips_steps: leave out a quantity that turns out to have no slope, where it would otherwise be refused."""
        sample = self._inference.fit.sample.unprojected().reading(self._groups)
        is_small = self._table_size <= _MOST_DENSE
        summing = _Summing(self._groups, self._group_count, self._settings, self._scenarios, is_small)
        labels = list(quantities)
        averages: dict[str, Averages] = {}
        count = max(1, _MOST_SUMS_IN_A_PASS // self._table_size)
        for start in range(0, len(labels), count):
            chosen = {label: quantities[label] for label in labels[start : start + count]}
            totals = sample.reduce(partial(summing.totals, chosen, skips_steps), _Totals.merge)
            weight = np.tile(totals.weight, len(self._scenarios))
            averages |= {label: self._averages(label, sums, weight, level) for label, sums in totals.sums.items()}
        return averages

    def _averages(self, label: str, sums: _Sums, weight: Floats, level: float) -> Averages:
        inference, solution = self._inference, self._inference.fit.solution
        present = np.flatnonzero(weight > 0)

        def functions_at(positions: Ints | slice) -> Linear:
            rows = present[positions]
            averages = dense(sums.columns[rows]) / weight[rows, None]
            # `linear` takes weights on the shifted columns. Only a model with an intercept, its first column, has any.
            averages -= np.outer(averages[:, 0], solution.qr.shift)
            functions = linear(solution, averages, sums.constant[rows] / weight[rows])
            return functions if self._long_run is None else self._long_run.of(functions)

        height = max(1, _MOST_DENSE // sums.columns.shape[1])
        blocks = [slice(start, start + height) for start in range(0, max(1, len(present)), height)]
        estimates = join_estimates([inference.assess(functions_at(block)) for block in blocks])
        index = pd.Index([label]) if self._index is None else self._index[present]
        notes = blank_notes(inference, estimates, functions_at)
        return Averages(pd.DataFrame(tidy_columns(estimates, level), index), notes)


def _changing_part(layout: Layout, change: Change) -> Layout:
    """The layout without the entries that are zero in every row, as nearly all are in the slope of a wide model."""
    inputs = change.rows.columns
    # One plain column stays in any case, since a layout needs an entry.
    plain = tuple(entry for entry in layout.plain if not is_unchanged(inputs[entry[0]])) or layout.plain[:1]
    blocks = tuple(block for block in layout.indicator_blocks if not is_unchanged(inputs[block.input_column]))
    return replace(layout, plain=plain, indicator_blocks=blocks)


def _end_to_end(parts: Sequence[_Sums]) -> _Sums:
    columns: list[Any] = [part.columns for part in parts]
    joined = np.vstack(columns) if isinstance(columns[0], np.ndarray) else sparse.csr_array(sparse.vstack(columns))
    return _Sums(joined, np.concatenate([part.constant for part in parts]))


class _Membership(NamedTuple):
    """Which `by` group each row is in."""

    cells: Ints
    included: Floats
    """1 for a row that is in a group, and 0 for one in which a `by` variable is missing."""


def _membership(groups: Mapping[str, Factor], observed: Observed) -> _Membership:
    included = np.ones(observed.size)
    if not groups:
        return _Membership(np.zeros(observed.size, np.intp), included)
    codes = []
    for name, factor in groups.items():
        labels = observed.used(observed.block.labels(name))
        own = labels.mapped(factor.places(labels.levels).tolist(), -1)
        included[own < 0] = 0
        codes.append(own)
    sizes = [len(factor.levels) for factor in groups.values()]
    return _Membership(cell_index(codes, sizes, range(len(sizes))).clip(0), included)

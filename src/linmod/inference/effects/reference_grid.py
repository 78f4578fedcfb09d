"""The points over which marginal means average, and their weights.

Crossed variables take every combination of their settings. A nested factor takes only the levels that occur within each
cell of its parents, and these share that cell's weight equally, as in emmeans.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.labels import Labels, label_text
from linmod.design.design import Design
from linmod.design.levels import Factor
from linmod.expression.values import floats
from linmod.fit.nesting import Factors, Nesting, find_occupied
from linmod.fit.result import Fit
from linmod.inference.effects.settings import Settings, check_grid_size, combinations, setting_values
from linmod.sample.batch import Batch

_NO_LEVEL = -1
"""The position of a nested factor in a cell of its parents that has no rows."""


class Points(NamedTuple):
    """Some points of a reference grid, with their weights in an average."""

    positions: dict[str, Ints]
    """For each variable, each point's position among that variable's settings."""
    weights: Floats
    is_empty: Bools
    """Whether a point lies in a cell of parents that has no children, where there is nothing to average."""


class NestedVariable(NamedTuple):
    """A factor of which only some levels occur within each cell of its parents."""

    parents: list[str]
    cells: pd.DataFrame
    """The positions in the settings, of the variable and its parents, that occur together."""
    ambiguous_without: list[str]
    """The parents that must be named to say which unit a label means, since each of their levels reuses the labels."""


@dataclass(frozen=True)
class ReferenceGrid:
    """Each variable's settings, and the nesting that limits their combinations. Points are listed only on demand."""

    settings: Settings
    nested: Mapping[str, NestedVariable] = field(default_factory=dict)
    chosen: Sequence[str] = ()
    """The nested factors whose levels `at` has chosen. Parents of no chosen level drop out of every average."""
    note: str = ""

    def with_parents(self, names: Iterable[str]) -> list[str]:
        """These variables after the parents that their labels need."""
        complete = []
        for name in names:
            if name in self.nested:
                complete += [parent for parent in self.nested[name].ambiguous_without if len(self.settings[parent]) > 1]
            complete.append(name)
        return list(dict.fromkeys(complete))

    def points(self, focus: Sequence[str], averaged: Iterable[str] = ()) -> Points:
        """The possible combinations of these variables, with those that they are nested in."""
        names = list(dict.fromkeys([*focus, *averaged, *self.chosen]))
        related = {v for name in names if name in self.nested for v in (name, *self.nested[name].parents)}
        family = self._nested_points(sorted(related), [*focus, *self.chosen])
        others = [name for name in names if name not in family.positions]
        count = math.prod(len(self.settings[name]) for name in others)
        check_grid_size(count * len(family.weights), names)
        positions = {name: places.repeat(count) for name, places in family.positions.items()}
        for name, places in combinations(self.settings, others).items():
            positions[name] = np.tile(places, len(family.weights))
        return Points(positions, family.weights.repeat(count), family.is_empty.repeat(count))

    def _nested_points(self, names: list[str], named: Sequence[str]) -> Points:
        """Start from the outermost factors, and join each nested one to the cells of its parents."""
        if not names:
            return Points({}, np.ones(1), np.zeros(1, bool))
        children = sorted((name for name in names if name in self.nested), key=lambda n: len(self.nested[n].parents))
        table = pd.DataFrame(combinations(self.settings, [name for name in names if name not in self.nested]))
        for child in children:
            nested = self.nested[child]
            # A cell of parents with no children has no mean of its own, but it must still spoil an average over it.
            table = table.merge(nested.cells, "inner" if child in named else "left", nested.parents)
            table = table.fillna(_NO_LEVEL).astype(np.intp)
            check_grid_size(len(table), names)
        weights = np.ones(len(table))
        for child in children:
            weights /= table.groupby(self.nested[child].parents)[child].transform("nunique").to_numpy()
        is_empty = (table == _NO_LEVEL).any(axis=1).to_numpy()
        return Points({name: table[name].to_numpy().clip(0) for name in names}, weights, is_empty)


def reference_grid(fit: Fit, observed: Settings, at: Settings) -> ReferenceGrid:
    """The grid of the settings found in the data, or of those in `at` where it has any."""
    settings = observed | at
    places = {name: _places(observed, settings, name) for name in observed if len(observed[name]) > 1}
    # A 0/1 variable that is set to some other value is being used as a number, and is nobody's parent.
    names = [name for name in places if places[name].min() >= 0]
    discrete = {name: observed[name] for name in names}
    terms = _terms(fit.design, discrete)
    sizes = [len(values) + 1 for values in discrete.values()]  # the extra level is for a missing value
    nesting = Nesting(
        terms, find_occupied(fit.sample.unprojected().reading(names), partial(_level_codes, discrete), sizes, terms)
    )
    nested = {names[child]: _nested_variable(nesting, child, names, places) for child in nesting.parents}
    # Listing every level is no choice among them, so a cell of parents that has no rows still counts.
    chosen = [name for name in nested if len(set(places[name].tolist())) < len(observed[name])]
    return ReferenceGrid(settings, nested, chosen, nesting.describe(names))


def _nested_variable(nesting: Nesting, child: int, names: list[str], places: Mapping[str, Ints]) -> NestedVariable:
    parents = sorted(nesting.parents[child])
    cells = pd.DataFrame(nesting.cells(child, parents), columns=[names[variable] for variable in (child, *parents)])
    # The cells hold positions among the data's values. Turn those into positions among the settings, which `at` may
    # have reordered, repeated or left out.
    for name in cells.columns:
        positions = pd.Series(np.arange(len(places[name])), places[name], name=name)
        cells = cells.set_index(name).join(positions, how="inner").reset_index(drop=True)
    determined = nesting.determined_by(frozenset([child]))
    ambiguous = [names[parent] for parent in parents if parent not in determined]
    return NestedVariable([names[parent] for parent in parents], cells, ambiguous)


def _places(observed: Settings, settings: Settings, name: str) -> Ints:
    """Where each of a variable's settings is among its values in the data, or -1."""
    known = {label_text(value): place for place, value in enumerate(setting_values(observed[name]))}
    return np.array([known.get(label_text(value), -1) for value in setting_values(settings[name])])


def _terms(design: Design, discrete: Settings) -> list[Factors]:
    """The model's terms, as sets of positions among the variables that have levels."""
    formula = design.formula
    numbers = {name: number for number, name in enumerate(discrete)}
    groups = [[formula.variables[v] for v in term] for term in formula.terms] + [[node] for node in formula.offsets]
    terms = [
        frozenset(numbers[name] for node in nodes for name in design.env.columns_in(node) if name in numbers)
        for nodes in groups
    ]
    # In `g + g:x` a 0/1 number x has a slope in each group, and is not nested. A term of its own says so.
    return terms + [frozenset([numbers[name]]) for name, values in discrete.items() if not isinstance(values, Labels)]


def _level_codes(discrete: Settings, batch: Batch) -> list[Ints]:
    """For each variable, each row's position among its values. A missing value is one past the last."""
    observed = batch.observed
    codes = []
    for name, values in discrete.items():
        if isinstance(values, Labels):
            labels = observed.used(observed.block.labels(name))
            places = Factor(tuple(setting_values(values))).places(labels.levels)
            codes.append(labels.mapped(places.tolist(), len(values), np.intp))
        else:
            numbers = floats(observed.used(observed.block.column(name)))
            codes.append(np.select([numbers == value for value in values.as_floats()], [0, 1], len(values)))
    return codes

"""Which factors are nested in which, found from the rows' level codes and from the terms.

A factor is nested in a parent if each of its levels occurs with one level of the parent (plants with names of their
own, within types), or if the formula has it only together with the parent (plants numbered afresh, in `type/plant`).
Factors are numbered as in the list of codes, and a term is the set of its factors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.design.design import Design
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

Factors = frozenset[int]
_ParentLevels = dict[tuple[int, int], Ints]
"""For each child and parent not yet refuted, the parent's level for each of the child's, or `_UNSEEN`."""
_UNSEEN = -1
"""Stands for the parent of a level that no row has had yet. It is below every code, so a maximum replaces it."""
_SCREENED_ROWS = 512
"""Enough rows to show that most pairs of factors are crossed, so that few pairs need checking on all rows."""


class Occupied(NamedTuple):
    """The combinations of levels that occur, for one factor and those in which it might be nested."""

    factors: tuple[int, ...]
    """That factor first."""
    cells: Ints
    """A row for each combination, in sorted order, and a column of level codes for each factor."""

    def over(self, factors: Sequence[int]) -> Ints:
        """The combinations that occur of only these factors."""
        return np.unique(self.cells[:, [self.factors.index(factor) for factor in factors]], axis=0)


@dataclass(frozen=True, eq=False)
class Nesting:
    """How a model's factors are nested, given its terms and the cells that its rows occupy."""

    terms: Sequence[Factors]
    occupied: Sequence[Occupied]

    @cached_property
    def _tables(self) -> dict[int, Occupied]:
        return {table.factors[0]: table for table in self.occupied}

    @cached_property
    def _determined(self) -> dict[int, Factors]:
        """For each factor, the others of which each of its levels meets only one level."""
        determined = {}
        for child, table in self._tables.items():
            levels = len(table.over([child]))
            determined[child] = frozenset(
                other for other in table.factors[1:] if len(table.over([child, other])) == levels
            )
        return determined

    def determined_by(self, factors: Factors) -> Factors:
        """These factors, and each one whose level follows from the level of one of them."""
        return _with_determined(factors, self._determined)

    @cached_property
    def parents(self) -> dict[int, Factors]:
        """For each nested factor, all that it is nested in: parents, grandparents and so on."""
        terms = [self.determined_by(term) for term in self.terms]

        def is_nested(child: int, parent: int) -> bool:
            if parent in self._determined[child]:
                # Two factors may be one under different names. The later then counts as the child.
                return parent < child or child not in self._determined.get(parent, ())
            is_always_with_parent = all(parent in term for term in terms if child in term)
            return is_always_with_parent and any(parent in term and child not in term for term in terms)

        found = {
            child: frozenset(parent for parent in table.factors[1:] if is_nested(child, parent))
            for child, table in self._tables.items()
        }
        return {child: parents for child, parents in found.items() if parents}

    def cells(self, child: int, others: Sequence[int]) -> Ints:
        """The combinations that occur of a factor (the first column) with some that it is nested in or determines."""
        return self._tables[child].over([child, *others])

    def describe(self, names: Sequence[str]) -> str:
        """A sentence for a table's notes; empty if nothing is nested."""
        clauses = []
        for child, parents in self.parents.items():
            nearest = parents.difference(*(self.parents.get(parent, ()) for parent in parents))
            clauses.append(f"{names[child]} in {':'.join(names[parent] for parent in sorted(nearest))}")
        return f"Nested: {'; '.join(clauses)}." if clauses else ""


def factor_terms(design: Design) -> list[Factors]:
    """Each term's factors, by their positions in `design.factors`."""
    variables = [variable for variable, is_factor in enumerate(design.is_factor) if is_factor]
    numbers = {variable: number for number, variable in enumerate(variables)}
    return [frozenset(numbers[variable] for variable in term if variable in numbers) for term in design.formula.terms]


def occupied_in_design(sample: Sample) -> tuple[Occupied, ...]:
    design = sample.design
    sizes = [len(factor.levels) for factor in design.factors]
    return find_occupied(sample, attrgetter("rows.codes"), sizes, factor_terms(design))


def find_occupied(
    sample: Sample, read_codes: Callable[[Batch], Sequence[Ints]], sizes: Sequence[int], terms: Sequence[Factors]
) -> tuple[Occupied, ...]:
    """The occupied cells of each factor with the others that come with it in every term.

    More rows can refute a nesting but never create one, so these tables also serve for any extension of the fit.
    `read_codes` may be sent to a cluster's workers, so it must not refer to the fit or to its source.
    """
    if len(sizes) < 2:
        return ()
    parent_levels = sample.reduce(lambda batch: _parent_levels(read_codes(batch), sizes), _merge_parent_levels)
    determined: dict[int, Factors] = {}
    for child, parent in parent_levels:
        determined[child] = determined.get(child, frozenset()) | {parent}
    factor_sets = []
    for child in range(len(sizes)):
        companions = frozenset.intersection(*(_with_determined(term, determined) for term in terms if child in term))
        if len(companions) > 1:
            factor_sets.append((child, *sorted(companions - {child})))
    # If every companion is a parent, the first pass has found the cells already. Otherwise that takes another.
    if all((child, other) in parent_levels for child, *others in factor_sets for other in others):
        return tuple(_occupied_from_parents(factors, parent_levels) for factors in factor_sets)
    return sample.reduce(lambda batch: occupied_by(factor_sets, read_codes(batch)), merge_occupied)


def occupied_by(factor_sets: Sequence[tuple[int, ...]], codes: Sequence[Ints]) -> tuple[Occupied, ...]:
    """The cells that one block of rows occupies."""
    tables = []
    for factors in factor_sets:
        distinct = pd.DataFrame({factor: codes[factor] for factor in factors}).drop_duplicates()
        tables.append(Occupied(factors, np.unique(distinct.to_numpy(np.intp), axis=0)))
    return tuple(tables)


def merge_occupied(first: Sequence[Occupied], second: Sequence[Occupied]) -> tuple[Occupied, ...]:
    return tuple(Occupied(a.factors, np.unique(np.vstack([a.cells, b.cells]), axis=0)) for a, b in zip(first, second))


def _with_determined(factors: Factors, determined: Mapping[int, Factors]) -> Factors:
    return factors.union(*(determined.get(factor, ()) for factor in factors))


def _occupied_from_parents(factors: tuple[int, ...], parent_levels: _ParentLevels) -> Occupied:
    child, *parents = factors
    columns = [parent_levels[child, parent] for parent in parents]
    cells = np.column_stack([np.arange(len(columns[0])), *columns])
    return Occupied(factors, cells[columns[0] != _UNSEEN])


def _parent_levels(codes: Sequence[Ints], sizes: Sequence[int]) -> _ParentLevels:
    """The pairs of child and parent that one block of rows does not refute."""
    stride = max(1, len(codes[0]) // _SCREENED_ROWS)
    few = np.array([column[::stride] for column in codes], np.intp)
    found = {}
    for child, size in enumerate(sizes):
        # Pick one row for each of the child's levels. A parent has the same level in all the others as in that one.
        picked = np.zeros(size, np.intp)
        picked[few[child]] = np.arange(few.shape[1])
        candidates = (few[:, picked[few[child]]] == few).all(axis=1).nonzero()[0].tolist()
        for parent in candidates:
            if parent == child or sizes[parent] > size:
                continue
            levels = np.full(size, _UNSEEN)
            levels[codes[child]] = codes[parent]
            if (levels[codes[child]] == codes[parent]).all():
                found[child, parent] = levels
    return found


def _merge_parent_levels(first: _ParentLevels, second: _ParentLevels) -> _ParentLevels:
    """The pairs that neither block refutes, and on whose levels the two agree."""
    merged = {}
    for pair in first.keys() & second.keys():
        ours, theirs = first[pair], second[pair]
        if ((ours == theirs) | (ours == _UNSEEN) | (theirs == _UNSEEN)).all():
            merged[pair] = np.maximum(ours, theirs)
    return merged

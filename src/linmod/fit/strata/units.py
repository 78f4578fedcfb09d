"""How the terms inside `Error()` group the cells, which are the rows that agree in all of their variables."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.labels import label_text
from linmod.errors import DataError, counted, listing
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import Node
from linmod.linalg.absorbing.graphs import components_of_links
from linmod.sample.absorbed_levels import Levels


class Partition(NamedTuple):
    """A grouping of the cells. The groups are numbered as they first occur, so equal groupings have equal codes."""

    codes: Ints
    size: int
    """The number of groups."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Partition":
        codes, distinct = pd.factorize(values)
        return cls(codes, len(distinct))

    def crossed(self, other: "Partition") -> "Partition":
        return Partition.of(self.codes.astype(np.int64) * other.size + other.codes)

    def splits(self, other: "Partition") -> bool:
        """Whether each of these groups lies within one of the other's."""
        if self.size < other.size:
            return False
        parents = np.empty(self.size, other.codes.dtype)
        parents[self.codes] = other.codes
        return bool(np.array_equal(parents[self.codes], other.codes))

    def common(self, other: "Partition") -> "Partition":
        """The finest grouping that both split."""
        if self.splits(other) or other.splits(self):
            return min(self, other, key=lambda partition: partition.size)
        components = components_of_links(self.codes, other.codes + self.size, self.size + other.size)
        return Partition.of(components.labels[self.codes])


class RepeatedMeasures(NamedTuple):
    """Two groupings of the cells, in which every subject meets every condition."""

    subjects: Partition
    conditions: Partition


class Units:
    """The units of each term inside `Error()`."""

    def __init__(self, terms: Sequence[GroupTerm], cells: GroupTerm, levels: Levels) -> None:
        self.terms = terms
        self._rows = levels.counts
        self._labels = dict(zip(cells.variables, levels.labels))
        self._by_variable = {node: Partition.of(labels) for node, labels in self._labels.items()}
        self.partitions = [self.partition(term.variables) for term in terms]

    def partition(self, variables: Sequence[Node]) -> Partition:
        return reduce(Partition.crossed, (self._by_variable[node] for node in variables))

    def sizes(self, partition: Partition) -> Ints:
        """The number of rows in each group."""
        return np.bincount(partition.codes, self._rows).astype(np.int64)

    def repeated_measures(self, position: int) -> RepeatedMeasures | None:
        """The subjects and conditions that make up the units of the term at this position, if there are such.

        The subjects are the finest earlier units that no other earlier term cuts across. So in `group/subject/time`
        they are not the groups, and in `subject/(u*v)` they are not `subject:u`, which `subject:v` cuts across.
        """
        term, earlier = self.terms[position], self.partitions[:position]
        for outer, subjects in sorted(zip(self.terms, earlier), key=lambda pair: -pair[1].size):
            if outer.is_within(term) and all(subjects.splits(other) or other.splits(subjects) for other in earlier):
                conditions = self.partition([node for node in term.variables if node not in outer.variables])
                if subjects.size * conditions.size == self.partitions[position].size:
                    return RepeatedMeasures(subjects, conditions)
        return None

    def check_balance(self, has_dropped_rows: bool) -> None:
        cause = "That counts only the rows without missing values. " if has_dropped_rows else ""
        for term, partition in zip(self.terms, self.partitions):
            sizes = self.sizes(partition)
            distinct, frequencies = np.unique(sizes, return_counts=True)
            if len(distinct) > 1:
                usual = int(distinct[frequencies == frequencies.max()].max())
                odd = np.flatnonzero(sizes != usual)
                # Absorbing only the blocks of a split plot would test its whole plots against the subplots' error.
                repeated = [
                    own.text for own, units in zip(self.terms, self.partitions) if units.size < self._rows.sum()
                ]
                raise DataError(
                    f"Error() needs the same number of rows in every unit of {term.label}. Most have "
                    f"{counted(usual, 'row')}, but not {listing(self._names(term, partition, odd))}. {cause}"
                    "Leave those units out with subset=, or for comparisons within units absorb them, as in "
                    f"'y ~ treatment | {' + '.join(repeated)}', which needs no balance. If there are dozens, to "
                    f"compare them too, drop Error() and give cluster={self.terms[0].text!r}."
                )
        for (first, one), (second, other) in combinations(zip(self.terms, self.partitions), 2):
            if not self._are_orthogonal(one, other):
                raise DataError(
                    f"The units of {first.label} and of {second.label} do not all meet equally often, so Error() "
                    f"cannot separate their strata. {cause}Absorb them after a '|', which needs no balance."
                )

    def _names(self, term: GroupTerm, partition: Partition, groups: Ints) -> list[str]:
        examples = np.empty(partition.size, np.intp)
        examples[partition.codes] = np.arange(len(partition.codes))
        parts = [map(label_text, self._labels[node][examples[groups]].tolist()) for node in term.variables]
        return sorted(map(":".join, zip(*parts)))

    def _are_orthogonal(self, one: Partition, other: Partition) -> bool:
        """Whether they meet in proportion to their sizes, within each group that they have in common."""
        if one.splits(other) or other.splits(one):
            return True
        first, second, both, common = (
            self.sizes(own)[own.codes] for own in (one, other, one.crossed(other), one.common(other))
        )
        return bool(np.array_equal(first * second, both * common))

    def dimensions(self) -> list[int]:
        """Each term's stratum's degrees of freedom, before any go to the model's terms.

        A grouping's own degrees of freedom are its number of groups, less the own degrees of freedom of every coarser
        grouping. Each grouping's go to the first term whose units split it.
        """
        coarsest_first = self._groupings()
        own_df = [1]
        dimensions = [0] * len(self.terms)
        for grouping in coarsest_first[1:]:
            coarser = sum(df for df, earlier in zip(own_df, coarsest_first) if grouping.splits(earlier))
            own_df.append(grouping.size - coarser)
            first = next(place for place, partition in enumerate(self.partitions) if partition.splits(grouping))
            dimensions[first] += own_df[-1]
        return dimensions

    def _groupings(self) -> list[Partition]:
        """From the coarsest: all the rows as one group, each term's units, and what any two groupings have in common.

        Without the last, the blocks that `block:a` and `block:b` share would be counted twice.
        """
        groupings: dict[bytes, Partition] = {}
        pending = [Partition(np.zeros(len(self._rows), np.intp), 1), *self.partitions]
        while pending:
            grouping = pending.pop()
            if (key := grouping.codes.tobytes()) not in groupings:
                pending += [grouping.common(other) for other in groupings.values()]
                groupings[key] = grouping
        return sorted(groupings.values(), key=lambda grouping: grouping.size)

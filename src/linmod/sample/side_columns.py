"""Columns that describe the structure of a sample without entering its design."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.columns.columns import Identifiers
from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.design.screening import Screen
from linmod.design.variables import Observed
from linmod.expression.bound import Expressions
from linmod.formula.groups import GroupTerm
from linmod.sample.absorbed_levels import LevelFinder

SINGLETON = "(singleton)"
"""The name under which rows are flagged as left out for being alone in an absorbed level."""


class SideColumns(NamedTuple):
    """The terms that sort rows into groups, by role. A row that lacks a label in any of them is not used.

    `Observed.side_labels` has the absorbed terms' labels, then the clusters', and last those of any `unit_cells`.
    """

    expressions: Expressions
    """The variables of all the terms."""
    clusters: tuple[GroupTerm, ...] = ()
    absorbed: tuple[GroupTerm, ...] = ()
    emptied_levels: tuple[LevelFinder, ...] = ()
    """For each absorbed term, the levels whose rows are left out as singletons. Empty if there are none."""
    unit_cells: GroupTerm | None = None
    """The variables inside `Error()`."""

    @property
    def absorbed_columns(self) -> list[str]:
        return self.expressions.env.columns_in(*(node for term in self.absorbed for node in term.variables))

    def for_new_rows(self) -> "SideColumns":
        """What a prediction needs of them."""
        roots = tuple(node for term in self.absorbed for node in term.variables)
        return SideColumns(self.expressions._replace(roots=roots), absorbed=self.absorbed)

    def screened_labels(self, block: Block, screen: Screen) -> list[list[Identifiers]]:
        """For each term, its variables' labels on every row. The screen notes where they are missing."""
        if not self.expressions.roots:
            return []
        evaluator = self.expressions.evaluator(block)
        found = {node: evaluator.identifiers(node) for node in dict.fromkeys(self.expressions.roots)}
        terms = [*self.absorbed, *self.clusters]
        if self.unit_cells is not None:
            terms.append(self.unit_cells)
        cluster_places = range(len(self.absorbed), len(self.absorbed) + len(self.clusters))
        for place, term in enumerate(terms):
            # Rows that lack a cluster are reported under its title, and any others under the variable's own name.
            title = cluster_title(term) if place in cluster_places else None
            for node in term.variables:
                column = found[node]
                if isinstance(column, Labels):
                    screen.check(node, column, evaluator, title)
                elif column.missing is not None:
                    # The screen needs only codes that are negative in the gaps, so the numbers are not made labels.
                    screen.check(node, Labels(-column.missing.astype(np.int8), ()), evaluator, title)
        return [[found[node] for node in term.variables] for term in terms]

    def effect_codes(self, observed: Observed, finders: Sequence[LevelFinder]) -> list[Ints]:
        """For each absorbed term, each row's position among some levels, or -1."""
        return [finder.codes(labels) for finder, labels in zip(finders, observed.side_labels)]

    def without_singletons(self, observed: Observed) -> Observed:
        if not self.emptied_levels:
            return observed
        is_singleton = np.zeros(observed.size, bool)
        for finder, labels in zip(self.emptied_levels, observed.side_labels):
            if len(finder.keys):
                is_singleton |= finder.codes(labels) >= 0
        remaining = observed.take(np.flatnonzero(~is_singleton))
        flags = np.zeros(len(observed.block), bool)
        flags[slice(None) if observed.positions is None else observed.positions] = is_singleton
        remaining.dropped, remaining.missing = observed.dropped, {**observed.missing, SINGLETON: flags}
        return remaining


def cluster_title(term: GroupTerm) -> str:
    """The name under which rows are reported as dropped for lacking this cluster."""
    return f"cluster {term.label}"

"""Columns that describe the structure of a sample without entering its design."""

from typing import NamedTuple

from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.design.screening import Screen
from linmod.design.variables import Observed
from linmod.expression.bound import Expressions
from linmod.formula.groups import GroupTerm
from linmod.sample.groups import Groups, groups_of_labels


class SideColumns(NamedTuple):
    """The terms that sort rows into groups, by role. A row that lacks a label in any of them is not used."""

    expressions: Expressions
    """The variables of all the terms."""
    clusters: tuple[GroupTerm, ...] = ()

    def screened_labels(self, block: Block, screen: Screen) -> list[list[Labels]]:
        """For each term, its variables' labels on every row. The screen notes where they are missing."""
        terms = []
        for term in self.clusters:
            evaluator = self.expressions.evaluator(block)
            terms.append([evaluator.labels(node) for node in term.variables])
            for node, labels in zip(term.variables, terms[-1]):
                screen.check(node, labels, evaluator, cluster_title(term))
        return terms

    def cluster_groups(self, observed: Observed) -> list[Groups]:
        """For each way of clustering, the used rows' clusters as integer codes."""
        return [groups_of_labels(variables) for variables in observed.side_labels[: len(self.clusters)]]


def cluster_title(term: GroupTerm) -> str:
    """The name under which rows are reported as dropped for lacking this cluster."""
    return f"cluster {term.label}"

"""Which levels are connected: two firms are if a worker has been at both, or at firms that are connected."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from linmod.arrays import Floats, Ints
from linmod.linalg.absorbing.sums import sum_by_level

_SAMPLED_LINKS_PER_NODE = 6
"""In a well connected graph so many links, taken anywhere, leave few nodes apart."""


class Components(NamedTuple):
    """A graph's connected components."""

    number: int
    labels: Ints
    """Each node's component, numbered from 0."""

    def heaviest(self, weights: Floats) -> Ints:
        """The node with the most weight in each component."""
        order = weights.argsort(kind="stable")
        nodes = np.empty(self.number, np.intp)
        nodes[self.labels[order]] = order
        return nodes

    def totals(self, values: Floats) -> Floats:
        """The sums of a matrix's rows within each component."""
        return sum_by_level(self.labels, self.number, values.T).in_full().T


def components_of_links(heads: Ints, tails: Ints, size: int) -> Components:
    """The components of `size` nodes, when each head is linked with its tail."""
    differ = np.flatnonzero(heads != tails)
    links = sparse.coo_array((np.ones(len(differ), bool), (heads[differ], tails[differ])), shape=(size, size))
    return Components(*csgraph.connected_components(links, directed=False))


def components_of_columns(table: sparse.csr_array) -> Components:
    """The components of a table's columns, when each row links all those in which it has entries."""
    size = table.shape[1]
    tails = table.indices
    heads = tails[table.indptr[:-1]].repeat(np.diff(table.indptr))
    # A sample of the links does most of the work, and leaves a much smaller graph for the others.
    stride = len(tails) // (_SAMPLED_LINKS_PER_NODE * size) | 1
    rough = components_of_links(heads[::stride], tails[::stride], size)
    if stride == 1 or rough.number == 1:
        return rough
    joined = components_of_links(rough.labels.take(heads), rough.labels.take(tails), rough.number)
    return Components(joined.number, joined.labels[rough.labels])


def joined_components(parts: Sequence[Components]) -> Components:
    """Those of several graphs, whose nodes follow one another."""
    firsts = np.cumsum([0, *(part.number for part in parts)])
    return Components(int(firsts[-1]), np.concatenate([part.labels + first for part, first in zip(parts, firsts)]))

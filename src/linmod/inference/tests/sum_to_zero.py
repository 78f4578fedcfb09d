"""The columns on which type 3 tests are made: the model again, as effects that each sum to zero.

An effect is a set of factors that includes every parent of a nested one, times some numeric variables. Its columns are
products of sum-to-zero contrasts, and a nested factor's contrasts run over the levels that occur within each parent.
So every parent is the plain average of its own children, however many they are and whatever they are called.
"""

import itertools
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import khatri_rao

from linmod.arrays import Floats, Ints
from linmod.design.design import Design
from linmod.design.products import plan_products, products_of
from linmod.fit.nesting import Factors, Nesting
from linmod.linalg.rows import Rows


class SumToZero(NamedTuple):
    """The sum-to-zero columns as combinations of the design's, and which of them each term is tested on."""

    weights: Floats
    """The matrix A for which the effects' columns are X·A."""
    term_columns: list[list[int]]


def sum_to_zero(design: Design, nesting: Nesting) -> SumToZero:
    layout, formula = design.coding.layout, design.formula
    # Artificial rows, on which the design's columns are independent even if in the data they are not.
    probes = layout.probes()
    product_columns = plan_products(formula, design.widths).positions
    numeric = [frozenset(variable for variable in term if not design.is_factor[variable]) for term in formula.terms]
    blocks = []
    term_columns: list[list[int]] = [[] for _ in formula.terms]
    # The overall mean is never a term's, even where a factor's indicators stand in for the intercept.
    if not formula.absorbed and (formula.intercept or not all(numeric)):
        blocks.append(probes.constant[:, None])
    count = len(blocks)
    for variables in dict.fromkeys(numeric):
        terms = [term for term, own in enumerate(numeric) if own == variables]
        for effect, owners in _owners(terms, nesting).items():
            if not effect and not variables:
                continue
            codes = _codes_with_parents(probes, nesting.terms[owners[0]], nesting)
            contrasts = _contrasts(effect, codes, nesting, layout.sizes, len(probes))
            for owner, product in itertools.product(owners, products_of(list(variables), design.widths)):
                blocks.append(probes.columns[product_columns[product]][:, None] * contrasts)
                term_columns[owner] += range(count, count + contrasts.shape[1])
                count += contrasts.shape[1]
    return SumToZero(design.combinations_for(np.hstack(blocks), probes), term_columns)


def _owners(terms: list[int], nesting: Nesting) -> dict[Factors, list[int]]:
    """For terms with the same numeric variables, each effect that they span, and the terms that it is tested under.

    An effect belongs to the first term that spans it and holds no smaller such term. If that term is in the model
    twice, under two names, each gets the effect's columns, and so neither has anything to test after the other.
    """
    spanned = {term: nesting.determined_by(nesting.terms[term]) for term in terms}
    owners: dict[Factors, list[int]] = {}
    for effect in dict.fromkeys(effect for term in terms for effect in _effects(spanned[term], nesting)):
        holders = [term for term in terms if effect <= spanned[term]]
        first = next(term for term in holders if not any(spanned[other] < spanned[term] for other in holders))
        owners[effect] = [
            term
            for term in holders
            if spanned[term] == spanned[first] and not nesting.terms[first] < nesting.terms[term]
        ]
    return owners


def _effects(factors: Factors, nesting: Nesting) -> Iterator[Factors]:
    """The subsets of these factors in which every nested one has its parents."""
    for size in range(len(factors) + 1):
        for subset in map(frozenset, itertools.combinations(sorted(factors), size)):
            if all(nesting.parents.get(factor, frozenset()) <= subset for factor in subset):
                yield subset


def _codes_with_parents(probes: Rows, factors: Factors, nesting: Nesting) -> dict[int, Ints]:
    """The codes of a term's factors, and of the parents that follow from them."""
    codes = {factor: probes.codes[factor] for factor in factors}
    for child in sorted(factors):
        for parent in nesting.determined_by(frozenset([child])).difference(codes):
            codes[parent] = nesting.cells(child, [parent])[probes.codes[child], 1]
    return codes


def _contrasts(
    effect: Factors, codes: Mapping[int, Ints], nesting: Nesting, sizes: tuple[int, ...], height: int
) -> Floats:
    """An effect's columns: within each cell of its parents, the products of its other factors' contrasts."""
    parents = sorted(frozenset().union(*(nesting.parents.get(factor, ()) for factor in effect)))
    children = sorted(effect.difference(parents))
    own_parents = {child: sorted(nesting.parents[child]) for child in children if child in nesting.parents}
    occupied = {child: nesting.cells(child, own) for child, own in own_parents.items()}

    def levels_within(child: int, cell: Mapping[int, int]) -> Ints:
        if child not in occupied:
            return np.arange(sizes[child])
        is_within = (occupied[child][:, 1:] == [cell[parent] for parent in own_parents[child]]).all(axis=1)
        return occupied[child][is_within, 0]

    # Without parents there is one cell, which holds every row.
    parent_cells = set(zip(*(codes[parent].tolist() for parent in parents))) if parents else {()}
    blocks = []
    for levels in sorted(parent_cells):
        cell = dict(zip(parents, levels))
        is_in_cell = np.ones(height, bool)
        for parent, level in cell.items():
            is_in_cell &= codes[parent] == level
        contrasts = [_sum_contrasts(codes[child], levels_within(child, cell)) for child in children]
        # A factor with only one level in this cell has no contrast there, and so neither has the effect.
        if all(map(len, contrasts)):
            blocks.append(reduce(khatri_rao, contrasts, is_in_cell[None, :].astype(float)))
    return np.vstack([np.zeros((0, height)), *blocks]).T


def _sum_contrasts(codes: Ints, levels: Ints) -> Floats:
    """A row for each of these levels but the last: its indicator less the last one's."""
    indicators = (levels[:, None] == codes).astype(float)
    return indicators[:-1] - indicators[-1:]

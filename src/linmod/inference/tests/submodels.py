"""Models with only some of a fit's terms. Each is a subspace of the fit's triangle, so none reads a row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from linmod.arrays import Floats
from linmod.design.compiler import compile_terms
from linmod.fit.result import Fit
from linmod.formula.algebra import Term
from linmod.formula.terms import Formula
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.subspace import dependence, lost_without, outside, submodel

Positions = frozenset[int]
"""Some terms, by their positions in the formula."""


def _containing_terms(terms: Sequence[Term]) -> list[list[int]]:
    """For each term, the positions of the other terms that hold all its variables."""
    holders: dict[int, set[int]] = {}
    for position, term in enumerate(terms):
        for variable in term:
            holders.setdefault(variable, set()).add(position)
    return [sorted(set.intersection(*(holders[v] for v in term)) - {position}) for position, term in enumerate(terms)]


def dependent_columns(qr: Factorisation) -> set[int]:
    """Which column of a dependent set is the aliased one is an accident of their order, so these are all of them."""
    return {*qr.aliased.tolist(), *qr.kept[dependence(qr).any(axis=1)].tolist()} if qr.aliased.size else set()


class Submodels:
    """The submodels of one fit. Each is coded as a model of its own would be.

    Deleting columns is not enough. In `0 + g + h`, h has no column for its baseline, but in `0 + h` it needs one.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.formula = fit.design.formula
        self.terms = self.formula.terms
        self.containing = _containing_terms(self.terms)
        self.all_terms: Positions = frozenset(range(len(self.terms)))

    def positions(self, formula: Formula) -> Positions:
        """Where another formula's terms are among these."""
        wanted = {frozenset(formula.variables[v] for v in term) for term in formula.terms}
        return frozenset(
            p for p, term in enumerate(self.terms) if frozenset(self.formula.variables[v] for v in term) in wanted
        )

    def lost(self, positions: Positions) -> Floats:
        """An orthonormal basis of what the model with only these terms cannot fit."""
        design, qr = self.fit.design, self.fit.qr
        if self._has_margins(positions) or self._keeps_coding(positions):
            absent = [column for p in self.all_terms - positions for column in design.coding.term_columns[p]]
            return lost_without(qr, absent)
        weights, _ = design.express(self._chosen(positions))
        return outside(np.eye(qr.rank), submodel(qr, weights).rotation)

    def may_leave(self, current: Positions) -> list[int]:
        """The present terms, except for those that are part of an interaction which is present too."""
        return [position for position in sorted(current) if current.isdisjoint(self.containing[position])]

    def may_enter(self, current: Positions) -> list[int]:
        """The absent terms, except for an interaction of which some part is absent too."""
        absent = self.all_terms - current
        return sorted(absent.difference(*(self.containing[position] for position in absent)))

    def separable(self, current: Positions) -> Positions:
        """The terms that enter or leave this model with just their own columns, each of which changes its rank by 1.

        It holds for those that `may_enter` or `may_leave`. Any other term is part of an aliasing, or may recode one.
        """
        keeping_codes = self._coded_apart
        if self._has_margins(current):
            lacking = {term for term, margins in self._margins.items() if not current.issuperset(margins)}
            keeping_codes |= self.all_terms - lacking
        return self._independent & keeping_codes

    @cached_property
    def _independent(self) -> Positions:
        """The terms that have columns, none of which is part of an aliasing."""
        qr = self.fit.qr
        dependent = dependent_columns(qr)
        return frozenset(
            p for p, own in enumerate(self.fit.design.coding.term_columns) if own and dependent.isdisjoint(own)
        )

    @cached_property
    def _coded_apart(self) -> Positions:
        """The terms that have no bearing on how another is coded: those whose variables never meet a factor."""
        is_factor = self.fit.design.is_factor
        with_factors = {v for term in self.terms if any(is_factor[v] for v in term) for v in term}
        if len(with_factors) == 1:
            # A lone factor in no interaction, as in `0 + g + x`, is coded alike in every submodel.
            return self.all_terms
        return frozenset(p for p, term in enumerate(self.terms) if with_factors.isdisjoint(term))

    def _chosen(self, positions: Positions) -> tuple[Term, ...]:
        return tuple(self.terms[position] for position in sorted(positions))

    @cached_property
    def _margins(self) -> dict[int, list[int | None]]:
        """For each term with factors, the terms that are left without each of them. None is one that is absent."""
        is_factor = self.fit.design.is_factor
        places = {frozenset(term): position for position, term in enumerate(self.terms)}
        return {
            position: [places.get(frozenset(term) - {v}) for v in term if is_factor[v]]
            for position, term in enumerate(self.terms)
            if any(is_factor[v] for v in term) and not (len(term) == 1 and self.formula.has_baseline)
        }

    def _has_margins(self, positions: Positions) -> bool:
        """The usual case, and a quick one to recognise: every factor is coded by contrasts in both models."""
        return all(positions.issuperset(margins) for term, margins in self._margins.items() if term in positions)

    def _keeps_coding(self, positions: Positions) -> bool:
        """Whether these terms, as a model of their own, get the columns that they have in the whole model."""
        intercept, is_factor = self.formula.has_baseline, tuple(self.fit.design.is_factor)
        in_whole = compile_terms(self.terms, intercept, is_factor)
        return compile_terms(self._chosen(positions), intercept, is_factor) == [in_whole[p] for p in sorted(positions)]

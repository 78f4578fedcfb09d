"""Which of some collinear columns go without a coefficient.

R aliases the later column. In `y ~ size + C(firm)`, with one size for each firm, that is the last firm's indicator.
size then gets a coefficient that only compares that firm with the first, and that changes when the firms are renamed.
So where R's rule would take away part of a factor, the terms that the factor explains give way to it instead.
The fitted values are the same either way.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from linmod.arrays import Floats
from linmod.design.column_levels import NOT_INVOLVED, column_levels, factors_in
from linmod.design.design import Design
from linmod.linalg.factorisation import Factorisation, aliased_in_order, factorise
from linmod.linalg.subspace import dependence, is_spanned_without
from linmod.linalg.triangle import Triangle, norms, too_large

_NO_TERM = -1
"""The term of a column that belongs to none, which is the intercept."""
_CANCELLED = 1e-7
"""A sum of columns this short beside its parts is zero. Absorbed effects may be solved for no more closely."""
_LARGEST_ENTRY = 1e300
"""Above this, sums of the triangle's entries could overflow."""


def factorise_design(design: Design, triangle: Triangle, rounding: Floats | None = None) -> Factorisation:
    """The factorisation of a design's triangle, with aliased columns that do not depend on how levels are named."""
    if not np.abs(triangle.unshifted()).max() < _LARGEST_ENTRY:
        raise too_large()
    roles = design.roles
    count = roles.design_width
    in_formula_order = factorise(triangle, roles, rounding=rounding)
    if in_formula_order.rank == count or not design.factors:
        return in_formula_order
    aliasing = Aliasing(design, in_formula_order)
    last = aliasing.columns_that_give_way()
    if not last:
        return in_formula_order
    # A term that earlier terms wholly explain stays aliased, so that of two equivalent terms the later one goes.
    gone = [column for term in aliasing.wholly_aliased for column in design.coding.term_columns[term]]
    order = np.concatenate([np.setdiff1d(np.arange(count), last + gone), last])
    aliased = aliased_in_order(triangle, roles, order, rounding)
    # At the very edge of the tolerance the two orders can disagree about the rank, and then the formula's decides.
    if len(aliased) != len(in_formula_order.aliased) or np.array_equal(aliased, in_formula_order.aliased):
        return in_formula_order
    return factorise(triangle, roles, aliased=aliased, rounding=rounding)


def with_finer_factor_in_full(design: Design, qr: Factorisation) -> Design | None:
    """The design coded so that a factor in the intercept's place can give way wholly; None if there is no need.

    In `0 + sex + C(person)`, sex has a column for every level and person has one too few to replace them. A column of
    sex would have to stay, with the first person's mean for its coefficient.
    """
    if design.formula.has_baseline or qr.rank == qr.roles.design_width or not design.factors:
        return None
    finer = Aliasing(design, qr).finer_than_the_first_factor()
    if finer is None:
        return None
    factors = (
        replace(factor, is_coded_in_full=True) if node == design.formula.variables[finer] else factor
        for node, factor in zip(design.factor_nodes, design.factors)
    )
    return Design.of(design.formula, design.expressions, design.widths, tuple(factors))


def reference_columns(design: Design, qr: Factorisation) -> set[int]:
    """The columns that are aliased only because a term is measured from the reference that the formula states."""
    if not len(qr.aliased) or not any(factor.has_stated_reference for factor in design.factors):
        return set()
    return Aliasing(design, qr).stated_references()


def redundant_margins(design: Design, qr: Factorisation) -> set[int]:
    """Those among `reference_columns` that are a whole main effect, which other terms or absorbed effects fit."""
    references = reference_columns(design, qr)
    return references & Aliasing(design, qr).redundant_margins() if references else set()


class Aliasing:
    """A factorisation's aliased columns, term by term. A term is given by its position in the formula."""

    def __init__(self, design: Design, qr: Factorisation) -> None:
        self._design = design
        self._qr = qr
        self._terms = design.formula.terms
        self._columns = design.coding.term_columns
        self._term_of = np.full(qr.roles.design_width, _NO_TERM)
        for term, columns in enumerate(self._columns):
            self._term_of[columns.start : columns.stop] = term
        self._needs = dependence(qr)
        counts = np.bincount(self._term_of[qr.aliased], minlength=len(self._terms)).tolist()
        self.wholly_aliased = [term for term, count in enumerate(counts) if count == len(self._columns[term])]
        self.partly_aliased = [term for term, count in enumerate(counts) if 0 < count < len(self._columns[term])]

    def explaining(self, term: int, ignoring: Collection[int] = ()) -> list[int]:
        """The other terms of which this term's aliased columns, apart from any ignored, are combinations."""
        is_counted = (self._term_of[self._qr.aliased] == term) & ~np.isin(self._qr.aliased, list(ignoring))
        needed = self._needs[:, is_counted].any(axis=1)
        return sorted(set(self._term_of[self._qr.kept[needed]].tolist()) - {term, _NO_TERM})

    def explaining_part(self, term: int, ignoring: Collection[int] = ()) -> list[int]:
        """Those among `explaining` that are not the term's margins.

        An interaction is measured from its margins, and depends on them wherever it has an empty cell.
        """
        return [other for other in self.explaining(term, ignoring) if not self._is_margin(other, term)]

    def stated_references(self) -> set[int]:
        """The aliased columns that serve as the baseline of a term with a stated reference."""
        baselines = self._reference_columns() | self.redundant_margins()
        aliased = baselines.intersection(self._qr.aliased.tolist())
        return {column for column in aliased if self._states_reference(self._term_of[column])}

    def columns_that_give_way(self) -> list[int]:
        """The columns to take after all others, in order. The later a column comes, the sooner it is aliased."""
        yielding = {
            term
            for factor_term in filter(self._has_factor, self.partly_aliased)
            for term in self.explaining_part(factor_term)
            if self._gives_way(term, factor_term)
        }
        displaced = [term for term in self.wholly_aliased if self._is_displaced_by_a_number(term)]
        yielding.update(other for term in displaced for other in self.explaining(term) if not self._has_factor(other))
        factors = [term for term in sorted(yielding) if self._has_factor(term)]
        numbers = [term for term in sorted(yielding) if not self._has_factor(term)]
        # A finer factor explains a coarser one, so the one with more columns is taken first.
        factors.sort(key=lambda term: -len(self._columns[term]))
        references = self._reference_columns()
        margins = self.redundant_margins() - references
        columns = [
            column
            for term in factors + displaced + numbers
            for column in self._columns[term]
            if column not in references and column not in margins
        ]
        return columns + sorted(margins) + sorted(references)

    def finer_than_the_first_factor(self) -> int | None:
        """The variable of a factor that explains the first one, of which only the part that is the constant is left."""
        design = self._design
        main_effects = [term for term, own in enumerate(self._terms) if len(own) == 1 and design.is_factor[own[0]]]
        if not main_effects or main_effects[0] not in self.partly_aliased:
            return None
        first = main_effects[0]
        if np.isin(self._columns[first], self._qr.kept).sum() > 1:
            return None
        finer = [term for term in self.explaining_part(first) if term in main_effects]
        if not finer:
            return None
        finest = max(finer, key=lambda term: len(self._columns[term]))
        return self._terms[finest][0]

    def _is_displaced_by_a_number(self, term: int) -> bool:
        """Whether a factor of two levels has lost its only column to a number that it and other factors explain.

        In `age + C(person) + C(year)`, age gives way with three years, and so it should with two.
        """
        if len(self._columns[term]) > 1 or len(self._terms[term]) > 1 or not self._has_factor(term):
            return False
        have_factors = [self._has_factor(other) for other in self.explaining(term)]
        return any(have_factors) and not all(have_factors)

    def _has_factor(self, term: int) -> bool:
        return any(self._design.is_factor[variable] for variable in self._terms[term])

    def _gives_way(self, term: int, factor_term: int) -> bool:
        """Whether a term that is collinear with part of a factor term is the coarser of the two."""
        if not self._has_factor(term):
            return True
        is_of_same_degree = len(self._terms[term]) == len(self._terms[factor_term])
        if is_of_same_degree and len(self._columns[term]) < len(self._columns[factor_term]):
            return True
        return self._is_wholly_explained(term)

    def _is_margin(self, term: int, other: int) -> bool:
        return len(self._terms[term]) < len(self._terms[other]) and self._variables(term) <= self._variables(other)

    def _variables(self, term: int) -> set[object]:
        """A term's variables, among which C(year) and C(year, ref=2003) are the same one."""
        return {self._identities[variable] for variable in self._terms[term]}

    @cached_property
    def _identities(self) -> list[object]:
        """What tells each variable from the others. It is found once, since every pair of terms may be compared."""
        design = self._design
        factors = dict(zip(design.factor_nodes, design.factors))
        return [
            (*design.env.columns_in(node), frozenset(factors[node].labels)) if node in factors else node
            for node in design.formula.variables
        ]

    def _is_wholly_explained(self, term: int) -> bool:
        """Whether the terms that do not contain this one can fit all its columns."""
        variables = set(self._terms[term])
        own = self._columns[term]
        holders = [columns for other, columns in zip(self._terms, self._columns) if variables <= set(other)]
        weights = np.eye(self._qr.roles.design_width, len(own), -own.start)
        return is_spanned_without(self._qr, weights, [column for columns in holders for column in columns])

    def _states_reference(self, term: int) -> bool:
        return any(self._design.factors[factor].has_stated_reference for factor in factors_in(self._design, term))

    def redundant_margins(self) -> set[int]:
        """Main effects that an interaction with a stated reference brings along, where other columns already fit them.

        With truth values for treated, treated:C(rel, ref=-1) also has the columns of C(rel), for the untreated. If
        those displaced C(year), the term would hold the common trend, and so would any test or plot of it.
        """
        design = self._design
        terms = [
            term for term in self.partly_aliased if len(factors_in(design, term)) > 1 and self._states_reference(term)
        ]
        if not terms:
            return set()
        is_involved = column_levels(design) != NOT_INVOLVED
        margins: set[int] = set()
        for term in terms:
            columns = np.array(self._columns[term])
            involved = is_involved[columns][:, factors_in(design, term)]
            for factors in np.unique(involved[~involved.all(axis=1)], axis=0):
                margin = columns[(involved == factors).all(axis=1)]
                weights = np.zeros((self._qr.roles.design_width, len(margin)))
                weights[margin, np.arange(len(margin))] = 1
                if is_spanned_without(self._qr, weights, margin):
                    margins.update(margin.tolist())
        return margins

    def _reference_columns(self) -> set[int]:
        """The reference level's columns, in terms that state a reference and yet have a column for every level.

        They go only if other terms already fit the sum over the levels, as C(firm) does for treated:C(year, ref=2003).
        In a product of truth values such as treated:post, FALSE is the reference without saying.
        Any other collinearity has nothing to do with the lack of a baseline.
        """
        design = self._design
        factors = {
            node: factor for node, factor in zip(design.factor_nodes, design.factors) if not factor.is_coded_in_full
        }
        stated = {node for node, factor in factors.items() if factor.has_stated_reference}
        logical = {node for node, factor in factors.items() if factor.labels == ("False", "True")}
        references: set[int] = set()
        for term, columns in design.coding.indicators:
            nodes = {design.formula.variables[variable] for variable in self._terms[term]}
            is_product_of_logicals = len(nodes) > 1 and nodes <= logical
            has_reference = is_product_of_logicals or not stated.isdisjoint(nodes)
            if term not in self.partly_aliased or not has_reference:
                continue
            sums = np.zeros((self._qr.roles.design_width, columns.shape[1]))
            sums[columns, np.arange(columns.shape[1])] = 1
            if is_spanned_without(self._qr, self._without_cancelled(sums), columns.ravel()):
                references.update(columns[0].tolist())
        return references

    def _without_cancelled(self, sums: Floats) -> Floats:
        """These sums of columns, with zero for any that absorbed effects fit: what is left of it is only error."""
        columns = self._qr.triangle.unshifted()[:, : self._qr.roles.design_width]
        return sums * (norms(columns @ sums) > _CANCELLED * (norms(columns) @ sums))

"""The design's columns: their names, their terms, and the layout that fills them.

`compiler.py` splits each term into parts, and says which factors each part codes by contrasts. Here a part gets a
column for each combination of its variables' columns, and `layout_builder.py`, which has a worked example, records
how to fill them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.contrasts import Contrast
from linmod.design.compiler import Part, PartVariable, code_factor, compile_terms
from linmod.design.layout_builder import CodedVariable, LayoutBuilder, numbered_columns
from linmod.design.products import (
    FACTOR,
    QUOTED_LENGTH,
    VECTOR,
    Widths,
    check_width,
    column_count,
    factor_variables,
    plan_products,
)
from linmod.errors import DataError
from linmod.formula.algebra import Term
from linmod.formula.syntax import label_of
from linmod.formula.terms import Formula
from linmod.linalg.layout import Layout


class FactorKey(NamedTuple):
    """What a factor's columns depend on. It holds labels, since a cache would mistake the level True for 1."""

    labels: tuple[str, ...]
    contrast: Contrast


class Indicators(NamedTuple):
    """Columns of a term in which one factor has an indicator for every level, and so no baseline."""

    term: int
    columns: Ints
    """A row for each level, and a column for each combination with the term's other variables."""


class Coding(NamedTuple):
    """The columns of a design matrix: how to fill them, what they are called, and which term each belongs to."""

    layout: Layout
    """Of the design columns, then the constant if it is not the first of them, then the response."""
    names: pd.Index
    term_columns: tuple[range, ...]
    indicators: tuple[Indicators, ...]


class MatrixNames(NamedTuple):
    """The names of a variable's columns, where numbering them would hide what they are."""

    variable: int
    names: tuple[str, ...]


@lru_cache(maxsize=64)
def code_design(
    formula: Formula,
    widths: Widths,
    factors: tuple[FactorKey, ...],
    terms: tuple[Term, ...] | None = None,
    in_full: tuple[int, ...] = (),
    matrix_names: tuple[MatrixNames, ...] = (),
) -> Coding:
    """Code the formula's terms, or some of them as a model of their own over the same rows.

    The factors `in_full` get a column for every level in their own terms, even though one of those is redundant.
    """
    if terms is None:
        terms = formula.terms
    builder = LayoutBuilder(plan_products(formula, widths), widths, tuple(len(factor.labels) for factor in factors))
    variables = _Variables(formula, widths, factors, matrix_names)
    parts_by_term = _split_into_parts(terms, variables, in_full)

    names: list[str] = []
    if formula.intercept:
        names.append("Intercept")
        builder.add_constant()

    term_columns: list[range] = []
    indicators: list[Indicators] = []
    for position, (term, parts) in enumerate(zip(terms, parts_by_term)):
        start = len(names)
        for part in parts:
            in_order = sorted(part)
            coded = [variables.code(member) for member in in_order]
            indicators += [Indicators(position, columns) for columns in _full_indicators(in_order, coded, len(names))]
            names += _column_names(coded, term)
            builder.add_part(coded)
        term_columns.append(range(start, len(names)))
    _check_distinct(names)

    if not formula.intercept:
        builder.add_constant()
    builder.add_response()
    return Coding(builder.layout(), _shareable_index(names), tuple(term_columns), tuple(indicators))


class _Variables:
    """The columns that each of a formula's variables has on its own, before any interaction."""

    def __init__(
        self, formula: Formula, widths: Widths, factors: tuple[FactorKey, ...], matrix_names: tuple[MatrixNames, ...]
    ) -> None:
        self.formula = formula
        self.is_factor = tuple(width == FACTOR for width in widths)
        self._widths = widths
        self._factors = factors
        self._matrix_names = dict(matrix_names)
        self._factor_of = {variable: factor for factor, variable in enumerate(factor_variables(widths))}

    def count(self, variable: int, by_contrasts: bool) -> int:
        """How many columns `code` would give, without the cost of making them."""
        if not self.is_factor[variable]:
            return column_count(self._widths[variable])
        labels, contrast = self._factors[self._factor_of[variable]]
        return contrast.column_count(len(labels)) if by_contrasts else len(labels)

    def code(self, member: PartVariable) -> CodedVariable:
        variable, by_contrasts = member
        node = self.formula.variables[variable]
        name = label_of(node)
        width = self._widths[variable]
        if width == VECTOR:
            return CodedVariable(variable, [name])
        if variable in self._matrix_names:
            return CodedVariable(variable, list(self._matrix_names[variable]))
        if width != FACTOR:
            return CodedVariable(variable, [f"{name}[{column + 1}]" for column in range(width)])

        factor = self._factor_of[variable]
        labels, contrast = self._factors[factor]
        if contrast.max_levels is not None and len(labels) > contrast.max_levels:
            limit = f"{contrast.name} contrasts take at most {contrast.max_levels:,} levels."
            raise DataError(node.span.annotate(f"{limit} Use treatment or sum coding."))
        if contrast.how_many is not None and not by_contrasts:
            message = (
                f"{node.text} needs a column for every level here, which would undo how.many. Keep the intercept and "
                "the other terms that its interactions contain, or leave how.many out."
            )
            raise DataError(node.span.annotate(message))
        names, matrix = code_factor(name, labels, contrast, by_contrasts)
        return CodedVariable(variable, names, factor, matrix, omits_baseline=by_contrasts and matrix is None)


def _split_into_parts(terms: tuple[Term, ...], variables: _Variables, in_full: tuple[int, ...]) -> list[list[Part]]:
    """Each term's parts, provided that they do not make too many columns."""
    formula = variables.formula

    # Compiling is slow for a term with many factors, so first refuse what is sure to be too wide: a term with too
    # many cells, or terms that would be too wide together even if every factor were coded by contrasts.
    fewest_columns = 0
    for term in terms:
        cells = math.prod(variables.count(variable, by_contrasts=False) for variable in term)
        check_width(cells, formula, formula.term_text(term)[:QUOTED_LENGTH])
        fewest_columns += math.prod(variables.count(variable, by_contrasts=True) for variable in term)
    check_width(fewest_columns, formula)

    # The compiler's result is cached, so it is copied before it is changed.
    parts_by_term = list(compile_terms(terms, formula.has_baseline, variables.is_factor))
    for position, term in enumerate(terms):
        if len(term) == 1 and term[0] in in_full:
            parts_by_term[position] = [(PartVariable(term[0], by_contrasts=False),)]

    width = 1 if formula.intercept else 0
    for part in itertools.chain.from_iterable(parts_by_term):
        width += math.prod(variables.count(variable, by_contrasts) for variable, by_contrasts in part)
    check_width(width, formula)
    return parts_by_term


def _column_names(part: Sequence[CodedVariable], term: Term) -> list[str]:
    """The columns run with the formula's first variable fastest, as in R, but each name keeps the term's own order."""
    slowest_first = part[::-1]
    axis_of = {coded.variable: axis for axis, coded in enumerate(slowest_first)}
    as_written = [axis_of[variable] for variable in term if variable in axis_of]
    combinations = itertools.product(*(coded.names for coded in slowest_first))
    return [":".join(combination[axis] for axis in as_written) for combination in combinations]


def _full_indicators(part: Sequence[PartVariable], coded: Sequence[CodedVariable], first_column: int) -> Iterator[Ints]:
    """For each factor that has an indicator for every level, the part's design columns with a row for each level."""
    for axis, member in enumerate(part):
        if coded[axis].factor is not None and not member.by_contrasts:
            columns = numbered_columns(first_column, [len(variable.names) for variable in coded])
            yield np.moveaxis(columns, axis, 0).reshape(columns.shape[axis], -1)


def _shareable_index(names: list[str]) -> pd.Index:
    """pandas builds an index's hash table at the first lookup, without regard to threads. So look a name up now."""
    index = pd.Index(names)
    if names:
        index.get_loc(names[0])
    return index


def _check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Two design columns would both be named {repeated!r}. Rename the column that clashes.")

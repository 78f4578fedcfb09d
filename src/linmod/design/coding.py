"""The design's columns: their names, their terms, and the layout that fills them."""

import itertools
import math
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Ints
from linmod.design.compiler import Contrast, code_factor, compile_terms
from linmod.design.products import FACTOR, VECTOR, Widths, check_width, plan_products, products_of
from linmod.errors import DataError
from linmod.formula.algebra import Term
from linmod.formula.syntax import label_of
from linmod.formula.terms import Formula
from linmod.linalg.layout import IndicatorBlock, Layout

FactorKeys = tuple[tuple[tuple[str, ...], str], ...]
"""Each factor's labels and contrast."""
_MAX_DENSE_CONTRAST = 1000


class Indicators(NamedTuple):
    """Columns of a term in which one factor has an indicator for every level, and so no baseline."""

    term: int
    columns: Ints
    """A row for each level, and a column for each combination with the term's other variables."""


class Coding(NamedTuple):
    layout: Layout
    """Of the design columns, then the constant if it is not the first of them, then the response."""
    names: pd.Index
    term_columns: tuple[range, ...]
    indicators: tuple[Indicators, ...]


@lru_cache(maxsize=64)
def code_design(
    formula: Formula,
    widths: Widths,
    factors: FactorKeys,
    terms: tuple[Term, ...] | None = None,
    in_full: tuple[int, ...] = (),
) -> Coding:
    """Code the formula's terms, or some of them as a model of their own over the same rows.

    The factors `in_full` get a column for every level in their own terms, even though one of those is redundant.
    """
    terms = formula.terms if terms is None else terms
    builder = _Builder(formula, widths, factors)
    for term in terms:
        check_width(math.prod(builder.size(v, False) for v in term), formula, formula.term_text(term)[:80])
    # Each set of factors and numeric variables in a term owns at least one column per combination of its contrasts.
    check_width(sum(math.prod(builder.size(v, True) for v in term) for term in terms), formula)
    compiled = compile_terms(terms, formula.intercept, tuple(width == FACTOR for width in widths))
    compiled = [
        [((term[0], False),)] if len(term) == 1 and term[0] in in_full else parts
        for term, parts in zip(terms, compiled)
    ]
    count = sum(math.prod(builder.size(*variable) for variable in part) for parts in compiled for part in parts)
    check_width(count + formula.intercept, formula)
    if formula.intercept:
        builder.add_plain(0, "Intercept")
    term_columns, indicators = [], []
    for position, (term, parts) in enumerate(zip(terms, compiled)):
        start = len(builder.names)
        for part in parts:
            reduced = dict(sorted(part))
            indicators += [Indicators(position, columns) for columns in builder.indicator_columns(reduced)]
            builder.add_part(reduced, term)
        term_columns.append(range(start, len(builder.names)))
    return Coding(builder.finish(), pd.Index(builder.names), tuple(term_columns), tuple(indicators))


class _Builder:
    def __init__(self, formula: Formula, widths: Widths, factors: FactorKeys) -> None:
        self.names: list[str] = []
        self._formula, self._widths, self._factors = formula, widths, factors
        self._products = plan_products(formula, widths)
        self._slots = {v: slot for slot, v in enumerate(v for v, width in enumerate(widths) if width == FACTOR)}
        self._indicator_width, self._plain, self._indicator_blocks = 0, list[tuple[int, int]](), list[IndicatorBlock]()
        self._recodes: list[Any] = []  # for each run of columns, its matrix, or its width if that is the identity

    def size(self, variable: int, reduced: bool) -> int:
        if variable in self._slots:
            return len(self._factors[self._slots[variable]][0]) - reduced
        return max(1, self._widths[variable])

    def add_plain(self, input_column: int, name: str | None = None) -> None:
        self._plain.append((input_column, self._indicator_width))
        self._recodes.append(1)
        self._indicator_width += 1
        self.names += [name] if name else []

    def indicator_columns(self, reduced: dict[int, bool]) -> list[Ints]:
        """For each factor that the next part codes in full, the columns that the part will have, by level."""
        in_full = [axis for axis, variable in enumerate(reduced) if variable in self._slots and not reduced[variable]]
        if not in_full:
            return []
        shape = [self.size(variable, is_reduced) for variable, is_reduced in reduced.items()]
        columns = len(self.names) + np.arange(math.prod(shape)).reshape(shape, order="F")
        return [np.moveaxis(columns, axis, 0).reshape(shape[axis], -1) for axis in in_full]

    def add_part(self, reduced: dict[int, bool], term: Term) -> None:
        """Columns run with the formula's first variable fastest, as in R; names keep the order written in the term."""
        variables = list(reduced)
        coded = [self._code(variable, is_reduced) for variable, is_reduced in reduced.items()]
        written = [variables[::-1].index(variable) for variable in term if variable in reduced]
        for fields in itertools.product(*(contrast.names for contrast in reversed(coded))):
            self.names.append(":".join(fields[position] for position in written))
        shape = [len(c.names) if c.matrix is None else c.matrix.shape[0] for c in coded]
        columns = self._indicator_width + np.arange(math.prod(shape)).reshape(shape, order="F")
        factor_axes = [axis for axis, variable in enumerate(variables) if variable in self._slots]
        for axis in factor_axes:
            if shape[axis] < self.size(variables[axis], False):
                columns = np.insert(columns, 0, -1, axis=axis)
        columns = columns.transpose([axis for axis in range(len(shape)) if axis not in factor_axes] + factor_axes)
        products, slots = products_of(variables, self._widths), tuple(self._slots[variables[a]] for a in factor_axes)
        for product, targets in zip(products, columns.reshape(len(products), -1)):
            if slots:
                self._indicator_blocks.append(IndicatorBlock(self._products.positions[product], slots, targets))
            else:
                self._plain.append((self._products.positions[product], int(targets[0])))
        self._indicator_width += math.prod(shape)
        if all(contrast.matrix is None for contrast in coded):
            self._recodes.append(math.prod(shape))
        else:
            matrices = [sparse.eye_array(size) if c.matrix is None else c.matrix for c, size in zip(coded, shape)]
            self._recodes.append(reduce(sparse.kron, reversed(matrices)))

    def _code(self, variable: int, reduced: bool) -> Contrast:
        node, width = self._formula.variables[variable], self._widths[variable]
        name = label_of(node)
        if width != FACTOR:
            return Contrast([name] if width == VECTOR else [f"{name}[{part + 1}]" for part in range(width)], None)
        labels, contrast = self._factors[self._slots[variable]]
        if contrast in ("helmert", "poly") and len(labels) > _MAX_DENSE_CONTRAST:
            message = f"{contrast} contrasts take at most {_MAX_DENSE_CONTRAST:,} levels. Use treatment or sum coding."
            raise DataError(node.span.annotate(message))
        return code_factor(name, labels, contrast, reduced)

    def finish(self) -> Layout:
        if len(set(self.names)) < len(self.names):
            repeated = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"Two design columns would both be named {repeated!r}. Rename the column that clashes.")
        if not self._formula.intercept:
            self.add_plain(0)
        self.add_plain(len(self._products.positions))
        recode = None
        if not all(isinstance(block, int) for block in self._recodes):
            blocks = [sparse.eye_array(block) if isinstance(block, int) else block for block in self._recodes]
            recode = sparse.csr_array(sparse.block_diag(blocks))
            recode.eliminate_zeros()
        sizes = tuple(len(labels) for labels, _ in self._factors)
        return Layout(
            self._indicator_width,
            tuple(self._plain),
            tuple(self._indicator_blocks),
            sizes,
            self._products.shiftable,
            recode,
        )

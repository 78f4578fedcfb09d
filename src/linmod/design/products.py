"""The input columns of a design: the products of numeric variables that its terms need.

Factors stay as level codes until a `Layout` places these columns by cell. So `y ~ g*x + x:z` has only four input
columns, however many levels g has: the constant, x, x·z and the response.
"""

import itertools
import math
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.design.variables import Observed
from linmod.errors import DataError
from linmod.formula.terms import Formula
from linmod.linalg.rows import ones

MAX_COLUMNS = 10_000
"""A fit holds square matrices as wide as its design, and at this width each of them takes 800 MB."""
QUOTED_LENGTH = 80
"""How many characters of a formula or term a message quotes, so that a generated formula does not bury the advice."""
CONSTANT_INPUT = 0
"""The constant is always the first input column."""

Widths = tuple[int, ...]
"""For each variable: FACTOR, VECTOR, or the number of columns of a matrix such as `poly(x, 2)`."""
FACTOR = -1
VECTOR = 0


class VariableColumn(NamedTuple):
    """One column of a numeric variable. A vector has only column 0."""

    variable: int
    column: int


Product = tuple[VariableColumn, ...]
"""Columns to multiply together. The empty product is the constant."""


class Products(NamedTuple):
    """Which products are a design's input columns, and in what order."""

    positions: dict[Product, int]
    """The constant, then the products that interact with a factor, then the rest. The response follows them."""
    cell_specific: int
    """How many input columns, from the first, go to design columns that depend on the row's cell."""
    shiftable: tuple[int, ...]
    """The input columns that may be centred for accuracy, because the intercept alone absorbs the shift."""

    @property
    def response_input(self) -> int:
        return len(self.positions)

    def columns(self, observed: Observed) -> list[Floats]:
        """The input columns on these rows. The last is the response less any offset, or zeros for new data."""
        columns = [ones(observed.size)]
        for product in itertools.islice(self.positions, 1, None):
            multiplied = [_column_of(observed.variables[variable], column) for variable, column in product]
            columns.append(reduce(np.multiply, multiplied))
        if observed.response is None:
            columns.append(np.zeros(observed.size))
        elif observed.offset is None:
            columns.append(observed.response)
        else:
            columns.append(observed.response - observed.offset)
        return columns

    def rates(self, observed: Observed, variable_rates: Mapping[int, Floats]) -> list[Floats]:
        """The derivatives of `columns` by the product rule, given those of the variables that change."""
        zeros = np.broadcast_to(0.0, observed.size)
        columns: list[Floats] = []
        for product in self.positions:
            total = zeros
            for changing in product:
                if changing.variable not in variable_rates:
                    continue
                rate = _column_of(variable_rates[changing.variable], changing.column)
                for other in product:
                    if other != changing:
                        rate = rate * _column_of(observed.variables[other.variable], other.column)
                total = total + rate
            columns.append(total)
        return [*columns, zeros]


def _column_of(values: Floats, column: int) -> Floats:
    return values if values.ndim == 1 else values[:, column]


def column_count(width: int) -> int:
    """How many columns a variable of this width brings to a product. A factor, like a vector, counts as one."""
    return max(1, width)


def factor_variables(widths: Widths) -> list[int]:
    """The positions of the factors among the formula's variables."""
    return [variable for variable, width in enumerate(widths) if width == FACTOR]


def products_of(variables: list[int], widths: Widths) -> list[Product]:
    """All products of one column from each numeric variable, the last variable varying fastest."""
    choices = [
        [VariableColumn(variable, column) for column in range(column_count(widths[variable]))]
        for variable in sorted(variables)
        if widths[variable] != FACTOR
    ]
    return list(itertools.product(*choices))


@lru_cache(maxsize=128)
def plan_products(formula: Formula, widths: Widths) -> Products:
    """Choose the input columns. They do not depend on the factors' levels, so the first pass can form them."""
    product_counts = (math.prod(column_count(widths[variable]) for variable in term) for term in formula.terms)
    check_width(sum(product_counts), formula)

    cell_specific: list[Product] = [()]
    common: list[Product] = []
    for term in formula.terms:
        if any(widths[variable] == FACTOR for variable in term):
            cell_specific += products_of(list(term), widths)
        else:
            common += products_of(list(term), widths)
    positions = {product: position for position, product in enumerate(dict.fromkeys(cell_specific + common))}

    cell_specific_count = len(set(cell_specific))
    response_input = len(positions)
    shiftable = range(cell_specific_count, response_input + 1) if formula.intercept else ()
    return Products(positions, cell_specific_count, tuple(shiftable))


def check_width(count: int, formula: Formula, culprit: str = "") -> None:
    """Refuse too many columns. The message blames the culprit if there is one, and otherwise the whole formula."""
    if count > MAX_COLUMNS:
        blamed = culprit or formula.text[:QUOTED_LENGTH]
        raise DataError(
            f"{blamed} needs at least {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If its coefficients are of no interest, absorb it after a '|', as in 'y ~ x | firm', which has no limit. "
            "Otherwise drop high-order interactions, or use a numeric column as a number."
        )

"""The numeric columns that a formula's terms multiply together: the source columns of its rows."""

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
FACTOR, VECTOR = -1, 0
Widths = tuple[int, ...]
"""For each variable: FACTOR, VECTOR, or its number of columns."""
Product = tuple[tuple[int, int], ...]
"""Pairs of a variable and one of its columns. The empty product is the constant."""


class Products(NamedTuple):
    positions: dict[Product, int]
    """The constant, then the products that interact with a factor, then the rest. The response follows them."""
    cell_specific: int
    shiftable: tuple[int, ...]

    def columns(self, observed: Observed) -> list[Floats]:
        values, columns = observed.variables, [ones(observed.size)]
        for product in itertools.islice(self.positions, 1, None):
            parts = [values[v] if values[v].ndim == 1 else values[v][:, part] for v, part in product]
            columns.append(parts[0] if len(parts) == 1 else reduce(np.multiply, parts))
        response = np.zeros(observed.size) if observed.response is None else observed.response
        is_offset = observed.offset is not None and observed.response is not None
        return [*columns, response - np.asarray(observed.offset) if is_offset else response]

    def rates(self, observed: Observed, variable_rates: Mapping[int, Floats]) -> list[Floats]:
        """The derivatives of `columns` by the product rule, given those of the variables that move."""

        def part_of(values: Floats, part: int) -> Floats:
            return values if values.ndim == 1 else values[:, part]

        zeros, columns = np.broadcast_to(0.0, observed.size), []
        for product in self.positions:
            total = zeros
            for moving, moving_part in product:
                if moving in variable_rates:
                    others = (part_of(observed.variables[v], part) for v, part in product if v != moving)
                    total = total + reduce(np.multiply, others, part_of(variable_rates[moving], moving_part))
            columns.append(total)
        return [*columns, zeros]


def products_of(variables: list[int], widths: Widths) -> list[Product]:
    """All products of one column from each numeric variable, the last variable varying fastest."""
    choices = [[(v, part) for part in range(max(1, widths[v]))] for v in sorted(variables) if widths[v] != FACTOR]
    return list(itertools.product(*choices))


@lru_cache(maxsize=128)
def plan_products(formula: Formula, widths: Widths) -> Products:
    check_width(sum(math.prod(max(1, widths[v]) for v in term) for term in formula.terms), formula)
    cell_specific: dict[Product, None] = {(): None}
    plain: dict[Product, None] = {}
    for term in formula.terms:
        has_factor = any(widths[variable] == FACTOR for variable in term)
        (cell_specific if has_factor else plain).update(dict.fromkeys(products_of(list(term), widths)))
    positions: dict[Product, int] = {product: position for position, product in enumerate(cell_specific | plain)}
    shiftable = range(len(cell_specific), len(positions) + 1) if formula.intercept else ()
    return Products(positions, len(cell_specific), tuple(shiftable))


def check_width(count: int, formula: Formula, culprit: str = "") -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{culprit or formula.text[:80]} needs at least {count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Merge rare levels, drop high-order interactions, or use a numeric column as a number."
        )

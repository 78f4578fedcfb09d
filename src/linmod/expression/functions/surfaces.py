"""Polynomials in several variables, `poly(x, z, degree=2)`: products of each variable's own, as in R's polym."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from linmod.arrays import Floats
from linmod.errors import FormulaError
from linmod.expression.functions.elementary import times
from linmod.expression.functions.record import Arguments, Function, Rates

_MAX_PRODUCTS = 10_000
"""No design may be wider than this, so more products are refused before they are computed."""


def product_degrees(variable_count: int, degree: int) -> list[tuple[int, ...]]:
    """Each column's degree in each variable. They total 1 to `degree`, and the first variable's changes fastest."""
    if math.comb(variable_count + degree, degree) - 1 > _MAX_PRODUCTS:
        raise FormulaError(f"This polynomial has over {_MAX_PRODUCTS:,} columns. Lower the degree.")
    combinations: list[tuple[int, ...]] = [()]
    for _ in range(variable_count):
        combinations = [(*rest, own) for own in range(degree + 1) for rest in combinations if sum(rest) + own <= degree]
    return combinations[1:]


def _multiplied_columns(bases: Sequence[Floats]) -> Iterator[dict[int, int]]:
    """For each product, the column that it takes from each basis that is part of it."""
    for degrees in product_degrees(len(bases), bases[0].shape[1]):
        yield {variable: degree - 1 for variable, degree in enumerate(degrees) if degree}


def _product(bases: Sequence[Floats], columns: dict[int, int], without: int | None = None) -> Floats:
    product = np.ones(len(bases[0]))
    for variable, column in columns.items():
        if variable != without:
            product *= bases[variable][:, column]
    return product


def _surface(*bases: Floats) -> Floats:
    return np.array([_product(bases, columns) for columns in _multiplied_columns(bases)]).T


def _surface_derivative(arguments: Arguments, rates: Rates) -> Floats:
    """The product rule."""
    bases = list(arguments.values())
    slopes = []
    for columns in _multiplied_columns(bases):
        slope = np.zeros(len(bases[0]))
        for variable, column in columns.items():
            if str(variable) in rates:
                slope += times(np.asarray(rates[str(variable)])[:, column], _product(bases, columns, variable))
        slopes.append(slope)
    return np.array(slopes).T


SURFACE = Function(_surface, _surface_derivative)

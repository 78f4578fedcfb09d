"""The effects of a two-level factorial, whatever the coding of the model that was fitted to it.

A term's contrast is the product of its variables, each coded −1 and 1. Its effect is twice that contrast's coefficient:
for a main effect, the mean at the high level less the mean at the low one.
"""

from collections.abc import Mapping
from itertools import combinations
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.design.products import VECTOR, factor_variables
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.formula.algebra import Term
from linmod.linalg.triangle import norms
from linmod.sample.batch import Batch

_NEGLIGIBLE = 1e-6
"""Contrasts are made of ±1, so a share this small of one, or of its range, is rounding error, even in float32."""


class FactorialEffects(NamedTuple):
    """The effects that can be estimated, and the terms that have none."""

    labels: list[str]
    effects: Floats
    is_orthogonal: bool
    """Whether the effects are uncorrelated and equally precise."""
    aliased: list[str]
    """The two-level terms whose contrasts are those of blocks or of earlier terms."""
    others: list[str]
    """The terms, such as blocks and covariates, that are adjusted for but are not of two levels."""


def factorial_effects(fit: Fit) -> FactorialEffects:
    design, qr = fit.design, fit.qr
    formula = design.formula
    ends = _two_level_variables(fit)
    labels = dict(zip(formula.terms, formula.term_labels))
    terms = [term for term in formula.terms if term and set(term) <= ends.keys()]
    others = [term for term in formula.terms if term and term not in terms]
    for term in others:
        if not ends.keys().isdisjoint(term):
            raise LinmodError(
                f"plot_effects() is for two-level factorials, but {labels[term]} has a variable with more than two "
                "levels. Leave that term out, or use anova()."
            )
    if not terms:
        raise LinmodError("plot_effects() is for two-level factorials, and this model has no such term. Use anova().")

    contrasts, lengths = _contrasts(fit, terms, ends)
    for term, is_spanned in zip(terms, norms(contrasts) >= (1 - _NEGLIGIBLE) * lengths):
        # Absorbed effects take a part of the contrast with them, so its length proves nothing, and the formula decides.
        if not is_spanned and not (formula.absorbed and _has_margins(term, terms)):
            raise LinmodError(_not_factorial(labels[term]))
    adjusted_for = [qr.roles.constant] if qr.spans_constant and not formula.absorbed else []
    for term, own in zip(formula.terms, design.coding.term_columns):
        if term in others:
            adjusted_for += own
    columns = np.hstack([qr.coordinates[:, adjusted_for], contrasts])
    basis, kept = _gram_schmidt(columns, np.append(qr.column_norms[adjusted_for], lengths))
    if len(kept) < qr.rank:
        raise LinmodError(_not_factorial("a nested term"))

    estimated = [place - len(adjusted_for) for place in kept if place >= len(adjusted_for)]
    # The last rows of the inverse triangle turn the response's coordinates into the contrasts' coefficients.
    directions = solve_triangular(basis.T @ columns[:, kept], basis.T)[len(kept) - len(estimated) :]
    covariance = directions @ directions.T
    variance = covariance.diagonal().max(initial=0)
    is_orthogonal = np.allclose(covariance, variance * np.eye(len(estimated)), 0, _NEGLIGIBLE * variance)
    return FactorialEffects(
        [labels[terms[place]] for place in estimated],
        2 * directions @ fit.solution.shifted_effects,
        is_orthogonal,
        [labels[term] for place, term in enumerate(terms) if place not in estimated],
        [labels[term] for term in others],
    )


def _not_factorial(what: str) -> str:
    return (
        f"The model does not fit {what} as a factorial effect, since the intercept or a term within it is missing. "
        "Cross the factors with *, as in y ~ A*B*C."
    )


def _has_margins(term: Term, terms: list[Term]) -> bool:
    present = [set(other) for other in terms]
    return len(term) == 1 or all(set(margin) in present for margin in combinations(term, len(term) - 1))


def _variable_values(design: Design, batch: Batch) -> dict[int, Floats]:
    """Each factor's level codes and each number's values, by the variable's position in the formula."""
    codes = zip(factor_variables(design.widths), design.rows(batch.observed).codes)
    values = {variable: own.astype(float) for variable, own in codes}
    for variable, width in enumerate(design.widths):
        if width == VECTOR:
            values[variable] = np.asarray(batch.observed.variables[variable], float)
    return values


def _two_level_variables(fit: Fit) -> dict[int, tuple[float, float]]:
    """The low and high value of each variable that has two. A number may also have centre points, halfway between."""
    design = fit.design

    def distinct(batch: Batch) -> dict[int, Floats]:
        # A fourth value is enough to rule a variable out.
        return {variable: np.unique(own)[:4] for variable, own in _variable_values(design, batch).items()}

    def merge(first: dict[int, Floats], second: dict[int, Floats]) -> dict[int, Floats]:
        return {variable: np.union1d(own, second[variable])[:4] for variable, own in first.items()}

    ends = {}
    with_centre_points = []  # the columns that each such number reads
    for variable, values in sorted(fit.sample.unprojected().reduce(distinct, merge).items()):
        low, high = values[0], values[-1]
        has_centre = len(values) == 3 and abs(values[1] - (low + high) / 2) <= _NEGLIGIBLE * (high - low)
        reads = design.env.columns_in(design.formula.variables[variable])
        if reads in with_centre_points:
            # I(A^2) beside A has two values if there are centre points, but it measures curvature and is no factor.
            continue
        if has_centre and not design.is_factor[variable]:
            with_centre_points.append(reads)
            ends[variable] = low, high
        elif len(values) == 2:
            ends[variable] = low, high
    return ends


class _Contrasts(NamedTuple):
    """The terms' weighted contrasts, as the fit's factorisation sees them."""

    coordinates: Floats
    """Qᵀ times each, as a column. That is as long as the contrast only if the model's columns span it."""
    lengths: Floats


def _contrasts(fit: Fit, terms: list[Term], ends: Mapping[int, tuple[float, float]]) -> _Contrasts:
    design, least_squares = fit.design, fit.least_squares

    def sums(batch: Batch) -> Floats:
        values = _variable_values(design, batch)
        coded = {variable: (2 * values[variable] - low - high) / (high - low) for variable, (low, high) in ends.items()}
        total = np.zeros((least_squares.qr.rank + 1, len(terms)))
        start = 0
        for rows in batch.rows.blocks(least_squares.layout.width):
            part = slice(start, start + len(rows))
            contrasts = rows.weigh(np.array([np.prod([coded[v][part] for v in term], axis=0) for term in terms]).T)
            total[:-1] += least_squares.q_rows(rows).T @ contrasts
            total[-1] += np.square(contrasts).sum(axis=0)
            start = part.stop
        return total

    total = fit.sample.reduce(sums, add)
    return _Contrasts(total[:-1], np.sqrt(total[-1]))


class _Basis(NamedTuple):
    """An orthonormal basis of some columns."""

    vectors: Floats
    kept: list[int]
    """The columns that are no combination of earlier ones."""


def _gram_schmidt(columns: Floats, sizes: Floats) -> _Basis:
    basis = np.zeros((len(columns), len(columns)), order="F")
    kept: list[int] = []
    for place, column in enumerate(columns.T):
        earlier = basis[:, : len(kept)]
        for _ in range(2):  # the second time removes the rounding error of the first
            column = column - earlier @ (column @ earlier)
        length = np.linalg.norm(column)
        if length > _NEGLIGIBLE * sizes[place]:
            basis[:, len(kept)] = column / length
            kept.append(place)
    return _Basis(basis[:, : len(kept)], kept)

"""Tests for heteroskedasticity: n·R² from regressing the squared residuals on something."""

import numpy as np

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, testable
from linmod.fit import Batch, Fit, Sample, linear_predictor
from linmod.inference.inference import Fitted
from linmod.inference.result import TestResult
from linmod.inference.rowwise import scaled_residuals
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder, norms

_NULL = "the errors have constant variance"
_MOST_WHITE_COLUMNS = 400


def breusch_pagan(model: Fitted) -> TestResult:
    """Koenker's studentized Breusch-Pagan test, on a constant and the model's columns."""
    fit = testable(model).fit
    return _n_r_squared("Breusch-Pagan test", fit, _regress_squares(fit, []), "Koenker's studentized form.")


def white(model: Fitted, special: bool = False) -> TestResult:
    """White's test, on the columns and their products; or its special form, on the fitted value and its square."""
    fit = testable(model).fit
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma
    columns = solution.kept[int(solution.has_intercept) :].tolist()
    count = len(columns) * (len(columns) + 1) // 2
    if not special and count + solution.rank < min(_MOST_WHITE_COLUMNS, fit.nobs):
        pairs = [(first, second) for first in columns for second in columns if first <= second]
        return _n_r_squared("White test", fit, _regress_squares(fit, pairs), "With squares and cross products.")
    means, spreads = fit.column_moments()

    def triangle(rows: Rows) -> Triangle:
        fitted = (linear_predictor(layout, solution, rows) - means[-1]) / spreads[-1]
        squares = np.square(scaled_residuals(layout, solution, rows, sigma))
        return reduce_rows(identity_layout(4), Rows([rows.columns[0], fitted, fitted * fitted, squares]))

    method = "Special form, on the fitted value and its square."
    if not special:
        method += " The cross products would be too many."
    return _n_r_squared("White test", fit, solve(fit.sample.reduce_rows(triangle, Triangle.merge), 3), method)


def _with_products(fit: Fit, pairs: list[tuple[int, int]]) -> Sample:
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma

    def transform(batch: Batch) -> Rows:
        rows = batch.rows
        squares = np.square(scaled_residuals(layout, solution, rows, sigma))
        columns = layout.matrix(rows, solution.shift).T if pairs else np.zeros(0)
        return Rows([*rows.columns[:-1], squares, *(columns[i] * columns[j] for i, j in pairs)], rows.codes)

    return augmented(fit, len(pairs), transform)


def _regress_squares(fit: Fit, pairs: list[tuple[int, int]]) -> Solution:
    """The squared residuals on a constant, the model's columns, and the products of these pairs of them."""
    solution, triangle = fit.solution, _with_products(fit, pairs).triangle()
    width, rounding = len(triangle.shift), _rounding_with_products(fit, pairs, triangle)
    if solution.has_intercept:
        return solve(triangle, width - 1, aliased=solution.aliased, rounding=rounding)
    order = [width - 2, *range(width - 2), width - 1]
    triangle = Triangle(householder(triangle.factor[:, order]), triangle.shift)
    return solve(
        triangle, width - 1, aliased=solution.aliased + 1, rounding=None if rounding is None else rounding[:, order]
    )


def _rounding_with_products(fit: Fit, pairs: list[tuple[int, int]], triangle: Triangle) -> Floats | None:
    """`Solution.rounding` for that regression. A product has the relative errors of both its columns."""
    solution = fit.solution
    if solution.rounding is None:
        return None
    errors, sizes = norms(solution.rounding), solution.column_norms
    relative = np.array([errors[i] / sizes[i] + errors[j] / sizes[j] for i, j in pairs])
    products = solution.count + np.arange(len(pairs))
    added = np.zeros((len(pairs), len(triangle.shift)))
    added[np.arange(len(pairs)), products] = relative * norms(triangle.factor)[products]
    # The regression is unweighted, so the errors in the model's own columns lose the scale of the weights.
    own = solution.rounding * (np.sqrt(fit.nobs) / sizes[solution.constant_column])
    return np.vstack([np.insert(own, [solution.count] * len(pairs), 0, axis=1), added])


def _n_r_squared(name: str, fit: Fit, auxiliary: Solution, method: str) -> TestResult:
    explained = float(np.square(auxiliary.effects[1:]).sum())
    total = explained + auxiliary.residual_norm**2
    if total < 1e-20 * fit.nobs:
        raise NotApplicableError(f"All residuals are of one size, so the {name} has no variation to explain.")
    statistic = fit.nobs * explained / total
    return chi_squared_test(name, _NULL, statistic, auxiliary.rank - 1, method)

"""Tests for heteroskedasticity: n·R² from regressing the squared residuals on something."""

import numpy as np

from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, testable
from linmod.fit import Batch, Fit, Sample, linear_predictor
from linmod.inference.inference import Fitted
from linmod.inference.result import TestResult
from linmod.inference.rowwise import scaled_residuals
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import solve
from linmod.linalg.triangle import Triangle, householder

_NULL = "the errors have constant variance"
_MOST_WHITE_COLUMNS = 400


def breusch_pagan(model: Fitted) -> TestResult:
    """Koenker's studentized Breusch-Pagan test, on a constant and the model's columns."""
    fit = testable(model).fit
    return _n_r_squared("Breusch-Pagan test", fit, _with_products(fit, []).triangle(), "Koenker's studentized form.")


def white(model: Fitted, special: bool = False) -> TestResult:
    """White's test, on the columns and their products; or its special form, on the fitted value and its square."""
    fit = testable(model).fit
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma
    columns = solution.kept[int(solution.has_intercept) :].tolist()
    count = len(columns) * (len(columns) + 1) // 2
    if not special and count + solution.rank < min(_MOST_WHITE_COLUMNS, fit.nobs):
        pairs = [(first, second) for first in columns for second in columns if first <= second]
        return _n_r_squared(
            "White test", fit, _with_products(fit, pairs).triangle(), "With squares and cross products."
        )
    means, spreads = fit.column_moments()

    def triangle(rows: Rows) -> Triangle:
        fitted = (linear_predictor(layout, solution, rows) - means[-1]) / spreads[-1]
        squares = np.square(scaled_residuals(layout, solution, rows, sigma))
        return reduce_rows(identity_layout(4), Rows([rows.columns[0], fitted, fitted * fitted, squares]))

    method = "Special form, on the fitted value and its square." + " The cross products would be too many." * (
        not special
    )
    return _n_r_squared("White test", fit, fit.sample.reduce_rows(triangle, Triangle.merge), method, has_intercept=True)


def _with_products(fit: Fit, pairs: list[tuple[int, int]]) -> Sample:
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma

    def transform(batch: Batch) -> Rows:
        rows = batch.rows
        squares = np.square(scaled_residuals(layout, solution, rows, sigma))
        columns = layout.matrix(rows, solution.shift).T if pairs else np.zeros(0)
        return Rows([*rows.columns[:-1], squares, *(columns[i] * columns[j] for i, j in pairs)], rows.codes)

    return augmented(fit, len(pairs), transform)


def _n_r_squared(name: str, fit: Fit, triangle: Triangle, method: str, has_intercept: bool = False) -> TestResult:
    width = len(triangle.shift)
    if not (has_intercept or fit.solution.has_intercept):
        triangle = Triangle(householder(triangle.factor[:, [width - 2, *range(width - 2), width - 1]]), triangle.shift)
    auxiliary = solve(triangle, width - 1)
    explained = float(np.square(auxiliary.effects[1:]).sum())
    total = explained + auxiliary.residual_norm**2
    if total < 1e-20 * fit.nobs:
        raise NotApplicableError(f"All residuals are of one size, so the {name} has no variation to explain.")
    statistic = fit.nobs * explained / total
    return chi_squared_test(name, _NULL, statistic, auxiliary.rank - 1, method)

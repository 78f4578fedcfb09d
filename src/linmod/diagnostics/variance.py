"""Tests for heteroskedasticity: n·R² from regressing the squared residuals on something."""

import numpy as np

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, testable
from linmod.fit.result import Fit
from linmod.inference.inference import Fitted
from linmod.inference.result import TestResult
from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder, norms
from linmod.sample.sample import Batch, Sample

_NULL = "the errors have constant variance"
_MOST_WHITE_COLUMNS = 400


def breusch_pagan(model: Fitted) -> TestResult:
    """Koenker's studentized Breusch-Pagan test, on a constant and the model's columns."""
    fit = testable(model).fit
    return _n_r_squared("Breusch-Pagan test", fit, _regress_squares(fit, []), "Koenker's studentized form.")


def white(model: Fitted, special: bool = False) -> TestResult:
    """White's test, on the columns and their products; or its special form, on the fitted value and its square."""
    fit = testable(model).fit
    least_squares = fit.least_squares
    columns = fit.qr.kept[int(fit.qr.roles.has_intercept) :].tolist()
    count = len(columns) * (len(columns) + 1) // 2
    if not special and count + fit.qr.rank < min(_MOST_WHITE_COLUMNS, fit.nobs):
        pairs = [(first, second) for first in columns for second in columns if first <= second]
        return _n_r_squared("White test", fit, _regress_squares(fit, pairs), "With squares and cross products.")
    centre, scale = (moment[fit.solution.column] for moment in fit.column_moments())

    def triangle(rows: Rows) -> Triangle:
        fitted = (least_squares.fitted(rows) - centre) / scale
        squares = np.square(least_squares.scaled_residuals(rows))
        return reduce_rows(identity_layout(4), Rows([rows.constant, fitted, fitted * fitted, squares]))

    method = "Special form, on the fitted value and its square."
    if not special:
        method += " The cross products would be too many."
    qr = factorise(fit.sample.reduce_rows(triangle, Triangle.merge), ColumnRoles(3, has_intercept=True))
    return _n_r_squared("White test", fit, solve(qr), method)


def _with_products(fit: Fit, pairs: list[tuple[int, int]]) -> Sample:
    least_squares = fit.least_squares

    def make_rows(batch: Batch) -> Rows:
        rows = batch.rows
        squares = np.square(least_squares.scaled_residuals(rows))
        columns = least_squares.layout.matrix(rows, least_squares.qr.shift).T if pairs else np.zeros(0)
        return rows.with_response(squares).with_inputs(columns[i] * columns[j] for i, j in pairs).reweighted(None)

    return augmented(fit, len(pairs), make_rows)


def _regress_squares(fit: Fit, pairs: list[tuple[int, int]]) -> Solution:
    """The squared residuals on a constant, the model's columns, and the products of these pairs of them."""
    triangle = _with_products(fit, pairs).triangle()
    aliased, rounding = fit.qr.aliased, _rounding_with_products(fit, pairs, triangle)
    roles = fit.qr.roles.with_design_width(fit.qr.roles.design_width + len(pairs))
    if not roles.has_intercept:
        # This regression always has an intercept, so the constant moves from behind the design to its front.
        order = [roles.constant, *range(roles.design_width), roles.first_response]
        triangle = Triangle(householder(triangle.factor[:, order]), triangle.shift)
        aliased, rounding = aliased + 1, None if rounding is None else rounding[:, order]
        roles = ColumnRoles(roles.design_width + 1, has_intercept=True)
    return solve(factorise(triangle, roles, aliased=aliased, rounding=rounding))


def _rounding_with_products(fit: Fit, pairs: list[tuple[int, int]], triangle: Triangle) -> Floats | None:
    """`Factorisation.rounding` for that regression. A product has the relative errors of both its columns."""
    solution = fit.solution
    if solution.qr.rounding is None:
        return None
    errors, sizes = norms(solution.qr.rounding), solution.qr.column_norms
    relative = np.array([errors[i] / sizes[i] + errors[j] / sizes[j] for i, j in pairs])
    products = solution.qr.roles.design_width + np.arange(len(pairs))
    added = np.zeros((len(pairs), len(triangle.shift)))
    added[np.arange(len(pairs)), products] = relative * norms(triangle.factor)[products]
    # The regression is unweighted, so the errors in the model's own columns lose the scale of the weights.
    own = solution.qr.rounding * (np.sqrt(fit.nobs) / sizes[solution.qr.roles.constant])
    return np.vstack([np.insert(own, [solution.qr.roles.design_width] * len(pairs), 0, axis=1), added])


def _n_r_squared(name: str, fit: Fit, auxiliary: Solution, method: str) -> TestResult:
    explained = float(np.square(auxiliary.effects[1:]).sum())
    total = explained + auxiliary.residual_norm**2
    if total < 1e-20 * fit.nobs:
        raise NotApplicableError(f"All residuals are of one size, so the {name} has no variation to explain.")
    statistic = fit.nobs * explained / total
    return chi_squared_test(name, _NULL, statistic, auxiliary.qr.rank - 1, method)

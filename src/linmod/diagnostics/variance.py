"""Tests for heteroskedasticity: n·R² from regressing the squared residuals on something."""

from itertools import combinations_with_replacement

import numpy as np

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, chi_squared_test, testable
from linmod.fit.result import Fit
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder, norms
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

_NULL = "the errors have constant variance"
_MOST_WHITE_COLUMNS = 400
"""The products grow as the square of the model's width, and the cost of their regression as the square of that."""
_NO_VARIATION = 1e-20
"""The squared residuals are scaled to average about 1, so a variance this small among them is rounding error."""


def breusch_pagan(model: FittedModel) -> TestResult:
    """Koenker's studentized Breusch-Pagan test: n·R² of the squared residuals on a constant and the model's columns."""
    fit = testable(model).fit
    return _n_r_squared("Breusch-Pagan test", fit, _regress_squares(fit, []), "Koenker's studentized form.")


def white(model: FittedModel, special: bool = False) -> TestResult:
    """White's test of constant variance: n·R² of the squared residuals on the columns, their squares and products.

    special: regress on the fitted value and its square instead. This form is also used where the products would bring
        the regression to 400 columns, or to as many columns as there are rows.
    """
    fit = testable(model).fit
    method = "Special form, on the fitted value and its square."
    if not special:
        columns = fit.qr.kept[int(fit.qr.roles.has_intercept) :].tolist()
        product_count = len(columns) * (len(columns) + 1) // 2
        if product_count + fit.qr.rank < min(_MOST_WHITE_COLUMNS, fit.nobs):
            pairs = list(combinations_with_replacement(columns, 2))
            return _n_r_squared("White test", fit, _regress_squares(fit, pairs), "With squares and cross products.")
        method += " The cross products would be too many."
    return _n_r_squared("White test", fit, _regress_squares_on_fitted(fit), method)


def _regress_squares_on_fitted(fit: Fit) -> Solution:
    """The squared residuals on a constant, the fitted value and its square."""
    least_squares = fit.least_squares
    # Standardising the fitted value leaves R² as it is, and keeps the value and its square from being collinear.
    means, deviations = fit.column_moments()
    centre = means[fit.solution.column]
    scale = deviations[fit.solution.column]

    def triangle(rows: Rows) -> Triangle:
        fitted = (least_squares.fitted(rows) - centre) / scale
        squares = np.square(least_squares.scaled_residuals(rows))
        return reduce_rows(identity_layout(4), Rows([rows.constant, fitted, fitted * fitted, squares]))

    qr = factorise(fit.sample.over_rows(triangle, Triangle.merge), ColumnRoles(3, has_intercept=True))
    return solve(qr)


def _with_products(fit: Fit, pairs: list[tuple[int, int]]) -> Sample:
    """The unweighted sample whose response is the squared residual, with the products of these pairs of columns."""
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
    aliased = fit.qr.aliased
    rounding = _rounding_with_products(fit, pairs, triangle)
    roles = fit.qr.roles.with_design_width(fit.qr.roles.design_width + len(pairs))
    if not roles.has_intercept:
        # This regression always has an intercept, so the constant moves from behind the design to its front.
        order = [roles.constant, *range(roles.design_width), roles.first_response]
        triangle = Triangle(householder(triangle.factor[:, order]), triangle.shift)
        aliased = aliased + 1
        if rounding is not None:
            rounding = rounding[:, order]
        roles = ColumnRoles(roles.design_width + 1, has_intercept=True)
    return solve(factorise(triangle, roles, aliased=aliased, rounding=rounding))


def _rounding_with_products(fit: Fit, pairs: list[tuple[int, int]], triangle: Triangle) -> Floats | None:
    """`Factorisation.rounding` for that regression. A product has the relative errors of both its columns."""
    qr = fit.qr
    if qr.rounding is None:
        return None
    errors = norms(qr.rounding)
    sizes = qr.column_norms
    relative = np.array([errors[i] / sizes[i] + errors[j] / sizes[j] for i, j in pairs])
    products = qr.roles.design_width + np.arange(len(pairs))
    added = np.zeros((len(pairs), len(triangle.shift)))
    added[np.arange(len(pairs)), products] = relative * norms(triangle.factor)[products]
    # The regression is unweighted, so the errors in the model's own columns lose the scale of the weights.
    own = qr.rounding * (np.sqrt(fit.nobs) / sizes[qr.roles.constant])
    return np.vstack([np.insert(own, [qr.roles.design_width] * len(pairs), 0, axis=1), added])


def _n_r_squared(name: str, fit: Fit, auxiliary: Solution, method: str) -> TestResult:
    explained = float(np.square(auxiliary.effects[1:]).sum())
    total = explained + auxiliary.residual_norm**2
    if total < _NO_VARIATION * fit.nobs:
        raise NotApplicableError(f"All residuals are of one size, so the {name} has no variation to explain.")
    statistic = fit.nobs * explained / total
    return chi_squared_test(name, _NULL, statistic, auxiliary.qr.rank - 1, method)

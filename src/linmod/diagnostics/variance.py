"""Tests for heteroskedasticity: n·R² from regressing the squared residuals on something."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import (
    NotApplicableError,
    augmented,
    centred_columns,
    chi_squared_test,
    full_fitted,
    refuse_sampling_weights,
    testable,
    with_rounding,
)
from linmod.diagnostics.products import distinct_products
from linmod.fit.absorbing import absorb_auxiliary
from linmod.fit.result import Fit
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.layout import identity_layout
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, householder, norms
from linmod.sample.absorbed import Absorbed
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

_NULL = "the errors have constant variance"
_MOST_WHITE_COLUMNS = 400
"""The products grow as the square of the model's width, and the cost of their regression as the square of that."""
_NO_VARIATION = 1e-20
"""The squared residuals are scaled to average about 1, so a variance this small among them is rounding error."""
ABSORBED_CAUTION = "The absorbed effects are among the regressors, so with few rows to a level this rejects too often."


class _Explained(NamedTuple):
    """What a regression of the squared residuals explains of their sum of squares about the mean."""

    sum_sq: float
    total: float
    df: int

    @classmethod
    def of(cls, solution: Solution) -> "_Explained":
        """For a regression whose first column is the intercept."""
        explained = float(np.square(solution.effects[1:]).sum())
        return cls(explained, explained + solution.residual_norm**2, solution.qr.rank - 1)


def breusch_pagan(model: FittedModel) -> TestResult:
    """Koenker's studentized Breusch-Pagan test: n·R² of the squared residuals on a constant and the model's columns.

    Any absorbed effects are among those columns.
    """
    fit = testable(model).fit
    refuse_sampling_weights(fit, "Breusch-Pagan test")
    method = "Koenker's studentized form."
    if fit.sample.absorbed is None:
        return _n_r_squared("Breusch-Pagan test", fit, _regress_squares(fit, []), method)
    explained = _regress_squares_with_effects(fit, fit.sample.absorbed, [])
    return _n_r_squared("Breusch-Pagan test", fit, explained, f"{method} {ABSORBED_CAUTION}")


def white(model: FittedModel, special: bool = False) -> TestResult:
    """White's test of constant variance: n·R² of the squared residuals on the columns, their squares and products.

    special: regress on the fitted value and its square instead. This form is also used where the products would bring
        the regression to 400 columns, or to as many columns as there are rows.
    """
    fit = testable(model).fit
    refuse_sampling_weights(fit, "White test")
    method = "Special form, on the fitted value and its square."
    if not special:
        parameters = fit.nobs - fit.df_resid
        varying = parameters - int(fit.qr.roles.has_intercept or fit.sample.absorbed is not None)
        if varying * (varying + 1) // 2 + parameters < min(_MOST_WHITE_COLUMNS, fit.nobs):
            return _white_with_products(fit)
        method += " The cross products would be too many."
    return _n_r_squared("White test", fit, _regress_squares_on_fitted(fit), method)


def _white_with_products(fit: Fit) -> TestResult:
    method = "With squares and cross products."
    absorbed = fit.sample.absorbed
    columns = fit.qr.kept[int(fit.qr.roles.has_intercept) :].tolist()
    if absorbed is None:
        pairs = distinct_products(fit.sample.layout, columns)
        return _n_r_squared("White test", fit, _regress_squares(fit, pairs), method)
    # The levels are few here, so their indicators can be formed. They are numbered after the design's columns.
    term_of = [term for term, levels in enumerate(absorbed.levels) for _ in levels.keys]
    width = fit.qr.roles.design_width
    columns += range(width, width + len(term_of))
    # A product of two indicators of one term is zero, or is one of them.
    pairs = [
        (i, j)
        for i, j in combinations_with_replacement(columns, 2)
        if i < width or term_of[i - width] != term_of[j - width]
    ]
    explained = _regress_squares_with_effects(fit, absorbed, pairs)
    return _n_r_squared("White test", fit, explained, f"{method} {ABSORBED_CAUTION}")


def _squares_as_response(least_squares: LeastSquares, rows: Rows) -> Rows:
    """The rows with the squared residual as their response. They lose their weights, unless those are frequencies."""
    squares = np.square(least_squares.observation_residuals(rows))
    return rows.with_response(squares).reweighted(least_squares.frequencies(rows))


def _regress_squares_on_fitted(fit: Fit) -> _Explained:
    """The squared residuals on a constant, the fitted value and its square."""
    least_squares = fit.least_squares
    # Standardising the fitted value leaves R² as it is, and keeps the value and its square from being collinear.
    means, deviations = fit.column_moments()
    centre = means[fit.solution.column]
    scale = deviations[fit.solution.column]

    def triangle(batch: Batch) -> Triangle:
        fitted = full_fitted(least_squares, batch, centre) / scale
        rows = _squares_as_response(least_squares, batch.rows)
        columns = [rows.constant, fitted, fitted * fitted, rows.response]
        return reduce_rows(identity_layout(4), Rows(columns, (), rows.weights))

    qr = factorise(fit.sample.reduce(triangle, Triangle.merge), ColumnRoles(3, has_intercept=True))
    return _Explained.of(solve(qr))


def _with_products(fit: Fit, pairs: list[tuple[int, int]]) -> Sample:
    """The sample whose response is the squared residual, with the products of these pairs of columns."""
    least_squares = fit.least_squares

    def make_rows(batch: Batch) -> Rows:
        rows = batch.rows
        columns = least_squares.layout.matrix(rows, least_squares.qr.shift).T if pairs else np.zeros(0)
        return _squares_as_response(least_squares, rows).with_inputs(columns[i] * columns[j] for i, j in pairs)

    return augmented(fit, len(pairs), make_rows)


def _regress_squares(fit: Fit, pairs: list[tuple[int, int]]) -> _Explained:
    """The squared residuals on a constant, the model's columns, and the products of these pairs of them."""
    triangle = _with_products(fit, pairs).triangle()
    aliased = fit.qr.aliased
    rounding = _rounding_with_products(fit, pairs, fit.qr.column_norms, norms(triangle.factor))
    roles = fit.qr.roles.with_design_width(fit.qr.roles.design_width + len(pairs))
    if not roles.has_intercept:
        # This regression always has an intercept, so the constant moves from behind the design to its front.
        order = [roles.constant, *range(roles.design_width), roles.first_response]
        triangle = Triangle(householder(triangle.factor[:, order]), triangle.shift)
        aliased = aliased + 1
        if rounding is not None:
            rounding = rounding[:, order]
        roles = ColumnRoles(roles.design_width + 1, has_intercept=True)
    return _Explained.of(solve(factorise(triangle, roles, aliased=aliased, rounding=rounding)))


def _regress_squares_with_effects(fit: Fit, absorbed: Absorbed, pairs: list[tuple[int, int]]) -> _Explained:
    """The same with absorbed effects in place of the constant. A pair may name their levels' indicators too."""
    least_squares, means = fit.least_squares, absorbed.spread.means
    sizes = [len(levels.keys) for levels in absorbed.levels]

    def make_rows(batch: Batch) -> Rows:
        # Together with the effects, the projected columns span what the columns as read do, under any weights.
        rows = _squares_as_response(least_squares, batch.rows)
        if not pairs:
            return rows
        indicators = [codes == np.arange(size)[:, None] for codes, size in zip(batch.effect_codes, sizes)]
        columns = np.vstack([centred_columns(batch, means), *indicators])
        return rows.with_inputs(columns[i] * columns[j] for i, j in pairs)

    sample = augmented(fit, len(pairs), make_rows)
    projected, effects = absorb_auxiliary(sample, is_reweighted=sample.row_filter.has_relative_weights)
    rounding = _rounding_with_products(fit, pairs, absorbed.spread.centred_lengths, effects.spread.lengths)
    roles = fit.qr.roles.with_design_width(fit.qr.roles.design_width + len(pairs))
    qr = factorise(
        projected.triangle, roles, aliased=fit.qr.aliased, rounding=with_rounding(rounding, projected.rounding)
    )
    total = effects.spread.centred_lengths.item(-1) ** 2
    return _Explained(max(0.0, total - solve(qr).residual_norm ** 2), total, absorbed.rank.value + qr.rank - 1)


def _rounding_with_products(
    fit: Fit, pairs: list[tuple[int, int]], model_lengths: Floats, lengths: Floats
) -> Floats | None:
    """`Factorisation.rounding` for those regressions. A product has the relative errors of both its columns.

    model_lengths: of the columns that are multiplied, under the model's weights.
    lengths: of the regression's own columns.
    """
    qr = fit.qr
    if qr.rounding is None:
        return None
    width = qr.roles.design_width
    errors = norms(qr.rounding)
    # A number beyond the design's columns is that of an indicator, which is exact.
    relative = np.array([sum(errors[i] / model_lengths[i] for i in pair if i < width) for pair in pairs])
    products = width + np.arange(len(pairs))
    added = np.zeros((len(pairs), qr.roles.width + len(pairs)))
    added[np.arange(len(pairs)), products] = relative * lengths[products]
    # Each observation has a weight of 1 here, so the errors in the model's own columns lose the scale of the weights.
    own = qr.rounding * (np.sqrt(fit.nobs) / qr.column_norms[qr.roles.constant])
    return np.vstack([np.insert(own, [width] * len(pairs), 0, axis=1), added])


def _n_r_squared(name: str, fit: Fit, explained: _Explained, method: str) -> TestResult:
    if explained.total < _NO_VARIATION * fit.nobs:
        raise NotApplicableError(f"All residuals are of one size, so the {name} has no variation to explain.")
    return chi_squared_test(name, _NULL, fit.nobs * explained.sum_sq / explained.total, explained.df, method)

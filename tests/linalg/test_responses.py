"""Several responses share one factorisation, and each gets the fit that it would have had alone."""

import numpy as np
import pytest
from support import assert_close

from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.solution import solve
from linmod.linalg.subspace import submodel
from linmod.linalg.triangle import Triangle, householder

CONSTANTS = ["intercept", "shifted", "spanned", "absent"]


def make_design(constant, rows, collinear):
    """Five columns. If they are collinear, column 3 is the sum of columns 1 and 2."""
    design = np.random.default_rng(0).normal(loc=3, size=(rows, 5))
    if collinear:
        design[:, 3] = design[:, 1] + design[:, 2]
    if constant in ("intercept", "shifted"):
        design[:, 0] = 1
    elif constant == "spanned":
        design[:, 0] = 1 - design[:, 4]
    return design


def make_responses(design, count=2):
    rng = np.random.default_rng(1)
    return 10 + design @ rng.normal(size=(design.shape[1], count)) + rng.normal(size=(len(design), count))


def factorised(constant, design, responses, aliased=()):
    roles = ColumnRoles(design.shape[1], constant in ("intercept", "shifted"), responses.shape[1])
    if roles.has_intercept:
        columns = np.column_stack([design, responses])
    else:
        columns = np.column_stack([design, np.ones(len(design)), responses])
    shift = np.zeros(roles.width)
    if constant == "shifted":
        shift[1:] = columns[0, 1:]
    return factorise(Triangle(householder(columns - shift), shift), roles, aliased=aliased)


def assert_is_least_squares(solution, design, response):
    kept = design[:, solution.qr.kept]
    coef = np.linalg.lstsq(kept, response, rcond=None)[0]
    residuals = response - kept @ coef
    assert_close(solution.coef, coef)
    assert solution.residual_norm == pytest.approx(np.linalg.norm(residuals), abs=1e-10)
    assert_close(solution.response_norm, np.linalg.norm(response))
    assert_close(np.linalg.norm(solution.effects), np.linalg.norm(kept @ coef))


@pytest.mark.parametrize("constant", CONSTANTS)
@pytest.mark.parametrize(
    ("collinear", "stated", "aliased"), [(False, [], []), (True, [], [3]), (True, [1], [1]), (True, [3], [3])]
)
def test_each_response_gets_its_separate_fit(constant, collinear, stated, aliased):
    design = make_design(constant, 40, collinear)
    responses = make_responses(design)
    qr = factorised(constant, design, responses, stated)
    assert qr.aliased.tolist() == aliased
    assert qr.spans_constant == (constant != "absent")
    kept = design[:, qr.kept]
    assert_close(qr.coef_directions @ qr.coef_directions.T, np.linalg.inv(kept.T @ kept))
    for number, response in enumerate(responses.T):
        together = solve(qr, number)
        alone = solve(factorised(constant, design, response[:, None], stated))
        assert_is_least_squares(together, design, response)
        assert_close(together.coef, alone.coef)
        assert_close(together.residual_norm, alone.residual_norm)


@pytest.mark.parametrize("constant", CONSTANTS)
@pytest.mark.parametrize("stated", [[], [1]])
def test_a_response_may_repeat_another_or_be_fitted_exactly(constant, stated):
    design = make_design(constant, 40, collinear=True)
    first, last = make_responses(design).T
    responses = np.column_stack([first, first, design @ np.arange(1.0, 6.0), last])
    qr = factorised(constant, design, responses, stated)
    for number, response in enumerate(responses.T):
        assert_is_least_squares(solve(qr, number), design, response)


@pytest.mark.parametrize("constant", CONSTANTS)
@pytest.mark.parametrize("rows", [3, 7])
def test_there_may_be_more_responses_than_rows(constant, rows):
    design = make_design(constant, rows, collinear=True)
    responses = make_responses(design, count=12)
    qr = factorised(constant, design, responses)
    assert qr.rank == np.linalg.matrix_rank(design)
    for number, response in enumerate(responses.T):
        assert_is_least_squares(solve(qr, number), design, response)


@pytest.mark.parametrize("constant", CONSTANTS)
def test_a_submodel_keeps_every_response(constant):
    design = make_design(constant, 40, collinear=True)
    responses = make_responses(design)
    chosen = np.eye(5)[:, [0, 3, 4]]
    smaller = submodel(factorised(constant, design, responses), chosen).qr
    for number, response in enumerate(responses.T):
        assert_is_least_squares(solve(smaller, number), design @ chosen, response)

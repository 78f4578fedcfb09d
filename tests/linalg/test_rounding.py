"""Rank and submodels when some columns have only float32's digits."""

import numpy as np
import pytest
from support import assert_close

from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.solution import solve
from linmod.linalg.subspace import dependence, lost_without, submodel
from linmod.linalg.triangle import Triangle, householder

FLOAT32 = 1.2e-7


def shares(rows, x_first=False):
    """The columns 1, three float32 shares that sum to one, and an unrelated x; then a response."""
    rng = np.random.default_rng(rows)
    parts, x = rng.dirichlet([2, 2, 2], rows).astype(np.float32).astype(float), rng.normal(size=(rows, 1))
    matrix = np.hstack([np.ones((rows, 1)), *([x, parts] if x_first else [parts, x]), x + rng.normal(size=(rows, 1))])
    is_share = np.isin(np.arange(6), [2, 3, 4] if x_first else [1, 2, 3])
    return matrix, np.diag(FLOAT32 * np.linalg.norm(matrix, axis=0) * is_share)


def triangle_of(matrix):
    return Triangle(householder(matrix.copy()), np.zeros(matrix.shape[1]))


@pytest.mark.parametrize("rows", [12, 60, 20_000])
@pytest.mark.parametrize("x_first", [False, True])
@pytest.mark.parametrize("aliased", [(), (2,)])
def test_float32_shares_are_collinear(rows, x_first, aliased):
    matrix, rounding = shares(rows, x_first)
    x, parts = (1, [2, 3, 4]) if x_first else (4, [1, 2, 3])
    assert not factorise(triangle_of(matrix), ColumnRoles(5, has_intercept=True)).aliased.size
    qr = factorise(triangle_of(matrix), ColumnRoles(5, has_intercept=True), aliased=aliased, rounding=rounding)
    assert qr.aliased.tolist() == list(aliased or parts[-1:])
    assert_close(solve(qr).coef, np.linalg.lstsq(matrix[:, qr.kept], matrix[:, -1], rcond=None)[0])

    directions, values = matrix[:, qr.kept] @ qr.inverse, matrix[:, qr.aliased]
    assert qr.is_estimable(directions, values).all()
    assert not qr.is_estimable(directions, values + 1e-4).any()

    assert qr.kept[~dependence(qr)[:, 0]].tolist() == [x]
    for model in (qr, submodel(qr, np.eye(5)).qr):
        assert [lost_without(model, [column]).shape[1] for column in (x, *parts)] == [1, 0, 0, 0]
    assert submodel(qr, np.eye(5)[:, [0, *parts]]).qr.rank == 3


def test_float32_shares_span_the_constant():
    matrix, rounding = shares(60)
    order = [1, 2, 3, 4, 0, 5]
    qr = factorise(triangle_of(matrix[:, order]), ColumnRoles(4, has_intercept=True), rounding=rounding[:, order])
    assert qr.spans_constant and qr.rank == 4


def test_a_difference_that_float32_can_hold_is_kept():
    matrix, rounding = shares(60)
    matrix[:, 3] += 1e-5 * np.cos(np.arange(60))
    assert factorise(triangle_of(matrix), ColumnRoles(5, has_intercept=True), rounding=rounding).rank == 5

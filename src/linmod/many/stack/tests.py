"""F tests of a whole stack: the overall test, each term's, and that of any restrictions."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.inference.covariances.sandwich import NO_VARIANCE, ORTHOGONAL, SINGULAR
from linmod.inference.inference import Inference
from linmod.inference.tests.hypotheses import read_restrictions
from linmod.inference.tests.term_hypotheses import term_hypotheses
from linmod.linalg.subspace import outside
from linmod.many.stack.stack import Stack

_ROUNDING = 1e-11
"""The weights of a hypothesis are of order 1, so one this near to 0 or 1 is that."""


class Tests(NamedTuple):
    """One hypothesis under every row set and response."""

    df: Ints
    sum_sq: Floats
    statistic: Floats


def _wald(stack: Stack, basis: Floats, coordinates: Floats, df: Ints) -> Tests:
    """The test that the coordinates on an orthonormal basis are zero.

    basis: for each row set, or for each of its responses too. `df` counts none of its stand-ins for aliased columns.
    """
    sum_sq = np.square(coordinates).sum(axis=2)
    scaled = coordinates / stack.test_sigma[:, :, None]
    df = df[:, None]
    if stack.robust is None or not coordinates.shape[2]:
        total = np.square(scaled).sum(axis=2)
    else:
        basis = basis if basis.ndim == stack.robust.meats.ndim else basis[:, None]
        across = basis.swapaxes(2, 3)
        # A member that is not valid may have NaN anywhere, and must not stop the others.
        variances, axes = np.linalg.eigh(np.nan_to_num(across @ _meats(stack) @ basis))
        is_defined = variances[:, :, 0] > np.maximum(SINGULAR * variances[:, :, -1], NO_VARIANCE)
        unknown = (across @ stack.robust.leverage_one[:, None] @ basis).diagonal(axis1=2, axis2=3)
        is_defined &= unknown.max(axis=2) < ORTHOGONAL**2
        variances[~is_defined] = np.nan
        total = (np.square((scaled[:, :, None] @ axes)[:, :, 0]) / variances).sum(axis=2)
    return Tests(df, sum_sq, np.where(df > 0, total / df.clip(1), np.nan))


def _meats(stack: Stack) -> Floats:
    """A column that is not kept has a stand-in with no residuals. It gets the classical variance, to spoil no test."""
    assert stack.robust is not None
    return stack.robust.meats + (np.eye(stack.solutions.width) * ~stack.is_kept[:, None])[:, None]


def _of_effects(stack: Stack, columns: range) -> Tests:
    own = slice(columns.start, columns.stop)
    basis = np.eye(stack.solutions.width)[None, :, own]
    return _wald(stack, basis, stack.solutions.effects[:, :, own], stack.is_kept[:, own].sum(axis=1))


def overall(stack: Stack) -> Tests:
    """Of all that is fitted beyond a constant or the absorbed effects, or of all if the columns span no constant."""
    solutions = stack.solutions
    if solutions.roles.has_intercept:
        return _of_effects(stack, range(1, solutions.width))
    whole = _of_effects(stack, range(solutions.width))
    if stack.spread is not None or not solutions.spans_constant.any():
        return whole
    basis = np.linalg.qr(stack.constant_direction[:, :, None], mode="complete")[0][:, :, 1:]
    centred = _wald(stack, basis, stack.centred_effects @ basis, solutions.rank - 1)
    return Tests._make(np.where(solutions.spans_constant[:, None], *pair) for pair in zip(centred, whole))


class _Rotated(NamedTuple):
    """Restrictions as coordinates on an orthonormal basis, of which each vector adds one to those before it."""

    basis: Floats
    coordinates: Floats
    signs: Floats
    """Whether each coordinate rises or falls with its restriction's left side."""


def _rotated(stack: Stack, weights: Floats, gaps_at_zero: float | Floats = 0.0) -> _Rotated:
    """`weights` has a row for each restriction. It may weigh a column that is not kept only if it weighs no other."""
    solutions = stack.solutions
    basis, upper = np.linalg.qr((weights @ solutions.coef_directions).swapaxes(1, 2))
    gaps = solutions.coef @ weights.T + gaps_at_zero
    coordinates = np.linalg.solve(upper.swapaxes(1, 2), gaps.swapaxes(1, 2)).swapaxes(1, 2)
    return _Rotated(basis, coordinates, np.sign(upper.diagonal(axis1=1, axis2=2)))


class TermTests(NamedTuple):
    tests: list[Tests]
    is_covered: Bools
    """False for the row sets whose aliased or absent columns change what the terms' hypotheses are."""


def term_tests(stack: Stack, stand_in: Inference, kind: int) -> TermTests:
    if kind == 1:
        tests = [_of_effects(stack, columns) for columns in stack.design.coding.term_columns]
        return TermTests(tests, np.ones(len(stack.sets), bool))
    hypotheses = list(_term_weights(stand_in, kind))
    is_covered = np.asarray(stack.is_kept.all(axis=1))
    if all(own.picks_columns for own in hypotheses):
        is_covered = (stack.is_kept == stack.is_own[:, : stack.solutions.width]).all(axis=1)
    return TermTests([_term_test(stack, own) for own in hypotheses], is_covered)


class _TermWeights(NamedTuple):
    """Restrictions on the coefficients, as rows: those that leave out the containing terms, and the term's own."""

    containing: Floats
    own: Floats
    picks_columns: bool
    """Whether each restriction sets one coefficient to zero."""


def _term_weights(stand_in: Inference, kind: int) -> Iterator[_TermWeights]:
    whole = np.eye(stand_in.fit.qr.rank)
    for with_term, without_term in term_hypotheses(stand_in.fit, kind):
        bases = [outside(whole, with_term), outside(with_term, without_term)]
        # A basis that spans just some of the columns has a share of 1 in each of those, and of 0 in the others.
        shares = [np.square(basis).sum(axis=1) for basis in bases]
        if all(np.abs(share - np.rint(share)).max() < _ROUNDING for share in shares):
            yield _TermWeights(whole[shares[0] > 0.5], whole[shares[1] > 0.5], True)
        else:
            # A weight that is only rounding error must not meet an intercept that is huge.
            containing, own = (np.where(np.abs(basis.T) < _ROUNDING, 0, basis.T) for basis in bases)
            yield _TermWeights(containing, own, False)


def _term_test(stack: Stack, weights: _TermWeights) -> Tests:
    first = len(weights.containing)
    basis, coordinates, _ = _rotated(stack, np.vstack([weights.containing, weights.own]))
    df = np.full(len(stack.sets), len(weights.own))
    if weights.picks_columns:
        df = stack.is_kept[:, weights.own.argmax(axis=1)].sum(axis=1)
    test = _wald(stack, basis[:, :, first:], coordinates[:, :, first:], df)
    if stack.robust is None or not first:
        return test
    # As for one model, the hypothesis is made independent of the containing terms' under the covariance in use.
    covariances = basis.swapaxes(1, 2)[:, None] @ _meats(stack) @ basis[:, None, :, :first]
    independent = np.linalg.qr(covariances, mode="complete")[0][:, :, :, first:]
    rotated = (coordinates[:, :, None] @ independent)[:, :, 0]
    return _wald(stack, basis[:, None] @ independent, rotated, df)._replace(sum_sq=test.sum_sq)


class RestrictionTests(NamedTuple):
    tests: Tests
    signs: Floats
    """Of the first restriction's left side less its right."""
    null: str


def restriction_tests(stack: Stack, stand_in: Inference, texts: Sequence[str]) -> RestrictionTests:
    """A term stands for those of its coefficients that a model has. An equation needs all that it names."""
    weights, gaps, null, _ = read_restrictions(stand_in, texts)
    is_named = np.zeros(stack.solutions.width, bool)
    for text in texts:
        own = read_restrictions(stand_in, [text])
        if not own.omits_columns:
            is_named |= own.weights.any(axis=0)
    basis, coordinates, signs = _rotated(stack, weights, gaps)
    df = len(weights) - (~stack.is_kept[:, weights.any(axis=0)]).sum(axis=1)
    df[~stack.is_kept[:, is_named].all(axis=1)] = 0
    return RestrictionTests(_wald(stack, basis, coordinates, df), np.sign(coordinates[:, :, 0]) * signs[:, :1], null)

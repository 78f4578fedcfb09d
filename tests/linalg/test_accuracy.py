"""Digits, against exact rational solutions of the very floats that the solver is given."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import sample_frame

from linmod import lm
from linmod.fit import fitting
from linmod.linalg.factorisation import ColumnRoles, factorise
from linmod.linalg.triangle import Triangle, householder


def exactly(values):
    """Floats as whole numbers over one power of two."""
    ratios = [value.as_integer_ratio() for value in values.astype(float).tolist()]
    denominator = max(own for _, own in ratios)
    return np.array([numerator * (denominator // own) for numerator, own in ratios], object), denominator


def exact_product(*columns):
    return Fraction(math.prod(whole for whole, _ in columns).sum(), math.prod(own for _, own in columns))


def exact_fit(matrix, response, weights):
    """Coefficients and standard errors, by Gauss-Jordan elimination on the normal equations in fractions."""
    count = matrix.shape[1]
    columns, weights = list(map(exactly, [*matrix.T, np.asarray(response)])), exactly(np.asarray(weights))
    gram = [[exact_product(first, second, weights) for second in columns] for first in columns]
    *gram, of_response = gram
    table = [row + [Fraction(i == j) for j in range(count)] for i, row in enumerate(gram)]
    for pivot in range(count):
        table[pivot] = [value / table[pivot][pivot] for value in table[pivot]]
        for other in set(range(count)) - {pivot}:
            table[other] = [a - table[other][pivot] * b for a, b in zip(table[other], table[pivot])]
    coef = [row[count] for row in table]
    rss = of_response[-1] - sum(b * product for b, product in zip(coef, of_response))
    variances = [rss / (len(matrix) - count) * table[i][count + 1 + i] for i in range(count)]
    return [float(value) for value in coef], [math.sqrt(value) for value in variances]


def powers(degree):
    return " + ".join(f"I(t^{power})" for power in range(1, degree + 1))


def problem(seed, low, high, noise):
    rng, frame = np.random.default_rng(100 + seed), sample_frame(60, seed)
    frame["t"] = rng.uniform(low, high, 60)
    frame["twin"] = frame.t + 1e-8 * (high - low) * frame.z
    return frame.assign(y=3 + np.sin(2 * (frame.t - low) / (high - low)) + frame.t + noise * rng.normal(size=60))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("terms", "low", "high", "noise"),
    [
        (powers(10), -9, -3, 1e-3),
        (powers(8), 0, 20, 1e6),
        (powers(5), 0, 20, 1e-9),
        (powers(3), 2000, 2024, 1),
        ("0 + g + " + powers(6), 1, 3, 1e-2),
        ("t + twin + x", 0, 1, 1),
        ("t + x", 1.8e9, 1.8e9 + 100, 1),
        ("g*t", 1.8e9, 1.8e9 + 100, 1),
        ("C(g, sum)*t + I(t^2)", 1990, 2020, 1e-4),
    ],
)
def test_twelve_digits_on_ill_conditioned_problems(terms, low, high, noise, seed, weighted):
    frame = problem(seed, low, high, noise)
    model = lm(f"y ~ {terms}", frame, weights="w" if weighted else None)
    coef, stderr = exact_fit(model.design_matrix().to_numpy(), frame.y, frame.w if weighted else np.ones(60))
    assert not model.aliased
    assert_allclose(model.coef, coef, rtol=1e-12)
    assert_allclose(model.stderr, stderr, rtol=1e-11)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("terms", "low", "high", "noise"),
    [
        ("t + x + z + k", 3000, 3010, 1),  # the intercept is a small difference of large means
        ("t + x + z + k", 1.8e9, 1.8e9 + 100, 1),
        ("t + x + z + k", 0, 50, 1e-9),
        ("0 + t + x + z + k + w", 100, 150, 1e-8),
        ("g*t + x + z + k", 20, 50, 1e-7),
        ("t + I(t^2) + x + z + k", 1990, 2020, 1e-3),
        ("t + I(t + x/20) + z + k", 0, 30, 1e-2),
    ],
)
def test_twelve_digits_in_large_samples(terms, low, high, noise, weighted):
    """These take Cholesky QR, and a refinement with 20 extra bits, which is what bounds a coefficient near zero."""
    rng, frame = np.random.default_rng(7), sample_frame(12_000)
    frame["t"] = rng.uniform(low, high, len(frame))
    frame["y"] = 0.7 * frame.t + frame.x - frame.z / 3 + frame.k / 7 + noise * rng.normal(size=len(frame))
    model = lm(f"y ~ {terms}", frame, weights="w" if weighted else None)
    coef, stderr = exact_fit(model.design_matrix().to_numpy(), frame.y, frame.w if weighted else np.ones(len(frame)))
    assert_allclose(model.coef, coef, rtol=1e-12, atol=max(2.0**-72 * frame.y.abs().max(), 1e-11 * min(stderr)))
    assert_allclose(model.stderr, stderr, rtol=1e-11)


def test_well_conditioned_fits_are_not_refined(monkeypatch, wages):
    refined = []
    monkeypatch.setattr(fitting, "refine", lambda solution, *_: refined.append(solution) or solution)
    rare = sample_frame(50_000)
    rare.loc[:2, "g"] = "a rare baseline"
    lm("log(wage) ~ educ*sex + exper + I(exper^2) + region", wages)
    lm("y ~ g*x + z + firm", rare)
    assert not refined
    lm(f"y ~ {powers(3)}", problem(0, 2000, 2024, 1))
    assert len(refined) == 1


@pytest.mark.parametrize("rows", [40, 5_000, 600_000])
def test_exact_collinearity_is_found_at_any_size(rows):
    frame = sample_frame(rows)
    frame["by_firm"] = frame.firm.str[1:].astype(int) * 0.1 + 1e3 / 3
    frame["gap"] = (frame.x + 1e6) - (frame.z + 1e6)
    model = lm("y ~ firm + by_firm + I(x + 1e6) + I(z + 1e6) + gap + k + I(k/3) + w", frame)
    assert model.aliased == ["by_firm", "gap", "I(k/3)"]
    assert_allclose(model.sigma, lm("y ~ firm + x + z + k + w", frame).sigma, rtol=1e-8)


def test_more_columns_than_rows():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 12))).add_prefix("v")
    with pytest.warns(UserWarning, match="degrees of freedom"):
        model = lm("v0 ~ .", frame)
    assert model.aliased == [f"v{number}" for number in range(5, 12)]
    assert_allclose(model.fitted, frame.v0)


def test_far_more_columns_than_rows_with_empty_cells():
    frame = sample_frame(12)
    with pytest.warns(UserWarning, match="degrees of freedom"):
        model = lm("y ~ g*h*firm*x", frame)
    matrix = model.design_matrix().to_numpy()
    ranks = [np.linalg.matrix_rank(matrix[:, : count + 1]) for count in range(matrix.shape[1])]
    in_order = factorise(
        Triangle(householder(np.column_stack([matrix, frame.y])), np.zeros(len(ranks) + 1)),
        ColumnRoles(len(ranks), True),
    )
    assert in_order.kept.tolist() == np.diff(ranks, prepend=0).nonzero()[0].tolist()
    assert model.coef.count() == np.linalg.matrix_rank(matrix[:, model.coef.notna()]) == ranks[-1]
    assert_allclose(model.fitted, frame.y)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_whose_squares_leave_float64(frame, unit):
    for vcov in ("classical", "HC3"):
        expected = lm("y ~ x*g", frame, vcov=vcov).t_values
        assert_allclose(lm("y ~ x*g", frame.assign(x=frame.x * unit), vcov=vcov).t_values, expected, rtol=1e-9)
        assert_allclose(lm("y ~ x*g", frame.assign(y=frame.y * unit), vcov=vcov).t_values, expected, rtol=1e-9)

"""Splines and polynomials on columns that are long enough to be cut into pieces."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

from linmod import lm
from linmod.expression.functions.de_boor import spline_columns


@pytest.mark.parametrize("degree", [1, 3, 7])
@pytest.mark.parametrize("inner", [[], [0.2, 0.5, 0.5, 0.9], np.linspace(0.1, 0.9, 40).tolist()])
def test_splines_equal_scipys(degree, inner):
    knots = np.array([0.0] * (degree + 1) + inner + [1.0] * (degree + 1))
    x = np.concatenate([np.linspace(-0.3, 1.3, 20_000), knots, [np.nan, 1e20]])
    weights = np.eye(len(inner) + degree + 1)
    np.testing.assert_allclose(spline_columns(knots, degree, weights, x), BSpline(knots, weights, degree)(x), 1e-13)


@pytest.mark.parametrize("x", [1e6 + np.exp(np.linspace(0, 4, 210_000)), np.arange(210_000) // 30_000])
def test_polynomials_are_orthonormal_over_sorted_rows_for_any_threads(x, monkeypatch):
    frame = pd.DataFrame({"x": x, "y": np.sin(x)})
    bases = []
    for threads in "13":
        monkeypatch.setenv("LINMOD_NUM_THREADS", threads)
        bases.append(np.asarray(lm("y ~ 0 + poly(x, 6)", frame).design_matrix()))
    np.testing.assert_array_equal(*bases)
    np.testing.assert_allclose(bases[0].T @ bases[0], np.eye(6), atol=1e-11)

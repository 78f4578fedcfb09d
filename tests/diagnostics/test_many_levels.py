"""Checks that take a shorter way with factors, against their definitions on the dense design."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from linmod import diagnostics, lm


def sample(rows, levels):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": 10 + rng.exponential(size=rows), "w": rng.uniform(1, 3, rows)})
    frame["g"], frame["h"] = pd.Categorical(rng.permutation(rows) % levels), rng.choice(list("abc"), rows)
    return frame.assign(y=frame.x + rng.normal(size=rows), t=np.sort(rng.choice(2 * rows, rows, replace=False)))


@pytest.mark.parametrize("time", [None, "t"])
def test_durbin_watson_with_a_sparse_design(time):
    frame = sample(500, 80)
    roots = np.sqrt(frame.w.to_numpy())
    design = np.column_stack([frame.x, pd.get_dummies(frame.g)]).astype(float) * roots[:, None]
    maker = np.eye(500) - design @ np.linalg.pinv(design)
    differences = np.diff(maker, axis=0)[np.diff(frame.t) == 1 if time else slice(None)]
    form, df, response = differences.T @ differences, 500 - 81, frame.y.to_numpy() * roots
    statistic, mean = response @ form @ response / (response @ maker @ response), form.trace() / df
    variance = 2 * (np.square(form).sum() - form.trace() * mean) / (df * (df + 2))
    result = diagnostics.durbin_watson(lm("y ~ x + g", frame, weights="w", time=time), "greater")
    assert result.p_value == pytest.approx(stats.norm.cdf(statistic, mean, np.sqrt(variance)), rel=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + g + h", "y ~ x * g + h", "y ~ 0 + g * h + x", "y ~ g:x + h"])
def test_white_leaves_out_only_products_that_add_nothing(formula):
    model = lm(formula, sample(900, 4))
    columns = [np.ones(900), *np.asarray(model.design_matrix(), float).T]
    products = np.column_stack([one * other for one, other in combinations_with_replacement(columns, 2)])
    squares = np.square(model.residuals.to_numpy())
    weights, _, rank, _ = np.linalg.lstsq(products, squares, rcond=1e-11)
    statistic = 900 * (products @ weights).var() / squares.var()
    result = diagnostics.white(model)
    assert result.statistic == pytest.approx(statistic, rel=1e-7)
    assert result.p_value == pytest.approx(stats.chi2.sf(statistic, rank - 1), rel=1e-6)

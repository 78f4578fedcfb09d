"""Covariances of a design with one large factor, against their definitions on the dense design."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod.inference.covariances.level_basis import level_basis
from linmod.inference.tests.anova import overall_wald

LEVELS = 48


def make_data(count=900, levels=LEVELS):
    random = np.random.default_rng(1)
    a = np.append(np.arange(levels).repeat(4), (levels * random.uniform(size=count - 4 * levels) ** 2).astype(int))
    a = random.permutation(a)
    x = 20 + random.lognormal(size=count) + a / levels
    return pd.DataFrame(
        {
            "y": x + np.sin(a) + random.normal(size=count) * (1 + a % 3),
            "x": x,
            "a": a,
            "w": random.uniform(1, 3, count),
            "few": np.arange(count) % 7,
            "many": random.integers(0, count // 4, count),
            "outer": a % 9,
            "inner": 3 * a + np.arange(count) % 3,
            "mixed": np.where(a < 10, a, 10 + random.integers(0, 100, count)),
            "t": random.permutation(2 * count)[:count],
        }
    )


DATA = make_data()
X = np.column_stack([np.ones(len(DATA)), DATA.x, DATA.a.to_numpy()[:, None] == np.arange(1, LEVELS)])
FORMULA = "y ~ x + C(a)"


def by_definition(weights, x=X):
    """The map from y to the coefficients, I − H, and the residuals."""
    roots = np.ones(len(x)) if weights is None else np.sqrt(DATA[weights].to_numpy())
    estimator = np.linalg.pinv(x * roots[:, None]) * roots
    annihilator = np.eye(len(x)) - x @ estimator
    return estimator, annihilator, annihilator @ DATA.y.to_numpy()


def test_the_basis_is_found_and_orthonormal():
    basis = level_basis(linmod.lm(FORMULA, DATA, weights="w")._inference.fit)
    assert_allclose(basis.rotation @ basis.rotation.T, np.eye(LEVELS + 1), atol=1e-13)


def cr2_by_definition(cluster, weights, x=X):
    """The standard errors and their degrees of freedom."""
    estimator, annihilator, residuals = by_definition(weights, x)
    scores, loadings = [], []
    for rows in DATA.groupby(cluster).indices.values():
        values, vectors = np.linalg.eigh(annihilator[rows] @ annihilator[rows].T)
        adjusted = estimator[:, rows] @ (vectors * np.where(values > 1e-10, values, np.inf) ** -0.5) @ vectors.T
        scores.append(adjusted @ residuals[rows])
        loadings.append(adjusted @ annihilator[rows])
    df = [np.trace(own @ own.T) ** 2 / np.square(own @ own.T).sum() for own in np.swapaxes(loadings, 0, 1)]
    return np.linalg.norm(scores, axis=0), df


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["few", "many"])
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x", "y ~ x | a"])
def test_degrees_of_freedom_survive_a_leverage_near_one(formula, cluster, weights):
    x = X[:, :2].copy() if formula == "y ~ x" else X.copy()
    x[:1, 1] = 3e5
    expected = cr2_by_definition(cluster, weights, x)[1]
    model = linmod.lm(formula, DATA.assign(x=x[:, 1]), cluster=cluster, vcov="CR2", weights=weights)
    assert_allclose(model._inference.coef_df, expected[1:2] if "|" in formula else expected, rtol=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["few", "many", "outer", "inner", "mixed"])
def test_cr2_and_its_degrees_of_freedom(cluster, weights):
    stderr, df = cr2_by_definition(cluster, weights)
    inference = linmod.lm(FORMULA, DATA, cluster=cluster, vcov="CR2", weights=weights)._inference
    assert_allclose(inference.coef_stderr, stderr, rtol=1e-8)
    assert_allclose(inference.coef_df, df, rtol=1e-8)
    assert_allclose(inference.df(inference.fit.qr.coef_directions[5:6]), df[5], rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["few", "inner", "outer"])
def test_cr3_is_the_jackknife(cluster, weights):
    roots = np.ones(len(X)) if weights is None else np.sqrt(DATA[weights].to_numpy())
    groups = DATA[cluster].to_numpy()
    fits = [
        np.linalg.lstsq((X * roots[:, None])[groups != own], (DATA.y * roots)[groups != own], rcond=None)[0]
        for own in [-1, *np.unique(groups)]
    ]
    changes = np.array(fits[1:]) - fits[0]
    expected = np.linalg.norm(changes, axis=0) * np.sqrt(1 - 1 / len(changes))
    if cluster == "outer":
        expected[np.arange(len(expected)) != 1] = np.nan
    model = linmod.lm(FORMULA, DATA, cluster=cluster, vcov="CR3", weights=weights)
    assert_allclose(model._inference.coef_stderr, expected, rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_two_way_clusters(weights):
    estimator, _, residuals = by_definition(weights)
    scores = pd.DataFrame((estimator * residuals).T)
    sums = [scores.groupby(by).sum().to_numpy() for by in (DATA.many, DATA.few, [DATA.many, DATA.few])]
    first, second, both = (own.T @ own * len(own) / (len(own) - 1) for own in sums)
    expected = (first + second - both) * (len(X) - 1) / (len(X) - LEVELS - 1)
    actual = linmod.lm(FORMULA, DATA, cluster=["many", "few"], weights=weights)._inference.coef_covariance()
    assert_allclose(np.triu(actual, 1), np.triu(expected, 1), atol=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("time", [None, "t"])
def test_newey_west_in_pieces(time, weights, monkeypatch):
    monkeypatch.setattr("linmod.inference.covariances.newey_west.block_height", lambda width: 101)
    estimator, _, residuals = by_definition(weights)
    times = np.arange(len(X)) if time is None else DATA.t.to_numpy()
    kernel = (1 - np.abs(times[:, None] - times) / 6).clip(0)
    expected = (estimator * residuals) @ kernel @ (estimator * residuals).T * len(X) / (len(X) - LEVELS - 1)
    model = linmod.lm(FORMULA, DATA, vcov="HAC", lags=5, time=time, weights=weights)
    assert_allclose(model._inference.coef_covariance(), expected, atol=1e-10)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + C(a) + x", "y ~ x + outer + C(a)", "y ~ C(a) + x + I(2 * a)"])
@pytest.mark.parametrize("cluster", ["few", "outer"])
def test_the_bootstrap_is_that_of_the_dense_basis(formula, cluster, monkeypatch):
    def run():
        model = linmod.lm(formula, DATA, cluster=cluster, weights="w")
        test = model.test("x = 1", bootstrap=199)
        return test.statistic, test.p_value

    by_level = run()
    monkeypatch.setattr("linmod.inference.covariances.cluster_rows.level_basis", lambda fit: None)
    assert_allclose(by_level, run(), rtol=1e-9)


@pytest.mark.parametrize("vcov", ["CR2", "CR3"])
def test_a_factor_alone(vcov, monkeypatch):
    def run():
        inference = linmod.lm("y ~ C(a)", DATA, cluster="many", vcov=vcov)._inference
        return inference.coef_stderr, inference.coef_df

    by_level = run()
    monkeypatch.setattr("linmod.inference.covariances.cluster_rows.level_basis", lambda fit: None)
    assert_allclose(by_level, run(), rtol=1e-9)


@pytest.mark.parametrize("vcov", ["CR2", "CR3"])
def test_the_dense_design_is_never_formed(vcov):
    data = make_data(30_000, 300)
    tracemalloc.start()
    try:
        linmod.lm(FORMULA, data, cluster="many", vcov=vcov).tidy()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 30_000 * 300 / 2


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x * C(a)"])
def test_cr2_is_refused_if_it_cannot_fit_in_memory(formula, monkeypatch):
    model = linmod.lm(formula, make_data(20_000), cluster="many")
    monkeypatch.setattr("linmod.memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("linmod.memory.available_bytes", lambda: 10_000)
    with pytest.raises(linmod.DataError, match=r"CR2.*GB is free\. Absorb a large factor"):
        model.update(vcov="CR2")


def test_errors_and_the_overall_test_of_several_hundred_coefficients():
    data = make_data(3000, 300)
    x = np.column_stack([np.ones(len(data)), data.x, data.a.to_numpy()[:, None] == np.arange(1, 300)])
    estimator = np.linalg.pinv(x)
    coef = estimator @ data.y.to_numpy()
    scores = estimator * (data.y.to_numpy() - x @ coef)
    covariance = scores @ scores.T
    inference = linmod.lm(FORMULA, data, vcov="HC0")._inference
    assert_allclose(inference.coef_stderr, np.sqrt(covariance.diagonal()), rtol=1e-9)
    expected = coef[1:] @ np.linalg.solve(covariance[1:, 1:], coef[1:]) / 300
    assert_allclose(overall_wald(inference).statistic, expected, rtol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "many", "vcov": "CR2"},
        {"cluster": "few", "vcov": "CR3"},
        {"cluster": ["many", "few"]},
        {"vcov": "HAC"},
    ],
)
def test_partitions_give_the_same_table(options):
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, npartitions=4)
    pd.testing.assert_frame_equal(
        linmod.lm(FORMULA, frame, **options).tidy(), linmod.lm(FORMULA, DATA, **options).tidy()
    )

"""The model's members."""

import dataclasses
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_close, assert_same_fit

import linmod
from linmod import DataError, LinmodError, datasets, lm


def test_the_textbook_regression(wages):
    model = lm("wage ~ educ", wages)
    assert_allclose([*model.coef, model.r_squared], [-0.904852, 0.541359, 0.164758], atol=1e-6)
    assert_allclose(model.confint().loc["educ"], [0.436753, 0.645965], atol=1e-6)
    for interval, limits in (("confidence", [7.295352, 8.218440]), ("prediction", [1.104016, 14.409777])):
        assert_allclose(model.predict({"educ": 16}, interval=interval).iloc[0, 2:], limits, atol=1e-6)


def test_members_agree_with_the_normal_equations(frame):
    model = lm("y ~ x + g", frame, weights="w")
    matrix, weights = model.design_matrix().to_numpy(), frame.w.to_numpy()
    assert_close(model.vcov, model.sigma**2 * np.linalg.inv(matrix.T * weights @ matrix))
    assert_close(model.fitted + model.residuals, frame.y)
    assert_close(model.ss_resid, weights @ model.residuals**2)
    assert_close(model.ss_total, weights @ (frame.y - np.average(frame.y, weights=weights)) ** 2)
    assert_close([model.sigma_ml**2, model.df_model], [model.ss_resid / 120, 3])
    assert_close(model.anova("overall")["sum_sq"], [model.ss_model, model.ss_resid, model.ss_total])
    assert list(model.tidy()) == ["estimate", "stderr", "statistic", "p_value", "lower", "upper"]
    assert_close(model.glance()[["nobs", "aic", "p_value"]].iloc[0], [120, model.aic, model.f_test.p_value])


def test_r_squared_is_centred_whenever_the_columns_span_a_constant(frame):
    usual, cell_means, through_zero = (lm(f"y ~ {terms}", frame) for terms in ("g", "0 + g", "0 + x"))
    assert_close(cell_means.glance(), usual.glance())
    assert_close(through_zero.r_squared, 1 - through_zero.ss_resid / (frame.y**2).sum())
    assert "uncentred" in str(through_zero.summary()) and "uncentred" not in str(cell_means.summary())


def test_rows_keep_the_datas_index(frame):
    frame.index = [f"r{number}" for number in range(120)]
    frame.loc["r5", "x"] = np.nan
    model = lm("y ~ x", frame, subset="k > 3")
    for values in (model.fitted, model.residuals, model.predict(), model.design_matrix(), model.influence()):
        assert values.index.equals(frame.dropna().query("k > 3").index)


def test_a_model_cannot_be_changed(frame):
    model = lm("y ~ x", frame)
    before = str(model.summary())
    for values in (model.coef, model.stderr, model.tidy(), model.vcov):
        values.iloc[:] = 0.0
        values.index.name = "changed"
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.nobs = 3
    assert str(model.summary()) == before and lm("y ~ x", frame).coef.index.name is None


def test_update(frame):
    model = lm("y ~ x + g*z", frame, weights="w", subset="k > 2")
    assert_same_fit(
        model.update("log(.) ~ . - g:z + k"), lm("log(y) ~ x + g + z + k", frame, weights="w", subset="k > 2")
    )
    assert_same_fit(model.update(weights=None, subset=None), lm("y ~ x + g*z", frame))
    assert_same_fit(model.update(data=frame[:80]), lm("y ~ x + g*z", frame[:80], weights="w", subset="k > 2"))
    with pytest.raises(LinmodError, match="arrays for the old rows"):
        model.update(weights=frame.w).update(data=frame[:80])


def test_changing_only_the_covariance_does_not_refit(frame):
    model = changed = lm("y ~ x", frame)
    for options in ({"vcov": "HAC", "lags": 2}, {"cluster": "firm"}, {"vcov": "HC3"}, {"vcov": "classical"}):
        changed = changed.update(**options)
        assert changed._inference.fit.solution is model._inference.fit.solution
        assert_same_fit(changed, lm("y ~ x", frame, **options))


def test_other_clusters_bring_their_own_names_and_leave_the_old_ones(frame):
    unclustered = lm("y ~ x", frame, cluster="whole(x)", env={"whole": lambda x: x // 1}).update(cluster=None)
    assert_same_fit(pickle.loads(pickle.dumps(unclustered)), lm("y ~ x", frame))
    model = lm("y ~ x", frame, weights="w", env={"two": 2}).update(cluster="floor(x / two)")
    by_name, by_number = (model.predict(frame, interval="prediction", weights=text) for text in ("two*w", "2*w"))
    assert by_name.equals(by_number)


def test_a_missing_cluster_drops_the_row_only_while_clustering(frame):
    frame.loc[:4, "firm"] = None
    clustered = lm("y ~ x", frame).update(cluster="firm")
    assert_same_fit(clustered, lm("y ~ x", frame[5:], cluster="firm"))
    assert_same_fit(clustered.update(cluster=None), lm("y ~ x", frame))


def test_public_names_have_docstrings():
    members = [getattr(linmod.Model, name) for name in dir(linmod.Model) if not name.startswith("_")]
    members += [getattr(module, name) for module in (linmod, linmod.diagnostics, datasets) for name in module.__all__]
    assert [member for member in members if not inspect.getdoc(member)] == []
    assert dir(linmod) == sorted([*linmod.__all__, "__version__"])


def test_a_summary_imports_nothing_heavy():
    program = (
        "import sys, linmod; print(linmod.lm('wage ~ educ*sex', linmod.datasets.load('wages')).summary(), *sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-W", "error", "-c", program], capture_output=True, check=True
    ).stdout.split()
    assert not {b"scipy.stats", b"scipy.optimize", b"matplotlib", b"sklearn", b"dask", b"polars"} & set(loaded)


def test_a_missing_extra_says_how_to_install_it(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(LinmodError, match=r'pip install "\.\[plot\]"'):
        lm("y ~ x", frame).plot()


def test_datasets():
    assert {name: len(datasets.load(name)) for name in datasets.names()} == {
        "wages": 526, "castle": 550, "longley": 16, "phillips": 56, "teeth": 60, "penguins": 344,
        "oats": 72, "npk": 24, "spruce": 395}  # fmt: skip
    for name, cells in {"oats": ["block", "variety", "nitrogen"], "spruce": ["tree", "day"]}.items():
        assert (datasets.load(name).groupby(cells).size().unstack() == 1).all(axis=None)
    assert (datasets.load("npk").groupby(["N", "P", "K"]).size() == 3).all()
    assert "Wooldridge" in datasets.describe("wages")
    with pytest.raises(DataError, match="Did you mean 'wages'"):
        datasets.load("wage")

"""Every feature against the answers that answers.R recorded."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_close

from linmod import LinmodError, anova, datasets, diagnostics, lm
from linmod.diagnostics.serial import durbin_watson_statistic

CASES = json.loads(Path(__file__).with_name("answers.json").read_text())


def cases(feature):
    chosen = [case for case in CASES if feature in case]
    names = [f"{case['formula']}{' weighted' * bool(case['weights'])}" for case in chosen]
    return pytest.mark.parametrize(
        ("model", "r"), [(case, case[feature]) for case in chosen], ids=names, indirect=["model"]
    )


@pytest.fixture
def model(request):
    case = request.param
    time = "year" if "lag(" in case["formula"] else None
    return lm(case["formula"], datasets.load(case["data"]), weights=case["weights"], subset=case["subset"], time=time)


def assert_columns(table, expected, rtol=1e-8):
    for name, values in expected.items():
        assert_close(np.atleast_1d(table[name]), np.atleast_1d(np.array(values, float)), rtol)


def assert_p_values(actual, expected):
    assert_allclose(actual, np.array(expected, float), rtol=1e-6, atol=1e-300)


@cases("fit")
def test_fit(model, r):
    r = r["answer"]
    assert_close(model.coef, list(r["coef"].values()))
    assert_close(model.stderr, list(r["stderr"].values()))
    assert_close(model.confint(0.8)["lower"], list(r["lower"].values()))
    scalars = [model.nobs, model.df_resid, model.sigma, model.r_squared, model.adj_r_squared, model.f_test.statistic]
    assert_allclose([*scalars, model.loglik, model.aic, model.bic], r["scalars"], rtol=1e-9)
    assert_close(model.fitted.head(4), r["fitted"])
    assert_close(model.residuals.tail(4), r["residuals"])


@cases("sequential")
def test_sequential_anova(model, r):
    assert_columns(model.anova(), r["answer"])
    assert_p_values(model.anova()["p_value"], r["answer"]["p_value"])


@cases("predict")
@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_prediction(model, r, interval):
    assert_close(
        model.predict(r["new"], interval=interval, level=0.9)[["fit", "lower", "upper"]], r["answer"][interval]
    )


@cases("robust")
def test_covariances(model, r):
    first = r["clusters"][0]
    options = {kind: {"vcov": kind} for kind in ("HC0", "HC1", "HC2", "HC3")} | {
        "one_way": {"cluster": first},
        "two_way": {"cluster": r["clusters"]},
        "HAC": {"vcov": "HAC", "lags": 3},
        "CR2": {"vcov": "CR2", "cluster": first},
    }
    for name, chosen in options.items():
        assert_close(model.update(**chosen).stderr.dropna(), list(r["answer"][name].values()), 1e-7)
    assert_p_values(model.update(**options["CR2"]).p_values.dropna(), list(r["answer"]["CR2_p"].values()))


@cases("marginal")
def test_marginal_tables(model, r):
    r = r["answer"]
    for kind, name in ((2, "two"), (3, "three")):
        table = model.anova(kind)
        # Where a term has no degrees of freedom left, car prints a blank for its sum of squares of zero.
        assert_columns(table, r[name] | {"sum_sq": np.nan_to_num(np.array(r[name]["sum_sq"], float))})
        if f"{name}_hc3" in r:
            assert_close(model.update(vcov="HC3").anova(kind)["statistic"], r[f"{name}_hc3"])
    assert_columns(model.drop1(), r["drop1"])


@cases("hypotheses")
def test_hypotheses(model, r):
    for vcov in ("classical", "HC1"):
        result = model.update(vcov=vcov).test(*r["restrictions"])
        assert_allclose([result.statistic, result.p_value], r["answer"][vcov], rtol=1e-8)
    assert_close(model.estimate(r["ratio"]).iloc[0, :2], r["answer"]["delta"])


@cases("nested")
def test_nested_models(model, r):
    smaller = model.update(r["smaller"])
    if smaller.nobs > model.nobs:
        smaller = smaller.update(data=datasets.load("penguins").dropna())
    assert_columns(anova(model, smaller).iloc[1], r["answer"])


@cases("selection")
def test_selection(model, r):
    assert_columns(model.add1(r["candidates"]), r["answer"]["add1"])
    assert set(re.split(" [~+] ", model.step(r["candidates"]).formula)[1:]) == set(r["answer"]["step"])


@cases("means")
def test_marginal_means(model, r):
    variable, by, r = r["variable"], r.get("by"), r["answer"]
    assert_columns(model.means(variable, by=by), r["means"])
    assert_close(model.update(vcov="HC1").means(variable, by=by)["stderr"], r["robust"])
    for adjust, expected in r["pairwise"].items():
        # R's studentized range is good to about four digits.
        assert_columns(model.pairwise(variable, by=by, adjust=adjust), expected, 1e-4 if adjust == "tukey" else 1e-8)


@cases("slopes")
def test_slopes(model, r):
    assert_columns(model.slopes(r["variable"], by=r["by"]), r["answer"], 1e-7)


@cases("influence")
def test_influence(model, r):
    assert_close(model.influence(dfbetas=True).drop(columns="covratio").head(6), r["answer"], 1e-7)


@cases("vif")
def test_variance_inflation(model, r):
    assert_close(diagnostics.vif(model)["gvif"], r["answer"], 1e-7)


@cases("diagnostics")
def test_diagnostics(model, r):
    arguments = {"breusch_godfrey": [3], "chow": [25]}
    for name, expected in r["answer"].items():
        if name == "durbin_watson" and "lag(inflation" in model.formula:
            with pytest.raises(LinmodError, match="breusch_godfrey"):
                diagnostics.durbin_watson(model)
            assert_allclose(durbin_watson_statistic(model._inference.fit), expected[0])
            continue
        result = getattr(diagnostics, name)(model, *arguments.get(name, []))
        if name == "condition_number":
            assert result == (np.inf if model.aliased else pytest.approx(expected))
        else:
            assert_allclose([result.statistic, result.p_value], expected, rtol=1e-5, err_msg=name)

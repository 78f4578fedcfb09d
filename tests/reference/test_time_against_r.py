"""A shuffled panel with gaps, against the answers that time.R recorded."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_close

from linmod import diagnostics, lm

R = json.loads(Path(__file__).with_name("time.json").read_text())
PANEL = pd.DataFrame(R["data"])
DYNAMIC = "y ~ lag(y, 1:2) + lag(x, 0:1)"


def fit(formula, **options):
    return lm(formula, PANEL, panel="firm", time="year", **options)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: case["formula"])
def test_lags(case):
    model = fit(case["formula"])
    assert model.nobs == case["nobs"]
    assert_close(model.coef, case["coef"])


@pytest.mark.parametrize("kind", ["HAC", "DK"])
def test_sandwiches_honour_gaps(kind):
    assert_close(
        fit("y ~ lag(x, 0:1)", weights="w", subset="year != 2015", vcov=kind, lags=3).vcov, R["sandwiches"][kind]
    )


def test_driscoll_kraay_has_fixests_defaults_and_needs_no_panel():
    model = lm("y ~ x", PANEL, time="year", vcov="DK")
    assert_close(model.stderr, R["fixest_dk"]["stderr"])
    assert_allclose(model.p_values, R["fixest_dk"]["p_value"], rtol=1e-7)


@pytest.mark.parametrize("case", R["serial"], ids=["normal", "exact"])
def test_serial_tests(case):
    model = fit("y ~ x", subset=f"year <= {case['last']}")
    result = diagnostics.durbin_watson(model, "greater")
    assert_allclose([result.statistic, result.p_value], case["durbin_watson"], rtol=1e-6)
    assert "by year within firm" in result.method
    assert_close(diagnostics.breusch_godfrey(model, 2).statistic, case["breusch_godfrey"])


def test_long_run_multiplier():
    model = fit(DYNAMIC)
    assert_close(model.slopes()[["estimate", "stderr"]], [R["long_run"]])
    assert_close(model.effect({"x": (2, 3)})[["estimate", "stderr"]], [R["long_run"]])
    assert "long-run" in model.slopes("x").to_text()


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_forecast(interval):
    expected = R["forecast"]
    future = pd.DataFrame({"firm": "f3", "year": range(2023, 2027), "x": expected["x"]})
    both = pd.concat([future.assign(firm="f5", x=1.0), future], keys=["other", "own"]).sample(frac=1, random_state=0)
    table = fit(DYNAMIC).forecast(both, interval=interval, level=0.9).loc["own"].sort_index()
    assert_close(table["fit"], expected["fit"])
    assert_close(table["stderr"], expected[interval], 1e-7)
    if interval == "prediction":
        assert_close(table["upper"], expected["upper"], 1e-7)

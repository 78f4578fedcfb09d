"""What the recorded answers of R do not cover."""

import numpy as np
import pytest
from scipy import stats
from support import assert_close, sample_frame

from linmod import LinmodError, diagnostics, lm


def test_influence_is_what_leaving_the_row_out_does(frame):
    model, without = lm("y ~ x + g", frame, weights="w"), lm("y ~ x + g", frame[1:], weights="w")
    row = model.influence(dfbetas=True).iloc[0]
    assert_close(row.iloc[6:], (model.coef - without.coef) / (model.stderr * without.sigma / model.sigma))
    forecast = without.predict(frame[:1], interval="prediction").iloc[0]
    assert_close(row["student_resid"], (frame.y[0] - forecast["fit"]) / forecast["stderr"])


def test_a_row_of_leverage_one(frame):
    frame.loc[0, "g"] = "zone"
    assert_close(lm("y ~ x + g", frame).influence().iloc[0], [1, *[np.nan] * 5])


def test_chow_by_condition_or_position(frame):
    model = lm("y ~ x + z", frame.assign(year=1900 + frame.index))
    separate = sum(lm("y ~ x + z", part).ss_resid for part in (frame[:50], frame[50:]))
    expected = (model.ss_resid - separate) / 3 / (separate / 114)
    assert_close([diagnostics.chow(model, split).statistic for split in ("year >= 1950", 50)], [expected] * 2)
    with pytest.raises(LinmodError, match="regime empty"):
        diagnostics.chow(model, "year > 3000")


def test_forecast_test(frame):
    early, whole = lm("y ~ x + g", frame, weights="w", subset=frame.index < 100), lm("y ~ x + g", frame, weights="w")
    result = diagnostics.forecast_test(early, frame[100:])
    expected = (whole.ss_resid - early.ss_resid) / 20 / early.sigma**2
    assert_close([result.statistic, result.p_value, *result.df], [expected, stats.f.sf(expected, 20, 96), 20, 96])


def test_breusch_pagan_adds_the_constant_that_a_model_lacks(frame):
    model = lm("y ~ 0 + x + z", frame)
    auxiliary = lm("e ~ x + z", frame.assign(e=model.residuals**2))
    assert_close([diagnostics.breusch_pagan(model).statistic], [120 * auxiliary.r_squared])


def test_large_problems_get_a_named_method_in_place_of_the_usual_one():
    frame = sample_frame(6000)
    model = lm("y ~ x + firm*h", frame)
    assert diagnostics.shapiro_wilk(model).name == "Jarque-Bera test"
    assert "normal approximation" in str(diagnostics.durbin_watson(model))
    special = lm("e ~ poly(f, 2)", {"e": model.residuals**2, "f": model.fitted})
    assert "Special form" in str(diagnostics.white(model))
    assert_close(diagnostics.white(model).statistic, 6000 * special.r_squared)


@pytest.mark.parametrize("rows", [9, 40, 120])
@pytest.mark.parametrize("name", ["breusch_pagan", "durbin_watson", "shapiro_wilk", "reset"])
def test_the_statistic_is_the_critical_value_at_its_own_p_value(name, rows):
    result = getattr(diagnostics, name)(lm("y ~ x", sample_frame(rows)))
    assert np.abs(np.array(result.critical_value(result.p_value)) - result.statistic).min() < 1e-5


def test_durbin_watson_by_side_and_with_a_lagged_response(frame):
    model = lm("y ~ lag(x)", frame, time="row()")
    both, *sides = (diagnostics.durbin_watson(model, side).p_value for side in ("two-sided", "greater", "less"))
    assert_close([sum(sides), both], [1, 2 * min(sides)])
    assert "durbin_watson" not in lm("y ~ lag(y)", frame, time="row()").diagnose().index


def test_diagnose_lists_the_applicable_tests(frame):
    model = lm("y ~ x + z", frame.assign(y=frame.y + frame.x**2))
    table = model.diagnose()
    assert table.loc["reset", "result"] == "rejected" and table.loc["vif", "result"] == "fine"
    assert table.loc["white", "p_value"] == diagnostics.white(model).p_value
    assert "reset" not in lm("y ~ g", frame).diagnose().index
    with pytest.raises(LinmodError, match="perfectly"):
        lm("I(2*x + 1) ~ x", frame).diagnose()

"""Forecasts and long-run effects, against recursions written out by hand and against equivalent models."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import assert_close, sample_frame

from linmod import LinmodError, LinmodWarning, lm, load


@pytest.fixture
def series():
    data = sample_frame(60).assign(t=np.arange(60))
    return data.assign(y=data.y.ewm(alpha=0.5).mean())


def both_parts(series):
    return series[:55], series[55:].drop(columns="y")


def test_without_a_lagged_response_a_forecast_is_a_prediction_with_history(series):
    past, future = both_parts(series)
    model = lm("y ~ lag(x, 0:2) + lag(g)", past, time="t", vcov="HC1")
    assert_close(model.forecast(future, interval="prediction"), model.predict(series, interval="prediction")[55:])
    static = lm("y ~ x", past)
    assert_close(static.forecast(future), static.predict(future))


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"vcov": "HAC"}, {"vcov": "CR2", "cluster": "firm"}], ids=str
)
def test_one_period_ahead_is_a_prediction(series, options):
    past, future = both_parts(series)
    model = lm("y ~ g*lag(y) + x + offset(z)", past, time="t", **options)
    assert_close(model.forecast(future, interval="prediction")[:1], model.predict(series, interval="prediction")[55:56])


@pytest.mark.parametrize(
    ("formula", "response"),
    [
        ("log(y) ~ lag(log(y)) + x", lambda d: np.log(d.y)),
        ("log(y) ~ log(lag(y)) + x", lambda d: np.log(d.y)),
        ("diff(y) ~ lag(diff(y)) + x", lambda d: d.y.diff()),
        ("diff(y) ~ diff(lag(y)) + x", lambda d: d.y.diff()),
        ("I(100*diff(log(y))) ~ I(100*lag(diff(log(y)))) + x", lambda d: 100 * np.log(d.y).diff()),
        ("I(y/w) ~ lag(I(y/w)) + x", lambda d: d.y / d.w),
    ],
)
def test_a_transformed_response_is_fed_back_on_its_own_scale(series, formula, response):
    past, future = both_parts(series)
    model, plain = lm(formula, past, time="t"), lm("v ~ lag(v) + x", past.assign(v=response(past)), time="t")
    values = [response(past).iloc[-1]]
    for x in future.x:
        values.append(model.coef @ [1, values[-1], x])
    assert_close(model.forecast(future), values[1:])
    assert_close(model.forecast(future, interval="prediction"), plain.forecast(future, interval="prediction"))
    assert_close(model.slopes("x"), model.estimate(f"x / (1 - {model.coef.index[1]})"))


def test_error_correction_is_the_model_in_levels(series):
    past, future = both_parts(series)
    changes, levels = (
        lm(formula, past, time="t") for formula in ("diff(y) ~ lag(y) + lag(diff(y)) + x", "y ~ lag(y, 1:2) + x")
    )
    assert_close(past.y.iloc[-1] + changes.forecast(future).cumsum(), levels.forecast(future))
    assert_close(changes.slopes("x"), levels.slopes("x"))
    # The change's moving-average weights are the differences of the level's.
    first, second = levels.coef.iloc[1:3]
    weights = [0, 1]
    for _ in range(4):
        weights.append(first * weights[-1] + second * weights[-2])
    wide, narrow = (changes.forecast(future, interval=kind)["stderr"] for kind in ("prediction", "confidence"))
    assert_close(wide**2 - narrow**2, changes.sigma**2 * np.cumsum(np.diff(weights) ** 2))


def test_each_kind_of_time_continues(series):
    past, future = both_parts(series)
    formula, days = "y ~ lag(y, c(1, 3)) + lag(x)", pd.bdate_range("2020-01-01", periods=60)
    months = pd.date_range("2001-01-31", periods=60, freq="ME")
    expected = lm(formula, past, time="t").forecast(future)
    for model, new in [
        (lm(formula, past, time="row()"), future),
        (lm(formula, past.assign(t=days[:55]), time="rank(t)"), future.assign(t=days[55:].astype(str))),
        (lm(formula, past.set_index(months[:55].rename("month"))), future.set_index(months[55:])),
        (lm(formula, series, time="t", subset="t < 55"), series[55:]),
    ]:
        assert_close(model.forecast(new), expected)


def test_a_gap_or_a_missing_value_spoils_only_what_depends_on_it(series):
    past, future = both_parts(series)
    model = lm("y ~ lag(y, 2) + x", past, time="t")
    for new in (future.drop(55), future.assign(x=future.x.mask(future.t == 55))):
        with pytest.warns(LinmodWarning, match="Forecasts are NaN"):
            table = model.forecast(new, interval="prediction")
        assert_close(table.dropna(), model.forecast(future, interval="prediction").loc[[56, 58]])


@pytest.mark.parametrize("term", ["I(lag(y)^2)", "lag(log(y))", "lead(y)", "I(lag(y) > 10)", "scale(lag(y))"])
def test_what_cannot_be_fed_back_is_named(series, term):
    model = lm(f"y ~ x + {term}", series, time="t")
    for ask in (lambda: model.forecast({"t": 60, "x": 1}), lambda: model.slopes("x")):
        with pytest.raises(LinmodError, match="cannot be fed back") as caught:
            ask()
        assert str(caught.value).startswith(term)


def test_refusals(series, tmp_path):
    model = lm("y ~ lag(y) + x + g", series, time="t")
    model.save(tmp_path / "model.json")
    explosive = lm("y ~ lag(y) + x", series.assign(y=1.2**series.t + series.z), time="t")
    new = {"t": [60, 61], "x": 1, "g": "west"}
    for ask, message in [
        (lambda: load(tmp_path / "model.json").forecast(new), r"predict\(\)"),
        (lambda: model.forecast(new | {"t": [60, 60]}), "repeats"),
        (lambda: model.forecast({"t": 60, "g": "west"}), "no column 'x'"),
        (lambda: model.update(time="row()", subset="t < 50").forecast(new), "which row"),
        (lambda: model.means("g"), r"effect\(\)"),
        (lambda: model.slopes("y"), "in the response"),
        (lambda: model.update("y ~ g*lag(y) + x").slopes("x"), "interaction"),
        (lambda: explosive.slopes("x"), "not stable"),
    ]:
        with pytest.raises(LinmodError, match=message):
            ask()


def test_long_run_elasticity(series):
    model = lm("log(y) ~ lag(log(y)) + log(x)", series, time="t")
    assert_close(model.slopes("x", elasticity=True), model.estimate("log(x) / (1 - lag(log(y)))"))


@pytest.mark.parametrize(("formula", "options"), [("y ~ x | lag(g)", {}), ("y ~ x", {"weights": "lag(w)"})], ids=str)
def test_lags_outside_the_terms_reach_the_fitted_rows(series, formula, options):
    past, future = both_parts(series)
    model = lm(formula, past, time="t", **options)
    assert_close(model.forecast(future, interval="prediction"), model.predict(series, interval="prediction")[55:])
    given = {"interval": "prediction", "weights": "w"}
    assert_close(model.forecast(future, **given), model.predict(series, **given)[55:])


def test_an_absorbed_lag_of_the_response_is_refused_as_its_dummies_are(series):
    past, future = both_parts(series.assign(y=series.y - series.y.median()))
    for formula in ("y ~ x + lag(y > 0)", "y ~ x | lag(y > 0)"):
        model = lm(formula, past, time="t")
        with pytest.raises(LinmodError, match="cannot be fed back"):
            model.slopes("x")
        with pytest.raises(LinmodError, match="cannot be fed back"):
            model.forecast(future)


@pytest.mark.parametrize(("fitted", "new"), [(int, str), (str, int), (str, float), (int, float), ("category", str)])
def test_a_unit_is_found_whatever_type_its_label_has(series, fitted, new):
    past, future = both_parts(series.assign(unit=series.t % 2 + 7, t=series.t // 2))
    model = lm("y ~ lag(y) + x", past.astype({"unit": fitted}), time="t", panel="unit")
    expected = lm("y ~ lag(y) + x", past, time="t", panel="unit").forecast(future)
    assert expected.notna().all()
    assert_close(model.forecast(future.astype({"unit": new})), expected)


def test_a_variable_that_is_only_lagged_can_be_left_out(series):
    past, future = both_parts(series)
    model = lm("y ~ lag(y) + lag(x, 2:3) + lag(g, 2)", past, time="t")
    expected = model.forecast(future, interval="prediction")[:2]
    assert_close(model.forecast({"t": [55, 56]}, interval="prediction"), expected)
    with pytest.warns(LinmodWarning, match="NaN for 1 row"):
        model.forecast({"t": [55, 56, 57]})
    for formula in ("y ~ lag(x, 0:1)", "y ~ diff(x)", "y ~ lag(lead(x, 2))"):
        with pytest.raises(LinmodError, match="no column 'x'"):
            lm(formula, past, time="t").forecast({"t": [55]})


@pytest.mark.parametrize(("recent", "seasonal", "is_stable"), [(0.5, 0.3, True), (0.5, 0.7, False), (-0.5, 0.7, False)])
def test_the_long_run_with_a_lag_of_a_year_of_hours(recent, seasonal, is_stable):
    """With an even lag and a positive weight on it, the process is stable just if |recent| + seasonal < 1."""
    season = 8760
    x, noise = np.random.default_rng(0).normal(size=(2, season + 500))
    y = noise.copy()
    for t in range(season, len(y)):
        y[t] = recent * y[t - 1] + seasonal * y[t - season] + x[t] + noise[t] / 100
    model = lm(f"y ~ lag(y) + lag(y, {season}) + x", {"x": x, "y": y}, time="row()")
    if is_stable:
        assert_close(model.slopes("x"), model.estimate(f"x / (1 - lag(y) - lag(y, {season}))"))
    else:
        with pytest.raises(LinmodError, match="not stable"):
            model.slopes("x")


def test_a_long_lag_costs_no_memory_for_the_periods_between():
    season, horizon = 8760, 400
    y = list(np.random.default_rng(0).normal(size=season + 100))
    model = lm(f"y ~ lag(y) + lag(y, {season})", {"t": np.arange(len(y)), "y": y}, time="t")
    tracemalloc.start()
    try:
        forecasts = model.forecast({"t": len(y) + np.arange(horizon)})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    for _ in range(horizon):
        y.append(model.coef.to_numpy() @ [1, y[-1], y[-season]])
    assert_close(forecasts, y[-horizon:])
    assert peak < 8 * season * horizon

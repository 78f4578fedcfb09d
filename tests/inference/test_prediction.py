import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import DataError, LinmodError, LinmodWarning, lm


def test_one_row_out_for_each_row_in(frame):
    model = lm("y ~ poly(x, 2) + g + I(z - mean(z))", frame)
    new = frame.iloc[[7, 3, 3, 9]].assign(
        g=[frame.g[7], None, frame.g[3], frame.g[9]], x=lambda d: d.x.mask(d.index == 9)
    )
    predicted = model.predict(new, interval="confidence")
    assert predicted.index.equals(new.index)
    assert_close(predicted["fit"], [model.fitted[7], np.nan, model.fitted[3], np.nan])
    assert model.predict(new[:0]).empty and model.predict({"x": None, "g": None, "z": None}).isna().all()


def test_a_series_is_one_row_and_lags_need_the_rows_before(frame):
    assert_close(lm("y ~ x + z", frame).predict(frame.mean(numeric_only=True)), [frame.y.mean()])
    with pytest.warns(LinmodWarning, match="periods before"):
        lm("y ~ lag(x)", frame, time="row()").predict({"x": 3})


def test_levels_match_by_label(frame):
    model = lm("y ~ g + d", frame.assign(d=pd.Categorical(frame.k % 3)))
    expected = model.predict({"g": "west", "d": [2, 0]})
    for d in ([2.0, 0.0], ["2", " 0"], pd.Categorical([2, 0], [5, 2, 0])):
        assert_close(model.predict({"g": pd.Categorical(["west"] * 2, ["other", "west"]), "d": d}), expected)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": 1, "g": "wets"}, "g has 'wets'.*Did you mean 'west'"),
        ({"X": 1, "g": "west"}, "no column 'x'. Did you mean 'X'"),
        ({"x": "high", "g": "west"}, "In x.*'high'"),
        ({"x": np.inf, "g": "west"}, "x is infinite"),
    ],
)
def test_bad_new_data(frame, new, message):
    with pytest.raises(DataError, match=message):
        lm("y ~ x + g", frame).predict(new)


def test_rows_that_cannot_be_estimated(frame):
    model = lm("y ~ g*h + x + twice", frame.query("g != 'north' or h != 'no'").assign(twice=lambda d: 2 * d.x + 1))
    new = {
        "g": ["north", "north", "west", "west"],
        "h": ["no", "yes", "no", "no"],
        "x": 50,
        "twice": [101, 101, 101, 101.01],
    }
    with pytest.warns(LinmodWarning, match="NaN for 2 rows"):
        predicted = model.predict(new, interval="prediction")
    assert predicted.isna().all(axis=1).tolist() == [True, False, False, True]


def test_prediction_intervals_of_a_weighted_fit(frame):
    by_expression, by_array = lm("y ~ x", frame, weights="1/w"), lm("y ~ x", frame, weights=1 / frame.w)
    new = {"x": [2.0, 5.0], "w": 4.0}
    mean = by_expression.predict(new, interval="confidence")
    expected = np.sqrt(mean["stderr"] ** 2 + 4 * by_expression.sigma**2)
    assert_close(by_expression.predict(new, interval="prediction")["stderr"], expected)
    for weights in (0.25, [0.25, 0.25], "1/w"):
        assert_close(by_array.predict(new, interval="prediction", weights=weights)["stderr"], expected)
    for model in (by_array, by_expression):
        with pytest.raises(DataError, match="Pass weights="):
            model.predict({"x": 2.0}, interval="prediction")


@pytest.mark.parametrize(
    ("response", "undo"),
    [("log(y)", np.exp), ("log10(y)", lambda v: 10**v), ("log1p(y)", np.exp), ("log(1 + y)", np.exp)],
)
def test_the_response_scale(frame, response, undo):
    model, less = lm(f"{response} ~ x", frame), response in ("log1p(y)", "log(1 + y)")
    logs, levels = (model.predict(frame[:3], interval="prediction", scale=scale) for scale in ("model", "response"))
    assert_close(levels["fit"], undo(logs["fit"]) * undo(model.residuals).mean() - less)
    assert_close(levels[["lower", "upper"]], undo(logs[["lower", "upper"]]) - less)


@pytest.mark.parametrize("options", [{"scale": "response"}, {"interval": "both"}, {"level": 95}, {"weights": 2}])
def test_bad_options(frame, options):
    with pytest.raises(LinmodError):
        lm("sqrt(y) ~ x", frame).predict(frame, **options)

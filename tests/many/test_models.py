"""The ways of asking for many models, and what stops the call."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close, assert_same_fit

from linmod import DataError, LinmodError, LinmodWarning, compare, datasets, lm


@pytest.mark.parametrize(
    "convert",
    [lambda own: own[::-1], lambda own: own.astype("Float64"), pl.from_pandas, pd.DataFrame.to_numpy],
    ids=["another order", "nullable", "polars", "array"],
)
def test_a_matrix_gives_a_model_for_each_column(frame, convert):
    frame.loc[3, "y"] = np.nan
    # The first has the name of a predictor, and must not take its place.
    matrix = pd.DataFrame({"x": frame.y, "other": frame.w})
    models = lm("log(Y) ~ x", frame, env={"Y": convert(matrix)})
    for model, name in zip(models.values(), "yw", strict=True):
        assert_same_fit(model, lm(f"log({name}) ~ x", frame))


@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_a_transposed_matrix_is_refused(frame, rows, convert):
    with pytest.raises(DataError, match="Transpose it"):
        lm("Y ~ x", frame, env={"Y": convert(np.ones((rows, len(frame))))})


def test_a_frame_with_other_labels_is_refused(frame):
    with pytest.raises(DataError, match="none of the data's labels"):
        lm("Y ~ x", frame, env={"Y": frame[["y", "z"]].rename(index=str)})


@pytest.mark.parametrize("right", ["x", "poly(x, 2)"])
@pytest.mark.parametrize(("response", "message"), [("g", "must be numeric"), ("I(1/k)", "infinite")])
def test_a_bad_response_stops_the_call(frame, as_source, right, response, message):
    with pytest.raises(DataError, match=message):
        lm(f"cbind(y, {response}) ~ {right}", as_source(frame), by="h")


def test_a_time_that_repeats_in_one_group_stops_the_call(frame):
    frame["t"] = frame.groupby("h").cumcount().mask(frame.index == 50, 0)
    with pytest.raises(DataError, match=f"In the model of {frame.h[50]}: The time .* repeats"):
        lm("y ~ lag(x)", frame, by="h", time="t")


def test_a_small_group_is_blank_with_a_note_and_its_label_stays_text(frame):
    models = lm("y ~ x + z", frame.assign(size=np.where(frame.index < 2, "<i>few", "many")), by="size")
    assert models.coef.loc["<i>few"].isna().all() and list(dict(models.items())) == ["many"]
    assert "fewer rows than coefficients" in models.failures["<i>few"]
    assert len(models.items()) == len(models.values()) == 1 < len(models)
    for shown in (models, models.tidy(), models.glance(), models.anova()):
        assert "&lt;i&gt;few" in shown._repr_html_() and "<i>few" not in shown._repr_html_()


def test_when_nothing_is_fitted_there_is_one_remedy(frame):
    with pytest.raises(DataError, match=r"than coefficients\. Use fewer groups"):
        lm("y ~ z", frame, by="x")
    with pytest.raises(DataError, match="None of the 30 models.*Lower the degree") as caught:
        lm("y ~ poly(k, 2)", frame.assign(k=frame.index % 30), by="k")
    assert "fewer groups" not in str(caught.value)


def test_groups_from_an_array_cannot_place_new_rows(frame):
    models = lm("y ~ x", frame, by=frame.g.to_numpy())
    assert_close(models.predict(interval="confidence").fit, lm("y ~ g*x", frame).fitted)
    with pytest.raises(LinmodError, match="new rows have no group"):
        models.predict(frame)


def test_a_wrong_name_says_what_a_right_one_is(frame):
    with pytest.raises(KeyError, match=r"tuple \(g, h\), such as \('north', 'no'\)"):
        lm("y ~ x", frame, by=["g", "h"])["west"]
    with pytest.raises(KeyError, match=r"Did you mean 3\?"):
        lm("y ~ 1", frame, by="k")["3"]
    with pytest.raises(AttributeError, match=r"models\[name\].summary"):
        lm("y ~ x", frame, by="g").summary()


def test_a_pickle_has_only_the_used_columns(frame):
    saved = pickle.dumps(lm("cbind(y, z) ~ x", frame.assign(note="private"), by="g"))
    assert b"private" not in saved
    assert_same_fit(pickle.loads(saved)["west", "z"], lm("z ~ x", frame, subset="g == 'west'"))


def test_update_and_compare(frame):
    models = lm("y ~ x", frame, by="g").update(". ~ . + z", by="h")
    separate = {label: lm("y ~ x + z", rows) for label, rows in frame.groupby("h")}
    assert compare(models).to_text() == compare(separate).to_text()


def test_manova_says_why_a_line_is_blank(frame):
    table = lm("cbind(y, z, w) ~ g", frame[8:14]).manova(test="hotelling")
    assert np.isnan(table.statistic["g"]) and "Too few residual degrees" in table.to_text()
    assert "more notes" in lm("cbind(y, z) ~ g", frame, by="k").manova().to_text()


def test_manova_of_a_matrix_is_that_of_its_columns(frame):
    matrix = pd.DataFrame({"g": frame.y, "other": frame.z})
    assert_close(lm("Y ~ g", frame, by="h", env={"Y": matrix}).manova(), lm("cbind(y, z) ~ g", frame, by="h").manova())


@pytest.mark.parametrize("vcov", ["classical", "HAC"], ids=["stacked", "separate"])
def test_intervals_for_the_rows_used_pass_over_a_level_outside_the_subset(frame, vcov):
    options = {"subset": "g != 'west'", "vcov": vcov}
    intervals = lm("cbind(y, z) ~ x + g", frame, **options).predict(interval="prediction")
    assert_close(intervals["z"], lm("z ~ x + g", frame, **options).predict(interval="prediction"))


@pytest.mark.parametrize("vcov", ["classical", "HAC"], ids=["stacked", "separate"])
@pytest.mark.parametrize("column", ["x", "g", "h"])
def test_a_new_row_with_a_missing_value_is_nan_without_a_warning(frame, vcov, column):
    new = frame[:4].copy()
    new.loc[1, column] = None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        predicted = lm("y ~ x + g", frame, by="h", vcov=vcov).predict(new)
    assert predicted.isna().tolist() == [False, True, False, False]


@pytest.mark.parametrize("vcov", ["classical", "HAC"], ids=["stacked", "separate"])
def test_the_warning_counts_only_rows_whose_group_or_level_is_unknown(frame, vcov):
    first, second = frame.h.unique()[:2]
    models = lm("y ~ x + g", frame[(frame.h != first) | (frame.g != "west")], by="h", vcov=vcov)
    new = pd.DataFrame({"x": [1, 1, np.nan, 1], "g": "west", "h": [first, "unseen", second, second]})
    with pytest.warns(LinmodWarning, match="NaN for 2 rows") as caught:
        predicted = models.predict(new)
    assert len(caught) == 1
    assert predicted.isna().tolist() == [True, True, True, False]


def test_several_responses_warn_of_a_row_that_they_cannot_estimate():
    teeth = datasets.load("teeth").query("not (supplement == 'VC' and dose == 2)")
    models = lm("cbind(length, root=sqrt(length)) ~ supplement*C(dose)", teeth)
    with pytest.warns(LinmodWarning, match="NaN for 1 row: .*cannot estimate"):
        found = models.predict({"supplement": ["VC", "OJ", None], "dose": 2})
    assert found.isna().all(axis=1).tolist() == [True, False, True]

"""Matching rows by time. The expected lags are pandas' shifts of rows that are in order."""

import pickle
import weakref

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import LinmodError, diagnostics, lm, load, scan
from linmod.data.dask_source import DaskSource
from linmod.data.source import ReadPlan

COUNT = 40
TIMES = {
    "years": np.arange(1980, 2020),
    "every fifth": 1803.0 + 5 * np.arange(COUNT),
    "years as text": np.arange(980, 1020).astype(str),
    "long integers": 2**60 + np.arange(COUNT),
    "durations": pd.to_timedelta(np.arange(COUNT) * 90, "min"),
    "text": pd.period_range("2001-01", periods=COUNT, freq="M").astype(str),
    **{
        step: pd.date_range("2019-12-30", periods=COUNT, freq=step)
        for step in ("YS", "YE", "QS", "QE", "MS", "ME", "W", "D", "2D", "15min")
    },
    "the 30th": pd.DatetimeIndex([pd.Timestamp("2019-12-30") + pd.DateOffset(months=n) for n in range(COUNT)]),
    **{f"periods {step}": pd.period_range("2001", periods=COUNT, freq=step) for step in ("Y", "Q-MAR", "M", "W")},
    "days as clocks change": pd.date_range("2021-03-10 09:00", periods=COUNT, tz="Europe/Paris"),
    "hours as clocks change": pd.date_range("2021-10-30", periods=COUNT, freq="h", tz="Europe/Paris"),
    "days without a midnight": pd.date_range("2018-10-20", periods=COUNT).tz_localize(
        "America/Sao_Paulo", nonexistent="shift_forward"
    ),
}


@pytest.fixture
def panel():
    """Six firms over twenty years, in order, with the lag of x as `past`."""
    data = sample_frame().assign(firm=np.repeat(list("abcdef"), 20), year=np.tile(np.arange(2001, 2021), 6))
    return data.assign(past=data.groupby("firm").x.shift(), day=pd.to_datetime(data.year.astype(str), format="%Y"))


def shuffled(data):
    return data.sample(frac=1, random_state=0)


def assert_same_numbers(actual, expected):
    assert actual.nobs == expected.nobs
    assert_close(actual.tidy(), expected.tidy())


@pytest.mark.parametrize("name", TIMES)
def test_one_period_is_the_step_that_the_times_share(name):
    data = sample_frame(COUNT).assign(t=TIMES[name])
    expected = lm("y ~ past", data.assign(past=data.x.shift()).drop([7, 8]))
    assert_same_numbers(lm("y ~ lag(x)", shuffled(data.drop(7)), time="t"), expected)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("container", ["pandas", "arrow", "parquet", "streamed"])
def test_a_date_index_gives_the_time_and_the_units(panel, container, named, tmp_path):
    data = shuffled(panel).set_index(["firm", "day"])
    data = data if named else data.rename_axis([None, None])
    data.to_parquet(path := tmp_path / "panel.parquet")
    given = {"pandas": data, "arrow": pa.table(data), "parquet": path, "streamed": scan(path, batch_rows=7)}[container]
    assert_same_numbers(lm("y ~ lag(x)", given), lm("y ~ past", panel))


def test_a_dask_index_and_panel(panel):
    data = dd.from_pandas(panel.set_index("day").rename_axis(None), npartitions=3)
    assert_same_numbers(lm("y ~ lag(x)", data, panel="firm"), lm("y ~ past", panel))


def test_the_index_is_the_time_even_if_a_column_has_its_name(panel):
    data = panel.set_index("day").assign(day=0)
    for given in (data, dd.from_pandas(data, npartitions=3)):
        assert_same_numbers(lm("y ~ lag(x)", given, panel="firm"), lm("y ~ past", panel))


def test_forms_of_panel_and_time(panel):
    data, expected = shuffled(panel), lm("y ~ past", panel)
    data = data.assign(half=data.firm < "d", third=data.firm.map(dict(zip("abcdef", [0, 1, 2] * 2))))
    for given, options in [
        (data, {"panel": "half:third", "time": "year - 2000"}),
        (data, {"panel": data.firm.to_numpy(), "time": panel.day}),
        (data.set_index(["firm", "year"]), {"panel": "firm", "time": "year"}),
        (pl.from_pandas(data), {"panel": "firm", "time": "rank(sqrt(year))"}),
        (panel.sort_values("year", kind="stable"), {"panel": "firm", "time": "row()"}),
    ]:
        assert_same_numbers(lm("y ~ lag(x)", given, **options), expected)


def test_lags_in_weights_subset_and_clusters(panel):
    model = lm("y ~ z", shuffled(panel), panel="firm", time="year", weights="lag(x)", subset="diff(x) > -3")
    expected = lm("y ~ z", panel, weights="past", subset="x - past > -3")
    assert_same_numbers(model, expected)
    assert_same_numbers(model.update(cluster="k"), expected.update(cluster="k"))
    assert_same_numbers(model.update(cluster="round(lag(x))"), expected.update(cluster="round(past)"))


def test_several_lags_are_one_term_with_usable_names(panel):
    model, separate = (lm(f"y ~ {terms}", panel, panel="firm", time="year") for terms in ("lag(x, 0:1)", "x + past"))
    assert list(model.coef.index) == ["Intercept", "lag(x, 0)", "lag(x, 1)"]
    assert list(model.anova().index) == ["lag(x, 0:1)", "Residuals"]
    assert_close(model.test("lag(x, 0) + lag(x,1) = 1").statistic, separate.test("x + past = 1").statistic)
    assert_close(model.test("lag(x, 0:1)").statistic, separate.f_test.statistic)
    for lags in ([0, 1], [2, 3]):
        names = model.update("y ~ lead(x, ks)", env={"ks": lags}).coef.index[1:]
        assert list(names) == [f"lead(x, {lag})" for lag in lags]


def test_a_function_of_a_whole_column_is_lagged_after_it_is_computed(panel):
    data = shuffled(panel)
    ranked = data.assign(past=data.x.rank().sort_index().groupby(panel.firm).shift())
    model = lm("y ~ lag(f(x))", data, panel="firm", time="year", env={"f": lambda x: pd.Series(x).rank()})
    assert_same_numbers(model, lm("y ~ past", ranked))


def test_float32_rounding_follows_the_lags(panel):
    data = shuffled(panel).assign(a=(panel.x / 7).astype("float32"), b=(1 - panel.x / 7).astype("float32"))
    assert lm("y ~ lag(a, 0:1) + lag(b)", data, panel="firm", time="year").aliased == ["lag(b)"]


def test_a_row_without_a_time_or_unit_is_dropped_and_leaves_a_gap(panel):
    data = panel.assign(year=panel.year.mask(panel.index == 5), firm=panel.firm.mask(panel.index == 30))
    model = lm("y ~ lag(x)", data, panel="firm", time="year", vcov="HC1")
    assert_same_numbers(model, lm("y ~ past", panel.drop([5, 6, 30, 31]), vcov="HC1"))
    assert model.dropped[["time year", "panel firm"]].sum().tolist() == [1, 1]


def test_units_with_disjoint_times(panel):
    apart = panel.assign(year=panel.index + 10**9 * (panel.firm > "c"))
    assert_same_numbers(lm("y ~ lag(x)", apart, panel="firm", time="year"), lm("y ~ past", panel))
    alternating = panel.assign(year=2 * panel.year + (panel.firm > "c"))
    with pytest.raises(LinmodError, match="one period of year is 1"):
        lm("y ~ lag(x)", alternating, panel="firm", time="year")
    with pytest.raises(LinmodError, match="No two rows"):
        lm("y ~ x", alternating, panel="firm", time="year", vcov="HAC", lags=1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, r"time='row\(\)'"),
        ("y ~ lead(x)", {"panel": "firm"}, "needs a time"),
        ("y ~ x", {"vcov": "DK"}, "needs a time"),
        ("y ~ diff(x)", {"time": "year"}, "repeats, as 2001 does.*panel="),
        ("y ~ x", {"time": "day", "vcov": "HAC"}, "repeats.*panel="),
        ("y ~ lag(x)", {"time": "year", "panel": "g"}, "within a unit of g.*panel="),
        ("y ~ lag(x)", {"time": "x"}, "whole numbers.*rank"),
        ("y ~ lag(x)", {"time": "g"}, "has text"),
        ("y ~ x", {"time": "lag(year)"}, "each row alone"),
        ("y ~ x", {"time": "rank()"}, r"rank\(date\)"),
        ("y ~ x", {"panel": "firm + year"}, "one term"),
        ("y ~ x", {"time": "yaer"}, "Did you mean 'year'"),
        ("y ~ lag(g, 1:2)", {"time": "row()"}, "term of its own"),
        ("y ~ lag(x, c(1, 1))", {"time": "row()"}, "once"),
        ("y ~ lag(x, 0:1e9)", {"time": "row()"}, "shorter"),
        ("y ~ L2.x", {}, r"lag\(x, 2\).*time="),
        ("y ~ F.x", {}, r"lead\(x\).*time="),
        ("y ~ D2.x", {}, r"diff\(diff\(x\)\).*time="),
    ],
)
def test_refusals(panel, formula, options, message):
    with pytest.raises(LinmodError, match=message):
        lm(formula, panel, **options)


def test_a_date_index_with_repeats_matters_only_to_what_needs_an_order(panel):
    model = lm("y ~ x", panel.set_index("day"))
    assert_same_fit(model, lm("y ~ x", panel))
    assert_same_fit(model.update(vcov="DK"), lm("y ~ x", panel, time="year", vcov="DK"))
    assert "Durbin-Watson" in model.summary(style="eviews").to_text()
    assert "Serial correlation was not tested" in model.diagnose().to_text()
    with pytest.raises(LinmodError, match="panel="):
        diagnostics.durbin_watson(model)
    joined = model.extend(panel[:9])
    assert_same_fit(joined.update(vcov="HAC"), lm("y ~ x", pd.concat([panel, panel[:9]]), vcov="HAC"))


def test_a_missing_date_in_the_index(panel):
    data = panel[:20].set_index(panel.day[:20].mask(panel.index[:20] == 4))
    assert lm("y ~ x", data).nobs == 20
    assert lm("y ~ lag(x)", data).nobs == 17
    with pytest.raises(LinmodError, match="date index is missing"):
        lm("y ~ x", data, vcov="HAC")


def test_without_a_time_the_output_says_row_order(panel):
    model = lm("y ~ x", panel, vcov="HAC")
    results = [model.summary(), model.diagnose(), diagnostics.durbin_watson(model), diagnostics.breusch_godfrey(model)]
    assert all("in row order" in " ".join(result.to_text().split()) for result in results)
    assert_same_fit(model.update(panel="firm"), model.update(panel="firm", time="year"))


def test_diagnose_advises_for_the_structure(panel):
    assert not {"durbin_watson", "breusch_godfrey"} & set(lm("y ~ x", panel, cluster="firm").diagnose().index)
    model = lm("y ~ x", panel, panel="firm", time="year")
    # Only a rejected test has a remedy, and at this level all are rejected.
    assert "cluster='firm'" in model.diagnose(0.9999).remedy["breusch_godfrey"]
    assert "already allows" in model.update(cluster="firm").diagnose(0.9999).remedy["breusch_godfrey"]
    assert not model.update(cluster="k").diagnose(0.9999).remedy.str.contains("HAC").any()


def test_new_data_keeps_the_fitted_period(panel, tmp_path):
    model = lm("y ~ lag(x)", panel, panel="firm", time="day")
    model.save(tmp_path / "model.json")
    new = pd.DataFrame(
        {"firm": "z", "day": ["2034-01-01", "2030-01-01", "2032-01-01", "2035-01-01"], "x": [1, 2, 3, 4]}
    )
    for own in (model, load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_close(own.predict(new), [np.nan, np.nan, np.nan, model.coef.sum()])
        with pytest.warns(UserWarning, match="within the new data"):
            assert own.predict(new[:3]).isna().all()
        with pytest.raises(LinmodError, match="no column 'firm'"):
            own.predict(new.drop(columns="firm"))


def test_an_index_is_saved_and_pickled_as_the_time(panel, tmp_path):
    data = shuffled(panel).set_index(["firm", "day"])
    model = lm("y ~ lag(x)", data)
    model.save(tmp_path / "model.json")
    assert_close(load(tmp_path / "model.json").predict(data.rename_axis([None, None])).dropna(), model.fitted)
    static = lm("y ~ x", data)
    for own in (model, static):
        copy = pickle.loads(pickle.dumps(own))
        assert_same_fit(copy.update(". ~ . + lag(x, 2)", vcov="HAC"), own.update(". ~ . + lag(x, 2)", vcov="HAC"))
        assert_same_fit(copy.update(vcov="HAC"), own.update(vcov="HAC"))


def test_description(panel):
    def described(data=panel, **options):
        return lm("y ~ lag(x)", data, **options)._inference.fit.sample.time_description

    assert described(panel="firm", time="year") == "Panel of firm, by year"
    assert described(panel[:20].set_index("day")) == "Time series, by day in steps of 1 year"
    assert described(time="row()") == "Time series, by row order"
    assert lm("y ~ x", panel.set_index("day"))._inference.fit.sample.time_description == ""


def test_blocks_of_a_long_frame_agree_with_one_block():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.arange(300_000) // 10, "t": np.arange(300_000) % 10, "x": rng.normal(size=300_000)})
    data = data.assign(y=rng.normal(size=len(data)), past=data.groupby("unit").x.shift())
    mixed = shuffled(data)
    model = lm("y ~ lag(v)", mixed, panel="unit", time="t", env={"v": mixed.x.to_numpy()}, vcov="HAC", lags=0)
    assert_same_numbers(model, lm("y ~ past", data, vcov="HC1"))


@pytest.mark.parametrize("step", ["reduce", "tabulate", "only", "unpickle"])
def test_an_expression_may_vanish_from_dasks_cache(panel, step, monkeypatch):
    """Another thread can free an expression between Dask's check for it and its lookup. This stages that once."""
    source = DaskSource(dd.from_pandas(panel, npartitions=3))
    plan, lies, contains = ReadPlan(("x",)), [True], weakref.WeakValueDictionary.__contains__

    def lie_once(cache, key):
        if str(key).startswith(("getitem", "frompandas")) and lies:
            cache.pop(key, None)
            return lies.pop()
        return contains(cache, key)

    monkeypatch.setattr(weakref.WeakValueDictionary, "__contains__", lie_once)
    if step == "unpickle":
        source = pickle.loads(pickle.dumps(source))
    if step == "only":
        source = source.only(["x"])
    if step == "tabulate":
        rows = source.tabulate(lambda block: pd.Series(1.0, block.index), plan, lambda: pd.Series(dtype=float))
        assert rows.sum().compute() == len(panel)
    else:
        assert source.reduce(len, int.__add__, plan) == len(panel)
    assert not lies


def test_several_lags_of_a_dirty_column_name_the_cell(panel):
    dirty = panel.assign(x=panel.x.astype(str).mask(panel.index == 3, "see note"))
    with pytest.raises(LinmodError, match="need numbers.*'see note'"):
        lm("y ~ lag(x, 0:1)", dirty, time="year", panel="firm")

"""Values keep their types until they enter the design, and unlike things do not compare."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, LinmodError, lm, scan

N = np.arange(120)
LONG = 10**17


@pytest.fixture
def typed():
    frame = sample_frame()
    day = pd.Series(pd.date_range("2017-11-01", periods=120, freq="3D"))
    return frame.assign(
        day=day,
        tokyo=day.dt.tz_localize("Asia/Tokyo"),
        precise=day.astype("datetime64[ns]"),
        iso=day.dt.strftime("%Y-%m-%d"),
        american=day.dt.strftime("%m/%d/%Y"),
        year=day.dt.year,
        wait=pd.to_timedelta(N, "h"),
        single=np.float32((N % 10) / 10),
        id=LONG + N,
        gappy=pd.Series(LONG + N, dtype="Int64").mask(N == 0),
        huge=np.uint64(2**63) + N.astype(np.uint64),
        size=pd.Categorical(frame.g, ["west", "north", "south"], ordered=True),
        digits=(N % 12).astype(str),
        flag=frame.z > 0,
    )


KEPT = {
    "day >= '2018-01-01'": lambda d: d.day >= "2018-01-01",
    "'2018-01-01' > day": lambda d: d.day < "2018-01-01",
    "day <= '2018-02'": lambda d: d.day < "2018-03-01",
    "day == '2018Q2'": lambda d: d.day.dt.to_period("Q") == "2018Q2",
    "day > '2017'": lambda d: d.year > 2017,
    "day %in% c('2017-11-04', '2018-05')": lambda d: (N == 1) | (d.day.dt.month == 5),
    "tokyo >= '2017-11-10'": lambda d: N >= 3,
    "tokyo >= '2017-11-10T00:00Z'": lambda d: N >= 4,
    "precise < '9999-12-31' & k > 3": lambda d: d.k > 3,
    "iso >= '2018-1-5'": lambda d: d.day >= "2018-01-05",
    "iso == day & k > 3": lambda d: d.k > 3,
    "day + 30 > '2018-01-01'": lambda d: d.day > "2017-12-02",
    "day - min(day) > '10 days'": lambda d: N > 3,
    "day - '2018-01-01' > 0": lambda d: d.day > "2018-01-01",
    "day >= median(day)": lambda d: N >= 60,
    "day + wait > cutoff": lambda d: d.day + d.wait > "2018-03-01",
    "pmin(day, '2018-01-01') == '2018-01-01'": lambda d: d.year == 2018,
    "lag(day) < '2018-01-01'": lambda d: d.day.shift() < "2018-01-01",
    "diff(day) == '3 days'": lambda d: N > 0,
    "year(tokyo) == 2018 & month(tokyo) == 2": lambda d: d.day.dt.to_period("M") == "2018-02",
    "quarter(iso) == 4": lambda d: d.day.dt.quarter == 4,
    "weekday(tokyo) == 7": lambda d: d.day.dt.day_name() == "Sunday",
    "wait > '36h'": lambda d: N > 36,
    "as.numeric(wait) > 1.5": lambda d: N > 36,
    "single <= 0.2": lambda d: N % 10 <= 2,
    "single %in% c(0.1, 0.7)": lambda d: np.isin(N % 10, [1, 7]),
    "100*single >= 70": lambda d: N % 10 >= 7,
    "100*single <= 30": lambda d: N % 10 <= 3,
    "100*single >= quantile(100*single, 0.35)": lambda d: N % 10 >= 3,
    "floor(tokyo + wait) <= '2017-11-10'": lambda d: N <= 3,
    "floor(10*single) == 7": lambda d: N % 10 == 7,
    "single >= quantile(single, 0.75)": lambda d: N % 10 >= 7,
    "cut(single, c(-1, 0.3, 1), c('low', 'high')) == 'low'": lambda d: N % 10 <= 3,
    "id != 100000000000000001": lambda d: N != 1,
    "gappy > 100000000000000100": lambda d: N > 100,
    "id %in% ids": lambda d: np.isin(N, [1, 2, 5]),
    "id %% 10 == 3": lambda d: N % 10 == 3,
    "id - 100000000000000000 < 9": lambda d: N < 9,
    "id != max(id)": lambda d: N < 119,
    "ifelse(flag, id, 0) > 100000000000000001": lambda d: d.flag & (N > 1),
    "huge > 9223372036854775811": lambda d: N > 3,
    "as.numeric(digits) < 10": lambda d: N % 12 < 10,
    "g != 'east' & firm != 'f99' & k > 3": lambda d: d.k > 3,
    "flag == TRUE": lambda d: d.flag,
}


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("condition", KEPT)
def test_a_comparison_is_made_in_the_columns_own_type(typed, condition, container):
    env = {"cutoff": datetime.date(2018, 3, 1), "ids": [LONG + 1, LONG + 2, LONG + 5]}
    model = lm("y ~ 1", container(typed), subset=condition, env=env, time="row()")
    assert list(model.fitted.index) == list(N[np.asarray(KEPT[condition](typed))])


def test_ordered_categories_and_periods_compare_in_their_own_order(typed):
    assert lm("y ~ 1", typed, subset="size < 'south'").nobs == (typed.g != "south").sum()
    fiscal = typed.assign(quarter=typed.day.dt.to_period("Q-MAR"))
    for text in ("2019Q1", "2018-05-17"):
        assert lm("y ~ 1", fiscal, subset=f"quarter == '{text}'").nobs == (typed.day.dt.quarter == 2).sum()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("day >= 2018", r"dates against numbers.*year\(date\)"),
        ("year >= 2018-01-01", "Without quotes"),
        ("day %in% c(2018, 2019)", "dates against numbers"),
        ("pmax(day, 2018) > 0", "dates against numbers"),
        ("cut(day, c(2017, 2018, 2019)) == 'a'", "dates against numbers"),
        ("year < '2018-01-01'", "text against numbers"),
        ("year %in% c('2018')", "text against numbers"),
        ("day > '01/02/2018'", "year first"),
        ("floor(day) >= 2018", "dates against numbers"),
        ("id <= median(id)", "more digits"),
        ("day > tokyo", "zone"),
        ("day > wait", "dates against durations"),
        ("wait > 3", "Give the unit"),
        ("wait > '3'", "'3 days'"),
        ("american < '2018-01-01'", "no order.*to_datetime"),
        ("digits < '5'", "no order.*as.numeric"),
        ("g < 'south'", "no order.*ordered categorical"),
        ("g %in% c(1)", "text against numbers"),
        ("digits == 1", "as.numeric"),
        ("flag == 'yes'", "TRUE or FALSE"),
        ("size > 'east'", "not among the ordered"),
        ("year(year) > 0", "needs dates"),
        ("g != 'North'", "'north', which does not match 'North'"),
        ("C(g, levels=['north', 'south', 'west']) != 'North'", "Did you mean 'north'"),
        ("g %in% c('south', 'wset')", "never 'wset'. Did you mean 'west'"),
        ("h != 'Y'", "Did you mean 'yes'"),
        ("g == 'nörth'", "Did you mean 'north'"),
    ],
)
def test_what_could_only_be_guessed_is_refused(typed, condition, message):
    with pytest.raises(LinmodError, match=message):
        lm("y ~ x", typed, subset=condition)


def test_a_label_is_absent_only_if_no_block_has_it(frame, tmp_path):
    frame["country"] = np.where(N < 110, "Iraq", "Iran")
    frame.to_parquet(path := tmp_path / "data.parquet")
    assert lm("y ~ x", scan(path, batch_rows=20), subset="country != 'Iran'").nobs == 110
    with pytest.raises(DataError, match="Did you mean 'Iraq'"):
        lm("y ~ x", scan(path, batch_rows=20), subset="country != 'Iraqq'")


def test_new_data_takes_the_types_of_the_fit(typed):
    model = lm("y ~ tokyo + C(month(tokyo)) + wait + I(single >= median(single)) + I(size > 'west')", typed)
    as_text = typed.assign(tokyo=typed.iso, wait=[f"{n}h" for n in N], single=N % 10 / 10, size=typed.g)
    for new in (as_text, typed.assign(tokyo=typed.tokyo.dt.tz_convert("UTC")), typed.assign(tokyo=typed.day)):
        assert_close(model.predict(new), model.fitted)
    assert_close(lm("y ~ C(day)", typed[::2].reindex(N // 2 * 2)).predict({"day": "2017-11-01"}), typed.y[:1])


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("day", 2022, "fitted to dates"), ("day", "03/01/2022", "year first"), ("wait", 3, "fitted to durations"),
     ("year", pd.Timestamp("2022"), "fitted to numbers"), ("day", pd.Timestamp("2022", tz="UTC"), "without a zone")],
)  # fmt: skip
def test_new_data_of_another_kind_is_refused(typed, variable, value, message):
    model = lm(f"y ~ {variable} + g", typed)
    for ask in (
        lambda: model.predict({variable: [value], "g": "west"}),
        lambda: model.means("g", at={variable: value}),
    ):
        with pytest.raises(DataError, match=message):
            ask()


def test_effects_take_and_show_dates(typed):
    model = lm("y ~ day + g", typed)
    assert_close(model.effect({"day": ("2018-01-01", "2018-01-11")})["estimate"], [10 * model.coef["day"]])
    assert_close(model.slopes("day"), model.tidy().loc[["day"]])
    assert list(model.means("day", at={"day": ["2018-01-01"]}).index) == [pd.Timestamp("2018-01-01")]
    assert "At day = 2018-04-28 12:00:00." in " ".join(str(model.means("g")).split())


def test_users_functions_get_dates_and_durations(typed):
    env = {"month_of": lambda v: pd.DatetimeIndex(v).month, "hours": lambda v: v / np.timedelta64(1, "h")}
    expected = lm("y ~ C(m) + n", typed.assign(m=typed.day.dt.month, n=N))
    assert_close(lm("y ~ C(month_of(tokyo)) + hours(wait)", typed, env=env).coef, expected.coef)


def test_a_function_of_text_gets_none_for_new_data_that_is_all_missing(typed):
    model = lm("y ~ blank(g)", typed.assign(g=typed.g.mask(N < 9)), env={"blank": lambda g: [v is None for v in g]})
    assert_close(model.predict({"g": [np.nan]}), [typed.y[:9].mean()])


def test_a_named_index_level_is_a_column_but_not_part_of_the_dot(typed):
    indexed = typed[["y", "x", "day", "g"]].set_index(["day", "g"])
    assert_same_fit(lm("y ~ . + day + g", indexed, cluster="g"), lm("y ~ x + day + g", typed, cluster="g"))
    assert list(lm("y ~ .", indexed).coef.index) == ["Intercept", "x"]


def test_levels_sort_by_what_they_stand_for(typed):
    names = lm("y ~ 0 + interaction(k %% 11, h)", typed).coef.index
    assert [name.partition("[")[2] for name in names[8:12]] == ["8.no]", "9.no]", "10.no]", "0.yes]"]
    durations = lm("y ~ 0 + C(d)", typed.assign(d=pd.to_timedelta(2 + 8 * (N % 2), "D"))).coef.index
    assert list(durations) == ["C(d)[2 days]", "C(d)[10 days]"]


def test_cells_whose_names_would_run_together_stay_apart(frame):
    data = frame.assign(a=np.where(N % 2, "1.1", "1"), b=np.where(N % 2, "1", "1.1"))
    assert_close(lm("y ~ 0 + interaction(a, b)", data).coef, data.groupby("b").y.mean())


@pytest.mark.parametrize("dtype", [str, "category"])
def test_a_trend_on_text_needs_a_declared_order(dtype):
    doses = ["0 mg", "5 mg", "10 mg", "15 mg"]
    data = pd.DataFrame({"dose": doses * 2, "y": [0, 5, 10, 15, 1, 6, 11, 16]}).astype({"dose": dtype})
    with pytest.raises(DataError, match="low to high"):
        lm("y ~ C(dose, poly)", data)
    for model in (lm(f"y ~ C(dose, poly, levels={doses})", data),
                  lm("y ~ C(dose, poly)", data.assign(dose=pd.Categorical(doses * 2, doses)))):  # fmt: skip
        assert_close(model.coef, [8, 5 * 5**0.5, 0, 0])


@pytest.mark.parametrize("dtype", [str, "category"])
def test_an_invisible_character_makes_no_second_level(frame, dtype):
    def marked(mark):
        return frame.assign(g=frame.g.mask(N % 2 == 0, mark + frame.g)).astype({"g": dtype})

    for mark in "\u200b\ufeff\u00ad\u200e":
        assert_same_fit(lm("y ~ g", marked(mark), cluster="g:h"), lm("y ~ g", frame, cluster="g:h"))
    for mark in "\u200d\x01\ufe0f":
        with pytest.raises(DataError, match="invisible"):
            lm("y ~ g", marked(mark))


@pytest.mark.parametrize("terms", ["a + b + c", "scale(a) + center(b) + I(100*c)", "g*(a + b + c)"])
def test_float32_columns_are_aliased_at_their_own_precision(frame, terms):
    shares = pd.DataFrame(np.random.default_rng(0).dirichlet([2, 2, 2], 120), columns=list("abc"))
    single, double = (lm(f"y ~ {terms} + x", frame.join(shares.astype(kind))) for kind in ("float32", "float64"))
    assert single.aliased == double.aliased != []
    assert_close(single.anova(2), double.anova(2), 1e-5)
    assert_close(single.predict(frame.join(shares)), double.fitted, 1e-5)
    assert single.extend(frame.join(shares.astype("float32"))).aliased == double.aliased


@pytest.mark.parametrize("terms", ["year + I(year^2) + I(year^3)", "latitude*longitude", "poly(latitude, 2, raw=TRUE)"])
def test_float32_does_not_alias_what_it_can_tell_apart(frame, terms):
    data = frame.assign(year=1990 + frame.k, latitude=45 + frame.x / 300, longitude=7.6 + frame.z / 100)
    data = data.astype(dict.fromkeys(["year", "latitude", "longitude"], "float32"))
    assert_same_fit(lm(f"y ~ {terms}", data), lm(f"y ~ {terms}", data.astype(float, errors="ignore")))

"""Arithmetic on dates, periods, durations and long integers, against counts that the calendar gives."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close, sample_frame

from linmod import DataError, lm, load

N = np.arange(120)
LONG = 10**17


@pytest.fixture
def dated():
    """New York's clocks go back on 2021-11-07, which is row 37."""
    day = pd.Series(pd.date_range("2021-10-01", periods=120))
    zoned = day.dt.tz_localize("America/New_York")
    return sample_frame().assign(
        day=day,
        zoned=zoned,
        iso=day.dt.strftime("%Y-%m-%d"),
        category=zoned.astype("category"),
        period=pd.period_range("2015-01", periods=120, freq="M"),
        wait=pd.to_timedelta(6 * N, "h"),
        id=LONG + 990 + N,
        single=np.float32(N % 3 + 1) / np.float32(10),
    )


KEPT = {
    "zoned >= max(zoned) - 100": N >= 19,
    "zoned >= max(zoned) - '100 days'": N >= 19,
    "zoned >= max(zoned) - '2400h'": N >= 20,
    "zoned + 40 <= '2021-11-15'": N <= 5,
    "month(zoned + 61) == 12": N < 31,
    "min(zoned) + (zoned - min(zoned)) == zoned": N >= 0,
    "day <= '9999'": N >= 0,
    "day < Inf": N >= 0,
    "iso != '2021-10'": N >= 31,
    "iso == '2022'": N >= 92,
    "iso %in% c('2021-10-2', '2022Q1')": (N == 1) | (N >= 92),
    "category != '2021-10-03'": N != 2,
    "category == '2021-10'": N < 31,
    "period < max(period)": N < 119,
    "wait > '2 weeks'": N > 56,
    "wait / '1h' > 24": N > 4,
    "wait %% '1 day' == 0": N % 4 == 0,
    "abs(-id) > 100000000000000991": N > 1,
    "id - 1e17 > 991": N > 1,
    "floor(id / 1000) == 1e14": N < 10,
    "ceiling(id / 1000) > 1e14 + 1": N > 10,
}


@pytest.mark.parametrize("condition", KEPT)
def test_rows_that_a_condition_keeps(dated, condition):
    assert list(lm("y ~ 1", dated, subset=condition).fitted.index) == list(N[KEPT[condition]])


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("period >= max(period) - 3", "periods or days"),
        ("period == lag(period) + 1", "periods or days"),
        ("wait > '1,5 days'", "cannot be read"),
        ("wait > '3-4 days'", "cannot be read"),
    ],
)
def test_what_has_two_readings_is_refused(dated, condition, message):
    with pytest.raises(DataError, match=message):
        lm("y ~ x", dated, subset=condition, time="row()")


@pytest.mark.parametrize("hinge", ["pmax(0, day - '2021-11-01')", "ifelse(day > '2021-11-01', day - '2021-11-01', 0)"])
def test_zero_beside_a_duration_is_a_duration(dated, hinge):
    model, plain = lm(f"y ~ {hinge}", dated), lm("y ~ days", dated.assign(days=np.maximum(0, N - 31)))
    assert_close(model.coef.to_numpy(), plain.coef.to_numpy())


@pytest.mark.parametrize(
    ("term", "is_later"),
    [
        # In R, table(cut(day, as.Date(c("2021-10-01", "2021-11-01", "2022-02-01")))) is 31 and 89.
        ("cut(day, c('2021-10-01', '2021-11-01', '2022-02-01'))", N >= 31),
        ("cut(zoned, c('2021', '2022', '2023'))", N >= 92),
        ("cut(day, c('2021-09-01', '2021-11-01', '2022-02-01'), right=TRUE)", N > 31),
        ("cut(wait, c(0, '3 days', '40 days'), include.lowest=TRUE)", N > 12),
        ("I(period > min(period))", N > 0),
    ],
)
def test_groups_of_dates_survive_saving(dated, term, is_later, tmp_path):
    lm(f"y ~ {term}", dated).save(tmp_path / "model.json")
    assert_close(load(tmp_path / "model.json").predict(dated), dated.y.groupby(is_later).transform("mean"))


def test_a_float32_level_is_found_from_its_widened_value(dated):
    model, widened = lm("y ~ C(single)", dated), dated.single[:3].tolist()
    means = dated.y.groupby(N % 3).mean().to_numpy()
    assert_close(model.predict({"single": widened}).to_numpy(), means)
    assert_close(model.means("single", at={"single": widened}).estimate.to_numpy(), means)

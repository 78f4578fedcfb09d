"""Every kind of table and column gives the same fit."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, lm

FORMULA = "y ~ x + k + g*flag + day"
TABLES = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "categorical": lambda frame: frame.astype({"g": "category"}),
    "decimals and dates": lambda frame: frame.assign(x=frame.x.map(Decimal), day=frame.day.dt.date),
    "time zone": lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5")),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical, "day": pl.Date, "k": pl.Int8}),
    "polars enum": lambda frame: pl.from_pandas(frame).cast({"g": pl.Enum(["north", "east", "south", "west"])}),
    "arrow": pa.Table.from_pandas,
    "arrow in chunks": lambda frame: pa.concat_tables([pa.table(frame).slice(0, 50), pa.table(frame).slice(50)]),
    "arrow dictionary": lambda frame: pa.table(frame.astype({"g": "category"})),
    "lists": lambda frame: {name: values.tolist() for name, values in frame.items()},
    "arrays": lambda frame: {name: values.to_numpy() for name, values in frame.items()},
}


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_kinds_of_table(kind, missing):
    frame = sample_frame()
    days = np.random.default_rng(1).integers(18_000, 19_000, len(frame))
    frame = frame.assign(flag=frame.z > 0, day=pd.to_datetime(days, unit="D"))
    expected = lm(FORMULA, frame.assign(day=days).iloc[5 * missing :])
    if missing:
        frame = frame.astype({"flag": "boolean", "k": "Int64"})
        for row, name in enumerate(["x", "k", "g", "flag", "day"]):
            frame[name] = frame[name].mask(frame.index == row)
    table = TABLES[kind](frame)
    assert_same_fit(lm(FORMULA, table), expected)
    assert_close(expected.update(data=table).predict(table)[5 * missing :], expected.fitted)


def test_categories_keep_their_order_and_numbers_sort_as_numbers(frame):
    ordered = frame.assign(g=pd.Categorical(frame.g, ["west", "south", "north"], ordered=True), k=8 + frame.k % 3)
    for table in (ordered, pa.table(ordered)):
        assert list(lm("y ~ g + C(k)", table).coef.index[1:]) == ["g[T.south]", "g[T.north]", "C(k)[T.9]", "C(k)[T.10]"]


def test_durations_are_days_and_truth_values_are_numbers(frame):
    odd = frame.assign(wait=[datetime.timedelta(hours=int(k)) for k in frame.k], y=frame.y > 10)
    assert_close(lm("y ~ wait", odd).coef, lm("I(1*(y > 10)) ~ I(k/24)", frame).coef)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_identifiers_beyond_float64_stay_distinct(frame, convert):
    table = convert(frame.assign(id=2**62 + frame.k))
    assert_close(lm("y ~ x + C(id)", table, cluster="id").stderr, lm("y ~ x + C(k)", frame, cluster="k").stderr)


def test_small_integers_do_not_overflow(frame):
    assert_close(
        lm("y ~ k:j", frame.assign(j=frame.k).astype({"k": "int8", "j": "int8"})).coef, lm("y ~ I(k^2)", frame).coef
    )


@pytest.mark.parametrize("kind", ["pandas", "arrays", "polars"])
def test_later_changes_to_the_data_change_nothing(frame, kind):
    frame = frame.astype({"g": "category"})
    expected = lm("y ~ x + g + z", frame.copy(), weights="w").influence()
    arrays = {name: np.array(values) for name, values in frame.items()}
    data, weights = {"pandas": frame, "arrays": arrays, "polars": pl.from_pandas(frame)}[kind], arrays["w"].copy()
    model = lm("y ~ x + g", data, weights=weights)
    weights[:] = 1
    for name, value in (("x", 0.0), ("z", 0.0), ("g", "west")):
        if kind == "polars":
            data[0, name] = value
        elif kind == "pandas":
            data.loc[:50, name] = value
        else:
            data[name][:] = value
    assert_close(model.update(". ~ . + z").influence(), expected)


@pytest.mark.parametrize("build", [pl.DataFrame, pa.table])
def test_writing_to_the_arrays_behind_a_table(build):
    short, long = ({name: np.array(sample_frame(rows)[name]) for name in "xy"} for rows in (100, 70_000))
    expected, models = lm("y ~ x", short).residuals, [lm("y ~ x", build(arrays)) for arrays in (short, long)]
    short["y"] *= 2
    long["y"] *= 2
    assert_close(models[0].residuals, expected)
    with pytest.raises(DataError, match="overwritten"):
        models[1].update(vcov="HC1")


def test_a_fit_leaves_the_data_as_it_was(frame):
    before = frame.copy()
    lm("y ~ scale(x)*g", frame, weights="w", cluster="firm").diagnose()
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2]], "A list cannot be used as data"),
        (pl.LazyFrame({"x": [1]}), "collect"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "do not form a table"),
        ({"x": [[1], [2]], "y": [1, 2]}, "neither numbers nor labels"),
        ({"x": [1j, 2j], "y": [1, 2]}, "complex"),
        ({"x": [], "y": []}, "no rows left"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(DataError, match=message):
        lm("y ~ x", data)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
@pytest.mark.parametrize("dtype", [object, "string[python]"])
@pytest.mark.parametrize("labels", [("caf\udce9", "caf\udce8"), ("a\0x", "a\0y")], ids=["bytes", "nul"])
def test_labels_with_undecodable_bytes_stay_apart(frame, formula, dtype, labels):
    names = {"north": labels[0], "south": labels[1], "west": "cafe"}
    undecodable = frame.assign(g=pd.Series([names[label] for label in frame.g], frame.index, dtype))
    assert_close(lm(formula, undecodable).predict(undecodable), lm(formula, frame).fitted)


@pytest.mark.parametrize(("x", "k"), [([1, 2, 10**400], 1), ([1, 2, 4], 10**400)], ids=["column", "constant"])
def test_a_whole_number_beyond_float64_is_refused(x, k):
    with pytest.raises(DataError, match="too large for float64"):
        lm("y ~ I(x*k)", {"y": [1, 2, 3], "x": x}, env={"k": k})

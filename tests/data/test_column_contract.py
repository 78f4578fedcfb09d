"""Every kind of column, through every container, is read as the same values and the same labels."""

import datetime
import subprocess
import sys
from decimal import Decimal
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_close

from linmod import DataError, lm, scan

PLACES = [2, 0, None, 1, 2, 1, 0, 2, 1, 1, 0, 2]
Y = np.sin(np.arange(len(PLACES)))
BERLIN = [pd.Timestamp(text, tz="Europe/Berlin") for text in ("2020-01-01", "2020-04-01", "2020-07-01 12:30")]


class Kind(NamedTuple):
    """Three values from low to high, and what they should come to."""

    values: list
    arrow: pa.DataType
    labels: list[str]
    numbers: list[float] | None
    lowest_two: str
    """A condition that holds for the first two values alone."""
    is_in_text: bool = True
    """Whether a text file can say what the column is."""


KINDS = {
    "float64": Kind([0.3, 0.35, 10.5], pa.float64(), ["0.3", "0.35", "10.5"], [0.3, 0.35, 10.5], "v <= 0.35"),
    "float32": Kind(
        list(np.float32([0.1, 0.2, 10.3])), pa.float32(), ["0.1", "0.2", "10.3"], [0.1, 0.2, 10.3], "v <= 0.2"
    ),
    "int8": Kind([-3, 9, 100], pa.int8(), ["-3", "9", "100"], [-3, 9, 100], "v*v < 100"),
    "long": Kind(
        [10**17 + n for n in range(3)], pa.int64(), [str(10**17 + n) for n in range(3)], None, f"v < {10**17 + 2}"
    ),
    "unsigned": Kind(
        [2**63 + n for n in range(3)], pa.uint64(), [str(2**63 + n) for n in range(3)], None, f"v < {2**63 + 2}"
    ),
    "decimal": Kind(
        [Decimal(text) for text in ("0.30", "0.35", "10.40")],
        pa.decimal128(10, 2),
        ["0.3", "0.35", "10.4"],
        [0.3, 0.35, 10.4],
        "v <= 0.35",
    ),
    "long decimal": Kind(
        [Decimal(10**30 + n) for n in range(3)],
        pa.decimal128(38, 0),
        [str(10**30 + n) for n in range(3)],
        None,
        f"v < {10**30 + 2}",
    ),
    "text": Kind(["a", "b", "é"], pa.string(), ["a", "b", "é"], None, "v != 'é'"),
    "large text": Kind(["a", "b", "c"], pa.large_string(), ["a", "b", "c"], None, "v %in% c('a', 'b')"),
    "dictionary": Kind(["a", "b", "c"], pa.dictionary(pa.int8(), pa.string()), ["a", "b", "c"], None, "v != 'c'"),
    "binary": Kind(
        [b"\xc8", b"\xc9", b"\xca"],
        pa.binary(),
        [r"b'\xc8'", r"b'\xc9'", r"b'\xca'"],
        None,
        r'''v != "b'\\xca'"''',
        False,
    ),
    "date": Kind(
        [datetime.date(1970, 1, 2), datetime.date(1970, 2, 1), datetime.date(9999, 12, 31)],
        pa.date32(),
        ["1970-01-02", "1970-02-01", "9999-12-31"],
        [1, 31, 2932896],
        "v < '2000'",
    ),
    "time": Kind(
        [datetime.datetime(1970, 1, 1, hour) for hour in (0, 6, 12)],
        pa.timestamp("ms"),
        ["1970-01-01", "1970-01-01 06:00:00", "1970-01-01 12:00:00"],
        [0, 0.25, 0.5],
        "v <= '1970-01-01 06:00'",
    ),
    "zoned": Kind(
        BERLIN,
        pa.timestamp("us", "Europe/Berlin"),
        [str(time) for time in BERLIN],
        [time.timestamp() / 86_400 for time in BERLIN],
        "month(v) %in% c(1, 4)",
    ),
    "duration": Kind(
        [datetime.timedelta(days) for days in (0.5, 2, 10)],
        pa.duration("us"),
        ["0 days 12:00:00", "2 days", "10 days"],
        [0.5, 2, 10],
        "v <= '2 days'",
    ),
}


def parquet(table, folder, **options):
    pq.write_table(table, path := folder / "data.parquet", row_group_size=5)
    return scan(path, **options)


def csv(table, folder, **options):
    cells = (
        "" if value is None else pd.Timedelta(value) if isinstance(value, datetime.timedelta) else value
        for value in table["v"].to_pylist()
    )
    cells = (np.float32(cell) if table["v"].type == pa.float32() and cell != "" else cell for cell in cells)
    (path := folder / "data.csv").write_text("y,v\n" + "".join(f"{y},{cell!s}\n" for y, cell in zip(Y, cells)), "utf-8")
    return scan(path, **options)


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


CONTAINERS = {
    "arrow": lambda table, _: table,
    "arrow in chunks": lambda table, _: pa.concat_tables([table[:0], table[:5], table[5:]]),
    "pandas": lambda table, _: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table, _: arrow_backed(table),
    "polars": lambda table, _: pl.from_arrow(table),
    "dask": lambda table, _: dd.from_pandas(arrow_backed(table), npartitions=3),
    "parquet": parquet,
    "parquet, streamed": lambda table, folder: parquet(table, folder, batch_rows=4),
    "csv": csv,
    "csv, streamed": lambda table, folder: csv(table, folder, batch_rows=4),
    "lists": None,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", KINDS)
def test_contract(name, container, tmp_path):
    kind = KINDS[name]
    if container.startswith("csv") and not kind.is_in_text:
        pytest.skip("text cannot hold this kind")
    values = [None if place is None else kind.values[place] for place in PLACES]
    table = pa.table({"y": Y, "v": pa.array(values, kind.arrow)})
    if (name, container) == ("dictionary", "pandas"):
        # Its categories would be in the order met, and a categorical's order is taken for the user's.
        table = table.cast(pa.schema({"y": pa.float64(), "v": pa.string()}))
    data = {"y": Y, "v": values} if container == "lists" else CONTAINERS[container](table, tmp_path)
    plain = pd.DataFrame({"y": Y, "place": pd.array(PLACES, "Int64")})
    with dask.config.set(scheduler="synchronous"):
        means = lm("y ~ 0 + C(v)", data)
        assert list(means.coef.index) == [f"C(v)[{label}]" for label in kind.labels]
        assert_close(means.coef, plain.groupby("place").y.mean())
        assert_close(means.predict(table), plain.groupby("place").y.transform("mean"))
        assert_close(lm("y ~ 1", data, cluster="v").stderr, lm("y ~ 1", plain, cluster="place").stderr)
        assert lm("y ~ 1", data, subset=kind.lowest_two).nobs == (plain.place < 2).sum()
        if kind.numbers:
            expected = lm("y ~ v", plain.assign(v=plain.place.map(dict(enumerate(kind.numbers)))))
            assert_close(lm("y ~ v", data).coef, expected.coef, 1e-6 if name == "float32" else 1e-9)


def test_dictionaries_with_repeats_nulls_and_more_values_than_their_codes_can_number():
    def chunk(values):
        return pa.DictionaryArray.from_arrays(pa.array([*range(len(values)), None], pa.int8()), values)

    texts = [[f"a{n}x" for n in range(100)] + ["a1x", None], [f"b{n}x" for n in range(100)] + ["a1x"]]
    column = pa.chunked_array([chunk(values) for values in texts * 2])
    y = np.sin(np.arange(len(column)))
    assert_close(lm("y ~ g", pa.table({"y": y, "g": column})).coef, lm("y ~ g", {"y": y, "g": column.to_pylist()}).coef)


@pytest.mark.parametrize("options", [{"use_dictionary": False, "column_encoding": {"g": "DELTA_BYTE_ARRAY"}},
                                     {"use_deprecated_int96_timestamps": True, "store_schema": False}])  # fmt: skip
@pytest.mark.parametrize("batch_rows", [None, 50])
def test_parquet_as_other_tools_write_it(frame, tmp_path, options, batch_rows):
    frame["end"] = np.array(["2018-01-01", "2020-01-01", "9999-12-31"] * 40, "datetime64[us]")
    pq.write_table(pa.table(frame), path := tmp_path / "data.parquet", **options)
    assert_close(lm("y ~ g + end", scan(path, batch_rows=batch_rows)).coef, lm("y ~ g + end", frame).coef)


def test_periods_whether_or_not_pandas_has_registered_their_type(frame, tmp_path):
    frame["month"] = pd.period_range("2010-01", periods=120, freq="M")
    frame.to_parquet(path := tmp_path / "data.parquet")
    expected = lm("y ~ month", frame.assign(month=frame.month.dt.start_time)).coef
    for data in (frame, pa.table(frame), path):
        assert_close(lm("y ~ month", data).coef, expected)
    program = "import sys, linmod; print(*linmod.lm('y ~ month', sys.argv[1]).coef)"
    assert_close(subprocess.check_output([sys.executable, "-c", program, path], text=True).split(), expected)


def test_wide_polars_integers_masked_arrays_and_columns_under_a_multiindex(frame):
    expected = lm("y ~ k + g", frame[1:]).coef
    masked = np.ma.array(frame[["y", "k", "g"]].to_records(index=False, column_dtypes={"g": "U5"}))
    masked["k"][0] = masked["g"][0] = np.ma.masked
    assert_close(lm("y ~ k + g", masked).coef, expected)
    if hasattr(pl, "Int128"):
        assert_close(lm("y ~ k + g", pl.from_pandas(frame[1:]).cast({"k": pl.Int128})).coef, expected)
    summary = frame.groupby("firm").agg({"y": ["mean"], "x": ["mean", "max"]})
    assert list(lm("y_mean ~ .", summary).coef.index) == ["Intercept", "x_mean", "x_max"]


@pytest.mark.parametrize("container", [pl.DataFrame, lambda columns: pl.DataFrame(columns).to_arrow()])
@pytest.mark.parametrize("kind", ["struct", "array", "list"])
def test_several_values_in_a_row_are_refused_only_if_used(container, kind):
    nested = {"struct": pl.Series([{"a": 1}] * 3), "array": pl.Series([[1, 2]] * 3, dtype=pl.Array(pl.Int8, 2)),
              "list": pl.Series([[1]] * 3)}[kind]  # fmt: skip
    data = container({"y": [1, 2, 6], "v": nested})
    assert_close(lm("y ~ 1", data).coef, [3])
    with pytest.raises(DataError, match="several values in each row"):
        lm("y ~ v", data)

"""Every later pass sees the fitted data or says that it does not, and values reach the rows that they belong to."""

import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, assert_same_fit

from linmod import DataError, lm, scan

LATER_PASSES = [
    lambda model: model.update(vcov="HC1"),
    lambda model: np.asarray(model.residuals),
    lambda model: model.slopes("x"),
    lambda model: model.update(". ~ I(x^2)"),
]
SHARING = {
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}
CHANGES = {
    "one cell": lambda x: x.put(77_777, 1e4),
    "two cells swapped": lambda x: x.put([5, 6], x[[6, 5]]),
    "negated": lambda x: np.negative(x, out=x),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("container", SHARING)
def test_a_write_to_a_long_shared_array(container, change):
    if container == "pandas" and pd.__version__ < "3":
        pytest.skip("pandas 2 frames are copied whole")
    arrays = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 100_000))))
    model = lm("y ~ x", SHARING[container](arrays))
    CHANGES[change](arrays["x"])
    for later in LATER_PASSES:
        with pytest.raises(DataError, match="'x' was overwritten"):
            later(model)


def test_a_column_of_a_shared_matrix_is_copied():
    matrix = np.random.default_rng(0).normal(size=(100_000, 2))
    expected = lm("y ~ x", {"y": matrix[:, 0], "x": matrix[:, 1]}, vcov="HC1")
    model = lm("y ~ x", pd.DataFrame(matrix, columns=["y", "x"], copy=False))
    matrix[5, 0] = 1e4
    assert_same_fit(model.update(vcov="HC1"), expected)


@pytest.mark.parametrize("change", ["one value", "one label", "one column reordered"])
def test_a_dask_frame_whose_file_is_rewritten(frame, tmp_path, change):
    frame["x"] = frame.k + 100
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    model = lm("y ~ x + firm", dd.read_csv(path, blocksize=None))
    assert_close(model.residuals.compute(), lm("y ~ x + firm", frame).residuals)
    changed = {
        "one value": {"x": frame.x + (frame.index == 7)},
        "one column reordered": {"x": frame.x.to_numpy()[::-1]},
        "one label": {"firm": frame.firm.mask(frame.index == frame.firm.eq("f1").argmax(), "f2")},
    }
    frame.assign(**changed[change]).to_csv(path, index=False)
    for later in LATER_PASSES[:3]:
        with pytest.raises(DataError, match="other values"):
            later(model)


def test_a_dask_partition_may_come_back_in_another_order(frame):
    rng = np.random.default_rng(0)
    shuffling = dd.from_pandas(frame, npartitions=2).map_partitions(lambda p: p.sample(frac=1, random_state=rng))
    assert_same_fit(lm("y ~ x + g", shuffling, vcov="HC1"), lm("y ~ x + g", frame, vcov="HC1"))


def test_a_file_rewritten_with_its_old_size_and_time(frame, tmp_path):
    options = {"compression": None, "use_dictionary": False}
    frame[["k", "y"]].to_parquet(path := tmp_path / "data.parquet", **options)
    model, status = lm("y ~ k", scan(path, batch_rows=50)), path.stat()
    frame[["k", "y"]].assign(k=frame.k.to_numpy()[::-1]).to_parquet(path, **options)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    with pytest.raises(DataError, match="has changed"):
        model.update(vcov="HC1")


def test_a_function_that_gives_other_values_later(frame):
    settings = {"power": 2}
    model = lm("y ~ f(x)", frame, env={"f": lambda x: x ** settings["power"]})
    settings["power"] = 3
    for later in LATER_PASSES[:3]:
        with pytest.raises(DataError, match="no longer gives"):
            later(model)


@pytest.mark.parametrize(
    "function",
    [np.cumsum, np.maximum.accumulate, np.sort, lambda x: x - x.mean(), lambda x: x / x.max(), lambda x: np.roll(x, 1),
     lambda x: pd.Series(x).rank(), lambda x: pd.Series(x).ewm(alpha=0.5).mean()],
)  # fmt: skip
def test_a_function_that_looks_at_other_rows_serves_only_the_whole_fitted_column(frame, tmp_path, function):
    model = lm("y ~ f(x) + h", frame, env={"f": function}, vcov="HC1")
    assert_close(model.stderr, lm("y ~ c + h", frame.assign(c=function(frame.x.to_numpy())), vcov="HC1").stderr)
    frame.to_parquet(path := tmp_path / "data.parquet")
    for attempt in (lambda: model.update(data=scan(path, batch_rows=10)), lambda: model.predict(frame[:3]),
                    lambda: model.means("h"), lambda: model.slopes("x"),
                    lambda: model.update(vcov="classical").extend(frame)):  # fmt: skip
        with pytest.raises(DataError, match="depending on the other rows"):
            attempt()


@pytest.mark.parametrize("container", [pl.from_pandas, pa.table, lambda d: {n: d[n].to_numpy() for n in d}])
def test_a_series_beside_data_without_an_index(frame, container):
    ordered = frame.sort_values("x")
    for data, weights in ((ordered, ordered.w), (frame[frame.k > 5], frame.w)):
        with pytest.raises(DataError, match="no index.*to_numpy"):
            lm("y ~ x", container(data), weights=weights)
    first = lm("y ~ x", container(frame), subset="k > 5")
    assert_close(first.update(weights=1 / first.fitted).coef, first.update(weights="1/f", env={"f": first.fitted}).coef)


def test_arrays_beside_series_in_different_orders(frame):
    with pytest.raises(DataError, match="indexes differ"):
        lm("y ~ x + z", {"y": frame.y, "x": frame.x[::-1], "z": frame.z.to_numpy()})

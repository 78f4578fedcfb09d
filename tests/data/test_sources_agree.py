"""One contract for every source of rows: the answer is that of the frame in memory."""

import gc
import io
import os
import pickle
import signal
import sys
import tempfile
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit, sample_frame

import linmod
from linmod import DataError, diagnostics, lm, scan
from linmod.data import memory, progress
from linmod.data.files import delimited, parquet, streaming
from linmod.data.source import fold, split_frame

RTOL = 1e-10
FILES = ["csv", "csv glob", "parquet", "parquet glob"]
DASK = ["dask 1", "dask 3", "dask 11"]
SOURCES = ["blocks", *FILES, *DASK]


def write(frame, path):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path, index=False)


class SmallBlocks(memory.MemorySource):
    def reduce(self, function, merge, plan):
        return fold(split_frame(self.frame, plan._replace(height=self.frame.length // 7)), function, merge)


@pytest.fixture(params=SOURCES)
def fit(request, tmp_path, monkeypatch):
    """Fits a formula to a frame twice: through this source, and in memory."""
    kind, _, variety = request.param.partition(" ")

    def both(formula, frame, **options):
        expected = lm(formula, frame, **options)
        with monkeypatch.context() as patch:
            if kind == "blocks":
                patch.setattr("linmod.data.opening.MemorySource", SmallBlocks)
                data = frame
            elif kind == "dask":
                data = dd.from_pandas(frame, npartitions=int(variety))
            elif variety == "glob":
                cuts = [0, 1, len(frame) // 3, len(frame) - 2, len(frame)]
                for start, stop in zip(cuts, cuts[1:]):
                    write(frame[start:stop], tmp_path / f"{start}.{kind}")
                data = tmp_path / f"*.{kind}"
            else:
                write(frame, tmp_path / f"data.{kind}")
                data = scan(tmp_path / f"data.{kind}", batch_rows=len(frame) // 5)
            return lm(formula, data, **options), expected

    with dask.config.set(scheduler="synchronous"):
        yield both


@pytest.fixture
def holed(frame):
    frame.loc[[0, 50, 51], "x"] = np.nan
    frame.loc[[7, 119], "g"] = None
    frame.loc[60, "w"] = 0
    return frame


def assert_agree(actual, expected):
    if isinstance(expected, linmod.TestResult):
        actual, expected = (np.hstack([test.statistic, test.p_value]) for test in (actual, expected))
    elif isinstance(expected, pd.Series | pd.DataFrame):
        actual = actual.compute() if dask.is_dask_collection(actual) else actual
        assert actual.index.tolist() == expected.index.tolist()
        actual, expected = (pd.DataFrame(table).select_dtypes("number") for table in (actual, expected))
        assert actual.columns.tolist() == expected.columns.tolist() != []
    assert_close(actual, expected, RTOL)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g*x + h*z + g:h",
        "y ~ 0 + firm + C(g, sum):x + offset(z)",
        "y ~ scale(x) + poly(z, 3) + I(k > median(k)) + I((w - mean(w))^2)",
        "log(y) ~ bs(x, df=5) + ns(scale(z), df=3)",
    ],
)
def test_formulas(fit, frame, formula):
    assert_same_fit(*fit(formula, frame), RTOL)


def test_many_crossed_factors(fit):
    frame = sample_frame(1500)
    assert_same_fit(*fit("y ~ x + firm*h + C(k) + g*h + C(round(w)) + C(round(x))", frame), RTOL)


def test_weights_subset_and_missing_values(fit, holed):
    model, expected = fit("y ~ scale(x)*g + z", holed, weights="w / mean(w)", subset="k > 3 & g != 'south'")
    assert_same_fit(model, expected, RTOL)
    assert_agree(model.glance(), expected.glance())
    assert model.summary().to_text() == expected.summary().to_text()


def test_quantiles_that_need_a_second_pass(fit):
    frame = sample_frame(45_000)[["y", "x", "z", "k"]]
    assert_same_fit(*fit("y ~ bs(x, df=6) + ns(z, df=3) + I(k - median(k))", frame), RTOL)


def test_a_cubic_in_calendar_year(fit, frame):
    frame["year"] = 1990 + frame.k
    assert_same_fit(*fit("y ~ year + I(year^2) + I(year^3) + g", frame), RTOL)


@pytest.mark.parametrize(
    "options",
    [
        *({"vcov": f"HC{number}"} for number in range(4)),
        {"cluster": "firm"},
        {"cluster": ["firm", "k"]},
        {"cluster": "firm", "vcov": "CR2"},
        {"vcov": "HAC", "lags": 14},
    ],
    ids=str,
)
def test_covariances(fit, holed, options):
    model, expected = fit("y ~ g*x + z", holed, weights="w", **options)
    assert_agree(model.vcov, expected.vcov)
    assert_agree(model.tidy(), expected.tidy())


def test_inference(fit, holed):
    model, expected = fit("y ~ g*h + x + I(x^2) + g:z", holed, weights="w")
    for ask in [
        *(lambda m, kind=kind: m.anova(kind) for kind in (1, 2, 3)),
        lambda m: m.test("x = 1", "I(x^2) = 0"),
        lambda m: m.means("g", by="h"),
        lambda m: m.slopes("x", by="g"),
        lambda m: m.effect({"x": (2, 4)}),
        lambda m: linmod.anova(m.update(". ~ . - g:z"), m),
    ]:
        assert_agree(ask(model), ask(expected))


def test_values_for_each_row(fit, holed):
    model, expected = fit("y ~ g*x + z", holed, weights="w")
    for ask in [lambda m: m.fitted, lambda m: m.residuals, lambda m: m.influence(), lambda m: m.design_matrix()]:
        assert_agree(ask(model), ask(expected))


def test_diagnostics(fit, holed):
    model, expected = fit("y ~ g + x + z", holed)
    names = ["breusch_pagan", "white", "durbin_watson", "jarque_bera", "shapiro_wilk", "reset", "vif"]
    for ask in [
        *(getattr(diagnostics, name) for name in [*names, "condition_number"]),
        lambda m: diagnostics.breusch_godfrey(m, lags=3),
        lambda m: diagnostics.chow(m, "k >= 15"),
        lambda m: diagnostics.forecast_test(m, sample_frame(10, seed=1)),
    ]:
        assert_agree(ask(model), ask(expected))


def test_lags_cross_blocks(fit, holed):
    model, expected = fit("diff(y) ~ lag(x, 3) + lag(g) + scale(lag(z))", holed, time="row()")
    assert_same_fit(model, expected, RTOL)
    assert_agree(model.residuals, expected.residuals)


@pytest.mark.parametrize("time", ["t", "day", "rank(when)", "row()"])
def test_a_shuffled_panel(fit, holed, time):
    number = np.arange(len(holed))
    data = holed.assign(unit=np.array(["a", "b", "c", "d"])[number % 4], t=2 * (number // 4))
    data = data.assign(day=np.datetime64("2020-01-06", "us") + data.t.to_numpy() * np.timedelta64(7, "D"))
    data = data.assign(when=data.t**2 / 8, unit=data.unit.mask(number == 33))
    data = data.drop([20, 21, 70]).sample(frac=1, random_state=0, ignore_index=True)
    formula = "y ~ lag(y) + lag(x, 0:2) + lag(g) + lead(diff(z))"
    model, expected = fit(formula, data, panel="unit", time=time, weights="w", subset="k > 1")
    assert_same_fit(model, expected, RTOL)
    for ask in [
        lambda m: m.residuals,
        lambda m: m.update(vcov="HAC").vcov,
        lambda m: m.update(vcov="DK", lags=3).vcov,
        lambda m: m.slopes("x"),
        lambda m: diagnostics.breusch_godfrey(m, 2),
        lambda m: diagnostics.durbin_watson(m.update("y ~ x")),
        lambda m: diagnostics.durbin_watson(m.update("y ~ lag(x, 5)")),
        lambda m: diagnostics.chow(m.update("y ~ x"), "lag(z, 0) + is.na(lag(k, 4)) > 0"),
        lambda m: linmod.anova(m.update("y ~ I(lag(x) + x)"), m.update("y ~ diff(x) + x")),
    ]:
        assert_agree(ask(model), ask(expected))
    later = pd.DataFrame({"unit": ["a", "b", "a"], "t": [60, 60, 62], "when": [900, 900, 901], "x": [1, 2, 3]})
    later["day"] = np.datetime64("2020-01-06", "us") + later.t.to_numpy() * np.timedelta64(7, "D")
    forecasts = [
        m.update("y ~ lag(y) + lag(x)", subset=None).forecast(later, interval="prediction", weights=1)
        for m in (model, expected)
    ]
    assert forecasts[1].notna().all(axis=None)
    assert_agree(*forecasts)


def test_a_level_first_seen_at_the_end(fit, frame):
    frame.loc[118:, "g"] = "east"
    assert_same_fit(*fit("y ~ g*x", frame.assign(x=frame.x + frame.index)), RTOL)


def test_types_that_show_late(fit, frame):
    frame["dose"] = frame.k.where(frame.index < 118, 2.5)
    frame["code"] = (frame.k % 2).astype(str).where(frame.index < 118, "other")
    frame["g"] = frame.g.where(frame.index >= 45)
    assert_same_fit(*fit("y ~ dose + C(code) + g", frame), RTOL)
    assert_same_fit(*fit("y ~ I(g == 'west')", frame), RTOL)
    assert_same_fit(*fit("y ~ I(code == 'other')", frame), RTOL)


@pytest.mark.parametrize("fit", ["csv", "csv glob", "parquet"], indirect=True)
def test_a_function_of_text_that_is_empty_at_first(fit, frame):
    frame["g"] = frame.g.where(frame.index >= 45)
    env = {"blank": lambda g: [value is None for value in g], "filled": lambda g: [value or "none" for value in g]}
    assert_same_fit(*fit("y ~ blank(g)", frame, env=env), RTOL)
    assert_same_fit(*fit("y ~ filled(g)", frame, env=env), RTOL)


def test_functions_of_columns_that_are_empty_in_some_blocks(fit, frame):
    frame.loc[:44, ["g", "x"]] = np.nan
    env = {"absent": pd.isna, "length": lambda g: pd.Series(g).str.len(), "asinh": np.arcsinh}
    assert_same_fit(*fit("y ~ absent(g)", frame, env=env), RTOL)
    assert_same_fit(*fit("y ~ length(g) + asinh(x)", frame, env=env), RTOL)


@pytest.fixture(params=["csv", "parquet"])
def parts(request, frame, tmp_path):
    paths = [tmp_path / f"part{number}.{request.param}" for number in range(3)]
    for number, path in enumerate(paths):
        write(frame[40 * number : 40 * number + 40], path)
    return paths


def test_empty_files_and_columns_in_another_order(frame, parts, tmp_path):
    write(frame[40:80][frame.columns[::-1]], parts[1])
    write(frame[:0], no_rows := parts[0].with_stem("none"))
    (nothing := tmp_path / "nothing.csv").touch()
    formula = "y ~ g*x + lag(z)"
    assert_same_fit(
        lm(formula, scan([nothing, no_rows, *parts, no_rows]), time="row()"), lm(formula, frame, time="row()"), RTOL
    )


def test_a_column_of_no_type_in_one_file_has_the_type_of_the_others(frame, tmp_path):
    frame["g"], env = frame.g.mask(frame.index < 40), {"blank": lambda g: [value is None for value in g]}
    write(frame[:40].assign(g=None), tmp_path / "1.parquet")
    write(frame[40:], tmp_path / "2.parquet")
    assert_same_fit(lm("y ~ blank(g)", tmp_path / "*.parquet", env=env), lm("y ~ blank(g)", frame, env=env), RTOL)


def test_a_function_that_depends_on_an_unknown_type_is_refused(frame):
    parts = [frame[:40].assign(g=np.nan), frame[40:].astype({"g": object})]
    with dask.config.set({"dataframe.convert-string": False}), pytest.raises(DataError, match="NaN and None"):
        data = dd.from_map(lambda part: part, parts, meta=parts[1][:0], enforce_metadata=False)
        lm("y ~ blank(g)", data, env={"blank": lambda g: [value is None for value in g]})


def test_a_file_without_a_column_is_named(frame, parts):
    write(frame.drop(columns="x"), parts[1])
    with pytest.raises(DataError, match="part1.* lacks 'x'"):
        lm("y ~ x", scan(parts))


def test_a_truncated_file_is_named(parts):
    parts[1].write_bytes(parts[1].read_bytes()[:-30])
    with pytest.raises(DataError, match="part1.*cut short"):
        lm("y ~ x", scan(parts))


def test_a_file_that_changes_between_passes_is_named(frame, parts):
    model = lm("y ~ x", scan(parts))
    write(frame[:41], parts[1])
    with pytest.raises(DataError, match="part1.* has changed"):
        model.update(vcov="HC1")
    parts[0].unlink()
    with pytest.raises(DataError, match="part0.* gone"):
        model.influence()


@pytest.fixture
def reads(monkeypatch):
    """The name of a file, for each time that its rows are read."""
    names = []
    for kind, method in ((delimited.DelimitedFile, "tables"), (parquet.ParquetFile, "frames")):
        original = getattr(kind, method)

        def noting(self, *arguments, read=original):
            names.append(self.found.path.stem)
            return read(self, *arguments)

        monkeypatch.setattr(kind, method, noting)
    return names


def test_small_columns_are_read_once_and_others_on_demand(frame, parts, reads):
    model, expected = (lm("y ~ g*x + scale(x):C(k > 9)", data, vcov="HAC", lags=2) for data in (scan(parts), frame))
    assert_agree(model.vcov, expected.vcov)
    assert_agree(diagnostics.durbin_watson(model), diagnostics.durbin_watson(expected))
    assert reads == ["part0", "part1", "part2"]
    for change in (". ~ . + z", ". ~ . + lag(x)", ". ~ C(k)"):
        assert_same_fit(model.update(change, time="row()"), expected.update(change, time="row()"), RTOL)


@pytest.mark.parametrize("reason", ["too large", "batch_rows"])
def test_beyond_the_allowance_parquet_is_read_again_and_text_is_not(frame, parts, reads, monkeypatch, reason):
    if reason == "too large":
        monkeypatch.setattr(streaming, "HELD_BYTES", 120 * 2 * 8 - 1)
    model = lm("y ~ x", scan(parts, batch_rows=50 if reason == "batch_rows" else None))
    assert_agree(model.influence(), lm("y ~ x", frame).influence())
    assert reads.count("part0") == (1 if parts[0].suffix == ".csv" else 2)
    assert_agree(pickle.loads(pickle.dumps(model)).residuals, model.residuals)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs a list of open files")
def test_the_temporary_file_has_no_name_and_goes_with_the_model(frame, tmp_path, monkeypatch):
    def open_files():
        links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
        return [link for link in links if link.startswith(str(scratch))]

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    write(frame, tmp_path / "data.csv")
    model = lm("y ~ x + g", scan(tmp_path / "data.csv", batch_rows=50))
    assert len(open_files()) == 1 and list(scratch.iterdir()) == []
    del model
    gc.collect()
    assert open_files() == []


def test_a_column_held_while_it_was_empty_is_text_later(frame, parts):
    frame["g"] = frame.g.where(frame.index >= 40)
    write(frame[:40], parts[0])
    model = lm("y ~ g", scan(parts)).update("y ~ I(g == 'west')")
    assert_same_fit(model, lm("y ~ I(g == 'west')", frame), RTOL)


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


@pytest.mark.parametrize("fit", ["csv", "parquet glob", "dask 3"], indirect=True)
@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(fit, frame, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    fit("y ~ x", frame)
    assert ("linmod:" in screen.getvalue() and "%|" in screen.getvalue()) == is_terminal


def test_ctrl_c_stops_the_pass_and_leaves_no_thread(frame, parts, monkeypatch):
    blocks = []

    def interrupted(*arguments):
        blocks.append(arguments)
        if len(blocks) == 3:
            signal.raise_signal(signal.SIGINT)
        return split_frame(*arguments)

    monkeypatch.setattr(sys, "stderr", Screen(True))
    monkeypatch.setattr("linmod.data.files.streaming.split_frame", interrupted)
    data, threads = scan(parts, batch_rows=7), set(threading.enumerate())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt) as stopped:
            lm("y ~ x", data)
    finally:
        signal.signal(signal.SIGINT, handler)
    # The traceback is still held, as in a REPL, so garbage collection has not done the closing.
    assert stopped.traceback and len(blocks) == 3
    assert {thread for thread in threading.enumerate() if not isinstance(thread, threading._DummyThread)} <= threads
    assert_same_fit(lm("y ~ x", data), lm("y ~ x", frame), RTOL)

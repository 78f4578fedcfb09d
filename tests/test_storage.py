import hashlib
import json
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fixtures import make_version_1
from numpy.testing import assert_array_equal
from support import assert_close, assert_same_fit

from linmod import DataError, LinmodError, Model, lm, load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path, **options):
    model.save(path)
    return load(path, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x*g + I(2*x)", {}),
        ("y ~ 0 + h + x", {"weights": "w / mean(w)", "subset": "z > min(z)"}),
        ("log(y) ~ x + bs(z, df=5) + ns(w, 3) + I(poly(k, 2))", {}),
        ("y ~ x + cut(z, c(-Inf, 0, Inf)) + C(g, sum) + factor(k %% 3) + I(w > 1) + offset(scale(w))", {}),
        ("y ~ x + lag(z) + I(w^p)", {"env": {"p": 2}, "time": "row()"}),
        ("y ~ x + lag(z, 0:1)", {"panel": "g", "time": "row()", "vcov": "DK"}),
        *[("y ~ x*g", {"vcov": kind}) for kind in ("HC0", "HC1", "HC2", "HC3", "HAC")],
        ("y ~ x + I(z == max(z))", {"vcov": "HC3"}),
        ("y ~ x*h", {"cluster": "firm"}),
        ("y ~ x + z + w", {"cluster": "g + h:firm"}),
        ("y ~ x + z + w + k", {"cluster": "g + h"}),
        ("y ~ x + I(firm == 'f3') + firm", {}),
        ("y ~ x + ifelse(firm %in% c('f1', 'f2'), 'a', 'b') + firm", {}),
    ],
)
def test_every_result_comes_back_exactly(frame, path, formula, options):
    model = lm(formula, frame.assign(x=frame.x.mask(frame.k == 3)), **options)

    def results(m):
        tables = [m.tidy(), m.vcov, m.glance(), m.predict(frame, interval="prediction"), m.test("x = 1").p_value]
        return tables + [m.anova(kind) for kind in (1, 2, 3, "overall")]

    for copy in (reloaded(model, path), pickle.loads(pickle.dumps(model))):
        assert str(copy.summary()) == str(model.summary())
        for actual, expected in zip(results(copy), results(model)):
            assert_array_equal(actual, expected)


def test_cr2_keeps_its_coefficients_df_and_refuses_others(frame, path):
    model = lm("y ~ x + z", frame, cluster="firm", vcov="CR2")
    loaded = reloaded(model, path)
    assert_array_equal(loaded.tidy(), model.tidy())
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(DataError, match="needs the rows"):
        loaded.predict(frame, interval="confidence")


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_magnitudes_load(frame, path, size):
    model = lm("y ~ x + z", frame.assign(x=frame.x * size))
    assert_array_equal(reloaded(model, path).coef, model.coef)


def test_a_model_that_would_not_load_is_not_saved(frame, path):
    with np.errstate(over="ignore", invalid="ignore"):  # the overflow is the premise
        model = lm("y ~ 0 + g", frame, weights="w * 1e307")
    with pytest.raises(DataError, match="overflow"):
        model.save(path)
    assert not path.exists()


def test_a_failed_write_leaves_the_old_file_and_no_litter(frame, path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space.*model.json"):
        lm("y ~ x", frame).save(path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_the_file_does_not_grow_with_the_rows(frame, path):
    lm("y ~ x + v", frame, weights=frame.w.to_numpy(), env={"v": frame.z.to_numpy()}).save(path)
    saved = []
    json.loads(path.read_text(), parse_float=lambda text: saved.append(float(text)))
    assert len(saved) < 40


def test_the_file_holds_no_row(frame, path):
    lm("y ~ x + z", frame, weights="w").save(path)
    saved = []
    json.loads(path.read_text(), parse_float=lambda text: saved.append(float(text)))
    assert not set(saved) & set(frame[["x", "y", "z", "w"]].to_numpy().flat)


@pytest.mark.parametrize(
    "damage",
    [lambda t: t[:200], lambda t: "", lambda t: "[]", lambda t: "[" * 100_000, lambda t: t.replace(": 120", ": 121")],
)
def test_a_damaged_file(frame, path, damage):
    lm("y ~ x", frame).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(DataError, match="model.json is damaged"):
        load(path)


def forge(path, place, value):
    """Change one value in a saved model, and give the file the checksum to match."""
    saved = json.loads(path.read_text())
    part = saved["model"]
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    canonical = json.dumps(saved["model"], sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(saved | {"sha256": hashlib.sha256(canonical.encode()).hexdigest()}))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("expressions", "learned", "model", "ns(z, 3)", "knots"), [0.0]),
        (("expressions", "learned", "model", "ns(z, 3)", "ends"), [1.0, 0.0]),
        (("expressions", "learned", "model", "poly(w, 2)", "mass"), "a"),
        (("expressions", "learned", "model", "scale(x)"), [1.0]),
        (("expressions", "learned", "model", "cut(k, 2)", "breaks"), 2),
        (("design", "factors", 0, "contrast"), "other"),
        (("design", "factors", 0, "levels", 0), "\ud800"),
        (("solution", "shift", 1), 1e308),
        (("solution", "inverse", 1, 0), -1e308),
        (("solution", "kept", 0), 99),
        (("solution", "triangle", 2), [1.0] * 9),
        (("sample", "occupied"), [{"factors": [0, 3], "cells": [[0, 0]]}]),
        (("expressions", "types", 0, 1), "colour"),
    ],
)
def test_unsound_contents_under_a_good_checksum(frame, path, place, value):
    lm("y ~ scale(x) + ns(z, 3) + poly(w, 2) + cut(k, 2)", frame).save(path)
    forge(path, place, value)
    with pytest.raises(DataError, match="is damaged") as caught:
        load(path)
    assert "checksum" not in str(caught.value).rpartition("is damaged")[2]


@pytest.mark.parametrize(
    ("formula", "vcov", "place", "value"),
    [
        ("y ~ g + Error(block)", None, ("strata", "each", 0, "label"), "\ud800"),
        ("y ~ g + Error(block)", None, ("strata", "mean_weights", 0), 1e308),
        ("y ~ x | g", None, ("absorbed", "terms", 0, "labels", 0, 0), "\ud800"),
        ("y ~ x | g", None, ("absorbed", "spread", "means", 0), 1e308),
        ("y ~ x | g", None, ("solution", "shift", 0), 1.0),
        ("y ~ 0 + x + z", None, ("solution", "shift", 1), 1.0),
        ("y ~ x", "HC1", ("covariance", "meat", 0, 1), 1e308),
        ("y ~ x", "HC1", ("covariance", "description"), "\ud800"),
    ],
)
def test_text_and_sizes_that_no_fit_gives(frame, path, formula, vcov, place, value):
    lm(formula, frame[:60].assign(block=np.arange(60) // 5), vcov=vcov).save(path)
    forge(path, place, value)
    with pytest.raises(DataError, match="is damaged.*(surrogates|a ratio|overflows|shifted)"):
        load(path)


def test_a_stray_entry_gives_an_aliased_column_no_rank(frame, path):
    model = lm("y ~ x + h + g | g", frame)
    model.save(path)
    constant_row = len(model.coef)
    entries = json.loads(path.read_text())["model"]["solution"]["triangle"][constant_row]
    forge(path, ("solution", "triangle", constant_row), [5.0, *entries])
    pd.testing.assert_frame_equal(load(path).anova(3), model.anova(3))


def test_a_newer_version_or_no_file(path):
    with pytest.raises(DataError, match="Cannot read"):
        load(path)
    path.write_text('{"format": "linmod model", "version": 3}')
    with pytest.raises(LinmodError, match="version 3.*Upgrade"):
        load(path)


def test_a_function_is_asked_for_again(frame, path):
    model = lm("y ~ f(x)", frame, env={"f": np.tanh})
    assert_array_equal(reloaded(model, path, env={"f": np.tanh}).predict(frame), model.predict(frame))
    with pytest.raises(LinmodError, match="your function 'f'.*env="):
        load(path)


@pytest.mark.parametrize(
    "ask",
    [lambda m: m.residuals, Model.predict, Model.influence, lambda m: m.update("~ z"), lambda m: m.update(vcov="HC1")],
)
def test_what_needs_rows_is_refused(frame, path, ask):
    loaded = reloaded(lm("y ~ x + z", frame), path)
    with pytest.raises(DataError, match="needs the rows"):
        ask(loaded)


def test_a_model_travels_to_another_process(frame):
    model = lm("y ~ ns(x, 3)*g", frame, vcov="HC1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_close(pool.submit(Model.predict, model, frame).result(), model.fitted)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "subset": "k > 2"}])
def test_extend_equals_the_refit(frame, path, options):
    first, whole = (lm("y ~ x*g + z + I(2*z)", rows, **options) for rows in (frame[:70], frame))
    for start in (first, reloaded(first, path)):
        extended = start.extend(frame[70:90]).extend(frame[90:])
        assert_same_fit(extended, whole)
        assert_close(extended.anova(), whole.anova())
        assert_close(extended.loglik, whole.loglik)


def test_extend_keeps_what_was_learned_and_does_not_read_the_old_rows(frame, tmp_path):
    old = tmp_path / "old.csv"
    frame[:70].to_csv(old, index=False)
    model = lm("y ~ center(x)", str(old))
    old.unlink()
    assert_close(model.extend(frame[70:]).coef, np.polyfit(frame.x - frame.x[:70].mean(), frame.y, 1)[::-1])


def test_the_version_1_file(wages):
    """Against exact arithmetic: the model is one straight line for each sex."""
    lines, ss_resid = [], 0
    for _, rows in wages.groupby("sex"):
        x, y = (np.array([Fraction(value) for value in rows[name].tolist()]) for name in ("educ", "wage"))
        x_mean, y_mean = x.sum() / len(x), y.sum() / len(y)
        squares = ((x - x_mean) ** 2).sum()
        slope = ((x - x_mean) * y).sum() / squares
        ss_resid += ((y - y_mean - slope * (x - x_mean)) ** 2).sum()
        lines.append((y_mean - slope * x_mean, slope, Fraction(1, len(x)) + x_mean**2 / squares, 1 / squares))
    (a, b, var_a, var_b), (c, d, var_c, var_d) = lines
    variances = np.array([var_a, var_b, var_a + var_c, var_b + var_d]) * ss_resid / (len(wages) - 4)
    model = load(Path(__file__).parent / "fixtures" / "version_1" / "wages.json")
    assert model.formula == "wage ~ educ + C(sex)*educ"
    assert_close(model.coef, [a, b, c - a, d - b], 1e-12)
    assert_close(model.stderr**2, variances, 1e-12)
    assert_close(model.predict({"educ": 12, "sex": ["female", "male"]}), [a + 12 * b, c + 12 * d], 1e-12)


AS_WRITTEN_TODAY = {
    "learned": make_version_1.CASES["learned"][0],
    "dates": "y ~ I(day > median(day)) + I(day >= '2019-07-23') + I(day < '2019-03-01')"
    " + floor(as.numeric(day) / 7) + I(wait > '3 days')",
    "text": "y ~ I(g == 'north') + I(k == 1) + marked + I(x * (x < mean(x)))",
    "spline": "y ~ b1 + b2 + b3 + b4",
    "lags": "diff(y) ~ lag(x, 2) + g",
    "summed cluster": "y ~ x",
    "CR2": "y ~ x + I(2*x)",
}


@pytest.mark.parametrize("name", AS_WRITTEN_TODAY)
def test_version_1_files_predict_what_they_were_fitted_to(name, path):
    """Each equals today's fit of the same columns, both as loaded and once saved again in today's format."""
    rows, options = make_version_1.rows(), make_version_1.CASES[name][1]
    basis = lm("y ~ 0 + bs(x, knots=5)", rows).design_matrix().mul(rows.x < 15, axis=0)
    data = rows.join(basis.set_axis(["b1", "b2", "b3", "b4"], axis=1))
    options = {"cluster": "I(firm + k)"} if name == "summed cluster" else options
    expected = lm(AS_WRITTEN_TODAY[name], data, time="row()" if name == "lags" else None, **options)
    file = Path(__file__).parent / "fixtures" / "version_1" / f"{name.replace(' ', '_')}.json"
    old = load(file, env=make_version_1.FUNCTIONS)
    for model in (old, reloaded(old, path, env=make_version_1.FUNCTIONS)):
        assert_close(model.tidy().dropna(), expected.tidy().dropna())
        assert_close(model.predict(rows), expected.predict(data))
    assert "person" not in path.read_text()


def test_dates_zones_and_scales_are_saved(frame, path):
    data = frame.assign(
        day=pd.date_range("2020-01-01", periods=120, freq="37h", tz="Asia/Tokyo"),
        size=pd.Categorical(frame.g, ["west", "north", "south"], ordered=True),
    )
    formula = "y ~ I(day - min(day)) + C(weekday(day)) + cut(day, 3) + I(day > start) + as.numeric(size)"
    model = lm(formula, data, env={"start": pd.Timestamp("2020-03-01")})
    new = data.assign(day=data.day.dt.tz_convert("UTC"), size=frame.g)
    assert_close(reloaded(model, path).predict(new), model.fitted)


def test_the_choice_to_refuse_missing_values_is_saved(frame, path):
    loaded = reloaded(lm("y ~ x", frame, missing="raise"), path)
    with pytest.raises(DataError, match="missing in 1 row"):
        loaded.extend({"x": [1, None], "y": [1, 2]})


def test_nothing_that_is_shared_names_a_row(frame, path):
    frame = frame.assign(x=frame.x.mask(frame.index == 3)).set_axis([f"person{number}" for number in frame.index])
    model = lm("y ~ x", frame[:90]).extend(frame)
    model.save(path)
    shown = [model.summary(style=style) for style in ("r", "eviews")]
    texts = [export() for own in shown for export in (own.to_text, own.to_html, own.to_markdown, own.to_latex)]
    assert "person" not in "".join([path.read_text(), repr(model), *texts])
    assert list(model.dropped.index) == ["person3", "person3"]


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow", "dask", "csv", "extended"])
def test_a_pickle_holds_only_the_columns_that_were_read(frame, tmp_path, container):
    frame = frame.assign(secret="123-45-6789")
    frame.to_csv(tmp_path / "data.csv")
    data = {"polars": pl.from_pandas(frame), "arrow": pa.table(frame), "dask": dd.from_pandas(frame, npartitions=2),
            "csv": tmp_path / "data.csv"}.get(container, frame)  # fmt: skip
    model = lm("y ~ x + C(k)", data, env={"unused": "123-45-6789"})
    model = model.extend(frame) if container == "extended" else model
    pickled = pickle.dumps(model)
    assert b"123-45-6789" not in pickled
    assert_close(pickle.loads(pickled).update(vcov="HC0").stderr, model.update(vcov="HC0").stderr)


@pytest.mark.parametrize("name", ["data.csv", "data"])
def test_save_spares_data(frame, tmp_path, name):
    frame.to_csv(file := tmp_path / name)
    before = file.read_bytes()
    (link := tmp_path / "model.json").symlink_to(file)
    models = [lm("y ~ x", file), lm("y ~ x", frame).extend(file)] + [lm("y ~ x", frame)] * (name == "data.csv")
    for model in models:
        for target in (file, link):
            with pytest.raises(DataError, match="holds data"):
                model.save(target)
    assert file.read_bytes() == before


def test_a_huge_file_that_is_no_model_is_refused_unread(path):
    with open(path, "wb") as file:
        file.write(b'{"rows": [')
        file.truncate(2**36)  # sparse, so it takes no room
    with pytest.raises(DataError, match="not a linmod model"):
        load(path)

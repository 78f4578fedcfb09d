"""Custom codings, results by term, influence flags, step's path and calibration, against `codings.R`."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import lm, load

R = json.loads(Path(__file__).with_name("codings.json").read_text())
NEW = pd.DataFrame({"g": ["b", "e"], "h": ["q", "p"], "x": [2.5, 11], "z": [0.3, -0.2], "u": 0.0})
FULL = np.array([[4, -1, -1, -1, -1], [0, 1, 1, -1, -1], [0, 1, -1, 0, 0], [1, 0, 2, 7, -3]]).T
ENV = {"full": FULL, "two": pd.DataFrame(FULL[:, :2], list("abcde"), ["first", "halves"]).iloc[::-1]}
LEVELS = "levels=['a', 'b', 'c', 'd', 'e']"
CODINGS = {
    "full": "C(g, full)*x",
    "two": "C(g, two) + x",
    "one": "C(g, full, how.many=1)*x",
    "sas": "C(g, contr.SAS)*h",
    "scores": f"C(g, poly, scores=c(0, 1, 2, 5, 12), {LEVELS})",
    "linear": f"C(g, poly, how.many=2, {LEVELS}) + x",
    "treatment": "C(g, how.many=2)",
    "surface": "poly(x, z, degree=3)",
    "raw": "h*poly(x, z, u, degree=2, raw=TRUE)",
}


def generated():
    i = np.arange(1, 41)
    x, z = 1 + i / 5 + np.sin(i) / 2, np.cos(3 * i)
    y = 3 + x + x**2 / 9 + (i % 5) / 2 + z + np.sin(i**2) / 2 + 6 * (i == 7)
    g, h = np.array(list("abcde"))[i % 5], np.where(i % 3 == 0, "q", "p")
    return pd.DataFrame({"g": g, "h": h, "x": x, "z": z, "u": np.sin(7 * i), "w": 1 + i % 4, "y": y})


DATA = generated()


@pytest.mark.parametrize("route", ["memory", "file", "dask", "loaded", "refitted"])
@pytest.mark.parametrize("name", CODINGS)
def test_codings(name, route, tmp_path):
    data = dd.from_pandas(DATA, npartitions=3) if route == "dask" else DATA
    if route == "file":
        data = tmp_path / "data.csv"
        DATA.to_csv(data, index=False)
    model = lm(f"y ~ {CODINGS[name]}", data, env=ENV)
    if route in ("loaded", "refitted"):
        model.save(tmp_path / "model.json")
        model = load(tmp_path / "model.json")
    if route == "refitted":
        model = model.update(data=DATA)
    expected = R["codings"][name]
    assert_close(model.tidy()[["estimate", "stderr"]], expected["table"], 1e-8)
    assert_close(model.predict(NEW), expected["predict"], 1e-8)
    assert_close(model.anova()["statistic"].iloc[:-1], expected["f"], 1e-8)


def test_a_surfaces_columns_are_named_by_their_degrees():
    names = lm("y ~ 0 + poly(x, z, u, degree=2)", DATA).coef.index
    assert list(names) == [f"poly(x, z, u, degree=2)[{degrees}]" for degrees in R["surface_names"]]


@pytest.mark.parametrize("right", R["terms"])
def test_predictions_by_term(right):
    model, expected = lm(f"y ~ {right}", DATA), R["terms"][right]
    assert_close(model.predict_terms(stderr=True).head(4), expected["own"])
    assert_close(model.predict_terms(NEW, stderr=True), expected["new"])
    assert_close(model.update(weights="w").predict_terms(stderr=True).head(4), expected["weighted"])


def test_level_effects():
    table = lm("y ~ C(g, helmert)*C(h, sum) + C(g, helmert)*x", DATA).level_effects()
    assert_close(table["estimate"], R["level_effects"])
    assert list(table.loc["C(g, helmert):C(h, sum)"].index[:2]) == ["a:p", "b:p"]


def test_alias():
    table = lm("y ~ g + x + z + I(3 - 2*x + z/4) + I(g %in% c('a', 'c'))", DATA).alias()
    assert_close(table, R["alias"])
    assert ((table == 0) == (np.abs(R["alias"]) < 1e-9)).all(axis=None)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_covratio_and_flags(is_lazy):
    table = lm("y ~ x + z", dd.from_pandas(DATA, npartitions=3) if is_lazy else DATA, weights="w^3").influence(
        flags=True
    )
    table = table.compute() if is_lazy else table
    assert_close(table["covratio"], R["covratio"])
    names = np.array(["leverage", "cooks_d", "dffits", "covratio", "dfbetas"])
    assert table["flags"].tolist() == [", ".join(names[row]) for row in np.array(R["flags"])]


@pytest.mark.parametrize("scope", ["x + z + g", lm("y ~ x + z + g", DATA)], ids=["text", "model"])
def test_the_path_of_step(scope):
    chosen = lm("y ~ u + h", DATA).step(scope)
    path, expected = chosen.path, np.array(R["path"]["table"], float)
    assert list(path.index) == ["<start>", *R["path"]["step"][1:]]
    assert_close(path.iloc[:, :4], np.abs(expected[:, :4]))
    # R's step leaves a constant out of the criterion, which R's AIC() and linmod's have.
    assert_close(path["aic"] - chosen.aic, expected[:, 4] - expected[-1, 4])


@pytest.mark.parametrize(
    ("name", "formula", "reading", "weights", "at"),
    [
        ("line", "y ~ x", 12, None, None),
        ("curve", "y ~ poly(x, 2)", 14, None, None),
        ("logs", "log(y) ~ log(x) + h", 12, None, {"h": "q"}),
        ("falling", "I(1/y) ~ log(x)", 9, None, None),
        ("weighted", "y ~ x", 12, "1/x", None),
    ],
)
def test_inverse(name, formula, reading, weights, at):
    assert_close(lm(formula, DATA, weights=weights).inverse(reading, at=at).iloc[0], R["inverse"][name])

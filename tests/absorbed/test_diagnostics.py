"""The diagnostics of a model with absorbed effects are those of the model with dummies."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panels import Case, as_dummies, make_panel, without_singletons

from linmod import diagnostics, lm
from linmod.diagnostics import NotApplicableError

CASES = [
    Case("crossed", "x + z", "a"),
    Case("crossed", "x + g", "t", "w"),
    Case("crossed", "x", "t + c"),
    Case("unconnected", "g*x + z", "b + a", "w", units=45),
    Case("cohorts", "x + z + offset(z/2)", "a + b + t", units=45),
    Case("nested", "x + region", "a + b", "w"),
    Case("crossed", "1", "a + t"),
    Case("chain", "x + z", "a + b", "w", units=900),
]
TESTS = {
    "reset": diagnostics.reset,
    "breusch_pagan": diagnostics.breusch_pagan,
    "white": diagnostics.white,
    "special": lambda model: diagnostics.white(model, special=True),
    "breusch_godfrey": lambda model: diagnostics.breusch_godfrey(model, 2),
    "jarque_bera": diagnostics.jarque_bera,
    "shapiro_wilk": diagnostics.shapiro_wilk,
}


def assert_same(result, expected):
    assert_allclose([result.statistic, result.p_value], [expected.statistic, expected.p_value], rtol=1e-6, atol=1e-12)
    assert result.df == expected.df


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_test_equals_that_with_dummies(case):
    absorbed, dummies = case.absorbed(), case.dummies()
    for test in TESTS.values():
        assert_same(test(absorbed), test(dummies))


@pytest.mark.parametrize("case", CASES[:4], ids=str)
def test_influence_and_its_plot(case):
    absorbed, dummies = case.absorbed(), case.dummies()
    table = absorbed.influence(dfbetas=True)
    assert_allclose(table, dummies.influence(dfbetas=True)[table.columns], atol=1e-8)
    for ax, expected in zip(absorbed.plot_diagnostics().axes, dummies.plot_diagnostics().axes):
        points, wanted = (np.sort(own.collections[0].get_offsets(), axis=0) for own in (ax, expected))
        assert_allclose(points, wanted, atol=1e-6)
    plt.close("all")


COVARIANCES = [{}, {"vcov": "HC1"}, {"vcov": "HC3"}, {"vcov": "HAC"}, {"cluster": "c"}, {"cluster": "c", "vcov": "CR2"}]


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_reset_and_chow_use_the_covariance(options):
    case = Case("crossed", "x + z", "a + t", "w")
    model = case.absorbed(**options)
    assert_same(diagnostics.reset(model), diagnostics.reset(case.dummies(**options)))
    frame = without_singletons(case.frame(), case.effects).eval("s = 1.0*(c > 3)").eval("xs = x*s").eval("zs = z*s")
    larger = lm(f"y ~ {as_dummies(case.effects)} + x + z + s + xs + zs", frame, weights="w", **options)
    result = diagnostics.chow(model, "c > 3")
    assert_same(result, larger.test("xs = 0", "zs = 0"))
    assert "common to both regimes" in result.method


def test_effects_nested_in_the_clusters_are_not_counted_in_reset():
    frame = without_singletons(make_panel("crossed"), "a")
    model = lm("y ~ x | a", frame, cluster="a")
    frame = frame.assign(f2=(model.fitted - 25) ** 2, f3=(model.fitted - 25) ** 3)
    assert_same(diagnostics.reset(model), lm("y ~ x + f2 + f3 | a", frame, cluster="a").test("f2 = 0", "f3 = 0"))


def test_chow_does_not_depend_on_origins_or_on_which_column_is_aliased():
    frame = make_panel("crossed").assign(u=lambda d: d.x + d.region)
    results = [
        diagnostics.chow(lm(f"y ~ {terms} | a", frame), "t > 2001") for terms in ("x + u", "u + x", "I(x + 1000) + u")
    ]
    for result in results[1:]:
        assert_same(result, results[0])
    assert results[0].df[0] == 2


def test_serial_correlation_by_time_within_units():
    frame = without_singletons(make_panel("crossed").drop_duplicates(["a", "t"]), "a + t")
    absorbed, dummies = (lm(text, frame, panel="a", time="t") for text in ("y ~ x | a + t", "y ~ C(a) + C(t) + x"))
    assert_same(diagnostics.breusch_godfrey(absorbed, 2), diagnostics.breusch_godfrey(dummies, 2))
    first, second = (
        str(model.summary(style="eviews")).split("Watson stat")[1].split()[0] for model in (absorbed, dummies)
    )
    assert float(first) == float(second)


@pytest.mark.parametrize("container", ["files", "dask"])
def test_streamed_data_gives_the_same(container, tmp_path):
    frame = make_panel("chain", 60).reset_index(drop=True)
    data = dd.from_pandas(frame, npartitions=3)
    if container == "files":
        for part in range(3):
            data.partitions[part].compute().to_csv(tmp_path / f"{part}.csv", index=False)
        data = str(tmp_path / "*.csv")
    streamed, whole = (lm("y ~ x + g | a + b", own, weights="w", cluster="c") for own in (data, frame))
    for test in [*TESTS.values(), lambda model: diagnostics.chow(model, "t > 2001")]:
        assert_same(test(streamed), test(whole))


def test_collinearity_is_that_of_the_within_design():
    frame = without_singletons(make_panel("crossed"), "a")
    within = frame[["y", "x", "z"]] - frame.groupby("a")[["y", "x", "z"]].transform("mean")
    model, expected = lm("y ~ x + z | a", frame), lm("y ~ 0 + x + z", within)
    assert_allclose(diagnostics.vif(model), diagnostics.vif(expected))
    assert_allclose(diagnostics.condition_number(model), diagnostics.condition_number(expected))
    for table in (diagnostics.vif(model), model.diagnose()):
        assert "absorbed effects are taken out" in " ".join(str(table).split())


def test_refusals():
    frame = make_panel("crossed")
    model, bare = lm("y ~ x | a", frame), lm("I(y + 1e9) ~ 1 | a", frame)
    for refused, words in [
        (lambda: diagnostics.durbin_watson(model), "breusch_godfrey"),
        (lambda: diagnostics.forecast_test(model, frame), "use chow"),
        (lambda: diagnostics.chow(model, "t > 3000"), "regime empty"),
        (lambda: diagnostics.chow(bare, "t > 2001"), "has none"),
        (lambda: diagnostics.reset(bare), "nothing to test"),
        (lambda: diagnostics.condition_number(bare), "no columns"),
    ]:
        with pytest.raises(NotApplicableError, match=words):
            refused()
    assert "white" in bare.diagnose().index


@pytest.mark.parametrize("options", [{}, {"panel": "a", "time": "t"}], ids=str)
def test_a_clustered_panel_gets_no_time_series_advice(options):
    frame = make_panel("crossed").drop_duplicates(["a", "t"])
    table = lm("y ~ x + z | a + t", frame, cluster="a", **options).diagnose()
    assert not table["remedy"].str.contains("HAC|lags").any()
    assert "breusch_godfrey" not in table.index


@pytest.mark.parametrize(("units", "periods", "are_run"), [(400, 4, False), (5, 200, True)])
def test_diagnose_leaves_out_the_tests_that_short_panels_would_fail_by_construction(units, periods, are_run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(units * periods, 2)), columns=["x", "y"])
    frame["a"], frame["t"] = np.divmod(np.arange(len(frame)), periods)
    table = lm("y ~ x | a", frame, panel="a", time="t").diagnose(alpha=0.001)
    assert ("breusch_pagan" in table.index) == ("breusch_godfrey" in table.index) == are_run
    assert ("Left out" in str(table)) != are_run
    assert "rejected" not in table.result.tolist()


def test_without_exact_leverage():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["x", "y"])
    frame[["a", "b"]] = rng.integers(0, 4000, (len(frame), 2))
    model = lm("y ~ x | a + b", frame)
    assert {"reset", "white", "jarque_bera"} <= set(model.diagnose().index)
    with pytest.raises(NotApplicableError, match="exact leverage"):
        model.influence()
    _, normal, _, leverage = model.plot_diagnostics().axes
    assert_allclose(normal.collections[0].get_offsets()[:, 1].max(), model.residuals.max() / model.sigma)
    assert "No exact leverage" in leverage.texts[0].get_text()
    plt.close("all")

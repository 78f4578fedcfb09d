"""The formula's bar, singletons, aliasing, levels, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from panels import Case, make_panel, without_singletons
from support import assert_close, assert_same_fit

import linmod
from linmod import DataError, FormulaError, LinmodError, LinmodWarning, lm


@pytest.fixture
def panel():
    return without_singletons(make_panel("crossed", 60), "a + b + t").sort_index()


def text_of(shown):
    return " ".join(str(shown).split())


@pytest.mark.parametrize(
    "effects", ["region:t", "region^t", "t:C(region)", "interaction(region, t)", "I(10*t + region)"]
)
def test_cells_have_several_spellings(panel, effects):
    assert_same_fit(
        lm(f"y ~ x | a + {effects}", panel), lm("y ~ x | a + cell", panel.assign(cell=10 * panel.t + panel.region))
    )


def test_the_intercept_and_the_dot(panel):
    expected = lm("y ~ x + g | a + t", panel)
    assert_same_fit(lm("y ~ 0 + x + g | a + t + a", panel), expected)
    assert_same_fit(lm("y ~ . | a + t", panel[["y", "a", "x", "t", "g"]]), expected)


def test_effects_alone(panel):
    model, dummies = lm("y ~ 1 | a + t", panel, cluster="a"), lm("y ~ C(a) + C(t)", panel)
    assert model.coef.empty and model.tidy().empty and model.r_squared_within == 0
    assert_close(model.predict(panel), dummies.fitted)
    assert_close([model.sigma, model.r_squared], [dummies.sigma, dummies.r_squared])
    assert "Absorbed effects: a" in str(model.summary())
    assert_close(model.add1("x").rss, dummies.add1("x").rss)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + z", "y ~ x + z | a + t"),
        ("log(z) ~ g", "log(z) ~ g | a + t"),
        (". ~ . | . + b", "y ~ x | a + t + b"),
        (". ~ . | . - t", "y ~ x | a"),
        (". ~ . | region:t", "y ~ x | region:t"),
        (". ~ . | 0", "y ~ x"),
    ],
)
def test_update(panel, change, expected):
    updated = lm("y ~ x | a + t", panel).update(change)
    assert updated.formula == expected
    assert_same_fit(updated, lm(expected, panel))


def test_step_keeps_the_effects(panel):
    chosen = lm("y ~ x + c + w | a", panel).step("z + g")
    expected = lm("y ~ x + c + w + C(a)", panel).step("z + g", keep="C(a)")
    assert chosen.formula.endswith("| a")
    assert_close(chosen.aic, expected.aic)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | a | t", "one '|'"),
        ("y ~ x | a*t", "a + t to group on each"),
        ("y ~ x | a[z]", "C(a):x"),
        ("y ~ x | t/10", "Arithmetic needs a call"),
        ("y ~ x | region/a", "write region:a"),
        ("y ~ x | 1", "0 is for none"),
        ("y ~ x | y", "is the response"),
        ("y ~ x | regoin", "Did you mean 'region'"),
        ("y ~ x | a - t", "Cannot remove t"),
        ("y ~ x | poly(z, 2)", "several columns"),
    ],
)
def test_bad_formulas(panel, formula, message):
    with pytest.raises(FormulaError) as caught:
        lm(formula, panel)
    assert message in str(caught.value)


def test_a_factor_that_is_too_wide_points_to_the_bar():
    frame = pd.DataFrame({"y": np.sin(np.arange(40_000)), "x": np.cos(np.arange(40_000)), "id": np.arange(40_000) // 2})
    with pytest.raises(DataError, match=r"y ~ x \| firm"):
        lm("y ~ x + C(id)", frame)
    differences = frame.groupby("id").diff().dropna()
    assert_close(lm("y ~ x | id", frame).coef, lm("y ~ 0 + x", differences).coef)


def test_singletons_go_one_after_another(panel):
    # A chain that hangs from the panel: its last row is alone, and once that has gone so is the one before.
    chain = panel.iloc[:6].assign(
        a=[panel.a.iloc[0], 900, 900, 901, 901, 902], b=["u", "u", "v", "v", "w", "w"], g="east"
    )
    frame = pd.concat([panel, chain], ignore_index=True)
    model = lm("y ~ x + g | a + b + t", frame, cluster="a")
    assert_same_fit(model, lm("y ~ x + g | a + b + t", panel, cluster="a"))
    assert model.dropped.index.tolist() == list(range(len(panel), len(frame)))
    assert "Dropped 6 singletons" in str(model.summary())
    assert f"({panel.a.nunique()} clusters" in text_of(model.summary())
    assert_same_fit(model.update(cluster="c"), lm("y ~ x + g | a + b + t", panel, cluster="c"))
    assert lm("y ~ x | a + b", frame, missing="raise").nobs == len(panel)
    with pytest.warns(LinmodWarning, match="singleton"):
        assert lm("y ~ x | a + b", frame).predict(frame).isna().sum() == 6


def test_missing_values_and_zero_weights_make_singletons(panel):
    pair = panel.index[panel.groupby("a").a.transform("size") == 2][:2]
    expected = lm("y ~ x | a", panel.drop(pair))
    assert_same_fit(lm("y ~ x | a", panel.assign(a=panel.a.mask(panel.index == pair[0]))), expected)
    assert_same_fit(lm("y ~ x | a", panel, weights=1.0 * (panel.index != pair[0])), expected)


def test_only_singletons(panel):
    with pytest.raises(DataError, match="Every row is alone"):
        lm("y ~ x | z", panel)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_summary_says_what_explains_a_column(panel, scale):
    frame = panel.assign(
        size=scale * np.sqrt(panel.a), age=scale * (panel.t - panel.a / 7), rate=np.log(panel.t), twice=2 * panel.x
    )
    model = lm("y ~ size + x + age + rate + twice | a + b + t", frame)
    assert model.aliased == ["size", "age", "rate", "twice"]
    assert_close(model.tidy().loc[["x"]], lm("y ~ x | a + b + t", frame).tidy())
    summary = text_of(model.summary())
    for note in (
        "effects of a: size",
        "effects of t: rate",
        "effects of a and b and t together: age",
        "explained by x",
    ):
        assert note in summary
    assert_close(model.predict(frame), model.fitted)
    with pytest.warns(LinmodWarning, match="aliased"):
        assert model.predict(frame.assign(size=2 * scale)).isna().all()


def test_a_response_that_the_effects_explain_has_no_tests(panel):
    with pytest.warns(LinmodWarning, match="explain the response exactly"):
        model = lm("I(sqrt(a) + t/7) ~ x | a + t", panel, cluster="a")
    assert model.coef["x"] == 0 and np.isnan(model.p_values["x"]) and model.r_squared == 1


def test_float32_rounding_is_not_a_column(panel):
    frame = panel.assign(age=(panel.t / 3 - panel.a / 7).astype(np.float32))
    assert lm("y ~ x + age | a + t", frame).aliased == ["age"]


def test_an_event_study_is_measured_from_its_reference():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"unit": np.arange(400) // 8, "year": np.arange(400) % 8, "y": rng.normal(size=400)})
    frame = frame.assign(treated=frame.unit % 2, rel=frame.year - 4)
    means = frame.groupby(["treated", "rel"]).y.mean()
    gaps = means[1] - means[0]
    for treated in (frame.treated, frame.treated == 1):
        model = lm("y ~ treated:C(rel, ref=-1) | unit + year", frame.assign(treated=treated), cluster="unit")
        assert_close(model.coef.dropna(), (gaps - gaps[-1]).drop(-1))
        assert model.test("rel < -1").df == (3, 49)
        assert "Aliased" not in str(model.summary()) and "Explained" not in str(model.summary())
        assert sum(line.strip().endswith("reference") for line in str(model.summary()).splitlines()) == 1
        assert "Years = -2" in str(linmod.compare(model, labels={"rel": "Years"}))
        assert model.plot_coefficients(keep="rel").axes[0].get_xlabel() == "rel"


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.astype(float),
        lambda a: a / 8,
        lambda a: -a.astype("int16"),
        lambda a: a.astype("uint64") + np.uint64(2**63),
        lambda a: a * 10**15,
        lambda a: a.map(lambda value: 10**30 + value).astype(object),
        lambda a: a.astype("Int32"),
        lambda a: a.astype(str),
        lambda a: ("é" + a.astype(str)).astype("category"),
        lambda a: pd.to_datetime(a, unit="D"),
    ],
)
def test_the_type_of_the_levels_does_not_matter(panel, change):
    frame, expected = panel.assign(a=change(panel.a)), lm("y ~ x | a + t", panel, cluster="a")
    model = lm("y ~ x | a + t", frame, cluster="a")
    assert_same_fit(model, expected)
    assert_close(model.predict(frame.iloc[::-3]), expected.fitted.iloc[::-3])
    assert_close(np.sort(model.fixed_effects()["a"]), np.sort(expected.fixed_effects()["a"]))


@pytest.mark.parametrize(
    "change",
    [
        lambda t: pd.to_timedelta(4 * (t - 2000) + 2, unit="D"),
        lambda t: pd.to_datetime(t.astype(str)),
        lambda t: pd.to_datetime(t.astype(str)).dt.tz_localize("Europe/Paris"),
        lambda t: pd.to_datetime(t.astype(str)).dt.to_period("M"),
        lambda t: pd.Categorical.from_codes(t - 2000, ["Jan", "Feb", "Mar", "Apr", "May"]),
    ],
)
def test_the_effects_keep_their_levels_type_and_order(panel, tmp_path, change):
    frame, expected = panel.assign(t=change(panel.t)), lm("y ~ x | a + t", panel).fixed_effects()["t"]
    model = lm("y ~ x | a + t", frame)
    model.save(tmp_path / "model.json")
    for effects in (model.fixed_effects()["t"], linmod.load(tmp_path / "model.json").fixed_effects()["t"]):
        assert_close(effects, expected)
        assert_close(frame.t.map(effects), panel.t.map(expected))


def test_a_large_mean_is_not_mistaken_for_an_effect(panel):
    frame = panel.assign(x=(panel.x + 2e12) - 2e12, y=(panel.y + 2e12) - 2e12)
    assert_close(lm("I(y + 2e12) ~ I(x + 2e12) | a + t", frame).tidy(), lm("y ~ x | a + t", frame).tidy(), 1e-5)


def test_small_integer_types_do_not_wrap(panel):
    frame = panel.assign(a=(4 * panel.a - 520).astype("int8"))
    assert lm("y ~ x | a", frame).fixed_effects()["a"].index.tolist() == sorted(frame.a.unique())


def test_new_levels_match_by_how_they_print(panel):
    as_text = panel.assign(a=panel.a.astype(str))
    model = lm("y ~ x | a", panel)
    assert_close(model.predict(as_text), model.fitted)
    assert_close(lm("y ~ x | a", as_text).predict(panel), model.fitted)


def test_levels_that_are_probably_one_are_refused(panel):
    frame = panel.assign(b=panel.b.where(panel.index != panel.index[0], panel.b.str.upper()))
    with pytest.raises(DataError, match="letter case"):
        lm("y ~ x | b", frame)
    assert lm("y ~ x | b", frame.astype({"b": "category"})).nobs == len(frame) - 1


def test_predictions_without_an_effect():
    case = Case("unconnected", "x", "a + b", units=90)
    frame, model = without_singletons(case.frame(), "a + b"), case.absorbed()
    first, other = frame[frame.a % 3 == 0].iloc[0], frame[frame.a % 3 == 1].iloc[0]
    new = pd.DataFrame({"x": 50, "a": [first.a, first.a, 5, None], "b": [first.b, other.b, first.b, first.b]})
    with (
        pytest.warns(LinmodWarning, match="do not connect"),
        pytest.warns(LinmodWarning, match="with a level of a or b"),
    ):
        assert model.predict(new).isna().tolist() == [False, True, True, True]
    with pytest.raises(DataError, match="no column 'b'"):
        model.predict(new.drop(columns="b"))


def test_a_forecast_includes_the_effects():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"firm": np.arange(120) // 12, "year": np.arange(120) % 12, "x": rng.normal(size=120)})
    frame["y"] = frame.firm + frame.x + rng.normal(size=120)
    old, new = frame[frame.year < 9], frame[frame.year >= 9].drop(columns="y")
    for terms, interval in (("lag(y) + x", None), ("lag(x, 0:1)", "prediction")):
        absorbed, dummies = (
            lm(f"y ~ {terms} {end}", old, panel="firm", time="year") for end in ("| firm", "+ C(firm)")
        )
        assert_close(absorbed.forecast(new, interval=interval), dummies.forecast(new, interval=interval))
        assert_close(absorbed.slopes("x"), dummies.slopes("x"))
        for vcov in ("HAC", "DK"):
            assert_close(absorbed.update(vcov=vcov).stderr, dummies.update(vcov=vcov).stderr[absorbed.coef.index])
    with pytest.raises(LinmodError, match="leave out interval"):
        lm("y ~ lag(y) | firm", old, panel="firm", time="year").forecast(new, interval="prediction")


def test_nested_models_with_other_names(panel):
    small, large = "poly(z, 2) + offset(x/2)", "x + z + I(z^2) + g"
    absorbed = linmod.anova(lm(f"y ~ {small} | t + a", panel), lm(f"y ~ {large} | a + t", panel))
    dummies = linmod.anova(lm(f"y ~ {small} + C(a) + C(t)", panel), lm(f"y ~ {large} + C(a) + C(t)", panel))
    assert_close(absorbed, dummies, 1e-8)


def test_the_overall_table_adds_up(panel):
    table, dummies = lm("y ~ x + z | a", panel).anova("overall"), lm("y ~ C(a) + x + z", panel)
    assert_close(table.loc["Absorbed", ["df", "sum_sq"]], dummies.anova().loc["C(a)", ["df", "sum_sq"]])
    assert_close(table[["df", "sum_sq"]].iloc[:3].sum(), table.loc["Total", ["df", "sum_sq"]])


def test_the_plot_runs_through_the_adjusted_points(panel):
    model = lm("y ~ x | a + t", panel, cluster="a")
    axes = model.plot().axes[0]
    x, y = axes.lines[0].get_data()
    assert_close(y, panel.y.mean() + model.coef["x"] * (x - panel.x.mean()))
    points = np.array(next(own for own in axes.collections if len(own.get_offsets()) == len(panel)).get_offsets())
    assert_close(np.sort(points[:, 1] - np.interp(points[:, 0], x, y)), np.sort(model.residuals), 1e-7)


def test_tables_show_the_effects(panel):
    models = [lm(f"y ~ x{end}", panel, cluster="a") for end in ("", " | a", " | a + region:t")]
    table = text_of(linmod.compare(models, labels={"a": "Worker"}))
    assert "Worker fixed effects No Yes Yes region:t fixed effects No No Yes" in table
    assert f"Clusters {panel.a.nunique()} " in table and "uncentred" not in table
    assert [model.__maketables_fixef_string__ for model in models] == [None, "a", "a+region:t"]
    assert models[1].glance().r_squared_within.item() == models[1].__maketables_stat__("r2_within")
    assert "effect[a]" in models[1].equation()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, frame: model.means("a"), "a is absorbed"),
        (lambda model, frame: model.extend(frame), "Fit the joined data"),
        (lambda model, frame: model.update(vcov="HC1").predict(interval="confidence"), "vcov='classical'"),
        (lambda model, frame: model.update(vcov="HC3").means("g"), "pairwise"),
        (lambda model, frame: model.slopes("x", elasticity=True), "logarithm"),
        (lambda model, frame: lm("y ~ x", frame).fixed_effects(), "absorbs no effects"),
        (lambda model, frame: linmod.anova(lm("y ~ x", frame), model.update(cluster="a")), "vcov='classical'"),
    ],
)
def test_refusals(panel, call, message):
    with pytest.raises(LinmodError, match=message):
        call(lm("y ~ x + g | a", panel), panel)

"""Error strata: identities, sources, saving and refusals. The numbers from R are in reference/."""

import json
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import helmert
from support import assert_close, assert_same_fit

import linmod
from linmod import DataError, FormulaError, LinmodError, datasets, diagnostics, lm
from linmod.storage.format import digest

OATS = datasets.load("oats")
SPLIT_PLOT = "yield ~ variety*C(nitrogen) + Error(block/variety)"


def repeated(subjects, times, groups=2, seed=0):
    """Groups of unequal size, in shuffled rows."""
    rng = np.random.default_rng(seed)
    group = np.append(np.arange(groups), rng.integers(0, groups, subjects - groups))
    subject = np.repeat(np.arange(subjects), times)
    frame = pd.DataFrame(
        {
            "subject": subject,
            "group": np.char.add("g", group[subject].astype(str)),
            "time": np.tile([f"t{time}" for time in range(times)], subjects),
            "y": 3 * rng.normal(size=subjects)[subject] + rng.normal(size=len(subject)),
        }
    )
    return frame.sample(frac=1, random_state=seed)


@given(st.integers(5, 14), st.integers(2, 5), st.integers(2, 4), st.integers(0, 99))
def test_each_stratum_is_a_regression_of_its_own(subjects, times, groups, seed):
    frame = repeated(subjects, times, groups, seed)
    table = lm("y ~ group*time + Error(subject/time)", frame).anova()
    between = lm("y ~ group", frame.groupby(["subject", "group"], as_index=False).y.mean()).anova()
    within = lm("y ~ C(subject) + time + group:time", frame).anova().iloc[1:]
    assert list(table.df) == [*between.df, *within.df]
    assert_close(table.sum_sq, [*(times * between.sum_sq), *within.sum_sq])
    assert_close(table.p_value, [*between.p_value, *within.p_value], 1e-7)


def test_two_conditions_give_the_paired_t_test():
    frame = repeated(9, 2)
    wide = frame.pivot(index="subject", columns="time", values="y")
    paired = stats.ttest_rel(wide.t1, wide.t0)
    row = lm("y ~ time + Error(subject)", frame).tidy().loc["time[T.t1]"]
    assert_close(row[["statistic", "p_value", "lower", "upper"]], [*paired[:2], *paired.confidence_interval()])


def test_a_mean_in_crossed_strata_has_the_variance_of_both():
    """The grand mean's variance, times n, is the rows' mean square plus the columns' less the residual's."""
    rng = np.random.default_rng(0)
    row, column = np.divmod(np.arange(25), 5)
    y = 4 * rng.normal(size=5)[row] + 4 * rng.normal(size=5)[column] + rng.normal(size=25)
    model = lm("y ~ C(t) + Error(row + column)", {"row": row, "column": column, "t": (row + column) % 5, "y": y})
    squares = model.anova().xs("Residuals", level="term")
    parts = squares.mean_sq * np.array([1, 1, -1 + 4]) / 25
    means = model.means("t")
    assert_close(means.stderr, np.full(5, np.sqrt(parts.sum())))
    assert_close(means.df, np.full(5, parts.sum() ** 2 / (parts**2 / squares.df).sum()))


def test_a_negative_estimate_of_the_grand_means_variance_gives_way_to_the_largest_mean_square():
    row, column = np.divmod(np.arange(25), 5)
    y = np.random.default_rng(0).normal(size=(5, 5))
    y -= 0.9 * (y.mean(axis=0) + y.mean(axis=1)[:, None])
    model = lm("y ~ 1 + Error(row + column)", {"row": row, "column": column, "y": y.ravel()})
    rows, columns, within = model.anova().mean_sq
    assert rows + columns < within
    assert_close(model.stderr, [np.sqrt(within / 25)])


def test_a_response_that_is_constant_within_plots_keeps_the_error_between_them():
    copied = OATS.assign(y=OATS.groupby(["block", "variety"])["yield"].transform("mean"))
    model = lm("y ~ variety + nitrogen + Error(block/variety)", copied)
    plots = lm("y ~ block + variety", copied[copied.nitrogen == 0])
    assert_close(model.tidy(keep="variety"), plots.tidy(keep="variety"))
    assert np.isnan(model.p_values["nitrogen"])


def test_a_covariate_adjusts_the_groups_by_its_slope_within_subjects():
    """The textbook's adjusted difference, whose variance has a part from each stratum."""
    frame = repeated(12, 3).assign(x=np.random.default_rng(5).normal(size=36))
    model, within = lm("y ~ x + group + Error(subject)", frame), lm("y ~ x | subject", frame)
    gap = frame.groupby("group")[["x", "y"]].mean().diff().iloc[1]
    between = lm("y ~ x + group", frame.groupby(["subject", "group"], as_index=False)[["x", "y"]].mean())
    variance = between.sigma**2 * (3 / frame.group.value_counts()).sum() + (gap.x * within.stderr["x"]) ** 2
    assert_close(model.coef["group[T.g1]"], gap.y - within.coef["x"] * gap.x)
    assert_close(model.stderr["group[T.g1]"], np.sqrt(variance))


def test_the_means_of_unequal_groups_are_the_cells_own():
    frame = repeated(11, 3, groups=3)
    means = lm("y ~ group*time + Error(subject/time)", frame).means("time", by="group")
    assert_close(means.estimate, frame.groupby(["group", "time"]).y.mean())


@pytest.mark.parametrize("units", ["subject", "group:number", "group/number", "group/subject"])
def test_epsilon_is_that_of_the_subjects_however_they_are_named(units):
    subject, time = np.divmod(np.arange(80), 4)
    y = np.random.default_rng(0).normal(size=(20, 4)).cumsum(axis=1)
    data = {"subject": subject, "group": subject // 10, "number": subject % 10, "time": time, "y": y.ravel()}
    table = lm(f"y ~ C(group)*C(time) + Error({units}/time)", data).anova(sphericity=True)
    centred = y.reshape(2, 10, 4) - y.reshape(2, 10, 4).mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(np.cov(helmert(4) @ centred.reshape(20, 4).T))
    assert_close(table.epsilon.xs("C(time)", level="term"), [variances.sum() ** 2 / (3 * (variances**2).sum())])


def test_incomplete_blocks_give_the_estimates_within_blocks():
    block, place = np.divmod(np.arange(21), 3)
    y = np.random.default_rng(1).normal(size=21) + block
    data = {"block": block, "t": (block + np.array([0, 1, 3])[place]) % 7, "y": y}
    model, within = lm("y ~ C(t) + Error(block)", data), lm("y ~ C(t) | block", data)
    assert_close(model.tidy().iloc[1:], within.tidy())
    assert "Partly confounded" in str(model.anova())


@pytest.mark.parametrize(
    "formula",
    [
        "I(1e9 + yield) ~ variety*C(nitrogen) + Error(block/variety)",
        "yield ~ C(variety, sum)*C(nitrogen, poly) + Error(block + block:variety)",
        "yield ~ Error(block/plot) + variety*C(nitrogen)",
        "yield ~ variety*C(nitrogen) + Error(block/variety/nitrogen)",
    ],
)
def test_the_table_does_not_depend_on_how_the_design_is_written(formula):
    data = OATS.assign(plot=OATS.groupby(["block", "variety"]).ngroup()).sample(frac=1, random_state=1)
    for kind in (1, 2, 3):
        assert_close(lm(formula, data).anova(kind), lm(SPLIT_PLOT, OATS).anova(), 1e-7)


def test_every_source_gives_the_same_model(as_source):
    frame, formula = repeated(25, 4), "y ~ group*time + Error(subject/time)"
    model, expected = lm(formula, as_source(frame)), lm(formula, frame)
    assert_same_fit(model, expected)
    assert_close(model.anova(3, sphericity=True), expected.anova(3, sphericity=True))


def test_memory_grows_with_the_rows_and_not_with_the_square_of_the_subjects():
    frame = repeated(20_000, 4)
    tracemalloc.start()
    table = lm("y ~ group*time + Error(subject/time)", frame).anova(3, sphericity=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(table.df) == [1, 19_998, 3, 3, 59_994]
    assert peak < 1000 * len(frame)


def test_a_saved_model_keeps_its_strata(tmp_path):
    model = lm("log_size ~ treatment*C(day) + Error(tree/day)", datasets.load("spruce"))
    model.save(tmp_path / "model.json")
    new = {"treatment": ["ozone", "control"], "day": 201}
    for copy in (linmod.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert str(copy.summary()) == str(model.summary())
        assert copy.anova(3, sphericity=True).equals(model.anova(3, sphericity=True))
        assert copy.predict(new, interval="confidence").equals(model.predict(new, interval="confidence"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model.pop("strata"),
        lambda model: model["strata"]["each"].pop(),
        lambda model: model["strata"]["each"][0].update(size=6),
        lambda model: model["strata"]["each"][1].update(epsilon=2.0),
        lambda model: model["strata"]["each"][1].update(triangle=model["strata"]["each"][0]["triangle"]),
    ],
)
def test_strata_that_do_not_add_up_are_not_loaded(tmp_path, damage):
    path = tmp_path / "model.json"
    lm(SPLIT_PLOT, OATS).save(path)
    saved = json.loads(path.read_text())
    damage(saved["model"])
    path.write_text(json.dumps(saved | {"sha256": digest(saved["model"])}))
    with pytest.raises(DataError, match="is damaged"):
        linmod.load(path)


def test_a_stratum_without_a_residual_has_no_tests_and_says_so():
    model = lm("yield ~ variety + C(nitrogen) + Error(variety)", OATS)
    table = model.anova()
    assert list(table.p_value.isna()) == [True, False, True]
    assert "no test in variety" in str(table)
    assert list(model.stderr.isna()) == [True] * 3 + [False] * 3
    assert "stratum with no residuals" in " ".join(str(model.summary()).split())


def test_units_with_rows_missing_are_named():
    frame = repeated(8, 3)
    frame.loc[(frame.subject == 5) & (frame.time == "t1"), "y"] = np.nan
    with pytest.raises(DataError, match=r"Most have 3 rows, but not '5'. That counts only the rows without missing"):
        lm("y ~ group*time + Error(subject/time)", frame)
    assert lm("y ~ group*time + Error(subject/time)", frame, subset="subject != 5").nobs == 21


def test_units_that_cross_unevenly_are_refused():
    data = {"a": [1, 1, 1, 2, 2, 2], "b": [1, 1, 2, 1, 2, 2], "y": [1.0, 3, 2, 5, 4, 7]}
    with pytest.raises(DataError, match="do not all meet equally often"):
        lm("y ~ 1 + Error(a + b)", data)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("variety + (1 | block)", r"write Error\(block\)"),
        ("variety + error(block)", "capital E"),
        ("variety + log(Error(block))", "on its own"),
        ("variety:Error(block)", "one Error"),
        ("Error(block) + Error(variety)", "one Error"),
        ("variety + Error()", "takes the units"),
        ("variety + Error(1)", "takes the units"),
        ("variety + Error(yield)", "is the response"),
        ("nitrogen + Error(block) | variety", "cannot have both"),
    ],
)
def test_mistakes_in_the_formula(right, message):
    with pytest.raises(FormulaError, match=message):
        lm(f"yield ~ {right}", OATS)


@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "block"}, {"weights": "1 + nitrogen"}])
def test_no_other_covariance_is_taken(options):
    with pytest.raises(LinmodError, match="sets the covariance itself"):
        lm(SPLIT_PLOT, OATS, **options)
    with pytest.raises(LinmodError, match="sets the covariance itself"):
        lm(SPLIT_PLOT, OATS).update(**options)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.aic,
        lambda model: model.diagnose(),
        lambda model: model.influence(),
        lambda model: model.plot_diagnostics(),
        lambda model: model.plot(interval="prediction"),
        lambda model: model.drop1(),
        lambda model: model.add1("I(nitrogen^2)"),
        lambda model: model.step(),
        lambda model: model.predict(OATS, interval="prediction"),
        lambda model: linmod.anova(model.update(". ~ . - nitrogen"), model),
        diagnostics.shapiro_wilk,
    ],
)
def test_what_needs_one_variance_is_refused_with_a_remedy_that_works(call):
    model = lm("yield ~ variety + nitrogen + Error(block/variety)", OATS)
    with pytest.raises(LinmodError, match="needs one error variance") as refusal:
        call(model)
    remedy = model.update(re.search(r"update\('(.*)'\)", str(refusal.value))[1])
    assert_close([remedy.sigma, remedy.df_resid], [model.sigma, model.df_resid])
    call(remedy)


def test_sphericity_needs_conditions_within_subjects():
    for formula in ("yield ~ variety", "yield ~ variety + Error(block)", "yield ~ variety + Error(block*nitrogen)"):
        with pytest.raises(LinmodError, match=r"Error\(subject/time\)"):
            lm(formula, OATS).anova(sphericity=True)


def test_type_3_says_why_a_term_that_spans_strata_has_no_line():
    spruce = datasets.load("spruce")
    text = " ".join(lm("log_size ~ treatment*day + Error(tree)", spruce).anova(3).to_text().split())
    assert "no one stratum can test them: treatment" in text
    assert "(day) is tested where that number is zero" in text
    assert "Not estimable" not in text
    centred = lm("log_size ~ treatment*scale(day) + Error(tree)", spruce)
    assert_close(centred.anova(3).statistic["tree", "treatment"], centred.anova(1).statistic["tree", "treatment"])

"""Frequency weights against the rows written out, and the identities that sampling weights obey."""

import json
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit, sample_frame

import linmod
from linmod import LinmodError, lm
from linmod.cli import main

COUNTED = {"weights": "n", "weight_type": "frequency"}
SAMPLED = {"weights": "w", "weight_type": "sampling"}
STATISTICS = ["coef", "stderr", "t_values", "p_values", "vcov", "nobs", "df_model", "df_resid", "sigma", "sigma_ml",
              "r_squared", "r_squared_within", "adj_r_squared", "loglik", "aic", "bic"]  # fmt: skip
SUMS_OF_SQUARES = ["ss_model", "ss_resid", "ss_total"]


def counted_frame(seed=0, rows=90):
    """Counts that depend on x and g, so that ignoring them shows. Some are zero or missing, and so are some values."""
    rng = np.random.default_rng(seed)
    frame = sample_frame(rows, seed)
    counts = rng.integers(0, 4, rows) + 4 * (frame.x > 6) + 3 * (frame.g == "south")
    frame = frame.assign(n=counts.astype(float), w=frame.w * frame.x, year=rng.integers(2000, 2008, rows))
    frame.loc[3, "n"] = frame.loc[5, "z"] = np.nan
    # The first is a singleton. The second is alone in its level too, but was observed three times.
    frame.loc[[7, 8], ["firm", "n"]] = [["once", 1.0], ["thrice", 3.0]]
    return frame


def expanded(frame):
    return frame.loc[frame.index.repeat(frame.n.fillna(0).astype(int))].reset_index(drop=True)


def stored_as(frame, container, folder):
    if container == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    if container == "file":
        frame.to_csv(folder / "rows.csv", index=False)
        return linmod.scan(folder / "rows.csv", batch_rows=35)
    return frame


def drawn(model, **options):
    """The fitted lines and their bands. The points are left out, since there is one for each row."""
    (axes,) = (figure := model.plot(**options)).axes
    bands = [band for band in axes.collections if "Poly" in type(band).__name__]
    parts = [line.get_xydata() for line in axes.lines] + [path.vertices for band in bands for path in band.get_paths()]
    plt.close(figure)
    return np.vstack(parts)


NEW = sample_frame(6, seed=9).assign(firm="f1", year=2003, x=np.linspace(3, 7, 6))
MEMBERS = {
    "tidy": lambda model: model.tidy(),
    "f_test": lambda model: [model.f_test.statistic, model.f_test.p_value],
    "standardized": lambda model: model.standardized(),
    "test": lambda model: model.test("z = 0.1").p_value,
    "estimate": lambda model: model.estimate("exp(z)"),
    "design_matrix": lambda model: model.design_matrix(NEW),
    "means": lambda model: model.means("g"),
    "pairwise": lambda model: model.pairwise("g", adjust="holm"),
    "slopes": lambda model: model.slopes(),
    "slopes by": lambda model: model.slopes("x", by="h", at={"z": [0, 1]}),
    "elasticity": lambda model: model.slopes("x", elasticity=True),
    "effect": lambda model: model.effect({"g": ("north", "west")}, by="h"),
    "smearing": lambda model: model.predict(NEW, scale="response"),
    "prediction": lambda model: model.predict(NEW, interval="prediction"),
    "plot": lambda model: drawn(model, x="x", by="z", interval="both"),
    "anova": lambda model: model.anova(2)[["df", "statistic", "p_value"]],
    "drop1": lambda model: model.drop1()[["df", "aic", "statistic", "p_value"]],
    "add1": lambda model: model.add1("h + scale(k)")[["df", "aic", "statistic", "p_value"]],
    "step": lambda model: model.step("h + k", criterion="bic").tidy(),
    "nested": lambda model: linmod.anova(model, model.update(". ~ . + h"))[["df_resid", "statistic", "p_value"]],
}


def assert_members_agree(actual, expected, statistics, members=MEMBERS):
    for name in statistics:
        assert_close(getattr(actual, name), getattr(expected, name), 1e-7)
    for name in members:
        try:
            assert_close(MEMBERS[name](actual), MEMBERS[name](expected), 1e-7)
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise


class Case(NamedTuple):
    formula: str
    container: str


PLAIN, ABSORBED = "log(y) ~ poly(x, 2)*g + z", "log(y) ~ scale(x)*g + I(x^2) + z | firm + year"
COVARIANCES = [
    *({"vcov": kind} for kind in ("HC0", "HC1", "HC2", "HC3")),
    *({"vcov": kind, "cluster": "k"} for kind in ("CR1", "CR2", "CR3")),
    {"cluster": "firm + year"},
    {"vcov": "DK", "time": "year"},
]
CASES = [Case(formula, container) for formula in (PLAIN, ABSORBED) for container in ("memory", "file", "dask")]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_every_member_equals_that_of_the_expanded_rows(seed, case, tmp_path):
    frame = counted_frame(seed)
    formula = case.formula
    model = lm(formula, stored_as(frame, case.container, tmp_path), **COUNTED)
    assert_members_agree(model, lm(formula, expanded(frame)), STATISTICS + SUMS_OF_SQUARES)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_covariances_equal_those_of_the_expanded_rows(formula, options):
    frame = counted_frame()
    model, expected = lm(formula, frame, **COUNTED, **options), lm(formula, expanded(frame), **options)
    assert_members_agree(model, expected, STATISTICS, ["tidy", "slopes", "pairwise", "add1", "nested"])
    if options.get("vcov") == "CR1":
        assert model.test("z = 0.04", bootstrap=199).p_value == expected.test("z = 0.04", bootstrap=199).p_value


LEARNERS = [
    "scale(x) + center(z) + scale(k, center=FALSE)",
    "I(x - mean(x)) + I(z / sd(z)) + I(k - min(k) + max(x))",
    "I(x - median(x)) + I(z - quantile(z, 0.83)) + I(k - median(k))",
    "poly(x, 4) + poly(scale(z), 2)",
    "bs(x, df=6) + ns(k, 3)",
    "ns(x, 4, Boundary.knots=c(2, 8))",
    "cut(x, 3) + cut(z, quantile(z), include.lowest=TRUE)",
]


@pytest.mark.parametrize("container", ["memory", "file"])
@pytest.mark.parametrize("terms", LEARNERS)
def test_functions_learn_from_the_expanded_rows(terms, container, tmp_path):
    frame, subset = counted_frame(1), "k < quantile(k, 0.9) & z < mean(z) + 2"
    model = lm(f"y ~ {terms}", stored_as(frame, container, tmp_path), subset=subset, **COUNTED)
    assert_same_fit(model, lm(f"y ~ {terms}", expanded(frame), subset=subset), 1e-8)


@pytest.mark.parametrize("container", ["memory", "dask"])
def test_quantiles_of_many_rows_with_huge_counts_are_exact(container, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=40_000), "y": rng.normal(size=40_000), "n": rng.integers(1, 999, 40_000)}
    )
    frame.loc[:2, "n"] = 10**7
    frame["n"] *= 100
    ordered = frame.sort_values("x")
    ranks = ordered.n.to_numpy().cumsum()
    probabilities = [0.001, 0.25, 0.5, 0.9, 1.0]
    places = (ranks[-1] - 1) * np.array(probabilities)
    expected = ordered.x.to_numpy()[ranks.searchsorted(places.astype(np.int64), "right")]
    terms = " + ".join(f"I(x - quantile(x, {probability}))" for probability in probabilities)
    model = lm(f"y ~ 0 + {terms}", stored_as(frame, container, tmp_path), **COUNTED)
    assert model.nobs == ranks[-1]
    assert (-model.design_matrix({"x": [0.0]}).iloc[0]).tolist() == expected.tolist()


def test_counts_in_the_billions_are_not_written_out():
    frame = counted_frame().dropna().assign(n=lambda rows: rows.n * 10**9)
    columns = lm("y ~ poly(x, 3) + scale(z)", frame, **COUNTED).design_matrix().to_numpy()
    counts = frame.n[frame.n > 0].to_numpy()
    assert_close((columns[:, 1:4].T * counts) @ columns[:, 1:4], np.eye(3))
    assert_close(counts @ columns[:, 4] ** 2, counts.sum() - 1, 1e-13)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_results_by_row_keep_one_row_for_each(formula):
    frame = counted_frame()
    model, expected = lm(formula, frame, **COUNTED), lm(formula, expanded(frame))
    counts = frame.n[model.residuals.index].astype(int)
    assert_close(model.residuals.repeat(counts), expected.residuals)
    assert_close(model.fitted.repeat(counts), expected.fitted)
    assert_close(model.predict().repeat(counts), expected.predict())
    for name, effects in expected.fixed_effects().items() if formula == ABSORBED else ():
        assert_close(model.fixed_effects()[name], effects, 1e-7)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
def test_a_saved_model_keeps_its_counts(formula, tmp_path):
    frame = counted_frame()
    lm(formula, frame, **COUNTED).save(tmp_path / "model.json")
    loaded, members = linmod.load(tmp_path / "model.json"), ["standardized", "prediction", "anova", "drop1"]
    assert_members_agree(loaded, lm(formula, expanded(frame)), STATISTICS + SUMS_OF_SQUARES, members)
    other = counted_frame(4)
    assert_same_fit(loaded.update(data=other), lm(formula, expanded(other)), 1e-7)


def test_extend_counts_the_new_rows(tmp_path):
    old, new, formula = counted_frame(0), counted_frame(1), "log(y) ~ x*g + I(x^2) + z"
    model, expected = lm(formula, old, **COUNTED), lm(formula, pd.concat([expanded(old), expanded(new)]))
    assert_members_agree(model.extend(new), expected, STATISTICS + SUMS_OF_SQUARES)
    model.save(tmp_path / "model.json")
    assert_same_fit(linmod.load(tmp_path / "model.json").extend(new), expected)
    with pytest.raises(LinmodError, match="not whole numbers"):
        model.extend(new.assign(n=0.5))


def test_lags_are_matched_before_the_rows_are_repeated():
    frame = counted_frame().assign(t=np.arange(90))
    model = lm("y ~ lag(x)", frame, time="t", **COUNTED)
    assert_close(model.tidy(), lm("y ~ before", expanded(frame.assign(before=frame.x.shift()))).tidy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"vcov": "HAC"}, "vcov='HAC' needs the observations in order"),
        ("y ~ x", {"vcov": "DK", "time": "row()"}, "vcov='DK' by row order"),
        ("y ~ lag(x)", {"time": "row()"}, r"lag\(\) by row order"),
        ("y ~ demean(x)", {"env": {"demean": lambda x: x - x.mean()}}, r"demean\(\) looks at other rows"),
        ("y ~ x", {"weights": "k - min(k)", "subset": "x > mean(x)"}, "Compute the frequencies as a column"),
        ("y ~ bs(x, 5)", {"weights": "w"}, "not whole numbers"),
        ("y ~ scale(x)", {"weights": "-k"}, "not whole numbers from zero"),
    ],
)
def test_what_frequencies_refuse(formula, options, message):
    with pytest.raises(LinmodError, match=message):
        lm(formula, counted_frame(), **COUNTED | options)


@pytest.mark.parametrize("types", [("precision", "sampling"), ("frequency", "precision"), ("sampling", "frequency")])
def test_models_with_different_weight_types_are_not_compared(types):
    small, large = (
        lm(formula, counted_frame(), weights="n", weight_type=kind, vcov="classical")
        for formula, kind in zip(("y ~ x", "y ~ x + g"), types)
    )
    with pytest.raises(LinmodError, match=f"{types[0]} weights and {types[1]} weights"):
        linmod.anova(small, large)


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_only_sigma_and_sums_of_squares_depend_on_the_scale_of_sampling_weights(formula, scale):
    frame = counted_frame(2)
    model, scaled = lm(formula, frame, **SAMPLED), lm(formula, frame.assign(w=frame.w * scale), **SAMPLED)
    statistics = [name for name in STATISTICS if not name.startswith("sigma")]
    # Predictions with absorbed effects have only classical intervals.
    classical = ["prediction"] if formula == ABSORBED else []
    assert_members_agree(scaled, model, statistics, [name for name in MEMBERS if name not in classical])
    assert_members_agree(scaled.update(vcov="classical"), model.update(vcov="classical"), statistics, classical)
    assert_close([scaled.sigma**2, scaled.ss_total], [scale * model.sigma**2, scale * model.ss_total])


@pytest.mark.parametrize("formula", [PLAIN, ABSORBED])
@pytest.mark.parametrize("options", [*COVARIANCES, {"vcov": "HAC"}], ids=str)
def test_no_covariance_depends_on_the_scale_of_sampling_weights(formula, options):
    frame = counted_frame(2)
    scaled = lm(formula, frame.assign(w=frame.w * 1e9), **SAMPLED, **options)
    assert_close(scaled.tidy(), lm(formula, frame, **SAMPLED, **options).tidy(), 1e-7)


@pytest.mark.parametrize("weight_type", ["sampling", "precision"])
@pytest.mark.parametrize("container", ["memory", "file", "dask"])
def test_averages_take_sampling_weights_and_not_precisions(weight_type, container, tmp_path):
    frame = counted_frame().dropna()
    model = lm("log(y) ~ x*z + h", stored_as(frame, container, tmp_path), weights="w", weight_type=weight_type)
    b = model.coef

    def mean(values):
        return np.average(values, weights=frame.w[values.index] if weight_type == "sampling" else None)

    x, z = mean(frame.x), mean(frame.z)
    assert_close(model.slopes("x").iloc[0], model.estimate(f"x + {z:.17f} * x:z").iloc[0])
    by_group = np.array([b["x"] + b["x:z"] * mean(rows.z) for _, rows in frame.groupby("g")])
    assert_close(model.slopes("x", by="g").estimate, by_group)
    assert_close(model.effect({"x": (2, 5)}, by="g").estimate, 3 * by_group)
    assert_close(model.means("h").estimate, model.predict({"x": x, "z": z, "h": ["no", "yes"]}))
    smearing = mean(frame.y / np.exp(model.predict(frame)))
    assert_close(model.predict(NEW, scale="response"), np.exp(model.predict(NEW)) * smearing)


def test_a_plot_with_sampling_weights_shows_the_typical_member_of_the_population():
    frame = sample_frame()
    rarest = frame.g.value_counts().idxmin()
    frame["w"] *= np.where(frame.g == rarest, 10, 1)
    model = lm("y ~ x + z + g", frame, **SAMPLED)
    (axes,) = (figure := model.plot("x", [], "prediction", at={"g": rarest})).axes
    x, line = axes.lines[0].get_data()
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    plt.close(figure)
    typical = {"x": x, "z": np.average(frame.z, weights=frame.w), "g": rarest}
    expected = model.predict(typical, interval="prediction")
    assert_close(line, expected.fit)
    assert_close([band.min(), band.max()], [expected.lower.min(), expected.upper.max()])


def test_sampling_weights_give_the_weighted_sandwich():
    frame = sample_frame()
    design, w, y = np.column_stack([np.ones(120), frame.x]), frame.w.to_numpy(), frame.y.to_numpy()
    bread = np.linalg.inv((design.T * w) @ design)
    scores = design * (w * (y - design @ bread @ design.T @ (w * y)))[:, None]
    assert_close(lm("y ~ x", frame, **SAMPLED).vcov, bread @ scores.T @ scores @ bread * 120 / 118)


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ({"weights": "w"}, {"weight_type": "sampling"}, {"weights": "w", "vcov": "HC1"}),
        ({}, SAMPLED, {"weights": "w", "vcov": "HC1"}),
        ({"weights": "w", "vcov": "HC3"}, {"weight_type": "sampling"}, {"weights": "w", "vcov": "HC3"}),
        ({"weights": "w", "cluster": "k"}, {"weight_type": "sampling"}, {"weights": "w", "cluster": "k"}),
        ({"weights": "w"}, {"weight_type": "sampling", "vcov": "classical"}, {"weights": "w"}),
        (SAMPLED, {"weight_type": "precision"}, {"weights": "w"}),
        (SAMPLED, {"weights": None}, {}),
        (SAMPLED, {"weights": "x"}, {"weights": "x", "vcov": "HC1"}),
        (SAMPLED, {"cluster": "k"}, {"weights": "w", "cluster": "k"}),
        (SAMPLED, COUNTED, COUNTED),
        (SAMPLED | {"vcov": "classical"}, {"subset": "x > 2"}, {"weights": "w", "subset": "x > 2"}),
        (SAMPLED | {"vcov": "classical"}, {"vcov": None}, {"weights": "w", "vcov": "HC1"}),
        (SAMPLED | {"vcov": "HAC", "lags": 2}, {"vcov": None}, {"weights": "w", "vcov": "HC1"}),
        (SAMPLED | {"cluster": "k"}, {"cluster": None}, {"weights": "w", "vcov": "HC1"}),
        (SAMPLED | {"cluster": "k", "vcov": "CR2"}, {"cluster": None}, {"weights": "w", "vcov": "HC1"}),
        (SAMPLED | {"cluster": "k"}, {"weights": None}, {"cluster": "k"}),
        (SAMPLED | {"cluster": "k"}, {"weights": None, "cluster": None}, {}),
        (COUNTED, {"weights": None}, {}),
        (COUNTED | {"cluster": "k"}, {"cluster": None}, COUNTED),
    ],
    ids=str,
)
def test_update_follows_the_default_covariance(before, changes, after):
    frame = counted_frame()
    assert_same_fit(lm("y ~ x", frame, **before).update(**changes), lm("y ~ x", frame, **after))


def test_the_command_line_takes_a_weight_type(tmp_path, capsys):
    frame = counted_frame()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for kind, expected in (
        ("frequency", lm("y ~ x", expanded(frame))),
        ("sampling", lm("y ~ x", frame, weights="n", vcov="HC1")),
    ):
        assert main(["y ~ x", str(tmp_path / "rows.csv"), "--weights", "n", "--weight-type", kind, "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["statistics"]["nobs"] == expected.nobs
        assert_close([row["stderr"] for row in printed["coefficients"]], expected.stderr)

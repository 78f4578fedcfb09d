"""Aliases, effects by level, predictions by term and calibration, on the kinds of model that R does not cover."""

import pickle

import dask.dataframe as dd
import numpy as np
import pytest
from scipy import stats
from support import assert_close

from linmod import LinmodError, LinmodWarning, lm, load


@pytest.mark.parametrize(
    "terms", ["x + g*h + offset(z)", "x + g | firm", "1 | firm", "0 + x + h", "x + I(2*x) + g", "1"]
)
@pytest.mark.parametrize("kind", [None, "precision", "sampling"])
def test_terms_add_up_to_the_prediction(frame, terms, kind):
    model = lm(f"y ~ {terms}", frame, **({"weights": "w", "weight_type": kind} if kind else {}))
    assert_close(model.predict_terms().sum(axis=1), model.fitted)
    assert_close(model.predict_terms(frame.head()).sum(axis=1), model.fitted.head())
    assert not model.level_effects().isna().any(axis=None)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "k"}])
def test_absorbed_effects_are_one_more_term(frame, options):
    absorbed = lm("y ~ x + g | firm", frame, **options).predict_terms(stderr=True).rename(columns={"absorbed": "firm"})
    assert_close(absorbed, lm("y ~ x + g + firm", frame, **options).predict_terms(stderr=True)[absorbed.columns])


def test_frequencies_are_repeated_rows(frame):
    counted = lm("y ~ x + g", frame, weights="k", weight_type="frequency")
    repeated = lm("y ~ x + g", frame.loc[frame.index.repeat(frame.k)])
    assert_close(counted.predict_terms(frame, stderr=True), repeated.predict_terms(frame, stderr=True))
    assert_close(counted.inverse(10, at={"g": "west"}), repeated.inverse(10, at={"g": "west"}))


def test_loaded_and_lazy_models_agree(frame, tmp_path):
    model = lm("y ~ log(x) + g", frame, vcov="HC1")
    model.save(tmp_path / "model.json")
    loaded, lazy = load(tmp_path / "model.json"), lm(model.formula, dd.from_pandas(frame, npartitions=3), vcov="HC1")
    assert_close(loaded.predict_terms(frame, stderr=True), model.predict_terms(stderr=True))
    assert_close(lazy.predict_terms(stderr=True).compute(), model.predict_terms(stderr=True))
    for other in (loaded, lazy):
        assert_close(other.level_effects(), model.level_effects())
        assert_close(other.inverse([8, 30], at={"g": "west"}), model.inverse([8, 30], at={"g": "west"}))


def test_lags_are_terms_like_any_other(frame):
    model = lm("y ~ lag(x, 0:1)", frame, time="row()")
    assert_close(model.predict_terms().sum(axis=1), model.fitted)
    assert_close(model.level_effects()["estimate"], model.coef)


def test_a_row_that_cannot_be_estimated_has_no_terms(frame):
    model = lm("y ~ x + twice", frame.assign(twice=2 * frame.x))
    with pytest.warns(LinmodWarning, match="aliased"):
        table = model.predict_terms({"x": [1, 1], "twice": [2, 3]})
    assert table.isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("options", [{}, {"vcov": "HC3"}, {"vcov": "CR2", "cluster": "firm"}])
def test_the_last_level_of_a_sum_coding_has_the_models_stderr(frame, options):
    model = lm("y ~ C(g, sum) + h", frame, **options)
    table = model.level_effects()
    assert_close(table.loc[("C(g, sum)", "west"), "stderr"], np.sqrt(model.vcov.iloc[1:3, 1:3].to_numpy().sum()))
    assert table.loc[("h", "no")].tolist() == [0, 0]


def test_aliases_with_large_means_absorbed_effects_or_none(frame):
    frame = frame.assign(year=frame.k + 1e9, size=frame.firm.str[1:].astype(float) / 7)
    assert_close(lm("y ~ year + z + I(2*year)", frame).alias(), [[0, 2, 0]])
    assert_close(lm("y ~ year + z + k", frame).alias(), [[-1e9, 1, 0]])
    assert_close(lm("y ~ x + z + size + I(size - 3*x) | firm", frame).alias(), [[0, 0], [-3, 0]])
    assert "No column is aliased" in repr(lm("y ~ x", frame).alias())


def test_a_line_has_fiellers_interval(frame):
    model, n = lm("y ~ x", frame), len(frame)
    slope, above = model.coef["x"], 11 - frame.y.mean()
    allowed = (stats.t.ppf(0.95, n - 2) * model.sigma) ** 2
    quadratic = [slope**2 - allowed / (n * frame.x.var(ddof=0)), -2 * slope * above, above**2 - allowed * (1 + 1 / n)]
    assert_close(
        model.inverse(11, 0.9).iloc[0], frame.x.mean() + np.array([above / slope, *sorted(np.roots(quadratic))])
    )


@pytest.mark.parametrize("reading", [10, 40])
def test_a_slope_that_is_not_significant_bounds_nothing(frame, reading):
    model = lm("y ~ w", frame)
    assert model.p_values["w"] > 0.05
    table = model.inverse(reading)
    assert_close(table.iloc[0], [(reading - model.coef["Intercept"]) / model.coef["w"], -np.inf, np.inf])
    assert "infinite" in repr(table)


def test_where_the_curve_ends(frame):
    model = lm("y ~ sqrt(x)", frame)
    table = model.inverse(model.coef["Intercept"] + np.array([0.5, -9]))
    assert table.isna().to_numpy().tolist() == [[False, True, False], [True, True, True]]
    assert "turns or ends" in " ".join(repr(table).split())


@pytest.mark.parametrize(("weights", "at", "weight"), [("1/y^2", None, 1 / 100), ("w", {"w": 2}, 2)])
def test_a_readings_weight(frame, weights, at, weight):
    model = lm("y ~ x", frame, weights=weights)
    _, lower, upper = model.inverse(10, at=at).iloc[0]
    band = model.predict({"x": [lower, upper]}, interval="prediction", weights=weight)
    assert_close([band["upper"].iloc[0], band["lower"].iloc[1]], [10, 10])


@pytest.mark.parametrize(
    ("formula", "options", "reading", "message"),
    [
        ("I(y^2) ~ I((x - 5)^2)", {}, 9, "turns near x = 5"),
        ("y ~ x + z", {}, 9, "all but one of"),
        ("y ~ x + g", {}, 9, "a value for 'g'"),
        ("y ~ cut(x, 3)", {}, 9, "not cut into levels"),
        ("y ~ x | firm", {}, 9, "before the '\\|'"),
        ("y ~ lag(x)", {"time": "row()"}, 9, "no earlier periods"),
        ("y ~ x", {"weights": "w"}, 9, "weight needs 'w'"),
        ("y ~ x", {"weights": np.ones(120)}, 9, "were an array"),
        ("I(y/w) ~ x", {}, 9, "value of one column"),
        ("log(y) ~ x", {}, -1, "undefined for -1"),
        ("y ~ x", {}, "high", "finite numbers"),
    ],
)
def test_inverse_refuses(frame, formula, options, reading, message):
    with pytest.raises(LinmodError, match=message):
        lm(formula, frame, **options).inverse(reading)


def test_only_a_chosen_model_has_a_path(frame):
    model = lm("y ~ x + w + k", frame)
    chosen = model.step(keep=lm("y ~ w", frame), criterion="bic")
    assert list(pickle.loads(pickle.dumps(chosen)).path.index) == ["<start>", "- k"]  # noqa: S301
    assert_close(chosen.path["bic"], [model.bic, chosen.bic])
    with pytest.raises(LinmodError, match=r"step\(\)\.path"):
        _ = chosen.update(". ~ . + z").path
    with pytest.raises(LinmodError, match="absorbs firm"):
        model.add1(lm("y ~ z | firm", frame))


def test_a_reading_on_a_step_of_the_curve_has_no_answer(frame):
    model = lm("y ~ floor(x)", frame)
    assert model.inverse(model.coef @ [1, 4.5]).isna().all(axis=None)


def test_aliases_print_only_the_columns_that_take_part(frame):
    table = lm("y ~ x + z + I(2*x)", frame).alias()
    assert list(table.columns) == ["Intercept", "x", "z"]
    assert [line.split() for line in str(table).splitlines()[1:4]] == [["kept", "I(2*x)"], ["x", "2.00000"], []]
    assert str(pickle.loads(pickle.dumps(table))) == str(table)
    zeros = str(lm("y ~ x + I(0*x)", frame).alias())
    assert zeros.splitlines()[2].split() == ["Intercept", "0"] and "empty cell" in zeros

"""Every table of many models equals that of the separate fits, which are made from rows that pandas picks."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from support import assert_close

from linmod import FormulaError, LinmodError, lm

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
RESPONSES = [f"y{number}" for number in range(12)]
TERMS = [
    "1",
    "x",
    "x + z + k",
    "0 + x + z",
    "0 + g + x",
    "x + g",
    "x*g + h",
    "g*h + z",
    "g + g:x",
    "g:h",
    "x*C(g, sum) + z",
    "C(g, ref='c') + x",
    "x + level + z",  # constant within each group
    "level + g + twice",
    "x + twice + z",  # collinear in some groups
    "x + near + z",  # nearly so
    "year + I(year^2) + I(year^3)",
    "tied + g + x",  # a number that a factor explains
    "x + offset(z)",
    "poly(x, 2) + scale(z)",
    "x + z | firm",
    "x + g + level | firm + h",
]
OPTIONS = [
    {},
    {"weights": "w"},
    {"weights": "k", "weight_type": "frequency"},
    {"weights": "w", "weight_type": "sampling"},
    {"subset": "z > -1"},
    {"vcov": "HC0"},
    {"vcov": "HC2", "weights": "w"},
    {"vcov": "HC3"},
    {"vcov": "HC3", "weights": "k", "weight_type": "frequency"},
    {"cluster": "firm"},
    {"cluster": "firm", "weights": "w"},
    {"cluster": "firm", "vcov": "CR2"},
    {"cluster": "firm + h"},
    {"vcov": "HAC"},
]


def messy_frame(sizes, seed):
    rng = np.random.default_rng(seed)
    store = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    count = len(store)
    x, z = rng.lognormal(size=count) + 50 * store, rng.normal(size=count)
    # Some stores lack the first level, and others the last.
    g = np.array(list("abcd"))[(rng.integers(0, 4, count) - (store % 3 == 1)).clip(store % 3 == 2, None)]
    frame = pd.DataFrame(
        {
            "store": np.char.add("s", store.astype(str)),
            "x": x,
            "z": np.where(rng.random(count) < 0.03, np.nan, z),
            "k": rng.integers(0, 4, count),
            "w": rng.uniform(0.2, 5, count),
            "g": g,
            "h": rng.choice(["no", "yes"], count),
            "firm": rng.integers(0, 7, count),
            "level": 0.1 + store / 3,
            "twice": np.where(store % 2, 2 * x - 0.3, rng.normal(size=count)),
            "near": x + rng.normal(size=count) * 10.0 ** (-2.0 * store),
            "year": rng.integers(1990, 2020, count),
            "tied": pd.Series(g).map({"a": 1.0, "b": 2.5, "c": 2.7, "d": 9.0}),
        },
    )
    for number, name in enumerate(RESPONSES):
        frame[name] = 10.0 ** (number % 4) + z + 0.1 * x + (g == "b") + rng.normal(size=count) * (1 + np.abs(z))
    for name in RESPONSES[1:3]:
        frame.loc[rng.random(count) < 0.2, name] = np.nan
    frame.loc[frame.store == "s0", "y2"] = np.nan
    frame.loc[frame.store == "s1", "y3"] = 0.1
    frame["y4"] = np.where(store % 2, 3 + 2 * x, frame.y4)
    return frame.set_index(rng.permutation(count) + 100)


class Case(NamedTuple):
    terms: str
    options: dict
    responses: int
    is_grouped: bool
    sizes: tuple = (60, 45, 30, 3)
    seed: int = 0

    def frame(self):
        return messy_frame(self.sizes, self.seed)

    def models(self, data):
        left = "y0" if not self.responses else f"cbind({', '.join(RESPONSES[: self.responses])})"
        return lm(f"{left} ~ {self.terms}", data, by="store" if self.is_grouped else [], **self.options)

    def separate(self, frame):
        """By name, each model that has as many rows as coefficients; or None."""
        found = {}
        for store, rows in frame.groupby("store") if self.is_grouped else [(None, frame)]:
            is_in_subset = "subset" not in self.options or rows.eval(self.options["subset"]).any()
            for response in RESPONSES[: self.responses or 1] if is_in_subset else []:
                name = response if store is None else (store, response) if self.responses else store
                try:
                    model = lm(f"{response} ~ {self.terms}", rows, **self.options)
                except LinmodError:
                    model = None
                found[name] = model if model is not None and model.nobs >= len(model.coef) else None
        return found


cases = st.builds(
    Case,
    st.sampled_from(TERMS),
    st.sampled_from(OPTIONS),
    st.sampled_from([0, 1, 5, 12]),
    st.booleans(),
    st.lists(st.integers(1, 70), min_size=1, max_size=4).map(lambda sizes: (50, *sizes)),
    st.integers(0, 1000),
)


def assert_same_table(table, expected):
    assert list(table.index) == list(expected.index)
    assert list(table.columns) == list(expected.columns)
    for column in expected.columns:
        wanted = expected[column].to_numpy(float)
        # A sum of squares or a statistic that is zero but for rounding has no digits to compare.
        np.testing.assert_allclose(table[column].to_numpy(float), wanted, rtol=2e-6, atol=1e-9, err_msg=column)


def is_noise(model):
    """Whether the residuals are only rounding error, so that the tests change with the order of any sum."""
    return model is not None and "|" in model.formula and 0 < model.ss_resid < 1e-24 * model.ss_total


def check_tables(models, separate):
    assert list(models) == list(separate)
    assert list(models.failures.index) == [name for name, model in separate.items() if model is None]
    tidy, glance, coef, p_values = models.tidy(0.9), models.glance(), models.coef, models.p_values
    anovas = {kind: models.anova(kind) for kind in (1, 2, 3)}
    for name, model in separate.items():
        if model is None:
            assert coef.loc[name].isna().all() and glance.loc[name].isna().all()
            continue
        assert_close(coef.loc[name].dropna().sort_index(), model.coef.dropna().sort_index(), 1e-8)
        if is_noise(model):
            continue
        assert_same_table(tidy.loc[name], model.tidy(0.9))
        assert_close(p_values.loc[name][model.coef.index], tidy.loc[name].p_value)
        assert_same_table(glance.loc[[name]].reset_index(drop=True), model.glance())
        for kind, table in anovas.items():
            assert_same_table(table.loc[name], model.anova(kind))


def check_tests(models, separate):
    names = list(models.coef.columns)
    hypotheses = [([f"{names[-1]} = 0.5"], "greater"), ([f"{names[0]} = 1", names[-1]][: len(names)], "two-sided")]
    if "g[T.c]" in names:
        hypotheses += [(["g"], "two-sided"), (["g", f"{names[-1]} + 2*{names[0]} = 1"], "two-sided")]
    for restrictions, alternative in hypotheses:
        try:
            table = models.test(*restrictions, alternative=alternative)
        except FormulaError:
            table = pd.DataFrame(np.nan, list(models), ["statistic", "p_value"])
        for position, model in enumerate(separate.values()):
            if is_noise(model):
                continue
            try:
                result = model and model.test(*restrictions, alternative=alternative)
            except FormulaError:
                result = None
            expected = [result.statistic, result.p_value] if result else [np.nan, np.nan]
            # A huge robust F comes of a covariance that is nearly singular, and has that many fewer digits.
            rtol = 2e-6 + 2e-14 * abs(np.nan_to_num(expected[0]))
            np.testing.assert_allclose(table.iloc[position][["statistic", "p_value"]], expected, rtol, 1e-12)


def check_rows(case, models, separate, frame):
    new = messy_frame(case.sizes, case.seed + 1)
    new = new[new.g.isin(frame.g[frame.z > -1])]
    interval = None if "|" in case.terms else "confidence" if "weights" in case.options else "prediction"
    try:
        predicted = models.predict(new, interval=interval)
    except LinmodError as error:
        assert "was not fitted to" in str(error)
        predicted = None
    residuals, fitted = models.residuals, models.fitted
    for name, model in separate.items():
        store = (name[0] if case.responses else name) if case.is_grouped else None

        def own(table, rows, name=name, store=store):
            table = table if not case.responses else table[name if store is None else name[1]]
            return table if store is None else table[rows.store[table.index] == store]

        if model is None:
            assert own(residuals, frame).isna().all()
            continue
        assert list(own(residuals, frame).dropna().index) == list(model.residuals.index)
        scale = np.abs(model.fitted).max()
        np.testing.assert_allclose(own(residuals, frame).dropna(), model.residuals, atol=1e-9 * scale)
        assert_close(own(fitted, frame).dropna(), model.fitted, 1e-7)
        if predicted is not None:
            rows = new if store is None else new[new.store == store]
            used = frame.loc[model.residuals.index]
            is_seen = np.ones(len(rows), bool)
            for factor in {"g", "h"} & set(case.terms.partition("|")[0]):
                is_seen &= rows[factor].isin(used[factor])
            assert np.isnan(own(predicted, new)[~is_seen].to_numpy()).all()
            if is_seen.any():
                assert_close(own(predicted, new)[is_seen], model.predict(rows[is_seen], interval=interval), 1e-6)


def check(case, data=None):
    frame = case.frame()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        separate = case.separate(frame)
        if not any(separate.values()):
            with pytest.raises(LinmodError):
                case.models(frame)
            return
        models = case.models(frame if data is None else data)
        check_tables(models, separate)
        check_tests(models, separate)
        if data is None:
            check_rows(case, models, separate, frame)
        for name, model in models.items():
            assert_close(model.coef, separate[name].coef)
            if not is_noise(model):
                assert_close(model.stderr, separate[name].stderr, 1e-7)


@pytest.fixture(autouse=True, scope="module")
def stacks_wherever_they_apply():
    """On data this small, separate fits would often be quicker."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("linmod.many.fitting._SEPARATE_FIT", 1e30)
        yield


@settings(max_examples=40, phases=[Phase.explicit, Phase.generate])
@given(cases)
@example(Case("x + g", {"vcov": "HC1"}, 12, True, (1500, 2300, 20)))
def test_random_models_equal_the_separate_fits(case):
    check(case)


@pytest.mark.parametrize("terms", TERMS)
def test_each_formula_by_group(terms):
    check(Case(terms, {}, 0, True, (60, 45, 30, 25, 28, 9, 3, 1)))


@pytest.mark.parametrize("terms", TERMS)
def test_each_formula_of_several_responses(terms):
    check(Case(terms, {}, 12, False))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("terms", ["x*g", "x + z | firm"])
def test_each_option(terms, options):
    check(Case(terms, options, 7, "|" not in terms, (60, 25, 12)))


@pytest.mark.parametrize(
    "case",
    [
        Case("x + g", {"weights": "w"}, 0, True),
        Case("x + twice + z", {"cluster": "firm"}, 3, True),
        Case("x*h", {"vcov": "HC3"}, 12, False),
        Case("x + z | firm", {"cluster": "firm"}, 12, False),
        Case("poly(x, 2) + g", {}, 0, True),
    ],
    ids=str,
)
def test_every_source_gives_the_same_models(as_source, case):
    check(case, as_source(case.frame()))

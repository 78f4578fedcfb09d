"""Which columns are aliased, and that nothing else depends on what the levels are called."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit

from linmod import LinmodError, diagnostics, lm, load


def panel(firms=10, years=6):
    rng = np.random.default_rng(3)
    firm, t = np.repeat(np.arange(firms), 2 * years), np.tile(np.arange(years), 2 * firms)
    size, founded = rng.uniform(1, 9, firms)[firm], rng.integers(0, 40, firms)[firm]
    frame = pd.DataFrame({"firm": firm, "t": t, "year": 2001 + t, "size": size, "age": founded + t})
    frame = frame.assign(treated=firm % 2, sector=np.array(["a", "b", "c"])[firm % 3], x=rng.normal(size=len(t)))
    frame = frame.assign(is_treated=frame.treated == 1, policy=frame.treated * (t > 2), w=rng.uniform(1, 3, len(t)))
    return frame.assign(y=frame.x + size + frame.policy + rng.normal(size=len(t)))


def relabelled(frame, seed):
    names = np.random.default_rng(seed).permutation(frame.firm.nunique())
    return frame.assign(firm=names[frame.firm])


EXPLAINED = {
    "size + x + C(firm)": ["size"],
    "0 + size + x + C(firm)": ["size"],
    "0 + size + x + C(firm, ref=3)": ["size"],
    "0 + sector + x + C(firm)": ["sector[a]", "sector[b]", "sector[c]"],
    "0 + sector + x + C(firm, ref=3)": ["sector[a]", "sector[b]", "sector[c]"],
    "0 + is_treated + sector + size + x + C(firm)": [
        "is_treated[False]",
        "is_treated[True]",
        "sector[T.b]",
        "sector[T.c]",
        "size",
    ],
    "size + x + C(firm, sum)": ["size"],
    "I(size + 1e6) + x + C(firm)": ["I(size + 1e6)"],
    "poly(size, 2) + x + C(firm)": ["poly(size, 2)[1]", "poly(size, 2)[2]"],
    "size + sector + x + C(firm)": ["size", "sector[T.b]", "sector[T.c]"],
    "treated + is_treated + x + C(firm)": ["treated", "is_treated[T.True]"],
    "age + x + C(firm) + C(year)": ["age"],
    "policy + x + C(firm):C(year)": ["policy"],
    "I(policy > 0) + x + C(firm):C(year)": ["I(policy > 0)[T.True]"],
    "treated:t + x + C(firm)*t": ["treated:t"],
    "age + t + x + C(firm)": ["t"],
    "age + t + x + C(firm) + I(2*age)": ["t", "I(2*age)"],
    "size*x + C(firm)": ["size"],
    "is_treated*C(year) + x + C(firm)": ["is_treated[T.True]"],
}


@pytest.mark.parametrize(("terms", "aliased"), EXPLAINED.items())
def test_a_term_that_a_factor_explains_is_the_one_aliased(terms, aliased):
    model = lm(f"y ~ {terms}", panel())
    assert model.aliased == aliased
    matrix = model.design_matrix().drop(columns=aliased)
    assert_close(model.coef.dropna(), np.linalg.lstsq(matrix, panel().y, rcond=None)[0])
    assert_close(model.predict(panel()), model.fitted)


@pytest.mark.parametrize("terms", [terms for terms in EXPLAINED if "ref" not in terms])
@pytest.mark.parametrize("seed", [0, 1])
def test_relabelling_leaves_other_coefficients_and_every_test(terms, seed):
    options = {"weights": "w", "vcov": ["classical", "HC1"][seed]}
    first, second = (lm(f"y ~ {terms}", data, **options) for data in (panel(), relabelled(panel(), seed)))
    untouched = [name for name in first.coef.index if "firm" not in name and name != "Intercept"]
    if "C(firm)*t" in terms:
        untouched.remove("t")  # it is the baseline firm's slope
    if "C(firm):C(year)" in terms:
        untouched = [name for name in untouched if "year" not in name]
    assert_close(first.tidy().loc[untouched], second.tidy().loc[untouched], 1e-7)
    for kind in (1, 2, 3):
        assert_close(first.anova(kind), second.anova(kind), 1e-7)
    assert_close(first.drop1(), second.drop1(), 1e-7)


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("treated + is_treated", ["is_treated[T.True]"]),
        ("is_treated + treated", ["treated"]),
        ("x + I(2*x) + sector", ["I(2*x)"]),
        ("sector*I(t > 2)", ["sector[T.c]:I(t > 2)[T.True]"]),
    ],
)
def test_of_equivalent_terms_and_for_an_empty_cell_the_later_column_goes(terms, aliased):
    assert lm(f"y ~ {terms}", panel(), subset="sector != 'c' | t <= 2").aliased == aliased


def test_a_level_that_nobody_enters_or_leaves_gives_way_to_the_finer_factor():
    frame = panel().assign(job=lambda d: np.where(d.firm == 4, "c", np.where(d.x > 0, "a", "b")))
    assert lm("y ~ job + C(firm)", frame).aliased == ["job[T.c]"]


@pytest.mark.parametrize("firms", [2, 4, 10])
@pytest.mark.parametrize("term", ["treated:{}", "{}:treated", "is_treated:{}", "{}:is_treated"])
@pytest.mark.parametrize("others", ["C(firm) + C(year)", "C(year) + C(firm)"])
def test_a_stated_reference_is_the_level_that_goes(firms, term, others):
    frame, year = panel(firms), "C(year, ref=2003)"
    model = lm(f"y ~ {term.format(year)} + {others}", frame)
    expected = lm(f"y ~ treated*{year}", frame).coef.filter(like=":")
    assert_close(model.coef.filter(like=":").dropna(), expected)
    assert not [name for name in model.aliased if name.startswith("C(year)")]
    if firms > 2:  # with two firms, C(firm) is only another name for treated
        assert not [name for name in model.aliased if name.startswith("C(firm)")]


def test_the_summary_says_what_explains_a_term():
    text = " ".join(lm("y ~ size + age + x + C(firm) + C(year)", panel()).summary().to_text().split())
    assert "size has no coefficient: it is wholly explained by C(firm)." in text
    assert "age has no coefficient: it is wholly explained by C(firm), C(year)." in text
    assert "7 digits" not in text and "partly" not in text
    assert "sector has no coefficient" in str(lm("y ~ 0 + sector + C(firm)", panel()).summary())
    jobs = panel().assign(job=lambda d: np.where(d.firm == 4, "c", np.where(d.x > 0, "a", "b")))
    assert "job is partly explained by C(firm)" in str(lm("y ~ job + C(firm)", jobs).summary())


def test_without_an_intercept_the_finer_factor_has_the_means(tmp_path):
    frame = panel()
    model = lm("y ~ 0 + sector + C(firm)", frame)
    assert_close(model.coef.dropna().to_numpy(), frame.groupby("firm").y.mean().to_numpy())
    assert list(model.anova().df) == [3, 7, 110]
    model.save(tmp_path / "model.json")
    assert_close(load(tmp_path / "model.json").predict(frame), frame.groupby("firm").y.transform("mean"))


def test_a_number_gives_way_to_factors_over_two_periods_too():
    frame = panel(years=2)
    model = lm("y ~ age + x + C(firm) + C(year)", frame)
    assert model.aliased == ["age"]
    assert_close(model.coef.dropna(), lm("y ~ x + C(firm) + C(year)", frame).coef)


@pytest.mark.parametrize("term", ["is_treated:post", "post:is_treated"])
def test_a_product_of_truth_values_is_the_difference_in_differences(term):
    frame = panel().assign(post=lambda d: d.t > 2)
    means = frame.groupby(["is_treated", "post"]).y.mean().to_numpy()
    estimated = lm(f"y ~ {term} + C(firm) + C(year)", frame).coef.filter(like=":").dropna()
    assert_close(estimated.to_numpy(), [means @ [1, -1, -1, 1]])


def test_the_summary_notes_columns_that_are_collinear_to_seven_digits():
    model = lm("y ~ x + near + t", panel().assign(near=lambda d: (d.x / 3).round(8)))
    assert not model.aliased and "to 7 digits, but kept: near." in " ".join(model.summary().to_text().split())


def test_extending_chooses_again():
    frame = panel().sample(frac=1, random_state=0)
    model = lm("y ~ size + x + C(firm)", frame[:80])
    whole = lm(model.formula, frame)
    assert_same_fit(model.extend(frame[80:]), whole)
    assert_close(model.extend(frame[80:]).anova(), whole.anova())
    grown = frame[80:].assign(size=frame["size"] + frame.w)
    assert_same_fit(model.extend(grown), lm(model.formula, pd.concat([frame[:80], grown])))


def test_refinement_keeps_the_chosen_columns():
    frame = panel().assign(u=lambda d: 2000 + 10 * d.w)
    model = lm("y ~ size + u + I(u^2) + I(u^3) + C(firm)", frame)
    orthogonal = lm("y ~ size + poly(u, 3) + C(firm)", frame)
    assert model.aliased == ["size"]
    assert_close(model.predict(frame), orthogonal.fitted, 1e-6)
    assert_close(model.anova().loc[["size", "C(firm)"]], orthogonal.anova().loc[["size", "C(firm)"]], 1e-6)


@pytest.mark.parametrize("start", ["1", "0"])
@pytest.mark.parametrize("test", [diagnostics.breusch_pagan, diagnostics.breusch_godfrey, diagnostics.reset])
def test_diagnostics_ignore_a_term_that_gave_way(start, test):
    results = [test(lm(f"y ~ {start} + {terms} + C(firm)", panel())) for terms in ("size + x", "x")]
    assert_close(*([result.statistic, result.p_value] for result in results))


@pytest.mark.parametrize("terms", ["lag(y)", "x + lag(log(y + 9), 2)"])
def test_durbin_watson_refuses_a_lagged_response(terms):
    with pytest.raises(LinmodError, match="breusch_godfrey"):
        diagnostics.durbin_watson(lm(f"y ~ {terms}", panel(), time="row()"))

"""What someone from R, Stata or statsmodels types first gets linmod's spelling, and never leads to another model."""

import re

import pytest

import linmod
from linmod import LinmodError, Model, compare, elsewhere, lm


@pytest.mark.parametrize(
    ("attempt", "spelling"),
    [
        (lambda d: lm("wage ~ educ", d).params, r"\.coef"),
        (lambda d: lm("wage ~ educ", d, by="sex").params, r"\.coef"),
        (lambda d: lm("wage ~ educ", d).fit(), r"leave out \.fit\(\)"),
        (lambda d: lm("wage ~ educ", d).residauls, "Did you mean 'residuals'"),
        (lambda d: lm("wage ~ educ", d, cov_type="HC1"), "vcov='HC1'"),
        (lambda d: lm("wage ~ educ", d).update(cov_type="HC1"), "vcov='HC1'"),
        (lambda d: lm("wage ~ educ", d, weight="exper"), "Did you mean 'weights'"),
        (lambda d: lm("wage ~ educ", d, vcov="robust"), "vcov='HC1'"),
        (lambda d: lm("wage ~ educ", d, vcov={"CRV1": "region"}), "cluster='firm'"),
        (lambda d: lm("wage ~ i(educ)", d), r"C\(year\)"),
        (lambda d: lm("wage ~ relevel(sex, 'male')", d), r"C\(g, ref='b'\)"),
        (lambda d: lm("wage ~ np.arcsinh(educ)", d), r"asinh\(\)"),
        (lambda d: lm("wage ~ i(educ, exper, ref=12)", d), r"x:C\(year, ref=2003\)"),
        (lambda d: lm("wage ~ ib12.educ", d), r"C\(educ, ref=12\)"),
        (lambda d: lm("wage ~ d.educ", d), "Write educ for the column itself, or diff"),
        (lambda d: lm("wage ~ educ.shift(1)", d), r"methods\. Write lag\(x\)"),
        (lambda d: lm("wage ~ educ.abs()", d), r"Write abs\(educ\)"),
        (lambda d: lm("wage ~ max(educ, 12)", d), r"pmax\(educ, 12\)"),
        (lambda d: lm("wage ~ educ + _cons", d), "there is an intercept"),
        (lambda d: lm("wage ~ educ", d, weights="[aw=exper]"), "weights='w'"),
        (lambda d: lm("wage ~ educ", d, weights="exper", weight_type="pweight"), "Write weight_type='sampling'"),
        (lambda d: lm("wage ~ educ", d).update(subset=-18), "subset=data.index != label"),
        (lambda d: lm("pay (usd) ~ educ", d.assign(**{"pay (usd)": 1.0})), r"write `pay \(usd\)`"),
        (lambda d: lm(d, "wage ~ educ"), "text first and then the data"),
        (lambda d: lm("wage ~ region", d).pairwise("region", adjust="BH"), "Write adjust='fdr'"),
        (lambda d: lm("wage ~ educ", d).tidy().pvalues, "The column is 'p_value'"),
        (lambda d: lm("wage ~ educ", d).anova()["Pr(>F)"], "The column is 'p_value'"),
        (lambda d: lm("wage ~ educ", d).test("educ").pvalue, r"Write \.p_value\."),
        (lambda d: lm("wage ~ educ", d).summary().as_latex(), r"Write \.to_latex"),
        (lambda d: compare(lm("wage ~ educ", d), vcov="HC1"), r"update\(vcov='HC1'\)"),
        (lambda d: linmod.feols, r"lm\('y ~ x \| firm"),
    ],
)
def test_the_error_has_the_spelling(wages, attempt, spelling):
    with pytest.raises((LinmodError, AttributeError, KeyError, TypeError), match=spelling):
        attempt(wages)


def test_the_members_that_the_advice_names_exist():
    named = {name for advice in elsewhere.MEMBERS.values() for name in re.findall(r"Write \.(\w+)", advice)}
    assert len(named) > 20
    assert {name for name in named if not hasattr(Model, name)} == set()
    assert [name for name in elsewhere.MEMBERS if hasattr(Model, name)] == []


@pytest.mark.parametrize(
    "term",
    ["sinh(educ)", "acosh(educ)", "cosh(educ)", "sign(educ)", "expm1(educ)", "logit(educ)", "log3(educ)", "rank(educ)"]
    + ["age", "lwage", "expersq", "x3", "C(sex, ref='ale')"],
)
def test_a_similar_name_is_not_offered_as_what_was_meant(wages, term):
    with pytest.raises(LinmodError) as refusal:
        lm(f"tenure ~ {term}", wages.assign(x1=1, x2=2))
    assert "Did you mean" not in str(refusal.value)


@pytest.mark.parametrize(("term", "meant"), [("Educ", "educ"), ("tenrue", "tenure"), ("sqr(educ)", "sqrt")])
def test_a_slip_is(wages, term, meant):
    with pytest.raises(LinmodError, match=f"Did you mean '{meant}'"):
        lm(f"wage ~ {term}", wages)


def test_a_column_that_the_table_lacks_is_not_offered(wages):
    with pytest.raises(AttributeError) as refusal:
        _ = lm("wage ~ educ", wages).confint().pvalues
    assert "p_value'" not in str(refusal.value)


def test_the_second_argument_of_max_may_still_be_na_rm(wages):
    assert lm("wage ~ I(educ/max(educ, TRUE))", wages).r_squared == pytest.approx(lm("wage ~ educ", wages).r_squared)

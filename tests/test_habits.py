"""What someone from R, Stata or statsmodels types first gets linmod's spelling, and never leads to another model."""

import re

import pytest

from linmod import LinmodError, Model, elsewhere, lm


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
    ],
)
def test_the_error_has_the_spelling(wages, attempt, spelling):
    with pytest.raises((LinmodError, AttributeError, TypeError), match=spelling):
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

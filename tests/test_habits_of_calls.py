"""Other packages' keywords, members of many models and Stata's syntax get linmod's spelling, which then works."""

import re

import pytest

from linmod import FormulaError, Models, elsewhere, lm
from linmod.keywords import explaining_keywords


@pytest.mark.parametrize(
    ("attempt", "spelling"),
    [
        (lambda model: model.confint(alpha=0.05), "level=0.95 for alpha=0.05"),
        (lambda model: model.anova(typ=2), r"anova\(2\)"),
        (lambda model: model.summary(cluster="region"), r"update\(cluster='firm'\)"),
        (lambda model: model.tidy(kep="educ"), "Did you mean 'keep'"),
        (lambda model: lm("wage ~ educ", {"wage": [1, 2, 4], "educ": [1, 2, 3]}, by=[]).tidy(alpha=0.1), "level="),
    ],
)
def test_a_keyword(wages, attempt, spelling):
    with pytest.raises(TypeError, match=f"unexpected keyword argument .*{spelling}"):
        attempt(lm("wage ~ educ", wages))


def test_another_type_error_is_left_as_it_is():
    with pytest.raises(TypeError, match="has no len"):
        explaining_keywords(lambda value: len(value))(value=1)


def test_many_models_are_told_only_of_members_that_they_have(wages):
    models = lm("wage ~ educ", wages, by="sex")
    named = set()
    for name in {*elsewhere.MEMBERS, *elsewhere.MEMBERS_OF_MANY} - set(dir(Models)):
        with pytest.raises(AttributeError) as refusal:
            getattr(models, name)
        named.update(re.findall(r"Write \.(\w+)", str(refusal.value)))
    assert {"coef", "tidy"} <= named <= set(dir(Models))


@pytest.mark.parametrize(
    ("terms", "spelling"),
    [
        ("educ [aw=exper]", "weights='w'"),
        ("c.educ#c.educ", r"I\(x\^2\)"),
        ("educ if exper > 3", "subset="),
        ("educ, robust", "vcov='HC1'"),
        ("exper | region | educ ~ tenure", "no instrumental variables"),
        ("educ + (1 | region/sex)", r"'\| region:sex'"),
    ],
)
def test_the_syntax_of_a_formula(wages, terms, spelling):
    with pytest.raises(FormulaError, match=spelling):
        lm(f"wage ~ {terms}", wages)

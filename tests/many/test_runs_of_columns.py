"""`cbind(first:last)` is the columns from one to the other."""

import pytest
from support import assert_close

from linmod import FormulaError, lm

COLUMNS = ["sex", "wage", "exper", "tenure", "educ"]


def test_it_equals_the_list(wages, as_source):
    models = lm("log1p(cbind(wage:tenure)) ~ .", as_source(wages[COLUMNS]))
    listed = lm("log1p(cbind(wage, exper, tenure)) ~ sex + educ", wages)
    assert list(models) == list(listed)
    assert_close(models.coef, listed.coef)
    assert_close(models.update(". ~ . - sex").coef, listed.update(". ~ educ").coef)


def test_it_goes_beside_other_responses(wages):
    assert list(lm("cbind(exper:tenure, pay=wage) ~ educ", wages[COLUMNS])) == ["exper", "tenure", "pay"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("cbind(tenure:wage) ~ educ", "wage comes before tenure"),
        ("cbind(wage:tenrue) ~ educ", "Did you mean 'tenure'"),
        ("cbind(wage:tenure) ~ exper", "exper is a response"),
    ],
)
def test_mistakes(wages, formula, message):
    with pytest.raises(FormulaError, match=message):
        lm(formula, wages[COLUMNS])

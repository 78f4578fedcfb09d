"""Nested and aliased designs, against the answers that nesting.R recorded."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support import assert_close

from linmod import lm

ANSWERS = json.loads(Path(__file__).with_name("nesting.json").read_text())


def cases(feature):
    return pytest.mark.parametrize("r", ANSWERS[feature], ids=lambda case: case["formula"])


def fitted(r):
    return lm(r["formula"], pd.DataFrame(ANSWERS["data"][r["data"]]))


@cases("means")
def test_means_and_their_differences(r):
    model = fitted(r)
    tables = {
        "means": model.means(r["variable"], by=r["by"]),
        "pairwise": model.pairwise(r["variable"], by=r["by"], adjust="holm"),
    }
    for name, table in tables.items():
        for column, expected in r[name].items():
            assert_close(table[column], expected)


@cases("joint")
def test_type_three_is_emmeans_joint_tests(r):
    table = fitted(r).anova(3)
    assert set(table.index) == {*r["tests"], "Residuals"}
    for term, expected in r["tests"].items():
        assert table.loc[term, "df"] == expected["df"]
        assert_close(table.loc[term, "statistic"], expected["statistic"], 1e-5)  # emmeans rounds its weights


@cases("sequential")
def test_a_term_that_gives_way_leaves_the_fit_and_type_one_as_they_are(r):
    model = fitted(r)
    assert model.anova()["df"].tolist() == r["df"]
    assert_close(model.anova()["sum_sq"], r["sum_sq"])
    assert_close(model.fitted.head(6), r["fitted"])

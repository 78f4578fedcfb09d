"""Designs with error strata, against the answers that strata.R recorded."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_close

from linmod import lm

R = json.loads(Path(__file__).with_name("strata.json").read_text())
ESTIMATES = [(name, own) for name, case in R["cases"].items() for own in case["estimates"]]


def fitted(name):
    case = R["cases"][name]
    return lm(case["formula"], pd.DataFrame(case["data"]).sample(frac=1, random_state=0))


@pytest.mark.parametrize("name", R["cases"])
def test_the_table_equals_aov(name):
    table, expected = fitted(name).anova(), pd.DataFrame(R["cases"][name]["anova"])
    labels = [(stratum, re.sub(r"C\((\w+)\)", r"\1", term)) for stratum, term in table.index]
    assert labels == list(zip(expected.stratum, expected.term))
    assert list(table.df) == list(expected.df)
    assert_close(table.sum_sq, expected.sum_sq)
    assert_close(table.statistic, expected.statistic)
    assert_allclose(table.p_value, expected.p_value.astype(float), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "expected"), ESTIMATES, ids=[f"{name}-{own['variable']}-{own['by']}" for name, own in ESTIMATES]
)
def test_means_and_their_differences_equal_emmeans(name, expected):
    model = fitted(name)
    # emmeans lists the groups with the first variable varying fastest.
    by = expected["by"][::-1] or None
    means, pairs = model.means(expected["variable"], by=by), model.pairwise(expected["variable"], by=by)
    for table, theirs in ((means, expected["means"]), (pairs, expected["pairs"])):
        for column, values in zip(["estimate", "stderr", "df"], theirs.values()):
            assert_close(table[column], np.atleast_1d(values), 1e-7)
    assert_allclose(pairs.p_value, expected["pairs"]["p.value"], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("kind", [2, 3])
def test_unequal_groups_and_sphericity_equal_car(kind):
    table = fitted("two_within").anova(kind, sphericity=True).droplevel("stratum").drop("Residuals")
    for column, expected in R["sphericity"][str(kind)].items():
        assert sorted(table[column].dropna().index) == sorted(expected)
        assert_allclose(table[column][list(expected)], list(expected.values()), rtol=1e-7)

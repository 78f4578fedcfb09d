"""Contrasts, adjustments and simple effects, against the answers that comparisons.R wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

from linmod import datasets, lm

R = json.loads(Path(__file__).with_name("comparisons.json").read_text())


@pytest.fixture
def model(wages):
    return lm("log(wage) ~ C(numdep)*educ + sex + exper", wages[:150].query("numdep < 5"))


def assert_agrees(table, expected):
    for name, values in expected.items():
        assert_close(table[name], [float(value) for value in values], 1e-7)


def test_contrasts(model):
    assert_agrees(model.contrast("numdep", "poly"), R["poly"])
    assert_agrees(model.contrast("numdep", "consecutive", adjust="scheffe"), R["consecutive"])
    weights = {"a": [4, -1, -1, -1, -1], "b": [0, 1, 1, 0, 0]}
    assert_agrees(model.contrast("numdep | sex", weights, adjust="sidak"), R["named"])


def test_differences_of_slopes(model):
    assert_agrees(model.pairwise("numdep", slope="educ", adjust="holm"), R["slopes"])


@pytest.mark.parametrize("adjust", R["adjusted"])
def test_adjustments(model, adjust):
    assert_agrees(model.pairwise("numdep", adjust=adjust), R["adjusted"][adjust])


@pytest.mark.parametrize("adjust", R["one_sided"])
def test_one_sided_adjustments(model, adjust):
    assert_agrees(model.pairwise("numdep", adjust=adjust, alternative="less"), R["one_sided"][adjust])


@pytest.mark.parametrize("alternative", R["dunnett"])
def test_dunnett(model, alternative):
    found = model.pairwise("numdep", ref=0, alternative=alternative)
    assert np.abs(found.p_value - R["dunnett"][alternative]).max() < 5e-5


def test_dunnett_with_robust_and_singular_correlations(model):
    assert np.abs(model.update(vcov="HC1").pairwise("numdep", ref=0).p_value - R["robust_dunnett"]).max() < 5e-5
    all_pairs = model.pairwise("numdep", at={"numdep": [0, 1, 2]}, adjust="dunnett")
    assert np.abs(all_pairs.p_value - R["singular_dunnett"]).max() < 5e-5


@pytest.mark.parametrize("response", R["response"])
def test_means_on_the_response_scale(response):
    model = lm(f"{response} ~ C(dose) + supplement", datasets.load("teeth"))
    table, expected = model.means("dose", scale="response"), dict(R["response"][response])
    # emmeans leaves the ends of a reciprocal's interval in either order.
    expected["lower"], expected["upper"] = np.sort([expected["lower"], expected["upper"]], axis=0)
    assert_agrees(table, expected)


def test_simple_effects(wages):
    crossed = lm("wage ~ sex*C(married)*educ", wages[:150]).anova(by="sex")
    empty = lm("length ~ supplement*C(dose)", datasets.load("teeth")[10:]).anova(by="supplement")
    for table, expected in ((crossed, R["simple"]["crossed"]), (empty, R["simple"]["empty"])):
        assert list(table.index.get_level_values("term")) == expected["term"]
        assert list(table["df"]) == expected["df"]
        assert_close(table.p_value, expected["p_value"], 2e-3)  # emmeans rounds F to three decimals
    assert "empty cell" in " ".join(str(empty).split())

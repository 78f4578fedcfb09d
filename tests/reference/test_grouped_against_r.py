"""Absorbed effects and clusters on the castle data, against the answers that grouped.R recorded."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from support import assert_close

from linmod import datasets, lm

R = json.loads(Path(__file__).with_name("grouped.json").read_text())
CASTLE = datasets.load("castle")


def unbalanced(**options):
    return lm("log(homicide) ~ log(police) + unemployment | state + year", CASTLE, subset=R["unbalanced"], **options)


@pytest.mark.parametrize("name", R["fits"])
def test_fit_equals_fixest(name):
    case = R["fits"][name]
    model = lm(case["formula"], CASTLE, **case["options"])
    assert model.nobs == case["nobs"]
    assert_close(model.coef, case["coef"])
    assert_close(model.stderr, case["stderr"])
    assert_allclose(model.p_values, case["p_value"], rtol=1e-7)
    assert_close(model.r_squared, case["r_squared"])
    assert_close(model.r_squared_within, case["r_squared_within"])


@pytest.mark.parametrize("term", R["effects"])
def test_differences_of_effects_equal_fixest(term):
    effects = unbalanced().fixed_effects()[term]
    assert list(effects.index) == R["effects"][term]["levels"]
    assert_close(effects - effects.iloc[0], R["effects"][term]["differences"])


@pytest.mark.parametrize("term", ["C(rel, ref=-1)", "treated:C(rel, ref=-1)"])
@pytest.mark.parametrize("treated_type", [int, bool])
def test_event_study_equals_fixest(term, treated_type):
    data = CASTLE.assign(
        rel=(CASTLE.year - CASTLE.law_year).fillna(-1), treated=CASTLE.law_year.notna().astype(treated_type)
    )
    model, case = lm(f"log(homicide) ~ {term} | state + year", data, cluster="state"), R["event_study"]
    assert_close(model.coef.dropna(), case["coef"])
    assert_close(model.stderr.dropna(), case["stderr"])

    before = model.test("rel < -1")
    assert list(before.df) == case["df"]
    assert_close(before.statistic, case["statistic"])
    assert_allclose(before.p_value, case["p_value"], rtol=1e-7)


@pytest.mark.parametrize("case", R["cr2"], ids=["unweighted", "weighted"])
def test_cr2_equals_estimatr(case):
    model = unbalanced(vcov="CR2", cluster="state", weights=case["weights"])
    assert_close(model.stderr, case["stderr"])
    assert_allclose(model.p_values, case["p_value"], rtol=1e-7)


@pytest.mark.parametrize("cluster", R["jackknife"])
def test_cr3_equals_sandwichs_jackknife(cluster):
    assert_close(unbalanced(vcov="CR3", cluster=cluster).vcov, R["jackknife"][cluster])

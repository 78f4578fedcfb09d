"""Box-Cox, Levene, lack of fit, the outlier test and variance inflation against the answers that checks.R recorded."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from linmod import datasets, diagnostics, lm

CASES = json.loads(Path(__file__).with_name("checks.json").read_text())


def cases(feature):
    return pytest.mark.parametrize("r", [case for case in CASES if feature in case], ids=lambda case: case["formula"])


@pytest.fixture
def model(r):
    return lm(r["formula"], datasets.load(r["data"]))


@cases("boxcox")
def test_boxcox(model, r):
    found = diagnostics.boxcox(model)
    assert_allclose([found.estimate, found.lower, found.upper], r["boxcox"], rtol=0, atol=1e-6)


@cases("shifted_log")
def test_shifted_log(model, r):
    found = diagnostics.boxcox(model, family="shifted_log")
    assert_allclose([found.estimate, found.lower, found.upper], r["shifted_log"], rtol=0, atol=1e-6)


@cases("levene")
def test_levene(model, r):
    found = diagnostics.levene(model)
    assert_allclose([found.statistic, found.p_value, *found.df], r["levene"], rtol=1e-8)


@cases("lack_of_fit")
def test_lack_of_fit(model, r):
    found = diagnostics.lack_of_fit(model)
    assert_allclose([found.statistic, found.p_value, *found.df], r["lack_of_fit"], rtol=1e-8)


@cases("outlier")
def test_outlier(model, r):
    found = diagnostics.outlier_test(model)
    assert_allclose([found.row, found.statistic, found.unadjusted_p_value, found.p_value], [*r["outlier"].values()])


@cases("vif")
def test_vif_is_that_of_sum_to_zero_contrasts(model, r):
    assert_allclose(diagnostics.vif(model)["gvif"], r["vif"], rtol=1e-8)

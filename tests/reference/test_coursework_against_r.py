"""One-sided contrasts, and the manual's recipes for R's calls that have no member of their own."""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from linmod import datasets, lm

ANSWERS = json.loads(Path(__file__).with_name("coursework.json").read_text())
PEAS = datasets.load("npk")


def test_one_sided_simultaneous_contrasts():
    model = lm("yield ~ C(nitrogen) + variety + block", datasets.load("oats"))
    table = model.contrast("nitrogen", "consecutive", adjust="dunnett", alternative="greater")
    assert_allclose(table.p_value, ANSWERS["p_value"], atol=5e-5)
    assert_allclose(table.lower, ANSWERS["lower"], atol=2e-3)
    assert np.isposinf(table.upper).all()


def test_an_interaction_before_a_main_effect():
    assert_allclose(lm("yield ~ block + N + P + interaction(N, P) + K", PEAS).anova().sum_sq, ANSWERS["kept_order"])


def test_block_means_without_the_confounded_term():
    assert_allclose(lm("yield ~ block + (N + P + K)^2", PEAS).means("block").estimate, ANSWERS["block_means"])


def test_tables_of_effects():
    model = lm("yield ~ C(N, sum)*C(P, sum)*C(K, sum) + Error(block)", PEAS)
    assert_allclose(model.level_effects().estimate.iloc[1:], ANSWERS["effects"])

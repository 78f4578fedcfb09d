"""Multivariate tests and cross-validation, against the answers that many.R recorded."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from linmod import datasets, lm

R = json.loads(Path(__file__).with_name("many.json").read_text())
CRITERIA = ["pillai", "wilks", "hotelling", "roy"]
LEFT = "cbind(bill_length_mm, bill_depth_mm, log(body_mass_g)) ~ "
MASS = "body_mass_g ~ flipper_length_mm + sex"
WEIGHTS = {
    "plain": {},
    "weighted": {"weights": "w"},
    "repeated": {"weights": "w", "weight_type": "frequency"},
}


@pytest.fixture
def penguins():
    frame = datasets.load("penguins")
    number = np.arange(1, len(frame) + 1)
    return frame.assign(w=1 + number % 3, fold=number % 7)


def assert_terms(table, expected):
    assert set(table.index) == {*expected, "Residuals"}
    # R has p-values too small for a normal float, which SciPy gives as zero.
    assert_allclose(table.loc[list(expected)], list(expected.values()), rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("test", CRITERIA)
@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("case", WEIGHTS)
def test_manova(penguins, case, kind, test):
    models = lm(LEFT + "species*sex + flipper_length_mm", penguins, **WEIGHTS[case])
    assert_terms(models.manova(kind, test), R["manova"][case][kind - 1][test])


@pytest.mark.parametrize("kind", [1, 2])
def test_manova_after_absorbed_effects(penguins, as_source, kind):
    models = lm(LEFT + "species + sex | island + year", as_source(penguins), weights="w")
    for test in CRITERIA:
        expected = R["manova"]["absorbed"][kind - 1][test]
        assert_terms(models.manova(kind, test), {term: expected[term] for term in ("species", "sex")})


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_manova_in_each_group(penguins, as_source, kind):
    models = lm(LEFT + "sex*flipper_length_mm", as_source(penguins), by="species")
    assert_terms(models.manova(kind, "wilks").loc["Gentoo"], R["manova"]["gentoo"][kind - 1]["wilks"])


@pytest.mark.parametrize("test", CRITERIA)
def test_manova_in_error_strata(test):
    npk = datasets.load("npk").assign(other=np.sin(np.arange(1, 25) ** 2))
    table = lm("cbind(yield, other) ~ N*P*K + Error(block)", npk).manova(test=test)
    for stratum in ("block", "Within"):
        assert_terms(table.loc[stratum], R["strata"][test][f"Error: {stratum}"])


def assert_errors(table, expected):
    assert_allclose(table.iloc[0], [expected[name] for name in table.columns], rtol=1e-8)


@pytest.mark.parametrize("rest", ["+ species + island", "| species + island", "+ island | species"])
@pytest.mark.parametrize("weight_type", [None, "precision", "frequency", "sampling"])
def test_named_folds_equal_refits(penguins, as_source, rest, weight_type):
    options = {"weights": "w", "weight_type": weight_type} if weight_type else {}
    model = lm(f"{MASS} {rest}", as_source(penguins), **options)
    assert_errors(model.cross_validate("fold"), R["validation"]["weighted" if weight_type else "plain"]["folds"])


@pytest.mark.parametrize("rest", ["+ species + island", "| species + island"])
@pytest.mark.parametrize("case", ["plain", "weighted"])
def test_press_and_a_fold_for_each_row_equal_refits(penguins, rest, case):
    model, expected = lm(f"{MASS} {rest}", penguins, **WEIGHTS[case]), R["validation"][case]["each"]
    assert_allclose(model.press, expected["squares"], rtol=1e-9)
    assert_errors(model.cross_validate(model.nobs), expected)

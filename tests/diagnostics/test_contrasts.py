"""A factor's contrasts change its coefficients but not the fit, so they must change no diagnostic."""

import pytest
from support import TREND, assert_close, sample_frame

from linmod import diagnostics, lm

FORMULAS = [
    "y ~ x + {g}",
    "y ~ z + x*{g}",
    "y ~ x + {g}*h",
    "y ~ x + {g} + I(g == 'west')",  # an aliased column
    "y ~ x + {g}*I(g == 'west' & h == 'no')",  # empty cells
    # Without an intercept the first factor has a column for each level, so these put another factor or a number first.
    "y ~ 0 + h + x + {g}",
    "y ~ 0 + z + x + x:{g}",
    "y ~ 0 + x*{g}",
]
TESTS = {
    "breusch_pagan": diagnostics.breusch_pagan,
    "white": diagnostics.white,
    "white_special": lambda model: diagnostics.white(model, special=True),
    "reset": diagnostics.reset,
    "chow_by_position": lambda model: diagnostics.chow(model, 40),
    "chow_by_condition": lambda model: diagnostics.chow(model, "k > 12"),
    "chow_without_a_level": lambda model: diagnostics.chow(model, "k > 12 & g != 'west'"),
    "breusch_godfrey": lambda model: diagnostics.breusch_godfrey(model, lags=2),
    "durbin_watson": diagnostics.durbin_watson,
    "jarque_bera": diagnostics.jarque_bera,
    "shapiro_wilk": diagnostics.shapiro_wilk,
    "forecast": lambda model: diagnostics.forecast_test(model, sample_frame(20, seed=1)),
}

pytestmark = [
    pytest.mark.parametrize("coded", ["C(g, sum)", "C(g, helmert)", TREND], ids=["sum", "helmert", "poly"]),
    pytest.mark.parametrize("weights", [None, "w"]),
]


def both_fits(formula, coded, weights, rows=120):
    """The model under these contrasts, and under treatment coding."""
    frame = sample_frame(rows)
    return [lm(formula.format(g=g), frame, weights=weights) for g in (coded, "g")]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("rows", [80, 120])  # Durbin-Watson's p-value is exact for one and approximate for the other
def test_tests(formula, coded, weights, rows):
    model, treatment = both_fits(formula, coded, weights, rows)
    for name, test in TESTS.items():
        actual, expected = test(model), test(treatment)
        assert (actual.df, actual.method) == (expected.df, expected.method), name
        assert actual.statistic == pytest.approx(expected.statistic, rel=1e-8), name
        assert actual.p_value == pytest.approx(expected.p_value, rel=1e-8), name


@pytest.mark.parametrize("formula", FORMULAS)
def test_influence(formula, coded, weights):
    model, treatment = both_fits(formula, coded, weights)
    assert_close(model.influence(), treatment.influence())


def test_dfbetas_of_a_slope_that_the_coding_leaves_alone(coded, weights):
    model, treatment = both_fits("y ~ x + {g}", coded, weights)
    assert_close(model.influence(dfbetas=True)["dfbetas[x]"], treatment.influence(dfbetas=True)["dfbetas[x]"])


@pytest.mark.parametrize("formula", ["y ~ x + z + {g} + h", "y ~ 0 + {g} + x + h"])
def test_generalised_vif(formula, coded, weights):
    """It is invariant where the coding does not change what any one term spans, apart from an intercept."""
    model, treatment = both_fits(formula, coded, weights)
    assert_close(diagnostics.vif(model), diagnostics.vif(treatment))

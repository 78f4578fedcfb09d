"""Frequencies give the diagnostics of the expanded rows. Sampling weights are never taken for inverse variances."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels import make_panel
from scipy import stats

from linmod import diagnostics, lm
from linmod.diagnostics import NotApplicableError

FORMULAS = ["y ~ x + g", "y ~ 0 + x + z", "y ~ x + z | t", "y ~ x + z | a + t"]
SERIAL = [diagnostics.durbin_watson, diagnostics.breusch_godfrey]
OF_RESIDUALS = [diagnostics.breusch_pagan, diagnostics.white, diagnostics.jarque_bera, diagnostics.shapiro_wilk]


@pytest.fixture
def counted():
    frame = make_panel("crossed").reset_index(drop=True)
    return frame.assign(n=np.random.default_rng(1).integers(0, 5, len(frame)))


def counted_and_expanded(formula, frame, **options):
    expanded = frame.loc[frame.index.repeat(frame.n)]
    return lm(formula, frame, weights="n", weight_type="frequency", **options), lm(formula, expanded, **options)


def assert_same(result, expected):
    assert_allclose([result.statistic, result.p_value], [expected.statistic, expected.p_value], rtol=1e-7)
    assert result.df == expected.df


@pytest.mark.parametrize("options", [{}, {"vcov": "HC3"}, {"cluster": "c"}], ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_tests_equal_those_of_the_expanded_rows(counted, formula, options):
    model, expanded = counted_and_expanded(formula, counted, **options)
    others = [diagnostics.reset, lambda own: diagnostics.white(own, True), lambda own: diagnostics.chow(own, "z > 1")]
    for test in OF_RESIDUALS + others:
        assert_same(test(model), test(expanded))
    table = model.diagnose()
    assert_allclose(table["statistic"], expanded.diagnose()["statistic"][table.index])


def test_forecast_test(counted):
    model, expanded = counted_and_expanded("y ~ x + z", counted[:80])
    new = counted[80:]
    assert_same(
        diagnostics.forecast_test(model, new), diagnostics.forecast_test(expanded, new.loc[new.index.repeat(new.n)])
    )


@pytest.mark.parametrize("formula", FORMULAS)
def test_influence_is_that_of_one_observation(counted, formula):
    model, expanded = counted_and_expanded(formula, counted)
    expected = expanded.influence(dfbetas=True)
    assert_allclose(model.influence(dfbetas=True), expected[~expected.index.duplicated()], atol=1e-9)


def test_the_plots_count_each_observation(counted):
    model, expanded = counted_and_expanded("y ~ x + z", counted)
    axes, expected = model.plot_diagnostics().axes, expanded.plot_diagnostics().axes
    for panel in (0, 2, 3):
        assert_allclose(axes[panel].lines[0].get_xydata(), expected[panel].lines[0].get_xydata(), atol=1e-9)
    quantiles, residuals = np.asarray(axes[1].collections[0].get_offsets()).T
    counts = counted.n[counted.n > 0]
    ranks = stats.rankdata(residuals.repeat(counts))[counts.cumsum() - 1]
    assert_allclose(quantiles, stats.norm.ppf((ranks - 0.5) / counts.sum()), atol=1e-12)
    plt.close("all")


def test_huge_counts_are_not_expanded(counted):
    small, huge = (lm("y ~ x + z", counted, weights=text, weight_type="frequency") for text in ("n", "n*1e9"))
    names = ["breusch_pagan", "white", "jarque_bera"]
    assert_allclose(huge.diagnose()["statistic"][names], 1e9 * small.diagnose()["statistic"][names])
    assert_allclose(1e9 * huge.influence()["leverage"], small.influence()["leverage"])
    plt.close(huge.plot_diagnostics())


def test_repeats_have_no_order(counted):
    model = lm("y ~ x", counted, weights="n", weight_type="frequency")
    for test in SERIAL:
        with pytest.raises(NotApplicableError, match="frequency weights"):
            test(model)
    assert "Durbin-Watson test needs the observations in order" in str(model.summary(style="eviews"))
    assert "Serial correlation was not tested" in str(model.diagnose())


def test_sampling_weights_leave_the_tests_under_the_robust_covariance(counted):
    model = lm("y ~ x + z", counted, weights="w", weight_type="sampling")
    for test in [*SERIAL, *OF_RESIDUALS, lambda own: diagnostics.forecast_test(own, counted)]:
        with pytest.raises(NotApplicableError, match="sampling weights"):
            test(model)
    assert list(model.diagnose().index) == ["reset", "vif", "condition_number"]
    assert_same(diagnostics.reset(model), diagnostics.reset(lm("y ~ x + z", counted, weights="w", vcov="HC1")))


def test_sampling_weights_do_not_scale_the_residuals(counted):
    model, without = (lm("y ~ x + z", own, weights="w", weight_type="sampling") for own in (counted, counted[1:]))
    table = model.influence()
    corrected = model.residuals / np.sqrt(1 - table["leverage"])
    assert_allclose(table["std_resid"], corrected * np.sqrt(counted.w.mean()) / model.sigma)
    assert_allclose(table["student_resid"][0], corrected[0] * np.sqrt(counted.w[1:].mean()) / without.sigma)
    assert_allclose(table["cooks_d"], lm("y ~ x + z", counted, weights="w").influence()["cooks_d"])
    assert_allclose(model.plot_diagnostics().axes[0].collections[0].get_offsets()[:, 1], model.residuals)
    plt.close("all")

"""Tests against an error variance other than the residual's, in a balanced split-plot design."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import LinmodError, lm
from linmod.inference.inference import ErrorVariance, inference_of
from linmod.inference.tests.submodels import Submodels
from linmod.linalg.subspace import outside


@pytest.fixture
def trial():
    """Three varieties on four whole plots each, and two doses within every plot."""
    rng = np.random.default_rng(3)
    plot = np.arange(12).repeat(2)
    dose = np.tile([0, 1], 12)
    y = plot % 3 + dose + 2 * rng.normal(size=12)[plot] + rng.normal(size=24)
    return pd.DataFrame({"plot": plot, "variety": np.array(["a", "b", "c"])[plot % 3], "dose": dose, "y": y})


def whole_plot_error(trial):
    line = lm("y ~ variety + C(plot) + dose", trial).anova().loc["C(plot)"]
    return ErrorVariance.from_sum_sq(line["sum_sq"], line["df"])


def model_of_plot_means(trial):
    return lm("y ~ variety", trial.groupby(["plot", "variety"], as_index=False).y.mean())


def test_whole_plots_against_their_own_error_are_the_anova_of_the_plot_means(trial):
    inference = inference_of(lm("y ~ variety + C(plot) + dose", trial))
    submodels = Submodels(inference.fit)
    varieties = outside(submodels.lost(frozenset()), submodels.lost(frozenset([0])))
    test = inference.wald(varieties, error=whole_plot_error(trial))
    expected = model_of_plot_means(trial).f_test
    assert (test.df, test.df_resid) == expected.df == (2, 9)
    assert_close([test.statistic, test.p_value], [expected.statistic, expected.p_value])


def test_the_residual_variance_is_the_default(trial):
    model = lm("y ~ variety + dose", trial)
    inference = inference_of(model)
    assert inference.residual_variance == ErrorVariance(model.sigma, model.df_resid)
    basis = np.eye(4)[:, 1:]
    assert inference.wald(basis, error=inference.residual_variance) == inference.wald(basis)


def test_a_robust_covariance_refuses_another_error_variance(trial):
    inference = inference_of(lm("y ~ variety + dose", trial, vcov="HC1"))
    with pytest.raises(LinmodError, match="classical"):
        inference.wald(np.eye(4), error=ErrorVariance(1.0, 9))

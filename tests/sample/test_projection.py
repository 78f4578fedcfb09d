"""A projection owns its degrees of freedom and leverage: taking out group means equals fitting their indicators."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_close

from linmod import lm
from linmod.design.screening import Dropped
from linmod.diagnostics.influence import influence_table
from linmod.fit.fitting import fit_sample
from linmod.inference.covariances.choice import estimate_covariance
from linmod.inference.covariances.covariance import Choice
from linmod.inference.inference import Inference
from linmod.linalg.rows import Rows
from linmod.sample.groups import groups_of_labels
from linmod.sample.projection import Projection


class WithinGroups(Projection):
    """Takes out the differences between the groups of the first side column, in data that comes as one block."""

    def __init__(self, rank):
        self.rank = rank

    def apply(self, rows, observed):
        codes = groups_of_labels(observed.side_labels[0]).codes
        centred = [
            column - (np.bincount(codes, column) / np.bincount(codes))[codes] + column.mean() for column in rows.columns
        ]
        return Rows(centred, rows.codes, rows.weights)

    def leverage(self, observed):
        codes = groups_of_labels(observed.side_labels[0]).codes
        return 1 / np.bincount(codes)[codes] - 1 / len(codes)


@pytest.fixture
def within(frame):
    plain = lm("y ~ x + z", frame, cluster="firm")._inference.fit.sample
    sample = replace(plain, projection=WithinGroups(frame.firm.nunique() - 1))
    return fit_sample(sample, sample.triangle(), Dropped(), log_weight=0.0)


@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3"])
def test_coefficients_and_their_errors(frame, within, vcov):
    expected = lm("y ~ x + z + firm", frame, vcov=vcov)
    inference = Inference(within, estimate_covariance(within, Choice(vcov)))
    assert_close(within.solution.coef[1:], expected.coef[["x", "z"]])
    assert_close(inference.coef_stderr[1:], expected.stderr[["x", "z"]])


def test_degrees_of_freedom_and_influence(frame, within):
    expected = lm("y ~ x + z + firm", frame)
    assert within.df_resid == expected.df_resid == len(frame) - 2 - frame.firm.nunique()
    assert_close(within.criterion(2), expected.aic)
    assert_close(influence_table(within, False), expected.influence())

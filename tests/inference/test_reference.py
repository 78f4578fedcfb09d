"""The reference distributions, against their definitions and SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close

from linmod import LinmodError
from linmod.inference.reference import ADJUSTMENTS, TUKEY
from linmod.inference.tidy import Estimates, tidy_columns

BONFERRONI, HOLM = ADJUSTMENTS["bonferroni"], ADJUSTMENTS["holm"]
STATISTICS = np.array([2.5, -0.2, -2.6])
DF = 12
UNADJUSTED = 2 * stats.t.sf(np.abs(STATISTICS), DF)
every_reference = pytest.mark.parametrize("reference", ADJUSTMENTS.values(), ids=ADJUSTMENTS)


def table(statistics, *reference, df=DF, level=0.9):
    return pd.DataFrame(tidy_columns(Estimates(statistics, np.ones(len(statistics)), df), level, *reference))


def test_the_default_is_students_t():
    assert_close(table(STATISTICS).p_value, UNADJUSTED)
    assert_close(table(STATISTICS).upper, STATISTICS + stats.t.ppf(0.95, DF), 1e-7)


def test_bonferroni_divides_the_error_rate_among_the_family():
    assert_close(table(STATISTICS, BONFERRONI).p_value, [3 * UNADJUSTED[0], 1, 3 * UNADJUSTED[2]])
    assert_close(table(STATISTICS, BONFERRONI).lower, table(STATISTICS, level=1 - 0.1 / 3).lower)


def test_holm_steps_down_and_keeps_the_order():
    assert 2 * UNADJUSTED[0] < 3 * UNADJUSTED[2]
    assert_close(table(STATISTICS, HOLM).p_value, [3 * UNADJUSTED[2], UNADJUSTED[1], 3 * UNADJUSTED[2]])
    assert_close(table(STATISTICS, HOLM).lower, table(STATISTICS, BONFERRONI).lower)


def test_tukey_takes_three_differences_as_the_pairs_of_three_means():
    df = np.array([12.0, 7.5, 12.0])
    result = table(STATISTICS, TUKEY, df=df)
    assert_close(result.p_value, stats.studentized_range.sf(np.sqrt(2) * np.abs(STATISTICS), 3, df), 1e-6)
    assert_close(stats.studentized_range.cdf(np.sqrt(2) * (result.upper - STATISTICS), 3, df), [0.9] * 3, 1e-6)


@every_reference
def test_a_family_of_one_is_not_adjusted(reference):
    statistics = np.array([np.nan, 2.5])
    assert_close(table(statistics, reference), table(statistics))


@every_reference
def test_what_cannot_be_estimated_is_not_in_the_family(reference):
    result = table(np.append(STATISTICS, np.nan), reference)
    assert_close(result[:3], table(STATISTICS, reference))
    assert result.loc[3, ["p_value", "lower", "upper"]].isna().all()


@every_reference
def test_the_level_is_checked_before_it_is_adjusted(reference):
    with pytest.raises(LinmodError, match="level=-0.5"):
        table(STATISTICS, reference, level=-0.5)

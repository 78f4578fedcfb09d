"""The remedy for unbalanced units must not test whole plots against the error of the subplots."""

import re

import pytest

from linmod import DataError, datasets, lm


def test_the_remedy_absorbs_the_whole_plots():
    oats = datasets.load("oats").iloc[1:]
    with pytest.raises(DataError, match="cluster='block'") as refusal:
        lm("yield ~ variety*C(nitrogen) + Error(block/variety/nitrogen)", oats)
    units = re.search(r"'y ~ treatment \| (.*?)'", str(refusal.value))[1]
    table = lm(f"yield ~ variety*C(nitrogen) | {units}", oats).anova(2)
    assert table.df["variety"] == 0 and table.df["Residuals"] == 44

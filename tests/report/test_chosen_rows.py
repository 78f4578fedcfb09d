"""Sorting or choosing a table's rows keeps what it says about them, and its plot."""

import pickle

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from linmod import LinmodError, lm


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "choose",
    [
        lambda table: table.sort_values("estimate", ascending=False),
        lambda table: table.sort_index(ascending=False),
        lambda table: table.head(2),
        lambda table: table.tail(2),
        lambda table: table.nsmallest(2, "p_value"),
        lambda table: table.nlargest(2, "estimate"),
        lambda table: table.query("estimate > 0"),
        lambda table: table[table.estimate > 0],
    ],
)
def test_the_rows_are_those_of_pandas_and_the_notes_stay(wages, choose):
    table = lm("wage ~ region", wages).pairwise("region")
    chosen = choose(table)
    pd.testing.assert_frame_equal(pd.DataFrame(chosen), choose(pd.DataFrame(table)))
    assert "Tukey" in repr(chosen) and "Tukey" in repr(pickle.loads(pickle.dumps(chosen)))
    assert [label.get_text() for label in chosen.plot().axes[0].get_yticklabels()] == chosen.index.tolist()


def test_a_query_sees_the_callers_variables(wages):
    cutoff = 0.5
    table = lm("wage ~ educ + exper", wages).tidy()
    assert table.query("estimate > @cutoff").index.tolist() == table.index[table.estimate > cutoff].tolist() == ["educ"]


def test_notes_that_could_turn_false_are_dropped(wages):
    model = lm("wage ~ educ + exper", wages)
    table = model.tidy()
    for derived in (table * 2, table[["estimate"]], table.sort_values("stderr", ignore_index=True)):
        assert type(derived) is pd.DataFrame
    assert "above it" not in repr(model.anova().sort_values("sum_sq"))


def test_changing_chosen_rows_leaves_the_table(wages):
    table = lm("wage ~ educ", wages).tidy()
    first = table.head(1)
    first.iloc[0, 0] = 99.0
    assert table.iloc[0, 0] != 99.0


def test_a_plot_needs_rows(wages):
    with pytest.raises(LinmodError, match="has none"):
        lm("wage ~ educ", wages).tidy().query("p_value > 1").plot()

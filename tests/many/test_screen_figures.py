"""From many models' coefficients to the top hits and a figure."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import LinmodError, lm


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def screen():
    """Of 40 responses the first three depend on x, and the last is constant."""
    x = np.tile([0.0, 1.0], 15)
    values = np.random.default_rng(0).normal(size=(30, 40))
    values[:, :3] += np.outer(x, [9, -7, 5])
    values[:, -1] = 0
    return lm("Y ~ x", {"x": x}, env={"Y": pd.DataFrame(values).add_prefix("gene")})


def test_the_top_hits_say_that_they_are_adjusted(screen):
    for table in (screen.tidy(keep="x", adjust="fdr"), screen.test("x", adjust="fdr")):
        assert "Hochberg" in repr(table.nsmallest(3, "p_value"))


def test_the_volcano_draws_the_table(screen):
    table = screen.tidy(keep="x", adjust="holm")
    (ax,) = table.plot.volcano(0.001).axes
    others, hits = (points.get_offsets() for points in ax.collections)
    assert_close(hits, np.column_stack([table.estimate, -np.log10(table.p_value)])[:3])
    assert len(others) == 36 and "1 row" in ax.get_title() and "Holm" in ax.get_title()
    assert [text.get_text() for text in ax.texts] == ["gene0", "gene1", "gene2"]


def test_a_volcano_is_of_one_coefficient_at_a_level_that_is_a_fraction(screen):
    with pytest.raises(LinmodError, match="keep="):
        screen.tidy().plot.volcano()
    with pytest.raises(LinmodError, match="such as 0.05"):
        screen.tidy(keep="x").plot.volcano(5)


def test_each_coefficient_has_a_panel_and_each_model_a_row(wages):
    models = lm("cbind(wage, tenure) ~ educ", wages, by="sex")
    panels = models.tidy().plot().axes
    assert [label.get_text() for label in panels[0].get_yticklabels()] == [", ".join(name) for name in models]
    for ax, name in zip(panels, ["Intercept", "educ"], strict=True):
        assert_close(ax.lines[0].get_xdata(), [models[own].coef[name] for own in models])
    assert panels[0].get_xlim() != panels[1].get_xlim()

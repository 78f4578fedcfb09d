"""The worked examples in `layout.py` and `cells.py` are true, and a shared layout cannot be changed."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import lm
from linmod.linalg.regrouping import regroup
from linmod.linalg.rows import Rows


def layout_of(formula, frame):
    return lm(formula, frame)._inference.fit.sample.layout


@pytest.fixture
def two_factors():
    """The layout of `y ~ x + g + h` with 50 and 3 levels, and its rows."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3000))
    g, h = rng.integers(50, size=3000), rng.integers(3, size=3000)
    frame = pd.DataFrame({"x": x, "y": y, "g": pd.Categorical(g), "h": pd.Categorical(h)})
    return layout_of("y ~ x + g + h", frame), Rows([np.ones(3000), x, y], [g, h])


def test_the_layout_of_a_number_and_a_factor():
    layout = layout_of("y ~ x + g", pd.DataFrame({"y": [4, 9, 6, 1, 2], "x": [7, 5, 8, 3, 3], "g": list("acbab")}))
    (block,) = layout.indicator_blocks
    assert layout.plain == ((0, 0), (1, 1), (2, 4))
    assert (block.input_column, block.factors, block.targets.tolist()) == (0, (0,), [-1, 2, 3])
    assert (layout.sizes, layout.shiftable) == ((3,), (1, 2))
    rows = Rows(np.array([[1.0, 1, 1], [7, 5, 8], [4, 9, 6]]), [np.array([0, 2, 1])])
    assert layout.matrix(rows).tolist() == [[1, 7, 0, 0, 4], [1, 5, 0, 1, 9], [1, 8, 1, 0, 6]]


@pytest.mark.parametrize(("grouped", "base_columns", "height"), [((0,), 5, 50 + 4), ((0, 1), 3, 150 + 2)])
def test_a_few_condensed_rows_have_the_cross_products_of_all(two_factors, grouped, base_columns, height):
    layout, rows = two_factors
    grouping, outer = regroup(layout, grouped)
    condensed = grouping.condense(rows, np.zeros(3))
    assert (layout.width, grouping.inner.width, len(condensed)) == (54, base_columns, height)
    few, many = outer.matrix(condensed.rows), layout.matrix(rows)
    assert_close(few.T @ few, many.T @ many)


def test_cached_layouts_are_read_only(two_factors):
    layout, _ = two_factors
    grouping, outer = regroup(layout, (0,))
    for cached in (layout, grouping.inner, outer):
        with pytest.raises(ValueError, match="read-only"):
            cached.indicator_blocks[0].targets[0] = 1

"""What the figures draw, against the answers that plots.R writes."""

import itertools
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import datasets, lm

R = json.loads(Path(__file__).with_name("plots.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:There are no residual degrees")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def expand_grid(**levels):
    """Every combination, the first variable varying fastest."""
    return pd.DataFrame([row[::-1] for row in itertools.product(*reversed(levels.values()))], columns=list(levels))


def factorial():
    runs = expand_grid(**dict.fromkeys("ABCD", (-1, 1)))
    return runs.assign(y=20 + 6 * runs.A - 4 * runs.C + 3 * runs.A * runs.C + np.sin(np.arange(1, 17) ** 2))


def sizes(ax):
    return np.array(ax.collections[0].get_offsets())[:, 1]


def test_means_are_averaged_over_confounded_blocks():
    trial = expand_grid(a=(0, 1), b=(0, 1), c=(0, 1), round=(0, 1, 2))
    trial["block"] = 2 * trial["round"] + (trial.a + trial.b + trial.c) % 2
    trial["y"] = 3 * trial.a - trial.a * trial.b + trial.block + 1 + 2 * np.sin(np.arange(1, 25) ** 2)
    model = lm("y ~ C(block) + a*b*c", trial)
    (ax,) = model.plot().axes
    assert_close(
        [y for line in ax.lines if line.get_label() in ("0", "1") for y in line.get_ydata()], R["means"]["emmean"]
    )
    bars = np.vstack([bars.lines[2][0].get_segments() for bars in ax.containers])[:, :, 1]
    assert_close(bars.T, [R["means"]["lower.CL"], R["means"]["upper.CL"]])
    assert "not estimable" not in ax.get_title()
    assert "not estimable" in model.plot("a", by=["b", "c"]).axes[0].get_title()


def test_components_plus_residuals():
    model = lm("wage ~ educ + poly(exper, 2) + sex", datasets.load("wages"))
    assert_close(sizes(model.plot("exper", partial=True).axes[0])[:20], R["partial"])


def test_weighted_added_variables():
    wages = datasets.load("wages")
    model = lm("wage ~ educ + exper + sex", wages.assign(w=1 + wages.exper % 5), weights="w")
    assert_close([ax.collections[0].get_offsets()[:20] for ax in model.plot_added().axes], R["added"])


@pytest.mark.parametrize("levels", [(-1, 1), (0, 1), (150, 180), ("low", "high"), (False, True)])
@pytest.mark.parametrize("terms", ["A*B*C*D", "0 + factor(A)*B*C*D", "C(A, sum)*B*C*D"])
def test_effects_and_margins_in_any_coding(levels, terms):
    runs = factorial()
    for name in "ABCD":
        runs[name] = runs[name].map(dict(zip((-1, 1), levels)))
    (ax,) = lm(f"y ~ {terms}", runs).plot_effects().axes
    assert_close(sizes(ax), np.sort(np.abs(R["effects"])))
    assert_close([line.get_ydata()[0] for line in ax.lines[:2]], R["margins"])
    a = terms.removeprefix("0 + ").partition("*")[0]
    assert [text.get_text() for text in ax.texts] == [name.replace("A", a) for name in R["active"]]


def test_effects_with_a_run_lost():
    (ax,) = lm("y ~ (A + B + C + D)^2", factorial()[1:]).plot_effects().axes
    assert_close(sizes(ax), np.sort(np.abs(R["effects_without_a_run"])))
    assert "correlated" in ax.get_title()


def test_centre_points_and_blocks_leave_the_effects_alone():
    runs = factorial()
    centres = pd.DataFrame({**dict.fromkeys("ABCD", 0), "y": [30, 31, 35]})
    (ax,) = lm("y ~ A*B*C*D + I(A^2)", pd.concat([runs, centres])).plot_effects().axes
    assert_close(sizes(ax), np.sort(np.abs(R["effects"])))
    (ax,) = lm("y ~ A*B*C*D | day", runs.assign(day=runs.A * runs.B * runs.C * runs.D)).plot_effects().axes
    assert_close(sizes(ax), np.sort(np.abs(R["effects"][:-1])))
    assert "A:B:C:D" in ax.get_title()


def test_a_half_fraction_has_the_sums_of_aliased_effects():
    half = factorial().query("A*B*C*D == 1")
    expected = [abs(2 * (half.y * half.eval(term)).mean()) for term in ("A", "B", "C", "D", "A*B", "A*C", "B*C")]
    (ax,) = lm("y ~ A*B*C*D", half.astype(dict.fromkeys("ABCD", "category"))).plot_effects().axes
    assert_close(sizes(ax), np.sort(expected))

"""What goes on a plot's axes, in which order and under which name, with data as people record it."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import compare, datasets, lm
from linmod.display.level_order import reading_order

VISITS = ["Baseline", "Week 4", "Week 8", "Week 12"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def layout(**factors):
    data = pd.DataFrame(itertools.product(*factors.values()), columns=list(factors))
    return data.assign(y=np.sin(np.arange(len(data))), age=np.cos(np.arange(len(data))))


def ticks_of(figure):
    return [label.get_text() for label in figure.axes[0].get_xticklabels()]


@pytest.mark.parametrize(
    "labels", [VISITS, ["Day -14", "Day -7", "Day 0"], ["P-2", "P-10"], ["0.25 mg", "0.5 mg", "2 mg", "10 mg"]]
)
def test_numbers_in_labels_are_read_by_value(labels):
    by_code_point = sorted(labels)
    assert [by_code_point[place] for place in reading_order(by_code_point)] == labels


def test_week_12_is_drawn_after_week_8():
    data = layout(visit=VISITS, subject=range(3))
    model = lm("y ~ visit", data)
    for figure in (model.plot(), model.means("visit").plot()):
        assert ticks_of(figure) == VISITS
        places, means = figure.axes[0].lines[0].get_data()
        assert_close(np.asarray(means)[np.argsort(places)], data.groupby("visit").y.mean()[VISITS])
    points = model.plot().axes[0].collections[0].get_offsets()
    assert_close(np.sort(points[points[:, 0].round() == 3, 1]), np.sort(data.y[data.visit == "Week 12"]))


def test_an_order_that_was_declared_stays():
    data = layout(visit=VISITS, subject=range(3))
    data["visit"] = pd.Categorical(data.visit, VISITS[::-1])
    assert ticks_of(lm("y ~ visit", data).plot()) == VISITS[::-1]


@pytest.mark.parametrize(
    ("treatment", "blocks"),
    [("t", ["I", "II", "III", "IV"]), ("t", ["B1", "B2", "B3", "B4"]), ("t", ["Rep 1", "Rep 2"]), ("variety", "wxyz")],
)
def test_blocks_that_are_written_last_stay_off_the_axis(treatment, blocks):
    data = layout(**{treatment: "abc", "strip": blocks})
    assert lm(f"y ~ {treatment} + strip", data).plot().axes[0].get_xlabel() == treatment


@pytest.mark.parametrize(
    ("terms", "across"), [("arm*visit + age", "visit"), ("age + arm*visit", "age"), ("arm*visit + arm*age", "age")]
)
def test_a_covariate_after_crossed_factors_is_only_adjusted_for(terms, across):
    data = layout(arm="ab", visit=VISITS, subject=range(3))
    assert lm(f"y ~ {terms}", data).plot().axes[0].get_xlabel() == across


def test_axes_name_a_column_without_backticks():
    model = lm("`Yield (t/ha)` ~ t", layout(t="abc", plot=range(3)).rename(columns={"y": "Yield (t/ha)"}))
    assert model.plot().axes[0].get_ylabel() == "Yield (t/ha)"
    assert model.means("t").plot().axes[0].get_title() == "Marginal means of Yield (t/ha)"


def test_a_long_event_time_fits_the_figure():
    since = "C(ifelse(is.na(law_year), -1, pmax(-4, pmin(4, floor((12*year - 12*law_year + 0.5)/12) + 0*poverty))))"
    figure = lm(f"homicide ~ {since} | state + year", datasets.load("castle")).plot_coefficients()
    figure.draw_without_rendering()
    box = figure.axes[0].xaxis.label.get_window_extent()
    assert figure.bbox.x0 <= box.x0 and box.x1 <= figure.bbox.x1


def test_an_indicator_is_labelled_without_its_level(wages):
    text = compare(lm("wage ~ I(educ > 12)", wages), labels={"educ": "College"}).to_text()
    assert "College " in text and "True" not in text


def test_a_summary_says_why_it_has_no_overall_test(wages):
    text = " ".join(lm("wage ~ educ + exper + tenure", wages, cluster="sex").summary().to_text().split())
    assert "is undefined: this covariance cannot test them all at once" in text


def test_a_group_whose_line_cannot_be_estimated_gets_no_smooth():
    teeth = datasets.load("teeth").query("not (supplement == 'VC' and dose == 2)")
    model = lm("length ~ x + supplement*C(dose)", teeth.assign(x=np.cos(np.arange(len(teeth)))))
    lines = model.plot("x", by="supplement", partial=True).axes[0].lines
    assert any(np.isfinite(line.get_ydata()).all() for line in lines)

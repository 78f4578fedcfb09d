"""An event study from the formula to the paper, against the same regression on dummies made by hand."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import FormulaError, compare, datasets, lm, load
from linmod.fit.aliasing import factorise_design, reference_columns
from linmod.linalg.triangle import Triangle

TIMES = [-10, -3, -2, 0, 1, 4]
"""The estimated event times. They are unevenly spaced, and as text they would sort in another order."""
EFFECTS = "C(unit) + C(year)"
FORMS = [
    "treated:C(rel, ref=-1)",
    "is_treated:C(rel, ref=-1)",
    "C(rel, ref=-1):is_treated",
    "C(event, ref=-1)",
    "is_treated:C(event, ref=-1)",
    "C(ifelse(is.na(law), -1, year - law), ref=-1)",
]
"""Ways of writing one event study."""


def variable_of(form):
    return next(name for name in ("rel", "event", "law") if name in form)


def event_panel():
    years = [2010 + time for time in sorted([*TIMES, -1])]
    frame = pd.DataFrame([(unit, year) for unit in range(12) for year in years], columns=["unit", "year"])
    rng = np.random.default_rng(0)
    is_treated, rel = frame.unit % 3 > 0, frame.year - 2010
    return frame.assign(
        is_treated=is_treated,
        treated=is_treated.astype(int),
        group=np.array(["none", "_low", "$high$"])[frame.unit % 3],
        rel=rel,
        event=rel.where(is_treated, -1),
        law=np.where(is_treated, 2010, np.nan),
        x=rng.normal(size=len(frame)),
        y=rel + 2 * is_treated * (rel >= 0) + rng.normal(size=len(frame)),
    )


def dummy(time):
    return f"at_{time}".replace("-", "m")


def by_hand(frame, **options):
    dummies = {dummy(time): frame.treated * (frame.rel == time) for time in TIMES}
    return lm(f"y ~ {' + '.join(dummies)} + {EFFECTS}", frame.assign(**dummies), **options)


DUMMIES = [dummy(time) for time in TIMES]


@pytest.fixture
def panel():
    yield event_panel()
    plt.close("all")


def drawn(figure):
    """The estimates by series, the hollow points, and the intervals."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    (axes,) = figure.axes
    points = [line for line in axes.lines if line.get_marker() != "None"]
    hollow = [line.get_xydata()[0].tolist() for line in points if line.get_markerfacecolor() == "white"]
    filled = [line.get_xydata() for line in points if line.get_markerfacecolor() != "white"]
    return filled, hollow, [np.array(bars.get_segments()) for bars in axes.collections]


@pytest.mark.parametrize("form", FORMS)
def test_the_reference_is_no_collinearity_problem(panel, form):
    model = lm(f"y ~ {form} + {EFFECTS}", panel)
    assert_close(model.tidy(keep=variable_of(form)).dropna(), by_hand(panel).tidy().loc[DUMMIES])
    for text in (str(model.summary()), str(model.summary(style="eviews")), repr(model), str(compare(model))):
        assert "aliased" not in text.lower() and "explained" not in text
        assert ("reference" in text) == (":" in form)
    assert ("The reference" in str(model.tidy())) == (":" in form)


def test_the_reference_goes_when_the_effects_are_projected_out(panel):
    design = lm("y ~ 0 + treated:C(rel, ref=-1)", panel)._inference.fit.design
    events = [panel.treated * (panel.rel == time) for time in [-1, *TIMES]]
    columns = np.column_stack([*events, np.ones(len(panel)), panel.y])
    effects = np.column_stack([pd.get_dummies(panel.unit), pd.get_dummies(panel.year)]).astype(float)
    within = columns - effects @ np.linalg.lstsq(effects, columns, rcond=None)[0]
    within[:, -2] = 1
    qr = factorise_design(design, Triangle(np.linalg.qr(within, mode="r"), np.zeros(within.shape[1])))
    assert qr.aliased.tolist() == [0] and reference_columns(design, qr) == {0}


def test_other_collinearity_is_still_reported(panel):
    staggered = panel.query("year.between(2007, 2011)").assign(rel=lambda d: d.year - 2009 - d.unit % 2, treated=1)
    model = lm(f"y ~ treated:C(rel, ref=-1) + {EFFECTS}", staggered)
    lines = [
        line.split()[-1] for line in model.summary(keep="rel").to_text().splitlines() if line.startswith("treated")
    ]
    assert lines.count("reference") == 1 and "Aliased (a combination" in str(model.summary())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("hypothesis", "times"),
    [
        ("{}", TIMES),
        ("{}[-3:0]", [-3, -2, 0]),
        ("{}[:-2]", [-10, -3, -2]),
        ("{}[0.5:] = 0", [1, 4]),
        ("{} < -2", [-10, -3]),
        ("{} <= -1", [-10, -3, -2]),
        ("{} > 0", [1, 4]),
        ("{} >= 0", [0, 1, 4]),
    ],
)
def test_a_range_is_its_coefficients(panel, form, hypothesis, times):
    result = lm(f"y ~ {form} + {EFFECTS}", panel, cluster="unit").test(hypothesis.format(variable_of(form)))
    expected = by_hand(panel, cluster="unit").test([f"{dummy(time)} = 0" for time in times])
    assert_close([result.statistic, *result.df], [expected.statistic, *expected.df])
    assert hypothesis == "{}" or result.null.endswith(f"levels {', '.join(map(str, times))}")


def test_a_range_joins_other_restrictions_and_survives_saving(panel, tmp_path):
    lm("y ~ treated:C(rel, ref=-1) + C(unit, sum) + C(year)", panel).save(tmp_path / "model.json")
    model, expected = load(tmp_path / "model.json"), by_hand(panel)
    joint = model.test("rel < -2", "rel[-3:-2]", "treated:C(rel, ref=-1)[0] = 2")
    assert_close(joint.statistic, expected.test("at_m10", "at_m3", "at_m2", "at_0 = 2").statistic)
    assert_close(model.test("rel[4:]", alternative="greater").statistic, expected.t_values["at_4"])


def test_a_range_in_several_terms_needs_the_term(panel):
    model = lm(f"y ~ treated:C(year, ref=2009) + {EFFECTS}", panel)
    with pytest.raises(FormulaError, match="several terms"):
        model.test("year < 2009")
    expected = by_hand(panel).test("at_m10", "at_m3", "at_m2").statistic
    for text in ("treated:year < 2009", "year:treated[:2008]", "treated:C(year, ref=2009)[2000:2008]"):
        assert_close(model.test(text).statistic, expected)


@pytest.mark.parametrize("storage", ["dates", "text", "periods", "zoned"])
def test_dates_go_by_value(panel, storage):
    days = pd.to_datetime(panel.year.astype(str) + "-03-01")
    when = {
        "dates": days,
        "text": days.dt.strftime("%Y-%m-%d"),
        "periods": days.dt.to_period("M"),
        "zoned": days.dt.tz_localize("Asia/Tokyo"),
    }[storage]
    reference = {"periods": "2009-03", "zoned": "2009-03-01 00:00:00+09:00"}.get(storage, "2009-03-01")
    model = lm(f"y ~ treated:C(when, ref='{reference}') + {EFFECTS}", panel.assign(when=when))
    expected = by_hand(panel).test("at_m10", "at_m3", "at_m2").statistic
    for text in ("when <= 2008", "when < '2009-01-01'", "when[2000-03:2008-03-01]"):
        assert_close(model.test(text).statistic, expected)
    (points,), hollow, _ = drawn(model.plot_coefficients(keep="when"))
    since_1970 = [(pd.Timestamp(2010 + time, 3, 1) - pd.Timestamp(0)).days for time in [*TIMES, -1]]
    assert [*points[:, 0], hollow[0][0]] == since_1970


def test_other_levels_go_by_their_order(panel):
    names = dict(zip(sorted([*TIMES, -1]), ["long ago", "earlier", "before", "base", "at", "after", "late"]))
    panel["phase"] = pd.Categorical(panel.rel.map(names), list(names.values()))
    model, expected = lm(f"y ~ treated:C(phase, ref='base') + {EFFECTS}", panel), by_hand(panel)
    assert_close(model.test("phase < 'base'").statistic, expected.test("at_m10", "at_m3", "at_m2").statistic)
    assert_close(model.test("phase[before:after]").statistic, expected.test("at_m2", "at_0", "at_1").statistic)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("x > 0", "alternative="),
        ("treated > 0", "alternative="),
        ("rel[5:9]", "no estimated coefficient in this range. It has them at levels -10, -3"),
        ("rel[-1:-1]", "no estimated coefficient"),
        ("rel < soon", "Write a number"),
        ("rell[:-2]", "Did you mean 'rel'"),
        ("rell < -1", "Did you mean 'rel'"),
        ("rell", "Did you mean 'rel'"),
        ("unit < 5", "contrasts among levels"),
    ],
)
def test_bad_ranges(panel, hypothesis, message):
    model = lm("y ~ x + cut(x, 2) + treated:C(rel, ref=-1) + C(unit, sum) + C(year)", panel)
    with pytest.raises(FormulaError, match=message):
        model.test(hypothesis)


@pytest.mark.parametrize("form", FORMS)
def test_time_runs_across(panel, form):
    figure = lm(f"y ~ {form} + {EFFECTS}", panel).plot_coefficients(0.9, keep=variable_of(form))
    (points,), hollow, (bars,) = drawn(figure)
    expected = by_hand(panel).tidy(0.9).loc[DUMMIES]
    assert_close(points, np.column_stack([TIMES, expected.estimate]))
    assert_close(bars[:, :, 1], expected[["lower", "upper"]])
    assert hollow == [[-1, 0]] and figure.axes[0].get_legend() is None


def test_ticks_are_whole_years(panel):
    (axes,) = lm("y ~ C(year)", panel.query("year.between(2009, 2011)")).plot_coefficients().axes
    drawn(axes.figure)
    assert {"2009", "2010", "2011"} <= {label.get_text() for label in axes.get_xticklabels()}
    assert not (axes.get_xticks() % 1).any() and axes.get_xlabel() == "year"


def test_a_level_with_a_coefficient_is_not_drawn_at_zero(panel):
    (points,), hollow, _ = drawn(lm("y ~ 0 + C(rel, ref=-1)", panel).plot_coefficients())
    assert_close(points, panel.groupby("rel").y.mean().reset_index())
    assert not hollow


def test_an_aliased_level_is_named_and_not_drawn(panel):
    model = lm(f"y ~ treated:C(rel, ref=-1) + {EFFECTS}", panel.assign(rel=panel.rel.where(panel.is_treated, -1000)))
    figure = model.plot_coefficients(keep="rel")
    assert drawn(figure)[0][0][:, 0].tolist() == TIMES and figure.axes[0].get_xlabel().endswith("not drawn: -1000")


def test_several_series_have_a_legend(panel):
    figure = lm(f"y ~ C(group, ref='none'):C(rel, ref=-1) + {EFFECTS}", panel).plot_coefficients(keep="rel")
    series, hollow, _ = drawn(figure)
    labels = [text.get_text() for text in figure.axes[0].get_legend().texts]
    assert len(hollow) == 2 and r"\$high\$" in labels[0] and "_low" in labels[1]
    for points, other in zip(series, ["_low", "$high$"]):
        assert_close(points[:, 1], by_hand(panel[panel.group != other]).coef[DUMMIES])


def test_other_selections_are_listed(panel):
    model = lm(f"y ~ x + treated:C(rel, ref=-1) + {EFFECTS}", panel)
    names = [label.get_text() for label in model.plot_coefficients(keep=["rel", "x"]).axes[0].get_yticklabels()]
    assert names == [*(f"treated:C(rel, ref=-1)[{time}]" for time in TIMES), "x"]


def test_the_castle_laws():
    castle = datasets.load("castle")
    assert castle.groupby("state").year.agg(list).tolist() == [list(range(2000, 2011))] * 50
    assert castle.groupby("state").law_year.first().count() == 21
    event = "C(ifelse(is.na(law_year), -1, year - law_year), ref=-1)"
    model = lm(f"log(homicide) ~ {event} + C(state) + C(year)", castle, cluster="state")
    leads = [f"{event}[T.{time}]" for time in range(-9, -1)]
    assert list(model.tidy(keep="law_year").index[:8]) == leads
    assert_close(model.test("law_year < -1").statistic, model.test(leads).statistic)
    assert str(model.summary(keep="law_year")).count(leads[0]) == 1, "long names split the table in two"

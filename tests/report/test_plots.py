import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, sample_frame

from linmod import LinmodError, diagnostics, lm


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def lines_of(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return {line.get_label(): line.get_xydata() for line in figure.axes[0].lines if len(line.get_xydata())}


def test_a_line_with_its_band(frame):
    model = lm("y ~ x", frame)
    figure = model.plot(interval="prediction")
    (x, y), (points, band, _) = lines_of(figure)["Fit"].T, figure.axes[0].collections
    predicted = model.predict({"x": x}, interval="prediction")
    assert_close(y, predicted["fit"])
    assert_close(points.get_offsets(), frame[["x", "y"]])
    assert_close(band.get_paths()[0].vertices[:, 1].max(), predicted["upper"].max())
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("x", "y")


@pytest.mark.parametrize("terms", ["g + x + z", "h + g*x + z", "g*ns(x, 3) + z"])
def test_a_line_for_each_level_with_the_rest_at_stated_values(frame, terms):
    model, commonest = lm(f"y ~ {terms}", frame), frame.h.mode()[0]
    figure = model.plot()
    for level in ("north", "south", "west"):
        x, y = lines_of(figure)[level].T
        assert_close(y, model.predict({"x": x, "g": level, "z": frame.z.mean(), "h": commonest}))
    assert f"z = {frame.z.mean():.4g}" in figure.axes[0].get_title()


def test_two_factors_give_an_interaction_plot(frame):
    figure = lm("y ~ h*g", frame).plot()
    for level, means in frame.pivot_table("y", "h", "g").iterrows():
        assert_close(lines_of(figure)[level][:, 1], means)
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["north", "south", "west"]
    assert len(figure.axes[0].containers) == 2


def test_the_axis_suits_the_variable(frame):
    assert lm("y ~ log(x)", frame).plot().axes[0].get_xscale() == "log"
    (ax,) = lm("y ~ firm + d*h", frame.assign(d=frame.k % 2)).plot().axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]


def test_a_surface(frame):
    (ax,) = lm("y ~ x*z", frame).plot(["x", "z"]).axes
    assert (ax.name, ax.get_ylabel(), ax.get_zlabel()) == ("3d", "z", "y")


def test_diagnostic_panels_label_the_extreme_rows_of_a_large_fit():
    frame = sample_frame(300_000)
    frame.loc[277_777, "y"] += 30
    model = lm("y ~ x", frame)
    figure = model.plot_diagnostics()
    assert ["277777" in [text.get_text() for text in ax.texts] for ax in figure.axes] == [True] * 4
    quantiles = figure.axes[1].collections[0].get_offsets()
    assert len(quantiles) < 5000 and quantiles[:, 0].max() == pytest.approx(stats.norm.isf(0.5 / 300_000))
    assert (
        figure.axes[3].get_ylim()[1] > 29 / model.sigma
        and len(model.plot().axes[0].collections[0].get_offsets()) < 5000
    )


def test_coefficients_on_the_users_axes(frame):
    model, (figure, ax) = lm("y ~ x + g", frame, vcov="HC1"), plt.subplots()
    assert model.plot_coefficients(ax=ax) is figure
    assert_close(np.array(ax.collections[0].get_segments())[:, :, 0], model.confint()[1:])


def test_the_rejection_region(frame):
    model = lm("y ~ x + k", frame[:40])
    (ax,) = model.test("k").plot().axes
    assert ax.collections[0].get_paths()[0].vertices[:, 0].min() == pytest.approx(stats.f.isf(0.05, 1, 37), abs=0.05)
    assert len(diagnostics.durbin_watson(model).plot().axes[0].collections[0].get_paths()) == 2
    assert any("off the scale" in label for label in lines_of(model.f_test.plot()))


def test_names_stay_text(frame):
    data = frame.assign(**{"$x_{$": frame.x, "h": frame.h.map({"no": "_no", "yes": r"$\yes$"})})
    model = lm("y ~ `$x_{$`*h", data)
    for figure in (model.plot_coefficients(), model.plot_diagnostics(), model.test("`$x_{$`").plot(), model.plot()):
        lines_of(figure)
    assert [text.get_text().strip() for text in figure.axes[0].get_legend().texts][:2] == [r"\$\yes\$", "_no"]


@pytest.mark.parametrize("options", [{"x": "k"}, {"x": ["x", "g"]}, {"interval": "band"}, {"x": "x", "by": "x"}])
def test_bad_requests(frame, options):
    with pytest.raises(LinmodError):
        lm("y ~ x + g", frame).plot(**options)


def test_dates_are_drawn_as_dates(frame):
    frame["day"] = pd.date_range("2015-01-01", periods=len(frame), freq="MS")
    figure = lm("y ~ day", frame).plot()
    figure.canvas.draw()
    (ax,) = figure.axes
    assert {"2016", "2020"} <= {label.get_text() for label in ax.get_xticklabels()}
    assert list(ax.lines[0].get_xdata()[[0, -1]]) == list(frame.day.to_numpy()[[0, -1]])


def test_control_characters_make_valid_svg(frame):
    model = lm("y ~ x*g", frame.assign(g=frame.g.replace("west", "we\x01st\x0b!")).set_axis(["r\x02"] * len(frame)))
    for figure in (model.plot(), model.plot("g"), model.plot_coefficients(), model.plot_diagnostics()):
        figure.savefig(svg := io.BytesIO(), format="svg")
        assert ElementTree.fromstring(svg.getvalue()).tag.endswith("svg")

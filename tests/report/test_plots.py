import io
import itertools
from xml.etree import ElementTree

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, sample_frame

import linmod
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
def test_a_line_for_each_level_with_the_rest_averaged_or_held(frame, terms):
    model = lm(f"y ~ {terms}", frame)
    figure = model.plot()
    for level in ("north", "south", "west"):
        x, y = lines_of(figure)[level].T
        each = [model.predict({"x": x, "g": level, "z": frame.z.mean(), "h": h}) for h in ("no", "yes")]
        assert_close(y, np.mean(each, axis=0))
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


def points_of(ax, group=0):
    dots = [own for own in ax.collections if type(own).__name__ == "PathCollection"]
    return np.array(dots[group].get_offsets())


def ticks_of(ax):
    ax.figure.canvas.draw()
    low, high = ax.get_xlim()
    return [label.get_text() for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]


def latin_square(names=("p", "q", "t")):
    first, second = np.indices((5, 5)).reshape(2, -1)
    codes = dict(zip(names, (first, second, (first + second) % 5)))
    square = pd.DataFrame({name: np.array(list("abcde"))[own] for name, own in codes.items()})
    return square.assign(y=3 * first + second**2 + np.sin(np.arange(25) ** 2))


@pytest.mark.parametrize(
    ("names", "terms"),
    [
        ("pqt", "p + q + t"),
        ("pqt", "p + t"),
        (["rowpos", "Col", "t"], "t + rowpos + Col"),
        (["bloque", "q", "t"], "t + bloque"),
        ("Bqt", "t + B"),
        (["Loc", "q", "t"], "t + Loc"),
    ],
)
def test_the_default_shows_the_treatment_and_not_the_blocks(names, terms):
    square = latin_square(names)
    figure = lm(f"y ~ {terms}", square).plot()
    assert figure.axes[0].get_xlabel() == "t"
    assert_close(lines_of(figure)["Fit"][:, 1], square.groupby("t").y.mean())


def test_points_lose_their_block_effects():
    square = latin_square()
    (ax,) = lm("y ~ p + t", square).plot().axes
    assert_close(points_of(ax)[:, 1], square.y - square.groupby("p").y.transform("mean") + square.y.mean())
    assert "adjusted" in ax.get_title() and "averaged equally over p" in ax.get_title()


@pytest.mark.parametrize("terms", ["log(x) + z + g", "x*g + z*h", "x*z + offset(k)", "cut(x, 3) + g"])
def test_each_point_is_its_residual_away_from_the_line(frame, terms):
    model = lm(f"y ~ {terms}", frame)
    held = frame.assign(z=frame.z.mean(), k=frame.k.mean())
    cells = itertools.product(frame.g.unique(), frame.h.unique())
    line = np.mean([model.predict(held.assign(g=g, h=h)) for g, h in cells], axis=0)
    assert_close(points_of(model.plot("x", by=[]).axes[0])[:, 1], line + model.residuals)


def test_points_are_raw_when_every_variable_is_drawn(frame):
    (ax,) = lm("y ~ poly(x, 2)*h", frame).plot().axes
    assert (points_of(ax, 1) == frame.query("h == 'yes'")[["x", "y"]].to_numpy()).all()
    assert "adjusted" not in ax.get_title()


def test_an_empty_cell_is_named(frame):
    model = lm("y ~ g*h", frame.query("g != 'west' or h != 'no'"))
    assert "not estimable (empty cells or aliased terms): west (no)" in model.plot().axes[0].get_title()
    figure = model.plot("g", by=[])
    assert figure.axes[0].get_title().endswith(": west")
    assert np.isnan(lines_of(figure)["Fit"][:, 1]).tolist() == [False, False, True]


def test_a_nested_factor_brings_its_parent(frame):
    frame["unit"] = np.array(list("pqr"))[np.where(frame.g == "west", frame.k % 3, frame.k % 2)]
    figure = lm("y ~ g/unit", frame).plot("unit", by=[])
    for level, means in frame.pivot_table("y", "g", "unit").iterrows():
        np.testing.assert_allclose(lines_of(figure)[level][:, 1], means)
    assert "not estimable" not in figure.axes[0].get_title()


def test_a_lagged_response_is_held_and_so_are_the_factors(frame):
    model = lm("y ~ x + lag(y) + g", frame, time="row()")
    figure = model.plot("x", by=[])
    assert_close(np.polyfit(*lines_of(figure)["Fit"].T, 1)[0], model.coef["x"])
    assert "g = " in figure.axes[0].get_title()


@pytest.mark.parametrize("vcov", ["HC2", "HC3", "CR2", "CR3"])
def test_absorbed_effects_without_a_standard_error_get_no_band(frame, vcov):
    (ax,) = lm("y ~ x | firm", frame, vcov=vcov, cluster="firm" if "CR" in vcov else None).plot().axes
    assert len(ax.collections) == 1 and f"no {vcov} standard error" in ax.get_title()


def test_the_band_uses_the_models_covariance(frame):
    model = lm("y ~ x + g", frame, cluster="firm", vcov="CR2")
    band = model.plot("x", by=[]).axes[0].collections[1].get_paths()[0].vertices[:, 1]
    ends = model.means("x", at={"x": [frame.x.min(), frame.x.max()]})
    assert_close([band.min(), band.max()], [ends.lower.min(), ends.upper.max()])


def test_the_smooth_follows_a_line_exactly_and_shows_a_bend(frame):
    x, smooth = lines_of(lm("y ~ x + z", frame.assign(y=2 * frame.x + frame.z)).plot("x", partial=True))["Smooth"].T
    assert_close(smooth, 2 * (x - frame.x.mean()))
    _, smooth = lines_of(lm("y ~ x + z", frame.assign(y=(frame.x - 5) ** 2)).plot("x", partial=True))["Smooth"].T
    assert min(smooth[0], smooth[-1]) > smooth[20] + 10


def test_contours_lie_at_their_levels(frame):
    model = lm("y ~ x*z", frame)
    (ax,) = model.plot(["x", "z"], contour=True).axes
    lines = next(own for own in ax.collections if hasattr(own, "levels") and not own.filled)
    drawn = [(level, path.vertices) for level, path in zip(lines.levels, lines.get_paths()) if len(path.vertices)]
    assert len(drawn) > 4
    for level, vertices in drawn:
        assert np.abs(model.predict(pd.DataFrame(vertices, columns=["x", "z"])) - level).max() < 0.01


@pytest.mark.parametrize("formula", ["y ~ x*h + z", "y ~ 0 + x + g", "y ~ x + I(2*x) + z", "y ~ x + g | firm"])
@pytest.mark.parametrize("weight_type", ["precision", "frequency", "sampling"])
def test_added_variable_slopes_are_the_coefficients(frame, formula, weight_type):
    frame["w"] = 1 + frame.k % 4
    model = lm(formula, frame, weights="w", weight_type=weight_type)
    slopes = []
    for ax in model.plot_added().axes:
        x, y = points_of(ax).T
        slopes.append((frame.w * x) @ y / ((frame.w * x) @ x))
    assert_close(slopes, model.coef.dropna().drop("Intercept", errors="ignore"))


def test_added_variables_of_large_dask_data_keep_the_outlier():
    frame = sample_frame(30_000)
    frame.loc[17_777, "y"] += 30
    (ax,) = lm("y ~ x + z", dd.from_pandas(frame, npartitions=3)).plot_added("z").axes
    assert len(points_of(ax)) < 5000 and ax.texts[0].get_text() == "17777"


def test_a_streamed_design_gives_the_same_figures(tmp_path):
    runs = pd.DataFrame(list(itertools.product(["lo", "hi"], [0, 1], [-1, 1])) * 3, columns=list("abc"))
    runs["y"] = np.sin(np.arange(24) ** 2)
    runs.to_csv(tmp_path / "runs.csv", index=False)
    models = [lm("y ~ a*b*c", data) for data in (runs, linmod.scan(tmp_path / "runs.csv", batch_rows=5))]
    for name in ("plot", "plot_added", "plot_effects", "plot_diagnostics"):
        assert_close(*(points_of(getattr(model, name)().axes[-1]) for model in models))


def test_ticks_are_plain_numbers(frame):
    frame["dose"] = 0.5 * 2.0 ** (frame.k % 3)
    assert ticks_of(lm("y ~ C(dose)", frame).plot().axes[0]) == ["0.5", "1", "2"]
    frame["income"] = np.geomspace(400, 6000, len(frame))
    assert ticks_of(lm("y ~ log(income)", frame).plot().axes[0]) == ["500", "1000", "2000", "5000"]


def test_labels_of_tied_rows_do_not_overprint(frame):
    frame.loc[[10, 11, 12], ["x", "y"]] = 12, 40
    model = lm("y ~ x", frame)
    for figure in (model.plot_diagnostics(), model.plot_added()):
        figure.canvas.draw()
        for ax in figure.axes:
            boxes = [text.get_window_extent() for text in ax.texts]
            assert len(boxes) > 1 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_balanced_design_shows_residuals_by_level():
    square = latin_square()
    model = lm("y ~ t + p", square)
    ax = model.plot_diagnostics().axes[3]
    x, y = points_of(ax).T
    assert ticks_of(ax) == list("abcde") and len(set(x)) == 25
    assert [ticks_of(ax)[round(place)] for place in x] == square.t.tolist()
    assert_close(y, model.residuals / (model.sigma * np.sqrt(1 - 9 / 25)))
    assert lm("y ~ t + p", square[1:]).plot_diagnostics().axes[3].get_xlabel() == "Leverage"


@pytest.mark.parametrize(
    ("formula", "options", "draw", "message"),
    [
        ("y ~ x + g", {}, lambda model: model.plot(["x", "g"], contour=True), "two numeric"),
        ("y ~ x + z", {}, lambda model: model.plot(["x", "z"], partial=True), "one variable"),
        ("y ~ x + z", {}, lambda model: model.plot(partial=True, contour=True), "Choose one"),
        ("y ~ 1", {}, lambda model: model.plot_added(), "no estimated slope"),
        ("y ~ firm*g", {}, lambda model: model.plot_added(), "keep="),
        ("y ~ g*h", {}, lambda model: model.plot_effects(), "more than two"),
        ("y ~ h", {}, lambda model: model.plot_effects(), "at least 3"),
        ("y ~ h/I(x > 5)", {}, lambda model: model.plot_effects(), "Cross the factors"),
        ("y ~ h", {}, lambda model: model.plot_effects(5), "between 0 and 1"),
        ("y ~ h*I(x > 5)", {"vcov": "HC1"}, lambda model: model.plot_effects(), "classical"),
    ],
)
def test_refusals_give_a_remedy(frame, formula, options, draw, message):
    with pytest.raises(LinmodError, match=message):
        draw(lm(formula, frame, **options))


def test_the_leverage_legend_covers_no_point(frame):
    figure = lm("y ~ x + z", frame).plot_diagnostics()
    figure.canvas.draw()
    panel = figure.axes[3]
    legend = panel.get_legend().get_window_extent()
    assert not legend.overlaps(panel.get_window_extent())
    assert legend.y0 >= 0 and legend.x1 <= figure.bbox.x1

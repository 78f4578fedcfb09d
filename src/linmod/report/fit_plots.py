"""Drawing the data with the fitted lines, cell means or surface."""

import math
import textwrap
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Column, Dates, Durations
from linmod.data.columns.labels import Labels
from linmod.display.canvas import COLOURS, DASHES, MARKERS, axes_or_new, literal, new_figure, show_dates
from linmod.display.numbers import percent
from linmod.errors import LinmodError, check_choice
from linmod.expression.values import floats
from linmod.inference.distributions import check_level
from linmod.inference.effects.settings import At, Names, describe_setting
from linmod.inference.inference import Inference
from linmod.report.scene import Scene, set_scene
from linmod.report.thinning import MOST_POINTS, point_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LINES = 24
_MOST_TICKS = 40
"""Beyond these, lines cannot be told apart, and the labels of levels overlap."""
_MOST_LEVEL_CHARACTERS = 60
"""Labels of this total length no longer fit side by side, and are turned upright."""
_LINES_PER_LEGEND_COLUMN = 16
_TITLE_WIDTH = 75
_DODGE = 0.4
_JITTER = 0.12
"""How far groups are set apart, and points scattered, around a level. Levels are 1 apart, so they stay distinct."""
_GREY = "#666666"
_INTERVALS = {
    None: [],
    "confidence": ["confidence"],
    "prediction": ["prediction"],
    "both": ["confidence", "prediction"],
}
_BAND_ALPHA = {"confidence": 0.25, "prediction": 0.1}
_BAR_WIDTH = {"confidence": 2.0, "prediction": 0.8}


def plot_fit(
    inference: Inference, x: Names, by: Names, interval: str | None, at: At, level: float, ax: "Axes | None"
) -> "Figure":
    check_choice("interval", interval, _INTERVALS)
    check_level(level)
    kinds = _INTERVALS[interval]
    row_filter = inference.fit.sample.row_filter
    if "prediction" in kinds and row_filter.weights is not None and row_filter.weight_type == "precision":
        raise LinmodError("A weighted fit has no one prediction band. Use interval='confidence', or predict(weights=).")
    scene = set_scene(inference, x, by, at, bool(kinds))
    if len(scene.group_labels()) > _MOST_LINES:
        remedy = f"Choose some levels with at={{{scene.groups[0]!r}: [...]}}."
        raise LinmodError(f"by= gives over {_MOST_LINES} lines. {remedy}")
    if len(scene.across) == 2:
        axes = ax or new_figure().add_subplot(projection="3d")
        _draw_surface(scene, axes)
    else:
        axes = axes_or_new(ax)
        draw = _draw_means if isinstance(scene.settings[scene.across[0]], Labels) else _draw_lines
        draw(scene, kinds, level, axes)
    _label_axes(scene, axes)
    legend_columns = 1 + len(axes.lines) // _LINES_PER_LEGEND_COLUMN
    axes.legend(title=literal(", ".join(scene.groups)) or None, fontsize="small", ncols=legend_columns)
    axes.set_title(literal(_title(scene)), fontsize="medium")
    return cast("Figure", axes.figure)


def _label_axes(scene: Scene, ax: "Axes") -> None:
    labels = [f"{name} (days)" if isinstance(scene.settings[name], Durations) else name for name in scene.across]
    labels.append(scene.inference.fit.design.formula.response.text)
    ax.set(**{axis: literal(label) for axis, label in zip(("xlabel", "ylabel", "zlabel"), labels)})
    for name, axis in zip(scene.across, (ax.xaxis, ax.yaxis)):
        setting = scene.settings[name]
        if isinstance(setting, Dates):
            show_dates(axis, setting.zone)


def _title(scene: Scene) -> str:
    fit = scene.inference.fit
    lines = [fit.design.formula.text]
    if held := scene.held():
        lines.append(f"at {held}")
    if scene.inference.note:
        lines.append(scene.inference.note)
    if fit.sample.nobs > MOST_POINTS:
        lines.append(f"about {MOST_POINTS:,} of {fit.sample.nobs:,} rows shown")
    return "\n".join(textwrap.fill(line, _TITLE_WIDTH, max_lines=2) for line in lines)


def _line_style(group: int) -> dict[str, Any]:
    # The dashes move on by one each time the colours start again, so that no two groups share both.
    dashes = DASHES[(group + group // len(COLOURS)) % len(DASHES)]
    return {"color": _colour(group), "linestyle": dashes, "linewidth": 2, "zorder": 3}


def _dot_style(scene: Scene, group: int, count: int) -> dict[str, Any]:
    colour = _colour(group) if scene.groups else _GREY
    return {"color": colour, "marker": _marker(group), **point_style(count)}


def _colour(group: int) -> str:
    return COLOURS[group % len(COLOURS)]


def _marker(group: int) -> str:
    return MARKERS[group % len(MARKERS)]


def _in_group(points: Floats, group: int) -> Floats:
    """One group's part of `Scene.points`, as a vector for the response and one for each variable across."""
    return points[points[:, -1] == group, :-1].T


def _on_axis(values: Floats, setting: Column) -> np.ndarray:
    """Dates go to matplotlib as dates, so that whatever the user adds to the axes can be dates too."""
    return type_of(setting).from_floats(values).values if isinstance(setting, Dates) else values


def _draw_lines(scene: Scene, kinds: list[str], level: float, ax: "Axes") -> None:
    setting = scene.settings[scene.across[0]]
    grid = _on_axis(floats(setting), setting)
    points = scene.points()
    fitted = scene.predictions()
    bands = {kind: scene.predictions(kind, level) for kind in kinds}
    for group, label in enumerate(scene.group_labels()):
        y, x = _in_group(points, group)
        ax.scatter(_on_axis(x, setting), y, **_dot_style(scene, group, len(points)))
        ax.plot(grid, fitted[group], label=literal(label), **_line_style(group))
        for kind, band in bands.items():
            _, _, lower, upper = band[group].T
            ax.fill_between(grid, lower, upper, color=_colour(group), alpha=_BAND_ALPHA[kind], linewidth=0)
    # An empty grey band gives each kind of interval one entry in the legend, however many groups there are.
    for kind in kinds:
        label = f"{percent(level)} {kind}"
        ax.fill_between(grid[:0], [], color=_GREY, alpha=_BAND_ALPHA[kind], linewidth=0, label=label)
    if scene.is_logarithmic:
        ax.set_xscale("log")


def _draw_means(scene: Scene, kinds: list[str], level: float, ax: "Axes") -> None:
    levels = scene.settings[scene.across[0]]
    points = scene.points()
    fitted = scene.predictions()
    bars = {kind: scene.predictions(kind, level) for kind in kinds}
    labels = scene.group_labels()
    for group, label in enumerate(labels):
        y, x = _in_group(points, group)
        dodge = _DODGE * (group - (len(labels) - 1) / 2) / len(labels)
        jitter = np.random.default_rng(group).uniform(-_JITTER, _JITTER, len(x)) / len(labels)
        dots = _dot_style(scene, group, len(points))
        dots["alpha"] = 0.3
        ax.scatter(x + dodge + jitter, y, **dots)
        places = np.arange(len(levels)) + dodge
        line = _line_style(group)
        if not scene.groups:
            # Lines between means serve only to show which of them belong to one group.
            line["linestyle"] = "none"
        ax.plot(places, fitted[group], marker=_marker(group), label=literal(label), **line)
        for kind, bar in bars.items():
            _, _, lower, upper = bar[group].T
            lengths = np.abs(np.array([lower, upper]) - fitted[group])
            ax.errorbar(places, fitted[group], lengths, fmt="none", color=line["color"], capsize=4, lw=_BAR_WIDTH[kind])
    for kind in kinds:
        ax.plot([], [], "|", color=_GREY, markersize=12, mew=_BAR_WIDTH[kind], label=f"{percent(level)} {kind}")
    ticks = range(0, len(levels), math.ceil(len(levels) / _MOST_TICKS))
    texts = [literal(describe_setting(levels, tick)) for tick in ticks]
    ax.set_xticks(ticks, texts, rotation=0 if sum(map(len, texts)) < _MOST_LEVEL_CHARACTERS else 90)


def _draw_surface(scene: Scene, ax: Any) -> None:
    """`ax` should be 3-D axes, for which matplotlib publishes no types."""
    if ax.name != "3d":
        raise LinmodError("A surface needs 3-D axes: figure.add_subplot(projection='3d').")
    grid = np.meshgrid(*(floats(scene.settings[name]) for name in scene.across), indexing="ij")
    points = scene.points()
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.predictions())):
        z, x, y = _in_group(points, group)
        colours = {"color": _colour(group), "edgecolor": _colour(group)}
        ax.plot_surface(*grid, surface, alpha=0.35, linewidth=0.2, shade=False, label=literal(label), **colours)
        ax.scatter(x, y, z, depthshade=False, **_dot_style(scene, group, len(points)))
    ax.locator_params(nbins=5)
    ax.view_init(20, -125)
    ax.set_box_aspect(None, zoom=0.92)

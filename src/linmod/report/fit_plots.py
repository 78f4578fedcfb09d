"""Drawing the data with the fitted lines, cell means or surface."""

import textwrap
from typing import Any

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

_MOST_LINES = 24
_MOST_TICKS = 40
_GREY = "#666666"
_INTERVALS = {
    None: [],
    "confidence": ["confidence"],
    "prediction": ["prediction"],
    "both": ["confidence", "prediction"],
}
_BAND_ALPHA = {"confidence": 0.25, "prediction": 0.1}
_BAR_WIDTH = {"confidence": 2.0, "prediction": 0.8}


def plot_fit(inference: Inference, x: Names, by: Names, interval: str | None, at: At, level: float, ax: Any) -> Any:
    check_choice("interval", interval, _INTERVALS)
    check_level(level)
    fit, kinds = inference.fit, _INTERVALS[interval]
    if "prediction" in kinds and fit.sample.row_filter.weights is not None:
        raise LinmodError("A weighted fit has no one prediction band. Use interval='confidence', or predict(weights=).")
    scene = set_scene(inference, x, by, at)
    if len(scene.group_labels()) > _MOST_LINES:
        remedy = f"Choose some levels with at={{{scene.groups[0]!r}: [...]}}."
        raise LinmodError(f"by= gives over {_MOST_LINES} lines. {remedy}")
    if len(scene.across) == 2:
        ax = ax or new_figure().add_subplot(projection="3d")
        _draw_surface(scene, ax)
    else:
        ax = axes_or_new(ax)
        draw = _draw_means if isinstance(scene.settings[scene.across[0]], Labels) else _draw_lines
        draw(scene, kinds, level, ax)
    titles = [f"{name} (days)" if isinstance(scene.settings[name], Durations) else name for name in scene.across]
    ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), map(literal, [*titles, fit.design.formula.response.text]))))
    for name, axis in zip(scene.across, (ax.xaxis, ax.yaxis)):
        if isinstance(dates := scene.settings[name], Dates):
            show_dates(axis, dates.zone)
    ax.legend(title=literal(", ".join(scene.groups)) or None, fontsize="small", ncols=1 + len(ax.lines) // 16)
    lines = [fit.design.formula.text, scene.held() and f"at {scene.held()}", inference.note]
    lines.append(f"about {MOST_POINTS:,} of {fit.nobs:,} rows shown" * (fit.nobs > MOST_POINTS))
    ax.set_title(literal("\n".join(textwrap.fill(line, 75, max_lines=2) for line in lines if line)), fontsize="medium")
    return ax.figure


def _look(scene: Scene, group: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """How a group's line and its points are drawn."""
    colour, dashes = COLOURS[group % len(COLOURS)], DASHES[(group + group // len(COLOURS)) % len(DASHES)]
    line = {"color": colour, "linestyle": dashes, "linewidth": 2, "zorder": 3}
    return line, {"color": colour if scene.groups else _GREY, "marker": MARKERS[group % len(MARKERS)]}


def _on_axis(values: Floats, setting: Column) -> Any:
    """Dates go to matplotlib as dates, so that whatever the user adds to the axes can be dates too."""
    return type_of(setting).from_floats(values).values if isinstance(setting, Dates) else values


def _draw_lines(scene: Scene, kinds: list[str], level: float, ax: Any) -> None:
    setting, points, fitted = scene.settings[scene.across[0]], scene.points(), scene.predictions()
    grid = _on_axis(floats(setting), setting)
    bands = {kind: scene.predictions(kind, level) for kind in kinds}
    for group, label in enumerate(scene.group_labels()):
        (line, dots), (y, x, _) = _look(scene, group), points[points[:, 2] == group].T
        ax.scatter(_on_axis(x, setting), y, **dots, **point_style(len(points)))
        ax.plot(grid, fitted[group], label=literal(label), **line)
        for kind, band in bands.items():
            ax.fill_between(grid, *band[group].T[2:], color=line["color"], alpha=_BAND_ALPHA[kind], linewidth=0)
    for kind in kinds:
        ax.fill_between(
            grid[:0], [], color=_GREY, alpha=_BAND_ALPHA[kind], linewidth=0, label=f"{percent(level)} {kind}"
        )
    if scene.is_logarithmic:
        ax.set_xscale("log")


def _draw_means(scene: Scene, kinds: list[str], level: float, ax: Any) -> None:
    levels, points, fitted = scene.settings[scene.across[0]], scene.points(), scene.predictions()
    bars, labels = {kind: scene.predictions(kind, level) for kind in kinds}, scene.group_labels()
    for group, label in enumerate(labels):
        (line, dots), (y, x, _) = _look(scene, group), points[points[:, 2] == group].T
        dodge = 0.4 * (group - (len(labels) - 1) / 2) / len(labels)
        jitter = np.random.default_rng(group).uniform(-0.12, 0.12, len(x)) / len(labels)
        ax.scatter(x + dodge + jitter, y, **dots, **point_style(len(points)) | {"alpha": 0.3})
        places, joined = np.arange(len(levels)) + dodge, {} if scene.groups else {"linestyle": "none"}
        ax.plot(places, fitted[group], marker=dots["marker"], label=literal(label), **line | joined)
        for kind, bar in bars.items():
            lengths = np.abs(bar[group].T[2:] - fitted[group])
            ax.errorbar(places, fitted[group], lengths, fmt="none", color=line["color"], capsize=4, lw=_BAR_WIDTH[kind])
    for kind in kinds:
        ax.plot([], [], "|", color=_GREY, markersize=12, mew=_BAR_WIDTH[kind], label=f"{percent(level)} {kind}")
    ticks = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
    texts = [literal(describe_setting(levels, tick)) for tick in ticks]
    ax.set_xticks(ticks, texts, rotation=0 if sum(map(len, texts)) < 60 else 90)


def _draw_surface(scene: Scene, ax: Any) -> None:
    if ax.name != "3d":
        raise LinmodError("A surface needs 3-D axes: figure.add_subplot(projection='3d').")
    grid, points = np.meshgrid(*(floats(scene.settings[name]) for name in scene.across), indexing="ij"), scene.points()
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.predictions())):
        (line, dots), (z, x, y, _) = _look(scene, group), points[points[:, 3] == group].T
        colours = {"color": line["color"], "edgecolor": line["color"]}
        ax.plot_surface(*grid, surface, alpha=0.35, linewidth=0.2, shade=False, label=literal(label), **colours)
        ax.scatter(x, y, z, depthshade=False, **dots, **point_style(len(points)))
    ax.locator_params(nbins=5)
    ax.view_init(20, -125)
    ax.set_box_aspect(None, zoom=0.92)

"""Drawing the data with the fitted lines, cell means, surface or contours."""

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Column, Dates
from linmod.display.canvas import (
    COLOURS,
    DASHES,
    colour_of,
    literal,
    marker_of,
    show_levels,
    show_plain_logarithms,
)
from linmod.display.numbers import percent
from linmod.errors import LinmodError
from linmod.expression.values import floats
from linmod.report.cloud import Cloud
from linmod.report.scene import Scene, short_texts
from linmod.report.smoothing import local_line
from linmod.report.thinning import point_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_TO_SMOOTH = 5
_FLAT = 1e-12
"""A surface that varies by less than this share of its height is level but for rounding, and has no contours."""
_DODGE = 0.4
_JITTER = 0.12
"""How far groups are set apart, and points scattered, around a level. Levels are 1 apart, so they stay distinct."""
_GREY = "#666666"
_BAND_ALPHA = {"confidence": 0.25, "prediction": 0.1}
_BAR_WIDTH = {"confidence": 2.0, "prediction": 0.8}


def _line_style(group: int) -> dict[str, Any]:
    # The dashes move on by one each time the colours start again, so that no two groups share both.
    dashes = DASHES[(group + group // len(COLOURS)) % len(DASHES)]
    return {"color": colour_of(group), "linestyle": dashes, "linewidth": 2, "zorder": 3}


def _dot_style(scene: Scene, group: int, count: int) -> dict[str, Any]:
    colour = colour_of(group) if scene.groups else _GREY
    return {"color": colour, "marker": marker_of(group), **point_style(count)}


def _on_axis(values: Floats, setting: Column) -> np.ndarray:
    """Dates go to matplotlib as dates, so that whatever the user adds to the axes can be dates too."""
    return type_of(setting).from_floats(values).values if isinstance(setting, Dates) else values


def draw_lines(scene: Scene, cloud: Cloud, kinds: list[str], level: float, ax: "Axes") -> None:
    setting = scene.settings[scene.across[0]]
    grid = _on_axis(floats(setting), setting)
    bands = {kind: scene.band(kind, level) for kind in kinds}
    for group, label in enumerate(scene.group_labels()):
        own = cloud.in_group(group)
        ax.scatter(_on_axis(own.across[:, 0], setting), own.response, **_dot_style(scene, group, len(cloud.group)))
        ax.plot(grid, scene.means[group], label=literal(label), **_line_style(group))
        for kind, (lower, upper) in bands.items():
            ax.fill_between(grid, lower[group], upper[group], color=colour_of(group), alpha=_BAND_ALPHA[kind], lw=0)
    # An empty grey band gives each kind of interval one entry in the legend, however many groups there are.
    for kind in kinds:
        label = f"{percent(level)} {kind}"
        ax.fill_between(grid[:0], [], color=_GREY, alpha=_BAND_ALPHA[kind], linewidth=0, label=label)
    if scene.is_logarithmic:
        ax.set_xscale("log")
        show_plain_logarithms(ax.xaxis)


def draw_smooths(scene: Scene, cloud: Cloud, ax: "Axes") -> None:
    """A smooth of each group's points, on the scale of the axis."""
    setting = scene.settings[scene.across[0]]
    label = "Smooth"
    for group in range(len(scene.means)):
        own = cloud.in_group(group)
        if np.isfinite(own.response).sum() < _FEWEST_TO_SMOOTH:
            continue
        x = own.across[:, 0]
        grid, smooth = local_line(np.log(x) if scene.is_logarithmic else x, own.response, own.counts)
        grid = _on_axis(np.exp(grid) if scene.is_logarithmic else grid, setting)
        colour = colour_of(group) if scene.groups else COLOURS[1]
        ax.plot(grid, smooth, color=colour, linewidth=1.2, label=label, zorder=4)
        label = "_nolegend_"


def draw_means(scene: Scene, cloud: Cloud, kinds: list[str], level: float, ax: "Axes") -> None:
    levels = scene.settings[scene.across[0]]
    bars = {kind: scene.band(kind, level) for kind in kinds}
    labels = scene.group_labels()
    for group, (label, means) in enumerate(zip(labels, scene.means)):
        own = cloud.in_group(group)
        dodge = _DODGE * (group - (len(labels) - 1) / 2) / len(labels)
        jitter = np.random.default_rng(group).uniform(-_JITTER, _JITTER, len(own.response)) / len(labels)
        dots = _dot_style(scene, group, len(cloud.group))
        dots["alpha"] = 0.3
        ax.scatter(own.across[:, 0] + dodge + jitter, own.response, **dots)
        places = np.arange(len(levels)) + dodge
        line = _line_style(group)
        if not scene.groups:
            # Lines between means serve only to show which of them belong to one group.
            line["linestyle"] = "none"
        ax.plot(places, means, marker=marker_of(group), label=literal(label), **line)
        for kind, (lower, upper) in bars.items():
            lengths = np.abs(np.array([lower[group], upper[group]]) - means)
            if np.isfinite(lengths).any():
                ax.errorbar(places, means, lengths, fmt="none", color=line["color"], capsize=4, lw=_BAR_WIDTH[kind])
    for kind in kinds:
        ax.plot([], [], "|", color=_GREY, markersize=12, mew=_BAR_WIDTH[kind], label=f"{percent(level)} {kind}")
    show_levels(ax, short_texts(levels))
    ax.set_xlim(-0.5, len(levels) - 0.5)


def draw_surface(scene: Scene, cloud: Cloud, ax: Any) -> None:
    """`ax` should be 3-D axes, for which matplotlib publishes no types."""
    if ax.name != "3d":
        raise LinmodError("A surface needs 3-D axes: figure.add_subplot(projection='3d'). Or use contour=True.")
    grid = np.meshgrid(*(floats(scene.settings[name]) for name in scene.across), indexing="ij")
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.means)):
        own = cloud.in_group(group)
        colours = {"color": colour_of(group), "edgecolor": colour_of(group)}
        if np.isfinite(surface).any():
            ax.plot_surface(*grid, surface, alpha=0.35, linewidth=0.2, shade=False, label=literal(label), **colours)
        else:
            ax.plot([], [], color=colour_of(group), label=literal(label))
        ax.scatter(*own.across.T, own.response, depthshade=False, **_dot_style(scene, group, len(cloud.group)))
    ax.locator_params(nbins=5)
    ax.view_init(20, -125)
    ax.set_box_aspect(None, zoom=0.92)


def draw_contours(scene: Scene, cloud: Cloud, ax: "Axes") -> None:
    """Labelled contours for each group, over the places where there are data."""
    if ax.name == "3d":
        raise LinmodError("Contours need plain axes. Pass 2-D axes, or leave out contour=True for a surface.")
    x, z = (floats(scene.settings[name]) for name in scene.across)
    if min(len(np.unique(x)), len(np.unique(z))) < 2:
        raise LinmodError("Contours need at least two values of each variable. Give a range of them in at=.")
    x_order, z_order = x.argsort(), z.argsort()
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.means)):
        own = cloud.in_group(group)
        ax.scatter(*own.across.T, zorder=3, clip_on=False, **_dot_style(scene, group, len(cloud.group)))
        known = surface[np.isfinite(surface)]
        if len(known) and np.ptp(known) > _FLAT * np.abs(known).max():
            grid = x[x_order], z[z_order], surface[np.ix_(x_order, z_order)].T
            dashes = _line_style(group)["linestyle"]
            lines = ax.contour(*grid, levels=8, colors=colour_of(group), linestyles=dashes, linewidths=1.2)
            if not scene.groups:
                ax.contourf(*grid, levels=lines.levels, cmap="Blues", alpha=0.3, zorder=0)
            ax.clabel(lines, fmt="%.10g", fontsize="small")
        elif len(known):
            label += f" (level at {known[0]:.4g})"
            if not scene.groups:
                ax.text(0.5, 0.5, f"The fit is level, at {known[0]:.4g}", ha="center", transform=ax.transAxes)
        if scene.groups:
            ax.plot([], [], label=literal(label), **_line_style(group))

"""Drawing the data with the fitted lines, cell means, surface or contours."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Column, Dates, Durations
from linmod.display.canvas import (
    COLOURS,
    DASHES,
    MARKERS,
    axes_or_new,
    axis_label,
    literal,
    new_figure,
    show_dates,
    show_levels,
    show_plain_logarithms,
    some_of,
    wrapped,
)
from linmod.display.numbers import percent
from linmod.errors import LinmodError, check_choice
from linmod.expression.values import floats
from linmod.inference.distributions import check_level
from linmod.inference.effects.average_effects import NEED_LEVERAGE
from linmod.inference.effects.settings import At, Names
from linmod.inference.inference import Inference
from linmod.report.cloud import Cloud, cloud_of
from linmod.report.scene import Scene, Style, set_scene, short_texts
from linmod.report.smoothing import local_line
from linmod.report.thinning import MOST_POINTS, point_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINES_PER_LEGEND_COLUMN = 16
_FEWEST_TO_SMOOTH = 5
_FLAT = 1e-12
"""A surface that varies by less than this share of its height is level but for rounding, and has no contours."""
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
    inference: Inference,
    x: Names,
    by: Names,
    interval: str | None,
    at: At,
    partial: bool,
    contour: bool,
    level: float,
    ax: "Axes | None",
) -> "Figure":
    check_choice("interval", interval, _INTERVALS)
    check_level(level)
    if partial and contour:
        raise LinmodError("partial=True draws one variable, and contour=True two. Choose one of them.")
    kinds = _INTERVALS[interval]
    row_filter = inference.fit.sample.row_filter
    if "prediction" in kinds:
        inference.fit.check_one_stratum("A prediction band")
    if "prediction" in kinds and row_filter.weights is not None and row_filter.weight_type == "precision":
        raise LinmodError("A weighted fit has no one prediction band. Use interval='confidence', or predict(weights=).")
    no_intervals = _why_no_intervals(inference) if kinds else ""
    if no_intervals:
        kinds = []
    style: Style = "fit"
    if partial:
        style = "partial"
    elif contour:
        style = "contour"
    scene = set_scene(inference, x, by, at, style, bool(kinds) and not contour)
    cloud = cloud_of(scene)
    if partial:
        scene, cloud = _centred(scene, cloud)

    is_surface = len(scene.across) == 2
    axes = (ax or new_figure().add_subplot(projection="3d")) if is_surface and not contour else axes_or_new(ax)
    if contour:
        _draw_contours(scene, cloud, axes)
    elif is_surface:
        _draw_surface(scene, cloud, axes)
    elif scene.has_levels:
        _draw_means(scene, cloud, kinds, level, axes)
    else:
        _draw_lines(scene, cloud, kinds, level, axes)
        if partial:
            _draw_smooths(scene, cloud, axes)
    _label_axes(scene, style, axes)
    if scene.groups or not contour:
        legend_columns = 1 + len(axes.lines) // _LINES_PER_LEGEND_COLUMN
        axes.legend(title=literal(", ".join(scene.groups)) or None, fontsize="small", ncols=legend_columns)
    axes.set_title(_title(scene, cloud, style, "" if is_surface else no_intervals), fontsize="medium")
    return cast("Figure", axes.figure)


def _why_no_intervals(inference: Inference) -> str:
    fit, kind = inference.fit, inference.covariance.choice.kind
    if not fit.df_resid:
        return "no intervals: there are no residual degrees of freedom"
    if not fit.is_testable:
        return "no intervals: the response leaves nothing to explain"
    if fit.sample.absorbed is not None and kind in NEED_LEVERAGE:
        return f"no intervals: the average absorbed effect has no {kind} standard error"
    return ""


def _centred(scene: Scene, cloud: Cloud) -> tuple[Scene, Cloud]:
    """A component is the fit less its mean over the rows, as in R's partial residuals."""
    known = np.isfinite(cloud.fitted)
    if not known.any():
        raise LinmodError(
            f"The data do not determine the component of {scene.across[0]} with the other variables held fixed. "
            "Remove the terms that are aliased with it, or plot without partial=True."
        )
    centre = np.average(cloud.fitted[known], weights=cloud.counts[known])
    return replace(scene, means=scene.means - centre), cloud._replace(response=cloud.response - centre)


def _label_axes(scene: Scene, style: Style, ax: "Axes") -> None:
    labels = [f"{name} (days)" if isinstance(scene.settings[name], Durations) else name for name in scene.across]
    response = scene.fit.design.formula.response.text
    if style != "contour":
        labels.append(f"Component + residual of {response}" if style == "partial" else response)
    ax.set(**{axis: axis_label(label) for axis, label in zip(("xlabel", "ylabel", "zlabel"), labels)})
    for name, axis in zip(scene.across, (ax.xaxis, ax.yaxis)):
        setting = scene.settings[name]
        if isinstance(setting, Dates) and not scene.has_levels:
            show_dates(axis, setting.zone)


def _title(scene: Scene, cloud: Cloud, style: Style, no_intervals: str) -> str:
    formula, nobs = scene.fit.design.formula, scene.fit.sample.nobs
    lines = [formula.text, scene.others()]
    if style == "contour":
        lines.append(f"contours of the fitted {formula.response.text}")
    elif cloud.is_adjusted:
        lines.append("points adjusted for the other variables (partial residuals)")
    lines += [_inestimable(scene), no_intervals, scene.inference.note]
    if nobs > MOST_POINTS:
        lines.append(f"about {MOST_POINTS:,} of {nobs:,} rows shown")
    return wrapped(lines)


def _inestimable(scene: Scene) -> str:
    """Say which means are missing from the figure, and why."""
    missing = scene.is_inestimable
    cause = "empty cells or aliased terms"
    if not missing.any():
        return ""
    if np.isnan(scene.means).all():
        return f"the means are not estimable ({cause}); points are the raw data"
    labels = scene.group_labels()
    if scene.has_levels:
        levels = short_texts(scene.settings[scene.across[0]])
        cells = np.argwhere(missing)
        names = [f"{levels[at]} ({labels[group]})" if scene.groups else levels[at] for group, at in cells]
    elif scene.groups:
        names = [label for label, own in zip(labels, missing) if own.any()]
    else:
        names = ["the part of the fit that is left blank"]
    return f"not estimable ({cause}): {some_of(names)}"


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


def _on_axis(values: Floats, setting: Column) -> np.ndarray:
    """Dates go to matplotlib as dates, so that whatever the user adds to the axes can be dates too."""
    return type_of(setting).from_floats(values).values if isinstance(setting, Dates) else values


def _draw_lines(scene: Scene, cloud: Cloud, kinds: list[str], level: float, ax: "Axes") -> None:
    setting = scene.settings[scene.across[0]]
    grid = _on_axis(floats(setting), setting)
    bands = {kind: scene.band(kind, level) for kind in kinds}
    for group, label in enumerate(scene.group_labels()):
        own = cloud.in_group(group)
        ax.scatter(_on_axis(own.across[:, 0], setting), own.response, **_dot_style(scene, group, len(cloud.group)))
        ax.plot(grid, scene.means[group], label=literal(label), **_line_style(group))
        for kind, (lower, upper) in bands.items():
            ax.fill_between(grid, lower[group], upper[group], color=_colour(group), alpha=_BAND_ALPHA[kind], lw=0)
    # An empty grey band gives each kind of interval one entry in the legend, however many groups there are.
    for kind in kinds:
        label = f"{percent(level)} {kind}"
        ax.fill_between(grid[:0], [], color=_GREY, alpha=_BAND_ALPHA[kind], linewidth=0, label=label)
    if scene.is_logarithmic:
        ax.set_xscale("log")
        show_plain_logarithms(ax.xaxis)


def _draw_smooths(scene: Scene, cloud: Cloud, ax: "Axes") -> None:
    """A smooth of each group's points, on the scale of the axis."""
    setting = scene.settings[scene.across[0]]
    label = "Smooth"
    for group in range(len(scene.means)):
        own = cloud.in_group(group)
        if len(own.response) < _FEWEST_TO_SMOOTH:
            continue
        x = own.across[:, 0]
        grid, smooth = local_line(np.log(x) if scene.is_logarithmic else x, own.response, own.counts)
        grid = _on_axis(np.exp(grid) if scene.is_logarithmic else grid, setting)
        colour = _colour(group) if scene.groups else COLOURS[1]
        ax.plot(grid, smooth, color=colour, linewidth=1.2, label=label, zorder=4)
        label = "_nolegend_"


def _draw_means(scene: Scene, cloud: Cloud, kinds: list[str], level: float, ax: "Axes") -> None:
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
        ax.plot(places, means, marker=_marker(group), label=literal(label), **line)
        for kind, (lower, upper) in bars.items():
            lengths = np.abs(np.array([lower[group], upper[group]]) - means)
            if np.isfinite(lengths).any():
                ax.errorbar(places, means, lengths, fmt="none", color=line["color"], capsize=4, lw=_BAR_WIDTH[kind])
    for kind in kinds:
        ax.plot([], [], "|", color=_GREY, markersize=12, mew=_BAR_WIDTH[kind], label=f"{percent(level)} {kind}")
    show_levels(ax, short_texts(levels))
    ax.set_xlim(-0.5, len(levels) - 0.5)


def _draw_surface(scene: Scene, cloud: Cloud, ax: Any) -> None:
    """`ax` should be 3-D axes, for which matplotlib publishes no types."""
    if ax.name != "3d":
        raise LinmodError("A surface needs 3-D axes: figure.add_subplot(projection='3d'). Or use contour=True.")
    grid = np.meshgrid(*(floats(scene.settings[name]) for name in scene.across), indexing="ij")
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.means)):
        own = cloud.in_group(group)
        colours = {"color": _colour(group), "edgecolor": _colour(group)}
        if np.isfinite(surface).any():
            ax.plot_surface(*grid, surface, alpha=0.35, linewidth=0.2, shade=False, label=literal(label), **colours)
        else:
            ax.plot([], [], color=_colour(group), label=literal(label))
        ax.scatter(*own.across.T, own.response, depthshade=False, **_dot_style(scene, group, len(cloud.group)))
    ax.locator_params(nbins=5)
    ax.view_init(20, -125)
    ax.set_box_aspect(None, zoom=0.92)


def _draw_contours(scene: Scene, cloud: Cloud, ax: "Axes") -> None:
    """Labelled contours for each group, over the places where there are data."""
    if ax.name == "3d":
        raise LinmodError("Contours need plain axes. Pass 2-D axes, or leave out contour=True for a surface.")
    x, z = (floats(scene.settings[name]) for name in scene.across)
    if min(len(np.unique(x)), len(np.unique(z))) < 2:
        raise LinmodError("Contours need at least two values of each variable. Give a range of them in at=.")
    x_order, z_order = x.argsort(), z.argsort()
    for group, (label, surface) in enumerate(zip(scene.group_labels(), scene.means)):
        ax.scatter(
            *cloud.in_group(group).across.T, zorder=3, clip_on=False, **_dot_style(scene, group, len(cloud.group))
        )
        known = surface[np.isfinite(surface)]
        if len(known) and np.ptp(known) > _FLAT * np.abs(known).max():
            grid = x[x_order], z[z_order], surface[np.ix_(x_order, z_order)].T
            dashes = _line_style(group)["linestyle"]
            lines = ax.contour(*grid, levels=8, colors=_colour(group), linestyles=dashes, linewidths=1.2)
            if not scene.groups:
                ax.contourf(*grid, levels=lines.levels, cmap="Blues", alpha=0.3, zorder=0)
            ax.clabel(lines, fmt="%.10g", fontsize="small")
        elif len(known):
            label += f" (level at {known[0]:.4g})"
            if not scene.groups:
                ax.text(0.5, 0.5, f"The fit is level, at {known[0]:.4g}", ha="center", transform=ax.transAxes)
        if scene.groups:
            ax.plot([], [], label=literal(label), **_line_style(group))

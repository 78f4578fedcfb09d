"""The plot of the fit: its options, which kind of figure they call for, and its title and labels."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from linmod.data.columns.columns import Dates, Durations
from linmod.display.canvas import (
    axes_or_new,
    axis_label,
    literal,
    new_figure,
    show_dates,
    some_of,
    wrapped,
)
from linmod.errors import LinmodError, check_choice
from linmod.fit.result import Fit
from linmod.inference.distributions import check_level
from linmod.inference.effects.average_effects import NEED_LEVERAGE
from linmod.inference.effects.settings import At, Names
from linmod.inference.inference import Inference
from linmod.report.cloud import Cloud, cloud_of
from linmod.report.fit_drawing import draw_contours, draw_lines, draw_means, draw_smooths, draw_surface
from linmod.report.roles import Style
from linmod.report.scene import Scene, set_scene, short_texts
from linmod.report.thinning import MOST_POINTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINES_PER_LEGEND_COLUMN = 16
_INTERVALS = {
    None: [],
    "confidence": ["confidence"],
    "prediction": ["prediction"],
    "both": ["confidence", "prediction"],
}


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
    if "prediction" in kinds:
        _check_prediction_band(inference.fit)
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
        centre = _mean_fitted(scene, cloud)
        scene = replace(scene, means=scene.means - centre)
        cloud = cloud._replace(response=cloud.response - centre)

    is_surface = len(scene.across) == 2
    if ax is None and is_surface and not contour:
        ax = new_figure().add_subplot(projection="3d")
    axes = axes_or_new(ax)
    if contour:
        draw_contours(scene, cloud, axes)
    elif is_surface:
        draw_surface(scene, cloud, axes)
    elif scene.has_levels:
        draw_means(scene, cloud, kinds, level, axes)
    else:
        draw_lines(scene, cloud, kinds, level, axes)
        if partial:
            draw_smooths(scene, cloud, axes)
    _label_axes(scene, style, axes)
    if scene.groups or not contour:
        legend_columns = 1 + len(axes.lines) // _LINES_PER_LEGEND_COLUMN
        axes.legend(title=literal(", ".join(scene.groups)) or None, fontsize="small", ncols=legend_columns)
    axes.set_title(_title(scene, cloud, style, "" if is_surface else no_intervals), fontsize="medium")
    return cast("Figure", axes.figure)


def _check_prediction_band(fit: Fit) -> None:
    fit.check_one_stratum("A prediction band")
    row_filter = fit.sample.row_filter
    if row_filter.weights is not None and row_filter.weight_type == "precision":
        raise LinmodError("A weighted fit has no one prediction band. Use interval='confidence', or predict(weights=).")


def _why_no_intervals(inference: Inference) -> str:
    fit, kind = inference.fit, inference.covariance.choice.kind
    if not fit.df_resid:
        return "no intervals: there are no residual degrees of freedom"
    if not fit.is_testable:
        return "no intervals: the response leaves nothing to explain"
    if fit.sample.absorbed is not None and kind in NEED_LEVERAGE:
        return f"no intervals: the average absorbed effect has no {kind} standard error"
    return ""


def _mean_fitted(scene: Scene, cloud: Cloud) -> float:
    """The line's mean over the rows. A component is the line less this, as in R's partial residuals."""
    known = np.isfinite(cloud.fitted)
    if not known.any():
        raise LinmodError(
            f"The data do not determine the component of {scene.across[0]} with the other variables held fixed. "
            "Remove the terms that are aliased with it, or plot without partial=True."
        )
    return float(np.average(cloud.fitted[known], weights=cloud.counts[known]))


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

"""One term's coefficients along the levels of a factor that are numbers or dates, as an event study is drawn."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.design.column_levels import column_levels, factors_in
from linmod.design.design import Design
from linmod.design.level_scale import LevelScale, level_scale
from linmod.display.canvas import GUIDE_LINE, axis_label, colour_of, literal, marker_of, show_dates, show_whole_numbers
from linmod.fit.aliasing import reference_columns
from linmod.fit.result import Fit
from linmod.formula.syntax import label_of
from linmod.report.coefficients import first_few

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES_WIDTH = 0.3
"""Several series are set side by side within this share of the closest two levels' distance."""
_MOST_AT_FULL_SIZE = 40
"""With more points than this, the marks shrink so that they do not run together."""


class Series(NamedTuple):
    """The estimated coefficients that differ only in the level of time."""

    label: str
    columns: Ints
    times: Floats
    reference: float | None
    """The time at which the series is zero by construction, if there is one."""
    aliased: list[str]
    """The other levels at which the series has a column but no estimate."""


class Timeline(NamedTuple):
    """What the plot draws, apart from the estimates."""

    label: str
    scale: LevelScale
    series: list[Series]


def timeline(fit: Fit, estimated: list[int]) -> Timeline | None:
    """These columns as series over time; None unless they are of one term, and each at a level on a scale."""
    design = fit.design
    term = next((term for term, own in enumerate(design.coding.term_columns) if estimated[0] in own), None)
    if term is None or not all(column in design.coding.term_columns[term] for column in estimated):
        return None
    levels = column_levels(design)
    scales = {
        factor: scale
        for factor in factors_in(design, term)
        if (levels[estimated, factor] >= 0).all() and (scale := level_scale(design.factors[factor]))
    }
    if not scales:
        return None
    # In `C(cohort):C(rel, ref=-1)` both factors are numbered. Time is the one with a reference, or else the longer.
    factor = max(scales, key=lambda own: (design.factors[own].has_stated_reference, len(design.factors[own].levels)))
    label = label_of(design.env.unwrapped(design.factor_nodes[factor], through_factors=True))
    return Timeline(label, scales[factor], _series(fit, term, factor, estimated, scales[factor], label))


def _series(fit: Fit, term: int, factor: int, estimated: list[int], scale: LevelScale, label: str) -> list[Series]:
    design = fit.design
    levels = column_levels(design)[:, factor]
    by_name: dict[str, list[int]] = {}
    for column in sorted(estimated, key=lambda column: scale.values[levels[column]]):
        by_name.setdefault(_name_without(design, column, factor, levels[column]), []).append(column)

    references = reference_columns(design, fit.qr)
    aliased = set(fit.qr.aliased.tolist())
    others: dict[str, list[int]] = {}
    for column in design.coding.term_columns[term]:
        if levels[column] >= 0 and column not in references:
            others.setdefault(_name_without(design, column, factor, levels[column]), []).append(column)

    series = []
    for name, columns in sorted(by_name.items(), key=lambda item: min(item[1])):
        # A series is measured from the factor's first level, unless that level has a coefficient like any other.
        reference = None if 0 in levels[others[name]] else float(scale.values[0])
        lost = [design.factors[factor].labels[levels[column]] for column in others[name] if column in aliased]
        series.append(Series(name or label, np.array(columns), scale.values[levels[columns]], reference, lost))
    return series


def _name_without(design: Design, column: int, factor: int, level: int) -> str:
    """A column's name without one factor's part: "g[T.b]" from "g[T.b]:C(rel)[2]"."""
    variable, label = label_of(design.factor_nodes[factor]), design.factors[factor].labels[level]
    name = f":{design.coding.names[column]}:"
    for part in (f":{variable}[{label}]:", f":{variable}[T.{label}]:"):
        name = name.replace(part, ":")
    return name[1:-1]


def draw_timeline(axes: "Axes", line: Timeline, coefficients: Mapping[str, Floats]) -> None:
    references = [series.reference for series in line.series if series.reference is not None]
    times = np.unique(np.concatenate([references, *(series.times for series in line.series)]))
    spacing = np.diff(times).min() if len(times) > 1 else 1.0
    count = len(line.series)
    offsets = (np.arange(count) - (count - 1) / 2) * _SERIES_WIDTH * spacing / max(2, count - 1)
    size = min(1.0, _MOST_AT_FULL_SIZE / (len(times) * count)) ** 0.5

    axes.axhline(0, **GUIDE_LINE)
    for number, (series, offset) in enumerate(zip(line.series, offsets)):
        colour, marker = colour_of(number), marker_of(number)
        estimate, lower, upper = (coefficients[name][series.columns] for name in ("estimate", "lower", "upper"))
        across = series.times + offset
        axes.vlines(across, lower, upper, color=colour, linewidth=2 * size)
        axes.plot(across, estimate, marker, color=colour, markersize=6 * size, label=literal(series.label))
        if series.reference is not None:
            axes.plot([series.reference + offset], [0], marker, color=colour, markersize=6 * size, mfc="white")
    if count > 1:
        # Inside the axes it would hide intervals, which matplotlib's choice of a place does not allow for.
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    label = axis_label(line.label)
    if aliased := list(dict.fromkeys(level for series in line.series for level in series.aliased)):
        label += literal(f"\nAliased, so not drawn: {first_few(aliased)}")
    axes.set_xlabel(label)
    if line.scale.is_dates:
        show_dates(axes.xaxis, None)
    elif (times % 1 == 0).all():
        show_whole_numbers(axes.xaxis)

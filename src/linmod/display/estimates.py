"""A table of estimates with intervals, which can draw itself."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linmod.display.canvas import COLOURS, MARKERS, axes_or_new, axis_label, literal, new_figure, unquoted
from linmod.display.level_order import reading_order
from linmod.display.selectable import SelectableTable
from linmod.display.volcano import plot_volcano
from linmod.errors import LinmodError, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 24
_PANELS_ACROSS = 3
_MOST_LABELS = 60
"""With more rows than this only some are named, so that the figure still fits on a page."""
_CHARACTERS_ACROSS = 50
"""Labels longer than this in all would run together along the bottom of a panel, so they are slanted."""
_TITLE_WIDTH = 70
_DODGE = 0.5
"""The share of the space between two levels over which the series are spread."""


class EstimateAxes(NamedTuple):
    """What a plot of the table puts on its axes."""

    position: int
    """Which level of the index goes along an axis. The others make series and panels."""
    label: str
    are_differences: bool
    """Differences are listed down the page beside a line at zero. Means run across it."""
    of_many_models: bool = False
    """Then the index's last level is the coefficient, and all the levels before it name the model."""
    adjustment: str = ""
    """How the p-values were adjusted, if the plot of them should say so."""


class EstimatePlot(pd.plotting.PlotAccessor):
    """`table.plot()` draws the estimates. With any of pandas' options, or as `table.plot.bar()`, it is pandas' own."""

    def __init__(self, table: "EstimateTable") -> None:
        super().__init__(table)
        self._table = table

    def __call__(self, *arguments: Any, ax: "Axes | None" = None, **options: Any) -> Any:
        """Draw each estimate with its interval, and return the figure.

        ax: the axes to draw on, in place of a new figure.
        """
        if arguments or options:
            return super().__call__(*arguments, ax=ax, **options)
        return _plot(self._table, ax)

    def volcano(self, alpha: float = 0.05, *, ax: "Axes | None" = None) -> "Figure":
        """Draw each estimate against −log₁₀ of its p-value, as the table has it, and return the figure.

        alpha: rows with a smaller p-value are coloured and counted, and the ten with the smallest are named.
        """
        table = self._table
        _check_columns(table, "estimate", "p_value")
        layout, levels = table._estimate_axes, list(range(table.index.nlevels))
        title = table._title
        if layout.of_many_models:
            terms = _grouping(table.index, [levels.pop()]).labels
            if len(terms) > 1:
                raise LinmodError(f"A volcano plot is of one coefficient. Choose from {listing(terms)} with keep=.")
            title = f"{title} of {terms[0]}"
        rows = _grouping(table.index, levels)
        names = [rows.labels[code] for code in rows.codes]
        estimates, p_values = (table[name].to_numpy(float) for name in ("estimate", "p_value"))
        return plot_volcano(estimates, p_values, names, [unquoted(title), layout.adjustment], alpha, ax)


class EstimateTable(SelectableTable):
    """A `Table` whose `plot()` draws each estimate with its interval."""

    _metadata = [*SelectableTable._metadata, "_estimate_axes"]
    _estimate_axes = EstimateAxes(0, "Estimate", are_differences=True)

    @property
    def plot(self) -> EstimatePlot:
        return EstimatePlot(self)


def estimate_table(data: Any, title: str, notes: Sequence[str], index: pd.Index, axes: EstimateAxes) -> EstimateTable:
    table = EstimateTable(data, index=None if isinstance(data, pd.DataFrame) else index, copy=False)
    table._title, table._notes, table._estimate_axes = title, tuple(dict.fromkeys(filter(None, notes))), axes
    return table


class _Grouping(NamedTuple):
    """Each row's position among the combinations of some levels of the index, and those combinations as text."""

    codes: np.ndarray
    labels: list[str]
    name: str


def _grouping(index: pd.Index, levels: Sequence[int]) -> _Grouping:
    values = [[_label(value) for value in index.get_level_values(level)] for level in levels]
    cells = list(zip(*values)) or [()] * len(index)
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    name = ", ".join(str(index.names[level]) for level in levels if index.names[level] is not None)
    return _Grouping(np.array([places[cell] for cell in cells]), [", ".join(cell) for cell in places], name)


def _label(value: object) -> str:
    """A level as it was written, so that the doses 0.5, 1 and 2 have no padding of zeros."""
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def _check_columns(table: EstimateTable, *names: str) -> None:
    if not len(table):
        raise LinmodError("The plot needs rows, and the table has none. Choose more of them.")
    if not set(names) <= set(table.columns):
        wanted = f"{', '.join(names[:-1])} and {names[-1]}"
        raise LinmodError(f"The plot needs rows with the columns {wanted}. Make the table again.")


class _Arrangement(NamedTuple):
    """Where each row of a table is drawn: at which level along the axis, in which series, and in which panel."""

    levels: _Grouping
    series: _Grouping
    panels: _Grouping
    has_series: bool
    """Whether any level of the index makes series, so that the plot needs a legend."""


def _arrange(table: EstimateTable, is_one_panel: bool) -> _Arrangement:
    layout, index = table._estimate_axes, table.index
    last = index.nlevels - 1
    position = min(layout.position, last)
    if layout.of_many_models:
        along, further = list(range(last)), [last]
    else:
        along, further = [position], [*range(position + 1, last + 1), *reversed(range(position))]

    in_series: list[int]
    if is_one_panel:
        in_series = further
    elif layout.of_many_models:
        # Each coefficient has units of its own, so each gets a panel.
        in_series = []
    elif "letters" in table and position == last:
        # Letters hold only within a `by` group, so side by side those of two groups would invite a false comparison.
        in_series = []
    else:
        # The first further variable makes series, if the colours suffice.
        has_enough_colours = len(_grouping(index, further[:1]).labels) <= len(COLOURS)
        in_series = further[:1] if has_enough_colours else []

    levels, series = _grouping(index, along), _grouping(index, in_series)
    if not layout.are_differences:
        order = reading_order(levels.labels)
        levels = _Grouping(np.argsort(order)[levels.codes], [levels.labels[place] for place in order], levels.name)
    panels = _grouping(index, further[len(in_series) :])
    if len(panels.labels) > _MOST_PANELS or len(series.labels) > len(COLOURS):
        fewer = "coefficients with keep=" if layout.of_many_models else "levels with at="
        raise LinmodError(
            f"A plot holds {len(COLOURS)} series, and without ax= {_MOST_PANELS} panels. Choose fewer {fewer}."
        )
    return _Arrangement(levels, series, panels, bool(in_series))


def _plot(table: EstimateTable, ax: "Axes | None") -> "Figure":
    _check_columns(table, "estimate", "lower", "upper")
    layout = table._estimate_axes
    levels, series, panels, has_series = _arrange(table, is_one_panel=ax is not None)
    height = 3.6
    if layout.are_differences:
        height = 1.6 + 0.14 * min(_MOST_LABELS * 1.5, len(levels.labels) * (1 + len(series.labels)))
    all_axes = [ax] if ax is not None else _new_panels(len(panels.labels), height, layout)
    figure = cast("Figure", all_axes[0].figure)
    for panel, axes in enumerate(all_axes):
        for number in range(len(series.labels)):
            rows = (panels.codes == panel) & (series.codes == number)
            dodge = _DODGE * ((number + 0.5) / len(series.labels) - 0.5)
            _draw_series(axes, table[rows], levels.codes[rows] + dodge, number, layout.are_differences)
        _label_axes(axes, levels, layout, len(all_axes))
    title = table._title
    if layout.of_many_models and len(panels.labels) == 1 and not has_series:
        title = f"{title} of {panels.labels[0]}"
    title = literal(textwrap.fill(unquoted(title), _TITLE_WIDTH))
    if len(all_axes) > 1:
        figure.suptitle(title, fontsize="medium")
        (figure.supxlabel if layout.are_differences else figure.supylabel)(axis_label(layout.label), fontsize="medium")
        for axes, label in zip(all_axes, panels.labels):
            axes.set_title(literal(f"{panels.name} = {label}"), fontsize="medium")
    else:
        all_axes[0].set_title(title, fontsize="medium")
    if has_series:
        handles = [line for line in all_axes[0].lines if line.get_gid() == "estimates"][-len(series.labels) :]
        labels, name = [literal(label) for label in series.labels], literal(series.name)
        if ax is None:
            figure.legend(handles, labels, title=name, loc="outside right center", frameon=False)
        else:
            ax.legend(handles, labels, title=name)
    return figure


def _new_panels(count: int, height: float, layout: EstimateAxes) -> list["Axes"]:
    if count == 1:
        axes = axes_or_new(None)
        if layout.are_differences:
            cast("Figure", axes.figure).set_figheight(height)
        return [axes]
    down = math.ceil(count / _PANELS_ACROSS)
    across = math.ceil(count / down)
    figure = new_figure(figsize=(1.5 + 3.2 * across, height * down))
    panels: list[Axes] = []
    for number in range(count):
        shared = {"sharex": panels[0], "sharey": panels[0]} if panels else {}
        if layout.of_many_models:
            shared.pop("sharex", None)
        panels.append(figure.add_subplot(down, across, number + 1, **shared))
        panels[-1].spines[["top", "right"]].set_visible(False)
        panels[-1].tick_params(labelleft=number % across == 0)
    return panels


def _draw_series(axes: "Axes", rows: pd.DataFrame, places: np.ndarray, number: int, is_sideways: bool) -> None:
    estimate, lower, upper = (rows[name].to_numpy(float) for name in ("estimate", "lower", "upper"))
    colour = COLOURS[number]

    def point(place: Any, value: Any) -> tuple[Any, Any]:
        return (value, place) if is_sideways else (place, value)

    axes.plot(*point(places, estimate), MARKERS[number], color=colour, gid="estimates")
    bounded = [np.where(np.isinf(end), estimate, end) for end in (lower, upper)]
    (axes.hlines if is_sideways else axes.vlines)(places, bounded[0], bounded[1], color=colour, linewidth=2)
    # An interval that is open on one side runs to the edge of the axes, where it ends in an arrow.
    across = axes.get_yaxis_transform() if is_sideways else axes.get_xaxis_transform()
    arrow = {"arrowstyle": "->", "color": colour, "linewidth": 2, "shrinkA": 0, "shrinkB": 0}
    for edge, end in enumerate((lower, upper)):
        for row in np.flatnonzero(np.isinf(end) & np.isfinite(estimate)):
            start = point(places[row], estimate[row])
            axes.annotate("", point(places[row], edge), start, xycoords=across, textcoords="data", arrowprops=arrow)
    for place in places[np.isnan(estimate)]:
        style: dict[str, Any] = {"ha": "center", "va": "center", "rotation": 0 if is_sideways else 90}
        axes.text(*point(place, 0.5), "not estimable", transform=across, color=colour, fontsize="small", **style)
    if "letters" in rows:
        for place, top, letters in zip(places, np.fmax(bounded[1], estimate), rows["letters"]):
            if letters and np.isfinite(top):
                axes.annotate(literal(letters), point(place, top), (0, 3), textcoords="offset points", ha="center")


def _label_axes(axes: "Axes", levels: _Grouping, layout: EstimateAxes, panel_count: int) -> None:
    count = len(levels.labels)
    step = math.ceil(count / _MOST_LABELS)
    places, labels = range(0, count, step), [literal(label) for label in levels.labels[::step]]
    label = axis_label(layout.label) if panel_count == 1 else ""
    if layout.are_differences:
        axes.axvline(0, color="0.5", linewidth=0.8, linestyle="--", zorder=0)
        axes.set_yticks(places, labels)
        name = "" if levels.name == "contrast" else literal(levels.name)
        axes.set(ylim=(count - 0.5, -0.5), xlabel=label, ylabel=name)
        axes.margins(x=0.1)
        return
    axes.set_xticks(places, labels)
    if len(labels) * (1 + max(map(len, labels))) > _CHARACTERS_ACROSS / min(panel_count, 2):
        axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.5, count - 0.5), xlabel=literal(levels.name), ylabel=label)
    axes.margins(y=0.1)

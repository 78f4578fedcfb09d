"""What a plot of the fit shows: which variables vary, what is done with the others, and the means to draw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.columns import Column
from linmod.design.design import Design
from linmod.display.canvas import some_of
from linmod.display.level_order import reading_order
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.distributions import t_critical
from linmod.inference.effects.average_effects import at_sample_average
from linmod.inference.effects.feedback import lagged_responses
from linmod.inference.effects.means import marginal_means
from linmod.inference.effects.profiles import Profile, profile
from linmod.inference.effects.settings import (
    MAX_GRID,
    At,
    Names,
    Settings,
    combinations,
    describe_setting,
    observe_grid,
    read_settings,
    setting_texts,
    setting_values,
)
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear, linear
from linmod.report.default_view import is_discrete
from linmod.report.roles import Style, roles_of

_MOST_LINES = 24
"""More lines than this cannot be told apart."""
_CURVE_POINTS = 200
_SURFACE_POINTS = 25
_CONTOUR_POINTS = 41
"""Enough along an axis to look smooth. A surface or a map of contours has the square of its number."""
_TIED = 1e-13
"""Levels whose total weights are this close are equally common, so that rounding does not choose between them."""


class Band(NamedTuple):
    """The ends of an interval round each mean."""

    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Scene:
    """The variables of a plot, by the part that each plays in it, and the model's means.

    The arrays are indexed by group, and then by the settings of each variable across.
    """

    inference: Inference
    fit: Fit
    """The model's own. With absorbed effects, `inference` has their average for an intercept."""
    settings: Settings
    """A variable that is neither across nor in the groups is averaged over its settings, or held at its only one."""
    across: list[str]
    """The variable along the horizontal axis, or the two beneath a surface."""
    groups: list[str]
    """The variables whose combinations each have a line."""
    has_levels: bool
    """Whether the horizontal axis is one of levels."""
    is_logarithmic: bool
    """Whether the horizontal axis has a log scale."""
    means: Floats
    stderr: Floats
    df: Floats
    is_inestimable: Bools
    """Which means the data do not determine. The other NaNs are for levels of nested factors that never meet."""

    def band(self, kind: str, level: float) -> Band:
        stderr = self.stderr
        if kind == "prediction":
            # As in `predict`, a new observation has the average weight. Precision weights get no prediction band.
            weight = self.fit.total_weight / self.fit.nobs
            stderr = np.hypot(stderr, self.inference.residual_variance.sigma / math.sqrt(weight))
        margin = t_critical(self.df, level) * stderr
        return Band(self.means - margin, self.means + margin)

    def group_labels(self) -> list[str]:
        columns = []
        for name, places in combinations(self.settings, self.groups).items():
            texts = short_texts(self.settings[name])
            columns.append([texts[place] for place in places])
        return [", ".join(parts) for parts in zip(*columns)] or ["Fit"]

    def others(self) -> str:
        """What is done with the variables that are not drawn, as text."""
        others = {name: values for name, values in self.settings.items() if name not in self.across + self.groups}
        held = [f"{name} = {short_texts(values)[0]}" for name, values in others.items() if len(values) == 1]
        if absorbed := self.fit.design.formula.absorbed:
            held.append(f"the average effect of {' and '.join(term.label for term in absorbed)}")
        parts = []
        if averaged := [name for name, values in others.items() if len(values) > 1]:
            parts.append(f"averaged equally over {some_of(averaged)}")
        if held:
            parts.append(f"at {', '.join(held)}")
        return "; ".join(parts)


def short_texts(column: Column) -> list[str]:
    """The settings for ticks and legends: rounded, without trailing zeros, unless rounding would make two alike."""
    texts = []
    for place, value in enumerate(setting_values(column)):
        text = describe_setting(column, place)
        texts.append(f"{float(text):.12g}" if isinstance(value, float) and value % 1 else text)
    return texts if len(set(texts)) == len(texts) else setting_texts(column)


def set_scene(inference: Inference, x: Names, by: Names, at: At, style: Style, has_intervals: bool) -> Scene:
    fit = inference.fit
    design = fit.design
    if not design.predictors:
        raise LinmodError("The model has no variable to plot against. See plot_diagnostics() for its residuals.")
    profiles = profile(fit, design.predictors)
    fixed = read_settings(design, at)
    across, groups = roles_of(fit, profiles, x, by, fixed, style)

    is_surface = len(across) == 2
    is_logarithmic = not is_surface and _only_in_logarithms(design, across[0])
    has_levels = not is_surface and not is_logarithmic and _has_levels(profiles[across[0]], fixed.get(across[0]))
    chosen = {name: _group_values(profiles[name]) for name in groups if not is_discrete(profiles[name])}
    if has_levels:
        chosen |= _reordered_levels(across[0], profiles[across[0]])
    else:
        surface_points = _CONTOUR_POINTS if style == "contour" else _SURFACE_POINTS
        count = surface_points if is_surface else _CURVE_POINTS
        chosen |= {name: _axis_values(profiles[name], count, is_logarithmic) for name in across}
    chosen |= fixed
    settings = {name: found.grid for name, found in profiles.items()} | chosen
    _check_line_count(settings, groups)
    held = {name: _typical(profiles[name]) for name in _not_averaged(design, settings, groups + across)}
    settings |= held

    averaged = at_sample_average(inference if has_intervals else inference.classical())
    functions, positions = _means(averaged, settings, [*chosen, *held], across, groups)
    # A nested factor whose labels are reused brings its parents with it.
    groups = [name for name in positions if name not in across + groups] + groups
    _check_line_count(settings, groups)

    sizes = [len(settings[name]) for name in groups + across]
    cells = tuple(positions[name] for name in groups + across)

    def laid_out(values: float | Floats | Bools, absent: float) -> Floats:
        table = np.full(sizes, absent)
        table[cells] = values
        return table.reshape(-1, *sizes[len(groups) :])

    estimate, stderr, df = averaged.assess(functions)
    return Scene(
        averaged,
        fit,
        settings,
        across,
        groups,
        has_levels,
        is_logarithmic,
        means=laid_out(estimate, np.nan),
        stderr=laid_out(stderr, np.nan),
        df=laid_out(df, np.nan),
        is_inestimable=laid_out(np.isnan(estimate), 0.0) > 0,
    )


def _reordered_levels(name: str, found: Profile) -> Settings:
    """A factor's levels as a reader expects them; nothing if they are in that order already.

    The means are joined by lines, which would zigzag if week 12 came before week 4.
    """
    if found.tally is None:
        return {}
    order = reading_order(setting_texts(found.grid))
    return {} if order == sorted(order) else {name: found.grid[np.array(order)]}


class _Means(NamedTuple):
    """Marginal means, as linear functions of the coefficients."""

    functions: Linear
    positions: Mapping[str, Ints]
    """For each variable, where each mean lies among its settings."""


def _means(inference: Inference, settings: Settings, chosen: list[str], across: list[str], groups: list[str]) -> _Means:
    """`chosen` names the variables whose settings the plot or the user chose, in place of the usual grid."""
    fit = inference.fit
    if all(len(values) == 1 for name, values in settings.items() if name not in across + groups):
        # There is nothing to average. Only aliased columns can hide nested factors, whose cells do not all exist.
        if not fit.qr.aliased.size or lagged_responses(fit.design):
            positions = combinations(settings, groups + across)
            observed = observe_grid(fit.design, settings, positions)
            weights = fit.design.coding.layout.matrix(fit.design.rows(observed), fit.qr.shift)
            offset = 0.0 if observed.offset is None else observed.offset
            return _Means(linear(fit.solution, weights, offset), positions)
    means = marginal_means(inference, across, groups, {name: setting_values(settings[name]) for name in chosen})
    return _Means(means.functions, means.positions)


def _not_averaged(design: Design, settings: Settings, shown: list[str]) -> list[str]:
    """The factors to hold at one level: those with too many, or all if a lagged response rules out marginal means."""
    others = [name for name, values in settings.items() if name not in shown and len(values) > 1]
    if lagged_responses(design):
        return others
    drawn = math.prod(len(settings[name]) for name in shown)
    held: list[str] = []
    for term in design.formula.terms:
        read = design.env.columns_in(*(design.formula.variables[variable] for variable in term))
        averaged = sorted(
            (name for name in others if name in read and name not in held), key=lambda n: len(settings[n])
        )
        while averaged and drawn * math.prod(len(settings[name]) for name in averaged) > MAX_GRID:
            held.append(averaged.pop())
    return held


def _check_line_count(settings: Settings, groups: list[str]) -> None:
    if math.prod(len(settings[name]) for name in groups) > _MOST_LINES:
        remedy = f"Choose some levels with at={{{groups[0]!r}: [...]}}."
        raise LinmodError(f"by= gives over {_MOST_LINES} lines. {remedy}")


def _has_levels(found: Profile, given: Column | None) -> bool:
    """A number with two values is drawn as a factor, unless the user has given it values of their own."""
    return found.moments is None or (found.is_binary and given is None)


def _only_in_logarithms(design: Design, name: str) -> bool:
    env = design.env

    def is_plain_logarithm(node: Node) -> bool:
        function = env.builtin(node)
        is_logarithm = function is not None and function.logarithm is not None and not function.logarithm.added
        return is_logarithm and env.is_column(node.children[0])

    nodes = [node for node in design.formula.variables if name in env.columns_in(node)]
    return bool(nodes) and all(map(is_plain_logarithm, nodes))


def _axis_values(found: Profile, count: int, is_logarithmic: bool) -> Column:
    assert found.moments is not None
    spacing = np.geomspace if is_logarithmic else np.linspace
    return found.column_type.from_floats(spacing(found.moments.lowest, found.moments.highest, count))


def _group_values(found: Profile) -> Column:
    """A continuous variable's mean and one standard deviation either side, within its range."""
    moments = found.moments
    assert moments is not None
    values = moments.mean + moments.sd * np.array([-1, 0, 1])
    return found.column_type.from_floats(values.clip(moments.lowest, moments.highest))


def _typical(found: Profile) -> Column:
    """The mean of a number, or the commonest level of a factor."""
    if found.moments is not None:
        return found.column_type.from_floats(np.array([found.moments.mean]))
    assert found.tally is not None
    weights = found.tally.weight
    commonest = found.tally.levels[np.argmax(weights >= weights.max() * (1 - _TIED))]
    return found.grid[np.array([found.levels.index(commonest)])]

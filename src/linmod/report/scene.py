"""What a plot of the fit shows: which variables vary, where the others are held, and the values to draw."""

from dataclasses import dataclass

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.design.design import Design
from linmod.design.levels import Factor
from linmod.errors import LinmodError
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.effects.average_effects import at_sample_average
from linmod.inference.effects.prediction import Predictor
from linmod.inference.effects.settings import (
    At,
    Names,
    Profile,
    Settings,
    combinations,
    describe_setting,
    observe_grid,
    profile,
    read_settings,
    variable_names,
)
from linmod.inference.inference import Inference
from linmod.report.thinning import thin
from linmod.sample.batch import Batch

_MOST_CHOSEN_LINES = 8
"""A factor gets a line for each level unasked only if each can have a colour of its own."""
_CURVE_POINTS = 200
_SURFACE_POINTS = 25
"""Enough along an axis to look smooth. A surface has the square of its number."""
_TIED = 1e-13
"""Levels whose total weights are this close are equally common, so that rounding does not choose between them."""


@dataclass(frozen=True)
class Scene:
    """The variables of a plot, by the part that each plays in it."""

    inference: Inference
    settings: Settings
    """The values at which to predict. A variable that is neither across nor in the groups is held at one value."""
    across: list[str]
    """The variable along the horizontal axis, or the two beneath a surface."""
    groups: list[str]
    """The variables whose combinations each have a line."""
    is_logarithmic: bool
    """Whether the horizontal axis has a log scale."""
    fit: Fit
    """The model's own. With absorbed effects, `inference` has their average for an intercept."""

    def predictions(self, interval: str | None = None, level: float = 0.95) -> Floats:
        """An array indexed by group, then by grid point, and with an interval then by fit, stderr, lower and upper."""
        design = self.inference.fit.design
        observed = observe_grid(design, self.settings, combinations(self.settings, self.groups + self.across))
        # As in `predict`, a new observation has the average weight. Precision weights get no prediction band.
        predictor = Predictor(self.inference, interval, level, weight=self.fit.total_weight / self.fit.nobs)
        values = predictor(design.rows(observed), observed)
        return values.reshape(-1, *(len(self.settings[name]) for name in self.across), *values.shape[1:])

    def points(self) -> Floats:
        """For some rows: the response, each variable across, and the group. A level is given by its position."""
        # `values` may be sent to workers, so it must not refer to the scene, which holds the data.
        settings = self.settings
        across = self.across
        groups = self.groups
        least_squares, averaged, design = (
            self.fit.least_squares,
            self.inference.fit.least_squares,
            self.inference.fit.design,
        )

        def response(batch: Batch) -> Floats | None:
            """Absorbed effects would hide the fit, so each row's are replaced by the average ones."""
            observed = batch.observed
            if not batch.effect_codes:
                return observed.response
            offset = 0 if observed.offset is None else observed.offset
            return averaged.fitted(design.rows(observed)) + offset + least_squares.residuals(batch.rows)

        def values(batch: Batch) -> Floats:
            group = np.zeros(len(batch.rows))
            for name in groups:
                group = group * len(settings[name]) + _place(batch, name, settings[name], nearest=True)
            positions = [_place(batch, name, settings[name], nearest=False) for name in across]
            return np.array([response(batch), *positions, group]).T

        return thin(self.fit.sample, values).values

    def group_labels(self) -> list[str]:
        positions = combinations(self.settings, self.groups).items()
        columns = [[describe_setting(self.settings[name], place) for place in places] for name, places in positions]
        return [", ".join(parts) for parts in zip(*columns)] or ["Fit"]

    def held(self) -> str:
        """The values of the variables that do not vary, as text."""
        others = [name for name in self.settings if name not in self.across + self.groups]
        held = [f"{name} = {describe_setting(self.settings[name], 0)}" for name in others]
        if absorbed := self.fit.design.formula.absorbed:
            held.append(f"the average effect of {' and '.join(term.label for term in absorbed)}")
        return ", ".join(held)


def _place(batch: Batch, name: str, setting: Column, nearest: bool) -> Floats:
    """Each row's position among the setting's levels. A number is itself, or the position of the `nearest` setting."""
    block = batch.observed.block
    if isinstance(setting, Labels):
        own = batch.observed.used(block.labels(name))
        places = Factor(tuple(setting.levels[code] for code in setting.codes)).places(own.levels)
        return own.mapped(np.where(places < 0, np.nan, places).tolist(), np.nan)
    values = floats(batch.observed.used(block.column(name)))
    return np.abs(values[:, None] - floats(setting)).argmin(axis=1) if nearest else values


def set_scene(inference: Inference, x: Names, by: Names, at: At, has_intervals: bool) -> Scene:
    design = inference.fit.design
    if not design.predictors:
        raise LinmodError("The model has no variable to plot against. See plot_diagnostics() for its residuals.")
    profiles = profile(inference.fit, design.predictors)
    fixed = read_settings(design, at)
    across = variable_names(design, x)
    groups = variable_names(design, by)

    free = [name for name in profiles if name not in groups and name not in fixed] or list(profiles)
    if not across:
        across = [_choose_across(design, profiles, free)]
    is_surface = len(across) == 2
    if len(across) > 2 or set(across) & set(groups) or (is_surface and any(profiles[name].tally for name in across)):
        raise LinmodError("x is one variable, or two numeric ones for a surface; by names other variables.")

    groups += [name for name, values in fixed.items() if len(values) > 1 and name not in across + groups]
    if by is None and not groups and not is_surface:
        groups = _choose_group(design, profiles, across[0], [name for name in free if name not in across])

    is_logarithmic = not is_surface and _only_in_logarithms(design, across[0])
    settings = {name: _group_values(found) if name in groups else _typical(found) for name, found in profiles.items()}
    settings |= {name: _axis_values(profiles[name], is_surface, is_logarithmic) for name in across}
    averaged = at_sample_average(inference if has_intervals else inference.classical())
    return Scene(averaged, settings | fixed, across, groups, is_logarithmic, inference.fit)


def _partners(design: Design, name: str) -> set[str]:
    """The raw variables that share a term with this one."""
    formula = design.formula
    terms = [set(design.env.columns_in(*(formula.variables[index] for index in term))) for term in formula.terms]
    return {other for term in terms if name in term for other in term} - {name}


def _is_discrete(found: Profile) -> bool:
    return found.moments is None or found.is_binary


def _choose_across(design: Design, profiles: dict[str, Profile], free: list[str]) -> str:
    """The first continuous variable; or else the largest factor, preferring those that interact."""
    continuous = [name for name in free if not _is_discrete(profiles[name])]
    if continuous:
        return continuous[0]
    return max(free, key=lambda name: (bool(_partners(design, name)), len(profiles[name].grid)))


def _choose_group(design: Design, profiles: dict[str, Profile], across: str, free: list[str]) -> list[str]:
    """A small factor that interacts with the variable across; or else a number that does; or else any small factor."""
    small = [name for name in free if _is_discrete(profiles[name]) and len(profiles[name].grid) <= _MOST_CHOSEN_LINES]
    continuous = [name for name in free if not _is_discrete(profiles[name])]
    partners = _partners(design, across)
    interacting = [name for name in small + continuous if name in partners]
    return (interacting or small)[:1]


def _only_in_logarithms(design: Design, name: str) -> bool:
    env = design.env

    def is_plain_logarithm(node: Node) -> bool:
        function = env.builtin(node)
        is_logarithm = function is not None and function.logarithm is not None and not function.logarithm.added
        return is_logarithm and env.is_column(node.children[0])

    nodes = [node for node in design.formula.variables if name in env.columns_in(node)]
    return bool(nodes) and all(map(is_plain_logarithm, nodes))


def _axis_values(found: Profile, is_surface: bool, is_logarithmic: bool) -> Column:
    if found.moments is None:
        return found.grid
    ends = found.moments.lowest, found.moments.highest
    if found.is_binary and not is_surface and not is_logarithmic:
        return found.grid.as_labels()
    spacing = np.geomspace if is_logarithmic else np.linspace
    return found.column_type.from_floats(spacing(*ends, _SURFACE_POINTS if is_surface else _CURVE_POINTS))


def _group_values(found: Profile) -> Column:
    """Every level; or for a continuous variable, its mean and one standard deviation either side, within its range."""
    moments = found.moments
    if moments is None or found.is_binary:
        return found.grid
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

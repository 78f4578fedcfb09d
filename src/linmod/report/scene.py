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
from linmod.formula.syntax import Node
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
from linmod.sample.sample import Batch

_MOST_CHOSEN_LINES = 8


@dataclass(frozen=True)
class Scene:
    inference: Inference
    settings: Settings
    across: list[str]
    groups: list[str]
    is_logarithmic: bool

    def predictions(self, interval: str | None = None, level: float = 0.95) -> Floats:
        """By group, by grid point, and with an interval by fit, stderr, lower and upper."""
        design = self.inference.fit.design
        observed = observe_grid(design, self.settings, combinations(self.settings, self.groups + self.across))
        values = Predictor(self.inference, interval, level)(design.rows(observed), observed)
        return values.reshape(-1, *(len(self.settings[name]) for name in self.across), *values.shape[1:])

    def points(self) -> Floats:
        """For some rows: the response, each variable across, and the group. A level is given by its position."""
        settings, across, groups = self.settings, self.across, self.groups

        def values(batch: Batch) -> Floats:
            group = np.zeros(len(batch.rows))
            for name in groups:
                group = group * len(settings[name]) + _place(batch, name, settings[name], nearest=True)
            positions = [_place(batch, name, settings[name], nearest=False) for name in across]
            return np.array([batch.observed.response, *positions, group]).T

        return thin(self.inference.fit.sample, values).values

    def group_labels(self) -> list[str]:
        positions = combinations(self.settings, self.groups).items()
        columns = [[describe_setting(self.settings[name], place) for place in places] for name, places in positions]
        return [", ".join(parts) for parts in zip(*columns)] or ["Fit"]

    def held(self) -> str:
        others = [name for name in self.settings if name not in self.across + self.groups]
        return ", ".join(f"{name} = {describe_setting(self.settings[name], 0)}" for name in others)


def _place(batch: Batch, name: str, setting: Column, nearest: bool) -> Floats:
    block = batch.observed.block
    if isinstance(setting, Labels):
        own = batch.observed.used(block.labels(name))
        places = Factor(tuple(setting.levels[code] for code in setting.codes)).places(own.levels)
        return own.mapped(np.where(places < 0, np.nan, places).tolist(), np.nan)
    values = floats(batch.observed.used(block.column(name)))
    return np.abs(values[:, None] - floats(setting)).argmin(axis=1) if nearest else values


def set_scene(inference: Inference, x: Names, by: Names, at: At) -> Scene:
    design = inference.fit.design
    if not design.predictors:
        raise LinmodError("The model has no variable to plot against. See plot_diagnostics() for its residuals.")
    profiles, fixed = profile(inference.fit, design.predictors), read_settings(design, at)
    across, groups = variable_names(design, x), variable_names(design, by)
    free = [name for name in profiles if name not in groups and name not in fixed] or list(profiles)
    across = across or [_choose_across(design, profiles, free)]
    if len(across) > 2 or set(across) & set(groups) or (len(across) == 2 and any(profiles[n].tally for n in across)):
        raise LinmodError("x is one variable, or two numeric ones for a surface; by names other variables.")
    groups += [name for name, values in fixed.items() if len(values) > 1 and name not in across + groups]
    if by is None and not groups and len(across) == 1:
        groups = _choose_group(design, profiles, across[0], [name for name in free if name not in across])
    is_logarithmic = len(across) == 1 and _only_in_logarithms(design, across[0])
    settings = {name: _group_values(found) if name in groups else _typical(found) for name, found in profiles.items()}
    settings |= {name: _axis_values(profiles[name], len(across) == 2, is_logarithmic) for name in across}
    return Scene(inference, settings | fixed, across, groups, is_logarithmic)


def _partners(design: Design, name: str) -> set[str]:
    """The raw variables that share a term with this one."""
    formula, env = design.formula, design.env
    terms = [set(env.columns_in(*(formula.variables[v] for v in term))) for term in formula.terms]
    return {other for term in terms if name in term for other in term} - {name}


def _is_discrete(found: Profile) -> bool:
    return found.moments is None or found.is_binary


def _choose_across(design: Design, profiles: dict[str, Profile], free: list[str]) -> str:
    """The first continuous variable; or else the largest factor, preferring those that interact."""
    continuous = [name for name in free if not _is_discrete(profiles[name])]
    return (continuous or [max(free, key=lambda name: (bool(_partners(design, name)), len(profiles[name].grid)))])[0]


def _choose_group(design: Design, profiles: dict[str, Profile], across: str, free: list[str]) -> list[str]:
    """A small factor that interacts with the variable across; or else a number that does; or else any small factor."""
    small = [name for name in free if _is_discrete(profiles[name]) and len(profiles[name].grid) <= _MOST_CHOSEN_LINES]
    continuous, partners = [name for name in free if not _is_discrete(profiles[name])], _partners(design, across)
    return [*(name for name in small + continuous if name in partners), *small][:1]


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
    return found.column_type.from_floats(spacing(*ends, 25 if is_surface else 200))


def _group_values(found: Profile) -> Column:
    if found.moments is None or found.is_binary:
        return found.grid
    _, mean, _, lowest, highest = found.moments
    return found.column_type.from_floats((mean + found.moments.sd * np.array([-1, 0, 1])).clip(lowest, highest))


def _typical(found: Profile) -> Column:
    if found.moments is not None:
        return found.column_type.from_floats(np.array([found.moments.mean]))
    assert found.tally is not None
    return found.grid[np.array([found.levels.index(found.tally.levels[found.tally.weight.argmax()])])]

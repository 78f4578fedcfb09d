"""Marginal means, as emmeans defines them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from linmod.design.names import columns_in
from linmod.display.table import Table, titled
from linmod.errors import LinmodError
from linmod.inference.inference import Inference, Linear, linear, tidy_columns
from linmod.inference.settings import (
    At,
    Names,
    Settings,
    combinations,
    describe_setting,
    observe_grid,
    profile,
    read_settings,
    settings_index,
    variable_names,
)
from linmod.linalg.layout import dense


class Means(NamedTuple):
    functions: Linear
    settings: Settings
    by: list[str]
    compared: list[str]
    """Slowest first, so that the first one the user named varies fastest, as in emmeans."""
    note: str


def marginal_means(inference: Inference, variables: Names, by: Names, at: At) -> Means:
    fit, design = inference.fit, inference.fit.design
    groups = variable_names(design, by)
    compared = [name for name in variable_names(design, variables) if name not in groups][::-1]
    if not compared:
        raise LinmodError("Name a variable to compare, other than those in by=.")
    settings = read_settings(design, at)
    if free := [name for name in design.predictors if name not in settings]:
        settings |= {name: found.grid for name, found in profile(fit, free).items()}
    focus = groups + compared
    others = [name for name in design.predictors if name not in focus]
    averaged = [name for name in others if len(settings[name]) > 1]
    held = [f"{name} = {describe_setting(settings[name], 0)}" for name in others if name not in averaged]
    notes = [f"Averaged equally over {', '.join(averaged)}."] * bool(averaged) + [f"At {', '.join(held)}."] * bool(held)
    return Means(_average_over_grid(inference, settings, focus), settings, groups, compared, " ".join(notes))


def _average_over_grid(inference: Inference, settings: Settings, focus: list[str]) -> Linear:
    """For each combination of the focus variables, the design row averaged over all the other settings.

    A term's average involves only its own variables, so the full grid, which can be vast, is never built.
    """
    design, solution, layout = inference.fit.design, inference.fit.solution, inference.fit.sample.layout
    formula, count = design.formula, math.prod(len(settings[name]) for name in focus)

    def averaged(nodes: Sequence[Any]) -> frozenset[str]:
        names = {name for node in nodes for name in columns_in(node, design.recipe.env)}
        return frozenset(name for name in names if name not in focus and len(settings[name]) > 1)

    columns: dict[frozenset[str], list[int]] = defaultdict(list)
    columns[averaged(formula.offsets)].append(solution.constant_column)
    for term, own in zip(formula.terms, design.coding.term_columns):
        columns[averaged([formula.variables[v] for v in term])] += own
    weights, offset = np.zeros((count, layout.width)), np.zeros(count)
    for names, chosen in columns.items():
        observed = observe_grid(design, settings, combinations(settings, [*focus, *sorted(names)]))
        each = observed.size // count
        shares, groups = np.full(observed.size, 1 / each), np.arange(count).repeat(each)
        sums = layout.group_sums(design.rows(observed), shares, groups, count, solution.shift)
        weights[:, chosen] = dense(sums)[:, chosen]
        if observed.offset is not None and names == averaged(formula.offsets):
            offset = observed.offset.reshape(count, each).mean(axis=1)
    return linear(solution, weights, offset)


def means_table(inference: Inference, variables: Names, by: Names, at: At, level: float) -> Table:
    means = marginal_means(inference, variables, by, at)
    positions = combinations(means.settings, means.by + means.compared)
    index = settings_index(means.settings, {name: positions[name] for name in means.by + means.compared[::-1]})
    title = f"Marginal means of {inference.fit.design.formula.response.text}"
    columns = tidy_columns(*inference.assess(means.functions), level)
    return titled(columns, title, means.note, inference.interval_note(level), index=index)

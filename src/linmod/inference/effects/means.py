"""Marginal means, as emmeans defines them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.source import RowsAbsentError
from linmod.display.table import Table, titled
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.effects.average_effects import at_equal_average
from linmod.inference.effects.feedback import lagged_responses
from linmod.inference.effects.reference_grid import ReferenceGrid, reference_grid
from linmod.inference.effects.settings import (
    At,
    Names,
    Settings,
    describe_setting,
    observe_grid,
    profile,
    read_settings,
    settings_index,
    variable_names,
)
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear, linear
from linmod.inference.tidy import tidy_columns
from linmod.linalg.matrices import dense


class Means(NamedTuple):
    """Marginal means as linear functions of the coefficients, and the settings at which each is taken."""

    functions: Linear
    settings: Settings
    positions: Mapping[str, Ints]
    """For each variable in `by` and `compared`, each mean's position among its settings."""
    by: list[str]
    compared: list[str]
    """Slowest first, so that the first one the user named varies fastest, as in emmeans."""
    note: str


def marginal_means(inference: Inference, variables: Names, by: Names, at: At) -> Means:
    """A mean for each combination of `variables` and `by` that can occur, in the order of the `by` groups."""
    design = inference.fit.design
    for node in lagged_responses(design):
        message = (
            f"Marginal means would hold {node.text} fixed, although it follows the other variables. "
            "Use effect() for a long-run difference, or predict() at chosen values."
        )
        raise LinmodError(node.span.annotate(message))
    groups = variable_names(design, by)
    compared = [name for name in variable_names(design, variables) if name not in groups][::-1]
    if not compared:
        raise LinmodError("Name a variable to compare, other than those in by=.")
    grid = _grid(inference.fit, read_settings(design, at))
    groups = [name for name in grid.with_parents(groups) if name not in compared]
    compared = [name for name in grid.with_parents(compared) if name not in groups]
    focus = groups + compared
    sizes = [len(grid.settings[name]) for name in focus]
    cells = np.unique(_cell_numbers(grid, focus, grid.points(focus).positions))
    if not len(cells):
        raise LinmodError(f"The levels given in at= never occur together. {grid.note} Choose levels that do.")
    positions = dict(zip(focus, np.unravel_index(cells, sizes)))
    functions = _average_over_grid(inference.fit, grid, focus, cells)
    return Means(functions, grid.settings, positions, groups, compared, _note(design.predictors, grid, focus))


def _grid(fit: Fit, at: Settings) -> ReferenceGrid:
    try:
        profiles = profile(fit, fit.design.predictors)
    except RowsAbsentError:
        # A loaded model has no rows, and needs none if `at` sets every variable.
        if at.keys() >= set(fit.design.predictors):
            return ReferenceGrid(at)
        raise
    return reference_grid(fit, {name: found.grid for name, found in profiles.items()}, at)


def _note(predictors: Sequence[str], grid: ReferenceGrid, focus: Sequence[str]) -> str:
    """Say what was done with the variables that the table does not show."""
    parents = {parent for name in focus if name in grid.nested for parent in grid.nested[name].parents}
    others = [name for name in predictors if name not in focus]
    averaged = [name for name in others if len(grid.settings[name]) > 1 and name not in parents]
    held = [f"{name} = {describe_setting(grid.settings[name], 0)}" for name in others if len(grid.settings[name]) == 1]
    sentences = []
    if averaged:
        sentences.append(f"Averaged equally over {', '.join(averaged)}.")
    if held:
        sentences.append(f"At {', '.join(held)}.")
    return " ".join([*sentences, grid.note]).strip()


def _cell_numbers(grid: ReferenceGrid, focus: Sequence[str], positions: Mapping[str, Ints]) -> Ints:
    """Number each point's combination of the focus variables, the last varying fastest."""
    sizes = [len(grid.settings[name]) for name in focus]
    return np.asarray(np.ravel_multi_index([positions[name] for name in focus], sizes))


def _average_over_grid(fit: Fit, grid: ReferenceGrid, focus: list[str], cells: Ints) -> Linear:
    """For each of these combinations of the focus variables, the design row averaged over all the other settings.

    A term's average involves only its own variables, so the full grid, which can be vast, is never built.
    """
    design, qr, layout = fit.design, fit.qr, fit.design.coding.layout
    formula = design.formula
    count = len(cells)

    def averaged_over(nodes: Sequence[Node]) -> frozenset[str]:
        names = {name for node in nodes for name in design.env.columns_in(node)}
        return frozenset(name for name in names if name not in focus and len(grid.settings[name]) > 1)

    # Columns that are averaged over the same variables share a grid. The constant goes with the offsets, so that
    # the offsets have a grid even if no term shares it.
    offset_names = averaged_over(formula.offsets)
    columns_by_names: dict[frozenset[str], list[int]] = defaultdict(list)
    columns_by_names[offset_names].append(qr.roles.constant)
    for term, columns in zip(formula.terms, design.coding.term_columns):
        columns_by_names[averaged_over([formula.variables[variable] for variable in term])] += columns

    weights = np.zeros((count, layout.width))
    offset = np.zeros(count)
    has_empty_cell = np.zeros(count, bool)
    for names, chosen in columns_by_names.items():
        points = grid.points(focus, sorted(names))
        mean_of_point = cells.searchsorted(_cell_numbers(grid, focus, points.positions))
        shares = points.weights / np.bincount(mean_of_point, points.weights)[mean_of_point]
        has_empty_cell[mean_of_point[points.is_empty]] = True
        observed = observe_grid(design, grid.settings, points.positions)
        sums = layout.group_sums(design.rows(observed), shares, mean_of_point, count, qr.shift)
        weights[:, chosen] = dense(sums)[:, chosen]
        if observed.offset is not None and names == offset_names:
            offset += np.bincount(mean_of_point, shares * observed.offset, count)
    weights[has_empty_cell] = np.nan
    return linear(fit.solution, weights, offset)


def means_table(inference: Inference, variables: Names, by: Names, at: At, level: float) -> Table:
    absorbed = " and ".join(term.label for term in inference.fit.design.formula.absorbed)
    variable_names(inference.fit.design, variables)  # which says so if one is absorbed
    inference = at_equal_average(inference)
    means = marginal_means(inference, variables, by, at)
    averaged = f"Averaged equally over the absorbed effects of {absorbed}." if absorbed else ""
    index = settings_index(means.settings, {name: means.positions[name] for name in means.by + means.compared[::-1]})
    title = f"Marginal means of {inference.fit.design.formula.response.text}"
    columns = tidy_columns(inference.assess(means.functions), level)
    return titled(columns, title, means.note, averaged, inference.interval_note(level), index=index)

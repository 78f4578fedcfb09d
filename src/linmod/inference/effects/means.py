"""Marginal means, as emmeans defines them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.source import RowsAbsentError
from linmod.design.design import Design
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.errors import LinmodError, check_choice
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.blanks import blank_notes
from linmod.inference.effects.average_effects import at_equal_average
from linmod.inference.effects.changes import slope_of
from linmod.inference.effects.feedback import lagged_responses
from linmod.inference.effects.letters import letter_display
from linmod.inference.effects.profiles import profile
from linmod.inference.effects.reference_grid import ReferenceGrid, reference_grid
from linmod.inference.effects.settings import (
    At,
    Names,
    Settings,
    describe_setting,
    observe_grid,
    read_settings,
    read_specification,
    setting_texts,
    settings_index,
    variable_names,
)
from linmod.inference.effects.transformation import response_transformation
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear, linear
from linmod.inference.tidy import df_column, tidy_columns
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

    def groups(self) -> list[Ints]:
        """The positions of the means in each `by` group. With nesting the groups differ in size."""
        count = len(self.functions.estimate)
        starts_group = np.zeros(count, bool)
        for name in self.by:
            starts_group[1:] |= np.diff(self.positions[name]) != 0
        return np.split(np.arange(count), starts_group.nonzero()[0])

    def labels(self) -> list[str]:
        """Each mean's levels of the compared variables, as text."""
        values = [setting_texts(self.settings[name][self.positions[name]]) for name in reversed(self.compared)]
        return [" ".join(cell) for cell in zip(*values)]

    def check_comparable(self) -> None:
        name = self.compared[0]
        if all(len(self.settings[compared]) == 1 for compared in self.compared):
            remedy = f"Fit it as a factor, C({name}), or give two or more values with at=."
            raise LinmodError(f"{name} is at one value. {remedy}")
        if max(map(len, self.groups())) < 2:
            raise LinmodError(f"No group has two levels of {name} to compare, because of nesting. Change by= or at=.")


def marginal_means(inference: Inference, variables: Names, by: Names, at: At, slope: str | None = None) -> Means:
    """A mean for each combination of `variables` and `by` that can occur, in the order of the `by` groups.

    slope: a numeric variable. Then the prediction's derivative in it is averaged, as emtrends does.
    """
    design = inference.fit.design
    check_no_lagged_response(design)
    compared, groups = read_specification(design, variables, by)
    if not compared:
        raise LinmodError("Name a variable to compare, other than those in by=.")
    if slope is not None:
        if not isinstance(slope, str):
            raise LinmodError("slope= takes the name of one numeric variable, as in pairwise('g', slope='x').")
        (slope,) = variable_names(design, slope)
    grid = _grid(inference.fit, read_settings(design, at))
    return means_on_grid(inference.fit, grid, compared[::-1], groups, slope)


def check_no_lagged_response(design: Design) -> None:
    if lagged := lagged_responses(design):
        message = (
            f"Marginal means would hold {lagged[0].text} fixed, although it follows the other variables. "
            "Use effect() for a long-run difference, or predict() at chosen values."
        )
        raise LinmodError(lagged[0].span.annotate(message))


def means_on_grid(
    fit: Fit, grid: ReferenceGrid, compared: list[str], groups: list[str], slope: str | None = None
) -> Means:
    """The means at the levels of the compared variables, of which the last varies fastest, within the groups."""
    groups = [name for name in grid.with_parents(groups) if name not in compared]
    compared = [name for name in grid.with_parents(compared) if name not in groups]
    focus = groups + compared
    sizes = [len(grid.settings[name]) for name in focus]
    cells = np.unique(_cell_numbers(grid, focus, grid.points(focus).positions))
    if not len(cells):
        raise LinmodError(f"The levels given in at= never occur together. {grid.note} Choose levels that do.")
    positions = dict(zip(focus, np.unravel_index(cells, sizes)))
    functions = _average_over_grid(fit, grid, focus, cells, slope)
    return Means(functions, grid.settings, positions, groups, compared, _note(fit.design.predictors, grid, focus))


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


def _average_over_grid(fit: Fit, grid: ReferenceGrid, focus: list[str], cells: Ints, slope: str | None) -> Linear:
    """For each of these combinations of the focus variables, the design row averaged over all the other settings.

    A term's average involves only its own variables, so the full grid, which can be vast, is never built.
    """
    design, qr, layout = fit.design, fit.qr, fit.design.coding.layout
    formula = design.formula
    count = len(cells)
    rates = None if slope is None else slope_of(fit, slope, elasticity=False, logarithm=None)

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
        if rates is None:
            sums = layout.group_sums(design.rows(observed), shares, mean_of_point, count, qr.shift)
            offsets = observed.offset
        else:
            # A column's shift is a constant, so it has no part in the column's derivative.
            (change,) = rates(observed)
            sums = layout.group_sums(change.rows, shares, mean_of_point, count)
            offsets = change.constant
        weights[:, chosen] = dense(sums)[:, chosen]
        if offsets is not None and names == offset_names:
            offset += np.bincount(mean_of_point, shares * offsets, count)
    weights[has_empty_cell] = np.nan
    return linear(fit.solution, weights, offset)


def means_table(
    inference: Inference, variables: Names, by: Names, at: At, letters: bool, scale: str, level: float
) -> EstimateTable:
    check_choice("scale", scale, ("model", "response"))
    design = inference.fit.design
    read_specification(design, variables, by)  # which says so if a variable is absorbed
    transformation = response_transformation(design) if scale == "response" else None
    averaged = at_equal_average(inference)
    means = marginal_means(averaged, variables, by, at)
    estimates = averaged.assess(means.functions)
    columns: dict[str, Any] = tidy_columns(estimates, level) | {"df": df_column(estimates)}
    notes = [means.note]
    if absorbed := " and ".join(term.label for term in design.formula.absorbed):
        notes.append(f"Averaged equally over the absorbed effects of {absorbed}.")
    notes.append(averaged.interval_note(level))
    response = design.formula.response.text
    if transformation is not None:
        columns |= transformation.undone(columns)
        notes.append(
            f"Averages and tests are made on the scale of {response}, and then the means are transformed back."
        )
        response = transformation.inside.text
    if letters:
        display = letter_display(averaged, means.functions, means.groups(), level)
        columns["letters"] = display.letters
        notes += display.notes
    notes += blank_notes(averaged, estimates, means.functions.take, inference.fit)
    index = settings_index(means.settings, {name: means.positions[name] for name in means.by + means.compared[::-1]})
    axes = EstimateAxes(len(means.by), f"Mean of {response}, with {percent(level)} interval", are_differences=False)
    return estimate_table(columns, f"Marginal means of {response}", notes, index, axes)

"""Quantities with a value for each row, shared by the passes that need them."""

from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import Block
from linmod.fit import Batch, Fit, linear_predictor, residuals
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution

LEVERAGE_ONE = 1e-10
"""A leverage this close to 1 is 1."""


def scaled_residuals(layout: Layout, solution: Solution, rows: Rows, sigma: float) -> Floats:
    """√w·r/σ, which under the model all have about unit variance."""
    return rows.weigh(residuals(layout, solution, rows)) / sigma


def directions(layout: Layout, solution: Solution, rows: Rows) -> Floats:
    """x·R⁻¹ for each row: the direction of its fitted value."""
    return layout.times(rows, solution.to_directions, solution.shift)


def basis(layout: Layout, solution: Solution, rows: Rows) -> Floats:
    """These rows of Q."""
    return rows.weigh(directions(layout, solution, rows))


def leverage(layout: Layout, solution: Solution, rows: Rows) -> Floats:
    lengths = layout.squared_lengths(rows, solution.to_directions, solution.shift, solution.condition)
    return lengths if rows.weights is None else lengths * rows.weights


def fitted_series(fit: Fit) -> Any:
    layout, solution = fit.sample.layout, fit.solution

    def fitted(batch: Batch) -> Floats:
        values, offset = linear_predictor(layout, solution, batch.rows), batch.observed.offset
        return values if offset is None else values + offset

    return fit.sample.tabulate(fitted, "fitted")


def residual_series(fit: Fit) -> Any:
    layout, solution = fit.sample.layout, fit.solution
    return fit.sample.tabulate(lambda batch: residuals(layout, solution, batch.rows), "residuals")


def dropped_table(fit: Fit) -> Any:
    design, names = fit.design, list(fit.dropped.by_variable)

    def table(block: Block) -> pd.DataFrame:
        missing, none = design.observe(block).missing, np.zeros(len(block), bool)
        flags = pd.DataFrame({name: missing.get(name, none) for name in names}, block.index, dtype=bool)
        return flags.loc[flags.any(axis=1).to_numpy()]

    return fit.sample.source.tabulate(table, design.recipe.needs, lambda: pd.DataFrame(columns=names, dtype=bool))

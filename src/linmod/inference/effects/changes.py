"""How each row's prediction changes with a raw variable: its slope, its elasticity, or a finite difference."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.labels import Labels
from linmod.design.design import Design
from linmod.design.screening import RowList
from linmod.design.variables import Observed
from linmod.errors import LinmodError
from linmod.expression.functions.record import Logarithm
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.inference.effects.settings import Settings
from linmod.linalg.rows import Rows


class Change(NamedTuple):
    """A quantity for each row, as `rows`·β + `constant` near the estimates. The columns are not shifted."""

    rows: Rows
    constant: Floats

    def scaled(self, scale: Floats) -> "Change":
        columns = [column if is_unchanged(column) else column * scale for column in self.rows.columns]
        return Change(Rows(columns, self.rows.codes), self.constant * scale)


def is_unchanged(column: Floats) -> bool:
    """Whether this is the one zero, repeated without a stride, that stands for a column which does not change."""
    return column.strides == (0,) and len(column) > 0 and column[0] == 0


Changes = Callable[[Observed], list[Change]]
"""Gives a quantity for some rows, as parts that add up to it. The parts may have their factors at different levels."""


class NoSlopeError(LinmodError):
    """The prediction does not change smoothly with the variable."""


def slope_of(fit: Fit, name: str, elasticity: bool, logarithm: Logarithm | None) -> Changes:
    """The function that gives each row's slope or elasticity in a raw variable."""
    design, env = fit.design, fit.design.env
    numeric = [node for node, is_factor in zip(design.formula.variables, design.is_factor) if not is_factor]
    column_type = env.column_types.get(name)
    if name not in env.columns_in(*numeric, *design.formula.offsets) or (column_type and column_type.kind == "text"):
        raise NoSlopeError(f"{name} is a factor in this model, so it has no slope. Use effect() or pairwise().")
    design.expressions.check_applies_to_other_values(
        *(node for node in design.right_side if name in env.columns_in(node))
    )
    if not elasticity:
        return partial(_slope, design, name)
    if column_type and column_type.kind == "date":
        raise NoSlopeError(f"{name} holds dates, which have no zero to measure a percentage from. Use its slope.")
    if logarithm is not None and not logarithm.added:
        return partial(_log_elasticity, design, name, logarithm)
    if fit.sample.absorbed is not None:
        raise LinmodError(
            "This elasticity divides by each row's prediction, and so depends on every absorbed effect. "
            "Fit the logarithm of the response, or ask for the slope."
        )
    return partial(_elasticity, fit.without_rows(), name, logarithm)


def _slope(design: Design, name: str, observed: Observed) -> list[Change]:
    rates = design.rates(observed, {name: 1.0})
    if rates is None:
        raise NoSlopeError(f"{name} enters this model only through steps, so it has no slope. Use effect().")
    undefined = ~np.isfinite(sum((column for column in rates.rows.columns if not is_unchanged(column)), rates.offset))
    if undefined.any():
        rows = RowList.of(observed.block, observed.among_all_rows(undefined.astype(float)) == 1)
        raise LinmodError(
            f"The prediction has no finite slope in {name} in {rows}: there a function jumps, or is vertical as sqrt "
            "is at 0. Use effect() for a finite change, or choose other values with at=."
        )
    return [Change(rates.rows, rates.offset)]


def _log_elasticity(design: Design, name: str, logarithm: Logarithm, observed: Observed) -> list[Change]:
    """That of a response whose plain logarithm is modelled, which is linear in the coefficients."""
    (slope,) = _slope(design, name, observed)
    return [slope.scaled(floats(observed.used(observed.block.column(name))) * logarithm.rate)]


def _elasticity(fit: Fit, name: str, logarithm: Logarithm | None, observed: Observed) -> list[Change]:
    """x·slope·g(fitted), made linear in the coefficients about their estimates, as the delta method needs.

    g is the derivative of the logarithm of the untransformed response with respect to the fitted value.
    """
    rows = fit.design.rows(observed)
    (slope,) = _slope(fit.design, name, observed)
    x = floats(observed.used(observed.block.column(name)))
    without_offset = fit.least_squares.fitted(rows)
    fitted = without_offset + (0 if observed.offset is None else observed.offset)
    if logarithm is None:
        g = 1 / fitted
        g_slope = -1 / fitted**2
    else:
        inside = np.exp(logarithm.rate * fitted)
        g = logarithm.rate * inside / (inside - logarithm.added)
        g_slope = -g * g * logarithm.added / inside
    # By the product rule there is a second part, in X·(β − b). It is zero at the estimates, but it adds variance.
    estimated_slope = fit.sample.layout.times_vector(slope.rows, fit.qr.padded(fit.solution.coef)) + slope.constant
    return [slope.scaled(x * g), Change(rows, -without_offset).scaled(x * g_slope * estimated_slope)]


def finite_change(design: Design, ends: Settings, observed: Observed) -> list[Change]:
    """The change in each row's prediction when these variables go from their first setting to their second."""
    before = at_settings(design, observed, ends, dict.fromkeys(ends, 0))
    after = at_settings(design, observed, ends, dict.fromkeys(ends, 1))
    start, end = _prediction(design, before), _prediction(design, after)
    if any(isinstance(old, Labels) and old is not new for old, new in zip(before.variables, after.variables)):
        return [start.scaled(np.full(observed.size, -1.0)), end]
    # The levels stay as they are, so subtract row by row. That keeps digits which a difference of sums would lose.
    unchanged = np.broadcast_to(0.0, observed.size)
    columns = [unchanged if old is new else new - old for old, new in zip(start.rows.columns, end.rows.columns)]
    return [Change(Rows(columns, start.rows.codes), end.constant - start.constant)]


def _prediction(design: Design, observed: Observed) -> Change:
    return Change(design.rows(observed), np.zeros(observed.size) if observed.offset is None else observed.offset)


def at_settings(design: Design, observed: Observed, settings: Settings, places: Mapping[str, int]) -> Observed:
    """The same rows, with each variable in `places` at that one of its settings."""
    columns = {name: settings[name][np.full(len(observed.block), place)] for name, place in places.items()}
    return design.reevaluate(observed, columns) if columns else observed

"""The slope of a user's function, which can only be found numerically."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Column, Numbers
from linmod.data.columns.labels import Labels
from linmod.errors import DataError
from linmod.expression.environment import UserFunction
from linmod.expression.user_functions import run
from linmod.expression.values import Value, as_quantity, decimals, floats
from linmod.formula.syntax import Call

_FIRST_STEP = 0.01
"""As a share of the value itself, so that a function of positive numbers is never given a negative one."""
_SHRINKAGE = 7.389
"""Not a whole number, or several steps in a row could all be multiples of a periodic function's period."""
_MOST_STEPS = 18
"""By then the step has shrunk below the precision of the value that it is added to."""
_CONVERGED = 1e-10
"""The relative error at which a slope is as good as differences in float64 can make it, and the search stops."""
_ACCEPTABLE = 1e-5
"""The largest relative error of a slope that is reported. A worse one suggests a jump, and becomes NaN."""
_ROUNDING = 4 * np.finfo(float).eps
"""The relative error assumed of the function's own values, which may come from several rounded operations."""


def user_slope(function: UserFunction, call: Call, values: list[Value], position: int) -> Floats | None:
    """The derivative by one argument: NaN in rows where there is none, and None if the function gives labels."""
    argument = as_quantity(values[position])
    fitted = run(function, call, values, len(argument))
    if isinstance(fitted, Labels):
        return None
    if isinstance(fitted, Numbers) and fitted.is_single:
        message = f"{call.function}() returns float32, which has too few digits to show a slope. Compute it in float64."
        raise DataError(call.span.annotate(message))
    shape = fitted.shape if isinstance(fitted, np.ndarray) else (len(argument), 1)
    own_type, x = type_of(argument), decimals(argument)

    def moved_to(points: Floats) -> Floats:
        column: Column = own_type.from_floats(points) if own_type.is_time else Numbers(points)
        try:
            result = run(function, call, [*values[:position], column, *values[position + 1 :]], len(points))
        except (ArithmeticError, LookupError, ValueError):
            # The step left the function's domain, where math.log raises and NumPy gives NaN. A smaller one may not.
            return np.full(shape, np.nan)
        return result if isinstance(result, np.ndarray) else floats(result)[:, None]

    sizes = np.abs(x)
    slopes, errors = _extrapolated(moved_to, x, _FIRST_STEP * sizes)
    # A value at or near zero says nothing of the function's scale, so there the column's own is tried too.
    is_doubtful = ~(errors <= _CONVERGED).all(axis=1) & np.isfinite(x)
    if is_doubtful.any():
        typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1.0
        others, other_errors = _extrapolated(moved_to, x, np.where(is_doubtful, _FIRST_STEP * typical, 0.0))
        slopes, errors = np.where(other_errors < errors, others, slopes), np.minimum(errors, other_errors)
    slopes[~(errors <= _ACCEPTABLE)] = np.nan
    return slopes if isinstance(fitted, np.ndarray) else slopes[:, 0]


class _Slopes(NamedTuple):
    """Slopes, and their relative errors, which are judged by how far two extrapolations in a row differ."""

    values: Floats
    errors: Floats


def _extrapolated(function: Callable[[Floats], Floats], x: Floats, steps: Floats) -> _Slopes:
    """Central differences over shrinking steps, with Richardson's extrapolation. Each row keeps its best.

    A row whose step is zero is left alone.
    """
    height = np.abs(function(x))
    best, best_error = np.full(height.shape, np.nan), np.full(height.shape, np.inf)
    previous = previous_estimate = best
    is_settled = np.broadcast_to(~(steps > 0)[:, None], height.shape)
    for _ in range(_MOST_STEPS):
        above, below = x + steps, x - steps
        upper, lower, width = function(above), function(below), (above - below)[:, None]
        difference = (upper - lower) / width
        estimate = difference + (difference - previous) / (_SHRINKAGE**2 - 1)
        # Where the slope is zero, as at a maximum, errors are set against the slopes on either side.
        size = np.maximum(np.abs(estimate), np.abs(np.abs(upper) + np.abs(lower) - 2 * height) / width)
        rounding = _ROUNDING * height / width
        error = np.where(size > 0, (np.abs(estimate - previous_estimate) + rounding) / size, np.abs(previous_estimate))
        is_better = (error < best_error) & ~is_settled
        best, best_error = np.where(is_better, estimate, best), np.where(is_better, error, best_error)
        # Once a good estimate starts to get worse, rounding has taken over and smaller steps cannot help.
        is_settled = is_settled | (best_error <= _CONVERGED) | (~is_better & (best_error <= _ACCEPTABLE))
        if is_settled.all():
            break
        previous, previous_estimate, steps = difference, estimate, steps / _SHRINKAGE
    return _Slopes(best, best_error)

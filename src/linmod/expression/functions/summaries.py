"""Functions that learn a statistic of a column, and those that standardise by one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import Quantity
from linmod.errors import DataError, FormulaError
from linmod.expression.arguments import number_list, saved_floats
from linmod.expression.functions.record import Function, Learner, Learning, State
from linmod.expression.statistics import MOMENTS, Counts, Pass, quantiles
from linmod.expression.values import Constant, Value, as_constant, computed, floats, needs_rows

_QUARTILES = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Statistic(State):
    """A fixed value learned from a column, such as its mean, or a list of them, such as its quartiles."""

    value: Constant | tuple[Constant, ...]
    is_dispersion: bool = False
    """Of dates, a dispersion such as the standard deviation is a duration, and any other statistic is a date."""

    def apply(self, x: Value | None = None) -> Value:
        return self.value

    def for_column(self, learned_from: ColumnType) -> State:
        if not learned_from.is_time:
            return self
        own = ColumnType("duration") if self.is_dispersion else learned_from

        def typed(value: Constant) -> Constant:
            return as_constant(own.from_floats(np.array([value]))) if isinstance(value, float) else value

        return replace(
            self, value=tuple(map(typed, self.value)) if isinstance(self.value, tuple) else typed(self.value)
        )

    def saved(self) -> object:
        return self.value

    @classmethod
    def restore(cls, saved: Any) -> Self:
        items = saved if isinstance(saved, list) else [saved]
        if not all(isinstance(item, Constant) and not isinstance(item, str) for item in items):
            raise ValueError("a statistic is not a number or a date")
        return cls(tuple(saved) if isinstance(saved, list) else saved)


def _learn_mean(na_rm: Value = True) -> Learning:
    return Statistic((yield MOMENTS).mean)


def _learn_sd(na_rm: Value = True) -> Learning:
    return Statistic((yield MOMENTS).sd, is_dispersion=True)


def _learn_median(na_rm: Value = True) -> Learning:
    return (yield from _learn_quantile(0.5))


def _learn_quantile(probs: Value = _QUARTILES, na_rm: Value = True) -> Learning:
    probabilities = number_list(probs, "probs")
    if not all(0 <= probability <= 1 for probability in probabilities):
        raise FormulaError("probs must be between 0 and 1, as in quantile(x, 0.9).")
    found = yield from quantiles(probabilities)
    return Statistic(found[0] if len(found) == 1 else tuple(found))


def _extreme(choose: Callable[..., Constant], position_of: Callable[[np.ndarray], np.intp]) -> Function:
    """The extreme is a row's own value, so that `id == max(id)` finds that row however long the number is."""

    def summarise(column: Quantity, counts: Counts) -> Constant:
        position = int(position_of(column.values))
        return as_constant(column[position : position + 1])

    def learn(na_rm: Value = True) -> Learning:
        return Statistic((yield Pass(summarise, choose)))

    hint = "To compare columns row by row, use pmin or pmax."
    return Function(Learner(learn, Statistic, is_statistic=True), misuse_hint=hint)


@dataclass(frozen=True)
class Scaling(State):
    """What `scale` and `center` subtract from a column, and then divide it by."""

    centre: float
    divisor: float

    def apply(self, x: Value) -> Value:
        return computed((floats(needs_rows(x)) - self.centre) / self.divisor, x)

    def slope(self, x: Value) -> float:
        return 1 / self.divisor

    def saved(self) -> list[float]:
        return [self.centre, self.divisor]

    @classmethod
    def restore(cls, saved: object) -> Self:
        centre, divisor = saved_floats(saved)
        if not divisor:
            raise ValueError("a scale is zero")
        return cls(centre, divisor)


def _one_number(value: Value, name: str) -> float:
    numbers = number_list(value, name)
    if len(numbers) != 1:
        raise FormulaError(f"{name} must be TRUE, FALSE or one number, as in scale(x, {name}=10).")
    return numbers[0]


def _learn_scale(center: Value = True, scale: Value = True) -> Learning:
    """As in R, the scale is the root mean square about the chosen centre, with n − 1 for the count."""
    moments = yield MOMENTS
    if isinstance(center, bool):
        centre = moments.mean if center else 0.0
    else:
        centre = _one_number(center, "center")
    if not isinstance(scale, bool):
        divisor = _one_number(scale, "scale")
    elif not scale:
        divisor = 1.0
    elif moments.sd == 0 and centre == moments.mean:
        divisor = 0.0
    else:
        length = math.hypot(math.sqrt(moments.squares), math.sqrt(moments.size) * (moments.mean - centre))
        divisor = length / math.sqrt(max(1, moments.size - 1))
    if not divisor:
        raise DataError("The values do not vary, so they cannot be scaled. Remove the term.")
    if not math.isfinite(centre) or not math.isfinite(divisor):
        raise DataError("The centre or the scale is too large for float64. Give finite ones, or rescale the variable.")
    return Scaling(centre, divisor)


def _learn_center() -> Learning:
    return _learn_scale(scale=False)


FUNCTIONS = {
    "mean": Function(Learner(_learn_mean, Statistic, is_statistic=True)),
    "sd": Function(Learner(_learn_sd, Statistic, is_statistic=True)),
    "median": Function(Learner(_learn_median, Statistic, is_statistic=True)),
    "quantile": Function(Learner(_learn_quantile, Statistic, is_statistic=True), lists=("probs",)),
    "min": _extreme(min, np.argmin),
    "max": _extreme(max, np.argmax),
    "scale": Function(Learner(_learn_scale, Scaling)),
    "center": Function(Learner(_learn_center, Scaling)),
}

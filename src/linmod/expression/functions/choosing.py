"""Functions that choose, row by row, among their arguments. The result keeps the arguments' type."""

from functools import reduce

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers, is_blank
from linmod.data.columns.labels import Labels, join_labels
from linmod.errors import FormulaError
from linmod.expression.comparison import compare, of_one_kind
from linmod.expression.functions.record import Arguments, Function, Rate, Rates
from linmod.expression.values import Value, as_column, as_quantity, floats, is_single_precision, like_operands, truth


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    return like_operands(_choose(truth(test), yes, no), test, yes, no)


def _choose(test: Ints, yes: Value, no: Value) -> Column:
    """`test` is 1 for the first branch, 0 for the second and -1 for missing."""
    first, second = as_column(_zero_beside(yes, no)), as_column(_zero_beside(no, yes))
    if _gives_labels(yes, no):
        both = join_labels([first.as_labels(), second.as_labels()])
        codes = np.where(test > 0, both.codes[: len(first)], both.codes[len(first) :])
        return Labels(np.where(test < 0, -1, codes), both.levels)
    if isinstance(no, Column) and not isinstance(yes, Column):
        second, first = of_one_kind(second, first, is_constant=True)
    else:
        first, second = of_one_kind(first, second, is_constant=not isinstance(no, Column))
    if isinstance(first, Dates | Durations):
        values = np.where(test > 0, first.values, second.values)
        values[np.broadcast_to(test < 0, len(values))] = "NaT"
        return Dates(values, first.zone) if isinstance(first, Dates) else Durations(values)
    if _are_long_integers(first, second):
        missing = (test < 0) | np.where(test > 0, first.is_missing(), second.is_missing())
        exact = (np.nan_to_num(column.values).astype(object) for column in (first, second))
        return Integers(np.array(list(map(int, np.where(test > 0, *exact))), object), missing)
    numbers = np.where(test > 0, first.as_floats(), second.as_floats())
    return Numbers(np.where(test < 0, np.nan, numbers), is_single_precision(yes, no))


def _zero_beside(value: Value, other: Value) -> Value:
    """Zero needs no unit, so beside a duration it is one."""
    if isinstance(value, float) and value == 0 and isinstance(other, Durations | pd.Timedelta):
        return pd.Timedelta(0, "s")
    return value


def _gives_labels(yes: Value, no: Value) -> bool:
    """Text beside dates is dates. Otherwise text, or a plain TRUE or FALSE, makes labels of both branches."""
    columns = as_column(yes), as_column(no)
    if any(isinstance(column, Dates | Durations) for column in columns):
        return False
    if isinstance(yes, bool) or isinstance(no, bool):
        return True
    return any(isinstance(column, Labels) and column.has_text for column in columns)


def _are_long_integers(first: Column, second: Column) -> bool:
    def is_whole(column: Column) -> bool:
        return isinstance(column, Integers) or is_blank(column) or (len(column) == 1 and floats(column)[0] % 1 == 0)

    is_long = any(isinstance(column, Integers) and column.largest_size() >= LARGEST_EXACT for column in (first, second))
    return is_long and is_whole(first) and is_whole(second)


def _ifelse_derivative(arguments: Arguments, rates: Rates) -> Rate | None:
    if "yes" not in rates and "no" not in rates:
        return None
    return np.where(truth(arguments["test"]) > 0, rates.get("yes", 0.0), rates.get("no", 0.0))


def _extreme(operator: str) -> Function:
    """pmin for "<", and pmax for ">"."""

    def better(best: Value, other: Value) -> Value:
        best, other = _zero_beside(best, other), _zero_beside(other, best)
        if not any(isinstance(as_column(value), Dates | Durations) for value in (best, other)):
            best, other = (like_operands(as_quantity(value), value) for value in (best, other))
        return _ifelse(compare(operator, other, best), other, best)

    def compute(x: Value, *others: Value) -> Value:
        result = reduce(better, others, x)
        if isinstance(result, np.ndarray):
            raise FormulaError("This has several columns, where one is needed. Name each, as in pmin(a, b).")
        return result

    def derivative(arguments: Arguments, rates: Rates) -> Rate:
        """At a tie the function has a corner, and the slopes on its sides are averaged."""
        result = compute(*arguments.values())
        is_chosen: dict[str, Bools] = {name: truth(compare("==", result, x)) > 0 for name, x in arguments.items()}
        total = sum(np.where(is_chosen[name], rate, 0.0) for name, rate in rates.items())
        return total / sum(chosen.astype(float) for chosen in is_chosen.values())

    return Function(compute, derivative)


FUNCTIONS = {"ifelse": Function(_ifelse, _ifelse_derivative), "pmin": _extreme("<"), "pmax": _extreme(">")}

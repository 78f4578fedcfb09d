"""The functions that a formula can call.

Each is a `Function` record (see `record.py`) in the table `FUNCTIONS` at the end of one of this folder's files. The
evaluator, the differentiator and saved models all work from that record, so adding a function changes nothing else.

To add one that works row by row, write it over `Value`s, and give its derivative unless it is a step function:

    def _power(x: Value, p: Value = 2) -> Value:
        return computed(floats(x) ** whole_number(p, "p", 1), x)

    def _power_derivative(arguments: Arguments, rates: Rates) -> Rate:
        p = whole_number(arguments.get("p", 2), "p", 1)
        return times(rates["x"], p * floats(arguments["x"]) ** (p - 1))

    FUNCTIONS = {..., "power": Function(_power, _power_derivative)}

The Python signature is the formula's, so this accepts `power(dose)` and `power(dose, p=3)`. A smooth function of one
number is a single line in `elementary.py`, like the one for `sin`.

The function is called on one block of rows at a time. If it depends on the whole column, as `scale` does, it must be a
`Learner`, for which `Scaling` and `_learn_scale` in `summaries.py` are the pattern:

1. Write a `State` that holds what is learned, applies it to any rows, and can be saved and restored.
2. Write a generator that takes the arguments other than `x`, yields each `Pass` over the data that it needs (see
   `expression/statistics.py`), and returns the state.
3. Enter `Function(Learner(generator, state_class))` in the table.

A function that reads its `x` at other times is a `Shifter`, as in `lags.py`.

A new file must be added to `_FAMILIES` below. List the function in `docs/formulas.md`, and test it in
`tests/expression/`.
"""

from dataclasses import replace
from functools import lru_cache

from linmod.errors import FormulaError
from linmod.expression.functions import bases, calendar, choosing, elementary, factors, intervals, lags, summaries
from linmod.expression.functions.matching import match_arguments
from linmod.expression.functions.record import Function
from linmod.formula.syntax import Call, Node

_FAMILIES = (elementary, choosing, calendar, lags, factors, intervals, bases, summaries)
FUNCTIONS: dict[str, Function] = {name: function for family in _FAMILIES for name, function in family.FUNCTIONS.items()}


def function_of(call: Call) -> Function | None:
    """The record of the built-in function that is called."""
    function = FUNCTIONS.get(call.function)
    return function.joint.combine if function and function.joint and _is_joint(call) else function


def _is_joint(call: Call) -> bool:
    joint = FUNCTIONS[call.function].joint
    return joint is not None and joint.keyword in call.keywords and call.keywords.count(None) > 1


def marginal_calls(call: Call) -> list[Call]:
    """For `poly(x, z, degree=2)`, the calls `poly(x, degree=2)` and `poly(z, degree=2)`; for most calls, none."""
    if not _is_joint(call):
        return []
    columns = [child for keyword, child in zip(call.keywords, call.children) if keyword is None]
    keywords = [keyword for keyword in call.keywords if keyword is not None]
    options = [child for keyword, child in zip(call.keywords, call.children) if keyword is not None]
    spelled = ", ".join(f"{keyword}={option.key}" for keyword, option in zip(keywords, options))
    return [
        replace(call, key=f"{call.function}({x.key}, {spelled})", children=(x, *options), keywords=(None, *keywords))
        for x in columns
    ]


def named_arguments(call: Call) -> dict[str, Node]:
    """A built-in call's arguments by parameter name. Those of a function that takes any number are numbered."""
    if margins := marginal_calls(call):
        return {str(position): margin for position, margin in enumerate(margins)}
    try:
        names = _parameter_names(call.function, call.keywords)
    except FormulaError as error:
        raise FormulaError(call.span.annotate(str(error))) from None
    return dict(zip(names, call.children))


@lru_cache(maxsize=512)
def _parameter_names(name: str, keywords: tuple[str | None, ...]) -> tuple[str, ...]:
    return match_arguments(name, FUNCTIONS[name], keywords)

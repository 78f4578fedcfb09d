"""The functions that a formula can call. To add one, put its `Function` record in the table of the file it fits."""

import inspect
from functools import lru_cache

from linmod.errors import FormulaError, listing, suggestion
from linmod.expression.functions import bases, calendar, choosing, elementary, factors, intervals, lags, summaries
from linmod.expression.functions.record import Function, Learner
from linmod.formula.syntax import Call, Node

FUNCTIONS: dict[str, Function] = {
    name: function
    for family in (elementary, choosing, calendar, lags, factors, intervals, bases, summaries)
    for name, function in family.FUNCTIONS.items()
}


def named_arguments(call: Call) -> dict[str, Node]:
    """A built-in call's arguments by parameter name. Those of a function that takes any number are numbered."""
    try:
        names = _parameter_names(call.function, call.keywords)
    except FormulaError as error:
        raise FormulaError(call.span.annotate(str(error))) from None
    return dict(zip(names, call.children))


@lru_cache(maxsize=512)
def _parameter_names(name: str, keywords: tuple[str | None, ...]) -> tuple[str, ...]:
    """Match arguments to parameters as R does: those with names first, and then the rest in order."""
    function = FUNCTIONS[name]
    compute = function.compute
    parameters = inspect.signature(compute.learn if isinstance(compute, Learner) else compute).parameters
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        if any(keywords) or not keywords:
            raise FormulaError(f"{name}() takes one or more values, without names.")
        return tuple(map(str, range(len(keywords))))
    required = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    if isinstance(compute, Learner):
        required.insert(0, "x")
    known = list(dict.fromkeys([*required, *parameters]))
    given = [keyword and keyword.lower().replace(".", "_") for keyword in keywords]
    for keyword in filter(None, given):
        if keyword not in known:
            raise FormulaError(f"{name}() has no argument {keyword!r}. {suggestion(keyword, known)}")
    unnamed = iter(key for key in known if key not in given)
    names = tuple(keyword or next(unnamed, "") for keyword in given)
    if "" in names or len(set(names)) < len(names) or not set(required) <= set(names):
        message = f"{name}() needs {listing(required)}, and takes each of {listing(known, 9)} once."
        raise FormulaError(f"{message} {function.misuse_hint}".rstrip())
    return names

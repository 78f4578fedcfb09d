"""Matching a call's arguments to a function's parameters as R does: those with names first, then the rest in order."""

from linmod.errors import FormulaError, listing, suggestion
from linmod.expression.functions.record import Function, Learner, Shifter


def match_arguments(name: str, function: Function, keywords: tuple[str | None, ...]) -> tuple[str, ...]:
    """The parameter that each argument goes to. `keywords` has each argument's name, or None where it has none."""
    if function.is_variadic:
        if any(keywords) or not keywords:
            raise FormulaError(f"{name}() takes one or more values, without names.")
        return tuple(str(position) for position in range(len(keywords)))

    required = [key for key, parameter in function.parameters.items() if parameter.default is parameter.empty]
    if isinstance(function.compute, Learner | Shifter):
        required.insert(0, "x")
    known = list(dict.fromkeys([*required, *function.parameters]))

    given = [_as_parameter(keyword) if keyword else None for keyword in keywords]
    for keyword in given:
        if keyword and keyword not in known:
            raise FormulaError(f"{name}() has no argument {keyword!r}. {suggestion(keyword, known)}")

    remaining = (key for key in known if key not in given)
    matched = [keyword or next(remaining, None) for keyword in given]
    names = tuple(key for key in matched if key is not None)
    # There are fewer distinct names than arguments if one was named twice, or if the parameters ran out.
    if len(set(names)) < len(keywords) or not set(required) <= set(names):
        message = f"{name}() needs {listing(required)}, and takes each of {listing(known, len(known))} once."
        raise FormulaError(f"{message} {function.misuse_hint}".rstrip())
    return names


def _as_parameter(keyword: str) -> str:
    """R's `Boundary.knots` is Python's `boundary_knots`."""
    return keyword.lower().replace(".", "_")

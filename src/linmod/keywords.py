"""Giving linmod's spelling when a call has another package's keyword, such as `confint(alpha=0.05)`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from linmod import elsewhere
from linmod.errors import suggestion

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)


def explaining_keywords(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """The function, with a remedy added to Python's own error for a keyword that it does not take."""

    @wraps(function)
    def explaining(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except TypeError:
            known = _keywords_of(function)
            unknown = [] if known is None else [name for name in options if name not in known]
            if known is None or not unknown:
                raise
        advice = _advice(function.__name__, unknown[0], known)
        raise TypeError(f"{function.__name__}() got an unexpected keyword argument {unknown[0]!r}. {advice}")

    return explaining


def methods_explain_keywords(owner: Class) -> Class:
    """The same for each public method of a class."""
    for name, member in list(vars(owner).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(owner, name, explaining_keywords(member))
    return owner


def _keywords_of(function: Callable[..., object]) -> list[str] | None:
    """None if the function takes any keyword, and so checks them itself."""
    parameters = inspect.signature(function).parameters.values()
    if any(own.kind is own.VAR_KEYWORD for own in parameters):
        return None
    return [own.name for own in parameters if own.kind is not own.VAR_POSITIONAL and own.name != "self"]


def _advice(function: str, keyword: str, known: list[str]) -> str:
    if (function, keyword) in elsewhere.KEYWORDS:
        return elsewhere.KEYWORDS[function, keyword]
    if keyword in elsewhere.COVARIANCE_KEYWORDS:
        return "The covariance belongs to the model. First call update(vcov='HC1') or update(cluster='firm')."
    if keyword == "alpha" and "level" in known:
        return "Write level=, which is 1 - alpha: level=0.95 for alpha=0.05."
    return suggestion(keyword, known)

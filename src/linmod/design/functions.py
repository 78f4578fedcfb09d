"""The functions that a formula can call."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from linmod.data.columns import CATEGORICAL, Labels, label_text, logical
from linmod.design import bases
from linmod.design.statistics import MOMENTS, Learning, quantiles
from linmod.design.values import (
    Value,
    are_finite,
    column,
    flag,
    is_missing,
    labels,
    level_texts,
    numbers,
    truth,
    vector,
    whole_number,
)
from linmod.errors import DataError, FormulaError, listing, suggestion
from linmod.formula.syntax import Call, Node

CONTRASTS = ("treatment", "sum", "helmert", "poly")
FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
SUMMARIES = ("mean", "sd", "median", "min", "max")
MAX_LAG = 100_000


class Function(NamedTuple):
    apply: Callable[..., Value]
    """Takes the call's arguments; or, if the function learns, its first argument and what was learned."""
    learn: Callable[..., Learning] | None = None
    """Takes the call's other arguments."""
    width: Callable[[Any], int | None] | None = None
    """Takes a state read from a file. Gives its basis's columns, 0 if it is no basis, or None if it is unsound."""


def _concatenate(*values: Value) -> Value:
    if any(isinstance(value, np.ndarray | Labels) for value in values):
        raise FormulaError("A list holds fixed values, not columns. To use several columns, join them with '+'.")
    return tuple(item for value in values for item in (value if isinstance(value, tuple) else (value,)))


def _elementwise(operation: Callable[[Any], Any]) -> Function:
    return Function(lambda x: operation(numbers(x)))


def _log(x: Value, base: Value = None) -> Value:
    return np.log(numbers(x)) if base is None else np.log(numbers(x)) / np.log(numbers(base))


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    chosen = truth(test)
    if not any(isinstance(v, str | bool) or (isinstance(v, Labels) and v.has_text) for v in (yes, no)):
        return np.where(chosen < 0, np.nan, np.where(chosen > 0, numbers(yes), numbers(no)))[()]
    branches = [labels(value, len(column(chosen))) for value in (yes, no)]
    levels = {label_text(level): level for branch in branches for level in branch.levels}
    places = {text: place for place, text in enumerate(levels)}
    codes = [branch.mapped([places[label_text(level)] for level in branch.levels], -1) for branch in branches]
    return Labels(np.where(chosen < 0, -1, np.where(chosen > 0, *codes)), tuple(levels.values()))


def shifted(values: np.ndarray, steps: int, fill: Any) -> np.ndarray:
    moved = np.full_like(values, fill)
    moved[steps:] = values[: max(0, len(values) - steps)]
    return moved


def _lag(x: Value, k: Value = 1) -> Value:
    steps = whole_number(k, "k", 0, MAX_LAG)
    if isinstance(x, Labels):
        return Labels(shifted(x.codes, steps, -1), x.levels, x.rules)
    return shifted(column(x), steps, np.nan)


def _diff(x: Value, k: Value = 1) -> Value:
    return column(x) - _lag(column(x), k)


def _factor(x: Value, contrast: Value = None, ref: Value = None, levels: Value = None) -> Labels:
    """`contrast` arrives as a name and a reference level, since `Treatment("b")` gives both."""
    if not isinstance(x, Labels):
        x = labels(x, len(column(x)))
    kind, base = contrast or (x.rules.contrast, None)
    if base is not None and ref is not None:
        raise FormulaError("The reference level is given twice. Keep one.")
    base = ref if base is None else base
    reference = x.rules.reference if base is None else level_texts((base,), "ref")[0]
    rules = x.rules._replace(wrapped=True, contrast=kind, reference=reference)
    if levels is None:
        return Labels(x.codes, x.levels, rules)
    places = {text: place for place, text in enumerate(dict.fromkeys(level_texts(levels, "levels")))}
    # Values that `levels` leaves out follow the listed ones, so that they are an error only if a used row has them.
    ordered = list(places) + [text for text in map(label_text, x.levels) if text not in places]
    own, final = {label_text(level): level for level in x.levels}, {text: n for n, text in enumerate(ordered)}
    codes = x.mapped([final[text] for text in own], -1)
    rules = rules._replace(ordered=True, declared=True, listed=len(places))
    return Labels(codes, tuple(own.get(text, text) for text in ordered), rules)


def _statistic(name: str) -> Function:
    def learn(na_rm: Value = True) -> Learning:
        return (yield from quantiles([0.5]))[0] if name == "median" else getattr((yield MOMENTS), name)

    return Function(lambda x, state: np.float64(state), learn, lambda state: 0 if isinstance(state, float) else None)


def _learn_scale(center: Value = True, scale: Value = True) -> Learning:
    moments = yield MOMENTS
    middle = moments.mean * center if isinstance(center, bool) else float(vector((center,), "center")[0])
    length = math.hypot(math.sqrt(moments.squares), math.sqrt(moments.size) * (moments.mean - middle))
    spread = length / math.sqrt(max(1, moments.size - 1)) if moments.sd or middle != moments.mean else 0.0
    divisor = (spread if scale else 1.0) if isinstance(scale, bool) else float(vector((scale,), "scale")[0])
    if not divisor:
        raise DataError("The values do not vary, so they cannot be scaled. Remove the term.")
    if not are_finite([middle, divisor]):
        raise DataError("The centre or the scale is too large for float64. Give finite ones, or rescale the variable.")
    return [middle, divisor]


def _scale_width(state: Any) -> int | None:
    return 0 if are_finite(state) and len(state) == 2 and state[1] else None


def _apply_scale(x: Value, state: list[float]) -> Value:
    return (column(x) - state[0]) / state[1]


def _learn_cut(breaks: Value, labels: Value = None, right: Value = True, include_lowest: Value = False) -> Learning:
    if isinstance(breaks, tuple) and len(breaks) > 1:
        edges = np.sort(vector(breaks, "breaks"))
    else:
        count, moments = whole_number(breaks, "breaks", 2), (yield MOMENTS)
        with np.errstate(all="ignore"):
            edges = np.linspace(moments.lowest, moments.highest, count + 1)
            edges[[0, -1]] += np.array([-1, 1]) * (moments.highest - moments.lowest) / 1000
    if not (edges[1:] > edges[:-1]).all():
        raise DataError("The breaks are not distinct. Give distinct breaks, for values that vary.")
    closed_right, closed_end = flag(right, "right"), flag(include_lowest, "include.lowest")
    names = _interval_names(edges, closed_right, closed_end) if labels is None else level_texts(labels, "labels")
    if len(set(names)) != len(names) or len(names) != len(edges) - 1:
        raise FormulaError(f"There are {len(edges) - 1} intervals. Give as many distinct labels.")
    # JSON has no infinity, so the edges are kept as text.
    return {"edges": [repr(edge) for edge in edges.tolist()], "names": names, "right": closed_right, "end": closed_end}


def _interval_names(edges: np.ndarray, closed_right: bool, closed_end: bool) -> list[str]:
    for digits in range(3, 18):
        texts = [f"{edge + 0:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(texts)) == len(texts):
            break
    names = [f"({low},{high}]" if closed_right else f"[{low},{high})" for low, high in zip(texts, texts[1:])]
    if closed_end:
        end = 0 if closed_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _cut_width(state: dict[str, Any]) -> int | None:
    edges, names = np.array(state["edges"], float), state["names"]
    is_named = isinstance(names, list) and all(isinstance(name, str) for name in names) and len(names) > 0
    is_sound = is_named and edges.shape == (len(set(names)) + 1,) == (len(names) + 1,) and all(edges[1:] > edges[:-1])
    return 0 if is_sound and isinstance(state["right"], bool) and isinstance(state["end"], bool) else None


def _apply_cut(x: Value, state: dict[str, Any]) -> Labels:
    values, edges, count = column(x), np.array(state["edges"], float), len(state["names"])
    codes = edges.searchsorted(values, "left" if state["right"] else "right") - 1
    if state["end"]:
        codes[values == edges[0]], codes[values == edges[-1]] = 0, count - 1
    return Labels(np.where(codes < count, codes, -1), tuple(state["names"]), CATEGORICAL._replace(wrapped=True))


FUNCTIONS: dict[str, Function] = {
    "I": Function(lambda x: x),
    "c": Function(_concatenate),
    "offset": Function(lambda x: numbers(x)),
    "log": Function(_log),
    **{
        name: _elementwise(getattr(np, name)) for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
    },
    "floor": _elementwise(np.floor),
    "ceiling": _elementwise(np.ceil),
    "round": Function(lambda x, digits=0: np.round(numbers(x), whole_number(digits, "digits", -300, 300))),
    "pmin": Function(lambda x, *others: reduce(np.minimum, map(numbers, others), numbers(x))),
    "pmax": Function(lambda x, *others: reduce(np.maximum, map(numbers, others), numbers(x))),
    "ifelse": Function(_ifelse),
    "is.na": Function(lambda x: logical(column(is_missing(x)).astype(np.int8))),
    "lag": Function(_lag),
    "diff": Function(_diff),
    **dict.fromkeys(FACTOR_FUNCTIONS, Function(_factor)),
    "cut": Function(_apply_cut, _learn_cut, _cut_width),
    "poly": Function(bases.apply_poly, bases.learn_poly, bases.poly_width),
    "bs": Function(bases.apply_bs, bases.learn_bs, bases.bs_width),
    "ns": Function(bases.apply_ns, bases.learn_ns, bases.ns_width),
    "scale": Function(_apply_scale, _learn_scale, _scale_width),
    "center": Function(_apply_scale, lambda: _learn_scale(scale=False), _scale_width),
    **{name: _statistic(name) for name in ("mean", "sd", "median")},
    "min": _statistic("lowest"),
    "max": _statistic("highest"),
}


def named_arguments(call: Call) -> dict[str, Node]:
    """A built-in call's arguments by parameter name. Those of `c`, `pmin` and `pmax` are numbered."""
    try:
        names = _parameter_names(call.function, call.keywords)
    except FormulaError as error:
        raise FormulaError(call.span.annotate(str(error))) from None
    return dict(zip(names, call.children))


@lru_cache(maxsize=512)
def _parameter_names(name: str, keywords: tuple[str | None, ...]) -> tuple[str, ...]:
    function = FUNCTIONS[name]
    parameters = dict(inspect.signature(function.learn or function.apply).parameters)
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        if any(keywords) or not keywords:
            raise FormulaError(f"{name}() takes one or more values, without names.")
        return tuple(map(str, range(len(keywords))))
    required = ["x"] * bool(function.learn) + [key for key, p in parameters.items() if p.default is p.empty]
    known = list(dict.fromkeys([*required, *parameters]))
    given = [keyword and keyword.lower().replace(".", "_") for keyword in keywords]
    for keyword in filter(None, given):
        if keyword not in known:
            raise FormulaError(f"{name}() has no argument {keyword!r}. {suggestion(keyword, known)}")
    free = iter(key for key in known if key not in given)
    names = tuple(keyword or next(free, "") for keyword in given)
    if "" in names or len(set(names)) < len(names) or not set(required) <= set(names):
        hint = " To compare columns row by row, use pmin or pmax." if name in ("min", "max") else ""
        raise FormulaError(f"{name}() needs {listing(required)}, and takes each of {listing(known, 9)} once.{hint}")
    return names

"""Deciding, once, what each name in a formula stands for."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.columns import Level, clean_text
from linmod.data.memory import MemorySource
from linmod.data.source import Source
from linmod.design.evaluate import operands
from linmod.design.functions import FUNCTIONS, named_arguments
from linmod.errors import DataError, FormulaError, suggestion
from linmod.formula.syntax import Call, Chain, Dot, Name, Node, Subscript, quote_name

_CONSTANTS = {"pi": math.pi, "Inf": math.inf, "NA": math.nan, "T": True, "F": False}
_STATA_PREFIXES = {"i": "C({})", "c": "{}", "l": "lag({})", "l2": "lag({}, 2)", "d": "diff({})"}
_KNOWN_ELSEWHERE = {"ln": "log", "minimum": "pmin", "maximum": "pmax", "where": "ifelse", "L": "lag", "shift": "lag",
                    "relevel": "C", "standardize": "scale", "cr": "ns"}  # fmt: skip
_FIXED_ARGUMENTS = ("knots", "breaks", "levels", "labels", "boundary_knots")


class Binding(NamedTuple):
    source: Source
    """With any arrays from `env` attached as columns."""
    columns: tuple[str, ...]
    env: dict[str, Any]
    calls: list[Call]


def bind(roots: Iterable[Node], source: Source, env: Mapping[str, Any]) -> Binding:
    """Look each name up in the data, then in `env`, then among the built-ins."""
    available = set(source.names).union(source.attached)
    columns, bound, calls = dict[str, None](), dict[str, Any](), list[Call]()
    for root in roots:
        if isinstance(root, Name) and root.name in available:
            columns[root.name] = None
            continue
        pending, has_column = [(root, False)], False
        while pending:
            node, is_fixed = pending.pop()
            fixed: list[Node] = []
            if isinstance(node, Name):
                if node.name not in available and not is_fixed and _is_column(env.get(node.name), source):
                    source = source.attach(node.name, env[node.name], math.nan)
                    available.add(node.name)
                if node.name in available:
                    columns[node.name], has_column = None, True
                else:
                    bound[node.name] = _constant(node, env, source.names, node is root)
            elif isinstance(node, Call):
                calls.append(node)
                fixed = _bind_function(node, env, bound, available)
            elif isinstance(node, Chain):
                fixed = [child for sign, child in zip(node.operators, node.children[1:]) if sign == "%in%"]
            elif isinstance(node, Dot | Subscript):
                raise FormulaError(node.span.annotate(f"{node.text} cannot be computed. Name a column here."))
            pending += [(child, is_fixed or child in fixed) for child in operands(node, bound)][::-1]
        if not has_column:
            raise FormulaError(
                root.span.annotate(
                    f"{root.text} uses no column of the data, nor an array in env with a value for each row."
                )
            )
    return Binding(source, tuple(columns), bound, calls)


def columns_in(node: Node, env: Mapping[str, Any]) -> list[str]:
    """The columns that a bound expression reads."""
    pending, found = [node], dict[str, None]()
    while pending:
        node = pending.pop()
        if isinstance(node, Name) and node.name not in env:
            found[node.name] = None
        pending += list(operands(node, env))[::-1]
    return list(found)


def _is_column(value: Any, source: Source) -> bool:
    if not isinstance(source, MemorySource) or not hasattr(value, "__len__") or not _is_flat(value):
        return False
    return isinstance(value, pd.Series) or len(value) == source.frame.length


def _is_flat(value: Any) -> bool:
    try:
        return np.ndim(value) == 1
    except ValueError:  # a ragged list
        return False


def _constant(node: Name, env: Mapping[str, Any], names: list[str], is_root: bool) -> Any:
    if node.name not in env:
        if node.name in _CONSTANTS and not is_root:
            return _CONSTANTS[node.name]
        hint = suggestion(node.name, [*names, *env])
        if spaced := [name for name in names if name != node.name and node.name in name.replace("-", " ").split()]:
            hint = f"Did you mean {quote_name(spaced[0])}?"
        prefix, _, rest = node.name.partition(".")
        if rest in names and prefix.lower() in _STATA_PREFIXES:
            hint = f"Write {_STATA_PREFIXES[prefix.lower()].format(rest)}."
        raise FormulaError(node.span.annotate(f"The data has no column {node.name!r}. {hint}"))
    value = env[node.name]
    is_sequence = not callable(value) and _is_flat(value)
    items = [item.item() if isinstance(item, np.generic) else item for item in (value if is_sequence else [value])]
    if not all(isinstance(item, Level) for item in items):
        message = f"env[{node.name!r}] is a {type(value).__name__}. Give a number, text, or a flat list of those."
        raise DataError(node.span.annotate(message))
    plain = [clean_text(v) if isinstance(v, str) else v if isinstance(v, bool) else float(v) for v in items]
    return tuple(plain) if is_sequence else plain[0]


def _bind_function(call: Call, env: Mapping[str, Any], bound: dict[str, Any], columns: set[str]) -> list[Node]:
    """Check the call, and return those of its arguments that are lists of fixed values."""
    if callable(env.get(call.function)):
        bound[f"{call.function}()"] = env[call.function]
        return []
    if call.function not in FUNCTIONS:
        owner, _, member = call.function.rpartition(".")
        known = [*FUNCTIONS, *(name for name, value in env.items() if callable(value))]
        member = _KNOWN_ELSEWHERE.get(member, member)
        hint = suggestion(member, known)
        if owner in columns:
            hint = f"A formula cannot call a column's methods; write {member}({owner}) if that is a function."
        message = f"There is no function {call.function!r}. {hint} Pass your own as env={{'f': function}}."
        raise FormulaError(call.span.annotate(message))
    return [node for name, node in named_arguments(call).items() if name in _FIXED_ARGUMENTS]

"""Deciding, once, what each name in a formula stands for."""

import datetime
import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import elsewhere
from linmod.data.columns.columns import LARGEST_EXACT
from linmod.data.columns.contrasts import ContrastMatrix
from linmod.data.columns.labels import clean_text
from linmod.data.memory import MemorySource
from linmod.data.source import Source
from linmod.errors import DataError, FormulaError, listing, nearest, suggestion
from linmod.expression.contrast_matrices import read_matrix, stands_for_matrix
from linmod.expression.environment import Environment, UserFunction
from linmod.expression.evaluate import blame
from linmod.expression.functions import FUNCTIONS, marginal_calls, named_arguments
from linmod.expression.values import Constant
from linmod.formula.syntax import Call, Chain, Dot, Name, Node, Subscript, quote_name

_CONSTANTS = {"pi": math.pi, "Inf": math.inf, "NA": math.nan, "T": True, "F": False}
_STATA_PREFIXES = {"i": "C({})", "c": "{}"}
_STATA_BASE = re.compile(r"i?b(\d+)")
_STATA_LAG = re.compile(r"([lfds])(\d{0,3})", re.IGNORECASE)
_STATA_LAG_FUNCTIONS = {"l": "lag", "f": "lead", "s": "diff"}
_UNQUOTED_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{4}/\d\d/\d\d|\d\d?/\d\d?/(19|20)\d\d")


class Binding(NamedTuple):
    """What some expressions' names turned out to be: columns to read, or constants and functions in `env`."""

    source: Source
    """With any arrays from `env` attached as columns."""
    columns: tuple[str, ...]
    env: Environment
    has_calls: bool


def column_candidates(roots: Iterable[Node], given: Container[str]) -> list[str]:
    """The names that can only be columns, since they are neither in the user's `env` nor built in."""
    names = (node.name for root in roots for node in root.walk() if isinstance(node, Name))
    return [name for name in names if name not in given and name not in _CONSTANTS]


def bind(roots: Sequence[Node], source: Source, given: Mapping[str, Any]) -> Binding:
    """Look each name up in the data, then in the user's `env`, then among the built-ins."""
    if source.paths:
        source = source.matching(column_candidates(roots, given))
    binder = _Binder(source, given)
    for root in roots:
        binder.bind(root)
    return Binding(binder.source, tuple(binder.columns), binder.env, binder.has_calls)


class _Binder:
    """Walks expressions, and collects the columns, constants and user's functions that they name."""

    def __init__(self, source: Source, given: Mapping[str, Any]) -> None:
        self.source = source
        self.has_calls = False
        self.columns: dict[str, None] = {}
        self._given = given
        self._available = set(source.names).union(source.attached)
        self._constants: dict[str, Constant | tuple[Constant, ...]] = {}
        self._functions: dict[str, UserFunction] = {}
        self._matrices: dict[str, ContrastMatrix] = {}
        self.env = Environment(self._constants, self._functions, matrices=self._matrices)

    def bind(self, root: Node) -> None:
        if isinstance(root, Name) and root.name in self._available:
            self.columns[root.name] = None
            return
        has_column = False
        # Each node still to visit, with whether it is inside a list of fixed values.
        pending = [(root, False)]
        while pending:
            node, is_in_list = pending.pop()
            if isinstance(node, Name):
                has_column |= self._bind_name(node, is_in_list, node is root)
            lists = self._check(node)
            pending += [(child, is_in_list or child in lists) for child in reversed(self.env.operands(node))]
        if not has_column:
            message = f"{root.text} uses no column of the data, nor an array in env with a value for each row."
            raise FormulaError(root.span.annotate(message))

    def _bind_name(self, node: Name, is_in_list: bool, is_root: bool) -> bool:
        """Returns whether the name is a column."""
        name = node.name
        if name not in self._available and not is_in_list and _is_column(self._given.get(name), self.source):
            self.source = self.source.attach(name, self._given[name], math.nan)
            self._available.add(name)
        if name in self._available:
            self.columns[name] = None
        elif name in self._given:
            self._constants[name] = _given_constant(node, self._given[name])
        elif name in _CONSTANTS and not is_root:
            self._constants[name] = _CONSTANTS[name]
        else:
            hint = _column_hint(name, self.source.names, self._given)
            raise FormulaError(node.span.annotate(f"The data has no column {name!r}. {hint}"))
        return name in self._available

    def _check(self, node: Node) -> list[Node]:
        """Refuse what cannot be computed. Returns the node's children that are lists of fixed values."""
        if isinstance(node, Dot | Subscript):
            raise FormulaError(node.span.annotate(f"{node.text} cannot be computed. Name a column here."))
        if isinstance(node, Chain):
            if _UNQUOTED_DATE.fullmatch(node.text):
                message = f"Without quotes, {node.text} is arithmetic. Write a date as in '2020-12-31'."
                raise FormulaError(node.span.annotate(message))
            return [child for operator, child in zip(node.operators, node.children[1:]) if operator == "%in%"]
        if not isinstance(node, Call):
            return []
        self.has_calls = True
        if callable(self._given.get(node.function)):
            self._functions[node.function] = self._given[node.function]
            return []
        if node.function == "c" and node.keywords and node.keywords[0] in elsewhere.VALUES["weight_type"]:
            raise FormulaError(node.span.annotate(elsewhere.STATA_WEIGHTS))
        if node.function not in FUNCTIONS and node.text in self._available:
            message = f"This reads as a call of a function. For the column, write {quote_name(node.text)}."
            raise FormulaError(node.span.annotate(message))
        if node.function not in FUNCTIONS:
            raise FormulaError(node.span.annotate(self._unknown_function(node.function)))
        for margin in marginal_calls(node):
            self._check(margin)
        function, arguments = FUNCTIONS[node.function], named_arguments(node)
        if node.function in ("min", "max") and node.keywords == (None, None) and not _is_truth(node.children[1]):
            message = f"{node.function}() is one value for a whole column. Row by row, write p{node.text}."
            raise FormulaError(node.span.annotate(message))
        for name, child in arguments.items():
            if name in function.words and isinstance(child, Name) and stands_for_matrix(child.name, self._given):
                self._matrices[child.name] = blame(node, read_matrix, child.name, self._given[child.name])
            if function.joint and name == function.joint.keyword and self._names_column(child):
                message = f"With several columns, name the {name}, as in {node.function}(x, z, {name}=2)."
                raise FormulaError(child.span.annotate(message))
        return [child for name, child in arguments.items() if name in function.lists]

    def _names_column(self, node: Node) -> bool:
        return isinstance(node, Name) and node.name in self._available

    def _unknown_function(self, function: str) -> str:
        if function.lower() == "error":
            return "Error() has a capital E, and is added to the formula on its own: y ~ a*b + Error(block/a)."
        if function == "cbind":
            return "cbind() lists several responses, left of the '~' in a new call of lm. Join terms with '+'."
        owner, _, member = function.rpartition(".")
        known = [*FUNCTIONS, *(name for name, value in self._given.items() if callable(value))]
        no_methods = "A formula cannot call a column's methods. " if owner in self._available else ""
        if spelling := elsewhere.FUNCTIONS.get(function) or elsewhere.FUNCTIONS.get(member):
            return f"There is no function {function!r}. {no_methods}{spelling}"
        if no_methods and member in known:
            return f"There is no function {function!r}. {no_methods}Write {member}({owner})."
        if member not in known and (member in elsewhere.OTHER_FUNCTIONS or member in dir(np)):
            hint = f"The choices are {listing(known, len(known))}."
        else:
            hint = suggestion(member, known)
        return f"There is no function {function!r}. {no_methods}{hint} Pass your own as env={{'f': function}}."


def _is_truth(node: Node) -> bool:
    """Whether this can be `na.rm`, which is the second argument of `min` and `max`."""
    return node.key in ("TRUE", "FALSE", "T", "F")


def _is_column(value: Any, source: Source) -> bool:
    if not isinstance(source, MemorySource) or not hasattr(value, "__len__") or not _is_flat(value):
        return False
    return isinstance(value, pd.Series) or len(value) == source.frame.length


def _is_flat(value: Any) -> bool:
    try:
        return np.ndim(value) == 1
    except ValueError:  # a ragged list
        return False


def _column_hint(name: str, columns: list[str], given: Iterable[str]) -> str:
    prefix, _, rest = name.partition(".")
    if rest in columns and prefix.lower() in _STATA_PREFIXES:
        return f"Write {_STATA_PREFIXES[prefix.lower()].format(rest)}."
    if rest in columns and (base := _STATA_BASE.fullmatch(prefix)):
        return f"Write C({rest}, ref={base[1]})."
    if rest in columns and prefix in ("d", "df", "data"):
        # In lower case, d is as likely to be the caller's name for the data as Stata's difference.
        return f"Write {rest} for the column itself" + (f", or diff({rest}) for its change." if prefix == "d" else ".")
    if rest in columns and (operator := _STATA_LAG.fullmatch(prefix)):
        call = _stata_lag(operator[1].lower(), int(operator[2] or 1), rest)
        return f"Write {call}, and name the time with time= and any units with panel=."
    if longer := [column for column in columns if column != name and name in column.replace("-", " ").split()]:
        return f"Did you mean {quote_name(longer[0])}?"
    if name in elsewhere.NAMES and nearest(name, columns) is None:
        return elsewhere.NAMES[name]
    return suggestion(name, [*columns, *given])


def _stata_lag(letter: str, number: int, column: str) -> str:
    """Stata's D2.x is the difference of a difference, where L2.x, F2.x and S2.x reach over two periods."""
    if letter == "d":
        return "diff(" * number + column + ")" * number
    function = _STATA_LAG_FUNCTIONS[letter]
    return f"{function}({column})" if number == 1 else f"{function}({column}, {number})"


def _given_constant(node: Name, value: Any) -> Constant | tuple[Constant, ...]:
    def plain(item: object) -> Constant:
        if isinstance(item, datetime.date | np.datetime64):
            return pd.Timestamp(item)
        if isinstance(item, datetime.timedelta | np.timedelta64):
            return pd.Timedelta(item)
        if isinstance(item, np.generic):
            item = float(str(item)) if isinstance(item, np.float32) else item.item()
        if isinstance(item, str | pd.Period):
            return clean_text(str(item))
        if isinstance(item, bool) or (isinstance(item, int) and abs(item) >= LARGEST_EXACT):
            return item
        if isinstance(item, int | float):
            return float(item)
        message = (
            f"env[{node.name!r}] is a {type(value).__name__}. Give a number, text, a date, or a flat list of those."
        )
        raise DataError(node.span.annotate(message))

    return tuple(map(plain, value)) if not callable(value) and _is_flat(value) else plain(value)

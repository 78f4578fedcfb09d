"""Evaluating a syntax tree on a block of rows. The tree is walked; no text is ever run as Python."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmod.data.columns import Labels
from linmod.data.source import Block
from linmod.design.functions import CONTRASTS, FACTOR_FUNCTIONS, FUNCTIONS, MAX_LAG, named_arguments, shifted
from linmod.design.operators import ARITHMETIC, binary, unary
from linmod.design.user_functions import call_user
from linmod.design.values import Value, is_missing, labels, numbers, whole_number
from linmod.errors import FormulaError, LinmodError, suggestion
from linmod.formula.syntax import Call, Chain, Group, Literal, Name, Node, Prefix


def blame(node: Node, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a function, and point any complaint it has at the node."""
    try:
        return function(*arguments, **keywords)
    except LinmodError as error:
        raise type(error)(node.span.annotate(f"In {node.text[:80]}: {error}")) from None


@dataclass(slots=True)
class Evaluator:
    block: Block | None
    """None where only fixed values are allowed."""
    env: Mapping[str, Any]
    """The values that names which are not columns had at the fit. A function's key ends in "()"."""
    learned: Mapping[str, Any]
    steps_from: "Evaluator | None" = None
    """Where step functions get their values, so that they stay still while a derivative is taken."""

    def value(self, node: Node) -> Value:
        if isinstance(node, Name):
            return self.env[node.name] if node.name in self.env else self._rows(node).column(node.name)
        if self.steps_from and _is_step(node, self.env):
            return self.steps_from.value(node)
        match node:
            case Chain(operators=("%%",)) if self.steps_from:
                whole = np.floor_divide(*(numbers(self.steps_from.value(child)) for child in node.children))
                return numbers(self.value(node.children[0])) - whole * numbers(self.value(node.children[1]))
            case Literal():
                return node.value
            case Group():
                return self.value(node.children[0])
            case Prefix():
                return blame(node, unary, node.operator, self.value(node.children[0]))
            case Chain():
                result = self.value(node.children[0])
                for operator, operand in zip(node.operators, node.children[1:]):
                    result = blame(node, binary, operator, result, self.value(operand))
                return result
            case Call():
                return self._user_call(node) if is_users(node, self.env) else self._call(node)
        raise FormulaError(node.span.annotate("This cannot be computed. Use columns, numbers and function calls."))

    def variable(self, node: Node, is_factor: bool | None) -> Value:
        """A model's variable, as the kind that it had in the fit if that is known."""
        if is_factor:
            return labels(self.labels_if_column(node), len(self._rows(node)))
        value = self.value(node)
        if not isinstance(value, np.ndarray | Labels):
            raise FormulaError(node.span.annotate(f"{node.text} is not one value for each row. Remove it."))
        return blame(node, numbers, value) if is_factor is False and isinstance(value, Labels) else value

    def labels_if_column(self, node: Node) -> Value:
        """A bare column read straight as labels; anything else as `value` gives it."""
        is_column = isinstance(node, Name) and node.name not in self.env
        return self._rows(node).labels(node.name) if is_column and isinstance(node, Name) else self.value(node)

    def _rows(self, node: Node) -> Block:
        if self.block is None:
            raise FormulaError(node.span.annotate(f"A fixed value is needed here, not the column {node.text}."))
        return self.block

    def _call(self, call: Call) -> Value:
        function, nodes = FUNCTIONS[call.function], named_arguments(call)
        if function.learn:
            if call.key not in self.learned:
                message = (
                    f"A fixed value is needed here, not {call.text[:80]}, which depends on the data. Write a number."
                )
                raise FormulaError(call.span.annotate(message))
            state = self.learned[call.key]
            x = None if isinstance(state, float) else self.value(nodes["x"])
            return blame(call, function.apply, x, state)
        arguments = {}
        for name, node in nodes.items():
            if call.function in FACTOR_FUNCTIONS and name in ("x", "contrast"):
                arguments[name] = self.labels_if_column(node) if name == "x" else self._contrast(node)
            else:
                arguments[name] = self.value(node)
        if "0" in arguments:
            return blame(call, function.apply, *arguments.values())
        return blame(call, function.apply, **arguments)

    def _contrast(self, node: Node) -> tuple[str, Value]:
        word = node.function if isinstance(node, Call) else node.text.strip("'\"")
        kind = word.lower().removeprefix("contr.")
        if kind not in CONTRASTS:
            hint = suggestion(kind, CONTRASTS) + " Name other arguments: ref=, levels=."
            raise FormulaError(node.span.annotate(f"There is no contrast {word[:80]!r}. {hint}"))
        options = node.children if isinstance(node, Call) else ()
        if len(options) > (kind == "treatment"):
            raise FormulaError(node.span.annotate('Only Treatment takes an argument: its reference, Treatment("b").'))
        return kind, self.value(options[0]) if options else None

    def _user_call(self, call: Call) -> Value:
        values = [self.value(child) for child in call.children]
        return call_user(self.env[f"{call.function}()"], call, values, self._rows(call))

    def steps(self, call: Call) -> int:
        """How far `lag` or `diff` looks back."""
        k = named_arguments(call).get("k")
        if k is None:
            return 1
        with np.errstate(all="ignore"):
            return blame(call, whole_number, Evaluator(None, self.env, {}).value(k), "k", 0, MAX_LAG)

    def lookback(self, node: Node) -> int:
        own = self.steps(node) if isinstance(node, Call) and _is_builtin(node, ("lag", "diff"), self.env) else 0
        return own + max(map(self.lookback, node.children), default=0)

    def excused(self, node: Node) -> Any:
        """The rows where a NaN in the node's value is a missing value, and not something that a function made."""
        is_factor = _is_builtin(node, FACTOR_FUNCTIONS, self.env)
        if isinstance(node, Name) or (is_factor and isinstance(node.children[0], Name)):
            return is_missing(self.value(node))
        if isinstance(node, Call) and _is_builtin(node, ("cut",), self.env):
            x = named_arguments(node)["x"]
            is_outside = is_missing(self.value(node)) & ~is_missing(self.value(x))
            return is_outside | self.excused(x)
        if isinstance(node, Call) and isinstance(self.learned.get(node.key), float):
            return False
        inherited: Any = False
        for child in operands(node, self.env):
            inherited = inherited | self.excused(child)
        if isinstance(node, Call) and _is_builtin(node, ("lag", "diff"), self.env):
            earlier = shifted(np.broadcast_to(inherited, len(self._rows(node))), self.steps(node), True)
            return earlier | (inherited & (node.function == "diff"))
        return inherited


def _is_step(node: Node, env: Mapping[str, Any]) -> bool:
    if isinstance(node, Chain):
        return not set(node.operators) <= ARITHMETIC.keys()
    is_negation = isinstance(node, Prefix) and node.operator == "!"
    return is_negation or _is_builtin(node, ("floor", "ceiling", "round", "cut", *FACTOR_FUNCTIONS), env)


def is_users(call: Call, env: Mapping[str, Any]) -> bool:
    return f"{call.function}()" in env


def unwrapped(node: Node, env: Mapping[str, Any], functions: tuple[str, ...] = ("I",)) -> Node:
    """What is inside any parentheses and calls of these built-ins."""
    while isinstance(node, Group) or _is_builtin(node, functions, env):
        node = node.children[0]
    return node


def _is_builtin(node: Node, functions: tuple[str, ...], env: Mapping[str, Any]) -> bool:
    return isinstance(node, Call) and node.function in functions and not is_users(node, env)


def operands(node: Node, env: Mapping[str, Any]) -> Iterator[Node]:
    """The children that stand for values: all but the name of a contrast."""
    is_factor = isinstance(node, Call) and _is_builtin(node, FACTOR_FUNCTIONS, env)
    contrast = named_arguments(node).get("contrast") if is_factor and isinstance(node, Call) else None
    for child in node.children:
        yield from child.children if child is contrast else [child]

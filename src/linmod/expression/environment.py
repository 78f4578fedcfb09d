"""What the names in a model's expressions stand for, and what follows from that without any data."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.contrasts import ContrastMatrix
from linmod.expression.functions import function_of, named_arguments
from linmod.expression.functions.record import Function, Learner, Shifter
from linmod.expression.values import Constant
from linmod.formula.syntax import Call, Group, Name, Node

UserFunction = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Environment:
    """The meaning of each name in a model's expressions. A name that is not among the constants is a column."""

    constants: Mapping[str, Constant | tuple[Constant, ...]] = field(default_factory=dict)
    functions: Mapping[str, UserFunction] = field(default_factory=dict)
    """The user's own. They hide built-in functions of the same name."""
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The type that each column had in the fit, once that is known. Later data is given the same."""
    is_untyped: bool = False
    """The model comes from a file of format version 1, whose expressions saw every quantity as a float."""
    matrices: Mapping[str, ContrastMatrix] = field(default_factory=dict)
    """The contrast matrices that calls of `C` name. These names do not hide columns."""

    def as_given(self) -> dict[str, object]:
        """The matrices, constants and functions as the option `env` takes them."""
        return {**self.matrices, **self.constants, **self.functions}

    def is_column(self, node: Node) -> bool:
        return isinstance(node, Name) and node.name not in self.constants

    def builtin(self, node: Node) -> Function | None:
        """The record of the built-in function that the node calls, if it calls one."""
        if isinstance(node, Call) and node.function not in self.functions:
            return function_of(node)
        return None

    def learner(self, node: Node) -> Learner | None:
        function = self.builtin(node)
        return function.compute if function and isinstance(function.compute, Learner) else None

    def shifter(self, node: Node) -> Shifter | None:
        function = self.builtin(node)
        return function.compute if function and isinstance(function.compute, Shifter) else None

    def lag_calls(self, *roots: Node) -> list[Call]:
        """The calls of `lag`, `lead` and `diff` in these expressions."""
        return [node for root in roots for node in self.walk(root) if isinstance(node, Call) and self.shifter(node)]

    def operands(self, node: Node) -> list[Node]:
        """The children that stand for values: all but words, such as the name of a contrast."""
        function = self.builtin(node)
        if not function or not function.words or not isinstance(node, Call):
            return list(node.children)
        arguments = named_arguments(node).items()
        return [part for name, child in arguments for part in (child.children if name in function.words else [child])]

    def walk(self, root: Node) -> Iterator[Node]:
        """The node and all below it that stand for values, in reading order."""
        pending = [root]
        while pending:
            node = pending.pop()
            yield node
            if node.children:
                pending += reversed(self.operands(node))

    def columns_in(self, *roots: Node) -> list[str]:
        names = (node.name for root in roots for node in self.walk(root) if isinstance(node, Name))
        return [name for name in dict.fromkeys(names) if name not in self.constants]

    def read_as_labels(self, *roots: Node) -> list[Node]:
        """The bare columns that functions such as `C` make factors of."""
        calls = (node for root in roots for node in self.walk(root) if (own := self.builtin(node)) and own.reads_labels)
        return [child for call in calls for child in self.operands(call) if self.is_column(child)]

    def user_calls(self, *roots: Node) -> list[Call]:
        calls = (node for root in roots for node in self.walk(root) if isinstance(node, Call))
        return [call for call in dict.fromkeys(calls) if call.function in self.functions]

    def unwrapped(self, node: Node, through_factors: bool = False) -> Node:
        """What is inside any parentheses and `I()`, and on request inside `C()` too."""
        while True:
            function = self.builtin(node)
            if isinstance(node, Group):
                node = node.children[0]
            elif isinstance(node, Call) and function and function.keeps_argument:
                if function.reads_labels and not through_factors:
                    return node
                node = named_arguments(node)["x"]
            else:
                return node

"""Evaluating a syntax tree on a block of rows. The tree is walked; no text is ever run as Python."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.data.columns.column_types import conform
from linmod.data.columns.columns import Column, Identifiers, Numbers
from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.errors import FormulaError, LinmodError
from linmod.expression import untyped
from linmod.expression.environment import Environment
from linmod.expression.functions import named_arguments
from linmod.expression.functions.lags import combined, with_gaps
from linmod.expression.functions.record import Arguments, Lags, Learner, Shifter, State, Word
from linmod.expression.operators import binary, unary
from linmod.expression.user_functions import call_user
from linmod.expression.values import Value, floats, is_missing, needs_rows
from linmod.formula.syntax import Call, Chain, Group, Literal, Name, Node, Prefix

Variable = Floats | Labels
"""A model's variable as the design takes it: a vector or matrix of float64, or a factor's labels."""
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def blame(
    node: Node,
    function: Callable[_Parameters, _Result],
    /,
    *arguments: _Parameters.args,
    **keywords: _Parameters.kwargs,
) -> _Result:
    """Call a function, and point any complaint it has at the node."""
    try:
        return function(*arguments, **keywords)
    except LinmodError as error:
        raise type(error)(node.span.annotate(f"In {node.text[:80]}: {error}")) from None


@dataclass(slots=True)
class Evaluator:
    """Gives the value of any expression on one block of rows."""

    block: Block | None
    """None where only fixed values are allowed."""
    env: Environment
    learned: Mapping[str, State]
    """By the key of the call that learned it."""

    def value(self, node: Node) -> Value:
        match node:
            case Name():
                return self.env.constants[node.name] if node.name in self.env.constants else self._column(node)
            case Literal():
                return node.exact_value
            case Group():
                return self.value(node.children[0])
            case Prefix():
                return blame(node, unary, node.operator, self.value(node.children[0]))
            case Chain():
                result = self.value(node.children[0])
                for operator, operand in zip(node.operators, node.children[1:]):
                    result = self.combine(node, operator, result, self.value(operand))
                return result
            case Call() if (lags := self.lags(node)) is not None:
                x = named_arguments(node)["x"]
                return blame(node, combined, lags, [self.lagged(x, periods, node) for periods in lags.periods])
            case Call():
                return self.call(node, self.arguments(node))
        raise FormulaError(node.span.annotate("This cannot be computed. Use columns, numbers and function calls."))

    def combine(self, node: Chain, operator: str, left: Value, right: Value) -> Value:
        if self.env.is_untyped:
            left, right = blame(node, untyped.operands, operator, left, right)
        return blame(node, binary, operator, left, right)

    def variable(self, node: Node, is_factor: bool | None) -> Variable:
        """This is where quantities become floats. `is_factor` says what the variable was in the fit, if known."""
        value = self._labels_if_column(node) if is_factor else self.value(node)
        if isinstance(value, np.ndarray):
            return value
        if not isinstance(value, Column):
            raise FormulaError(node.span.annotate(f"{node.text} is not one value for each row. Remove it."))
        if is_factor or (is_factor is None and isinstance(value, Labels)):
            return value.as_labels()
        return value.as_floats() if isinstance(value, Numbers) else blame(node, floats, value)

    def numbers(self, node: Node) -> Floats:
        """One number for each row."""
        values = self.variable(node, False)
        if isinstance(values, Labels) or values.ndim > 1:
            raise FormulaError(node.span.annotate(f"{node.text} has several columns, where one is needed."))
        return values

    def labels(self, node: Node) -> Labels:
        values = self.variable(node, True)
        if not isinstance(values, Labels):
            raise FormulaError(node.span.annotate(f"{node.text} has several columns, where one is needed."))
        return values

    def identifiers(self, node: Node) -> Identifiers:
        """Like `labels`, but a column of whole numbers makes no object for each distinct one."""
        if isinstance(node, Name) and self.env.is_column(node):
            fitted = self.env.column_types.get(node.name)
            if fitted is None or not fitted.shapes_labels:
                return self.rows(node).identifiers(node.name)
        return self.labels(node)

    def rows(self, node: Node) -> Block:
        """The block, for a node that needs one."""
        if self.block is None:
            raise FormulaError(node.span.annotate(f"A fixed value is needed here, not the column {node.text}."))
        return self.block

    def _column(self, node: Name) -> Column:
        column = self.rows(node).column(node.name)
        if self.env.is_untyped:
            return untyped.read(column)
        fitted = self.env.column_types.get(node.name)
        return column if fitted is None else blame(node, conform, column, fitted, node.name)

    def _labels_if_column(self, node: Node) -> Value:
        """Levels match by label whatever the dtype, except where the fit's type decides what the label is."""
        if not isinstance(node, Name) or not self.env.is_column(node):
            return self.value(node)
        fitted = self.env.column_types.get(node.name)
        if fitted is not None and fitted.shapes_labels:
            return self._column(node).as_labels()
        return self.rows(node).labels(node.name)

    def arguments(self, call: Call) -> Arguments:
        """The values that the function is applied to. A learner's other arguments are in its state already."""
        function = self.env.builtin(call)
        arguments: dict[str, Value | Word] = {}
        for name, node in self.argument_nodes(call).items():
            if function and name in function.words:
                word = node.function if isinstance(node, Call) else node.text.strip("'\"")
                matrix = self.env.matrices.get(node.name) if isinstance(node, Name) else None
                arguments[name] = Word(word, tuple(map(self.value, node.children)), matrix)
            elif function and function.reads_as_labels(name):
                arguments[name] = self._labels_if_column(node)
            else:
                arguments[name] = self.value(node)
        return arguments

    def argument_nodes(self, call: Call) -> dict[str, Node]:
        """The arguments that must be evaluated to apply the function, by parameter name or by position."""
        if call.function in self.env.functions:
            return {str(position): child for position, child in enumerate(call.children)}
        nodes = named_arguments(call)
        learner = self.env.learner(call)
        if learner is None:
            return nodes
        # A call that has learned nothing is refused here, so that the error blames it and not its column.
        self.state(call)
        return {} if learner.is_statistic else {"x": nodes["x"]}

    def state(self, call: Call) -> State:
        if call.key not in self.learned:
            message = f"A fixed value is needed here, not {call.text[:80]}, which depends on the data. Write a number."
            raise FormulaError(call.span.annotate(message))
        return self.learned[call.key]

    def call(self, call: Call, arguments: Arguments) -> Value:
        function = self.env.builtin(call)
        if function is None:
            return call_user(self.env.functions[call.function], call, list(arguments.values()), self.rows(call))
        compute = function.compute
        if isinstance(compute, Learner):
            return blame(call, self.state(call).apply, *arguments.values())
        assert not isinstance(compute, Shifter)
        if function.is_variadic:
            return blame(call, compute, *arguments.values())
        return blame(call, compute, **arguments)

    def lags(self, node: Node) -> Lags | None:
        """The times at which the node reads its argument, if it is a call of `lag`, `lead` or `diff`."""
        shifter = self.env.shifter(node)
        if shifter is None or not isinstance(node, Call):
            return None
        fixed = Evaluator(None, self.env, {})
        with np.errstate(all="ignore"):
            options = {name: fixed.value(child) for name, child in named_arguments(node).items() if name != "x"}
        return blame(node, shifter.lags, **options)

    def earlier(self, periods: int) -> "Evaluator":
        """The evaluator of the same units so many periods before."""
        return Evaluator(None if self.block is None else self.block.earlier(periods), self.env, self.learned)

    def lagged(self, x: Node, periods: int, call: Node) -> Column:
        """The value of `x` so many periods before, and missing where the unit has no row then."""
        earlier = self.earlier(periods)
        block = earlier.block
        positions = None if block is None else block.lagged_positions()
        if block is None or positions is None:
            return blame(call, needs_rows, earlier.value(x))
        if block.is_whole and self.env.user_calls(x):
            # A user's function may look at its whole column, so it must see the rows as they are in the data.
            column = blame(call, needs_rows, earlier.earlier(-block.lag).value(x))[positions]
        else:
            column = blame(call, needs_rows, earlier.value(x))
        return with_gaps(column, positions < 0)

    def missing_input(self, node: Node) -> Bools:
        """The rows where a NaN in the node's value comes from a missing value, and not from `log(-1)` or the like."""
        if isinstance(node, Name):
            return is_missing(self.value(node))
        missing = np.zeros(1, bool)
        learner = self.env.learner(node)
        if learner and learner.is_statistic:
            return missing
        if isinstance(node, Call) and (lags := self.lags(node)) is not None:
            for earlier in map(self.earlier, lags.periods):
                positions = earlier.rows(node).lagged_positions()
                missing = missing | earlier.missing_input(named_arguments(node)["x"])
                if positions is not None:
                    missing = missing | (positions < 0)
            return missing
        function = self.env.builtin(node)
        for child in self.env.operands(node):
            if function and function.reads_labels and self.env.is_column(child):
                missing = missing | self.labels(child).is_missing()
            else:
                missing = missing | self.missing_input(child)
        if function and function.missing and isinstance(node, Call):
            arguments = self.arguments(node)
            return function.missing(arguments, self.call(node, arguments), missing)
        return missing

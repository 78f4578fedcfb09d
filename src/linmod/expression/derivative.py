"""Exact derivatives of expressions, by carrying a rate of change up the syntax tree beside each value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.expression.evaluate import Evaluator
from linmod.expression.functions import named_arguments
from linmod.expression.functions.elementary import times
from linmod.expression.functions.lags import combined_rates
from linmod.expression.functions.record import Arguments, Learner, Rate, Rates
from linmod.expression.numerical_slope import user_slope
from linmod.expression.operators import ARITHMETIC
from linmod.expression.values import Value, decimals, floats
from linmod.formula.syntax import Call, Chain, Group, Name, Node, Prefix

ColumnRates = Mapping[str, float | Callable[[Floats], Floats]]
"""How fast some columns change: at one rate in every row and period, or at a rate that depends on the value."""


class _Dual(NamedTuple):
    """A value together with its derivative: a dual number, as in forward-mode differentiation."""

    value: Value
    rate: Rate | None
    """None if the value stays where it is, as a constant or a step function does."""


@dataclass(frozen=True)
class Differentiator:
    """How fast each expression changes when some columns change at given rates."""

    evaluator: Evaluator
    column_rates: ColumnRates

    def rate(self, node: Node) -> Rate | None:
        if self.column_rates.keys().isdisjoint(self.evaluator.env.columns_in(node)):
            return None
        return self._dual(node).rate

    def _dual(self, node: Node) -> _Dual:
        match node:
            case Name() if self.evaluator.env.is_column(node):
                column, given = self.evaluator.value(node), self.column_rates.get(node.name)
                return _Dual(column, given(floats(column)) if callable(given) else given)
            case Group():
                return self._dual(node.children[0])
            case Prefix(operator="+" | "-"):
                rate = self._dual(node.children[0]).rate
                return _Dual(self.evaluator.value(node), -rate if rate is not None and node.operator == "-" else rate)
            case Chain() if node.operators[0] in ARITHMETIC:
                left = self._dual(node.children[0])
                for operator, operand in zip(node.operators, node.children[1:]):
                    right = self._dual(operand)
                    value = self.evaluator.combine(node, operator, left.value, right.value)
                    left = _Dual(value, _arithmetic_rate(operator, left, right))
                return left
            case Call() if (lags := self.evaluator.lags(node)) is not None:
                x = named_arguments(node)["x"]
                earlier = (Differentiator(self.evaluator.earlier(back), self.column_rates) for back in lags.periods)
                found = [rate for own in earlier if (rate := own.rate(x)) is not None]
                return _Dual(self.evaluator.value(node), combined_rates(lags, found) if found else None)
            case Call() if self._has_slope(node):
                arguments, rates = {}, {}
                for name, child in self.evaluator.argument_nodes(node).items():
                    arguments[name], rate = self._dual(child)
                    if rate is not None:
                        rates[name] = rate
                value = self.evaluator.call(node, arguments)
                return _Dual(value, self._call_rate(node, arguments, rates) if rates else None)
        return _Dual(self.evaluator.value(node), None)

    def _has_slope(self, call: Call) -> bool:
        function = self.evaluator.env.builtin(call)
        return function is None or function.derivative is not None or isinstance(function.compute, Learner)

    def _call_rate(self, call: Call, arguments: Arguments, rates: Rates) -> Rate | None:
        env = self.evaluator.env
        function = env.builtin(call)
        if function is None:
            total: Rate | None = None
            for name, rate in rates.items():
                slope = user_slope(env.functions[call.function], call, list(arguments.values()), int(name))
                if slope is not None:
                    total = _through(rate, slope) + (0.0 if total is None else total)
            return total
        if function.derivative is not None:
            return function.derivative(arguments, rates)
        own_slope = self.evaluator.state(call).slope(arguments["x"])
        return None if own_slope is None else _through(rates["x"], own_slope)


def _through(rate: Rate, slope: Rate) -> Floats:
    """The chain rule, for a function that may give several columns."""
    return times(np.reshape(rate, (-1, 1)) if np.ndim(slope) == 2 else rate, slope)


def _arithmetic_rate(operator: str, left: _Dual, right: _Dual) -> Rate | None:
    if operator not in ARITHMETIC or (left.rate is None and right.rate is None):
        return None
    left_rate, right_rate = (0.0 if side.rate is None else side.rate for side in (left, right))
    if operator in "+-":
        return left_rate + right_rate if operator == "+" else left_rate - right_rate
    if operator == "%%":
        return left_rate - times(right_rate, np.floor_divide(decimals(left.value), decimals(right.value)))
    a, b = floats(left.value), floats(right.value)
    if operator == "*":
        return times(left_rate, b) + times(right_rate, a)
    if operator == "/":
        return (left_rate - times(right_rate, a / b)) / b
    through_base = times(left_rate, times(b, a ** (b - 1)))
    return through_base if right.rate is None else through_base + times(right_rate, times(a**b, np.log(a)))

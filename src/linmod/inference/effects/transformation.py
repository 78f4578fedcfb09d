"""A transformed response, and the way back for a mean and its interval."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.errors import LinmodError
from linmod.expression.values import floats
from linmod.formula.syntax import Call, Chain, Node, Prefix


class _Interval(NamedTuple):
    """Estimates with their standard errors, and the two ends of their intervals in either order."""

    estimate: Floats
    stderr: Floats
    ends: Floats


class _Affine(NamedTuple):
    """The step from y to factor·y + added."""

    factor: float = 1.0
    added: float = 0.0

    def undo(self, at: _Interval) -> _Interval:
        estimate, ends = (at.estimate - self.added) / self.factor, (at.ends - self.added) / self.factor
        return _Interval(estimate, at.stderr / abs(self.factor), ends)


class _Log(NamedTuple):
    """The step from y to log(y)/rate."""

    rate: float

    def undo(self, at: _Interval) -> _Interval:
        estimate = np.exp(self.rate * at.estimate)
        return _Interval(estimate, at.stderr * self.rate * estimate, np.exp(self.rate * at.ends))


class _Power(NamedTuple):
    """The step from y to a root or a reciprocal of y."""

    power: float

    def undo(self, at: _Interval) -> _Interval:
        # A root is never negative, and a reciprocal cannot pass through zero. So an interval stops at zero, where the
        # response is zero or infinite. Only a plain reciprocal can lie on the negative side.
        sign = np.where(at.estimate < 0, -1.0, 1.0) if self.power == -1 else 1.0
        inverse = 1 / self.power
        size = np.abs((sign * at.estimate).clip(min=0))
        ends = sign * np.abs((sign * at.ends).clip(min=0)) ** inverse
        return _Interval(sign * size**inverse, at.stderr * abs(inverse) * size ** (inverse - 1), ends)


_Step = _Affine | _Log | _Power


class Transformation(NamedTuple):
    """The steps that lead from `inside` to the model's response, the last one first."""

    steps: list[_Step]
    inside: Node

    def undone(self, columns: Mapping[str, Floats]) -> dict[str, Floats]:
        """The estimates and their intervals transformed back, with standard errors by the delta method."""
        at = _Interval(columns["estimate"], columns["stderr"], np.array([columns["lower"], columns["upper"]]))
        with np.errstate(all="ignore"):
            for step in self.steps:
                at = step.undo(at)
        return {
            "estimate": at.estimate,
            "stderr": at.stderr,
            "lower": at.ends.min(axis=0),
            "upper": at.ends.max(axis=0),
        }


def response_transformation(design: Design) -> Transformation | None:
    """As much as can be undone, from the outside in: log(y/area) goes back to y/area. None for a plain column."""
    node = design.env.unwrapped(design.formula.response)
    if not node.children:
        return None
    steps: list[_Step] = []
    while (outer := _outermost(design, node)) is not None:
        steps += outer.steps
        node = design.env.unwrapped(outer.inside)
    if all(isinstance(step, _Affine) for step in steps) and node.children:
        message = f"Only a logarithm, a root or a reciprocal can be undone, not {node.text}. Use scale='model'."
        raise LinmodError(node.span.annotate(message))
    return Transformation(steps, node)


def _outermost(design: Design, node: Node) -> Transformation | None:
    function = design.env.builtin(node)
    if isinstance(node, Call) and function is not None and len(node.children) == 1:
        if function.logarithm is not None:
            return Transformation(
                [_Log(function.logarithm.rate), _Affine(1, function.logarithm.added)], node.children[0]
            )
        if node.function == "sqrt":
            return Transformation([_Power(0.5)], node.children[0])
    if isinstance(node, Prefix) and node.operator == "-":
        return Transformation([_Affine(-1)], node.children[0])
    if isinstance(node, Chain):
        return _arithmetic(design, node)
    return None


def _arithmetic(design: Design, node: Chain) -> Transformation | None:
    """A sum, product or power in which all the operands but one are constants."""
    varying = [place for place, child in enumerate(node.children) if design.env.columns_in(child)]
    if len(varying) != 1:
        return None
    (place,) = varying
    operators = set(node.operators)
    if not (operators <= {"+", "-"} or operators <= {"*", "/"} or operators <= {"^", "**"}):
        return None
    evaluator = design.expressions.evaluator(None)
    before = ("", *node.operators)
    constants = [
        (operator, floats(evaluator.value(child)))
        for operator, child in zip(before, node.children)
        if child is not node.children[place]
    ]
    if any(values.size != 1 for _, values in constants):
        return None
    inside = node.children[place]
    if operators <= {"+", "-"}:
        added = sum(-value.item() if operator == "-" else value.item() for operator, value in constants)
        return Transformation([_Affine(-1 if before[place] == "-" else 1, added)], inside)
    if operators <= {"*", "/"}:
        factor = float(np.prod([1 / value if operator == "/" else value for operator, value in constants]))
        if not factor:
            return None
        return Transformation([_Affine(factor), _Power(-1)] if before[place] == "/" else [_Affine(factor)], inside)
    power = constants[0][1].item()
    if place == 0 and len(constants) == 1 and -1 <= power < 1 and power:
        return Transformation([_Power(power)], inside)
    return None

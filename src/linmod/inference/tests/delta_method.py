"""Expressions in the coefficients, such as `-b / (2*a)`: their values at the estimates, and their gradients."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.design.term_names import names_of_variables
from linmod.errors import FormulaError, nearest, suggestion, warn
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator
from linmod.expression.functions import FUNCTIONS
from linmod.expression.values import floats
from linmod.formula.parser import parse_hypothesis
from linmod.formula.syntax import Call, Chain, Group, Literal, Name, Node, Prefix, Subscript
from linmod.inference.inference import Inference
from linmod.inference.tests.level_ranges import COMPARISONS, ONE_SIDED_HINT


class Linearised(NamedTuple):
    """A function of the coefficients at their estimates, with its gradient over all the design's columns."""

    value: float
    gradient: Floats
    degree: int
    """0 for a constant, 1 for a linear function, more for the rest."""


class Equation(NamedTuple):
    """What the user wrote on each side of `=`. With no right side, the left is compared with zero."""

    left: Node
    right: Node | None


class CoefficientReader:
    """Reads expressions in which a name stands for one of a model's coefficients."""

    def __init__(self, inference: Inference) -> None:
        fit = inference.fit
        self.names: list[str] = fit.design.coding.names.tolist()
        self._term_labels = fit.design.formula.term_labels
        self._design = fit.design
        self._qr = fit.qr
        self._coef = inference.by_column(fit.solution.coef)

    def parse(self, text: str) -> Equation:
        return Equation(*parse_hypothesis(text, [*self.names, *self._term_labels]))

    def is_coefficient(self, node: Node) -> bool:
        return _find(node, self.names) is not None

    def term(self, node: Node) -> int | None:
        """The position of the term whose own name this is."""
        return _find(node, self._term_labels)

    def difference(self, equation: Equation) -> Linearised:
        """The left side less the right."""
        with np.errstate(all="ignore"):
            left = self._evaluate(equation.left)
            if equation.right is None:
                return left
            return _combine("-", left, self._evaluate(equation.right))

    def directions(self, gradients: Floats) -> Floats:
        return gradients[:, self._qr.kept] @ self._qr.coef_directions

    def coefficient(self, column: int) -> Linearised:
        gradient = np.zeros(len(self.names))
        gradient[column] = 1
        return Linearised(self._coef[column], gradient, 1)

    def _constant(self, value: float) -> Linearised:
        # A NumPy number gives infinity or NaN where Python's would raise an error, as in 1/0.
        return Linearised(np.float64(value), np.zeros(len(self.names)), 0)

    def _evaluate(self, node: Node) -> Linearised:
        column = _find(node, self.names)
        if column is not None:
            return self.coefficient(column)
        match node:
            case Literal(value=float(number)):
                return self._constant(number)
            case Group() | Prefix(operator="+"):
                return self._evaluate(node.children[0])
            case Prefix(operator="-"):
                return _combine("-", self._constant(0.0), self._evaluate(node.children[0]))
            case Chain() if set(node.operators) <= set("+-*/^"):
                self._warn_if_meant_as_a_name(node)
                result = self._evaluate(node.children[0])
                for operator, operand in zip(node.operators, node.children[1:]):
                    result = _combine(operator, result, self._evaluate(operand))
                return result
            case Call(keywords=(None,)) if (function := FUNCTIONS.get(node.function)) and function.slope:
                inner = self._evaluate(node.children[0])
                value = floats(Evaluator(None, Environment(), {}).call(node, {"x": float(inner.value)}))[0]
                slope = function.slope(np.array([inner.value]))[0]
                return Linearised(value, _scaled(inner.gradient, slope), 2 * inner.degree)
        raise FormulaError(node.span.annotate(f"{node.text} is not a coefficient of this model. {self._hint(node)}"))

    def _hint(self, node: Node) -> str:
        is_comparison = isinstance(node, Chain) and node.operators[0] in COMPARISONS
        if not is_comparison and nearest(node.text, self.names) is not None:
            return suggestion(node.text, self.names)
        # A slip in a variable's name, alone or before a range, is not near any of its coefficients' long names.
        named = node.children[0] if is_comparison or isinstance(node, Subscript) else node
        variables = names_of_variables(self._design)
        if not self.is_coefficient(named) and named.text not in variables and nearest(named.text, variables):
            hint = suggestion(named.text, variables)
            return f"{hint} {ONE_SIDED_HINT}" if is_comparison else hint
        return ONE_SIDED_HINT if is_comparison else suggestion(node.text, self.names)

    def _warn_if_meant_as_a_name(self, node: Chain) -> None:
        """`x^2` and `a*b` are arithmetic on coefficients, and easily typed for the coefficients of I(x^2) and a:b."""
        if node.operators not in (("^",), ("*",)):
            return
        likely = {_spelling(f"I({node.text})"), _spelling(node.text.replace("*", ":"))}
        for name in self.names:
            if _spelling(name) in likely and name not in node.span.source:
                warn(f"{node.text} is arithmetic on coefficients. If you mean the coefficient {name}, write that.")


def _find(node: Node, names: Sequence[str]) -> int | None:
    """The position of the name that the node spells, exactly or else without ambiguity."""
    if node.text in names:
        return names.index(node.text)
    if isinstance(node, Literal) or (isinstance(node, Chain) and node.operators[0] != ":"):
        return None
    wanted = _spelling(node.name if isinstance(node, Name) else node.text)
    matches = [position for position, name in enumerate(names) if _spelling(name) == wanted]
    return matches[0] if len(matches) == 1 else None


def _spelling(name: str) -> tuple[str, ...]:
    """A name apart from spaces, quotes and the order of an interaction's parts."""
    plain = re.sub(r"[\s`]", "", name).replace('"', "'").replace("**", "^")
    return tuple(sorted(plain.split(":")))


def _scaled(gradient: Floats, factor: float) -> Floats:
    """The gradient times a factor. Zero stays zero, even where the factor is NaN or infinite."""
    return np.where(gradient == 0, 0.0, gradient * factor)


def _combine(operator: str, a: Linearised, b: Linearised) -> Linearised:
    """The rules of differentiation for a sum, a difference, a product, a quotient and a power."""
    if operator == "+":
        return Linearised(a.value + b.value, a.gradient + b.gradient, max(a.degree, b.degree))
    if operator == "-":
        return Linearised(a.value - b.value, a.gradient - b.gradient, max(a.degree, b.degree))
    if operator == "*":
        gradient: Floats = _scaled(a.gradient, b.value) + _scaled(b.gradient, a.value)
        return Linearised(a.value * b.value, gradient, a.degree + b.degree)
    if operator == "/":
        value = a.value / b.value
        gradient = _scaled(a.gradient - _scaled(b.gradient, value), 1 / b.value)
        return Linearised(value, gradient, a.degree + 2 * b.degree)
    value = a.value**b.value
    through_base = _scaled(a.gradient, b.value * a.value ** (b.value - 1))
    through_exponent = _scaled(b.gradient, value * np.log(a.value))
    return Linearised(value, through_base + through_exponent, 2 * (a.degree + b.degree))

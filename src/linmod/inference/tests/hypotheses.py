"""Tests of restrictions on the coefficients, and functions of them by the delta method."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import qr, solve_triangular

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import FormulaError, LinmodError, check_choice, suggestion, warn
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator
from linmod.expression.functions import FUNCTIONS
from linmod.expression.values import floats
from linmod.formula.parser import parse_hypothesis
from linmod.formula.syntax import Call, Chain, Group, Literal, Name, Node, Prefix
from linmod.inference.distributions import t_distribution
from linmod.inference.inference import Inference, tidy_columns
from linmod.inference.result import TestResult
from linmod.linalg.subspace import orthonormal
from linmod.linalg.triangle import norms


class _Dual(NamedTuple):
    """A function of the coefficients at their estimates, with its gradient."""

    value: float
    gradient: Floats
    degree: int
    """0 for a constant, 1 for a linear function, more for the rest."""


def _spelling(name: str) -> tuple[str, ...]:
    """A name apart from spaces, quotes and the order of an interaction's parts."""
    return tuple(sorted(re.sub(r"[\s`]", "", name).replace('"', "'").replace("**", "^").split(":")))


class _Reader:
    def __init__(self, inference: Inference) -> None:
        self.design, self.solution = inference.fit.design, inference.fit.solution
        self.names = self.design.coding.names.tolist()
        self._coef = inference.by_column(self.solution.coef)

    def parse(self, text: str) -> tuple[Node, Node | None]:
        return parse_hypothesis(text, [*self.names, *self.design.formula.term_labels])

    def find(self, node: Node, names: Sequence[str]) -> int | None:
        if node.text in names:
            return names.index(node.text)
        if isinstance(node, Literal) or (isinstance(node, Chain) and node.operators[0] != ":"):
            return None
        wanted = _spelling(node.name if isinstance(node, Name) else node.text)
        matches = [position for position, name in enumerate(names) if _spelling(name) == wanted]
        return matches[0] if len(matches) == 1 else None

    def evaluate(self, node: Node) -> _Dual:
        gradient = np.zeros(len(self.names))
        if (position := self.find(node, self.names)) is not None:
            gradient[position] = 1
            return _Dual(self._coef[position], gradient, 1)
        match node:
            case Literal(value=float(number)):
                return _Dual(np.float64(number), gradient, 0)
            case Group() | Prefix(operator="+"):
                return self.evaluate(node.children[0])
            case Prefix(operator="-"):
                return _combine("-", _Dual(0.0, gradient, 0), self.evaluate(node.children[0]))
            case Chain() if set(node.operators) <= set("+-*/^"):
                self._warn_if_meant_as_a_name(node)
                result = self.evaluate(node.children[0])
                for operator, operand in zip(node.operators, node.children[1:]):
                    result = _combine(operator, result, self.evaluate(operand))
                return result
            case Call(keywords=(None,)) if (function := FUNCTIONS.get(node.function)) and function.slope:
                inner = self.evaluate(node.children[0])
                value = floats(Evaluator(None, Environment(), {}).call(node, {"x": float(inner.value)}))[0]
                return _Dual(
                    value, _scaled(inner.gradient, function.slope(np.array([inner.value]))[0]), 2 * inner.degree
                )
        hint = suggestion(node.text, self.names)
        if isinstance(node, Chain) and node.operators[0] in ("<", "<=", ">", ">="):
            hint = "For a one-sided test, write '=' and pass alternative='less' or 'greater'."
        raise FormulaError(node.span.annotate(f"{node.text} is not a coefficient of this model. {hint}"))

    def _warn_if_meant_as_a_name(self, node: Chain) -> None:
        """`x^2` and `a*b` are arithmetic on coefficients, and easily typed for the coefficients of I(x^2) and a:b."""
        likely = {_spelling(f"I({node.text})"), _spelling(node.text.replace("*", ":"))}
        for name in self.names if node.operators in (("^",), ("*",)) else ():
            if _spelling(name) in likely and name not in node.span.source:
                warn(f"{node.text} is arithmetic on coefficients. If you mean the coefficient {name}, write that.")

    def difference(self, left: Node, right: Node | None) -> _Dual:
        with np.errstate(all="ignore"):
            return self.evaluate(left) if right is None else _combine("-", self.evaluate(left), self.evaluate(right))

    def directions(self, gradients: Floats) -> Floats:
        return gradients[:, self.solution.qr.kept] @ self.solution.qr.coef_directions


def _scaled(gradient: Floats, factor: float) -> Floats:
    """Zero stays zero, even where the factor is NaN or infinite."""
    return np.where(gradient == 0, 0.0, gradient * factor)


def _combine(operator: str, a: _Dual, b: _Dual) -> _Dual:
    if operator in "+-":
        sign = 1 if operator == "+" else -1
        return _Dual(a.value + sign * b.value, a.gradient + sign * b.gradient, max(a.degree, b.degree))
    if operator == "*":
        return _Dual(
            a.value * b.value, _scaled(a.gradient, b.value) + _scaled(b.gradient, a.value), a.degree + b.degree
        )
    if operator == "/":
        value = a.value / b.value
        return _Dual(value, _scaled(a.gradient - _scaled(b.gradient, value), 1 / b.value), a.degree + 2 * b.degree)
    value = a.value**b.value
    gradient = _scaled(a.gradient, b.value * a.value ** (b.value - 1)) + _scaled(b.gradient, value * np.log(a.value))
    return _Dual(value, gradient, 2 * (a.degree + b.degree))


def estimate_functions(inference: Inference, texts: Sequence[str], level: float) -> Table:
    if not texts:
        raise LinmodError("estimate needs a function of the coefficients, such as 'b / a'.")
    reader = _Reader(inference)
    duals = [reader.difference(*reader.parse(text)) for text in texts]
    estimates = np.array([dual.value for dual in duals])
    with np.errstate(all="ignore"):
        directions = reader.directions(np.array([dual.gradient for dual in duals]))
        stderr = np.where(np.isnan(estimates), np.nan, inference.stderr(directions))
    columns = tidy_columns(estimates, stderr, inference.df(directions), level)
    return titled(
        columns, "Functions of the coefficients (delta method)", inference.interval_note(level), index=list(texts)
    )


def restriction_test(inference: Inference, given: Sequence[Any], alternative: str) -> TestResult:
    texts = [text for item in given for text in (item if isinstance(item, list | tuple) else [item])]
    check_choice("alternative", alternative, ("two-sided", "greater", "less"))
    if not texts:
        raise LinmodError("test needs a hypothesis, such as 'a = b', or the name of a term.")
    reader, nulls = _Reader(inference), []
    values, gradients, whole_terms = [], [], list[int]()
    for text in texts:
        left, right = reader.parse(text)
        term = reader.find(left, reader.design.formula.term_labels)
        if term is not None and (right is None or right.key == "0") and reader.find(left, reader.names) is None:
            whole_terms += reader.design.coding.term_columns[term]
            nulls.append(f"every estimated coefficient of {left.text} is zero")
            continue
        dual = reader.difference(left, right)
        _check_restriction(dual, left, reader)
        values.append(dual.value)
        gradients.append(dual.gradient)
        nulls.append(f"{left.text} = {'0' if right is None else right.text}")
    null, solution = ", ".join(nulls), reader.solution
    places = np.isin(solution.qr.kept, whole_terms).nonzero()[0]
    if not values and not len(places):
        raise FormulaError(
            f"Every column of {texts[0]} is aliased, so the data say nothing about it. Test another term."
        )
    if not values and alternative == "two-sided":
        return inference.f_test("F test", null, inference.wald(orthonormal(solution.qr.coef_directions[places].T)))
    for place in places:
        values.append(solution.coef[place])
        gradients.append(np.arange(solution.qr.roles.design_width) == solution.qr.kept[place])
    weights, gaps = _independent(np.array(gradients, float), np.array(values), inference)
    directions = reader.directions(weights)
    if alternative == "two-sided":
        basis, upper = qr(directions.T, mode="economic")
        return inference.f_test("F test", null, inference.wald(basis, solve_triangular(upper, gaps, trans="T")))
    if len(values) != 1:
        raise LinmodError("A one-sided test takes a single restriction. Test them one at a time.")
    with np.errstate(all="ignore"):
        statistic, df = float(gaps[0] / inference.stderr(directions)[0]), np.ravel(inference.df(directions))[0].item()
    p_value = float(special.stdtr(df, -statistic if alternative == "greater" else statistic))
    method = f"Alternative: the left side is {alternative}. {inference.note}".rstrip()
    tail = "upper" if alternative == "greater" else "lower"
    return TestResult("One-sided t test", null, statistic, p_value, t_distribution(df), tail, method)


def _check_restriction(dual: _Dual, node: Node, reader: _Reader) -> None:
    if dual.degree > 1:
        message = "This restriction is not linear in the coefficients. Rearrange it, or use estimate()."
    elif aliased := [reader.names[column] for column in reader.solution.qr.aliased if dual.gradient[column]]:
        message = f"{aliased[0]} is aliased, so the data say nothing about it. Leave it out of the hypothesis."
    elif not dual.gradient.any() or not np.isfinite([dual.value, *dual.gradient]).all():
        message = "This restricts no coefficient to a finite value. Write it as in 'a = 0.1' or 'a = b'."
    else:
        return
    raise FormulaError(node.span._replace(end=len(node.span.source)).annotate(message))


def _independent(weights: Floats, gaps: Floats, inference: Inference) -> tuple[Floats, Floats]:
    """Drop restrictions that the others imply, and refuse those that they contradict."""
    if len(weights) < 2:
        return weights, gaps
    lengths = norms(weights, 1)
    upper, order = qr((weights / lengths[:, None]).T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > 1e-12)
    unit_gaps = (gaps / lengths)[order]
    implied = unit_gaps[:rank] @ solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    size = np.abs(weights[:, inference.fit.qr.kept] * inference.fit.solution.coef).max() / lengths.min()
    if not np.allclose(implied, unit_gaps[rank:], rtol=1e-9, atol=1e-9 * size):
        raise FormulaError("These restrictions contradict each other. Remove one.")
    return weights[order[:rank]], gaps[order[:rank]]

"""A lagged response: which variables feed it back, and the long run that follows from them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.errors import LinmodError
from linmod.expression.evaluate import Evaluator
from linmod.expression.functions import named_arguments
from linmod.fit.result import Fit
from linmod.formula.syntax import Call, Chain, Node, Prefix
from linmod.inference.linear import Linear

LagPolynomial = Mapping[int, float]
"""A weighted sum of a series' values: for each number of periods back, its weight."""
_UNIT_ROOT = 1e-9
"""A root this close to the unit circle is on it, but for rounding."""
_MOST_ROOTS = 200
"""Finding roots takes cubic time, which is many minutes for a lag of a year in hourly data."""


class Feedback(NamedTuple):
    """The response and its lags on the right side, as sums over the values of one series.

    The series is the response itself, or in `diff(y) ~ lag(y)` what the response is a difference of.
    """

    series: Node
    response: LagPolynomial
    variables: Mapping[int, list[LagPolynomial]]
    """For each variable that feeds back, by its position in the formula, a polynomial for each of its columns."""

    @property
    def lags(self) -> set[int]:
        """The earlier periods of the series that the model reads."""
        return set(self.response).union(*(own for each in self.variables.values() for own in each)) - {0}

    @property
    def order(self) -> int:
        """The longest lag of the series."""
        return max(self.lags)


def lagged_responses(design: Design) -> list[Node]:
    """The variables, offsets and absorbed factors that read the response at other times.

    `lag(n)` is not one of those for `I(y/n)`.
    """
    env = design.env
    outcome = set(env.columns_in(design.formula.response))
    nodes = (*design.right_side, *_absorbed_variables(design))
    return [node for node in nodes if outcome <= set(env.columns_in(*env.lag_calls(node)))]


def _absorbed_variables(design: Design) -> list[Node]:
    return [node for term in design.formula.absorbed for node in term.variables]


def find_feedback(design: Design, remedy: str) -> Feedback | None:
    """None if the model has no lagged response. One that cannot be fed back is refused, with this remedy."""
    nodes = lagged_responses(design)
    if not nodes:
        return None
    fixed, formula = design.expressions.evaluator(None), design.formula
    positions = [position for position, node in enumerate(formula.variables) if node in nodes]
    not_terms = (*formula.offsets, *_absorbed_variables(design))
    unusable = [node for node in nodes if node in not_terms]
    unusable += [formula.variables[position] for position in positions if design.is_factor[position]]
    if unusable:
        raise _cannot_feed_back(unusable[0], formula.response, remedy)
    culprit = nodes[0]
    # The whole response is tried as the series first, and then each expression inside it.
    for series in design.env.walk(formula.response):
        response = _polynomial(fixed, formula.response, series)
        if response is None or min(response) < 0 or not response.get(0):
            continue
        found = {position: _polynomials(fixed, formula.variables[position], series) for position in positions}
        if all(found.values()):
            return Feedback(series, response, found)
        culprit = next(formula.variables[position] for position in positions if not found[position])
    raise _cannot_feed_back(culprit, formula.response, remedy)


def _cannot_feed_back(culprit: Node, response: Node, remedy: str) -> LinmodError:
    message = (
        f"{culprit.text} cannot be fed back: only terms that are earlier values of {response.text}, "
        f"or sums and differences of those, can. {remedy}"
    )
    return LinmodError(culprit.span.annotate(message))


def _polynomials(fixed: Evaluator, node: Node, series: Node) -> list[LagPolynomial]:
    """Each column of a variable in the series' earlier values; empty if that is not what the columns are."""
    node = fixed.env.unwrapped(node)
    lags = fixed.lags(node)
    if isinstance(node, Call) and lags is not None and lags.is_matrix:
        inner = _polynomial(fixed, named_arguments(node)["x"], series)
        columns = [] if inner is None else [_product({back: 1.0}, inner) for back in lags.periods]
    else:
        whole = _polynomial(fixed, node, series)
        columns = [] if whole is None else [whole]
    return columns if all(min(column) > 0 for column in columns) else []


def _polynomial(fixed: Evaluator, node: Node, series: Node) -> LagPolynomial | None:
    """The expression as a weighted sum of the series' values, if it is one."""
    node = fixed.env.unwrapped(node)
    if (back := _lag_of(fixed, node, series)) is not None:
        return {back: 1.0}
    if isinstance(node, Call) and (lags := fixed.lags(node)) is not None and not lags.is_matrix:
        inner = _polynomial(fixed, named_arguments(node)["x"], series)
        signs = (1.0, -1.0) if lags.is_difference else (1.0,)
        return inner and _sum([_product({back: sign}, inner) for back, sign in zip(lags.periods, signs)])
    if isinstance(node, Prefix) and node.operator in ("+", "-"):
        inner = _polynomial(fixed, node.children[0], series)
        return inner and _product({0: -1.0 if node.operator == "-" else 1.0}, inner)
    if not isinstance(node, Chain):
        return None
    if set(node.operators) <= {"+", "-"}:
        parts = []
        for sign, child in zip(("+", *node.operators), node.children):
            if (part := _polynomial(fixed, child, series)) is None:
                return None
            parts.append(_product({0: -1.0 if sign == "-" else 1.0}, part))
        return _sum(parts)
    return _multiple(fixed, node, series) if set(node.operators) <= {"*", "/"} else None


def _multiple(fixed: Evaluator, node: Chain, series: Node) -> LagPolynomial | None:
    """A product such as `100*diff(log(y))`, in which all but one of the factors are numbers."""
    scale, varying = 1.0, []
    for operator, child in zip(("*", *node.operators), node.children):
        if fixed.env.columns_in(child):
            varying.append(_polynomial(fixed, child, series) if operator == "*" else None)
        elif isinstance(number := fixed.value(child), float) and number:
            scale *= number if operator == "*" else 1 / number
        else:
            return None
    return _product({0: scale}, varying[0]) if len(varying) == 1 and varying[0] else None


def _lag_of(fixed: Evaluator, node: Node, series: Node) -> int | None:
    """How many periods back the node is the series, if it is. So `log(lag(y))` is `log(y)` one period back."""
    env = fixed.env
    node, series = env.unwrapped(node), env.unwrapped(series)
    if node == series:
        return 0
    if isinstance(node, Call) and (lags := fixed.lags(node)) and not lags.is_matrix and not lags.is_difference:
        inner = _lag_of(fixed, named_arguments(node)["x"], series)
        if inner is not None:
            return inner + lags.periods[0]
    # What a learner makes of a lagged column is not the lag of what it makes of the column.
    if not node.children or _operation(node) != _operation(series) or env.learner(node):
        return None
    found = set()
    for ours, theirs in zip(node.children, series.children):
        if env.columns_in(ours, theirs):
            found.add(_lag_of(fixed, ours, theirs))
        elif ours != theirs:
            return None
    return found.pop() if len(found) == 1 else None


def _operation(node: Node) -> object:
    """What a node does with its children."""
    match node:
        case Call():
            return node.function, node.keywords
        case Chain():
            return node.operators
        case Prefix():
            return node.operator
    return None


def _sum(polynomials: list[LagPolynomial]) -> LagPolynomial:
    total: dict[int, float] = defaultdict(float)
    for polynomial in polynomials:
        for back, weight in polynomial.items():
            total[back] += weight
    return dict(total)


def _product(first: LagPolynomial, second: LagPolynomial) -> LagPolynomial:
    return _sum([{back + more: weight * other} for back, weight in first.items() for more, other in second.items()])


class LongRun(NamedTuple):
    """What turns the first effect of a lasting change into its effect once the lags have worked through."""

    series: Node
    denominator: float
    """1 − Σρ, over the coefficients ρ of the lagged response."""
    directions: Floats
    """The direction of Σρ."""

    def of(self, first_effects: Linear) -> Linear:
        """b/(1 − Σρ), with the directions of its gradient, as the delta method needs."""
        estimate = first_effects.estimate / self.denominator
        directions = (first_effects.directions + np.outer(estimate, self.directions)) / self.denominator
        return Linear(estimate, directions, first_effects.aliased_values / self.denominator)

    @property
    def note(self) -> str:
        return (
            "The response is lagged, so this is the long-run multiplier of a lasting change: its first effects, "
            f"summed over any lags, divided by {self.denominator:.4g}. Standard errors are by the delta method."
        )


def find_long_run(fit: Fit) -> LongRun | None:
    """None if the model has no lagged response. It is refused if the series would never settle."""
    design, qr = fit.design, fit.qr
    remedy = "So the model has no one long-run multiplier. Use estimate() on its coefficients."
    feedback = find_feedback(design, remedy)
    if feedback is None:
        return None
    # For each of the design's columns, its weight on the series at each lag.
    weights = np.zeros((qr.roles.design_width, feedback.order + 1))
    for term, columns in zip(design.formula.terms, design.coding.term_columns):
        if feedback.variables.keys().isdisjoint(term):
            continue
        if len(term) > 1:
            raise LinmodError(f"The lagged response is in the interaction {design.formula.term_text(term)}. {remedy}")
        for column, polynomial in zip(columns, feedback.variables[term[0]]):
            weights[column, list(polynomial)] = list(polynomial.values())
    if weights[qr.aliased].any():
        raise LinmodError("A lag of the response is aliased, so the long run cannot be estimated. Remove that term.")

    # The series follows characteristic(L)·series = the other terms, where L is the lag.
    characteristic = -fit.solution.coef @ weights[qr.kept]
    characteristic[list(feedback.response)] += list(feedback.response.values())
    if (size := _unstable_root(characteristic)) is not None:
        raise LinmodError(
            f"The fitted process for {feedback.series.text} is not stable: it has a root of size {size}, "
            "so a lasting change has no long-run effect to settle at. Model its differences, or use the coefficients."
        )
    return LongRun(feedback.series, float(characteristic.sum()), weights[qr.kept].sum(axis=1) @ qr.coef_directions)


def _unstable_root(characteristic: Floats) -> str | None:
    """What can be said of the size of the largest root; None if all the roots are inside the unit circle."""
    if len(characteristic) <= _MOST_ROOTS:
        largest = float(np.abs(np.roots(characteristic)).max(initial=0))
        return f"{largest:.4g}" if largest > 1 - _UNIT_ROOT else None
    # Schur and Cohn's test: run Durbin and Levinson's recursion backwards, and every partial autocorrelation must be
    # less than one in size.
    polynomial = characteristic / characteristic[0]
    while len(polynomial) > 1:
        partial = polynomial[-1]
        if abs(partial) > 1 - _UNIT_ROOT:
            return "1 or more"
        polynomial = (polynomial[:-1] - partial * polynomial[:0:-1]) / (1 - partial**2)
    return None

"""R's algebra of terms: what `+ - * : / %in% ^` mean outside a call."""

import re
from collections.abc import Sequence

from linmod import elsewhere
from linmod.errors import FormulaError, suggestion
from linmod.formula.syntax import Call, Chain, Dot, Group, Literal, Name, Node, Prefix, Subscript, label_of

MAX_TERMS = 10_000
_MAX_PRODUCTS = 2_000_000

Term = tuple[int, ...]
"""The positions of a term's variables, in the order written."""
Terms = dict[frozenset[int], Term]


class Expansion:
    """Expands one right-hand side, collecting its variables in order of appearance."""

    def __init__(self, dot: Sequence[Node]) -> None:
        self.variables: dict[Node, int] = {}
        self.intercept = True
        self._dot = dot
        self._products = 0

    def expand(self, node: Node, adding: bool = True) -> Terms:
        match node:
            case Name() | Call():
                return self._single(node)
            case Dot():
                return self._bounded({key: term for v in self._dot for key, term in self._single(v).items()}, node)
            case Group():
                return self.expand(node.children[0], adding)
            case Literal(value=float(number)) if number in (0, 1):
                self.intercept = (number == 1) == adding
                return {}
            case Prefix(operator="+" | "-"):
                return self._sum((node.operator,), node, adding)
            case Chain(operators=("+" | "-", *_)):
                return self._sum(("+", *node.operators), node, adding)
            case Chain(operators=("^",)):
                return self._power(node, adding)
            case Chain() if set(node.operators) <= {"*", "/", ":", "%in%"}:
                terms = self._operand(node.children[0], node, adding)
                for operator, operand in zip(node.operators, node.children[1:]):
                    terms = self._combine(operator, terms, self._operand(operand, node, adding), node)
                return terms
        raise FormulaError(node.span.annotate(_not_a_term(node)))

    def _single(self, variable: Node) -> Terms:
        position = self.variables.setdefault(variable, len(self.variables))
        return {frozenset([position]): (position,)}

    def _operand(self, operand: Node, parent: Node, adding: bool) -> Terms:
        terms = {} if isinstance(operand, Literal) else self.expand(operand, adding)
        if not terms:
            message = f"{operand.text} holds no term to combine. For arithmetic, write I({parent.text})."
            raise FormulaError(operand.span.annotate(message))
        return terms

    def _sum(self, signs: tuple[str, ...], node: Node, adding: bool) -> Terms:
        terms: Terms = {}
        for sign, operand in zip(signs, node.children):
            if sign == "+":
                for key, term in self.expand(operand, adding).items():
                    terms.setdefault(key, term)
                self._bounded(terms, node)
                continue
            removed = self.expand(operand, not adding)
            # `- a*b` may name more than is there, but a variable that removes nothing is a slip.
            touched = frozenset().union(*(key for key in removed if key in terms))
            if unmatched := [term for key, term in removed.items() if not key <= touched]:
                absent = self._label(unmatched[0])
                hint = suggestion(absent, map(self._label, terms.values())) if terms else ""
                message = f"Cannot remove {absent}: it is not among the terms before it. {hint}".rstrip()
                raise FormulaError(operand.span.annotate(f"{message} To subtract numbers, write I(a - b)."))
            for key in removed:
                terms.pop(key, None)
        return terms

    def _power(self, node: Node, adding: bool) -> Terms:
        base, exponent = self.expand(node.children[0], adding), node.children[1]
        if len(base) < 2 and not any(isinstance(part, Dot) for part in node.walk()):
            message = f"In a formula, ^ crosses terms and would leave this one as it is. Write I({node.text})."
            raise FormulaError(node.span.annotate(message))
        order = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(order, float) or not order.is_integer() or order < 1:
            message = f"Terms are crossed to a whole order of 1 or more. For arithmetic, write I({node.text})."
            raise FormulaError(exponent.span.annotate(message))
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._cross(base, terms, node)
        return terms

    def _combine(self, operator: str, left: Terms, right: Terms, node: Node) -> Terms:
        if operator == ":":
            return self._cross(left, right, node)
        if operator == "%in%":
            return self._cross(left, _all_in_one(right), node)
        if operator == "*":
            added = right | self._cross(left, right, node)
        else:  # a/b is a + a:b
            added = self._cross(_all_in_one(left), right, node)
        # A term that arises twice keeps the order of variables in which it was first written.
        return self._bounded(left | {key: right.get(key, term) for key, term in added.items() if key not in left}, node)

    def _cross(self, left: Terms, right: Terms, node: Node) -> Terms:
        self._products += len(left) * len(right)
        if self._products > _MAX_PRODUCTS:
            raise _too_many(node)
        terms: Terms = {}
        for left_key, first in left.items():
            for right_key, second in right.items():
                if (key := left_key | right_key) not in terms:
                    terms[key] = tuple(dict.fromkeys(first + second))
            self._bounded(terms, node)
        return terms

    def _bounded(self, terms: Terms, node: Node) -> Terms:
        if len(terms) > MAX_TERMS:
            raise _too_many(node)
        return terms

    def _label(self, term: Term) -> str:
        variables = list(self.variables)
        return ":".join(label_of(variables[position]) for position in term)


def _all_in_one(terms: Terms) -> Terms:
    merged = tuple(dict.fromkeys(position for term in terms.values() for position in term))
    return {frozenset(merged): merged}


def _too_many(node: Node) -> FormulaError:
    message = f"This expands to more than {MAX_TERMS:,} terms. Keep to low-order interactions, as in (a + b + c)^2."
    return FormulaError(node.span.annotate(message))


def _not_a_term(node: Node) -> str:
    if isinstance(node, Literal) and isinstance(node.value, str):
        return f"Quotes make text, not a column. Write `{node.value}` in backticks."
    if isinstance(node, Literal):
        return "The only numbers that are terms are 1 (an intercept) and 0 (none). Put arithmetic inside I()."
    if isinstance(node, Chain) and "|" in node.operators and node.children[0].key == "1":
        units = node.children[1].text
        cells = units.replace("/", ":")
        return (
            f"linmod fits no mixed models. For a balanced design write Error({units}); for fixed effects, '| {cells}'."
        )
    if isinstance(node, Subscript) and re.search(r"\[\s*[afp]w\w*\s*=", node.text):
        return elsewhere.STATA_WEIGHTS
    if isinstance(node, Chain) and "|" in node.operators:
        return (
            "Fixed effects follow one '|' at the end, outside any parentheses: y ~ x | firm. "
            "For random blocks use Error(), and for 'or', I(a | b)."
        )
    if isinstance(node, Chain) and any(isinstance(child, Chain) for child in node.children):
        return "A comparison takes in everything around it. Put it in I() on its own, as in x + I(x > 12)."
    return f"This is not a term. To compute it, write I({node.text})."

"""Terms that sort rows into groups, as the option `cluster` and the right of a formula's `|` have them."""

from functools import lru_cache
from typing import NamedTuple

from linmod.errors import FormulaError
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Call, Chain, Group, Literal, Name, Node, Subscript, label_of

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}


class GroupTerm(NamedTuple):
    """Rows are in one group when they agree on all the variables."""

    variables: tuple[Node, ...]

    @property
    def label(self) -> str:
        return ":".join(map(label_of, self.variables))

    @property
    def text(self) -> str:
        """The term as a formula must spell it."""
        return ":".join(f"({node.text})" if isinstance(node, Chain) else node.text for node in self.variables)

    def is_within(self, other: "GroupTerm") -> bool:
        """Whether the other term's cells split this one's groups."""
        return set(self.variables) <= set(other.variables)

    def groups_as(self, other: "GroupTerm") -> bool:
        return set(self.variables) == set(other.variables)


@lru_cache(maxsize=128)
def parse_groups(text: str) -> tuple[GroupTerm, ...]:
    """`a + b` is two groupings, and `a:b` or `a^b` is one, by their cells. A leading `~` is allowed."""
    return _distinct(_terms(parse_expression(text.lstrip().removeprefix("~").lstrip())))


def absorbed_terms(node: Node) -> tuple[GroupTerm, ...]:
    """The terms after a formula's `|`. For the sake of `update`, `-` removes a term and `0` stands for none."""
    if isinstance(node, Group):
        return absorbed_terms(node.children[0])
    if isinstance(node, Literal) and node.value == 0:
        return ()
    if not isinstance(node, Chain) or node.operators[0] not in ("+", "-"):
        return _distinct(_terms(node))
    terms = absorbed_terms(node.children[0])
    for sign, child in zip(node.operators, node.children[1:]):
        named = absorbed_terms(child)
        if sign == "+":
            terms = _distinct([*terms, *named])
            continue
        left = tuple(term for term in terms if not any(map(term.groups_as, named)))
        if len(left) + len(named) != len(terms):
            message = f"Cannot remove {child.text}: it is not among the absorbed terms before it."
            raise FormulaError(child.span.annotate(f"{message} To subtract numbers, write I(a - b)."))
        terms = left
    return terms


def _distinct(terms: list[GroupTerm]) -> tuple[GroupTerm, ...]:
    return tuple({frozenset(term.variables): term for term in terms}.values())


def _terms(node: Node) -> list[GroupTerm]:
    if isinstance(node, Group):
        return _terms(node.children[0])
    if isinstance(node, Chain) and set(node.operators) == {"+"}:
        return [term for child in node.children for term in _terms(child)]
    return [GroupTerm(tuple(dict.fromkeys(_variables(node, node))))]


def _variables(node: Node, term: Node) -> list[Node]:
    if isinstance(node, Name | Call) or (isinstance(node, Chain) and node.operators[0] in _COMPARISONS):
        return [node]
    if isinstance(node, Group) or (isinstance(node, Chain) and node.operators[0] in (":", "^")):
        return [variable for child in node.children for variable in _variables(child, term)]
    if isinstance(node, Subscript):
        factor = node.children[0].text
        message = f"A slope for each level cannot be absorbed. Write it before the '|', as in C({factor}):x."
        raise FormulaError(node.span.annotate(message))
    if isinstance(node, Literal) and node is term:
        raise FormulaError(node.span.annotate("A number does not group rows. Name a column; after '|', 0 is for none."))
    if isinstance(node, Chain) and node.operators == ("/",) and all(isinstance(own, Name) for own in node.children):
        outer, inner = (child.text for child in node.children)
        message = f"For {inner} within {outer}, write {outer}:{inner}."
    elif isinstance(node, Chain) and "*" in node.operators and all(isinstance(child, Name) for child in node.children):
        both, cells = (sign.join(child.text for child in node.children) for sign in (" + ", ":"))
        message = f"{node.text} could mean two things. Write {both} to group on each, or {cells} for their cells."
    else:
        message = "This is read as terms: a + b for two groupings, and a:b for their cells."
    raise FormulaError(node.span.annotate(f"{message} Arithmetic needs a call, as in I({term.text})."))

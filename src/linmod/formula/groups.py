"""Terms that sort rows into groups, as the option `cluster` takes them."""

from functools import lru_cache
from typing import NamedTuple

from linmod.errors import FormulaError
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Call, Chain, Group, Name, Node, label_of

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}


class GroupTerm(NamedTuple):
    """Rows are in one group when they agree on all the variables."""

    variables: tuple[Node, ...]

    @property
    def label(self) -> str:
        return ":".join(map(label_of, self.variables))


@lru_cache(maxsize=128)
def parse_groups(text: str) -> tuple[GroupTerm, ...]:
    """`a + b` is two groupings, and `a:b` or `a^b` is one, by their cells. A leading `~` is allowed."""
    terms = _terms(parse_expression(text.lstrip().removeprefix("~").lstrip()))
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
    if isinstance(node, Chain) and "*" in node.operators and all(isinstance(child, Name) for child in node.children):
        both, cells = (sign.join(child.text for child in node.children) for sign in (" + ", ":"))
        message = f"{node.text} could mean two things. Write {both} to group on each, or {cells} for their cells."
    else:
        message = "This is read as terms: a + b for two groupings, and a:b for their cells."
    raise FormulaError(node.span.annotate(f"{message} Arithmetic needs a call, as in I({term.text})."))

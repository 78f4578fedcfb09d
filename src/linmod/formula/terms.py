"""A formula as a response, variables and terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from linmod.errors import FormulaError
from linmod.formula.algebra import Expansion, Term
from linmod.formula.groups import GroupTerm, absorbed_terms
from linmod.formula.parser import parse_sides
from linmod.formula.syntax import Call, Chain, Dot, Group, Name, Node, label_of, name_node, substituted

_MOST_STRATA = 32
"""Those of subjects with five factors within them. Every two strata are checked against each other."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula expanded into terms: `y ~ a*b` has the variables a and b, and the terms a, b and a:b."""

    text: str
    dot: tuple[str, ...]
    """The columns that `.` stands for. With `text`, this determines all the rest."""
    response: Node
    variables: tuple[Node, ...]
    terms: tuple[Term, ...]
    """By degree and then as written, which is R's order."""
    intercept: bool
    """Whether the design has a column for it. Absorbed effects take its place."""
    offsets: tuple[Node, ...]
    absorbed: tuple[GroupTerm, ...] = ()
    """The terms after `|`, whose effects are taken out of the other columns and get none of their own."""
    error: Node | None = None
    """The call of `Error()`, if there is one."""
    strata: tuple[GroupTerm, ...] = ()
    """The terms inside it, from the lowest degree."""

    @property
    def unit_cells(self) -> GroupTerm | None:
        """The cells of all the variables inside `Error()`."""
        variables = tuple(dict.fromkeys(node for term in self.strata for node in term.variables))
        return GroupTerm(variables) if variables else None

    @property
    def has_baseline(self) -> bool:
        """Whether a constant is fitted apart from the terms, so that a factor's own term is coded by contrasts."""
        return self.intercept or bool(self.absorbed)

    @cached_property
    def term_labels(self) -> tuple[str, ...]:
        return tuple(":".join(label_of(self.variables[position]) for position in term) for term in self.terms)

    def term_text(self, term: Term) -> str:
        return ":".join(self.variables[position].text for position in term)

    def terms_text(self, terms: Iterable[Term] | None = None) -> str:
        """Text for the expanded terms and the offsets, or for only these terms and the offsets."""
        parts = [self.term_text(term) for term in (self.terms if terms is None else terms)]
        parts += [offset.text for offset in self.offsets]
        if self.error is not None:
            parts.append(self.error.text)
        return " + ".join(parts if self.has_baseline else ["0", *parts]) or "1"

    @property
    def absorbed_text(self) -> str:
        return " + ".join(term.text for term in self.absorbed)

    def right_side(self, terms: Iterable[Term] | None = None) -> str:
        """`terms_text`, followed by any absorbed terms."""
        return f"{self.terms_text(terms)} | {self.absorbed_text}" if self.absorbed else self.terms_text(terms)

    def with_intercept(self) -> "Formula":
        """The same terms, with an intercept in place of the absorbed effects."""
        return replace(self, intercept=True, absorbed=())

    def __str__(self) -> str:
        return f"{self.response.text} ~ {self.right_side()}"


def parse_formula(text: str, columns: Iterable[str] = ()) -> Formula:
    """Parse and expand a formula; `columns` are what `.` draws on."""
    if not isinstance(text, str):
        parse_sides(text)  # which refuses it by name, where the cache might only fail to hash it
    response, right, has_dot = _sides(text)
    if response is None:
        raise FormulaError(right.span.annotate("The formula has no response. Name one before the '~'."))
    if not has_dot:
        return _expand(text, ())
    effects = _split_at_bar(right).effects
    others = [*response.walk(), *(() if effects is None else effects.walk())]
    others += [inner for node in right.walk() if _is_error(node) for inner in node.walk()]
    explained = {node.name for node in others if isinstance(node, Name)}
    return _expand(text, tuple(name for name in columns if name and name not in explained))


def update_formula(old: Formula, change: str) -> str:
    """The text of `change`, expanded, with each `.` standing for that part of the old formula.

    The absorbed terms stay as they are unless `change` has a `|` of its own.
    """
    if isinstance(change, str) and "~" not in change:
        change = f". ~ {change}"
    left, right = parse_sides(change)
    response = old.response.text
    if left is not None and not isinstance(left, Dot):
        response = substituted(left, ".", response if isinstance(old.response, Name | Call) else f"({response})")
    terms, effects = _split_at_bar(right)
    absorbed = old.absorbed_text or "0"
    if effects is not None:
        absorbed = substituted(effects, ".", f"({absorbed})")
    new_terms = substituted(terms, ".", f"({old.terms_text()})")
    text = f"{response} ~ {new_terms}"
    return str(parse_formula(text if absorbed == "0" else f"{text} | {absorbed}"))


class _RightSide(NamedTuple):
    terms: Node
    effects: Node | None
    """What follows a `|`."""


def _split_at_bar(right: Node) -> _RightSide:
    if not isinstance(right, Chain) or right.operators[0] != "|":
        return _RightSide(right, None)
    if len(right.children) > 2:
        message = "A formula has one '|'. Join the absorbed terms with '+'. Instruments are not supported."
        raise FormulaError(right.children[2].span.annotate(message))
    return _RightSide(*right.children)


class _Sides(NamedTuple):
    response: Node | None
    right: Node
    has_dot: bool
    """Whether the right side has a `.`, and so depends on the data's columns."""


@lru_cache(maxsize=256)
def _sides(text: str) -> _Sides:
    response, right = parse_sides(text)
    return _Sides(response, right, any(isinstance(node, Dot) for node in right.walk()))


@lru_cache(maxsize=256)
def _expand(text: str, dot: tuple[str, ...]) -> Formula:
    response, whole_right, _ = _sides(text)
    assert response is not None
    right, effects = _split_at_bar(whole_right)
    absorbed = () if effects is None else absorbed_terms(effects)
    expansion = Expansion([name_node(name) for name in dot])
    expanded = sorted(expansion.expand(right).values(), key=len)
    mentioned = list(expansion.variables)
    offsets = tuple(mentioned[term[0]] for term in expanded if _is_offset(term, mentioned))
    error = _error_call(expanded, mentioned)
    if error is not None and absorbed:
        message = "A formula cannot have both Error() and '|'. Put the blocks inside Error(), or absorb all the units."
        raise FormulaError(error.span.annotate(message))
    strata = () if error is None else _strata(error)
    terms = [term for term in expanded if not _is_offset(term, mentioned) and mentioned[term[0]] != error]

    # The variables are numbered afresh, without those of offsets, of Error() and of terms that were removed.
    used = {position: new for new, position in enumerate(sorted({position for term in terms for position in term}))}
    variables = tuple(mentioned[position] for position in used)
    grouping = [node for term in (*absorbed, *strata) for node in term.variables]
    _check_response_is_not_among(response, [*variables, *grouping])
    if not terms and not expansion.intercept and not absorbed:
        raise FormulaError(right.span.annotate("The model has nothing to estimate. Add a term or the intercept, 1."))
    renumbered = tuple(tuple(used[position] for position in term) for term in terms)
    intercept = expansion.intercept and not absorbed
    return Formula(text, dot, response, variables, renumbered, intercept, offsets, absorbed, error, strata)


def _check_response_is_not_among(response: Node, variables: Sequence[Node]) -> None:
    while isinstance(response, Group):
        response = response.children[0]
    for variable in variables:
        if variable == response:
            message = f"{variable.text} is the response, so it cannot also explain itself. Remove it from the right."
            raise FormulaError(variable.span.annotate(message))


def _is_offset(term: Term, variables: Sequence[Node]) -> bool:
    nodes = [variables[position] for position in term]
    offsets = [node for node in nodes if isinstance(node, Call) and node.function == "offset"]
    if offsets and len(term) > 1:
        raise FormulaError(offsets[0].span.annotate("An offset cannot be in an interaction. Add it on its own."))
    return bool(offsets)


def _is_error(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "Error"


def _error_call(terms: Sequence[Term], variables: Sequence[Node]) -> Node | None:
    found = [(term, variables[position]) for term in terms for position in term if _is_error(variables[position])]
    for term, call in found:
        if len(term) > 1 or call != found[0][1]:
            message = "A formula has one Error(), added on its own, as in y ~ a*b + Error(block/a)."
            raise FormulaError(call.span.annotate(message))
    return found[0][1] if found else None


def _strata(call: Node) -> tuple[GroupTerm, ...]:
    expansion = Expansion([])
    terms = sorted(expansion.expand(call.children[0]).values(), key=len) if len(call.children) == 1 else []
    if not 0 < len(terms) <= _MOST_STRATA:
        message = (
            f"Error() takes the units as 1 to {_MOST_STRATA} terms, as in Error(block/plot) or Error(subject/(a*b))."
        )
        raise FormulaError(call.span.annotate(message))
    variables = list(expansion.variables)
    return tuple(GroupTerm(tuple(variables[position] for position in term)) for term in terms)

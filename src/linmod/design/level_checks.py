"""Refusing labels that would make a factor, but hardly the one that the user meant."""

from collections import defaultdict
from collections.abc import Mapping

from linmod.data.columns.labels import MISSING_MARKS, Level, looks_like_number, normalised_spelling, visible_text
from linmod.errors import InvalidValuesError, listing
from linmod.expression.values import describe_text
from linmod.formula.syntax import Node

_PLACEHOLDERS = {mark.casefold() for mark in MISSING_MARKS} | {".", "..", "-", "--", "–", "?", "none", "missing"}
"""What people type in a column of numbers where they have none. It is no evidence that the column is meant as text."""


def check_not_mostly_numbers(node: Node, weights: Mapping[Level, float]) -> None:
    """Refuse text in which numbers outnumber words, by distinct value or by the total weight of their rows."""
    if not any(isinstance(level, str) for level in weights):
        return
    number_weights = []
    word_weights = []
    for level, weight in weights.items():
        if not isinstance(level, str) or looks_like_number(level):
            number_weights.append(weight)
        elif level.casefold() not in _PLACEHOLDERS:
            word_weights.append(weight)
    if len(number_weights) > len(word_weights) or sum(number_weights) > sum(word_weights):
        cause = describe_text(tuple(weights))
        message = f"{node.text} is mostly numbers, but {cause} For a factor, write C({node.text})."
        raise InvalidValuesError(node.span.annotate(message))


def check_spellings(node: Node, levels: list[Level], is_declared: bool) -> None:
    """Refuse levels that are probably one, typed in two ways. Declared ones need only look different."""
    if _cannot_clash(levels):
        return
    spelling_of = visible_text if is_declared else normalised_spelling
    by_spelling = defaultdict(list)
    for level in levels:
        by_spelling[spelling_of(str(level))].append(level)
    if len(by_spelling) == len(levels):
        return

    clash = next(sorted(alike, key=str) for alike in by_spelling.values() if len(alike) > 1)
    remedy = "Spell them alike; if they are distinct, make the column categorical or list them in C(x, levels=[...])."
    if len({str(level).casefold() for level in clash}) == 1:
        difference = "letter case"
    elif len({visible_text(str(level)) for level in clash}) == 1:
        difference = f"an invisible character, {ascii(clash)}"
        remedy = "Remove it."
    else:
        difference = "case, spacing, full-width letters or a final full stop"
    message = f"{node.text} has levels that differ only in {difference}: {listing(clash)}. {remedy}"
    raise InvalidValuesError(node.span.annotate(message))


def _cannot_clash(levels: list[Level]) -> bool:
    """A quick proof for plain identifiers, of which there can be millions."""
    joined = ",".join(map(str, levels))
    if not joined.isascii() or not joined.isprintable() or " " in joined or ".," in joined or joined.endswith("."):
        return False
    folded = joined.lower()
    if joined in (folded, joined.upper()):
        return True  # with all the letters in one case, no two levels can differ only in that
    has_no_commas = joined.count(",") == len(levels) - 1
    return has_no_commas and len(set(folded.split(","))) == len(levels)

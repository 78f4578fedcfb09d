"""From the labels seen in the data to a factor's levels."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.columns.labels import (
    MISSING_MARKS,
    Labels,
    Level,
    RankedText,
    Rules,
    clean_text,
    code_type,
    is_sorted,
    label_text,
    looks_like_number,
    loose_spelling,
    sort_key,
    visible_text,
)
from linmod.errors import DataError, listing, suggestion
from linmod.expression.values import describe_text
from linmod.formula.syntax import Node

_PLACEHOLDERS = {mark.casefold() for mark in MISSING_MARKS} | {".", "..", "-", "--", "–", "?", "none", "missing"}


class LevelTally(NamedTuple):
    """A variable's labels in some rows, and the total weight of the rows with each."""

    levels: tuple[Level, ...]
    rules: Rules
    weight: np.ndarray

    def merge(self, other: "LevelTally") -> tuple["LevelTally", Ints | None]:
        """The union, and where the other's levels are in it; None if they have not moved."""
        if self.levels == other.levels:
            return LevelTally(self.levels, self.rules, self.weight + other.weight), None
        places = {label_text(level): place for place, level in enumerate(self.levels)}
        added = tuple(level for level in other.levels if label_text(level) not in places)
        places |= {label_text(level): place for place, level in enumerate(added, len(places))}
        moved = np.array([places[label_text(level)] for level in other.levels], np.int32)
        weight = np.concatenate([self.weight, np.zeros(len(added))])
        weight[moved] += other.weight
        # Categories that were inferred block by block are each sorted, and so their union should be.
        keeps_order = any(tally.rules.keeps_order and not is_sorted(tally.levels) for tally in (self, other))
        return LevelTally(self.levels + added, self.rules._replace(keeps_order=keeps_order), weight), moved


@dataclass(frozen=True)
class Factor:
    levels: tuple[Level, ...]
    contrast: str
    has_stated_reference: bool = False
    is_coded_in_full: bool = False
    """Its own term has a column for every level, so that it can take the place of a coarser factor and the constant."""

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(label_text, self.levels))

    def places(self, levels: tuple[Level, ...]) -> Ints:
        """Each of these levels' position among this factor's, or -1."""
        own = {label: place for place, label in enumerate(self.labels)}
        # A model saved in format version 1 may have a level with an invisible mark, which new data no longer has.
        own = {clean_text(label): place for label, place in own.items()} | own
        return np.array([own.get(label_text(level), -1) for level in levels], code_type(len(self.levels)))

    def encode(self, values: Labels, node: Node) -> Ints:
        if values.levels == self.levels and type(values.levels[0]) is type(self.levels[0]):
            return values.codes
        places = self.places(values.levels)
        codes = places.take(values.codes)
        if len(codes) and places.min() < 0 and codes.min() < 0:
            unseen = [label_text(values.levels[code]) for code in np.unique(values.codes[codes < 0])]
            message = f"{node.text} has {listing(unseen)}, which the model was not fitted to."
            raise DataError(node.span.annotate(f"{message} {suggestion(unseen[0], self.labels)}"))
        return codes


def in_order(tally: LevelTally) -> list[Level]:
    """The levels that occur."""
    levels = [level for level, weight in zip(tally.levels, tally.weight.tolist()) if weight]
    return levels if tally.rules.keeps_order else sorted(levels, key=sort_key)


def settle_levels(node: Node, tally: LevelTally) -> Factor:
    rules, weights = tally.rules, tally.weight.tolist()
    levels = in_order(tally)
    if not rules.is_declared:
        check_text(node, tally)
    _check_spellings(node, levels, rules.is_declared)
    if rules.contrast == "poly":
        _check_has_order(node, tally)
    if rules.listed is not None and any(weights[rules.listed :]):
        unlisted = [level for level, weight in list(zip(tally.levels, weights))[rules.listed :] if weight]
        message = (
            f"The data has {listing(unlisted)}, which levels= leaves out. List them, or drop their rows with subset=."
        )
        raise DataError(node.span.annotate(message))
    if len(levels) < 2:
        message = f"{node.text} has only one level, {levels[0]!r}, in the rows used. Remove it from the formula."
        raise DataError(node.span.annotate(message))
    if rules.reference is not None:
        labels = [label_text(level) for level in levels]
        if rules.reference not in labels:
            message = f"The reference {rules.reference!r} is not a level in the rows used."
            raise DataError(node.span.annotate(f"{message} {suggestion(rules.reference, labels)}"))
        levels.insert(0, levels.pop(labels.index(rules.reference)))
    return Factor(tuple(levels), rules.contrast, rules.reference is not None)


def check_text(node: Node, tally: LevelTally) -> None:
    """Refuse text that is mostly numbers, by distinct value or by row: it is rarely meant as a factor."""
    if tally.rules.is_explicit or tally.rules.is_declared:
        return
    used = {level: weight for level, weight in zip(tally.levels, tally.weight.tolist()) if weight}
    if not any(isinstance(level, str) for level in used):
        return
    numeric = [weight for level, weight in used.items() if not isinstance(level, str) or looks_like_number(level)]
    if not numeric:
        return
    words = [
        m
        for v, m in used.items()
        if isinstance(v, str) and not looks_like_number(v) and v.casefold() not in _PLACEHOLDERS
    ]
    if len(numeric) > len(words) or sum(numeric) > sum(words):
        message = f"{node.text} is mostly numbers, but {describe_text(tuple(used))} For a factor, write C({node.text})."
        raise DataError(node.span.annotate(message))


def _check_spellings(node: Node, levels: list[Level], is_declared: bool) -> None:
    """Refuse levels that are probably one, typed in two ways. Declared ones need only look different."""
    spelling, spellings = visible_text if is_declared else loose_spelling, defaultdict(list)
    for level in levels:
        spellings[spelling(str(level))].append(level)
    if len(spellings) == len(levels):
        return
    clash = next(sorted(found, key=str) for found in spellings.values() if len(found) > 1)
    remedy = "Spell them alike; if they are distinct, make the column categorical or list them in C(x, levels=[...])."
    difference = "case, spacing, full-width letters or a final full stop"
    if len({str(level).casefold() for level in clash}) == 1:
        difference = "letter case"
    elif len({visible_text(str(level)) for level in clash}) == 1:
        difference, remedy = f"an invisible character, {ascii(clash)}", "Remove it."
    message = f"{node.text} has levels that differ only in {difference}: {listing(clash)}. {remedy}"
    raise DataError(node.span.annotate(message))


def _check_has_order(node: Node, tally: LevelTally) -> None:
    """A trend over text needs an order that someone chose: the alphabet puts "10 mg" before "5 mg"."""
    is_chosen = tally.rules.is_ranked or (tally.rules.keeps_order and not is_sorted(tally.levels))
    if not is_chosen and any(isinstance(level, str) and not isinstance(level, RankedText) for level in tally.levels):
        message = (
            f"A trend needs the levels from low to high, and the alphabet gives {listing(in_order(tally))}. "
            "List them in C(x, poly, levels=[...]), or make the column an ordered categorical."
        )
        raise DataError(node.span.annotate(message))

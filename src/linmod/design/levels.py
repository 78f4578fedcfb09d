"""From the labels seen in the data to a factor's levels."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.columns import MISSING_MARKS, Labels, Level, Rules, code_type, label_text, looks_like_number
from linmod.design.values import describe_text
from linmod.errors import DataError, listing, suggestion
from linmod.formula.syntax import Node

_HALF_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_PLACEHOLDERS = {mark.casefold() for mark in MISSING_MARKS} | {".", "..", "-", "--", "–", "?", "none", "missing"}


class Seen(NamedTuple):
    """A variable's labels in some rows, and the total weight of the rows with each."""

    levels: tuple[Level, ...]
    rules: Rules
    mass: np.ndarray

    def merge(self, other: "Seen") -> tuple["Seen", Ints | None]:
        """The union, and where the other's levels are in it; None if they have not moved."""
        if self.levels == other.levels:
            return Seen(self.levels, self.rules, self.mass + other.mass), None
        places = {label_text(level): place for place, level in enumerate(self.levels)}
        added = tuple(level for level in other.levels if label_text(level) not in places)
        places |= {label_text(level): place for place, level in enumerate(added, len(places))}
        moved = np.array([places[label_text(level)] for level in other.levels], np.int32)
        mass = np.concatenate([self.mass, np.zeros(len(added))])
        mass[moved] += other.mass
        # Categories that were inferred block by block are each sorted, and so their union should be.
        chosen = any(
            seen.rules.ordered and list(seen.levels) != sorted(seen.levels, key=_sort_key) for seen in (self, other)
        )
        return Seen(self.levels + added, self.rules._replace(ordered=chosen), mass), moved


@dataclass(frozen=True)
class Factor:
    levels: tuple[Level, ...]
    contrast: str
    has_stated_reference: bool = False

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(label_text, self.levels))

    def places(self, levels: tuple[Level, ...]) -> Ints:
        """Each of these levels' position among this factor's, or -1."""
        own = {label: place for place, label in enumerate(self.labels)}
        return np.array([own.get(label_text(level), -1) for level in levels], code_type(len(own)))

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


def _sort_key(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def in_order(seen: Seen) -> list[Level]:
    """The levels that occur."""
    levels = [level for level, mass in zip(seen.levels, seen.mass.tolist()) if mass]
    return levels if seen.rules.ordered else sorted(levels, key=_sort_key)


def settle_levels(node: Node, seen: Seen) -> Factor:
    rules, masses = seen.rules, seen.mass.tolist()
    levels = in_order(seen)
    if not rules.declared:
        check_text(node, seen)
        _check_spellings(node, levels)
    if rules.listed is not None and any(masses[rules.listed :]):
        unlisted = [level for level, mass in list(zip(seen.levels, masses))[rules.listed :] if mass]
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


def check_text(node: Node, seen: Seen) -> None:
    """Refuse text that is mostly numbers, by distinct value or by row: it is rarely meant as a factor."""
    if seen.rules.wrapped or seen.rules.declared:
        return
    used = {level: mass for level, mass in zip(seen.levels, seen.mass.tolist()) if mass}
    if not any(isinstance(level, str) for level in used):
        return
    numeric = [mass for level, mass in used.items() if not isinstance(level, str) or looks_like_number(level)]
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


def _check_spellings(node: Node, levels: list[Level]) -> None:
    """Refuse levels that are probably one, typed in two ways."""
    spellings = defaultdict(list)
    for level in levels:
        text = str(level).translate(_HALF_WIDTH).casefold()
        spellings[" ".join(text.removesuffix(".").split())].append(level)
    if len(spellings) < len(levels):
        clash = next(sorted(found, key=str) for found in spellings.values() if len(found) > 1)
        is_case = len({str(level).casefold() for level in clash}) == 1
        difference = "letter case" if is_case else "case, spacing, full-width letters or a final full stop"
        message = (
            f"{node.text} has levels that differ only in {difference}: {listing(clash)}. Spell them alike; "
            "if they are distinct, make the column categorical or list them in C(x, levels=[...])."
        )
        raise DataError(node.span.annotate(message))

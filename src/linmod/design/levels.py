"""From the labels seen in the data to a factor's levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.columns.contrasts import TREATMENT, Contrast
from linmod.data.columns.labels import (
    Labels,
    Level,
    LevelRules,
    RankedText,
    clean_text,
    code_type,
    is_sorted,
    label_text,
    sort_key,
)
from linmod.design.custom_contrasts import contrast_for
from linmod.design.level_checks import check_not_mostly_numbers, check_spellings
from linmod.errors import DataError, InvalidValuesError, listing, suggestion
from linmod.expression.evaluate import blame
from linmod.formula.syntax import Node


class LevelTally(NamedTuple):
    """A variable's labels in some rows, and the total weight of the rows with each."""

    levels: tuple[Level, ...]
    rules: LevelRules
    weight: np.ndarray
    """For each level. Without weights, it is a count of rows."""

    @property
    def has_chosen_order(self) -> bool:
        """Whether someone put the levels in this order. Sorted ones may just be categories that a reader inferred."""
        return self.rules.keeps_order and not is_sorted(self.levels)

    def merge(self, other: "LevelTally") -> "MergedTally":
        """The tally of both sets of rows. This one's levels keep their places, and any new ones follow them."""
        if self.levels == other.levels:
            return MergedTally(LevelTally(self.levels, self.rules, self.weight + other.weight), None)
        places = {label_text(level): place for place, level in enumerate(self.levels)}
        added = tuple(level for level in other.levels if label_text(level) not in places)
        places |= {label_text(level): place for place, level in enumerate(added, len(places))}
        other_places = np.array([places[label_text(level)] for level in other.levels], np.int32)

        weight = np.concatenate([self.weight, np.zeros(len(added))])
        weight[other_places] += other.weight
        # Categories that were inferred block by block are each sorted, and so their union should be sorted too.
        rules = self.rules._replace(keeps_order=self.has_chosen_order or other.has_chosen_order)
        return MergedTally(LevelTally(self.levels + added, rules, weight), other_places)


class MergedTally(NamedTuple):
    """The union of two tallies, and how to renumber the level codes of the second."""

    tally: LevelTally
    other_places: Ints | None
    """Where each of the second tally's levels is in the union; None if they have not moved."""


@dataclass(frozen=True)
class Factor:
    """A categorical variable as the model codes it: its levels, with any reference level first, and its contrast."""

    levels: tuple[Level, ...]
    contrast: Contrast = TREATMENT
    has_stated_reference: bool = False
    """The user chose the first level, with `ref=` or `Treatment()`."""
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
        """Each row's position among this factor's levels. A level that the fit never saw is refused."""
        # The types are compared too, because Python takes (False, True) and (0, 1) to be equal.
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
    """The levels that occur, in the user's order if there is one, and otherwise sorted."""
    levels = [level for level, weight in zip(tally.levels, tally.weight.tolist()) if weight]
    return levels if tally.rules.keeps_order else sorted(levels, key=sort_key)


def settle_levels(node: Node, tally: LevelTally) -> Factor:
    """The factor that a variable becomes, once all of its rows have been tallied."""
    rules = tally.rules
    levels = in_order(tally)
    check_text(node, tally)
    check_spellings(node, levels, rules.is_declared)
    if rules.contrast.needs_order:
        _check_has_order(node, tally)
    if rules.listed is not None:
        _check_all_listed(node, tally, rules.listed)
    if len(levels) < 2:
        message = f"{node.text} has only one level, {levels[0]!r}, in the rows used. Remove it from the formula."
        raise DataError(node.span.annotate(message))
    if rules.reference is not None:
        levels = _with_reference_first(node, levels, rules.reference)
    contrast = rules.contrast
    if contrast != TREATMENT:
        contrast = blame(node, contrast_for, contrast, tuple(map(label_text, levels)))
    return Factor(tuple(levels), contrast, has_stated_reference=rules.reference is not None)


def check_text(node: Node, tally: LevelTally) -> None:
    """Refuse text that is mostly numbers, unless the user has said that it is a factor."""
    if tally.rules.is_explicit or tally.rules.is_declared:
        return
    weights = {level: weight for level, weight in zip(tally.levels, tally.weight.tolist()) if weight}
    check_not_mostly_numbers(node, weights)


def _check_has_order(node: Node, tally: LevelTally) -> None:
    """A trend over text needs an order that someone chose: the alphabet puts "10 mg" before "5 mg"."""
    if tally.rules.is_ranked or tally.has_chosen_order:
        return
    if any(isinstance(level, str) and not isinstance(level, RankedText) for level in tally.levels):
        message = (
            f"A trend needs the levels from low to high, and the alphabet gives {listing(in_order(tally))}. "
            "List them in C(x, poly, levels=[...]), or make the column an ordered categorical."
        )
        raise DataError(node.span.annotate(message))


def _check_all_listed(node: Node, tally: LevelTally, listed: int) -> None:
    """The levels that `levels=` lists come first in the tally, so no row may have any of the later ones."""
    unlisted = [level for level, weight in zip(tally.levels[listed:], tally.weight[listed:]) if weight]
    if unlisted:
        remedy = "List them, or drop their rows with subset=."
        raise InvalidValuesError(
            node.span.annotate(f"The data has {listing(unlisted)}, which levels= leaves out. {remedy}")
        )


def _with_reference_first(node: Node, levels: list[Level], reference: str) -> list[Level]:
    labels = [label_text(level) for level in levels]
    if reference not in labels:
        message = f"The reference {reference!r} is not a level in the rows used."
        raise DataError(node.span.annotate(f"{message} {suggestion(reference, labels)}"))
    place = labels.index(reference)
    return [levels[place], *levels[:place], *levels[place + 1 :]]

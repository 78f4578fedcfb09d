"""The levels of an absorbed term. There may be millions, so they are held as arrays and matched by their hashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints, Keys
from linmod.data.columns.columns import Identifiers
from linmod.data.columns.labels import Labels, Level, is_sorted, label_text, sort_key
from linmod.design.level_checks import check_spellings
from linmod.formula.groups import GroupTerm
from linmod.sample.groups import Groups, crossed_keys, groups_of_labels, label_keys, number_labels


@dataclass(frozen=True, eq=False)
class LevelFinder:
    """Finds rows' levels among those of the fit. It is all that a worker needs of them."""

    keys: Keys

    @cached_property
    def _index(self) -> pd.Index:
        index = pd.Index(self.keys, copy=False)
        # pandas builds the hash table at the first lookup, without regard to threads. So build it before it is shared.
        index.get_indexer(index[:1])
        return index

    def places(self, keys: Keys) -> Ints:
        """The level that has each key, or -1."""
        return self._index.get_indexer(pd.Index(keys, copy=False))

    def codes(self, variables: Sequence[Identifiers]) -> Ints:
        """Each row's level, or -1."""
        groups = groups_of_labels(variables)
        if np.array_equal(groups.keys, self.keys):
            return groups.codes
        return self.places(groups.keys).take(groups.codes)

    def __reduce__(self) -> tuple[type["LevelFinder"], tuple[Keys]]:
        return LevelFinder, (self.keys,)


class Levels(NamedTuple):
    """The levels of an absorbed term that some rows have."""

    keys: Keys
    labels: tuple[np.ndarray, ...]
    """For each of the term's variables, its value in each level."""
    counts: Ints
    """How many observations each level has."""
    are_declared: tuple[bool, ...] = ()
    """For each variable, whether its type lists its labels, so that those which look alike are meant to differ."""
    orders: tuple[Sequence[Level] | None, ...] = ()
    """For each variable, its labels in the order that the user gave them, if any."""
    is_in_order: bool = False

    @classmethod
    def named(cls, labels: Sequence[np.ndarray], counts: Ints) -> "Levels":
        """Levels that are listed in order."""
        return cls(reduce(crossed_keys, map(label_keys, labels)), tuple(labels), counts, is_in_order=True)

    def merge(self, other: "Levels") -> "Levels":
        """The levels of both sets of rows. These keep their places, and any new ones follow them."""
        places = LevelFinder(self.keys).places(other.keys)
        is_new = places < 0
        counts = self.counts.copy()
        counts[places[~is_new]] += other.counts[~is_new]
        added = other.only(is_new)
        labels = tuple(_joined(ours, theirs) for ours, theirs in zip(self.labels, added.labels))
        return self._replace(
            keys=np.append(self.keys, added.keys), labels=labels, counts=np.append(counts, added.counts)
        )

    def only(self, chosen: Bools | Ints) -> "Levels":
        labels = tuple(own[chosen] for own in self.labels)
        return self._replace(keys=self.keys[chosen], labels=labels, counts=self.counts[chosen])

    def check_spellings(self, term: GroupTerm) -> None:
        """Refuse levels that are probably one, typed in two ways, as a factor's are refused."""
        for node, labels, is_declared in zip(term.variables, self.labels, self.are_declared):
            if labels.dtype == object:
                check_spellings(node, (labels if len(self.labels) == 1 else pd.unique(labels)).tolist(), is_declared)

    def order(self) -> Ints:
        """The positions of the levels in sorted order, the first variable varying slowest."""
        if self.is_in_order:
            return np.arange(len(self.keys))
        return np.lexsort(list(map(_ranks, self.labels, self.orders))[::-1])

    def texts(self) -> list[tuple[str, ...]]:
        """How each level prints. This makes an object for each, so it is for when hashes will not do."""
        return list(zip(*(map(label_text, own.tolist()) for own in self.labels)))


class TalliedLevels(NamedTuple):
    levels: Levels
    codes: Ints
    """Each row's position among the levels."""


def tally_levels(variables: Sequence[Identifiers], repeats: Ints | None = None) -> TalliedLevels:
    """The levels of some rows. `repeats` is how many observations each row stands for, if not one."""
    numbered = [number_labels(column) for column in variables]
    codes, keys = reduce(Groups.crossed, (Groups(own.codes, label_keys(own.values)) for own in numbered))
    if len(numbered) == 1:
        labels, counts = [numbered[0].values], numbered[0].counts
    else:
        examples = np.empty(len(keys), np.intp)
        examples[codes] = np.arange(len(codes))
        labels, counts = [own.values.take(own.codes.take(examples)) for own in numbered], None
    if counts is None or repeats is not None:
        counts = np.bincount(codes, repeats).astype(np.int64, copy=False)
    are_declared = tuple(not isinstance(column, Labels) or column.rules.is_declared for column in variables)
    orders = tuple(own.levels if isinstance(own, Labels) and own.rules.keeps_order else None for own in variables)
    return TalliedLevels(Levels(keys, tuple(labels), counts, are_declared, orders), codes)


def find_by_label(fitted: Levels, finder: LevelFinder, variables: Sequence[Identifiers]) -> Ints:
    """Each new row's position among the fitted levels, or -1."""
    levels, codes = tally_levels(variables)
    places = finder.places(levels.keys)
    # Levels match by how they print, so 7 is "7". Hashes do not show that, but then one side must have text.
    if places.min(initial=0) < 0 and any(map(_may_be_spelled_otherwise, fitted.labels, levels.labels)):
        known = {text: place for place, text in enumerate(fitted.texts())}
        places = np.array([known.get(text, -1) for text in levels.texts()])
    return places.take(codes)


def _may_be_spelled_otherwise(fitted: np.ndarray, new: np.ndarray) -> bool:
    return {pd.api.types.infer_dtype(fitted), pd.api.types.infer_dtype(new)} not in ({"integer"}, {"string"})


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """NumPy would join signed and unsigned whole numbers as floats, and so round long identifiers."""
    return np.concatenate([first, second], dtype=first.dtype if first.dtype == second.dtype else object)


def _ranks(labels: np.ndarray, order: Sequence[Level] | None) -> Ints:
    if labels.dtype != object:
        return labels
    codes, distinct = pd.factorize(labels)
    # Categories that are sorted may only have been inferred, block by block, and then say nothing of the others.
    places = {} if order is None or is_sorted(order) else {level: place for place, level in enumerate(order)}
    keys = [(places.get(level, len(places)), sort_key(level)) for level in distinct.tolist()]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__)).take(codes)

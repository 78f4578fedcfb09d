"""What a sample knows of its absorbed effects once they have been solved for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.data.source import RowsAbsentError
from linmod.errors import LinmodError
from linmod.linalg.absorbing.crossings import Crossings
from linmod.linalg.absorbing.equations import Equations
from linmod.linalg.absorbing.rank import Rank, open_combinations, rank_of
from linmod.linalg.absorbing.variances import (
    MOST_DENSE_LEVELS,
    DenseInverse,
    border_size,
    dense_inverse,
    variances_by_solving,
)
from linmod.sample.absorbed_levels import LevelFinder, Levels

MOST_SAVED_PAIRS = 250_000
"""A panel has as many pairs of levels as rows. Beyond this they are not saved, and predictions lose their intervals."""
_ESTIMABLE_WITHIN = 1e-4
"""An open combination is about 1 in a sum that cannot be estimated, and only the solver's error in one that can."""
_MOST_SOLVING_WORK = 1e9
"""Rows times pairs of levels. Variances that each take a solve are refused beyond this, which is about a minute."""


class Spread(NamedTuple):
    """The weighted means of some columns, and their lengths about those means."""

    total_weight: float
    means: Floats
    centred_lengths: Floats

    @property
    def lengths(self) -> Floats:
        return np.hypot(self.centred_lengths, self.means * np.sqrt(self.total_weight))

    def merge(self, other: "Spread") -> "Spread":
        total = self.total_weight + other.total_weight
        gap = other.means - self.means
        between = gap * np.sqrt(self.total_weight * (other.total_weight / total))
        lengths = np.hypot(np.hypot(self.centred_lengths, other.centred_lengths), between)
        return Spread(total, self.means + gap * (other.total_weight / total), lengths)


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The absorbed terms' levels, and the regression on them of the design's columns and the response."""

    levels: tuple[Levels, ...]
    effects: tuple[Floats, ...]
    """For each term, a row for each of those columns, with the effect of each level."""
    spread: Spread
    """Of those columns, before the effects were taken out."""
    rank: Rank
    crossings: Crossings | None
    """None in a saved model with very many pairs of levels, and in one that is sent to workers."""
    explained_by: tuple[tuple[int, ...], ...] = ()
    """For each aliased column, the absorbed terms that it takes to explain it."""
    known_open: tuple[Floats, ...] | None = None
    """`open_combinations`, where there are no crossings to find them from."""

    @cached_property
    def finders(self) -> tuple[LevelFinder, ...]:
        return tuple(LevelFinder(levels.keys) for levels in self.levels)

    def equations(self) -> Equations:
        if self.crossings is None:
            raise RowsAbsentError(
                f"This needs to know which absorbed levels meet, and a saved model holds at most {MOST_SAVED_PAIRS:,} "
                "such pairs. Fit it again with model.update(data=data)."
            )
        return Equations(self.crossings)

    def rank_of(self, terms: Sequence[int]) -> int:
        """The rank of some terms' indicators."""
        if len(terms) == len(self.levels):
            return self.rank.value
        if len(terms) == 1:
            return len(self.levels[terms[0]].keys)
        assert self.crossings is not None
        return rank_of(Equations(self.crossings.only(terms))).value

    @cached_property
    def open_combinations(self) -> tuple[Floats, ...]:
        """See `linalg.absorbing.rank`. There are none to test if only the constant can move between the terms."""
        redundant = sum(len(levels.keys) for levels in self.levels) - self.rank.value
        if self.rank.is_exact and redundant < len(self.levels):
            return ()
        return tuple(open_combinations(self.equations())) if self.known_open is None else self.known_open

    def is_estimable(self, codes: Sequence[Ints]) -> Bools:
        """Whether the data determine the sum of each row's effects."""
        if not self.open_combinations:
            return np.ones(len(codes[0]), bool)
        totals = sum(own[:, levels] for own, levels in zip(self.open_combinations, codes))
        return np.asarray((np.abs(totals) < _ESTIMABLE_WITHIN).all(axis=0))

    def can_average(self, shares: Sequence[Floats]) -> bool:
        """Whether they determine an average of the effects, with these shares for each term's levels."""
        total = sum(own @ weights for own, weights in zip(self.open_combinations, shares))
        return bool(np.all(np.abs(total) < _ESTIMABLE_WITHIN / np.sqrt(max(map(len, shares)))))

    @cached_property
    def inverse(self) -> DenseInverse | None:
        """None if more than one term has many levels."""
        if self.crossings is not None and border_size(self.crossings) > MOST_DENSE_LEVELS:
            return None
        return dense_inverse(self.equations())

    def inverse_for(self, purpose: str) -> DenseInverse:
        if self.inverse is None:
            raise LinmodError(
                f"{purpose} needs the absorbed effects' exact leverage, for which all terms but the largest "
                f"may have up to {MOST_DENSE_LEVELS:,} levels in all. Here they have more. Absorb fewer terms, or "
                "keep to vcov='HC1' or cluster= with the usual tests, which have no such limit."
            )
        return self.inverse

    def variances(self, codes: Sequence[Ints]) -> Floats:
        """The classical variance, over σ², of each row's sum of effects if there were no other columns."""
        if self.inverse is not None:
            return self.inverse.variances(codes)
        assert self.crossings is not None
        distinct, places = np.unique(np.array(codes), axis=1, return_inverse=True)
        most = max(1, int(_MOST_SOLVING_WORK / self.crossings.pair_count))
        if distinct.shape[1] > most:
            raise LinmodError(
                "With several large absorbed terms, each combination of their levels takes a solve of its own to get "
                f"an interval. Ask for up to {most:,} combinations at a time, or leave out interval=."
            )
        return variances_by_solving(self.equations(), list(distinct))[places.ravel()]

    def without_crossings(self) -> "Absorbed":
        """All that point predictions need, which grows only with the levels."""
        return replace(self, crossings=None, known_open=self.open_combinations)

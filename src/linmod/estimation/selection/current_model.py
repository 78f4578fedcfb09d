"""The model at which a stepwise search stands, held so that all its neighbours can be scored at once.

The largest model's directions are rotated into two sets: those that the current model fits, and those that it has
lost. A term that enters gains the span of its columns' lost parts. A term that leaves loses the span of the fitted
parts of its rows of R⁻¹, since each of those is orthogonal to every other column. Either move takes a reflection for
each column, which costs p² operations where a new factorisation costs p³, and keeps all lengths and angles.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from linmod.arrays import Floats, Ints
from linmod.estimation.selection.criterion import Size, ss_resid_with
from linmod.inference.tests.submodels import Positions, Submodels
from linmod.linalg.triangle import norms

_EFFECTS = -1
"""The place of Qᵀy among the vectors."""
_LAPACK_BLOCK = 64
"""LAPACK applies up to this many reflections together, if it has the room."""


class Move(NamedTuple):
    """A term that enters or leaves, and the size of the model after that."""

    position: int
    size: Size


class _Split(NamedTuple):
    """Vectors' coordinates along a subspace and across it. Each vector is a column."""

    along: Floats
    across: Floats


class CurrentModel:
    """Some of the largest model's terms. It follows three kinds of vector: columns, rows of R⁻¹, and the effects."""

    def __init__(self, submodels: Submodels, terms: Positions) -> None:
        self.submodels = submodels
        fit, qr = submodels.fit, submodels.fit.qr
        columns, inverse_rows = qr.coordinates[:, qr.kept], qr.inverse.T
        # Only their spans matter, and at unit length no square of them overflows.
        self._vectors = np.column_stack(
            [columns / norms(columns), inverse_rows / norms(inverse_rows), fit.solution.effects]
        )
        if qr.roles.has_intercept:
            # No model loses the mean, which can be huge, so its rounding is kept out of the other coordinates.
            self._vectors[0] = 0
        self._places = [qr.kept.searchsorted(own) for own in fit.design.coding.term_columns]
        self._start_at(terms)

    def _start_at(self, terms: Positions) -> None:
        self.terms, self.separable = terms, self.submodels.separable(terms)
        self._lost, self._fitted = _split(self._vectors, self.submodels.lost(terms))

    @property
    def size(self) -> Size:
        lost_sum_sq = np.square(self._lost[:, _EFFECTS]).sum()
        return Size(len(self._fitted), float(ss_resid_with(self.submodels.fit, lost_sum_sq)))

    def move(self, position: int) -> None:
        """Drop the term if it is present, and add it if it is not."""
        terms, places = self.terms ^ {position}, self._places[position]
        if position not in self.separable:
            self._start_at(terms)
            return
        if position in self.terms:
            moved, self._fitted = _split(self._fitted, self._inverse_rows(places))
            self._lost = _stacked(self._lost, moved)
        else:
            moved, self._lost = _split(self._lost, self._lost[:, places])
            self._fitted = _stacked(self._fitted, moved)
        self.terms, self.separable = terms, self.submodels.separable(terms)

    def _inverse_rows(self, places: Ints) -> Floats:
        return self._fitted[:, self.submodels.fit.qr.rank + places]

    def best_moves(self, separable: Positions) -> list[Move]:
        """For each change of rank, the move among these terms that leaves the least residual sum of squares."""
        by_change = defaultdict(list)
        for position in sorted(separable):
            width = len(self._places[position])
            by_change[-width if position in self.terms else width].append(position)

        moves = []
        lost_effects = self._lost[:, _EFFECTS]
        for change, positions in by_change.items():
            places = np.array([self._places[position] for position in positions])
            if change < 0:
                explained = _sums_of_squares(self._inverse_rows(places), self._fitted[:, _EFFECTS]).along
                lost_sum_sq = np.square(lost_effects).sum() + explained
            else:
                lost_sum_sq = _sums_of_squares(self._lost[:, places], lost_effects).across
            ss_resid = ss_resid_with(self.submodels.fit, lost_sum_sq)
            best = int(ss_resid.argmin())
            moves.append(Move(positions[best], Size(len(self._fitted) + change, float(ss_resid[best]))))
        return moves


def _split(vectors: Floats, spanning: Floats) -> _Split:
    """Rotate the coordinates so that the first of them lie along these independent columns."""
    count = spanning.shape[1]
    if count:
        reflections, scales, _, _ = lapack.dgeqrf(spanning, _LAPACK_BLOCK * count)
        room = _LAPACK_BLOCK * (vectors.shape[1] + _LAPACK_BLOCK + 1)
        vectors = lapack.dormqr("L", "T", reflections, scales, vectors, room)[0]
    return _Split(vectors[:count], vectors[count:])


def _stacked(upper: Floats, lower: Floats) -> Floats:
    """One above the other, column-major as LAPACK wants it."""
    return np.concatenate([upper, lower], out=np.empty((len(upper) + len(lower), upper.shape[1]), order="F"))


def _sums_of_squares(spanning: Floats, effects: Floats) -> _Split:
    """The effects' sum of squares along each term's span, and across it. Neither is found as a difference.

    spanning: indexed by coordinate, term, and column of the term.
    """
    _, count, width = spanning.shape
    if width == 1:
        # This is the same regression as below, without a call to LAPACK for each term.
        vectors = spanning[:, :, 0].T
        squares = np.einsum("ti,ti->t", vectors, vectors)
        slopes = np.einsum("ti,i->t", vectors, effects) / squares
        residuals = effects - slopes[:, None] * vectors
        return _Split(slopes**2 * squares, np.einsum("ti,ti->t", residuals, residuals))
    responses = np.broadcast_to(effects[:, None, None], (len(effects), count, 1))
    triangles = np.linalg.qr(np.concatenate([spanning, responses], axis=2).swapaxes(0, 1), mode="r")
    squares = np.square(np.asarray(triangles)[:, :, -1])
    return _Split(squares[:, :width].sum(axis=1), squares[:, width:].sum(axis=1))

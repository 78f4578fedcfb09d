"""Polynomials orthogonal over a set of points, by the Lanczos process."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from linmod.arrays import Floats

_EXHAUSTED = 1e-12
"""If a new degree adds less than this share of the points' extent, it is rounding error: no distinct point is left."""


class Recurrence(NamedTuple):
    """The three-term recurrence, in x − centre, of polynomials orthonormal over points of total weight `weight`."""

    centre: float
    weight: float
    diagonal: Floats
    off_diagonal: Floats

    def evaluate(self, x: Floats) -> Floats:
        """One column for each degree from 1."""
        centred = x - self.centre
        values = np.empty((len(self.diagonal), len(x)))
        values[0] = self.weight**-0.5
        for degree, length in enumerate(self.off_diagonal):
            following = np.subtract(centred, self.diagonal[degree], out=values[degree + 1])
            following *= values[degree]
            if degree:
                following -= self.off_diagonal[degree - 1] * values[degree - 1]
            following /= length
        return values[1:].T

    def quadrature(self) -> tuple[Floats, Floats]:
        """A few points and weights with the same moments as the original points (Golub and Welsch)."""
        points, vectors = eigh_tridiagonal(self.diagonal, self.off_diagonal)
        return points, self.weight * vectors[0] ** 2


def lanczos(points: Floats, weights: Floats, degree: int, centre: float) -> tuple[Recurrence, Floats]:
    """The recurrence for points already less `centre`, and √w times its values. It stops early if points run out."""
    weight = float(weights.sum())
    basis = np.empty((min(degree + 1, len(points)), len(points)))
    basis[0] = np.sqrt(weights / weight)
    extent = np.abs(points).max()
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    for step in range(len(basis)):
        vector = points * basis[step]
        known = basis[: step + 1]
        diagonal.append(np.einsum("i,i", vector, basis[step]))
        if step + 1 == len(basis):
            break
        # The recurrence takes out the last two degrees. That is not enough to stay orthogonal at high degrees, so what
        # rounding has left of every lower degree is then projected out.
        vector -= diagonal[-1] * basis[step]
        if step:
            vector -= off_diagonal[-1] * basis[step - 1]
        vector -= np.einsum("k,ki->i", np.einsum("ki,i->k", known, vector), known)
        length = float(np.sqrt(np.einsum("i,i", vector, vector)))
        if not length > _EXHAUSTED * extent:
            break
        off_diagonal.append(length)
        np.divide(vector, length, out=basis[step + 1])
    return Recurrence(centre, weight, np.array(diagonal), np.array(off_diagonal)), basis[: len(diagonal)].T


def merge_recurrences(first: Recurrence, second: Recurrence, degree: int) -> Recurrence:
    """The recurrence over both sets of points."""
    points, weights = first.quadrature()
    more_points, more_weights = second.quadrature()
    joined = np.concatenate([points, more_points + (second.centre - first.centre)])
    return lanczos(joined, np.concatenate([weights, more_weights]), degree, first.centre)[0]

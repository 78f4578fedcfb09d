"""Solving the equations of factors with many levels, by preconditioned conjugate gradients.

Well connected levels need a few steps, and no preconditioner but their weights. Slow progress shows that they are not
well connected, and the steps then go on with multigrid, which costs more to set up.

The size of the residuals can hide an error, as between two large groups of levels that a single row connects. So the
first solve takes along a probe: random effects that are turned into sums, and must come back from them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Floats
from linmod.errors import DataError
from linmod.linalg.absorbing.graphs import Components, components_of_columns
from linmod.linalg.absorbing.multigrid import Multigrid
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms

_ROUNDING = 1e-15
"""An error below this share of a column's length cannot be told from the rounding in its sums."""
_STALLED = 1e-12
"""If the steps stop gaining, an error up to this share is still put down to that rounding."""
_SLOW = 0.3
"""A step that leaves more than this share of the squared error is slow: nine digits would take over 35 of them."""
_PATIENCE = 200
"""With multigrid, so many steps in a row that set no new low mean that the solve has stalled."""
_MOST_STEPS = 5000
_PROBE_LOST = 1e-3
"""The probe has come back once its error is shorter than this. A direction that is hidden or open loses about 1."""
_CAUTIOUS_TOLERANCE = 1e-11
"""If the probe does not come back, the steps go on to this tolerance, which no error can hide below."""
_FEW_LINKS = 4
"""Eliminating a level that links no more than this many others adds about as many links as it removes."""
_FOLDING_WORK = 64
_FOLDED_SIZE = 2
"""All levels are eliminated outright if, for each link, it takes no more products and leaves no more links."""
_SAMPLED_COLUMNS = 64


class Accuracy(NamedTuple):
    """How closely to solve for some columns of unit length."""

    unexplained: Floats
    """Each column's sum of squares, less what the factors that were eliminated explain."""
    tolerance: float
    """The error allowed in a column's residuals, as a share of their length."""


class Solved(NamedTuple):
    effects: Floats
    errors: Floats
    """For each column, about how far its residuals are from the exact ones."""


@dataclass(frozen=True, eq=False)
class Reduced:
    """The matrix own − linksᵀ·links − border·borderᵀ, which is never formed.

    It is what remains of DᵀWD when the largest factor has been eliminated, and then those with few levels.
    """

    own: sparse.csr_array
    links: sparse.csr_array
    """The weight that each level of the largest factor (a row) has in each level, over the root of its own."""
    border: Floats

    def __call__(self, effects: Floats) -> Floats:
        product = self.own @ effects
        if self.links.nnz:
            product -= self.links.T @ (self.links @ effects)
        if self.border.size:
            product -= multiply(self.border, multiply(effects.T, self.border).T)
        return product


class _Method(NamedTuple):
    matrix: Callable[[Floats], Floats]
    precondition: Callable[[Floats], Floats]


class IterativeSolver:
    """Solves a `Reduced` system for several columns at once. Its arrays have a row for each level."""

    def __init__(self, matrix: Reduced, starts: list[int], level_weights: Floats) -> None:
        """`starts` says where each factor's levels start, and then where they end."""
        self._matrix = matrix
        self._starts = starts
        self._level_weights = level_weights[:, None]
        self._is_weakly_connected = False
        self._probe_came_back: bool | None = None

    @cached_property
    def components(self) -> Components:
        """Within each factor, the levels that the largest factor connects. Each component leaves one effect open."""
        number, labels = 0, []
        for links in self._by_factor(self._matrix.links):
            own = components_of_columns(links)
            labels.append(own.labels + number)
            number += own.number
        return Components(number, np.concatenate(labels))

    def centred(self, effects: Floats) -> Floats:
        """The effects less their mean in each component, which changes no fitted value."""
        components = self.components
        return effects - (components.totals(effects) / np.bincount(components.labels)[:, None])[components.labels]

    @property
    def has_only_components(self) -> bool:
        """Whether the components are all that leaves effects open."""
        if self._probe_came_back is None:
            self.solve(np.zeros((len(self._level_weights), 0)), Accuracy(np.zeros(0), _CAUTIOUS_TOLERANCE))
        return bool(self._probe_came_back)

    def solve(self, sums: Floats, accuracy: Accuracy) -> Solved:
        if self._probe_came_back is None:
            return self._solve_with_probe(sums, accuracy)
        state = _State(self._consistent(sums), accuracy, lambda _: bool(self._probe_came_back))
        self._converge(state)
        return Solved(state.effects, np.sqrt(state.squared_errors))

    def _solve_with_probe(self, sums: Floats, accuracy: Accuracy) -> Solved:
        # The seed is fixed so that the same data always gives the same digits.
        probe = np.random.default_rng(0).standard_normal(self._level_weights.shape)
        length = np.sqrt(_dots(probe, self._level_weights * probe))

        def has_come_back(effects: Floats) -> bool:
            return norms(self.centred(probe - effects[:, -1:] * length)).item() < _PROBE_LOST

        all_sums = np.hstack([sums, self._matrix(probe / length)])
        with_probe = accuracy._replace(unexplained=np.append(accuracy.unexplained, 1.0))
        state = _State(self._consistent(all_sums), with_probe, has_come_back)
        self._converge(state)
        self._probe_came_back = has_come_back(state.effects)
        return Solved(state.effects[:, :-1], np.sqrt(state.squared_errors[:-1]))

    def _consistent(self, sums: Floats) -> Floats:
        """The sums must add up to zero in each component. Rounding would leave the equations without a solution."""
        components = self.components
        excess = components.totals(sums) / components.totals(self._level_weights)
        return sums - self._level_weights * excess[components.labels]

    def _converge(self, state: "_State") -> None:
        if not self._is_weakly_connected:
            state.advance(_Method(self._matrix, lambda residuals: residuals / self._level_weights), _SLOW, patience=1)
        if not state.has_converged:
            self._is_weakly_connected = True
            state.advance(self._multigrid, 1.0, _PATIENCE)
        if not state.has_converged and not (state.squared_errors <= state.cautious_limits + _STALLED**2).all():
            raise not_converged()

    def _by_factor(self, table: sparse.csr_array) -> list[sparse.csr_array]:
        if len(self._starts) == 2:
            return [table]
        return [table[:, start:stop] for start, stop in pairwise(self._starts)]

    @cached_property
    def _multigrid(self) -> _Method:
        """Eliminate outright as many of the largest factor's levels as pays. The others stay as nodes of the graph."""
        links = _without_repeats(self._matrix.links)
        is_folded = np.diff(links.indptr) <= (links.shape[1] if _folding_all_pays(links) else _FEW_LINKS)
        folded = links if is_folded.all() else links[is_folded]
        through = sparse.csr_array(sparse.csr_array(folded.T) @ folded)
        left = links[~is_folded]
        matrix = Reduced(sparse.csr_array(self._matrix.own - through), left, self._matrix.border)

        grids = []
        for (start, stop), own_left in zip(pairwise(self._starts), self._by_factor(left)):
            graph = through if len(self._starts) == 2 else through[start:stop, start:stop]
            if left.nnz:
                # A row of one factor's links sums to the root of its level's weight, by which it was divided.
                weights = sparse.diags_array(own_left.sum(axis=1)) @ own_left
                graph = sparse.csr_array(sparse.bmat([[graph, weights.T], [weights, None]]))
            grids.append(Multigrid(graph))
        return _Method(matrix, _EachFactor(grids, self._starts, left.shape[0]))


@dataclass(frozen=True)
class _EachFactor:
    """Preconditions each factor by its own graph, whose last nodes are `extra` levels of the largest factor."""

    grids: list[Multigrid]
    starts: list[int]
    extra: int

    def __call__(self, residuals: Floats) -> Floats:
        parts = []
        for grid, (start, stop) in zip(self.grids, pairwise(self.starts)):
            own = residuals[start:stop]
            padded = np.vstack([own, np.zeros((self.extra, own.shape[1]))]) if self.extra else own
            parts.append(grid(padded)[: len(own)])
        return parts[0] if len(parts) == 1 else np.vstack(parts)


def _without_repeats(links: sparse.csr_array) -> sparse.csr_array:
    """Each pair once. A product with the identity adds the repeats up without the sort that `sum_duplicates` makes."""
    return sparse.csr_array(links @ sparse.eye_array(links.shape[1], format="csr"))


def _folding_all_pays(links: sparse.csr_array) -> bool:
    """Whether linksᵀ·links is cheap to form and small. Its size is judged from a sample of its rows."""
    work = np.square(np.diff(links.indptr), dtype=np.float64).sum()
    if work <= _FEW_LINKS * links.nnz:
        return True
    if work > _FOLDING_WORK * links.nnz:
        return False
    stride = max(1, links.shape[1] // _SAMPLED_COLUMNS)
    sampled = sparse.csr_array(links[:, ::stride].T) @ links
    return bool(sampled.nnz * stride <= _FOLDED_SIZE * links.nnz)


class _State:
    """The best solution so far for each column, from which the steps can go on by another method."""

    def __init__(self, sums: Floats, accuracy: Accuracy, is_trusted: Callable[[Floats], bool]) -> None:
        """`is_trusted` says of some effects whether their residuals can be taken to show their errors."""
        self.effects = np.zeros(sums.shape)
        self.squared_errors = np.full(sums.shape[1], np.inf)
        self._sums = sums
        self._unexplained = accuracy.unexplained.copy()
        self._tolerance = accuracy.tolerance
        self._is_trusted = is_trusted

    def _limits(self, tolerance: float) -> Floats:
        return np.maximum(tolerance**2 * self._unexplained, _ROUNDING**2)

    @property
    def cautious_limits(self) -> Floats:
        return self._limits(min(self._tolerance, _CAUTIOUS_TOLERANCE))

    @property
    def has_converged(self) -> bool:
        if (self.squared_errors <= self.cautious_limits).all():
            return True
        return bool((self.squared_errors <= self._limits(self._tolerance)).all()) and self._is_trusted(self.effects)

    def advance(self, method: _Method, gain: float, patience: int) -> None:
        """Step until all columns converge, or one has failed `patience` times in a row to cut its error by `gain`."""
        effects = self.effects.copy()
        residuals = self._sums - method.matrix(effects) if effects.any() else self._sums.copy()
        direction = corrections = method.precondition(residuals)
        self.squared_errors = errors = np.abs(_dots(residuals, corrections))
        failures = np.zeros(len(errors), int)
        for _ in range(_MOST_STEPS):
            is_active = self.squared_errors > self.cautious_limits
            if self.has_converged or not is_active.any() or failures[is_active].max() >= patience:
                return
            change = method.matrix(direction)
            curvature = _dots(direction, change)
            step = _ratios(errors, curvature, is_active & (curvature > 0))
            effects += step * direction
            change *= step
            residuals -= change
            self._unexplained -= step * errors
            corrections = method.precondition(residuals)
            previous, errors = errors, np.abs(_dots(residuals, corrections))
            direction = corrections + _ratios(errors, previous, is_active & (previous > 0)) * direction

            failures = np.where(errors < gain * self.squared_errors, 0, failures + 1)
            # Once only rounding is left, further steps can diverge. So the best is kept, and not the last.
            is_better = errors < self.squared_errors
            np.copyto(self.effects, effects, where=True if is_better.all() else is_better)
            self.squared_errors = np.where(is_better, errors, self.squared_errors)


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)


def _ratios(numerators: Floats, denominators: Floats, where: np.ndarray) -> Floats:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=where)


def not_converged() -> DataError:
    return DataError(
        "The absorbed effects did not converge, so there is no result. That can happen when the weights span many "
        "orders of magnitude, or when the factors after '|' nearly repeat each other. Trim the weights, or absorb "
        "fewer factors."
    )

"""Solving the equations of factors with many levels, by preconditioned conjugate gradients.

Well connected levels need a few steps, and no preconditioner but their weights. Slow progress shows that they are not
well connected, and the steps then go on with multigrid, which costs more to set up.

The size of the residuals can hide an error, as between two large groups of levels that a single row connects. So the
first solve takes along a probe: random effects that are turned into sums, and must come back from them.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from linmod.arrays import Floats
from linmod.errors import DataError
from linmod.linalg.absorbing.banded import with_band
from linmod.linalg.absorbing.graphs import Components
from linmod.linalg.absorbing.reduced import Method, Reduced, with_multigrid
from linmod.linalg.triangle import norms

_ROUNDING = 1e-15
"""An error below this share of a column's length cannot be told from the rounding in its sums."""
_STALLED = 1e-9
"""If the steps stop gaining, an error up to this share is put down to that rounding, which weak links magnify."""
_SLOW = 0.3
"""A step that leaves more than this share of the squared error is slow: nine digits would take over 35 of them."""
_MULTIGRID_STEPS = 150
"""Multigrid usually takes under 50. After this many, a band is tried if there is a narrow one."""
_PATIENCE = 1000
"""After that, so many steps in a row that set no new low mean that the solve has stalled."""
_PATIENCE_AT_ROUNDING = 10
"""Once the errors may be only rounding, so few are enough."""
_MOST_STEPS = 20_000
_PROBE_LOST = 1e-3
"""The probe has come back once its error is shorter than this. A direction that is hidden or open loses about 1."""
_CAUTIOUS_TOLERANCE = 1e-11
"""If the probe does not come back, the steps go on to this tolerance, which no error can hide below."""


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


class IterativeSolver:
    """Solves a `Reduced` system for several columns at once. Its arrays have a row for each level."""

    def __init__(
        self, matrix: Reduced, by_factor: list[sparse.csr_array], level_weights: Floats, components: Components
    ) -> None:
        """`by_factor` has the matrix's links, factor by factor."""
        self.components = components
        self._matrix = matrix
        self._by_factor = by_factor
        self._level_weights = level_weights[:, None]
        self._is_weakly_connected = False
        self._needs_band = False
        self._probe_came_back: bool | None = None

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
        """Try the levels' weights, multigrid and a band in turn. Later solves skip what has proved too slow."""
        if not self._is_weakly_connected:
            by_weights = Method(self._matrix, lambda residuals: residuals / self._level_weights)
            state.advance(by_weights, gain=_SLOW, patience=1, most_steps=_MOST_STEPS)
        if not state.has_converged and not self._needs_band:
            self._is_weakly_connected = True
            state.advance(self._multigrid, gain=1.0, patience=_MULTIGRID_STEPS, most_steps=_MULTIGRID_STEPS)
        if not state.has_converged and not state.is_at_rounding:
            self._needs_band = self._band is not None
            state.advance(self._band or self._multigrid, gain=1.0, patience=_PATIENCE, most_steps=_MOST_STEPS)
        if not state.has_converged and not state.is_at_rounding:
            raise NotConvergedError

    @cached_property
    def _multigrid(self) -> Method:
        return with_multigrid(self._matrix, self._by_factor)

    @cached_property
    def _band(self) -> Method | None:
        return with_band(self._matrix, self._level_weights[:, 0])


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
        # Sums that no column stands behind have only a guess for their length, and may explain more than all of it.
        return np.maximum(tolerance**2 * np.abs(self._unexplained), _ROUNDING**2)

    @property
    def is_at_rounding(self) -> bool:
        return bool((self.squared_errors <= self.cautious_limits + _STALLED**2).all())

    @property
    def cautious_limits(self) -> Floats:
        return self._limits(min(self._tolerance, _CAUTIOUS_TOLERANCE))

    @property
    def has_converged(self) -> bool:
        if (self.squared_errors <= self.cautious_limits).all():
            return True
        return bool((self.squared_errors <= self._limits(self._tolerance)).all()) and self._is_trusted(self.effects)

    def advance(self, method: Method, gain: float, patience: int, most_steps: int) -> None:
        """Step until all columns converge, or one has failed `patience` times in a row to cut its error by `gain`."""
        effects = self.effects.copy()
        residuals = self._sums - method.matrix(effects) if effects.any() else self._sums.copy()
        direction = corrections = method.precondition(residuals)
        self.squared_errors = errors = np.abs(_dots(residuals, corrections))
        failures = np.zeros(len(errors), int)
        for _ in range(most_steps):
            is_active = self.squared_errors > self.cautious_limits
            if self.has_converged or not is_active.any():
                return
            if failures[is_active].max() >= (min(patience, _PATIENCE_AT_ROUNDING) if self.is_at_rounding else patience):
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


class NotConvergedError(DataError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "The absorbed effects did not converge, so there is no result. That can happen when the terms after '|' "
            "nearly repeat each other, or when any weights span many orders of magnitude. Absorb fewer terms, or trim "
            "the weights."
        )

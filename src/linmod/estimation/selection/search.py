"""The greedy search for the terms with the lowest criterion."""

from typing import NamedTuple

from linmod.estimation.selection.criterion import Size, size_without
from linmod.estimation.selection.current_model import CurrentModel
from linmod.inference.tests.submodels import Positions, Submodels

_LEAST_GAIN = 1e-7
"""A step must lower the criterion by more than rounding error could."""
_SAME_CRITERION = 1e-9
"""Two criteria that are this close belong to the same model, written with different terms."""


class Visit(NamedTuple):
    """A model that the search passed through."""

    terms: Positions
    size: Size


def search(submodels: Submodels, start: Positions, locked: Positions, direction: str, penalty: float) -> list[Visit]:
    """The models on the way to one at which no step lowers the criterion. Steps respect marginality, as R's do."""
    current = CurrentModel(submodels, start)
    visited = [Visit(start, current.size)]
    seen = {start}
    while True:
        best, best_gain = None, _LEAST_GAIN
        gains = _gains(current, _movable(submodels, current.terms, locked, direction), penalty)
        # Of equal gains the first wins, with drops before additions and each in the formula's order.
        for position in sorted(gains, key=lambda position: (position not in current.terms, position)):
            if gains[position] > best_gain:
                best, best_gain = position, gains[position]
        # In a nearly perfect fit, rounding error could make each model of a circle seem better than the last.
        if best is None or current.terms ^ {best} in seen:
            return visited
        current.move(best)
        seen.add(current.terms)
        visited.append(Visit(current.terms, current.size))


def _movable(submodels: Submodels, current: Positions, locked: Positions, direction: str) -> list[int]:
    """The terms that may leave or enter. A model with neither a term nor an intercept is no model."""
    movable = []
    if direction != "forward" and (len(current) > 1 or submodels.formula.has_baseline):
        movable += [position for position in submodels.may_leave(current) if position not in locked]
    if direction != "backward":
        movable += submodels.may_enter(current)
    return movable


def _gains(current: CurrentModel, movable: list[int], penalty: float) -> dict[int, float]:
    """How much moving a term lowers the criterion, for every term that may be the best to move."""
    submodels, fit = current.submodels, current.submodels.fit

    def score(terms: Positions) -> float:
        return fit.criterion(penalty, *size_without(fit, submodels.lost(terms)))

    separable = current.separable.intersection(movable)
    before = fit.criterion(penalty, *current.size)
    gains = {position: before - fit.criterion(penalty, *size) for position, size in current.best_moves(separable)}
    if others := [position for position in movable if position not in separable]:
        before = score(current.terms)
        for position in others:
            gains[position] = before - score(current.terms ^ {position})
            if position in current.terms and abs(gains[position]) < _SAME_CRITERION:
                # Dropping a wholly aliased term changes nothing. It counts as a small gain, so that the term goes.
                gains[position] = 2 * _LEAST_GAIN
    return gains

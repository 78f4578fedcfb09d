"""The fitted curve in one variable with its prediction band, and the stretch of it that can be inverted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.data.columns.columns import Column, Numbers
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import ColumnFrame
from linmod.data.source import Block
from linmod.design.variables import Observed
from linmod.errors import LinmodError
from linmod.expression.bound import Expressions
from linmod.inference.effects.prediction import Predictor
from linmod.inference.effects.settings import Settings

_POINTS_IN_RANGE = 1025
"""The curve is looked at in so many places across the data, which is far more than a fitted curve has bends."""
_OUTWARD = 2.0 ** np.arange(-10, 30, 1 / 8)
"""Distances beyond the data, as multiples of its range. A limit a billion ranges away is as good as none."""
_TOWARDS_ZERO = 2.0 ** np.arange(-50, 0, 1 / 4)
"""Logarithms and reciprocals do all their bending near zero, so it gets points of its own."""
_ANY_SIZE = 2.0 ** np.arange(-60, 60, 1 / 8)
"""The sizes that are tried when the data's range is not known."""
_HALVINGS = 52
"""So many halvings of a step find the edge of the curve's domain to the precision of float64."""
_ROUNDING = 1e-12
"""A fall of less than this share of the predictions' size is rounding error, and no turn of the curve."""


class Span(NamedTuple):
    """The lowest and highest values of the variable in the fitted rows."""

    low: float
    high: float


class Band(NamedTuple):
    """The prediction, and half the width of its interval, at some values of the variable."""

    x: Floats
    fit: Floats
    margin: Floats

    @property
    def is_defined(self) -> Bools:
        return np.isfinite(self.fit) & np.isfinite(self.margin)

    def excess(self, target: float) -> Floats:
        """How far the target is outside the band; negative inside it."""
        return np.abs(self.fit - target) - self.margin


def block_of(settings: Settings, count: int, varying: dict[str, Column]) -> Block:
    """Rows in which each setting is repeated."""
    columns = {name: values[np.zeros(count, int)] for name, values in settings.items()}
    return Block(ColumnFrame({}, count), 0, count, is_whole=True).overridden(columns | varying)


@dataclass(frozen=True)
class Curve:
    """The model as a function of one variable, with all others fixed."""

    predictor: Predictor
    name: str
    settings: Settings
    weights: Expressions | None
    """Gives a new reading's precision weight, if the fit has such weights."""

    def band(self, x: Floats) -> Band:
        """NaN wherever the model is undefined, as `log(x)` is below zero."""
        design = self.predictor.inference.fit.design
        block = block_of(self.settings, len(x), {self.name: Numbers(x)})
        evaluator = design.expressions.evaluator(block)
        fit, margin = np.full((2, len(x)), np.nan)
        with np.errstate(all="ignore"):
            variables = list(map(evaluator.variable, design.formula.variables, design.is_factor))
            observed = Observed(block, None, len(x), variables)
            if design.formula.offsets:
                observed.offset = np.sum([evaluator.numbers(node) for node in design.formula.offsets], axis=0)
            if self.weights is not None:
                observed.weights = self.weights.evaluator(block).numbers(self.weights.roots[0])
            is_defined = np.ones(len(x), bool)
            for values in variables:
                is_known = values.codes >= 0 if isinstance(values, Labels) else np.isfinite(values)
                is_defined &= is_known.reshape(len(x), -1).all(axis=1)
            if is_defined.any():
                observed = observed.take(np.flatnonzero(is_defined))
                predicted, _, lower, upper = self.predictor(design.rows(observed), observed).T
                fit[is_defined], margin[is_defined] = predicted, (upper - lower) / 2
        return Band(x, fit, margin)


class Branch(NamedTuple):
    """The stretch, around the data, over which the curve is defined and goes one way."""

    band: Band
    is_endless_below: bool
    is_endless_above: bool


def monotone_branch(curve: Curve, span: Span | None) -> Branch:
    """Refuses a curve that turns among the data; or anywhere at all, if their range is not known."""
    band = curve.band(_with_domain_edges(curve, _grid(span)))
    is_defined = band.is_defined
    core = np.flatnonzero(is_defined if span is None else (band.x >= span.low) & (band.x <= span.high))
    if not len(core) or not is_defined[core[0] : core[-1] + 1].all():
        raise LinmodError(
            f"The model has no prediction interval for some values of {curve.name}, so it cannot be inverted. "
            "Check at=, and look for aliased columns, or for a term or a weight that is undefined there."
        )
    first, last = int(core[0]), int(core[-1])
    sizes = np.abs(band.fit)
    typical = np.median(sizes[core]) if span is not None else sizes[core].min() + band.margin[core].min()
    rounding = _ROUNDING * (np.maximum(sizes[1:], sizes[:-1]) + typical)
    with np.errstate(invalid="ignore"):
        rises = np.diff(band.fit)
    if np.ptp(band.fit[core]) <= _ROUNDING * typical:
        raise LinmodError(f"The prediction does not change with {curve.name}, so a reading says nothing about it.")

    direction = np.sign(band.fit[last] - band.fit[first]) or 1.0
    goes_on = (direction * rises >= -rounding) & is_defined[1:] & is_defined[:-1]
    if not goes_on[first:last].all():
        turn = band.x[first + np.argmax(goes_on[first:last] != goes_on[first])]
        remedy = "Fit the model to the rows on one side, with subset=."
        if span is None:
            remedy = "A saved model does not have the range of its data, so fit it again to invert it there."
        raise LinmodError(
            f"The curve is not monotone: it turns near {curve.name} = {turn:.3g}, so a reading can have two "
            f"answers. {remedy}"
        )
    while first > 0 and goes_on[first - 1]:
        first -= 1
    while last < len(goes_on) and goes_on[last]:
        last += 1
    return Branch(Band(*(values[first : last + 1] for values in band)), first == 0, last == len(goes_on))


def _grid(span: Span | None) -> Floats:
    if span is None:
        return np.concatenate([-_ANY_SIZE[::-1], np.zeros(1), _ANY_SIZE])
    low, high = span
    outward, near_zero = (high - low) * _OUTWARD, max(abs(low), abs(high)) * _TOWARDS_ZERO
    parts = [np.linspace(low, high, _POINTS_IN_RANGE), low - outward, high + outward, near_zero, -near_zero]
    return np.unique(np.concatenate([*parts, np.zeros(1)]))


def _with_domain_edges(curve: Curve, x: Floats) -> Floats:
    """The points, and more that close in on each place where the curve stops being defined."""
    is_defined = curve.band(x).is_defined
    edges = np.flatnonzero(is_defined[1:] != is_defined[:-1])
    if not len(edges):
        return x
    inside = np.where(is_defined[edges], x[edges], x[edges + 1])
    outside = np.where(is_defined[edges], x[edges + 1], x[edges])
    points = [x]
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        is_inside = curve.band(middle).is_defined
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
        points.append(inside)
    return np.unique(np.concatenate(points))

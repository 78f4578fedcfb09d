"""Functions that turn one column into several: polynomials and splines, as R defines them."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from scipy.linalg import qr

from linmod.arrays import Floats
from linmod.errors import DataError, FormulaError
from linmod.expression.arguments import flag, number_list, saved_flag, saved_floats, whole_number
from linmod.expression.functions.de_boor import spline_columns
from linmod.expression.functions.record import Function, Joint, Learner, Learning, State
from linmod.expression.functions.surfaces import SURFACE
from linmod.expression.statistics import Pass, quantiles, recurrence_pass
from linmod.expression.values import Value, floats, needs_rows
from linmod.linalg.orthopoly import Recurrence

_MAX_DEGREE = 100
_MAX_SPLINE_DEGREE = 20
_MAX_KNOTS = 1000
"""These limits are far beyond any sensible model. They stop a typo or a damaged file from exhausting memory."""


@dataclass(frozen=True)
class Polynomial(State):
    """The basis of `poly`: a column for each degree from 1 up."""

    degree: int
    recurrence: Recurrence | None
    """Of the polynomials that are orthonormal over the fitted rows; None for plain powers."""

    @property
    def width(self) -> int:
        return self.degree

    def apply(self, x: Value) -> Floats:
        values = floats(needs_rows(x))
        if self.recurrence is None:
            return np.array([values**power for power in range(1, self.degree + 1)]).T
        return self.recurrence.evaluate(values)

    def slope(self, x: Value) -> Floats:
        values = floats(x)
        if self.recurrence is None:
            return np.array([power * values ** (power - 1) for power in range(1, self.degree + 1)]).T
        # Differentiating the recurrence gives the same one for the slopes, plus the polynomial of the degree before.
        centre, total_weight, diagonal, lengths = self.recurrence
        polynomials = [np.full(len(values), total_weight**-0.5), *self.recurrence.evaluate(values).T]
        slopes = np.zeros((self.degree + 1, len(values)))
        for degree, length in enumerate(lengths):
            earlier = lengths[degree - 1] * slopes[degree - 1] if degree else 0.0
            slopes[degree + 1] = (
                polynomials[degree] + (values - centre - diagonal[degree]) * slopes[degree] - earlier
            ) / length
        return slopes[1:].T

    def saved(self) -> dict[str, object]:
        if self.recurrence is None:
            return {"powers": self.degree}
        return dict(zip(("centre", "mass", "diagonal", "off_diagonal"), self.recurrence))

    @classmethod
    def restore(cls, saved: Any) -> Self:
        if "powers" in saved:
            return cls(whole_number(saved["powers"], "degree", 1, _MAX_DEGREE), None)
        centre, total_weight = saved_floats([saved["centre"], saved["mass"]])
        diagonal, lengths = saved_floats(saved["diagonal"]), saved_floats(saved["off_diagonal"])
        if len(diagonal) != len(lengths) + 1 or not min(total_weight, *lengths) > 0:
            raise ValueError("a polynomial's recurrence is unsound")
        return cls(len(lengths), Recurrence(centre, total_weight, np.array(diagonal), np.array(lengths)))


def _learn_poly(degree: Value = 1, raw: Value = False) -> Learning:
    order = whole_number(degree, "degree", 1, _MAX_DEGREE)
    if flag(raw, "raw"):
        return Polynomial(order, None)
    recurrence = yield recurrence_pass(order)
    if len(recurrence.off_diagonal) < order:
        raise DataError(f"Degree {order} needs more than {order} distinct values. Lower the degree.")
    return Polynomial(order, recurrence)


@dataclass(frozen=True)
class Knots:
    """A spline's inner knots, in order, and its two boundary knots."""

    inner: tuple[float, ...]
    low: float
    high: float

    def __post_init__(self) -> None:
        every = [self.low, *self.inner, self.high]
        if not self.low < self.high or every != sorted(every) or len(self.inner) > _MAX_KNOTS:
            raise DataError(
                f"A spline needs varying values, and knots between {self.low:g} and {self.high:g}. Move the knots."
            )


@dataclass(frozen=True)
class BSplines(State):
    """The basis of `bs`. Its columns continue beyond the boundary knots as polynomials."""

    knots: Knots
    degree: int
    has_intercept: bool
    is_zero_at_top: bool = False
    """A model saved in format version 1 with a knot on the upper boundary was fitted to that row of zeros."""

    @property
    def width(self) -> int:
        return len(self.knots.inner) + self.degree + self.has_intercept

    def _basis(self) -> "scipy.interpolate.BSpline[np.float64]":
        """A knot on a boundary makes a B-spline of no width, which is a column of zeros, as in R.

        Such knots are kept from SciPy, which would take the empty interval for the last one and give a row of zeros.
        """
        low, high, inner = self.knots.low, self.knots.high, self.knots.inner
        inside = [knot for knot in inner if low < knot and (knot < high or self.is_zero_at_top)]
        sequence = [low] * (self.degree + 1) + inside + [high] * (self.degree + 1)
        columns = np.eye(len(sequence) - self.degree - 1, len(inner) + self.degree + 1, k=inner.count(low))
        return scipy.interpolate.BSpline(sequence, columns if self.has_intercept else columns[:, 1:], self.degree)

    def _columns(self, basis: "scipy.interpolate.BSpline[np.float64]", values: Floats) -> Floats:
        """The same as basis(values), in half the time and with each column contiguous."""
        columns = spline_columns(basis.t, self.degree, basis.c, values)
        if self.is_zero_at_top and self.knots.high in self.knots.inner:
            columns[values >= self.knots.high] = 0
        return columns

    def apply(self, x: Value) -> Floats:
        return self._columns(self._basis(), floats(needs_rows(x)))

    def slope(self, x: Value) -> Floats:
        # A linear spline has a corner at each knot, where the slopes on its two sides are averaged.
        values, basis = floats(x), self._basis()
        return (basis(values, 1) + basis(np.nextafter(values, -np.inf), 1)) / 2

    def saved(self) -> dict[str, object]:
        ends = [self.knots.low, self.knots.high]
        saved = {"knots": self.knots.inner, "ends": ends, "degree": self.degree, "intercept": self.has_intercept}
        return saved | {"zero_at_top": True} if self.is_zero_at_top else saved

    @classmethod
    def restore(cls, saved: Any) -> Self:
        knots = Knots(tuple(saved_floats(saved["knots"])), *saved_floats(saved["ends"]))
        degree = whole_number(saved["degree"], "degree", 1, _MAX_SPLINE_DEGREE)
        return cls(knots, degree, saved_flag(saved["intercept"]), saved_flag(saved.get("zero_at_top", False)))


class NaturalSplines(BSplines):
    """The cubic splines with no curvature at the boundaries, continued beyond them as straight lines."""

    @classmethod
    def restore(cls, saved: Any) -> Self:
        return super().restore(saved | {"degree": 3})

    @property
    def width(self) -> int:
        return len(self.knots.inner) + 1 + self.has_intercept

    def _basis(self) -> "scipy.interpolate.BSpline[np.float64]":
        basis = super()._basis()
        curvature = basis([self.knots.low, self.knots.high], 2)
        if not np.isfinite(curvature).all():
            raise DataError("The knots are too close together, or too far apart, for float64. Rescale the variable.")
        straight = qr(curvature.T)[0][:, 2:]
        return scipy.interpolate.BSpline(basis.t, basis.c @ straight, 3)

    def apply(self, x: Value) -> Floats:
        basis, values = self._basis(), floats(needs_rows(x))
        inside = values.clip(self.knots.low, self.knots.high)
        result, beyond = self._columns(basis, inside), (values != inside).nonzero()[0]
        result[beyond] += (values[beyond] - inside[beyond])[:, None] * basis(inside[beyond], 1)
        return result

    def slope(self, x: Value) -> Floats:
        return self._basis()(floats(x).clip(self.knots.low, self.knots.high), 1)


def _learn_bs(df: Value | None = None, knots: Value | None = None, degree: Value = 3, intercept: Value = False,
              boundary_knots: Value | None = None) -> Learning:  # fmt: skip
    order, has_intercept = whole_number(degree, "degree", 1, _MAX_SPLINE_DEGREE), flag(intercept, "intercept")
    found = yield from _learn_knots(df, knots, boundary_knots, order + has_intercept)
    return BSplines(found, order, has_intercept)


def _learn_ns(df: Value | None = None, knots: Value | None = None, intercept: Value = False,
              boundary_knots: Value | None = None) -> Learning:  # fmt: skip
    has_intercept = flag(intercept, "intercept")
    found = yield from _learn_knots(df, knots, boundary_knots, 1 + has_intercept)
    return NaturalSplines(found, 3, has_intercept)


def _learn_knots(
    df: Value | None, knots: Value | None, boundary_knots: Value | None, fixed_columns: int
) -> Generator[Pass, Any, Knots]:
    """`fixed_columns` is how many columns the basis has without inner knots. Each of those adds one."""
    count = 0 if df is None else whole_number(df, "df", fixed_columns, _MAX_KNOTS) - fixed_columns
    inner = [] if knots is None else sorted(number_list(knots, "knots"))
    if knots is not None and df is not None and count != len(inner):
        raise FormulaError(f"These knots give {len(inner) + fixed_columns} columns, not df. Give df or knots.")
    ends = [] if boundary_knots is None else sorted(number_list(boundary_knots, "Boundary.knots"))
    if len(ends) not in (0, 2) or len(inner) > _MAX_KNOTS or not np.isfinite(ends).all():
        raise FormulaError(f"A spline takes two finite boundary knots, and at most {_MAX_KNOTS:,} others.")
    to_place = count if knots is None else 0
    if to_place or not ends:
        found = yield from quantiles(np.linspace(0, 1, to_place + 2).tolist(), *ends)
        ends = ends or [found[0], found[-1]]
        inner = inner or _off_the_ends(found[1:-1], *ends)
    return Knots(tuple(inner), *ends)


def _off_the_ends(knots: list[float], low: float, high: float) -> list[float]:
    """With many ties a quantile can land on a boundary. R moves it an eighth of the way to the next knot."""
    if (above := [knot for knot in knots if knot > low]) and low in knots:
        knots = [low + (above[0] - low) / 8 if knot == low else knot for knot in knots]
    if (below := [knot for knot in knots if knot < high]) and high in knots:
        knots = [high - (high - below[-1]) / 8 if knot == high else knot for knot in knots]
    if low in knots or high in knots:
        raise DataError("So many values are tied that every knot falls on a boundary. Give knots=, or a lower df.")
    return knots


FUNCTIONS = {
    "poly": Function(Learner(_learn_poly, Polynomial), joint=Joint("degree", SURFACE)),
    "bs": Function(Learner(_learn_bs, BSplines), lists=("knots", "boundary_knots")),
    "ns": Function(Learner(_learn_ns, NaturalSplines), lists=("knots", "boundary_knots")),
}

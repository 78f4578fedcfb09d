"""Functions that turn one column into several: orthogonal polynomials and splines, as R defines them."""

from typing import Any

import numpy as np
import scipy
from scipy.linalg import qr

from linmod.arrays import Floats
from linmod.design.statistics import Learning, quantiles, recurrence_pass
from linmod.design.values import Value, are_finite, column, flag, vector, whole_number
from linmod.errors import DataError, FormulaError
from linmod.linalg.orthopoly import Recurrence

_MAX_DEGREE = 100
_MAX_KNOTS = 1000


def learn_poly(degree: Value = 1, raw: Value = False) -> Learning:
    order = whole_number(degree, "degree", 1, _MAX_DEGREE)
    if flag(raw, "raw"):
        return {"powers": order}
    found = yield recurrence_pass(order)
    if len(found.off_diagonal) < order:
        raise DataError(f"Degree {order} needs more than {order} distinct values. Lower the degree.")
    return {"centre": found.centre, "mass": found.mass, "diagonal": found.diagonal.tolist(),
            "off_diagonal": found.off_diagonal.tolist()}  # fmt: skip


def apply_poly(x: Value, state: dict[str, Any]) -> Floats:
    values = column(x)
    if "powers" in state:
        return np.array([values**power for power in range(1, whole_number(state["powers"], "degree", 1, 100) + 1)]).T
    arrays = np.array(state["diagonal"]), np.array(state["off_diagonal"])
    return Recurrence(state["centre"], state["mass"], *arrays).evaluate(values)


def poly_width(state: dict[str, Any]) -> int | None:
    if "powers" in state:
        return whole_number(state["powers"], "degree", 1, _MAX_DEGREE)
    diagonal, lengths = state["diagonal"], state["off_diagonal"]
    is_sound = are_finite(diagonal) and are_finite(lengths) and are_finite([state["centre"], state["mass"]])
    return len(lengths) if is_sound and len(diagonal) == len(lengths) + 1 and min(state["mass"], *lengths) > 0 else None


def learn_bs(df: Value = None, knots: Value = None, degree: Value = 3, intercept: Value = False,
             boundary_knots: Value = None) -> Learning:  # fmt: skip
    order, constant = whole_number(degree, "degree", 1, 20), flag(intercept, "intercept")
    return (yield from _learn_knots(df, knots, boundary_knots, order + constant)) | {
        "degree": order,
        "intercept": constant,
    }


def learn_ns(df: Value = None, knots: Value = None, intercept: Value = False, boundary_knots: Value = None) -> Learning:
    constant = flag(intercept, "intercept")
    return (yield from _learn_knots(df, knots, boundary_knots, 1 + constant)) | {"degree": 3, "intercept": constant}


def _learn_knots(df: Value, knots: Value, boundary_knots: Value, fixed_columns: int) -> Learning:
    count = 0 if df is None else whole_number(df, "df", fixed_columns, _MAX_KNOTS) - fixed_columns
    inner = [] if knots is None else sorted(vector(knots, "knots").tolist())
    if knots is not None and df is not None and count != len(inner):
        raise FormulaError(f"These knots give {len(inner) + fixed_columns} columns, not df. Give df or knots.")
    ends = [] if boundary_knots is None else sorted(vector(boundary_knots, "Boundary.knots").tolist())
    if len(ends) not in (0, 2) or len(inner) > _MAX_KNOTS or not np.isfinite(ends).all():
        raise FormulaError(f"A spline takes two finite boundary knots, and at most {_MAX_KNOTS:,} others.")
    placed = count if knots is None else 0
    if placed or not ends:
        found = yield from quantiles(np.linspace(0, 1, placed + 2).tolist(), *ends)
        ends = ends or [found[0], found[-1]]
        inner = inner or _off_the_ends(found[1:-1], *ends)
    if not ends[0] < ends[1] or not all(ends[0] <= knot <= ends[1] for knot in inner):
        raise DataError(
            f"A spline needs varying values, and knots between {ends[0]:g} and {ends[1]:g}. Move the knots."
        )
    return {"knots": inner, "ends": ends}


def _off_the_ends(knots: list[float], low: float, high: float) -> list[float]:
    """With many ties a quantile can land on a boundary. R moves it an eighth of the way to the next knot."""
    if (above := [knot for knot in knots if knot > low]) and low in knots:
        knots = [low + (above[0] - low) / 8 if knot == low else knot for knot in knots]
    if (below := [knot for knot in knots if knot < high]) and high in knots:
        knots = [high - (high - below[-1]) / 8 if knot == high else knot for knot in knots]
    if low in knots or high in knots:
        raise DataError("So many values are tied that every knot falls on a boundary. Give knots=, or a lower df.")
    return knots


def bs_width(state: dict[str, Any]) -> int | None:
    (low, high), inner = state["ends"], state["knots"]
    knots, degree = [low, *inner, high], whole_number(state["degree"], "degree", 1, 20)
    is_sound = isinstance(inner, list) and are_finite(knots) and knots == sorted(knots) and low < high
    if is_sound and len(inner) <= _MAX_KNOTS and isinstance(state["intercept"], bool):
        return len(inner) + degree + state["intercept"]
    return None


def ns_width(state: dict[str, Any]) -> int | None:
    width = bs_width(state)
    return width - 2 if width and state["degree"] == 3 else None


def _basis(state: dict[str, Any]) -> Any:
    (low, high), degree = state["ends"], whole_number(state["degree"], "degree", 1, 20)
    knots = np.array([low] * (degree + 1) + state["knots"] + [high] * (degree + 1))
    return scipy.interpolate.BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1 - state["intercept"] :], degree)


def apply_bs(x: Value, state: dict[str, Any]) -> Floats:
    return np.asfortranarray(_basis(state)(column(x)))


def apply_ns(x: Value, state: dict[str, Any]) -> Floats:
    """The cubic splines with no curvature at the boundaries, continued beyond them as straight lines."""
    basis, values = _basis(state), column(x)
    curvature = basis(state["ends"], 2)
    if not np.isfinite(curvature).all():
        raise DataError("The knots are too close together, or too far apart, for float64. Rescale the variable.")
    straight = qr(curvature.T)[0][:, 2:]
    natural = scipy.interpolate.BSpline(basis.t, basis.c @ straight, 3)
    inside = values.clip(*state["ends"])
    result, beyond = natural(inside), (values != inside).nonzero()[0]
    result[beyond] += (values - inside)[beyond, None] * natural(inside[beyond], 1)
    return np.asfortranarray(result)

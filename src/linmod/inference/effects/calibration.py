"""Calibration: from a new reading back to the variable that would give it, by inverting the prediction interval.

The interval holds every x whose prediction interval holds the reading. For a straight line that is Fieller's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from linmod.arrays import Floats
from linmod.data.columns.columns import Numbers
from linmod.data.frames.unpacking import from_pandas
from linmod.data.source import RowsAbsentError
from linmod.design.design import Design
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import DataError, LinmodError, listing
from linmod.expression.bound import Expressions
from linmod.fit.result import Fit
from linmod.inference.effects.calibration_curve import Band, Branch, Curve, Span, block_of, monotone_branch
from linmod.inference.effects.prediction import Predictor, prepare_prediction
from linmod.inference.effects.profiles import profile
from linmod.inference.effects.settings import At, Settings, describe_setting, read_settings
from linmod.inference.inference import Inference
from linmod.sample.binding import is_array_option

_ROOT_PRECISION = 1e-14
"""A root is found to this share of the step between the two points that bracket it."""
_ROUNDING = 1e-12
"""A prediction may miss its true value by this share, which matters in a fit so good that its band has no width."""
_FLAT = 1e-6
"""Solutions that are further apart than this share of the data's range differ by more than rounding error."""
_JUMP = 1e-6
"""A root that misses by more than this share of the band's width is a jump in the curve, and no solution."""


class _Answer(NamedTuple):
    """One reading's estimate and limits, with whatever must be said about them."""

    estimate: float
    lower: float
    upper: float
    notes: list[str]


def calibrate(inference: Inference, y: float | Sequence[float], level: float, at: At) -> Table:
    fit, design = inference.fit, inference.fit.design
    predictor = _checked_predictor(inference, level)
    weights = fit.sample.row_filter.weights_expression if predictor.weight is None else None
    if weights is not None and not weights.roots:
        weights = None
    settings = _settings(design, weights, at)
    name = _unknown_variable(design, settings)
    response = _response_column(design, name, settings)
    readings = _readings(y)
    targets = _on_model_scale(design, response, readings, settings)
    needed = [] if weights is None else weights.env.columns_in(*weights.roots)
    if absent := [column for column in needed if column not in (name, response, *settings)]:
        raise LinmodError(f"A new reading's weight needs {listing(absent)}. Give a value with at=.")

    span = _span(fit, name)
    curve, branch = Curve(predictor, name, settings, weights), None
    answers = []
    for reading, target in zip(readings.tolist(), targets.tolist()):
        # A weight such as 1/y^2 gives each reading a band of its own.
        if response in needed:
            curve, branch = replace(curve, settings=settings | {response: Numbers(np.array([reading]))}), None
        if branch is None:
            branch = monotone_branch(curve, span)
        answers.append(_invert(curve, branch, span, target))

    table = {
        "estimate": np.array([answer.estimate for answer in answers]),
        "lower": np.array([answer.lower for answer in answers]),
        "upper": np.array([answer.upper for answer in answers]),
    }
    held = ", ".join(f"{other} = {describe_setting(values, 0)}" for other, values in settings.items())
    notes = [
        f"lower and upper bound the values of {name} whose {percent(level)} prediction interval holds the reading.",
        f"At {held}." if held else "",
        *dict.fromkeys(note for answer in answers for note in answer.notes),
        inference.note,
    ]
    return titled(table, f"Calibration: {name} from {response}", *notes, index=pd.Index(readings, name=response))


def _checked_predictor(inference: Inference, level: float) -> Predictor:
    fit, design = inference.fit, inference.fit.design
    row_filter = fit.sample.row_filter
    if design.formula.absorbed:
        raise LinmodError(
            f"inverse needs one curve, and each level of {design.formula.absorbed_text} has its own. "
            "Fit those terms before the '|' as factors, and choose their levels with at=."
        )
    weights = row_filter.weights_expression
    if lags := design.env.lag_calls(*design.expressions.roots, *weights.roots):
        message = "inverse takes a reading on its own, with no earlier periods. Compute this as a column first."
        raise LinmodError(lags[0].span.annotate(message))
    if row_filter.weight_type == "precision" and is_array_option(row_filter.weights):
        raise LinmodError(
            "inverse needs a new reading's weight, and the fit's weights were an array. "
            "Fit with an expression or a column's name, such as weights='1/x^2'."
        )
    if not fit.is_testable:
        raise LinmodError(f"There is no prediction interval to invert. {fit.untestable_reason}")
    design.expressions.check_applies_to_other_values(*design.expressions.roots)
    weights.check_applies_to_other_values(*weights.roots)
    return prepare_prediction(inference, "prediction", level, None).predictor


def _settings(design: Design, weights: Expressions | None, at: At) -> Settings:
    """`at` may also set columns that only the weights read."""
    of_weights: Settings = {}
    if isinstance(at, Mapping) and weights is not None:
        for name in weights.env.columns_in(*weights.roots):
            if name in at and name not in design.predictors:
                of_weights[name] = from_pandas(pd.Series(np.ravel(at[name]).tolist(), dtype=object))
        at = {name: value for name, value in at.items() if name not in of_weights}
    settings = read_settings(design, at) | of_weights
    if several := [name for name, values in settings.items() if len(values) != 1]:
        raise LinmodError(f"inverse follows one curve, so give one value for {listing(several)}. Call it for each.")
    return settings


def _unknown_variable(design: Design, settings: Settings) -> str:
    free = [name for name in design.predictors if name not in settings]
    in_factors = design.env.columns_in(*design.factor_nodes)
    numeric = [name for name in free if name not in in_factors]
    if not numeric:
        raise LinmodError(
            "inverse needs a numeric variable that at= leaves free, and that is not cut into levels. "
            "To compare a reading with the levels of a factor, use predict(interval='prediction')."
        )
    if len(free) > 1:
        if len(numeric) > 1:
            others = f"all but one of {listing(free)}"
        else:
            others = listing([name for name in free if name not in numeric])
        raise LinmodError(f"inverse solves for one numeric variable. Use at= to give a value for {others}.")
    (name,) = numeric
    if name in design.env.column_types and design.env.column_types[name].kind in ("date", "duration"):
        raise LinmodError(f"inverse solves for a number, and {name} is a time. Fit a column of days or hours instead.")
    return name


def _response_column(design: Design, name: str, settings: Settings) -> str:
    """The column that a reading is a value of."""
    node = design.formula.response
    columns = [column for column in design.env.columns_in(node) if column not in settings]
    if len(columns) != 1 or columns == [name]:
        message = f"A reading is a value of one column, which {node.text} is not. Compute it as a column first."
        raise LinmodError(node.span.annotate(message))
    return columns[0]


def _readings(y: object) -> Floats:
    try:
        readings = np.atleast_1d(np.asarray(y, np.float64))
    except (TypeError, ValueError):
        readings = np.zeros(0)
    if readings.ndim > 1 or not len(readings) or not np.isfinite(readings).all():
        raise DataError("inverse takes a reading, or a list of readings. Give finite numbers.")
    return readings


def _on_model_scale(design: Design, response: str, readings: Floats, settings: Settings) -> Floats:
    node = design.formula.response
    block = block_of(settings, len(readings), {response: Numbers(readings)})
    with np.errstate(all="ignore"):
        targets = design.expressions.evaluator(block).numbers(node)
    if len(undefined := readings[~np.isfinite(targets)]):
        message = f"{node.text} is undefined for {listing(undefined.tolist())}. Give readings of {response} itself."
        raise DataError(node.span.annotate(message))
    return targets


def _span(fit: Fit, name: str) -> Span | None:
    """None for a loaded model, which has no rows."""
    try:
        moments = profile(fit, [name])[name].moments
    except RowsAbsentError:
        return None
    if moments is None:
        raise LinmodError(f"inverse solves for a number, and {name} holds labels. Make it a numeric column.")
    return Span(moments.lowest, moments.highest)


def _root(curve: Curve, function: Callable[[Band], Floats], start: float, end: float) -> float:
    def value(x: float) -> float:
        return float(function(curve.band(np.array([x])))[0])

    at_start, at_end = value(start), value(end)
    if np.sign(at_start) == np.sign(at_end):
        # The root is on one of the two points, and rounding has put it just outside them.
        return start if abs(at_start) < abs(at_end) else end
    return float(scipy.optimize.brentq(value, start, end, xtol=_ROOT_PRECISION * abs(end - start), maxiter=500))


def _estimate(curve: Curve, band: Band, span: Span | None, target: float) -> Band | None:
    """The point at which the curve has this value, if there is one."""
    crossings = np.flatnonzero(np.diff(np.sign(band.fit - target)))
    if not len(crossings):
        return None
    # A root on one of the points makes two crossings. If those are far apart, the curve is flat at the reading.
    extent = 1.0 if span is None else span.high - span.low
    if crossings[-1] - crossings[0] > 1 and band.x[crossings[-1]] - band.x[crossings[0] + 1] > _FLAT * extent:
        return None
    root = _root(curve, lambda own: own.fit - target, band.x[crossings[0]], band.x[crossings[0] + 1])
    found = curve.band(np.array([root]))
    allowed = _JUMP * found.margin[0] + _ROUNDING * abs(target)
    return found if abs(found.fit[0] - target) <= allowed else None


def _invert(curve: Curve, branch: Branch, span: Span | None, target: float) -> _Answer:
    name = curve.name
    found = _estimate(curve, branch.band, span, target)
    if found is None:
        note = "A row is NaN where the curve, followed from the data, has no single point that gives the reading."
        return _Answer(math.nan, math.nan, math.nan, [note])
    estimate = float(found.x[0])
    notes = []
    if span is not None and not span.low <= estimate <= span.high:
        notes.append(f"An estimate outside the data's range, {span.low:g} to {span.high:g}, is an extrapolation.")

    place = int(branch.band.x.searchsorted(estimate))
    band = Band(*(np.insert(values, place, own) for values, own in zip(branch.band, found)))
    holds = band.excess(target) <= 0
    holds[place] = True
    among_data = holds if span is None else holds & (band.x >= span.low) & (band.x <= span.high)
    # The interval covers the estimate and every such point among the data, and goes on while the band holds.
    covered = [place, *np.flatnonzero(among_data).tolist()]
    first, last = min(covered), max(covered)
    while first > 0 and holds[first - 1]:
        first -= 1
    while last < len(holds) - 1 and holds[last + 1]:
        last += 1
    if first == 0 or last == len(holds) - 1:
        # When a slope is not significant the band holds the reading on two rays, and neither one's end is a limit.
        first, last = np.flatnonzero(holds)[[0, -1]].tolist()
    elif holds[:first].any() or holds[last + 1 :].any():
        notes.append("Further outside the data the band widens and holds the reading again. That is not counted.")

    def limit(inside: int, outside: int, endless: float | None) -> float:
        if 0 <= outside < len(holds):
            if band.x[inside] == band.x[outside]:
                return float(band.x[inside])
            return _root(curve, lambda own: own.excess(target), band.x[inside], band.x[outside])
        if endless is not None:
            notes.append(f"A limit is infinite where the band does not bound {name}: the curve is too flat or unsure.")
            return endless
        notes.append(
            f"A limit is NaN where the band still holds the reading at {name} = {band.x[inside]:.3g}, "
            "about where the curve turns or ends."
        )
        return math.nan

    lower = limit(first, first - 1, -math.inf if branch.is_endless_below else None)
    upper = limit(last, last + 1, math.inf if branch.is_endless_above else None)
    return _Answer(estimate, lower, upper, notes)

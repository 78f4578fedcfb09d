"""Forecasts: predictions that continue the fitted series, and feed a lagged response with their own values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.opening import open_source
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, counted, warn
from linmod.expression.bound import Expressions, Reach
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.effects.continuation import continue_series
from linmod.inference.effects.feedback import Feedback, find_feedback
from linmod.inference.effects.new_data import weights_for
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, Predictor, predict, prepare_prediction
from linmod.inference.effects.recursion import Recursion
from linmod.inference.inference import Inference
from linmod.sample.sample import labelled


def forecast(
    inference: Inference, newdata: object, interval: str | None, level: float, weights: Any
) -> pd.Series | Table:
    """A forecast for each new row: a Series, or with an interval a table."""
    fit, design = inference.fit, inference.fit.design
    if newdata is None:
        raise LinmodError("forecast needs the new rows: their times, and any variables that the model takes as given.")
    fitted_weights = fit.sample.row_filter.weights_expression
    has_lagged_weights = interval == "prediction" and bool(fitted_weights.reach(*fitted_weights.roots).periods)
    if fit.sample.timing is None or not (_reach_of_formula(fit).periods or has_lagged_weights):
        return predict(inference, newdata, interval, level, weights, "model")
    predictor, weights = prepare_prediction(inference, interval, level, weights)
    feedback = find_feedback(design, "For one period ahead, use predict() on data that includes the periods before.")
    observed, ticks = _read_new_rows(fit, predictor, feedback, newdata, weights)
    if not observed.size:
        values: Floats = np.zeros((0, len(INTERVAL_COLUMNS)) if interval else 0)
    elif feedback is None:
        values = predictor(design.rows(observed), observed)
    else:
        values = Recursion(predictor, feedback, observed).run(ticks)
    values = observed.among_all_rows(values)

    if unknown := int(np.isnan(values[:, 0] if interval else values).sum()):
        warn(
            f"Forecasts are NaN for {counted(unknown, 'row')}. Each needs its variables, and the periods that its lags "
            f"reach, among its unit's fitted or new rows. Check for gaps, new levels and missing values."
        )
    result = labelled(values, observed.block.index, INTERVAL_COLUMNS if interval else "fit")
    if interval is None:
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    carried = "" if feedback is None else "Each forecast's error is carried into the later ones."
    return titled(result, f"Forecasts, with {percent(level)} intervals for {subject}", carried, inference.note)


class _NewRows(NamedTuple):
    """The rows to forecast, with the time of each complete one."""

    observed: Observed
    ticks: Ints


def _read_new_rows(
    fit: Fit, predictor: Predictor, feedback: Feedback | None, newdata: object, weights: Any
) -> _NewRows:
    """The model's variables on the new rows, whose lags reach back into the fitted ones."""
    design, timing, side = fit.design, fit.sample.timing, fit.sample.side_columns.for_new_rows()
    assert timing is not None
    design.expressions.check_applies_to_other_values(*design.right_side)
    side.expressions.check_applies_to_other_values(*side.expressions.roots)

    fed_back = [] if feedback is None else list(feedback.variables)
    computed = [node for position, node in enumerate(design.right_side) if position not in fed_back]
    needed = design.env.columns_in(*computed, *side.expressions.roots)
    source = open_source(newdata, lambda: [*needed, *timing.columns], design.env.column_types, keeps_empty_rows=True)
    # The first forecasts read a column that is only lagged from the fitted rows, so the new ones can do without it.
    required = _read_from_now_on(design.expressions, *computed, *side.expressions.roots)
    needed = [name for name in needed if name in required or name in source.names]

    reach = _reach_of_formula(fit)
    weights_expression = None
    if predictor.interval == "prediction" and predictor.weight is None:
        weights_expression, source = weights_for(fit.sample.row_filter, source, weights)
    if weights_expression is not None:
        weights_expression.check_applies_to_other_values(*weights_expression.roots)
        needed += weights_expression.env.columns_in(*weights_expression.roots)
        reach = reach.merge(weights_expression.reach(*weights_expression.roots))
    if feedback is not None:
        reach = reach.merge(_reach_of_feedback(design, feedback))

    block, stamps = continue_series(fit, source, needed, reach)
    # The lags of the response are not known yet. Zeros hold their places until the recursion fills them in.
    placeholders = {position: np.zeros(len(block)) for position in fed_back}
    observed = design.observe_new(block, weights_expression, placeholders, side.screened_labels)
    return _NewRows(observed, observed.used(stamps.ticks))


def _reach_of_formula(fit: Fit) -> Reach:
    """The other periods that the right side and the absorbed terms read."""
    design, absorbed = fit.design, fit.sample.side_columns.for_new_rows().expressions
    return design.expressions.reach(*design.right_side).merge(absorbed.reach(*absorbed.roots))


def _read_from_now_on(expressions: Expressions, *roots: Node) -> set[str]:
    """The columns that these read at a row's own time or later."""
    env, fixed = expressions.env, expressions.evaluator(None)
    found: set[str] = set()
    pending = [(root, 0) for root in roots]
    while pending:
        node, back = pending.pop()
        if lags := fixed.lags(node):
            back += min(lags.periods)
        pending += [(child, back) for child in env.operands(node)]
        if not node.children and back <= 0:
            found.update(env.columns_in(node))
    return found


def _reach_of_feedback(design: Design, feedback: Feedback) -> Reach:
    """The fitted rows that the series is computed from, at each lag of it that the model has."""
    own = design.expressions.reach(feedback.series).periods | {0}
    periods = frozenset(back + further for back in feedback.lags for further in own)
    return Reach(periods - {0}, frozenset(design.env.columns_in(feedback.series)))

"""Forecasts: predictions that continue the fitted series, and feed a lagged response with their own values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.opening import open_source
from linmod.design.products import VECTOR, plan_products
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, counted, warn
from linmod.expression.bound import Expressions, Reach
from linmod.expression.values import floats
from linmod.formula.syntax import Node
from linmod.inference.distributions import t_critical
from linmod.inference.effects.continuation import continue_series
from linmod.inference.effects.feedback import Feedback, LagPolynomial, find_feedback
from linmod.inference.effects.new_data import weights_for
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, Predictor, predict, prepare_prediction
from linmod.inference.inference import Inference
from linmod.linalg.rows import Rows
from linmod.sample.sample import labelled


def forecast(
    inference: Inference, newdata: object, interval: str | None, level: float, weights: Any
) -> pd.Series | Table:
    """A forecast for each new row: a Series, or with an interval a table."""
    fit, design, timing = inference.fit, inference.fit.design, inference.fit.sample.timing
    if newdata is None:
        raise LinmodError("forecast needs the new rows: their times, and any variables that the model takes as given.")
    side, fitted_weights = fit.sample.side_columns.for_new_rows(), fit.sample.row_filter.weights_expression
    reach = design.expressions.reach(*design.right_side).merge(side.expressions.reach(*side.expressions.roots))
    has_lagged_weights = interval == "prediction" and bool(fitted_weights.reach(*fitted_weights.roots).periods)
    if timing is None or not (reach.periods or has_lagged_weights):
        return predict(inference, newdata, interval, level, weights, "model")
    predictor, weights = prepare_prediction(inference, interval, level, weights)
    feedback = find_feedback(design, "For one period ahead, use predict() on data that includes the periods before.")
    design.expressions.check_applies_to_other_values(*design.right_side)

    given = {} if feedback is None else feedback.variables
    computed = [node for position, node in enumerate(design.right_side) if position not in given]
    side.expressions.check_applies_to_other_values(*side.expressions.roots)
    needed = design.env.columns_in(*computed, *side.expressions.roots)
    source = open_source(newdata, lambda: [*needed, *timing.columns], design.env.column_types, keeps_empty_rows=True)
    # The first forecasts read a column that is only lagged from the fitted rows, so the new ones can do without it.
    required = _read_from_now_on(design.expressions, *computed, *side.expressions.roots)
    needed = [name for name in needed if name in required or name in source.names]
    weights_expression = None
    if interval == "prediction" and predictor.weight is None:
        weights_expression, source = weights_for(fit.sample.row_filter, source, weights)
    if weights_expression is not None:
        weights_expression.check_applies_to_other_values(*weights_expression.roots)
        needed += weights_expression.env.columns_in(*weights_expression.roots)
        reach = reach.merge(weights_expression.reach(*weights_expression.roots))
    if feedback is not None:
        reach = reach.merge(_reach_of(feedback, inference))

    block, stamps = continue_series(fit, source, needed, reach)
    placeholders = {position: np.zeros(len(block)) for position in given}
    observed = design.observe_new(block, weights_expression, placeholders, side.screened_labels)
    if not observed.size:
        values: Floats = np.zeros((0, len(INTERVAL_COLUMNS)) if interval else 0)
    elif feedback is None:
        values = predictor(design.rows(observed), observed)
    else:
        values = _Recursion(predictor, feedback, observed).run(observed.used(stamps.ticks))
    values = observed.among_all_rows(values)

    if unknown := int(np.isnan(values[:, 0] if interval else values).sum()):
        warn(
            f"Forecasts are NaN for {counted(unknown, 'row')}. Each needs its variables, and the periods that its lags "
            f"reach, among its unit's fitted or new rows. Check for gaps, new levels and missing values."
        )
    result = labelled(values, block.index, INTERVAL_COLUMNS if interval else "fit")
    if interval is None:
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    carried = "" if feedback is None else "Each forecast's error is carried into the later ones."
    return titled(result, f"Forecasts, with {percent(level)} intervals for {subject}", carried, inference.note)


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


def _reach_of(feedback: Feedback, inference: Inference) -> Reach:
    """The fitted rows that the series is computed from, at each lag of it that the model has."""
    design = inference.fit.design
    own = design.expressions.reach(feedback.series).periods | {0}
    periods = frozenset(back + further for back in feedback.lags for further in own)
    return Reach(periods - {0}, frozenset(design.env.columns_in(feedback.series)))


class _Recursion:
    """Forecasts period by period, all units at once.

    A forecast's error has two independent parts. That of the coefficients follows by the delta method, through the
    gradient of the whole recursion. That of the new disturbances follows from their covariances over the last lags.

    The arrays have a row for each new row, and a last one of zeros that stands for any fitted row, which has no error.
    """

    def __init__(self, predictor: Predictor, feedback: Feedback, observed: Observed) -> None:
        self._predictor, self._feedback, self._observed = predictor, feedback, observed
        self._fit = fit = predictor.inference.fit
        if predictor.interval and fit.sample.absorbed is not None:
            raise LinmodError(
                "An interval for a forecast that feeds on itself needs the covariance of all the effects. "
                "Fit the absorbed effects as factors, or leave out interval=."
            )
        block, count, order = observed.block, len(observed.block), feedback.order
        # For each lag that the model has, the new rows that it reaches, and the series where it reaches fitted ones.
        self._sources = {back: self._new_rows(back) for back in feedback.lags}
        evaluator = fit.design.expressions.evaluator(block)
        with np.errstate(all="ignore"):
            self._known = {
                back: floats(evaluator.lagged(feedback.series, back, feedback.series)) for back in feedback.lags
            }
        # Only intervals need the periods between those lags too. Column j is for j + 1 periods back.
        depth = order if predictor.interval else 0
        self._earlier = np.empty((count, depth), np.intp)
        for back in range(1, depth + 1):
            self._earlier[:, back - 1] = self._new_rows(back)
        self._series = np.full(count + 1, np.nan)
        self._directions = np.zeros((count + 1, fit.qr.rank if predictor.interval else 0))
        self._covariances = np.zeros((count + 1, depth + 1))
        """Column j has the covariance of a row's error in the series with that of the row j periods before."""

    def _new_rows(self, back: int) -> Ints:
        """For each new row, the new row so many periods before it, or else the last row of the arrays."""
        block = self._observed.block
        positions = block.earlier(back).lagged_positions()
        assert positions is not None
        return np.where((positions >= 0) & (positions < len(block)), positions, len(block))

    def _history(self, positions: Ints, back: int) -> Floats:
        """The series so many periods before these rows: an earlier forecast if there is one, or a fitted value."""
        sources = self._sources[back][positions]
        values = np.where(sources < len(self._earlier), self._series[sources], self._known[back][positions])
        return np.where(np.isfinite(values), values, np.nan)

    def run(self, ticks: Ints) -> Floats:
        """The forecasts of the complete rows, whose times these are."""
        interval = self._predictor.interval
        values = np.full((len(ticks), len(INTERVAL_COLUMNS)) if interval else len(ticks), np.nan)
        in_order = ticks.argsort(kind="stable")
        with np.errstate(all="ignore"):
            for rows in np.split(in_order, np.flatnonzero(np.diff(ticks[in_order])) + 1):
                values[rows] = self._advance(self._observed.take(rows))
        return values

    def _advance(self, observed: Observed) -> Floats:
        """Forecast the rows of one period."""
        feedback, positions = self._feedback, observed.positions
        assert positions is not None
        history = {back: self._history(positions, back) for back in self._sources}
        variables = list(observed.variables)
        for position, polynomials in feedback.variables.items():
            variables[position] = self._shaped(position, [_weighted(own, history) for own in polynomials])
        observed = replace(observed, variables=variables)
        rows = self._fit.design.rows(observed)
        values = replace(self._predictor, interval=None)(rows, observed)
        self._series[positions] = (values - _weighted(feedback.response, history)) / feedback.response[0]
        if self._predictor.interval is None:
            return values
        return self._with_interval(observed, rows, values, self._earlier[positions])

    def _shaped(self, position: int, columns: list[Floats]) -> Floats:
        return columns[0] if self._fit.design.widths[position] == VECTOR else np.column_stack(columns)

    def _slopes(self, observed: Observed, rows: Rows) -> dict[int, Floats]:
        """For each lag of the series that the model has, the derivative of the forecasts with respect to it."""
        fit, variables = self._fit, self._feedback.variables
        products, coef = plan_products(fit.design.formula, fit.design.widths), fit.qr.padded(fit.solution.coef)
        slopes = {}
        for back in {back for polynomials in variables.values() for own in polynomials for back in own}:
            rates = {
                position: self._shaped(position, [np.full(observed.size, own.get(back, 0.0)) for own in polynomials])
                for position, polynomials in variables.items()
            }
            slopes[back] = fit.sample.layout.times_vector(Rows(products.rates(observed, rates), rows.codes), coef)
        return slopes

    def _with_interval(self, observed: Observed, rows: Rows, values: Floats, earlier: Ints) -> Floats:
        predictor, response = self._predictor, self._feedback.response
        inference, slopes = predictor.inference, self._slopes(observed, rows)
        own_directions = self._fit.least_squares.directions(rows)
        own_variance = np.zeros(len(rows))
        if predictor.interval == "prediction":
            own_variance += inference.residual_variance.sigma**2 / predictor.weights_of(rows)

        directions = own_directions + self._carried_directions(slopes, earlier)
        variance = own_variance + self._carried_variance(slopes, self._carried_covariances(slopes, earlier))

        # Later forecasts need the error in the series, which differs from the response's if that is a difference.
        lags = (slopes.keys() | response.keys()) - {0}
        in_series = {
            back: (slopes.get(back, np.zeros(len(rows))) - response.get(back, 0)) / response[0] for back in lags
        }
        covariances = self._carried_covariances(in_series, earlier)
        series_variance = own_variance / response[0] ** 2 + self._carried_variance(in_series, covariances)
        self._covariances[observed.positions] = np.column_stack([series_variance, covariances])
        self._directions[observed.positions] = own_directions / response[0] + self._carried_directions(
            in_series, earlier
        )

        is_known = ~np.isnan(values)
        stderr, margin = np.full((2, len(rows)), np.nan)
        stderr[is_known] = np.sqrt(inference.stderr(directions[is_known]) ** 2 + variance[is_known])
        margin[is_known] = t_critical(inference.df(directions[is_known]), predictor.level) * stderr[is_known]
        return np.column_stack([values, stderr, values - margin, values + margin])

    def _carried_directions(self, slopes: dict[int, Floats], earlier: Ints) -> Floats:
        return np.sum(
            [slope[:, None] * self._directions[earlier[:, back - 1]] for back, slope in slopes.items()], axis=0
        )

    def _carried_covariances(self, slopes: dict[int, Floats], earlier: Ints) -> Floats:
        """The covariance of Σ slope·(the error so many periods back) with the error at each lag."""
        lags = np.arange(1, self._feedback.order + 1)
        total = np.zeros(earlier.shape)
        for back, slope in slopes.items():
            # The covariance of two rows is kept with the later of them.
            later = earlier[:, np.minimum(lags, back) - 1]
            total += slope[:, None] * self._covariances[later, np.abs(lags - back)]
        return total

    @staticmethod
    def _carried_variance(slopes: dict[int, Floats], covariances: Floats) -> Floats:
        return np.sum([slope * covariances[:, back - 1] for back, slope in slopes.items()], axis=0)


def _weighted(polynomial: LagPolynomial, history: dict[int, Floats]) -> Floats:
    """The polynomial's sum over the earlier periods. `history` has the series at each of those lags."""
    return np.sum([weight * history[back] for back, weight in polynomial.items() if back], axis=0)

"""Forecasts of a model with a lagged response, in which each one feeds those after it."""

from dataclasses import replace

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.design.products import VECTOR, plan_products
from linmod.design.variables import Observed
from linmod.errors import LinmodError
from linmod.expression.values import floats
from linmod.inference.distributions import t_critical
from linmod.inference.effects.feedback import Feedback, LagPolynomial
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, Predictor
from linmod.linalg.rows import Rows


class Recursion:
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
        carried = self._carried_directions(in_series, earlier)
        self._directions[observed.positions] = own_directions / response[0] + carried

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

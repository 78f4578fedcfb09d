"""Predictions and their intervals, and the design matrix. For Dask data, each table is Dask's lazy equivalent."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import DataError, LinmodError, check_choice, counted, warn
from linmod.expression.functions.record import Logarithm
from linmod.fit.result import Fit
from linmod.inference.distributions import check_level, t_critical
from linmod.inference.effects.absorbed_rows import ProjectedRows, alias_slack, project_new, warn_of_levels
from linmod.inference.effects.log_response import response_logarithm, smearing_factor
from linmod.inference.effects.new_data import open_new, tabulate_new, weights_for
from linmod.inference.inference import Inference
from linmod.inference.tidy import Estimates, join_df
from linmod.linalg.rows import Rows

INTERVAL_COLUMNS = ["fit", "stderr", "lower", "upper"]


@dataclass(frozen=True)
class Predictor:
    """All that predicting needs, and no rows: it may travel to a cluster's workers."""

    inference: Inference
    interval: str | None
    level: float
    logarithm: Logarithm | None = None
    """The response's logarithm, if it is to be undone."""
    smearing: float = 1.0
    weight: float | None = None
    """The weight of every new observation, if the user gave one number."""

    def __call__(self, rows: Rows, observed: Observed) -> Floats:
        """A prediction for each row; with an interval, the four columns fit, stderr, lower and upper."""
        with np.errstate(all="ignore"):
            projected = None
            if self.inference.fit.sample.absorbed is not None:
                projected = project_new(self.inference.fit, rows, observed)
                rows = projected.rows
            values = self._fitted(rows, observed, projected)
            if self.interval is None:
                return self._undo(values, self.smearing)
            return self._with_interval(rows, values, projected)

    def _fitted(self, rows: Rows, observed: Observed, projected: ProjectedRows | None) -> Floats:
        """The predictions on the model's scale; NaN where they cannot be estimated."""
        least_squares = self.inference.fit.least_squares
        if projected is None:
            values = least_squares.fitted(rows)
        else:
            values = np.where(projected.is_estimable, -least_squares.residuals(rows), np.nan)
        if observed.offset is not None:
            values += observed.offset
        if least_squares.qr.aliased.size:
            values[~least_squares.is_estimable(rows, alias_slack(self.inference.fit))] = np.nan
        return values

    def _with_interval(self, rows: Rows, values: Floats, projected: ProjectedRows | None) -> Floats:
        means = self._assess(rows, values)
        stderr = means.stderr
        absorbed = self.inference.fit.sample.absorbed
        if absorbed is not None and projected is not None and (is_known := projected.is_estimable).any():
            # The effects are estimated along directions that are orthogonal to the projected columns.
            variances = absorbed.variances([codes[is_known] for codes in projected.codes])
            stderr[is_known] = np.hypot(stderr[is_known], self.inference.residual_variance.sigma * np.sqrt(variances))
        if self.interval == "prediction":
            stderr = np.hypot(stderr, self.inference.residual_variance.sigma / np.sqrt(self.weights_of(rows)))
        stderr[np.isnan(values)] = np.nan
        margin = t_critical(means.df, self.level) * stderr
        # Smearing corrects a mean. The ends of a prediction interval are quantiles, which need no correction.
        smearing = self.smearing if self.interval == "confidence" else 1.0
        lower = self._undo(values - margin, smearing)
        upper = self._undo(values + margin, smearing)
        fitted = self._undo(values, self.smearing)
        if self.logarithm:
            stderr = stderr * self.logarithm.rate * (fitted + self.logarithm.added)  # by the delta method
        return np.array([fitted, stderr, lower, upper]).T

    def weights_of(self, rows: Rows) -> float | Floats:
        if self.weight is not None:
            return self.weight
        return 1.0 if rows.weights is None else rows.weights

    def _assess(self, rows: Rows, values: Floats) -> Estimates:
        """The fitted means with their standard errors."""
        inference = self.inference
        least_squares = inference.fit.least_squares
        if inference.covariance.meat is None:
            # A classical variance needs only the length of each row's direction, which is quicker to find.
            stderr = inference.residual_variance.sigma * np.sqrt(least_squares.unscaled_variances(rows))
            return Estimates(values, stderr, inference.covariance.df)
        stderrs, dfs = [], []
        for block in rows.blocks(least_squares.layout.width):
            directions = least_squares.directions(block)
            stderrs.append(inference.stderr(directions))
            dfs.append(inference.df(directions))
        return Estimates(values, np.concatenate(stderrs), join_df(dfs))

    def _undo(self, values: Floats, smearing: float) -> Floats:
        if self.logarithm is None:
            return values
        return np.exp(self.logarithm.rate * values) * smearing - self.logarithm.added


class Prepared(NamedTuple):
    predictor: Predictor
    weights: Any
    """The user's weights for the new rows, unless they were one number, which the predictor then has."""


def prepare_prediction(inference: Inference, interval: str | None, level: float, weights: Any) -> Prepared:
    """Check the options that `predict` and `forecast` share."""
    check_choice("interval", interval, (None, "confidence", "prediction"))
    check_level(level)
    fit = inference.fit
    if interval == "prediction":
        fit.check_one_stratum("A prediction interval")
    # Without an interval the covariance is not needed, and CR2's grows with the number of clusters.
    covariance = inference.covariance if interval else inference.classical().covariance
    if fit.sample.absorbed is not None and covariance.meat is not None:
        raise LinmodError(
            "A prediction includes its absorbed effects, which have no robust or clustered standard errors. "
            "For intervals, use model.update(vcov='classical'); for differences, effect()."
        )
    predictor = Predictor(Inference(fit.without_rows() if interval else fit.for_workers(), covariance), interval, level)
    row_filter = fit.sample.row_filter
    if interval == "prediction" and weights is None and row_filter.weight_type != "precision":
        # Such weights say nothing of an observation's variance. σ² is that of one with the average weight.
        return Prepared(replace(predictor, weight=fit.total_weight / fit.nobs), None)
    if weights is not None and interval != "prediction":
        raise LinmodError("weights= sets the variance of new observations, so it goes with interval='prediction'.")
    if not isinstance(weights, int | float | np.number):
        return Prepared(predictor, weights)
    if not 0 < weights < math.inf:
        raise DataError(f"weights={weights} is not a positive number. Give the new rows' weight.")
    return Prepared(replace(predictor, weight=float(weights)), None)


def predict(
    inference: Inference, newdata: object, interval: str | None, level: float, weights: Any, scale: str
) -> pd.Series | Table:
    """Predict for new data, or for the fitted rows: a Series, or with an interval a table."""
    check_choice("scale", scale, ("model", "response"))
    predictor, weights = prepare_prediction(inference, interval, level, weights)
    fit = inference.fit
    if scale == "response" and (logarithm := response_logarithm(fit.design)):
        predictor = replace(predictor, logarithm=logarithm, smearing=smearing_factor(fit, logarithm))
    columns = "fit" if interval is None else INTERVAL_COLUMNS
    if newdata is not None:
        result = _predict_new(predictor, newdata, weights, columns)
    elif weights is None:
        result = fit.sample.unprojected().tabulate(lambda batch: predictor(batch.rows, batch.observed), columns)
    else:
        raise LinmodError("Weights for each row need newdata. Pass the data again, or one number.")
    if not isinstance(result, pd.DataFrame):
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    undone = "On the original scale; fit is the mean, by Duan's smearing." if predictor.logarithm else ""
    return titled(result, f"Predictions, with {percent(level)} intervals for {subject}", undone, inference.note)


def _predict_new(
    predictor: Predictor, newdata: object, weights: object, columns: str | list[str]
) -> pd.Series | pd.DataFrame:
    fit = predictor.inference.fit
    side = fit.sample.side_columns.for_new_rows()
    source = open_new(fit.design, newdata, side.absorbed_columns)
    weights_expression = None
    if predictor.interval == "prediction" and predictor.weight is None:
        weights_expression, source = weights_for(fit.sample.row_filter, source, weights)

    return tabulate_new(fit, source, partial(predict_or_warn, predictor), columns, weights_expression, side)


def predict_or_warn(predictor: Predictor, rows: Rows, observed: Observed) -> Floats:
    """Predictions for new rows, with a warning that says why any are NaN."""
    fit = predictor.inference.fit
    values = predictor(rows, observed)
    fitted = values if predictor.interval is None else values[:, 0]
    unknown = int(np.isnan(fitted).sum())
    if unknown and fit.sample.absorbed is not None:
        unknown -= warn_of_levels(fit, rows, observed)
    if predictor.interval == "prediction" and (weightless := int(np.sum(predictor.weights_of(rows) == 0))):
        warn(
            f"The prediction limits are infinite for {counted(weightless, 'row')} of weight zero, which stands for an "
            "infinite variance. Give positive weights with weights=."
        )
    if unknown:
        warn(
            f"Predictions are NaN for {counted(unknown, 'row')}: the fit has aliased columns, and the data had "
            "no such rows (an empty cell, or off a collinear relation). Simplify the model to predict there."
        )
    return values


def design_matrix(fit: Fit, newdata: object) -> pd.DataFrame:
    """The design's columns, aliased or not, for new data or for the fitted rows."""
    design, layout = fit.design, fit.design.coding.layout
    names = design.coding.names.tolist()

    def compute(rows: Rows, _: Observed) -> Floats:
        return layout.matrix(rows)[:, : len(names)]

    if newdata is None:
        return fit.sample.unprojected().tabulate(lambda batch: compute(batch.rows, batch.observed), names)
    return cast(pd.DataFrame, tabulate_new(fit, open_new(design, newdata), compute, names))

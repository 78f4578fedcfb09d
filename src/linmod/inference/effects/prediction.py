"""Predictions and their intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats
from linmod.data.opening import open_source
from linmod.data.source import Block, Source
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import titled
from linmod.errors import DataError, LinmodError, check_choice, counted, warn
from linmod.expression.bound import Expressions
from linmod.expression.functions.record import Logarithm
from linmod.expression.names import bind
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.formula.syntax import Chain
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.distributions import check_level, t_critical
from linmod.inference.inference import Inference
from linmod.linalg.rows import Rows
from linmod.sample.binding import is_array_option, option_node
from linmod.sample.row_filter import RowFilter
from linmod.sample.sample import labelled

_INTERVAL_COLUMNS = ["fit", "stderr", "lower", "upper"]


def response_logarithm(design: Design) -> Logarithm | None:
    """The response as log(y + added)/rate; None if it is a plain column."""
    env = design.env
    node = env.unwrapped(design.formula.response)
    if not node.children:
        return None
    function = env.builtin(node)
    if function is None or function.logarithm is None or len(node.children) > 1:
        message = f"Only log, log2, log10 and log1p can be undone, not {node.text}. Stay on the model's scale."
        raise LinmodError(node.span.annotate(message))
    inside, added = env.unwrapped(node.children[0]), function.logarithm.added
    if isinstance(inside, Chain) and inside.operators[0] in "+-":
        for sign, part in zip(("+", *inside.operators), inside.children):
            if not env.columns_in(part):
                constant = floats(design.expressions.evaluator(None).value(part))[0]
                added += constant if sign == "+" else -constant
    return Logarithm(function.logarithm.rate, added)


@dataclass(frozen=True)
class Predictor:
    """All that predicting needs, and no rows: it may travel to a cluster's workers."""

    inference: Inference
    interval: str | None
    level: float
    logarithm: Logarithm | None = None
    smearing: float = 1.0
    weight: float | None = None

    def __call__(self, rows: Rows, observed: Observed) -> Floats:
        with np.errstate(all="ignore"):
            return self._predict(rows, observed)

    def _predict(self, rows: Rows, observed: Observed) -> Floats:
        least_squares = self.inference.fit.least_squares
        values = least_squares.fitted(rows) + (0 if observed.offset is None else observed.offset)
        if least_squares.qr.aliased.size:
            values[~np.concatenate([self._estimable(block) for block in rows.blocks(least_squares.layout.width)])] = (
                np.nan
            )
        if self.interval is None:
            return self._undo(values, self.smearing)
        stderr, df = self._stderr(rows)
        if self.interval == "prediction":
            weights = self.weight or (1.0 if rows.weights is None else rows.weights)
            stderr = np.hypot(stderr, self.inference.scale / np.sqrt(weights))
        stderr[np.isnan(values)] = np.nan
        margin, smearing = t_critical(df, self.level) * stderr, self.smearing if self.interval == "confidence" else 1.0
        fitted = self._undo(values, self.smearing)
        if self.logarithm:
            stderr = stderr * self.logarithm.rate * (fitted + self.logarithm.added)
        return np.array(
            [fitted, stderr, self._undo(values - margin, smearing), self._undo(values + margin, smearing)]
        ).T

    def _stderr(self, rows: Rows) -> tuple[Floats, Any]:
        inference = self.inference
        least_squares = inference.fit.least_squares
        if inference.covariance.meat is None:
            return inference.scale * np.sqrt(least_squares.unscaled_variances(rows)), inference.covariance.df
        blocks = (least_squares.directions(block) for block in rows.blocks(least_squares.layout.width))
        stderr, df = zip(*((inference.stderr(block), inference.df(block)) for block in blocks))
        return np.concatenate(stderr), np.concatenate(df) if np.ndim(df[0]) else df[0]

    def _estimable(self, rows: Rows) -> Bools:
        least_squares = self.inference.fit.least_squares
        qr = least_squares.qr
        picked = np.zeros((qr.roles.width, len(qr.aliased)))
        picked[qr.aliased, np.arange(len(qr.aliased))] = 1
        return qr.is_estimable(least_squares.directions(rows), least_squares.layout.times(rows, picked, qr.shift))

    def _undo(self, values: Floats, smearing: float) -> Floats:
        if self.logarithm is None:
            return values
        return np.exp(self.logarithm.rate * values) * smearing - self.logarithm.added


def predict(inference: Inference, newdata: Any, interval: str | None, level: float, weights: Any, scale: str) -> Any:
    check_choice("interval", interval, (None, "confidence", "prediction"))
    check_choice("scale", scale, ("model", "response"))
    check_level(level)
    fit = inference.fit
    # Without an interval the covariance is not needed, and CR2's grows with the number of clusters.
    covariance = inference.covariance if interval else Covariance(Choice(), "classical", fit.df_resid)
    predictor = Predictor(Inference(fit.without_rows(), covariance), interval, level)
    if scale == "response" and (logarithm := response_logarithm(fit.design)):
        predictor = replace(predictor, logarithm=logarithm, smearing=_smearing(fit, logarithm))
    if weights is not None and interval != "prediction":
        raise LinmodError("weights= sets the variance of new observations, so it goes with interval='prediction'.")
    if isinstance(weights, int | float | np.number):
        if not 0 < weights < math.inf:
            raise DataError(f"weights={weights} is not a positive number. Give the new rows' weight.")
        predictor, weights = replace(predictor, weight=float(weights)), None
    columns = "fit" if interval is None else _INTERVAL_COLUMNS
    if newdata is not None:
        result = _predict_new(predictor, newdata, weights, columns)
    elif weights is None:
        result = fit.sample.tabulate(lambda batch: predictor(batch.rows, batch.observed), columns)
    else:
        raise LinmodError("Weights for each row need newdata. Pass the data again, or one number.")
    if not isinstance(result, pd.DataFrame):
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    undone = "On the original scale; fit is the mean, by Duan's smearing." if predictor.logarithm else ""
    return titled(result, f"Predictions, with {percent(level)} intervals for {subject}", undone, inference.note)


def _smearing(fit: Fit, logarithm: Logarithm) -> float:
    least_squares = fit.least_squares
    return (
        fit.sample.reduce_rows(lambda rows: np.exp(logarithm.rate * least_squares.residuals(rows)).sum(), add)
        / fit.nobs
    )


def _open_new(design: Design, newdata: Any) -> Source:
    return open_source(newdata, lambda: design.predictors, design.env.column_types, keeps_empty_rows=True)


def _predict_new(predictor: Predictor, newdata: Any, weights: Any, columns: str | list[str]) -> Any:
    fit = predictor.inference.fit
    source, weights_expression = _open_new(fit.design, newdata), None
    if predictor.interval == "prediction" and predictor.weight is None:
        weights_expression, source = _weights_for(fit.sample.row_filter, source, weights)

    def compute(rows: Rows, observed: Observed) -> Floats:
        values = predictor(rows, observed)
        if unknown := int(np.isnan(values if values.ndim == 1 else values[:, 0]).sum()):
            warn(
                f"Predictions are NaN for {counted(unknown, 'row')}: the fit has aliased columns, and the data had "
                "no such rows (an empty cell, or off a collinear relation). Simplify the model to predict there."
            )
        return values

    return _tabulate_new(fit, source, compute, columns, weights_expression)


class _NewWeights(NamedTuple):
    expression: Expressions | None
    source: Source
    """The new data, with the weights attached if they were an array."""


def _weights_for(row_filter: RowFilter, source: Source, weights: object) -> _NewWeights:
    """The new rows' weights: those given, or else the fit's own expression."""
    fitted = row_filter.weights_expression
    if weights is None:
        if absent := [name for name in fitted.env.columns_in(*fitted.roots) if name not in source.names]:
            cause = "were an array" if is_array_option(row_filter.weights) else f"need the column {absent[0]!r}"
            raise DataError(
                f"A prediction interval needs each new row's weight, and the fit's weights {cause}. Pass weights=."
            )
        return _NewWeights(fitted if fitted.roots else None, source)
    node, source = option_node("weights", weights, source)
    assert node is not None
    named = bind([node], source, fitted.env.as_given()).env
    constants, functions = {**named.constants, **fitted.env.constants}, {**named.functions, **fitted.env.functions}
    given = replace(fitted, roots=(node,), env=replace(fitted.env, constants=constants, functions=functions))
    if not given.has_learned_all:
        raise LinmodError("Weights for new rows cannot learn from them, as mean() would. Write the number itself.")
    return _NewWeights(given, source)


def _tabulate_new(
    fit: Fit,
    source: Source,
    compute: Callable[[Rows, Observed], Floats],
    columns: str | list[str],
    weights: Expressions | None = None,
) -> Any:
    """One row out for each row of new data, and NaN where it is incomplete."""
    design, needed = fit.design, list(fit.design.predictors)
    if weights is not None:
        weights.check_applies_to_other_values(*weights.roots)
        needed += weights.env.columns_in(*weights.roots)
    design.expressions.check_applies_to_other_values(*design.right_side)
    plan = fit.sample.plan._replace(columns=tuple(dict.fromkeys(needed)))
    plan.check_columns(source)
    shape = () if isinstance(columns, str) else (len(columns),)

    def table(block: Block) -> Any:
        observed, lookback = design.observe_new(block, weights), plan.lookback
        if block.is_whole and 0 < len(block) <= lookback:
            warn(f"Lags are taken within the new data, so it must start with the {counted(lookback, 'row')} before.")
        values = compute(design.rows(observed), observed) if observed.size else np.zeros((0, *shape))
        return labelled(observed.among_all_rows(values)[block.lead_in :], block.index[block.lead_in :], columns)

    return source.tabulate(table, plan, lambda: labelled(None, None, columns))


def design_matrix(fit: Fit, newdata: Any) -> Any:
    design, layout = fit.design, fit.sample.layout
    names = design.coding.names.tolist()

    def compute(rows: Rows, _: Observed) -> Floats:
        return layout.matrix(rows)[:, : len(names)]

    if newdata is None:
        return fit.sample.tabulate(lambda batch: compute(batch.rows, batch.observed), names)
    return _tabulate_new(fit, _open_new(design, newdata), compute, names)

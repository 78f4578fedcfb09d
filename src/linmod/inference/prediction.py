"""Predictions and their intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.opening import open_source
from linmod.data.source import Block, Source
from linmod.design.design import Design
from linmod.design.learning import is_array_option, learners, option_node, with_names_of
from linmod.design.recipe import Observed
from linmod.display.numbers import percent
from linmod.display.table import titled
from linmod.errors import DataError, LinmodError, check_choice, counted, warn
from linmod.expression.functions.record import Logarithm
from linmod.expression.names import bind
from linmod.expression.values import floats
from linmod.fit import Fit, labelled, linear_predictor, residuals
from linmod.formula.syntax import Chain, Node
from linmod.inference.distributions import check_level, t_critical
from linmod.inference.inference import Inference
from linmod.inference.rowwise import directions
from linmod.linalg.rows import Rows

_INTERVAL_COLUMNS = ["fit", "stderr", "lower", "upper"]


def response_logarithm(design: Design) -> Logarithm | None:
    """The response as log(y + added)/rate; None if it is a plain column."""
    env = design.recipe.env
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
                constant = floats(design.recipe.evaluator(None).value(part))[0]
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
        fit = self.inference.fit
        layout, solution = fit.sample.layout, fit.solution
        values = linear_predictor(layout, solution, rows) + (0 if observed.offset is None else observed.offset)
        if solution.aliased.size:
            values[~np.concatenate([self._estimable(block) for block in rows.blocks(layout.width)])] = np.nan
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
        layout, solution = inference.fit.sample.layout, inference.fit.solution
        if inference.covariance.meat is None:
            squares = layout.squared_lengths(rows, solution.to_directions, solution.shift, solution.condition)
            return inference.scale * np.sqrt(squares), inference.covariance.df
        blocks = (directions(layout, solution, block) for block in rows.blocks(layout.width))
        stderr, df = zip(*((inference.stderr(block), inference.df(block)) for block in blocks))
        return np.concatenate(stderr), np.concatenate(df) if np.ndim(df[0]) else df[0]

    def _estimable(self, rows: Rows) -> Any:
        layout, solution = self.inference.fit.sample.layout, self.inference.fit.solution
        picked = np.zeros((layout.width, len(solution.aliased)))
        picked[solution.aliased, np.arange(len(solution.aliased))] = 1
        return solution.is_estimable(directions(layout, solution, rows), layout.times(rows, picked, solution.shift))

    def _undo(self, values: Floats, smearing: float) -> Floats:
        if self.logarithm is None:
            return values
        return np.exp(self.logarithm.rate * values) * smearing - self.logarithm.added


def predict(inference: Inference, newdata: Any, interval: str | None, level: float, weights: Any, scale: str) -> Any:
    check_choice("interval", interval, (None, "confidence", "prediction"))
    check_choice("scale", scale, ("model", "response"))
    check_level(level)
    fit = inference.fit
    predictor = Predictor(replace(inference, fit=fit.without_rows()), interval, level)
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
    layout, solution = fit.sample.layout, fit.solution
    return (
        fit.sample.reduce_rows(lambda rows: np.exp(logarithm.rate * residuals(layout, solution, rows)).sum(), add)
        / fit.nobs
    )


def _open_new(design: Design, newdata: Any) -> Source:
    return open_source(newdata, lambda: design.predictors, design.recipe.env.column_types, keeps_empty_rows=True)


def _predict_new(predictor: Predictor, newdata: Any, weights: Any, columns: str | list[str]) -> Any:
    design = predictor.inference.fit.design
    source, node = _open_new(design, newdata), None
    if predictor.interval == "prediction" and predictor.weight is None:
        design, source, node = _weights_for(design, source, weights)

    def compute(rows: Rows, observed: Observed) -> Floats:
        values = predictor(rows, observed)
        if unknown := int(np.isnan(values if values.ndim == 1 else values[:, 0]).sum()):
            warn(
                f"Predictions are NaN for {counted(unknown, 'row')}: the fit has aliased columns, and the data had "
                "no such rows (an empty cell, or off a collinear relation). Simplify the model to predict there."
            )
        return values

    return tabulate_new(design, source, compute, columns, node)


def _weights_for(design: Design, source: Source, weights: Any) -> tuple[Design, Source, Node | None]:
    recipe = design.recipe
    if weights is None:
        absent = (
            []
            if recipe.weights is None
            else [c for c in recipe.env.columns_in(recipe.weights) if c not in source.names]
        )
        if absent:
            cause = "were an array" if is_array_option(recipe.weights) else f"need the column {absent[0]!r}"
            raise DataError(
                f"A prediction interval needs each new row's weight, and the fit's weights {cause}. Pass weights=."
            )
        return design, source, recipe.weights
    node, source = option_node("weights", weights, source)
    assert node is not None
    extended = with_names_of(replace(recipe, weights=node), bind([node], source, recipe.env.as_given()).env)
    if any(call.key not in recipe.learned["weights"] for call in learners(extended, "weights")):
        raise LinmodError("Weights for new rows cannot learn from them, as mean() would. Write the number itself.")
    return replace(design, recipe=extended), source, node


def tabulate_new(design: Design, source: Source, compute: Callable[[Rows, Observed], Floats], columns: str | list[str],
                 weights: Node | None = None) -> Any:  # fmt: skip
    """One row out for each row of new data, and NaN where it is incomplete."""
    needed = design.predictors + ([] if weights is None else design.recipe.env.columns_in(weights))
    design.recipe.check_applies_to_other_values(*([] if weights is None else [weights]))
    shape = () if isinstance(columns, str) else (len(columns),)

    def table(block: Block) -> Any:
        observed, lookback = design.observe_new(block, weights), design.recipe.needs.lookback
        if block.is_whole and 0 < len(block) <= lookback:
            warn(f"Lags are taken within the new data, so it must start with the {counted(lookback, 'row')} before.")
        values = compute(design.rows(observed), observed) if observed.size else np.zeros((0, *shape))
        return labelled(observed.spread(values)[block.lead_in :], block.index[block.lead_in :], columns)

    return source.tabulate(table, design.needs_of_new(source, needed), lambda: labelled(None, None, columns))


def design_matrix(fit: Fit, newdata: Any) -> Any:
    design, layout = fit.design, fit.sample.layout
    names = design.coding.names.tolist()

    def compute(rows: Rows, _: Observed) -> Floats:
        return layout.matrix(rows)[:, : len(names)]

    if newdata is None:
        return fit.sample.tabulate(lambda batch: compute(batch.rows, batch.observed), names)
    return tabulate_new(design, _open_new(design, newdata), compute, names)

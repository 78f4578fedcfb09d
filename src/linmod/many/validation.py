"""Cross-validation. Each fold is reduced to a triangle, and the others' triangles together give its training fit."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.opening import open_source
from linmod.data.source import AbsentSource
from linmod.display.table import Table, titled
from linmod.errors import DataError, LinmodError, counted, warn
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.fit.result import CONSTANT_RESPONSE, Fit
from linmod.inference.effects.new_data import tabulate_new
from linmod.inference.effects.prediction import Predictor
from linmod.linalg.absorbing.variances import DenseInverse
from linmod.linalg.factorisation import factorise
from linmod.linalg.layout import Layout
from linmod.linalg.least_squares import LEVERAGE_ONE, LeastSquares
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows
from linmod.linalg.solution import solve
from linmod.linalg.triangle import Triangle, norms
from linmod.many.folds import FoldRows, Folds, cluster_folds, named_folds, random_folds
from linmod.sample.batch import Batch
from linmod.sample.projection import varying_columns
from linmod.threads import in_parallel, without_blas_threads

MOST_FOLDS = 10_000
_MOST_VALUES = 2**26
"""Each fold has a few matrices of the number of columns squared."""
_ONE_FOLD = "All the fitted rows are in one fold. Name a column with several values."


def press(fit: Fit) -> float:
    """Σ w·(r/(1 − h))², which is the sum of the squared errors from leaving out each observation in turn."""
    fit.check_one_stratum("PRESS")
    effects = None
    if fit.sample.absorbed is not None:
        effects = fit.sample.absorbed.inverse_for("PRESS")
    total: float = fit.sample.reduce(partial(_squared_errors, fit.least_squares, effects), add)
    if math.isnan(total):
        warn("PRESS is NaN: a row has leverage 1, so the other rows cannot predict it. cross_validate() leaves it out.")
    return total


def _squared_errors(least_squares: LeastSquares, effects: DenseInverse | None, batch: Batch) -> float:
    rows = batch.rows
    complement = 1 - least_squares.leverage(rows, None if effects is None else effects.variances(batch.effect_codes))
    errors = rows.weigh(least_squares.residuals(rows)) / np.where(complement < LEVERAGE_ONE, np.nan, complement)
    return float(np.square(errors).sum())


class _Errors(NamedTuple):
    """Of the held-out rows that could be predicted."""

    rows: int = 0
    weight: float = 0.0
    absolute_total: float = 0.0
    norm: float = 0.0

    @classmethod
    def of(cls, errors: Floats, weights: Floats | None) -> "_Errors":
        """An error is NaN where the row cannot be predicted."""
        if (is_unknown := np.isnan(errors)).any():
            errors = errors[~is_unknown]
            weights = None if weights is None else weights[~is_unknown]
        if weights is None:
            return cls(len(errors), len(errors), float(np.abs(errors).sum()), norms(errors[:, None]).item())
        norm = norms((errors * np.sqrt(weights))[:, None]).item()
        return cls(len(errors), float(weights.sum()), float((np.abs(errors) * weights).sum()), norm)

    def merge(self, other: "_Errors") -> "_Errors":
        norm = math.hypot(self.norm, other.norm)
        return _Errors(
            self.rows + other.rows, self.weight + other.weight, self.absolute_total + other.absolute_total, norm
        )


def cross_validate(model: Estimate, folds: Any, seed: int) -> Table:
    fit = model.inference.fit
    fit.check_one_stratum("Cross-validation")
    if isinstance(fit.sample.source, AbsentSource):
        fit.sample.source.refuse()
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise LinmodError(f"seed={seed!r} is not a whole number from 0. Give one, such as 1.")
    notes = []
    is_random, has_clusters = isinstance(folds, int | float | np.number), bool(fit.sample.side_columns.clusters)
    if not is_random:
        dealt = named_folds(fit, folds, model.options.env)
    elif not folds >= 2 or float(folds) % 1:
        raise LinmodError(f"folds={folds!r} is not a whole number from 2. Give one, or the name of a column.")
    elif has_clusters:
        dealt = cluster_folds(fit, int(folds), int(seed))
    else:
        dealt = random_folds(fit, int(folds), int(seed))
    errors = _errors(fit, dealt)
    if is_random and has_clusters and 2 * errors.rows < fit.sample.nobs:
        notes.append("The clusters are split, since most have effects of their own that other clusters cannot give.")
        dealt = random_folds(fit, int(folds), int(seed))
        errors = _errors(fit, dealt)
    return _table(fit, errors, is_random, [f"{dealt.description}.", *notes])


def _table(fit: Fit, errors: _Errors, is_random: bool, about_folds: list[str]) -> Table:
    notes = list(about_folds)
    if not errors.rows:
        raise DataError(
            "No fold can be predicted from the others, as when each has levels of its own. Use other folds, "
            "or fewer terms."
        )
    if unpredicted := fit.sample.nobs - errors.rows:
        notes.append(f"Left out {counted(unpredicted, 'row')} that the other folds cannot predict, as at a rare level.")
    if fit.sample.row_filter.weights is not None:
        notes.append("The errors are weighted as in the fit.")
    if fit.sample.time_description and is_random:
        notes.append("Random folds take no account of time, so this is not the error of a forecast.")
    rmse = errors.norm / math.sqrt(errors.weight)
    if deviation := _response_deviation(fit):
        r_squared = 1 - (rmse / deviation) ** 2
    else:
        r_squared = math.nan
        notes.append("r_squared is blank, since the response is constant.")
    columns = {"rmse": [rmse], "mae": [errors.absolute_total / errors.weight], "r_squared": [r_squared]}
    return titled(columns, f"Cross-validation of {fit.design.formula.response.text}", *notes)


def _response_deviation(fit: Fit) -> float:
    """The root mean square of the response about its mean; zero if that is no more than rounding error.

    It is centred even for a model through the origin, whose own R² is not, so that all models meet one benchmark.
    """
    if fit.is_constant:
        return 0.0
    if fit.spans_constant:
        return math.hypot(fit.model_norm, fit.solution.residual_norm) / math.sqrt(fit.total_weight)
    moments, response = fit.column_moments(), fit.solution.column
    deviation = float(moments.deviations[response]) * math.sqrt((fit.nobs - 1) / fit.nobs)
    return deviation if deviation > CONSTANT_RESPONSE * abs(moments.means[response]) else 0.0


def _errors(fit: Fit, folds: Folds) -> _Errors:
    most = min(MOST_FOLDS, _MOST_VALUES // fit.qr.roles.width**2)
    if folds.count > max(most, 2):
        raise LinmodError(
            f"There are {folds.count:,} folds, and the limit for this model is {most:,}. Use fewer; cluster= keeps "
            "groups together in them, and press leaves out one row at a time."
        )
    if fit.sample.absorbed is not None:
        return _by_refitting(fit, folds.all_rows())
    layout, over_folds = fit.sample.layout, folds.passes()
    triangles = over_folds(partial(_triangles, layout), _merge_triangles)
    if len(triangles) < 2:
        raise DataError(_ONE_FOLD)
    trained = {}
    for fold, triangle in zip(triangles, _of_all_others(list(triangles.values()))):
        qr = factorise(triangle, fit.qr.roles, aliased=fit.qr.aliased, rounding=fit.qr.rounding)
        trained[fold] = LeastSquares(layout, solve(qr), math.nan)
    return over_folds(partial(_held_out_errors, trained, fit.qr.rank), _Errors.merge)


def _triangles(layout: Layout, by_fold: dict[int, Rows]) -> dict[int, Triangle]:
    work = sum(map(len, by_fold.values()))
    with without_blas_threads(work):
        return dict(zip(by_fold, in_parallel(partial(reduce_rows, layout), list(by_fold.values()), work)))


def _merge_triangles(first: dict[int, Triangle], second: dict[int, Triangle]) -> dict[int, Triangle]:
    return first | {fold: first[fold].merge(own) if fold in first else own for fold, own in second.items()}


def _of_all_others(triangles: list[Triangle]) -> Iterator[Triangle]:
    """For each triangle, the merger of those before it and those after it. That takes three merges for each."""
    before = list(accumulate(triangles[:-1], Triangle.merge))
    after = list(accumulate(triangles[:0:-1], Triangle.merge))[::-1]
    yield after[0]
    yield from map(Triangle.merge, before[:-1], after[1:])
    yield before[-1]


def _held_out_errors(trained: dict[int, LeastSquares], rank: int, by_fold: dict[int, Rows]) -> _Errors:
    def errors_of(fold: int) -> _Errors:
        rows, least_squares = by_fold[fold], trained[fold]
        errors = least_squares.residuals(rows)
        if least_squares.qr.rank < rank:
            errors[~least_squares.is_estimable(rows)] = np.nan
        return _Errors.of(errors, rows.weights)

    total = _Errors()
    for own in in_parallel(errors_of, list(by_fold), sum(map(len, by_fold.values()))):
        total = total.merge(own)
    return total


def _by_refitting(fit: Fit, dealt: FoldRows) -> _Errors:
    """Absorbed effects differ with each set of rows, so no triangle serves two fits. The columns are fitted again."""
    folds = np.flatnonzero(np.bincount(dealt.folds))
    if len(folds) < 2:
        raise DataError(_ONE_FOLD)
    *columns, response = varying_columns(fit.design.coding.layout, dealt.rows)
    slopes = {f"x{column}": columns[column] for column in fit.qr.kept.tolist()}
    effects = {f"term{term}": codes for term, codes in enumerate(dealt.effect_codes)}
    frame = pd.DataFrame({"y": response, **slopes, **effects})
    formula = f"y ~ {' + '.join(slopes) or '1'} | {' + '.join(effects)}"
    weights, total = dealt.rows.weights, _Errors()
    weight_type = "frequency" if fit.sample.row_filter.has_frequencies else "precision"
    options = Options(
        weights, subset=None, missing="drop", vcov=None, cluster=None, lags=None, env={}, weight_type=weight_type
    )
    for fold in folds:
        is_held_out = dealt.folds == fold
        try:
            trained = estimate(formula, frame, options._replace(subset=~is_held_out), infer=False).inference
        except DataError:
            continue  # the other folds have no rows but singletons, and so predict nothing
        new, side = open_source(frame[is_held_out], list), trained.fit.sample.side_columns.for_new_rows()
        predicted = tabulate_new(trained.fit, new, Predictor(trained, None, 0.95), "fit", side=side).to_numpy()
        held_out_weights = None if weights is None else weights[is_held_out]
        total = total.merge(_Errors.of(response[is_held_out] - predicted, held_out_weights))
    return total

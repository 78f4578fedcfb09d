"""Tests of functional form and of stability. Those that add columns use the model's own covariance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arguments import Data
from linmod.arrays import Bools, Floats, Ints
from linmod.data.opening import open_source
from linmod.data.source import AbsentSource
from linmod.diagnostics.auxiliary import (
    NotApplicableError,
    augmented,
    centred_columns,
    f_test,
    full_fitted,
    refuse_sampling_weights,
    solve_augmented,
    testable,
)
from linmod.errors import DataError, LinmodError
from linmod.expression.bound import Expressions
from linmod.expression.values import is_logical, is_missing, truth
from linmod.fit.extending import extend_fit
from linmod.fit.result import Fit
from linmod.formula.terms import parse_formula
from linmod.inference.covariances.choice import estimate_covariance
from linmod.inference.inference import FittedModel, Inference, Wald
from linmod.inference.result import TestResult
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.rows import Rows
from linmod.sample.batch import Batch
from linmod.sample.binding import RowOptions, bind_recipe, is_array_option
from linmod.sample.learning import learn
from linmod.sample.row_filter import RowFilter
from linmod.sample.sample import Sample
from linmod.sample.time.matching import match_rows

_MAX_DEGREE = 10
"""Higher powers of the fitted values are so nearly collinear that they add little but rounding error."""


def reset(model: FittedModel, degree: int = 3) -> TestResult:
    """Ramsey's RESET: the F test of adding the fitted values' powers from 2 to `degree`.

    The fitted values include any absorbed effects.
    """
    inference = testable(model)
    if not isinstance(degree, int) or not 2 <= degree <= _MAX_DEGREE:
        raise LinmodError(f"degree must be a whole number from 2 to {_MAX_DEGREE}.")
    fit = inference.fit
    least_squares = fit.least_squares
    # Centring leaves the test as it is where the model spans a constant, and keeps the powers from being collinear.
    centre = fit.column_moments().means[fit.solution.column] if fit.spans_constant else 0.0
    scale = fit.model_norm or 1.0

    def make_rows(batch: Batch) -> Rows:
        fitted = full_fitted(least_squares, batch, centre) / scale
        powers = [fitted * fitted]
        while len(powers) < degree - 1:
            powers.append(powers[-1] * fitted)
        return batch.rows.with_inputs(powers)

    wald = _test_added(inference, augmented(fit, degree - 1, make_rows))
    if not wald.df:
        raise NotApplicableError("RESET has nothing to test: the model already fits any function of its fitted values.")
    return inference.f_test("RESET test", "powers of the fitted values add nothing", wald)


class _Regimes(NamedTuple):
    """How Chow's test divides the rows."""

    sample: Sample
    """The fitted rows, with any further columns that the division reads."""
    is_second: Callable[[Batch], Bools]
    """Which of a batch's rows are in the second regime."""


def chow(model: FittedModel, split: str | int) -> TestResult:
    """Chow's test that two regimes share their coefficients: an F test, under the model's covariance.

    split: a condition such as "year >= 1990", or the data's row position, from 0, where the second regime starts.

    Absorbed effects are common to both regimes and are not tested. Nor is a shift in level between the regimes, which
    is allowed for so that the test does not depend on where a column has its zero.
    """
    inference = testable(model)
    fit = inference.fit
    if isinstance(fit.sample.source, AbsentSource):
        fit.sample.source.refuse()
    if isinstance(split, str):
        sample, is_second = _split_by_condition(fit, split, model._options.for_rows())
    else:
        sample, is_second = _split_by_position(fit, split)

    fit = replace(fit, sample=sample)
    absorbed = sample.absorbed
    if absorbed is None:
        make_rows = partial(_with_second_regime, fit.least_squares, is_second)
        wald = _test_added(inference, augmented(fit, fit.qr.rank, make_rows))
    else:
        # The effects may explain a column, such as a person's schooling, and yet not a change in its coefficient.
        explained = [column for column, terms in zip(fit.qr.aliased, absorbed.explained_by) if terms]
        columns = np.array([*fit.qr.kept, *explained], int)
        if not len(columns):
            raise NotApplicableError("The Chow test compares coefficients, and this model has none. Add a term.")
        make_rows = partial(_with_shift_and_second_regime, columns, absorbed.spread.means, is_second)
        wald = _test_added(inference, augmented(fit, 1 + len(columns), make_rows), untested=1)
    if not wald.df:
        raise NotApplicableError(
            f"split={split!r} leaves a regime empty, or the model already separates them. "
            "Give a condition such as 'year >= 1990'; a number is a row's position."
        )
    where = f"where {split} and elsewhere" if isinstance(split, str) else f"before row {split} and from it on"
    result = inference.f_test("Chow test", f"the coefficients are the same {where}", wald)
    if absorbed is None:
        return result
    method = "The absorbed effects are common to both regimes, up to a shift in level; only coefficients are tested."
    return replace(result, method=f"{method} {result.method}".rstrip())


def _with_second_regime(least_squares: LeastSquares, is_second: Callable[[Batch], Bools], batch: Batch) -> Rows:
    """The rows, with a copy of the design's columns that is zero in the first regime."""
    return batch.rows.with_inputs(least_squares.kept_columns(batch.rows) * is_second(batch))


def _with_shift_and_second_regime(
    columns: Ints, means: Floats, is_second: Callable[[Batch], Bools], batch: Batch
) -> Rows:
    """The same for absorbed effects. The copy is of the columns as they are read, and follows the regime's dummy."""
    second = is_second(batch).astype(float)
    return batch.rows.with_inputs([second, *(centred_columns(batch, means)[columns] * second)])


def _split_by_position(fit: Fit, position: int) -> _Regimes:
    if not isinstance(position, int | np.integer) or not fit.sample.source.has_positions:
        raise LinmodError(
            "split must be a condition such as 'year >= 1990'; a row position needs data in memory or files."
        )

    def is_second(batch: Batch) -> Bools:
        block = batch.observed.block
        return batch.observed.used(block.start + np.arange(len(block)) >= position)

    return _Regimes(fit.sample, is_second)


def _split_by_condition(fit: Fit, text: str, fitted: RowOptions) -> _Regimes:
    # The condition is bound as the subset of a model with no terms, so that it may use all that a subset can.
    response_only = parse_formula(f"{fit.design.formula.response.text} ~ 1")
    options = RowOptions(subset=text, env=fitted.env, panel=fitted.panel, time=fitted.time)
    recipe, source = bind_recipe(response_only, fit.sample.source.unmatched, options)
    sample = replace(fit.sample, source=fit.sample.source.matched_like(source)).reading(recipe.plan.columns)
    condition = recipe.row_filter.subset_expression
    sample = sample.reaching(condition.reach(*condition.roots), recipe.timing)
    return _Regimes(sample, partial(_meets_condition, learn(recipe, sample.source).row_filter.subset_expression))


def _meets_condition(expression: Expressions, batch: Batch) -> Bools:
    (condition,) = expression.roots
    value = expression.evaluator(batch.observed.block).value(condition)
    if not is_logical(value) or batch.observed.used(is_missing(value)).any():
        message = "split must be true or false for every fitted row, as 'year >= 1990' or 'female == 1' is."
        raise DataError(condition.span.annotate(message))
    return batch.observed.used(truth(value) > 0)


def _test_added(inference: Inference, sample: Sample, untested: int = 0) -> Wald:
    """The Wald test that the columns which an `augmented` sample adds, after the first `untested`, have no effect."""
    sample, solution = solve_augmented(inference.fit, sample)
    larger = replace(inference.fit, sample=sample, solution=solution)
    tested = Inference(larger, estimate_covariance(larger, inference.covariance.choice))
    is_added = solution.qr.kept >= inference.fit.qr.roles.design_width + untested
    return tested.wald(np.eye(solution.qr.rank)[:, is_added])


def forecast_test(model: FittedModel, newdata: Data) -> TestResult:
    """Chow's predictive F test that new rows follow the fitted model. It needs the classical covariance.

    newdata: the new rows, with their responses. The fit's `subset` does not apply to them.
    """
    inference = testable(model)
    fit = inference.fit
    refuse_sampling_weights(fit, "Chow forecast test")
    if fit.sample.absorbed is not None:
        raise NotApplicableError(
            "The Chow forecast test adds the new rows to the fit, which absorbed effects do not allow. "
            "Fit all the rows and use chow, or fit the effects as factors."
        )
    if inference.covariance.meat is not None:
        raise LinmodError("The forecast test assumes one error variance. Apply it to model.update(vcov='classical').")
    if is_array_option(fit.sample.row_filter.weights):
        raise LinmodError("The new rows need weights, and the fit's were an array. Fit with weights= naming a column.")
    sample = _without_subset(fit)
    source = open_source(newdata, lambda: sample.plan.columns, fit.design.env.column_types)
    timing, reach = fit.sample.timing, sample.recipe.reach
    if timing is not None and reach.periods:
        sample.plan.check_columns(source)
        source = match_rows(source, timing.for_new(source), reach, sample.plan).source
    joined = extend_fit(replace(fit, sample=sample), source, "drop")
    df = joined.df_resid - fit.df_resid
    if df < 1:
        raise DataError("The new data has no complete row that the model can forecast. Check its missing values.")
    statistic = max(0.0, (joined.solution.residual_norm / fit.sigma) ** 2 - fit.df_resid) / df
    return f_test("Chow forecast test", "the new rows follow the fitted model", statistic, df, fit.df_resid)


def _without_subset(fit: Fit) -> Sample:
    """The subset chose the rows to fit, often by date, so it must not be applied to the rows to forecast."""
    env = fit.design.env
    weights = fit.sample.row_filter.weights_expression
    nothing = Expressions((), env)
    columns = tuple(env.columns_in(*fit.design.right_side, fit.design.formula.response, *weights.roots))
    plan = fit.sample.plan._replace(columns=columns)
    return replace(
        fit.sample,
        row_filter=RowFilter(nothing, weights, nothing, fit.sample.row_filter.weight_type),
        plan=plan,
        timing=None,
    )

"""Tests of functional form and of stability. Those that add columns use the model's own covariance."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.data.opening import open_source
from linmod.diagnostics.auxiliary import NotApplicableError, augmented, solve_augmented, testable
from linmod.errors import DataError, LinmodError
from linmod.expression.bound import Expressions
from linmod.expression.values import is_logical, is_missing
from linmod.fit.extending import extend_fit
from linmod.fit.result import Fit
from linmod.formula.terms import parse_formula
from linmod.inference.covariances.choice import estimate_covariance
from linmod.inference.distributions import f_distribution
from linmod.inference.inference import Fitted, Inference, Wald
from linmod.inference.result import TestResult
from linmod.linalg.rows import Rows
from linmod.sample.binding import RowOptions, bind_recipe, is_array_option
from linmod.sample.learning import learn
from linmod.sample.row_filter import RowFilter
from linmod.sample.sample import Batch, Sample


def reset(model: Fitted, degree: int = 3) -> TestResult:
    """Ramsey's RESET: the F test of adding the fitted values' powers from 2 to `degree`."""
    inference = testable(model)
    if not isinstance(degree, int) or not 2 <= degree <= 10:
        raise LinmodError("degree must be a whole number from 2 to 10.")
    fit = inference.fit
    least_squares = fit.least_squares
    # Centring leaves the test as it is where the model spans a constant, and keeps the powers from being collinear.
    centre = fit.column_moments()[0][fit.solution.column] if fit.qr.spans_constant else 0.0
    scale = fit.model_norm or 1.0

    def make_rows(batch: Batch) -> Rows:
        rows = batch.rows
        fitted = (least_squares.fitted(rows) - centre) / scale
        powers = [fitted * fitted]
        while len(powers) < degree - 1:
            powers.append(powers[-1] * fitted)
        return rows.with_inputs(powers)

    wald = _test_added(inference, augmented(fit, degree - 1, make_rows))
    if not wald.df:
        raise NotApplicableError("RESET has nothing to test: the model already fits any function of its fitted values.")
    return inference.f_test("RESET test", "powers of the fitted values add nothing", wald)


def chow(model: Fitted, split: str | int) -> TestResult:
    """Chow's test that two regimes share their coefficients.

    `split` is a condition such as "year >= 1990", or the data's row position, from 0, where the second regime starts.
    """
    inference = testable(model)
    fit = inference.fit
    least_squares = fit.least_squares
    sample, regime = _regime(fit, split, model._options.env)

    def make_rows(batch: Batch) -> Rows:
        columns = least_squares.kept_columns(batch.rows) * regime(batch)
        return batch.rows.with_inputs(columns)

    wald = _test_added(inference, augmented(replace(fit, sample=sample), fit.qr.rank, make_rows))
    if not wald.df:
        raise NotApplicableError(
            f"split={split!r} leaves a regime empty, or the model already separates them. "
            "Give a condition such as 'year >= 1990'; a number is a row's position."
        )
    where = f"where {split} and elsewhere" if isinstance(split, str) else f"before row {split} and from it on"
    return inference.f_test("Chow test", f"the coefficients are the same {where}", wald)


def _regime(fit: Fit, split: str | int, env: Mapping[str, Any]) -> tuple[Sample, Callable[[Batch], Floats]]:
    source = fit.sample.source
    if isinstance(split, int | np.integer) and source.has_positions:
        return fit.sample, lambda b: b.observed.used(b.observed.block.start + np.arange(len(b.observed.block)) >= split)
    if not isinstance(split, str):
        raise LinmodError(
            "split must be a condition such as 'year >= 1990'; a row position needs data in memory or files."
        )
    response_only = parse_formula(f"{fit.design.formula.response.text} ~ 1")
    recipe, source = bind_recipe(response_only, source, RowOptions(subset=split, env=env))
    row_filter = learn(recipe, source).row_filter
    condition = row_filter.subset
    assert condition is not None

    def regime(batch: Batch) -> Any:
        block = batch.observed.block
        value = row_filter.subset_expression.evaluator(block).value(condition)
        if not is_logical(value) or batch.observed.used(is_missing(value)).any():
            message = "split must be true or false for every fitted row, as 'year >= 1990' or 'female == 1' is."
            raise DataError(condition.span.annotate(message))
        return batch.observed.used(row_filter.selected(block))

    return replace(fit.sample, source=source).reading(recipe.plan.columns, recipe.plan.lookback), regime


def _test_added(inference: Inference, sample: Sample) -> Wald:
    count = inference.fit.qr.roles.design_width
    solution = solve_augmented(inference.fit.qr, sample.triangle())
    larger = replace(inference.fit, sample=sample, solution=solution)
    tested = Inference(larger, estimate_covariance(larger, inference.covariance.choice))
    return tested.wald(np.eye(solution.qr.rank)[:, solution.qr.kept >= count])


def forecast_test(model: Fitted, newdata: Any) -> TestResult:
    """Chow's predictive test that new rows, with their responses, follow the fitted model. `subset` does not apply."""
    inference = testable(model)
    fit = inference.fit
    if inference.covariance.meat is not None:
        raise LinmodError("The forecast test assumes one error variance. Apply it to model.update(vcov='classical').")
    # The subset chose the rows to fit, often by date, and does not apply to the rows to forecast.
    sample, env = fit.sample, fit.design.env
    if is_array_option(sample.row_filter.weights):
        raise LinmodError("The new rows need weights, and the fit's were an array. Fit with weights= naming a column.")
    weights, nothing = sample.row_filter.weights_expression, Expressions((), env)
    columns = tuple(env.columns_in(*fit.design.right_side, fit.design.formula.response, *weights.roots))
    every_row = replace(
        sample, row_filter=RowFilter(nothing, weights, nothing), plan=sample.plan._replace(columns=columns)
    )
    source = open_source(newdata, lambda: columns, env.column_types)
    joined = extend_fit(replace(fit, sample=every_row), source, "drop")
    df = joined.df_resid - fit.df_resid
    if df < 1:
        raise DataError("The new data has no complete row that the model can forecast. Check its missing values.")
    statistic = max(0.0, (joined.solution.residual_norm / fit.sigma) ** 2 - fit.df_resid) / df
    p_value = float(special.fdtrc(df, fit.df_resid, statistic))
    null = "the new rows follow the fitted model"
    return TestResult("Chow forecast test", null, statistic, p_value, f_distribution(df, fit.df_resid))

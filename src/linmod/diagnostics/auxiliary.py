"""Auxiliary regressions: the model's own columns with others added, or with another response."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.design.products import check_width
from linmod.errors import LinmodError
from linmod.fit.absorbing import absorb_auxiliary
from linmod.fit.result import Fit
from linmod.inference.distributions import chi_squared, f_distribution
from linmod.inference.inference import FittedModel, Inference, inference_of
from linmod.inference.result import TestResult
from linmod.linalg.factorisation import factorise
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.rows import Rows, block_height
from linmod.linalg.solution import Solution, solve
from linmod.sample.batch import Auxiliary, Batch
from linmod.sample.projection import varying_columns
from linmod.sample.sample import Sample

_BLOCKS_PER_BATCH = 16
"""A batch's added columns are made all at once, so its height is bounded by this many cache-sized blocks."""


class NotApplicableError(LinmodError):
    """The test has no meaning for this model."""


def testable(model: FittedModel) -> Inference:
    """The model's inference, provided that it has residuals to examine."""
    inference = inference_of(model)
    fit = inference.fit
    fit.check_one_stratum("A check of the residuals", NotApplicableError)
    if not fit.is_testable or fit.is_perfect:
        raise NotApplicableError("The model fits perfectly, so there are no residuals to examine. Use more rows.")
    return inference


def has_sampling_weights(fit: Fit) -> bool:
    row_filter = fit.sample.row_filter
    return row_filter.weights is not None and row_filter.weight_type == "sampling"


def refuse_sampling_weights(fit: Fit, name: str) -> None:
    """For a test whose distribution holds only if √w times the errors have one variance."""
    if has_sampling_weights(fit):
        raise NotApplicableError(
            f"The {name} has no known distribution under sampling weights, which are not inverse variances. "
            "To examine the errors of the sampled rows, apply it to the model fitted without weights."
        )


def refuse_robust(inference: Inference, name: str) -> None:
    """For a check that has no form under a robust covariance."""
    covariance = inference.covariance
    if covariance.choice.kind != "classical":
        options = "vcov='classical', cluster=None" if covariance.cluster_counts else "vcov='classical'"
        raise NotApplicableError(
            f"The {name} assumes independent errors of one variance, and cannot use this model's covariance "
            f"({covariance.description}). To assume that, apply it to model.update({options})."
        )


def full_fitted(least_squares: LeastSquares, batch: Batch, centre: float) -> Floats:
    """The fitted values less `centre`, with any absorbed effects and without any offset."""
    fitted = least_squares.fitted(batch.rows)
    projection = batch.reader.projection
    if projection is None:
        return fitted - centre
    # The response less its residual would be the same, but its rounding would differ between rows that have one fitted
    # value, and a test would take that for a column.
    of_response = np.sum([effects[-1].take(codes) for effects, codes in zip(projection.effects, batch.effect_codes)], 0)
    return fitted + (of_response - centre)


def centred_columns(batch: Batch, means: Floats) -> Floats:
    """A row for each of the design's columns, with its mean taken out and the absorbed effects left in."""
    design = batch.reader.design
    columns = varying_columns(design.coding.layout, design.rows(batch.observed))
    return (np.array(columns) - means[:, None])[:-1]


def augmented(fit: Fit, added: int, make_rows: Callable[[Batch], Rows]) -> Sample:
    """The sample of an auxiliary regression. `make_rows` appends `added` inputs, which follow the design's columns."""
    roles = fit.qr.roles
    check_width(roles.design_width + added, fit.design.formula, "This test")
    layout = fit.sample.layout.with_inputs(added, roles.width - roles.design_width)
    return replace(
        fit.sample.in_blocks_of(_BLOCKS_PER_BATCH * block_height(added)), auxiliary=Auxiliary(make_rows, layout)
    )


class Regression(NamedTuple):
    """A solved auxiliary regression."""

    sample: Sample
    """Its passes give the rows that were solved, with any absorbed effects taken out."""
    solution: Solution


def solve_augmented(fit: Fit, sample: Sample) -> Regression:
    """Solve the regression of an `augmented` sample, in which the model's aliased columns stay aliased."""
    qr = fit.qr
    added = sample.layout.width - qr.roles.width
    rounding = None if qr.rounding is None else np.insert(qr.rounding, [qr.roles.design_width] * added, 0, axis=1)
    if sample.absorbed is None:
        triangle = sample.triangle()
    else:
        sample, triangle, of_projection = absorb_auxiliary(sample).projected
        rounding = with_rounding(rounding, of_projection)
    roles = qr.roles.with_design_width(qr.roles.design_width + added)
    return Regression(sample, solve(factorise(triangle, roles, aliased=qr.aliased, rounding=rounding)))


def with_rounding(first: Floats | None, second: Floats) -> Floats:
    """Two independent sources of `Factorisation.rounding` together."""
    return second if first is None else np.vstack([first, second])


def f_test(name: str, null: str, statistic: float, df: int, df_resid: int, method: str = "") -> TestResult:
    p_value = float(special.fdtrc(df, df_resid, statistic))
    return TestResult(name, null, statistic, p_value, f_distribution(df, df_resid), method=method)


def chi_squared_test(name: str, null: str, statistic: float, df: int, method: str = "") -> TestResult:
    if df < 1:
        raise NotApplicableError(f"The {name} has nothing to test: the model has no column that varies. Add a term.")
    p_value = float(special.chdtrc(df, statistic))
    return TestResult(name, null, float(statistic), p_value, chi_squared(df), method=method)

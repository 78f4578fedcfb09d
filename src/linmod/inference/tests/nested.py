"""F tests between nested models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.memory import MemorySource
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import DataError, LinmodError
from linmod.fit.result import Fit
from linmod.inference.inference import Inference, Wald
from linmod.inference.tests.blanks import blank_notes
from linmod.inference.tests.differing_effects import absorb_alike, tests_of_effects
from linmod.linalg.factorisation import ERROR_PER_ROOT_VIF
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows, block_height
from linmod.linalg.subspace import orthonormal, outside
from linmod.linalg.triangle import Triangle, norms
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

_OTHER_ROWS = "Fit both to the same complete rows, with the same weights; or use larger.test(...) on the added terms."

_NESTED = 1e-6
"""A direction of unit length is within a model if it is this close. It allows for the errors in locating both."""
_SPANNED = 1e-8
"""A column is within the larger model if no more than this share of its spread is left over."""
_MEAN_ROUNDING = 1e-12
"""A column that is far from zero also has rounding error in proportion to its whole length."""
_SAME_MOMENTS = 1e-9
"""Cross-products of columns of unit length that agree this closely come from the same rows."""
_SHIFT_SHARE = 1e-6
"""Moving a column to another shift costs digits, so this share of the move counts towards the column's length."""
_LEAST_LENGTH = 1e-300
"""It keeps a column of zeros from being divided by zero."""
_BLOCKS_AT_ONCE = 4
"""Both designs are made dense in the joint pass, so it reads no more than this many of the usual blocks at a time."""


class _Subspace(NamedTuple):
    """A model as an affine subspace of the largest model's directions."""

    basis: Floats
    offset: Floats


class _JointColumns(NamedTuple):
    """Where things are in the triangle of two models together. The constant is first."""

    large: range
    """The larger model's kept columns."""
    small: range
    offset_gap: int
    """The smaller model's offset less the larger's."""
    response: int
    """The response less the smaller model's offset."""
    width: int

    @classmethod
    def of(cls, small: Fit, large: Fit) -> "_JointColumns":
        large_columns = range(1, 1 + large.qr.rank)
        end = large_columns.stop + small.qr.rank
        return cls(large_columns, range(large_columns.stop, end), offset_gap=end, response=end + 1, width=end + 2)


def compare_nested(models: Sequence[Inference]) -> Table:
    """Test each model against the next smaller one. As in R, every test uses the largest model's variance."""
    if len(models) < 2:
        raise LinmodError("anova compares two or more models. For the terms of one model, call model.anova().")
    # The refusal suggests a formula, which should be that of the largest model.
    for model in sorted(models, key=lambda model: -model.fit.qr.rank):
        model.fit.check_one_stratum("Comparing models")
    ordered = sorted(models, key=lambda model: model.fit.nobs - model.fit.df_resid)
    *smaller, largest = ordered
    for model in smaller:
        _check_comparable(model, largest)
    fits = [model.fit for model in ordered]
    tests = _tests_of_columns(ordered) if absorb_alike(fits) else tests_of_effects(ordered)
    columns = {"df_resid": [fit.df_resid for fit in fits], "rss": [fit.ss_resid for fit in fits]}
    for name in ("df", "sum_sq", "statistic", "p_value"):
        columns[name] = [math.nan, *(getattr(test, name) for test in tests)]
    legend = [f"{number}: {fit.design.formula}" for number, fit in enumerate(fits, 1)]
    title = "Nested models, each against the one above it"
    labels = [f"model {number}" for number in range(2, len(fits) + 1)]
    blanks = blank_notes(largest, labels, tests, "It can fit nothing that the model above it cannot.")
    return titled(columns, title, *legend, largest.note, *blanks, index=range(1, len(fits) + 1), headings=F_HEADING)


def _tests_of_columns(ordered: Sequence[Inference]) -> list[Wald]:
    *smaller, largest = ordered
    fits = [model.fit for model in ordered]
    rank = largest.fit.qr.rank
    spaces = [_locate(model.fit, largest.fit) for model in smaller]
    spaces.append(_Subspace(np.eye(rank), np.zeros(rank)))

    tests = []
    for position, (small, large) in enumerate(pairwise(spaces)):
        if not _is_within(small, large):
            raise _not_nested(fits[position], fits[position + 1])
        gained = outside(large.basis, small.basis)
        tests.append(largest.wald(gained, gained.T @ (largest.fit.solution.effects - small.offset)))
    return tests


def _is_within(small: _Subspace, large: _Subspace) -> bool:
    spanning = np.column_stack([small.basis, small.offset - large.offset])
    left_over = spanning - large.basis @ (large.basis.T @ spanning)
    return not (norms(left_over) > _NESTED * norms(spanning)).any()


def _check_comparable(model: Inference, largest: Inference) -> None:
    small, large = model.fit, largest.fit
    responses = small.design.formula.response, large.design.formula.response
    if responses[0] != responses[1]:
        raise LinmodError(f"The responses differ: {responses[0].text} and {responses[1].text}. Use one response.")
    if small.sample.row_filter.weight_type != large.sample.row_filter.weight_type:
        raise LinmodError(
            f"The models' weights differ in kind: {_kind_of_weights(small)} and {_kind_of_weights(large)}. "
            "Fit both with the same weights= and weight_type=."
        )
    if small.nobs != large.nobs:
        singletons = "Absorbing leaves out singletons: see dropped. " if large.dropped.singletons else ""
        raise DataError(f"The models use different rows: {small.nobs:,} and {large.nobs:,}. {singletons}{_OTHER_ROWS}")
    if model.covariance.choice.kind != "classical" and model.covariance.description != largest.covariance.description:
        raise LinmodError(
            f"The models' covariances differ: {model.covariance.description} and {largest.covariance.description}. "
            "The test uses the larger model's, so give it the one you want."
        )


def _kind_of_weights(fit: Fit) -> str:
    row_filter = fit.sample.row_filter
    return "no weights" if row_filter.weights is None else f"{row_filter.weight_type} weights"


def _not_nested(small: Fit, large: Fit) -> LinmodError:
    return LinmodError(
        f"The models are not nested: {large.design.formula} cannot fit all that {small.design.formula} can. "
        "Compare them by aic, or test each against a model that holds both."
    )


def _locate(small: Fit, large: Fit) -> _Subspace:
    """The smaller model within the larger: by its columns' names if that is enough, and otherwise from the rows."""
    return _locate_by_name(small, large) or _locate_by_rows(small, large)


def _locate_by_name(small: Fit, large: Fit) -> _Subspace | None:
    """None unless each of the smaller model's columns is in the larger, with the same name and the same values."""
    if small.design.formula.offsets != large.design.formula.offsets:
        return None
    # The names are an Index that models share, and pandas does not build its lookup table safely across threads.
    column_of = {name: column for column, name in enumerate(large.design.coding.names.tolist())}
    wanted = small.design.coding.names[small.qr.kept].tolist()
    if not all(name in column_of for name in wanted):
        return None
    qr = large.qr
    columns = [column_of[name] for name in wanted]
    if not _same_moments(small, qr.triangle, columns, qr.roles.constant, large.solution.column):
        return None
    coordinates = qr.triangle.unshifted()[qr.kept][:, columns]
    return _Subspace(orthonormal(coordinates), np.zeros(qr.rank))


def _locate_by_rows(small: Fit, large: Fit) -> _Subspace:
    """Regress the smaller model's columns, and the gap between the offsets, on the larger's. It takes one pass."""
    qr = large.qr
    joint = _JointColumns.of(small, large)
    triangle = _joint_triangle(small, large, joint.width)
    if not _same_moments(small, triangle, joint.small, constant=0, response=joint.response):
        raise DataError(f"The models use different rows, weights or values. {_OTHER_ROWS}")

    # Find the larger model's own Q within the joint triangle. A QR factorisation leaves each sign open, so match them.
    factor = triangle.unshifted()
    large_columns = factor[:, joint.large]
    axes = orthonormal(large_columns)
    axes *= np.sign(np.einsum("ij,ij->j", axes, large_columns) * qr.inverse.diagonal())

    located = [*joint.small, joint.offset_gap]
    columns = factor[:, located]
    coordinates = axes.T @ columns
    spreads = norms(triangle.factor[1:, located])  # without the constant's row, the columns are centred
    allowance = max(_SPANNED, ERROR_PER_ROOT_VIF * qr.max_root_vif) * spreads + _MEAN_ROUNDING * norms(columns)
    if qr.rounding is not None:
        # The larger model may have aliased one of these columns, as a combination that holds only to float32's digits.
        allowance += norms(qr.rounding[:, qr.kept] @ qr.inverse @ coordinates)
    if (norms(columns - axes @ coordinates) > allowance).any():
        raise _not_nested(small, large)
    return _Subspace(orthonormal(coordinates[:, : small.qr.rank]), coordinates[:, small.qr.rank])


def _same_moments(small: Fit, other: Triangle, columns: Sequence[int], constant: int, response: int) -> bool:
    """Whether these columns of another triangle have the cross-products of the small model's own."""
    qr = small.qr
    own = [*qr.kept, qr.roles.constant, small.solution.column]
    matching = [*columns, constant, response]
    shift_gap = other.shift[matching] - qr.shift[own]
    ours = qr.triangle.factor[:, own]
    theirs = other.factor[:, matching] + np.outer(other.factor[:, constant], shift_gap)
    lengths = norms(ours)
    constant_length = lengths[qr.rank]
    scales = lengths + _SHIFT_SHARE * np.abs(shift_gap) * constant_length + _LEAST_LENGTH
    ours, theirs = ours / scales, theirs / scales
    return np.allclose(ours.T @ ours, theirs.T @ theirs, rtol=0, atol=_SAME_MOMENTS)


def _joint_triangle(small: Fit, large: Fit, width: int) -> Triangle:
    """The triangle of both models on the larger one's rows, with the columns that `_JointColumns` lists."""
    sample = _sample_for_both(small, large, width)
    layout = identity_layout(width, tuple(range(1, width)))
    # The function below may be sent to Dask's workers, so the fits that it refers to must not hold their data.
    small, large = small.for_workers(), large.for_workers()

    def triangle(batch: Batch) -> Triangle:
        large_rows = batch.rows
        small_rows = small.design.rows(small.design.reevaluate(batch.observed))
        if (projection := small.sample.projection) is not None:
            evaluator = large.sample.side_columns.expressions.evaluator(batch.observed.block)
            codes = []
            for term, finder in zip(small.design.formula.absorbed, small.sample.finders):
                labels = [batch.observed.used(evaluator.identifiers(node)) for node in term.variables]
                codes.append(finder.codes(labels))
            small_rows = projection.apply(small_rows, codes)
        columns = [
            small_rows.constant,
            *large.sample.layout.matrix(large_rows).T[large.qr.kept],
            *small.sample.layout.matrix(small_rows).T[small.qr.kept],
            large_rows.response - small_rows.response,
            small_rows.response,
        ]
        return reduce_rows(layout, Rows(columns, (), large_rows.weights))

    return sample.reduce(triangle, Triangle.merge)


def _sample_for_both(small: Fit, large: Fit, width: int) -> Sample:
    """The larger model's sample, reading the smaller model's variables too."""
    source, attached = large.sample.source.unmatched, small.sample.source.attached
    if isinstance(source, MemorySource) and all(len(values) == source.frame.length for values in attached.values()):
        source = source.with_attached({**attached, **source.attached})
    if not set(small.design.predictors) <= {*source.names, *source.attached}:
        raise _not_nested(small, large)
    sample = replace(large.sample, source=large.sample.source.matched_like(source)).reading(small.design.predictors)
    reach = small.design.expressions.reach(*small.design.right_side)
    if reach.periods and small.sample.timing is not None:
        sample = sample.reaching(reach, small.sample.timing.for_new(source))
    whole = sample.plan.whole or small.sample.plan.whole
    return replace(sample, plan=sample.plan._replace(whole=whole, height=_BLOCKS_AT_ONCE * block_height(width)))

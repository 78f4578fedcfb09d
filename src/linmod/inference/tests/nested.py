"""F tests between nested models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.memory import MemorySource
from linmod.display.table import Table, titled
from linmod.errors import DataError, LinmodError
from linmod.fit.result import Fit
from linmod.inference.inference import Inference
from linmod.linalg.layout import identity_layout
from linmod.linalg.reduction import reduce_rows
from linmod.linalg.rows import Rows, block_height
from linmod.linalg.subspace import orthonormal, outside
from linmod.linalg.triangle import Triangle, norms
from linmod.sample.sample import Batch

_OTHER_ROWS = "Fit both to the same complete rows, with the same weights; or use larger.test(...) on the added terms."


class _Inside(NamedTuple):
    """A model as an affine subspace of the largest model's directions."""

    basis: Floats
    offset: Floats


def compare_nested(models: Sequence[Inference]) -> Table:
    if len(models) < 2:
        raise LinmodError("anova compares two or more models. For the terms of one model, call model.anova().")
    ordered = sorted(models, key=lambda model: model.fit.qr.rank)
    largest = ordered[-1]
    for model in ordered[:-1]:
        _check_comparable(model, largest)
    rank = largest.fit.qr.rank
    spaces = [_locate(model.fit, largest.fit) for model in ordered[:-1]] + [_Inside(np.eye(rank), np.zeros(rank))]
    rows = [(math.nan,) * 4]
    for position, (small, large) in enumerate(zip(spaces, spaces[1:])):
        spanning = np.column_stack([small.basis, small.offset - large.offset])
        if (norms(spanning - large.basis @ (large.basis.T @ spanning)) > 1e-6 * norms(spanning)).any():
            raise _not_nested(ordered[position].fit, ordered[position + 1].fit)
        gained = outside(large.basis, small.basis)
        rows.append(largest.wald(gained, gained.T @ (largest.fit.solution.effects - small.offset))[:4])
    columns = {"df_resid": [m.fit.df_resid for m in ordered], "rss": [m.fit.ss_resid for m in ordered]}
    columns |= dict(zip(("df", "sum_sq", "statistic", "p_value"), np.array(rows).T.tolist()))
    legend = [f"{number}: {model.fit.design.formula}" for number, model in enumerate(ordered, 1)]
    title = "Nested models, each against the one above it"
    return titled(columns, title, *legend, largest.note, index=range(1, len(ordered) + 1))


def _check_comparable(model: Inference, largest: Inference) -> None:
    small, large = model.fit, largest.fit
    responses = small.design.formula.response, large.design.formula.response
    if responses[0] != responses[1]:
        raise LinmodError(f"The responses differ: {responses[0].text} and {responses[1].text}. Use one response.")
    if small.nobs != large.nobs:
        raise DataError(f"The models use different rows: {small.nobs:,} and {large.nobs:,}. {_OTHER_ROWS}")
    if model.covariance.choice.kind != "classical" and model.covariance.description != largest.covariance.description:
        raise LinmodError(
            f"The models' covariances differ: {model.covariance.description} and {largest.covariance.description}. "
            "The test uses the larger model's, so give it the one you want."
        )


def _not_nested(small: Fit, large: Fit) -> LinmodError:
    return LinmodError(
        f"The models are not nested: {large.design.formula} cannot fit all that {small.design.formula} can. "
        "Compare them by aic, or test each against a model that holds both."
    )


def _locate(small: Fit, large: Fit) -> _Inside:
    """By column name where that is enough, and otherwise by one pass over the larger model's rows."""
    places = large.design.coding.names.get_indexer(small.design.coding.names[small.qr.kept])
    if (places >= 0).all() and small.design.formula.offsets == large.design.formula.offsets:
        shared = [*places, large.qr.roles.constant, large.solution.column]
        if _same_moments(small, Triangle(large.qr.triangle.factor[:, shared], large.qr.shift[shared]), -2):
            coordinates = large.qr.triangle.unshifted()[large.qr.kept][:, places]
            return _Inside(orthonormal(coordinates), np.zeros(large.qr.rank))
    triangle, rank = _joint_triangle(small, large), large.qr.rank
    own = np.arange(rank + 1, triangle.factor.shape[1] - 2)
    shared = [*own, 0, -1]
    if not _same_moments(small, Triangle(triangle.factor[:, shared], triangle.shift[shared]), -2):
        raise DataError(f"The models use different rows, weights or values. {_OTHER_ROWS}")
    # The joint triangle starts with the constant; put the larger model's columns first instead.
    factor = triangle.unshifted()
    axes = orthonormal(factor[:, 1 : rank + 1])
    axes *= np.sign(np.einsum("ij,ij->j", axes, factor[:, 1 : rank + 1]) * large.qr.inverse.diagonal())
    columns = factor[:, [*own, -2]]
    coordinates = axes.T @ columns
    allowance = max(1e-8, 1e-14 * large.qr.max_root_vif) * norms(triangle.factor[1:, [*own, -2]]) + 1e-12 * norms(
        columns
    )
    if large.qr.rounding is not None:
        # The larger model may have aliased one of these columns, as a combination that holds only to float32's digits.
        allowance += norms(large.qr.rounding[:, large.qr.kept] @ large.qr.inverse @ coordinates)
    if (norms(columns - axes @ coordinates) > allowance).any():
        raise _not_nested(small, large)
    return _Inside(orthonormal(coordinates[:, :-1]), coordinates[:, -1])


def _same_moments(small: Fit, other: Triangle, constant: int) -> bool:
    """Whether the other triangle is also one of the small model's kept columns, constant and response."""
    own = [*small.qr.kept, small.qr.roles.constant, small.solution.column]
    ours, shift = small.qr.triangle.factor[:, own], small.qr.shift[own]
    theirs = other.factor + np.outer(other.factor[:, constant], other.shift - shift)
    scales = norms(ours) + 1e-6 * np.abs(shift - other.shift) * norms(ours)[constant] + 1e-300
    return np.allclose((ours / scales).T @ (ours / scales), (theirs / scales).T @ (theirs / scales), rtol=0, atol=1e-9)


def _joint_triangle(small: Fit, large: Fit) -> Triangle:
    """Of the constant, each model's kept columns (the larger's first), the gap between offsets, and the response."""
    source, sample, attached = large.sample.source, large.sample, small.sample.source.attached
    small, large = small.without_rows(), large.without_rows()
    width = 3 + large.qr.rank + small.qr.rank
    layout = identity_layout(width, tuple(range(1, width)))

    def triangle(batch: Batch) -> Triangle:
        ours, theirs = small.design.rows(small.design.reevaluate(batch.observed)), batch.rows
        matrices = [fit.sample.layout.matrix(rows).T[fit.qr.kept] for fit, rows in ((large, theirs), (small, ours))]
        columns = [ours.constant, *matrices[0], *matrices[1], theirs.response - ours.response, ours.response]
        return reduce_rows(layout, Rows(columns, (), batch.rows.weights))

    if isinstance(source, MemorySource) and all(len(values) == source.frame.length for values in attached.values()):
        source = source.with_attached({**attached, **source.attached})
    if not set(small.design.predictors) <= {*source.names, *source.attached}:
        raise _not_nested(small, large)
    sample = replace(sample, source=source).reading(small.design.predictors, small.sample.plan.lookback)
    plan = sample.plan._replace(whole=sample.plan.whole or small.sample.plan.whole, height=4 * block_height(width))
    sample = replace(sample, plan=plan)
    return sample.reduce(triangle, Triangle.merge)

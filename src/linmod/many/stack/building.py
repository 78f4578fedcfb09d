"""From a sample to its stacks, and which of their members they cannot stand for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Ints
from linmod.fit.float32 import SAFE_INFLATION, float32_columns
from linmod.inference.covariances.covariance import Choice
from linmod.linalg.stacked.solving import solve_each
from linmod.linalg.stacked.triangles import lengths
from linmod.many.stack.own_columns import LevelsPresent, may_alias_otherwise
from linmod.many.stack.panels import Bundle, StackReader
from linmod.many.stack.reducing import Reduced, merge_by_bundle, reduce_bundle
from linmod.many.stack.robust import robust_covariances
from linmod.many.stack.stack import Stack
from linmod.sample.absorbed import Spread
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

_MOST_MAGNIFIED = 1e5
"""A stack does not refine. Where rounding errors grow more than this, which leaves 11 digits, a separate fit does."""
_NEAR_ALIASING = 1e10
"""With the columns' means counted too, this is near enough to the rank test's limit for the choice to be in doubt."""
_FLOAT32_MARGIN = 10
"""A separate fit starts to examine float32's rounding well before it can matter. A stack can wait a little longer."""
TOO_FEW_ROWS = "there are fewer rows than coefficients"
NO_ROWS = "no row is complete"


class Absorbing(NamedTuple):
    """What is known of absorbed effects from the separate fit of one response that has the same rows."""

    spread: Spread
    is_kept: Bools
    uncounted_effects: int


class Stacked(NamedTuple):
    stacks: list[Stack]
    failures: dict[str, list[Ints]]
    """The members that have no fit, by the reason. Any member that is neither here nor valid needs a separate fit."""


def build_stacks(
    sample: Sample,
    reader: StackReader,
    bundles: Sequence[Bundle],
    response_count: int,
    choice: Choice,
    absorbing: Absorbing | None = None,
) -> Stacked:
    reduce_each = partial(_reduce_each, reader, bundles, sample.row_filter.has_frequencies)
    stacks: list[Stack] = []
    failures: dict[str, list[Ints]] = {}
    with np.errstate(all="ignore"):
        for bundle, reduced in zip(bundles, sample.reduce(reduce_each, partial(merge_by_bundle, Reduced.joined))):
            patterns, groups = np.divmod(np.arange(bundle.set_count), bundle.group_count)
            responses = bundle.responses if reader.chosen is None else reader.chosen[bundle.responses]
            members = groups[:, None] * response_count + responses[patterns]
            is_empty = np.ones(bundle.set_count, bool)
            if reduced is not None:
                is_empty[reduced.counts.sets] = False
                stacks.append(_solved(sample, reader, bundle, reduced, members, absorbing))
            failures.setdefault(NO_ROWS, []).append(members[is_empty])
        if choice.kind != "classical" and stacks:
            robust = robust_covariances(stacks, choice, 0 if absorbing is None else absorbing.uncounted_effects)
            stacks = [replace(stack, robust=own) for stack, own in zip(stacks, robust)]
        return _with_validity(stacks, failures)


def _with_validity(stacks: list[Stack], failures: dict[str, list[Ints]]) -> Stacked:
    """Mark the members that each stack stands for, and add those that have no fit to the failures."""
    marked = []
    for stack in stacks:
        has_failed = np.zeros(len(stack.sets), bool)
        for reason, fails in _causes_of_failure(stack).items():
            # A row set is listed only under the first reason that it has.
            failures.setdefault(reason, []).append(stack.members[fails & ~has_failed])
            has_failed |= fails
        marked.append(replace(stack, is_valid=~_needs_separate_fit(stack) & ~has_failed[:, None]))
    return Stacked(marked, failures)


def _reduce_each(
    reader: StackReader, bundles: Sequence[Bundle], has_frequencies: bool, batch: Batch
) -> list[Reduced | None]:
    rows = reader.read(batch)
    with np.errstate(all="ignore"):
        return [reduce_bundle(rows, bundle, has_frequencies) for bundle in bundles]


def _solved(
    sample: Sample, reader: StackReader, bundle: Bundle, reduced: Reduced, members: Ints, absorbing: Absorbing | None
) -> Stack:
    design = sample.design
    triangles = reduced.triangles.merged()
    sets = triangles.sets
    counts = reduced.counts_of(sets, reader.layout.sizes)
    levels = LevelsPresent([rows > 0 for rows in counts.by_level])
    if absorbing is None:
        is_own = may_keep = levels.own_columns(design, len(sets))
    else:
        # These responses have the rows of the example, and so its columns and its aliases.
        is_own = np.ones(triangles.upper.shape[:2], bool)
        may_keep = is_own & absorbing.is_kept
    return Stack(
        sample,
        reader,
        bundle,
        sets,
        members=members[sets],
        is_valid=np.ones(members[sets].shape, bool),
        solutions=solve_each(triangles, design.roles, may_keep),
        is_own=is_own,
        levels=levels,
        nobs=counts.nobs,
        log_weights=counts.log_weights,
        spread=None if absorbing is None else absorbing.spread,
    )


def _causes_of_failure(stack: Stack) -> dict[str, Bools]:
    """For each reason, the row sets that cannot be fitted."""
    causes = {NO_ROWS: stack.nobs == 0}
    for node, has_level in zip(stack.design.factor_nodes, stack.levels.by_factor):
        causes[f"{node.text} has only one level"] = has_level.sum(axis=1) == 1
    if stack.design.coding.layout.recode is None:
        causes[TOO_FEW_ROWS] = stack.nobs < stack.is_own[:, : stack.solutions.width].sum(axis=1)
    else:
        has_every_level = ~stack.levels.are_coded_otherwise(stack.design, len(stack.sets))
        causes[TOO_FEW_ROWS] = (stack.nobs < stack.solutions.width) & has_every_level
    if stack.robust is not None and stack.robust.cluster_counts is not None:
        causes["all rows are in one cluster"] = (stack.robust.cluster_counts == 1) & stack.is_testable.any(axis=1)
    return causes


def _needs_separate_fit(stack: Stack) -> Bools:
    """Each comparison asks whether a member is safe, so that a NaN, which comes of overflow, counts as unsafe."""
    design, solutions = stack.design, stack.solutions
    is_safe = solutions.magnification(solutions.column_norms) <= _MOST_MAGNIFIED
    most_with_means = _FLOAT32_MARGIN * SAFE_INFLATION if float32_columns(design) else _NEAR_ALIASING
    is_safe &= solutions.magnification(solutions.uncentred_norms) <= most_with_means
    if stack.spread is None:
        is_safe &= ~stack.levels.are_coded_otherwise(design, len(stack.sets))
        is_safe &= ~may_alias_otherwise(design, solutions, stack.is_own)
    # In a nearly perfect fit, the residuals are small differences between large terms.
    terms = lengths(solutions.shifted_coef * solutions.column_norms[:, None, : solutions.width])
    if stack.spread is not None:
        terms = np.hypot(terms, stack.response_norms)
    has_digits = (terms <= _MOST_MAGNIFIED * solutions.residual_norms) | ~stack.is_testable
    return ~(is_safe[:, None] & has_digits & np.isfinite(stack.response_norms))

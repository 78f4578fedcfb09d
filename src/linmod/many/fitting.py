"""Fitting all the members of a request: as stacks where those cover them and are quicker, and otherwise one by one."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.data.memory import MemorySource
from linmod.data.source import Block, Source
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.errors import DataError, InvalidValuesError, LinmodError, listing
from linmod.estimation.options import Estimate
from linmod.inference.inference import Inference
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.request import Request
from linmod.many.responses import ResponseReader
from linmod.many.stack import absorbing, robust
from linmod.many.stack.building import TOO_FEW_ROWS, Stacked, build_stacks
from linmod.many.stack.panels import StackReader
from linmod.many.stack.patterns import bundles_of, merge_patterns, patterns_of
from linmod.many.stack.stack import Stack
from linmod.sample.findings import examine, informed_recipe
from linmod.sample.learning import learn
from linmod.sample.recipe import Recipe
from linmod.sample.sample import Sample
from linmod.sample.survey import Survey, check_rows, design_from, merge_surveys, survey_observed
from linmod.sample.time.matching import match_rows

# The costs are in nanoseconds, though only their ratios matter.
_SEPARATE_FIT = 500_000
_SEPARATE_PER_VALUE = 8
"""For each row and each of the formula's terms. A separate fit's work does not grow with a factor's levels."""
_STREAM_PENALTY = 10
"""Separate fits read a stream again, or bring its rows into memory."""
_STACK_PER_VALUE = 5
_STACK_PER_PAIR = 0.25
"""For each row and pair of the design's columns, or of one of those and a response."""
_STACK_PER_CUBE = 3
_MOST_STACKED_VALUES = 2**26
"""A stack keeps several square matrices for each row set, and a robust one another for each response."""
_LEAST_SHARED = 3
"""With fewer responses than this, sharing absorbed effects saves less than its own passes cost."""


@dataclass(frozen=True, eq=False)
class Fits:
    """Each member of the request is valid in one stack, or has a separate fit, or has a reason for having neither."""

    request: Request
    stacks: list[Stack]
    separate: dict[int, Inference]
    """Without their rows."""
    failures: dict[str, Ints]

    @property
    def designs(self) -> list[Design]:
        return [*(stack.design for stack in self.stacks), *(own.fit.design for own in self.separate.values())]

    def with_used_columns(self) -> "Fits":
        """The same models, holding only those of the data's columns that they read."""
        stacks = []
        for stack in self.stacks:
            source = stack.sample.source.only(stack.sample.plan.columns)
            stacks.append(replace(stack, sample=replace(stack.sample, source=source)))
        return replace(self, request=self.request.with_used_columns(), stacks=stacks)

    def reason_for(self, member: int) -> str | None:
        """Why a member has no fit, if it has none."""
        return next((reason for reason, members in self.failures.items() if member in members), None)


def fit_many(request: Request) -> Fits:
    stacked = _stacked(request) or Stacked([], {})
    failed: defaultdict[str, list[int]] = defaultdict(list)
    for reason, parts in stacked.failures.items():
        for members in parts:
            failed[reason] += members.ravel().tolist()

    needs_own_fit = np.ones(len(request), bool)
    for stack in stacked.stacks:
        needs_own_fit[stack.members[stack.is_valid]] = False
    for own in failed.values():
        needs_own_fit[own] = False
    separate = {}
    for member, result in request.fit_each(np.flatnonzero(needs_own_fit).tolist()):
        if isinstance(result, LinmodError):
            failed[str(result).partition("\n")[0]].append(member)
        elif result.inference.fit.nobs < result.inference.fit.qr.roles.design_width:
            failed[TOO_FEW_ROWS].append(member)
        else:
            separate[member] = result.without_rows().inference

    failures = {reason: np.sort(own) for reason, own in failed.items() if own}
    stacks = [
        replace(stack, sample=replace(stack.sample, held=None)) for stack in stacked.stacks if stack.is_valid.any()
    ]
    if not stacks and not separate:
        raise _nothing_fitted(request, failures)
    return Fits(request, stacks, separate, failures)


def _nothing_fitted(request: Request, failures: dict[str, Ints]) -> DataError:
    commonest = max(failures, key=lambda reason: len(failures[reason]))
    # A separate fit's error is in whole sentences and has its own remedy. A stack's reason is a bare clause.
    explanation = commonest if commonest.endswith(".") else f"{commonest}. Use fewer groups, or fewer terms."
    example = request.name_of(failures[commonest][0])
    return DataError(f"None of the {len(request):,} models can be fitted. In that of {example}: {explanation}")


def _may_stack(request: Request) -> bool:
    """Whether the models can share one design, and stacks have their covariance."""
    recipe, kind = request.recipe, request.choice.kind
    if request.formula.strata or kind not in robust.KINDS or len(request.options.cluster) > 1:
        return False
    if request.formula.absorbed and (request.groups is not None or kind not in absorbing.KINDS):
        return False
    if request.groups is None:
        of_responses = recipe.variables._replace(roots=request.responses.nodes)
        return not of_responses.learners() and not recipe.env.lag_calls(*of_responses.roots)
    # Each group's functions learn from its own rows, and its lags are taken within them.
    has_lags = recipe.timing is not None and recipe.timing.has_lags
    return not has_lags and not any(part.learners() for part in recipe.parts.values())


def _is_quicker(request: Request, rows: int, width: int, pattern_count: int) -> bool:
    """Whether stacks of this width would beat separate fits, and fit in memory."""
    responses, sets = request.response_count, pattern_count * request.group_count
    square_matrices = sets if request.choice.kind == "classical" else len(request)
    if square_matrices * width**2 > _MOST_STACKED_VALUES:
        return False
    stack_per_row = (pattern_count * width + responses) * (_STACK_PER_VALUE + _STACK_PER_PAIR * width)
    stack_cost = rows * stack_per_row + sets * _STACK_PER_CUBE * width**3
    separate_per_row = responses * (len(request.formula.terms) + 2) * _SEPARATE_PER_VALUE
    if not isinstance(request.source, MemorySource):
        separate_per_row *= _STREAM_PENALTY
    separate_cost = len(request) * _SEPARATE_FIT + rows * separate_per_row
    return stack_cost < separate_cost


class _Found(NamedTuple):
    """The survey of the formula's right side, and the responses' patterns on the rows that it can use."""

    survey: Survey
    patterns: Ints
    observed: Observed | None
    """All the used rows, if they came as one block."""


def _survey_block(recipe: Recipe, responses: ResponseReader | None, missing: str, block: Block) -> _Found:
    observed = recipe.observe(block)
    survey = survey_observed(recipe, observed, examine(recipe, block))._replace(rows=None)
    patterns = np.zeros(1, np.intp) if responses is None else patterns_of(responses.values(observed))
    if responses is not None and missing == "raise" and patterns.any():
        incomplete = responses.responses.labels[patterns > 0].tolist()
        raise InvalidValuesError(f"Values are missing in {listing(incomplete)}. Fill them in, or pass missing='drop'.")
    return _Found(survey, patterns, observed if block.is_whole else None)


def _merge_found(recipe: Recipe, first: _Found, second: _Found) -> _Found:
    survey = merge_surveys(recipe, first.survey, second.survey)
    return _Found(survey, merge_patterns(first.patterns, second.patterns), None)


class _Shared(NamedTuple):
    """What all the members have in common, once the rows have been surveyed."""

    source: Source
    recipe: Recipe
    design: Design
    found: _Found


def _shared_design(request: Request) -> _Shared:
    """Steps 4 to 6 of `estimate`, on all the rows at once."""
    recipe, source = request.recipe, request.responses.bindable(request.source)
    plan = recipe.plan if request.groups is None else request.plan
    recipe = recipe._replace(plan=plan._replace(whole=recipe.plan.whole or isinstance(source, MemorySource)))
    if recipe.timing is not None and recipe.timing.has_lags:
        source, timing = match_rows(source, recipe.timing, recipe.reach, recipe.plan)
        recipe = recipe._replace(timing=timing)
    recipe = learn(recipe, source)
    survey_block = partial(_survey_block, recipe, _response_reader(request, recipe), request.options.missing)
    with np.errstate(over="ignore", invalid="ignore"):
        found = source.reduce(survey_block, partial(_merge_found, recipe), recipe.plan)
    recipe = informed_recipe(recipe, source, found.survey.findings)
    check_rows(found.survey.nobs, found.survey.dropped, request.options.missing)
    return _Shared(source, recipe, design_from(recipe, found.survey), found)


def _response_reader(request: Request, recipe: Recipe) -> ResponseReader | None:
    """None if there is one response, which the recipe reads itself."""
    return ResponseReader(request.responses, recipe.variables) if recipe.skips_response else None


def _stacked(request: Request) -> Stacked | None:
    """The members as stacks; None if they must be fitted apart."""
    if not _may_stack(request):
        return None
    try:
        source, recipe, design, found = _shared_design(request)
    except InvalidValuesError:
        raise
    except DataError:
        # What fails for all the rows together, as too many levels do, need not fail for any one model.
        return None
    survey, patterns, observed = found
    # A user's function that looks at other rows must see only those of its own group.
    if request.groups is not None and survey.findings.whole_column_calls:
        return None
    responses = _response_reader(request, recipe)
    if request.formula.absorbed:
        return None if responses is None else _stacked_by_pattern(request, responses, patterns)

    bundles = bundles_of(patterns, design.roles.width, request.group_count)
    if not _is_quicker(request, survey.nobs, design.roles.width, sum(len(bundle.responses) for bundle in bundles)):
        return None
    sample = Sample.of(source, recipe, design, survey.nobs, survey.function_totals)
    if observed is not None:
        sample = replace(sample, held=sample.reader.batch(observed, ()))
    reader = StackReader(sample.layout, responses, None if request.groups is None else request.groups.finder)
    return build_stacks(sample, reader, bundles, request.response_count, request.choice)


def _stacked_by_pattern(request: Request, responses: ResponseReader, patterns: Ints) -> Stacked:
    """With absorbed effects each pattern has singletons and equations of its own."""
    by_pattern = SortedGroups.of(patterns, int(patterns.max()) + 1)
    stacks: list[Stack] = []
    for pattern in np.flatnonzero(by_pattern.sizes >= _LEAST_SHARED).tolist():
        chosen = by_pattern.items_of(pattern)
        # The first response may be one that cannot be tested, such as a gene that is never expressed.
        for _, example in request.fit_each(chosen[:_LEAST_SHARED].tolist()):
            if not isinstance(example, Estimate):
                continue
            stacked = absorbing.stack_absorbed(request, responses, chosen, example.inference)
            if stacked is not None:
                stacks += stacked.stacks
                break
    return Stacked(stacks, {})

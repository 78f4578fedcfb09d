"""The first pass over the data: it finds the levels and, unless the cells are too many, condenses the rows too."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.data.columns.labels import Labels
from linmod.data.memory import MemorySource
from linmod.data.source import Block, Source
from linmod.design.design import Design
from linmod.design.levels import Factor, LevelTally, check_text, settle_levels
from linmod.design.products import FACTOR, MAX_COLUMNS, VECTOR, Products, Widths, check_width, plan_products
from linmod.design.screening import Dropped
from linmod.design.variables import Observed
from linmod.errors import DataError, InvalidValuesError, counted
from linmod.expression.evaluate import Variable
from linmod.formula.syntax import Node
from linmod.linalg.cells import Grouping
from linmod.linalg.layout import identity_layout
from linmod.linalg.planner import condenses_in_first_pass, stays_condensed
from linmod.linalg.rows import CondensedRows, Rows
from linmod.sample.absorbed_levels import Levels, tally_levels
from linmod.sample.findings import Findings, examine, function_totals
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import WeightTotals
from linmod.threads import in_parallel

_MOST_IDENTIFIERS = 2000
"""A smaller saturated model is fitted, with a warning. A larger would take from seconds to minutes, to no purpose."""


class WholeSample(NamedTuple):
    """All the used rows, and their levels in each absorbed term, where the data came as one block."""

    observed: Observed
    effect_codes: list[Ints]


class Survey(NamedTuple):
    """What the first pass has found in some blocks."""

    nobs: int
    dropped: Dropped
    findings: Findings
    function_totals: Floats = np.zeros(0)
    weights: WeightTotals = WeightTotals()
    widths: Widths = ()
    tallies: tuple[LevelTally, ...] = ()
    """For each factor, its labels so far."""
    rows: Rows | CondensedRows | None = None
    """The rows, with codes that refer to the tallies' levels. None if a second pass must fetch them."""
    absorbed: tuple[Levels, ...] = ()
    """For each absorbed term, its levels so far."""
    whole: WholeSample | None = None

    def coded_rows(self, factors: tuple[Factor, ...]) -> Rows | CondensedRows | None:
        """The rows, with codes that refer to the factors' final levels."""
        if self.rows is None:
            return None
        old_codes = self.rows.rows.codes if isinstance(self.rows, CondensedRows) else self.rows.codes
        codes = []
        for factor, tally, own in zip(factors, self.tallies, old_codes):
            codes.append(own if factor.levels == tally.levels else factor.places(tally.levels).take(own))
        if isinstance(self.rows, CondensedRows):
            return self.rows.with_codes(codes)
        return Rows(self.rows.columns, codes, self.rows.weights)


def survey_source(recipe: Recipe, source: Source) -> Survey:
    plan = recipe.plan
    if recipe.formula.absorbed and isinstance(source.unmatched, MemorySource):
        # In one block, the rows' levels are found once and for all.
        plan = plan._replace(whole=True)
    survey = source.reduce(partial(survey_block, recipe), partial(merge_surveys, recipe), plan)
    if recipe.row_filter.has_frequencies:
        _check_rows_can_repeat(recipe, survey.findings)
    return survey


def _check_rows_can_repeat(recipe: Recipe, findings: Findings) -> None:
    """Refuse a function whose values would change if each row were written out as often as its frequency says."""
    roots = [root for name, part in recipe.parts.items() if name != "weights" for root in part.roots]
    for call in recipe.env.user_calls(*roots):
        if call.key in findings.whole_column_calls:
            message = (
                f"{call.function}() looks at other rows, and cannot see their frequency weights. "
                "Use the built-in scale, mean or quantile, which count them, or compute the column first."
            )
            raise DataError(call.span.annotate(message))
    if recipe.timing is not None and recipe.timing.terms.counts_rows:
        for call in recipe.env.lag_calls(*roots):
            message = (
                f"{call.function}() by row order has no meaning with frequency weights, since a row's repeats have no "
                "order. Name a column as time=, or compute the lagged column first."
            )
            raise DataError(call.span.annotate(message))


def design_from(recipe: Recipe, survey: Survey) -> Design:
    """Settle each factor's levels, and code the formula's terms."""
    factors = tuple(map(settle_levels, _factor_nodes(recipe, survey), survey.tallies))
    for node, factor in zip(_factor_nodes(recipe, survey), factors):
        if len(factor.levels) == survey.nobs + survey.weights.repeats > _MOST_IDENTIFIERS:
            message = (
                f"{node.text} has a level for each of the {survey.nobs:,} rows, as an identifier does, so it would fit "
                f"them exactly and leave nothing to test. Remove it; after '.', write '- {node.text}'."
            )
            raise DataError(node.span.annotate(message))
    return Design.of(recipe.formula, recipe.variables, survey.widths, factors)


def survey_block(recipe: Recipe, block: Block) -> Survey:
    observed = recipe.observe(block)
    survey = survey_observed(recipe, observed, examine(recipe, block))
    side = recipe.side_columns
    # Once the singletons are known, so are the levels that remain.
    if not side.absorbed or side.emptied_levels or not observed.size:
        return survey
    repeats = recipe.row_filter.repeats(observed)
    tallied = in_parallel(
        partial(tally_levels, repeats=repeats), observed.side_labels[: len(side.absorbed)], observed.size
    )
    whole = WholeSample(observed, [own.codes for own in tallied]) if block.is_whole else None
    return survey._replace(absorbed=tuple(own.levels for own in tallied), whole=whole)


def survey_observed(recipe: Recipe, observed: Observed, findings: Findings) -> Survey:
    """All but the absorbed terms' levels."""
    if not observed.size:
        return Survey(0, observed.dropped, findings)
    widths = tuple(map(_width_of, observed.variables))
    factors = [values for values in observed.variables if isinstance(values, Labels)]
    sizes = tuple(len(factor.levels) for factor in factors)
    products = plan_products(recipe.formula, widths)
    rows = Rows(products.columns(observed), [factor.codes for factor in factors], observed.weights)

    kept_rows: Rows | CondensedRows | None = None
    if recipe.formula.absorbed:
        pass  # the rows can be reduced only once the effects are known
    elif observed.block.is_whole:
        kept_rows = rows
    elif condenses_in_first_pass(math.prod(sizes), len(rows)):
        kept_rows = _grouping(products, sizes).condense(rows)
        # The squares of a cell's condensed constant add up to its weight, so the few rows tally as the many would.
        rows = kept_rows.rows.reweighted(np.square(kept_rows.rows.constant))
    tallies = tuple(
        LevelTally(factor.levels, factor.rules, np.bincount(codes, rows.weights, len(factor.levels)))
        for factor, codes in zip(factors, rows.codes)
    )
    weights = WeightTotals.of(recipe.row_filter, observed)
    totals = function_totals(recipe, observed)
    survey = Survey(observed.size, observed.dropped, findings, totals, weights, widths, tallies, kept_rows)
    return _within_limit(recipe, survey)


def _width_of(values: Variable) -> int:
    if isinstance(values, Labels):
        return FACTOR
    return VECTOR if values.ndim == 1 else values.shape[1]


def _factor_nodes(recipe: Recipe, survey: Survey) -> list[Node]:
    return [node for node, width in zip(recipe.formula.variables, survey.widths) if width == FACTOR]


def merge_surveys(recipe: Recipe, first: Survey, second: Survey) -> Survey:
    dropped, findings = first.dropped.merge(second.dropped), first.findings.merge(second.findings)
    if not first.nobs or not second.nobs:
        return (first if first.nobs else second)._replace(dropped=dropped, findings=findings)
    for node, here, there in zip(recipe.formula.variables, first.widths, second.widths):
        if here != there:
            message = f"{node.text} holds numbers in some parts of the data and text in others. Give it one type."
            raise DataError(node.span.annotate(message))
    tallies, new_places = [], []
    for ours, theirs in zip(first.tallies, second.tallies):
        union, places = ours.merge(theirs)
        tallies.append(union)
        new_places.append(places)

    rows = None
    sizes = tuple(len(tally.levels) for tally in tallies)
    if isinstance(first.rows, CondensedRows) and isinstance(second.rows, CondensedRows):
        if stays_condensed(math.prod(sizes)):
            # The union keeps the first survey's levels where they are, so only the second's codes can move.
            old_codes = second.rows.rows.codes
            codes = [own if places is None else places.take(own) for own, places in zip(old_codes, new_places)]
            grouping = _grouping(plan_products(recipe.formula, first.widths), sizes)
            rows = grouping.merge(first.rows, second.rows.with_codes(codes))
    survey = Survey(
        first.nobs + second.nobs,
        dropped,
        findings,
        first.function_totals + second.function_totals,
        first.weights.merge(second.weights),
        first.widths,
        tuple(tallies),
        rows,
        tuple(map(Levels.merge, first.absorbed, second.absorbed)),
    )
    return _within_limit(recipe, survey)


def _grouping(products: Products, sizes: tuple[int, ...]) -> Grouping:
    """Condense the input columns themselves by every factor. That is valid however the factors are later coded."""
    inputs = identity_layout(len(products.positions) + 1, products.shiftable)
    return Grouping(inputs, tuple(range(len(sizes))), sizes, products.cell_specific)


def _within_limit(recipe: Recipe, survey: Survey) -> Survey:
    """Stop as soon as one factor alone is too wide, without reading on."""
    if any(len(tally.levels) > MAX_COLUMNS for tally in survey.tallies):
        for node, tally in zip(_factor_nodes(recipe, survey), survey.tallies):
            try:
                check_width(int(np.count_nonzero(tally.weight)), recipe.formula, node.text)
            except DataError:
                # So many levels are often numbers with a stray word among them, which is the more useful thing to say.
                check_text(node, tally)
                raise
    return survey


def check_rows(nobs: int, dropped: Dropped, missing: str, advice: str = "") -> None:
    """Refuse to fit no rows, or to drop incomplete ones against the option `missing`."""
    if dropped.incomplete and missing == "raise":
        raise InvalidValuesError(
            f"Values are missing in {counted(dropped.incomplete, 'row')}: {dropped.causes()}. "
            "Fill them in, or pass missing='drop'."
        )
    if not nobs:
        if dropped.incomplete:
            cause = f"values are missing for {dropped.causes()}"
        elif dropped.zero_weight:
            cause = "every weight is zero"
        else:
            cause = "the data is empty, or subset keeps none of it"
        raise DataError(f"There are no rows left to fit: {cause}. {advice or 'Check the data and the options.'}")

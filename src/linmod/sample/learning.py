"""The passes in which functions such as `poly` and `scale` learn what they need from the data."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools
from linmod.data.columns.column_types import ColumnType, type_of
from linmod.data.source import Block, ReadPlan, Source
from linmod.design.screening import RowList
from linmod.errors import DataError, FormulaError
from linmod.expression.bound import Expressions, learning_calls
from linmod.expression.evaluate import blame
from linmod.expression.functions import named_arguments
from linmod.expression.functions.record import Learning, State
from linmod.expression.statistics import Counts, Pass, counts_at
from linmod.expression.values import as_quantity, needs_rows
from linmod.formula.syntax import Call
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import RowFilter


class _Chosen(NamedTuple):
    """The rows of a block to learn from, and how many observations each row of the block stands for."""

    rows: Bools
    counts: Counts = None


_RowChooser = Callable[[Block], _Chosen]


def learn(recipe: Recipe, source: Source) -> Recipe:
    """The recipe with what its functions learned. Each part learns from the rows that the parts before it keep.

    So in `subset="x > mean(x)"` the mean is that of all rows, and in the formula it is that of the subset. With
    frequency weights a row counts as often as it was observed, except for the functions within the weights themselves.
    """
    if recipe.is_plain:
        return recipe
    _check_not_circular(recipe.row_filter)
    recipe = _learn_parts(recipe, source, ("subset",), partial(_every_row, recipe.row_filter))
    recipe = _learn_parts(recipe, source, ("weights",), partial(_selected_rows, recipe.row_filter))
    return _learn_parts(recipe, source, ("model", "required", "side"), partial(_candidate_rows, recipe.row_filter))


def learn_from_every_row(expressions: Expressions, source: Source, plan: ReadPlan) -> Expressions:
    return expressions._replace(learned=_run_learners(expressions, source, plan, _all_rows))


def _all_rows(block: Block) -> _Chosen:
    return _Chosen(np.ones(len(block), bool))


def _check_not_circular(row_filter: RowFilter) -> None:
    if row_filter.has_frequencies and row_filter.subset_expression.learners():
        for call in row_filter.weights_expression.learners():
            message = (
                f"{call.text} needs the subset's rows, and the subset's own statistic needs these frequencies. "
                "Compute the frequencies as a column first."
            )
            raise FormulaError(call.span.annotate(message))


def _every_row(row_filter: RowFilter, block: Block) -> _Chosen:
    return _counted(row_filter, block, np.ones(len(block), bool))


def _selected_rows(row_filter: RowFilter, block: Block) -> _Chosen:
    selected = row_filter.selected(block)
    return _Chosen(np.ones(len(block), bool) if selected is None else selected)


def _candidate_rows(row_filter: RowFilter, block: Block) -> _Chosen:
    return _counted(row_filter, block, row_filter.candidates(block))


def _counted(row_filter: RowFilter, block: Block, rows: Bools) -> _Chosen:
    counts = row_filter.frequencies(block, rows)
    return _Chosen(rows if counts is None else counts > 0, counts)


def _learn_parts(recipe: Recipe, source: Source, names: tuple[str, ...], choose_rows: _RowChooser) -> Recipe:
    roots = tuple(root for name, part in recipe.parts.items() if name in names for root in part.roots)
    learned = _run_learners(Expressions(roots, recipe.env), source, recipe.plan, choose_rows)
    if not learned:
        return recipe
    return recipe.with_parts(lambda name, part: part._replace(learned=learned) if name in names else part)


class _Waiting(NamedTuple):
    """A learner that is part of the way, and the pass that it needs next."""

    learning: Learning
    needed: Pass


class _Summary(NamedTuple):
    """What a pass found for one learner, and the type of the column that it looked at."""

    value: object
    column_type: ColumnType


def _run_learners(
    expressions: Expressions, source: Source, plan: ReadPlan, choose_rows: _RowChooser
) -> dict[str, State]:
    """Start each learner as soon as those inside its arguments are done, and share passes among those running."""
    learned: dict[str, State] = {}
    waiting: dict[Call, _Waiting] = {}
    pending = expressions.learners()

    def advance(call: Call, learning: Learning, summary: _Summary | None) -> None:
        try:
            waiting[call] = _Waiting(learning, blame(call, learning.send, None if summary is None else summary.value))
        except StopIteration as done:
            state = done.value
            learned[call.key] = state if summary is None else blame(call, state.for_column, summary.column_type)

    while pending or waiting:
        for call in list(pending):
            if all(inner.key in learned for inner in learning_calls(expressions.env, *call.children)):
                constants = expressions._replace(learned=learned).evaluator(None)
                arguments = named_arguments(call).items()
                with np.errstate(all="ignore"):
                    options = {name: constants.value(node) for name, node in arguments if name != "x"}
                advance(call, pending.pop(call).learn(**options), None)
        current, waiting = waiting, {}
        if not current:
            continue
        passes = {call: learner.needed for call, learner in current.items()}
        summarise = partial(_summarise, expressions._replace(learned=dict(learned)), choose_rows, passes)
        summaries = source.reduce(summarise, partial(_merge_summaries, list(passes.values())), plan)
        for (call, learner), summary in zip(current.items(), summaries):
            if summary is None:
                message = f"{call.text} has no rows left to learn from. Check subset= and the column's missing values."
                raise DataError(call.span.annotate(message))
            advance(call, learner.learning, summary)
    return learned


def _summarise(
    expressions: Expressions, choose_rows: _RowChooser, passes: Mapping[Call, Pass], block: Block
) -> list[_Summary | None]:
    with np.errstate(all="ignore"):
        chosen = choose_rows(block)
        return [_summary_for(call, needed, expressions, block, chosen) for call, needed in passes.items()]


def _summary_for(call: Call, needed: Pass, expressions: Expressions, block: Block, chosen: _Chosen) -> _Summary | None:
    """What one learner needs of one block; None if the block has no row for it."""
    evaluator, x = expressions.evaluator(block), named_arguments(call)["x"]
    column = blame(call, as_quantity, blame(call, needs_rows, evaluator.value(x)))
    usable = chosen.rows & np.isfinite(column.as_floats())
    learner = expressions.env.learner(call)
    # A statistic such as mean() would hide a bad value. Other learners keep it in its own row, to be refused there.
    if learner and learner.is_statistic and not usable.all():
        bad = chosen.rows & ~usable & ~(column.is_missing() & evaluator.missing_input(x))
        if bad.any():
            message = f"{x.text} is infinite or undefined in {RowList.of(block, bad)}."
            raise DataError(x.span.annotate(f"{message} Leave such rows out with subset=."))
    if not usable.any():
        return None
    value = needed.summarise(column if usable.all() else column[usable], counts_at(chosen.counts, usable))
    return None if value is None else _Summary(value, type_of(column))


def _merge_summaries(
    passes: list[Pass], firsts: list[_Summary | None], seconds: list[_Summary | None]
) -> list[_Summary | None]:
    merged = []
    for needed, first, second in zip(passes, firsts, seconds):
        if first is None or second is None:
            merged.append(first or second)
        else:
            merged.append(first._replace(value=needed.merge(first.value, second.value)))
    return merged

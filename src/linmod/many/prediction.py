"""The predictions of many models for new rows, each by the model of its own group."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats, Ints
from linmod.data.opening import open_source
from linmod.data.selection import select_rows
from linmod.data.source import Block, ReadPlan
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.inference.distributions import check_level
from linmod.inference.effects.absorbed_rows import project_new
from linmod.inference.effects.new_data import tabulate_new
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, predict
from linmod.linalg.rows import Rows
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.by_row import BlockModels, add_to_predictions, check_lags_in_memory
from linmod.many.fitting import Fits
from linmod.many.notes import covariance_note
from linmod.many.own_rows import own_rows
from linmod.many.stack.panels import BlockRows, one_group
from linmod.many.stack.prediction import write_predictions
from linmod.many.stack.stack import Stack, in_coefficients
from linmod.sample.binding import is_array_option


def predict_many(fits: Fits, newdata: object, interval: str | None, level: float) -> Any:
    check_choice("interval", interval, (None, "confidence", "prediction"))
    check_level(level)
    request = fits.request
    if interval is not None and request.formula.absorbed:
        raise _one_at_a_time("absorbed effects")
    if interval == "prediction" and request.options.weights:
        raise _one_at_a_time("weights")
    if newdata is None:
        result = own_rows(fits, "fit", interval, level)
    else:
        result = _predict_new(fits, newdata, interval, level)
    if interval is None or not isinstance(result, pd.DataFrame) or request.has_response_level:
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    return titled(result, f"Predictions, with {percent(level)} intervals for {subject}", covariance_note(request))


def _one_at_a_time(cause: str) -> LinmodError:
    return LinmodError(f"With {cause}, these intervals take one model at a time: models[name].predict(…).")


def _predict_new(fits: Fits, newdata: object, interval: str | None, level: float) -> Any:
    request = fits.request
    design, groups = fits.designs[0], request.groups
    if groups is not None and any(map(is_array_option, groups.term.variables)):
        raise LinmodError(
            "by= was a label for each of the old rows, so new rows have no group. Make it a column of the data, or "
            "take one model at a time: models[name].predict(…)."
        )
    needed = [*design.predictors, *request.recipe.side_columns.absorbed_columns]
    types = design.env.column_types
    if groups is not None:
        needed += groups.plan.columns
        types = {**groups.finder.expressions.env.column_types, **types}
    source = open_source(newdata, lambda: needed, types, keeps_empty_rows=True)
    check_lags_in_memory(fits, source)
    plan = ReadPlan(tuple(dict.fromkeys(needed)), whole=True, labelled=request.plan.labelled)
    plan.check_columns(source)
    models = BlockModels.of(fits)
    if groups is not None:
        models = replace(models, groups=groups.without_rows())
    names = ["fit"] if interval is None else INTERVAL_COLUMNS
    return source.tabulate(
        partial(_predict_block, models, interval, level, names), plan, lambda: models.labelled(None, None, names)
    )


def _predict_block(models: BlockModels, interval: str | None, level: float, names: list[str], block: Block) -> Any:
    out = np.full((len(models.responses.labels), len(block), len(names)), np.nan)
    codes = None if models.groups is None else models.groups.codes_of_new(block)
    group_count = 1 if models.groups is None else len(models.groups)
    every_row = select_rows(block, np.arange(len(block)), by_position=True)
    for stacks in models.by_sample:
        sample, chosen = stacks[0].sample, stacks[0].reader.chosen
        count = len(out) if chosen is None else len(chosen)
        compute = partial(_predict_stacks, stacks, codes, count, interval, level)
        columns = list(map(str, range(count * len(names))))
        fit, side = in_coefficients(sample).fit, sample.side_columns.for_new_rows()
        table = tabulate_new(fit, every_row, compute, columns, side=side).to_numpy()
        out[slice(None) if chosen is None else chosen] = table.reshape(len(block), count, len(names)).swapaxes(0, 1)
    groups = one_group(len(block)) if codes is None else SortedGroups.of(codes, group_count)
    is_left_to_own_fit = np.zeros(len(block), bool)
    for response, inference, rows in models.separate_rows(groups):
        if models.groups is not None:
            rows = _with_known_levels(inference.fit.design, block, rows)
        own = predict(inference, select_rows(block, rows, by_position=True), interval, level, None, "model")
        out[response, rows] = own.to_numpy().reshape(len(rows), len(names))
        is_left_to_own_fit[rows] = True
    # A separate fit has given its own warnings about the rows that it was handed.
    _warn_of_blanks(models, block, np.isnan(out[:, :, 0]).all(axis=0) & ~is_left_to_own_fit)
    return models.labelled(out, block.index, names)


def _warn_of_blanks(models: BlockModels, block: Block, is_blank: Bools) -> None:
    """Say why rows have no prediction. As for one model, a missing value needs no explanation."""
    if not is_blank.any():
        return
    is_unexplained, cause = is_blank, "the models had no such absorbed level, or cannot estimate the row"
    if models.groups is not None:
        is_unexplained = is_blank & models.groups.is_labelled(block)
        cause = "the group has no model, or its model had no such level or cannot estimate the row"
    if models.stacks:
        is_unexplained = models.stacks[0].design.observe_new(block).used(is_unexplained)
    if count := int(np.count_nonzero(is_unexplained)):
        warn(f"Predictions are NaN for {counted(count, 'row')}: {cause}.")


def _with_known_levels(design: Design, block: Block, rows: Ints) -> Ints:
    """One model refuses a level that it never saw. Among groups that is usual, and costs only that row."""
    if not design.factors or design.env.lag_calls(*design.factor_nodes):
        return rows
    own = select_rows(block, rows)
    evaluator = design.expressions.evaluator(Block(own.frame, 0, len(rows), attached=own.attached))
    is_known = np.ones(len(rows), bool)
    for node, factor in zip(design.factor_nodes, design.factors):
        labels = evaluator.labels(node)
        # The appended 0 lets a missing label, whose code is -1, pass as known.
        is_known &= np.append(factor.places(labels.levels), 0).take(labels.codes) >= 0
    return rows[is_known]


def _predict_stacks(
    stacks: list[Stack],
    codes: Ints | None,
    count: int,
    interval: str | None,
    level: float,
    rows: Rows,
    observed: Observed,
) -> Floats:
    """A row for each complete row of new data, with the quantities of each response in turn."""
    sample, reader = stacks[0].sample, stacks[0].reader
    out = np.full((count, len(rows), 1 if interval is None else len(INTERVAL_COLUMNS)), np.nan)
    added = np.zeros(len(rows)) if observed.offset is None else observed.offset
    if sample.absorbed is not None:
        projected = project_new(in_coefficients(sample).fit, rows, observed)
        effects = sum(own.take(levels, axis=1) for own, levels in zip(reader.effects, projected.codes))
        rows, added = projected.rows, added + np.where(projected.is_estimable, effects, np.nan)
    if codes is None:
        groups = one_group(len(rows))
    else:
        groups = SortedGroups.of(observed.used(codes), stacks[0].bundle.group_count)
    with np.errstate(all="ignore"):
        for stack in stacks:
            write_predictions(stack, BlockRows(reader.layout, rows, groups, None), interval, level, out)
    add_to_predictions(out, added)
    return out.swapaxes(0, 1).reshape(len(rows), -1)

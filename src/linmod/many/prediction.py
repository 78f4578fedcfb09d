"""The tables of many models that have a row for each row of data. For Dask data they are Dask's lazy equivalents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.columns import Numbers
from linmod.data.memory import MemorySource
from linmod.data.opening import open_source
from linmod.data.selection import select_rows
from linmod.data.source import AbsentSource, Block, ReadPlan, Source
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.display.numbers import percent
from linmod.display.table import titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.inference.distributions import check_level
from linmod.inference.effects.absorbed_rows import project_new
from linmod.inference.effects.new_data import tabulate_new
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, predict, prepare_prediction
from linmod.inference.inference import Inference
from linmod.linalg.rows import Rows
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.fitting import Fits
from linmod.many.groups import Groups
from linmod.many.notes import covariance_note
from linmod.many.responses import Matrix, Responses
from linmod.many.stack.panels import BlockRows, one_group
from linmod.many.stack.prediction import write_predictions, write_residuals
from linmod.many.stack.stack import Stack, in_coefficients
from linmod.sample.batch import Batch
from linmod.sample.binding import is_array_option
from linmod.sample.time.matching import match_rows


@dataclass(frozen=True, eq=False)
class _Models:
    """All that a block's function needs. It may travel to a cluster's workers, so it holds no rows of a stream."""

    stacks: list[Stack]
    separate: dict[int, Inference]
    responses: Responses
    groups: Groups | None
    has_response_level: bool

    @classmethod
    def of(cls, fits: Fits) -> "_Models":
        stacks, request = fits.stacks, fits.request
        if not isinstance(request.source, MemorySource):
            stacks = [replace(own, sample=replace(own.sample, source=AbsentSource([]))) for own in stacks]
        return cls(stacks, fits.separate, request.responses, request.groups, request.has_response_level)

    @cached_property
    def by_sample(self) -> list[list[Stack]]:
        """Stacks that read the same rows."""
        alike: dict[int, list[Stack]] = {}
        for stack in self.stacks:
            alike.setdefault(id(stack.design), []).append(stack)
        return list(alike.values())

    def separate_rows(self, groups: SortedGroups) -> Iterator[tuple[int, Inference, Ints]]:
        """Each separate fit that has any of a block's rows, with its response and those rows."""
        for member, inference in self.separate.items():
            group, response = divmod(member, len(self.responses.labels))
            if groups.sizes[group]:
                yield response, inference, groups.items_of(group)

    def labelled(self, values: Floats | None, index: pd.Index | None, names: list[str]) -> Any:
        """`values` runs over responses, rows and the quantities that have these names."""
        labels = self.responses.labels
        if values is None:
            values = np.zeros((len(labels), 0, len(names)))
        table = values.swapaxes(0, 1).reshape(values.shape[1], len(labels) * len(names))
        if not self.has_response_level:
            return (
                pd.Series(table[:, 0], index, name=names[0]) if len(names) == 1 else pd.DataFrame(table, index, names)
            )
        columns = labels.view() if len(names) == 1 else pd.MultiIndex.from_product([labels, names])
        return pd.DataFrame(table, index, columns, copy=False)


def _check_lags_in_memory(fits: Fits, source: Source) -> None:
    timing = fits.request.recipe.timing
    if timing is not None and timing.has_lags and not isinstance(source, MemorySource):
        raise LinmodError("With lags, many models do this only in memory. Take one at a time, as in models[name].")


def predict_many(fits: Fits, newdata: object, interval: str | None, level: float) -> Any:
    check_choice("interval", interval, (None, "confidence", "prediction"))
    check_level(level)
    request = fits.request
    if interval is not None and (request.formula.absorbed or (interval == "prediction" and request.options.weights)):
        cause = "absorbed effects" if request.formula.absorbed else "weights"
        raise LinmodError(f"With {cause}, these intervals take one model at a time: models[name].predict(…).")
    if newdata is None:
        result = own_rows(fits, "fit", interval, level)
    else:
        result = _predict_new(fits, newdata, interval, level)
    if interval is None or not isinstance(result, pd.DataFrame) or request.has_response_level:
        return result
    subject = "the mean" if interval == "confidence" else "a new observation"
    return titled(result, f"Predictions, with {percent(level)} intervals for {subject}", covariance_note(request))


def _predict_new(fits: Fits, newdata: object, interval: str | None, level: float) -> Any:
    request = fits.request
    design, groups = fits.designs[0], request.groups
    if groups is not None and any(map(is_array_option, groups.term.variables)):
        raise LinmodError(
            "by= was a label for each of the old rows, so new rows have no group. Make it a column of the data, or "
            "take one model at a time: models[name].predict(…)."
        )
    needed = [
        *design.predictors,
        *request.recipe.side_columns.absorbed_columns,
        *(groups.plan.columns if groups else ()),
    ]
    types = {**(groups.finder.expressions.env.column_types if groups else {}), **design.env.column_types}
    source = open_source(newdata, lambda: needed, types, keeps_empty_rows=True)
    _check_lags_in_memory(fits, source)
    plan = ReadPlan(tuple(dict.fromkeys(needed)), whole=True, labelled=request.plan.labelled)
    plan.check_columns(source)
    models = _Models.of(fits)
    if groups is not None:
        models = replace(models, groups=groups.without_rows())
    names = ["fit"] if interval is None else INTERVAL_COLUMNS
    return source.tabulate(
        partial(_predict_block, models, interval, level, names), plan, lambda: models.labelled(None, None, names)
    )


def _predict_block(models: _Models, interval: str | None, level: float, names: list[str], block: Block) -> Any:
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


def _warn_of_blanks(models: _Models, block: Block, is_blank: Bools) -> None:
    """Say why rows of groups have no prediction. As for one model, a missing value needs no explanation."""
    if models.groups is None or not is_blank.any():
        return
    is_unexplained = is_blank & models.groups.is_labelled(block)
    if models.stacks:
        is_unexplained = models.stacks[0].design.observe_new(block).used(is_unexplained)
    if count := int(np.count_nonzero(is_unexplained)):
        warn(
            f"Predictions are NaN for {counted(count, 'row')}: the group has no model, or its model had no such "
            "level or cannot estimate the row."
        )


def _with_known_levels(design: Design, block: Block, rows: Ints) -> Ints:
    """One model refuses a level that it never saw. Among groups that is usual, and costs only that row."""
    if not design.factors or design.env.lag_calls(*design.factor_nodes):
        return rows
    own = select_rows(block, rows)
    evaluator = design.expressions.evaluator(Block(own.frame, 0, len(rows), attached=own.attached))
    is_known = np.ones(len(rows), bool)
    for node, factor in zip(design.factor_nodes, design.factors):
        labels = evaluator.labels(node)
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
    groups = (
        one_group(len(rows)) if codes is None else SortedGroups.of(observed.used(codes), stacks[0].bundle.group_count)
    )
    with np.errstate(all="ignore"):
        for stack in stacks:
            write_predictions(stack, BlockRows(reader.layout, rows, groups, None), interval, level, out)
    _add_to_predictions(out, added)
    return out.swapaxes(0, 1).reshape(len(rows), -1)


def _add_to_predictions(out: Floats, added: Floats | float) -> None:
    """An offset or an absorbed effect moves a prediction and its limits, and leaves its standard error as it is."""
    for quantity, name in enumerate(INTERVAL_COLUMNS[: out.shape[2]]):
        if name != "stderr":
            out[:, :, quantity] += added


class _Wanted(NamedTuple):
    """What is asked of the rows that the models used: "residuals", or the fitted values under another name."""

    name: str
    interval: str | None = None
    level: float = 0.95

    @property
    def columns(self) -> list[str]:
        return [self.name] if self.interval is None else INTERVAL_COLUMNS


def own_rows(fits: Fits, name: str, interval: str | None = None, level: float = 0.95) -> Any:
    """The "residuals", or else the fitted values under this name or with an interval, of the rows that any model used.

    A model has NaN in the rows that it did not use.
    """
    request, models, wanted = fits.request, _Models.of(fits), _Wanted(name, interval, level)
    if fits.separate:
        _check_lags_in_memory(fits, request.source)
    source = fits.stacks[0].sample.source if fits.stacks else request.source
    plan = request.plan._replace(whole=True)
    template = partial(models.labelled, None, None, wanted.columns)
    return source.tabulate(partial(_own_block, models, wanted), plan, template)


def _own_block(models: _Models, wanted: _Wanted, block: Block) -> Any:
    out = np.full((len(models.responses.labels), len(block), len(wanted.columns)), np.nan)
    for stacks in models.by_sample:
        sample, reader = stacks[0].sample, stacks[0].reader
        batch = sample.reader.read(replace(block, attached={**block.attached, **sample.source.attached}))
        if len(batch.rows):
            values = _own_stacked(stacks, wanted, batch)
            chosen = slice(None) if reader.chosen is None else reader.chosen
            out[chosen] = batch.observed.among_all_rows(values.swapaxes(0, 1)).swapaxes(0, 1)
    groups = one_group(len(block))
    if models.groups is not None:
        groups = SortedGroups.of(models.groups.finder.codes(block), len(models.groups))
    for response, inference, positions in models.separate_rows(groups):
        out[response, positions] = _own_separate(models, wanted, block, response, inference, positions)
    is_used = ~np.isnan(out[:, :, 0]).all(axis=0)
    if is_used.all():
        return models.labelled(out, block.index, wanted.columns)
    return models.labelled(out[:, is_used], block.index[is_used], wanted.columns)


def _own_stacked(stacks: list[Stack], wanted: _Wanted, batch: Batch) -> Floats:
    """The result runs over the responses that these stacks read, the batch's rows and the wanted columns."""
    reader = stacks[0].reader
    rows = reader.read(batch)
    assert rows.values is not None
    residuals = np.full((*rows.values.shape, 1), np.nan)
    for stack in stacks:
        write_residuals(stack, rows, residuals)
    if wanted.name == "residuals":
        return residuals
    offset = 0 if batch.observed.offset is None else batch.observed.offset
    if wanted.interval is None:
        return (reader.values(batch) + offset)[:, :, None] - residuals
    values = np.full((*rows.values.shape, len(INTERVAL_COLUMNS)), np.nan)
    with np.errstate(all="ignore"):
        for stack in stacks:
            write_predictions(stack, replace(rows, values=None), wanted.interval, wanted.level, values)
    _add_to_predictions(values, offset)
    return np.where(np.isnan(residuals), np.nan, values)


def _own_separate(
    models: _Models, wanted: _Wanted, block: Block, response: int, inference: Inference, rows: Ints
) -> Floats:
    sample = inference.fit.sample
    in_memory = select_rows(block, rows)
    if isinstance(models.responses, Matrix):
        # The matrix's column is the one name that the fit read and the data lacks.
        lacking = set(sample.plan.columns).difference(in_memory.names, in_memory.attached)
        values = Numbers(models.responses.values[response, rows])
        in_memory = in_memory.with_attached({**in_memory.attached, **dict.fromkeys(lacking, values)})
    source: Source = in_memory
    if sample.timing is not None and sample.timing.has_lags:
        source = match_rows(source, sample.timing, sample.recipe.reach, sample.plan).source
    batch = source.reduce(sample.reader.read, lambda first, _: first, sample.plan._replace(whole=True))
    if not len(batch.rows):
        return np.full((len(rows), len(wanted.columns)), np.nan)
    if wanted.interval is not None:
        predictor = prepare_prediction(inference, wanted.interval, wanted.level, None).predictor
        return batch.observed.among_all_rows(predictor(batch.rows, batch.observed))
    residuals = inference.fit.least_squares.residuals(batch.rows)
    own = residuals if wanted.name == "residuals" else np.asarray(batch.observed.response) - residuals
    return batch.observed.among_all_rows(own[:, None])

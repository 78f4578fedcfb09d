"""The residuals, fitted values and intervals of many models, for the rows that they were fitted to."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.data.columns.columns import Numbers
from linmod.data.selection import select_rows
from linmod.data.source import Block, Source
from linmod.inference.effects.prediction import INTERVAL_COLUMNS, prepare_prediction
from linmod.inference.inference import Inference
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.by_row import BlockModels, add_to_predictions, check_lags_in_memory
from linmod.many.fitting import Fits
from linmod.many.responses import Matrix
from linmod.many.stack.panels import one_group
from linmod.many.stack.prediction import write_predictions, write_residuals
from linmod.many.stack.stack import Stack
from linmod.sample.batch import Batch
from linmod.sample.time.matching import match_rows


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
    request, models, wanted = fits.request, BlockModels.of(fits), _Wanted(name, interval, level)
    if fits.separate:
        check_lags_in_memory(fits, request.source)
    source = fits.stacks[0].sample.source if fits.stacks else request.source
    plan = request.plan._replace(whole=True)
    template = partial(models.labelled, None, None, wanted.columns)
    return source.tabulate(partial(_own_block, models, wanted), plan, template)


def _own_block(models: BlockModels, wanted: _Wanted, block: Block) -> Any:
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
    add_to_predictions(values, offset)
    return np.where(np.isnan(residuals), np.nan, values)


def _own_separate(
    models: BlockModels, wanted: _Wanted, block: Block, response: int, inference: Inference, rows: Ints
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

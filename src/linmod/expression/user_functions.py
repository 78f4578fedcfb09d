"""Calling the functions that users pass in `env`, so that blocks of rows give what whole columns would."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.columns import LARGEST_EXACT, Column, Dates, Durations, Integers, Numbers, is_blank
from linmod.data.columns.labels import Labels
from linmod.data.frames.unpacking import from_pandas
from linmod.data.source import Block
from linmod.errors import DataError
from linmod.expression.environment import UserFunction
from linmod.expression.values import Value, decimals, is_missing
from linmod.formula.syntax import Call

_PROBED_ROWS = 2048
"""Roughly how many rows a function is tried on again, so that the check stays cheap however long the block is."""
_SAME_TO = 1e-12
"""Vectorised and scalar versions of a function such as `exp` can differ in the last digit or two."""


def call_user(function: UserFunction, call: Call, values: list[Value], block: Block) -> Column | Floats:
    if block.is_whole or not any(isinstance(value, Numbers) and is_blank(value) for value in values):
        return run(function, call, values, len(block))
    # A column with no values in this block reads as numbers, but may be text in the others. So try it as both.
    no_text = Labels(np.full(len(block), -1, np.int8), ())
    as_text = [no_text if isinstance(value, Numbers) and is_blank(value) else value for value in values]
    results = []
    for arguments in (values, as_text):
        with suppress(Exception):  # a function that fails on one type must be meant for the other
            results.append(run(function, call, arguments, len(block)))
    if len(results) == 2 and not _agree(*results):
        message = (
            f"{call.function}() treats NaN and None differently, and part of the data has no values to show whether "
            "its column is numbers or text. Find missing values with pandas.isna, or compute the column first."
        )
        raise DataError(call.span.annotate(message))
    return results[0] if results else run(function, call, values, len(block))


def run(function: UserFunction, call: Call, values: list[Value], length: int) -> Column | Floats:
    return _apply(function, call, [_as_numpy(value) for value in values], length)


def _apply(function: UserFunction, call: Call, arguments: Sequence[object], length: int) -> Column | Floats:
    positional = [argument for keyword, argument in zip(call.keywords, arguments) if keyword is None]
    named = {keyword: argument for keyword, argument in zip(call.keywords, arguments) if keyword}
    result = function(*positional, **named)
    if np.ndim(result) not in (1, 2) or len(result) != length:
        message = f"{call.function}() returned shape {np.shape(result)}. It must return one value for each row."
        raise DataError(call.span.annotate(message))
    if np.ndim(result) == 2:
        return np.asfortranarray(result, np.float64)
    try:
        return from_pandas(pd.Series(result))
    except TypeError as error:
        raise DataError(call.span.annotate(f"{call.function}() returned {error}. Return numbers or labels.")) from None


def _as_numpy(value: Value) -> Any:
    """A new array that the function may write to: floats, local times, durations, or text with None for missing."""
    if isinstance(value, Labels) and (value.has_text or not value.levels):
        return value.mapped(value.texts, None, object)
    if isinstance(value, Dates):
        return value.local().copy()
    if isinstance(value, Durations):
        return value.values.copy()
    if isinstance(value, Integers) and value.largest_size() >= LARGEST_EXACT:
        return value.values.copy() if value.missing is None else np.where(value.missing, np.array(None), value.values)
    if isinstance(value, Column):
        return decimals(value).copy()
    return value.copy() if isinstance(value, np.ndarray) else value


def treats_rows_alone(function: UserFunction, call: Call, values: list[Value], block: Block) -> bool:
    """Whether rows get the same values when they come with other neighbours and in another order.

    `cumsum` fails on the reversed rows, `x - x.mean()` on either choice, and `x / x.max()` on the one without that row.
    """
    result = call_user(function, call, values, block)
    stride = 2 * max(1, len(block) // _PROBED_ROWS)
    every = np.arange(len(block))
    for rows in (every[::stride][::-1], np.append(every[-1:], every[stride // 2 :: stride])):
        chosen = [value[rows] if isinstance(value, Column | np.ndarray) else value for value in values]
        if any(isinstance(value, Column) and is_blank(value) for value in chosen):
            continue
        try:
            if not _agree(result[rows], run(function, call, chosen, len(rows))):
                return False
        except Exception:  # it worked on the whole block, so it depends on which rows it is given
            return False
    return True


class ExampleRow(NamedTuple):
    """One row of a block: what the function was given for it, and what it gave back."""

    arguments: list[Any]
    result: np.ndarray


def example_row(function: UserFunction, call: Call, values: list[Value], block: Block) -> ExampleRow | None:
    """The block's first complete row, if it has one."""
    is_complete = np.ones(len(block), bool)
    for value in values:
        if isinstance(value, Column | np.ndarray):
            is_complete &= ~is_missing(value)
    row = is_complete.nonzero()[0][:1]
    if not len(row):
        return None
    arguments = [_as_numpy(value[row]) if isinstance(value, Column | np.ndarray) else value for value in values]
    result = call_user(function, call, values, block)[row]
    return None if is_missing(result).any() else ExampleRow(arguments, _as_numpy(result))


def treats_blocks_alike(function: UserFunction, call: Call, examples: Sequence[ExampleRow]) -> bool:
    """Whether rows of different blocks keep their values when they come together.

    Within a block in which a column is constant, as in data split by year, `x - x.mean()` passes any other check.
    """
    # A block of long integers has another dtype than one of short ones, and joining them would round the long.
    dtypes = [[getattr(argument, "dtype", None) for argument in example.arguments] for example in examples]
    examples = [example for example, own in zip(examples, dtypes) if own == dtypes[0]]
    arguments = [
        np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]
        for parts in zip(*(example.arguments for example in examples))
    ]
    try:
        together = _as_numpy(_apply(function, call, arguments, len(examples)))
    except Exception:  # it worked on each block, so it depends on which rows it is given
        return False
    return _are_equal(together, np.concatenate([example.result for example in examples]))


def _agree(one: Column | Floats, other: Column | Floats) -> bool:
    return _are_equal(_as_numpy(one), _as_numpy(other))


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        return np.allclose(first, second, rtol=_SAME_TO, atol=0, equal_nan=True)
    return bool(((first == second) | (pd.isna(first) & pd.isna(second))).all())

"""Calling the functions that users pass in `env`, so that blocks of rows give what whole columns would."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.columns import Labels, label_text
from linmod.data.frames import read_series
from linmod.data.source import Block
from linmod.design.values import Value, numbers
from linmod.errors import DataError
from linmod.formula.syntax import Call


def call_user(function: Callable[..., Any], call: Call, values: list[Value], block: Block) -> Value:
    run, arguments = partial(_run, function, call), list(map(_plain, values))
    if block.is_whole:
        return run(arguments, len(block))
    if any(map(_is_blank, arguments)):
        arguments = _settle_types(partial(run, length=len(block)), call, arguments)
    result = run(arguments, len(block))
    if half := len(block) // 2:
        halves = [a[:half] if isinstance(a, np.ndarray) else a for a in arguments]
        if not _agree(result[:half], run(halves, half)):
            message = (
                f"{call.function}() gives a row different values depending on the other rows, so it cannot be "
                "applied a block at a time. Use the built-in scale, mean or lag, or compute the column first."
            )
            raise DataError(call.span.annotate(message))
    return result


def _settle_types(run: Callable[[list[Any]], Value], call: Call, as_numbers: list[Any]) -> list[Any]:
    """A column with no values in this block reads as numbers, but may be text in the others. So try it as both."""
    as_text = [np.full(len(a), None) if _is_blank(a) else a for a in as_numbers]
    accepted, results = as_numbers, []
    for arguments in (as_text, as_numbers):
        with suppress(Exception):  # a function that fails on one type must be meant for the other
            results.append(run(arguments))
            accepted = arguments
    if len(results) == 2 and not _agree(*results):
        message = (
            f"{call.function}() treats NaN and None differently, and part of the data has no values to show whether "
            "its column is numbers or text. Find missing values with pandas.isna, or compute the column first."
        )
        raise DataError(call.span.annotate(message))
    return accepted


def _is_blank(argument: Any) -> bool:
    return isinstance(argument, np.ndarray) and argument.dtype != object and bool(np.isnan(argument).all())


def _run(function: Callable[..., Any], call: Call, arguments: list[Any], length: int) -> Value:
    copies = [a.copy() if isinstance(a, np.ndarray) else a for a in arguments]
    positional = [value for keyword, value in zip(call.keywords, copies) if keyword is None]
    result = function(*positional, **{keyword: value for keyword, value in zip(call.keywords, copies) if keyword})
    if np.ndim(result) not in (1, 2) or len(result) != length:
        message = f"{call.function}() returned shape {np.shape(result)}. It must return one value for each row."
        raise DataError(call.span.annotate(message))
    if np.ndim(result) == 2:
        return np.asfortranarray(result, np.float64)
    stored = read_series(pd.Series(result))
    return stored if isinstance(stored, Labels) else stored.astype(np.float64)


def _plain(value: Value) -> Any:
    """Users' functions get NumPy arrays: numbers, or objects with None for missing."""
    if not isinstance(value, Labels):
        return value
    is_text = value.has_text or not value.levels
    return value.mapped(list(map(label_text, value.levels)), None, object) if is_text else numbers(value)


def _agree(one: Value, other: Value) -> bool:
    first, second = _plain(one), _plain(other)
    if first.shape != second.shape:
        return False
    if first.dtype == object or second.dtype == object:
        return bool(((first == second) | (pd.isna(first) & pd.isna(second))).all())
    return np.allclose(first, second, rtol=1e-12, atol=0, equal_nan=True)

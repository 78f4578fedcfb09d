"""Reading the matrix of `C(g, matrix)` from whatever the user put in `env`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.columns.contrasts import ContrastMatrix, named_contrast
from linmod.data.columns.labels import clean_text, label_text
from linmod.errors import DataError


def stands_for_matrix(word: str, given: Mapping[str, Any]) -> bool:
    """Whether a contrast's name refers to `env`. Only a table hides a built-in name, such as `treatment`."""
    if word not in given:
        return False
    if named_contrast(word) is None:
        return True
    value = given[word]
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(row, list | tuple | np.ndarray) for row in value)
    return isinstance(value, ContrastMatrix | Mapping) or getattr(value, "ndim", 0) == 2


def read_matrix(name: str, value: Any) -> ContrastMatrix:
    """From an array, nested lists, a DataFrame or a mapping of names to columns. A flat list is one column."""
    if isinstance(value, ContrastMatrix):
        return value
    problem = (
        f"env[{name!r}] cannot code a factor. Give a matrix of finite numbers, "
        "with a row for each level and a column for each contrast."
    )
    try:
        if isinstance(value, Mapping):
            value = pd.DataFrame(dict(value))
        elif isinstance(value, pd.Series):
            value = value.to_frame()
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise DataError(problem) from None
    if numbers.ndim not in (1, 2) or not numbers.size or not np.isfinite(numbers).all():
        raise DataError(problem)
    rows = tuple(map(tuple, numbers.reshape(len(numbers), -1).tolist()))
    if not isinstance(value, pd.DataFrame):
        return ContrastMatrix(rows)
    return ContrastMatrix(rows, _labels(value.columns), _labels(value.index))


def _labels(index: pd.Index) -> tuple[str, ...] | None:
    """The numbers from 0 that pandas gives an axis by default name nothing."""
    if isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1:
        return None
    return tuple(clean_text(label_text(label)) for label in index.tolist())

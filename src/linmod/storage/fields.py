"""Taking values of a known type and shape from parsed JSON. Anything else raises TypeError or ValueError."""

from typing import Any, TypeVar

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.labels import Level
from linmod.design.products import FACTOR

_T = TypeVar("_T")
_LOWEST_INTEGER = FACTOR
"""A file's integers are counts, positions and widths, and only the width that marks a factor is negative."""
_HIGHEST_INTEGER = np.iinfo(np.int64).max
_LARGEST_RATIO = 1e100
"""Far beyond what any fit gives, and yet small enough that products of such numbers do not overflow."""


def one(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise _unexpected(value)
    if kind is int and isinstance(value, int) and not _LOWEST_INTEGER <= value <= _HIGHEST_INTEGER:
        raise _unexpected(value)
    _check_text(value)
    return value


def list_of(values: object, kind: type[_T]) -> list[_T]:
    return [one(value, kind) for value in one(values, list)]


def level(value: object) -> Level:
    """A factor's level. Unlike other integers, one of these may be negative or of any length."""
    if not isinstance(value, Level):
        raise _unexpected(value)
    _check_text(value)
    return value


def _check_text(value: object) -> None:
    """JSON can spell half of a surrogate pair, which pandas cannot hold. Encoding raises an error for one."""
    if isinstance(value, str):
        value.encode()


def array(values: object, *shape: int) -> Floats:
    """Finite numbers in this shape."""
    numbers = np.array(values, np.float64)
    if numbers.shape != shape or not np.isfinite(numbers).all():
        raise ValueError("an array has the wrong size or values")
    return numbers


def ratios(values: object, *shape: int) -> Floats:
    """Numbers that have no units, such as a robust variance over a classical one, and so cannot be vast."""
    numbers = array(values, *shape)
    if not (np.abs(numbers) < _LARGEST_RATIO).all():
        raise ValueError("a ratio is impossibly large")
    return numbers


def square(rows: Any, size: int) -> Floats:
    """A square matrix from rows that lack their leading zeros."""
    if len(rows) != size or not all(size - place <= len(row) <= size for place, row in enumerate(rows)):
        raise ValueError("a triangle has the wrong size")
    matrix = np.zeros((size, size), order="F")
    for place, row in enumerate(rows):
        matrix[place, size - len(row) :] = array(row, len(row))
    return matrix


def _unexpected(value: object) -> TypeError:
    return TypeError(f"{value!r:.40} is not of the expected type")

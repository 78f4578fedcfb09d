"""Proof that a later pass sees the data that the model was fitted to."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from linmod.data.columns.columns import Column, Integers
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import Frame
from linmod.errors import DataError
from linmod.threads import in_parallel

_COPIED_UP_TO = 2**16
"""Copying so few rows costs nothing, and the model then goes on working whatever happens to the original."""
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROWS_IN_CACHE = 2**15

Bits = NDArray[np.uint64]


def _array_of(column: Column) -> NDArray[Any]:
    return column.codes if isinstance(column, Labels) else column.values


def _checksum(column: Column) -> int:
    return xxhash.xxh3_64_intdigest(_array_of(column).view(np.uint8).data)


class GuardedFrame(Frame):
    """A user's table, which may share memory with arrays that the user can still write to.

    A short or scattered column is copied. A long one is used where it lies, and its checksum is kept.
    """

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame.names, frame.length)
        self.index_names, self.has_index = frame.index_names, frame.has_index
        self.dated_index = frame.dated_index
        self._frame = frame
        self._checksums: dict[str, int] = {}

    @cached_property
    def index(self) -> "pd.Index[Any]":
        return self._frame.index

    def convert(self, position: int) -> Column:
        column = self._frame.convert(position)
        array = _array_of(column)
        if array.dtype == object:
            return column
        if len(array) > _COPIED_UP_TO and array.flags.c_contiguous:
            self._checksums.setdefault(self.names[position], _checksum(column))
            return column
        if isinstance(column, Labels):
            return Labels(array.copy(), column.levels, column.rules)
        column.values = array.copy()
        return column

    def check_unchanged(self, names: Sequence[str]) -> None:
        shared = [name for name in names if name in self._checksums]
        if not shared:
            return
        checksums = in_parallel(_checksum, [self.column(name) for name in shared], self.length * len(shared))
        for name, checksum in zip(shared, checksums):
            if checksum != self._checksums[name]:
                raise DataError(
                    f"The array behind column {name!r} was overwritten after the fit. "
                    "Fit the model again, or fit it to a copy of the data."
                )


def row_fingerprints(frame: Frame, column_sets: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], int]:
    """For each set of columns, a sum of hashes of the rows. It does not depend on their order, which Dask may vary."""
    totals = dict.fromkeys(column_sets, 0)
    bits = {name: _bits(frame.column(name)) for name in {name for names in totals for name in names}}
    for start in range(0, frame.length, _ROWS_IN_CACHE):
        hashes = {name: _scrambled(values[start : start + _ROWS_IN_CACHE]) for name, values in bits.items()}
        for names in totals:
            rows = hashes[names[0]]
            for name in names[1:]:
                rows = rows * _ODD_MULTIPLIER + hashes[name]
            totals[names] += int((rows if len(names) == 1 else _scrambled(rows)).sum())
    return {names: total % 2**64 for names, total in totals.items()}


def _bits(column: Column) -> Bits:
    """64 bits for each row, which depend on its value alone."""
    if isinstance(column, Labels) or column.values.dtype == object:
        labels = column.as_labels()
        hashes = [xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in labels.texts]
        return labels.mapped(hashes, 0, np.uint64)
    if isinstance(column, Integers):
        bits = column.values.astype(np.uint64)
        return bits if column.missing is None else np.where(column.missing, _ODD_MULTIPLIER, bits)
    return (column.values if column.values.itemsize == 8 else column.as_floats()).view(np.uint64)


def _scrambled(bits: Bits) -> Bits:
    mixed = bits ^ (bits >> np.uint64(32))
    mixed *= _ODD_MULTIPLIER
    mixed ^= mixed >> np.uint64(29)
    return mixed

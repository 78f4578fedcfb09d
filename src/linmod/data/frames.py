"""Reading columns from pandas, Polars and Arrow tables."""

import sys
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.columns import CATEGORICAL, TEXT, UNORDERED_CATEGORICAL, Labels, days, logical, make_labels
from linmod.errors import DataError

Stored = np.ndarray | Labels
"""A whole column. Numbers keep their dtype until a block of them is needed."""
_COPIED_UP_TO = 2**16
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


class Frame(ABC):
    """A table that nobody else will change, which converts each column once, when first asked."""

    def __init__(self, keys: Sequence[Any], length: int) -> None:
        self.keys = keys
        self.names = column_names(keys)
        self.length = length
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._converted: dict[tuple[str, bool], tuple[Stored, bytes | None]] = {}

    @abstractmethod
    def _read(self, key: Any, as_labels: bool) -> Stored: ...

    @cached_property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.length)

    def read(self, name: str, as_labels: bool = False) -> Stored:
        if as_labels and isinstance(self._converted.get((name, False), [None])[0], Labels):
            as_labels = False  # the plain reading is labels already
        if (name, as_labels) not in self._converted:
            self._converted[name, as_labels] = _guarded(self._convert(name, as_labels))
        column, witness = self._converted[name, as_labels]
        if witness is not None and _witness(column) != witness:
            raise DataError(f"The array behind column {name!r} was overwritten after the fit. Fit a copy of the data.")
        return column

    def _convert(self, name: str, as_labels: bool) -> Stored:
        if len(self.positions) < len(self.names) and self.names.count(name) > 1:
            raise DataError(f"The data has two columns named {name!r}. Rename or drop one.")
        try:
            return self._read(self.keys[self.positions[name]], as_labels)
        except TypeError as error:
            raise DataError(f"Column {name!r} holds neither numbers nor labels ({error}). Convert it.") from None


def _guarded(column: Stored) -> tuple[Stored, bytes | None]:
    """A table built without copying follows writes to its arrays. So copy a short column, and watch a long one."""
    if len(column) > _COPIED_UP_TO:
        return column, _witness(column)
    return (
        Labels(column.codes.copy(), column.levels, column.rules) if isinstance(column, Labels) else column.copy()
    ), None


def _witness(column: Stored) -> bytes:
    return (column.codes if isinstance(column, Labels) else column)[:: len(column) // 251].tobytes()


def column_names(keys: Sequence[Any]) -> list[str]:
    return [key if type(key) is str and key.isascii() else unicodedata.normalize("NFC", str(key)) for key in keys]


_numbered = lru_cache(maxsize=16)(pd.RangeIndex)


class PandasFrame(Frame):
    def __init__(self, frame: pd.DataFrame) -> None:
        """The frame becomes this object's own."""
        super().__init__(_listed(frame.columns), len(frame))
        # pandas finds a column much faster by number than by text.
        self.keys = range(len(self.names))
        frame.columns = _numbered(len(self.keys))
        self._frame = frame

    @cached_property
    def index(self) -> pd.Index:
        return self._frame.index

    def _read(self, key: Any, as_labels: bool) -> Stored:
        return read_series(self._frame[key], as_labels)


def _listed(index: pd.Index) -> list[Any]:
    values = index.array
    return values.__arrow_array__().to_pylist() if isinstance(values, pd.arrays.ArrowStringArray) else index.tolist()


def read_series(series: pd.Series, as_labels: bool = False) -> Stored:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and not as_labels:
        return series.values
    if isinstance(dtype, pd.CategoricalDtype):
        return make_labels(series.array.codes, _listed(dtype.categories), CATEGORICAL)
    if isinstance(dtype, pd.ArrowDtype):
        return read_arrow(series.array.__arrow_array__(), as_labels)
    if dtype.kind == "c":
        raise TypeError("complex numbers")
    if dtype.kind == "b":
        return logical(series.to_numpy(np.int8, na_value=-1) if series.hasnans else series.to_numpy(np.int8))
    if not as_labels and (numbers := _as_numbers(series)) is not None:
        return numbers
    codes, values = pd.factorize(series, size_hint=1024)
    if dtype.kind != "f":
        return make_labels(codes, values.tolist())
    floats = values.to_numpy()
    are_whole = (np.abs(floats) < 2**53).all() and (floats % 1 == 0).all()
    return make_labels(codes, floats.astype(np.int64).tolist() if are_whole else list(floats))


def _as_numbers(series: pd.Series) -> Stored | None:
    if series.dtype.kind in "fiu":
        return series.to_numpy(np.float64, na_value=np.nan)
    if isinstance(series.dtype, pd.PeriodDtype):
        return days(series.dt.start_time.to_numpy())
    if series.dtype.kind in "mM":
        return days((series.dt.tz_convert(None) if isinstance(series.dtype, pd.DatetimeTZDtype) else series).to_numpy())
    if series.dtype != object or (len(series) and isinstance(series.iloc[0], str)):
        return None
    present = series.notna().to_numpy()
    values, numbers = series.to_numpy()[present], np.full(len(series), np.nan)
    kind = pd.api.types.infer_dtype(values)
    if kind == "boolean":
        return read_series(series.astype("boolean"))
    if kind in _NUMBER_KINDS or (kind.startswith("mixed") and all(isinstance(v, Real | Decimal) for v in values)):
        numbers[present] = values.astype(np.float64)
    elif kind in ("date", "datetime", "datetime64"):
        numbers[present] = days(pd.to_datetime(values, utc=True).tz_convert(None).to_numpy())
    elif kind in ("timedelta", "timedelta64"):
        numbers[present] = days(pd.to_timedelta(values).to_numpy())
    else:
        return None
    return numbers


class ArrowFrame(Frame):
    def __init__(self, table: Any, plain_text: frozenset[str] = frozenset()) -> None:
        """`plain_text` names columns that are dictionaries only because the reader made them so."""
        super().__init__(table.column_names, table.num_rows)
        self._table, self._plain_text = table, plain_text

    def _read(self, key: Any, as_labels: bool) -> Stored:
        column = read_arrow(self._table[key], as_labels)
        return Labels(column.codes, column.levels) if key in self._plain_text and isinstance(column, Labels) else column


def read_arrow(column: Any, as_labels: bool = False) -> Stored:
    """Convert a chunked array."""
    pa = sys.modules["pyarrow"]
    kind, is_ = column.type, pa.types
    if is_.is_dictionary(kind) or is_.is_string(kind) or is_.is_large_string(kind) or is_.is_string_view(kind):
        encoded = column.dictionary_encode()
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
        codes = encoded.indices if is_.is_signed_integer(encoded.indices.type) else encoded.indices.cast(pa.int32())
        codes = (codes.fill_null(-1) if codes.null_count else codes).to_numpy()
        return make_labels(codes, encoded.dictionary.to_pylist(), CATEGORICAL if is_.is_dictionary(kind) else TEXT)
    if (is_.is_floating(kind) or is_.is_integer(kind)) and not as_labels:
        return column.chunk(0).to_numpy(zero_copy_only=False) if column.num_chunks == 1 else column.to_numpy()
    if is_.is_decimal(kind):
        return read_arrow(column.cast(pa.float64()), as_labels)
    return read_series(column.to_pandas(date_as_object=False, integer_object_nulls=True), as_labels)


class PolarsFrame(Frame):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns, frame.height)
        self._frame = frame

    def _read(self, key: Any, as_labels: bool) -> Stored:
        pl, column = sys.modules["polars"], self._frame.get_column(key)
        kind = column.dtype
        if kind.is_numeric() and not as_labels:
            return (column.cast(pl.Float64) if kind.is_decimal() else column).to_numpy()
        if kind == pl.Boolean:
            return logical(column.cast(pl.Int8).fill_null(-1).to_numpy())
        if kind not in (pl.String, pl.Categorical, pl.Enum):
            exact = kind.is_integer() and column.null_count()
            return read_series(pd.Series(column.to_list(), dtype="Int64") if exact else pd.Series(column.to_numpy()),
                               as_labels)  # fmt: skip
        if kind == pl.Enum:
            codes = np.nan_to_num(column.to_physical().to_numpy(), nan=-1).astype(np.int32)
            return make_labels(codes, kind.categories.to_list(), CATEGORICAL)
        codes, distinct = pd.factorize(column.hash().to_numpy(), size_hint=1024)
        examples = np.empty(len(distinct), np.int64)
        examples[codes] = np.arange(len(codes))
        levels = [column.item(row) for row in examples.tolist()]
        return make_labels(codes, levels, TEXT if kind == pl.String else UNORDERED_CATEGORICAL)

"""Tables in memory behind one interface: pandas, Polars and Arrow."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from linmod.data.columns.columns import Column, Identifiers, Integers, Numbers
from linmod.data.columns.labels import CATEGORIES, SORTED_CATEGORIES, TEXT, Labels
from linmod.data.frames.unpacking import from_arrow, from_pandas, from_period_numbers, from_polars, listed
from linmod.errors import DataError

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa


class DatedIndex(NamedTuple):
    """An index that has one level of dates or periods. The names are those of its levels as columns."""

    time: str
    units: tuple[str, ...]
    """The other levels."""


class Frame(ABC):
    """A table that converts each of its columns once, when it is first asked for."""

    index_names: Sequence[str] = ()
    """The names that are levels of the index. A formula can name them, but `.` does not stand for them."""
    dated_index: DatedIndex | None = None
    has_index = False
    """Whether the rows have labels of their own. Otherwise they are numbered from 0."""
    totals: Mapping[int, str] = {}
    """The positions of rows that seem to hold totals, each with the error to give if a fit would use it."""

    def __init__(self, names: list[str], length: int) -> None:
        self.names, self.length = names, length
        self._positions = {name: position for position, name in enumerate(names)}
        self._columns: dict[str, Column] = {}
        self._labels: dict[str, Labels] = {}
        self._identifiers: dict[str, Integers] = {}

    @abstractmethod
    def convert(self, position: int) -> Column:
        """The column at this position. A TypeError says what it holds instead of usable values."""

    @cached_property
    def index(self) -> "pd.Index[Any]":
        return pd.RangeIndex(self.length)

    def column(self, name: str) -> Column:
        """The column's values. A file's frame refuses here if they could be read in more than one way."""
        return self.stored(name)

    def stored(self, name: str) -> Column:
        if name not in self._columns:
            if len(self._positions) < len(self.names) and self.names.count(name) > 1:
                raise DataError(f"The data has two columns named {name!r}. Rename or drop one.")
            try:
                self._columns[name] = self.convert(self._positions[name])
            except TypeError as error:
                raise DataError(f"Column {name!r} holds neither numbers nor labels ({error}). Convert it.") from None
        return self._columns[name]

    def has_converted(self, name: str) -> bool:
        return name in self._columns

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            self._check_labels(name)
            self._labels[name] = self.stored(name).as_labels()
        return self._labels[name]

    def identifiers(self, name: str) -> Identifiers:
        """Like `labels`, but whole numbers stay as they are."""
        if name not in self._identifiers:
            column = self.stored(name)
            whole = column.as_integers() if isinstance(column, Numbers) else column
            if not isinstance(whole, Integers):
                return self.labels(name)
            self._check_labels(name)
            self._identifiers[name] = whole
        return self._identifiers[name]

    def _check_labels(self, name: str) -> None:  # noqa: B027
        """A file's frame refuses here if two of the column's spellings would become one label."""

    def matching(self, wanted: Sequence[str]) -> "Frame":
        """The frame with its columns spelled as wanted, if it is a file's. In a header, letter case does not matter."""
        return self

    def check_unchanged(self, names: Sequence[str]) -> None:  # noqa: B027
        """Raise an error if any of these columns has changed since it was first read. Most frames cannot change."""

    def only(self, names: Sequence[str]) -> "ColumnFrame":
        """A frame of these columns, which refers to nothing else of this one but its index."""
        self.check_unchanged(names)
        frame = ColumnFrame({name: self.stored(name) for name in names}, self.length)
        frame._labels = {name: self._labels[name] for name in names if name in self._labels}
        frame.index, frame.has_index = self.index, self.has_index
        frame.index_names = [name for name in self.index_names if name in names]
        if self.dated_index is not None and {self.dated_index.time, *self.dated_index.units} <= set(names):
            frame.dated_index = self.dated_index
        return frame


class ColumnFrame(Frame):
    """Columns that are converted already."""

    def __init__(self, columns: Mapping[str, Column], length: int) -> None:
        super().__init__(list(columns), length)
        self._columns = dict(columns)

    def convert(self, position: int) -> Column:
        return self._columns[self.names[position]]


def column_names(keys: Sequence[object]) -> list[str]:
    return [key if type(key) is str and key.isascii() else _column_name(key) for key in keys]


def _column_name(key: object) -> str:
    """The levels of a column under a MultiIndex are joined, so that ("wage", "mean") is wage_mean."""
    parts = key if isinstance(key, tuple) else (key,)
    return unicodedata.normalize("NFC", "_".join(text for text in map(str, parts) if text))


def pandas_index_names(schema: "pa.Schema") -> list[str]:
    """The columns of an Arrow table that were the index of a pandas frame."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return column_names([name for name in stored if isinstance(name, str)])


def dated_levels(levels: Sequence[str], is_date: Sequence[bool]) -> DatedIndex | None:
    if sum(is_date) != 1:
        return None
    time = levels[list(is_date).index(True)]
    return DatedIndex(time, tuple(level for level in levels if level != time))


def arrow_dated_index(schema: "pa.Schema") -> DatedIndex | None:
    """The index of the pandas frame that an Arrow table was made from, if it had dates."""
    described = (schema.pandas_metadata or {}).get("columns", [])
    is_date = [str(column.get("numpy_type")).startswith(("datetime64", "period")) for column in described]
    dates = column_names([column.get("field_name") for column, own in zip(described, is_date) if own])
    levels = [name for name in pandas_index_names(schema) if name in column_names(schema.names)]
    return dated_levels(levels, [level in dates for level in levels])


class IndexLevels(NamedTuple):
    """The levels of a pandas index, as columns."""

    positions: Mapping[str, int]
    """For each level that has a name which no column hides, its place in the index."""
    dated: DatedIndex | None

    @classmethod
    def of(cls, index: "pd.Index[Any]", columns: list[str]) -> "IndexLevels":
        if isinstance(index, pd.RangeIndex) and index.name is None:
            return _NO_LEVELS
        levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
        is_date = [isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) for level in levels]
        has_time = sum(is_date) == 1
        positions: dict[str, int] = {}
        for position, key in enumerate(index.names):
            if key is not None and _column_name(key) not in [*columns, *positions]:
                positions[_column_name(key)] = position
            elif has_time:
                # The levels stand in for `time` and `panel`, so each needs a name, and one that no column has.
                positions["(index)" if is_date[position] else f"(index level {position})"] = position
        return cls(positions, dated_levels(list(positions), is_date) if has_time else None)


_NO_LEVELS = IndexLevels({}, None)
_numbered = lru_cache(maxsize=16)(pd.RangeIndex)


class PandasFrame(Frame):
    """A pandas DataFrame. The named levels of its index are columns too."""

    has_index = True

    def __init__(self, frame: pd.DataFrame) -> None:
        """The frame becomes this object's own."""
        names = column_names(frame.columns.tolist() if frame.columns.nlevels > 1 else listed(frame.columns.array))
        self._levels, self.dated_index = IndexLevels.of(frame.index, names)
        self.index_names = list(self._levels)
        super().__init__([*names, *self.index_names], len(frame))
        # pandas finds a column much faster by number than by text.
        frame.columns = _numbered(len(names))
        self._frame, self._column_count = frame, len(names)

    @cached_property
    def index(self) -> "pd.Index[Any]":
        return self._frame.index

    def convert(self, position: int) -> Column:
        if position < self._column_count:
            return from_pandas(self._frame[position])
        return from_pandas(self.index.get_level_values(self._levels[self.names[position]]))


class ArrowFrame(Frame):
    """An Arrow table."""

    def __init__(self, table: "pa.Table", plain_text: frozenset[str] = frozenset()) -> None:
        """`plain_text` names columns that are dictionaries only because the reader made them so."""
        super().__init__(column_names(table.column_names), table.num_rows)
        self._table, self._plain_text = table, plain_text

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        described = (self._table.schema.pandas_metadata or {}).get("columns", [])
        return {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}

    def convert(self, position: int) -> Column:
        field, values = self._table.schema.field(position), self._table.column(position)
        if field.name in self._plain_text:
            return from_arrow(values, TEXT)
        # Until pandas has registered its type for periods, Arrow reads them as integers and notes what they were.
        if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period" and str(field.type) == "int64":
            return from_period_numbers(values, field.metadata[b"ARROW:extension:metadata"])
        # pandas and R write a factor's levels in the user's order. Others write them in the order they were met.
        is_factor = field.name in self._pandas_categoricals
        column = from_arrow(
            values, CATEGORIES if is_factor or b"r" in (self._table.schema.metadata or {}) else SORTED_CATEGORIES
        )
        if is_factor and not isinstance(column, Labels):  # Parquet stores categories that are numbers as plain numbers
            labels = column.as_labels()
            return Labels(labels.codes, labels.levels, SORTED_CATEGORIES)
        return column


class PolarsFrame(Frame):
    """A Polars DataFrame."""

    def __init__(self, frame: "pl.DataFrame") -> None:
        super().__init__(column_names(frame.columns), frame.height)
        self._frame = frame

    def convert(self, position: int) -> Column:
        return from_polars(self._frame.to_series(position))

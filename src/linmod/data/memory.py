"""Data in memory, kept so that later changes by its owner cannot reach a model."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linmod import elsewhere
from linmod.data.columns.columns import LARGEST_EXACT, Column
from linmod.data.frames.fingerprints import GuardedFrame
from linmod.data.frames.frames import ArrowFrame, Frame, PandasFrame, PolarsFrame, arrow_dated_index, pandas_index_names
from linmod.data.source import Block, Merge, ReadPlan, Source, T, fold, split_frame
from linmod.errors import DataError, listing
from linmod.threads import in_parallel

_ALWAYS_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_LONG_COLUMN = 2**16


class MemorySource(Source):
    """A frame in memory, and any arrays that were given beside it. A short one is a single block."""

    def __init__(self, frame: Frame, attached: Mapping[str, Column] | None = None, paths: Sequence[Path] = ()) -> None:
        self.frame, self.attached, self.paths = frame, attached or {}, paths
        self.names, self.index_names = frame.names, frame.index_names
        self.dated_index = frame.dated_index

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        self.frame.check_unchanged(plan.columns)
        values = self.frame.length * len(plan.columns)
        if self.frame.length > _LONG_COLUMN:
            # Otherwise every thread would convert the same columns, each for its own first block.
            own = [name for name in plan.columns if name not in self.attached and not self.frame.has_converted(name)]
            in_parallel(self.frame.stored, own, self.frame.length * len(own))
        if not plan.whole and self.frame.length > plan.height:
            return fold(split_frame(self.frame, plan, attached=self.attached), function, merge, values)
        block = Block(self.frame, 0, self.frame.length, is_whole=True, attached=self.attached)
        block.parcel = plan.parcels.get(block.key)
        if plan.neighbours:
            block.neighbours = plan.neighbours[block.frame_key](block)
        return function(block)

    def only(self, names: Sequence[str]) -> "MemorySource":
        attached = {name: column for name, column in self.attached.items() if name in names}
        return MemorySource(self.frame.only([name for name in names if name not in attached]), attached, self.paths)

    def matching(self, wanted: Sequence[str]) -> "MemorySource":
        frame = self.frame.matching(wanted)
        return self if frame is self.frame else MemorySource(frame, self.attached, self.paths)

    def with_attached(self, attached: Mapping[str, Column]) -> "MemorySource":
        return MemorySource(self.frame, attached, self.paths)

    def attach(self, name: str, values: Any, absent: float | None = None) -> "MemorySource":
        is_flat = pd.api.types.is_list_like(values, allow_sets=False) and getattr(values, "ndim", 1) == 1
        if isinstance(values, pd.Series):
            values = self._aligned(name, values, absent)
        elif is_flat and hasattr(values, "__len__") and len(values) == self.frame.length:
            values = pd.Series(values)
        else:
            message = f"{name} must be an expression, or one value for each of the {self.frame.length:,} rows."
            raise DataError(f"{message} {elsewhere.ROW_NUMBERS}" if name == "(subset)" else message)
        column = PandasFrame(values.to_frame(name).copy()).column(name)
        return self.with_attached({**self.attached, name: column})

    def _aligned(self, name: str, series: "pd.Series[Any]", absent: float | None) -> "pd.Series[Any]":
        index = self.frame.index
        if series.index.equals(index):
            return series
        # Rows without labels are numbered. A Series of some of them in order, as `residuals` is, can mean only those.
        if not self.frame.has_index and not (series.index.is_monotonic_increasing and series.index.isin(index).all()):
            raise DataError(
                f"{name} is a Series, which is aligned by index, but the data has no index to align it with. "
                "If its values are in the order of the data's rows, pass .to_numpy()."
            )
        positions = series.index.get_indexer(index) if series.index.is_unique else None
        if positions is not None and absent is not None and series.index.isin(index).all():
            return _reindexed(series, index, absent)
        if positions is None or (positions < 0).any():
            cause = "repeats labels" if positions is None else f"lacks {listing(index[positions < 0].tolist())}"
            raise DataError(
                f"{name} is a Series, which is aligned by index, but its index {cause}. "
                "Give it the data's index, or pass .to_numpy() to match by position."
            )
        return series.iloc[positions]


def _reindexed(series: "pd.Series[Any]", index: "pd.Index[Any]", absent: float) -> "pd.Series[Any]":
    if not np.isnan(absent):
        return series.reindex(index, fill_value=absent)
    # Plain integers would become floats to make room for NaN, and long identifiers would merge.
    return (series.convert_dtypes() if series.dtype.kind in "iu" else series).reindex(index)


def snapshot(data: Any) -> Frame | None:
    """A frame that keeps today's values, at no cost where the library copies on write. None for other objects."""
    if isinstance(data, pd.DataFrame):
        if _ALWAYS_COPY_ON_WRITE or pd.options.mode.copy_on_write is True:
            return GuardedFrame(PandasFrame(data.copy(deep=False)))
        return PandasFrame(data.copy())
    if isinstance(data, Mapping | pd.Series):
        return _from_mapping(dict(data.items()))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_mapping({name: data[name] for name in data.dtype.names})
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "DataFrame"):
        return GuardedFrame(PolarsFrame(data.clone()))
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        import pyarrow

        frame = ArrowFrame(table := pyarrow.table(data))
        frame.index_names = pandas_index_names(table.schema)
        frame.dated_index = arrow_dated_index(table.schema)
        return GuardedFrame(frame)
    return None


def _from_mapping(columns: Mapping[Any, Any]) -> Frame:
    arrays = {name: values for name, values in columns.items() if pd.api.types.is_list_like(values)}
    indexes = [values.index for values in arrays.values() if isinstance(values, pd.Series)]
    if len(indexes) < len(arrays) and not all(index.equals(indexes[0]) for index in indexes):
        raise DataError(
            "The data mixes plain arrays with Series whose indexes differ, so the arrays' rows cannot be matched. "
            "Give all the columns as Series, or all as arrays."
        )
    try:
        table = pd.DataFrame(
            {name: _exactly(values) for name, values in columns.items()},
            index=None if arrays else pd.RangeIndex(1),
            copy=True,
        )
    except (TypeError, ValueError) as error:
        lengths = ", ".join(f"{name}: {np.shape(values)}" for name, values in list(arrays.items())[:8])
        raise DataError(f"The columns do not form a table ({lengths}). Give flat arrays of one length.") from error
    frame = PandasFrame(table)
    frame.has_index = bool(indexes)
    return frame


def _would_be_rounded(value: object) -> bool:
    return type(value) is np.float32 or (type(value) is int and abs(value) >= LARGEST_EXACT)


def _exactly(values: Any) -> Any:
    """pandas makes float64 of numbers with gaps among them, which merges long identifiers and hides float32."""
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iu":
        return np.array(values.tolist(), object)
    if isinstance(values, list | tuple) and any(map(_would_be_rounded, values)):
        return np.fromiter(values, object, len(values))
    return values

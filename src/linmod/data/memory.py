"""Data in memory, kept so that later changes by its owner cannot reach a model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmod.data.frames import ArrowFrame, Frame, PandasFrame, PolarsFrame, Stored
from linmod.data.source import Block, Merge, Needs, Source, T, fold, split_frame
from linmod.errors import DataError, listing

_ALWAYS_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class MemorySource(Source):
    def __init__(self, frame: Frame, attached: Mapping[str, Stored] | None = None) -> None:
        self.frame, self.attached = frame, attached or {}
        self.names = frame.names

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], needs: Needs) -> T:
        if needs.whole or self.frame.length <= needs.height:
            return function(self.whole())
        blocks = (
            block.overridden({name: values[block.first : block.stop] for name, values in self.attached.items()})
            for block in split_frame(self.frame, needs)
        )
        return fold(blocks, function, merge)

    def whole(self) -> Block:
        return Block(self.frame, 0, self.frame.length, is_whole=True, overrides=self.attached)

    def attach(self, name: str, values: Any, absent: float | None = None) -> "MemorySource":
        is_flat = pd.api.types.is_list_like(values, allow_sets=False) and getattr(values, "ndim", 1) == 1
        if isinstance(values, pd.Series):
            values = self._aligned(name, values, absent)
        elif is_flat and hasattr(values, "__len__") and len(values) == self.frame.length:
            values = pd.Series(values)
        else:
            raise DataError(f"{name} must be an expression, or one value for each of the {self.frame.length:,} rows.")
        column = PandasFrame(values.to_frame(name).copy()).read(name)
        return MemorySource(self.frame, {**self.attached, name: column})

    def _aligned(self, name: str, series: pd.Series, absent: float | None) -> pd.Series:
        index = self.frame.index
        if series.index.equals(index):
            return series
        positions = series.index.get_indexer(index) if series.index.is_unique else None
        if positions is not None and absent is not None and series.index.isin(index).all():
            return series.reindex(index, fill_value=absent)
        if positions is None or (positions < 0).any():
            cause = "repeats labels" if positions is None else f"lacks {listing(index[positions < 0].tolist())}"
            raise DataError(
                f"{name} is a Series, which is aligned by index, but its index {cause}. "
                "Give it the data's index, or pass .to_numpy() to match by position."
            )
        return series.iloc[positions]


def snapshot(data: Any) -> Frame | None:
    """A frame that keeps today's values, at no cost where the library copies on write. None for other objects."""
    if isinstance(data, pd.DataFrame):
        return PandasFrame(data.copy(deep=not (_ALWAYS_COPY_ON_WRITE or pd.options.mode.copy_on_write is True)))
    if isinstance(data, Mapping | pd.Series):
        return PandasFrame(_from_mapping(dict(data.items())))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return PandasFrame(pd.DataFrame(data, copy=True))
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "DataFrame"):
        return PolarsFrame(data.clone())
    if library == "pyarrow" and kind in ("Table", "RecordBatch"):
        import pyarrow

        return ArrowFrame(pyarrow.table(data))
    return None


def _from_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    arrays = {name: values for name, values in columns.items() if pd.api.types.is_list_like(values)}
    try:
        return pd.DataFrame(columns, index=None if arrays else pd.RangeIndex(1), copy=True)
    except (TypeError, ValueError) as error:
        lengths = ", ".join(f"{name}: {np.shape(values)}" for name, values in list(arrays.items())[:8])
        raise DataError(f"The columns do not form a table ({lengths}). Give flat arrays of one length.") from error

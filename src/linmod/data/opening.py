"""From whatever the user calls data to a source."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from linmod.data.columns.column_types import ColumnType
from linmod.data.dask_source import DaskSource
from linmod.data.files.scan import Scan
from linmod.data.memory import MemorySource, snapshot
from linmod.data.source import Source
from linmod.errors import DataError, require


def open_source(
    data: Any,
    wanted: Callable[[], Sequence[str]],
    fitted_types: Mapping[str, ColumnType] | None = None,
    keeps_empty_rows: bool = False,
) -> Source:
    """The last three arguments matter only to files.

    wanted: gives the column names that the formula mentions, by which a header is found.
    fitted_types: for new data, the types that the columns had in the fit.
    keeps_empty_rows: for prediction, where leaving a row out would shift the results of those after it.
    """
    if isinstance(data, Source):
        return data.unmatched
    if (frame := snapshot(data)) is not None:
        return MemorySource(frame)
    is_list = isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data)
    if is_list or isinstance(data, Scan | str | os.PathLike):
        require("pyarrow", "files")
        from linmod.data.files.opening import open_files

        return open_files(
            data if isinstance(data, Scan) else Scan(data), wanted(), fitted_types or {}, keeps_empty_rows
        )
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return DaskSource(data)
    remedy = (
        "Call .collect() on it first."
        if hasattr(data, "collect")
        else "Pass a pandas, Polars or Dask frame, an Arrow table, a mapping of names to arrays, or a file's path."
    )
    raise DataError(f"A {type(data).__name__} cannot be used as data. {remedy}")

"""From whatever the user calls data to a source."""

import os
from collections.abc import Callable
from typing import Any

from linmod.data.cluster import DaskSource
from linmod.data.files import Scan, open_files
from linmod.data.memory import MemorySource, snapshot
from linmod.data.source import Source
from linmod.errors import DataError


def open_source(data: Any, expected: Callable[[], list[str]]) -> Source:
    """`expected` gives column names that the formula mentions, by which a file's header row is found."""
    if (frame := snapshot(data)) is not None:
        return MemorySource(frame)
    if isinstance(data, Scan | str | os.PathLike):
        return open_files(data, expected())
    if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
        return open_files(Scan(data), expected())
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return DaskSource(data)
    remedy = (
        "Call .collect() on it first."
        if hasattr(data, "collect")
        else "Pass a pandas, Polars or Dask frame, an Arrow table, a mapping of names to arrays, or a file's path."
    )
    raise DataError(f"A {type(data).__name__} cannot be used as data. {remedy}")

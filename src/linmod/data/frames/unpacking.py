"""Unpacking a pandas, Arrow or Polars column into the plain arrays that `conversion` takes.

Arrow and Polars are optional, and are imported only when a column of theirs arrives.
"""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.columns.columns import Column, Dates, Numbers, dates_from_index
from linmod.data.columns.labels import (
    CATEGORIES,
    RANKED_CATEGORIES,
    SORTED_CATEGORIES,
    TEXT,
    Labels,
    LevelRules,
    join_labels,
)
from linmod.data.frames.conversion import (
    from_array,
    from_categories,
    from_distinct,
    from_objects,
    from_periods,
    has_long_numbers,
    labels_of_objects,
)

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa


def from_pandas(series: "pd.Series[Any] | pd.Index[Any]") -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(np.asarray(series.values))
    if isinstance(dtype, pd.CategoricalDtype):
        categorical: Any = series.array
        return _from_categorical(categorical)
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(series.array.__arrow_array__())
    if isinstance(dtype, pd.StringDtype):
        if dtype.storage == "python":
            return labels_of_objects(np.asarray(series.array, object))
        codes, distinct = series.array.factorize()
        return from_distinct(codes, listed(distinct))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return dates_from_index(pd.DatetimeIndex(series))
    if isinstance(dtype, pd.PeriodDtype):
        return from_periods(pd.PeriodIndex(series))
    if isinstance(dtype, pd.SparseDtype) or not hasattr(dtype, "numpy_dtype"):
        return from_array(np.asarray(series))
    # What is left are the nullable numbers and truth values.
    values = series.to_numpy(dtype.numpy_dtype, na_value=np.nan if dtype.kind == "f" else dtype.type(0))
    return from_array(values, np.asarray(series.isna()) if series.hasnans else None)


def _from_categorical(categorical: pd.Categorical) -> Labels:
    rules, categories = RANKED_CATEGORIES if categorical.ordered else CATEGORIES, categorical.categories
    if isinstance(categories.dtype, pd.StringDtype):
        return from_distinct(categorical.codes, listed(categories.array), rules)
    return from_categories(categorical.codes, from_pandas(categories), rules)


def listed(array: Any) -> list[Any]:
    """A pandas array as a list. Its own `tolist` is slow on text that Arrow stores."""
    return array.__arrow_array__().to_pylist() if isinstance(array, pd.arrays.ArrowStringArray) else array.tolist()


def from_arrow(column: "pa.ChunkedArray", unordered: LevelRules = SORTED_CATEGORIES) -> Column:
    """`unordered` says what an unordered dictionary stands for. Its order is usually that of first appearance."""
    import pyarrow as pa

    kind, types = column.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        stored = pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
        if kind.extension_name == "pandas.period":
            return from_period_numbers(stored, kind.__arrow_ext_serialize__())
        return from_arrow(stored.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else stored)
    if types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        return from_arrow(pc.run_end_decode(column))
    if types.is_dictionary(kind):
        return _from_dictionaries(column, RANKED_CATEGORIES if kind.ordered else unordered)
    if is_arrow_text(kind):
        return _from_dictionaries(pa.chunked_array([column.dictionary_encode().combine_chunks()]), TEXT)
    if types.is_decimal(kind):
        # Arrow's own cast from decimals to floats can be wrong in the last digit, and its cast from text is not.
        numbers = column.cast(pa.string()).cast(pa.float64()).to_numpy()
        return _from_list(column.to_pylist()) if has_long_numbers(numbers) else Numbers(numbers)
    if (types.is_integer(kind) or types.is_boolean(kind)) and column.null_count:
        return from_array(column.fill_null(pa.scalar(0).cast(kind)).to_numpy(), column.is_null().to_numpy())
    if types.is_timestamp(kind):
        return _zoned(column.to_numpy(), kind.tz)
    if types.is_nested(kind):
        raise TypeError("several values in each row")
    if types.is_primitive(kind) and not types.is_time(kind) and not types.is_interval(kind):
        return from_array(
            column.chunk(0).to_numpy(zero_copy_only=False) if column.num_chunks == 1 else column.to_numpy()
        )
    return _from_list(column.to_pylist())


def from_period_numbers(column: "pa.ChunkedArray", description: bytes) -> Dates:
    """pandas stores a period in Arrow as its number, and its length in the type's description."""
    numbers = column.fill_null(np.iinfo(np.int64).min).to_numpy()
    return from_periods(pd.PeriodIndex.from_ordinals(numbers, freq=json.loads(description)["freq"]))


def is_arrow_text(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _from_dictionaries(column: "pa.ChunkedArray", rules: LevelRules) -> Labels:
    """Each chunk has a dictionary of its own, and Arrow cannot join them if they hold nulls or outgrow their codes."""
    import pyarrow as pa

    parts = []
    for chunk in column.chunks:
        indices = chunk.indices if pa.types.is_signed_integer(chunk.indices.type) else chunk.indices.cast(pa.int32())
        codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
        if is_arrow_text(chunk.dictionary.type):
            parts.append(from_distinct(codes, chunk.dictionary.to_pylist(), rules))
        else:
            parts.append(from_categories(codes, from_arrow(pa.chunked_array([chunk.dictionary])), rules))
    if not parts:
        return Labels(np.zeros(0, np.int8), (), rules)
    return parts[0] if len(parts) == 1 else join_labels(parts)


def from_polars(series: "pl.Series") -> Column:
    import polars as pl

    kind = series.dtype
    if kind.is_nested():
        raise TypeError("several values in each row")
    if isinstance(kind, pl.Enum):
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return from_distinct(codes, kind.categories.to_list(), RANKED_CATEGORIES)
    if kind in (pl.String, pl.Categorical):
        codes, hashes = pd.factorize(series.hash().to_numpy(), size_hint=1024)
        examples = np.empty(len(hashes), np.int64)
        examples[codes] = np.arange(len(codes))
        return from_distinct(codes, series.gather(examples).to_list(), TEXT if kind == pl.String else SORTED_CATEGORIES)
    if kind.is_decimal() or (kind.is_integer() and "128" in str(kind)):
        numbers = series.cast(pl.String).cast(pl.Float64).to_numpy()
        return _from_list(series.to_list()) if has_long_numbers(numbers) else Numbers(numbers)
    if (kind.is_integer() or kind == pl.Boolean) and series.null_count():
        return from_array(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    if isinstance(kind, pl.Datetime):
        return _zoned(series.to_numpy(), kind.time_zone)
    return from_array(series.to_numpy())


def _zoned(values: Any, zone: str | None) -> Dates:
    return Dates(values, None if zone is None else pd.DatetimeTZDtype(tz=zone).tz)


def _from_list(values: list[object]) -> Column:
    return from_objects(np.fromiter(values, object, len(values)))

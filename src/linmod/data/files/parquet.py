"""Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet

from linmod.data.columns.column_types import ColumnType, type_of
from linmod.data.files.file import TypedFile
from linmod.data.files.finding import FoundFile
from linmod.data.files.scan import Scan
from linmod.data.frames.frames import ArrowFrame, Frame, arrow_dated_index, column_names, pandas_index_names
from linmod.data.frames.unpacking import is_arrow_text

_BUFFER_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class ParquetFile(TypedFile):
    """A Parquet file, read in batches and only in the columns that are needed."""

    schema: pa.Schema
    coded_text: frozenset[str]
    """Text columns that are read as dictionaries, which spares making a string for each row."""

    @classmethod
    def open(cls, found: FoundFile, scan: Scan) -> "ParquetFile":
        with _opened(found) as file:
            schema, metadata = file.schema_arrow, file.metadata
        text = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
        for place in range(metadata.num_columns):
            name = metadata.schema.column(place).path
            chunks = (metadata.row_group(group).column(place) for group in range(metadata.num_row_groups))
            # Arrow cannot make a dictionary of text that is stored as differences.
            if name in text and any("DELTA" in encoding for chunk in chunks for encoding in chunk.encodings):
                text.remove(name)
        names = column_names(schema.names)
        # An index without a name is of no use, unless it has dates, which are the default time.
        if arrow_dated_index(schema) is None:
            names = ["" if name.startswith("__index_level_") else name for name in names]
        return cls(found, scan, names, metadata.num_rows, schema, frozenset(text))

    @property
    def index_names(self) -> Sequence[str]:
        return pandas_index_names(self.schema)

    def frames(self, positions: Sequence[int], height: int) -> Iterator[Frame]:
        keys = [self.schema.names[position] for position in positions]
        # Arrow takes "a.b" to mean a field of the column "a" too, and a repeated name to mean both its columns.
        is_whole = len(keys) == len(self.names)
        with _opened(self.found, self.coded_text) as file:
            if height >= self.length:
                batches: Iterable[pa.Table] = [file.read(None if is_whole else keys)]
            else:
                batches = map(pa.table, file.iter_batches(height, columns=None if is_whole else keys))
            for table in batches:
                chosen = table if is_whole else table.select(keys)
                yield ArrowFrame(chosen.replace_schema_metadata(self.schema.metadata), self.coded_text)

    def column_type(self, position: int) -> ColumnType | None:
        field = self.schema.field(position)
        stored = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_null(stored) or pa.types.is_nested(stored):
            return None
        if is_arrow_text(stored):
            return ColumnType("text")
        return type_of(ArrowFrame(pa.schema([field]).empty_table()).convert(0))


def _opened(found: FoundFile, as_dictionaries: frozenset[str] = frozenset()) -> pyarrow.parquet.ParquetFile:
    # Spark's old timestamps are read as nanoseconds by default, in which dates after 2262 wrap around.
    return pyarrow.parquet.ParquetFile(
        found.path,
        read_dictionary=list(as_dictionaries),
        coerce_int96_timestamp_unit="us",
        pre_buffer=False,
        buffer_size=_BUFFER_BYTES,
    )

"""Opening files: find them, describe each, and end with a schema and the source that reads by it."""

import sys
from collections.abc import Mapping, Sequence

import pyarrow as pa

from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import Integers, Numbers
from linmod.data.files.delimited import DelimitedFile
from linmod.data.files.file import File, TextFile, TypedFile
from linmod.data.files.file_frames import WholeFileFrame
from linmod.data.files.finding import FoundFile, find_files, naming
from linmod.data.files.labelled import LabelledFile
from linmod.data.files.parquet import ParquetFile
from linmod.data.files.parsing import find_totals
from linmod.data.files.scan import (
    COMPRESSIONS,
    LABELLED_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Scan,
)
from linmod.data.files.schema import Schema, folder_columns
from linmod.data.files.streaming import FileSource
from linmod.data.files.text_rows import text_batches
from linmod.data.files.totals import Outline
from linmod.data.files.workbook import Workbook
from linmod.data.frames.frames import Frame
from linmod.data.memory import MemorySource
from linmod.data.source import Source
from linmod.errors import DataError, suggestion

READ_WHOLE_BELOW = 32 * 2**20


def open_files(
    scan: Scan, wanted: Sequence[str], fitted_types: Mapping[str, ColumnType], keeps_empty_rows: bool
) -> Source:
    """`wanted` are the column names that the formula mentions, by which a header is found."""
    found = find_files(scan.path)
    files = tuple(file for file in (_open(own, scan, wanted) for own in found) if any(file.names))
    if not files:
        raise DataError(f"{found[0].path} is empty. It needs a header row and rows of data.")
    spellings = tuple([*file.names, *folder_columns(file)] for file in files)
    schema = Schema(scan, files, spellings, fitted_types, keeps_empty_rows).matching(wanted)
    # Files may also differ from each other in letter case, and then the first one's spelling serves for all.
    schema = schema.matching([*wanted, *(name for name in schema.spellings[0] if name not in wanted)])
    if not fitted_types:
        _check_stated_names(scan, schema.names)
    first = files[0]
    can_stream = isinstance(first, DelimitedFile | ParquetFile)
    is_small = scan.batch_rows is None and first.found.stamp.size < READ_WHOLE_BELOW
    if len(found) == 1 and not first.found.partition and (is_small or not can_stream):
        return MemorySource(_read_whole(schema, wanted), paths=[first.found.path])
    return FileSource(schema)


def _open(found: FoundFile, scan: Scan, wanted: Sequence[str]) -> File:
    with naming(found.path):
        if found.suffix in (*TEXT_SUFFIXES, *COMPRESSIONS, ""):
            return DelimitedFile.open(found, scan, wanted)
        if found.suffix in PARQUET_SUFFIXES:
            return ParquetFile.open(found, scan)
        if found.suffix in WORKBOOK_SUFFIXES:
            return Workbook.open(found, scan, wanted)
        if found.suffix in LABELLED_SUFFIXES:
            return LabelledFile.open(found, scan)
    raise DataError(
        f"{found.path} is not a text, Parquet, Excel, Stata, SPSS or SAS file by its name. Rename or convert it."
    )


def _check_stated_names(scan: Scan, names: Sequence[str]) -> None:
    known = {name.casefold() for name in names}
    for name in scan.types or ():
        if name.casefold() not in known:
            raise DataError(f"types= names {name!r}, which is not a column. {suggestion(name, names)}")


def _read_whole(schema: Schema, wanted: Sequence[str]) -> Frame:
    (file,) = schema.files
    every = range(len(file.names))
    if isinstance(file, TypedFile):
        with naming(file.found.path):
            (contents,) = file.frames(every, sys.maxsize)
        return WholeFileFrame(schema, contents)
    assert isinstance(file, TextFile)
    batches = list(text_batches(file, every, sys.maxsize, schema.keeps_empty_rows))
    if not batches:
        return WholeFileFrame(schema, pa.table({str(place): pa.array([], pa.string()) for place in every}))
    frame = WholeFileFrame(schema, batches[0].table)
    columns = (frame.stored(name) for name in dict.fromkeys(wanted) if frame.names.count(name) == 1)
    outlines = (Outline.of([column]) for column in columns if isinstance(column, Numbers | Integers))
    frame.totals = find_totals(schema, 0, batches[0].labels, frame.length, outlines)
    return frame

"""One reading of the text files, which settles the types of some columns and keeps their values."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from linmod.data.columns.labels import Labels
from linmod.data.files.cell_types import CellType, decide, stays_as_examined, under_reading
from linmod.data.files.delimited import check_encoding
from linmod.data.files.evidence import TextColumn, as_dictionary, examine, no_evidence
from linmod.data.files.file import TextFile
from linmod.data.files.file_frames import from_cells
from linmod.data.files.finding import naming
from linmod.data.files.read_ahead import read_ahead
from linmod.data.files.schema import Schema
from linmod.data.files.spool import Chunk, Spool
from linmod.data.files.text_rows import TextBatch, text_batches
from linmod.data.files.totals import Outline, totals_complaints
from linmod.data.progress import progress_bar


@dataclass(frozen=True)
class ParsedColumn:
    """A column of text files in its settled type, kept so that later passes need not parse it again."""

    cell_type: CellType
    was_checked_as_labels: bool
    spool: Spool
    chunks: Mapping[int, list[Chunk]]
    """For the number of each text file that has the column, its batches."""

    def batch(self, file: int, number: int) -> pa.Array:
        return self.spool.get(self.chunks[file][number])


class ParsedRows(NamedTuple):
    """Of one text file."""

    lengths: list[int]
    """Of its batches."""
    totals: dict[int, str]
    """Rows that seem to hold totals, by their position in the file, with the reason."""


class Parsed(NamedTuple):
    """The columns that have been parsed so far, and the rows of each text file by its number."""

    columns: dict[str, ParsedColumn]
    rows: dict[int, ParsedRows]


class _NamedBatch(NamedTuple):
    """A batch of one file, with its cells under the names that the formula uses."""

    file: int
    cells: dict[str, pa.ChunkedArray]
    batch: TextBatch


def parse(schema: Schema, columns: Sequence[TextColumn], spool: Spool) -> Parsed:
    """Each batch is kept as it is examined, and is given its type once the whole column has been seen."""
    evidence = {column.name: no_evidence(column) for column in columns}
    chunks: dict[str, dict[int, list[Chunk]]] = {column.name: {} for column in columns}
    # Of each batch only its length and its labels are kept here, by which rows of totals are found.
    without_cells: dict[int, list[TextBatch]] = {}
    with closing(_batches(schema, [column.name for column in columns])) as batches:
        for file, cells, batch in batches:
            without_cells.setdefault(file, []).append(batch._replace(table=batch.table.select([])))
            for column in columns:
                if column.name in cells:
                    stored, evidence[column.name] = examine(cells[column.name], column, evidence[column.name])
                    chunks[column.name].setdefault(file, []).append(spool.put(stored))
    types = {column.name: decide(evidence[column.name], column) for column in columns}
    _give_types(schema, columns, types, chunks, spool)
    parsed = {own.name: ParsedColumn(types[own.name], own.as_labels, spool, chunks[own.name]) for own in columns}
    return Parsed(parsed, {file: _rows(schema, file, own, parsed) for file, own in without_cells.items()})


def _give_types(
    schema: Schema,
    columns: Sequence[TextColumn],
    types: Mapping[str, CellType],
    chunks: Mapping[str, dict[int, list[Chunk]]],
    spool: Spool,
) -> None:
    """A column that began as plain numbers and turned out to be something else has lost its text, and is read again."""
    to_read_again = []
    for column in columns:
        reading, by_file = types[column.name].reading, chunks[column.name]
        unfinished = [
            (own, place)
            for own in by_file.values()
            for place, chunk in enumerate(own)
            if not stays_as_examined(chunk.type, reading)
        ]
        if all(pa.types.is_dictionary(own[place].type) for own, place in unfinished):
            for own, place in unfinished:
                own[place] = spool.put(under_reading(spool.get(own[place]), reading, column))
        else:
            by_file.clear()
            to_read_again.append(column)
    if not to_read_again:
        return
    with closing(_batches(schema, [column.name for column in to_read_again])) as batches:
        for file, cells, _ in batches:
            for column in to_read_again:
                if column.name in cells:
                    dictionary = as_dictionary(cells[column.name], schema.scan)
                    typed = under_reading(dictionary, types[column.name].reading, column)
                    chunks[column.name].setdefault(file, []).append(spool.put(typed))


def _batches(schema: Schema, names: Sequence[str]) -> Generator[_NamedBatch, None, None]:
    files = {number: file for number, file in enumerate(schema.files) if isinstance(file, TextFile)}

    def read() -> Generator[_NamedBatch, None, None]:
        for number, file in files.items():
            file.found.check_unchanged(will_be_read=True)
            positions = {name: own for name in names if (own := schema.position(number, name)) < len(file.names)}
            for batch in text_batches(file, list(positions.values()), schema.scan.height, schema.keeps_empty_rows):
                columns = dict(zip(positions, batch.table.columns))
                with naming(file.found.path):
                    for cells in columns.values():
                        check_encoding(cells)
                yield _NamedBatch(number, columns, batch)
            file.found.check_unchanged(will_be_read=True)

    total = sum(file.found.stamp.size for file in files.values())
    with progress_bar(total, "B", "files") as bar, closing(read_ahead(read())) as batches:
        for named in batches:
            yield named
            bar.update(min(named.batch.file_bytes, total - bar.n))


def _rows(schema: Schema, file: int, batches: list[TextBatch], columns: Mapping[str, ParsedColumn]) -> ParsedRows:
    lengths = [len(batch.table) for batch in batches]
    numeric = [own for own in columns.values() if own.cell_type.reading.kind == "number" and file in own.chunks]

    def outline(column: ParsedColumn) -> Outline:
        parts = (from_cells(column.batch(file, number)) for number in range(len(lengths)))
        return Outline.of(part for part in parts if not isinstance(part, Labels))

    return ParsedRows(lengths, find_totals(schema, file, batches[-1].labels, sum(lengths), map(outline, numeric)))


def find_totals(
    schema: Schema, file: int, labels: Mapping[int, str], length: int, columns: Iterable[Outline]
) -> dict[int, str]:
    if schema.scan.totals == "none" or schema.keeps_empty_rows:
        return {}
    complaints = totals_complaints(list(columns), labels, length, schema.scan.totals)
    return {row: f"In {schema.files[file].found.path}, {complaint}" for row, complaint in complaints.items()}

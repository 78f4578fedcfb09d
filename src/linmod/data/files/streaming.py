"""Files as a source: read a batch at a time, and only in the columns that are needed."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from linmod.data.columns.column_types import conform
from linmod.data.columns.columns import Column, is_blank
from linmod.data.files.cell_types import Settled, settle_whole
from linmod.data.files.evidence import TextColumn
from linmod.data.files.file import TypedFile
from linmod.data.files.file_frames import BatchFrame, as_stated, from_cells
from linmod.data.files.finding import naming
from linmod.data.files.parsing import Parsed, parse
from linmod.data.files.read_ahead import read_ahead
from linmod.data.files.readings import TEXT
from linmod.data.files.schema import Schema, folder_columns
from linmod.data.files.spool import Spool
from linmod.data.frames.frames import Frame
from linmod.data.progress import progress_bar
from linmod.data.source import Block, Merge, ReadPlan, Source, T, fold, split_frame
from linmod.errors import DataError

HELD_BYTES = 64 * 2**20
"""The memory allowance for columns that are kept from one pass to the next."""


class _Batch(NamedTuple):
    """Some rows of one file, as typed columns."""

    columns: dict[str, Column]
    length: int
    totals: Mapping[int, str]


class _Part(NamedTuple):
    """One batch, and the position of its first row among all."""

    frame: Frame
    origin: int


class _Held(NamedTuple):
    """The batches of an earlier pass, kept because they fit in the memory allowance."""

    plan: ReadPlan
    parts: list[_Part]

    def serves(self, plan: ReadPlan) -> bool:
        return set(plan.columns) <= set(self.plan.columns) and plan.labelled <= self.plan.labelled


class FileSource(Source):
    """The schema says what the files hold. All else here is a cache of their values, which a pickle leaves behind."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.names, self.index_names = schema, schema.names, schema.index_names
        self.dated_index = schema.dated_index
        self.paths = [file.found.path for file in schema.files]
        self._allowance = HELD_BYTES if schema.scan.batch_rows is None else 0
        self._spool, self._parsed = Spool(self._allowance), Parsed({}, {})
        self._held: _Held | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSource, (self.schema,)

    def matching(self, wanted: Sequence[str]) -> Source:
        schema = self.schema.matching(wanted)
        return self if schema is self.schema else FileSource(schema)

    def reduce(self, function: Callable[[Block], T], merge: Merge[T], plan: ReadPlan) -> T:
        for file in self.schema.files:
            file.found.check_unchanged(will_be_read=False)
        held = self._held
        if held is not None and held.serves(plan):
            return _fold(held.parts, sum(part.frame.length for part in held.parts), plan, function, merge)
        parsed = self._parsed_for(plan)
        length = sum(sum(rows.lengths) for rows in parsed.rows.values())
        length += sum(file.length for file in self.schema.files if isinstance(file, TypedFile))
        with closing(self._parts(plan, parsed, length)) as parts:
            if 8 * length * len(plan.columns) > self._allowance:
                return _fold(parts, length, plan, function, merge)
            kept: list[_Part] = []
            result = _fold(_noting(parts, kept), length, plan, function, merge)
        self._held = _Held(plan._replace(parcels={}, neighbours={}), kept)
        return result

    def _parsed_for(self, plan: ReadPlan) -> Parsed:
        """Parse those of the text files' columns that no earlier pass has asked for."""
        if all(isinstance(file, TypedFile) for file in self.schema.files):
            return self._parsed
        with self._lock:
            if self._spool.is_inherited:
                self._spool, self._parsed = Spool(self._allowance), Parsed({}, {})
            known, rows = self._parsed
            lacking = [
                self.schema.text_column(name, name in plan.labelled)
                for name in plan.columns
                if name not in known or (name in plan.labelled and not known[name].was_checked_as_labels)
            ]
            if lacking or not rows:
                new = parse(self.schema, lacking, self._spool)
                self._parsed = Parsed(known | new.columns, rows or new.rows)
            return self._parsed

    def _parts(self, plan: ReadPlan, parsed: Parsed, length: int) -> Generator[_Part, None, None]:
        position = 0
        types = {name: own.cell_type for name, own in parsed.columns.items()}
        constants = {}
        for name in plan.columns:
            if (from_folders := self._folder_column(name, name in plan.labelled)) is not None:
                constants[name], types[name] = from_cells(from_folders.values), from_folders.cell_type
        batches = read_ahead(self._batches(plan.columns, parsed, constants))
        with progress_bar(length, "row", "files") as bar, closing(batches):
            for columns, count, totals in batches:
                frame = BatchFrame(columns, count, self.schema, types)
                frame.totals = totals
                yield _Part(frame, position)
                position += count
                bar.update(count)
        if not position:
            raise DataError(f"{self.paths[0]} has a header but no rows of data. Check the export.")

    def _folder_column(self, name: str, as_labels: bool) -> Settled | None:
        """For a column that folders give, as `year=2024/` does, one value for each file."""
        cells = []
        for number, file in enumerate(self.schema.files):
            place = self.schema.position(number, name) - len(file.names)
            cells.append(list(folder_columns(file).values())[place] if place >= 0 else None)
        if not any(cells) and name in self.schema.spellings[0][: len(self.schema.files[0].names)]:
            return None
        column = TextColumn(name, self.schema.scan, self.schema.stated_type(name), as_labels)
        settled = settle_whole(pa.chunked_array([cells], pa.string()), column)
        if settled.cell_type.reading == TEXT and "NA" in cells:
            # Programs give missing values a folder name of their own, so among labels NA is Namibia or North America.
            marks = [mark for mark in column.scan.missing_values if mark != "NA"]
            column = replace(column, scan=replace(column.scan, missing_values=marks))
            settled = settle_whole(pa.chunked_array([cells], pa.string()), column)
        return settled

    def _batches(
        self, names: Sequence[str], parsed: Parsed, constants: Mapping[str, Column]
    ) -> Generator[_Batch, None, None]:
        for number, file in enumerate(self.schema.files):
            own = [name for name in names if self.schema.position(number, name) < len(file.names)]
            if isinstance(file, TypedFile):
                read = self._typed_batches(number, file, own)
            else:
                read = _text_batches(number, own, parsed)
            from_folders = [name for name in names if name not in own]
            for batch in read:
                for name in from_folders:
                    batch.columns[name] = constants[name][np.full(batch.length, number)]
                yield batch

    def _typed_batches(self, number: int, file: TypedFile, names: Sequence[str]) -> Iterator[_Batch]:
        file.found.check_unchanged(will_be_read=True)
        positions = sorted(self.schema.position(number, name) for name in names) or [0]
        with naming(file.found.path):
            for frame in file.frames(positions, self.schema.scan.height):
                if frame.length:
                    own = {name: frame.stored(file.names[self.schema.position(number, name)]) for name in names}
                    yield _Batch({name: self._typed(column, name) for name, column in own.items()}, frame.length, {})
        file.found.check_unchanged(will_be_read=True)

    def _typed(self, column: Column, name: str) -> Column:
        """A column without values in this file takes the type that it has in the others."""
        if is_blank(column) and (stored := self.schema.stored_type(name)) is not None:
            column = conform(column, stored, name)
        return as_stated(column, name, self.schema)


def _text_batches(file: int, names: Sequence[str], parsed: Parsed) -> Iterator[_Batch]:
    if file not in parsed.rows:
        return
    lengths, totals = parsed.rows[file]
    start = 0
    for number, length in enumerate(lengths):
        columns = {name: from_cells(parsed.columns[name].batch(file, number)) for name in names}
        yield _Batch(columns, length, {row - start: why for row, why in totals.items() if 0 <= row - start < length})
        start += length


def _noting(parts: Iterable[_Part], kept: list[_Part]) -> Iterator[_Part]:
    for part in parts:
        kept.append(part)
        yield part


def _fold(parts: Iterable[_Part], length: int, plan: ReadPlan, function: Callable[[Block], T], merge: Merge[T]) -> T:
    # A user's function may not be safe to call from several threads, and one block has nothing to share.
    is_shared = not plan.whole and length > plan.height
    return fold(_blocks(parts, plan), function, merge, length * len(plan.columns) if is_shared else 0)


def _blocks(parts: Iterable[_Part], plan: ReadPlan) -> Iterator[Block]:
    for number, part in enumerate(parts):
        yield from split_frame(part.frame, plan, (number,), part.origin)

"""Frames whose columns come from files."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from linmod.data.columns.columns import Column
from linmod.data.columns.labels import TEXT, CodedText, Labels
from linmod.data.files.cell_types import CellType, Settled, settle_whole
from linmod.data.files.delimited import check_encoding
from linmod.data.files.evidence import TextColumn
from linmod.data.files.finding import naming
from linmod.data.files.schema import Schema
from linmod.data.frames.frames import ColumnFrame, Frame
from linmod.data.frames.unpacking import from_arrow
from linmod.errors import DataError


def from_cells(typed: pa.Array) -> Column:
    return from_arrow(pa.chunked_array([typed]), TEXT)


def as_stated(column: Column, name: str, schema: Schema) -> Column:
    """A column of a typed file as the type that `types` gives it, by way of its text."""
    stated = schema.scan.type_of(name)
    if stated is None or (stated != "text" and not isinstance(column, Labels) and stated != "serial date"):
        return column
    labels = column.as_labels()
    if stated == "text":
        return Labels(labels.codes, tuple(labels.texts), labels.rules)
    texts = [
        repr(level.code) if isinstance(level, CodedText) else text for level, text in zip(labels.levels, labels.texts)
    ]
    typed, cell_type = settle_whole(
        pa.chunked_array([[*texts, None]], pa.string()), TextColumn(name, schema.scan, stated)
    )
    if cell_type.doubt:
        raise complaint(name, schema, cell_type.doubt)
    return from_cells(typed)[labels.codes]


def complaint(name: str, schema: Schema, reason: str) -> DataError:
    where = schema.files[0].found.path if len(schema.files) == 1 else "the files"
    return DataError(f"Column {name!r} of {where} {reason}")


class BatchFrame(ColumnFrame):
    """Some rows of files. A column in doubt serves as labels only, and one with a clash as anything but labels."""

    def __init__(
        self, columns: Mapping[str, Column], length: int, schema: Schema, types: Mapping[str, CellType]
    ) -> None:
        super().__init__(columns, length)
        self._schema, self._types = schema, types

    def column(self, name: str) -> Column:
        if name in self._types and (doubt := self._types[name].doubt):
            raise complaint(name, self._schema, doubt)
        return self.stored(name)

    def _check_labels(self, name: str) -> None:
        if name in self._types and (clash := self._types[name].clash):
            raise complaint(name, self._schema, clash)


class WholeFileFrame(Frame):
    """A lone file that is read into memory. The type of a column of text is settled when it is first asked for."""

    def __init__(self, schema: Schema, contents: pa.Table | Frame) -> None:
        self._places = [place for place, name in enumerate(schema.spellings[0]) if name]
        length = contents.length if isinstance(contents, Frame) else contents.num_rows
        super().__init__([schema.spellings[0][place] for place in self._places], length)
        self.index_names, self.dated_index = schema.index_names, schema.dated_index
        self._schema, self._contents = schema, contents
        self._doubts: dict[str, str | None] = {}

    def matching(self, wanted: Sequence[str]) -> Frame:
        schema = self._schema.matching(wanted)
        if schema is self._schema:
            return self
        frame = WholeFileFrame(schema, self._contents)
        frame.totals = self.totals
        return frame

    def convert(self, position: int) -> Column:
        name = self.names[position]
        if isinstance(self._contents, Frame):
            return as_stated(self._contents.convert(self._places[position]), name, self._schema)
        typed, cell_type = self._settled(position, as_labels=False)
        self._doubts[name] = cell_type.doubt
        return from_cells(typed)

    def _settled(self, position: int, as_labels: bool) -> Settled:
        assert not isinstance(self._contents, Frame)
        cells = self._contents.column(self._places[position])
        with naming(self._schema.files[0].found.path):
            check_encoding(cells)
        return settle_whole(cells, self._schema.text_column(self.names[position], as_labels))

    def column(self, name: str) -> Column:
        column = self.stored(name)
        if doubt := self._doubts.get(name):
            raise complaint(name, self._schema, doubt)
        return column

    def _check_labels(self, name: str) -> None:
        column = self.stored(name)
        if not isinstance(self._contents, Frame) and not isinstance(column, Labels):
            if clash := self._settled(self.names.index(name), as_labels=True).cell_type.clash:
                raise complaint(name, self._schema, clash)

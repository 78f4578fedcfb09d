"""CSV and its relatives."""

import csv
import io
import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.csv

from linmod.data.cell_text import TextFrame
from linmod.data.frames import Frame
from linmod.data.labels import clean_text
from linmod.data.reader import HEADER_WITHIN, Reader, find_header, without_empty_rows
from linmod.data.streaming import RestartError
from linmod.errors import DataError

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2**22


class CsvReader(Reader):
    """Cells are read as text and typed afterwards, so that a type which shows late is not an error."""

    streams = True
    infers_types = True
    _may_have_empty_rows = False

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), self.scan.encoding, newline="")

    def _open(self, expected: list[str]) -> list[str]:
        with self._text() as file:
            lines = list(itertools.islice(file, HEADER_WITHIN))
        if any("\0" in line for line in lines[:1]):
            raise UnicodeError
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        if not any(line.strip() for line in lines):
            return []
        candidates = [(mark, *_header(lines, mark, expected)) for mark in self.scan.separator or _SEPARATORS]
        self._separator, _, self._skip, self._header = max(candidates, key=lambda candidate: candidate[1])
        return [name for name in self._header if name]

    def whole(self) -> pa.Table:
        everything = list(range(len(self._header)))
        tables = list(self._tables(everything, _BLOCK_BYTES))
        if not tables:
            return pa.table([pa.array([], pa.string())] * len(self.names), names=self.names)
        return self._named(without_empty_rows(pa.concat_tables(tables)), self.names)

    def batches(self, names: list[str]) -> Iterator[tuple[pa.Table, int]]:
        height, last = self.scan.height, len(self._header) - 1
        # The last column shows a quote that is never closed.
        places = [n for n, name in enumerate(self._header) if name in names or n == last or self._may_have_empty_rows]
        block_bytes = min(_BLOCK_BYTES, max(2**16, 16 * height))
        pending = list[pa.Table]()
        with closing(self._tables(places, block_bytes)) as tables:
            for table in itertools.chain(tables, [None]):
                if table is not None:
                    filled = without_empty_rows(table)
                    if len(filled) < len(table) and len(places) <= last:
                        # Only the other columns can tell an empty row from an incomplete one, which is reported.
                        self._may_have_empty_rows = True
                        raise RestartError
                    pending.append(self._named(filled, names))
                if pending and (table is None or sum(map(len, pending)) >= height):
                    joined, size, pending = pa.concat_tables(pending), len(pending) * block_bytes, []
                    count = max(1, len(joined) // height)
                    for part in range(count):
                        yield joined.slice(part * height, height if part + 1 < count else None), size // count

    def frame(self, table: pa.Table) -> Frame:
        return TextFrame(table, self.scan, self.kinds, self.path)

    def _named(self, table: pa.Table, names: list[str]) -> pa.Table:
        slots = [slot for slot in table.column_names if self._header[int(slot)] in names]
        return table.select(slots).rename_columns([self._header[int(slot)] for slot in slots])

    def _tables(self, places: list[int], block_bytes: int) -> Any:
        """The columns at these places, named by place, a block of the file at a time."""
        slots, final = [str(place) for place in range(len(self._header))], None
        read = pyarrow.csv.ReadOptions(
            skip_rows=self._skip, column_names=slots, encoding=self.scan.encoding, block_size=block_bytes
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(slots, pa.string()),
            include_columns=[slots[place] for place in places],
            strings_can_be_null=True,
            null_values=[""],
        )
        try:
            with pyarrow.csv.open_csv(self.path, read, parse, convert) as stream:
                for batch in filter(len, stream):
                    final = batch.columns[-1][-1].as_py()
                    yield pa.table(batch)
        except pa.ArrowInvalid as error:
            self._explain(error)
        self._check_closed(final or "")

    def _check_closed(self, final: str) -> None:
        """Arrow takes all that follows an unclosed quote in the last column for one cell, and says nothing."""
        if "\n" not in final and "\r" not in final:
            return
        with self._text() as file:
            last_line = deque(filter(None, map(str.strip, file)), 1)[0]
        if not last_line.rstrip(self._separator).endswith('"') or last_line.endswith(self._separator + '""'):
            raise DataError(
                f"{self.path} has a quote that is never closed, before {final[:40]!r}. Close it or remove it."
            )

    def _explain(self, error: pa.ArrowInvalid) -> None:
        """Raise the error with a remedy, unless it only says that nothing follows the header."""
        if "Expected" in str(error):
            cause = " ".join(str(error).removeprefix("CSV parse error: ").split())[:200]
            raise DataError(
                f"{self.path} has a row that does not fit its header ({cause}). If the file is cut short, "
                "get it whole; otherwise remove that line, or put quotes around cells that hold the separator."
            ) from error
        if "straddl" in str(error):
            raise DataError(
                f"{self.path} has a quote that is never closed, or a row too long for one batch. "
                "Close the quote, or raise batch_rows."
            ) from error
        if "Empty CSV" not in str(error) and not ("Could not skip" in str(error) and self._ends_with_header()):
            raise error

    def _ends_with_header(self) -> bool:
        with self._text() as file:
            return next(itertools.islice(file, self._skip, None), None) is None


def _header(lines: list[str], separator: str, expected: list[str]) -> tuple[tuple[int, int], int, list[str]]:
    """The best header under this separator: its score, the number of lines up to its end, and its names."""
    reader = csv.reader(lines, delimiter=separator)
    rows, ends = zip(*((row, reader.line_num) for row in reader))
    score, place = find_header(list(rows), expected)
    return score, ends[place], [clean_text(cell) for cell in rows[place]]


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(_SEPARATORS + ' "') else "skip"

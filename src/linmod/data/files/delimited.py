"""CSV and its relatives, as tables of text cells."""

import itertools
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linmod.data.columns.labels import looks_like_number
from linmod.data.files.dialect import SEPARATORS, Dialect, open_bytes, read_dialect, split_records
from linmod.data.files.file import TextFile
from linmod.data.files.finding import FoundFile
from linmod.data.files.scan import COMPRESSIONS, Scan
from linmod.errors import DataError

_BLOCK_BYTES = 2**21
_COUNTED_BYTES = 2**18
_COLUMNS_OF_LABELS = 3
"""The first columns are always read, since a row of totals usually says so in one of them."""
_SAMPLED_ROWS = 20
_LINE_ENDS = re.compile(r"[\r\n]+")
_NEVER_IN_TEXT = "\x1f"
_LINE_FEED, _CARRIAGE_RETURN = 10, 13


@dataclass(frozen=True, eq=False)
class DelimitedFile(TextFile):
    """A CSV file, or text with any other separator."""

    dialect: Dialect

    @classmethod
    def open(cls, found: FoundFile, scan: Scan, wanted: Sequence[str]) -> "DelimitedFile":
        dialect = read_dialect(found, scan, wanted)
        return cls(found, scan, dialect.names, dialect.number_style, dialect)

    @property
    def bytes_in_a_row(self) -> int:
        return self.dialect.usual_line

    def tables(self, positions: Sequence[int]) -> Iterator[pa.Table]:
        dialect, width = self.dialect, len(self.names)
        if not dialect.has_rows:
            return
        if dialect.is_aligned:
            # Arrow takes one character for a separator, and here any run of blanks is one.
            for table in self._parsed(1, _NEVER_IN_TEXT, ""):
                yield self._split_lines(table.column(0).drop_null())
            return
        chosen = sorted({*range(min(width, _COLUMNS_OF_LABELS)), *positions})
        lines = self._count_lines() if 2 * len(chosen) < width else None
        if lines is None:
            yield from self._checked_tables()
            return
        rows = 0
        for table in self._parsed(width, dialect.separator, dialect.quote, chosen):
            rows += len(table)
            yield table
        if lines != dialect.header_lines + rows and self.scan.quote is None:
            # Some lines are blank, or some cell has several. Only the other columns can show whether that is a fault.
            for _ in self._checked_tables():
                pass

    def _checked_tables(self) -> Iterator[pa.Table]:
        for table in self._parsed(len(self.names), self.dialect.separator, self.dialect.quote):
            if self.scan.quote is None:
                self._refuse_stray_quotes(table)
            yield table

    def _count_lines(self) -> int | None:
        """A look at the bytes is much quicker than parsing the unwanted columns of a wide file.

        None if all columns are needed anyway, because there may be a row of empty cells or the bytes are not plain.
        """
        if self.found.suffix in COMPRESSIONS or "\n".encode(self.scan.encoding)[-1:] != b"\n":
            return None
        mark, quote = self.dialect.separator.encode(), self.dialect.quote.encode()
        empty_rows = [mark * (len(self.names) - 1), (2 * quote + mark) * (len(self.names) - 1)]
        count, ending = 0, b""
        with open(self.found.path, "rb") as file:
            while block := file.read(_COUNTED_BYTES) + file.readline(_BLOCK_BYTES):
                if empty_rows[0] in block or (quote in block and empty_rows[1] in block):
                    return None
                count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == _LINE_FEED))
                ending = block[len(block.rstrip()) :]
        return count - ending.count(b"\n") + 1

    def _parsed(self, width: int, separator: str, quote: str, chosen: Sequence[int] = ()) -> Iterator[pa.Table]:
        """All the columns, or only those chosen."""
        slots, misfits = [str(place) for place in range(width)], list[str]()

        def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(SEPARATORS + '"'):
                return "skip"
            misfits.append(row.text)
            return "error"

        read = pyarrow.csv.ReadOptions(
            skip_rows=self.dialect.header_lines,
            column_names=slots,
            encoding=self.scan.encoding,
            block_size=max(_BLOCK_BYTES, 8 * self.dialect.longest_line),
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char=quote or False,
            escape_char="\\" if quote and self.dialect.escapes_quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=len(self.names) > 1,  # with one column, an empty line is a missing value
            invalid_row_handler=on_misfit,
        )
        # Only the columns that get used are checked for their encoding.
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(slots, pa.string()),
            include_columns=[slots[place] for place in chosen],
            strings_can_be_null=True,
            null_values=[""],
            check_utf8=False,
        )
        try:
            with open_bytes(self.found) as stream, pyarrow.csv.open_csv(stream, read, parse, convert) as batches:
                yield from map(pa.table, batches)
        except pa.ArrowInvalid as error:
            if misfits:
                raise self._misfit_error(misfits[0]) from error
            raise DataError(
                f"{self.found.path} has a quote that is never closed, or a row of several megabytes ({error}). "
                "Close the quote; or if quotes are plain text in this file, pass linmod.scan(path, quote='')."
            ) from error

    def _misfit_error(self, row: str) -> DataError:
        remedy = (
            "If the file is cut short, get it whole; otherwise remove that line, "
            "or put quotes around cells that hold the separator."
        )
        if "\n" in row.strip() or "\r" in row.strip():
            remedy = "A quote in it is never closed. Close it, or pass linmod.scan(path, quote='') or --quote ''."
        return DataError(
            f"{self.found.path} has a row that does not fit its header of {len(self.names)} cells: "
            f"{' '.join(row[:150].split())!r}. {remedy}"
        )

    def _refuse_stray_quotes(self, table: pa.Table) -> None:
        """A cell that starts with a quote runs to the next quote, and that is valid even if it takes in whole rows."""
        for place, column in enumerate(table.columns):
            if not any(map(_may_have_line_ends, column.chunks)):
                continue
            several_lines = pc.match_substring_regex(column.cast(pa.binary()), r"[\r\n]")
            if not pc.any(several_lines).as_py():
                continue
            numeric = {own for own, cells in enumerate(table.columns) if own != place and _has_numbers(cells)}
            for cell in column.cast(pa.binary()).filter(several_lines).unique().to_pylist():
                lines = _LINE_ENDS.split(cell.decode(errors="replace"))
                if len(lines) > 2 and not lines[-1] and place > 0:
                    lines.pop()  # a quote that runs to the end of the file takes in the final line end
                if _are_rows([line.split(self.dialect.separator) for line in lines], place, len(self.names), numeric):
                    raise DataError(
                        f"{self.found.path} has a quote before {lines[0][:40]!r} that is never closed in its row, so "
                        f"the next {len(lines) - 1:,} would be read as part of one cell. Close or remove it; or pass "
                        "linmod.scan(path, quote='') if quotes are plain text, or quote='\"' if that cell is meant."
                    )

    def _split_lines(self, lines: pa.ChunkedArray) -> pa.Table:
        check_encoding(lines)
        lines = lines.filter(pc.not_equal(pc.utf8_trim_whitespace(lines), "")).combine_chunks()
        columns = self._cut(lines) if self.dialect.cuts else self._split_at_blanks(lines)
        return pa.table(columns, names=[str(place) for place in range(len(columns))])

    def _cut(self, lines: pa.Array) -> list[pa.Array]:
        for cut in self.dialect.cuts:
            is_crossed = pc.not_equal(pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, cut, cut + 1)), "")
            if pc.any(is_crossed).as_py():
                raise self._misfit_error(lines.filter(is_crossed)[0].as_py())
        edges = itertools.pairwise([0, *self.dialect.cuts, 2**30])
        columns = [pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, start, stop)) for start, stop in edges]
        return [emptied(column, pc.equal(column, "")) for column in columns]

    def _split_at_blanks(self, lines: pa.Array) -> list[pa.Array]:
        width, quote = len(self.names), self.dialect.quote
        if quote and pc.any(pc.match_substring(lines, quote)).as_py():
            records = (split_records(line, " ", quote)[0] for line in lines.to_pylist())
            rows = pa.array([record.cells for record in records], pa.list_(pa.string()))
        else:
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        is_misfit = pc.not_equal(pc.list_value_length(rows), width)
        if pc.any(is_misfit).as_py():
            raise self._misfit_error(lines.filter(is_misfit)[0].as_py())
        return [pc.list_element(rows, place) for place in range(width)]


def emptied(cells: pa.Array, is_empty: pa.Array) -> pa.Array:
    # Not if_else(is_empty, None, cells): pyarrow 17 garbles a slice of text there.
    return cells.filter(pc.if_else(is_empty, None, True), null_selection_behavior="emit_null")


def check_encoding(cells: pa.ChunkedArray) -> None:
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UnicodeError from error


def _may_have_line_ends(cells: pa.Array) -> bool:
    """One look at the bytes of all the cells. Text seldom has any as low as these."""
    data = cells.buffers()[2]
    return data is not None and np.frombuffer(data, np.uint8).min(initial=255) <= max(_LINE_FEED, _CARRIAGE_RETURN)


def _has_numbers(cells: pa.ChunkedArray) -> bool:
    sample = cells[:_SAMPLED_ROWS].cast(pa.binary()).drop_null().to_pylist()
    return any(looks_like_number(cell.decode(errors="replace").strip()) for cell in sample)


def _are_rows(lines: list[list[str]], place: int, width: int, numeric: Set[int]) -> bool:
    """Whether a cell's lines are the end of one row, perhaps some whole rows, and the start of another.

    An address can have the right number of commas by chance, but it has no numbers in the table's `numeric` columns.
    """
    if len(lines) < 2 or len(lines[0]) != width - place or len(lines[-1]) != place + 1:
        return False
    between = lines[1:-1]
    whole_rows = [line for line in between if len(line) == width]
    if 2 * len(whole_rows) < len(between):
        return False
    rows = [[""] * place + lines[0], *whole_rows, lines[-1]]
    cells = (cell for row in rows for column, cell in enumerate(row) if column in numeric or not numeric)
    return any(looks_like_number(cell.strip()) for cell in cells)

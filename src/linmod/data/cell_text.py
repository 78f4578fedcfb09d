"""Typing a column of text cells as numbers, dates, truth values or labels."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.columns import Column
from linmod.data.files import Scan
from linmod.data.frames import Frame
from linmod.data.labels import Labels
from linmod.data.streaming import RestartError
from linmod.data.unpacking import from_arrow
from linmod.errors import DataError, listing

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})(\b|T)",
    re.IGNORECASE,
)
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_DIGITS_LAYOUT = re.compile("(%[YymdHMS]){2,}")
_ODD_SPACES = r"[\x{00a0}\x{2009}\x{202f}\x00]"
_SAMPLE = 64


class TextFrame(Frame):
    def __init__(self, table: pa.Table, scan: Scan, kinds: dict[str, str], path: Path) -> None:
        super().__init__(table.column_names, table.num_rows)
        self._table, self._scan, self._kinds, self._path = table, scan, kinds, path

    def convert(self, position: int) -> Column:
        return self._read(self.names[position], False)

    def _convert_to_labels(self, name: str) -> Labels:
        return self._read(name, True).as_labels()

    def _read(self, key: str, as_labels: bool) -> Column:
        cells, known = self._without_marks(self._table[key]), self._kinds.get(key)
        if known in (None, "number") and (numbers := self._parsed(self._numbers, cells, as_labels)) is not None:
            self._record(key, "number", cells)
            return from_arrow(numbers)
        # Tidying and parsing are slow, so each distinct cell gets them once. The null at the end serves code -1.
        encoded = cells.dictionary_encode().combine_chunks()
        distinct = pa.chunked_array([encoded.dictionary, pa.nulls(1, pa.string())])
        distinct = pc.utf8_trim_whitespace(pc.replace_substring_regex(distinct, _ODD_SPACES, " "))
        distinct = self._without_marks(distinct, "")
        kind, column = self._typed(distinct, known, as_labels)
        self._record(key, kind, distinct)
        stored = from_arrow(column)
        if kind == "text" and not as_labels and isinstance(stored, Labels):
            self._refuse_unread_dates(key, stored)
        return stored[encoded.indices.fill_null(-1).to_numpy()]

    def _without_marks(self, cells: Any, *more: str) -> Any:
        marked = pc.is_in(cells, pa.array([*self._scan.missing_values, *more], pa.string()))
        if not pc.any(marked).as_py():
            return cells
        # Not if_else(marked, None, cells): pyarrow 17 garbles a slice of text there.
        return cells.filter(pc.if_else(marked, None, True), null_selection_behavior="emit_null")

    def _record(self, key: str, kind: str, cells: Any) -> None:
        if cells.null_count < len(cells):
            known, self._kinds[key] = self._kinds.get(key), kind
            if known not in (None, kind):
                raise RestartError

    def _typed(self, cells: Any, known: str | None, as_labels: bool) -> tuple[str, Any]:
        signed = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        for kind, parse in {"number": self._numbers, "truth": _truths, "date": self._dates}.items():
            if known in (None, kind) and (column := self._parsed(parse, signed, as_labels)) is not None:
                return kind, column
        return "text", cells

    @staticmethod
    def _parsed(parse: Callable[[Any, bool], Any], cells: Any, as_labels: bool) -> Any:
        try:
            parse(cells.slice(0, _SAMPLE), as_labels)  # failing is slow, so fail on a few cells
            return parse(cells, as_labels)
        except ValueError:
            return None

    def _numbers(self, cells: Any, as_labels: bool) -> Any:
        thousands, decimal = self._scan.thousands, self._scan.decimal
        if self._are_digit_dates(cells):
            raise ValueError
        if thousands:
            if pc.any(pc.match_substring_regex(cells, rf"\Q{thousands}\E(\d{{0,2}}(\D|$)|\d{{4}})")).as_py():
                raise ValueError
            cells = pc.replace_substring(cells, thousands, "")
        if decimal == ",":
            # A point left in the cell might be a thousands mark, so it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        numbers = cells.cast(pa.float64())
        if (pc.max(pc.abs(numbers)).as_py() or 0) >= 2**53:
            return self._parsed(lambda text, _: text.cast(pa.int64()), cells, True) or numbers
        return numbers

    def _are_digit_dates(self, cells: Any) -> bool:
        """Whether cells such as 20240131 are what `date_format` describes, although they would parse as numbers."""
        layout = self._scan.date_format or ""
        if not _DIGITS_LAYOUT.fullmatch(layout):
            return False
        text = cells.drop_null().to_pandas()
        dates = pd.to_datetime(text, format=layout, errors="coerce")
        return len(text) > 0 and dates.dt.strftime(layout).tolist() == text.tolist()

    def _dates(self, cells: Any, as_labels: bool) -> Any:
        first = cells.drop_null().slice(0, 1).to_pylist()
        if not self._scan.date_format and not all(map(_DATE_LIKE.match, first)):
            raise ValueError
        dates = self._read_dates(cells.to_pandas())
        if dates.isna().sum() > cells.null_count:
            raise ValueError
        return pa.chunked_array([pa.array(dates)])

    def _read_dates(self, text: pd.Series) -> pd.Series:
        """Each cell by the first layout that fits: a workbook may mix real dates with dates typed as text."""
        dates = pd.Series(pd.NaT, text.index, "datetime64[us]")
        for layout in filter(None, [self._scan.date_format, "ISO8601", *_NAMED_MONTHS]):
            unread = text[dates.isna()].dropna()
            unread = unread[unread.str.match(r"\d{4}[-/]\d\d?[-/]\d" if layout == "ISO8601" else r".*\d").astype(bool)]
            if len(unread):
                read = pd.to_datetime(unread, format=layout, utc=True, errors="coerce")
                dates[unread.index] = read.dt.tz_convert(None).dt.as_unit("us")
        return dates

    def _refuse_unread_dates(self, name: str, labels: Labels) -> None:
        sample = labels.levels[:_SAMPLE]
        if 2 * sum(bool(_DATE_LIKE.match(str(level))) for level in sample) <= len(sample):
            return
        text = pd.Series(labels.levels)
        # In a stream, the cell that made the column text may be in another batch.
        unread = listing(text[self._read_dates(text).isna()].tolist(), 3) or "some of its cells"
        raise DataError(
            f"Column {name!r} of {self._path} holds dates, and {unread} cannot be read without guessing. "
            "Give their layout, as in linmod.scan(path, date_format='%d/%m/%Y') or --date-format; "
            f"mark other cells as missing (missing_values= or --na); or write C({name}) to make each a level."
        )


def _truths(cells: Any, as_labels: bool) -> Any:
    lowered = pc.utf8_lower(cells)
    if not pc.all(pc.is_in(lowered, pa.array(["true", "false", None])), min_count=0).as_py():
        raise ValueError
    return pc.equal(lowered, "true")

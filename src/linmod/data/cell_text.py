"""Typing a column of text cells as numbers, dates, truth values or labels."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.columns import Labels
from linmod.data.files import RetypedError, Scan
from linmod.data.frames import Frame, Stored, read_arrow
from linmod.errors import DataError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})\b",
    re.IGNORECASE,
)
_SAMPLE = 64


class TextFrame(Frame):
    def __init__(self, table: pa.Table, scan: Scan, kinds: dict[str, str], path: Path) -> None:
        super().__init__(table.column_names, table.num_rows)
        self._table, self._scan, self._kinds, self._path = table, scan, kinds, path

    def _read(self, key: str, as_labels: bool) -> Stored:
        cells, known = self._table[key], self._kinds.get(key)
        if known in (None, "number") and (numbers := self._parsed(self._numbers, cells, as_labels)) is not None:
            kind, column = "number", numbers
        else:
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, pa.array(["", *self._scan.missing_values])), None, cells)
            kind, column = self._typed(cells, known, as_labels)
        if cells.null_count < len(cells):
            self._kinds[key] = kind
            if known not in (None, kind):
                raise RetypedError
        stored = read_arrow(column, as_labels)
        if kind == "text" and not as_labels and isinstance(stored, Labels):
            self._refuse_unread_dates(key, stored)
        return stored

    def _typed(self, cells: Any, known: str | None, as_labels: bool) -> tuple[str, Any]:
        for kind, parse in {"number": self._numbers, "truth": _truths, "date": self._dates}.items():
            if known in (None, kind) and (column := self._parsed(parse, cells, as_labels)) is not None:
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
        if thousands:
            if pc.any(pc.match_substring_regex(cells, rf"\Q{thousands}\E(\d{{0,2}}(\D|$)|\d{{4}})")).as_py():
                raise ValueError
            cells = pc.replace_substring(cells, thousands, "")
        if decimal == ",":
            # A point left in the cell might be a thousands mark, so it must not parse.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        numbers = cells.cast(pa.float64())
        if as_labels and (pc.max(pc.abs(numbers)).as_py() or 0) >= 2**53:
            return self._parsed(lambda text, _: text.cast(pa.int64()), cells, True) or cells
        return numbers

    def _dates(self, cells: Any, as_labels: bool) -> Any:
        text, layout = cells.to_pandas(), self._scan.date_format
        if layout is None and not text.dropna().str.match(r"\d{4}[-/]\d\d?[-/]\d").all():
            raise ValueError
        return pa.chunked_array(
            [pa.array(pd.to_datetime(text, format=layout or "ISO8601", utc=True).dt.tz_convert(None))]
        )

    def _refuse_unread_dates(self, name: str, labels: Labels) -> None:
        dates = [level for level in labels.levels[:_SAMPLE] if _DATE_LIKE.match(str(level))]
        if 2 * len(dates) > len(labels.levels[:_SAMPLE]):
            raise DataError(
                f"Column {name!r} of {self._path} holds dates such as {dates[0]!r}, and not all can be read without "
                "guessing. Give their layout, as in linmod.scan(path, date_format='%d/%m/%Y') or --date-format, "
                f"or write C({name}) to make each a level."
            )


def _truths(cells: Any, as_labels: bool) -> Any:
    lowered = pc.utf8_lower(cells)
    if not pc.all(pc.is_in(lowered, pa.array(["true", "false", None])), min_count=0).as_py():
        raise ValueError
    return pc.equal(lowered, "true")

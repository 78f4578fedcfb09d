"""The ways in which cells of text can be read: as numbers, truth values, dates or durations."""

import datetime
import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.columns.columns import LARGEST_EXACT
from linmod.data.files.date_cells import read_dates
from linmod.data.files.delimited import emptied
from linmod.data.files.scan import Scan

SAMPLE = 64
"""A reading that does not fit usually fails on the first few cells, and failing on many is slow."""
_ODD_SPACES = r"[\x{00a0}\x{2009}\x{202f}\x00]"
_INVISIBLE = r"[\x{00ad}\x{200b}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2060}\x{feff}]"
_PANDAS_DURATION = r"^-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)$"
_SERIAL_EPOCH = np.datetime64("1899-12-30", "s")


class Reading(NamedTuple):
    """One way of reading text cells, such as numbers with a decimal comma, or dates with the day first."""

    kind: Literal["number", "truth", "date", "serial date", "duration", "text"]
    decimal: str = "."
    day_first: bool = True
    zone: datetime.tzinfo | None = None


POINT, COMMA = Reading("number", "."), Reading("number", ",")
DAY_FIRST, MONTH_FIRST = Reading("date", day_first=True), Reading("date", day_first=False)
TRUTH, DURATION, TEXT = Reading("truth"), Reading("duration"), Reading("text")


def possible_readings(scan: Scan, stated: str | None) -> list[Reading]:
    """In order of preference. `stated` is the type that the user, or the fit, gives the column."""
    numbers = [Reading("number", mark) for mark in scan.decimal_marks]
    dates = [DAY_FIRST] if scan.date_format else [DAY_FIRST, MONTH_FIRST]
    if stated is None:
        # A format such as %Y%m%d is given precisely because its dates would pass for numbers.
        return [*dates, *numbers, TRUTH, DURATION] if scan.date_format else [*numbers, TRUTH, *dates, DURATION]
    if stated == "serial date":
        return [Reading("serial date", mark) for mark in scan.decimal_marks]
    return {"number": numbers, "date": dates, "duration": [DURATION], "text": []}[stated]


def without_marks(cells: pa.Array, scan: Scan, *more: str) -> pa.Array:
    """The cells with null in place of each that means "missing"."""
    is_mark = pc.is_in(cells, pa.array([*scan.missing_values, *more], pa.string()))
    return emptied(cells, is_mark) if pc.any(is_mark).as_py() else cells


def tidied(cells: pa.Array, scan: Scan) -> pa.Array:
    """Without outer spaces, and without the quotes that a space after the separator keeps from being seen as such."""
    if pc.any(pc.ends_with(pc.ascii_rtrim(cells, " "), '"')).as_py():
        cells = pc.replace_substring_regex(cells, r'^ +"([^"]*)" *$', r"\1")
    if not pc.all(pc.ascii_is_printable(cells)).as_py():
        cells = pc.replace_substring_regex(pc.replace_substring_regex(cells, _ODD_SPACES, " "), _INVISIBLE, "")
    return without_marks(pc.utf8_trim_whitespace(cells), scan, "")


def plain_numbers(cells: pa.Array, allow_points: bool = True) -> pa.Array | None:
    """The cells as numbers if all are written as a program would; otherwise None. Long integers stay exact."""
    sample = cells.slice(0, SAMPLE)
    if _cast(sample, pa.int64()) is not None and (integers := _cast(cells, pa.int64())) is not None:
        return None if _has_hexadecimals(cells) else integers
    if not allow_points or _cast(sample, pa.float64()) is None or (numbers := _cast(cells, pa.float64())) is None:
        return None
    ends = pc.min_max(numbers).as_py()
    is_long = max(ends["max"] or 0, -(ends["min"] or 0)) >= LARGEST_EXACT
    if is_long and pc.all(pc.match_substring_regex(cells, r"^[+-]?\d{1,38}(\.0*)?$")).as_py():
        return pc.replace_substring_regex(cells, r"^\+|\.0*$", "").cast(pa.decimal128(38, 0))
    return numbers


def _has_hexadecimals(integers: pa.Array) -> bool:
    """Arrow reads 0x1A as 26, but in a table it is a code. One look at the bytes usually shows that there is no x."""
    data = integers.buffers()[2]
    if data is None or np.frombuffer(data, np.uint8).max(initial=0) < ord("X"):
        return False
    return bool(pc.any(pc.match_substring(pc.ascii_lower(integers), "x")).as_py())


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def read(cells: pa.Array, reading: Reading, scan: Scan, is_stated: bool = False) -> pa.Array:
    """The tidied cells under this reading, with null for each that does not fit it."""
    if reading.kind == "number":
        return _numbers(cells, reading.decimal, scan.thousands)
    if reading.kind == "serial date":
        days = _numbers(cells, reading.decimal, scan.thousands).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return pa.array(_SERIAL_EPOCH + np.rint(days * 86_400).astype("timedelta64[s]"), from_pandas=True)
    if reading.kind == "date":
        values = read_dates(cells, reading.day_first, scan.date_format).values
        return pa.array(values, from_pandas=True).cast(pa.timestamp("us", reading.zone))
    if reading.kind == "truth":
        return pc.cast(pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])), pa.bool_())
    if reading.kind == "duration":
        return _durations(cells, is_stated)
    return cells


def _only_matching(cells: pa.Array, pattern: str) -> pa.Array:
    return emptied(cells, pc.invert(pc.match_substring_regex(cells, pattern)))


def number_pattern(decimal: str, thousands: str | None) -> str:
    """Digits may be grouped in threes by the other mark, by spaces or by apostrophes; or as in India, 12,34,567."""
    marks = re.escape(thousands) if thousands else "[" + ("," if decimal == "." else ".") + " '’]"
    grouped = rf"[1-9]\d{{0,2}}({marks}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    point = re.escape(decimal)
    return rf"(?i)^[+-]?(((\d+|{grouped})({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)$"


def _numbers(cells: pa.Array, decimal: str, thousands: str | None) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        # Full-width digits and signs are the plain ones. Not so all that Unicode would equate: "10²" is not 102.
        plain = {code + 0xFEE0: code for code in b"0123456789+-.,"} | {ord("\N{MINUS SIGN}"): ord("-")}
        cells = pa.array([cell and cell.translate(plain) for cell in cells.to_pylist()], pa.string())
    cells = _only_matching(cells, number_pattern(decimal, thousands))
    usual_marks = "[ '’,]" if decimal == "." else "[ '’.]"
    grouping = re.escape(thousands) if thousands else usual_marks
    cells = pc.replace_substring(pc.replace_substring_regex(cells, grouping, ""), ",", ".")
    numbers = plain_numbers(cells)
    return pa.nulls(len(cells), pa.float64()) if numbers is None else numbers


def _durations(cells: pa.Array, is_stated: bool) -> pa.Array:
    """Unasked, only the form in which Python and pandas write them: "3 days" or "2h" may well name a group."""
    if is_stated:
        cells = pc.replace_substring_regex(_only_matching(cells, r"[:a-zA-Z]"), r"^(\d+:\d\d)$", r"\1:00")
    else:
        cells = _only_matching(cells, _PANDAS_DURATION)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.duration("us"))
    return pa.array(pd.to_timedelta(cells.to_pandas(), errors="coerce").dt.as_unit("us"))

"""Settling the type of a column of text cells, from the evidence of all its batches."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.files.date_cells import looks_like_a_date, zone_with
from linmod.data.files.evidence import Evidence, TextColumn, as_dictionary, examine, no_evidence
from linmod.data.files.readings import (
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    TEXT,
    Reading,
    read,
)
from linmod.data.files.scan import Scan
from linmod.errors import listing

_DATE_NAME = re.compile(r"(?i)(^|[\W_])(?<!per[\W_])(dates?|datum|fechas?|day|datetime)($|[\W_])|(?-i:[a-z]Date)")
"""Not `patient_days` or `sales_per_day`, which are amounts."""
_SERIAL_DATES = 25_569, 65_000
"""A spreadsheet's numbers for the years 1970 to 2077."""
_DIGIT_DATES = 1900_01_01, 2100_12_31
"""Dates from 1900 to 2100, written as a run of digits."""
_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")


class CellType(NamedTuple):
    """The verdict on a column of text cells: how to read them, and any use that would be unsafe."""

    reading: Reading
    doubt: str | None = None
    """Why the column's values cannot be used. It can still be used as labels."""
    clash: str | None = None
    """Why the column cannot be used as labels."""


def decide(evidence: Evidence, column: TextColumn) -> CellType:
    """The one reading that fits the whole column. Where two do and they differ, the column is text with a doubt."""
    if not evidence.sample:
        if column.stated is None:
            return CellType(POINT)
        return CellType(evidence.fitting[0] if evidence.fitting else TEXT)
    if not evidence.fitting:
        return CellType(TEXT, _doubt_about_text(evidence, column))
    reading = evidence.fitting[0]
    if reading.kind == "number":
        return _number_type(evidence, column)
    if reading.kind != "date":
        return CellType(reading)
    if evidence.two_ways is not None and {DAY_FIRST, MONTH_FIRST} <= set(evidence.fitting):
        return CellType(
            TEXT, f"holds dates, and {evidence.two_ways!r} may have the day or the month first. {_date_remedy(column)}"
        )
    if evidence.offsets and evidence.lacks_some_offsets:
        return CellType(TEXT, "holds times of which only some have an offset from UTC. Give it to all, or to none.")
    return CellType(reading._replace(zone=zone_with(evidence.offsets)))


def _date_remedy(column: TextColumn) -> str:
    return (
        "Give their layout, as in linmod.scan(path, date_format='%d/%m/%Y') or --date-format; mark other cells as "
        f"missing (missing_values= or --na); or write C({column.name}) to make each a level."
    )


def _type_option(column: TextColumn, kind: str) -> str:
    return f"linmod.scan(path, types={{{column.name!r}: {kind!r}}})"


def _doubt_about_text(evidence: Evidence, column: TextColumn) -> str | None:
    """Text that is nearly dates or times would silently become a factor with a level for each row."""
    if column.stated == "text":
        return None
    misfits = list(dict.fromkeys(cell for own, cell in evidence.misfits.items() if column.stated or own.kind == "date"))
    if column.stated:
        remedy = "Correct it, or mark it as missing."
        return f"is to be of type {column.stated!r}, and {listing(misfits)} cannot be read as that. {remedy}"
    if 2 * sum(map(looks_like_a_date, evidence.sample)) > len(evidence.sample):
        return f"holds dates, and {listing(misfits)} cannot be read without guessing. {_date_remedy(column)}"
    if all(map(_CLOCK.fullmatch, evidence.sample)):
        return (
            f"holds times such as {evidence.sample[0]!r}. Read them as durations with "
            f"{_type_option(column, 'duration')} or --type, or write C({column.name}) to make each a level."
        )
    return None


def _number_type(evidence: Evidence, column: TextColumn) -> CellType:
    reading, style, cell = evidence.fitting[0], column.number_style, evidence.two_ways
    if reading == COMMA and len(column.scan.decimal_marks) == 2 and style.shows_decimal_points:
        return CellType(TEXT)  # beside decimal points, "1,2" is more likely a list than a number
    if cell is not None and {POINT, COMMA} <= set(evidence.fitting):
        is_suspect = style.suggests_decimal_commas or evidence.has_bare_hundreds
        if "," in cell or (is_suspect and not style.shows_decimal_points and column.is_stored_as_text is not False):
            mark = "," if "," in cell else "."
            remedy = (
                f"Say which, with linmod.scan(path, decimal={mark!r}) or thousands={mark!r} (--decimal, --thousands)."
            )
            return CellType(TEXT, f"has {cell!r}, whose {mark!r} may mark decimals or thousands. {remedy}")
    if column.stated:
        return CellType(reading)
    if (twins := _two_spellings(evidence, reading, column.scan)) is not None:
        if column.is_stored_as_text:
            return CellType(TEXT)
        remedy = f"If they are different codes, pass {_type_option(column, 'text')} or --type; if not, 'number'."
        return CellType(reading, clash=f"has both {twins[0]!r} and {twins[1]!r}, which are one number. {remedy}")
    return CellType(reading, _doubt_about_numbers(evidence, column))


def _two_spellings(evidence: Evidence, reading: Reading, scan: Scan) -> tuple[str, str] | None:
    """Two cells such as 1.1 and 1.10, or 007 and 7. But 12.0 is 12: programs write that when a column has gaps."""
    if evidence.spellings is None:
        return None
    # Most identifiers are short whole numbers without leading zeros, and such a number has only one spelling.
    if pc.all(pc.match_substring_regex(evidence.spellings, r"^(0|-?[1-9][0-9]{0,14})$")).as_py():
        return None
    cells = pc.unique(pc.replace_substring_regex(evidence.spellings.drop_null(), r"[.,]0$", ""))
    numbers = read(cells, reading, scan)
    counts = pc.value_counts(numbers)
    if len(counts) == len(cells):
        return None
    repeated = counts.field(0).filter(pc.greater(counts.field(1), 1))[0]
    first, second = cells.filter(pc.equal(numbers, repeated))[:2].to_pylist()
    return first, second


def _doubt_about_numbers(evidence: Evidence, column: TextColumn) -> str | None:
    """Dates that were saved as numbers can be told only by the column's name and range together."""
    if not _DATE_NAME.search(column.name):
        return None
    as_numbers = f"If they are plain numbers, pass {_type_option(column, 'number')} or --type."
    if _SERIAL_DATES[0] <= evidence.lowest and evidence.highest <= _SERIAL_DATES[1]:
        return (
            f"has numbers such as {evidence.sample[0]}, which look like a spreadsheet's dates. "
            f"Read them with {_type_option(column, 'serial date')}. {as_numbers}"
        )
    if _DIGIT_DATES[0] <= evidence.lowest and evidence.highest <= _DIGIT_DATES[1]:
        return (
            f"has numbers such as {evidence.sample[0]}, which look like dates. "
            f"Read them with linmod.scan(path, date_format='%Y%m%d') or --date-format. {as_numbers}"
        )
    return None


def stays_as_examined(stored: pa.DataType, reading: Reading) -> bool:
    """Whether a batch that `examine` kept as this type needs nothing more."""
    if pa.types.is_dictionary(stored):
        return reading == TEXT
    return reading == POINT or (reading == COMMA and not pa.types.is_floating(stored))


def under_reading(cells: pa.DictionaryArray, reading: Reading, column: TextColumn) -> pa.Array:
    if reading == TEXT:
        return cells
    return read(cells.dictionary, reading, column.scan, column.stated is not None).take(cells.indices)


class Settled(NamedTuple):
    """A column's values, and the verdict by which they were read."""

    values: pa.Array
    cell_type: CellType


def settle_whole(cells: pa.ChunkedArray, column: TextColumn) -> Settled:
    """For a column that is all in memory."""
    stored, evidence = examine(cells, column, no_evidence(column))
    cell_type = decide(evidence, column)
    if stays_as_examined(stored.type, cell_type.reading):
        return Settled(stored, cell_type)
    dictionary = stored if pa.types.is_dictionary(stored.type) else as_dictionary(cells, column.scan)
    return Settled(under_reading(dictionary, cell_type.reading, column), cell_type)

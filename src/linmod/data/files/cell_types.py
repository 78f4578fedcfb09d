"""Settling the type of a column of text cells: each batch gives evidence, and the whole column decides."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.files.date_cells import Offset, looks_like_a_date, read_dates, zone_with
from linmod.data.files.file import NumberStyle
from linmod.data.files.readings import (
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    SAMPLE,
    TEXT,
    Reading,
    number_pattern,
    plain_numbers,
    possible_readings,
    read,
    tidied,
    without_marks,
)
from linmod.data.files.scan import Scan
from linmod.errors import listing

_DATE_NAME = re.compile(r"(?i)(^|[\W_])(?<!per[\W_])(dates?|datum|fechas?|day|datetime)($|[\W_])|(?-i:[a-z]Date)")
"""Not `patient_days` or `sales_per_day`, which are amounts."""
_SERIAL_DATES = 25_569, 65_000
"""A spreadsheet's numbers for the years 1970 to 2077."""
_DIGIT_DATES = 1900_01_01, 2100_12_31
_WORD = re.compile(r"(?is)(?![+-]?(true|false|inf|infinity)$)\D*|[a-z]{1,2}[\d_].*")
_CLOCK = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")


@dataclass(frozen=True)
class TextColumn:
    """What is known of a column before its cells are seen."""

    name: str
    scan: Scan
    stated: str | None
    """The type that the user gives it, or that it had in the fit."""
    as_labels: bool = False
    """Whether its values will tell groups apart, so that two spellings of one number matter."""
    number_style: NumberStyle = NumberStyle()
    is_stored_as_text: bool | None = None


@dataclass(frozen=True)
class Evidence:
    """What the cells seen so far say about a column's type."""

    fitting: tuple[Reading, ...]
    """The readings that fit every cell so far."""
    sample: tuple[str, ...] = ()
    misfits: Mapping[Reading, str] = field(default_factory=dict)
    two_ways: str | None = None
    """A cell that two of the fitting readings give different values."""
    has_bare_hundreds: bool = False
    """Whether a cell such as 640 occurs, beside which 1.220 looks like a thousand and more."""
    lowest: float = float("inf")
    highest: float = float("-inf")
    offsets: frozenset[Offset] = frozenset()
    lacks_some_offsets: bool = False
    spellings: pa.Array | None = None
    """The distinct cells, if they are numbers and it matters whether any number is spelled in two ways."""


class CellType(NamedTuple):
    """The verdict on a column of text cells: how to read them, and any use that would be unsafe."""

    reading: Reading
    doubt: str | None = None
    """Why the column's values cannot be used. It can still be used as labels."""
    clash: str | None = None
    """Why the column cannot be used as labels."""


def no_evidence(column: TextColumn) -> Evidence:
    return Evidence(tuple(possible_readings(column.scan, column.stated)))


def as_dictionary(cells: pa.ChunkedArray, scan: Scan) -> pa.DictionaryArray:
    """Tidying and reading are slow, so each distinct cell gets them once."""
    encoded = cells.combine_chunks().dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, tidied(encoded.dictionary, scan))


def examine(cells: pa.ChunkedArray, column: TextColumn, evidence: Evidence) -> tuple[pa.Array, Evidence]:
    """Add a batch to the evidence. It is kept as numbers if it plainly is those, and otherwise as a dictionary."""
    scan = column.scan
    if evidence.fitting[:1] in ((POINT,), (COMMA,)):
        present, allow_points = cells.combine_chunks(), POINT in evidence.fitting
        # Marks such as NA make the cast fail, so the cells need searching for them only then.
        numbers = None if scan.has_numeric_marks else plain_numbers(present, allow_points)
        if numbers is None or (pa.types.is_floating(numbers.type) and np.isnan(pc.sum(numbers, min_count=0).as_py())):
            could_be_numbers = plain_numbers(without_marks(present[:SAMPLE], scan), allow_points) is not None
            present = without_marks(present, scan) if could_be_numbers else present
            numbers = plain_numbers(present, allow_points) if could_be_numbers else None
        if numbers is not None and numbers.null_count < len(numbers):
            return numbers, _with_plain_numbers(evidence, present, numbers, column)
    dictionary = as_dictionary(cells, scan)
    distinct = dictionary.dictionary.drop_null()
    return dictionary, _with_text(evidence, distinct, column) if len(distinct) else evidence


def _with_plain_numbers(evidence: Evidence, cells: pa.Array, numbers: pa.Array, column: TextColumn) -> Evidence:
    fitting = [reading for reading in evidence.fitting if reading.kind == "number"]
    if COMMA in fitting and pa.types.is_floating(numbers.type):
        pattern = number_pattern(",", column.scan.thousands)
        first_fit = all(re.match(pattern, cell) for cell in _first_few(cells[:8]))
        if not first_fit or not pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py():
            fitting.remove(COMMA)
    evidence = replace(evidence, fitting=tuple(fitting), sample=evidence.sample or _first_few(cells))
    return _with_numbers(evidence, cells, numbers, column, may_have_marks=pa.types.is_floating(numbers.type))


def _with_text(evidence: Evidence, cells: pa.Array, column: TextColumn) -> Evidence:
    first = cells[0].as_py()
    if _WORD.fullmatch(first) and column.scan.date_format is None:  # the usual case, in which no reading need be tried
        misfits = dict.fromkeys(evidence.fitting, first)
        return replace(
            evidence, fitting=(), sample=evidence.sample or _first_few(cells), misfits={**evidence.misfits, **misfits}
        )
    values, misfits = {}, dict(evidence.misfits)
    for reading in evidence.fitting:
        for tried in (cells[:SAMPLE], cells) if len(cells) > SAMPLE else (cells,):
            values[reading] = read(tried, reading, column.scan, column.stated is not None)
            if values[reading].null_count:
                misfits[reading] = tried.filter(values.pop(reading).is_null())[0].as_py()
                break
    evidence = replace(evidence, fitting=tuple(values), sample=evidence.sample or _first_few(cells), misfits=misfits)
    if numbers := [own for reading, own in values.items() if reading.kind == "number"]:
        evidence = _with_numbers(evidence, cells, numbers[0], column, may_have_marks=True)
    if dates := [reading for reading in values if reading.kind == "date"]:
        if len(dates) == 2 and evidence.two_ways is None:
            evidence = replace(evidence, two_ways=_first(cells, pc.not_equal(values[DAY_FIRST], values[MONTH_FIRST])))
        found = read_dates(cells, dates[0].day_first, column.scan.date_format)
        lacks_some = evidence.lacks_some_offsets or bool((found.offsets != found.offsets).any())
        evidence = replace(evidence, offsets=evidence.offsets | found.seen_offsets(), lacks_some_offsets=lacks_some)
    return evidence


def _with_numbers(
    evidence: Evidence, cells: pa.Array, numbers: pa.Array, column: TextColumn, may_have_marks: bool
) -> Evidence:
    ends = pc.min_max(numbers).as_py()
    lowest, highest = min(evidence.lowest, float(ends["min"])), max(evidence.highest, float(ends["max"]))
    two_ways, has_bare_hundreds, spellings = evidence.two_ways, evidence.has_bare_hundreds, evidence.spellings
    if POINT in evidence.fitting and COMMA in evidence.fitting:
        if may_have_marks and two_ways is None:
            two_ways = _first(cells, pc.match_substring_regex(cells, "[.,]"))
        if not has_bare_hundreds and highest >= 100:
            has_bare_hundreds = _first(cells, pc.equal(pc.binary_length(pc.ascii_trim(cells, "-")), 3)) is not None
    if column.as_labels or column.is_stored_as_text:
        spellings = pc.unique(cells if spellings is None else pa.chunked_array([spellings, cells]))
    return replace(
        evidence,
        lowest=lowest,
        highest=highest,
        two_ways=two_ways,
        has_bare_hundreds=has_bare_hundreds,
        spellings=spellings,
    )


def _first_few(cells: pa.Array) -> tuple[str, ...]:
    return tuple((cells.drop_null() if cells.null_count else cells)[:SAMPLE].to_pylist())


def _first(cells: pa.Array, is_chosen: pa.Array) -> str | None:
    place = pc.index(is_chosen, True).as_py()
    return None if place < 0 else cells[place].as_py()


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


def settle_whole(cells: pa.ChunkedArray, column: TextColumn) -> tuple[pa.Array, CellType]:
    """For a column that is all in memory."""
    stored, evidence = examine(cells, column, no_evidence(column))
    cell_type = decide(evidence, column)
    if stays_as_examined(stored.type, cell_type.reading):
        return stored, cell_type
    dictionary = stored if pa.types.is_dictionary(stored.type) else as_dictionary(cells, column.scan)
    return under_reading(dictionary, cell_type.reading, column), cell_type

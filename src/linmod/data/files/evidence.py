"""What each batch of a column's text cells says about its type. `cell_types.py` gives the verdict."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.files.date_cells import Offset, read_dates
from linmod.data.files.file import NumberStyle
from linmod.data.files.readings import (
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    SAMPLE,
    Reading,
    number_pattern,
    plain_numbers,
    possible_readings,
    read,
    tidied,
    without_marks,
)
from linmod.data.files.scan import Scan

_WORD = re.compile(r"(?is)(?![+-]?(true|false|inf|infinity)$)\D*|[a-z]{1,2}[\d_].*")
"""A cell that can only be text: one without digits that is no truth value or infinity, or a code such as "A12"."""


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
    """Whether a workbook marks all its cells as text; None for a format that marks none."""


@dataclass(frozen=True)
class Evidence:
    """What the cells seen so far say about a column's type."""

    fitting: tuple[Reading, ...]
    """The readings that fit every cell so far."""
    sample: tuple[str, ...] = ()
    """The first few cells that are not missing."""
    misfits: Mapping[Reading, str] = field(default_factory=dict)
    """For a reading that does not fit, a cell that shows it."""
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


def no_evidence(column: TextColumn) -> Evidence:
    return Evidence(tuple(possible_readings(column.scan, column.stated)))


def as_dictionary(cells: pa.ChunkedArray, scan: Scan) -> pa.DictionaryArray:
    """Tidying and reading are slow, so each distinct cell gets them once."""
    encoded = cells.combine_chunks().dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, tidied(encoded.dictionary, scan))


class Examined(NamedTuple):
    """A batch, and the evidence once that is added."""

    stored: pa.Array
    """Numbers if the cells plainly are those, and otherwise a dictionary of their text."""
    evidence: Evidence


def examine(cells: pa.ChunkedArray, column: TextColumn, evidence: Evidence) -> Examined:
    if evidence.fitting and evidence.fitting[0] in (POINT, COMMA):
        if (as_numbers := _examine_as_numbers(cells.combine_chunks(), column, evidence)) is not None:
            return as_numbers
    dictionary = as_dictionary(cells, column.scan)
    distinct = dictionary.dictionary.drop_null()
    if len(distinct):
        evidence = _with_text(evidence, distinct, column)
    return Examined(dictionary, evidence)


def _examine_as_numbers(cells: pa.Array, column: TextColumn, evidence: Evidence) -> Examined | None:
    """The quick way, for numbers as a program writes them. None if the cells are anything else, or all missing."""
    scan, allow_points = column.scan, POINT in evidence.fitting
    # Marks such as NA make the cast fail, or give NaN, so the cells need searching for them only then.
    numbers = None if scan.has_numeric_marks else plain_numbers(cells, allow_points)
    if numbers is None or _has_nan(numbers):
        if plain_numbers(without_marks(cells[:SAMPLE], scan), allow_points) is None:
            return None
        cells = without_marks(cells, scan)
        numbers = plain_numbers(cells, allow_points)
    if numbers is None or numbers.null_count == len(numbers):
        return None
    return Examined(numbers, _with_plain_numbers(evidence, cells, numbers, column))


def _has_nan(numbers: pa.Array) -> bool:
    return pa.types.is_floating(numbers.type) and bool(np.isnan(pc.sum(numbers, min_count=0).as_py()))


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
    is_stated = column.stated is not None
    for reading in evidence.fitting:
        tried = cells[:SAMPLE]
        found = read(tried, reading, column.scan, is_stated)
        if not found.null_count and len(cells) > SAMPLE:
            tried = cells
            found = read(tried, reading, column.scan, is_stated)
        if found.null_count:
            misfits[reading] = tried.filter(found.is_null())[0].as_py()
        else:
            values[reading] = found
    evidence = replace(evidence, fitting=tuple(values), sample=evidence.sample or _first_few(cells), misfits=misfits)
    if numbers := [own for reading, own in values.items() if reading.kind == "number"]:
        evidence = _with_numbers(evidence, cells, numbers[0], column, may_have_marks=True)
    if dates := [reading for reading in values if reading.kind == "date"]:
        if len(dates) == 2 and evidence.two_ways is None:
            evidence = replace(evidence, two_ways=_first(cells, pc.not_equal(values[DAY_FIRST], values[MONTH_FIRST])))
        times = read_dates(cells, dates[0].day_first, column.scan.date_format)
        lacks_some = evidence.lacks_some_offsets or bool(np.isnat(times.offsets).any())
        evidence = replace(evidence, offsets=evidence.offsets | times.seen_offsets(), lacks_some_offsets=lacks_some)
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

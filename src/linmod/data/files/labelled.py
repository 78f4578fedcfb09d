"""The files of Stata, SPSS and SAS, in which a number can have a label, and a display format makes it a date."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.columns import Column, Dates, Durations, Numbers
from linmod.data.columns.labels import (
    RANKED_CATEGORIES,
    CodedText,
    Labels,
    Level,
    LevelRules,
    clean_text,
    label_text,
    make_labels,
)
from linmod.data.files.file import TypedFile
from linmod.data.files.finding import FoundFile
from linmod.data.files.scan import Scan
from linmod.data.frames.conversion import from_periods
from linmod.data.frames.frames import Frame, column_names
from linmod.data.frames.unpacking import from_pandas
from linmod.errors import require

_READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por",
            ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}  # fmt: skip
_SECONDS_IN_A_DAY = 86_400


class _TimeFormat(NamedTuple):
    """A display format that marks a variable's numbers as dates or durations."""

    pattern: str
    seconds: float
    """The length of the unit that the number counts."""
    epoch: str | None
    """None for a duration."""


_STATA_TIMES = [
    _TimeFormat(r"%-?t?d.*", _SECONDS_IN_A_DAY, "1960-01-01"),
    _TimeFormat(r"%-?t[cC].*", 0.001, "1960-01-01"),
]
_SPSS_TIMES = [
    _TimeFormat(r"([AEJS]?DATE|DATETIME|QYR|MOYR|WKYR|YMDHMS)[\d.]*", 1, "1582-10-14"),
    _TimeFormat(r"[DM]?TIME[\d.]*", 1, None),
]
_SAS_TIMES = [
    _TimeFormat(r"(DATETIME|DATEAMPM|DTDATE|MDYAMPM|NLDATM\w*|[BE]8601D[TZN]|IS8601DT)[\d.]*", 1, "1960-01-01"),
    _TimeFormat(
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN|(WEEK|WORD)DAT[EX]|NLDATE\w*"
        r"|[BE]8601DA|IS8601DA)[\d.]*",
        _SECONDS_IN_A_DAY,
        "1960-01-01",
    ),
    _TimeFormat(r"(TIME|TIMEAMPM|TOD|HHMM|MMSS|[BE]8601TM|IS8601TM)[\d.]*", 1, None),
]
_TIMES = {"read_dta": _STATA_TIMES, "read_sav": _SPSS_TIMES, "read_por": _SPSS_TIMES}


@dataclass(frozen=True, eq=False)
class LabelledFile(TypedFile):
    """A Stata, SPSS or SAS file, whose numbers may have value labels."""

    keys: list[str]
    """The columns' names as the file spells them."""

    @classmethod
    def open(cls, found: FoundFile, scan: Scan) -> "LabelledFile":
        _, metadata = _read(found, scan, metadataonly=True)
        keys = list(metadata.column_names)
        return cls(found, scan, column_names(keys), metadata.number_rows or 0, keys)

    def frames(self, positions: Sequence[int], height: int) -> Iterator[Frame]:
        keys = [self.keys[position] for position in positions]
        yield _LabelledFrame(self, keys, *_read(self.found, self.scan, usecols=keys))

    def column_type(self, position: int) -> ColumnType | None:
        return None


def _read(found: FoundFile, scan: Scan, **options: Any) -> tuple[pd.DataFrame, Any]:
    """Values that the file declares missing come as NaN. Dates come as numbers, since pyreadstat knows few formats."""
    if scan.encoding != Scan.encoding:
        options["encoding"] = scan.encoding
    read = getattr(require("pyreadstat", "files"), _READERS[found.suffix])
    return read(str(found.path), disable_datetime_conversion=True, **options)


class _LabelledFrame(Frame):
    """Rows of such a file, with labels and time formats applied to a column when it is asked for."""

    def __init__(self, file: LabelledFile, keys: list[str], table: pd.DataFrame, metadata: Any) -> None:
        super().__init__(column_names(keys), len(table))
        self._file, self._keys, self._table, self._metadata = file, keys, table, metadata

    def convert(self, position: int) -> Column:
        key, scan = self._keys[position], self._file.scan
        column = from_pandas(self._table[key])
        if isinstance(column, Labels):
            return column
        numbers = Numbers(column.as_floats())
        if self._metadata.readstat_variable_types[key] == "float":
            numbers = Numbers(numbers.values.astype(np.float32), is_single=True)
        if scan.type_of(key) == "number":
            return numbers
        if value_labels := self._metadata.variable_value_labels.get(key):
            return _labelled(numbers, value_labels, scan.missing_values)
        display = self._metadata.original_variable_types[key] or ""
        return _as_times(numbers.as_floats(), display, _READERS[self._file.found.suffix]) or numbers


def _labelled(numbers: Numbers, value_labels: Mapping[Any, str], missing_values: Sequence[str]) -> Column:
    """Labels in the order of their codes, which they keep. Where no value that is left has a label, plain numbers."""
    texts = {code: clean_text(text) for code, text in value_labels.items() if not isinstance(code, str)}
    is_missing = np.isin(numbers.values, [code for code, text in texts.items() if text in missing_values])
    numbers = Numbers(np.where(is_missing, np.nan, numbers.values), numbers.is_single)
    places, codes = pd.factorize(numbers.values, sort=True)
    if not any(texts.get(code) for code in codes.tolist()):
        return numbers
    uses = Counter(texts.values())
    levels: list[Level] = []
    for code in codes.tolist():
        text = texts.get(code)
        if not text:
            levels.append(code)
        else:
            levels.append(CodedText(text if uses[text] == 1 else f"{text} ({label_text(code)})", (code,)))
    # Labels on only some values, such as 99 for "refused", leave it open whether the variable is a factor.
    is_complete = all(isinstance(level, CodedText) for level in levels)
    return make_labels(
        places, levels, RANKED_CATEGORIES if is_complete else LevelRules(keeps_order=True, is_ranked=True)
    )


def _as_times(numbers: Floats, display: str, reader: str) -> Dates | Durations | None:
    for time_format in _TIMES.get(reader, _SAS_TIMES):
        if re.fullmatch(time_format.pattern, display):
            elapsed = np.rint(numbers * (time_format.seconds * 1000)).astype("timedelta64[ms]")
            return (
                Durations(elapsed) if time_format.epoch is None else Dates(np.datetime64(time_format.epoch) + elapsed)
            )
    # Stata counts weeks, months, quarters and half-years from 1960. Its years are the year itself, and stay numbers.
    unit = re.match(r"%-?t([wmqh])", display)
    if unit is None:
        return None
    if unit[1] == "w":  # each year has 52, from the first of January
        years, weeks = np.divmod(numbers, 52)
        days = (np.datetime64("1960", "Y") + years.astype("timedelta64[Y]")) + (7 * weeks).astype("timedelta64[D]")
        return Dates(days.astype("datetime64[s]"))
    months = (numbers * {"m": 1, "q": 3, "h": 6}[unit[1]]).astype("timedelta64[M]")
    starts = (np.datetime64("1960-01") + months).astype("datetime64[s]")
    return Dates(starts) if unit[1] == "h" else from_periods(pd.DatetimeIndex(starts).to_period(unit[1].upper()))

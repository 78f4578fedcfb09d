"""The two kinds of column: float64 numbers with NaN for missing, and labels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints

Level = str | int | float | bool
MISSING_MARKS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!",
                 "#NAME?", "#NUM!", "#NULL!")  # fmt: skip
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2009\u202f", "   ")
_NUMBER_LIKE = re.compile(r"[(<>+−-]?[$€£¥]?\s?[+−-]?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?\s?[%$€£¥)]?")


class Rules(NamedTuple):
    """How a column's labels become a factor's levels."""

    ordered: bool = False
    """The levels' order is the user's; otherwise they sort."""
    declared: bool = False
    """A dtype or `levels=` lists the levels, so those that look alike are meant to be distinct."""
    wrapped: bool = False
    """The user asked for a factor, so text that looks like numbers is no accident."""
    contrast: str = "treatment"
    reference: str | None = None
    listed: int | None = None
    """How many of the levels, from the first, `levels=` lists."""


TEXT = Rules()
CATEGORICAL = Rules(ordered=True, declared=True)
UNORDERED_CATEGORICAL = Rules(declared=True)


@dataclass(slots=True)
class Labels:
    codes: Ints
    """Positions in `levels`, or -1 for missing."""
    levels: tuple[Level, ...]
    rules: Rules = TEXT

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: slice | Ints) -> "Labels":
        return Labels(self.codes[index], self.levels, self.rules)

    @property
    def has_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def mapped(self, values: Sequence[Any], missing: Any, dtype: Any = None) -> Any:
        """One of `values` for each row, by its level."""
        return np.array([*values, missing], dtype).take(self.codes)


Column = Floats | Labels


def label_text(level: Level) -> str:
    """How a level prints, which is also what identifies it."""
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() and abs(level) < 1e18 else f"{level:.15g}"
    return str(level)


def clean_text(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFC", text).translate(_NO_BREAK_SPACES)).strip()


def looks_like_number(level: Level) -> bool:
    return isinstance(level, str) and _NUMBER_LIKE.fullmatch(level) is not None


def code_type(count: int) -> type:
    return np.int8 if count < 2**7 else np.int16 if count < 2**15 else np.int32


def logical(codes: Ints) -> Labels:
    return Labels(codes, (False, True), CATEGORICAL)


def make_labels(codes: Ints, values: Sequence[Any], rules: Rules = TEXT) -> Labels:
    """Labels in which values that print alike are one level, and blank text is missing."""
    if codes.itemsize > 2:
        codes = codes.astype(code_type(len(values)))
    types = set(map(type, values))
    if types == {int} or (types <= {str} and all(value and value == clean_text(value) for value in values)):
        return Labels(codes, tuple(values), rules)
    levels = [_plain_level(value) for value in values]
    distinct = {label_text(level): level for level in levels if level != ""}
    positions = {text: position for position, text in enumerate(distinct)}
    merged = [positions.get(label_text(level), -1) for level in levels]
    return Labels(np.array([*merged, -1], codes.dtype).take(codes), tuple(distinct.values()), rules)


def _plain_level(value: Any) -> Level:
    if isinstance(value, np.number | np.bool_):
        value = float(str(value)) if isinstance(value, np.float32) else value.item()
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bool | int | float):
        return value
    if hasattr(value, "isoformat"):
        return str(value).removesuffix(" 00:00:00")
    return clean_text(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def days(values: np.ndarray) -> Floats:
    """Dates as days since 1970-01-01, and durations as days."""
    elapsed = values - np.datetime64(0, "D") if values.dtype.kind == "M" else values
    return elapsed / np.timedelta64(1, "D")

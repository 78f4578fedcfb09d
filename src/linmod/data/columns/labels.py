"""Columns of labels: an integer code for each row, and the distinct values that the codes stand for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from linmod.arrays import Bools, Ints, RowIndex, pick
from linmod.data.columns.contrasts import TREATMENT, Contrast

Level = str | int | float | bool
SortKey = tuple[Any, ...]
"""What a level sorts by. Its items can be numbers, text, or the keys of other levels."""
MISSING_MARKS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "#DIV/0!", "#VALUE!", "#REF!",
                 "#NAME?", "#NUM!", "#NULL!")  # fmt: skip

_PRINTED_IN_FULL = 1e18
"""Whole floats below this print as integers do, so that an identifier is the same level in either type."""
_NO_BREAK_SPACES = dict.fromkeys([0x00A0, 0x2009, 0x202F], " ")
# Soft hyphens, zero-width spaces, direction marks and byte-order marks come along with pasted text and mean nothing.
_INVISIBLE = dict.fromkeys(
    [0x00AD, 0x061C, 0x180E, 0x200B, 0x200E, 0x200F, 0xFEFF, *range(0x202A, 0x202F), *range(0x2060, 0x206A)]
)
_CLEANED = _NO_BREAK_SPACES | _INVISIBLE
_HALF_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_BLANK_LETTERS = re.compile("[\u034f\u115f\u1160\u2800\u3164\ufe00-\ufe0f\uffa0]")
_NUMBER_LIKE = re.compile(r"[(<>+−-]?[$€£¥]?\s?[+−-]?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?\s?[%$€£¥)]?")


class LevelRules(NamedTuple):
    """How a column's labels become a factor's levels."""

    keeps_order: bool = False
    """The levels come in the user's order. Otherwise they are sorted."""
    is_ranked: bool = False
    """That order is a scale from low to high, as in an ordered categorical."""
    is_declared: bool = False
    """A dtype or `levels=` lists the levels, so those that look alike are meant to be distinct."""
    is_explicit: bool = False
    """The user asked for a factor, so text that looks like numbers is no accident."""
    contrast: Contrast = TREATMENT
    reference: str | None = None
    """The label of the level that the user chose to come first."""
    listed: int | None = None
    """How many of the levels, from the first, `levels=` lists."""


TEXT = LevelRules()
SORTED_CATEGORIES = LevelRules(is_declared=True)
CATEGORIES = LevelRules(keeps_order=True, is_declared=True)
RANKED_CATEGORIES = LevelRules(keeps_order=True, is_ranked=True, is_declared=True)


class RankedText(str):
    """A label that sorts by something other than its letters, as "10 days" comes after "2 days"."""

    rank: SortKey

    def __new__(cls, text: str, rank: SortKey = ()) -> Self:
        label = super().__new__(cls, text)
        label.rank = rank
        return label


class CodedText(RankedText):
    """A value label of Stata's or SPSS's, which keeps the number that it stands for."""

    @property
    def code(self) -> float:
        return float(self.rank[0])


@dataclass(slots=True)
class Labels:
    """A column of text, categories or truth values."""

    codes: Ints
    """Positions in `levels`, or -1 for missing."""
    levels: tuple[Level, ...]
    rules: LevelRules = TEXT

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: RowIndex) -> "Labels":
        return Labels(pick(self.codes, rows), self.levels, self.rules)

    def is_missing(self) -> Bools:
        return self.codes < 0

    def as_labels(self) -> "Labels":
        return self

    @property
    def has_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    @property
    def is_logical(self) -> bool:
        return all(isinstance(level, bool) for level in self.levels)

    @property
    def level_codes(self) -> list[float] | None:
        """The number behind each level, if the levels are value labels. A value without a label is its own."""
        if not self.has_text or not all(isinstance(own, CodedText) or not isinstance(own, str) for own in self.levels):
            return None
        return [level.code if isinstance(level, CodedText) else float(level) for level in self.levels]

    @property
    def texts(self) -> list[str]:
        return [label_text(level) for level in self.levels]

    def mapped(self, values: Sequence[object], missing: object, dtype: DTypeLike | None = None) -> np.ndarray:
        """One of `values` for each row, chosen by its level."""
        return np.array([*values, missing], dtype).take(self.codes)


def label_text(level: Level) -> str:
    """How a level prints, which is also what identifies it."""
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() and abs(level) < _PRINTED_IN_FULL else f"{level:.15g}"
    return str(level)


def sort_key(level: Level) -> SortKey:
    """Numbers sort by size and come first. Text sorts by code point, unless it has a rank."""
    if isinstance(level, RankedText):
        return 1, level.rank
    if isinstance(level, str):
        return 2, level
    return 0, level


def is_sorted(levels: Sequence[Level]) -> bool:
    return list(levels) == sorted(levels, key=sort_key)


def clean_text(text: str) -> str:
    """The text in one Unicode form, without outer spaces or invisible marks."""
    if text.isascii():
        return text.strip()
    # Half of a surrogate pair, as Python makes of an undecodable byte, is spelled out, since pandas cannot hold it.
    text = text.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", text.translate(_CLEANED)).strip()


def visible_text(text: str) -> str:
    """The text without any character that leaves no mark. Some of them, such as joiners, can carry meaning."""
    if text.isascii() and text.isprintable():
        return text
    return _BLANK_LETTERS.sub("", "".join(c for c in text if c.isprintable() or c.isspace()))


def normalised_spelling(text: str) -> str:
    """What is left of a label apart from letter case, spacing, letter width and a final full stop."""
    if not text.isascii():
        text = text.translate(_HALF_WIDTH)
    return " ".join(visible_text(text).casefold().removesuffix(".").split())


def looks_like_number(level: Level) -> bool:
    return isinstance(level, str) and _NUMBER_LIKE.fullmatch(level) is not None


def code_type(count: int) -> type[np.signedinteger]:
    """The smallest integer type that can number so many levels."""
    if count < 2**7:
        return np.int8
    return np.int16 if count < 2**15 else np.int32


def logical(codes: Ints) -> Labels:
    """Truth values, from 0 for false, 1 for true and -1 for missing."""
    return Labels(codes, (False, True), CATEGORIES)


def make_labels(codes: Ints, values: Sequence[Level | None], rules: LevelRules = TEXT) -> Labels:
    """Labels in which values that print alike are one level, and None, NaN and blank text are missing."""
    if codes.itemsize > 2:
        codes = codes.astype(code_type(len(values)))
    if _are_tidy(values):
        return Labels(codes, tuple(values), rules)  # type: ignore[arg-type]
    levels = [_tidy(value) for value in values]
    distinct = {label_text(level): level for level in levels if level != ""}
    positions = {text: position for position, text in enumerate(distinct)}
    merged = [positions.get(label_text(level), -1) for level in levels]
    return Labels(np.array([*merged, -1], codes.dtype).take(codes), tuple(distinct.values()), rules)


def _are_tidy(values: Sequence[Any]) -> bool:
    types = set(map(type, values))
    if types != {int} and not (types <= {str} and _are_clean(values)):
        return False
    return len(set(values)) == len(values)


def _are_clean(texts: Sequence[str]) -> bool:
    """There can be millions of identifiers, so plain ones are recognised all at once."""
    joined = "".join(texts)
    if joined.isascii() and joined.isprintable() and " " not in joined:
        return all(texts)
    return all(text and text == clean_text(text) for text in texts)


def _tidy(value: Level | None) -> Level:
    if value is None or value != value:
        return ""
    return clean_text(value) if type(value) is str else value


def join_labels(parts: Sequence[Labels]) -> Labels:
    """The rows of several columns of labels, one after another."""
    starts = np.cumsum([0, *(len(part.levels) for part in parts)])
    # The codes are widened first, since NumPy 1 keeps an array's small type when a scalar is added, and overflows.
    codes = [np.where(part.codes < 0, -1, part.codes.astype(np.int64) + start) for part, start in zip(parts, starts)]
    levels = [level for part in parts for level in part.levels]
    return make_labels(np.concatenate(codes, dtype=np.int64), levels, parts[0].rules)

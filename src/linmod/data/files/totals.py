"""Recognising a row at the top or the foot of a file that sums up the others. It would decide the whole fit."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.arrays import Floats
from linmod.data.columns.columns import Integers, Quantity
from linmod.data.columns.labels import looks_like_number

FOOT_ROWS = 8
"""Totals are looked for in this many of the last rows, since averages and notes often follow them."""
_TOTAL_WORD = r"(grand |overall )?(totals?|totale|totaal|sum|summe|suma|gesamt|insgesamt|合计|总计|合計|итого)"
_TOTAL = re.compile(rf"(?i){_TOTAL_WORD}[:.]?")
_SUMMARY = re.compile(rf"(?i)({_TOTAL_WORD}|mean|average|avg|all|overall|mittelwert|moyenne|平均)\b")
"""The start of a label such as "All regions", which counts only if the row's numbers agree."""
_BY_HAND = "Delete it, or leave it out with subset="
_LEAST_ADDENDS = 3
_ROUNDED = 1e-3
"""A total is often that of the values before they were rounded for the file."""
_FAR_ABOVE = 2.5
"""A sum of n equal values is sqrt(n) times their norm, so it takes about seven rows to reach this ratio."""


class Sums(NamedTuple):
    """Of some rows of one numeric column."""

    total: float
    squares: float
    present: int
    nonzero: int

    @classmethod
    def of(cls, values: Floats) -> "Sums":
        with np.errstate(all="ignore"):
            known = values[~np.isnan(values)] if np.isnan(values.sum()) else values
            squares = float(np.einsum("i,i", known, known))
            return cls(float(known.sum()), squares, len(known), int(np.count_nonzero(known)))

    def merge(self, other: "Sums") -> "Sums":
        return Sums(
            self.total + other.total,
            self.squares + other.squares,
            self.present + other.present,
            self.nonzero + other.nonzero,
        )


class Outline(NamedTuple):
    """One numeric column of one file: its first value, its last few, and the sums of those between."""

    first: float
    middle: Sums
    foot: Floats
    is_whole: bool

    @classmethod
    def of(cls, batches: Iterable[Quantity]) -> "Outline":
        first: float | None = None
        middle, foot, is_whole = Sums(0, 0, 0, 0), np.zeros(0), True
        for batch in batches:
            values = batch.as_floats()
            if first is None:
                first, values = values.item(0), values[1:]
            # The batch's last rows push earlier ones out of the foot.
            foot = np.concatenate([foot, values[-FOOT_ROWS:]])
            middle = middle.merge(Sums.of(values[:-FOOT_ROWS])).merge(Sums.of(foot[:-FOOT_ROWS]))
            foot = foot[-FOOT_ROWS:]
            is_whole = is_whole and isinstance(batch, Integers)
        assert first is not None
        return cls(first, middle, foot, is_whole)


class _Cell(NamedTuple):
    """A number in a row that may be totals, beside the sums of the rows that it would sum up."""

    value: float
    others: Sums
    is_whole: bool

    def is_sum(self, tolerance: float = _ROUNDED) -> bool:
        if self.others.nonzero < _LEAST_ADDENDS or self.value == 0:
            return False
        return abs(self.others.total - self.value) <= tolerance * abs(self.value)

    def is_mean(self) -> bool:
        if self.others.present < _LEAST_ADDENDS:
            return False
        return abs(self.others.total / self.others.present - self.value) <= _ROUNDED * abs(self.value)

    def is_rounded_mean(self) -> bool:
        """Whether it is the others' mean, to as many decimals as it has itself."""
        if self.others.present < _LEAST_ADDENDS:
            return False
        decimals = len(np.format_float_positional(self.value, trim="-").partition(".")[2])
        return abs(self.others.total / self.others.present - self.value) <= 0.5 * 10.0**-decimals

    def exceeds_others(self, ratio: float) -> bool:
        return abs(self.value) > ratio * math.sqrt(self.others.squares)


def _in_foot(column: Outline, place: int, ordinary: list[int]) -> _Cell:
    above = Sums.of(np.array([column.first, *column.foot[ordinary]])).merge(column.middle)
    return _Cell(column.foot.item(place), above, column.is_whole)


def _cause(label: str | None, cells: Sequence[_Cell], label_suffices: bool) -> str | None:
    """Why a row looks like totals; None if it does not."""
    cells = [cell for cell in cells if math.isfinite(cell.value)]
    if label is not None:
        if (label_suffices and _TOTAL.fullmatch(label)) or any(cell.is_sum() or cell.is_mean() for cell in cells):
            return f"is labelled {label!r}"
        # A whole number is often the rounded mean by chance, so every cell must agree and one must have decimals.
        if any(cell.value % 1 for cell in cells) and all(cell.is_rounded_mean() for cell in cells):
            return f"is labelled {label!r}"
    # One sum that towers over its column is no accident, even if the other columns hold rates or averages.
    if any(cell.is_sum() and cell.exceeds_others(_FAR_ABOVE) for cell in cells):
        return "holds the sums of the other rows"
    # Small whole numbers of both signs often add up to one of themselves by chance.
    is_unlikely = any(not cell.is_whole or cell.exceeds_others(1) for cell in cells)
    if is_unlikely and all(cell.is_sum(0 if cell.is_whole else _ROUNDED) for cell in cells):
        return "holds the sums of the other rows"
    return None


def totals_complaints(
    columns: Sequence[Outline], labels: Mapping[int, str], length: int, left_out: str | None
) -> dict[int, str]:
    """The rows of one file that seem to hold totals, each with the reason.

    labels: words such as "Total", by the position of their row.
    left_out: "first" or "last" if the user has had that row left out. The file may still have a second such row.
    """
    complaints = {}
    start = max(1, length - FOOT_ROWS)
    ordinary: list[int] = []  # the places in the foot of the rows so far that are observations
    for row in range(start, length):
        is_last = row == length - 1
        has_numbers_below = any(np.isfinite(column.foot[row - start + 1 :]).any() for column in columns)
        cause = None
        # Without a label, only the last row with numbers is tried, which keeps chance matches rare.
        if row in labels or not has_numbers_below:
            cells = [_in_foot(column, row - start, ordinary) for column in columns]
            cause = _cause(labels.get(row), cells, label_suffices=is_last and left_out is None)
        if cause is None:
            ordinary.append(row - start)
        elif has_numbers_below or left_out is not None or not (is_last or row in labels):
            complaints[row] = _complaint(f"row {row + 1} of the data {cause}", _BY_HAND)
        else:
            where = "its last row" if is_last else "its last row of numbers"
            complaints[row] = _complaint(f"{where} {cause}", _option("last"))
    cells = [_Cell(own.first, Sums.of(own.foot[ordinary]).merge(own.middle), own.is_whole) for own in columns]
    if cause := _cause(labels.get(0), cells, label_suffices=left_out is None):
        complaints[0] = _complaint(f"its first row {cause}", _option("first") if left_out is None else _BY_HAND)
    return complaints


def _option(where: str) -> str:
    return f"Leave it out with linmod.scan(path, totals={where!r}) or --totals {where}"


def _complaint(finding: str, remedy: str) -> str:
    return f"{finding}, so it seems to be totals and no observation. {remedy}; or keep it with totals='none'."


def _texts(cells: pa.ChunkedArray) -> list[str]:
    """The columns that are not used may be in any encoding."""
    return [(cell or b"").decode(errors="replace").strip() for cell in cells.to_pylist()]


def _as_bytes(table: pa.Table) -> list[pa.ChunkedArray]:
    return [column.cast(pa.binary()) for column in table.columns]


def labels_of_rows(table: pa.Table, rows: range) -> dict[int, str]:
    """Words such as "Total" in these rows. A word that other rows have too is a category like any other."""
    labels: dict[int, str] = {}
    for place, chosen in enumerate(_as_bytes(table.slice(rows.start, len(rows)))):
        for row, text in zip(rows, _texts(chosen)):
            if row not in labels and _SUMMARY.match(text):
                cells = table.column(place).cast(pa.binary())
                if pc.sum(pc.equal(cells, cells[row])).as_py() == 1:
                    labels[row] = text[:40]
    return labels


def start_of_last_totals(table: pa.Table) -> int:
    """What totals="last" leaves out: the last row, or else a labelled row of totals with the notes below it.

    A note, such as "Source: the census", is a row whose only cell is some words. The label is required so that a
    file with a note and no totals does not lose an observation.
    """
    foot = range(len(table))[-FOOT_ROWS:]
    labels = labels_of_rows(table, foot)
    for row in reversed(foot):
        texts = [text for cell in _as_bytes(table.slice(row, 1)) for text in _texts(cell) if text]
        if len(texts) > 1 or any(map(looks_like_number, texts)):
            return row if row in labels else len(table) - 1
        if row in labels and _TOTAL.fullmatch(labels[row]):
            return row  # its formulas were saved without their values
    return len(table) - 1

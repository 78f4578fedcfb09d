"""Recognising a first or last row that sums up the others. As an observation it would decide the whole fit."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linmod.data.columns import Integers, Quantity

_TOTAL = re.compile(
    r"(?i)(grand |overall )?(totals?|totale|totaal|sum|summe|suma|gesamt|insgesamt|合计|总计|合計|итого)[:.]?"
)
_AVERAGE = re.compile(r"(?i)(mean|average|avg|all|overall|mittelwert|moyenne|平均)[:.]?")
_LEAST_ADDENDS = 3
_ROUNDED = 1e-3
"""A total is often that of the values before they were rounded for the file."""


class Sums(NamedTuple):
    """Of one numeric column of one file."""

    first: float
    last: float
    total: float
    present: int
    nonzero: int
    is_whole: bool

    @classmethod
    def of(cls, column: Quantity) -> "Sums":
        values = column.as_floats()
        with np.errstate(all="ignore"):
            known = values[~np.isnan(values)] if np.isnan(values.sum()) else values
            total = float(known.sum())
        is_whole = isinstance(column, Integers)
        return cls(values.item(0), values.item(-1), total, len(known), int(np.count_nonzero(known)), is_whole)

    def merge(self, later: "Sums") -> "Sums":
        counts = self.present + later.present, self.nonzero + later.nonzero
        return Sums(self.first, later.last, self.total + later.total, *counts, self.is_whole and later.is_whole)

    def is_sum(self, value: float) -> bool:
        tolerance = 0 if self.is_whole else _ROUNDED * abs(value)
        return self.nonzero > _LEAST_ADDENDS and value != 0 and abs(self.total - 2 * value) <= tolerance

    def is_mean(self, value: float) -> bool:
        return self.present > _LEAST_ADDENDS and abs(self.total / self.present - value) <= _ROUNDED * abs(value)


def label_of_row(table: pa.Table, row: int) -> str | None:
    """A word such as "Total" in this row, unless other rows have it too: then it is a category like any other."""
    for column in table.columns:
        cell = column.slice(row, 1).cast(pa.binary())[0].as_py()
        text = (cell or b"")[:40].decode(errors="replace").strip()
        if (_TOTAL.fullmatch(text) or _AVERAGE.fullmatch(text)) and pc.sum(
            pc.equal(column.cast(pa.binary()), cell)
        ).as_py() == 1:
            return text
    return None


def totals_complaint(where: str, label: str | None, columns: Iterable[Sums]) -> str | None:
    """Why the "first" or the "last" row looks like totals; None if it does not."""
    filled = [(sums, value) for sums in columns if not np.isnan(value := getattr(sums, where))]
    if label is not None and (_TOTAL.fullmatch(label) or any(sums.is_mean(v) or sums.is_sum(v) for sums, v in filled)):
        cause = f"is labelled {label!r}"
    elif filled and all(sums.is_sum(value) for sums, value in filled):
        cause = "holds the sums of the other rows"
    else:
        return None
    return (
        f"its {where} row {cause}, so it seems to be totals and no observation. Leave it out with "
        f"linmod.scan(path, totals={where!r}) or --totals {where}; or keep it with totals='none'."
    )

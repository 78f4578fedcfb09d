"""Sorting a block's rows into those that are used, those with a missing value, and those that are in error."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.errors import DataError, counted
from linmod.expression.evaluate import Evaluator, Variable
from linmod.expression.values import is_missing
from linmod.formula.syntax import Name, Node, label_of

_EXAMPLES = 5
_UNTHREADED_LENGTH = 100_000


class RowList(NamedTuple):
    """How many rows, and the labels of the first few."""

    size: int = 0
    first: tuple[str, ...] = ()

    @classmethod
    def of(cls, block: Block, mask: Bools) -> "RowList":
        positions = mask.nonzero()[0]
        return cls(len(positions), tuple(map(str, block.index[positions[:_EXAMPLES]].tolist())))

    def merge(self, other: "RowList") -> "RowList":
        return RowList(self.size + other.size, (self.first + other.first)[:_EXAMPLES])

    def __str__(self) -> str:
        more = ", …" if self.size > len(self.first) else ""
        return f"{'rows' if self.size > 1 else 'row'} {', '.join(self.first)}{more}"


class Dropped(NamedTuple):
    """The rows left out because of missing values or zero weights."""

    incomplete: int = 0
    by_variable: Mapping[str, RowList] = {}
    weightless: int = 0

    def merge(self, other: "Dropped") -> "Dropped":
        merged = dict(self.by_variable)
        for name, rows in other.by_variable.items():
            merged[name] = merged.get(name, RowList()).merge(rows)
        return Dropped(self.incomplete + other.incomplete, merged, self.weightless + other.weightless)

    def anonymous(self) -> "Dropped":
        """Only the counts. A row's label can be a person's name, and a fit gets printed, exported and saved."""
        if not self.by_variable:
            return self
        return self._replace(by_variable={name: RowList(rows.size) for name, rows in self.by_variable.items()})

    def causes(self) -> str:
        counts = (f"{name} in {rows.size:,}" for name, rows in self.by_variable.items())
        examples = (f" ({rows})" if rows.first else "" for rows in self.by_variable.values())
        return "; ".join(count + example for count, example in zip(counts, examples))


class Verdict(NamedTuple):
    used: Ints | None
    """The positions of the used rows in the block; None for all."""
    dropped: Dropped
    missing: Mapping[str, Bools]
    """For each variable that cost any rows, which those are."""


class _Objection(NamedTuple):
    node: Node
    rows: Bools
    cause: str
    remedy: str


class Screen:
    """Collects what is wrong with each variable. An invalid value is an error only on a row that would be used."""

    def __init__(self, block: Block, keep: Bools | None) -> None:
        self._block, self._keep, self._weightless = block, keep, 0
        self._missing: dict[str, Bools] = {}
        self._objections: list[_Objection] = []

    def drop_zero_weights(self, weights: Floats) -> None:
        if not weights.all():
            absent = self._kept(weights == 0)
            self._keep, self._weightless = self._kept(~absent), int(absent.sum())

    def check(self, node: Node, values: Variable, evaluator: Evaluator, name: str | None = None) -> None:
        if isinstance(values, Labels):
            if not len(values) or values.codes.min() >= 0:
                return
            unusable = values.codes < 0
        elif _sum_is_finite(values):
            return
        else:
            unusable = is_missing(np.where(np.isfinite(values), 0.0, np.nan))
        missing = is_missing(values)
        if not isinstance(node, Name):
            missing = missing & evaluator.missing_input(node)
        key = name or label_of(node)
        self._missing[key] = missing | self._missing.get(key, False)
        remedy = "Correct those values, or leave the rows out with subset=."
        if label_of(node) == "(weights)":
            remedy += " A Series must have every used row in its index."
        self.refuse(node, unusable & ~missing, f"{name or node.text} is infinite or undefined", remedy)

    def refuse(self, node: Node, rows: Bools, cause: str, remedy: str) -> None:
        self._objections.append(_Objection(node, rows, cause, remedy))

    def refuse_totals(self) -> None:
        """Refuse a file's row of totals, unless `subset` has left it out. Its blank cells must not hide it."""
        for position, reason in self._block.frame.totals.items():
            row = position - self._block.first
            if 0 <= row < len(self._block) and (self._keep is None or self._keep[row]):
                raise DataError(reason)

    def _kept(self, mask: Bools) -> Bools:
        return mask if self._keep is None else mask & self._keep

    def verdict(self) -> Verdict:
        dropped = Dropped(weightless=self._weightless)
        missing = {name: kept for name, mask in self._missing.items() if (kept := self._kept(mask)).any()}
        if missing:
            incomplete = np.logical_or.reduce(list(missing.values()))
            causes = {name: RowList.of(self._block, mask) for name, mask in missing.items()}
            dropped = Dropped(int(np.count_nonzero(incomplete)), causes, self._weightless)
            self._keep = self._kept(~incomplete)
        for node, mask, cause, remedy in self._objections:
            if (mask := self._kept(mask)).any():
                rows = RowList.of(self._block, mask)
                count = counted(rows.size, "row") if self._block.is_whole else f"at least {counted(rows.size, 'row')}"
                raise DataError(node.span.annotate(f"{cause} in {count} ({rows}). {remedy}"))
        return Verdict(None if self._keep is None else self._keep.nonzero()[0], dropped, missing)


def _sum_is_finite(values: Floats) -> bool:
    # BLAS is faster, but on long columns it starts threads that get in the way of a file's reader.
    return math.isfinite(blas.dasum(values.ravel("K")) if 0 < values.size <= _UNTHREADED_LENGTH else values.sum())

"""Sorting a block's rows into those that are used, those with a missing value, and those that are in error."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.errors import InvalidValuesError, counted
from linmod.expression.evaluate import Evaluator, Variable
from linmod.expression.values import is_missing
from linmod.formula.syntax import Name, Node, label_of
from linmod.threads import is_sharing

_EXAMPLES = 5
"""How many rows a message names: enough to find the trouble in the data, and few enough to fit on a line."""
_UNTHREADED_LENGTH = 100_000
"""BLAS sums faster than NumPy, but on columns longer than this it starts threads that hinder a file's reader."""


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
    """The rows left out because of missing values, zero weights, or being alone in an absorbed level."""

    incomplete: int = 0
    """How many rows have a missing value."""
    by_variable: Mapping[str, RowList] = {}
    """The rows where each variable is missing. One row can be listed under several."""
    zero_weight: int = 0
    """How many rows have a weight of zero."""
    singletons: int = 0
    """How many rows are alone in an absorbed level. That is known only of the whole sample, so it is never merged."""

    def merge(self, other: "Dropped") -> "Dropped":
        merged = dict(self.by_variable)
        for name, rows in other.by_variable.items():
            merged[name] = merged.get(name, RowList()).merge(rows)
        return Dropped(self.incomplete + other.incomplete, merged, self.zero_weight + other.zero_weight)

    def anonymous(self) -> "Dropped":
        """Only the counts. A row's label can be a person's name, and a fit gets printed, exported and saved."""
        if not self.by_variable:
            return self
        return self._replace(by_variable={name: RowList(rows.size) for name, rows in self.by_variable.items()})

    def causes(self) -> str:
        """For a message, as in "x in 2 (rows 4, 9); z in 1 (row 7)"."""
        causes = []
        for name, rows in self.by_variable.items():
            examples = f" ({rows})" if rows.first else ""
            causes.append(f"{name} in {rows.size:,}{examples}")
        return "; ".join(causes)


class Verdict(NamedTuple):
    """Which of a block's rows are used, and why the others are not."""

    used: Ints | None
    """The positions of the used rows in the block; None for all."""
    dropped: Dropped
    missing: Mapping[str, Bools]
    """For each variable that cost any rows, which those are."""


class _Objection(NamedTuple):
    """Rows with an invalid value, which is an error unless they are left out for another reason."""

    node: Node
    rows: Bools
    cause: str
    remedy: str


class Screen:
    """Collects what is wrong with each variable. An invalid value is an error only on a row that would be used."""

    def __init__(self, block: Block, keep: Bools | None) -> None:
        """`keep` marks the rows that may be used, such as those in `subset`. None stands for all of them."""
        self._block = block
        self._keep = keep
        self._weightless = 0
        self._missing: dict[str, Bools] = {}
        self._objections: list[_Objection] = []

    def drop_zero_weights(self, weights: Floats) -> None:
        if weights.all():
            return
        is_weightless = self._kept(weights == 0)
        self._weightless = int(is_weightless.sum())
        self._keep = self._kept(~is_weightless)

    def check(self, node: Node, values: Variable, evaluator: Evaluator, name: str | None = None) -> None:
        """Note the rows where a variable is missing, and object to those where it is infinite or undefined."""
        if isinstance(values, Labels):
            if not len(values) or values.codes.min() >= 0:
                return
            unusable = values.codes < 0
        else:
            if _sum_is_finite(values):
                return
            unusable = ~np.isfinite(values)
            if unusable.ndim > 1:
                unusable = np.asarray(unusable.any(axis=1))

        # A computed NaN counts as missing only if an input was. Otherwise it is undefined, as log(-1) is.
        missing = is_missing(values)
        if not isinstance(node, Name):
            missing = missing & evaluator.missing_input(node)
        key = name or label_of(node)
        self._missing[key] = missing | self._missing.get(key, False)
        remedy = "Correct those values, or leave the rows out with subset=."
        if label_of(node) == "(weights)":
            remedy += " A Series must have every used row in its index."
        self.refuse(node, unusable & ~missing, f"{name or node.text} is infinite or undefined", remedy)

    def note_missing(self, name: str, missing: Bools) -> None:
        if missing.any():
            self._missing[name] = missing | self._missing.get(name, False)

    def refuse(self, node: Node, rows: Bools, cause: str, remedy: str) -> None:
        """Have `verdict` raise an error if any of these rows is used."""
        self._objections.append(_Objection(node, rows, cause, remedy))

    def refuse_totals(self) -> None:
        """Refuse a file's row of totals, unless `subset` has left it out. Its blank cells must not hide it."""
        for position, reason in self._block.frame.totals.items():
            row = position - self._block.first
            if 0 <= row < len(self._block) and (self._keep is None or self._keep[row]):
                raise InvalidValuesError(reason)

    def _kept(self, mask: Bools) -> Bools:
        return mask if self._keep is None else mask & self._keep

    def verdict(self) -> Verdict:
        """Drop the incomplete rows, and then refuse any invalid value that is left."""
        missing = {}
        for name, mask in self._missing.items():
            rows = self._kept(mask)
            if rows.any():
                missing[name] = rows
        dropped = self._drop_incomplete(missing)
        for objection in self._objections:
            self._raise_if_used(objection)
        used = None if self._keep is None else self._keep.nonzero()[0]
        return Verdict(used, dropped, missing)

    def _drop_incomplete(self, missing: Mapping[str, Bools]) -> Dropped:
        if not missing:
            return Dropped(zero_weight=self._weightless)
        incomplete = np.logical_or.reduce(list(missing.values()))
        self._keep = self._kept(~incomplete)
        by_variable = {name: RowList.of(self._block, mask) for name, mask in missing.items()}
        return Dropped(int(np.count_nonzero(incomplete)), by_variable, self._weightless)

    def _raise_if_used(self, objection: _Objection) -> None:
        mask = self._kept(objection.rows)
        if not mask.any():
            return
        rows = RowList.of(self._block, mask)
        count = counted(rows.size, "row")
        if not self._block.is_whole:
            count = f"at least {count}"
        raise InvalidValuesError(
            objection.node.span.annotate(f"{objection.cause} in {count} ({rows}). {objection.remedy}")
        )


def _sum_is_finite(values: Floats) -> bool:
    """A quick proof that every value is finite, since a single NaN or infinity would spoil the sum."""
    if is_sharing() and values.ndim == 1:
        return math.isfinite(np.dot(values, values))  # quicker than a sum, and it lets the other threads run
    if 0 < values.size <= _UNTHREADED_LENGTH:
        return math.isfinite(blas.dasum(values.ravel("K")))
    return math.isfinite(values.sum())

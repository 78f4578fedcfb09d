"""What to compute from each row, and which rows take part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns import Labels
from linmod.data.source import Block, Needs
from linmod.design.evaluate import Evaluator, blame
from linmod.design.values import Value, column, describe_text, is_missing, truth
from linmod.errors import DataError, counted
from linmod.formula.syntax import Name, Node, label_of
from linmod.formula.terms import Formula

SCOPES = ("subset", "weights", "model")
"""The stages that learn, in order. Each learns from the rows that the stages before it keep."""
_EXAMPLES = 5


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
        return f"row{'s' * (self.size > 1)} {', '.join(self.first)}{', …' * (self.size > len(self.first))}"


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

    def causes(self) -> str:
        return "; ".join(f"{name} in {rows.size:,} ({rows})" for name, rows in self.by_variable.items())


@dataclass(slots=True)
class Observed:
    """A block's values on the rows that are used."""

    block: Block
    positions: Ints | None
    """The used rows' positions in the block; None for all."""
    size: int
    variables: list[Value]
    response: Floats | None
    offset: Floats | None
    weights: Floats | None
    clusters: Sequence[Labels] = ()
    dropped: Dropped = Dropped()

    def used(self, values: Any) -> Any:
        return values if self.positions is None else values[self.positions]

    def spread(self, values: Floats) -> Floats:
        """Values for the used rows, placed among NaN for the block's other rows."""
        if self.positions is None:
            return values
        full = np.full((len(self.block), *values.shape[1:]), np.nan)
        full[self.positions] = values
        return full


@dataclass(frozen=True, eq=False)
class Recipe:
    formula: Formula
    weights: Node | None
    subset: Node | None
    clusters: tuple[Node, ...]
    required: tuple[Node, ...]
    """More variables that a row must have, which keeps several models on one set of rows."""
    env: Mapping[str, Any]
    learned: Mapping[str, dict[str, Any]]
    needs: Needs

    @property
    def user_env(self) -> dict[str, Any]:
        """`env` as `lm` takes it."""
        return {name.removesuffix("()"): value for name, value in self.env.items()}

    def evaluator(self, block: Block | None, scope: str = "model") -> Evaluator:
        return Evaluator(block, self.env, self.learned[scope])

    def selected(self, block: Block) -> Bools | None:
        """The block's own rows that `subset` keeps; None for all."""
        keep = np.arange(len(block)) >= block.lead_in if block.lead_in else None
        if self.subset is None:
            return keep
        chosen = self.evaluator(block, "subset").value(self.subset)
        if not is_logical(chosen):
            message = "subset must be true or false for each row, as 'age > 30' is. To pick by position, use data.iloc."
            raise DataError(self.subset.span.annotate(message))
        return (truth(chosen) > 0) if keep is None else keep & (truth(chosen) > 0)

    def weigh(self, block: Block, node: Node) -> Floats:
        return blame(node, column, self.evaluator(block, "weights").value(node))

    def observe(self, block: Block, factors: Sequence[bool] | None = None) -> Observed:
        """`factors` says which variables are factors, once that is known."""
        formula, evaluator = self.formula, self.evaluator(block)
        with np.errstate(all="ignore"):
            screen = _Screen(block, self.selected(block))
            weights = None if self.weights is None else self.weigh(block, self.weights)
            if self.weights is not None and weights is not None:
                screen.drop_zeros(weights)
                screen.add(self.weights, weights, self.evaluator(block, "weights"), "weights")
            response = screen.add(formula.response, self._response(evaluator), evaluator)
            variables, offset = self._right_side(evaluator, screen, factors)
            clusters = [evaluator.variable(node, True) for node in self.clusters]
            for node, values in zip(self.clusters, clusters):
                screen.add(node, values, evaluator, f"cluster {label_of(node)}")
            for node in self.required:
                screen.add(node, evaluator.value(node), evaluator)
            if self.weights is not None and weights is not None:
                screen.refuse(self.weights, weights < 0, "weights are negative", "Weights must be zero or more.")
            return screen.finish(variables, response, offset, weights, clusters)

    def observe_new(self, block: Block, factors: Sequence[bool], weights: Node | None = None) -> Observed:
        """The right-hand side on every complete row, for prediction."""
        with np.errstate(all="ignore"):
            screen = _Screen(block, np.arange(len(block)) >= block.lead_in if block.lead_in else None)
            variables, offset = self._right_side(self.evaluator(block), screen, factors)
            values = None if weights is None else self.weigh(block, weights)
            if weights is not None and values is not None:
                screen.refuse(
                    weights, (values < 0) | np.isinf(values), "weights are negative or infinite", "Correct them."
                )
            return screen.finish(variables, None, offset, values, [])

    def _response(self, evaluator: Evaluator) -> Floats:
        node = self.formula.response
        value = evaluator.value(node)
        if isinstance(value, Labels) and (value.has_text or value.rules.wrapped):
            cause = describe_text(value.levels) if value.has_text else "it is a factor. Use the numbers themselves."
            raise DataError(node.span.annotate(f"The response {node.text} must be numeric, but {cause}"))
        return blame(node, column, value)

    def _right_side(
        self, evaluator: Evaluator, screen: "_Screen", factors: Sequence[bool] | None
    ) -> tuple[list[Value], Any]:
        variables, offset = [], None
        for position, node in enumerate(self.formula.variables):
            value = evaluator.variable(node, None if factors is None else factors[position])
            variables.append(screen.add(node, value, evaluator))
        for node in self.formula.offsets:
            value = screen.add(node, blame(node, column, evaluator.value(node)), evaluator)
            offset = value if offset is None else offset + value
        return variables, offset


def is_logical(value: Value) -> bool:
    if isinstance(value, Labels):
        return all(isinstance(level, bool) for level in value.levels)
    return isinstance(value, np.ndarray) and value.ndim == 1 and bool(np.isnan(value).all())


def _sum_is_finite(values: Floats) -> bool:
    # BLAS is faster, but on long columns it starts threads that get in the way of a file's reader.
    return math.isfinite(blas.dasum(values.ravel("K")) if 0 < values.size <= 100_000 else values.sum())


class _Screen:
    """Sorts a block's rows into used, missing and invalid. An invalid value matters only on a row that is used."""

    def __init__(self, block: Block, keep: Bools | None) -> None:
        self.block, self._keep, self._weightless = block, keep, 0
        self._missing: dict[str, Bools] = {}
        self._invalid: list[tuple[Node, Bools, str, str]] = []

    def drop_zeros(self, weights: Floats) -> None:
        if not weights.all():
            absent = self._kept(weights == 0)
            self._keep, self._weightless = self._kept(~absent), int(absent.sum())

    def add(self, node: Node, value: Value, evaluator: Evaluator, name: str | None = None) -> Value:
        if isinstance(value, Labels):
            if not len(value) or value.codes.min() >= 0:
                return value
            unusable = value.codes < 0
        elif _sum_is_finite(value):
            return value
        else:
            unusable = ~np.isfinite(value) if value.ndim == 1 else ~np.isfinite(value).all(axis=1)
        missing = is_missing(value) if isinstance(node, Name) else is_missing(value) & evaluator.excused(node)
        self._missing[name or label_of(node)] = missing
        remedy = "Correct those values, or leave the rows out with subset=."
        remedy += " A Series must have every used row in its index." * (label_of(node) == "(weights)")
        self.refuse(node, unusable & ~missing, f"{name or node.text} is infinite or undefined", remedy)
        return value

    def refuse(self, node: Node, rows: Bools, cause: str, remedy: str) -> None:
        self._invalid.append((node, rows, cause, remedy))

    def _kept(self, mask: Bools) -> Bools:
        return mask if self._keep is None else mask & self._keep

    def finish(
        self, variables: list[Value], response: Any, offset: Any, weights: Any, clusters: list[Labels]
    ) -> Observed:
        dropped = Dropped(weightless=self._weightless)
        if self._missing:
            masks = {name: kept for name, mask in self._missing.items() if (kept := self._kept(mask)).any()}
            if masks:
                incomplete = np.logical_or.reduce(list(masks.values()))
                causes = {name: RowList.of(self.block, mask) for name, mask in masks.items()}
                dropped = Dropped(int(np.count_nonzero(incomplete)), causes, self._weightless)
                self._keep = self._kept(~incomplete)
        for node, mask, cause, remedy in self._invalid:
            if (mask := self._kept(mask)).any():
                rows = RowList.of(self.block, mask)
                count = counted(rows.size, "row") if self.block.is_whole else f"at least {counted(rows.size, 'row')}"
                raise DataError(node.span.annotate(f"{cause} in {count} ({rows}). {remedy}"))
        if self._keep is None:
            return Observed(self.block, None, len(self.block), variables, response, offset, weights, clusters, dropped)
        used = self._keep.nonzero()[0]
        response, offset, weights = (None if v is None else v.take(used) for v in (response, offset, weights))
        variables, clusters = [v[used] for v in variables], [c[used] for c in clusters]
        return Observed(self.block, used, len(used), variables, response, offset, weights, clusters, dropped)

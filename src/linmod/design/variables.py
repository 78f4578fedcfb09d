"""The values of a formula's variables on a block of data: what R calls the model frame."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.data.columns.columns import Identifiers
from linmod.data.columns.labels import Labels
from linmod.data.source import Block
from linmod.design.screening import Dropped, Screen
from linmod.errors import InvalidValuesError
from linmod.expression.evaluate import Evaluator, Variable, blame
from linmod.expression.values import describe_text, floats, needs_rows
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula
from linmod.threads import in_parallel

_ByRow = TypeVar("_ByRow", bound=Any)
"""Anything with a value for each row that an array of positions can index."""


@dataclass(slots=True)
class Observed:
    """A block's values on the rows that are used."""

    block: Block
    positions: Ints | None
    """The used rows' positions in the block; None for all."""
    size: int
    variables: list[Any]
    """For each of the formula's variables: `Labels` for a factor, and otherwise a vector or a matrix."""
    response: Floats | None = None
    offset: Floats | None = None
    weights: Floats | None = None
    side_labels: Sequence[Sequence[Identifiers]] = ()
    """For each side term, such as a way of clustering, the labels of its variables."""
    dropped: Dropped = Dropped()
    missing: Mapping[str, Bools] = field(default_factory=dict)
    """For each variable that cost any rows, which of the block's rows those are."""

    def used(self, values: _ByRow) -> _ByRow:
        """From a value for each of the block's rows, those of the used rows."""
        return values if self.positions is None else values[self.positions]

    def among_all_rows(self, values: Floats) -> Floats:
        """Values for the used rows, placed among NaN for the block's other rows."""
        if self.positions is None:
            return values
        full = np.full((len(self.block), *values.shape[1:]), np.nan)
        full[self.positions] = values
        return full

    def screened(self, screen: Screen) -> "Observed":
        """From the values on every row, those on the rows that pass the screen."""
        used, dropped, missing = screen.verdict()
        if used is None:
            return self
        observed = self.take(used)
        observed.dropped, observed.missing = dropped, missing
        return observed

    def take(self, rows: Ints) -> "Observed":
        """The values on some of the used rows."""
        response, offset, weights = (
            None if values is None else values.take(rows) for values in (self.response, self.offset, self.weights)
        )
        # A column often has several roles, as when firms are both absorbed and clustered on.
        columns = {id(own): own for own in itertools.chain(self.variables, *self.side_labels)}
        taken = dict(zip(columns, in_parallel(partial(_take, rows), list(columns.values()), len(rows))))
        variables = [taken[id(values)] for values in self.variables]
        side_labels = [[taken[id(labels)] for labels in term] for term in self.side_labels]
        positions = rows if self.positions is None else self.positions[rows]
        return Observed(self.block, positions, len(rows), variables, response, offset, weights, side_labels)


def _take(rows: Ints, values: Any) -> Any:
    return values.take(rows) if isinstance(values, np.ndarray) and values.ndim == 1 else values[rows]


class RightSide(NamedTuple):
    """The values of a formula's right-hand side on every row of a block."""

    variables: list[Variable]
    offset: Floats | None
    """The sum of the formula's offsets."""


def evaluate_response(node: Node, evaluator: Evaluator, screen: Screen, name: str | None = None) -> Floats:
    """The response on every row. The screen notes where it is missing."""
    value = evaluator.value(node)
    if isinstance(value, Labels) and (value.rules.is_explicit or (value.has_text and value.level_codes is None)):
        cause = describe_text(value.levels) if value.has_text else "it is a factor. Use the numbers themselves."
        raise InvalidValuesError(node.span.annotate(f"The response {node.text} must be numeric, but {cause}"))
    response = blame(node, floats, blame(node, needs_rows, value))
    screen.check(node, response, evaluator, name)
    return response


def evaluate_right_side(
    formula: Formula,
    evaluator: Evaluator,
    screen: Screen,
    is_factor: Sequence[bool] | None,
    given: Mapping[int, Variable] | None = None,
) -> RightSide:
    """The right-hand side on every row. `is_factor` is None in the first pass, where each variable's type decides."""
    variables = []
    for position, node in enumerate(formula.variables):
        if given and position in given:
            variables.append(given[position])
            continue
        variable = evaluator.variable(node, None if is_factor is None else is_factor[position])
        screen.check(node, variable, evaluator)
        variables.append(variable)
    offset = None
    for node in formula.offsets:
        values = evaluator.numbers(node)
        screen.check(node, values, evaluator)
        offset = values if offset is None else offset + values
    return RightSide(variables, offset)

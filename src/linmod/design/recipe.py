"""What to compute from each row, and which rows take part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.data.labels import Labels
from linmod.data.source import Block, Needs
from linmod.design.screening import Dropped, Screen
from linmod.errors import DataError
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator, Variable, blame
from linmod.expression.functions.record import State
from linmod.expression.values import describe_text, floats, is_logical, needs_rows, truth
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import Name, Node
from linmod.formula.terms import Formula

SCOPES = ("subset", "weights", "model")
"""The stages that learn, in order. Each learns from the rows that the stages before it keep."""
_Rows = TypeVar("_Rows", bound=Any)


@dataclass(slots=True)
class Observed:
    """A block's values on the rows that are used."""

    block: Block
    positions: Ints | None
    """The used rows' positions in the block; None for all."""
    size: int
    variables: list[Any]
    response: Floats | None = None
    offset: Floats | None = None
    weights: Floats | None = None
    clusters: Sequence[Sequence[Labels]] = ()
    """For each cluster term, its variables."""
    dropped: Dropped = Dropped()
    missing: Mapping[str, Bools] = field(default_factory=dict)
    """For each variable that cost any rows, which of the block's rows those are."""

    def used(self, values: _Rows) -> _Rows:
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
    clusters: tuple[GroupTerm, ...]
    required: tuple[Node, ...]
    """More variables that a row must have, which keeps several models on one set of rows."""
    env: Environment
    learned: Mapping[str, dict[str, State]]
    needs: Needs
    whole_column_calls: frozenset[str] = frozenset()
    """The keys of calls of the user's functions that look at other rows, and so apply to the fitted rows only."""

    def roots(self, scope: str) -> list[Node]:
        """The expressions of one of the SCOPES."""
        if scope != "model":
            node = self.subset if scope == "subset" else self.weights
            return [] if node is None else [node]
        formula, clusters = self.formula, (node for term in self.clusters for node in term.variables)
        return [formula.response, *formula.variables, *formula.offsets, *self.required, *clusters]

    @property
    def is_plain(self) -> bool:
        """Whether every expression is a bare column."""
        return all(isinstance(node, Name) for scope in SCOPES for node in self.roots(scope))

    def evaluator(self, block: Block | None, scope: str = "model") -> Evaluator:
        return Evaluator(block, self.env, self.learned[scope])

    def check_applies_to_other_values(self, *roots: Node) -> None:
        for call in self.env.user_calls(*roots) if self.whole_column_calls else ():
            if call.key in self.whole_column_calls:
                message = (
                    f"{call.function}() gives a row different values depending on the other rows, so on any other "
                    "values it would not be the function that was fitted. Use the built-in scale, mean or lag, "
                    "or compute the column first."
                )
                raise DataError(call.span.annotate(message))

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
        return self.evaluator(block, "weights").numbers(node)

    def observe(self, block: Block, factors: Sequence[bool] | None = None) -> Observed:
        """`factors` says which variables are factors, once that is known."""
        evaluator = self.evaluator(block)
        with np.errstate(all="ignore"):
            screen = Screen(block, self.selected(block))
            weights = None
            if self.weights is not None:
                weights = self.weigh(block, self.weights)
                screen.drop_zero_weights(weights)
                screen.check(self.weights, weights, self.evaluator(block, "weights"), "weights")
                screen.refuse(self.weights, weights < 0, "weights are negative", "Weights must be zero or more.")
            screen.refuse_totals()
            response = self._response(evaluator)
            screen.check(self.formula.response, response, evaluator)
            variables, offset = self._right_side(evaluator, screen, factors)
            clusters = [[evaluator.labels(node) for node in term.variables] for term in self.clusters]
            for term, values in zip(self.clusters, clusters):
                for node, labels in zip(term.variables, values):
                    screen.check(node, labels, evaluator, f"cluster {term.label}")
            for node in self.required:
                screen.check(node, evaluator.variable(node, None), evaluator)
            return _used_rows(Observed(block, None, len(block), variables, response, offset, weights, clusters), screen)

    def observe_new(self, block: Block, factors: Sequence[bool], weights: Node | None = None) -> Observed:
        """The right-hand side on every complete row, for prediction."""
        with np.errstate(all="ignore"):
            screen = Screen(block, np.arange(len(block)) >= block.lead_in if block.lead_in else None)
            variables, offset = self._right_side(self.evaluator(block), screen, factors)
            observed = Observed(block, None, len(block), variables, offset=offset)
            if weights is not None:
                observed.weights = self.weigh(block, weights)
                is_bad = (observed.weights < 0) | np.isinf(observed.weights)
                screen.refuse(weights, is_bad, "weights are negative or infinite", "Correct them.")
            return _used_rows(observed, screen)

    def _response(self, evaluator: Evaluator) -> Floats:
        node = self.formula.response
        value = evaluator.value(node)
        if isinstance(value, Labels) and (value.rules.is_explicit or (value.has_text and value.level_codes is None)):
            cause = describe_text(value.levels) if value.has_text else "it is a factor. Use the numbers themselves."
            raise DataError(node.span.annotate(f"The response {node.text} must be numeric, but {cause}"))
        return blame(node, floats, blame(node, needs_rows, value))

    def _right_side(
        self, evaluator: Evaluator, screen: Screen, factors: Sequence[bool] | None
    ) -> tuple[list[Variable], Floats | None]:
        """The variables, and the sum of the offsets."""
        variables, offset = [], None
        for position, node in enumerate(self.formula.variables):
            variables.append(evaluator.variable(node, None if factors is None else factors[position]))
            screen.check(node, variables[-1], evaluator)
        for node in self.formula.offsets:
            values = evaluator.numbers(node)
            screen.check(node, values, evaluator)
            offset = values if offset is None else offset + values
        return variables, offset


def _used_rows(every: Observed, screen: Screen) -> Observed:
    used, dropped, missing = screen.verdict()
    if used is None:
        return every
    response, offset, weights = (
        None if values is None else values.take(used) for values in (every.response, every.offset, every.weights)
    )
    variables = [values[used] for values in every.variables]
    clusters = [[labels[used] for labels in term] for term in every.clusters]
    return Observed(every.block, used, len(used), variables, response, offset, weights, clusters, dropped, missing)

"""A design: everything frozen at the fit that turns a block of data into rows of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq

from linmod.arrays import Floats, Ints
from linmod.data.columns.columns import Column
from linmod.data.columns.labels import Labels
from linmod.data.source import BLOCK_HEIGHT, Block
from linmod.design.coding import Coding, code_design
from linmod.design.levels import Factor
from linmod.design.products import FACTOR, VECTOR, Widths, plan_products
from linmod.design.screening import Screen
from linmod.design.variables import Observed, evaluate_right_side
from linmod.errors import DataError
from linmod.expression.bound import Expressions
from linmod.expression.derivative import Differentiator
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Variable
from linmod.expression.functions.record import Rate
from linmod.formula.algebra import Term
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula
from linmod.linalg.factorisation import ColumnRoles
from linmod.linalg.rows import Rows

_BLOCK_VALUES = 2**23
"""The most values that the products of a block's variables should hold."""
_SHORTEST_BLOCK = 2**13


def block_height_for(formula: Formula) -> int:
    """Each term may need a column of its own, so a long formula gets short blocks."""
    return max(_SHORTEST_BLOCK, min(BLOCK_HEIGHT, _BLOCK_VALUES // (len(formula.terms) + 1)))


class RowRates(NamedTuple):
    """How fast each row of the design changes, and its offset."""

    rows: Rows
    offset: Floats


@dataclass(frozen=True, eq=False)
class Design:
    """The map from a block of data to rows of the design matrix, with all that it learned at the fit."""

    formula: Formula
    expressions: Expressions
    """The formula's response, variables and offsets."""
    widths: Widths
    factors: tuple[Factor, ...]
    coding: Coding

    @classmethod
    def of(cls, formula: Formula, expressions: Expressions, widths: Widths, factors: tuple[Factor, ...]) -> "Design":
        keys = tuple((factor.labels, factor.contrast) for factor in factors)
        variables = [variable for variable, width in enumerate(widths) if width == FACTOR]
        in_full = tuple(variable for variable, factor in zip(variables, factors) if factor.is_coded_in_full)
        return cls(formula, expressions, widths, factors, code_design(formula, widths, keys, in_full=in_full))

    @property
    def env(self) -> Environment:
        return self.expressions.env

    @property
    def roles(self) -> ColumnRoles:
        return ColumnRoles(len(self.coding.names), self.formula.intercept)

    @cached_property
    def lookback(self) -> int:
        """How many earlier rows the formula's lags reach back to."""
        return max(map(self.expressions.evaluator(None).lookback, self.expressions.roots))

    @cached_property
    def is_factor(self) -> list[bool]:
        return [width == FACTOR for width in self.widths]

    @cached_property
    def factor_nodes(self) -> list[Node]:
        return [node for node, is_factor in zip(self.formula.variables, self.is_factor) if is_factor]

    @cached_property
    def predictors(self) -> list[str]:
        """The raw columns that the right-hand side reads."""
        return self.env.columns_in(*self.right_side)

    @property
    def right_side(self) -> tuple[Node, ...]:
        return *self.formula.variables, *self.formula.offsets

    def observe_new(self, block: Block, weights: Expressions | None = None) -> Observed:
        """The right-hand side, and any weights, on every complete row of new data."""
        with np.errstate(all="ignore"):
            screen = Screen(block, block.own_rows())
            evaluator = self.expressions.evaluator(block)
            variables, offset = evaluate_right_side(self.formula, evaluator, screen, self.is_factor)
            observed = Observed(block, None, len(block), variables, offset=offset)
            if weights is not None:
                (node,) = weights.roots
                observed.weights = weights.evaluator(block).numbers(node)
                is_bad = (observed.weights < 0) | np.isinf(observed.weights)
                screen.refuse(node, is_bad, "weights are negative or infinite", "Correct them.")
            return observed.screened(screen)

    def rows(self, observed: Observed) -> Rows:
        return Rows(plan_products(self.formula, self.widths).columns(observed), self._codes(observed), observed.weights)

    def _codes(self, observed: Observed) -> list[Ints]:
        values = [value for value, is_factor in zip(observed.variables, self.is_factor) if is_factor]
        return [factor.encode(value, node) for factor, value, node in zip(self.factors, values, self.factor_nodes)]

    def reevaluate(self, observed: Observed, changes: Mapping[str, Column] | None = None) -> Observed:
        """The right-hand side on rows already chosen: all of it, or only what some changed columns feed."""
        block = observed.block.overridden(changes or {})
        evaluator = self.expressions.evaluator(block)

        def evaluate(node: Node, is_factor: bool) -> Variable:
            values = observed.used(evaluator.variable(node, is_factor))
            if not (values.codes >= 0 if isinstance(values, Labels) else np.isfinite(values)).all():
                cause = "other rows of the data" if changes is None else f"the values given to {', '.join(changes)}"
                message = f"{node.text} is missing or undefined for {cause}. Stay where it is defined."
                raise DataError(node.span.annotate(message))
            return values

        variables = list(observed.variables) if changes is not None else [None] * len(self.widths)
        with np.errstate(all="ignore"):
            for position, (node, is_factor) in enumerate(zip(self.formula.variables, self.is_factor)):
                if changes is None:
                    variables[position] = evaluate(node, is_factor)
                elif not changes.keys().isdisjoint(self.env.columns_in(node)):
                    self.expressions.check_applies_to_other_values(node)
                    variables[position] = evaluate(node, is_factor)
            offsets = [np.asarray(evaluate(node, False)) for node in self.formula.offsets]
        return replace(observed, block=block, variables=variables, offset=np.sum(offsets, axis=0) if offsets else None)

    def rates(self, observed: Observed, column_rates: Mapping[str, Rate]) -> RowRates | None:
        """The derivatives of the rows when raw columns change at these rates; None if only steps depend on those."""
        differentiator = Differentiator(self.expressions.evaluator(observed.block), column_rates)

        def rate_of(node: Node, width: int) -> Floats | None:
            rate = None if width == FACTOR else differentiator.rate(node)
            shape = (len(observed.block), width) if width > 0 else len(observed.block)
            return None if rate is None else observed.used(np.broadcast_to(rate, shape))

        with np.errstate(all="ignore"):
            found = map(rate_of, self.formula.variables, self.widths)
            variables = {position: rate for position, rate in enumerate(found) if rate is not None}
            offsets = [rate for node in self.formula.offsets if (rate := rate_of(node, VECTOR)) is not None]
            if not variables and not offsets:
                return None
            columns = plan_products(self.formula, self.widths).rates(observed, variables)
        return RowRates(Rows(columns, self._codes(observed)), sum(offsets, np.zeros(observed.size)))

    def express(self, terms: tuple[Term, ...]) -> tuple[Floats, Coding]:
        """The coding of terms that this design spans, and the matrix A for which its columns are X·A."""
        keys = tuple((factor.labels, factor.contrast) for factor in self.factors)
        other, probes = code_design(self.formula, self.widths, keys, terms), self.coding.layout.probes()
        ours = self.coding.layout.matrix(probes)[:, : len(self.coding.names)]
        weights = lstsq(ours, other.layout.matrix(probes)[:, : len(other.names)], lapack_driver="gelsy")[0]
        return np.where(np.abs(weights) < 1e-11, 0.0, weights), other

"""A design: everything frozen at the fit that turns a block of data into rows of the model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq

from linmod.arrays import Floats, Ints
from linmod.data.columns.columns import Column, Identifiers
from linmod.data.columns.labels import Labels
from linmod.data.source import BLOCK_HEIGHT, Block
from linmod.design.coding import Coding, FactorKey, MatrixNames, code_design
from linmod.design.levels import Factor
from linmod.design.products import FACTOR, VECTOR, Widths, factor_variables, plan_products
from linmod.design.screening import Screen
from linmod.design.variables import Observed, evaluate_right_side
from linmod.errors import DataError
from linmod.expression.bound import Expressions
from linmod.expression.derivative import ColumnRates, Differentiator
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator, Variable
from linmod.expression.functions import marginal_calls, named_arguments
from linmod.expression.functions.surfaces import SURFACE, product_degrees
from linmod.formula.algebra import Term
from linmod.formula.syntax import Call, Node
from linmod.formula.terms import Formula
from linmod.linalg.factorisation import ColumnRoles
from linmod.linalg.rows import Rows

_BLOCK_VALUES = 2**23
"""The most values that a block's input columns should hold, which is 64 MB of them."""
_SHORTEST_BLOCK = 2**13
"""Each block has a fixed cost in Python, which would outweigh the arithmetic on fewer rows than this."""
_ROUNDING_ERROR = 1e-11
"""The weights that express one coding in another are of order 1, so any below this are rounding error for a zero."""


def block_height_for(formula: Formula) -> int:
    """Each term may need a column of its own, so a long formula gets short blocks."""
    return dense_block_height(len(formula.terms) + 1)


def dense_block_height(width: int) -> int:
    return max(_SHORTEST_BLOCK, min(BLOCK_HEIGHT, _BLOCK_VALUES // width))


class RowRates(NamedTuple):
    """How fast each row of the design changes, and its offset."""

    rows: Rows
    offset: Floats


class Submodel(NamedTuple):
    """Some terms coded as a model of their own, whose design matrix is X·A for the full design matrix X."""

    weights: Floats
    """The matrix A."""
    coding: Coding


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
        variables = factor_variables(widths)
        in_full = tuple(variable for variable, factor in zip(variables, factors) if factor.is_coded_in_full)
        names = matrix_names(formula, expressions, widths)
        coding = code_design(formula, widths, _factor_keys(factors), in_full=in_full, matrix_names=names)
        return cls(formula, expressions, widths, factors, coding)

    @property
    def env(self) -> Environment:
        return self.expressions.env

    @property
    def roles(self) -> ColumnRoles:
        return ColumnRoles(len(self.coding.names), self.formula.intercept)

    @cached_property
    def is_factor(self) -> list[bool]:
        return [width == FACTOR for width in self.widths]

    @cached_property
    def factor_nodes(self) -> list[Node]:
        return [node for node, is_factor in zip(self.formula.variables, self.is_factor) if is_factor]

    @cached_property
    def predictors(self) -> list[str]:
        """The data's columns that the right-hand side reads."""
        return self.env.columns_in(*self.right_side)

    @property
    def right_side(self) -> tuple[Node, ...]:
        return *self.formula.variables, *self.formula.offsets

    def observe_new(
        self,
        block: Block,
        weights: Expressions | None = None,
        given: Mapping[int, Variable] | None = None,
        side_labels: Callable[[Block, Screen], list[list[Identifiers]]] | None = None,
    ) -> Observed:
        """The right-hand side, and any weights, on every complete row of new data.

        given: by their positions, variables that are not to be computed from the block.
        side_labels: reads the levels of any absorbed terms.
        """
        with np.errstate(all="ignore"):
            screen = Screen(block, None)
            evaluator = self.expressions.evaluator(block)
            variables, offset = evaluate_right_side(self.formula, evaluator, screen, self.is_factor, given)
            observed = Observed(block, None, len(block), variables, offset=offset)
            if side_labels is not None:
                observed.side_labels = side_labels(block, screen)
            if weights is not None:
                (node,) = weights.roots
                observed.weights = weights.evaluator(block).numbers(node)
                is_bad = (observed.weights < 0) | np.isinf(observed.weights)
                screen.refuse(node, is_bad, "weights are negative or infinite", "Correct them.")
            return observed.screened(screen)

    def rows(self, observed: Observed) -> Rows:
        """The input columns and level codes, from which the layout makes the design matrix."""
        columns = plan_products(self.formula, self.widths).columns(observed)
        return Rows(columns, self._codes(observed), observed.weights)

    def _codes(self, observed: Observed) -> list[Ints]:
        values = [value for value, is_factor in zip(observed.variables, self.is_factor) if is_factor]
        return [factor.encode(value, node) for factor, value, node in zip(self.factors, values, self.factor_nodes)]

    def reevaluate(self, observed: Observed, changes: Mapping[str, Column] | None = None) -> Observed:
        """The right-hand side on rows already chosen: all of it, or only what some changed columns feed."""
        block = observed.block.overridden(changes or {})
        evaluator = self.expressions.evaluator(block)
        cause = "other rows of the data" if changes is None else f"the values given to {', '.join(changes)}"

        variables = []
        with np.errstate(all="ignore"):
            for position, (node, is_factor) in enumerate(zip(self.formula.variables, self.is_factor)):
                if changes is not None:
                    if changes.keys().isdisjoint(self.env.columns_in(node)):
                        variables.append(observed.variables[position])
                        continue
                    self.expressions.check_applies_to_other_values(node)
                variables.append(_defined_values(evaluator, node, is_factor, observed, cause))
            offsets = [
                np.asarray(_defined_values(evaluator, node, False, observed, cause)) for node in self.formula.offsets
            ]
        offset = np.sum(offsets, axis=0) if offsets else None
        return replace(observed, block=block, variables=variables, offset=offset)

    def rates(self, observed: Observed, column_rates: ColumnRates) -> RowRates | None:
        """The derivatives of the rows when the data's columns change at these rates.

        The result is None if those columns enter only through factors and step functions.
        """
        differentiator = Differentiator(self.expressions.evaluator(observed.block), column_rates)

        def rate_of(node: Node, width: int) -> Floats | None:
            if width == FACTOR:
                return None
            rate = differentiator.rate(node)
            if rate is None:
                return None
            height = len(observed.block)
            return observed.used(np.broadcast_to(rate, height if width == VECTOR else (height, width)))

        with np.errstate(all="ignore"):
            rates = map(rate_of, self.formula.variables, self.widths)
            variable_rates = {variable: rate for variable, rate in enumerate(rates) if rate is not None}
            offset_rates = [rate for node in self.formula.offsets if (rate := rate_of(node, VECTOR)) is not None]
            if not variable_rates and not offset_rates:
                return None
            columns = plan_products(self.formula, self.widths).rates(observed, variable_rates)
        return RowRates(Rows(columns, self._codes(observed)), sum(offset_rates, np.zeros(observed.size)))

    def express(self, terms: tuple[Term, ...]) -> Submodel:
        """Write the columns of a model with these terms as combinations of this design's, which must span them.

        Both are coded on artificial rows that cover every cell, so the answer does not depend on the data.
        """
        names = matrix_names(self.formula, self.expressions, self.widths)
        coding = code_design(self.formula, self.widths, _factor_keys(self.factors), terms, matrix_names=names)
        probes = self.coding.layout.probes()
        submodel_matrix = coding.layout.matrix(probes)[:, : len(coding.names)]
        weights = self.combinations_for(submodel_matrix, probes)
        return Submodel(weights, coding)

    def combinations_for(self, columns: Floats, probes: Rows) -> Floats:
        """The weights on the design's columns that give these ones on the probes, but for any absorbed constant."""
        width = len(self.coding.names)
        own = self.coding.layout.matrix(probes)[:, : width + 1 if self.formula.absorbed else width]
        # A contrast matrix of the user's may be in any units, which must not decide what counts as rounding error.
        sizes = np.abs(own).max(axis=0, initial=0)
        sizes[sizes == 0] = 1
        weights = lstsq(own / sizes, columns, lapack_driver="gelsy")[0]
        weights = np.where(np.abs(weights) < _ROUNDING_ERROR, 0.0, weights) / sizes[:, None]
        for node, factor in zip(self.factor_nodes, self.factors):
            if factor.contrast.how_many is not None and not np.allclose(own @ weights, columns):
                message = (
                    f"This test codes {node.text} afresh, with all its contrasts, and how.many keeps only some. "
                    "Use anova(1), anova(2) or test(), or leave how.many out."
                )
                raise DataError(node.span.annotate(message))
        return weights[:width]


def matrix_names(formula: Formula, expressions: Expressions, widths: Widths) -> tuple[MatrixNames, ...]:
    """The columns of `lag(x, 0:2)` are named as they would be on their own: `lag(x, 0)`, `lag(x, 1)`, `lag(x, 2)`.

    Those of a polynomial in several variables are named by their degrees, as in R: `[1.0]`, `[2.0]`, `[0.1]`.
    """
    if max(widths, default=VECTOR) <= VECTOR:
        return ()
    found = []
    for variable, (node, width) in enumerate(zip(formula.variables, widths)):
        if width <= VECTOR or not isinstance(node, Call):
            continue
        if lags := expressions.evaluator(None).lags(node):
            x = named_arguments(node)["x"].text
            found.append(MatrixNames(variable, tuple(f"{node.function}({x}, {abs(back)})" for back in lags.periods)))
        elif degrees := surface_degrees(node, expressions):
            found.append(MatrixNames(variable, tuple(f"{node.text}[{'.'.join(map(str, own))}]" for own in degrees)))
    return tuple(found)


def surface_degrees(node: Node, expressions: Expressions) -> list[tuple[int, ...]] | None:
    """Each column's degree in each variable, if the node is a polynomial in several."""
    if not isinstance(node, Call) or expressions.env.builtin(node) is not SURFACE:
        return None
    margins = marginal_calls(node)
    degree, *others = {expressions.learned[margin.key].width for margin in margins}
    if others:
        raise DataError("a polynomial's variables differ in degree")  # which only a damaged file can bring about
    return product_degrees(len(margins), degree)


def _factor_keys(factors: tuple[Factor, ...]) -> tuple[FactorKey, ...]:
    return tuple(FactorKey(factor.labels, factor.contrast) for factor in factors)


def _defined_values(evaluator: Evaluator, node: Node, is_factor: bool, observed: Observed, cause: str) -> Variable:
    """A variable on the used rows. Those rows are already chosen, so a missing value is an error, blamed on `cause`."""
    values = observed.used(evaluator.variable(node, is_factor))
    is_defined = values.codes >= 0 if isinstance(values, Labels) else np.isfinite(values)
    if not is_defined.all():
        message = f"{node.text} is missing or undefined for {cause}. Stay where it is defined."
        raise DataError(node.span.annotate(message))
    return values

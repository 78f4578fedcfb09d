"""Which rows take part in a fit, and with what weights."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.data.source import Block
from linmod.design.screening import Screen
from linmod.errors import DataError
from linmod.expression.bound import Expressions
from linmod.expression.values import is_logical, truth
from linmod.formula.syntax import Node


class RowFilter(NamedTuple):
    """A row is used if `subset` keeps it, its weight is not zero, and it has every value that is needed."""

    subset_expression: Expressions
    weights_expression: Expressions
    required: Expressions
    """Variables outside the formula that a row must have too, which keeps several models on one set of rows."""

    @property
    def subset(self) -> Node | None:
        return next(iter(self.subset_expression.roots), None)

    @property
    def weights(self) -> Node | None:
        return next(iter(self.weights_expression.roots), None)

    def selected(self, block: Block) -> Bools | None:
        """The block's rows that `subset` keeps; None for all."""
        subset = self.subset
        if subset is None:
            return None
        chosen = self.subset_expression.evaluator(block).value(subset)
        if not is_logical(chosen):
            message = "subset must be true or false for each row, as 'age > 30' is. To pick by position, use data.iloc."
            raise DataError(subset.span.annotate(message))
        return truth(chosen) > 0

    def candidates(self, block: Block) -> Bools:
        """The rows that `subset` keeps and that have weight, whether or not they turn out to be complete."""
        selected = self.selected(block)
        keep = np.ones(len(block), bool) if selected is None else selected
        if (node := self.weights) is not None:
            return keep & (self.weights_expression.evaluator(block).numbers(node) != 0)
        return keep

    def screened_weights(self, block: Block, screen: Screen) -> Floats | None:
        """The weight of every row, or None without weights. The screen notes those that are zero or missing."""
        node = self.weights
        if node is None:
            return None
        evaluator = self.weights_expression.evaluator(block)
        weights = evaluator.numbers(node)
        screen.drop_zero_weights(weights)
        screen.check(node, weights, evaluator, "weights")
        screen.refuse(node, weights < 0, "weights are negative", "Weights must be zero or more.")
        return weights

    def screen_required(self, block: Block, screen: Screen) -> None:
        for node in self.required.roots:
            evaluator = self.required.evaluator(block)
            screen.check(node, evaluator.variable(node, None), evaluator)

"""Which rows take part in a fit, and with what weights."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.data.source import Block
from linmod.design.screening import RowList, Screen
from linmod.design.variables import Observed
from linmod.errors import DataError
from linmod.expression.bound import Expressions
from linmod.expression.values import is_logical, truth
from linmod.formula.syntax import Node

WEIGHT_TYPES = ("precision", "frequency", "sampling")
_MOST_FREQUENT = 1e12
"""Beyond this, a total of frequencies could outgrow the whole numbers that float64 holds exactly."""
_COUNTS_ONLY = "A frequency counts observations. For other weights, use weight_type='sampling' or 'precision'."


def _is_no_count(weights: Floats) -> Bools:
    return (weights != np.rint(weights)) | (weights > _MOST_FREQUENT)


class RowFilter(NamedTuple):
    """A row is used if `subset` keeps it, its weight is not zero, and it has every value that is needed."""

    subset_expression: Expressions
    weights_expression: Expressions
    required: Expressions
    """Variables outside the formula that a row must have too, which keeps several models on one set of rows."""
    weight_type: str = "precision"
    """What a weight is: an inverse variance, a number of identical observations, or one over a chance of selection."""

    @property
    def has_frequencies(self) -> bool:
        return self.weight_type == "frequency"

    @property
    def has_relative_weights(self) -> bool:
        """Whether the observations have unequal weights. With frequencies each observation has the same."""
        return self.weights is not None and not self.has_frequencies

    @property
    def weighs_averages(self) -> bool:
        """Whether a weight says how much of the population a row stands for. A precision says nothing of that."""
        return self.weight_type != "precision"

    def repeats(self, observed: Observed) -> Ints | None:
        """How many observations each used row stands for; None if each is one."""
        return observed.weights.astype(np.int64) if self.has_frequencies and observed.weights is not None else None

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

    def frequencies(self, block: Block, chosen: Bools) -> Floats | None:
        """How many observations each chosen row stands for, complete or not; None unless the weights are frequencies.

        A row that is not chosen, or whose frequency is missing, stands for none.
        """
        node = self.weights
        if node is None or not self.has_frequencies:
            return None
        weights = self.weights_expression.evaluator(block).numbers(node)
        counts = np.where(chosen & ~np.isnan(weights), weights, 0.0)
        if (is_bad := (counts < 0) | _is_no_count(counts)).any():
            message = f"weights are not whole numbers from zero up to a trillion in {RowList.of(block, is_bad)}."
            raise DataError(node.span.annotate(f"{message} {_COUNTS_ONLY}"))
        return counts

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
        if self.has_frequencies:
            screen.refuse(node, _is_no_count(weights), "weights are not whole numbers up to a trillion", _COUNTS_ONLY)
        return weights

    def screen_required(self, block: Block, screen: Screen) -> None:
        for node in self.required.roots:
            evaluator = self.required.evaluator(block)
            screen.check(node, evaluator.variable(node, None), evaluator)


class WeightTotals(NamedTuple):
    """What a fit's statistics need to know of the used rows' weights."""

    log_sum: float = 0.0
    """The sum of the observations' log weights, for the likelihood."""
    repeats: int = 0
    """With frequencies, how many more observations there are than rows."""

    @classmethod
    def of(cls, row_filter: RowFilter, observed: Observed) -> "WeightTotals":
        if observed.weights is None:
            return cls()
        if row_filter.has_frequencies:
            return cls(repeats=int(observed.weights.sum()) - observed.size)
        return cls(float(np.log(observed.weights).sum()))

    def merge(self, other: "WeightTotals") -> "WeightTotals":
        return WeightTotals(self.log_sum + other.log_sum, self.repeats + other.repeats)

"""What to compute from each row, before anything is known of the design."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from linmod.data.source import Block, ReadPlan
from linmod.design.screening import Screen
from linmod.design.variables import Observed, evaluate_response, evaluate_right_side
from linmod.expression.bound import Expressions, Reach
from linmod.expression.environment import Environment
from linmod.formula.syntax import Name
from linmod.formula.terms import Formula
from linmod.sample.row_filter import RowFilter
from linmod.sample.side_columns import SideColumns
from linmod.sample.time.timing import Timing


class Recipe(NamedTuple):
    """A formula and the options about rows, bound to the columns of a source. It holds no rows."""

    formula: Formula
    variables: Expressions
    """The formula's response, variables and offsets."""
    row_filter: RowFilter
    side_columns: SideColumns
    plan: ReadPlan
    timing: Timing | None = None
    skips_response: bool = False
    """There are several responses, which are read apart, since each is missing in rows of its own."""

    @property
    def env(self) -> Environment:
        return self.variables.env

    @property
    def parts(self) -> dict[str, Expressions]:
        """All the recipe's expressions, by what they are for. Parts that have none are left out."""
        parts = {
            "subset": self.row_filter.subset_expression,
            "weights": self.row_filter.weights_expression,
            "model": self.variables,
            "required": self.row_filter.required,
            "side": self.side_columns.expressions,
        }
        if self.timing is not None and self.timing.is_read:
            parts["time"] = self.timing.expressions
        return {name: part for name, part in parts.items() if part.roots}

    def with_parts(self, change: Callable[[str, Expressions], Expressions]) -> "Recipe":
        """The recipe with each part, even an empty one, replaced by what `change` makes of its name and expressions."""
        row_filter = RowFilter(
            change("subset", self.row_filter.subset_expression),
            change("weights", self.row_filter.weights_expression),
            change("required", self.row_filter.required),
            self.row_filter.weight_type,
        )
        side_columns = self.side_columns._replace(expressions=change("side", self.side_columns.expressions))
        timing = self.timing
        if timing is not None:
            timing = timing._replace(expressions=change("time", timing.expressions))
        variables = change("model", self.variables)
        return self._replace(variables=variables, row_filter=row_filter, side_columns=side_columns, timing=timing)

    @property
    def reach(self) -> Reach:
        """What the recipe's lags read, wherever they are."""
        return self.variables.reach(*(root for part in self.parts.values() for root in part.roots))

    @property
    def is_plain(self) -> bool:
        """Whether every expression is a bare column."""
        subset, weights, required, _ = self.row_filter
        options = subset.roots + weights.roots + required.roots + self.side_columns.expressions.roots
        return all(isinstance(node, Name) for node in self.variables.roots + options)

    def observe(self, block: Block, is_factor: Sequence[bool] | None = None) -> Observed:
        """Evaluate everything on the block, and keep the rows that are used.

        is_factor: for each variable, once the first pass has settled it.
        """
        evaluator = self.variables.evaluator(block)
        with np.errstate(all="ignore"):
            screen = Screen(block, self.row_filter.selected(block))
            weights = self.row_filter.screened_weights(block, screen)
            screen.refuse_totals()
            response = None if self.skips_response else evaluate_response(self.formula.response, evaluator, screen)
            variables, offset = evaluate_right_side(self.formula, evaluator, screen, is_factor)
            side_labels = self.side_columns.screened_labels(block, screen)
            if self.timing is not None:
                self.timing.screen(block, screen)
            self.row_filter.screen_required(block, screen)
            every_row = Observed(block, None, len(block), variables, response, offset, weights, side_labels)
            return self.side_columns.without_singletons(every_row.screened(screen))

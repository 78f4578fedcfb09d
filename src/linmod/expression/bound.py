"""Expressions whose names have been looked up, with what their functions have learned from the data."""

from collections.abc import Mapping
from typing import NamedTuple

from linmod.data.source import Block
from linmod.errors import DataError
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator
from linmod.expression.functions import marginal_calls
from linmod.expression.functions.record import Learner, State
from linmod.formula.syntax import Call, Node


class Reach(NamedTuple):
    """What some expressions read of a unit's rows at other times."""

    periods: frozenset[int] = frozenset()
    """How many periods back those rows are, apart from 0. Leads are negative."""
    columns: frozenset[str] = frozenset()

    def merge(self, other: "Reach") -> "Reach":
        return Reach(self.periods | other.periods, self.columns | other.columns)


class Expressions(NamedTuple):
    """Some expressions that can be evaluated on any block: a formula's variables, say, or the option `subset`."""

    roots: tuple[Node, ...]
    env: Environment
    learned: Mapping[str, State] = {}
    """For each call such as `poly(x, 2)`, by its key, what it learned at the fit. New data reuses it."""
    whole_column_calls: frozenset[str] = frozenset()
    """The keys of calls of the user's functions that look at other rows, and so apply to the fitted rows only."""

    def evaluator(self, block: Block | None) -> Evaluator:
        """Without a block, it can evaluate only what names no column."""
        return Evaluator(block, self.env, self.learned)

    def learners(self) -> dict[Call, Learner]:
        return learning_calls(self.env, *self.roots)

    def reach(self, *roots: Node) -> Reach:
        fixed = self.evaluator(None)

        def periods_read(node: Node) -> set[int]:
            inner = {0}.union(*map(periods_read, self.env.operands(node)))
            lags = fixed.lags(node)
            return inner if lags is None else {back + further for back in lags.periods for further in inner}

        calls = self.env.lag_calls(*roots)
        periods = frozenset().union(*map(periods_read, calls)) - {0}
        return Reach(periods, frozenset(self.env.columns_in(*calls)))

    @property
    def has_learned_all(self) -> bool:
        return all(call.key in self.learned for call in self.learners())

    def check_applies_to_other_values(self, *roots: Node) -> None:
        """Refuse to evaluate these on anything but the fitted rows if that would change their meaning."""
        if not self.whole_column_calls:
            return
        for call in self.env.user_calls(*roots):
            if call.key in self.whole_column_calls:
                message = (
                    f"{call.function}() gives a row different values depending on the other rows, so on any other "
                    "values it would not be the function that was fitted. Use the built-in scale, mean or lag, "
                    "or compute the column first."
                )
                raise DataError(call.span.annotate(message))


def learning_calls(env: Environment, *roots: Node) -> dict[Call, Learner]:
    """The calls in these expressions that learn from the data, as `scale(x)` does."""
    calls = [node for root in roots for node in root.walk() if isinstance(node, Call) and node.children]
    calls += [margin for call in calls if env.builtin(call) for margin in marginal_calls(call)]
    return {call: learner for call in calls if (learner := env.learner(call))}

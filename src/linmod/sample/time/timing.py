"""The options `time` and `panel`, as expressions over the data."""

from typing import NamedTuple

from linmod.data.source import Block, ReadPlan, Source
from linmod.design.screening import Screen
from linmod.errors import DataError, FormulaError
from linmod.expression.bound import Expressions, learning_calls
from linmod.expression.environment import Environment
from linmod.expression.values import is_missing
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import Call, Name, Node, label_of, name_node
from linmod.sample.time.periods import CONSECUTIVE, Period


def needs_time(subject: str) -> str:
    return (
        f"{subject} needs a time, and the data has no date index. Name it, as in time='year', with panel='firm' if "
        "there are several units. If the rows are consecutive periods in order, pass time='row()'."
    )


class TimeTerms(NamedTuple):
    """What gives each row its time and its unit."""

    time: Node | None
    """An expression, `row()` or `rank(expression)`."""
    panel: GroupTerm | None
    time_is_index: bool = False
    panel_is_index: bool = False
    """These two say that the option was not given, and comes from the data's date index."""

    @classmethod
    def of(cls, time: Node | None, panel: GroupTerm | None, source: Source) -> "TimeTerms":
        if isinstance(time, Call) and time.function in ("row", "rank"):
            if time.keywords != (() if time.function == "row" else (None,)):
                raise FormulaError(time.span.annotate("Write time='row()' or, with one column, time='rank(date)'."))
        index = source.dated_index
        if time is not None or index is None:
            return cls(time, panel)
        if panel is not None or not index.units:
            return cls(name_node(index.time), panel, time_is_index=True)
        units = GroupTerm(tuple(map(name_node, index.units)))
        return cls(name_node(index.time), units, time_is_index=True, panel_is_index=True)

    @property
    def counts_rows(self) -> bool:
        """Whether a row's time is its position within its unit."""
        return self.time is None or (isinstance(self.time, Call) and self.time.function == "row")

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.time, Call) and self.time.function == "rank"

    @property
    def values(self) -> tuple[Node, ...]:
        """The expression that is evaluated for the time, if there is one."""
        if self.time is None or self.counts_rows:
            return ()
        return self.time.children if self.is_ranked else (self.time,)

    @property
    def units(self) -> tuple[Node, ...]:
        return () if self.panel is None else self.panel.variables

    @property
    def stated(self) -> "TimeTerms":
        """The options that the user gave."""
        return TimeTerms(None if self.time_is_index else self.time, None if self.panel_is_index else self.panel)

    @property
    def stated_roots(self) -> tuple[Node, ...]:
        time = () if self.time_is_index else self.values
        return time if self.panel_is_index else time + self.units


NO_TIME_TERMS = TimeTerms(None, None)


class Timing(NamedTuple):
    """The time structure of a sample. It holds no rows."""

    terms: TimeTerms
    expressions: Expressions
    has_lags: bool = False
    period: Period | None = None
    """Found at the fit if there are lags, and then kept for new data."""

    @classmethod
    def of(cls, terms: TimeTerms, env: Environment, has_lags: bool) -> "Timing | None":
        if terms.time is None and terms.panel is None:
            return None
        roots = terms.stated_roots
        for call in [*env.lag_calls(*roots), *learning_calls(env, *roots)]:
            message = f"time and panel are read from each row alone, which {call.function}() is not. Compute it first."
            raise FormulaError(call.span.annotate(message))
        return cls(terms, Expressions((*terms.values, *terms.units), env), has_lags)

    @property
    def is_read(self) -> bool:
        """Whether the fit reads the time. A date index alone is not read until something depends on the order."""
        return self.has_lags or self.terms.stated != NO_TIME_TERMS

    @property
    def columns(self) -> list[str]:
        return self.expressions.env.columns_in(*self.expressions.roots)

    def added_to(self, plan: ReadPlan) -> ReadPlan:
        """The plan, reading the time and the units too."""
        env = self.expressions.env
        labelled = env.columns_in(*filter(env.is_column, self.terms.units))
        columns = tuple(dict.fromkeys([*plan.columns, *self.columns]))
        return plan._replace(columns=columns, labelled=plan.labelled.union(labelled))

    @property
    def time_name(self) -> str:
        if self.terms.time is None or self.terms.counts_rows:
            return "row order"
        return _plain_name(self.terms.time)

    @property
    def panel_name(self) -> str:
        return ":".join(map(_plain_name, self.terms.units))

    @property
    def description(self) -> str:
        subject = "Time series" if self.terms.panel is None else f"Panel of {self.panel_name}"
        if self.terms.time is None:
            return subject
        if self.period in (None, CONSECUTIVE):
            return f"{subject}, by {self.time_name}"
        return f"{subject}, by {self.time_name} in steps of {self.period}"

    @property
    def gap_advice(self) -> str:
        """What to say if lags leave no rows."""
        if self.terms.counts_rows or self.terms.is_ranked:
            return "Check that the units have more rows than the longest lag."
        return (
            f"A lag needs its unit's row a whole number of periods away, and one period of {self.time_name} is "
            f"{self.period}. Check panel=, or take the observed times as consecutive with time='rank(...)'."
        )

    def screen(self, block: Block, screen: Screen) -> None:
        """Note the rows that lack a time or a unit that the user named. Like those that lack a cluster, they go."""
        evaluator, stated = self.expressions.evaluator(block), self.terms.stated
        for node in stated.values:
            screen.note_missing(f"time {_plain_name(node)}", is_missing(evaluator.value(node)))
        for node in stated.units:
            # A column shows its gaps without being made into labels, which costs far more.
            column = block.stored(node.name) if isinstance(node, Name) else evaluator.labels(node)
            screen.note_missing(f"panel {self.panel_name}", column.is_missing())

    def for_new(self, source: Source) -> "Timing":
        """The timing of new data. Its date index serves for the fit's, whatever the two are called."""
        available = {*source.names, *source.attached}
        absent = [name for name in self.columns if name not in available]
        if not absent:
            return self
        index, terms = source.dated_index, self.terms
        if terms.time_is_index and index is not None and absent[0] not in self._stated_columns:
            renamed = TimeTerms.of(None, terms.stated.panel, source)
            if len(renamed.units) == len(terms.units):
                expressions = self.expressions._replace(roots=(*renamed.values, *renamed.units))
                return self._replace(terms=renamed, expressions=expressions).for_new(source)
        if absent[0] in ("(time)", "(panel)"):
            remedy = f"the fit's {absent[0].strip('()')} was an array. Fit with a column instead"
        elif absent[0] in self._stated_columns:
            remedy = f"the new data has no column {absent[0]!r}. Add it"
        else:
            remedy = "the new data has no date index like the fitted data's. Give it one"
        raise DataError(f"Lags need each new row's time and unit, and {remedy}.")

    @property
    def _stated_columns(self) -> list[str]:
        return self.expressions.env.columns_in(*self.terms.stated_roots)


def _plain_name(node: Node) -> str:
    """An array or an unnamed index is a column whose name is in brackets."""
    label = label_of(node)
    return label.strip("()") if not node.children and label.startswith("(") else label

"""The models that a call of `lm` asks for, and the separate fit of any one of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.data.opening import open_source
from linmod.data.source import ReadPlan, Source
from linmod.errors import FormulaError, InvalidValuesError, LinmodError, MissingExtraError
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.expression.names import bind, column_candidates
from linmod.formula.parser import parse_sides
from linmod.formula.syntax import Name, Node
from linmod.formula.terms import Formula, parse_formula
from linmod.inference.covariances.covariance import Choice
from linmod.many.groups import GroupRows, Groups, find_groups, grouping_term, joined_name
from linmod.many.responses import Matrix, Responses, find_responses, has_several_responses
from linmod.sample.binding import bind_recipe, cluster_terms
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import RowFilter
from linmod.sample.time.periods import TimeError

_MISTAKES = (FormulaError, InvalidValuesError, MissingExtraError, TimeError)
"""These stop the whole call. Any other error is put down to one model's having too little data."""


class Outcome(NamedTuple):
    """A separate fit, or why there is none."""

    member: int
    result: Estimate | LinmodError


@dataclass(frozen=True, eq=False)
class Request:
    """The models, which are called its members. They are numbered by group, and within a group by response."""

    text: str
    source: Source
    options: Options
    recipe: Recipe
    """Of the whole formula, on all the rows. Its functions have learned nothing."""
    responses: Responses
    groups: Groups | None
    has_response_level: bool
    """Whether a model is known by its response too, and not only by its group."""

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @property
    def choice(self) -> Choice:
        return self.options.choice(len(self.options.cluster))

    @property
    def response_count(self) -> int:
        return len(self.responses.labels)

    @property
    def group_count(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    def __len__(self) -> int:
        return self.group_count * self.response_count

    @cached_property
    def index(self) -> pd.Index:
        """The members' labels."""
        if self.groups is None:
            return self.responses.labels
        if not self.has_response_level:
            return self.groups.index
        groups, responses = np.divmod(np.arange(len(self)), self.response_count)
        return beside(self.groups.index, groups, self.responses.labels, responses)

    @property
    def plan(self) -> ReadPlan:
        """All the columns that any member reads."""
        plan = self.recipe.plan if self.recipe.timing is None else self.recipe.timing.added_to(self.recipe.plan)
        if self.groups is None:
            return plan
        columns = tuple(dict.fromkeys([*plan.columns, *self.groups.plan.columns]))
        return plan._replace(columns=columns, labelled=plan.labelled | self.groups.plan.labelled)

    def rows_of(self, groups: Sequence[int], may_gather: bool) -> Iterator[GroupRows]:
        if self.groups is None:
            return iter([GroupRows(0, self.source)])
        return self.groups.rows_of(groups, self.source, self.plan if may_gather else None)

    def fit_one(self, left: str, source: Source, options: Options) -> Estimate:
        """The separate fit of one response, given as text."""
        right = parse_sides(self.text)[1].text
        return estimate(f"{left} ~ {right}", source, options, dot=self.formula.dot, warns=False)

    def fit_each(self, members: Sequence[int], may_gather: bool = True) -> Iterator[Outcome]:
        """The separate fits of some members, given in rising order.

        may_gather: whether a stream's rows may be brought into memory, which leaves a model only the columns it reads.
        """
        if not members:
            return
        by_group = {group: list(own) for group, own in itertools.groupby(members, lambda m: m // self.response_count)}
        for rows in self.rows_of(list(by_group), may_gather):
            for member in by_group[rows.group]:
                left, source = self.responses.one(member % self.response_count, rows.source, rows.positions)
                try:
                    result: Estimate | LinmodError = self.fit_one(left, source, self.options)
                except _MISTAKES as error:
                    raise type(error)(f"In the model of {self.name_of(member)}: {error}") from None
                except LinmodError as error:
                    result = error.with_traceback(None)
                yield Outcome(member, result)

    def name_of(self, member: int) -> str:
        return joined_name(self.index[member])

    def with_used_columns(self) -> "Request":
        source = self.source.only([name for name in self.plan.columns if self._is_column(name)])
        return replace(self, source=source, options=self.options._replace(env=self.recipe.env.as_given()))

    def _is_column(self, name: str) -> bool:
        return name in self.source.names or name in self.source.attached


def beside(outer: pd.Index, outer_codes: Ints, inner: pd.Index, inner_codes: Ints) -> pd.MultiIndex:
    """An index with the levels of both, made from positions in each, so that no label is hashed again."""
    levels: list[Any] = []
    codes: list[Any] = []
    for index, own in ((outer, outer_codes), (inner, inner_codes)):
        if isinstance(index, pd.MultiIndex):
            levels.extend(index.levels)
            codes += [level_codes.take(own) for level_codes in index.codes]
        else:
            levels.append(index)
            codes.append(own)
    return pd.MultiIndex(levels, codes, names=[*outer.names, *inner.names], verify_integrity=False)


def open_request(text: str, data: object, options: Options, by: Any) -> Request:
    """Check the formula and the options, and find the responses and the groups. Nothing is fitted."""
    sides = [side for side in parse_sides(text) if side is not None]
    source = open_source(data, lambda: column_candidates(sides, options.env))
    term, source = grouping_term(by, source)
    by_variables = () if term is None else term.variables
    clusters, source = cluster_terms(options.cluster, source)
    choice = options.choice(len(clusters))
    source = bind(by_variables, source, options.env).source
    responses = find_responses(parse_formula(text, source.dot_names).response, options.env, source)
    formula = _formula_for(text, source, responses, by_variables)

    has_several = has_several_responses(text, options.env)
    row_options = options.for_rows()._replace(cluster=clusters, responses=responses.nodes if has_several else None)
    recipe, bound = bind_recipe(formula, responses.bindable(source), row_options)
    source = responses.unbound(bound)
    # Arrays in `env` are columns by now, and a copy of each for every model would take time and memory.
    env = {name: value for name, value in options.env.items() if name not in bound.attached}
    groups = None
    if term is not None:
        groups = find_groups(term, source, options.env, _common_filter(recipe), options.missing)
    own_options = Options.of(recipe, choice, options.missing, env)
    return Request(text, source, own_options, recipe, responses, groups, has_several)


def _formula_for(text: str, source: Source, responses: Responses, by_variables: Sequence[Node]) -> Formula:
    """The formula, in which `.` stands for neither a response nor a column that makes the groups."""
    roots = (*by_variables, *responses.nodes)
    taken = {node.name for root in roots for node in root.walk() if isinstance(node, Name)}
    if isinstance(responses, Matrix):
        taken.update(responses.labels.tolist())
    formula = parse_formula(text, [name for name in source.dot_names if name not in taken])
    for node in set(responses.nodes).intersection(formula.variables):
        raise FormulaError(node.span.annotate(f"{node.text} is a response, so it cannot also explain one. Remove it."))
    return formula


def _common_filter(recipe: Recipe) -> RowFilter | None:
    """None if the subset may look at other rows, as `x > mean(x)` does, and so must be evaluated within each group."""
    subset = recipe.row_filter.subset_expression
    if subset.learners() or recipe.env.lag_calls(*subset.roots) or recipe.env.user_calls(*subset.roots):
        return None
    return recipe.row_filter

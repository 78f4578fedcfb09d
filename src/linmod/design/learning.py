"""Making a recipe: binding the formula and options to a source, and learning what its functions need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.column_types import ColumnType, type_of
from linmod.data.source import BLOCK_HEIGHT, Block, Needs, Source
from linmod.design.recipe import SCOPES, Recipe
from linmod.design.screening import RowList
from linmod.errors import DataError, LinmodError
from linmod.expression.environment import Environment
from linmod.expression.evaluate import Evaluator, blame
from linmod.expression.functions import named_arguments
from linmod.expression.functions.record import Learner, Learning, State
from linmod.expression.names import bind
from linmod.expression.statistics import Pass
from linmod.expression.values import as_quantity, needs_rows
from linmod.formula.groups import GroupTerm, parse_groups
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Call, Name, Node, name_node
from linmod.formula.terms import Formula

_BLOCK_VALUES = 2**23


class RowOptions(NamedTuple):
    """The options of `lm` that decide the rows and their weights: text, arrays, or nodes from an earlier fit."""

    weights: Any = None
    subset: Any = None
    cluster: Any = None
    env: Mapping[str, Any] = {}
    required: tuple[Node, ...] = ()


def cluster_terms(cluster: Any, source: Source) -> tuple[tuple[GroupTerm, ...], Source]:
    """The option `cluster` as terms over the source, to which any arrays are attached."""
    terms: list[GroupTerm] = []
    for item in _cluster_items(cluster):
        if isinstance(item, GroupTerm):
            terms.append(item)
        elif isinstance(item, str) and item not in source.names:
            terms += parse_groups(item)
        else:
            node, source = option_node("second cluster" if terms else "cluster", item, source)
            terms += [GroupTerm((node,))] if node else []
        if len(terms) > 2:
            raise LinmodError("cluster takes one or two terms. For the cells that several columns form, write 'a:b'.")
    return tuple(dict.fromkeys(terms)), source


def _cluster_items(cluster: Any) -> Sequence[Any]:
    """A list may hold one or two ways of clustering, or be itself a cluster for each row."""
    if cluster is None:
        return ()
    if isinstance(cluster, pd.DataFrame):
        return [values for _, values in cluster.items()]
    if not isinstance(cluster, list | tuple):
        return (cluster,)
    if not all(isinstance(item, str | GroupTerm) or np.ndim(item) for item in cluster):
        return (cluster,)
    has_repeats = len(cluster) > 2 and len(cluster) > len(set(map(str, cluster)))
    return (cluster,) if has_repeats else cluster


def option_node(name: str, value: Any, source: Source) -> tuple[Node | None, Source]:
    """An option as an expression over the source, to which an array is attached as a hidden column."""
    if value is None or isinstance(value, Node):
        return value, source
    if isinstance(value, str):
        return (name_node(value) if value in source.names else parse_expression(value)), source
    # An infinite weight is an error only on a row that is used, which is just what a weight that is lacking should be.
    return name_node(f"({name})"), source.attach(f"({name})", value, np.inf if name == "weights" else None)


def is_array_option(node: Node | None) -> bool:
    return isinstance(node, Name) and node.name in ("(weights)", "(subset)", "(cluster)", "(second cluster)")


def block_height_for(formula: Formula) -> int:
    """Each term may need a column of its own, so a long formula gets short blocks."""
    return max(2**13, min(BLOCK_HEIGHT, _BLOCK_VALUES // (len(formula.terms) + 1)))


def bind_recipe(formula: Formula, source: Source, options: RowOptions) -> tuple[Recipe, Source, bool]:
    """A recipe that has learned nothing yet, and whether it calls any function."""
    weights, source = option_node("weights", options.weights, source)
    subset, source = option_node("subset", options.subset, source)
    clusters, source = cluster_terms(options.cluster, source)
    if not isinstance(options.env, Mapping):
        raise LinmodError("env must be a mapping of names to values, such as {'k': 3}.")
    roots = [formula.response, *formula.variables, *formula.offsets, *options.required]
    roots += [node for term in clusters for node in term.variables]
    roots += [node for node in (weights, subset) if node is not None]
    source, columns, env, has_calls = bind(roots, source, options.env)
    lookback = max(map(Evaluator(None, env, {}).lookback, roots)) if has_calls else 0
    labelled = [node for term in clusters for node in term.variables if env.is_column(node)]
    if has_calls:
        labelled += env.read_as_labels(*roots)
    needs = Needs(
        columns, lookback, block_height_for(formula), bool(env.functions), frozenset(env.columns_in(*labelled))
    )
    learned: dict[str, dict[str, State]] = {scope: {} for scope in SCOPES}
    return Recipe(formula, weights, subset, clusters, options.required, env, learned, needs), source, has_calls


def with_names_of(recipe: Recipe, other: Environment) -> Recipe:
    """The recipe, knowing also the constants and functions of another environment."""
    constants, functions = {**other.constants, **recipe.env.constants}, {**other.functions, **recipe.env.functions}
    return replace(recipe, env=replace(recipe.env, constants=constants, functions=functions))


def make_recipe(formula: Formula, source: Source, options: RowOptions) -> tuple[Recipe, Source]:
    recipe, source, has_calls = bind_recipe(formula, source, options)
    if has_calls:
        for scope in SCOPES:
            _learn(recipe, source, scope)
    return recipe, source


def learners(recipe: Recipe, scope: str) -> dict[Call, Learner]:
    """The scope's calls that learn from the data."""
    return _learning_calls(recipe.env, *recipe.roots(scope))


def _learning_calls(env: Environment, *roots: Node) -> dict[Call, Learner]:
    calls = (node for root in roots for node in root.walk() if isinstance(node, Call) and node.children)
    return {call: learner for call in calls if (learner := env.learner(call))}


class _Waiting(NamedTuple):
    """A learner that is part of the way, and the pass that it needs next."""

    learning: Learning
    needed: Pass


class _Summary(NamedTuple):
    value: Any
    column_type: ColumnType


def _learn(recipe: Recipe, source: Source, scope: str) -> None:
    """Run the scope's learners, each as soon as those inside it are done, and share passes among them."""
    learned, pending = recipe.learned[scope], learners(recipe, scope)
    waiting: dict[Call, _Waiting] = {}

    def advance(call: Call, learning: Learning, summary: _Summary | None) -> None:
        try:
            waiting[call] = _Waiting(learning, blame(call, learning.send, summary and summary.value))
        except StopIteration as done:
            learned[call.key] = (
                done.value if summary is None else blame(call, done.value.for_column, summary.column_type)
            )

    while pending or waiting:
        for call in list(pending):
            if all(inner.key in learned for inner in _learning_calls(recipe.env, *call.children)):
                fixed = recipe.evaluator(None, scope)
                with np.errstate(all="ignore"):
                    options = {name: fixed.value(node) for name, node in named_arguments(call).items() if name != "x"}
                advance(call, pending.pop(call).learn(**options), None)
        current, waiting = waiting, {}
        if not current:
            continue
        passes = {call: needed for call, (_, needed) in current.items()}
        merge = partial(_merge_summaries, list(passes.values()))
        summaries = source.reduce(partial(_summarise, recipe, scope, passes), merge, recipe.needs)
        for (call, (learning, _)), summary in zip(current.items(), summaries):
            if summary is None:
                message = f"{call.text} has no rows left to learn from. Check subset= and the column's missing values."
                raise DataError(call.span.annotate(message))
            advance(call, learning, summary)


def _summarise(recipe: Recipe, scope: str, passes: Mapping[Call, Pass], block: Block) -> list[_Summary | None]:
    with np.errstate(all="ignore"):
        keep = np.arange(len(block)) >= block.lead_in
        if scope != "subset" and (selected := recipe.selected(block)) is not None:
            keep = selected
        if scope == "model" and recipe.weights is not None:
            keep = keep & (recipe.weigh(block, recipe.weights) != 0)
        summaries: list[_Summary | None] = []
        for call, needed in passes.items():
            evaluator, x, learner = recipe.evaluator(block, scope), named_arguments(call)["x"], recipe.env.learner(call)
            column = blame(call, as_quantity, blame(call, needs_rows, evaluator.value(x)))
            usable = keep & np.isfinite(column.as_floats())
            # The other learners keep a bad value in its own row, where it is refused if that row is used.
            if learner and learner.is_statistic and not usable.all():
                bad = keep & ~usable & ~(column.is_missing() & evaluator.missing_input(x))
                if bad.any():
                    message = f"{x.text} is infinite or undefined in {RowList.of(block, bad)}."
                    raise DataError(x.span.annotate(f"{message} Leave such rows out with subset=."))
            value = needed.summarise(column if usable.all() else column[usable]) if usable.any() else None
            summaries.append(None if value is None else _Summary(value, type_of(column)))
        return summaries


def _merge_summaries(
    passes: list[Pass], firsts: list[_Summary | None], seconds: list[_Summary | None]
) -> list[_Summary | None]:
    merged = []
    for needed, first, second in zip(passes, firsts, seconds):
        if first is None or second is None:
            merged.append(first or second)
        else:
            merged.append(first._replace(value=needed.merge(first.value, second.value)))
    return merged

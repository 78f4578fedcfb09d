"""Making a recipe: binding the formula and options to a source, and learning what its functions need."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.source import BLOCK_HEIGHT, Block, Needs, Source
from linmod.design.evaluate import Evaluator, blame, is_users
from linmod.design.functions import FUNCTIONS, SUMMARIES, named_arguments
from linmod.design.names import bind
from linmod.design.recipe import SCOPES, Recipe, RowList
from linmod.design.statistics import Learning, Pass
from linmod.design.values import column
from linmod.errors import DataError, LinmodError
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

    def clusters(self) -> Sequence[Any]:
        cluster = self.cluster
        if cluster is None:
            return ()
        if not isinstance(cluster, list | tuple | pd.DataFrame):
            return (cluster,)
        if isinstance(cluster, pd.DataFrame):
            return [values for _, values in cluster.items()]
        if not all(isinstance(item, str | Node) or np.ndim(item) for item in cluster):
            return (cluster,)
        return (cluster,) if len(cluster) > len(set(map(str, cluster))) > 0 and len(cluster) > 2 else cluster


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
    clusters = []
    if len(options.clusters()) > 2:
        raise LinmodError("cluster takes one or two variables. Combine the others into one column.")
    for name, value in zip(("cluster", "second cluster"), options.clusters()):
        node, source = option_node(name, value, source)
        clusters += [node] if node else []
    if not isinstance(options.env, Mapping):
        raise LinmodError("env must be a mapping of names to values, such as {'k': 3}.")
    roots = [formula.response, *formula.variables, *formula.offsets, *options.required, *clusters]
    roots += [node for node in (weights, subset) if node is not None]
    source, columns, env, calls = bind(roots, source, options.env)
    lookback = max(map(Evaluator(None, env, {}).lookback, roots)) if calls else 0
    needs = Needs(columns, lookback, block_height_for(formula), any(is_users(call, env) for call in calls))
    learned: dict[str, dict[str, Any]] = {scope: {} for scope in SCOPES}
    return Recipe(formula, weights, subset, tuple(clusters), options.required, env, learned, needs), source, bool(calls)


def make_recipe(formula: Formula, source: Source, options: RowOptions) -> tuple[Recipe, Source]:
    recipe, source, has_calls = bind_recipe(formula, source, options)
    if has_calls:
        for scope in SCOPES:
            _learn(recipe, source, scope)
    return recipe, source


def learners(recipe: Recipe, scope: str) -> list[Call]:
    """The scope's calls that learn from the data."""
    formula = recipe.formula
    model = [formula.response, *formula.variables, *formula.offsets, *recipe.required, *recipe.clusters]
    roots = model if scope == "model" else [getattr(recipe, scope)]
    return list(dict.fromkeys(call for root in roots if root is not None for call in _learning_calls(root, recipe)))


def _learning_calls(root: Node, recipe: Recipe) -> Iterator[Call]:
    for node in root.walk():
        is_builtin = isinstance(node, Call) and node.function in FUNCTIONS and not is_users(node, recipe.env)
        if is_builtin and isinstance(node, Call) and node.children and FUNCTIONS[node.function].learn:
            yield node


def _learn(recipe: Recipe, source: Source, scope: str) -> None:
    """Run the scope's learners, each as soon as those inside it are done, and share passes among them."""
    learned, waiting = recipe.learned[scope], learners(recipe, scope)
    running: dict[Call, tuple[Learning, Pass]] = {}

    def advance(call: Call, learning: Learning, summary: Any) -> None:
        try:
            running[call] = learning, blame(call, learning.send, summary)
        except StopIteration as done:
            learned[call.key] = done.value

    while waiting or running:
        ready = [call for call in waiting if all(c.key in learned for c in _learning_calls(call, recipe) if c != call)]
        waiting = [call for call in waiting if call not in ready]
        for call in ready:
            fixed = recipe.evaluator(None, scope)
            with np.errstate(all="ignore"):
                options = {name: fixed.value(node) for name, node in named_arguments(call).items() if name != "x"}
            advance(call, FUNCTIONS[call.function].learn(**options), None)  # type: ignore[misc]
        current, running = running, {}
        if not current:
            continue
        passes = {call: wanted for call, (_, wanted) in current.items()}
        merge = partial(_merge_summaries, list(passes.values()))
        summaries = source.reduce(partial(_summarise, recipe, scope, passes), merge, recipe.needs)
        for (call, (learning, _)), summary in zip(current.items(), summaries):
            if summary is None:
                message = f"{call.text} has no rows left to learn from. Check subset= and the column's missing values."
                raise DataError(call.span.annotate(message))
            advance(call, learning, summary)


def _summarise(recipe: Recipe, scope: str, passes: Mapping[Call, Pass], block: Block) -> list[Any]:
    with np.errstate(all="ignore"):
        keep = np.arange(len(block)) >= block.lead_in
        if scope != "subset" and (selected := recipe.selected(block)) is not None:
            keep = selected
        if scope == "model" and recipe.weights is not None:
            keep = keep & (recipe.weigh(block, recipe.weights) != 0)
        summaries = []
        for call, wanted in passes.items():
            evaluator, x = recipe.evaluator(block, scope), named_arguments(call)["x"]
            values = blame(call, column, evaluator.value(x))
            usable = keep & np.isfinite(values)
            # The other learners keep a bad value in its own row, where it is refused if that row is used.
            if (
                call.function in SUMMARIES
                and (bad := keep & ~usable & ~(np.isnan(values) & evaluator.excused(x))).any()
            ):
                message = (
                    f"{x.text} is infinite or undefined in {RowList.of(block, bad)}. Leave such rows out with subset=."
                )
                raise DataError(x.span.annotate(message))
            summaries.append(wanted.summarise(values if usable.all() else values[usable]) if usable.any() else None)
        return summaries


def _merge_summaries(passes: list[Pass], first: list[Any], second: list[Any]) -> list[Any]:
    return [b if a is None else a if b is None else p.merge(a, b) for p, a, b in zip(passes, first, second)]

"""Binding a formula and the options about rows to the columns of a source. No row is read here."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.data.source import ReadPlan, Source
from linmod.design.design import block_height_for
from linmod.errors import FormulaError, LinmodError, check_choice
from linmod.expression.bound import Expressions
from linmod.expression.names import bind
from linmod.formula.groups import GroupTerm, parse_groups
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Name, Node, name_node
from linmod.formula.terms import Formula
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import WEIGHT_TYPES, RowFilter
from linmod.sample.side_columns import SideColumns
from linmod.sample.time.timing import NO_TIME_TERMS, TimeTerms, Timing, needs_time

_ARRAY_OPTIONS = ("(weights)", "(subset)", "(cluster)", "(second cluster)", "(panel)", "(time)")


class RowOptions(NamedTuple):
    """The options of `lm` that decide the rows and their weights: text, arrays, or nodes from an earlier fit."""

    weights: Any = None
    subset: Any = None
    cluster: Any = None
    env: Mapping[str, Any] = {}
    required: tuple[Node, ...] = ()
    panel: Any = None
    time: Any = None
    weight_type: str = "precision"
    responses: tuple[Node, ...] | None = None
    """What stands for the formula's response, if that is several."""


def cluster_terms(cluster: Any, source: Source) -> tuple[tuple[GroupTerm, ...], Source]:
    """The option `cluster` as terms over the source, to which any arrays are attached."""
    terms: list[GroupTerm] = []
    for item in grouping_items(cluster):
        if isinstance(item, GroupTerm):
            terms.append(item)
        elif isinstance(item, str) and item not in source.names:
            terms += parse_groups(item)
        else:
            node, source = option_node("second cluster" if terms else "cluster", item, source)
            if node is not None:
                terms.append(GroupTerm((node,)))
        if len(terms) > 2:
            raise LinmodError("cluster takes one or two terms. For the cells that several columns form, write 'a:b'.")
    return tuple(dict.fromkeys(terms)), source


def grouping_items(cluster: Any) -> Sequence[Any]:
    """A list may hold several ways of grouping, or be itself a label for each row."""
    if cluster is None:
        return ()
    if isinstance(cluster, pd.DataFrame):
        return [values for _, values in cluster.items()]
    if not isinstance(cluster, list | tuple):
        return (cluster,)
    if not all(isinstance(item, str | GroupTerm) or np.ndim(item) for item in cluster):
        return (cluster,)
    # Nobody names a column twice, so a longer list with repeats must be the rows' labels.
    has_repeats = len(cluster) > 2 and len(cluster) > len(set(map(str, cluster)))
    return (cluster,) if has_repeats else cluster


def _time_terms(options: RowOptions, source: Source) -> tuple[TimeTerms, Source]:
    if options.panel is None and options.time is None and source.dated_index is None:
        return NO_TIME_TERMS, source
    panel, source = _panel_term(options.panel, source)
    time, source = option_node("time", options.time, source)
    return TimeTerms.of(time, panel, source), source


def _panel_term(panel: Any, source: Source) -> tuple[GroupTerm | None, Source]:
    if panel is None or isinstance(panel, GroupTerm):
        return panel, source
    if not isinstance(panel, str) or panel in source.names:
        node, source = option_node("panel", panel, source)
        assert node is not None
        return GroupTerm((node,)), source
    terms = parse_groups(panel)
    if len(terms) > 1:
        raise LinmodError(
            "panel takes one term, which names the units. Write 'a:b' for the cells of two columns, "
            "and give the time as time=."
        )
    return terms[0], source


def option_node(name: str, value: Any, source: Source) -> tuple[Node | None, Source]:
    """An option as an expression over the source, to which an array is attached as a hidden column."""
    if value is None or isinstance(value, Node):
        return value, source
    if isinstance(value, str):
        node = name_node(value) if value in source.names else parse_expression(value)
        return node, source
    # A row that a Series of weights lacks must be an error if it is used, and only then. An infinite weight is both.
    if_lacking = np.inf if name == "weights" else None
    return name_node(f"({name})"), source.attach(f"({name})", value, if_lacking)


def is_array_option(node: Node | None) -> bool:
    """Whether the option was given as an array, which fits the rows of that data and no others."""
    return isinstance(node, Name) and (node.name in _ARRAY_OPTIONS or node.name.startswith("(by "))


class BoundRecipe(NamedTuple):
    """A recipe, and the source that its names refer to."""

    recipe: Recipe
    source: Source
    """The source that was given, with a hidden column for each option that was an array."""


def bind_recipe(formula: Formula, source: Source, options: RowOptions) -> BoundRecipe:
    """Look up every name. The recipe's functions have yet to learn from the data."""
    weights_node, source = option_node("weights", options.weights, source)
    check_choice("weight_type", options.weight_type, WEIGHT_TYPES)
    if weights_node is None and options.weight_type != "precision":
        raise LinmodError(f"weight_type={options.weight_type!r} says what the weights are. Give them with weights=.")
    subset_node, source = option_node("subset", options.subset, source)
    clusters, source = cluster_terms(options.cluster, source)
    time_terms, source = _time_terms(options, source)
    if not isinstance(options.env, Mapping):
        raise LinmodError("env must be a mapping of names to values, such as {'k': 3}.")
    variables = (*(options.responses or [formula.response]), *formula.variables, *formula.offsets)
    side_variables = tuple(node for term in (*formula.absorbed, *clusters, *formula.strata) for node in term.variables)
    weights = () if weights_node is None else (weights_node,)
    subset = () if subset_node is None else (subset_node,)
    roots = [*variables, *options.required, *side_variables, *weights, *subset]
    time_roots = time_terms.stated_roots
    source, columns, env, has_calls = bind([*roots, *time_roots], source, options.env)

    labelled = [node for node in (*side_variables, *time_terms.units) if env.is_column(node)]
    lag_calls = []
    if has_calls:
        lag_calls = env.lag_calls(*roots)
        labelled += env.read_as_labels(*roots, *time_roots)
    timing = Timing.of(time_terms, env, has_lags=bool(lag_calls))
    if lag_calls:
        if timing is None or timing.terms.time is None:
            raise FormulaError(lag_calls[0].span.annotate(needs_time(f"{lag_calls[0].function}()")))
        columns = tuple(dict.fromkeys([*columns, *timing.columns]))
    plan = ReadPlan(columns, block_height_for(formula), bool(env.functions), frozenset(env.columns_in(*labelled)))
    row_filter = RowFilter(
        Expressions(subset, env), Expressions(weights, env), Expressions(options.required, env), options.weight_type
    )
    side_columns = SideColumns(
        Expressions(side_variables, env), clusters, formula.absorbed, unit_cells=formula.unit_cells
    )
    skips_response = options.responses is not None
    recipe = Recipe(formula, Expressions(variables, env), row_filter, side_columns, plan, timing, skips_response)
    return BoundRecipe(recipe, source)

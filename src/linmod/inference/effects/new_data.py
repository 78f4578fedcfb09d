"""Applying a fitted design to rows that it was not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.opening import open_source
from linmod.data.source import Block, Source
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.errors import DataError, LinmodError, warn
from linmod.expression.bound import Expressions
from linmod.expression.names import bind
from linmod.fit.result import Fit
from linmod.linalg.rows import Rows
from linmod.sample.binding import is_array_option, option_node
from linmod.sample.row_filter import RowFilter
from linmod.sample.sample import labelled
from linmod.sample.side_columns import SideColumns
from linmod.sample.time.matching import match_rows
from linmod.sample.time.timing import needs_time


def open_new(design: Design, newdata: object, more_columns: Sequence[str] = ()) -> Source:
    """New data, read with the column types of the fit. Its empty rows are kept, since each gets a row of output."""
    return open_source(
        newdata, lambda: [*design.predictors, *more_columns], design.env.column_types, keeps_empty_rows=True
    )


class NewWeights(NamedTuple):
    """How the weights of new rows are computed, if they have any, and the data to compute them from."""

    expression: Expressions | None
    source: Source
    """The new data, with the weights attached if they were an array."""


def weights_for(row_filter: RowFilter, source: Source, weights: object) -> NewWeights:
    """The new rows' weights: those given, or else the fit's own expression."""
    fitted = row_filter.weights_expression
    if weights is None:
        if absent := [name for name in fitted.env.columns_in(*fitted.roots) if name not in source.names]:
            cause = "were an array" if is_array_option(row_filter.weights) else f"need the column {absent[0]!r}"
            raise DataError(
                f"A prediction interval needs each new row's weight, and the fit's weights {cause}. Pass weights=."
            )
        return NewWeights(fitted if fitted.roots else None, source)
    node, source = option_node("weights", weights, source)
    assert node is not None
    named = bind([node], source, fitted.env.as_given()).env
    constants = {**named.constants, **fitted.env.constants}
    functions = {**named.functions, **fitted.env.functions}
    given = fitted._replace(roots=(node,), env=replace(fitted.env, constants=constants, functions=functions))
    if not given.has_learned_all:
        raise LinmodError("Weights for new rows cannot learn from them, as mean() would. Write the number itself.")
    return NewWeights(given, source)


def tabulate_new(
    fit: Fit,
    source: Source,
    compute: Callable[[Rows, Observed], Floats],
    columns: str | list[str],
    weights: Expressions | None = None,
    side: SideColumns | None = None,
) -> pd.Series | pd.DataFrame:
    """One row out for each row of new data, and NaN where it is incomplete."""
    design = fit.design
    needed = list(design.predictors)
    extras = [own for own in (weights, None if side is None else side.expressions) if own is not None]
    for extra in extras:
        extra.check_applies_to_other_values(*extra.roots)
        needed += extra.env.columns_in(*extra.roots)
    design.expressions.check_applies_to_other_values(*design.right_side)
    plan = fit.sample.plan._replace(columns=tuple(dict.fromkeys(needed)))
    plan.check_columns(source)
    reach = design.expressions.reach(*design.right_side)
    for extra in extras:
        reach = reach.merge(extra.reach(*extra.roots))
    timing = fit.sample.timing
    if reach.periods:
        if timing is None or timing.terms.time is None:
            raise LinmodError(needs_time("A lag in weights="))
        source = match_rows(source, timing.for_new(source), reach, plan).source
    shape = () if isinstance(columns, str) else (len(columns),)

    def table(block: Block) -> pd.Series | pd.DataFrame:
        observed = design.observe_new(block, weights, side_labels=None if side is None else side.screened_labels)
        if reach.periods and block.is_whole and len(block) and not observed.size:
            warn(
                "Lags are taken within the new data, so it must include the periods before those to predict. "
                "To continue the fitted series, use forecast()."
            )
        values = compute(design.rows(observed), observed) if observed.size else np.zeros((0, *shape))
        return labelled(observed.among_all_rows(values), block.index, columns)

    return source.tabulate(table, plan, lambda: labelled(None, None, columns))

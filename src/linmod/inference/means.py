"""Marginal means and their pairwise differences, as emmeans defines them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linmod.arrays import Floats
from linmod.data.columns import label_text
from linmod.design.names import columns_in
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice
from linmod.inference.distributions import StudentizedRange, t_critical
from linmod.inference.inference import Inference, Linear, linear, tidy_columns
from linmod.inference.settings import (
    MAX_GRID,
    At,
    Names,
    Settings,
    combinations,
    describe_setting,
    observe_grid,
    profile,
    read_settings,
    setting_values,
    settings_index,
    variable_names,
)
from linmod.linalg.rows import block_height

_ADJUSTMENTS = {"tukey": "Tukey's method", "holm": "Holm's method (intervals by Bonferroni's)",
                "bonferroni": "Bonferroni's method", "none": ""}  # fmt: skip


class _Means(NamedTuple):
    functions: Linear
    settings: Settings
    by: list[str]
    compared: list[str]
    """Slowest first, so that the first one the user named varies fastest, as in emmeans."""
    note: str


def _marginal_means(inference: Inference, variables: Names, by: Names, at: At) -> _Means:
    fit, design = inference.fit, inference.fit.design
    groups = variable_names(design, by)
    compared = [name for name in variable_names(design, variables) if name not in groups][::-1]
    if not compared:
        raise LinmodError("Name a variable to compare, other than those in by=.")
    settings = read_settings(design, at)
    if free := [name for name in design.predictors if name not in settings]:
        settings |= {name: found.grid for name, found in profile(fit, free).items()}
    focus = groups + compared
    others = [name for name in design.predictors if name not in focus]
    averaged = [name for name in others if len(settings[name]) > 1]
    held = [f"{name} = {describe_setting(settings[name], 0)}" for name in others if name not in averaged]
    notes = [f"Averaged equally over {', '.join(averaged)}."] * bool(averaged) + [f"At {', '.join(held)}."] * bool(held)
    return _Means(average_over_grid(inference, settings, focus), settings, groups, compared, " ".join(notes))


def average_over_grid(inference: Inference, settings: Settings, focus: list[str]) -> Linear:
    """For each combination of the focus variables, the design row averaged over all the other settings.

    A term's average involves only its own variables, so the full grid, which can be vast, is never built.
    """
    design, solution, layout = inference.fit.design, inference.fit.solution, inference.fit.sample.layout
    formula, count = design.formula, math.prod(len(settings[name]) for name in focus)

    def averaged(nodes: Sequence[Any]) -> frozenset[str]:
        names = {name for node in nodes for name in columns_in(node, design.recipe.env)}
        return frozenset(name for name in names if name not in focus and len(settings[name]) > 1)

    columns = defaultdict(
        list, {frozenset[str](): [solution.constant_column], averaged(formula.offsets): [solution.constant_column]}
    )
    for term, own in zip(formula.terms, design.coding.term_columns):
        columns[averaged([formula.variables[v] for v in term])] += own
    weights, offset = np.zeros((count, layout.width)), np.zeros(count)
    for names, chosen in columns.items():
        observed = observe_grid(design, settings, combinations(settings, [*focus, *sorted(names)]))
        each = observed.size // count
        sums = layout.group_sums(
            design.rows(observed),
            np.full(observed.size, 1 / each),
            np.arange(count).repeat(each),
            count,
            solution.shift,
        )
        weights[:, chosen] = (sums.toarray() if sparse.issparse(sums) else sums)[:, chosen]
        if observed.offset is not None and names == averaged(formula.offsets):
            offset = observed.offset.reshape(count, each).mean(axis=1)
    return linear(solution, weights, offset)


def means_table(inference: Inference, variables: Names, by: Names, at: At, level: float) -> Table:
    means = _marginal_means(inference, variables, by, at)
    positions = combinations(means.settings, means.by + means.compared)
    index = settings_index(means.settings, {name: positions[name] for name in means.by + means.compared[::-1]})
    title = f"Marginal means of {inference.fit.design.formula.response.text}"
    return titled(
        tidy_columns(*inference.assess(means.functions), level),
        title,
        means.note,
        inference.interval_note(level),
        index=index,
    )


def pairwise_table(inference: Inference, variables: Names, by: Names, at: At, adjust: str, level: float) -> Table:
    check_choice("adjust", adjust, _ADJUSTMENTS)
    means = _marginal_means(inference, variables, by, at)
    cells = combinations(means.settings, means.compared)
    names = [
        " ".join(map(label_text, values))
        for values in zip(*(setting_values(means.settings[n][cells[n]]) for n in means.compared[::-1]))
    ]
    families = len(means.functions.estimate) // len(names)
    if len(names) < 2:
        name = means.compared[0]
        raise LinmodError(
            f"{name} is at one value. Fit it as a factor, C({name}), or give two or more values with at=."
        )
    if families * math.comb(len(names), 2) > MAX_GRID:
        raise LinmodError(f"That is over {MAX_GRID:,} pairs. Choose the levels to compare with at=.")
    first, second = np.triu_indices(len(names), 1)
    height, parts, ranges = block_height(inference.fit.solution.rank), [], dict[float, StudentizedRange]()
    for start in range(0, families * len(names), len(names)):
        blocks = [
            np.broadcast_arrays(
                *inference.assess(
                    means.functions.difference(start + first[n : n + height], start + second[n : n + height])
                )
            )
            for n in range(0, len(first), height)
        ]
        parts.append(_adjusted(*np.hstack(blocks), adjust, level, ranges))  # type: ignore[call-arg]
    index = pd.Index([f"{names[i]} - {names[j]}" for i, j in zip(first, second)] * families, name="contrast")
    if means.by:
        groups = settings_index(means.settings, combinations(means.settings, means.by)).repeat(len(first))
        index = pd.MultiIndex.from_arrays([*map(groups.get_level_values, range(groups.nlevels)), index])
    adjusted = f"p-values and {percent(level)} intervals are " + (
        f"adjusted by {_ADJUSTMENTS[adjust]}{', within each group' * bool(means.by)}."
        if adjust != "none"
        else "not adjusted."
    )
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    title = f"Differences between marginal means of {inference.fit.design.formula.response.text}"
    return titled(columns, title, means.note, adjusted, inference.note, index=index)


def _adjusted(
    estimate: Floats, stderr: Floats, df: Floats, adjust: str, level: float, ranges: dict[float, StudentizedRange]
) -> dict[str, Floats]:
    """One family's columns. Differences that cannot be estimated do not count towards its size."""
    columns = tidy_columns(estimate, stderr, df, level)
    known = (~np.isnan(columns["p_value"])).nonzero()[0]
    if adjust == "none" or len(known) < 2:
        return columns
    p_value, critical = columns["p_value"], t_critical(df, 1 - (1 - level) / len(known))
    if adjust == "tukey":
        size = (1 + math.sqrt(1 + 8 * len(known))) / 2
        if size not in ranges:
            ranges[size] = StudentizedRange(size)
        for part in np.array_split(known, 1 + len(known) // 4096):
            p_value[part] = ranges[size].tail(
                math.sqrt(2) * np.abs(columns["statistic"][part]).clip(max=1e100), df[part]
            )
        distinct, places = np.unique(df[known], return_inverse=True)
        critical[known] = np.array([ranges[size].critical(level, value) for value in distinct])[places] / math.sqrt(2)
    elif adjust == "bonferroni":
        p_value[known] = (p_value[known] * len(known)).clip(max=1)
    else:
        order = known[p_value[known].argsort()]
        p_value[order] = np.maximum.accumulate(p_value[order] * np.arange(len(known), 0, -1)).clip(max=1)
    return columns | {"lower": estimate - critical * stderr, "upper": estimate + critical * stderr}

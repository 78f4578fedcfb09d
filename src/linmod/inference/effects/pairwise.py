"""Differences between marginal means, adjusted for their number."""

import math
from functools import lru_cache

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.columns.labels import label_text
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice
from linmod.inference.distributions import StudentizedRange, t_critical
from linmod.inference.effects.means import Means, marginal_means
from linmod.inference.effects.settings import MAX_GRID, At, Names, setting_texts, settings_index
from linmod.inference.inference import Inference, tidy_columns
from linmod.linalg.rows import block_height

_ADJUSTMENTS = {
    "tukey": "adjusted by Tukey's method",
    "holm": "adjusted by Holm's method (intervals by Bonferroni's)",
    "bonferroni": "adjusted by Bonferroni's method",
    "none": "not adjusted",
}
_studentized_range = lru_cache(maxsize=16)(StudentizedRange)


def pairwise_table(inference: Inference, variables: Names, by: Names, at: At, adjust: str, level: float) -> Table:
    check_choice("adjust", adjust, _ADJUSTMENTS)
    means = marginal_means(inference, variables, by, at)
    pairs = _pairs(means)
    families = [_adjusted(_differences(inference, means, family), adjust, level) for family in pairs]
    columns = {name: np.concatenate([family[name] for family in families]) for name in families[0]}
    within = ", within each group" if means.by and adjust != "none" else ""
    note = f"p-values and {percent(level)} intervals are {_ADJUSTMENTS[adjust]}{within}."
    title = f"Differences between marginal means of {inference.fit.design.formula.response.text}"
    return titled(columns, title, means.note, note, inference.note, index=_index(means, np.hstack(pairs)))


def _pairs(means: Means) -> list[Ints]:
    """For each `by` group that has any, its pairs of means, in two rows. With nesting the groups differ in size."""
    name, count = means.compared[0], len(means.functions.estimate)
    if all(len(means.settings[compared]) == 1 for compared in means.compared):
        remedy = f"Fit it as a factor, C({name}), or give two or more values with at=."
        raise LinmodError(f"{name} is at one value. {remedy}")
    starts_group = np.arange(count) == 0
    for group in means.by:
        starts_group[1:] |= np.diff(means.positions[group]) != 0
    starts = starts_group.nonzero()[0]
    sizes = np.diff(starts, append=count)
    if sizes.max() < 2:
        raise LinmodError(f"No group has two levels of {name} to compare, because of nesting. Change by= or at=.")
    if (sizes * (sizes - 1) // 2).sum() > MAX_GRID:
        raise LinmodError(f"That is over {MAX_GRID:,} pairs. Choose the levels to compare with at=.")
    return [start + np.array(np.triu_indices(size, 1)) for start, size in zip(starts, sizes) if size > 1]


def _differences(inference: Inference, means: Means, pairs: Ints) -> Floats:
    """Three rows: estimates, standard errors and degrees of freedom."""
    blocks = np.array_split(pairs, 1 + pairs.shape[1] // block_height(inference.fit.qr.rank), axis=1)
    return np.hstack([np.broadcast_arrays(*inference.assess(means.functions.difference(*block))) for block in blocks])


def _index(means: Means, pairs: Ints) -> pd.Index:
    values = [setting_texts(means.settings[name][means.positions[name]]) for name in reversed(means.compared)]
    names = [" ".join(map(label_text, cell)) for cell in zip(*values)]
    index = pd.Index([f"{names[first]} - {names[second]}" for first, second in pairs.T], name="contrast")
    if not means.by:
        return index
    groups = settings_index(means.settings, {name: means.positions[name][pairs[0]] for name in means.by})
    return pd.MultiIndex.from_arrays([*map(groups.get_level_values, range(groups.nlevels)), index])


def _adjusted(differences: Floats, adjust: str, level: float) -> dict[str, Floats]:
    """One family's columns. Differences that cannot be estimated do not count towards its size."""
    estimate, stderr, df = differences
    columns = tidy_columns(estimate, stderr, df, level)
    known = (~np.isnan(columns["p_value"])).nonzero()[0]
    if adjust == "none" or len(known) < 2:
        return columns
    p_value, critical = columns["p_value"], t_critical(df, 1 - (1 - level) / len(known))
    if adjust == "tukey":
        distribution = _studentized_range((1 + math.sqrt(1 + 8 * len(known))) / 2)
        ranges = math.sqrt(2) * np.abs(columns["statistic"]).clip(max=1e100)
        for part in np.array_split(known, 1 + len(known) // 4096):
            p_value[part] = distribution.tail(ranges[part], df[part])
        distinct, places = np.unique(df[known], return_inverse=True)
        critical[known] = np.array([distribution.critical(level, value) for value in distinct])[places] / math.sqrt(2)
    elif adjust == "bonferroni":
        p_value[known] = (p_value[known] * len(known)).clip(max=1)
    else:
        order = known[p_value[known].argsort()]
        p_value[order] = np.maximum.accumulate(p_value[order] * np.arange(len(known), 0, -1)).clip(max=1)
    return columns | {"lower": estimate - critical * stderr, "upper": estimate + critical * stderr}

"""Differences between marginal means, adjusted for their number."""

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.labels import label_text
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice
from linmod.inference.effects.means import Means, marginal_means
from linmod.inference.effects.settings import MAX_GRID, At, Names, setting_texts, settings_index
from linmod.inference.inference import Inference
from linmod.inference.reference import ADJUSTMENTS, STUDENT_T
from linmod.inference.tidy import Estimates, join_estimates, tidy_columns
from linmod.linalg.rows import block_height


def pairwise_table(inference: Inference, variables: Names, by: Names, at: At, adjust: str, level: float) -> Table:
    """All differences between the means. Those of each `by` group are one family, and are adjusted together."""
    check_choice("adjust", adjust, ADJUSTMENTS)
    reference = ADJUSTMENTS[adjust]
    means = marginal_means(inference, variables, by, at)
    pairs = _pairs(means)
    families = [tidy_columns(_differences(inference, means, family), level, reference) for family in pairs]
    columns = {name: np.concatenate([family[name] for family in families]) for name in families[0]}
    within = ", within each group" if means.by and reference is not STUDENT_T else ""
    note = f"p-values and {percent(level)} intervals are {reference.description}{within}."
    title = f"Differences between marginal means of {inference.fit.design.formula.response.text}"
    return titled(columns, title, means.note, note, inference.note, index=_index(means, np.hstack(pairs)))


def _pairs(means: Means) -> list[Ints]:
    """For each `by` group that has any, its pairs of means, in two rows. With nesting the groups differ in size."""
    name = means.compared[0]
    count = len(means.functions.estimate)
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


def _differences(inference: Inference, means: Means, pairs: Ints) -> Estimates:
    """Each pair's first mean less its second. There can be millions, so their directions are made a block at a time."""
    blocks = np.array_split(pairs, 1 + pairs.shape[1] // block_height(inference.fit.qr.rank), axis=1)
    return join_estimates([inference.assess(means.functions.difference(first, second)) for first, second in blocks])


def _index(means: Means, pairs: Ints) -> pd.Index:
    """Labels such as "north - south", under the levels of any `by` groups."""
    values = [setting_texts(means.settings[name][means.positions[name]]) for name in reversed(means.compared)]
    names = [" ".join(map(label_text, cell)) for cell in zip(*values)]
    index = pd.Index([f"{names[first]} - {names[second]}" for first, second in pairs.T], name="contrast")
    if not means.by:
        return index
    groups = settings_index(means.settings, {name: means.positions[name][pairs[0]] for name in means.by})
    return pd.MultiIndex.from_arrays([*map(groups.get_level_values, range(groups.nlevels)), index])

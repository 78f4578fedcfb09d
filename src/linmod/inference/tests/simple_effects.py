"""Simple effects: the other terms tested within each level of some factors, as emmeans' joint_tests does."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg

from linmod.arrays import Floats, Ints
from linmod.design.design import Design
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.blanks import depends_on, why_not_estimable
from linmod.inference.effects.means import Means, check_no_lagged_response, means_on_grid
from linmod.inference.effects.profiles import profile
from linmod.inference.effects.reference_grid import ReferenceGrid, reference_grid
from linmod.inference.effects.settings import Names, Settings, read_specification, settings_index, term_variables
from linmod.inference.inference import Inference, Wald
from linmod.inference.linear import CANCELLED, Linear
from linmod.linalg.triangle import norms

_STEP = 0.01
"""A number is moved this share of the way from its mean to the nearer end of its range, each way.

That tests its slope at the mean whatever its units, and stays where any function of it is defined.
"""
_ESTIMABLE = 1e-7
"""A contrast is estimable if what it needs of the aliased columns is below this share of its size."""
_ROUNDING = 100 * CANCELLED
"""A singular value below this share of the means' own size is rounding error. It gathers that of many means."""


class _Line(NamedTuple):
    """One term's test within one group."""

    group: tuple[int, ...]
    """The position of each `by` variable among its settings."""
    term: str
    test: Wald
    shortfall: str
    """Why part of the hypothesis cannot be tested, if so."""


def simple_effects(inference: Inference, by: Names, kind: object, eta_squared: bool, sphericity: bool) -> Table:
    if kind not in (1, 3, "I", "III"):
        raise LinmodError("Simple effects test marginal means, as type 3 does. With by=, leave out type.")
    if eta_squared:
        raise LinmodError("Simple effects have no sums of squares to share out. With by=, leave out eta_squared.")
    if sphericity:
        raise LinmodError("Simple effects have no correction for sphericity. Fit each level on its own, with subset=.")
    fit, design = inference.fit, inference.fit.design
    check_no_lagged_response(design)
    groups = read_specification(design, None, by).by
    if not groups:
        raise LinmodError("by= names no variable. Name a factor, or leave it out.")
    grid, numbers = _grid(fit, groups)
    groups = grid.with_parents(groups)
    lines: list[_Line] = []
    untested = []
    for effect in _effects(design, grid, groups):
        means = means_on_grid(fit, grid, effect, groups)
        own = [line for group in means.groups() if (line := _test(inference, grid, means, group, effect))]
        lines += own
        if not own and len(effect) == 1:
            untested += effect
    if not lines:
        raise LinmodError(f"No other term varies within the levels of {', '.join(groups)}. Use anova() without by=.")
    lines.sort(key=lambda line: line.group)

    notes = ["Each F tests contrasts of the marginal means within a level, with the whole model's covariance."]
    if numbers:
        notes.append(f"Numbers ({', '.join(numbers)}) are at their means, and their own rows test the slope there.")
    if untested:
        notes.append(f"There is no row for {', '.join(untested)}, with which the means do not change within a level.")
    notes += [grid.note, inference.note]
    for shortfall in dict.fromkeys(line.shortfall for line in lines if line.shortfall):
        notes.append(f"A row is blank or has fewer df where its contrasts are not estimable: {shortfall}.")
    if any(line.test.df and math.isnan(line.test.statistic) for line in lines):
        notes.append(inference.undefined_reason)
    places = np.array([line.group for line in lines]).T
    levels = settings_index(grid.settings, dict(zip(groups, places)))
    terms = pd.Index([line.term for line in lines], name="term")
    index = pd.MultiIndex.from_arrays([*map(levels.get_level_values, range(levels.nlevels)), terms])
    names = ("df", "df_resid", "statistic", "p_value")
    columns = {name: np.array([getattr(line.test, name) for line in lines]) for name in names}
    title = f"Simple effects on {design.formula.response.text}, by {', '.join(groups)}"
    return titled(columns, title, *notes, index=index, headings=F_HEADING)


class _Grid(NamedTuple):
    """The reference grid, and the numbers that it sets on either side of their means."""

    grid: ReferenceGrid
    numbers: list[str]


def _grid(fit: Fit, groups: list[str]) -> _Grid:
    profiles = profile(fit, fit.design.predictors)
    observed = {name: found.grid for name, found in profiles.items()}
    in_terms = {name for names in term_variables(fit.design) for name in names}
    around_means: Settings = {}
    for name, found in profiles.items():
        if found.moments is None or found.is_binary:
            continue
        if name in groups:
            raise LinmodError(
                f"{name} is a number, so it has no levels to test within. Fit it as C({name}), or compare at chosen "
                f"values with pairwise(…, by={name!r}, at=…)."
            )
        if name in in_terms:
            mean = found.moments.mean
            step = _STEP * min(mean - found.moments.lowest, found.moments.highest - mean)
            around_means[name] = found.column_type.from_floats(np.array([mean - step, mean + step]))
    return _Grid(reference_grid(fit, observed, around_means), list(around_means))


def _parents(grid: ReferenceGrid, names: list[str] | tuple[str, ...]) -> set[str]:
    return {parent for name in names if name in grid.nested for parent in grid.nested[name].parents}


def _effects(design: Design, grid: ReferenceGrid, groups: list[str]) -> list[list[str]]:
    """The sets of other variables that occur together in a term, smallest first. A nested one brings its parents."""
    others = [name for name in design.predictors if name not in groups]
    effects = set()
    for names in term_variables(design):
        own = [name for name in names if name in others]
        for size in range(1, len(own) + 1):
            for chosen in itertools.combinations(own, size):
                complete = _parents(grid, chosen).union(chosen)
                effects.add(tuple(place for place, name in enumerate(others) if name in complete))
    return [[others[place] for place in effect] for effect in sorted(effects, key=lambda own: (len(own), own))]


def _test(inference: Inference, grid: ReferenceGrid, means: Means, group: Ints, effect: list[str]) -> _Line | None:
    """The test of all that can be estimated of the effect in one group; None if the model gives it no such effect."""
    qr = inference.fit.qr
    cells = means.functions.take(group)
    is_known = ~np.isnan(cells.estimate)
    contrasts = _interaction_contrasts(grid, means, group[is_known], effect)
    known = cells.take(np.flatnonzero(is_known))
    rounding = _ROUNDING * float(np.linalg.norm(known.directions))
    functions = Linear(*(contrasts @ field for field in known))
    estimable = _estimable_part(inference.fit, functions, rounding)
    basis = np.zeros((qr.rank, 0))
    if len(estimable):
        vectors, lengths, _ = scipy.linalg.svd(estimable.T, full_matrices=False)
        basis = vectors[:, lengths > rounding]
    shortfall = ""
    if not is_known.all():
        shortfall = why_not_estimable(inference.fit, cells)
    elif len(estimable) < len(contrasts):
        shortfall = why_not_estimable(inference.fit, functions)
    if not basis.shape[1] and not shortfall:
        return None
    test = inference.wald(basis) if basis.shape[1] else Wald(0, math.nan, math.nan, math.nan, math.nan)
    return _Line(tuple(int(means.positions[name][group[0]]) for name in means.by), ":".join(effect), test, shortfall)


def _interaction_contrasts(grid: ReferenceGrid, means: Means, cells: Ints, effect: list[str]) -> Floats:
    """Orthonormal rows of weights on the cells, which sum to zero over each variable, but not over a parent."""
    if not len(cells):
        return np.zeros((0, 0))
    margins = []
    for summed in effect:
        if summed in _parents(grid, effect):
            continue
        levels = [np.zeros(len(cells), np.intp)] + [means.positions[name][cells] for name in effect if name != summed]
        margin = np.unique(np.array(levels), axis=1, return_inverse=True)[1].ravel()
        margins.append(np.eye(margin.max() + 1)[:, margin])
    return scipy.linalg.null_space(np.vstack(margins), rcond=_ESTIMABLE).T


def _estimable_part(fit: Fit, functions: Linear, rounding: float) -> Floats:
    """The directions of those combinations of the functions that need nothing from the aliased columns."""
    qr = fit.qr
    if not functions.aliased_values.size:
        return functions.directions
    gaps = functions.aliased_values - functions.directions @ qr.coordinates[:, qr.aliased]
    # Each column's gaps are measured against its own size, so that its units do not matter.
    length = float(np.linalg.norm(functions.directions))
    sizes = (_ESTIMABLE * length + rounding) * qr.column_norms[qr.aliased]
    sizes += _ESTIMABLE * norms(functions.aliased_values)
    is_needed = np.array([depends_on(qr, functions, only) for only in np.eye(len(qr.aliased), dtype=bool)])
    is_needed &= sizes > 0
    if not is_needed.any():
        return functions.directions
    combinations, values, _ = scipy.linalg.svd(gaps[:, is_needed] / sizes[is_needed])
    return combinations[:, np.count_nonzero(values > 1) :].T @ functions.directions

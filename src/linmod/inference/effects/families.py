"""Families of comparisons among marginal means, adjusted for their number and put in one table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from linmod.arguments import Adjust, Alternative
from linmod.arrays import Floats, Ints
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.errors import LinmodError, check_choice
from linmod.inference.blanks import blank_notes
from linmod.inference.covariances.sandwich import unit_rows
from linmod.inference.distributions import check_level
from linmod.inference.effects.means import Means
from linmod.inference.effects.settings import settings_index
from linmod.inference.inference import Inference
from linmod.inference.largest_t import LargestT
from linmod.inference.linear import Linear
from linmod.inference.reference import ADJUSTMENTS, ONE_SIDED_ADJUSTMENTS, STUDENT_T, Reference, dunnett, scheffe
from linmod.inference.tidy import Estimates, df_column, tidy_columns
from linmod.linalg.triangle import norms

_MOST_FOR_DUNNETT = 1000
"""The work grows with the square of the number of comparisons, and beyond this takes minutes."""
_ROUNDING = 1e-9
"""A singular value or an eigenvalue this near zero, in a matrix made of unit vectors, is rounding error."""
_FOURTH_DECIMAL = 5e-5
"""An error above this could change the fourth decimal of a p-value, and so gets a note."""


class Family(NamedTuple):
    """The comparisons within one `by` group, which are adjusted together."""

    labels: list[str]
    estimates: Estimates
    functions_at: Callable[[Ints], Linear]
    """Gives the comparisons at some positions. There can be too many to hold them all."""
    first_mean: int
    """The position of a mean of the group, from which its levels of the `by` variables are read."""
    spanning: Callable[[Ints], Ints] | None = None
    """Picks from some positions a few whose comparisons span those of all."""


class Procedure(NamedTuple):
    """How a family's tests and intervals are made."""

    adjust: str
    alternative: str
    level: float

    @property
    def sides(self) -> int:
        return 2 if self.alternative == "two-sided" else 1

    def check(self, are_all_pairs: bool) -> None:
        check_choice("adjust", self.adjust, get_args(Adjust))
        check_choice("alternative", self.alternative, get_args(Alternative))
        check_level(self.level)
        if self.sides == 1 and self.adjust in ("tukey", "scheffe"):
            raise LinmodError(f"adjust={self.adjust!r} has no one-sided form. Use 'dunnett', 'sidak' or 'holm'.")
        if self.adjust == "tukey" and not are_all_pairs:
            raise LinmodError("adjust='tukey' is for all pairs of means. Use 'dunnett', 'sidak' or 'scheffe' here.")


class _Adjustment(NamedTuple):
    """A family's reference distribution, and how far its probabilities may be out because of sampling."""

    reference: Reference
    error: float = 0.0


def comparison_table(
    inference: Inference,
    means: Means,
    families: Sequence[Family],
    procedure: Procedure,
    title: str,
    notes: Sequence[str],
) -> EstimateTable:
    adjustments = [_adjustment(inference, family, procedure) for family in families]
    parts = [
        tidy_columns(family.estimates, procedure.level, adjustment.reference, procedure.alternative)
        | {"df": df_column(family.estimates)}
        for family, adjustment in zip(families, adjustments)
    ]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    notes = [means.note, *notes, *_method_notes(adjustments, procedure, bool(means.by)), inference.note]
    for family in families:
        notes += blank_notes(inference, family.estimates, family.functions_at)
    label = f"Estimate, with {percent(procedure.level)} interval"
    if procedure.adjust != "none":
        label = f"Estimate, with {percent(procedure.level)} simultaneous interval"
    axes = EstimateAxes(len(means.by), label, are_differences=True)
    return estimate_table(columns, title, notes, _index(means, families), axes)


def _method_notes(adjustments: Sequence[_Adjustment], procedure: Procedure, has_groups: bool) -> list[str]:
    # A family of one needs no adjustment, so the table is described by a family that had one, if any did.
    description, within = STUDENT_T.description, ""
    if adjusted := [own.reference for own in adjustments if own.reference.description != STUDENT_T.description]:
        description = adjusted[0].description
        if has_groups:
            within = ", within each group"
    notes = [f"p-values and {percent(procedure.level)} intervals are {description}{within}."]
    if procedure.sides == 1:
        notes.append(f"They are one-sided: the alternative is that a difference is {procedure.alternative} than zero.")
    if (error := max(adjustment.error for adjustment in adjustments)) > _FOURTH_DECIMAL:
        notes.append(f"The p-values come from numerical integration, and may be out by {error:.1g}.")
    return notes


def _adjustment(inference: Inference, family: Family, procedure: Procedure) -> _Adjustment:
    plain = ADJUSTMENTS if procedure.sides == 2 else ONE_SIDED_ADJUSTMENTS
    if procedure.adjust in plain:
        return _Adjustment(plain[procedure.adjust])
    estimate, stderr, df = family.estimates
    with np.errstate(all="ignore"):
        tested = np.flatnonzero(~np.isnan(estimate / stderr) & (df > 0))
    if len(tested) < 2:
        return _Adjustment(plain["none"])
    if procedure.adjust == "scheffe":
        directions = _unit_directions(family, tested if family.spanning is None else family.spanning(tested))
        return _Adjustment(scheffe(max(1, int(np.linalg.matrix_rank(directions, _ROUNDING)))))
    if len(tested) > _MOST_FOR_DUNNETT:
        raise LinmodError(f"Dunnett's method takes up to {_MOST_FOR_DUNNETT:,} comparisons. Use adjust='holm'.")
    largest = LargestT(_correlation(inference, _unit_directions(family, tested)), procedure.sides)
    return _Adjustment(dunnett(largest), largest.error)


def _unit_directions(family: Family, positions: Ints) -> Floats:
    directions = family.functions_at(positions).directions
    return unit_rows(directions, norms(directions, 1))


def _correlation(inference: Inference, directions: Floats) -> Floats:
    """That of the estimates, under the model's covariance."""
    meat = inference.covariance.meat
    covariance = directions @ directions.T if meat is None else directions @ meat @ directions.T
    if covariance.diagonal().min() > 0:
        deviations = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(deviations, deviations)
        if np.linalg.eigvalsh(correlation)[0] > -_ROUNDING:
            return (correlation + correlation.T) / 2
    raise LinmodError(
        "Dunnett's method needs the correlations of these comparisons, but their covariance matrix has a variance "
        "that is not positive, as two-way clustering can give. Use adjust='holm'."
    )


def _index(means: Means, families: Sequence[Family]) -> pd.Index:
    """Labels such as "north - south", under the levels of any `by` groups."""
    index = pd.Index([label for family in families for label in family.labels], name="contrast")
    if not means.by:
        return index
    first_means = np.repeat([family.first_mean for family in families], [len(family.labels) for family in families])
    groups = settings_index(means.settings, {name: means.positions[name][first_means] for name in means.by})
    return pd.MultiIndex.from_arrays([*map(groups.get_level_values, range(groups.nlevels)), index])

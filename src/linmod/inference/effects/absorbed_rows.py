"""What absorbed effects add to a prediction."""

from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.design.variables import Observed
from linmod.errors import counted, warn
from linmod.fit.result import Fit
from linmod.linalg.rows import Rows
from linmod.sample.absorbed_levels import find_by_label

_SLACK = 1e4
"""One row's share of the error in an aliased column may be this many times the average row's."""


class ProjectedRows(NamedTuple):
    """New rows with the fitted effects taken out, as the fitted rows had them."""

    rows: Rows
    codes: list[Ints]
    is_seen: Bools
    """Whether the fit had all of a row's levels."""
    is_estimable: Bools
    """Whether it also determines the sum of their effects."""


def project_new(fit: Fit, rows: Rows, observed: Observed) -> ProjectedRows:
    """The response counts as zero, so what is left of it is minus the response's own effects."""
    absorbed, projection = fit.sample.absorbed, fit.sample.projection
    assert absorbed is not None and projection is not None
    codes = list(map(find_by_label, absorbed.levels, absorbed.finders, observed.side_labels))
    is_seen = np.logical_and.reduce([own >= 0 for own in codes])
    codes = [own.clip(0) for own in codes]
    projected = projection.apply(rows.with_response(np.zeros(len(rows))), codes)
    return ProjectedRows(projected, codes, is_seen, is_seen & absorbed.is_estimable(codes))


def alias_slack(fit: Fit) -> float | Floats:
    """How far a projected row may miss the aliased columns' relations only because the effects are rounded."""
    absorbed = fit.sample.absorbed
    return 0.0 if absorbed is None else _SLACK * fit.qr.alias_rounding / np.sqrt(absorbed.spread.total_weight)


def warn_of_levels(fit: Fit, rows: Rows, observed: Observed) -> int:
    """Say why some rows' levels give no prediction, and return how many those rows are."""
    projected = project_new(fit, rows, observed)
    terms = " or ".join(term.label for term in fit.design.formula.absorbed)
    if unseen := int(np.count_nonzero(~projected.is_seen)):
        lacking = (
            "that the fit did not have, or left out as a singleton" if fit.dropped.singletons else "new to the fit"
        )
        warn(f"Predictions are NaN for {counted(unseen, 'row')} with a level of {terms} {lacking}.")
    if unconnected := int(np.count_nonzero(projected.is_seen & ~projected.is_estimable)):
        warn(
            f"Predictions are NaN for {counted(unconnected, 'row')} whose absorbed levels the fitted rows do not "
            "connect, so that the sum of their effects is unknown."
        )
    return unseen + unconnected

"""Measures of collinearity. Both come from the triangle alone."""

import math

import numpy as np
from scipy.linalg import svdvals

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.inference.inference import Fitted, inference_of
from linmod.linalg.triangle import householder, norms


def vif(model: Fitted) -> Table:
    """Variance inflation by term: Fox and Monette's `gvif`, which for one column is the usual VIF.

    `adjusted` is gvif^(1/2df), the factor by which collinearity widens the term's intervals.
    """
    fit = inference_of(model).fit
    solution, start = fit.solution, int(fit.qr.roles.has_intercept)
    rows = []
    for columns in fit.design.coding.term_columns:
        own = np.isin(solution.qr.kept, columns).nonzero()[0]
        log_gvif = math.inf
        if len(own) == len(columns):
            log_gvif = _log_volume(solution.qr.coordinates[start:, solution.qr.kept[own]]) + _log_volume(
                solution.qr.inverse[own].T
            )
        rows.append(
            (
                np.exp(min(log_gvif, 709.0)) if log_gvif < math.inf else math.inf,
                len(columns),
                math.exp(log_gvif / (2 * len(columns))),
            )
        )
    gvif, df, adjusted = np.array(rows).reshape(-1, 3).T
    notes = [
        "" if start else "Uncentred, since the model has no intercept.",
        "inf marks a term with an aliased column." * bool(solution.qr.aliased.size),
    ]
    columns_by_name = {"gvif": gvif, "df": df.astype(int), "adjusted": adjusted}
    return titled(columns_by_name, "Variance inflation factors", *notes, index=list(fit.design.formula.term_labels))


def _log_volume(columns: Floats) -> float:
    """The logarithm of det(AᵀA)."""
    return 2 * float(np.log(np.abs(householder(np.array(columns, order="F")).diagonal())).sum())


def condition_number(model: Fitted) -> float:
    """Belsley's condition number: of the weighted design with each column scaled to unit length. Aliasing gives inf."""
    solution = inference_of(model).fit.solution
    if solution.qr.aliased.size:
        return math.inf
    factor = solution.qr.triangle.unshifted()[: solution.qr.roles.design_width, : solution.qr.roles.design_width]
    values = svdvals(factor / norms(factor))
    return float(values[0] / values[-1])

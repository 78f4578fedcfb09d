"""Measures of collinearity. Both come from the triangle alone."""

import math

import numpy as np
from scipy.linalg import svdvals

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError
from linmod.display.table import Table, titled
from linmod.inference.inference import FittedModel, inference_of
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.triangle import householder, norms

_LARGEST_EXPONENT = 709.0
"""exp overflows just above this. Capping there keeps inf for terms that really are aliased."""
WITHIN_NOTE = "Collinearity is measured among the columns once the absorbed effects are taken out of them."


def vif(model: FittedModel) -> Table:
    """Variance inflation factors, with a row for each term.

    gvif: Fox and Monette's generalised VIF, the usual VIF for a term of one column; inf if a column is aliased.
    df: the term's number of columns.
    adjusted: gvif^(1/2df), the factor by which collinearity widens the term's intervals.

    With absorbed effects these are of the within design, so they leave out a term's collinearity with the effects.
    """
    fit = inference_of(model).fit
    terms = fit.design.coding.term_columns
    logs = [_log_gvif(fit.qr, columns) for columns in terms]
    table = {
        "gvif": np.array([np.exp(min(log, _LARGEST_EXPONENT)) if log < math.inf else math.inf for log in logs]),
        "df": np.array([len(columns) for columns in terms], int),
        "adjusted": np.array([math.exp(log / (2 * len(columns))) for log, columns in zip(logs, terms)]),
    }
    notes = []
    if fit.sample.absorbed is not None:
        notes.append(WITHIN_NOTE)
    elif not fit.qr.roles.has_intercept:
        notes.append("Uncentred, since the model has no intercept.")
    if fit.qr.aliased.size:
        notes.append("inf marks a term with an aliased column.")
    return titled(table, "Variance inflation factors", *notes, index=list(fit.design.formula.term_labels))


def _log_gvif(qr: Factorisation, columns: range) -> float:
    """The logarithm of det(the term's block of XᵀX) · det(its block of (XᵀX)⁻¹), with X centred on any intercept."""
    positions = np.isin(qr.kept, columns).nonzero()[0]
    if len(positions) < len(columns):
        return math.inf
    # A column's first coordinate is along the intercept, so leaving that out centres the column.
    centred = qr.coordinates[int(qr.roles.has_intercept) :, qr.kept[positions]]
    return _log_gram_determinant(centred) + _log_gram_determinant(qr.inverse[positions].T)


def _log_gram_determinant(columns: Floats) -> float:
    """The logarithm of det(AᵀA)."""
    return 2 * float(np.log(np.abs(householder(np.array(columns, order="F")).diagonal())).sum())


def condition_number(model: FittedModel) -> float:
    """Belsley's condition number: of the weighted design with each column scaled to unit length. Aliasing gives inf.

    With absorbed effects it is that of the within design: the columns once the effects are taken out of them.
    """
    qr = inference_of(model).fit.qr
    if not qr.roles.design_width:
        raise NotApplicableError("The model has no columns, and so no condition number. Add a term.")
    if qr.aliased.size:
        return math.inf
    width = qr.roles.design_width
    factor = qr.triangle.unshifted()[:width, :width]
    singular_values = svdvals(factor / norms(factor))
    return float(singular_values[0] / singular_values[-1])

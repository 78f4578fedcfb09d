"""Measures of collinearity. Both come from the triangle alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import svdvals

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError
from linmod.display.table import Table, titled
from linmod.fit.nesting import Nesting, factor_terms
from linmod.fit.result import Fit
from linmod.inference.inference import FittedModel, inference_of
from linmod.inference.tests.submodels import dependent_columns
from linmod.inference.tests.sum_to_zero import sum_to_zero
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.subspace import orthonormal, submodel
from linmod.linalg.triangle import householder, norms

_LARGEST_EXPONENT = 709.0
"""exp overflows just above this. Capping there keeps inf for terms that really are aliased."""
WITHIN_NOTE = "Collinearity is measured among the columns once the absorbed effects are taken out of them."


class _Columns(NamedTuple):
    """A model's columns in some coding, and which of them each term has."""

    qr: Factorisation
    terms: Sequence[Sequence[int]]
    starts_with_constant: bool


def _as_coded(fit: Fit) -> _Columns:
    return _Columns(fit.qr, fit.design.coding.term_columns, fit.qr.roles.has_intercept)


def _summing_to_zero(fit: Fit) -> _Columns:
    """The coding of type 3 tests, in which the space that a term spans depends on no baseline and no contrasts."""
    weights, terms = sum_to_zero(fit.design, Nesting(factor_terms(fit.design), fit.occupied))
    # The one column that belongs to no term is the overall mean, and it comes first.
    return _Columns(submodel(fit.qr, weights).qr, terms, weights.shape[1] > sum(map(len, terms)))


def _coding_matters(fit: Fit) -> bool:
    """Once centred, a factor's own term spans one space under any contrasts. Its interactions do not."""
    design = fit.design
    if not design.factors:
        return False
    interacts = any(len(term) > 1 and any(design.is_factor[v] for v in term) for term in design.formula.terms)
    return interacts or not design.formula.has_baseline or fit.qr.aliased.size > 0


def vif(model: FittedModel) -> Table:
    """Variance inflation factors, with a row for each term.

    gvif: Fox and Monette's generalised VIF, the usual VIF for a term of one column; inf if it is part of an aliasing.
    df: the term's number of columns.
    adjusted: gvif^(1/2df), the factor by which collinearity widens the term's intervals.

    Factors are coded to sum to zero first, so no baseline or contrast matters, and a balanced factorial has all ones.
    With absorbed effects these are of the within design, so they leave out a term's collinearity with the effects.
    """
    fit = inference_of(model).fit
    is_recoded = _coding_matters(fit)
    coded = _summing_to_zero(fit) if is_recoded else _as_coded(fit)
    qr, terms = coded.qr, coded.terms
    dependent = dependent_columns(qr)
    logs = np.array([_log_gvif(coded, own) if own and dependent.isdisjoint(own) else math.inf for own in terms])
    df = np.array([len(columns) for columns in terms], int)
    table = {
        "gvif": np.where(logs < math.inf, np.exp(logs.clip(max=_LARGEST_EXPONENT)), math.inf),
        "df": df,
        "adjusted": np.exp(logs / (2 * df.clip(min=1))),
    }
    notes = []
    if is_recoded:
        notes.append("Factors are coded to sum to zero, so no baseline matters.")
    if fit.sample.absorbed is not None:
        notes.append(WITHIN_NOTE)
    elif not coded.starts_with_constant:
        notes.append("Uncentred, since the model has no intercept.")
    if math.inf in logs:
        notes.append("inf marks each term that takes part in an exact dependence, which leaves a column aliased.")
    return titled(table, "Variance inflation factors", *notes, index=list(fit.design.formula.term_labels))


def _log_gvif(coded: _Columns, columns: Sequence[int]) -> float:
    """The logarithm of det(the term's block of XᵀX) · det(its block of (XᵀX)⁻¹), with X centred on any intercept."""
    qr = coded.qr
    positions = qr.kept.searchsorted(columns)
    # A column's first coordinate is along the intercept, so leaving that out centres the column.
    centred = qr.coordinates[int(coded.starts_with_constant) :, qr.kept[positions]]
    return _log_gram_determinant(centred) + _log_gram_determinant(qr.inverse[positions].T)


def _log_gram_determinant(columns: Floats) -> float:
    """The logarithm of det(AᵀA)."""
    return 2 * float(np.log(np.abs(householder(np.array(columns, order="F")).diagonal())).sum())


def condition_number(model: FittedModel, *, as_coded: bool = True) -> float:
    """Belsley's condition number: of the weighted design with each column scaled to unit length. Aliasing gives inf.

    as_coded: with False, a term with factors is given orthonormal sum-to-zero columns first. The result then does not
        count the collinearity that dummy coding itself makes, and is 1 for a balanced factorial.

    With absorbed effects it is that of the within design: the columns once the effects are taken out of them.
    """
    fit = inference_of(model).fit
    if not fit.qr.roles.design_width:
        raise NotApplicableError("The model has no columns, and so no condition number. Add a term.")
    is_recoded = bool(fit.design.factors) and not as_coded
    qr, terms, _ = _summing_to_zero(fit) if is_recoded else _as_coded(fit)
    if qr.aliased.size or not qr.rank:
        return math.inf
    width = qr.roles.design_width
    factor = qr.triangle.unshifted()[:width, :width]
    factor /= norms(factor)
    if is_recoded:
        for columns, factors in zip(terms, factor_terms(fit.design)):
            if factors:
                factor[:, columns] = orthonormal(factor[:, columns])
    singular_values = svdvals(factor)
    return float(singular_values[0] / singular_values[-1])

"""Why a row of a table of estimates is blank."""

from collections.abc import Callable

import numpy as np

from linmod.arrays import Bools, Ints
from linmod.errors import counted
from linmod.fit.aliasing import Aliasing
from linmod.fit.result import Fit
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear
from linmod.inference.tidy import Estimates
from linmod.linalg.factorisation import Factorisation

_MOST_EXAMINED = 500
"""A table can have millions of blank rows. This many, evenly spread, are enough to name the causes."""


def blank_notes(
    inference: Inference, estimates: Estimates, functions_at: Callable[[Ints], Linear], original: Fit | None = None
) -> list[str]:
    """A sentence for each reason why some of these estimates lack a value, a standard error or a test.

    functions_at: gives the linear functions of the rows at some positions.
    original: the fit as the user made it, if `inference` has turned its absorbed effects into an intercept.
    """
    notes = []
    is_unknown = np.isnan(estimates.estimate)
    if is_unknown.any():
        blank = np.flatnonzero(is_unknown)
        functions = functions_at(blank[:: 1 + len(blank) // _MOST_EXAMINED])
        notes.append(f"A blank row is not estimable: {why_not_estimable(inference.fit, functions, original)}.")
    if (np.isnan(estimates.stderr) & ~is_unknown).any():
        notes.append(why_no_stderr(inference))
    if ((estimates.stderr == 0) & (estimates.estimate == 0)).any():
        notes.append("A zero with no test is fixed by the form of the model, which has no term that lets it vary.")
    return notes


def why_not_estimable(fit: Fit, functions: Linear, original: Fit | None = None) -> str:
    """The causes, as a clause. They are found from the aliased terms on which the functions depend."""
    causes = []
    is_empty = np.isnan(functions.directions).any(axis=1) | np.isnan(functions.estimate)
    if is_empty.any():
        causes.append("it needs an empty cell of the factors that another is nested in")
    known = functions.take(np.flatnonzero(~is_empty))
    qr = fit.qr
    needed_terms = []
    for term, columns in enumerate(fit.design.coding.term_columns):
        is_own = np.isin(qr.aliased, columns)
        if is_own.any() and depends_on(qr, known, is_own):
            needed_terms.append(term)
    if needed_terms:
        as_fitted = original or fit
        aliasing = Aliasing(as_fitted.design, as_fitted.qr)
        causes += [_why_aliased(as_fitted, aliasing, term) for term in needed_terms]
    return "; ".join(causes) or "it depends on aliased columns, which alias() lists"


def depends_on(qr: Factorisation, functions: Linear, is_chosen: Bools) -> bool:
    """Whether some of the functions cannot be estimated because of the chosen ones among the aliased columns."""
    # Infinite slack excuses the other aliased columns, so that only the chosen ones can fail the check.
    slack = np.where(is_chosen, 0, np.inf)
    return not qr.is_estimable(functions.directions, functions.aliased_values, slack).all()


def _why_aliased(fit: Fit, aliasing: Aliasing, term: int) -> str:
    design, qr, absorbed = fit.design, fit.qr, fit.sample.absorbed
    labels, variables = design.formula.term_labels, design.formula.terms[term]
    if others := aliasing.explaining_part(term):
        return f"{labels[term]} is confounded with {', '.join(labels[other] for other in others)} (drop one of them)"
    factor_count = sum(design.is_factor[variable] for variable in variables)
    is_of_cells = len(variables) > 1 and factor_count == len(variables)
    if absorbed is not None:
        own = qr.aliased[np.isin(qr.aliased, design.coding.term_columns[term])]
        # A column that was zero before the effects were taken out is that of an empty cell.
        if absorbed.spread.lengths[own].all():
            alternative = ", or has an empty cell" if is_of_cells else ""
            return f"{labels[term]} is explained by the absorbed effects{alternative}"
    if is_of_cells:
        return f"{labels[term]} has an empty cell"
    if factor_count and len(variables) > 1:
        return f"{labels[term]} has a cell that is empty, or whose numbers do not vary"
    return f"{labels[term]} does not vary enough to have an effect of its own"


def why_no_stderr(inference: Inference) -> str:
    """The sentence for any table in which an estimate has no standard error."""
    fit, covariance = inference.fit, inference.covariance
    if not fit.is_testable:
        return fit.untestable_reason
    if fit.strata is not None:
        return "A standard error is blank where the estimate draws on a stratum with no residuals to estimate it from."
    if covariance.leverage_one is not None:
        if covariance.choice.kind == "CR3":
            return "A standard error is blank where a single cluster decides the estimate, which is lost without it."
        rows = counted(len(covariance.leverage_one), "row")
        return f"Leverage is 1 in {rows}, so the standard errors that it affects are blank."
    if covariance.cluster_counts:
        return "A blank standard error has too few clusters behind it: the residuals say nothing of its variance."
    return "A blank standard error has too few rows behind it: the residuals say nothing of its variance."

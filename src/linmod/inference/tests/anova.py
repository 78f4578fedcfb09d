"""Analysis of variance within one model. Each row tests a subspace of the triangle."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice
from linmod.fit.nesting import Nesting, factor_terms
from linmod.inference.inference import Inference, Wald
from linmod.inference.result import TestResult
from linmod.inference.tests.submodels import Submodels
from linmod.inference.tests.sum_to_zero import sum_to_zero
from linmod.linalg.solution import solve
from linmod.linalg.subspace import Submodel, lost_without, outside, submodel

_TITLES = {
    1: "type 1: each term after those above it",
    2: "type 2: each term after all that do not contain it",
    3: "type 3: sum-to-zero hypotheses, each term after all others",
    "overall": "the whole regression",
}


class _TermTests(NamedTuple):
    rows: list[Wald]
    """One for each term."""
    notes: tuple[str, ...] = ()


def overall_wald(inference: Inference) -> Wald:
    fit, solution = inference.fit, inference.fit.solution
    basis: Floats = np.eye(solution.qr.rank)
    if solution.qr.roles.has_intercept:
        basis = basis[:, 1:]
    elif solution.qr.spans_constant:
        basis = outside(basis, solution.qr.coordinates[:, [solution.qr.roles.design_width]])
    return inference.wald(basis)._replace(sum_sq=fit.ss_model)


def overall_test(inference: Inference) -> TestResult:
    is_centred = inference.fit.qr.spans_constant
    null = "the model explains no more than a constant" if is_centred else "all coefficients are zero (uncentred)"
    return inference.f_test("Overall F test", null, overall_wald(inference))


def anova_table(inference: Inference, kind: int | str, eta_squared: bool) -> Table:
    kind = {"I": 1, "II": 2, "III": 3}.get(kind, kind) if isinstance(kind, str) else kind
    if hasattr(kind, "_inference"):
        raise LinmodError("To test one model against another, write linmod.anova(small, large).")
    check_choice("type", kind, _TITLES)
    fit, formula = inference.fit, inference.fit.design.formula
    notes = [inference.note and f"statistic is a Wald F. {inference.note}"]
    if kind == "overall":
        rows, labels = [overall_wald(inference)], ["Regression", "Residual", "Total"]
    else:
        tests = {1: _sequential, 2: _marginal, 3: _sum_to_zero}[int(kind)](inference)
        notes += tests.notes
        # As in R, a term that earlier ones make wholly redundant has no row of its own in the sequential table.
        shown = [(label, row) for label, row in zip(formula.term_labels, tests.rows) if row.df or kind != 1]
        rows, labels = [row for _, row in shown], [*(label for label, _ in shown), "Residuals"]
    values = [row[:4] for row in rows] + [(fit.df_resid, fit.ss_resid, math.nan, math.nan)]
    if kind == "overall":
        values.append((fit.df_model + fit.df_resid, fit.ss_model + fit.ss_resid, math.nan, math.nan))
    df, sum_sq, statistic, p_value = np.array(values).T
    with np.errstate(all="ignore"):
        columns = {
            "df": df.astype(int),
            "sum_sq": sum_sq,
            "mean_sq": sum_sq / df,
            "statistic": statistic,
            "p_value": p_value,
        }
        columns["mean_sq"][len(rows) + 1 :] = math.nan
        if eta_squared:
            columns["partial_eta_sq"] = np.where(
                np.arange(len(df)) < len(rows), sum_sq / (sum_sq + fit.ss_resid), np.nan
            )
    return titled(columns, f"Analysis of variance of {formula.response.text}, {_TITLES[kind]}", *notes, index=labels)


def _sequential(inference: Inference) -> _TermTests:
    solution = inference.fit.solution
    if solution.qr.is_sequential:
        ordered = Submodel(solution.qr, np.eye(solution.qr.rank))
    else:  # a term has given way to a later one, and here it must come first again
        ordered = submodel(solution.qr, np.eye(solution.qr.roles.design_width))
    kept, effects = ordered.qr.kept, solve(ordered.qr).effects
    spans = [slice(*kept.searchsorted([c.start, c.stop])) for c in inference.fit.design.coding.term_columns]
    return _TermTests([inference.wald(ordered.rotation[:, span], effects[span]) for span in spans])


def _marginal(inference: Inference) -> _TermTests:
    """As in car, the hypothesis is made independent of the containing terms' under the covariance in use."""
    submodels, meat, rows = Submodels(inference.fit), inference.covariance.meat, []
    for term, above in enumerate(submodels.above):
        others = submodels.all_terms.difference(above)
        basis, relatives = submodels.lost(others - {term}), submodels.lost(others)
        row = inference.wald(_complement(basis, relatives))
        if meat is not None and above:
            row = inference.wald(_complement(basis, meat @ relatives))._replace(sum_sq=row.sum_sq)
        rows.append(row)
    return _TermTests(rows)


def _complement(basis: Floats, vectors: Floats) -> Floats:
    count = vectors.shape[1]
    return basis @ qr(basis.T @ vectors)[0][:, count:] if count else basis


def _sum_to_zero(inference: Inference) -> _TermTests:
    design, coded = inference.fit.design, inference.fit.qr
    nesting = Nesting(factor_terms(design), inference.fit.occupied)
    if design.factors:
        weights, term_columns = sum_to_zero(design, nesting)
        coded, rotation = submodel(coded, weights)
        rows = [inference.wald(rotation @ lost_without(coded, columns)) for columns in term_columns]
    else:
        rows = [inference.wald(lost_without(coded, columns)) for columns in design.coding.term_columns]
    formula, notes = design.formula, [nesting.describe([node.text for node in design.factor_nodes])]
    if interacting := {v for term in formula.terms if len(term) > 1 for v in term if not design.is_factor[v]}:
        numbers = ", ".join(formula.variables[v].text for v in sorted(interacting))
        notes.append(f"A term that interacts with a number ({numbers}) is tested where that number is zero.")
    if coded.aliased.size or not all(row.df for row in rows):
        notes.append("Some columns are aliased, so each row tests the part of its hypothesis that the data can.")
    return _TermTests(rows, tuple(notes))

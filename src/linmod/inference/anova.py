"""Analysis of variance within one model. Each row tests a subspace of the triangle."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice
from linmod.formula.algebra import Term
from linmod.inference.inference import Inference, Wald
from linmod.inference.result import TestResult
from linmod.linalg.solution import Solution, solve
from linmod.linalg.subspace import lost_without, orthonormal, outside
from linmod.linalg.triangle import Triangle, householder, norms

_TITLES = {
    1: "type 1: each term after those above it",
    2: "type 2: each term after all that do not contain it",
    3: "type 3: sum-to-zero hypotheses, each term after all others",
    "overall": "the whole regression",
}


def overall_wald(inference: Inference) -> Wald:
    fit, solution = inference.fit, inference.fit.solution
    basis = np.eye(solution.rank)
    if solution.has_intercept:
        basis = basis[:, 1:]
    elif solution.spans_constant:
        basis = outside(basis, solution.coordinates[:, [solution.count]])
    return inference.wald(basis)._replace(sum_sq=fit.ss_model)


def overall_test(inference: Inference) -> TestResult:
    is_centred = inference.fit.solution.spans_constant
    null = "the model explains no more than a constant" if is_centred else "all coefficients are zero (uncentred)"
    return inference.f_test("Overall F test", null, overall_wald(inference))


def anova_table(inference: Inference, kind: int | str, eta_squared: bool) -> Table:
    kind = {"I": 1, "II": 2, "III": 3}.get(kind, kind) if isinstance(kind, str) else kind
    if hasattr(kind, "_inference"):
        raise LinmodError("To test one model against another, write linmod.anova(small, large).")
    check_choice("type", kind, _TITLES)
    fit, formula = inference.fit, inference.fit.design.formula
    if kind == "overall":
        rows, labels = [overall_wald(inference)], ["Regression", "Residual", "Total"]
    else:
        rows = {1: _sequential, 2: _marginal, 3: _sum_to_zero}[int(kind)](inference)
        # As in R, a term that earlier ones make wholly redundant has no row of its own in the sequential table.
        shown = [(label, row) for label, row in zip(formula.term_labels, rows) if row.df or kind != 1]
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
    notes = [inference.note and f"statistic is a Wald F. {inference.note}"]
    interacting = {v for term in formula.terms if len(term) > 1 for v in term if not fit.design.is_factor[v]}
    if kind == 3 and interacting:
        numbers = ", ".join(formula.variables[v].text for v in sorted(interacting))
        notes.append(f"A term that interacts with a number ({numbers}) is tested where that number is zero.")
    if kind == 3 and fit.solution.aliased.size:
        notes.append("Some columns are aliased, so each row tests the part of its hypothesis that the data can.")
    return titled(columns, f"Analysis of variance of {formula.response.text}, {_TITLES[kind]}", *notes, index=labels)


def _sequential(inference: Inference) -> list[Wald]:
    solution = inference.fit.solution
    identity, effects = np.eye(solution.rank), solution.effects
    spans = [slice(*solution.kept.searchsorted([c.start, c.stop])) for c in inference.fit.design.coding.term_columns]
    return [inference.wald(identity[:, span], effects[span]) for span in spans]


def containing(terms: Sequence[Term]) -> list[list[int]]:
    """For each term, the positions of the other terms that hold all its variables."""
    holders: dict[int, set[int]] = {}
    for position, term in enumerate(terms):
        for variable in term:
            holders.setdefault(variable, set()).add(position)
    return [sorted(set.intersection(*(holders[v] for v in term)) - {position}) for position, term in enumerate(terms)]


def _marginal(inference: Inference) -> list[Wald]:
    """As in car, the hypothesis is made independent of the containing terms' under the covariance in use."""
    design, solution, meat = inference.fit.design, inference.fit.solution, inference.covariance.meat
    columns, rows = design.coding.term_columns, []
    for own, above in zip(columns, containing(design.formula.terms)):
        higher = [column for position in above for column in columns[position]]
        basis, relatives = lost_without(solution, [*own, *higher]), lost_without(solution, higher)
        row = inference.wald(_complement(basis, relatives, relatives.shape[1]))
        if meat is not None and higher:
            row = inference.wald(_complement(basis, meat @ relatives, relatives.shape[1]))._replace(sum_sq=row.sum_sq)
        rows.append(row)
    return rows


def _complement(basis: Floats, vectors: Floats, count: int) -> Floats:
    return basis @ qr(basis.T @ vectors)[0][:, count:] if count else basis


def _sum_to_zero(inference: Inference) -> list[Wald]:
    design, solution = inference.fit.design, inference.fit.solution
    if not design.factors:
        return [inference.wald(lost_without(solution, columns)) for columns in design.coding.term_columns]
    weights, coding = design.express(design.formula.terms, "sum")
    recoded, rotation = submodel(solution, weights)
    return [inference.wald(rotation @ lost_without(recoded, columns)) for columns in coding.term_columns]


def submodel(solution: Solution, weights: Floats) -> tuple[Solution, Floats]:
    """The solution on the columns X·weights, and its Q in this solution's directions."""
    count, width = weights.shape[1], weights.shape[1] + len(solution.shift) - solution.count
    mixing = np.zeros((len(solution.shift), width))
    mixing[: solution.count, :count], mixing[solution.count :, count:] = weights, np.eye(width - count)
    # A column that cancels to rounding error, such as an empty cell's, is zero.
    whole = solution.triangle.unshifted()
    mixing[:, :count] *= (norms(whole @ mixing) > 1e-13 * (norms(whole) @ np.abs(mixing)))[:count]
    factor = householder(solution.triangle.factor @ mixing)
    smaller = solve(Triangle(factor, solution.shift @ mixing), count)
    columns = solution.coordinates @ mixing[:, smaller.kept]
    rotation = orthonormal(columns)
    return smaller, rotation * np.sign(np.einsum("ij,ij->j", rotation, columns) * smaller.inverse.diagonal())

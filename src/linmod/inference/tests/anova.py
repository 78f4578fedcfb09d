"""Analysis of variance within one model. Each row tests a subspace of the triangle."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from linmod.arrays import Floats
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import LinmodError, check_choice, listing
from linmod.fit.nesting import Nesting, factor_terms
from linmod.fit.result import Fit
from linmod.inference.inference import Inference, Wald
from linmod.inference.result import TestResult
from linmod.inference.tests.blanks import blank_notes
from linmod.inference.tests.strata_anova import strata_anova
from linmod.inference.tests.submodels import Submodels
from linmod.inference.tests.sum_to_zero import sum_to_zero
from linmod.inference.tests.term_hypotheses import tested_at_zero
from linmod.linalg.solution import solve
from linmod.linalg.subspace import Submodel, lost_without, outside, submodel

TITLES = {
    1: "type 1: each term after those above it",
    2: "type 2: each term after all that do not contain it",
    3: "type 3: sum-to-zero hypotheses, each term after all others",
    "overall": "the whole regression",
}
_ROMAN = {"I": 1, "II": 2, "III": 3}


class _TermTests(NamedTuple):
    """A test for each of the formula's terms, and any notes that a reader needs to interpret them."""

    tests: list[Wald]
    notes: tuple[str, ...] = ()


class _Line(NamedTuple):
    """One line of the table. Those of the residuals and the total have no test."""

    label: str
    df: int
    sum_sq: float
    mean_sq: float = math.nan
    statistic: float = math.nan
    p_value: float = math.nan
    partial_eta_sq: float = math.nan


class _Body(NamedTuple):
    """A table's lines, and the notes that explain them."""

    lines: list[_Line]
    notes: list[str]


def overall_wald(inference: Inference) -> Wald:
    """The test of all that the model fits beyond a constant, or of all that it fits if it spans none."""
    qr = inference.fit.qr
    basis: Floats = np.eye(qr.rank)
    if qr.roles.has_intercept:
        basis = basis[:, 1:]
    elif qr.spans_constant:
        basis = outside(basis, qr.coordinates[:, [qr.roles.constant]])
    wald = inference.wald(basis)
    return wald._replace(sum_sq=inference.fit.ss_model) if inference.fit.sample.absorbed is None else wald


def overall_test(inference: Inference) -> TestResult:
    is_centred = inference.fit.qr.spans_constant
    null = "the model explains no more than a constant" if is_centred else "all coefficients are zero (uncentred)"
    if inference.fit.sample.absorbed is not None:
        null = "the model explains no more than the absorbed effects"
    return inference.f_test("Overall F test", null, overall_wald(inference))


def anova_type(kind: int | str) -> int | str:
    """The option `type`, checked, as a key of TITLES."""
    if isinstance(kind, str):
        kind = _ROMAN.get(kind, kind)
    if hasattr(kind, "_inference"):
        raise LinmodError("To test one model against another, write linmod.anova(small, large).")
    check_choice("type", kind, TITLES)
    return kind


def anova_table(inference: Inference, kind: int | str, eta_squared: bool, sphericity: bool) -> Table:
    kind = anova_type(kind)
    fit, formula = inference.fit, inference.fit.design.formula
    title = f"Analysis of variance of {formula.response.text}, {TITLES[kind]}"
    if fit.strata is not None or sphericity:
        return strata_anova(fit, kind, title, eta_squared, sphericity)
    notes = [f"Each test is a Wald F. {inference.note}"] if inference.note else []
    if formula.absorbed:
        notes.append(f"Each test is made after the absorbed effects: {', '.join(t.label for t in formula.absorbed)}.")
    lines, own_notes = _overall_lines(inference) if kind == "overall" else _term_lines(inference, int(kind))

    names = ["df", "sum_sq", "mean_sq", "statistic", "p_value"]
    if eta_squared:
        names.append("partial_eta_sq")
    columns = {name: np.array([getattr(line, name) for line in lines]) for name in names}
    return titled(columns, title, *notes, *own_notes, index=[line.label for line in lines], headings=F_HEADING)


def _overall_lines(inference: Inference) -> _Body:
    fit, test = inference.fit, overall_wald(inference)
    notes = blank_notes(inference, ["Regression"], [test], "The model has no column that varies.")
    lines = [
        _tested_line("Regression", test, fit.ss_resid),
        _residual_line("Residual", fit),
        _Line("Total", fit.df_model + fit.df_resid, fit.ss_model + fit.ss_resid),
    ]
    if fit.design.formula.absorbed:
        df, sum_sq = fit.sample.absorbed_rank - 1, fit.absorbed_norm**2
        lines.insert(0, _Line("Absorbed", df, sum_sq, _ratio(sum_sq, df)))
        notes.append("The absorbed effects are not tested here. For that, compare models with linmod.anova.")
    return _Body(lines, notes)


def _term_lines(inference: Inference, kind: int) -> _Body:
    fit, formula = inference.fit, inference.fit.design.formula
    test_terms = {1: _sequential, 2: _marginal, 3: _sum_to_zero}[kind]
    terms = test_terms(inference)
    notes = list(terms.notes)
    tests = dict(zip(formula.term_labels, terms.tests))
    if kind == 1 and (redundant := [label for label, test in tests.items() if not test.df]):
        # As in R, a term that earlier ones make wholly redundant has no line of its own.
        tests = {label: test for label, test in tests.items() if test.df}
        earlier = "the absorbed effects or earlier terms" if formula.absorbed else "earlier terms"
        notes.append(f"Left out as wholly aliased (confounded with {earlier}): {listing(redundant)}.")
    notes += blank_notes(inference, list(tests), list(tests.values()))
    lines = [_tested_line(label, test, fit.ss_resid) for label, test in tests.items()]
    return _Body([*lines, _residual_line("Residuals", fit)], notes)


def _tested_line(label: str, test: Wald, ss_resid: float) -> _Line:
    mean_sq = _ratio(test.sum_sq, test.df)
    partial_eta_sq = _ratio(test.sum_sq, test.sum_sq + ss_resid)
    return _Line(label, test.df, test.sum_sq, mean_sq, test.statistic, test.p_value, partial_eta_sq)


def _residual_line(label: str, fit: Fit) -> _Line:
    return _Line(label, fit.df_resid, fit.ss_resid, _ratio(fit.ss_resid, fit.df_resid))


def _ratio(sum_sq: float, divisor: float) -> float:
    return sum_sq / divisor if divisor else math.nan


def _sequential(inference: Inference) -> _TermTests:
    """Type 1. With the columns in the formula's order, each term's sum of squares is that of its elements of Qᵀy."""
    qr = inference.fit.qr
    if qr.is_sequential:
        ordered = Submodel(qr, np.eye(qr.rank))
    else:
        # A column was aliased in favour of a later one, and here it must come first again.
        ordered = submodel(qr, np.eye(qr.roles.design_width))
    effects = solve(ordered.qr).effects
    tests = []
    for columns in inference.fit.design.coding.term_columns:
        own = slice(*ordered.qr.kept.searchsorted([columns.start, columns.stop]))
        tests.append(inference.wald(ordered.rotation[:, own], effects[own]))
    return _TermTests(tests)


def _marginal(inference: Inference) -> _TermTests:
    """Type 2. As in car, the hypothesis is made independent of the containing terms' under the covariance in use."""
    submodels = Submodels(inference.fit)
    meat = inference.covariance.meat
    tests = []
    for term, containing in enumerate(submodels.containing):
        others = submodels.all_terms.difference(containing)
        with_term = submodels.lost(others - {term})
        containing_alone = submodels.lost(others)
        test = inference.wald(_complement(with_term, containing_alone))
        if meat is not None and containing:
            test = inference.wald(_complement(with_term, meat @ containing_alone))._replace(sum_sq=test.sum_sq)
        tests.append(test)
    return _TermTests(tests)


def _complement(basis: Floats, vectors: Floats) -> Floats:
    """The part of an orthonormal basis's span that is orthogonal to these independent vectors."""
    count = vectors.shape[1]
    if not count:
        return basis
    return basis @ scipy.linalg.qr(basis.T @ vectors)[0][:, count:]


def _sum_to_zero(inference: Inference) -> _TermTests:
    """Type 3. The factors are coded again to sum to zero, so that the tests do not depend on the model's contrasts."""
    design, qr = inference.fit.design, inference.fit.qr
    nesting = Nesting(factor_terms(design), inference.fit.occupied)
    if design.factors:
        weights, term_columns = sum_to_zero(design, nesting)
        qr, rotation = submodel(qr, weights)
        tests = [inference.wald(rotation @ lost_without(qr, columns)) for columns in term_columns]
    else:
        tests = [inference.wald(lost_without(qr, columns)) for columns in design.coding.term_columns]

    notes = [nesting.describe([node.text for node in design.factor_nodes]), tested_at_zero(design)]
    if qr.aliased.size or not all(test.df for test in tests):
        notes.append("Some columns are aliased, so each row tests the part of its hypothesis that the data can.")
    return _TermTests(tests, tuple(notes))

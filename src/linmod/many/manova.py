"""Multivariate analysis of variance: each term's effect on all the responses together."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular, svdvals

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import augmented
from linmod.display import numbers
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import DataError, InvalidValuesError, LinmodError, check_choice, counted, listing
from linmod.fit.absorbing import absorb_auxiliary
from linmod.fit.result import Fit
from linmod.fit.strata.estimates import Stratum, fitted_space
from linmod.fit.strata.splitting import split_into_strata
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Node
from linmod.inference.tests.anova import TITLES, anova_type
from linmod.inference.tests.term_hypotheses import term_hypotheses
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import householder, norms
from linmod.many.fitting import Fits
from linmod.many.groups import GroupRows
from linmod.many.lines import Lines
from linmod.many.request import Request, beside
from linmod.sample.batch import Batch

MOST_RESPONSES = 1000
"""The work grows with the cube of their number."""
_MOST_NOTES = 5
_DEPENDENT = 1e-9
"""A response's residuals are a combination of the others' if less than this share of the response is new."""


class _Approximation(NamedTuple):
    """A criterion, and the F that approximates its distribution."""

    value: float
    statistic: float
    numerator_df: float
    denominator_df: float


# Each takes the eigenvalues of E⁻¹H, the number of responses p, and the degrees of freedom q of H and df of E.
# The approximations are those in Rencher (2002), Methods of Multivariate Analysis, section 6.1.
def _pillai(eigenvalues: Floats, p: int, q: int, df: int) -> _Approximation:
    s = min(p, q)
    value, left = float((eigenvalues / (1 + eigenvalues)).sum()), float((1 / (1 + eigenvalues)).sum())
    numerator_df, denominator_df = p * q, s * (df - p + s)
    return _Approximation(value, value / left * denominator_df / numerator_df, numerator_df, denominator_df)


def _wilks(eigenvalues: Floats, p: int, q: int, df: int) -> _Approximation:
    """By Rao's F."""
    log_inverse = float(np.log1p(eigenvalues).sum())
    root = math.sqrt((p * p * q * q - 4) / (p * p + q * q - 5)) if p * p + q * q > 5 else 1.0
    denominator_df = (df - (p - q + 1) / 2) * root - (p * q - 2) / 2
    statistic = math.expm1(log_inverse / root) * denominator_df / (p * q)
    return _Approximation(math.exp(-log_inverse), statistic, p * q, denominator_df)


def _hotelling(eigenvalues: Floats, p: int, q: int, df: int) -> _Approximation:
    s, value = min(p, q), float(eigenvalues.sum())
    denominator_df = s * (df - p - 1) + 2
    statistic = value / s * denominator_df / (p * q) if denominator_df > 0 else math.nan
    return _Approximation(value, statistic, p * q, denominator_df)


def _roy(eigenvalues: Floats, p: int, q: int, df: int) -> _Approximation:
    larger, value = max(p, q), float(eigenvalues.max())
    return _Approximation(value, value * (df - larger + q) / larger, larger, df - larger + q)


class _Criterion(NamedTuple):
    name: str
    approximate: Callable[[Floats, int, int, int], _Approximation]


_CRITERIA = {
    "pillai": _Criterion("Pillai's trace", _pillai),
    "wilks": _Criterion("Wilks's lambda", _wilks),
    "hotelling": _Criterion("the Hotelling-Lawley trace", _hotelling),
    "roy": _Criterion("Roy's largest root, whose p-value is a lower bound", _roy),
}


class _Line(NamedTuple):
    stratum: str
    term: str
    df: int
    test: _Approximation = _Approximation(math.nan, math.nan, math.nan, math.nan)


class _Analysis(NamedTuple):
    lines: list[_Line]
    nobs: int
    notes: list[str]
    """Why any line is blank or absent."""


def manova(fits: Fits, kind: int | str, test: str) -> Table:
    request, kind = fits.request, anova_type(kind)
    test = test.lower().removesuffix("-lawley") if isinstance(test, str) else test
    check_choice("test", test, _CRITERIA)
    check_choice("type", kind, (1, 2, 3))
    if not 1 < request.response_count <= MOST_RESPONSES:
        raise LinmodError(
            f"manova takes from 2 to {MOST_RESPONSES:,} responses, as in cbind(a, b) ~ g, and there are "
            f"{request.response_count:,}. anova() tests each response on its own."
        )
    if request.choice.kind != "classical":
        raise LinmodError(
            "manova takes the rows to be independent, with one covariance, and has no robust form. "
            "Use models.update(vcov='classical'), or test each response with anova(adjust='holm')."
        )
    analyses, notes = {}, []
    for rows in request.rows_of(range(request.group_count), may_gather=True):
        where = "" if request.groups is None else f"In {request.groups.name_of(rows.group)}: "
        try:
            analyses[rows.group] = _analyse(request, rows, int(kind), _CRITERIA[test])
            notes += [where + note for note in analyses[rows.group].notes]
        except DataError as error:
            if request.groups is None or isinstance(error, InvalidValuesError):
                raise
            notes.append(where + str(error).splitlines()[0])
    if not analyses:
        raise DataError(f"No group has an analysis. {notes[0]}")
    if request.groups is not None and len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"Not shown: {counted(len(notes) - _MOST_NOTES, 'more note')} on blank or absent lines."]
    return _table(request, analyses, f"Multivariate analysis of variance, {TITLES[kind]}", _CRITERIA[test], notes)


def _table(
    request: Request, analyses: dict[int, _Analysis], title: str, criterion: _Criterion, notes: list[str]
) -> Table:
    parts = [_group_lines(group, analysis.lines) for group, analysis in analyses.items()]
    lines = Lines.joined(parts, np.setdiff1d(np.arange(request.group_count), list(analyses)))
    labels = lines.label_index(["stratum", "term"])
    if not request.formula.strata:
        labels = labels.get_level_values("term")
    if request.groups is None:
        index = labels if request.formula.strata else labels.rename(None)
        about = [
            _degrees_note(analyses[0].lines),
            f"On the {counted(analyses[0].nobs, 'observation')} with every response.",
        ]
    else:
        index = beside(request.groups.index, lines.members, labels, lines.codes)
        about = ["Each group uses its rows that have every response."]
    notes = [f"value is {criterion.name}.", *about, *notes]
    return titled(dict(lines.columns), title, *notes, index=index, headings=F_HEADING)


def _group_lines(group: int, lines: list[_Line]) -> Lines:
    value, statistic, numerator_df, denominator_df = np.array([line.test for line in lines]).T
    columns = {
        "df": np.array([line.df for line in lines]),
        "value": value,
        "statistic": statistic,
        "p_value": special.fdtrc(numerator_df, denominator_df, statistic),
    }
    return Lines.of_member(group, [(line.stratum, line.term) for line in lines], columns)


def _degrees_note(lines: list[_Line]) -> str:
    each = [
        f"({numbers.degrees(line.test.numerator_df)}, {numbers.degrees(line.test.denominator_df)}) for {line.term}"
        for line in lines
        if not math.isnan(line.test.statistic)
    ]
    return f"F's degrees of freedom: {'; '.join(each)}." if each else ""


def _analyse(request: Request, rows: GroupRows, kind: int, criterion: _Criterion) -> _Analysis:
    """The first response's fit, on the rows that have them all, gives the design and the hypotheses."""
    source, nodes = rows.source, []
    for response in range(request.response_count):
        text, source = request.responses.one(response, source, rows.positions)
        nodes.append(parse_expression(text))
    fit = request.fit_one(nodes[0].text, source, request.options._replace(required=tuple(nodes))).inference.fit
    notes: list[str] = []
    lines: list[_Line] = []
    for stratum in _strata(fit, nodes):
        try:
            lines += _lines(request, fit, stratum, kind, criterion)
        except DataError as error:
            if fit.strata is None:
                raise
            notes.append(f"There is no test in {stratum.label}. {error}")
    if not lines:
        raise DataError(notes[-1])
    if absent := [label for label in fit.design.formula.term_labels if all(line.term != label for line in lines)]:
        notes.append(f"Left out, with nothing of their own to test: {listing(absent)}.")
    if no_f := [line.term for line in lines if line.test.denominator_df <= 0]:
        notes.append(f"Too few residual degrees of freedom for this criterion's F of {listing(no_f)}. Use Pillai's.")
    return _Analysis(lines, fit.nobs, notes)


def _values(nodes: list[Node], batch: Batch) -> Floats:
    observed = batch.observed
    evaluator = batch.reader.recipe.row_filter.required.evaluator(observed.block)
    with np.errstate(all="ignore"):
        values = np.array([observed.used(evaluator.numbers(node)) for node in nodes])
    return values if observed.offset is None else values - observed.offset


def _totals(nodes: list[Node], batch: Batch) -> Floats:
    return _values(nodes, batch).sum(axis=1)


def _with_responses(nodes: list[Node], centres: Floats, batch: Batch) -> Rows:
    return batch.rows.with_inputs(_values(nodes, batch) - centres[:, None])


def _strata(fit: Fit, nodes: list[Node]) -> Iterator[Stratum]:
    """Triangles in which the responses follow the design's columns. Without `Error()` there is one, of all the rows."""
    centres = np.zeros(len(nodes))
    if fit.design.formula.has_baseline:
        centres = fit.sample.reduce(partial(_totals, nodes), add) / fit.sample.nobs
    sample = augmented(fit, len(nodes), partial(_with_responses, nodes, centres))
    if fit.strata is not None:
        yield from split_into_strata(sample, fit.qr, False).each
        return
    triangle = sample.triangle() if sample.absorbed is None else absorb_auxiliary(sample).projected.triangle
    factor, width = triangle.factor.copy(), fit.qr.roles.design_width
    # The hypotheses are in the fit's columns, and this pass may have centred them on other values.
    factor[0, :width] += (triangle.shift[:width] - fit.qr.shift[:width]) * factor[0, 0]
    yield Stratum("", fit.nobs - sample.absorbed_rank, factor)


def _lines(request: Request, fit: Fit, stratum: Stratum, kind: int, criterion: _Criterion) -> list[_Line]:
    qr, count = fit.qr, request.response_count
    responses = stratum.triangle[:, qr.roles.design_width : qr.roles.design_width + count]
    fitted = fitted_space(stratum, qr, np.eye(qr.rank))
    df = stratum.size - fitted.shape[1]
    if df < count:
        raise DataError(
            f"manova needs as many residual degrees of freedom as responses, and has {df:,} for {count:,}. "
            "Use fewer responses."
        )
    # With E = RᵀR and H = AᵀA, the eigenvalues of E⁻¹H are the squared singular values of A·R⁻¹.
    upper = householder(responses - fitted @ (fitted.T @ responses))
    if (is_dependent := np.abs(upper.diagonal()) <= _DEPENDENT * norms(responses)).any():
        name = request.responses.labels[int(is_dependent.argmax())]
        raise DataError(f"The terms and the responses before it explain {name} exactly. Leave it out.")
    lines = []
    for label, hypothesis in zip(fit.design.formula.term_labels, term_hypotheses(fit, kind)):
        larger, smaller = (fitted_space(stratum, qr, basis) for basis in hypothesis)
        if (term_df := larger.shape[1] - smaller.shape[1]) > 0:
            gained = larger @ (larger.T @ responses) - smaller @ (smaller.T @ responses)
            eigenvalues = np.square(svdvals(solve_triangular(upper, gained.T, trans="T")))[: min(count, term_df)]
            lines.append(_Line(stratum.label, label, term_df, criterion.approximate(eigenvalues, count, term_df, df)))
    return [*lines, _Line(stratum.label, "Residuals", df)]

"""Fit statistics, anova tables and tests of many models, each stacked in one table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from linmod.arrays import Floats, Ints
from linmod.data.source import RowsAbsentError
from linmod.display.selectable import selectable
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import FormulaError, LinmodError, check_choice
from linmod.estimation.options import Estimate
from linmod.inference.inference import Inference
from linmod.inference.result import TestResult
from linmod.inference.tests.anova import TITLES, anova_table, anova_type, overall_wald
from linmod.inference.tests.hypotheses import flattened, restriction_test
from linmod.many.fitting import Fits
from linmod.many.lines import Lines, adjustment_note
from linmod.many.notes import failed_members, test_notes
from linmod.many.stack.stack import Stack, in_coefficients
from linmod.many.stack.tests import Tests, overall, restriction_tests, term_tests
from linmod.report.statistics import STATISTICS, glance_names

_ONE_LINE = ("",)
"""The labels of a table that has a single line for each member."""
_TEST_COLUMNS = ("df", "df_resid", "statistic", "p_value")
_ANOVA_COLUMNS = ("df", "sum_sq", "mean_sq", "statistic", "p_value")


def _p_values(stack: Stack, tests: Tests) -> Floats:
    return special.fdtrc(tests.df, stack.df, tests.statistic)


def _refitted(fits: Fits, members: Ints) -> Iterator[tuple[int, Inference]]:
    for member, result in fits.request.fit_each(np.sort(members).tolist()):
        assert isinstance(result, Estimate)
        yield member, result.inference


def _one_line_each(fits: Fits, parts: list[Lines], title: str, adjust: str, family: str, *notes: str) -> Table:
    lines = Lines.joined(parts, failed_members(fits)).adjusted(adjust)
    index = fits.request.index.view()
    table = titled(dict(lines.columns), title, *notes, adjustment_note(adjust, family), *test_notes(fits), index=index)
    return selectable(table)


def glance(fits: Fits, adjust: str) -> Table:
    formula = fits.request.formula
    names = glance_names(formula)
    parts = []
    with np.errstate(all="ignore"):
        for stack in fits.stacks:
            test = overall(stack)
            values = {**stack.statistics(), "statistic": test.statistic, "p_value": _p_values(stack, test)}
            parts.append(Lines.of_stack(stack, _ONE_LINE, {name: values[name][:, :, None] for name in names}))
    for member, own in fits.separate.items():
        wald = overall_wald(own)
        known = {"statistic": wald.statistic, "p_value": wald.p_value}
        columns = {name: np.array([known[name] if name in known else STATISTICS[name].of(own)]) for name in names}
        parts.append(Lines.of_member(member, _ONE_LINE, columns))
    return _one_line_each(fits, parts, "Fit statistics", adjust, "The overall tests'")


def anova(fits: Fits, kind: int | str, sphericity: bool, adjust: str) -> Table:
    kind = anova_type(kind)
    if kind == "overall":
        raise LinmodError("Of many models, glance() has the overall tests. For the terms, use type 1, 2 or 3.")
    formula = fits.request.formula
    parts = []
    uncovered: list[Ints] = [np.zeros(0, np.intp)]
    for stack in fits.stacks:
        with np.errstate(all="ignore"):
            tests, is_covered = term_tests(stack, in_coefficients(stack.sample), int(kind))
            is_covered &= not sphericity
            parts.append(_anova_lines(stack, tests, is_covered, kind == 1))
        uncovered.append(stack.members[stack.is_valid & ~is_covered[:, None]])
    for member, own in [*fits.separate.items(), *_refitted(fits, np.concatenate(uncovered))]:
        table = anova_table(own, kind, False, sphericity)
        columns = {str(name): values.to_numpy() for name, values in table.items()}
        parts.append(Lines.of_member(member, table.index.tolist(), columns))
    lines = Lines.joined(parts, failed_members(fits)).adjusted(adjust)

    notes = [adjustment_note(adjust, "Each term's"), *test_notes(fits)]
    is_term = np.array([label != "Residuals" for label in lines.labels]).take(lines.codes)
    if (lines.columns["df"][is_term] == 0).any():
        notes.append("A term has no degrees of freedom, and no test, in a model where it is wholly aliased.")
    if len(lines.members) < len(fits.request) * len(lines.labels):
        notes.append("A term is left out of a model where earlier terms wholly explain it.")
    if formula.absorbed:
        notes.append("Each test is made after the absorbed effects.")
    index = lines.row_labels(fits, ["stratum", "term"] if formula.strata else ["term"])
    return titled(dict(lines.columns), f"Analysis of variance, {TITLES[kind]}", *notes, index=index, headings=F_HEADING)


def _anova_lines(stack: Stack, tests: list[Tests], is_covered: np.ndarray, hides_aliased: bool) -> Lines:
    shape = stack.members.shape
    df = np.stack([np.broadcast_to(own, shape) for own in (*(test.df for test in tests), stack.df_resid)], axis=2)
    sum_sq = np.stack([*(test.sum_sq for test in tests), np.square(stack.residual_norms)], axis=2)
    statistic = np.stack([*(test.statistic for test in tests), np.full(shape, np.nan)], axis=2)
    p_values = special.fdtrc(df, stack.df[:, :, None], statistic)
    columns = dict(zip(_ANOVA_COLUMNS, (df, sum_sq, np.where(df > 0, sum_sq / df, np.nan), statistic, p_values)))
    is_shown = np.broadcast_to(is_covered[:, None, None], df.shape).copy()
    if hides_aliased:
        is_shown[:, :, :-1] &= df[:, :, :-1] > 0
    return Lines.of_stack(stack, [*stack.design.formula.term_labels, "Residuals"], columns, is_shown)


def test(fits: Fits, given: Sequence[str | Sequence[str]], alternative: str, adjust: str) -> Table:
    check_choice("alternative", alternative, ("two-sided", "greater", "less"))
    texts = flattened(given)
    parts, nulls, errors = [], [], []
    for stack in fits.stacks:
        try:
            with np.errstate(all="ignore"):
                lines, null = _stack_test(stack, texts, alternative)
            nulls.append(null)
        except FormulaError as error:
            errors.append(error)
            lines = Lines.of_stack(stack, _ONE_LINE, dict.fromkeys(_TEST_COLUMNS, np.array(np.nan)))
        parts.append(lines)
    for member, own in fits.separate.items():
        try:
            result = _separate_test(fits, member, own, texts, alternative)
            nulls.append(result.null)
            df = result.df if isinstance(result.df, tuple) else (1, result.df)
            values = np.array([*df, result.statistic, result.p_value], float)
        except FormulaError as error:
            # The hypothesis may name a coefficient that only other models have.
            errors.append(error)
            values = np.full(len(_TEST_COLUMNS), np.nan)
        parts.append(Lines.of_member(member, _ONE_LINE, dict(zip(_TEST_COLUMNS, values[:, None]))))
    if not nulls:
        raise errors[0]
    notes = [f"Null hypothesis: {nulls[0]}."]
    if alternative != "two-sided":
        notes.append(f"Alternative: the left side is {alternative}.")
    if any(np.isnan(part.columns["statistic"]).any() for part in parts):
        notes.append("A test is blank where the model lacks a coefficient that it needs, or has no error for it.")
    title = "F tests" if alternative == "two-sided" else "One-sided t tests"
    return _one_line_each(fits, parts, title, adjust, "The", *notes)


class _Tested(NamedTuple):
    lines: Lines
    null: str
    """The null hypothesis, as the table's note states it."""


def _stack_test(stack: Stack, texts: list[str], alternative: str) -> _Tested:
    tests, signs, null = restriction_tests(stack, in_coefficients(stack.sample), texts)
    statistic = tests.statistic
    if alternative == "two-sided":
        p_values = _p_values(stack, tests)
    elif tests.df.max() > 1:
        raise LinmodError("A one-sided test takes a single restriction. Test them one at a time.")
    else:
        statistic = signs * np.sqrt(statistic)
        p_values = special.stdtr(stack.df, -statistic if alternative == "greater" else statistic)
    df, df_resid = (np.where(tests.df > 0, own, np.nan) for own in (tests.df, stack.df))
    columns = {name: own[:, :, None] for name, own in zip(_TEST_COLUMNS, (df, df_resid, statistic, p_values))}
    return _Tested(Lines.of_stack(stack, _ONE_LINE, columns), null)


def _separate_test(fits: Fits, member: int, inference: Inference, texts: list[str], alternative: str) -> TestResult:
    try:
        return restriction_test(inference, texts, alternative)
    except RowsAbsentError:
        # A range of levels may need their declared order, which is in the data.
        ((_, refitted),) = _refitted(fits, np.array([member]))
        return restriction_test(refitted, texts, alternative)

"""Tests of restrictions on the coefficients, and estimates of functions of them."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg
from scipy import special

from linmod.arrays import Floats
from linmod.design.term_names import terms_reading
from linmod.display.table import Table, titled
from linmod.errors import FormulaError, LinmodError, check_choice
from linmod.fit.result import Fit
from linmod.formula.syntax import Chain, Node
from linmod.inference.blanks import why_no_stderr
from linmod.inference.distributions import t_distribution
from linmod.inference.inference import Inference
from linmod.inference.result import TestResult
from linmod.inference.tests.bootstrap import Draws, bootstrap_test
from linmod.inference.tests.delta_method import CoefficientReader, Equation, Linearised
from linmod.inference.tests.level_ranges import COMPARISONS, ZeroColumns, columns_in_range, read_range
from linmod.inference.tidy import Estimates, tidy_columns
from linmod.linalg.subspace import orthonormal
from linmod.linalg.triangle import norms

_DEPENDENT = 1e-12
"""A restriction of unit length that is this close to the span of the others is in it, but for rounding."""
_CONSISTENT = 1e-9
"""A redundant restriction must agree this closely with what the others imply. The rest is rounding in the estimates."""


class Restrictions(NamedTuple):
    """The linear hypothesis L·β = c, in which no restriction follows from the others."""

    weights: Floats
    """L, with a row for each restriction and a column for each of the design's. An aliased column's are zero."""
    gaps: Floats
    """L·b − c, by which the estimates miss each restriction."""
    null: str
    """The hypothesis in words."""
    omits_columns: bool
    """The hypothesis only sets whole terms, or ranges of their levels, to zero."""


def estimate_functions(inference: Inference, texts: Sequence[str], level: float) -> Table:
    """Functions of the coefficients, with standard errors by the delta method."""
    if not texts:
        raise LinmodError("estimate needs a function of the coefficients, such as 'b / a'.")
    reader = CoefficientReader(inference)
    functions = [reader.difference(reader.parse(text)) for text in texts]
    values = np.array([function.value for function in functions])
    with np.errstate(all="ignore"):
        directions = reader.directions(np.array([function.gradient for function in functions]))
        stderr = np.where(np.isnan(values), np.nan, inference.stderr(directions))
    columns = tidy_columns(Estimates(values, stderr, inference.df(directions)), level)
    title = "Functions of the coefficients (delta method)"
    notes = [inference.interval_note(level)]
    if np.isnan(values).any():
        notes.append("A blank row depends on an aliased coefficient, or is undefined at the estimates.")
    if (np.isnan(stderr) & ~np.isnan(values)).any():
        notes.append(why_no_stderr(inference))
    return titled(columns, title, *notes, index=list(texts))


def restriction_test(
    inference: Inference, given: Sequence[str | Sequence[str]], alternative: str, draws: Draws | None = None
) -> TestResult:
    """The joint test of linear restrictions, by the wild cluster bootstrap if there are draws."""
    check_choice("alternative", alternative, ("two-sided", "greater", "less"))
    restrictions = read_restrictions(inference, given)
    gaps, null = restrictions.gaps, restrictions.null
    qr = inference.fit.qr
    directions = restrictions.weights[:, qr.kept] @ qr.coef_directions
    if alternative != "two-sided" and len(gaps) != 1:
        raise LinmodError("A one-sided test takes a single restriction. Test them one at a time.")
    if draws is None and alternative == "two-sided" and restrictions.omits_columns:
        # Such a test can be read from Qᵀy, which keeps the digits that nearly collinear coefficients lose.
        return inference.f_test("F test", null, inference.wald(orthonormal(directions.T)))
    if draws is None and alternative != "two-sided":
        return _one_sided_test(inference, directions, gaps, null, alternative)
    basis, upper = scipy.linalg.qr(directions.T, mode="economic")
    coordinates = scipy.linalg.solve_triangular(upper, gaps, trans="T")
    if draws is None:
        return inference.f_test("F test", null, inference.wald(basis, coordinates))
    # The basis points the way that the restrictions do, which matters to a one-sided test.
    signs = np.sign(upper.diagonal())
    return bootstrap_test(inference, basis * signs, coordinates * signs, null, alternative, draws)


def read_restrictions(inference: Inference, given: Sequence[str | Sequence[str]]) -> Restrictions:
    """The independent restrictions in what the user wrote: equations, terms, variables and ranges of levels."""
    texts = flattened(given)
    if not texts:
        raise LinmodError("test needs a hypothesis, such as 'a = b', or the name of a term.")
    fit, reader = inference.fit, CoefficientReader(inference)
    functions: list[Linearised] = []
    zero_columns: list[int] = []
    nulls = []
    for text in texts:
        equation = reader.parse(text)
        zeros = _zero_columns(equation, reader, fit)
        if zeros is None:
            function = _with_weights_near_one(reader.difference(equation))
            _check_restriction(function, equation.left, reader.names, fit)
            functions.append(function)
            nulls.append(f"{equation.left.text} = {'0' if equation.right is None else equation.right.text}")
        else:
            zero_columns += zeros.columns
            nulls.append(zeros.null)

    coefficients = [reader.coefficient(column) for column in np.intersect1d(fit.qr.kept, zero_columns).astype(int)]
    if not functions and not coefficients:
        raise FormulaError(
            f"Every column of {texts[0]} is aliased, so the data say nothing about it. Test another term."
        )
    # Distinct coefficients need no check for redundancy, which is slow for a term with thousands of them.
    independent = _independent(functions + coefficients, fit) if functions else coefficients
    weights = np.array([function.gradient for function in independent])
    gaps = np.array([function.value for function in independent])
    return Restrictions(weights, gaps, ", ".join(nulls), omits_columns=not functions)


def _zero_columns(equation: Equation, reader: CoefficientReader, fit: Fit) -> ZeroColumns | None:
    """The columns that a term, a variable or a range of levels stands for; None if the equation names none of these."""
    left, right = equation
    if (right is not None and right.key != "0") or reader.is_coefficient(left):
        return None
    design = fit.design
    own_term = reader.term(left)
    terms = terms_reading(design, left.text) if own_term is None else [own_term]
    if terms:
        columns = [column for term in terms for column in design.coding.term_columns[term]]
        labels = " and ".join(design.formula.term_labels[term] for term in terms)
        return ZeroColumns(columns, f"every estimated coefficient of {labels} is zero")
    # "x > 0" for a coefficient x is an attempt at a one-sided test, even if some factor is made from x too.
    if isinstance(left, Chain) and left.operators[0] in COMPARISONS and reader.is_coefficient(left.children[0]):
        return None
    wanted = read_range(left)
    return None if wanted is None else columns_in_range(fit, wanted)


def flattened(given: Sequence[str | Sequence[str]]) -> list[str]:
    texts: list[str] = []
    for item in given:
        if isinstance(item, list | tuple):
            texts.extend(item)
        else:
            texts.append(cast(str, item))
    return texts


def _one_sided_test(inference: Inference, direction: Floats, gap: Floats, null: str, alternative: str) -> TestResult:
    with np.errstate(all="ignore"):
        statistic = (gap / inference.stderr(direction)).item()
        df = np.asarray(inference.df(direction)).item()
    if alternative == "greater":
        tail, p_value = "upper", special.stdtr(df, -statistic)
    else:
        tail, p_value = "lower", special.stdtr(df, statistic)
    method = f"Alternative: the left side is {alternative}. {inference.note}".rstrip()
    return TestResult("One-sided t test", null, statistic, float(p_value), t_distribution(df), tail, method)


def _with_weights_near_one(function: Linearised) -> Linearised:
    """Any multiple of a restriction says the same. This one is exact, and its products cannot overflow or vanish."""
    exponent = np.frexp(np.abs(function.gradient).max(initial=0))[1]
    with np.errstate(over="ignore"):
        value = float(np.ldexp(function.value, -exponent))
    return function._replace(value=value, gradient=np.ldexp(function.gradient, -exponent))


def _check_restriction(function: Linearised, node: Node, names: Sequence[str], fit: Fit) -> None:
    aliased = [names[column] for column in fit.qr.aliased if function.gradient[column]]
    if function.degree > 1:
        message = "This restriction is not linear in the coefficients. Rearrange it, or use estimate()."
    elif aliased:
        message = f"{aliased[0]} is aliased, so the data say nothing about it. Leave it out of the hypothesis."
    elif not function.gradient.any() or not np.isfinite([function.value, *function.gradient]).all():
        message = "This restricts no coefficient to a finite value. Write it as in 'a = 0.1' or 'a = b'."
    else:
        return
    raise FormulaError(node.span._replace(end=len(node.span.source)).annotate(message))


def _independent(functions: Sequence[Linearised], fit: Fit) -> Sequence[Linearised]:
    """These functions, each restricted to zero, less any that the others imply. A contradiction is refused."""
    weights = np.array([function.gradient for function in functions])
    gaps = np.array([function.value for function in functions])
    if len(functions) < 2:
        return functions
    lengths = norms(weights, 1)
    upper, order = scipy.linalg.qr((weights / lengths[:, None]).T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > _DEPENDENT)
    # A redundant restriction is a combination of the independent ones, so its gap must be that combination of theirs.
    unit_gaps = (gaps / lengths)[order]
    implied = unit_gaps[:rank] @ scipy.linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    largest_term = np.abs(weights[:, fit.qr.kept] * fit.solution.coef).max() / lengths.min()
    if not np.allclose(implied, unit_gaps[rank:], rtol=_CONSISTENT, atol=_CONSISTENT * largest_term):
        raise FormulaError("These restrictions contradict each other. Remove one.")
    return [functions[position] for position in order[:rank]]

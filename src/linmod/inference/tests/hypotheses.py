"""Tests of restrictions on the coefficients, and estimates of functions of them."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg
from scipy import special

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import FormulaError, LinmodError, check_choice
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.distributions import t_distribution
from linmod.inference.inference import Inference
from linmod.inference.result import TestResult
from linmod.inference.tests.delta_method import CoefficientReader, Linearised
from linmod.inference.tidy import Estimates, tidy_columns
from linmod.linalg.subspace import orthonormal
from linmod.linalg.triangle import norms

_DEPENDENT = 1e-12
"""A restriction of unit length that is this close to the span of the others is in it, but for rounding."""
_CONSISTENT = 1e-9
"""A redundant restriction must agree this closely with what the others imply. The rest is rounding in the estimates."""


class _Restrictions(NamedTuple):
    """The linear hypothesis L·β = c."""

    weights: Floats
    """L, with a row for each restriction."""
    gaps: Floats
    """L·b − c, by which the estimates miss each restriction."""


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
    return titled(columns, title, inference.interval_note(level), index=list(texts))


def restriction_test(inference: Inference, given: Sequence[str | Sequence[str]], alternative: str) -> TestResult:
    """The joint test of linear restrictions. A term's name stands for all its coefficients being zero."""
    texts = _flattened(given)
    check_choice("alternative", alternative, ("two-sided", "greater", "less"))
    if not texts:
        raise LinmodError("test needs a hypothesis, such as 'a = b', or the name of a term.")
    fit, reader = inference.fit, CoefficientReader(inference)
    functions: list[Linearised] = []
    term_columns: list[int] = []
    nulls = []
    for text in texts:
        equation = reader.parse(text)
        term = reader.whole_term(equation)
        if term is None:
            function = reader.difference(equation)
            _check_restriction(function, equation.left, reader.names, fit)
            functions.append(function)
            nulls.append(f"{equation.left.text} = {'0' if equation.right is None else equation.right.text}")
        else:
            term_columns += fit.design.coding.term_columns[term]
            nulls.append(f"every estimated coefficient of {equation.left.text} is zero")
    null = ", ".join(nulls)

    is_in_terms = np.isin(fit.qr.kept, term_columns)
    if not functions and not is_in_terms.any():
        raise FormulaError(
            f"Every column of {texts[0]} is aliased, so the data say nothing about it. Test another term."
        )
    if not functions and alternative == "two-sided":
        # Whole terms are a subspace of the model, and distinct coefficients need no check for redundancy.
        return inference.f_test("F test", null, inference.wald(orthonormal(fit.qr.coef_directions[is_in_terms].T)))

    functions += [reader.coefficient(column) for column in fit.qr.kept[is_in_terms]]
    weights, gaps = _independent(functions, fit)
    directions = reader.directions(weights)
    if alternative == "two-sided":
        basis, upper = scipy.linalg.qr(directions.T, mode="economic")
        coordinates = scipy.linalg.solve_triangular(upper, gaps, trans="T")
        return inference.f_test("F test", null, inference.wald(basis, coordinates))
    if len(functions) != 1:
        raise LinmodError("A one-sided test takes a single restriction. Test them one at a time.")
    return _one_sided_test(inference, directions, gaps, null, alternative)


def _flattened(given: Sequence[str | Sequence[str]]) -> list[str]:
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


def _independent(functions: Sequence[Linearised], fit: Fit) -> _Restrictions:
    """The restrictions that these functions are zero, less any that the others imply. A contradiction is refused."""
    weights = np.array([function.gradient for function in functions])
    gaps = np.array([function.value for function in functions])
    if len(functions) < 2:
        return _Restrictions(weights, gaps)
    lengths = norms(weights, 1)
    upper, order = scipy.linalg.qr((weights / lengths[:, None]).T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > _DEPENDENT)
    # A redundant restriction is a combination of the independent ones, so its gap must be that combination of theirs.
    unit_gaps = (gaps / lengths)[order]
    implied = unit_gaps[:rank] @ scipy.linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    largest_term = np.abs(weights[:, fit.qr.kept] * fit.solution.coef).max() / lengths.min()
    if not np.allclose(implied, unit_gaps[rank:], rtol=_CONSISTENT, atol=_CONSISTENT * largest_term):
        raise FormulaError("These restrictions contradict each other. Remove one.")
    return _Restrictions(weights[order[:rank]], gaps[order[:rank]])

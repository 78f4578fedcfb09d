"""F tests between nested models that absorb different effects. The effects have no columns, so these use the RSS."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from linmod.errors import DataError, LinmodError
from linmod.fit.result import Fit
from linmod.formula.syntax import Node
from linmod.inference.covariances.nested_effects import Nesting, merge_nesting, parents_among
from linmod.inference.inference import Inference, Wald
from linmod.sample.batch import Batch
from linmod.sample.groups import groups_of_labels

_SAME_MOMENTS = 1e-9
"""Responses whose means and deviations agree this closely come from the same rows."""


def absorb_alike(fits: Sequence[Fit]) -> bool:
    return len({frozenset(frozenset(term.variables) for term in fit.design.formula.absorbed) for fit in fits}) == 1


def tests_of_effects(ordered: Sequence[Inference]) -> list[Wald]:
    """Each model against the one before, under the last one's variance."""
    largest = ordered[-1]
    if largest.covariance.meat is not None:
        raise LinmodError(
            "Absorbed effects have no robust covariance, so models that absorb different ones can be compared only "
            "with vcov='classical'. To test a few effects robustly, fit them as a factor and use test()."
        )
    tests = []
    for small, large in pairwise(model.fit for model in ordered):
        _check_nested(small, large)
        df, sum_sq = small.df_resid - large.df_resid, max(0.0, small.ss_resid - large.ss_resid)
        statistic = sum_sq / df / largest.residual_variance.sigma**2 if df and largest.fit.sigma else math.nan
        df_resid = largest.fit.df_resid
        tests.append(Wald(df, sum_sq, statistic, float(special.fdtrc(df, df_resid, statistic)), df_resid))
    return tests


def _check_nested(small: Fit, large: Fit) -> None:
    ours, theirs = (np.array(fit.column_moments())[:, fit.solution.column] for fit in (small, large))
    same_weights = math.isclose(
        small.weights.log_sum, large.weights.log_sum, rel_tol=_SAME_MOMENTS, abs_tol=_SAME_MOMENTS
    )
    same_offsets = set(small.design.formula.offsets) == set(large.design.formula.offsets)
    if same_offsets and not (same_weights and np.allclose(ours, theirs, _SAME_MOMENTS, _SAME_MOMENTS * ours[1])):
        raise DataError("The models use different rows, weights or values. Fit both to the same rows.")
    spanned = _terms(large)
    others = [term for term in _terms(small) if not any(map(term.is_within, spanned))]
    is_within = not others or _are_absorbed(others, small, large)
    if not is_within or not same_offsets or (small.spans_constant and not large.spans_constant):
        raise LinmodError(
            f"The models are not nested, term by term: {large.design.formula} does not have all that "
            f"{small.design.formula} has. Compare them by aic, or test each against a model that holds both."
        )


class _Term(NamedTuple):
    """A term's variables. C(firm) and an absorbed firm are the same factor."""

    factors: frozenset[Node]
    numbers: frozenset[Node]

    def is_within(self, other: "_Term") -> bool:
        return self.numbers == other.numbers and self.factors <= other.factors


def _are_absorbed(terms: list[_Term], small: Fit, large: Fit) -> bool:
    """Whether each term is constant within the levels of one that the larger model absorbs. It takes a pass."""
    nodes = [node for term in terms for node in term.factors | term.numbers]
    env = small.design.env
    columns = env.columns_in(*nodes)
    sample = large.sample
    if sample.absorbed is None or not set(columns) <= set(sample.source.names) or env.lag_calls(*nodes):
        return False
    # A function that has learned from the data, or any other, is constant wherever its columns are.
    by_term = [env.columns_in(*(term.factors | term.numbers)) for term in terms]
    nesting = sample.reading(columns).reduce(partial(_nesting, by_term), merge_nesting)
    return len({term for _, term in nesting}) == len(terms)


def _nesting(by_term: list[list[str]], batch: Batch) -> Nesting:
    nesting = {}
    for term, names in enumerate(by_term):
        labels = [batch.observed.used(batch.observed.block.identifiers(name)) for name in names]
        if not any(own.is_missing().any() for own in labels):
            groups = groups_of_labels(labels)
            for absorbed, codes in enumerate(batch.effect_codes):
                if (parents := parents_among(groups, codes)) is not None:
                    nesting[absorbed, term] = parents
    return nesting


def _terms(fit: Fit) -> list[_Term]:
    design, formula = fit.design, fit.design.formula

    def factors(nodes: Iterable[Node]) -> frozenset[Node]:
        return frozenset(design.env.unwrapped(node, through_factors=True) for node in nodes)

    terms = [_Term(factors(term.variables), frozenset()) for term in formula.absorbed]
    for term in formula.terms:
        numbers = frozenset(formula.variables[variable] for variable in term if not design.is_factor[variable])
        terms.append(_Term(factors(formula.variables[v] for v in term if design.is_factor[v]), numbers))
    return terms

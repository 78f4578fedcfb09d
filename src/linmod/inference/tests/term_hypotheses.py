"""What each type of anova compares for each term, apart from any response or covariance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.fit.nesting import Nesting, factor_terms
from linmod.fit.result import Fit
from linmod.inference.tests.submodels import Submodels
from linmod.inference.tests.sum_to_zero import sum_to_zero
from linmod.linalg.subspace import lost_without, outside, submodel


class TermHypothesis(NamedTuple):
    """Orthonormal bases, in the fit's directions, of the model with a term and without it."""

    with_term: Floats
    without_term: Floats

    @property
    def df(self) -> int:
        return self.with_term.shape[1] - self.without_term.shape[1]


def tested_at_zero(design: Design) -> str:
    """The note for a type 3 table in which a number is in an interaction; empty if none is."""
    formula = design.formula
    interacting = {variable for term in formula.terms if len(term) > 1 for variable in term}
    numbers = [formula.variables[variable].text for variable in sorted(interacting) if not design.is_factor[variable]]
    if not numbers:
        return ""
    return f"A term that interacts with a number ({', '.join(numbers)}) is tested where that number is zero."


def term_hypotheses(fit: Fit, kind: int) -> Iterator[TermHypothesis]:
    qr, design = fit.qr, fit.design
    whole: Floats = np.eye(qr.rank)
    if kind == 1:
        width = qr.roles.design_width
        for columns in design.coding.term_columns:
            after, from_here = (lost_without(qr, range(start, width)) for start in (columns.stop, columns.start))
            yield TermHypothesis(outside(whole, after), outside(whole, from_here))
    elif kind == 2:
        submodels = Submodels(fit)
        for term, containing in enumerate(submodels.containing):
            others = submodels.all_terms.difference(containing)
            larger, smaller = submodels.lost(others), submodels.lost(others - {term})
            yield TermHypothesis(outside(whole, larger), outside(whole, smaller))
    elif design.factors:
        weights, term_columns = sum_to_zero(design, Nesting(factor_terms(design), fit.occupied))
        recoded, rotation = submodel(qr, weights)
        for own in term_columns:
            yield TermHypothesis(whole, outside(whole, rotation @ lost_without(recoded, own)))
    else:
        for columns in design.coding.term_columns:
            yield TermHypothesis(whole, outside(whole, lost_without(qr, columns)))

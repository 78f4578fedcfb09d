"""The tables of R's drop1 and add1."""

import math
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import LinmodError, counted
from linmod.estimation.options import Options
from linmod.estimation.selection.criterion import AIC_PENALTY, Size, size_without, unit
from linmod.estimation.selection.scope import Scope, enlarged, refit, scope_text, with_names_of
from linmod.formula.terms import Formula
from linmod.inference.inference import ErrorVariance, Inference, Wald
from linmod.inference.tests.blanks import blank_notes
from linmod.inference.tests.submodels import Submodels
from linmod.linalg.subspace import outside


class _Candidate(NamedTuple):
    """A model that has one term more or fewer than the current one, and the test of that term."""

    label: str
    size: Size
    test: Wald


def drop_terms(inference: Inference) -> Table:
    """R's drop1: the test and the criterion for leaving out each term that no other contains."""
    fit = inference.fit
    fit.check_one_stratum("Dropping terms")
    submodels = Submodels(fit)
    current = Size(fit.qr.rank, fit.ss_resid)
    candidates = []
    for position in submodels.may_leave(submodels.all_terms):
        test = inference.wald(submodels.lost(submodels.all_terms - {position}))
        size = Size(current.rank - test.df, current.ss_resid + test.sum_sq)
        candidates.append(_Candidate(submodels.formula.term_labels[position], size, test))
    return _table(inference, "Dropping one term", inference.note, current, candidates)


def add_terms(inference: Inference, options: Options, terms: Scope) -> Table:
    """R's add1: the test and the criterion for adding each of these terms."""
    options = with_names_of(options, terms)
    largest = enlarged(inference, options, scope_text(inference.fit, terms))
    submodels = Submodels(largest.fit)
    formula = inference.fit.design.formula
    present = submodels.positions(formula)
    entering = submodels.may_enter(present)
    if not entering:
        raise LinmodError("The model already has every one of those terms. Name terms that it lacks.")
    lost = submodels.lost(present)
    current = size_without(largest.fit, lost)
    candidates = []
    for position in entering:
        if inference.covariance.choice.kind == "classical":
            test = _classical_gain(largest, lost, submodels.lost(present | {position}))
        else:
            # A robust covariance comes from the candidate's own residuals, so the candidate must be fitted.
            test = _test_beyond(refit(submodels, present | {position}, options).inference, formula)
        size = Size(current.rank + test.df, current.ss_resid - test.sum_sq)
        candidates.append(_Candidate(submodels.formula.term_labels[position], size, test))
    # The note comes from the model itself, since its covariance does not cover the largest model's columns.
    return _table(Inference(largest.fit, inference.covariance), "Adding one term", inference.note, current, candidates)


def _classical_gain(largest: Inference, lost: Floats, still_lost: Floats) -> Wald:
    """The test of what one more term recovers. As in R, it is against the residual variance with that term alone."""
    fit = largest.fit
    error = ErrorVariance.from_sum_sq(size_without(fit, still_lost).ss_resid, fit.df_resid + still_lost.shape[1])
    return largest.wald(outside(lost, still_lost), error=error)


def _test_beyond(inference: Inference, smaller: Formula) -> Wald:
    """The test of all that a model fits beyond the terms of a smaller formula."""
    submodels = Submodels(inference.fit)
    return inference.wald(submodels.lost(submodels.positions(smaller)))


def _table(inference: Inference, title: str, note: str, current: Size, candidates: list[_Candidate]) -> Table:
    """The current model, which has no test, and then a row for each candidate."""
    fit = inference.fit
    sizes = [current, *(candidate.size for candidate in candidates)]
    tests = [candidate.test for candidate in candidates]
    columns = {
        "df": [math.nan, *(test.df for test in tests)],
        "sum_sq": [math.nan, *(test.sum_sq for test in tests)],
        "rss": [size.ss_resid for size in sizes],
        "aic": [fit.criterion(AIC_PENALTY, size.rank, size.ss_resid) for size in sizes],
        "statistic": [math.nan, *(test.statistic for test in tests)],
        "p_value": [math.nan, *(test.p_value for test in tests)],
    }
    arrays = {name: np.array(values, float) for name, values in columns.items()}
    labels = ["<none>", *(candidate.label for candidate in candidates)]
    notes = [note, *blank_notes(inference, labels[1:], tests)]
    return titled(arrays, f"{title} ({counted(fit.nobs, unit(fit))})", *notes, index=labels, headings=F_HEADING)

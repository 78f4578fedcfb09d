"""Dropping and adding terms. Every candidate is a submodel of one triangle, so all share one set of rows."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options, SearchPath, Step
from linmod.fit.result import Fit
from linmod.formula.syntax import label_of
from linmod.formula.terms import Formula, parse_formula, update_formula
from linmod.inference.effects.settings import Names
from linmod.inference.inference import ErrorVariance, FittedModel, Inference, Wald, inference_of
from linmod.inference.tests.blanks import blank_notes
from linmod.inference.tests.submodels import Positions, Submodels
from linmod.linalg.subspace import outside

_LEAST_GAIN = 1e-7
"""A step must lower the criterion by more than rounding error could."""
_SAME_CRITERION = 1e-9
"""Two criteria that are this close belong to the same model, written with different terms."""
_PERFECT_FIT = 1e-14
"""Residuals below this share of the response are rounding error, and one such fit is as good as another."""
_AIC_PENALTY = 2
"""What each parameter adds to Akaike's criterion. For Schwarz's it is log(n)."""

Scope = Names | FittedModel
"""Terms as text, or a model that stands for its own."""


class _Size(NamedTuple):
    """All that a model's criterion depends on."""

    rank: int
    ss_resid: float


class _Candidate(NamedTuple):
    """A model that has one term more or fewer than the current one, and the test of that term."""

    label: str
    size: _Size
    test: Wald


def drop_terms(inference: Inference) -> Table:
    """R's drop1: the test and the criterion for leaving out each term that no other contains."""
    fit = inference.fit
    fit.check_one_stratum("Dropping terms")
    submodels = Submodels(fit)
    current = _Size(fit.qr.rank, fit.ss_resid)
    candidates = []
    for position in _may_leave(submodels, submodels.all_terms):
        test = inference.wald(submodels.lost(submodels.all_terms - {position}))
        size = _Size(current.rank - test.df, current.ss_resid + test.sum_sq)
        candidates.append(_Candidate(submodels.formula.term_labels[position], size, test))
    return _table(inference, "Dropping one term", current, candidates)


def add_terms(inference: Inference, options: Options, terms: Scope) -> Table:
    """R's add1: the test and the criterion for adding each of these terms."""
    options = _with_names_of(options, terms)
    largest = _enlarged(inference, options, _scope_text(inference.fit, terms))
    submodels = Submodels(largest.fit)
    formula = inference.fit.design.formula
    present = submodels.positions(formula)
    entering = _may_enter(submodels, present)
    if not entering:
        raise LinmodError("The model already has every one of those terms. Name terms that it lacks.")
    lost = submodels.lost(present)
    current = _size(largest.fit, lost)
    candidates = []
    for position in entering:
        if inference.covariance.choice.kind == "classical":
            test = _classical_gain(largest, lost, submodels.lost(present | {position}))
        else:
            # A robust covariance comes from the candidate's own residuals, so the candidate must be fitted.
            test = _test_beyond(_refit(submodels, present | {position}, options).inference, formula)
        size = _Size(current.rank + test.df, current.ss_resid - test.sum_sq)
        candidates.append(_Candidate(submodels.formula.term_labels[position], size, test))
    return _table(Inference(largest.fit, inference.covariance), "Adding one term", current, candidates)


def _may_leave(submodels: Submodels, current: Positions) -> list[int]:
    """The present terms, except for those that are part of an interaction which is present too."""
    return [position for position in sorted(current) if current.isdisjoint(submodels.containing[position])]


def _may_enter(submodels: Submodels, current: Positions) -> list[int]:
    """The absent terms, except for an interaction of which some part is absent too."""
    absent = submodels.all_terms - current
    return sorted(absent.difference(*(submodels.containing[position] for position in absent)))


def _classical_gain(largest: Inference, lost: Floats, still_lost: Floats) -> Wald:
    """The test of what one more term recovers. As in R, it is against the residual variance with that term alone."""
    fit = largest.fit
    error = ErrorVariance.from_sum_sq(_size(fit, still_lost).ss_resid, fit.df_resid + still_lost.shape[1])
    return largest.wald(outside(lost, still_lost), error=error)


def _test_beyond(inference: Inference, smaller: Formula) -> Wald:
    """The test of all that a model fits beyond the terms of a smaller formula."""
    submodels = Submodels(inference.fit)
    return inference.wald(submodels.lost(submodels.positions(smaller)))


def _table(inference: Inference, title: str, current: _Size, candidates: list[_Candidate]) -> Table:
    """The current model, which has no test, and then a row for each candidate."""
    fit = inference.fit
    sizes = [current, *(candidate.size for candidate in candidates)]
    tests = [candidate.test for candidate in candidates]
    columns = {
        "df": [math.nan, *(test.df for test in tests)],
        "sum_sq": [math.nan, *(test.sum_sq for test in tests)],
        "rss": [size.ss_resid for size in sizes],
        "aic": [fit.criterion(_AIC_PENALTY, size.rank, size.ss_resid) for size in sizes],
        "statistic": [math.nan, *(test.statistic for test in tests)],
        "p_value": [math.nan, *(test.p_value for test in tests)],
    }
    arrays = {name: np.array(values, float) for name, values in columns.items()}
    labels = ["<none>", *(candidate.label for candidate in candidates)]
    notes = [inference.note, *blank_notes(inference, labels[1:], tests)]
    return titled(arrays, f"{title} ({counted(fit.nobs, _unit(fit))})", *notes, index=labels, headings=F_HEADING)


def _unit(fit: Fit) -> str:
    """What `nobs` counts."""
    return "observation" if fit.sample.row_filter.has_frequencies else "row"


def _enlarged(inference: Inference, options: Options, *extras: str) -> Inference:
    """The model with more terms, among which `.` stands for its own. No robust covariance is estimated for it."""
    fit = inference.fit
    fit.check_one_stratum("Selecting terms")
    texts = [f"({extra})" for extra in extras if extra]
    if not texts:
        return inference
    current = fit.design.formula
    text = update_formula(current, f". ~ . + {' + '.join(texts)}")
    formula = parse_formula(text)
    if formula.intercept != current.intercept or formula.offsets != current.offsets or formula.strata:
        raise LinmodError("Candidate terms cannot change the intercept, offsets or Error(). Use update() for that.")
    largest = estimate(text, fit.sample.source, options, dot=(), infer=False).inference
    if largest.fit.nobs < fit.nobs:
        warn(f"Candidates have missing values, so all models use {largest.fit.nobs:,} of {fit.nobs:,} {_unit(fit)}s.")
    return largest


def _model_in(scope: Scope) -> FittedModel | None:
    if scope is None or isinstance(scope, str):
        return None
    if hasattr(scope, "_inference"):
        return cast(FittedModel, scope)
    if isinstance(scope, Collection) and all(isinstance(term, str) for term in scope):
        return None
    raise LinmodError("Give terms as text, such as 'a + b', as a list of such texts, or as one fitted model.")


def _with_names_of(options: Options, *scopes: Scope) -> Options:
    """A model's terms may need what was in its `env`."""
    for model in map(_model_in, scopes):
        if model is not None:
            options = options._replace(env={**model._options.env, **options.env})
    return options


def _terms_text(fit: Fit, terms: Scope) -> str:
    """Terms as the right side of a formula. R's spellings, `~ a + b` and `. ~ a + b`, are accepted too."""
    if (model := _model_in(terms)) is not None:
        formula = inference_of(model).fit.design.formula
        for term in formula.absorbed:
            if term not in fit.design.formula.absorbed:
                raise LinmodError(
                    f"The other model absorbs {term.text}, and absorbed terms cannot be candidates. "
                    "Absorb the same terms in both, or write it before the '|' as a factor."
                )
        return " + ".join(map(formula.term_text, formula.terms))
    text = terms if isinstance(terms, str) else " + ".join(cast(Sequence[str] | None, terms) or ())
    return text.partition("~")[2] if text.lstrip(". ").startswith("~") else text


def _scope_text(fit: Fit, scope: Scope) -> str:
    """A scope's terms. Where the model's own terms would offer nothing, `.` stands for the data's other columns."""
    text, formula = _terms_text(fit, scope), fit.design.formula
    if not text or (formula.terms and text.strip() != "."):
        return text
    absorbed = fit.sample.side_columns.absorbed_columns
    others = [name for name in fit.sample.source.dot_names if name not in absorbed]
    expanded = parse_formula(f"{formula.response.text} ~ {text}", others)
    return expanded.right_side() if expanded.terms or expanded.offsets else ""


def step(inference: Inference, options: Options, scope: Scope, keep: Scope, direction: str, criterion: str) -> Estimate:
    """R's step: add or drop one term at a time, for as long as that lowers the criterion."""
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    formula = inference.fit.design.formula
    options = _with_names_of(options, scope, keep)
    kept = _terms_text(inference.fit, keep)
    largest = _enlarged(inference, options, _scope_text(inference.fit, scope), kept)
    submodels = Submodels(largest.fit)
    locked: Positions = frozenset()
    if kept:
        locked = submodels.positions(parse_formula(update_formula(formula, kept)))
    start = submodels.positions(formula)
    _check_has_choice(submodels, start, locked, direction)
    penalty = _AIC_PENALTY if criterion == "aic" else math.log(submodels.fit.nobs)
    visited = _search(submodels, start | locked, locked, direction, penalty)
    path = SearchPath(criterion, tuple(_steps(submodels, visited, penalty)))
    return _refit(submodels, visited[-1], options)._replace(path=path)


def _steps(submodels: Submodels, visited: list[Positions], penalty: float) -> list[Step]:
    fit = submodels.fit
    changes = ["<start>"]
    for before, after in itertools.pairwise(visited):
        (position,) = before ^ after
        changes.append(f"{'+' if position in after else '-'} {submodels.formula.term_labels[position]}")
    sizes = [_size(fit, submodels.lost(positions)) for positions in visited]
    return [
        Step(change, fit.df_resid + fit.qr.rank - size.rank, size.ss_resid, fit.criterion(penalty, *size))
        for change, size in zip(changes, sizes)
    ]


def path_table(estimate: Estimate) -> Table:
    """R's `step(...)$anova`: the first model, and then each move with the model that it led to."""
    if estimate.path is None:
        raise LinmodError(
            "Only the model that step() returns has a path, and update, extend and save do not keep it. "
            "Write model.step().path."
        )
    criterion, steps = estimate.path
    df_resid = np.array([step.df_resid for step in steps], float)
    rss = np.array([step.ss_resid for step in steps])
    columns = {
        "df": np.abs(np.diff(df_resid, prepend=math.nan)),
        "sum_sq": np.abs(np.diff(rss, prepend=math.nan)),
        "df_resid": df_resid,
        "rss": rss,
        criterion: np.array([step.score for step in steps]),
    }
    fit = estimate.inference.fit
    title = f"Stepwise selection by {criterion.upper()} ({counted(fit.nobs, _unit(fit))})"
    note = "df and sum_sq are those of the term that was added or dropped, so the start has none."
    return titled(columns, title, note, index=pd.Index([step.change for step in steps], name="step"))


def _check_has_choice(submodels: Submodels, start: Positions, locked: Positions, direction: str) -> None:
    """Refuse a search with nothing to choose from, since the model it returned would seem to have been chosen."""
    if direction == "backward":
        if not start and not locked:
            raise LinmodError("The model has no term to drop. Start from the largest model, or use direction='both'.")
    elif start == submodels.all_terms and (direction == "forward" or start <= locked):
        raise LinmodError(
            "step has no term to add or drop. Name terms that may enter, as in step('a + b'), "
            "or write step('.') for all the data's other columns."
        )


def _search(
    submodels: Submodels, start: Positions, locked: Positions, direction: str, penalty: float
) -> list[Positions]:
    """The models on the way to one at which no step lowers the criterion. Steps respect marginality, as R's do."""

    def score(positions: Positions) -> float:
        return submodels.fit.criterion(penalty, *_size(submodels.fit, submodels.lost(positions)))

    visited = [start]
    while True:
        current = visited[-1]
        current_score = score(current)
        best, best_gain = current, _LEAST_GAIN
        for neighbour in _neighbours(submodels, current, locked, direction):
            gain = current_score - score(neighbour)
            if len(neighbour) < len(current) and abs(gain) < _SAME_CRITERION:
                # Dropping a wholly aliased term changes nothing. It counts as a small gain, so that the term goes.
                gain = 2 * _LEAST_GAIN
            if gain > best_gain:
                best, best_gain = neighbour, gain
        if best == current:
            return visited
        visited.append(best)


def _neighbours(submodels: Submodels, current: Positions, locked: Positions, direction: str) -> list[Positions]:
    """The models that are one step away. One with neither a term nor an intercept is no model."""
    neighbours = []
    if direction != "forward":
        neighbours += [current - {position} for position in _may_leave(submodels, current) if position not in locked]
    if direction != "backward":
        neighbours += [current | {position} for position in _may_enter(submodels, current)]
    return [terms for terms in neighbours if terms or submodels.formula.has_baseline]


def _refit(submodels: Submodels, positions: Positions, options: Options) -> Estimate:
    """The model with only these terms, on the rows that are complete for all."""
    largest = submodels.formula
    right = largest.right_side(submodels.terms[position] for position in sorted(positions))
    text = f"{largest.response.text} ~ {right}"
    formula = parse_formula(text)
    incomplete = [node for node in largest.variables if label_of(node) in submodels.fit.dropped.by_variable]
    required = (*options.required, *(node for node in incomplete if node not in formula.variables))
    return estimate(text, submodels.fit.sample.source, options._replace(required=required), dot=())


def _size(fit: Fit, lost: Floats) -> _Size:
    """The size of the submodel that cannot fit these directions."""
    rounding = _PERFECT_FIT * fit.solution.shifted_response_norm
    unexplained = lost.T @ fit.solution.effects
    ss_resid = fit.ss_resid + float(unexplained @ unexplained)
    return _Size(fit.qr.rank - lost.shape[1], max(ss_resid, rounding**2))

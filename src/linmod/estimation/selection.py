"""Dropping and adding terms. Every candidate is a submodel of one triangle, so all share one set of rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.fit.result import Fit
from linmod.formula.syntax import label_of
from linmod.formula.terms import parse_formula, update_formula
from linmod.inference.effects.settings import Names
from linmod.inference.inference import Inference, Wald
from linmod.inference.tests.submodels import Positions, Submodels
from linmod.linalg.subspace import outside

_LEAST_GAIN = 1e-7
"""A step must lower the criterion by more than rounding error could."""
_SAME_CRITERION = 1e-9
_PERFECT_FIT = 1e-14
"""Residuals below this share of the response are rounding error, and one such fit is as good as another."""


class _Size(NamedTuple):
    """All that a model's criterion depends on."""

    rank: int
    ss_resid: float


def drop_terms(inference: Inference) -> Table:
    fit, space = inference.fit, Submodels(inference.fit)
    free = [position for position, above in enumerate(space.above) if not above]
    changes = [inference.wald(space.lost(space.all_terms - {position})) for position in free]
    labels = [space.formula.term_labels[position] for position in free]
    return _table(fit, inference.note, "Dropping one term", labels, changes, _Size(fit.qr.rank, fit.ss_resid), -1)


def add_terms(inference: Inference, options: Options, terms: str | Sequence[str]) -> Table:
    current = inference.fit.design.formula
    space = Submodels(_enlarged(inference.fit, options, _scope_text(inference.fit, terms)))
    base = space.positions(current)
    candidates = _may_enter(space, base)
    if not candidates:
        raise LinmodError("The model already has every one of those terms. Name terms that it lacks.")
    lost, changes = space.lost(base), []
    for position in candidates:
        if inference.covariance.choice.kind == "classical":
            changes.append(_classical_gain(space.fit, lost, space.lost(base | {position})))
        else:  # a robust covariance comes from the candidate's own residuals
            candidate = _refit(space, base | {position}, options).inference
            own = Submodels(candidate.fit)
            changes.append(candidate.wald(own.lost(own.positions(current))))
    labels = [space.formula.term_labels[position] for position in candidates]
    return _table(space.fit, inference.note, "Adding one term", labels, changes, _size(space.fit, lost), 1)


def _may_enter(space: Submodels, current: Positions) -> list[int]:
    """The absent terms, except for an interaction of which some part is absent too."""
    absent = space.all_terms - current
    return sorted(absent.difference(*(space.above[position] for position in absent)))


def _classical_gain(fit: Fit, lost: Floats, still_lost: Floats) -> Wald:
    """As in R, each addition is tested against its own residual variance."""
    gained, (rank, rss) = outside(lost, still_lost).T @ fit.solution.effects, _size(fit, still_lost)
    df, df_resid, sum_sq = len(gained), fit.nobs - rank, float(gained @ gained)
    with np.errstate(all="ignore"):
        statistic = float(np.float64(sum_sq) / df / rss * df_resid)
    return Wald(df, sum_sq, statistic, float(special.fdtrc(df, df_resid, statistic)), df_resid)


def _table(fit: Fit, note: str, title: str, labels: list[str], changes: list[Wald], base: _Size, sign: int) -> Table:
    rank, rss = base
    rows = [(math.nan, math.nan, rss, fit.criterion(2, rank, rss), math.nan, math.nan)]
    for change in changes:
        changed = rss - sign * change.sum_sq
        aic = fit.criterion(2, rank + sign * change.df, changed)
        rows.append((change.df, change.sum_sq, changed, aic, change.statistic, change.p_value))
    columns = dict(zip(("df", "sum_sq", "rss", "aic", "statistic", "p_value"), np.array(rows).T))
    return titled(columns, f"{title} ({counted(fit.nobs, 'row')})", note, index=["<none>", *labels])


def _enlarged(fit: Fit, options: Options, *extras: str) -> Fit:
    """The fit with more terms. Among them, `.` stands for the model's own."""
    texts = [extra for extra in extras if extra]
    if not texts:
        return fit
    text = update_formula(fit.design.formula, f". ~ . + ({') + ('.join(texts)})")
    formula = parse_formula(text)
    if (formula.intercept, formula.offsets) != (fit.design.formula.intercept, fit.design.formula.offsets):
        raise LinmodError("Candidate terms cannot change the intercept or the offsets. Use update() for that.")
    largest = estimate(text, fit.sample.source, options, dot=(), infer=False).inference.fit
    if largest.nobs < fit.nobs:
        warn(f"Candidates have missing values, so all models use {largest.nobs:,} of {fit.nobs:,} rows.")
    return largest


def _terms_text(terms: Names) -> str:
    text = terms if isinstance(terms, str) else " + ".join(terms or ())
    return text.partition("~")[2] if text.lstrip(". ").startswith("~") else text


def _scope_text(fit: Fit, scope: Names) -> str:
    """A scope's terms. Where the model's own terms would offer nothing, `.` stands for the data's other columns."""
    text, formula = _terms_text(scope), fit.design.formula
    if not text or (formula.terms and text.strip() != "."):
        return text
    expanded = parse_formula(f"{formula.response.text} ~ {text}", fit.sample.source.dot_names)
    return expanded.right_side() if expanded.terms or expanded.offsets else ""


def step(inference: Inference, options: Options, scope: Names, keep: Names, direction: str, criterion: str) -> Estimate:
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    formula = inference.fit.design.formula
    space = Submodels(_enlarged(inference.fit, options, _scope_text(inference.fit, scope), _terms_text(keep)))
    locked = space.positions(parse_formula(update_formula(formula, _terms_text(keep)))) if keep else frozenset()
    start = space.positions(formula)
    _check_has_choice(space, start, locked, direction)
    penalty = 2 if criterion == "aic" else math.log(space.fit.nobs)
    return _refit(space, _search(space, start | locked, locked, direction, penalty), options)


def _check_has_choice(space: Submodels, start: Positions, locked: Positions, direction: str) -> None:
    """Refuse a search with nothing to choose from, since the model it returned would seem to have been chosen."""
    if direction == "backward":
        if not start and not locked:
            raise LinmodError("The model has no term to drop. Start from the largest model, or use direction='both'.")
    elif start == space.all_terms and (direction == "forward" or start <= locked):
        raise LinmodError(
            "step has no term to add or drop. Name terms that may enter, as in step('a + b'), "
            "or write step('.') for all the data's other columns."
        )


def _search(space: Submodels, current: Positions, locked: Positions, direction: str, penalty: float) -> Positions:
    """The terms at which no single step lowers the criterion. Steps respect marginality, as R's do."""

    def score(positions: Positions) -> float:
        return space.fit.criterion(penalty, *_size(space.fit, space.lost(positions)))

    def gain(move: Positions) -> float:
        change = best - score(move)
        # Dropping a term that is wholly aliased changes nothing, and counts as a small gain so that the term goes.
        return 2 * _LEAST_GAIN if len(move) < len(current) and abs(change) < _SAME_CRITERION else change

    while True:
        best, moves = score(current), []
        if direction != "forward":
            moves += [current - {p} for p in sorted(current - locked) if current.isdisjoint(space.above[p])]
        if direction != "backward":
            moves += [current | {p} for p in _may_enter(space, current)]
        gains = {move: gain(move) for move in moves if move or space.formula.intercept}
        if not any(value > _LEAST_GAIN for value in gains.values()):
            return current
        current = max(gains, key=gains.__getitem__)


def _refit(space: Submodels, positions: Positions, options: Options) -> Estimate:
    """The model with only these terms, on the rows that are complete for all."""
    largest = space.formula
    right = largest.right_side(space.terms[position] for position in sorted(positions))
    text = f"{largest.response.text} ~ {right}"
    formula = parse_formula(text)
    incomplete = [node for node in largest.variables if label_of(node) in space.fit.dropped.by_variable]
    required = (*options.required, *(node for node in incomplete if node not in formula.variables))
    return estimate(text, space.fit.sample.source, options._replace(required=required), dot=())


def _size(fit: Fit, lost: Floats) -> _Size:
    """Of the submodel that cannot fit these directions."""
    rounding = _PERFECT_FIT * fit.solution.shifted_response_norm
    unexplained = lost.T @ fit.solution.effects
    return _Size(fit.qr.rank - lost.shape[1], max(fit.ss_resid + float(unexplained @ unexplained), rounding**2))

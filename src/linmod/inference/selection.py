"""Dropping and adding terms. Every candidate is a submodel of one triangle, so all share one set of rows."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.fit import Fit
from linmod.formula.algebra import Term
from linmod.formula.syntax import label_of
from linmod.formula.terms import Formula, parse_formula, update_formula
from linmod.inference.anova import containing, submodel
from linmod.inference.estimation import Options, estimate_on
from linmod.inference.inference import Inference, Wald
from linmod.inference.settings import Names
from linmod.linalg.subspace import lost_without, outside


def drop_terms(inference: Inference) -> Table:
    fit, design = inference.fit, inference.fit.design
    free = [position for position, above in enumerate(containing(design.formula.terms)) if not above]
    changes = [inference.wald(lost_without(fit.solution, design.coding.term_columns[position])) for position in free]
    labels = [design.formula.term_labels[position] for position in free]
    return _table(inference, "Dropping one term", labels, changes, fit.solution.rank, fit.ss_resid, -1)


def add_terms(inference: Inference, options: Options, terms: str | Sequence[str]) -> Table:
    largest = _enlarged(inference, options, terms)
    space = _Submodels(largest.fit)
    base = space.positions(inference.fit.design.formula)
    candidates = [position for position in range(len(space.terms)) if position not in base]
    if not candidates:
        raise LinmodError("The model already has every one of those terms. Name terms that it lacks.")
    lost = space.lost(base)
    rank, rss = space.summary(lost)
    changes = []
    for position in candidates:
        still_lost = space.lost(base | {position})
        change, (larger_rank, larger_rss) = largest.wald(outside(lost, still_lost)), space.summary(still_lost)
        changes.append(
            change if largest.covariance.meat is not None else _against(change, largest.fit, larger_rank, larger_rss)
        )
    labels = [space.formula.term_labels[position] for position in candidates]
    return _table(largest, "Adding one term", labels, changes, rank, rss, 1)


def _against(change: Wald, fit: Fit, rank: int, rss: float) -> Wald:
    """R tests each addition against its own residual variance, not the largest model's."""
    df_resid = fit.nobs - rank
    with np.errstate(all="ignore"):
        statistic = float(np.float64(change.sum_sq) / change.df / rss * df_resid)
    return change._replace(statistic=statistic, p_value=float(special.fdtrc(change.df, df_resid, statistic)))


def _table(
    inference: Inference, title: str, labels: list[str], changes: list[Wald], rank: int, rss: float, sign: int
) -> Table:
    rows = [(math.nan, math.nan, rss, inference.fit.criterion(2, rank, rss), math.nan, math.nan)]
    for change in changes:
        changed = rss - sign * change.sum_sq
        aic = inference.fit.criterion(2, rank + sign * change.df, changed)
        rows.append((change.df, change.sum_sq, changed, aic, change.statistic, change.p_value))
    columns = dict(zip(("df", "sum_sq", "rss", "aic", "statistic", "p_value"), np.array(rows).T))
    return titled(columns, f"{title} ({counted(inference.fit.nobs, 'row')})", inference.note, index=["<none>", *labels])


def _enlarged(inference: Inference, options: Options, *extras: Names) -> Inference:
    """The model with more terms. Among them, `.` stands for the model's own."""
    fit, texts = inference.fit, [_terms_text(extra) for extra in extras if extra]
    if not texts:
        return inference
    formula = parse_formula(update_formula(fit.design.formula, f". ~ . + ({') + ('.join(texts)})"))
    if (formula.intercept, formula.offsets) != (fit.design.formula.intercept, fit.design.formula.offsets):
        raise LinmodError("Candidate terms cannot change the intercept or the offsets. Use update() for that.")
    largest, _ = estimate_on(formula, fit.sample.source, options)
    if largest.fit.nobs < fit.nobs:
        warn(f"Candidates have missing values, so all models use {largest.fit.nobs:,} of {fit.nobs:,} rows.")
    return largest


def _terms_text(terms: str | Sequence[str]) -> str:
    text = terms if isinstance(terms, str) else " + ".join(terms)
    return text.partition("~")[2] if text.lstrip(". ").startswith("~") else text


def step(
    inference: Inference, options: Options, scope: Names, keep: Names, direction: str, criterion: str
) -> tuple[Inference, Options]:
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    start, largest = inference.fit.design.formula, _enlarged(inference, options, scope, keep).fit
    space = _Submodels(largest)
    locked = space.positions(parse_formula(update_formula(start, _terms_text(keep)))) if keep else frozenset()
    chosen = _search(
        space, space.positions(start) | locked, locked, direction, 2 if criterion == "aic" else math.log(largest.nobs)
    )
    formula = parse_formula(
        f"{start.response.text} ~ {space.formula.right_side(space.terms[p] for p in sorted(chosen))}"
    )
    # The chosen model stays on the rows that it was chosen on.
    incomplete = [node for node in space.formula.variables if label_of(node) in largest.dropped.by_variable]
    required = (*options.required, *(node for node in incomplete if node not in formula.variables))
    return estimate_on(formula, largest.sample.source, options._replace(required=required))


def _search(
    space: "_Submodels", current: frozenset[int], locked: frozenset[int], direction: str, penalty: float
) -> frozenset[int]:
    """The terms at which no single step lowers the criterion. Steps respect marginality, as R's do."""

    def score(positions: frozenset[int]) -> float:
        return space.fit.criterion(penalty, *space.summary(space.lost(positions)))

    best = score(current)
    while True:
        moves = []
        if direction != "forward":
            moves += [current - {p} for p in sorted(current - locked) if current.isdisjoint(space.above[p])]
        if direction != "backward":
            absent = [p for p in range(len(space.terms)) if p not in current]
            moves += [current | {p} for p in absent if not any(p in space.above[other] for other in absent)]
        scored = [(score(move), move) for move in moves if move or space.formula.intercept]
        # A term that is wholly aliased changes nothing, and goes.
        scored = [
            (value - 2e-7 * (len(move) < len(current) and abs(value - best) < 1e-9), move) for value, move in scored
        ]
        value, move = min(scored, key=lambda pair: pair[0], default=(best, current))
        if not value < best - 1e-7:
            return current
        best, current = score(move), move


class _Submodels:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.formula = fit, fit.design.formula
        self.terms, self.above = self.formula.terms, containing(self.formula.terms)

    def positions(self, formula: Formula) -> frozenset[int]:
        wanted = {frozenset(formula.variables[v] for v in term) for term in formula.terms}
        return frozenset(
            p for p, term in enumerate(self.terms) if frozenset(self.formula.variables[v] for v in term) in wanted
        )

    @cached_property
    def _margins(self) -> list[list[frozenset[int]]]:
        """For each term, what is left of it without each of its factors."""
        is_factor = self.fit.design.is_factor
        return [[frozenset(term) - {v} for v in term if is_factor[v]] for term in self.terms]

    def lost(self, positions: frozenset[int]) -> Floats:
        """What the model with only these terms cannot fit."""
        design, solution = self.fit.design, self.fit.solution
        chosen: tuple[Term, ...] = tuple(self.terms[position] for position in sorted(positions))
        present = {frozenset(term) for term in chosen + ((),) * self.formula.intercept}
        if all(margin in present for position in positions for margin in self._margins[position]):
            absent = [c for p, columns in enumerate(design.coding.term_columns) if p not in positions for c in columns]
            return lost_without(solution, absent)
        # Without its margins a term is coded with more columns than it has in the largest model.
        return outside(np.eye(solution.rank), submodel(solution, design.express(chosen)[0])[1])

    def summary(self, lost: Floats) -> tuple[int, float]:
        """The rank and residual sum of squares."""
        unexplained = lost.T @ self.fit.solution.effects
        return self.fit.solution.rank - lost.shape[1], self.fit.ss_resid + float(unexplained @ unexplained)

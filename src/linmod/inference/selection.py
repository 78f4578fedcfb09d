"""Dropping and adding terms. Every candidate is a submodel of one triangle, so all share one set of rows."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice, counted, warn
from linmod.fit import Fit, fit_formula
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
    return _table(fit, inference.note, "Dropping one term", labels, changes, (fit.solution.rank, fit.ss_resid), -1)


def add_terms(inference: Inference, options: Options, terms: str | Sequence[str]) -> Table:
    current, space = inference.fit.design.formula, _Submodels(_enlarged(inference.fit, options, terms))
    base = space.positions(current)
    candidates = [position for position in range(len(space.terms)) if position not in base]
    if not candidates:
        raise LinmodError("The model already has every one of those terms. Name terms that it lacks.")
    lost, changes = space.lost(base), []
    for position in candidates:
        if inference.covariance.choice.kind == "classical":
            changes.append(_classical_gain(space, lost, space.lost(base | {position})))
        else:  # a robust covariance comes from the candidate's own residuals
            candidate, _ = space.estimate(base | {position}, options)
            own = _Submodels(candidate.fit)
            changes.append(candidate.wald(own.lost(own.positions(current))))
    labels = [space.formula.term_labels[position] for position in candidates]
    return _table(space.fit, inference.note, "Adding one term", labels, changes, space.summary(lost), 1)


def _classical_gain(space: "_Submodels", lost: Floats, still_lost: Floats) -> Wald:
    """As in R, each addition is tested against its own residual variance."""
    gained, (rank, rss) = outside(lost, still_lost).T @ space.fit.solution.effects, space.summary(still_lost)
    df, df_resid, sum_sq = len(gained), space.fit.nobs - rank, float(gained @ gained)
    with np.errstate(all="ignore"):
        statistic = float(np.float64(sum_sq) / df / rss * df_resid)
    return Wald(df, sum_sq, statistic, special.fdtrc(df, df_resid, statistic), df_resid)


def _table(
    fit: Fit, note: str, title: str, labels: list[str], changes: list[Wald], base: tuple[int, float], sign: int
) -> Table:
    rank, rss = base
    rows = [(math.nan, math.nan, rss, fit.criterion(2, rank, rss), math.nan, math.nan)]
    for change in changes:
        changed = rss - sign * change.sum_sq
        aic = fit.criterion(2, rank + sign * change.df, changed)
        rows.append((change.df, change.sum_sq, changed, aic, change.statistic, change.p_value))
    columns = dict(zip(("df", "sum_sq", "rss", "aic", "statistic", "p_value"), np.array(rows).T))
    return titled(columns, f"{title} ({counted(fit.nobs, 'row')})", note, index=["<none>", *labels])


def _enlarged(fit: Fit, options: Options, *extras: Names) -> Fit:
    """The fit with more terms. Among them, `.` stands for the model's own."""
    texts = [_terms_text(extra) for extra in extras if extra]
    if not texts:
        return fit
    formula = parse_formula(update_formula(fit.design.formula, f". ~ . + ({') + ('.join(texts)})"))
    if (formula.intercept, formula.offsets) != (fit.design.formula.intercept, fit.design.formula.offsets):
        raise LinmodError("Candidate terms cannot change the intercept or the offsets. Use update() for that.")
    largest = fit_formula(formula, fit.sample.source, options.for_rows(), options.missing)
    if largest.nobs < fit.nobs:
        warn(f"Candidates have missing values, so all models use {largest.nobs:,} of {fit.nobs:,} rows.")
    return largest


def _terms_text(terms: str | Sequence[str]) -> str:
    text = terms if isinstance(terms, str) else " + ".join(terms)
    return text.partition("~")[2] if text.lstrip(". ").startswith("~") else text


def step(
    inference: Inference, options: Options, scope: Names, keep: Names, direction: str, criterion: str
) -> tuple[Inference, Options]:
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    start, space = inference.fit.design.formula, _Submodels(_enlarged(inference.fit, options, scope, keep))
    locked = space.positions(parse_formula(update_formula(start, _terms_text(keep)))) if keep else frozenset()
    penalty = 2 if criterion == "aic" else math.log(space.fit.nobs)
    return space.estimate(_search(space, space.positions(start) | locked, locked, direction, penalty), options)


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

    def estimate(self, positions: frozenset[int], options: Options) -> tuple[Inference, Options]:
        """The model with only these terms, on the rows that are complete for all."""
        right = self.formula.right_side(self.terms[position] for position in sorted(positions))
        formula = parse_formula(f"{self.formula.response.text} ~ {right}")
        incomplete = [node for node in self.formula.variables if label_of(node) in self.fit.dropped.by_variable]
        required = (*options.required, *(node for node in incomplete if node not in formula.variables))
        return estimate_on(formula, self.fit.sample.source, options._replace(required=required))

    def summary(self, lost: Floats) -> tuple[int, float]:
        """The rank and residual sum of squares."""
        rounding = 1e-14 * self.fit.solution.column_norms[-1]  # below this, one perfect fit is as good as another
        unexplained = lost.T @ self.fit.solution.effects
        return self.fit.solution.rank - lost.shape[1], max(
            self.fit.ss_resid + float(unexplained @ unexplained), rounding**2
        )

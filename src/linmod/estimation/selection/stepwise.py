"""R's step: its arguments, the model that it chooses, and the table of its path."""

import itertools
import math

import numpy as np
import pandas as pd

from linmod.display.table import Table, titled
from linmod.errors import LinmodError, check_choice, counted
from linmod.estimation.options import Estimate, Options, SearchPath, Step
from linmod.estimation.selection.criterion import AIC_PENALTY, unit
from linmod.estimation.selection.scope import Scope, enlarged, refit, scope_text, terms_text, with_names_of
from linmod.estimation.selection.search import Visit, search
from linmod.formula.terms import parse_formula, update_formula
from linmod.inference.inference import Inference
from linmod.inference.tests.submodels import Positions, Submodels


def step(inference: Inference, options: Options, scope: Scope, keep: Scope, direction: str, criterion: str) -> Estimate:
    """R's step: add or drop one term at a time, for as long as that lowers the criterion."""
    check_choice("direction", direction, ("both", "backward", "forward"))
    check_choice("criterion", criterion, ("aic", "bic"))
    formula = inference.fit.design.formula
    options = with_names_of(options, scope, keep)
    kept = terms_text(inference.fit, keep)
    largest = enlarged(inference, options, scope_text(inference.fit, scope), kept)
    submodels = Submodels(largest.fit)
    locked: Positions = frozenset()
    if kept:
        locked = submodels.positions(parse_formula(update_formula(formula, kept)))
    start = submodels.positions(formula)
    _check_has_choice(submodels, start, locked, direction)
    penalty = AIC_PENALTY if criterion == "aic" else math.log(submodels.fit.nobs)
    visited = search(submodels, start | locked, locked, direction, penalty)
    path = SearchPath(criterion, tuple(_steps(submodels, visited, penalty)))
    return refit(submodels, visited[-1].terms, options)._replace(path=path)


def _steps(submodels: Submodels, visited: list[Visit], penalty: float) -> list[Step]:
    fit = submodels.fit
    changes = ["<start>"]
    for before, after in itertools.pairwise(visit.terms for visit in visited):
        (position,) = before ^ after
        changes.append(f"{'+' if position in after else '-'} {submodels.formula.term_labels[position]}")
    return [
        Step(change, fit.df_resid + fit.qr.rank - size.rank, size.ss_resid, fit.criterion(penalty, *size))
        for change, (_, size) in zip(changes, visited)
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
    title = f"Stepwise selection by {criterion.upper()} ({counted(fit.nobs, unit(fit))})"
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

"""The analysis of variance of a model with error strata: each term against the residual of each stratum that has it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linmod.display.table import F_HEADING, Table, titled
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.fit.strata.estimates import Residual, Stratum, regress
from linmod.inference.tests.term_hypotheses import TermHypothesis, term_hypotheses, tested_at_zero

_RESIDUALS = "Residuals"


class _Line(NamedTuple):
    stratum: str
    term: str
    df: int
    sum_sq: float
    mean_sq: float
    statistic: float = math.nan
    p_value: float = math.nan
    partial_eta_sq: float = math.nan
    epsilon: float = math.nan
    p_value_gg: float = math.nan


def strata_anova(fit: Fit, kind: int | str, title: str, eta_squared: bool, sphericity: bool) -> Table:
    if fit.strata is None or (sphericity and all(math.isnan(own.epsilon) for own in fit.strata.strata.each)):
        raise LinmodError(
            "sphericity=True needs a stratum of conditions that every subject has, with a residual. "
            "Name them inside Error(), as in y ~ group*time + Error(subject/time)."
        )
    if kind == "overall":
        raise LinmodError("Error() strata have no one residual to test the whole model against. Use type 1, 2 or 3.")
    strata, residuals = fit.strata.strata.each, fit.strata.residuals
    labels = fit.design.formula.term_labels
    hypotheses = dict(zip(labels, term_hypotheses(fit, int(kind))))
    lines = [line for own, residual in zip(strata, residuals) for line in _lines(fit, own, residual, hypotheses)]

    names = ["df", "sum_sq", "mean_sq", "statistic", "p_value"]
    notes = ["Each term is tested against the residuals of its own stratum."]
    if eta_squared:
        names.append("partial_eta_sq")
    if sphericity:
        names += ["epsilon", "p_value_gg"]
        notes.append("epsilon and p_value_gg are Greenhouse and Geisser's. They apply only to strata within subjects.")
    if kind == 3:
        notes.append(tested_at_zero(fit.design))
    without_residual = [own.label for own, residual in zip(strata, residuals) if not residual.df]
    notes += _notes(hypotheses, lines, without_residual)
    index = pd.MultiIndex.from_tuples([(line.stratum, line.term) for line in lines], names=["stratum", "term"])
    columns = {name: np.array([getattr(line, name) for line in lines]) for name in names}
    return titled(columns, title, *notes, index=index, headings=F_HEADING)


def _lines(fit: Fit, stratum: Stratum, residual: Residual, hypotheses: dict[str, TermHypothesis]) -> Iterator[_Line]:
    mean_square = residual.sigma * residual.sigma
    for label, hypothesis in hypotheses.items():
        larger, smaller = (regress(stratum, fit.qr, basis) for basis in hypothesis)
        if (df := larger.rank - smaller.rank) <= 0:
            continue
        # The difference of the two fits keeps the digits that a difference of their sums of squares would lose.
        gap = hypothesis.with_term @ larger.coordinates - hypothesis.without_term @ smaller.coordinates
        length = math.hypot(*(stratum.triangle[:, fit.qr.kept] @ (fit.qr.inverse @ gap)).tolist())
        sum_sq = length * length
        statistic = (length / residual.sigma) ** 2 / df if residual.sigma > 0 else math.nan
        epsilon = stratum.epsilon if residual.sigma > 0 else math.nan
        p_value = float(special.fdtrc(df, residual.df, statistic))
        corrected = float(special.fdtrc(epsilon * df, epsilon * residual.df, statistic))
        eta_sq = statistic * df / (statistic * df + residual.df)
        yield _Line(stratum.label, label, df, sum_sq, sum_sq / df, statistic, p_value, eta_sq, epsilon, corrected)
    if residual.df:
        yield _Line(stratum.label, _RESIDUALS, residual.df, residual.df * mean_square, mean_square)


def _notes(hypotheses: dict[str, TermHypothesis], lines: list[_Line], without_residual: list[str]) -> list[str]:
    strata_of = {label: [line.stratum for line in lines if line.term == label] for label in hypotheses}
    notes = []
    if split := [label for label, strata in strata_of.items() if len(strata) > 1]:
        notes.append(
            f"Partly confounded with the units, and so in several strata: {', '.join(split)}. "
            "Coefficients and means take what they can from the finest."
        )
    unlisted = [label for label, strata in strata_of.items() if not strata]
    if across := [label for label in unlisted if hypotheses[label].df]:
        notes.append(
            f"Left out, since no one stratum can test them: {', '.join(across)}. Their hypotheses draw on several. "
            "Centre any number that they interact with, use type 2, or compare their levels with pairwise()."
        )
    if absent := [label for label in unlisted if not hypotheses[label].df]:
        notes.append(
            f"Not estimable, so left out: {', '.join(absent)}. Other terms explain them, or under type 3 an empty cell "
            "leaves their hypotheses undefined, and type 2 may serve."
        )
    if without_residual:
        notes.append(f"There is no test in {', '.join(without_residual)}, where no degrees of freedom are left.")
    if any(line.term == _RESIDUALS and not line.sum_sq for line in lines):
        notes.append("There is no test in a stratum whose residuals are all zero.")
    return notes

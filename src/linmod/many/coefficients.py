"""The coefficients of many models, as wide tables and as one long one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.estimates import EstimateAxes, EstimateTable, estimate_table
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.inference.distributions import check_level, t_critical, two_sided_p
from linmod.inference.effects.settings import Names
from linmod.many.fitting import Fits
from linmod.many.lines import Lines, adjustment_note
from linmod.many.notes import failed_members, failure_notes, test_notes
from linmod.many.stack.stack import Stack
from linmod.report.selection import select
from linmod.threads import in_parallel

_P_VALUES_AT_ONCE = 2**14
_COST_OF_A_P_VALUE = 20
"""In passes over one value."""
_TITLES = {"estimate": "Coefficients", "stderr": "Standard errors", "statistic": "t statistics", "p_value": "p-values"}


def _of_stack(stack: Stack) -> Lines:
    solutions = stack.solutions
    is_kept = stack.is_kept[:, None]
    with np.errstate(all="ignore"):
        columns = {
            "estimate": np.where(is_kept, solutions.coef, np.nan),
            "stderr": np.where(is_kept, stack.stderr(solutions.coef_directions), np.nan),
            "df": stack.df[:, :, None],
        }
    return Lines.of_stack(stack, stack.design.coding.names.tolist(), columns, stack.is_own[:, None, : solutions.width])


@dataclass(frozen=True, eq=False)
class Coefficients:
    fits: Fits

    @cached_property
    def _lines(self) -> Lines:
        parts = list(map(_of_stack, self.fits.stacks))
        for member, own in self.fits.separate.items():
            estimate = own.by_column(own.fit.solution.coef)
            columns = {"estimate": estimate, "stderr": own.coef_stderr, "df": own.coef_df}
            parts.append(Lines.of_member(member, own.fit.design.coding.names.tolist(), columns))
        return Lines.joined(parts, failed_members(self.fits))

    def _notes(self, with_errors: bool) -> list[str]:
        lines = self._lines
        estimate, stderr = lines.columns["estimate"], lines.columns["stderr"]
        notes = test_notes(self.fits) if with_errors else failure_notes(self.fits)
        if np.isnan(estimate).sum() > len(failed_members(self.fits)) * len(lines.labels):
            notes.append("A coefficient is blank where it is aliased in that model.")
        if len(estimate) < len(self.fits.request) * len(lines.labels):
            notes.append(
                "Each model has only its own levels, and measures a factor from the first of those. A coefficient is "
                "blank where the model has no such column."
            )
        is_robust = self.fits.request.choice.kind != "classical"
        if with_errors and is_robust and (np.isnan(stderr) & ~np.isnan(estimate)).any():
            notes.append("A robust error is blank where it rests on a single row or on too few clusters.")
        return notes

    def wide(self, quantity: str) -> Table:
        lines = self._lines
        if quantity not in lines.columns:
            lines = _with_tests(lines, quantity)
        values = lines.wide(lines.columns[quantity], len(self.fits.request))
        frame = pd.DataFrame(values, self.fits.request.index.view(), list(lines.labels), copy=False)
        return titled(frame, _TITLES[quantity], *self._notes(with_errors=quantity != "estimate"))

    def tidy(self, level: float, keep: Names, drop: Names, adjust: str) -> EstimateTable:
        check_level(level)
        lines = self._lines
        if keep is not None or drop is not None:
            lines = self._selected(keep, drop)
        lines = _with_tests(lines, "p_value").adjusted(adjust)
        estimate, stderr = lines.columns["estimate"].copy(), lines.columns["stderr"].copy()
        # Each quantile of t takes a search, and most models share their degrees of freedom with many others.
        places, distinct = pd.factorize(lines.columns["df"], use_na_sentinel=False)
        with np.errstate(all="ignore"):
            margin = np.asarray(t_critical(distinct, level)).take(places) * stderr
        columns = {
            "estimate": estimate,
            "stderr": stderr,
            "statistic": lines.columns["statistic"],
            "p_value": lines.columns["p_value"],
            "lower": estimate - margin,
            "upper": estimate + margin,
        }
        unadjusted = "" if adjust == "none" else ", which is not adjusted"
        notes = [
            adjustment_note(adjust, "Each coefficient's"),
            f"lower and upper bound a {percent(level)} confidence interval{unadjusted}.",
            *self._notes(with_errors=True),
        ]
        label = f"Estimate, with {percent(level)} interval{unadjusted}"
        axes = EstimateAxes(0, label, True, of_many_models=True, adjustment=adjustment_note(adjust, "The"))
        return estimate_table(columns, "Coefficients", notes, lines.row_labels(self.fits), axes)

    def _selected(self, keep: Names, drop: Names) -> Lines:
        lines = self._lines
        distinct = list({id(design.coding): design for design in self.fits.designs}.values())
        wanted = {name: rank for rank, name in enumerate(select(distinct, keep, drop))}
        ranks = np.array([wanted.get(str(label), -1) for label in lines.labels], np.intp).take(lines.codes)
        chosen = np.flatnonzero(ranks >= 0)
        return lines.take(chosen[np.lexsort([ranks[chosen], lines.members[chosen]])])


def _with_tests(lines: Lines, quantity: str) -> Lines:
    """With the t statistics, and with their p-values if that is the quantity wanted."""
    with np.errstate(all="ignore"):
        statistic = lines.columns["estimate"] / lines.columns["stderr"]
    columns = {**lines.columns, "statistic": statistic}
    if quantity == "p_value":
        columns["p_value"] = _p_values(statistic, lines.columns["df"])
    return lines._replace(columns=columns)


def _p_values(statistic: Floats, df: Floats) -> Floats:
    parts = [slice(start, start + _P_VALUES_AT_ONCE) for start in range(0, len(df) + 1, _P_VALUES_AT_ONCE)]
    work = len(df) * _COST_OF_A_P_VALUE
    return np.concatenate(in_parallel(lambda part: two_sided_p(statistic[part], df[part]), parts, work))

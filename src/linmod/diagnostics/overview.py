"""Every applicable check, in one table."""

import math
from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from linmod.diagnostics.auxiliary import NotApplicableError, testable
from linmod.diagnostics.collinearity import condition_number, vif
from linmod.diagnostics.normality import MAX_SHAPIRO_ROWS, jarque_bera, shapiro_wilk
from linmod.diagnostics.serial import breusch_godfrey, durbin_watson
from linmod.diagnostics.stability import reset
from linmod.diagnostics.variance import breusch_pagan, white
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.inference.distributions import check_level
from linmod.inference.inference import Fitted
from linmod.inference.result import TestResult

_ROBUST = "Use vcov='HC3', weights, or a log response."
_SERIAL = "If the rows are in time order, use vcov='HAC' or add lags."
_SHAPE = "Look for outliers, or transform the response. With many rows this matters only for prediction intervals."
_COLLINEAR = "Centre variables that enter powers or interactions; drop or combine near-duplicates."
_TESTS: list[tuple[Callable[[Fitted], TestResult], str]] = [
    (reset, "Add powers or interactions, or transform a variable."),
    (breusch_pagan, _ROBUST),
    (white, _ROBUST),
    (durbin_watson, _SERIAL),
    (breusch_godfrey, _SERIAL),
    (jarque_bera, _SHAPE),
    (shapiro_wilk, _SHAPE),
]


def diagnose(model: Fitted, alpha: float) -> Table:
    check_level(alpha, "alpha")
    inference = testable(model)
    fit, kind = inference.fit, inference.covariance.choice.kind
    skipped = [shapiro_wilk] if fit.nobs > MAX_SHAPIRO_ROWS else []
    handled = [_ROBUST] * (kind != "classical") + [_SERIAL] * (kind == "HAC")
    rows = {}
    for test, remedy in _TESTS:
        with suppress(NotApplicableError):
            if test not in skipped and not math.isnan((result := test(model)).p_value):
                verdict = "rejected" if result.p_value < alpha else "not rejected"
                advice = "The covariance in use already allows for this." if remedy in handled else remedy
                rows[test.__name__] = (result.statistic, result.p_value, verdict, result.null, advice)
    measures = {"vif": (vif(model)["adjusted"].max() ** 2, 10), "condition_number": (condition_number(model), 30)}
    for name, (value, limit) in measures.items() if fit.df_model > 1 else ():
        null = f"the columns are far from collinear (by rule of thumb, at most {limit})"
        rows[name] = (value, math.nan, "high" if value > limit else "fine", null, _COLLINEAR)
    table = pd.DataFrame(rows.values(), list(rows), ["statistic", "p_value", "result", "null", "remedy"])
    notes = [f"Tests are at the {percent(alpha)} level; a remedy applies where the result is rejected or high."]
    return titled(
        table, f"Diagnostics for {fit.design.formula.text}", *notes, inference.note and f"In reset: {inference.note}"
    )

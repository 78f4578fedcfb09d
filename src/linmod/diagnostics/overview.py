"""Every applicable check, in one table."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from linmod.diagnostics.auxiliary import NotApplicableError, has_sampling_weights, testable
from linmod.diagnostics.collinearity import WITHIN_NOTE, condition_number, vif
from linmod.diagnostics.normality import MAX_SHAPIRO_ROWS, jarque_bera, shapiro_wilk
from linmod.diagnostics.outliers import outlier_test
from linmod.diagnostics.replicates import lack_of_fit, levene_in_full_cells
from linmod.diagnostics.serial import breusch_godfrey, durbin_watson
from linmod.diagnostics.stability import reset
from linmod.diagnostics.transformation import boxcox
from linmod.diagnostics.variance import breusch_pagan, white
from linmod.display.numbers import percent
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.inference.covariances.choice import WITH_LAGS
from linmod.inference.distributions import check_level
from linmod.inference.inference import FittedModel, Inference
from linmod.inference.result import TestResult
from linmod.sample.time.periods import TimeError

_ROBUST = "Use vcov='HC3', weights, or a log response."
_ROBUST_WITH_EFFECTS = "Use cluster= or vcov='HC1', weights, or a log response."
_SERIAL = "Use vcov='HAC', or add lags."
_SERIAL_IN_ROW_ORDER = "If the rows are in time order, name the time with time=, and use vcov='HAC' or add lags."
_SERIAL_WITH_EFFECTS = "If the rows are a panel, name it with panel= and time=, and cluster on its units."
_SERIAL_ARTEFACT = (
    "Probably none is needed. With few rows to each level of a factor, this test can reject too often. "
    "durbin_watson allows for the design, and does not reject."
)
_SHAPE = "Look for outliers, or transform the response. With many rows this matters only for prediction intervals."
_COLLINEAR = "Centre variables that enter powers or interactions; drop or combine near-duplicates."
_ALIASED = "Some terms are exactly confounded: see alias(). Drop one, unless the design intends it."
_FORM = "Add powers or interactions, or transform a variable."
_OUTLIER = "Check the row that diagnostics.outlier_test names, and see whether the conclusions hold without it."
_ALLOWED_FOR = "The covariance in use already allows for this."
_HARMLESS_SHIFT = 0.5
"""A statistic whose mean is off by half its standard deviation rejects about 8% of true nulls at the 5% level."""
_SMALLEST_ALPHA = 1e-15
"""One minus a smaller alpha would round to 1, which is no confidence level."""
_MOST_ROWS_FOR_POWER = 100_000
"""With more rows, the passes that boxcox takes are too slow to make unasked."""
_HIGH_VIF = 10
_HIGH_CONDITION_NUMBER = 30
"""The textbooks' rules of thumb for harmful collinearity."""

_Test = Callable[[FittedModel], TestResult]


class _Check(NamedTuple):
    """A row of the table."""

    statistic: float
    p_value: float
    result: str
    null: str
    remedy: str


class _Tested(NamedTuple):
    """The rows of the tests that apply, and a note on how serial correlation was tested or why it was not."""

    checks: dict[str, _Check]
    time_note: str


def diagnose(model: FittedModel, alpha: float) -> Table:
    check_level(alpha, "alpha")
    inference = testable(model)
    fit = inference.fit
    remedies = _tests_and_remedies(inference)
    biased = [test for test in _biased_by_effects(fit) if test in remedies]
    for test in biased:
        del remedies[test]
    tested = _run_tests(model, remedies, alpha)
    checks = tested.checks | _collinearity_checks(model, fit)
    if _is_serial_artefact(fit, checks):
        checks["breusch_godfrey"] = checks["breusch_godfrey"]._replace(remedy=_SERIAL_ARTEFACT)

    notes = [f"Tests are at the {percent(alpha)} level."]
    if "vif" in checks:
        notes.append("vif and condition_number are rules of thumb, with no p-value.")
        if fit.design.factors:
            notes.append("Neither counts the collinearity that comes only from the coding of factors.")
    if fit.sample.nobs <= _MOST_ROWS_FOR_POWER and (power_note := _power_note(model, checks, alpha)):
        notes.append(power_note)
    if tested.time_note:
        notes.append(tested.time_note)
    notes += _untested_notes(fit, biased)
    if fit.sample.absorbed is not None and "vif" in checks:
        notes.append(WITHIN_NOTE)
    if inference.note:
        notes.append(f"In reset: {inference.note}")
    table = pd.DataFrame(checks.values(), list(checks), list(_Check._fields))
    return titled(table, f"Diagnostics for {fit.design.formula.text}", *notes)


def _run_tests(model: FittedModel, remedies: dict[_Test, str], alpha: float) -> _Tested:
    checks = {}
    time_note = ""
    for test, remedy in remedies.items():
        try:
            result = test(model)
        except NotApplicableError:
            continue
        except TimeError as error:
            time_note = f"Serial correlation was not tested. {str(error).splitlines()[0]}"
            continue
        if test is breusch_godfrey:
            time_note = f"For serial correlation, {result.method[0].lower()}{result.method[1:]}"
        if not math.isnan(result.p_value):
            name = "levene" if test is levene_in_full_cells else test.__name__
            checks[name] = _test_check(result, alpha, remedy)
    return _Tested(checks, time_note)


def _collinearity_checks(model: FittedModel, fit: Fit) -> dict[str, _Check]:
    varying_columns = fit.df_model if fit.sample.absorbed is None else fit.qr.roles.design_width
    if varying_columns < 2:
        return {}
    return {
        # Squaring the adjusted value puts a term of several columns on the scale of the usual VIF.
        "vif": _collinearity_check(vif(model)["adjusted"].max() ** 2, _HIGH_VIF),
        "condition_number": _collinearity_check(condition_number(model, as_coded=False), _HIGH_CONDITION_NUMBER),
    }


def _untested_notes(fit: Fit, biased: list[_Test]) -> list[str]:
    """Which tests the weights or the absorbed effects have ruled out."""
    notes = []
    if has_sampling_weights(fit):
        notes.append("Variance, serial correlation and normality were not tested, since the weights are for sampling.")
    elif fit.weights.repeats:
        notes.append("Serial correlation was not tested, since the repeats that frequencies count have no order.")
    if biased:
        names = " and ".join(test.__name__ for test in biased)
        notes.append(f"Left out: {names}, which would reject too often with so few rows to an absorbed level.")
    return notes


def _test_check(result: TestResult, alpha: float, remedy: str) -> _Check:
    if result.p_value < alpha:
        return _Check(result.statistic, result.p_value, "rejected", result.null, remedy)
    return _Check(result.statistic, result.p_value, "not rejected", result.null, "")


def _power_note(model: FittedModel, checks: dict[str, _Check], alpha: float) -> str:
    """The power of the response that Box and Cox's method suggests, if a check that one could mend has failed."""
    mendable = ("reset", "lack_of_fit", "breusch_pagan", "white", "levene", "jarque_bera", "shapiro_wilk")
    if not any(checks[name].result == "rejected" for name in mendable if name in checks):
        return ""
    try:
        power = boxcox(model, 1 - max(alpha, _SMALLEST_ALPHA))
    except NotApplicableError:
        return ""
    if power.lower <= 1 <= power.upper:
        return ""
    return f"diagnostics.boxcox suggests the response to the power {power.estimate:.2f}, where 0 is its logarithm."


def _biased_by_effects(fit: Fit) -> list[_Test]:
    """A level's T residuals sum to zero, which correlates them by −1/(T − 1) and makes their squares alike."""
    levels = max(0, fit.sample.absorbed_rank - 1)
    # Each is roughly how many standard deviations that moves the statistic's mean under the null.
    shifts = {breusch_pagan: levels**1.5 / fit.nobs, breusch_godfrey: levels / math.sqrt(fit.nobs)}
    return [test for test, shift in shifts.items() if shift > _HARMLESS_SHIFT]


def _is_serial_artefact(fit: Fit, checks: dict[str, _Check]) -> bool:
    """Whether Breusch and Godfrey's test alone rejects, in a design whose blocks would make it do so.

    Dummies correlate a block's residuals just as absorbed effects do. In six blocks of four rows, the test rejects
    over a third of true nulls. Durbin and Watson's takes its distribution from the design, and keeps its level.
    """
    results = {name: check.result for name, check in checks.items()}
    if results.get("breusch_godfrey") != "rejected" or results.get("durbin_watson") != "not rejected":
        return False
    return bool(fit.design.factors) and fit.df_model / math.sqrt(fit.nobs) > _HARMLESS_SHIFT


def _tests_and_remedies(inference: Inference) -> dict[_Test, str]:
    timing = inference.fit.sample.timing
    for_variance = _ROBUST
    if inference.covariance.choice.kind != "classical":
        for_variance = _ALLOWED_FOR
    elif timing is not None and timing.terms.panel is not None:
        for_variance = f"Use cluster={timing.panel_name!r}, weights, or a log response."
    elif inference.fit.sample.absorbed is not None:
        for_variance = _ROBUST_WITH_EFFECTS
    remedies: dict[_Test, str] = {
        reset: _FORM,
        lack_of_fit: _FORM,
        breusch_pagan: for_variance,
        white: for_variance,
        levene_in_full_cells: for_variance,
    }
    if (for_correlation := _serial_remedy(inference)) is not None:
        remedies |= {durbin_watson: for_correlation, breusch_godfrey: for_correlation}
    remedies[jarque_bera] = _SHAPE
    # With more rows, shapiro_wilk would only repeat Jarque-Bera's test.
    if inference.fit.nobs <= MAX_SHAPIRO_ROWS:
        remedies[shapiro_wilk] = _SHAPE
    remedies[outlier_test] = _OUTLIER
    return remedies


def _serial_remedy(inference: Inference) -> str | None:
    """None where serial correlation is not tested: clustered rows are no series, unless they are a panel's in time."""
    timing, clusters = inference.fit.sample.timing, inference.fit.sample.side_columns.clusters
    if inference.covariance.choice.kind in WITH_LAGS:
        return _ALLOWED_FOR
    if timing is None or timing.terms.panel is None:
        if clusters:
            return None
        if inference.fit.sample.absorbed is not None:
            return _SERIAL_WITH_EFFECTS
        return _SERIAL_IN_ROW_ORDER if timing is None else _SERIAL
    if not clusters:
        return f"Use cluster={timing.panel_name!r}; or vcov='DK' if there are many periods and units share shocks."
    if timing.terms.time is None:
        return None
    if any(set(term.variables) <= set(timing.terms.units) for term in clusters):
        return _ALLOWED_FOR
    return f"The clusters allow for this only if each unit of {timing.panel_name} is within one. If not, cluster on it."


def _collinearity_check(value: float, limit: int) -> _Check:
    null = f"the columns are far from collinear (by rule of thumb, at most {limit})"
    if value <= limit:
        return _Check(value, math.nan, "fine", null, "")
    return _Check(value, math.nan, "high", null, _ALIASED if math.isinf(value) else _COLLINEAR)

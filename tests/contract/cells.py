"""How one cell of the matrix is judged: a member's result against the textbook's answer."""

import re
import traceback
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from contract.kinds import contained, fit, new_rows
from contract.members import OF_DIAGNOSTICS, OF_LINMOD, OF_MODEL, OF_MODELS, Given, computed
from contract.refusals import BOOTSTRAP, refusals_of
from contract.textbook import Textbook
from support import assert_close

from linmod import LinmodError, Models, TestResult
from linmod.display.table import Table

MEMBERS = OF_MODEL | {f"linmod.{name}": member for name, member in OF_LINMOD.items()} | OF_DIAGNOSTICS
MEMBERS_OF_MANY = {f"Models.{name}": member for name, member in OF_MODELS.items()}

_TOLERANCE = 1e-6
"""The textbook inverts XᵀWX, and a tiny p-value magnifies its statistic's error. Covariances differ by 1e-3 or more."""
_COVARIANCE_NAMES = {"two-way": "CR1", "HAC": "Newey", "DK": "Driscoll"}
_UNDER_ANOTHER_COVARIANCE = {
    "update classical",
    "update cluster",
    "Models.update cluster",
    "levene",
    *BOOTSTRAP.split(", "),
}
_NUMBER = re.compile(r"-?\d+\.(\d+)(?:e([-+]\d+))?")


def faults_of(case, names, folder):
    """Fit the case's model once, and say what is wrong with each of these members on it."""
    if refusals := refusals_of("lm", case):
        _assert_refuses(lambda: fit(case, folder), refusals)
        return []
    fitted, book = fit(case, folder), Textbook.of(case)
    model = fitted[case.name_among_many] if isinstance(fitted, Models) else fitted
    given = Given(case, folder, contained(new_rows(), case.source, folder / "new"))
    faults = []
    for name in names:
        member, subject = (MEMBERS[name], model) if name in MEMBERS else (MEMBERS_OF_MANY[name], fitted)
        try:
            if refusals := refusals_of(name, case):
                _assert_refuses(partial(member.call, subject, given), refusals)
            else:
                result = computed(member.call(subject, given))
                assert_answers(result, member.answer(book))
                if name not in _UNDER_ANOTHER_COVARIANCE:
                    _assert_names_covariance(result, case)
        except Exception:
            faults.append(f"{name}: {traceback.format_exc(limit=-2)}")
        if name.startswith("plot"):
            plt.close("all")
    return faults


def _assert_refuses(call, refusals):
    try:
        computed(call())
    except LinmodError as error:
        assert any(refusal.remedy in str(error) for refusal in refusals), f"Another refusal than is listed: {error}"
    else:
        raise AssertionError(f"It no longer refuses, as is listed: {refusals}")


def _assert_names_covariance(result, case):
    """Whatever prints a standard error, an interval or a Wald test says so if that is not the classical one."""
    is_inference = isinstance(result, Table) and {"stderr", "lower", "p_value"}.intersection(result.columns)
    is_wald_test = isinstance(result, TestResult) and result.distribution.symbol in ("F", "t")
    if case.covariance != "classical" and (is_inference or is_wald_test):
        notes = result.method if is_wald_test else " ".join(result._notes)
        assert _COVARIANCE_NAMES.get(case.covariance, case.covariance) in notes, result


def assert_answers(result, expected):
    result = computed(result)
    if callable(expected):
        expected(result)
    elif isinstance(result, str):
        _assert_shows(result, expected)
    elif isinstance(result, TestResult):
        df = [] if result.df is None else np.atleast_1d(result.df).tolist()
        _assert_each_close([result.statistic, result.p_value, *df], expected)
    elif isinstance(expected, pd.DataFrame):
        # With error strata the rows are by stratum and term.
        table = result.set_axis(result.index.get_level_values(-1)).loc[expected.index]
        assert_answers(table, {name: expected[name].to_numpy() for name in expected})
    elif isinstance(expected, dict):
        for name, values in expected.items():
            assert_answers(result[name], values)
    else:
        if isinstance(expected, pd.Series):
            assert result.index.tolist() == expected.index.tolist()
        assert_close(result, expected, _TOLERANCE)


def _assert_each_close(actual, expected):
    assert len(actual) == len(expected)
    for own, wanted in zip(actual, expected):
        assert_close(own, wanted, _TOLERANCE)


def _assert_shows(text, values):
    """Each value is in the text, correctly rounded, to at least three digits."""
    found = list(_NUMBER.finditer(text.replace("$-$", "-").replace("−", "-")))
    shown = np.array([float(number[0]) for number in found])
    units = np.array([10.0 ** (int(number[2] or 0) - len(number[1])) for number in found])
    for value in values:
        is_precise = units <= max(1e-5, abs(value) / 100)
        assert (abs(shown - value) <= 0.501 * units)[is_precise].any(), f"{value} is not in\n{text}"

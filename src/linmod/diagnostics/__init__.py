"""Checks of a model's assumptions. Each takes a model; the tests return a `TestResult`.

Under precision weights they apply to the residuals times √w, which the model says have one variance. Under frequencies
they give the numbers of the expanded rows, and with absorbed effects those of the model with dummies. A check that has
no meaning for a model raises `NotApplicableError`.
"""

from linmod.diagnostics.auxiliary import NotApplicableError
from linmod.diagnostics.collinearity import condition_number, vif
from linmod.diagnostics.normality import jarque_bera, shapiro_wilk
from linmod.diagnostics.serial import breusch_godfrey, durbin_watson
from linmod.diagnostics.stability import chow, forecast_test, reset
from linmod.diagnostics.variance import breusch_pagan, white

__all__ = [
    "NotApplicableError",
    "breusch_godfrey",
    "breusch_pagan",
    "chow",
    "condition_number",
    "durbin_watson",
    "forecast_test",
    "jarque_bera",
    "reset",
    "shapiro_wilk",
    "vif",
    "white",
]

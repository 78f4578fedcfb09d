"""Checks of a model's assumptions. Each takes a model; the tests return a `TestResult`.

For a weighted fit they apply to the residuals times √w, which the model says have one variance.
"""

from linmod.diagnostics.collinearity import condition_number, vif
from linmod.diagnostics.normality import jarque_bera, shapiro_wilk
from linmod.diagnostics.serial import breusch_godfrey, durbin_watson
from linmod.diagnostics.stability import chow, forecast_test, reset
from linmod.diagnostics.variance import breusch_pagan, white

__all__ = [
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

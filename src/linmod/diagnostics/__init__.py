"""Checks of a model's assumptions. Each takes a model; the tests return a `TestResult`, and `boxcox` a `BoxCox`.

Under precision weights they apply to the residuals times √w, which the model says have one variance. Under frequencies
they give the numbers of the expanded rows, and with absorbed effects those of the model with dummies. A check that has
no meaning for a model raises `NotApplicableError`.
"""

from linmod.diagnostics.auxiliary import NotApplicableError
from linmod.diagnostics.collinearity import condition_number, vif
from linmod.diagnostics.normality import jarque_bera, shapiro_wilk
from linmod.diagnostics.outliers import OutlierTest, outlier_test
from linmod.diagnostics.replicates import lack_of_fit, levene
from linmod.diagnostics.serial import breusch_godfrey, durbin_watson
from linmod.diagnostics.stability import chow, forecast_test, reset
from linmod.diagnostics.transformation import BoxCox, boxcox
from linmod.diagnostics.variance import breusch_pagan, white

__all__ = [
    "BoxCox",
    "NotApplicableError",
    "OutlierTest",
    "boxcox",
    "breusch_godfrey",
    "breusch_pagan",
    "chow",
    "condition_number",
    "durbin_watson",
    "forecast_test",
    "jarque_bera",
    "lack_of_fit",
    "levene",
    "outlier_test",
    "reset",
    "shapiro_wilk",
    "vif",
    "white",
]

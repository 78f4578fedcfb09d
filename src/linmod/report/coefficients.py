"""The coefficients and their standard errors, labelled with the names of the design's columns."""

import pandas as pd

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.inference.inference import Inference

ANY_LEVEL = 0.95
"""`Inference.coef_columns` needs a confidence level even from a caller that will not read the intervals."""
MOST_DIGITS = 17
"""This many digits identify any float64, so more would show nothing."""


def _names(inference: Inference) -> pd.Index:
    """A view of the columns' names, so that renaming a result's index cannot change the model."""
    return inference.fit.design.coding.names.view()


def _series(inference: Inference, values: Floats, name: str) -> pd.Series:
    return pd.Series(values, _names(inference), name=name, copy=False)


def estimates(inference: Inference) -> pd.Series:
    return _series(inference, inference.by_column(inference.fit.solution.coef), "estimate")


def standard_errors(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_stderr.copy(), "stderr")


def t_values(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_columns(ANY_LEVEL)["statistic"], "statistic")


def p_values(inference: Inference) -> pd.Series:
    return _series(inference, inference.coef_columns(ANY_LEVEL)["p_value"], "p_value")


def covariance_matrix(inference: Inference) -> pd.DataFrame:
    return pd.DataFrame(inference.coef_covariance(), _names(inference), _names(inference))


def aliased_names(fit: Fit) -> list[str]:
    return fit.design.coding.names[fit.qr.aliased].tolist()


def tidy(inference: Inference, level: float) -> Table:
    columns = inference.coef_columns(level)
    return titled(columns, "Coefficients", inference.interval_note(level), index=_names(inference))


def confidence_intervals(inference: Inference, level: float) -> Table:
    limits = tidy(inference, level)[["lower", "upper"]]
    return titled(limits, "Confidence intervals", inference.interval_note(level))

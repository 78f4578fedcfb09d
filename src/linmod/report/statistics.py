"""The statistics of a whole fit, by name, for `glance`, `compare` and other packages' tables."""

import math
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from linmod.inference.inference import Inference
from linmod.inference.tests.anova import overall_wald


class Statistic(NamedTuple):
    label: str
    of: Callable[[Inference], float]


STATISTICS = {
    "nobs": Statistic("Observations", lambda model: model.fit.nobs),
    "df_model": Statistic("Model df", lambda model: model.fit.df_model),
    "df_resid": Statistic("Residual df", lambda model: model.fit.df_resid),
    "r_squared": Statistic("R²", lambda model: model.fit.r_squared),
    "adj_r_squared": Statistic("Adjusted R²", lambda model: model.fit.adj_r_squared),
    "sigma": Statistic("Residual std. error", lambda model: model.fit.sigma),
    "statistic": Statistic("F", lambda model: overall_wald(model).statistic),
    "p_value": Statistic("p-value of F", lambda model: overall_wald(model).p_value),
    "loglik": Statistic("Log likelihood", lambda model: model.fit.loglik()),
    "aic": Statistic("AIC", lambda model: model.fit.criterion(2)),
    "bic": Statistic("BIC", lambda model: model.fit.criterion(math.log(model.fit.nobs))),
}
_MAKETABLES_KEYS = {"N": "nobs", "r2": "r_squared", "adj_r2": "adj_r_squared", "ll": "loglik", "fvalue": "statistic",
                   "f_pvalue": "p_value", "rmse": "sigma"}  # fmt: skip


def maketables_coefficients(model: Inference) -> pd.DataFrame:
    columns = dict(zip(("b", "se", "t", "p", "ci95l", "ci95u"), model.coef_columns(0.95).values()))
    columns |= {name: model.coef_columns(0.9)[end] for name, end in (("ci90l", "lower"), ("ci90u", "upper"))}
    return pd.DataFrame(columns, model.fit.design.coding.names.rename("Coefficient"))


def maketables_statistic(model: Inference, key: str) -> float | str | None:
    if key == "se_type":
        return model.covariance.description
    statistic = STATISTICS.get(_MAKETABLES_KEYS.get(key, key))
    return statistic.of(model) if statistic else None

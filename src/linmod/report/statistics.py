"""The statistics of a whole fit, by name, for `glance`, `compare` and other packages' tables."""

import math
from collections.abc import Callable
from typing import NamedTuple

from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.formula.terms import Formula
from linmod.inference.inference import Inference
from linmod.inference.tests.anova import overall_wald


class Statistic(NamedTuple):
    """A statistic's label in a table, and the function that computes it."""

    label: str
    of: Callable[[Inference], float]


STATISTICS = {
    "nobs": Statistic("Observations", lambda inference: inference.fit.nobs),
    "df_model": Statistic("Model df", lambda inference: inference.fit.df_model),
    "df_resid": Statistic("Residual df", lambda inference: inference.fit.df_resid),
    "r_squared": Statistic("R²", lambda inference: inference.fit.r_squared),
    "adj_r_squared": Statistic("Adjusted R²", lambda inference: inference.fit.adj_r_squared),
    "r_squared_within": Statistic("Within R²", lambda inference: inference.fit.r_squared_within),
    "sigma": Statistic("Residual std. error", lambda inference: inference.fit.sigma),
    "statistic": Statistic("F", lambda inference: overall_wald(inference).statistic),
    "p_value": Statistic("p-value of F", lambda inference: overall_wald(inference).p_value),
    "loglik": Statistic("Log likelihood", lambda inference: inference.fit.loglik()),
    "aic": Statistic("AIC", lambda inference: inference.fit.criterion(2)),
    "bic": Statistic("BIC", lambda inference: inference.fit.criterion(math.log(inference.fit.nobs))),
}


def glance_names(formula: Formula) -> list[str]:
    """The statistics that a model with this formula has."""
    left_out = [] if formula.absorbed else ["r_squared_within"]
    if formula.strata:
        left_out += ["loglik", "aic", "bic"]
    return [name for name in STATISTICS if name not in left_out]


def glance(inference: Inference) -> Table:
    values = {name: [STATISTICS[name].of(inference)] for name in glance_names(inference.fit.design.formula)}
    return titled(values, "Fit statistics", inference.note)


def sigma_ml(fit: Fit) -> float:
    fit.check_one_stratum("sigma_ml")
    return math.sqrt(fit.ss_resid / fit.nobs)


def ss_total(fit: Fit) -> float:
    return fit.ss_model + fit.ss_resid

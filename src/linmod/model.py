"""`lm` and the `Model` it returns: a thin front, whose methods only delegate."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from linmod.arrays import Floats
from linmod.diagnostics.influence import influence_table
from linmod.diagnostics.overview import diagnose
from linmod.display.markup import to_html
from linmod.display.table import Table, titled
from linmod.display.text import to_text
from linmod.estimation import selection, updating
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.inference.effects import means, pairwise, prediction, slopes
from linmod.inference.effects.settings import At, Names
from linmod.inference.inference import Inference, inference_of
from linmod.inference.result import TestResult
from linmod.inference.rowwise import dropped_table, fitted_series, residual_series
from linmod.inference.tests import hypotheses
from linmod.inference.tests.anova import anova_table, overall_test
from linmod.inference.tests.nested import compare_nested
from linmod.report import diagnostic_plots, fit_plots, summary
from linmod.report.statistics import STATISTICS, maketables_coefficients, maketables_statistic
from linmod.storage.reading import load_model
from linmod.storage.writing import save_model


def lm(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    vcov: str = "classical",
    cluster: Any = None,
    lags: int | None = None,
    env: Mapping[str, Any] | None = None,
) -> "Model":
    """Fit a linear model: `lm("wage ~ educ + C(sex)*educ", wages)`.

    data: a pandas, Polars or Dask frame, an Arrow table, a mapping of arrays, a path or glob, or `linmod.scan(...)`.
    weights, subset: an expression over the data ("1/income", "age > 30"), an array, or a Series aligned by index.
    missing: "drop" leaves out incomplete rows and reports them; "raise" refuses them.
    vcov: "classical", "HC0" to "HC3", "HAC" (with `lags`) or "CR2" (with `cluster`). Every result uses it.
    cluster: the terms to cluster on: "firm", "firm + year" for two ways, or "state:year" for their cells.
    env: values and functions that the formula may name, besides the data's columns.
    """
    options = Options(weights, subset, missing, vcov, cluster, lags, {} if env is None else env)
    return Model(estimate(formula, data, options))


def anova(*models: "Model") -> Table:
    """Test nested models against each other, in any order: `anova(small, large)`. It uses the largest's covariance."""
    return compare_nested([inference_of(model) for model in models])


def load(path: str | os.PathLike[str], *, env: Mapping[str, Any] | None = None) -> "Model":
    """Read a model that `Model.save` wrote. `env` supplies again any functions of yours that its formula calls."""
    inference, missing = load_model(path, env or {})
    return Model(Estimate.of(inference, missing, inference.fit.design.env.as_given()))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted linear model, made by `lm`. It never changes, even if its data does. Start with `summary()`."""

    _estimate: Estimate

    @property
    def _inference(self) -> Inference:
        return self._estimate.inference

    @property
    def _options(self) -> Options:
        return self._estimate.options

    def _series(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, self._inference.fit.design.coding.names.view(), name=name, copy=False)

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self._inference.fit.design.formula.text

    @property
    def coef(self) -> pd.Series:
        """The coefficients by column name; NaN for an aliased column."""
        return self._series(self._inference.by_column(self._inference.fit.solution.coef), "estimate")

    @property
    def stderr(self) -> pd.Series:
        """The coefficients' standard errors, under the chosen covariance."""
        return self._series(self._inference.coef_stderr.copy(), "stderr")

    @property
    def t_values(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._series(self._inference.coef_columns(0.95)["statistic"], "statistic")

    @property
    def p_values(self) -> pd.Series:
        """Two-sided p-values for each coefficient being zero."""
        return self._series(self._inference.coef_columns(0.95)["p_value"], "p_value")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        names = self._inference.fit.design.coding.names
        return pd.DataFrame(self._inference.coef_covariance(), names.view(), names.view())

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of others, and so have no coefficient."""
        return self._inference.fit.design.coding.names[self._inference.fit.qr.aliased].tolist()

    @property
    def fitted(self) -> pd.Series:
        """The fitted values of the rows used, under the data's index. Each access computes them."""
        return fitted_series(self._inference.fit)

    @property
    def residuals(self) -> pd.Series:
        """The response less the fitted value, unweighted, for the rows used. Each access computes them."""
        return residual_series(self._inference.fit)

    @property
    def dropped(self) -> pd.DataFrame:
        """The rows left out for missing values, under the data's index, and for each variable whether it is missing."""
        return dropped_table(self._inference.fit)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._inference.fit.nobs

    @property
    def df_model(self) -> int:
        """The number of estimated coefficients, less one if the columns span a constant."""
        return self._inference.fit.df_model

    @property
    def df_resid(self) -> int:
        """The number of rows less the number of estimated coefficients."""
        return self._inference.fit.df_resid

    @property
    def sigma(self) -> float:
        """The residual standard error, √(ss_resid/df_resid)."""
        return self._inference.fit.sigma

    @property
    def sigma_ml(self) -> float:
        """The maximum likelihood estimate of the error's standard deviation, √(ss_resid/nobs)."""
        return math.sqrt(self.ss_resid / self.nobs)

    @property
    def r_squared(self) -> float:
        """ss_model/ss_total: centred if the columns span a constant, and otherwise uncentred."""
        return self._inference.fit.r_squared

    @property
    def adj_r_squared(self) -> float:
        """R² adjusted for the number of coefficients."""
        return self._inference.fit.adj_r_squared

    @property
    def ss_model(self) -> float:
        """The weighted sum of squares that the model explains."""
        return self._inference.fit.ss_model

    @property
    def ss_resid(self) -> float:
        """The weighted sum of squared residuals."""
        return self._inference.fit.ss_resid

    @property
    def ss_total(self) -> float:
        """ss_model + ss_resid."""
        return self.ss_model + self.ss_resid

    @property
    def loglik(self) -> float:
        """The Gaussian log likelihood."""
        return self._inference.fit.loglik()

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, the error variance counts as a parameter."""
        return STATISTICS["aic"].of(self._inference)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. As in R, the error variance counts as a parameter."""
        return STATISTICS["bic"].of(self._inference)

    @property
    def f_test(self) -> TestResult:
        """The F test of the whole model against a constant, or against nothing if it spans none."""
        return overall_test(self._inference)

    def summary(self, level: float = 0.95, style: str = "r") -> summary.Summary:
        """The coefficients, the fit, and what was dropped. `style` is "r" or "eviews"."""
        return summary.summarise(self._inference, level, style)

    def equation(self, digits: int = 6) -> str:
        """The fitted equation, with standard errors beneath."""
        return summary.equation(self._inference, digits)

    def tidy(self, level: float = 0.95) -> Table:
        """A row for each coefficient: estimate, stderr, statistic, p_value, lower, upper."""
        columns, note = self._inference.coef_columns(level), self._inference.interval_note(level)
        return titled(columns, "Coefficients", note, index=self._inference.fit.design.coding.names.view())

    def confint(self, level: float = 0.95) -> Table:
        """Confidence intervals for the coefficients: lower, upper."""
        return titled(
            self.tidy(level)[["lower", "upper"]], "Confidence intervals", self._inference.interval_note(level)
        )

    def glance(self) -> Table:
        """One row of fit statistics."""
        values = {name: [statistic.of(self._inference)] for name, statistic in STATISTICS.items()}
        return titled(values, "Fit statistics", self._inference.note)

    def standardized(self, level: float = 0.95) -> Table:
        """`tidy` in standard deviations of the response for one standard deviation of each column."""
        return slopes.standardized_table(self._inference, level)

    def design_matrix(self, newdata: Any = None) -> pd.DataFrame:
        """The labelled design matrix, of the fitted rows or of new data."""
        return prediction.design_matrix(self._inference.fit, newdata)

    def anova(self, type: int | str = 1, *, eta_squared: bool = False) -> Table:
        """The anova table of type 1 (sequential), 2, 3 or "overall". `eta_squared` adds partial η²."""
        return anova_table(self._inference, type, eta_squared)

    def predict(self, newdata: Any = None, *, interval: str | None = None, level: float = 0.95, weights: Any = None,
                scale: str = "model") -> Any:  # fmt: skip
        """A prediction for each row; with interval="confidence" or "prediction", a table fit, stderr, lower, upper.

        weights: the new rows' weights, for the prediction interval of a weighted fit.
        scale: "response" undoes a log response.
        """
        return prediction.predict(self._inference, newdata, interval, level, weights, scale)

    def test(self, *restrictions: str | Sequence[str], alternative: str = "two-sided") -> TestResult:
        """Test linear restrictions jointly, as in `test("a = b", "c = 0.1")`. A term's name tests the whole term.

        alternative: "greater" or "less" gives a one-sided t test of a single restriction.
        """
        return hypotheses.restriction_test(self._inference, restrictions, alternative)

    def estimate(self, *functions: str, level: float = 0.95) -> Table:
        """Any function of the coefficients by the delta method, as in `estimate("-exper / (2*I(exper^2))")`."""
        return hypotheses.estimate_functions(self._inference, functions, level)

    def means(self, variables: Names, *, by: Names = None, at: At = None, level: float = 0.95) -> Table:
        """Marginal means: other factors are averaged equally, and covariates are at their means or as `at` says."""
        return means.means_table(self._inference, variables, by, at, level)

    def pairwise(
        self, variables: Names, *, by: Names = None, at: At = None, adjust: str = "tukey", level: float = 0.95
    ) -> Table:
        """All differences between marginal means. `adjust` is "tukey", "holm", "bonferroni" or "none"."""
        return pairwise.pairwise_table(self._inference, variables, by, at, adjust, level)

    def slopes(
        self, variable: Names = None, *, by: Names = None, at: At = None, elasticity: bool = False, level: float = 0.95
    ) -> Table:
        """Slopes or elasticities of raw variables, through every term that holds them, averaged over the rows."""
        return slopes.slopes_table(self._inference, variable, by, at, elasticity, level)

    def effect(self, change: Mapping[str, Any], *, by: Names = None, at: At = None, level: float = 0.95) -> Table:
        """The average change in the prediction between two settings, as in `effect({"educ": (12, 16)})`."""
        return slopes.effect_table(self._inference, change, by, at, level)

    def drop1(self) -> Table:
        """What dropping each term would do. A term inside an interaction is not a candidate."""
        return selection.drop_terms(self._inference)

    def add1(self, terms: str | Sequence[str]) -> Table:
        """What adding each of these terms would do, on the rows that are complete for all of them."""
        return selection.add_terms(self._inference, self._options, terms)

    def step(
        self, scope: Names = None, *, keep: Names = None, direction: str = "both", criterion: str = "aic"
    ) -> "Model":
        """Stepwise selection from this model, on one set of rows.

        scope: more terms that may enter. keep: terms that must stay.
        direction: "both", "backward" or "forward". criterion: "aic" or "bic".
        """
        return Model(selection.step(self._inference, self._options, scope, keep, direction, criterion))

    def influence(self, *, dfbetas: bool = False) -> Table:
        """For each row: leverage, std_resid, student_resid, cooks_d, dffits, and on request DFBETAS."""
        return influence_table(self._inference.fit, dfbetas)

    def diagnose(self, alpha: float = 0.05) -> Table:
        """Each applicable check in `linmod.diagnostics`, with its null, result and usual remedy."""
        return diagnose(self, alpha)

    def update(self, formula: str | None = None, **options: Any) -> "Model":
        """Refit with changes: a formula such as ". ~ . - age", `data=`, or any option of `lm`."""
        return Model(updating.update(self._estimate, formula, options))

    def extend(self, data: Any, *, weights: Any = None, subset: Any = None) -> "Model":
        """The fit with more rows, without reading the old ones. Levels and learned values stay as they are.

        weights, subset: arrays for the new rows, needed only if the fit's own were arrays.
        """
        return Model(updating.extend(self._estimate, data, weights, subset))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows of data. `linmod.load` reads it."""
        save_model(self._inference, self._options.missing, path)

    def plot(self, x: Names = None, by: Names = None, interval: str | None = "confidence", *, at: At = None,
             level: float = 0.95, ax: Any = None) -> Any:  # fmt: skip
        """Draw the data and the fit against `x`, a line for each level of `by`; by default what the formula suggests.

        x: a variable, or two for the fitted surface. interval: "confidence", "prediction", "both" or None.
        at: values for other variables, which are otherwise at their mean or commonest level. Returns the figure.
        """
        return fit_plots.plot_fit(self._inference, x, by, interval, at, level, ax)

    def plot_diagnostics(self) -> Any:
        """Draw R's four panels of residuals, with the extreme rows labelled. Returns the figure."""
        return diagnostic_plots.plot_diagnostics(self._inference.fit)

    def plot_coefficients(self, level: float = 0.95, *, intercept: bool = False, ax: Any = None) -> Any:
        """Draw each coefficient with its interval. Returns the figure."""
        return diagnostic_plots.plot_coefficients(self._inference, level, intercept, ax)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle carries the columns that the fit read, and no others."""
        inference, sample = self._inference, self._inference.fit.sample
        fit = inference.fit.with_source(sample.source.only(sample.plan.columns))
        options = self._options._replace(env=fit.design.env.as_given())
        return Model, (Estimate(Inference(fit, inference.covariance), options),)

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return self

    def __repr__(self) -> str:
        return to_text(summary.overview(self._inference))

    def _repr_html_(self) -> str:
        return to_html(summary.overview(self._inference))

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return maketables_coefficients(self._inference)

    def __maketables_stat__(self, key: str) -> Any:
        return maketables_statistic(self._inference, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self._inference.fit.design.formula.response.text

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        clusters = "+".join(term.label for term in self._inference.fit.sample.side_columns.clusters)
        return {"vcov_type": self._inference.covariance.choice.kind, "clustervar": clusters or None}

    __maketables_fixef_string__ = None
    __maketables_var_labels__ = None
    __maketables_default_stat_keys__ = ["N", "r2"]

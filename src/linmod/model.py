"""The fitted model as users see it. Its members hold the reference text, and only delegate to the layers below."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import pandas as pd

from linmod.arguments import Adjust, Alternative, By, Changes, Data, Interval, Path, RowValues, Scale, Weights
from linmod.diagnostics.influence import influence_table
from linmod.diagnostics.overview import diagnose
from linmod.display.estimates import EstimateTable
from linmod.display.markup import to_html
from linmod.display.table import Table
from linmod.display.text import to_text
from linmod.errors import no_such_member
from linmod.estimation import selection, updating
from linmod.estimation.options import Estimate, Options
from linmod.inference.effects import contrasts, forecast, means, pairwise, prediction, slopes
from linmod.inference.effects.by_term import level_effects, predict_terms
from linmod.inference.effects.calibration import calibrate
from linmod.inference.effects.fixed_effects import FixedEffects, fixed_effects
from linmod.inference.effects.settings import At, Names
from linmod.inference.inference import Inference
from linmod.inference.result import TestResult
from linmod.inference.rowwise import dropped_table, fitted_series, residual_series
from linmod.inference.tests import hypotheses
from linmod.inference.tests.anova import anova_table, overall_test
from linmod.inference.tests.bootstrap import Draws
from linmod.inference.tests.simple_effects import simple_effects
from linmod.keywords import methods_explain_keywords
from linmod.many import validation
from linmod.report import coefficients, diagnostic_plots, fit_plots, maketables, statistics
from linmod.report.added_plots import plot_added
from linmod.report.aliases import alias_table
from linmod.report.coefficient_plot import plot_coefficients
from linmod.report.effects_plot import plot_effects
from linmod.report.equation import equation
from linmod.report.summary import Summary, overview, summarise
from linmod.storage.writing import save_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@methods_explain_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted linear model, made by `lm`. It never changes, even if its data does. Start with `summary()`.

    Every standard error, interval and test uses the covariance that was chosen in `lm` or `update`. A `level` is a
    confidence level, as a fraction. A `Table` is a pandas DataFrame that prints with a title and notes. Where the data
    is a Dask frame, a result that has a row for each of its rows is a lazy Dask collection, and not a pandas one.
    """

    _estimate: Estimate

    @property
    def _inference(self) -> Inference:
        return self._estimate.inference

    @property
    def _options(self) -> Options:
        return self._estimate.options

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self._inference.fit.design.formula.text

    @property
    def coef(self) -> pd.Series:
        """The coefficients by column name; NaN for an aliased column."""
        return coefficients.estimates(self._inference)

    @property
    def stderr(self) -> pd.Series:
        """The coefficients' standard errors, under the chosen covariance."""
        return coefficients.standard_errors(self._inference)

    @property
    def t_values(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return coefficients.t_values(self._inference)

    @property
    def p_values(self) -> pd.Series:
        """Two-sided p-values for each coefficient being zero."""
        return coefficients.p_values(self._inference)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        return coefficients.covariance_matrix(self._inference)

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of others, and so have no coefficient."""
        return coefficients.aliased_names(self._inference.fit)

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
        """The rows left out for missing values or as singletons, under the data's index, with a flag for each cause."""
        return dropped_table(self._inference.fit)

    @property
    def nobs(self) -> int:
        """The number of rows used; with frequency weights, the number of observations that they stand for."""
        return self._inference.fit.nobs

    @property
    def df_model(self) -> int:
        """The number of estimated coefficients and absorbed effects, less one if they span a constant."""
        return self._inference.fit.df_model

    @property
    def df_resid(self) -> int:
        """`nobs` less the number of estimated coefficients and absorbed effects."""
        return self._inference.fit.df_resid

    @property
    def sigma(self) -> float:
        """The residual standard error, √(ss_resid/df_resid)."""
        return self._inference.fit.sigma

    @property
    def sigma_ml(self) -> float:
        """The maximum likelihood estimate of the error's standard deviation, √(ss_resid/nobs)."""
        return statistics.sigma_ml(self._inference.fit)

    @property
    def r_squared(self) -> float:
        """ss_model/ss_total: centred if the columns span a constant, and otherwise uncentred."""
        return self._inference.fit.r_squared

    @property
    def r_squared_within(self) -> float:
        """The share that the terms explain of what the absorbed effects leave. Without any it is `r_squared`."""
        return self._inference.fit.r_squared_within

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
        """The weighted total sum of squares, ss_model + ss_resid."""
        return statistics.ss_total(self._inference.fit)

    @property
    def loglik(self) -> float:
        """The Gaussian log likelihood."""
        return self._inference.fit.loglik()

    @property
    def aic(self) -> float:
        """Akaike's criterion. As in R, the error variance counts as a parameter."""
        return statistics.STATISTICS["aic"].of(self._inference)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. As in R, the error variance counts as a parameter."""
        return statistics.STATISTICS["bic"].of(self._inference)

    @property
    def f_test(self) -> TestResult:
        """The F test of the whole model against a constant or its absorbed effects, or else against zero."""
        return overall_test(self._inference)

    def summary(
        self, level: float = 0.95, style: Literal["r", "eviews"] = "r", *, keep: Names = None, drop: Names = None
    ) -> Summary:
        """The coefficients, the fit, and what was dropped, to print or export.

        style: "r" is R's layout with confidence intervals; "eviews" is the econometrics layout.
        keep, drop: the coefficients to show or to leave out, as for `tidy`.
        """
        return summarise(self._inference, level, style, keep, drop)

    def equation(self, digits: int = 6) -> str:
        """The fitted equation as text, to `digits` significant digits, with standard errors beneath."""
        return equation(self._inference, digits)

    def tidy(self, level: float = 0.95, *, keep: Names = None, drop: Names = None) -> EstimateTable:
        """A row for each coefficient: estimate, stderr, statistic, p_value, lower, upper.

        keep, drop: the coefficients to show or to leave out. A name is a coefficient's, a term's or a variable's.
        """
        return coefficients.tidy(self._inference, level, keep, drop)

    def confint(self, level: float = 0.95, *, bootstrap: int | None = None, seed: int = 0) -> Table:
        """A row for each coefficient, with the limits of its confidence interval: lower, upper.

        bootstrap, seed: invert the wild cluster bootstrap, as `test` runs it.
        """
        return coefficients.confidence_intervals(self._inference, level, Draws.of(bootstrap, seed))

    def fixed_effects(self) -> FixedEffects:
        """For each term after the formula's `|`, a Series of its effects by level. Print it for their normalisation."""
        return fixed_effects(self._inference.fit)

    def glance(self) -> Table:
        """One row of fit statistics.

        They are nobs, df_model, df_resid, r_squared, adj_r_squared, sigma, the statistic and p_value of `f_test`,
        loglik, aic and bic. With absorbed effects there is also r_squared_within.
        """
        return statistics.glance(self._inference)

    def standardized(self, level: float = 0.95) -> Table:
        """`tidy` in standard deviations of the response for one standard deviation of each column.

        The standard deviations are weighted if the fit is, and the intervals treat them as known.
        """
        return slopes.standardized_table(self._inference, level)

    def alias(self) -> Table:
        """A row for each aliased column, with the weights on the kept columns of the combination that it equals."""
        return alias_table(self._inference.fit)

    def level_effects(self) -> Table:
        """The coefficients at every level of each term, whatever its contrasts, as R's dummy.coef has them."""
        return level_effects(self._inference)

    def predict_terms(self, newdata: Data | None = None, *, stderr: bool = False) -> Table:
        """Each term's share of the predictions, about its mean in the fitted rows, as R's type = "terms" has it.

        newdata: as for `predict`.
        stderr: add a column stderr[term] for each term.

        Returns a column for each term, and a column "constant" with which each row adds up to its prediction. Any
        offsets and absorbed effects have the columns "offset" and "absorbed".
        """
        return predict_terms(self._inference, newdata, stderr)

    def inverse(self, y: float | Sequence[float], level: float = 0.95, *, at: At = None) -> Table:
        """Calibration: the value of the model's one numeric variable at which it predicts a new reading `y`.

        y: one reading or several, in the units of the response's column: for `log(length) ~ …`, a length.
        at: values for any other variables.

        Returns estimate, lower and upper for each reading, by inverting the prediction interval.
        """
        return calibrate(self._inference, y, level, at)

    def design_matrix(self, newdata: Data | None = None) -> pd.DataFrame:
        """The design matrix, with a column for each coefficient, of `newdata` or else of the rows used."""
        return prediction.design_matrix(self._inference.fit, newdata)

    def anova(
        self,
        type: Literal[1, 2, 3, "overall"] = 1,
        *,
        by: Names = None,
        eta_squared: bool = False,
        sphericity: bool = False,
    ) -> Table:
        """The analysis of variance: df, sum_sq, mean_sq, statistic and p_value for each term, then the residuals.

        type: 1 tests each term after those above it; 2 after all that do not contain it; and 3 after all others, as if
            every factor had sum-to-zero coding. "overall" has only the rows Regression, Residual and Total.
        by: factors within each of whose levels to test the other terms, on the marginal means. These simple effects
            have a row for each level and term.
        eta_squared: add the column partial_eta_sq, which is SS/(SS + residual SS).
        sphericity: for repeated measures, add Greenhouse and Geisser's epsilon and the corrected p_value_gg.

        With `Error()` the rows are by stratum and term, and each term is tested against its own stratum's residuals.
        """
        if by is not None:
            return simple_effects(self._inference, by, type, eta_squared, sphericity)
        return anova_table(self._inference, type, eta_squared, sphericity)

    @overload
    def predict(
        self,
        newdata: Data | None = None,
        *,
        interval: None = None,
        level: float = 0.95,
        weights: Weights | None = None,
        scale: Scale = "model",
    ) -> pd.Series: ...

    @overload
    def predict(
        self,
        newdata: Data | None = None,
        *,
        interval: Interval,
        level: float = 0.95,
        weights: Weights | None = None,
        scale: Scale = "model",
    ) -> Table: ...

    def predict(
        self,
        newdata: Data | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        weights: Weights | None = None,
        scale: Scale = "model",
    ) -> pd.Series | Table:
        """A prediction for each row, under its index; NaN where the row is incomplete or cannot be estimated.

        newdata: any data that `lm` takes; by default the rows used. Scalars in a mapping are repeated. Lags are
            matched by time within it; `forecast` takes them from the fitted rows.
        interval: "confidence" for the mean, or "prediction" for one new observation.
        weights: the new rows' weights, for the prediction interval of a weighted fit. By default the fit's own
            expression is evaluated on them.
        scale: "response" undoes a logarithm of the response, with Duan's smearing factor for the mean.

        Returns a Series; or with an interval, a table of fit, stderr, lower and upper.
        """
        return prediction.predict(self._inference, newdata, interval, level, weights, scale)

    @overload
    def forecast(
        self, newdata: Data, *, interval: None = None, level: float = 0.95, weights: Weights | None = None
    ) -> pd.Series: ...

    @overload
    def forecast(
        self, newdata: Data, *, interval: Interval, level: float = 0.95, weights: Weights | None = None
    ) -> Table: ...

    def forecast(
        self, newdata: Data, *, interval: Interval | None = None, level: float = 0.95, weights: Weights | None = None
    ) -> pd.Series | Table:
        """Continue the fitted series, or each unit's in a panel. Lags reach back into the fitted data.

        newdata: the times to forecast, with any units and the variables that the model takes as given. A lagged
            response comes from the earlier forecasts, and never from `newdata`.
        interval, weights: as for `predict`. The errors of earlier forecasts widen the intervals of later ones.

        Returns a Series on the scale of the formula's response; or with an interval, fit, stderr, lower and upper.
        """
        return forecast.forecast(self._inference, newdata, interval, level, weights)

    def test(
        self,
        *restrictions: str | Sequence[str],
        alternative: Alternative = "two-sided",
        bootstrap: int | None = None,
        seed: int = 0,
    ) -> TestResult:
        """Test linear restrictions jointly, as in `test("a = b", "c = 0.1")`.

        restrictions: equations in the coefficients, named as the summary prints them. One without "=" is compared
            with zero, and a term's or a variable's name stands for all its coefficients. "rel[-5:-2]" stands for
            those at a range of the variable's levels, and "rel < 0" for those at the levels where that holds.
        alternative: "greater" or "less" gives a one-sided t test of a single restriction.
        bootstrap: the number of draws, such as 9999, for a wild cluster bootstrap. It needs one cluster variable.
        seed: fixes those draws.
        """
        return hypotheses.restriction_test(self._inference, restrictions, alternative, Draws.of(bootstrap, seed))

    def estimate(self, *functions: str, level: float = 0.95) -> Table:
        """Functions of the coefficients, as in `estimate("-exper / (2*I(exper^2))")`.

        Returns `tidy`'s columns for each function, by the delta method.
        """
        return hypotheses.estimate_functions(self._inference, functions, level)

    def means(
        self,
        variables: Names,
        *,
        by: Names = None,
        at: At = None,
        letters: bool = False,
        scale: Scale = "model",
        level: float = 0.95,
    ) -> EstimateTable:
        """Estimated marginal means, as in emmeans: other factors are averaged equally, with covariates at their means.

        Frequency and sampling weights weight those means, and the averages of `slopes` and `effect`.

        variables, by: names at whose levels to take the means. "N:P" and "N*P" name both, and "N | P" is N by P.
        at: a value or a list of values for any variable, as in {"educ": 16}.
        letters: add a column in which means share a letter unless Tukey's test at this level tells them apart.
        scale: "response" undoes a logarithm, root or reciprocal of the response.

        Returns `tidy`'s columns and df for each combination of levels. Its `plot()` draws them.
        """
        return means.means_table(self._inference, variables, by, at, letters, scale, level)

    def pairwise(
        self,
        variables: Names,
        *,
        by: Names = None,
        at: At = None,
        ref: object = None,
        slope: str | None = None,
        adjust: Adjust | None = None,
        alternative: Alternative = "two-sided",
        level: float = 0.95,
    ) -> EstimateTable:
        """All differences between the marginal means of `variables`, in level order: 1 − 2, 1 − 3, 2 − 3.

        by: variables within whose levels to compare. Each group is a family of its own.
        at: as for `means`.
        ref: a level, such as the control. Then each other level is compared with it alone, as level − ref.
        slope: a numeric variable, whose slopes at the levels are compared in place of their means.
        adjust: how p-values and intervals allow for multiple comparisons; by default "tukey", or "dunnett" with `ref`.
        alternative: "greater" or "less" gives one-sided tests and intervals.

        Returns the same columns as `means`, for each pair.
        """
        return pairwise.pairwise_table(self._inference, variables, by, at, ref, slope, adjust, alternative, level)

    def contrast(
        self,
        variables: Names,
        weights: Mapping[str, Sequence[float]] | Literal["poly", "consecutive"],
        *,
        by: Names = None,
        at: At = None,
        adjust: Adjust = "none",
        alternative: Alternative = "two-sided",
        level: float = 0.95,
    ) -> EstimateTable:
        """Planned contrasts of marginal means, as in `contrast("g", {"ctrl - rest": [1, -0.5, -0.5]})`.

        weights: for each contrast's name, a weight for each mean in level order. "poly" gives the linear, quadratic and
            higher trends, and "consecutive" each level less the one before.
        by, at, adjust, alternative: as for `pairwise`.

        Returns the same columns as `means`, for each contrast.
        """
        return contrasts.contrast_table(self._inference, variables, weights, by, at, adjust, level, alternative)

    def slopes(
        self, variable: Names = None, *, by: Names = None, at: At = None, elasticity: bool = False, level: float = 0.95
    ) -> EstimateTable:
        """The derivative of the prediction in a variable, through every term that holds it, averaged over the rows.

        variable: a numeric column's name, or a list of names; by default all the model's numeric variables.
        by: variables whose groups are each averaged over their own rows.
        at: values to give a variable in all rows first, with a result for each value.
        elasticity: average (dy/dx)·x/y instead. The response must be a column or its logarithm.

        Returns `tidy`'s columns for each slope. A variable's lags move with it, and with a lagged response the slope is
        the long-run multiplier, b/(1 − Σρ).
        """
        return slopes.slopes_table(self._inference, variable, by, at, elasticity, level)

    def effect(
        self, change: Mapping[str, Any], *, by: Names = None, at: At = None, level: float = 0.95
    ) -> EstimateTable:
        """The change in the prediction from one setting to another, averaged over the rows.

        change: the values before and after, as in {"educ": (12, 16)}. Several variables change together.
        by, at: as for `slopes`.

        Returns `tidy`'s columns.
        """
        return slopes.effect_table(self._inference, change, by, at, level)

    def drop1(self) -> Table:
        """What dropping each term would do. A term inside an interaction is not a candidate.

        Returns df, sum_sq, rss, aic, statistic and p_value for each term, after a row "<none>" for this model.
        """
        return selection.drop_terms(self._inference)

    def add1(self, terms: "str | Sequence[str] | Model") -> Table:
        """What adding each of these terms would do, on the rows that are complete for all of them.

        terms: such as "married + numdep". "." is all the data's other columns, and ".^2" the terms' interactions.
            A model stands for its terms.

        Returns the same columns as `drop1`.
        """
        return selection.add_terms(self._inference, self._options, terms)

    def step(
        self,
        scope: "Names | Model" = None,
        *,
        keep: "Names | Model" = None,
        direction: Literal["both", "backward", "forward"] = "both",
        criterion: Literal["aic", "bic"] = "aic",
    ) -> "Model":
        """Stepwise selection from this model, on the rows that are complete for every candidate.

        scope: more terms that may enter, written as for `add1`.
        keep: terms that must stay.
        direction: "backward" only drops terms, and "forward" only adds them.

        Returns the model at which no single step lowers `criterion`. Its p-values take no account of the search.
        """
        return Model(selection.step(self._inference, self._options, scope, keep, direction, criterion))

    @property
    def path(self) -> Table:
        """The steps by which `step` chose this model: each one's term, df, sum_sq, df_resid, rss and criterion."""
        return selection.path_table(self._estimate)

    @property
    def press(self) -> float:
        """The weighted sum of squared errors from predicting each observation by a fit to all the others."""
        return validation.press(self._inference.fit)

    def cross_validate(self, folds: int | By = 10, seed: int = 0) -> Table:
        """The errors of predicting each fold of the rows from the others: one row with rmse, mae and r_squared.

        folds: a number of random folds, in which any clusters stay whole; or a column, or a label for each row.
        seed: fixes the random folds.

        What functions such as `poly` and `bs` learned stays as at the fit.
        """
        return validation.cross_validate(self._estimate, folds, seed)

    def influence(self, *, dfbetas: bool = False, flags: bool = False) -> Table:
        """For each row used: leverage, std_resid, student_resid, cooks_d, dffits and covratio, as classical.

        dfbetas: add a column dfbetas[name] for each estimated coefficient.
        flags: add the column `flags`, which names the measures that are beyond R's rules of thumb.
        """
        return influence_table(self._inference.fit, dfbetas, flags)

    def diagnose(self, alpha: float = 0.05) -> Table:
        """Run each check in `linmod.diagnostics` that applies and needs no argument, at significance level `alpha`.

        Returns a row for each check: statistic, p_value, result, null and the usual remedy.
        """
        return diagnose(self, alpha)

    def update(self, formula: str | None = None, **options: Unpack[Changes]) -> "Model":
        """A new model, fitted with changes. Changing only the covariance does not refit.

        formula: such as ". ~ . - age", where "." stands for that side of the present formula.
        options: `data`, or any option of `lm`.
        """
        return Model(updating.update(self._estimate, formula, dict(options)))

    def extend(self, data: Data, *, weights: RowValues | None = None, subset: RowValues | None = None) -> "Model":
        """A new model with more rows, fitted without reading the old ones. Levels and learned values stay as they are.

        data: the new rows.
        weights, subset: arrays for the new rows, needed only if the fit's own were arrays.

        It needs the classical covariance, and a formula without lags.
        """
        return Model(updating.extend(self._estimate, data, weights, subset))

    def save(self, path: Path) -> None:
        """Write the model to `path` as JSON, with no rows of data. `linmod.load` reads it."""
        save_model(self._inference, self._options.missing, path)

    def plot(
        self,
        x: Names = None,
        by: Names = None,
        interval: Interval | Literal["both"] | None = "confidence",
        *,
        at: At = None,
        partial: bool = False,
        contour: bool = False,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the data and the fit, and return the figure. By default the formula suggests `x` and `by`.

        x: the variable along the axis, or two numeric ones for the fitted surface.
        by: variables with a line for each level; [] asks for a single line.
        interval: the bands or error bars to draw, or None for none.
        at: values for other variables, which are otherwise averaged over as in `means`.
        partial: draw the partial residuals of `x`, with a smooth of them, to show whether its shape is right.
        contour: for two numeric variables, draw contours in place of the surface.
        ax: the axes to draw on, in place of a new figure. A surface needs 3-D axes.
        """
        return fit_plots.plot_fit(self._inference, x, by, interval, at, partial, contour, level, ax)

    def plot_added(self, keep: Names = None) -> "Figure":
        """Draw an added-variable panel for each coefficient, whose slope is that coefficient, and return the figure.

        keep: the coefficients to draw, as for `tidy`.
        """
        return plot_added(self._inference, keep)

    def plot_effects(self, alpha: float = 0.05, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the half-normal plot of a two-level factorial's effects, with Lenth's margin of error at level `alpha`.

        ax: the axes to draw on, in place of a new figure.
        """
        return plot_effects(self._inference, alpha, ax)

    def plot_diagnostics(self) -> "Figure":
        """Draw R's four panels of residuals, with the three most extreme rows labelled, and return the figure.

        Where absorbed effects are too many for exact leverage, the fourth is left out.
        """
        return diagnostic_plots.plot_diagnostics(self._inference.fit)

    def plot_coefficients(
        self,
        level: float = 0.95,
        *,
        keep: Names = None,
        drop: Names = None,
        intercept: bool = False,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw each coefficient with its confidence interval, and return the figure.

        keep, drop: as for `tidy`. If what is left is one term over numbered levels, as in an event study, those run
            across the figure, with the reference level at zero.
        intercept: draw the intercept too.
        ax: the axes to draw on, in place of a new figure.
        """
        return plot_coefficients(self._inference, level, keep, drop, intercept, ax)

    if not TYPE_CHECKING:  # a type checker would take this to mean that every attribute exists

        def __getattr__(self, name):
            raise no_such_member(self, name)

    def __reduce__(self) -> tuple[type["Model"], tuple[Estimate]]:
        """A pickle carries the columns that the fit read, and no others."""
        return Model, (self._estimate.with_used_columns(),)

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> "Model":
        return self

    def __repr__(self) -> str:
        return to_text(overview(self._inference))

    def _repr_html_(self) -> str:
        return to_html(overview(self._inference))

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return maketables.coefficient_table(self._inference)

    def __maketables_stat__(self, key: str) -> float | str | None:
        return maketables.statistic(self._inference, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self._inference.fit.design.formula.response.text

    @property
    def __maketables_vcov_info__(self) -> dict[str, str | None]:
        return maketables.covariance_info(self._inference)

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(term.label for term in self._inference.fit.design.formula.absorbed) or None

    __maketables_var_labels__ = None
    __maketables_default_stat_keys__ = ["N", "r2"]

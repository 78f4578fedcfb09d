"""What R, Stata and statsmodels call things, so that an error can give linmod's spelling. None of these is an alias."""

import re
from collections.abc import Collection

_AFTER_A_BAR = "Put the factors after a bar: 'y ~ x | firm + year'."
_PLOT_MANY = "Write .tidy(keep='x').plot(), or .tidy(keep='x').plot.volcano()."

MEMBERS = {
    "fit": "lm() has fitted the model already, so leave out .fit(). Give a covariance to lm, as in vcov='HC1'.",
    "params": "Write .coef.",
    "coefficients": "Write .coef, or .tidy() for the table.",
    "coef_": "Write .coef. For scikit-learn there is linmod.sklearn.FormulaRegressor.",
    "intercept_": "Write .coef['Intercept'].",
    "coeftable": "Write .tidy().",
    "bse": "Write .stderr.",
    "se": "Write .stderr.",
    "std_errors": "Write .stderr.",
    **dict.fromkeys(("tvalues", "tstat", "tstats"), "Write .t_values."),
    "pvalues": "Write .p_values.",
    "pvalue": "Write .p_values.",
    "resid": "Write .residuals.",
    "fittedvalues": "Write .fitted.",
    "fitted_values": "Write .fitted.",
    "conf_int": "Write .confint(), which takes a level such as 0.95, and not alpha.",
    "cov_params": "Write .vcov.",
    "rsquared": "Write .r_squared.",
    "r2": "Write .r_squared.",
    "rsquared_adj": "Write .adj_r_squared.",
    "fvalue": "Write .f_test.statistic.",
    "f_pvalue": "Write .f_test.p_value.",
    "llf": "Write .loglik.",
    "logLik": "Write .loglik.",
    "ssr": "Write .ss_resid.",
    "ess": "Write .ss_model.",
    "scale": "Write .sigma**2.",
    "mse_resid": "Write .sigma**2.",
    "t_test": "Write .test('x = 0'), or .estimate('a - b') for an interval.",
    "wald_test": "Write .test('a = b').",
    "lincom": "Write .estimate('a - b').",
    "get_prediction": "Write .predict(newdata, interval='confidence').",
    "get_influence": "Write .influence().",
    "hatvalues": "Write .influence().leverage.",
    "get_robustcov_results": "Write .update(vcov='HC1'), or .update(cluster='firm').",
    "anova_lm": "Write .anova(2) for type 2.",
    "emmeans": "Write .means('g').",
    "margins": "Write .slopes() for marginal effects, or .means('g').",
    "get_margeff": "Write .slopes().",
    "tukey": "Write .pairwise('g').",
    "fixef": "Write .fixed_effects().",
    "iplot": "Write .plot_coefficients(keep='rel').",
    "coefplot": "Write .plot_coefficients().",
    "augment": "Write .predict(interval='confidence'), .residuals or .influence().",
    "manova": "That takes several responses: lm('cbind(a, b) ~ g', data).manova().",
    "summary2": "Write .summary().",
    "conf": "Write .confint().",
    "deviance": "Write .ss_resid.",
    "rmse": "Write .sigma, which is Stata's root MSE, or .sigma_ml, which divides by n as fixest does.",
    "score": "Write .r_squared for the fitted rows, or .cross_validate() for others.",
    "nlcom": "Write .estimate('a/b').",
    "testparm": "Write .test('g'), with a term's name for all its coefficients.",
    "wildboottest": "Write .test('x = 0', bootstrap=9999).",
    "cooks_distance": "Write .influence(), which has it as a column.",
    "rstudent": "Write .influence(), which has the studentized residuals as a column.",
    "vif": "Write linmod.diagnostics.vif(model).",
    "outlier_test": "Write linmod.diagnostics.outlier_test(model).",
    **dict.fromkeys(("n", "N"), "Write .nobs."),
    **dict.fromkeys(("exog", "model_matrix"), "Write .design_matrix()."),
    **dict.fromkeys(("etable", "esttab"), "Write linmod.compare(model, other)."),
    **{f"{kind}_se": f"Write .update(vcov='{kind}').stderr." for kind in ("HC0", "HC1", "HC2", "HC3")},
}
"""Advice for each attribute that a model lacks."""

MEMBERS_OF_MANY = {
    **dict.fromkeys(
        ("conf_int", "confint"), "Write .tidy(), whose lower and upper are the intervals, or models[name].confint()."
    ),
    **dict.fromkeys(("qvalues", "p_adjust", "padj"), "Write .tidy(adjust='fdr')."),
    **dict.fromkeys(("topTable", "top_table"), "Write .tidy(keep='x', adjust='fdr').nsmallest(10, 'p_value')."),
    "plot": f"{_PLOT_MANY} For one model, write models[name].plot().",
    **dict.fromkeys(
        ("plot_coefficients", "coefplot"), f"{_PLOT_MANY} For one model, write models[name].plot_coefficients()."
    ),
}
"""These come before `MEMBERS`, whose advice is for one model."""


def for_many_models(members: Collection[str]) -> dict[str, str]:
    """`MEMBERS` for `Models`, which has only these members. Advice to write any other is for one of its models."""

    def reworded(advice: str) -> str:
        named = re.match(r"Write \.(\w+)", advice)
        return advice.replace("Write .", "Write models[name].", 1) if named and named[1] not in members else advice

    return {name: reworded(advice) for name, advice in MEMBERS.items()}


COLUMNS = {
    **dict.fromkeys(("coef", "params", "Estimate", "Coef.", "emmean", "logFC"), "estimate"),
    **dict.fromkeys(("se", "SE", "bse", "std_error", "std.error", "Std. Error", "Std. error", "std err"), "stderr"),
    **dict.fromkeys(("t", "F", "tvalues", "t_values", "t value", "t.ratio", "F value", "fvalue"), "statistic"),
    **dict.fromkeys(("p", "pval", "pvalue", "pvalues", "p_values", "p.value", "P.Value"), "p_value"),
    **dict.fromkeys(("Pr(>|t|)", "P>|t|", "Pr(>F)", "PR(>F)"), "p_value"),
    **dict.fromkeys(("conf.low", "conf_low", "lwr", "lower.CL", "conf_int", "confint"), "lower"),
    **dict.fromkeys(("conf.high", "conf_high", "upr", "upper.CL"), "upper"),
}
"""linmod's name for a column of a table, or for that member of a test's result."""

MEMBERS_OF_DISPLAYS = {
    "summary": "Print it as it is.",
    "as_latex": "Write .to_latex().",
    "as_html": "Write .to_html().",
    "as_text": "Write .to_text().",
    **dict.fromkeys(
        ("tables", "coefficients", "as_csv", "to_csv", "to_excel", "to_frame"),
        "This is for display. The numbers are in the model's tidy() and glance(), which are DataFrames.",
    ),
}
"""The same for a summary or another result that only prints."""

PACKAGE = {
    **dict.fromkeys(("ols", "OLS", "wls", "WLS", "regress", "aov"), "Write lm('y ~ x', data), which also fits it."),
    **dict.fromkeys(("feols", "reghdfe", "felm", "PanelOLS"), "Write lm('y ~ x | firm + year', data)."),
    **dict.fromkeys(("etable", "esttab", "stargazer", "modelsummary", "summary_col"), "Write compare(model, other)."),
    **dict.fromkeys(("glm", "logit", "lmer", "mixedlm", "ivreg"), "linmod fits only linear models, by least squares."),
    **dict.fromkeys(("read_csv", "read_excel", "read_stata"), "Give lm the path itself, or scan(path) with options."),
    **{name: f"Write model.{name}()." for name in ("summary", "predict", "confint", "tidy", "glance", "update")},
    "emmeans": "Write model.means('g').",
    "TukeyHSD": "Write model.pairwise('g').",
}
"""For the names that `linmod` itself lacks."""

COVARIANCE_KEYWORDS = {"vcov", "cluster", "cov_type", "robust", "vce", "se"}
KEYWORDS = {
    ("anova", "typ"): "For one model's terms, write model.anova(2).",
    ("confint", "parm"): "Choose rows of the result, as in confint().loc['x'].",
    ("tidy", "conf_int"): "Leave it out: lower and upper are always there.",
    ("tidy", "conf_level"): "Write level=.",
    ("predict", "exog"): "Write newdata=.",
    **{("predict", keyword): "Write interval='confidence', which adds stderr." for keyword in ("se", "se_fit")},
    ("predict", "type"): "Leave it out. scale='response' undoes a logarithm, and predict_terms() is by term.",
    ("means", "type"): "Write scale='response'.",
    ("means", "adjust"): "The letters are by Tukey's test. For another, read pairwise(adjust=); 'none' is the LSD.",
    ("pairwise", "method"): "Write adjust=.",
    ("plot", "which"): "R's plots of the residuals are plot_diagnostics().",
}
"""By the function and the keyword that it does not take."""

_ADJUSTMENTS = {"bh": "fdr", "fdr_bh": "fdr", "lsd": "none", "bonf": "bonferroni", "hsd": "tukey", "mvt": "dunnett"}
VALUES = {
    "adjust": _ADJUSTMENTS,
    "missing": {"omit": "drop", "na.omit": "drop", "fail": "raise", "na.fail": "raise"},
    "alternative": {"two.sided": "two-sided", "two_sided": "two-sided", "larger": "greater", "smaller": "less"},
    "weight_type": {
        **dict.fromkeys(("aw", "aweight", "aweights", "analytic"), "precision"),
        **dict.fromkeys(("fw", "fweight", "fweights"), "frequency"),
        **dict.fromkeys(("pw", "pweight", "pweights", "probability"), "sampling"),
    },
}
"""For an option, linmod's word for each of these, which are in lower case."""

STATA_WEIGHTS = (
    "Give lm weights='w'. That is Stata's aweight; add weight_type='frequency' for fweight, or 'sampling' for pweight."
)

OPTIONS = {
    "cov_type": "Write vcov='HC1', or cluster='firm' for clusters.",
    "cov_kwds": "Write cluster='firm' for groups, and lags= for maxlags.",
    "vce": "Write vcov='HC1' for vce(robust), or cluster='firm'.",
    "robust": "Write vcov='HC1', which is Stata's robust.",
    "se": "Write vcov='HC1', or cluster='firm'.",
    "se_type": "Write vcov=, as in vcov='HC2'.",
    "clusters": "Write cluster=.",
    "groups": "Write cluster= to cluster the errors, or by= to fit each group apart.",
    "split": "Write by=.",
    "maxlags": "Write lags=, with vcov='HAC'.",
    **dict.fromkeys(("absorb", "fixef", "fe"), _AFTER_A_BAR),
    "panel_id": "Write panel='firm', time='year'.",
    "na_action": "Write missing='drop' or missing='raise'.",
    "offset": "Put it in the formula: 'y ~ x + offset(z)'.",
    "contrasts": "Put the coding in the formula: 'y ~ C(g, sum)'.",
    "fit_intercept": "For no intercept, write 'y ~ 0 + x'.",
    "sample_weight": "Write weights=.",
    "freq_weights": "Write weights=, with weight_type='frequency'.",
    "family": "linmod fits only linear models, by least squares.",
}
"""For the keywords that `lm` does not take."""

COVARIANCES = {
    **dict.fromkeys(("robust", "hetero", "stata"), "Write vcov='HC1', which is Stata's robust and fixest's hetero."),
    **dict.fromkeys(("white", "hc", "sandwich"), "Choose from 'HC0', which is White's own, to 'HC3'."),
    **dict.fromkeys(("iid", "nonrobust", "ols", "const", "standard"), "Write vcov='classical', or leave it out."),
    **dict.fromkeys(("cluster", "clustered", "crv1"), "Write cluster='firm', and leave vcov out."),
    **dict.fromkeys(("jackknife", "crv3"), "Write vcov='CR3', with cluster='firm'."),
    **dict.fromkeys(("nw", "newey", "newey_west", "newey-west"), "Write vcov='HAC'."),
    **dict.fromkeys(("driscoll_kraay", "driscoll-kraay"), "Write vcov='DK'."),
    "bootstrap": "Write cluster='firm', and then test(..., bootstrap=9999) or confint(bootstrap=9999).",
    "twoway": "Write cluster='firm + year', and leave vcov out.",
}
"""For the values that `vcov` does not take."""

_RENAMED = {
    "ln": "log",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
    "if_else": "ifelse",
    "cond": "ifelse",
    "standardize": "scale",
    "arcsinh": "asinh",
    "ceil": "ceiling",
    "std": "sd",
    "float": "as.numeric",
    "polym": "poly",
    **dict.fromkeys(("isnan", "isnull", "missing", "mi"), "is.na"),
    **dict.fromkeys(("as.character", "str"), "C"),
    **dict.fromkeys(("paste", "paste0"), "interaction"),
}
FUNCTIONS = {
    **{theirs: f"Write {ours}()." for theirs, ours in _RENAMED.items()},
    **dict.fromkeys(("L", "l", "shift"), "Write lag(x), and name the time with time= and any units with panel=."),
    **dict.fromkeys(("D", "d"), "Write diff(x), and name the time with time= and any units with panel=."),
    "f": "For fixest's lead, write lead(x), and name the time with time=.",
    "i": "Write C(year), or C(year, ref=2003); for fixest's i(year, x, ref=2003), x:C(year, ref=2003).",
    "ordered": "Write C(g, poly, levels=c('low', 'middle', 'high')).",
    **dict.fromkeys(("pow", "power", "square"), "Write I(x^2)."),
    "mod": "Write I(x %% 2).",
    "inrange": "Write x >= 1 & x <= 5.",
    "inlist": "Write x %in% c(1, 2).",
    "sunab": "linmod has no estimator for staggered adoption. C(rel, ref=-1) is the plain two-way event study.",
    "cluster": "Give lm cluster='firm'.",
    **dict.fromkeys(("fe", "absorb"), _AFTER_A_BAR),
    **dict.fromkeys(("sw", "csw", "sw0", "csw0"), "Make each model with update('. ~ . + z'), and compare() them."),
    **dict.fromkeys(("s", "te", "lo"), "linmod has no smoothers. For a spline of fixed size, write ns(x, df=4)."),
    **dict.fromkeys(("starts_with", "all_of", "matches"), "For a run of responses, write cbind(first:last)."),
    "relevel": "Write C(g, ref='b').",
    "cr": "Write ns() for a natural cubic spline. Its knots differ, so check df= or knots=.",
    **dict.fromkeys(("wday", "dayofweek"), "Write weekday(); the manual says how it numbers the days."),
}
"""For the functions that a formula cannot call."""

OTHER_FUNCTIONS = {"sign", "sinh", "cosh", "tan", "tanh", "asin", "acos", "acosh", "atan", "atanh", "expm1", "logb",
                   "logit", "rank", "var", "sum", "mad", "mode", "week", "day", "rcs"}  # fmt: skip
"""Functions that R has and linmod lacks. They are near to some that it has, and are no slips for those."""

NAMES = {
    **dict.fromkeys(("Intercept", "const", "_cons"), "Leave it out: there is an intercept unless you write 0 +."),
    **dict.fromkeys(("EntityEffects", "TimeEffects"), _AFTER_A_BAR),
}
"""Words that other packages' formulas have in place of a column."""

ROW_NUMBERS = (
    "It takes a condition, and not row numbers as R's does. To leave out a row, write subset=data.index != label; "
    "R's row 18 has the label 17 in a default index."
)

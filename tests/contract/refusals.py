"""Which cells of the matrix refuse, and with what remedy. Every other cell must give the reference's number.

A row reads: these members refuse when all of these conditions hold, with this text in the message. A condition is a
kind, covariance, source or route, or one of the groups below. "a|b" is either, and "!a" is anything else. Where several
rows apply to a cell, the message may have the remedy of any one of them.
"""

from typing import NamedTuple

from contract.kinds import COVARIANCES, KINDS, ROUTES, SOURCES

GROUPS = {
    **{name: {name} for name in [*KINDS, *COVARIANCES, *SOURCES, *ROUTES]},
    "absorbing": {name for name, kind in KINDS.items() if kind.absorbed},
    "lagged": {name for name, kind in KINDS.items() if "lag(" in kind.right_side},
    "precise": {name for name, kind in KINDS.items() if kind.weight_type == "precision"},
    "counted": {name for name, kind in KINDS.items() if kind.weight_type == "frequency"},
    "sampled": {name for name, kind in KINDS.items() if kind.weight_type == "sampling"},
    "one-way": {"CR1", "CR2", "CR3"},
    "dependent": {"CR1", "CR2", "CR3", "two-way", "HAC", "DK"},
    "leverage-based": {"HC2", "HC3", "CR2", "CR3"},
    "unstacked": {"CR2", "CR3", "two-way", "HAC", "DK"},
    "streamed": {"csv", "parquet", "dask"},
}


class Refusal(NamedTuple):
    members: str
    when: str
    remedy: str

    def applies(self, member, case):
        return member in self.members.split(", ") and all(_holds(condition, case) for condition in self.when.split())


def _holds(condition, case):
    is_met = any(GROUPS[name].intersection(case) for name in condition.lstrip("!").split("|"))
    return is_met != condition.startswith("!")


BOOTSTRAP = "test bootstrap, confint bootstrap"
MEANS = "means, means response"
COMPARISONS = "pairwise, pairwise ref, pairwise slope, contrast, anova by"
AVERAGES = "slopes, slopes by, slopes elasticity, effect"
SELECTION = "add1, step, path, linmod.anova"
NEW_OBSERVATION = "predict prediction, forecast interval"
INTERVALS = f"predict own interval, predict confidence, {NEW_OBSERVATION}"
SERIAL = "durbin_watson, breusch_godfrey"
CLASSICAL_CHECKS = "boxcox, lack_of_fit, outlier_test"
RESIDUAL_CHECKS = (
    f"breusch_pagan, white, white special, jarque_bera, shapiro_wilk, levene, {SERIAL}, {CLASSICAL_CHECKS}"
)
ROW_CHECKS = f"{RESIDUAL_CHECKS}, reset, chow, diagnose, influence, plot_diagnostics, press, cross_validate"
MANY_INTERVALS = "Models.predict own interval, Models.predict confidence, Models.predict prediction"
MANY_OWN_ROWS = "Models.fitted, Models.residuals, Models.predict, Models.predict own interval"
MANY_NEW_ROWS = "Models.predict new, Models.predict confidence, Models.predict prediction"
ONE_AT_A_TIME = "Take one at a time, as in models[name]"
REFIT = "a saved model holds none. Fit"
ABSORB_THE_UNITS = "absorb the units instead: model.update("

# fmt: off
REFUSALS = [Refusal(*row) for row in [
    # Covariances
    (BOOTSTRAP,                         "!one-way !strata",          "model.update(cluster="),
    (CLASSICAL_CHECKS,                  "!classical",                "model.update(vcov='classical'"),
    ("levene",                          "dependent",                 "model.update(vcov='classical'"),
    ("forecast_test, extend",           "!classical",                "model.update(vcov='classical')"),
    ("plot_effects",                    "!classical",                "Use plot_coefficients()"),
    # Weights
    ("lm",                              "counted HAC",               "Use vcov='DK'"),
    (SERIAL,                            "counted",                   "Fit a row for each observation"),
    (RESIDUAL_CHECKS,                   "sampled",                   "the model fitted without weights"),
    ("forecast_test",                   "sampled",                   "the model fitted without weights"),
    # Offsets and absorbed effects
    ("boxcox",                          "offset",                    "Make the offset an ordinary term"),
    ("fixed_effects",                   "!absorbing",                "Write them after a bar"),
    (INTERVALS,                         "absorbing !classical",      "use model.update(vcov='classical')"),
    (MEANS,                             "absorbing leverage-based",  "Use pairwise() or effect()"),
    ("extend",                          "absorbing",                 "Fit the joined data"),
    ("inverse",                         "absorbing",                 "before the '|' as factors"),
    ("durbin_watson, forecast_test",    "absorbing",                 "fit the effects as factors"),
    # Lags
    ("extend",                          "lagged",                    "Fit the joined data"),
    ("inverse",                         "lagged",                    "Compute this as a column first"),
    (f"{MEANS}, {COMPARISONS}",         "dynamic",                   "Use effect() for a long-run difference"),
    ("durbin_watson",                   "dynamic",                   "Use breusch_godfrey"),
    ("boxcox",                          "dynamic",                   "the model without that lag"),
    ("lack_of_fit",                     "dynamic",                   "Use reset"),
    # Error strata
    ("lm",                              "strata !classical",         "drop Error() and cluster on the units"),
    ("update cluster",                  "strata",                    "drop Error() and cluster on the units"),
    ("Models.update cluster",           "strata",                    "drop Error() and cluster on the units"),
    (BOOTSTRAP,                         "strata",                    "give its units as cluster="),
    ("anova overall",                   "strata",                    "Use type 1, 2 or 3"),
    ("extend",                          "strata",                    "Fit the joined data"),
    ("plot_effects",                    "strata",                    "Use plot_coefficients()"),
    ("loglik, aic, bic, sigma_ml",      "strata",                    ABSORB_THE_UNITS),
    (f"{SELECTION}, drop1",             "strata",                    ABSORB_THE_UNITS),
    (f"{NEW_OBSERVATION}, inverse",     "strata",                    ABSORB_THE_UNITS),
    ("Models.predict prediction",       "strata",                    ABSORB_THE_UNITS),
    (ROW_CHECKS,                        "strata",                    ABSORB_THE_UNITS),
    ("forecast_test, summary eviews",   "strata",                    ABSORB_THE_UNITS),
    # A loaded model has no rows
    ("fitted, residuals, dropped",      "loaded",                    REFIT),
    ("design_matrix, __reduce__ rows",  "loaded",                    REFIT),
    ("predict, predict own interval",   "loaded",                    REFIT),
    ("predict response",                "loaded",                    REFIT),
    ("update formula, update cluster",  "loaded",                    REFIT),
    (f"{MEANS}, {COMPARISONS}",         "loaded",                    REFIT),
    (f"{AVERAGES}, {SELECTION}",        "loaded",                    REFIT),
    (f"{ROW_CHECKS}, {BOOTSTRAP}",      "loaded",                    REFIT),
    ("plot, plot factor",               "loaded",                    REFIT),
    ("plot_added, plot_effects",        "loaded",                    REFIT),
    ("extend",                          "loaded !classical",         "Fit the joined data"),
    ("forecast, forecast interval",     "loaded lagged",             REFIT),
    ("predict_terms, predict_terms sum", "loaded precise",           REFIT),
    ("anova 1, anova 2, anova 3",       "loaded CR2",                REFIT),
    (f"{INTERVALS}, inverse, estimate", "loaded CR2",                REFIT),
    # Many models
    (MANY_INTERVALS,                    "absorbing",                 "models[name].predict("),
    ("Models.predict prediction",       "precise|counted|sampled",   "models[name].predict("),
    (MANY_NEW_ROWS,                     "lagged streamed",           ONE_AT_A_TIME),
    (MANY_OWN_ROWS,                     "lagged streamed by-group",  ONE_AT_A_TIME),
    (MANY_OWN_ROWS,                     "lagged streamed absorbing", ONE_AT_A_TIME),
    (MANY_OWN_ROWS,                     "lagged streamed unstacked", ONE_AT_A_TIME),
    ("Models.manova",                   "by-group",                  "anova() tests each response on its own"),
    ("Models.manova",                   "!classical",                "models.update(vcov='classical')"),
]]
# fmt: on


def refusals_of(member, case):
    return [refusal for refusal in REFUSALS if refusal.applies(member, case)]

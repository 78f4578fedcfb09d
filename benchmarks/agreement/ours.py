"""linmod's answers, under the names and in the order that answers.R uses. Each is a function, since it may refuse."""

import numpy as np

from linmod import lm


def fit(design):
    options = {name: design.settings.get(name) for name in ("vcov", "panel", "time")}
    return lm(design.formula, design.data, weights=design.weights, **options)


def cr2_df(model):
    """The degrees of freedom behind the coefficients' tests, which no public member gives. They need an error."""
    return np.where(model.stderr.notna(), model._inference.coef_df, np.nan)


def by_term(model, kind):
    """The rows that have degrees of freedom, since the two programs show the others differently."""
    return model.anova(kind).query("df > 0")[["df", "sum_sq", "statistic"]]


def shared_answers(design, model):
    """What is asked of a model whether or not it absorbs effects."""
    cluster = design.settings["cluster"]
    return {
        "leverage": lambda: model.influence().leverage,
        "HC1": lambda: model.update(vcov="HC1").stderr,
        "HC2": lambda: model.update(vcov="HC2").stderr,
        "HC3": lambda: model.update(vcov="HC3").stderr,
        "CR1": lambda: model.update(cluster=cluster).stderr,
        "CR2": lambda: model.update(vcov="CR2", cluster=cluster).stderr,
        "CR2 df": lambda: cr2_df(model.update(vcov="CR2", cluster=cluster)),
        "CR3": lambda: model.update(vcov="CR3", cluster=cluster).stderr,
        "two-way": lambda: model.update(cluster=" + ".join(design.settings["two_ways"])).stderr,
        "counts": lambda: [model.nobs, model.df_resid],
        "coefficients": lambda: model.coef,
        "classical": lambda: model.stderr,
        "fitted": lambda: model.fitted,
    }


def lm_answers(design, model):
    used = design.data.loc[model.fitted.index]
    new = used.assign(a=np.roll(used.a, -1))
    return shared_answers(design, model) | {
        "sigma and AIC": lambda: [model.sigma, model.aic],
        "R2": lambda: [model.r_squared],
        "anova 1": lambda: by_term(model, 1),
        "anova 2": lambda: by_term(model, 2),
        "anova 3": lambda: by_term(model, 3),
        "predictions": lambda: model.predict(new, interval="confidence")[["fit", "lower", "upper"]],
        "HC0": lambda: model.update(vcov="HC0").stderr,
        "HAC": lambda: model.update(vcov="HAC", lags=design.settings["lags"]).stderr,
    }


def absorbed_answers(design, model):
    return shared_answers(design, model) | {
        "R2": lambda: [model.r_squared, model.r_squared_within],
    }


def panel_answers(design, model):
    return {
        "rows": lambda: [model.nobs],
        "coefficients": lambda: model.coef,
        "HAC": lambda: model.update(vcov="HAC", lags=design.settings["lags"]).stderr,
        "DK": lambda: model.update(vcov="DK", lags=design.settings["lags"]).stderr,
    }


def aov_answers(design, model):
    answers = {
        "df and sums of squares": lambda: model.anova()[["df", "sum_sq"]],
        "F": lambda: model.anova().statistic.dropna(),
    }
    if design.settings["is_balanced"]:
        answers["means"] = lambda: model.means("a", by="b")[["estimate", "stderr", "df"]]
        answers["pairs"] = lambda: model.pairwise("a", by="b")[["estimate", "stderr", "df"]]
    return answers


def emmeans_answers(design, model):
    by, slope, columns = design.settings["by"], design.settings["slope"], ["estimate", "stderr"]
    answers = {
        "means": lambda: model.means("a", by=by)[columns],
        "pairs": lambda: model.pairwise("a", by=by, adjust="none")[columns],
        "adjusted p-values": lambda: model.pairwise("a", by=by, adjust=design.settings["adjust"]).p_value,
        "trends": lambda: model.contrast("a", "poly", by=by)[columns],
        "consecutive": lambda: model.contrast("a", "consecutive", by=by)[columns],
    }
    if slope is not None:
        answers["slopes"] = lambda: model.pairwise("a", by=by, slope=slope, adjust="none")[columns]
    return answers


ANSWERS = {
    "lm": lm_answers,
    "absorbed": absorbed_answers,
    "panel": panel_answers,
    "aov": aov_answers,
    "emmeans": emmeans_answers,
}

"""A design's exact answers, on the rows and columns that linmod kept, with dummies for any absorbed effects."""

from functools import cached_property

import numpy as np
import pandas as pd
from exact import ExactFit, members, rank_and_rss
from scipy import stats

from linmod import lm


def independent_dummies(data, terms):
    """Indicators of the terms' levels, without those that earlier ones explain."""
    kept = np.zeros((len(data), 0))
    for term in terms:
        for column in pd.get_dummies(data.groupby(term, observed=True).ngroup()).to_numpy(float).T:
            if np.linalg.matrix_rank(wider := np.column_stack([kept, column])) > kept.shape[1]:
                kept = wider
    return kept


def adjusted(statistics, df, method):
    """The p-values of all pairs of some means, by SciPy's distributions."""
    is_known = np.isfinite(statistics)
    t, count = abs(statistics[is_known]), is_known.sum()
    means = (1 + np.sqrt(1 + 8 * count)) / 2
    p = 2 * stats.t.sf(t, df)
    order = p.argsort()
    formulas = {
        "tukey": lambda: stats.studentized_range.sf(t * np.sqrt(2), means, df),
        "scheffe": lambda: stats.f.sf(t**2 / (means - 1), means - 1, df),
        "bonferroni": lambda: p * count,
        "sidak": lambda: -np.expm1(count * np.log1p(-p)),
        "holm": lambda: np.maximum.accumulate(p[order] * np.arange(count, 0, -1))[order.argsort()],
        "fdr": lambda: stats.false_discovery_control(p),
    }
    values = np.full(len(statistics), np.nan)
    if count:
        values[is_known] = formulas[method]().clip(max=1)
    return values


class Referee:
    def __init__(self, design, model):
        self.design, self.model = design, model

    @cached_property
    def rows(self):
        return self.design.data.loc[self.model.fitted.index]

    @cached_property
    def offset(self):
        return self.rows.u.to_numpy() if "offset(u)" in self.design.terms else 0

    @property
    def weights(self):
        return self.rows.w.to_numpy() if self.design.weights else np.ones(len(self.rows))

    @cached_property
    def fit(self):
        columns = self.model.design_matrix().drop(columns=self.model.aliased).to_numpy()
        columns = np.hstack([columns, independent_dummies(self.rows, self.design.effects)])
        return ExactFit(columns, self.rows.y.to_numpy() - self.offset, self.weights)

    @property
    def clusters(self):
        return members(self.rows[self.design.settings["cluster"]])

    @cached_property
    def cr2(self):
        return self.fit.cr2(self.clusters)

    @cached_property
    def leverage_gaps(self):
        """1 less each eigenvalue of each cluster's block of the hat matrix."""
        basis = np.linalg.qr(self.fit.x.astype(float) * np.sqrt(self.weights)[:, None])[0]
        return np.concatenate([1 - np.linalg.svd(basis[rows], compute_uv=False) ** 2 for rows in self.clusters])

    def anova_2(self):
        """Each term after all that do not contain it. A term has a column for every one of its cells."""
        terms = self.model.anova(2).index[:-1]
        alone = {term: lm(f"y ~ 0 + {term}", self.design.data, weights=self.design.weights) for term in terms}
        intercept = np.ones((len(self.rows), int("Intercept" in self.model.coef)))

        def fitted(chosen):
            columns = np.hstack([intercept, *(alone[term].design_matrix(self.rows) for term in chosen)])
            return np.array(rank_and_rss(columns, self.rows.y.to_numpy() - self.offset, self.weights))

        rank, rss = fitted(terms)
        df_resid = len(self.rows) - rank
        table = []
        for term in terms:
            others = [other for other in terms if not set(term.split(":")) <= set(other.split(":"))]
            df, change = fitted([*others, term]) - fitted(others)
            if df:
                table.append([df, -change, -change / df / (rss / df_resid)])
        return np.array([*table, [df_resid, rss, np.nan]], float).ravel("F")

    def cr1_factor(self, ways):
        """√((n − 1)/(n − k)), where k leaves out the effects that are nested in the clusters."""
        nested = [
            term
            for term in self.design.effects
            if any(self.rows.groupby(term, observed=True)[way].nunique().max() == 1 for way in ways)
        ]
        k = self.fit.k - max(independent_dummies(self.rows, nested).shape[1] - 1, 0)
        return np.sqrt((self.fit.n - 1) / (self.fit.n - k))

    @property
    def hc1_factor(self):
        return np.sqrt(self.fit.n / (self.fit.n - self.fit.k))

    def one_way(self):
        errors = self.fit.errors(self.fit.cluster_variances(self.clusters))
        return errors * self.cr1_factor([self.design.settings["cluster"]])

    def two_way(self):
        ways = self.design.settings["two_ways"]
        return self.fit.two_way(*(self.rows[way] for way in ways)) * self.cr1_factor(ways)

    def newey_west(self):
        if "panel" in self.design.settings:
            times, units = self.rows.year.to_numpy(), self.rows.firm.to_numpy()
        else:
            times, units = np.arange(self.fit.n), np.zeros(self.fit.n)
        return self.fit.bartlett(times, units, self.design.settings["lags"]) * self.hc1_factor

    def driscoll_kraay(self):
        periods = self.rows.year.nunique()
        errors = self.fit.bartlett(self.rows.year.to_numpy(), np.zeros(self.fit.n), self.design.settings["lags"])
        return errors * np.sqrt(periods / (periods - 1)) * self.cr1_factor([])

    def adjusted_p_values(self):
        """From linmod's t statistics, which are compared on their own. Those that are NaN are no part of a family."""
        by, method = self.design.settings["by"], self.design.settings["adjust"]
        statistics = self.model.pairwise("a", by=by, adjust="none").statistic
        families = statistics.to_numpy().reshape(self.rows[by].nunique() if by else 1, -1)
        return np.concatenate([adjusted(own, self.model.df_resid, method) for own in families])

    def answer(self, quantity):
        """None for a quantity that has no formula here."""
        if quantity == "adjusted p-values":
            return self.adjusted_p_values()
        if quantity == "anova 2":
            return self.anova_2()
        if quantity == "leverage":
            return self.fit.leverage.astype(float)
        if quantity == "fitted":
            return (self.fit.x @ self.fit.coef).astype(float) + self.offset
        formulas = {
            "coefficients": lambda: self.fit.coef.astype(float),
            "classical": lambda: self.fit.errors(self.fit.classical),
            "HC0": lambda: self.fit.heteroskedastic(0),
            "HC1": lambda: self.fit.heteroskedastic(0) * self.hc1_factor,
            "HC2": lambda: self.fit.heteroskedastic(1),
            "HC3": lambda: self.fit.heteroskedastic(2),
            "HAC": self.newey_west,
            "DK": self.driscoll_kraay,
            "CR1": self.one_way,
            "two-way": self.two_way,
            "CR2": lambda: self.cr2[0],
            "CR2 df": lambda: self.cr2[1],
            "CR3": lambda: self.fit.jackknife(self.clusters),
        }
        if quantity not in formulas:
            return None
        is_kept = self.model.coef.notna().to_numpy()
        values = np.full(len(is_kept), np.nan)
        values[is_kept] = formulas[quantity]()[: is_kept.sum()]
        return values

"""The reference for the matrix: least squares and its covariances by their textbook formulas, with dense matrices.

Nothing here calls linmod. Absorbed effects are dummies, frequency weights are repeated rows, an aliased column is left
out, and a lag is a column that was looked up by firm and year.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from contract.kinds import BANDWIDTH, KINDS, LEVELS, Case, Kind, new_rows
from scipy import linalg, special

_PART = re.compile(r"(\w+)\[(T\.|S\.)?(\w+)\]")


def with_computed_columns(rows, history=None):
    """The rows, with a column for each call in the formulas. Lags come from these rows and any earlier `history`."""
    known = rows if history is None else pd.concat([history, rows])
    earlier = known.set_index(["firm", "year"]).reindex(list(zip(rows.firm, rows.year - 1)))
    lags = {"lag(z)": earlier.z.to_numpy(), "lag(log(y))": np.log(earlier.y.to_numpy())}
    return rows.assign(**lags, **{"log(y)": np.log(rows.y), "I(2*z)": 2 * rows.z, "Intercept": 1.0})


@cache
def _observations(kind_name, which):
    """The observations that a kind of model uses of its "own" rows, of "other" ones, or of its own and the "new"."""
    kind, case = KINDS[kind_name], Case(kind_name, "classical")
    parts = {"own": [case.rows], "other": [case.other_rows], "new": [case.rows, new_rows()]}[which]
    rows = with_computed_columns(pd.concat(parts, ignore_index=True))
    rows = rows.dropna(subset=["x", *(term for term in kind.terms if term.startswith("lag"))])
    if "subset" in kind.options:
        rows = rows.query(kind.options["subset"])
    return rows.loc[rows.index.repeat(rows["count"])] if kind.weight_type == "frequency" else rows


def _column(read, name):
    """The design column of this name. "g[T.west]" is an indicator, and "g[S.west]" that less the first level's."""
    values = 1.0
    for part in name.split(":"):
        if found := _PART.fullmatch(part):
            factor, coding, level = found.groups()
            labels = read(factor)
            first = labels == LEVELS[factor][0] if coding == "S." else 0
            values = values * (1.0 * (labels == level) - first)
        else:
            values = values * read(part)
    return values


def indicators(labels):
    codes = pd.factorize(np.asarray(labels))[0]
    return np.eye(codes.max() + 1)[codes]


class Wald(NamedTuple):
    statistic: float
    p_value: float
    df: int
    df_resid: float


@dataclass(frozen=True, eq=False)
class Textbook:
    """A fit to `data`, which has a row for each observation. `extra` holds any columns that a test adds."""

    case: Case
    kind: Kind
    covariance: str
    data: pd.DataFrame
    extra: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, case, which="own"):
        return cls(case, KINDS[case.kind], case.covariance, _observations(case.kind, which))

    def with_terms(self, terms):
        return replace(self, kind=replace(self.kind, terms=terms))

    def adding(self, *numbers):
        return self.with_terms(self.kind.terms | {name: [name] for name in numbers})

    @cached_property
    def sum_coded(self):
        """The same span with sum-to-zero contrasts, and with an intercept if the columns hold one."""
        terms = {term: [name.replace("[T.", "[S.") for name in names] for term, names in self.kind.terms.items()}
        if "h[no]" in self.names:
            return replace(self, kind=replace(self.kind, terms=terms | {"h": ["h[S.yes]"]}, intercept=True))
        return self.with_terms(terms)

    # The design

    @cached_property
    def names(self):
        """The coefficients that linmod lists, aliased ones included."""
        of_terms = [name for names in self.kind.terms.values() for name in names]
        return ["Intercept", *of_terms] if self.kind.intercept else of_terms

    @cached_property
    def estimated(self):
        return [name for name in self.names if name not in self.kind.aliased]

    @cached_property
    def dummies(self):
        """Every level of the first absorbed factor, and all but one of any other."""
        absorbed = enumerate(self.kind.absorbed)
        return [f"{factor}[{level}]" for place, factor in absorbed for level in LEVELS[factor][min(place, 1) :]]

    @cached_property
    def columns(self):
        return [*self.dummies, *self.estimated, *self.extra]

    def matrix(self, rows, names=None):
        read = cache(lambda variable: np.asarray(rows[variable]))
        return np.column_stack([_column(read, name) for name in names or self.dummies + self.estimated])

    def column(self, name):
        return self.matrix(self.data, [name])[:, 0]

    def offset(self, rows):
        return np.asarray(rows["o"]) * self.kind.offset

    def pick(self, names):
        """The linear functions that pick out these coefficients."""
        return np.eye(self.k)[[self.columns.index(name) for name in names]]

    def by_name(self, values):
        """Values for the estimated coefficients, with NaN for the aliased ones."""
        return pd.Series(values, self.estimated).reindex(self.names)

    def once(self, values):
        """Values for the observations, with one for each row of the data however often that was repeated."""
        first = ~self.data.index.duplicated()
        return pd.Series(values[first], self.data.index[first])

    @property
    def spans_constant(self):
        return self.kind.intercept or bool(self.kind.absorbed) or "h[no]" in self.names

    @property
    def is_in_time(self):
        return "time" in self.case.options

    # Least squares

    @cached_property
    def X(self):
        return np.column_stack([self.matrix(self.data), *self.extra.values()])

    @cached_property
    def y(self):
        return self.data["log(y)"].to_numpy() - self.offset(self.data)

    @cached_property
    def w(self):
        return self.data.w.to_numpy() if self.kind.weights == "w" else np.ones(self.n)

    @cached_property
    def shares(self):
        """Each observation's share in an average, which precision weights do not affect."""
        weights = self.w if self.kind.weight_type == "sampling" else np.ones(self.n)
        return weights / weights.sum()

    @property
    def n(self):
        return len(self.data)

    @property
    def k(self):
        return len(self.columns)

    @cached_property
    def bread(self):
        return np.linalg.inv(self.X.T * self.w @ self.X)

    @cached_property
    def solver(self):
        """The matrix that takes a response to its coefficients."""
        return self.bread @ self.X.T * self.w

    @cached_property
    def b(self):
        return self.solver @ self.y

    @cached_property
    def e(self):
        return self.y - self.X @ self.b

    @cached_property
    def leverage(self):
        return np.einsum("ij,ji->i", self.X, self.solver)

    @cached_property
    def rss(self):
        return self.w @ self.e**2

    def coefficients_on(self, X, y, weights):
        root = np.sqrt(weights)
        return np.linalg.lstsq(X * root[:, None], y * root, rcond=1e-10)[0]

    def residuals_on(self, X, y):
        return y - X @ self.coefficients_on(X, y, self.w) if X.size else y

    def rss_without(self, names):
        others = [place for place, name in enumerate(self.columns) if name not in names]
        return self.w @ self.residuals_on(self.X[:, others], self.y) ** 2

    @cached_property
    def tss(self):
        return self.w @ (self.y - self.spans_constant * np.average(self.y, weights=self.w)) ** 2

    @property
    def df_resid(self):
        return self.strata[-1].df if self.kind.strata else self.n - self.k

    @property
    def sigma(self):
        return np.sqrt(self.strata[-1].mean_sq if self.kind.strata else self.rss / self.df_resid)

    @property
    def loglik(self):
        return (np.log(self.w).sum() - self.n * (np.log(2 * np.pi * self.rss / self.n) + 1)) / 2

    # Covariances

    @cached_property
    def V(self):
        n, k, name = self.n, self.k, self.covariance
        influence = self.solver * self.e
        if self.kind.strata:
            return sum(stratum.covariance for stratum in self.strata)
        if name == "classical":
            return self.sigma**2 * self.bread
        if name.startswith("HC"):
            factor = {"HC0": 1, "HC1": n / (n - k), "HC2": 1 / (1 - self.leverage), "HC3": (1 - self.leverage) ** -2}
            return influence * factor[name] @ influence.T
        if name == "CR1":
            return self.clustered("firm")
        if name == "two-way":
            return self.clustered("firm") + self.clustered("year") - self.clustered("firm", "year")
        if name == "CR2":
            sums = self.bell_mccaffrey @ self.y
            return sums.T @ sums
        if name == "CR3":
            firms = indicators(self.data.firm).T
            changes = np.array([self.coefficients_on(self.X, self.y, self.w * (1 - own)) - self.b for own in firms])
            return (len(firms) - 1) / len(firms) * changes.T @ changes
        year, firm = self.data.year.to_numpy(), indicators(self.data.firm)
        kernel = (1 - abs(year[:, None] - year) / (BANDWIDTH + 1)).clip(0)
        if name == "HAC":
            return n / (n - k) * influence @ (kernel * (firm @ firm.T)) @ influence.T
        periods = len(set(year))
        return periods / (periods - 1) * (n - 1) / (n - k) * influence @ kernel @ influence.T

    def clustered(self, *names):
        """CR1, whose k counts absorbed firms as one parameter, since they are nested in the clusters."""
        cells = indicators(self.data.groupby(list(names)).ngroup())
        count, k = cells.shape[1], self.k - (len(LEVELS["firm"]) - 1 if self.kind.absorbed else 0)
        sums = self.solver * self.e @ cells
        return count / (count - 1) * (self.n - 1) / (self.n - k) * sums @ sums.T

    @cached_property
    def one_way(self):
        return [self.clustered("firm"), self.clustered("year")]

    @cached_property
    def bell_mccaffrey(self):
        """For each cluster, the matrix that takes the response to that cluster's adjusted influence on b."""
        maker = np.eye(self.n) - self.X @ self.solver
        matrices = []
        for own in indicators(self.data.firm).T > 0:
            values, vectors = np.linalg.eigh(maker[own] @ maker[own].T)
            vectors, values = vectors[:, values > 1e-10], values[values > 1e-10]
            matrices.append(self.solver[:, own] @ (vectors / np.sqrt(values)) @ vectors.T @ maker[own])
        return np.array(matrices)

    @cached_property
    def strata(self):
        """Between firms and within them. The design is balanced, so least squares is also the best estimate."""
        firms = indicators(self.data.firm)
        between = firms @ np.linalg.pinv(firms)
        strata = []
        for projection in (between, np.eye(self.n) - between):
            df = round(np.trace(projection) - np.trace(projection @ self.X @ self.solver))
            mean_sq = self.e @ projection @ self.e / df
            strata.append(Stratum(df, mean_sq, mean_sq * self.solver @ projection @ self.solver.T))
        return strata

    # Inference

    @cached_property
    def joint_df(self):
        firms, years = self.data.firm.nunique() - 1, self.data.year.nunique() - 1
        by_name = {"CR1": firms, "CR2": firms, "CR3": firms, "two-way": min(firms, years), "DK": years}
        return by_name.get(self.covariance, self.df_resid)

    def df(self, function):
        """The degrees of freedom of one linear function: Satterthwaite's under CR2 and error strata."""
        if self.kind.strata:
            parts = np.array([function @ stratum.covariance @ function for stratum in self.strata])
            return parts.sum() ** 2 / (parts**2 / [stratum.df for stratum in self.strata]).sum()
        if self.covariance == "CR2":
            vectors = function @ self.bell_mccaffrey
            products = vectors @ vectors.T
            return np.trace(products) ** 2 / (products**2).sum()
        return self.joint_df

    def variance(self, functions):
        variances = np.einsum("ij,jk,ik->i", functions, self.V, functions)
        if self.covariance != "two-way":
            return variances
        larger = np.max([np.einsum("ij,jk,ik->i", functions, V, functions) for V in self.one_way], axis=0)
        return np.where(variances > 0, variances, larger)

    def assess(self, functions, estimate=None, added_variance=0, alpha=0.05):
        """The columns of `tidy` for linear functions, or for an `estimate` of which they are the gradient."""
        functions = np.atleast_2d(functions)
        estimate = functions @ self.b if estimate is None else np.atleast_1d(estimate)
        stderr = np.sqrt(self.variance(functions) + added_variance)
        df = np.array([self.df(function) for function in functions], float)
        half, t = special.stdtrit(df, 1 - alpha / 2) * stderr, estimate / stderr
        columns = {"estimate": estimate, "stderr": stderr, "statistic": t, "p_value": 2 * special.stdtr(df, -abs(t))}
        return columns | {"lower": estimate - half, "upper": estimate + half}

    @cached_property
    def tidy(self):
        return pd.DataFrame(self.assess(self.pick(self.estimated)), self.estimated).reindex(self.names)

    def wald(self, functions, values=0):
        functions = np.atleast_2d(functions)
        distance, count = functions @ self.b - values, len(functions)
        middles = [functions @ self.V @ functions.T]
        if self.covariance == "two-way" and np.linalg.eigvalsh(middles[0])[0] <= 0:
            middles = [functions @ V @ functions.T for V in self.one_way]
        statistic = min(distance @ np.linalg.solve(middle, distance) / count for middle in middles)
        df = self.df(functions[0]) if count == 1 else self.joint_df
        if self.kind.strata and count > 1:
            # Fai and Cornelius match the mean of the squared t statistics of uncorrelated contrasts.
            contrasts = linalg.eigh(middles[0], functions @ self.bread @ functions.T)[1].T @ functions
            mean = np.mean([self.df(contrast) / (self.df(contrast) - 2) for contrast in contrasts])
            df = 2 * mean / (mean - 1)
        return Wald(statistic, special.fdtrc(count, df, statistic), count, df)

    def bootstrap_p(self, name, value):
        """The wild cluster bootstrap of one coefficient, with the null imposed and every pattern of signs."""
        place, firms = self.columns.index(name), indicators(self.data.firm)
        restricted = self.residuals_on(np.delete(self.X, place, 1), self.y - value * self.X[:, place])
        count = firms.shape[1]
        signs = 1 - 2 * (np.arange(2**count) >> np.arange(count)[:, None] & 1)
        errors = firms * restricted[:, None]
        scores = firms.T * self.solver[place] @ (errors - self.X @ (self.solver @ errors))
        t = abs(self.solver[place] @ errors @ signs) / np.linalg.norm(scores @ signs, axis=0)
        return np.mean(t >= t[0] * (1 - 1e-10))


class Stratum(NamedTuple):
    df: int
    mean_sq: float
    covariance: np.ndarray
    """This stratum's part of the coefficients' covariance."""

"""What the members that estimate, predict and test must give, from the textbook's fit."""

from collections import ChainMap
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from contract.kinds import LEVELS, OTHER_RESPONSES, draw, new_rows
from contract.textbook import indicators, with_computed_columns
from scipy import special
from support import assert_close

LAGGED_RESPONSE = "lag(log(y))"


def statistics(book):
    """Every number that describes the whole fit, under the name of its member."""
    n, rss, tss = book.n, book.rss, book.tss
    within = book.rss_without(book.estimated) if book.kind.absorbed else tss
    return {
        "nobs": n,
        "df_model": book.k - book.spans_constant,
        "df_resid": book.df_resid,
        "sigma": book.sigma,
        "sigma_ml": np.sqrt(rss / n),
        "r_squared": 1 - rss / tss,
        "r_squared_within": 1 - rss / within,
        "adj_r_squared": 1 - rss / (n - book.k) / (tss / (n - book.spans_constant)),
        "ss_model": tss - rss,
        "ss_resid": rss,
        "ss_total": tss,
        "loglik": book.loglik,
        "aic": aic(book),
        "bic": -2 * book.loglik + np.log(n) * (book.k + 1),
    }


def aic(book):
    return -2 * book.loglik + 2 * (book.k + 1)


def f_test(book):
    coded = book.sum_coded
    return coded.wald(coded.pick([name for name in coded.estimated if name != "Intercept"]))


def glance(book):
    known = statistics(book) | {"statistic": f_test(book).statistic, "p_value": f_test(book).p_value}
    names = ["nobs", "df_model", "df_resid", "r_squared", "adj_r_squared", "sigma", "statistic", "p_value"]
    if not book.kind.strata:
        names += ["loglik", "aic", "bic"]
    if book.kind.absorbed:
        names.append("r_squared_within")
    return {name: [known[name]] for name in names}


def vcov(book):
    picked = book.pick(book.estimated)
    matrix = picked @ book.V @ picked.T
    np.fill_diagonal(matrix, book.variance(picked))
    return pd.DataFrame(matrix, book.estimated, book.estimated).reindex(index=book.names, columns=book.names)


def printed_coefficients(book):
    return book.tidy.loc[book.estimated, ["estimate", "stderr"]].to_numpy().ravel()


def fixed_effects(book):
    return np.insert(book.pick(book.dummies) @ book.b, len(LEVELS["firm"]), 0) if book.kind.absorbed else []


def standardized(book):
    def spread(values):
        return np.sqrt(book.w @ (values - np.average(values, axis=0, weights=book.w)) ** 2)

    names = [name for name in book.estimated if name != "Intercept"]
    ratios = spread(book.matrix(book.data, names)) / spread(book.y)
    return pd.DataFrame(book.assess(book.pick(names) * ratios[:, None]), names)


def alias(book):
    return np.array([[2.0 * (name == "z") for name in book.estimated] for _ in book.kind.aliased]).ravel()


def effects_of_g(book):
    return book.tidy.loc[names_of_g(book), ["estimate", "stderr"]].to_numpy()


def names_of_g(book):
    return [name for name in book.names if "g[" in name]


# Predictions


NEW = with_computed_columns(new_rows())
"""The new rows, with lags from among themselves."""
CONTINUED = with_computed_columns(new_rows(), draw(1))
"""The same, with lags that reach back into the fitted rows."""
NEXT_YEAR = CONTINUED[CONTINUED.year == CONTINUED.year.min()]


def predictions(book, rows, interval="confidence"):
    X, noise = book.matrix(rows), 0
    if interval == "prediction":
        weights = {"precision": np.asarray(rows["w"]), "sampling": book.w.mean()}.get(book.kind.weight_type, 1)
        noise = book.sigma**2 / weights
    table = book.assess(X, X @ book.b + book.offset(rows), noise)
    return {"fit": table["estimate"], **{name: table[name] for name in ["stderr", "lower", "upper"]}}


def predicted(book, rows):
    return book.matrix(rows) @ book.b + book.offset(rows)


def smeared(book):
    return np.exp(predicted(book, NEW)) * (book.shares @ np.exp(book.e))


def forecasts(book):
    """Two years ahead, so that the first year's forecast is the second's lagged response."""
    lagged = np.append(NEXT_YEAR[LAGGED_RESPONSE], predicted(book, NEXT_YEAR))
    return predicted(book, dict(CONTINUED) | {LAGGED_RESPONSE: lagged})


def term_of_x(book):
    centre = book.shares @ book.data.x if book.kind.intercept or book.kind.absorbed else 0
    distance = NEW.x - centre
    return {"x": distance * book.tidy.estimate["x"], "stderr[x]": abs(distance) * book.tidy.stderr["x"]}


READING = 90.0


def calibration_settings(kind):
    settings = {"h": "yes", "g": "south", "z": 1.0, "o": 0.2, "w": 2.0}
    is_read = {"z": "z" in kind.terms, "o": kind.offset, "w": kind.weight_type == "precision"}
    return {name: value for name, value in settings.items() if is_read.get(name, True)}


def calibration(book):
    """The fit meets the reading at the estimate, and the prediction band meets it at the limits."""

    def check(table):
        rows = pd.DataFrame({"x": table[["estimate", "lower", "upper"]].iloc[0].to_numpy(), "o": 0.0, "w": 1.0})
        band = predictions(book, rows.assign(Intercept=1, **calibration_settings(book.kind)), "prediction")
        assert_close([band["fit"][0], band["upper"][1], band["lower"][2]], [np.log(READING)] * 3, 1e-6)

    return check


# Means and effects


def marginal(book, **settings):
    """The design row of a marginal mean: other factors averaged equally, and numbers at their means."""
    factors = {name: [settings[name]] if name in settings else LEVELS[name] for name in ["h", "g", *book.kind.absorbed]}
    grid = dict(zip(factors, np.array(list(product(*factors.values()))).T))
    # A lagged variable is at rest, so its lag is at the variable's own mean.
    x, z, y = book.shares @ book.data[["x", "z", "y"]].to_numpy()
    means = {"Intercept": 1, "x": settings.get("x", x), "z": z, "lag(z)": z, LAGGED_RESPONSE: np.log(y)}
    return book.matrix(grid | {name: np.full(len(grid["h"]), mean) for name, mean in means.items()}).mean(axis=0)


def marginals(book, factor, **settings):
    return np.array([marginal(book, **{factor: level}, **settings) for level in LEVELS[factor]])


def with_df(book, functions, **options):
    return book.assess(functions, **options) | {"df": [book.df(function) for function in np.atleast_2d(functions)]}


def mean_offset(book):
    return book.shares @ book.offset(book.data)


def means(book):
    rows = marginals(book, "g")
    return with_df(book, rows, estimate=rows @ book.b + mean_offset(book))


def geometric_means(book):
    table = means(book)
    undone = {name: np.exp(table[name]) for name in ["estimate", "lower", "upper"]}
    return table | undone | {"stderr": undone["estimate"] * table["stderr"]}


def against_north(book):
    rows = marginals(book, "g")
    table = with_df(book, rows[1:] - rows[0], alpha=0.05 / 2)
    return table | {"p_value": np.minimum(1, 2 * table["p_value"])}


def slope_difference(book):
    return with_df(book, [1, -1] @ (marginals(book, "h", x=1) - marginals(book, "h", x=0)))


def simple_effects_of_g(book):
    rows = [marginals(book, "g", h=level) for level in LEVELS["h"]]
    return pd.DataFrame([book.wald(own[1:] - own[0]) for own in rows]).to_dict("list")


def _set(book, settings):
    return ChainMap({name: np.full(book.n, value) for name, value in settings.items()}, book.data)


def average_change(book, before, after, among=None, times=1):
    """The average change in the prediction. With a lagged response it is the long-run change, b/(1 − ρ)."""
    shares = book.shares if among is None else book.shares * among / (book.shares @ among)
    function = shares * times @ (book.matrix(_set(book, after)) - book.matrix(_set(book, before)))
    if LAGGED_RESPONSE not in book.names:
        return book.assess(function)
    (rho,) = book.pick([LAGGED_RESPONSE])
    estimate = function @ book.b / (1 - rho @ book.b)
    return book.assess((function + estimate * rho) / (1 - rho @ book.b), estimate)


def slopes_by_h(book):
    groups = [average_change(book, {"x": 0}, {"x": 1}, (book.data.h == level).to_numpy()) for level in LEVELS["h"]]
    return {name: [group[name][0] for group in groups] for name in groups[0]}


def ratio(book):
    top, bottom = book.pick(["x:h[T.yes]", "x"])
    estimate = (top @ book.b) / (bottom @ book.b)
    return book.assess((top - estimate * bottom) / (bottom @ book.b), estimate)


# Tests


def one_sided(book):
    (function,) = book.pick(["x"])
    t = (function @ book.b - 0.35) / book.tidy.stderr["x"]
    return [t, special.stdtr(book.df(function), -t), book.df(function)]


def bootstrap_test(book):
    return [replace(book, covariance="CR1").wald(book.pick(["x"]), 0.35).statistic, book.bootstrap_p("x", 0.35)]


def bootstrap_interval(book):
    """The bootstrap test rejects just outside each limit, and not just inside."""

    def check(table):
        lower, upper = table.loc["x"]
        step = 1e-5 * (upper - lower)
        assert max(book.bootstrap_p("x", lower - step), book.bootstrap_p("x", upper + step)) <= 0.05
        assert min(book.bootstrap_p("x", lower + step), book.bootstrap_p("x", upper - step)) > 0.05

    return check


def _line(book, functions, sum_sq):
    test = book.wald(functions)
    return {"df": test.df, "sum_sq": sum_sq, "statistic": test.statistic, "p_value": test.p_value}


def _distinct_terms(book):
    """The terms that take no part in an aliasing."""
    return {term: names for term, names in book.kind.terms.items() if term not in ("z", "I(2*z)")}


def _containing(book, term):
    terms = book.kind.terms.items()
    return [name for other, names in terms if set(term.split(":")) < set(other.split(":")) for name in names]


def sequential_anova(book):
    """Each term's hypothesis is its rows of the triangle R, in XᵀWX = RᵀR."""
    triangle = np.linalg.cholesky(book.X.T * book.w @ book.X).T
    terms = {term: names for term, names in book.kind.terms.items() if term not in book.kind.aliased}
    rows = {term: book.pick(names) @ triangle for term, names in terms.items()}
    return pd.DataFrame({term: _line(book, own, ((own @ book.b) ** 2).sum()) for term, own in rows.items()}).T


def marginal_anova(book):
    """As in car, a term's coefficients are made uncorrelated with those of the terms that contain it."""
    book, lines = book.sum_coded, {}
    for term, names in _distinct_terms(book).items():
        containing = _containing(book, term)
        own, above = book.pick(names), book.pick(containing)
        own = own - own @ book.V @ above.T @ np.linalg.solve(above @ book.V @ above.T, above)
        lines[term] = _line(book, own, book.rss_without(names + containing) - book.rss_without(containing))
    return pd.DataFrame(lines).T


def sum_to_zero_anova(book):
    book, terms = book.sum_coded, _distinct_terms(book.sum_coded)
    if book.kind.strata:
        # Where x is zero, h is a contrast both between firms and within them, so no one stratum has its line.
        del terms["h"]
    lines = {term: _line(book, book.pick(own), book.rss_without(own) - book.rss) for term, own in terms.items()}
    return pd.DataFrame(lines).T


def overall_anova(book):
    test, total = f_test(book), book.rss_without(book.estimated) if book.kind.absorbed else book.tss
    line = {"df": test.df, "sum_sq": total - book.rss, "statistic": test.statistic, "p_value": test.p_value}
    return pd.DataFrame(line, ["Regression"])


def drop1(book):
    table = sum_to_zero_anova(book)
    table = table.loc[[term for term in table.index if not _containing(book, term)]]
    rss = book.rss + table.sum_sq
    return table.assign(rss=rss, aic=aic(book) + book.n * np.log(rss / book.rss) - 2 * table.df)


def add1(book):
    larger = {name: book.adding(name) for name in ["useful", "noise"]}
    lines = {
        name: _line(own, own.pick([name]), book.rss - own.rss) | {"rss": own.rss, "aic": aic(own)}
        for name, own in larger.items()
    }
    return pd.DataFrame(lines).T


def nested(book):
    larger = book.adding("useful", "noise")
    line = _line(larger, larger.pick(["useful", "noise"]), book.rss - larger.rss)
    return pd.DataFrame(line | {"rss": larger.rss, "df_resid": larger.df_resid}, [2])


def forward_search(book):
    """The models on the path of a forward search by AIC."""
    path = [book]
    while candidates := [path[-1].adding(name) for name in ["useful", "noise"] if name not in path[-1].names]:
        best = min(candidates, key=aic)
        if aic(best) >= aic(path[-1]):
            break
        path.append(best)
    return path


def cross_validation(book):
    errors = np.empty(book.n)
    for held in indicators(book.data.fold).T > 0:
        errors[held] = (book.y - book.X @ book.coefficients_on(book.X, book.y, book.w * ~held))[held]
    total = book.w @ (book.y - np.average(book.y, weights=book.w)) ** 2
    return {
        "rmse": [np.sqrt(np.average(errors**2, weights=book.w))],
        "mae": [np.average(abs(errors), weights=book.w)],
        "r_squared": [1 - book.w @ errors**2 / total],
    }


def pillai(book):
    """Pillai's trace for the last term, on the rows that have every response."""
    book = replace(book, data=book.data.dropna(subset=OTHER_RESPONSES))
    term, names = list(book.kind.terms.items())[-1]
    responses = np.log(book.data[[*OTHER_RESPONSES, "y"]].to_numpy()).T - book.offset(book.data)
    larger = np.hstack([indicators(book.data.firm), book.X]) if book.kind.strata else book.X

    def products(X):
        residuals = np.array([book.residuals_on(X, response) for response in responses])
        return residuals * book.w @ residuals.T

    error, total = products(larger), products(larger[:, : -len(names)])
    return pd.DataFrame({"value": np.trace((total - error) @ np.linalg.inv(total))}, [term])

"""What the diagnostics must give, from the textbook's fit."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from contract import answers
from contract.textbook import indicators
from scipy import optimize, special, stats


def _scaled_residuals(book):
    return np.sqrt(book.w) * book.e


def _regress(X, y):
    """The residual sum of squares of an unweighted regression, and its rank."""
    X = X[:, np.linalg.norm(X, axis=0) > 0]
    X = X / np.linalg.norm(X, axis=0)
    coefficients, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-10)
    return ((y - X @ coefficients) ** 2).sum(), rank


def _chi_squared(statistic, df):
    return [statistic, special.chdtrc(df, statistic), df]


def _f(explained, df, residual, df_resid):
    statistic = explained / df / (residual / df_resid)
    return [statistic, special.fdtrc(df, df_resid, statistic), df, df_resid]


def _squares_on(book, columns):
    squares = _scaled_residuals(book) ** 2
    rss, rank = _regress(np.column_stack([np.ones(book.n), *columns]), squares)
    return _chi_squared(book.n * (1 - rss / (book.n * squares.var())), rank - 1)


def breusch_pagan(book):
    return _squares_on(book, book.X.T)


def white(book):
    varying = book.k - (book.kind.intercept or bool(book.kind.absorbed))
    if varying * (varying + 1) // 2 + book.k >= book.n:
        return special_white(book)
    return _squares_on(book, [*book.X.T, *(a * b for a, b in combinations_with_replacement(book.X.T, 2))])


def special_white(book):
    fitted = book.X @ book.b
    return _squares_on(book, [fitted, fitted**2])


def _previous(book):
    """The matrix that takes residuals to those of one period before, or of the row before if there is no time."""
    if not book.is_in_time:
        return np.eye(book.n, k=-1)
    year, firms = book.data.year.to_numpy(), indicators(book.data.firm)
    return (year[:, None] - year == 1) * (firms @ firms.T)


def durbin_watson(book):
    previous, residuals = _previous(book), _scaled_residuals(book)
    return previous.sum(axis=1) @ (residuals - previous @ residuals) ** 2 / book.rss


def breusch_godfrey(book):
    residuals = _scaled_residuals(book)
    rss, _ = _regress(np.column_stack([book.X * np.sqrt(book.w)[:, None], _previous(book) @ residuals]), residuals)
    return _chi_squared(book.n * (1 - rss / book.rss), 1)


def jarque_bera(book):
    return _chi_squared(stats.jarque_bera(_scaled_residuals(book)).statistic, 2)


def shapiro_wilk(book):
    return list(stats.shapiro(_scaled_residuals(book)))


def levene(book):
    residuals = _scaled_residuals(book)
    cells = [residuals[own] for own in indicators(book.data.g).T > 0]
    return [*stats.levene(*cells, center="median"), len(cells) - 1, book.n - len(cells)]


def lack_of_fit(book):
    cells = indicators(np.unique(book.X, axis=0, return_inverse=True)[1].ravel())
    pure = book.w @ book.residuals_on(cells, book.y) ** 2
    return _f(book.rss - pure, cells.shape[1] - book.k, pure, book.n - cells.shape[1])


def _added(book, tested, untested=None):
    larger = replace(book, extra=(untested or {}) | tested)
    return larger.wald(larger.pick(list(tested)))


def reset(book):
    fitted = book.X @ book.b
    fitted = fitted - book.spans_constant * fitted.mean()
    return _added(book, {"square": fitted**2, "cube": fitted**3})


def chow(book):
    second = 1.0 * (book.data.noise.to_numpy() > 0)
    tested = {f"second {name}": second * book.column(name) for name in book.estimated}
    return _added(book, tested, {"second": second} if book.kind.absorbed else None)


def forecast_test(book):
    new = answers.NEW.dropna(subset=[name for name in book.names if name.startswith("lag")])
    if book.kind.weight_type == "frequency":
        new = new.loc[new.index.repeat(new["count"])]
    joined = replace(book, data=pd.concat([book.data, new]))
    return _f(joined.rss - book.rss, len(new), book.rss, book.df_resid)


def influence(book):
    h, residuals, df = book.leverage, _scaled_residuals(book), book.n - book.k
    sigma_without = np.sqrt((book.rss - residuals**2 / (1 - h)) / (df - 1))
    standardized, studentized = (residuals / (sigma * np.sqrt(1 - h)) for sigma in (book.sigma, sigma_without))
    place = book.columns.index("x")
    measures = {
        "leverage": h,
        "std_resid": standardized,
        "student_resid": studentized,
        "cooks_d": standardized**2 * h / (1 - h) / book.k,
        "dffits": studentized * np.sqrt(h / (1 - h)),
        "covratio": (sigma_without / book.sigma) ** (2 * book.k) / (1 - h),
        "dfbetas[x]": book.solver[place] * book.e / (1 - h) / sigma_without / np.sqrt(book.bread[place, place]),
    }
    if book.kind.weight_type == "sampling":
        # A residual is not scaled by its own weight, and the variance is for the mean weight.
        measures["std_resid"] = standardized * np.sqrt(book.w.mean() / book.w)
        measures["student_resid"] = studentized * np.sqrt((book.w.sum() - book.w) / (book.n - 1) / book.w)
    return pd.DataFrame({name: book.once(values) for name, values in measures.items()})


def outlier_test(book):
    studentized, df = influence(book).student_resid, book.df_resid - 1
    largest = studentized[studentized.abs().idxmax()]
    return [largest, min(1, 2 * book.n * special.stdtr(df, -abs(largest))), df]


def _within(book, effects):
    """The weighted columns, less their regressions on some effects."""
    names = [name for name in book.estimated if name not in effects]
    base = book.matrix(book.data, effects) if effects else np.empty((book.n, 0))
    return {name: np.sqrt(book.w) * book.residuals_on(base, book.column(name)) for name in names}


def vif(book):
    """Fox and Monette's ratio of determinants, for the term x."""
    book = book.sum_coded
    columns = pd.DataFrame(_within(book, book.dummies or ["Intercept"] * book.spans_constant))
    products = columns.T @ columns
    others = products.drop(index="x", columns="x")
    return pd.DataFrame({"gvif": products.loc["x", "x"] * np.linalg.det(others) / np.linalg.det(products)}, ["x"])


def condition_number(book):
    columns = np.column_stack(list(_within(book, book.dummies).values()))
    return np.inf if book.kind.aliased else np.linalg.cond(columns / np.linalg.norm(columns, axis=0))


def boxcox(book):
    """The power that leaves the least residual sum of squares, in units of the geometric mean, as in MASS."""
    scaled = book.y / stats.gmean(book.y)

    def rss(power):
        transformed = special.boxcox(scaled, power)
        return book.w @ (transformed - book.X @ (book.solver @ transformed)) ** 2

    return optimize.minimize_scalar(rss, bracket=(0.5, 1), tol=1e-12).x


IN_DIAGNOSE = [reset, breusch_pagan, white, breusch_godfrey, jarque_bera, shapiro_wilk]


def press(book):
    return book.w @ (book.e / (1 - book.leverage)) ** 2

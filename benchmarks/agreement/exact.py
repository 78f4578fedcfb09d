"""The textbook formulas in 70-digit arithmetic, to settle which program is right when the two differ."""

import decimal
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

decimal.getcontext().prec = 70

ZERO = Decimal("1e-22")
"""A product such as x·z is rounded before it gets here, so a square that should be zero can be as large as this."""
CONVERGED = Decimal("1e-25")
"""Jacobi's method leaves entries this small off the diagonal."""

decimals = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)


def identity(size):
    return decimals(np.eye(size))


def inverse(matrix):
    """Gauss and Jordan's elimination, for a matrix that needs no pivoting."""
    both = np.hstack([matrix, identity(len(matrix))])
    for pivot in range(len(matrix)):
        row = both[pivot] / both[pivot, pivot]
        both -= np.outer(both[:, pivot], row)
        both[pivot] = row
    return both[:, len(matrix) :]


def eigen(matrix):
    """Jacobi's method, for a symmetric matrix. Returns the eigenvalues, and the eigenvectors as columns."""
    matrix, vectors = matrix.copy(), identity(len(matrix))
    while len(large := np.argwhere(np.triu(abs(matrix) > CONVERGED, 1))):
        for i, j in large:
            if abs(matrix[i, j]) > CONVERGED:
                cotangent = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
                tangent = (1 / (abs(cotangent) + (cotangent**2 + 1).sqrt())).copy_sign(cotangent)
                rotation = np.array([[1, tangent], [-tangent, 1]]) / (tangent**2 + 1).sqrt()
                matrix[:, [i, j]] = matrix[:, [i, j]] @ rotation
                matrix[[i, j]] = rotation.T @ matrix[[i, j]]
                vectors[:, [i, j]] = vectors[:, [i, j]] @ rotation
    return matrix.diagonal(), vectors


def rank_and_rss(columns, response, weights):
    """By Gram and Schmidt's method, for columns that need not be of full rank."""
    rows = decimals(np.column_stack([columns, response])) * np.sqrt(decimals(weights))[:, None]
    squares = (rows**2).sum(axis=0)
    rank = 0
    for place in range(columns.shape[1]):
        left = rows[:, place].copy()
        if left @ left > ZERO * squares[place]:
            rows[:, place:] -= np.outer(left, left @ rows[:, place:] / (left @ left))
            rank += 1
    return rank, rows[:, -1] @ rows[:, -1]


def members(*labels):
    """The rows of each cluster."""
    return list(pd.Series(0, range(len(labels[0]))).groupby([np.asarray(own) for own in labels]).indices.values())


class ExactFit:
    """Weighted least squares on columns of full rank. Errors are NaN where docs/covariances.md says that they are."""

    def __init__(self, columns, response, weights):
        self.x, self.w = decimals(columns), decimals(weights)
        self.n, self.k = columns.shape
        weighted = self.x * self.w[:, None]
        bread = inverse(weighted.T @ self.x)
        self.influence = weighted @ bread  # The coefficients are the response times this.
        self.unscaled = bread.diagonal()
        self.coef = decimals(response) @ self.influence
        self.residuals = decimals(response) - self.x @ self.coef
        self.leverage = (self.x * self.influence).sum(axis=1)
        self.rss = (self.w * self.residuals**2).sum()
        self.classical = self.unscaled * self.rss / max(self.n - self.k, 1)
        self.scores = self.influence * self.residuals[:, None]

    def errors(self, variances):
        return np.sqrt(np.where(variances > ZERO * self.classical, variances, np.nan).astype(float))

    def heteroskedastic(self, power):
        is_fitted_exactly = 1 - self.leverage < ZERO
        divisors = np.where(is_fitted_exactly, Decimal(1), 1 - self.leverage) ** power
        errors = self.errors((self.scores**2 / divisors[:, None]).sum(axis=0))
        shares = (self.influence**2 / self.w[:, None])[is_fitted_exactly].sum(axis=0)
        return np.where(shares > ZERO * self.unscaled, np.nan, errors)

    def cluster_variances(self, clusters):
        """With the factor G/(G − 1), but none for the number of coefficients."""
        sums = np.array([self.scores[rows].sum(axis=0) for rows in clusters])
        return (sums**2).sum(axis=0) * len(clusters) / (len(clusters) - 1)

    def two_way(self, first, second):
        one_way = [self.cluster_variances(members(labels)) for labels in (first, second)]
        both = sum(one_way) - self.cluster_variances(members(first, second))
        return self.errors(np.where(both > ZERO * self.classical, both, np.maximum(*one_way)))

    def bartlett(self, times, units, lags):
        """Newey and West's errors, which are Driscoll and Kraay's if all rows are of one unit."""
        steps = (lags + 1 - abs(times[:, None] - times)).clip(0) * (units[:, None] == units)
        return self.errors((self.scores * (decimals(steps) @ self.scores)).sum(axis=0) / (lags + 1))

    @cached_property
    def residual_maker(self):
        return identity(self.n) - self.x @ self.influence.T

    def cr2(self, clusters):
        """Bell and McCaffrey's errors, and Satterthwaite's degrees of freedom."""
        scores, loadings = [], []
        for rows in clusters:
            maker = self.residual_maker[rows]
            values, vectors = eigen(maker @ maker.T)
            inverse_roots = [1 / value.sqrt() if value > ZERO else 0 for value in values]
            adjusted = (vectors * inverse_roots) @ (vectors.T @ self.influence[rows])
            scores.append(self.residuals[rows] @ adjusted)
            loadings.append(adjusted.T @ maker)
        errors = self.errors((np.array(scores) ** 2).sum(axis=0))
        df = np.full(self.k, np.nan)
        for column in np.flatnonzero(np.isfinite(errors)):
            own = np.array(loadings)[:, column]
            products = own @ own.T
            df[column] = products.trace() ** 2 / (products**2).sum()
        return errors, df

    def jackknife(self, clusters):
        variances, shares = 0, 0
        for rows in clusters:
            # The small ridge makes a direction that only this cluster informs stand out, and changes no other.
            ridged = inverse(self.residual_maker[np.ix_(rows, rows)] + ZERO * identity(len(rows)))
            variances += (ridged @ self.residuals[rows] @ self.influence[rows]) ** 2
            own = ZERO * ridged.T @ self.influence[rows]
            shares += (own**2 / self.w[rows, None]).sum(axis=0)
        errors = self.errors(variances * (len(clusters) - 1) / len(clusters))
        return np.where(shares > ZERO * self.unscaled, np.nan, errors)

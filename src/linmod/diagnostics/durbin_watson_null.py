"""The distribution of the Durbin-Watson statistic under independent errors, which depends on the design."""

import math
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from linmod.arrays import Floats, Ints
from linmod.fit.result import Fit
from linmod.linalg.least_squares import LeastSquares
from linmod.linalg.matrices import cross_product, multiply
from linmod.linalg.rows import block_height
from linmod.sample.serial_order import (
    Run,
    SerialOrder,
    all_in_one_run,
    serial_order,
)
from linmod.sample.time.clocks import Clocks

_IMHOF_LOG_LIMIT = 30
_IMHOF_POINTS = 1201
"""The grid for Imhof's integral over log u. The integrand is smooth, and negligible beyond the limit on either side."""
_MAX_ROOT_VIF_FOR_PRODUCTS = 300
"""Cross products of X magnify rounding errors by the square of the root VIF. Up to here, that leaves 11 digits."""


class Consecutive(NamedTuple):
    """Those of a run's own rows that end an unbroken stretch of periods."""

    rows: list[Ints | slice]
    """Their positions among the run's rows, then those of the rows a period earlier, and so on."""
    size: int

    @classmethod
    def of(cls, run: Run, length: int) -> "Consecutive":
        if run.slots is None:
            assert isinstance(run.own, slice)
            first = max(run.own.start, length - 1)
            size = max(0, len(run.rows) - first)
            return cls([slice(first - back, first - back + size) for back in range(length)], size)
        # The rows are numbered from 1, since a gap in the series is 0.
        numbers = run.series(np.arange(1.0, len(run.rows) + 1))
        stretches = np.array([run.earlier(numbers, back) for back in range(length)], np.intp)
        unbroken = stretches[:, stretches.all(axis=0)] - 1
        return cls(list(unbroken), unbroken.shape[1])

    def differences(self, values: Any, periods_back: int = 0) -> Any:
        """The change over one period, in a vector or a dense or sparse matrix that has a row for each of the run's."""
        return values[self.rows[periods_back]] - values[self.rows[periods_back + 1]]


def eigenvalues(fit: Fit, clocks: Clocks | None) -> Floats:
    """The λ for which the statistic is distributed as Σλz²/Σz², where the z are independent standard normals."""
    run = all_in_one_run(fit.sample, clocks, 1)
    residual_basis = linalg.qr(fit.least_squares.q_rows(run.rows))[0][:, fit.qr.rank :]
    differences = Consecutive.of(run, 2).differences(residual_basis)
    return linalg.eigvalsh(differences.T @ differences)


def ratio_cdf(spectrum: Floats, x: float | Floats) -> float | Floats:
    """P(Σ(λ − x)z² < 0), by Imhof's integral on a logarithmic grid."""
    logs, step = np.linspace(-_IMHOF_LOG_LIMIT, _IMHOF_LOG_LIMIT, _IMHOF_POINTS, retstep=True)

    def at(point: float) -> float:
        scaled = np.outer(np.exp(logs), spectrum - point)
        integrand = np.sin(0.5 * np.arctan(scaled).sum(axis=1)) * np.exp(-0.25 * np.log1p(scaled**2).sum(axis=1))
        return 0.5 - step * integrand.sum() / math.pi

    return np.vectorize(at)(x).clip(0, 1)


class _DifferenceProducts(NamedTuple):
    """Sums over the rows of D, the first differences of the design's orthonormal basis Q."""

    gram: Floats
    """DᵀD."""
    adjacent: float
    """The sum of each row's inner product with the row a period before it."""
    pairs: float
    """The number of rows of D."""
    triples: float
    """The number of those that have one a period before."""

    def merge(self, other: "_DifferenceProducts") -> "_DifferenceProducts":
        return _DifferenceProducts(*map(add, self, other))


def _products_of_basis(least_squares: LeastSquares, order: SerialOrder) -> _DifferenceProducts:
    """From the rows of Q, at p² operations for each."""

    def products(run: Run) -> _DifferenceProducts:
        basis, pairs, triples = least_squares.q_rows(run.rows), Consecutive.of(run, 2), Consecutive.of(run, 3)
        differences = pairs.differences(basis)
        adjacent = np.einsum("ij,ij", triples.differences(basis), triples.differences(basis, 1))
        return _DifferenceProducts(multiply(differences.T, differences), adjacent, pairs.size, triples.size)

    return order.reduce(products, _DifferenceProducts.merge, block_height(least_squares.layout.width))


def _products_of_columns(least_squares: LeastSquares, order: SerialOrder) -> _DifferenceProducts:
    """From the sparse rows of X. Since Q = √w·X·R⁻¹, R⁻¹ can be applied once, to their sums."""
    layout, qr = least_squares.layout, least_squares.qr
    covariance = multiply(qr.to_directions, qr.to_directions.T)

    def products(run: Run) -> _DifferenceProducts:
        columns = layout.sparse_matrix(run.rows, qr.shift)
        if run.rows.weights is not None:
            columns = sparse.csr_array(sparse.diags_array(np.sqrt(run.rows.weights)) @ columns)
        pairs, triples = Consecutive.of(run, 2), Consecutive.of(run, 3)
        differences = pairs.differences(columns)
        lagged = cross_product(triples.differences(columns), triples.differences(columns, 1))
        adjacent = np.einsum("ij,ij", lagged, covariance)
        return _DifferenceProducts(cross_product(differences, differences), adjacent, pairs.size, triples.size)

    sums = order.reduce(products, _DifferenceProducts.merge, block_height(layout.entries_per_row))
    return sums._replace(gram=multiply(qr.to_directions.T, multiply(sums.gram, qr.to_directions)))


def mean_and_sd(fit: Fit, clocks: Clocks | None) -> tuple[float, float]:
    """The statistic's exact mean and standard deviation under the null (Durbin and Watson, 1950).

    With eᵀAe the sum of squared differences and M = I − QQᵀ, they follow from the traces of MA and (MA)².
    """
    least_squares = fit.least_squares
    is_sparse = least_squares.layout.is_sparse and fit.qr.max_root_vif <= _MAX_ROOT_VIF_FOR_PRODUCTS
    products = _products_of_columns if is_sparse else _products_of_basis
    gram, adjacent, pairs, triples = products(least_squares, serial_order(fit.sample, clocks, 2))
    trace = 2 * pairs - gram.trace()
    trace_of_square = 4 * pairs + 2 * triples - 4 * (gram.trace() - adjacent) + np.square(gram).sum()
    mean = trace / fit.df_resid
    variance = 2 * (trace_of_square - trace * mean) / (fit.df_resid * (fit.df_resid + 2))
    return mean, math.sqrt(variance)

"""Products of matrices that may be dense or sparse."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from linmod.arrays import Floats, Ints
from linmod.threads import in_parallel, is_sharing

Matrix = Floats | sparse.csr_array
_MANY_ROWS = 100_000
"""With fewer, setting up a sparse matrix takes longer than the sums do."""


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def multiply(left: Matrix, right: Floats) -> Floats:
    """left·right on SciPy's BLAS. NumPy ships a second one, and their idle threads fight when calls alternate."""
    if not isinstance(left, np.ndarray):
        return left @ right
    if not left.size or not right.size:
        return np.zeros((left.shape[0], right.shape[1]))
    if is_sharing():
        # SciPy's wrapper would keep other threads waiting, as `@` does when the product is small. And here BLAS has no
        # threads of its own to fight with.
        return np.dot(right.T, left.T).T
    # BLAS reads column-major matrices. Passing a row-major one as its transpose saves a copy.
    transpose_left = not left.flags.f_contiguous
    transpose_right = not right.flags.f_contiguous
    first = left.T if transpose_left else left
    second = right.T if transpose_right else right
    return blas.dgemm(1.0, first, second, trans_a=transpose_left, trans_b=transpose_right)


def gram_of(matrix: Floats) -> Floats:
    """The upper triangle of matrixᵀ·matrix, for a column-major matrix. What lies below the diagonal means nothing."""
    # OpenBLAS fills the lower half faster than the upper one.
    return np.dot(matrix.T, matrix) if is_sharing() else blas.dsyrk(1.0, matrix, trans=1, lower=True).T


def cross_product(left: Matrix, right: Matrix) -> Floats:
    """leftᵀ·right."""
    if isinstance(left, np.ndarray):
        return multiply(left.T, right) if isinstance(right, np.ndarray) else (right.T @ left).T
    if isinstance(right, np.ndarray):
        return left.T @ right
    return (sparse.csr_array(left.T) @ right).toarray()


def totals_by_code(
    codes: Ints, count: int, columns: Sequence[np.ndarray] | np.ndarray, weights: Floats | None = None
) -> np.ndarray:
    """A row for each column, with its weighted sum over the rows of each code. Whole numbers stay exact."""
    if len(codes) < _MANY_ROWS:
        totals = np.zeros((len(columns), count), columns[0].dtype)
        for total, column in zip(totals, columns):
            np.add.at(total, codes, column if weights is None else column * weights)
        return totals

    # A sparse matrix adds up its entries too, and unlike `add.at` it lets other threads run meanwhile.
    starts = np.array([0, len(codes)]) if weights is None else np.arange(len(codes) + 1)
    multipliers = np.ones(1, columns[0].dtype) if weights is None else weights
    indices = codes.astype(np.intp, copy=False)

    def add_up(column: np.ndarray) -> np.ndarray:
        return sparse.csc_array((column, indices, starts), shape=(count, len(multipliers))) @ multipliers

    sums = in_parallel(add_up, list(columns), len(codes))
    return sums[0][None] if len(sums) == 1 else np.array(sums)


def without_repeats(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each entry once. A product with the identity adds up the repeats without the sort of `sum_duplicates`."""
    return sparse.csr_array(matrix @ sparse.eye_array(matrix.shape[1], format="csr"))

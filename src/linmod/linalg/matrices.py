"""Products of matrices that may be dense or sparse."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from linmod.arrays import Floats

Matrix = Floats | sparse.csr_array


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def multiply(left: Matrix, right: Floats) -> Floats:
    """left·right on SciPy's BLAS. NumPy ships a second one, and their idle threads fight when calls alternate."""
    if not isinstance(left, np.ndarray):
        return left @ right
    if not left.size or not right.size:
        return np.zeros((left.shape[0], right.shape[1]))
    # BLAS reads column-major matrices. Passing a row-major one as its transpose saves a copy.
    transpose_left = not left.flags.f_contiguous
    transpose_right = not right.flags.f_contiguous
    first = left.T if transpose_left else left
    second = right.T if transpose_right else right
    return blas.dgemm(1.0, first, second, trans_a=transpose_left, trans_b=transpose_right)


def cross_product(left: Matrix, right: Matrix) -> Floats:
    """leftᵀ·right."""
    if isinstance(left, np.ndarray):
        return multiply(left.T, right) if isinstance(right, np.ndarray) else (right.T @ left).T
    if isinstance(right, np.ndarray):
        return left.T @ right
    return (sparse.csr_array(left.T) @ right).toarray()

"""Names for the array types that the stages pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
"""float64 at run time. SciPy's stubs cannot promise that of what LAPACK returns, so the type is wider."""
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
RowIndex = slice | Ints | Bools
"""A choice of rows: a range, their positions, or a mask."""
Keys = NDArray[np.uint64]
"""Hashes that identify groups of rows."""


def pick(values: NDArray[Any], rows: RowIndex) -> NDArray[Any]:
    """values[rows]. For positions, `take` is two or three times as fast."""
    return values.take(rows, axis=0) if isinstance(rows, np.ndarray) and rows.dtype.kind == "i" else values[rows]

"""Fitting what the user said about a contrast (a matrix, scores, how many columns) to the levels that occur."""

import numpy as np
from scipy.linalg import qr

from linmod.arrays import Floats
from linmod.data.columns.contrasts import Contrast, ContrastMatrix
from linmod.errors import DataError, counted, listing

_SINGULAR = 1e-7
"""R's tolerance: a column with less than this share of its length outside the earlier columns adds nothing to them."""


def contrast_for(contrast: Contrast, labels: tuple[str, ...]) -> Contrast:
    """The contrast with any matrix in the order of these levels, and with just the columns that the design gets."""
    count = len(labels)
    if contrast.how_many is not None and not 0 < contrast.how_many < count:
        raise DataError(f"With {count} levels, how.many can be from 1 to {count - 1}. Lower it.")
    if contrast.scores is not None and not len(set(contrast.scores)) == len(contrast.scores) == count:
        raise DataError(f"Give {count} different scores, one for each level in the rows used: {listing(labels)}.")
    if contrast.how_many == count - 1 and contrast.matrix is None:
        return contrast._replace(how_many=None)
    if contrast.matrix is None:
        return contrast

    wanted = contrast.column_count(count)
    values = _in_level_order(contrast.matrix, labels)
    if values.shape[1] > wanted and contrast.how_many is None:
        raise DataError(
            f"The matrix has {values.shape[1]} columns, and {count} levels allow {counted(wanted, 'contrast')}. "
            "Leave out any constant column, or take the first few with how.many=."
        )
    values = _completed(values[:, :wanted])[:, :wanted]
    given_names = (contrast.matrix.names or ())[:wanted]
    names = (*given_names, *(str(column + 1) for column in range(len(given_names), wanted)))
    if len(set(names)) < wanted:
        raise DataError(f"The contrasts would be named {listing(names)}. Give each column a name of its own.")
    matrix = ContrastMatrix(tuple(map(tuple, values.tolist())), names)
    return contrast._replace(matrix=matrix, how_many=wanted if wanted < count - 1 else None)


def _in_level_order(matrix: ContrastMatrix, labels: tuple[str, ...]) -> Floats:
    values = np.array(matrix.rows)
    if matrix.levels is None:
        if len(values) != len(labels):
            raise DataError(
                f"The matrix has {counted(len(values), 'row')}, and the rows used have {len(labels)} levels: "
                f"{listing(labels)}. Give it a row for each level, and a column for each contrast."
            )
        return values
    if sorted(matrix.levels) != sorted(labels):
        raise DataError(
            f"The matrix's index has {listing(matrix.levels)}, and the levels in the rows used are {listing(labels)}. "
            "Give it one row for each level, under that level's label."
        )
    places = {label: place for place, label in enumerate(matrix.levels)}
    return values[[places[label] for label in labels]]


def _completed(values: Floats) -> Floats:
    """The columns, and then orthonormal ones that span what they and the constant leave, as in R's `contrasts<-`."""
    sizes = np.abs(values).max(axis=0)
    with_constant = np.column_stack([np.ones(len(values)), values])
    basis, triangle = qr(with_constant)
    if not (np.abs(np.diag(triangle))[1:] > _SINGULAR * sizes).all():
        raise DataError("A column of the matrix is constant, or follows from the others and a constant. Remove it.")
    return np.column_stack([values, basis[:, with_constant.shape[1] :]])

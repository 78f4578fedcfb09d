"""Submodels of a factorisation, as subspaces of its directions. None of this reads a row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from linmod.arrays import Bools, Floats, Ints
from linmod.linalg.factorisation import ERROR_PER_ROOT_VIF, Factorisation, factorise
from linmod.linalg.rank import TOLERANCE, uncentred_norms
from linmod.linalg.triangle import Triangle, householder, norms

_ORTHOGONAL = 1e-9
"""A cosine below this is rounding error, in a design that is not ill conditioned."""


class Submodel(NamedTuple):
    """A model whose columns are combinations of a larger model's, and where it lies within that model."""

    qr: Factorisation
    rotation: Floats
    """The submodel's Q, in the directions of the model that it came from."""


def orthonormal(columns: Floats) -> Floats:
    """An orthonormal basis for independent columns."""
    if not columns.size:
        return columns
    # Zero rows stay exactly zero: the first coordinate meets the response's mean, which can be huge.
    order = np.argsort(~columns.any(axis=1), kind="stable")
    return scipy.linalg.qr(columns[order], mode="economic")[0][order.argsort()]


def outside(basis: Floats, vectors: Floats, errors: Floats | None = None) -> Floats:
    """The part of an orthonormal basis's span that is orthogonal to the vectors, to within each vector's error."""
    lengths = norms(vectors)
    if not basis.size or not lengths.any():
        return basis
    errors = _ORTHOGONAL * lengths if errors is None else errors
    # With each vector in units of its own error, a singular value above 1 is an overlap that no error explains.
    left, values, _ = scipy.linalg.svd(basis.T @ (vectors[:, lengths > 0] / errors[lengths > 0]))
    return basis @ left[:, np.count_nonzero(values > 1) :]


def _relative_error(qr: Factorisation) -> float:
    """The share of a direction's length that may be rounding error."""
    return max(_ORTHOGONAL, ERROR_PER_ROOT_VIF * qr.max_root_vif)


def _alias_errors(qr: Factorisation) -> Floats:
    """How far each aliased column's coordinates may be from those of the exact combination that it stands for."""
    return _relative_error(qr) * qr.column_norms[qr.aliased] + qr.alias_rounding


def lost_without(qr: Factorisation, dropped: Sequence[int] | Ints) -> Floats:
    """An orthonormal basis of what the model can no longer fit once these columns go.

    Row j of R⁻¹ is orthogonal to every kept column but j. Aliased columns that stay can take over part of that.
    """
    is_dropped = np.zeros(qr.roles.design_width, bool)
    is_dropped[list(dropped)] = True
    basis = orthonormal(qr.coef_directions[is_dropped[qr.kept]].T)
    stays = ~is_dropped[qr.aliased]
    if not stays.any():
        return basis
    return outside(basis, qr.coordinates[:, qr.aliased[stays]], _alias_errors(qr)[stays])


def dependence(qr: Factorisation) -> Bools:
    """For each kept column (a row) and each aliased one, whether the aliased column needs the kept one.

    The weight on a kept column, over the length of its row of R⁻¹, is the length of what no other column can supply.
    """
    weights = np.abs(qr.alias_weights)
    sizes = uncentred_norms(*qr.triangle)
    errors = _alias_errors(qr) + TOLERANCE * (sizes[qr.aliased] + sizes[qr.kept] @ weights)
    return weights / norms(qr.inverse, 1)[:, None] > errors


def submodel(qr: Factorisation, weights: Floats) -> Submodel:
    """The factorisation of the columns X·weights."""
    count = weights.shape[1]
    roles = qr.roles.with_design_width(count)
    # The design's columns are combined, and the triangle's other columns are carried over as they are.
    mixing = np.zeros((qr.roles.width, roles.width))
    mixing[: qr.roles.design_width, :count] = weights
    mixing[qr.roles.design_width :, count:] = np.eye(roles.width - count)
    # A column that cancels to rounding error, such as an empty cell's, is zero.
    whole = qr.triangle.unshifted()
    is_nonzero = norms(whole @ mixing) > TOLERANCE * (norms(whole) @ np.abs(mixing))
    mixing[:, :count] *= is_nonzero[:count]
    factor = householder(qr.triangle.factor @ mixing)
    rounding = None if qr.rounding is None else qr.rounding @ mixing
    smaller = factorise(Triangle(factor, qr.shift @ mixing), roles, rounding=rounding)
    columns = qr.coordinates @ mixing[:, smaller.kept]
    rotation = orthonormal(columns)
    # A QR is unique only up to signs, so give this Q the signs that go with the submodel's own R.
    signs = np.sign(np.einsum("ij,ij->j", rotation, columns) * smaller.inverse.diagonal())
    return Submodel(smaller, rotation * signs)


def is_spanned_without(qr: Factorisation, weights: Floats, dropped: Sequence[int] | Ints) -> bool:
    """Whether the columns X·weights can all still be fitted once the dropped columns go."""
    columns = qr.triangle.unshifted()[qr.kept, : qr.roles.design_width] @ weights
    errors = _relative_error(qr) * norms(columns)
    if qr.rounding is not None:
        errors += qr.alias_rounding @ np.abs(weights[qr.aliased])
    return bool((norms(lost_without(qr, dropped).T @ columns) <= errors).all())

"""How much of each design column is only the rounding of float32 data.

Three shares that sum to one do so only to seven digits once they are stored as float32. To tell that from a real
difference, each stored value is moved by the size of its rounding error, and the design shows how far it follows.
A bound from the columns' sizes alone would not do: it would also alias the powers of one variable, which move together.
"""

from functools import partial

import numpy as np

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.rank import uncentred_norms
from linmod.linalg.reduction import Reduction, plan_reduction
from linmod.linalg.rows import CondensedRows, Rows
from linmod.linalg.triangle import norms
from linmod.sample.absorbed import Absorbed
from linmod.sample.batch import Batch
from linmod.sample.sample import Sample

_ROUNDING = float(np.finfo(np.float32).eps)
"""Twice the most that one rounding can do, since data is often computed in float32 as well as stored in it."""
_EXACT_BELOW = 2**24
"""float32 holds every whole number below this exactly, so such values are taken to have no error."""
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)
"""A prime near 2³² over the golden ratio. The top bit of a product with it depends on all the other factor's bits."""
_TOP_BIT = np.uint32(31)
SAFE_INFLATION = 1e3
"""Rounding has to be magnified ten million times to pass for a column. The margin is for formulas that centre."""


def float32_columns(design: Design) -> list[str]:
    """The names of the predictors that the data stores as float32."""
    types = design.env.column_types
    if not any(column_type.kind == "float32" for column_type in types.values()):
        return []
    return [name for name in design.predictors if name in types and types[name].kind == "float32"]


def rounding_may_matter(qr: Factorisation, absorbed: Absorbed | None) -> bool:
    """Whether any column is so nearly a combination of the others that rounding could be all the difference."""
    sizes = (uncentred_norms(*qr.triangle) if absorbed is None else absorbed.spread.lengths)[qr.kept]
    return bool(norms(qr.inverse * sizes[:, None]).max(initial=0) > SAFE_INFLATION)


def rounding_triangle(sample: Sample) -> Floats:
    """The matrix N of `Factorisation.rounding`, in one pass over the rows."""
    reduction = plan_reduction(sample.layout, sample.nobs)
    condensed = sample.reduce(partial(_condense_errors, sample.design, reduction), reduction.merge)
    return reduction.finish(condensed).factor


def _condense_errors(design: Design, reduction: Reduction, batch: Batch) -> CondensedRows:
    """How far each input column moves when the float32 variables move by their errors, as condensed rows."""
    rows = batch.rows
    rates = design.rates(batch.observed, dict.fromkeys(float32_columns(design), _errors))
    moved = [np.zeros(len(rows))] * len(rows.columns) if rates is None else rates.rows.columns
    columns = [np.nan_to_num(column, nan=0.0, posinf=0.0, neginf=0.0) for column in moved]
    # The constant has no error, so its column here is zero and could not take up a shift.
    no_shift = np.zeros(len(columns))
    return reduction.condense(Rows(columns, rows.codes, rows.weights), no_shift)


def _errors(values: Floats) -> Floats:
    """A rounding error for each value. Its sign looks random, but depends on the value alone and not on its row."""
    bits = values.astype(np.float32).view(np.uint32)
    signs = np.where((bits * _HASH_MULTIPLIER) >> _TOP_BIT, 1.0, -1.0)
    is_exact = (values == np.rint(values)) & (np.abs(values) < _EXACT_BELOW)
    return np.where(is_exact, 0.0, _ROUNDING * signs * values)

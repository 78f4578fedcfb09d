"""What writing and reading agree on: the version, the checksum, and which values a file may hold."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

FORMAT = "linmod model"
VERSION = 1
_IMPOSSIBLE = 1e30


def digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def encode(value: Any) -> Any:
    """Plain JSON values. JSON has no infinity or NaN, so those become {"float": "inf"}."""
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else encode(value.tolist())
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return {"float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def decode(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            float(value["float"]) if value.keys() == {"float"} else {key: decode(item) for key, item in value.items()}
        )
    return [item if type(item) is float else decode(item) for item in value] if isinstance(value, list) else value


def is_sound(solution: Solution) -> bool:
    """False for numbers that the rank rule could not have let through, or that would overflow later."""
    kept, lengths = solution.kept, solution.column_norms
    with np.errstate(all="ignore"):
        uncentred = lengths + np.abs(solution.shift * solution.triangle.factor[0, 0])
        inflation = norms(solution.inverse, 1) * uncentred[kept]
        constant = solution.coordinates[:, solution.constant_column]
        return bool(
            np.isfinite([*uncentred, solution.intercept]).all()
            and ((inflation > 1 / _IMPOSSIBLE) & (inflation < _IMPOSSIBLE)).all()
            and (np.abs(solution.shifted_coef) / _IMPOSSIBLE * lengths[kept] <= uncentred[-1]).all()
            and (solution.has_intercept or not solution.spans_constant or 0 < constant @ constant < np.inf)
            and not solution.triangle.factor[solution.aliased].any()
            and solution.residual_norm / _IMPOSSIBLE <= uncentred[-1]
        )

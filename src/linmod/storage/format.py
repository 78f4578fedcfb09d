"""What writing and reading agree on: the version, the checksum, and which values a file may hold."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

FORMAT = "linmod model"
VERSION = 2
LEARNED_SECTIONS = {
    "subset": "subset",
    "weights": "weights",
    "model": "model",
    "required": "model",
    "side": "model",
    "time": "model",
}
"""Where each part of a recipe keeps what it learned. Parts that learn from the same rows share a section."""
_IMPOSSIBLE = 1e30
"""A ratio far beyond any that the rank rule lets through, and yet small enough that its square cannot overflow."""
_TAGS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "date": pd.Timestamp,
    "duration": pd.Timedelta,
    "period": lambda pair: pd.Period(*pair),
}
_SIGNATURE_WITHIN = 4096
"""How many bytes are searched for the format's name, so that a large data file is never read to rule it out."""


def digest(model: object) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def starts_like_a_model(path: Path) -> bool:
    """Whether a file's first few bytes are those of a saved model, however long the rest is."""
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_WITHIN)
    # A tool that sorts keys puts "format" first too.
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and json.dumps(FORMAT).encode() in start


def encode(value: object) -> object:
    """Plain JSON values. What JSON lacks is tagged, as in {"float": "inf"} and {"date": "2020-12-31T00:00:00"}."""
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else encode(value.tolist())
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, pd.Timestamp):
        return {"date": value.isoformat()}
    if isinstance(value, pd.Period):
        return {"period": [value.start_time.isoformat(), value.freqstr]}
    if isinstance(value, pd.Timedelta):
        return {"duration": str(value)}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    return value


def decode(value: object) -> Any:
    """The reverse of `encode`, except that arrays stay lists."""
    if isinstance(value, list):
        return [item if type(item) is float else decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (tag := next(iter(value))) in _TAGS:
        return _TAGS[tag](value[tag])
    return {key: decode(item) for key, item in value.items()}


def is_sound(solution: Solution) -> bool:
    """False for numbers that the rank rule could not have let through, or that would overflow later."""
    qr = solution.qr
    with np.errstate(all="ignore"):
        uncentred_norms = qr.column_norms + np.abs(qr.shift * qr.triangle.factor[0, 0])
        response_norm = uncentred_norms[-1]
        if not np.isfinite([*uncentred_norms, solution.intercept]).all():
            return False

        root_vifs = norms(qr.inverse, 1) * uncentred_norms[qr.kept]
        if not ((root_vifs > 1 / _IMPOSSIBLE) & (root_vifs < _IMPOSSIBLE)).all():
            return False

        # Neither one column's share of the fitted values nor the residuals can dwarf the response.
        shares = np.abs(solution.shifted_coef) / _IMPOSSIBLE * qr.column_norms[qr.kept]
        if not ((shares <= response_norm).all() and solution.residual_norm / _IMPOSSIBLE <= response_norm):
            return False

        if qr.spans_constant and not qr.roles.has_intercept:
            constant = qr.coordinates[:, qr.roles.constant]
            if not 0 < constant @ constant < np.inf:
                return False

    # An aliased column adds no direction of its own, so its row of the triangle is zero.
    return not qr.triangle.factor[qr.aliased].any()

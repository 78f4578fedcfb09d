"""What writing and reading agree on: the version, the checksum, and which values a file may hold."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmod.linalg.solution import Solution
from linmod.linalg.triangle import norms

FORMAT = "linmod model"
VERSION = 2
LEARNED_SECTIONS = {"subset": "subset", "weights": "weights", "model": "model", "required": "model", "side": "model"}
"""Where each part of a recipe keeps what it learned. Parts that learn from the same rows share a section."""
_IMPOSSIBLE = 1e30
_TAGS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "date": pd.Timestamp,
    "duration": pd.Timedelta,
    "period": lambda pair: pd.Period(*pair),
}
_SIGNATURE_WITHIN = 4096


def digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def starts_like_a_model(path: Any) -> bool:
    """Whether a file's first few bytes are those of a saved model, however long the rest is."""
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_WITHIN)
    # A tool that sorts keys puts "format" first too.
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and json.dumps(FORMAT).encode() in start


def encode(value: Any) -> Any:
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
    return {"float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [item if type(item) is float else decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (tag := next(iter(value))) in _TAGS:
        return _TAGS[tag](value[tag])
    return {key: decode(item) for key, item in value.items()}


def is_sound(solution: Solution) -> bool:
    """False for numbers that the rank rule could not have let through, or that would overflow later."""
    kept, lengths = solution.qr.kept, solution.qr.column_norms
    with np.errstate(all="ignore"):
        uncentred = lengths + np.abs(solution.qr.shift * solution.qr.triangle.factor[0, 0])
        inflation = norms(solution.qr.inverse, 1) * uncentred[kept]
        constant = solution.qr.coordinates[:, solution.qr.roles.constant]
        return bool(
            np.isfinite([*uncentred, solution.intercept]).all()
            and ((inflation > 1 / _IMPOSSIBLE) & (inflation < _IMPOSSIBLE)).all()
            and (np.abs(solution.shifted_coef) / _IMPOSSIBLE * lengths[kept] <= uncentred[-1]).all()
            and (solution.qr.roles.has_intercept or not solution.qr.spans_constant or 0 < constant @ constant < np.inf)
            and not solution.qr.triangle.factor[solution.qr.aliased].any()
            and solution.residual_norm / _IMPOSSIBLE <= uncentred[-1]
        )

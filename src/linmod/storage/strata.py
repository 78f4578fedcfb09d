"""The section of a saved model that holds its error strata."""

import math
from typing import Any

import numpy as np

from linmod.fit.result import Fit
from linmod.fit.strata.estimates import Strata, Stratum
from linmod.linalg.triangle import norms
from linmod.storage import fields

_SAME_LENGTH = 1e-6
"""Each column's length is found both from the strata and from the triangle, and the two must agree this well."""


def saved_strata(strata: Strata) -> dict[str, object]:
    each = [
        {"label": own.label, "size": own.size, "triangle": own.triangle, "epsilon": own.epsilon} for own in strata.each
    ]
    return {"each": each, "mean": strata.mean, "mean_weights": strata.mean_weights}


def restore_strata(saved: dict[str, Any], fit: Fit) -> Strata:
    width = fit.qr.roles.width
    each = tuple(
        Stratum(
            fields.one(own["label"], str),
            fields.one(own["size"], int),
            fields.array(own["triangle"], width, width),
            fields.one(own["epsilon"], float),
        )
        for own in saved["each"]
    )
    strata = Strata(each, fields.array(saved["mean"], width), fields.ratios(saved["mean_weights"], len(each)))
    lengths = norms(np.vstack([strata.mean, *(own.triangle for own in each)]))
    is_sound = all(own.size > 0 and (math.isnan(own.epsilon) or 0 < own.epsilon <= 1) for own in each)
    adds_up = np.allclose(lengths, fit.qr.column_norms, _SAME_LENGTH, _SAME_LENGTH * fit.qr.column_norms.max())
    if not is_sound or not adds_up or sum(own.size for own in each) != fit.nobs - 1:
        raise ValueError("its error strata do not add up to its triangle")
    return strata

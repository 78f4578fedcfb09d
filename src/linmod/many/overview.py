"""What many models show when they are the value of a cell or a line. It is short however many they are."""

import numpy as np
import pandas as pd

from linmod.display.document import Document, Grid
from linmod.display.numbers import significant
from linmod.errors import counted
from linmod.many.fitting import Fits
from linmod.many.notes import covariance_note, failure_notes

_MOST_MODELS = 10
_MOST_COEFFICIENTS = 4
_LONGEST_FORMULA = 200


def overview(fits: Fits, coef: pd.DataFrame) -> Document:
    request = fits.request
    text = " ".join(request.text.split())
    kinds = [counted(request.response_count, "response")] if request.has_response_level else []
    if request.groups is not None:
        kinds.append(f"{counted(request.group_count, 'group')} of {', '.join(map(str, request.groups.index.names))}")
    stacked_nobs = [stack.nobs[stack.is_valid.any(axis=1)] for stack in fits.stacks]
    nobs = np.concatenate([*stacked_nobs, [own.fit.nobs for own in fits.separate.values()]])
    fewest, most = int(nobs.min()), int(nobs.max())
    sizes = counted(most, "observation") if fewest == most else f"{fewest:,} to {counted(most, 'observation')}"
    parts: list[str | Grid] = [f"{' in '.join(kinds) or 'One model'}; each has {sizes}, on its own complete rows"]
    if request.groups is not None and request.groups.unlabelled:
        parts.append(f"Dropped {counted(request.groups.unlabelled, 'row')} in no group, for want of a label")
    parts.append(_grid(coef))
    if len(coef) > _MOST_MODELS or len(coef.columns) > _MOST_COEFFICIENTS:
        parts.append(f"coef has all {len(coef):,} rows and {counted(len(coef.columns), 'column')}.")
    parts += filter(None, [*failure_notes(fits), covariance_note(request)])
    shown = text if len(text) <= _LONGEST_FORMULA else f"{text[:_LONGEST_FORMULA]}…"
    return Document(f"{counted(len(request), 'linear model')}: {shown}", parts)


def _grid(coef: pd.DataFrame) -> Grid:
    half = _MOST_MODELS // 2
    positions = [*range(half), *range(-half, 0)] if len(coef) > _MOST_MODELS else list(range(len(coef)))
    shown = coef.iloc[positions, :_MOST_COEFFICIENTS]
    depth = shown.index.nlevels
    rows = [
        [*map(str, label if depth > 1 else [label]), *map(significant, values)]
        for label, values in zip(shown.index, shown.to_numpy().tolist())
    ]
    if len(coef) > _MOST_MODELS:
        rows.insert(half, ["…", *[""] * (len(rows[0]) - 1)])
    header = [*map(str, shown.index.names), *map(str, shown.columns)]
    return Grid(header, rows, "l" * depth + "d" * len(shown.columns), depth)

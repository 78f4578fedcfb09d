"""A stack's values for the rows of one block: predictions for new rows, and residuals for its own."""

from functools import partial

import numpy as np

from linmod.arrays import Bools, Floats, Ints
from linmod.inference.distributions import t_critical
from linmod.linalg.factorisation import ESTIMABLE_WITHIN, SHIFT_SHARE
from linmod.linalg.stacked.triangles import lengths
from linmod.many.stack.panels import BlockRows, Panel
from linmod.many.stack.stack import Stack


def write_predictions(stack: Stack, rows: BlockRows, interval: str | None, level: float, out: Floats) -> None:
    """`out` runs over the responses that the stack reads, then the rows, then fit, stderr, lower and upper."""
    critical = None
    if interval is not None:
        distinct, places = np.unique(stack.df, return_inverse=True)
        critical = np.asarray(t_critical(distinct, level))[places].reshape(stack.df.shape)
    rows.over_panels(stack.bundle, partial(_predict_panel, stack, rows, interval, critical, out))


def _predict_panel(
    stack: Stack, rows: BlockRows, interval: str | None, critical: Floats | None, out: Floats, panel: Panel
) -> None:
    solutions = stack.solutions
    places = stack.places(panel.sets)
    shifted = (panel.columns - solutions.shift[places, :, None])[:, : solutions.width]
    fitted = solutions.shifted_coef[places] @ shifted + solutions.response_shift[places, :, None]
    is_known = (panel.weights > 0) & (places >= 0)[:, None] & _is_estimable(stack, places, shifted)
    if stack.spread is None:
        for has_level, codes in zip(stack.levels.by_factor, rows.rows.codes):
            is_known &= has_level[places[:, None], codes.take(panel.rows)]
    quantities: list[Floats] = [fitted]
    if critical is not None:
        stderr = stack.stderr(shifted.swapaxes(1, 2) @ solutions.to_directions[places], places)
        if interval == "prediction":
            stderr = np.hypot(stderr, stack.test_sigma[places, :, None])
        margin = critical[places, :, None] * stderr
        quantities += [stderr, fitted - margin, fitted + margin]
    _write(stack, places, panel, is_known, np.stack(quantities, axis=3), out)


def _is_estimable(stack: Stack, places: Ints, shifted: Floats) -> Bools:
    """Whether each row holds, in its set's aliased columns, just what its kept columns imply."""
    solutions, width = stack.solutions, stack.solutions.width
    is_aliased = (stack.is_own[:, :width] & ~stack.is_kept)[places]
    if not is_aliased.any():
        return np.ones(1, bool)
    directions = solutions.to_directions[places].swapaxes(1, 2) @ shifted
    gaps = np.abs(shifted - solutions.coordinates[places, :width, :width] @ directions)
    sizes = solutions.column_norms + SHIFT_SHARE * solutions.uncentred_norms
    scale = np.abs(shifted) + sizes[places, :width, None] * lengths(directions.swapaxes(1, 2))[:, None]
    return np.asarray(((gaps <= ESTIMABLE_WITHIN * scale) | ~is_aliased[:, :, None]).all(axis=1))


def write_residuals(stack: Stack, rows: BlockRows, out: Floats) -> None:
    """`out` is as for `write_predictions`, with one quantity."""
    rows.over_panels(stack.bundle, partial(_residuals_of_panel, stack, out))


def _residuals_of_panel(stack: Stack, out: Floats, panel: Panel) -> None:
    solutions = stack.solutions
    places = stack.places(panel.sets)
    shifted = panel.columns - np.hstack([solutions.shift[places], solutions.response_shift[places]])[:, :, None]
    responses = shifted[:, solutions.roles.first_response :]
    residuals = responses - solutions.shifted_coef[places] @ shifted[:, : solutions.width]
    _write(stack, places, panel, (panel.weights > 0) & (places >= 0)[:, None], residuals[:, :, :, None], out)


def _write(stack: Stack, places: Ints, panel: Panel, is_known: Bools, values: Floats, out: Floats) -> None:
    """Copy a panel's values to their responses and rows, for the valid members and the known rows only."""
    segments, responses, positions = np.nonzero(stack.is_valid[places, :, None] & is_known[:, None])
    out_responses = stack.responses[places[segments], responses]
    out[out_responses, panel.rows[segments, positions]] = values[segments, responses, positions]

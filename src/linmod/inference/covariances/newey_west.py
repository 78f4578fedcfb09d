"""Newey and West's covariance, which is robust to serial correlation along the rows."""

import math
from operator import add

import numpy as np
import scipy

from linmod.arrays import Floats
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows, block_height

_BLOCK_PER_LAG = 4
"""Each block goes over the `lags` rows before it again, so a block this many times as long wastes little."""


def newey_west(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σᵢⱼ k(i − j)·sᵢsⱼᵀ over the scores s, with Bartlett's kernel k, times n/(n − p)."""
    least_squares = fit.least_squares
    lags = _default_lags(fit.nobs) if choice.lags is None else choice.lags
    if lags >= fit.nobs:
        raise LinmodError(f"lags={lags} is not less than the {fit.nobs:,} rows. Use fewer lags.")
    # The meat is the sum over j ≤ i plus its transpose, so lag 0 gets half its weight. The longest lag comes first.
    kernel = np.append(np.arange(1, lags + 1) / (lags + 1), 0.5)

    def one_side(rows: Rows, earlier: int) -> Floats:
        scores = least_squares.scores(rows)
        trailing = scipy.ndimage.correlate1d(scores.T, kernel, axis=1, mode="constant", origin=lags // 2)
        return multiply(trailing[:, earlier:], scores[earlier:])

    height = max(block_height(fit.sample.layout.width), _BLOCK_PER_LAG * lags)
    half = fit.sample.reduce_in_order(one_side, add, lags, height)
    description = f"Newey-West (HAC), {lags} {'lag' if lags == 1 else 'lags'}"
    return Covariance(choice, description, fit.df_resid, (half + half.T) * fit.nobs / fit.df_resid)


def _default_lags(nobs: int) -> int:
    """Newey and West's rule of thumb for Bartlett's kernel, ⌊4·(n/100)^(2/9)⌋."""
    return min(nobs - 1, math.floor(4 * (nobs / 100) ** (2 / 9)))

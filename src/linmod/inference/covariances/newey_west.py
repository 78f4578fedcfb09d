"""Newey and West's covariance, which is robust to serial correlation along the rows."""

import math
from operator import add

import numpy as np
import scipy

from linmod.arrays import Floats
from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.linalg.layout import multiply
from linmod.linalg.rows import Rows, block_height


def newey_west(fit: Fit, choice: Choice) -> Covariance:
    """The meat is Σᵢⱼ k(i − j)·sᵢsⱼᵀ over the scores s, with Bartlett's kernel k, times n/(n − p)."""
    least_squares = fit.least_squares
    lags = min(fit.nobs - 1, math.floor(4 * (fit.nobs / 100) ** (2 / 9))) if choice.lags is None else choice.lags
    if lags >= fit.nobs:
        raise LinmodError(f"lags={lags} is not less than the {fit.nobs:,} rows. Use fewer lags.")
    kernel = np.append(np.arange(1, lags + 1) / (lags + 1), 0.5)  # Bartlett's; half of lag 0 goes to each side

    def one_side(rows: Rows, earlier: int) -> Floats:
        scores = least_squares.scores(rows)
        trailing = scipy.ndimage.correlate1d(scores.T, kernel, axis=1, mode="constant", origin=lags // 2)
        return multiply(trailing[:, earlier:], scores[earlier:])

    half = fit.sample.reduce_in_order(one_side, add, lags, max(block_height(fit.sample.layout.width), 4 * lags))
    description = f"Newey-West (HAC), {lags} lag{'s' * (lags != 1)}"
    return Covariance(choice, description, fit.df_resid, (half + half.T) * fit.nobs / fit.df_resid)

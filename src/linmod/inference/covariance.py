"""The covariance of the coefficients, held as the covariance of Qᵀy, where ill-conditioning cannot reach it."""

import math
from collections.abc import Callable
from operator import add
from typing import NamedTuple

import numpy as np
import scipy

from linmod.arrays import Floats
from linmod.design.learning import is_array_option
from linmod.errors import LinmodError, check_choice
from linmod.fit import Fit
from linmod.inference.clusters import cluster_meats
from linmod.inference.cr2 import cr2_meat
from linmod.inference.rowwise import LEVERAGE_ONE, basis, leverage, scaled_residuals
from linmod.linalg.layout import multiply
from linmod.linalg.reduction import plan_reduction
from linmod.linalg.rows import Rows, block_height

CLUSTERED = ("CR1", "CR2")
_KINDS = {kind.lower(): kind for kind in ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", *CLUSTERED)}


class Choice(NamedTuple):
    kind: str = "classical"
    lags: int | None = None


class Covariance(NamedTuple):
    choice: Choice
    description: str
    df: float
    meat: Floats | None = None
    """Cov(Qᵀy)/σ²; None for the identity."""
    blind: Floats | None = None
    """Directions of rows with leverage 1. Their residuals are zero whatever their variance, so it is unknown."""
    df_of: Callable[[Floats], Floats] | None = None
    """Satterthwaite's degrees of freedom for each of some directions."""
    one_way_meats: tuple[Floats, ...] = ()
    """Under two-way clustering, those of each way alone. They stand in where a variance is not positive."""


def choose_covariance(vcov: str, cluster_count: int, lags: int | None) -> Choice:
    kind = _KINDS.get(str(vcov).lower(), vcov)
    check_choice("vcov", kind, _KINDS.values())
    if cluster_count and kind in ("classical", "HC1"):
        kind = "CR1"
    if cluster_count and kind not in CLUSTERED:
        raise LinmodError(f"vcov={vcov!r} does not use clusters. Drop vcov= or cluster=, or choose vcov='CR2'.")
    if kind in CLUSTERED and (not cluster_count or (kind == "CR2" and cluster_count > 1)):
        raise LinmodError(f"vcov={vcov!r} needs one cluster variable, as in cluster='firm'.")
    if lags is not None and (kind != "HAC" or not isinstance(lags, int | np.integer) or lags < 0):
        raise LinmodError("lags= is a whole number from 0, and goes with vcov='HAC'.")
    return Choice(kind, None if lags is None else int(lags))


def estimate_covariance(fit: Fit, choice: Choice) -> Covariance:
    if choice.kind == "classical" or not fit.sigma > 0 or not fit.solution.rank:
        return Covariance(choice, choice.kind, fit.df_resid)
    if choice.kind in CLUSTERED:
        return _clustered(fit, choice)
    return _newey_west(fit, choice) if choice.kind == "HAC" else _heteroskedastic(fit, choice)


def _heteroskedastic(fit: Fit, choice: Choice) -> Covariance:
    """Σ ωᵢ·qᵢqᵢᵀ, from the triangle of the same design under other weights."""
    layout, solution = fit.sample.layout, fit.solution
    reduction, power = plan_reduction(layout, fit.nobs), {"HC2": 1, "HC3": 2}.get(choice.kind, 0)
    subtract = layout.source_shift(solution.shift)

    def condense(rows: Rows) -> tuple[Rows, list[Floats]]:
        weights, blind = np.square(scaled_residuals(layout, solution, rows, fit.sigma)), []
        # Only a row with no residual can have leverage 1, so HC0 and HC1 need look no further than those.
        checked = slice(None) if power else (weights < 1e-8).nonzero()[0]
        if len(suspects := rows[checked]):
            rest = 1 - leverage(layout, solution, suspects)
            if (alone := (rest < LEVERAGE_ONE).nonzero()[0]).size:
                blind, rest[alone] = [basis(layout, solution, suspects[alone])], np.inf
            weights[checked] /= rest**power
        reweighted = rows.reweighted(weights if rows.weights is None else weights * rows.weights)
        return reduction.grouping.condense(reweighted, subtract), blind

    condensed, blind = fit.sample.reduce_rows(condense, lambda a, b: (reduction.merge(a[0], b[0]), a[1] + b[1]))
    root = multiply(reduction.finish(condensed).factor, solution.to_directions)
    meat = multiply(root.T, root) * (fit.nobs / fit.df_resid if choice.kind == "HC1" else 1)
    description = f"heteroskedasticity-robust ({choice.kind})"
    return Covariance(choice, description, fit.df_resid, meat, np.vstack(blind) if blind else None)


def _newey_west(fit: Fit, choice: Choice) -> Covariance:
    layout, solution, sigma = fit.sample.layout, fit.solution, fit.sigma
    lags = min(fit.nobs - 1, math.floor(4 * (fit.nobs / 100) ** (2 / 9))) if choice.lags is None else choice.lags
    if lags >= fit.nobs:
        raise LinmodError(f"lags={lags} is not less than the {fit.nobs:,} rows. Use fewer lags.")
    kernel = np.append(np.arange(1, lags + 1) / (lags + 1), 0.5)  # Bartlett's; half of lag 0 goes to each side

    def one_side(rows: Rows, earlier: int) -> Floats:
        scores = basis(layout, solution, rows) * scaled_residuals(layout, solution, rows, sigma)[:, None]
        trailing = scipy.ndimage.correlate1d(scores.T, kernel, axis=1, mode="constant", origin=lags // 2)
        return multiply(trailing[:, earlier:], scores[earlier:])

    half = fit.sample.reduce_in_order(one_side, add, lags, max(block_height(layout.width), 4 * lags))
    description = f"Newey-West (HAC), {lags} lag{'s' * (lags != 1)}"
    return Covariance(choice, description, fit.df_resid, (half + half.T) * fit.nobs / fit.df_resid)


def _clustered(fit: Fit, choice: Choice) -> Covariance:
    terms = fit.design.recipe.clusters
    names = [term.label.strip("()") if is_array_option(term.variables[0]) else term.label for term in terms]
    if choice.kind == "CR2":
        meat, df_of, count = cr2_meat(fit)
        description = f"clustered by {names[0]} ({count:,} clusters; CR2, Satterthwaite df)"
        return Covariance(choice, description, count - 1, meat, df_of=df_of)
    parts = cluster_meats(fit)
    meats = [meat * count / (count - 1) * (fit.nobs - 1) / fit.df_resid for meat, count in parts]
    counts = [count for _, count in parts[:2]]
    sizes, df = " and ".join(f"{count:,}" for count in counts), min(counts) - 1
    description = f"clustered by {' and '.join(names)} ({sizes} clusters; CR1, t with {df:,} df)"
    if len(meats) == 1:
        return Covariance(choice, description, df, meats[0])
    # Cameron, Gelbach and Miller's: rows that share both clusters are in each of the first two, and so count twice.
    return Covariance(choice, description, df, meats[0] + meats[1] - meats[2], one_way_meats=(meats[0], meats[1]))

"""The kinds of covariance, and which options go with each.

A new kind needs a function from a `Fit` to a `Covariance`, and a line in `COVARIANCES`. Users learn of it from `Vcov`
in `arguments.py`, the docstring of `lm`, the help of `--vcov`, and `docs/covariances.md`.
"""

from collections.abc import Callable, Mapping

import numpy as np

from linmod import elsewhere
from linmod.errors import LinmodError, check_choice
from linmod.fit.result import Fit
from linmod.inference.covariances.clusters import cr1
from linmod.inference.covariances.covariance import Choice, Covariance
from linmod.inference.covariances.cr2 import cr2
from linmod.inference.covariances.cr3 import cr3
from linmod.inference.covariances.heteroskedastic import heteroskedastic
from linmod.inference.covariances.newey_west import driscoll_kraay, newey_west
from linmod.inference.covariances.strata import strata_covariance


def _classical(fit: Fit, choice: Choice) -> Covariance:
    return Covariance(choice, choice.kind, fit.df_resid)


COVARIANCES: dict[str, Callable[[Fit, Choice], Covariance]] = {
    "classical": _classical,
    "HC0": heteroskedastic,
    "HC1": heteroskedastic,
    "HC2": heteroskedastic,
    "HC3": heteroskedastic,
    "HAC": newey_west,
    "DK": driscoll_kraay,
    "CR1": cr1,
    "CR2": cr2,
    "CR3": cr3,
}
ONE_WAY_ONLY = ("CR2", "CR3")
CLUSTERED = ("CR1", *ONE_WAY_ONLY)
WITH_LAGS = ("HAC", "DK")
ONLY_STRATA = (
    "Error() sets the covariance itself, for rows of equal weight, so it takes no vcov=, cluster= or weights=. "
    "Drop those, or drop Error() and cluster on the units."
)
_KINDS = {kind.lower(): kind for kind in COVARIANCES}


def choose_covariance(vcov: str, cluster_count: int, lags: int | None) -> Choice:
    """Check that the options go together. Clusters turn the default, or HC1, into its clustered form, CR1."""
    kind = _KINDS.get(str(vcov).lower(), vcov)
    # pyfixest gives clusters as a mapping, such as {"CRV1": "firm"}, and fixest as a formula.
    word = "cluster" if isinstance(vcov, Mapping) or str(vcov).startswith("~") else str(vcov).lower()
    if word in elsewhere.COVARIANCES:
        raise LinmodError(f"vcov={vcov!r} is not an option. {elsewhere.COVARIANCES[word]}")
    check_choice("vcov", kind, _KINDS.values())
    if cluster_count and kind in ("classical", "HC1"):
        kind = "CR1"
    if cluster_count and kind not in CLUSTERED:
        raise LinmodError(
            f"vcov={vcov!r} does not use clusters. Drop vcov= or cluster=, or choose vcov='CR2' or 'CR3'."
        )
    if kind in CLUSTERED and (not cluster_count or (kind in ONE_WAY_ONLY and cluster_count > 1)):
        raise LinmodError(f"vcov={vcov!r} needs one cluster variable, as in cluster='firm'.")
    if lags is not None and (kind not in WITH_LAGS or not isinstance(lags, int | np.integer) or lags < 0):
        raise LinmodError("lags= is a whole number from 0, and goes with vcov='HAC' or 'DK'.")
    return Choice(kind, None if lags is None else int(lags))


def estimate_covariance(fit: Fit, choice: Choice) -> Covariance:
    if fit.strata is not None:
        if choice.kind != "classical":
            raise LinmodError(ONLY_STRATA)
        return strata_covariance(fit)
    if not fit.sigma > 0 or not fit.qr.rank:
        # With no residuals or no coefficients there is nothing for a robust covariance to work on.
        return _classical(fit, choice)
    return COVARIANCES[choice.kind](fit, choice)

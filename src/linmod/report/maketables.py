"""A model in the terms of the maketables package, which asks for them through `Model`'s `__maketables_*__` members."""

import pandas as pd

from linmod.inference.inference import Inference
from linmod.report.statistics import STATISTICS

_OUR_NAMES = {
    "N": "nobs",
    "r2": "r_squared",
    "r2_within": "r_squared_within",
    "adj_r2": "adj_r_squared",
    "ll": "loglik",
    "fvalue": "statistic",
    "f_pvalue": "p_value",
    "rmse": "sigma",
}


def coefficient_table(inference: Inference) -> pd.DataFrame:
    at_95 = inference.coef_columns(0.95)
    at_90 = inference.coef_columns(0.9)
    columns = {
        "b": at_95["estimate"],
        "se": at_95["stderr"],
        "t": at_95["statistic"],
        "p": at_95["p_value"],
        "ci95l": at_95["lower"],
        "ci95u": at_95["upper"],
        "ci90l": at_90["lower"],
        "ci90u": at_90["upper"],
    }
    return pd.DataFrame(columns, inference.fit.design.coding.names.rename("Coefficient"))


def statistic(inference: Inference, key: str) -> float | str | None:
    """A statistic by its name in maketables or in `glance`; None if there is none of that name."""
    if key == "se_type":
        return inference.covariance.description
    if key == "n_clusters":
        return min(inference.covariance.cluster_counts, default=None)
    if key == "r2_within" and inference.fit.sample.absorbed is None:
        return None
    found = STATISTICS.get(_OUR_NAMES.get(key, key))
    return found.of(inference) if found else None


def covariance_info(inference: Inference) -> dict[str, str | None]:
    clusters = "+".join(term.label for term in inference.fit.sample.side_columns.clusters)
    kind = inference.covariance.choice.kind if inference.fit.strata is None else "error strata"
    return {"vcov_type": kind, "clustervar": clusters or None}

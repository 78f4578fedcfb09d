"""The functions that make models and test them against each other: `lm`, `load` and `anova`."""

from typing import Unpack, overload

from linmod.arguments import (
    By,
    Cluster,
    Data,
    Env,
    FitOptions,
    Missing,
    Panel,
    Path,
    Subset,
    Time,
    Vcov,
    Weights,
    WeightType,
)
from linmod.display.table import Table
from linmod.errors import FormulaError
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options, refuse_unknown
from linmod.inference.inference import inference_of
from linmod.inference.tests.nested import compare_nested
from linmod.keywords import explaining_keywords
from linmod.many.fitting import fit_many
from linmod.many.request import open_request
from linmod.many.responses import has_several_responses
from linmod.model import Model
from linmod.models import Models
from linmod.storage.reading import load_model


@overload
def lm(formula: str, data: Data, *, by: None = None, **options: Unpack[FitOptions]) -> Model: ...


@overload
def lm(formula: str, data: Data, *, by: By, **options: Unpack[FitOptions]) -> Models: ...


def lm(
    formula: str,
    data: Data,
    *,
    weights: Weights | None = None,
    weight_type: WeightType = "precision",
    subset: Subset | None = None,
    missing: Missing = "drop",
    vcov: Vcov | None = None,
    cluster: Cluster | None = None,
    lags: int | None = None,
    panel: Panel | None = None,
    time: Time | None = None,
    by: By | None = None,
    env: Env | None = None,
    **unknown: object,
) -> Model | Models:
    """Fit a linear model by least squares: `lm("wage ~ educ + C(sex)*educ", wages)`.

    formula: the response, a tilde and the terms, as in R. Factors after a `|` are absorbed: "y ~ x | firm + year".
    data: a pandas, Polars or Dask frame, an Arrow table, a mapping of arrays, a path or glob, or `linmod.scan(...)`.
    weights: an expression over the data ("1/income"), an array, or a Series aligned by index.
        A row of weight zero is left out.
    weight_type: "precision" for inverse variances, "frequency" for counts of identical observations, or "sampling"
        for one over each row's chance of selection.
    subset: the rows to use, as a condition ("age > 30") in any of the same forms.
    missing: "drop" leaves out incomplete rows and reports them; "raise" refuses them.
    vcov: "classical", "HC0" to "HC3", "HAC" (Newey-West), "DK" (Driscoll-Kraay) or, with `cluster`, "CR1" to "CR3".
        Every result uses it. The default is "classical", or "HC1" with sampling weights.
    cluster: the terms to cluster on: "firm", "firm + year" for two ways, or "state:year" for their cells. It may also
        be an array or a Series, or a list of two. Without `vcov` it gives the CR1 covariance.
    lags: the last lag to allow for. With T periods the default is ⌊4(T/100)^(2/9)⌋ for "HAC" and ⌊T^(1/4)⌋ for "DK".
    panel: the units within which time runs: a term such as "firm" or "state:industry", an array or a Series.
    time: each row's time, as whole numbers or dates, for lags and serial correlation; by default a date index.
        "rank(date)" takes the observed times as consecutive, and "row()" the rows.
    by: the groups to fit apart: a column, a list of them, or a label for each row.
    env: values and functions that the formula may name, besides the data's columns.

    Returns a `Model`; or `Models`, with `by` or with several responses: "cbind(a, b) ~ x", "cbind(a:z) ~ x" for a
    run of columns, or "Y ~ x" for a frame or matrix `Y` in `env`. A type checker cannot read the formula, so pass
    `by=[]` to tell it that there are several.

    With files and Dask, `weights`, `subset`, `cluster`, `panel`, `time` and `by` must be expressions.
    Bad input raises a `LinmodError`.
    """
    if not isinstance(formula, str):
        raise FormulaError(
            f"Expected text first and then the data, as in lm('y ~ x', data), but got a {type(formula).__name__}."
        )
    if unknown:
        refuse_unknown("lm", unknown, "by")
    options = Options(
        weights, subset, missing, vcov, cluster, lags, {} if env is None else env, panel, time, weight_type
    )
    if by is None and not has_several_responses(formula, options.env):
        return Model(estimate(formula, data, options))
    return Models(fit_many(open_request(formula, data, options, by)))


def load(path: Path, *, env: Env | None = None) -> Model:
    """Read a model that `Model.save` wrote. It holds no rows, so members such as `residuals` raise an error.

    env: any functions of yours that the formula calls, since the file does not hold them.
    """
    inference, missing = load_model(path, env or {})
    return Model(Estimate.of(inference, missing, inference.fit.design.env.as_given()))


@explaining_keywords
def anova(*models: Model) -> Table:
    """Test nested models against each other: `anova(small, large)`.

    The models may come in any order, and must share their rows, weights and response. They are sorted by size, and
    each is tested against the one before, under the largest model's covariance.

    Returns a row for each model: df_resid, rss, df, sum_sq, statistic, p_value.
    """
    return compare_nested([inference_of(model) for model in models])

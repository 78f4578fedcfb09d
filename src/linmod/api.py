"""The functions that make models and test them against each other: `lm`, `load` and `anova`."""

from linmod.arguments import Cluster, Data, Env, Missing, Panel, Path, Subset, Time, Vcov, Weights, WeightType
from linmod.display.table import Table
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.inference.inference import inference_of
from linmod.inference.tests.nested import compare_nested
from linmod.model import Model
from linmod.storage.reading import load_model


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
    env: Env | None = None,
) -> Model:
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
    env: values and functions that the formula may name, besides the data's columns.

    With files and Dask, `weights`, `subset`, `cluster`, `panel` and `time` must be expressions.
    Bad input raises a `LinmodError`.
    """
    options = Options(
        weights, subset, missing, vcov, cluster, lags, {} if env is None else env, panel, time, weight_type
    )
    return Model(estimate(formula, data, options))


def load(path: Path, *, env: Env | None = None) -> Model:
    """Read a model that `Model.save` wrote. It holds no rows, so members such as `residuals` raise an error.

    env: any functions of yours that the formula calls, since the file does not hold them.
    """
    inference, missing = load_model(path, env or {})
    return Model(Estimate.of(inference, missing, inference.fit.design.env.as_given()))


def anova(*models: Model) -> Table:
    """Test nested models against each other: `anova(small, large)`.

    The models may come in any order, and must share their rows, weights and response. They are sorted by size, and
    each is tested against the one before, under the largest model's covariance.

    Returns a row for each model: df_resid, rss, df, sum_sq, statistic, p_value.
    """
    return compare_nested([inference_of(model) for model in models])

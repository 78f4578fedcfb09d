"""What a pass sends to a worker, beyond the partition itself."""

import cloudpickle
import dask
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import sample_frame

from linmod import anova, diagnostics, lm
from linmod.data import dask_source
from linmod.linalg import reduction

FORMULA = "log(y) ~ g*x + scale(z)"
LAGGED = "y ~ lag(y) + lag(x, 0:2) + lag(g)"
MOST_BYTES = 16_000
"""The formula, its levels and the solution. A single column of the data takes twenty times as much."""
PASSES = {
    "fit": lambda data: lm(FORMULA, data, weights="w", subset="x > mean(x) - 3"),
    "second pass": lambda data: lm("y ~ C(k) + firm", data),
    "refinement": lambda data: lm("y ~ x + I(x + 1e-7*z)", data),
    "aliased factors": lambda data: lm("y ~ g + g:h + I(g == 'west')", data),
    **{kind: lambda data, kind=kind: lm(FORMULA, data, vcov=kind) for kind in ("HC0", "HC1", "HC2", "HC3", "HAC")},
    **{
        f"{kind} by time": lambda data, kind=kind: lm(FORMULA, data, vcov=kind, lags=3, panel="unit", time="t")
        for kind in ("HAC", "DK")
    },
    "lags": lambda data: lm(LAGGED, data, panel="unit", time="t").residuals.compute(),
    "lags by row": lambda data: lm(LAGGED, data, panel="unit", time="row()").slopes("x"),
    "lags in new data": lambda data: lm(LAGGED, data.compute(), panel="unit", time="t").predict(data).compute(),
    "serial tests by time": lambda data: lm(FORMULA, data, panel="unit", time="t").diagnose(),
    "forecast": lambda data: lm("y ~ lag(y)", data, panel="unit", time="row()").forecast({"unit": [0, 1]}),
    "CR1": lambda data: lm(FORMULA, data, cluster="firm + k"),
    "CR2": lambda data: lm(FORMULA, data, cluster="firm", vcov="CR2").predict().compute(),
    "CR3": lambda data: lm(FORMULA, data, cluster="firm", vcov="CR3").test("x", bootstrap=99),
    "absorbed": lambda data: lm("y ~ x | k + firm", data, cluster="firm").predict(data).compute(),
    "absorbed leverage": lambda data: lm("y ~ x | firm + h", data, vcov="HC3").residuals.compute(),
    "other clusters": lambda data: lm(FORMULA, data).update(cluster="firm"),
    "residuals": lambda data: (model := lm(FORMULA, data)).residuals.compute() + model.fitted.compute(),
    "dropped": lambda data: lm(FORMULA, data).dropped.compute(),
    "design matrix": lambda data: lm(FORMULA, data).design_matrix().compute(),
    "predict": lambda data: lm(FORMULA, data, vcov="HC1").predict(interval="prediction", scale="response").compute(),
    "predict new": lambda data: lm(FORMULA, data.compute(), vcov="HC1").predict(data, interval="confidence").compute(),
    "extend": lambda data: lm(FORMULA, data.compute()).extend(data),
    "influence": lambda data: lm(FORMULA, data).influence(dfbetas=True).compute(),
    "diagnose": lambda data: lm(FORMULA, data).diagnose(),
    "chow": lambda data: diagnostics.chow(lm(FORMULA, data, vcov="HC1"), "k > 15"),
    "lagged residuals": lambda data: diagnostics.breusch_godfrey(lm(FORMULA, data), 4),
    "absorbed tests": lambda data: lm("y ~ x + z | k + unit", data, weights="w", vcov="HC1").diagnose(),
    "absorbed chow": lambda data: diagnostics.chow(lm("y ~ x + z | g + unit", data, cluster="firm"), "k > 15"),
    "frequencies": lambda data: lm(FORMULA, data, weights="k + 1", weight_type="frequency").diagnose(),
    "means": lambda data: lm(FORMULA, data).pairwise("g"),
    "slopes": lambda data: lm(FORMULA, data).slopes("x", by="h", elasticity=True),
    "effect": lambda data: lm(FORMULA, data).effect({"x": (2, 3)}),
    "nested": lambda data: anova(lm("y ~ x", data), lm("y ~ poly(x, 2)", data)),
    "responses": lambda data: lm("cbind(y, z) ~ g*x", data, vcov="HC3").residuals.compute(),
    "absorbed responses": lambda data: lm("cbind(y, z, w) ~ x | k + h", data, cluster="firm").fitted.compute(),
    "groups": lambda data: lm("y ~ x", data, by="h", cluster="firm").predict(data, interval="confidence").compute(),
    "separate groups": lambda data: lm("y ~ scale(x)", data, by="h").residuals.compute(),
    "one group": lambda data: lm("y ~ x", data, by="h")["no"].residuals.compute(),
    "manova": lambda data: lm("cbind(y, z) ~ g + x", data).manova(2),
    "press": lambda data: lm(FORMULA, data).press,
    "folds": lambda data: [lm("y ~ x", data, cluster="firm").cross_validate(folds) for folds in (3, "h")],
    "plot": lambda data: plt.close(lm(FORMULA, data).plot("x")),
    "plot added": lambda data: plt.close(lm(FORMULA, data).plot_added()),
    "plot contours": lambda data: plt.close(lm(FORMULA, data).plot(["x", "z"], contour=True)),
    "plot effects": lambda data: plt.close(lm("y ~ h*I(x > 5)", data).plot_effects()),
}


@pytest.fixture
def payloads(monkeypatch):
    """The pickled size of each task's arguments, without its partition."""
    sizes = []

    def measured(task, position):
        def run(*arguments, **options):
            sent = cloudpickle.dumps((arguments[:position], arguments[position + 1 :], options))
            sizes.append(len(sent))
            # As on a real worker, the task runs on a copy, so what it computes and caches is not sent with the next.
            before, after, options = cloudpickle.loads(sent)
            return task(*before, arguments[position], *after, **options)

        return run

    monkeypatch.setattr(dask_source, "_reduce_partition", measured(dask_source._reduce_partition, 2))
    monkeypatch.setattr(dask_source, "_tabulate_partition", measured(dask_source._tabulate_partition, 0))
    with dask.config.set(scheduler="synchronous"):
        yield sizes


def partitioned(rows, partitions):
    frame = sample_frame(rows)
    return dd.from_pandas(
        frame.assign(y=np.exp(frame.y / 10), unit=frame.index % 4, t=frame.index // 4), npartitions=partitions
    )


@pytest.mark.parametrize("name", PASSES)
def test_no_pass_sends_rows(payloads, monkeypatch, name):
    # The planner groups more rows by more factors, whose layouts are sent too. Take the largest route at both sizes.
    monkeypatch.setattr(reduction, "best_factors", lambda layout, count: tuple(range(len(layout.sizes))))
    PASSES[name](partitioned(4_000, 3))
    with_few_rows = max(payloads)
    PASSES[name](partitioned(40_000, 3))
    # More rows mean a few more of Newey-West's lags, and each lag is one earlier row to send.
    assert max(payloads) < min(MOST_BYTES, with_few_rows + 500)


def test_diagnostics_do_not_send_the_pairs_of_absorbed_levels(payloads):
    def largest_payload(rows):
        rng = np.random.default_rng(0)
        frame = sample_frame(rows).assign(a=rng.integers(0, 200, rows), b=rng.integers(0, 200, rows))
        model = lm("y ~ x | a + b", dd.from_pandas(frame, npartitions=3), weights="w")
        payloads.clear()
        model.diagnose()
        diagnostics.chow(model, "k > 15")
        return max(payloads)

    # The levels are the same at both sizes, and the pairs that occur are several times as many.
    assert largest_payload(40_000) < largest_payload(6_000) + 500


@pytest.mark.parametrize("name", ["HAC", "lagged residuals", "HAC by time", "lags"])
def test_earlier_rows_go_only_to_the_partition_that_follows_them(payloads, name):
    PASSES[name](partitioned(3000, 3))
    with_few_partitions = max(payloads)
    PASSES[name](partitioned(3000, 30))
    assert max(payloads) < 1.02 * with_few_partitions

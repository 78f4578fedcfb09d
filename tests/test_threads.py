"""One model, and the caches behind it, used from several threads at once."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pytest
from support import assert_close, sample_frame

from linmod import anova, diagnostics, lm, scan

THREADS = 6
FRAME = sample_frame(600)
USES = [
    lambda model: [model.coef["x"], model.stderr["x"], model.vcov.loc["x", "x"]],
    lambda model: model.residuals.sum() + model.fitted.sum(),
    lambda model: model.predict(FRAME[:50], interval="prediction"),
    lambda model: model.anova(3),
    lambda model: model.pairwise("g"),
    lambda model: model.slopes("x", by="h"),
    lambda model: model.update(". ~ . + k + firm").coef,
    lambda model: model.update(cluster="firm").stderr,
    lambda model: anova(model.update(". ~ x"), model),
    lambda model: diagnostics.breusch_godfrey(model, 2).statistic,
    lambda model: pickle.loads(pickle.dumps(model)).tidy(),
    lambda model: len(str(model.summary())),
]


@pytest.fixture(autouse=True)
def frequent_switches():
    """Python switches threads every 5 ms by default, in which a whole call would finish undisturbed."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(work):
    """What `work(thread number)` gives in each of the threads, which all start together."""
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(run, range(THREADS)))


def numbers(result):
    return np.asarray(result.compute() if hasattr(result, "compute") else result, float)


@pytest.mark.parametrize("container", ["pandas", "csv", "streamed csv", "parquet", "dask"])
def test_a_model_is_shared(container, tmp_path):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    FRAME.to_parquet(tmp_path / "data.parquet")
    data = {
        "pandas": FRAME,
        "csv": tmp_path / "data.csv",
        "streamed csv": scan(tmp_path / "data.csv", batch_rows=200),
        "parquet": scan(tmp_path / "data.parquet", batch_rows=200),
        "dask": dd.from_pandas(FRAME, npartitions=2),
    }[container]
    alone, shared = (lm("y ~ g*x + poly(z, 2)", data, vcov="HC3") for _ in range(2))
    expected = [numbers(use(alone)) for use in USES]

    def use_all(number):
        # Half the threads race to fill the same caches, and the others come to them from another side.
        order = np.roll(np.arange(len(USES)), 0 if number % 2 else 2 * number)
        return {position: numbers(USES[position](shared)) for position in order}

    for results in at_once(use_all):
        for position, result in results.items():
            assert_close(result, expected[position], 1e-10)


def test_new_formulas_are_parsed_coded_and_planned_at_once():
    frame = sample_frame(20_000)
    indicators = frame[["g", "h"]].eq(["west", "yes"]).assign(south=frame.g == "south", one=1.0).astype(float)

    def fit_all(number):
        powers = np.roll(np.arange(2, 14), number // 2)
        return {power: lm(f"y ~ g + h + I(x^(1/{power}))", frame).coef.iloc[-1] for power in powers}

    results = at_once(fit_all)
    for power in range(2, 14):
        expected = np.linalg.lstsq(indicators.assign(root=frame.x ** (1 / power)), frame.y, rcond=None)[0][-1]
        assert_close([slopes[power] for slopes in results], [expected] * THREADS)

"""Fits on a real cluster of worker processes, on loopback."""

import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import distributed
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, lm

RTOL = 1e-10
FORMULA = "y ~ g*x + scale(z)"


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler serves HTTP; keep that on a free loopback port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_unknown_categories(client, frame):
    frame = frame.sort_values("g", ascending=False, ignore_index=True)
    data = dd.from_pandas(frame, npartitions=5).astype({"g": "category"})
    assert not data.g.cat.known
    assert_same_fit(lm(FORMULA, data, cluster="firm"), lm(FORMULA, frame, cluster="firm"), RTOL)


def test_empty_partitions(client, frame):
    frame["keep"] = frame.index // 10 % 3 == 1
    data, options = dd.from_pandas(frame, npartitions=12), {"vcov": "HAC", "lags": 2}
    model, expected = lm(FORMULA, data[data.keep], **options), lm(FORMULA, frame[frame.keep], **options)
    assert_same_fit(model, expected, RTOL)
    assert_close(model.residuals.compute(), expected.residuals, RTOL)


def test_an_error_on_a_worker_reaches_the_caller(client, frame):
    frame.loc[100, "x"] = 0
    with pytest.raises(DataError, match=r"log\(x\)"):
        lm("y ~ log(x)", dd.from_pandas(frame, npartitions=4))
    deadline = time.monotonic() + 20
    while client.cluster.scheduler.tasks:
        assert time.monotonic() < deadline, "the failed fit's tasks are still on the cluster"
        time.sleep(0.02)


def test_predict_is_lazy(client, frame, tmp_path):
    def noted(part):
        (tmp_path / str(part.index[0])).touch()
        return part

    model = lm(FORMULA, frame)
    data = dd.from_pandas(frame, npartitions=4)
    predictions = model.predict(data.map_partitions(noted, meta=data), interval="prediction")
    assert isinstance(predictions, dd.DataFrame)
    assert not list(tmp_path.iterdir())
    computed, expected = predictions.compute(), model.predict(frame, interval="prediction")
    assert len(list(tmp_path.iterdir())) == 4
    assert computed.index.equals(expected.index)
    assert_close(computed, expected, RTOL)


def test_only_small_results_reach_the_client(client, monkeypatch):
    frame, sizes, gather = sample_frame(60_000), [], client._gather

    async def measured(*arguments, **options):
        result = await gather(*arguments, **options)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(client, "_gather", measured)
    model = lm(FORMULA, dd.from_pandas(frame, npartitions=4), cluster="firm")
    assert_same_fit(model, lm(FORMULA, frame, cluster="firm"), RTOL)
    assert 0 < sum(sizes) < frame.y.nbytes / 20


def test_a_worker_stopped_during_a_fit(client, frame, tmp_path):
    holder, release = tmp_path / "holder", tmp_path / "release"

    def held(part):
        """The first worker to reach the middle of the data says who it is, and waits there."""
        if part.index[0] == 60 and not holder.exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            (tmp_path / "pid").rename(holder)
            deadline = time.monotonic() + 60
            while not release.exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        return part

    data = dd.from_pandas(frame, npartitions=12)
    with ThreadPoolExecutor(1) as thread:
        fitting = thread.submit(lm, FORMULA, data.map_partitions(held, meta=data), vcov="HC3")
        try:
            while not holder.exists():
                assert not fitting.done(), fitting.result()
                time.sleep(0.02)
            workers = {nanny.pid: nanny for nanny in client.cluster.workers.values()}
            victim = workers[int(holder.read_text())]
            client.sync(victim.process.process.kill)
            model = fitting.result(60)
        finally:
            release.touch()
    assert_same_fit(model, lm(FORMULA, frame, vcov="HC3"), RTOL)

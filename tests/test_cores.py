"""Sharing work among the cores changes no answer, and keeps within the process's limits."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from linmod import LinmodError, lm
from linmod.threads import in_parallel, thread_count

MUCH = 10**9


def test_results_are_the_same_to_the_bit(monkeypatch):
    rng = np.random.default_rng(0)
    rows = 700_000
    frame = pd.DataFrame({"a": np.arange(rows) // 7, "b": rng.integers(0, 3000, rows), "t": np.arange(rows) % 7})
    frame = frame.assign(x=rng.lognormal(size=rows), y=rng.normal(size=rows), near=frame.a // 20 + frame.t // 6)
    limits = threadpool_info()
    for formula in ("y ~ x | a + b + t", "y ~ x | a + near", "y ~ x + t"):
        answers = set()
        for count in (1, 2, 5):
            monkeypatch.setenv("LINMOD_NUM_THREADS", str(count))
            model = lm(formula, frame, cluster="a")
            answers.add(model.tidy().to_numpy().tobytes() + model.residuals.to_numpy().tobytes())
        assert len(answers) == 1
    assert threadpool_info() == limits


@pytest.mark.parametrize("is_file", [False, True])
def test_blocks_give_the_same_bits_on_any_number_of_threads(monkeypatch, tmp_path, is_file):
    rng, rows = np.random.default_rng(1), 400_000
    data = pd.DataFrame({name: rng.lognormal(size=rows) + 9 for name in "uvwxz"})
    data = data.assign(**{name: rng.integers(0, size, rows) for name, size in zip("abc", (90, 40, 30))})
    data["y"] = data.x + data.z / 3 + 1e-6 * rng.normal(size=rows)
    if is_file:
        data.to_parquet(data := tmp_path / "rows.parquet")
    for terms in ("u + v + w + x + z", "C(c)*u + x", "x + C(a) + C(b) + C(c)"):
        answers = set()
        for count in (1, 2, 5):
            monkeypatch.setenv("LINMOD_NUM_THREADS", str(count))
            tables = lm(f"y ~ {terms}", data, vcov="HC1").tidy(), lm("y ~ u + x", data, by="a").tidy()
            answers.add(b"".join(table.to_numpy().tobytes() for table in tables))
        assert len(answers) == 1


def test_an_error_in_a_late_block_ends_the_pass_and_frees_the_threads(monkeypatch):
    monkeypatch.setenv("LINMOD_NUM_THREADS", "2")
    x, limits = np.arange(1.0, 600_000), threadpool_info()
    x[[300_000, 590_000]] = -1
    with pytest.raises(LinmodError, match=r"row 300000\)"):
        lm("y ~ log(x)", {"x": x, "y": np.sin(x)})
    assert threadpool_info() == limits
    assert threads_used(patience=20) == 2


def threads_used(patience=0.1):
    barrier = threading.Barrier(2)

    def meet(_):
        with suppress(threading.BrokenBarrierError):  # there is no other thread to meet
            barrier.wait(patience)
        return threading.get_ident()

    return len(set(in_parallel(meet, range(2), MUCH)))


def test_only_the_main_thread_shares_and_only_once(monkeypatch):
    monkeypatch.setenv("LINMOD_NUM_THREADS", "2")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads_used).result() == 1
    assert in_parallel(lambda _: threads_used(), range(2), MUCH) == [1, 1]


def test_the_limits(monkeypatch):
    monkeypatch.delenv("LINMOD_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    for limit, expected in (("", 3), ("2,1", 2), ("16", 3), ("many", 3)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert thread_count() == expected
    monkeypatch.setenv("LINMOD_NUM_THREADS", "6")
    assert thread_count() == 6
    monkeypatch.setenv("LINMOD_NUM_THREADS", "all")
    with pytest.raises(LinmodError, match="whole number"):
        thread_count()


def test_the_first_error_is_raised_under_the_callers_floating_point_rules(monkeypatch):
    monkeypatch.setenv("LINMOD_NUM_THREADS", "4")

    def fail_from_three(piece):
        if piece >= 3:
            raise KeyError(piece)
        return np.float64(1) / 0

    with np.errstate(divide="ignore"), pytest.raises(KeyError, match="3"):
        in_parallel(fail_from_three, range(40), MUCH)


def exit_with_threads_used():
    os._exit(threads_used(patience=20))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_process_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setenv("LINMOD_NUM_THREADS", "2")
    threads_used()
    child = multiprocessing.get_context("fork").Process(target=exit_with_threads_used)
    child.start()
    child.join(30)
    assert child.exitcode == 2

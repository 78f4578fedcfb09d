"""Synthetic data, timing and reporting, shared by the benchmarks."""

import gc
import os
import platform
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd


def make_frame(rows, numeric, seed=0, noise=1.0, centred=False, **factors):
    """Columns x0, x1, … and the named factors with that many levels; y depends on them all.

    As in real data, the numbers are skewed, correlated and far from zero, and some levels are commoner than others.
    """
    rng = np.random.default_rng(seed)
    common = rng.gamma(2, size=rows)
    columns = {f"x{n}": common + rng.lognormal(sigma=0.7, size=rows) + n for n in range(numeric)}
    if centred:
        columns = {name: values - values.mean() for name, values in columns.items()}
    y = 1 + noise * rng.normal(size=rows) + sum(rng.uniform(0.2, 1) * values for values in columns.values())
    for name, count in factors.items():
        shares = rng.gamma(4, size=count)
        codes = rng.permutation(np.append(np.arange(count), rng.choice(count, rows - count, p=shares / shares.sum())))
        columns[name] = pd.Categorical.from_codes(codes, [f"{name}{level:04}" for level in range(count)])
        y += rng.normal(size=count)[codes]
    return pd.DataFrame(columns | {"y": y})


def best_time(function, budget=1.5):
    """The shortest of as many runs as fit in the budget, after one warm-up; and the function's result."""
    gc.collect()
    time.sleep(0.1)  # lets the last contender's idle BLAS threads go to sleep
    start = time.perf_counter()
    result = function()
    times = [time.perf_counter() - start]
    deadline = time.perf_counter() + budget
    while times[0] < 4 * budget and (time.perf_counter() < deadline or len(times) < 3):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


def time_in_r(fitter, formula, frame, weights, checked, cluster=None):
    """The best time of R's lm or fixest, and the estimate and standard error of the `checked` coefficient."""
    with tempfile.TemporaryDirectory() as folder:
        for name, column in frame.items():
            kind = {"f": "number", "i": "whole"}.get(
                column.dtype.kind, "factor" if column.dtype == "category" else "text"
            )
            values = column if kind in ("number", "whole") else pd.factorize(column, sort=True)[0]
            np.asarray(values, float).tofile(Path(folder, f"{name}.{kind}"))
        script = Path(__file__).with_name("peers.R")
        command = ["Rscript", script, fitter, formula, folder, weights or "", checked, cluster or ""]
        seconds, *answer = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    return seconds, answer


def check_agreement(name, ours, theirs, tolerance=1e-6):
    if not np.allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance, atol=1e-12):
        raise SystemExit(f"{name} disagrees with linmod: {np.ravel(theirs)[:4]} against {np.ravel(ours)[:4]}")


def duration(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{0 if seconds >= 0.01 else 2}f} ms"


def print_header(packages, *columns):
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas", *packages))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

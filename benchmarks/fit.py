"""Time a fit, from formula text and a frame to standard errors, beside its peers.

usage: python benchmarks/fit.py [--shapes] [--only WORD] [--alone]
R's lm and fixest take part if Rscript is on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass

import fereg
import polars as pl
import polars_ols  # noqa: F401
import pyfixest
import statsmodels.formula.api as smf
from harness import best_time, check_agreement, duration, make_frame, print_header, print_row, time_in_r

from linmod import lm

INTERACTIONS = "y ~ g*x0 + h*x1 + x2"
MOST_DENSE_VALUES = 1.2e8  # peers that build the whole design are skipped beyond this


@dataclass
class Workload:
    name: str
    formula: str
    make: object
    checked: str = "x0"
    """The coefficient on which the answers must agree."""
    absorbed: str | None = None
    """The formula with its factors absorbed, which reports fewer coefficients."""
    weights: str | None = None
    first_sight: bool = False
    as_polars: bool = False


def numeric(rows, count):
    formula = "y ~ " + " + ".join(f"x{n}" for n in range(count))
    return Workload(f"{rows:,} rows, {count} numeric columns", formula, lambda: make_frame(rows, count))


def interactions(name, rows=1_000_000, change=lambda frame: frame, **options):
    return Workload(name, INTERACTIONS, lambda: change(make_frame(rows, 3, g=20, h=5)), "x2", **options)


def factors(name, rows, **levels):
    terms = " + ".join(levels)
    return Workload(name, f"y ~ x0 + {terms}", lambda: make_frame(rows, 1, **levels), absorbed=f"y ~ x0 | {terms}")


def with_rare_level(frame):
    frame.loc[(frame.g == "g0000") & (frame.index > 100), "g"] = "g0001"
    return frame


GOALS = [
    Workload("400 rows, fitted repeatedly", "y ~ x0 + g*x1", lambda: make_frame(400, 2, g=3)),
    Workload("400 rows, a formula never seen", "y ~ x0 + g*x1", lambda: make_frame(400, 2, g=3), first_sight=True),
    numeric(1_300_000, 8),
    numeric(150_000, 120),
    interactions("900,000 rows, interactions", 900_000),
    factors("220,000 rows, 450 levels", 220_000, g=450),
    factors("500,000 rows, five crossed factors", 500_000, a=12, b=11, c=13, d=12, e=12),
]
SHAPES = [
    interactions("Interactions, text columns", change=lambda frame: frame.astype({"g": str, "h": str})),
    interactions("Interactions, weights", change=lambda frame: frame.assign(w=1 + frame.x0**2), weights="w"),
    interactions(
        "Interactions, 5% missing",
        change=lambda frame: frame.assign(x1=frame.x1.mask(frame.x0 > frame.x0.quantile(0.95))),
    ),
    interactions("Interactions, sorted rows", change=lambda frame: frame.sort_values(["g", "h"], ignore_index=True)),
    interactions("Interactions, a rare baseline", change=with_rare_level),
    interactions("Interactions, Polars input", as_polars=True),
    interactions("Interactions, 5,000 rows", 5_000),
    interactions("Interactions, 50,000 rows", 50_000),
    numeric(5_000, 10),
    numeric(50_000, 30),
    numeric(1_000_000, 1),
    numeric(10_000, 300),
    factors("30,000 rows, 3,000 levels", 30_000, g=3000),
    factors("100,000 rows, 401 by 50 levels", 100_000, g=401, h=50),
]


def formula_caches():
    """linmod's caches of formulas and their codings. The parser is not among them, and so stays built."""
    modules = [module for name, module in sys.modules.items() if name.startswith(("linmod.formula", "linmod.design"))]
    values = [value for module in modules for value in vars(module).values()]
    return [value for value in values if hasattr(value, "cache_clear") and value.cache_info().maxsize]


def contenders(workload, frame, is_dense_feasible):
    formula, name, weights = workload.formula, workload.checked, workload.weights

    def statsmodels():
        fit = (smf.wls(formula, frame, weights=frame[weights]) if weights else smf.ols(formula, frame)).fit()
        return fit.params[name], fit.bse[name]

    def fixest(formula=formula):
        fit = pyfixest.feols(formula, frame, vcov="iid", weights=weights, lean=True, copy_data=False, store_data=False)
        return fit.coef()[name], fit.se()[name]

    def rust(formula=formula):
        fit = fereg.feols(formula, frame, vcov="iid", weights=weights)
        return fit.coef()[name], fit.se()[name]

    def polars():
        columns = formula.removeprefix("y ~ ").split(" + ")
        fit = pl.col("y").least_squares.ols(*columns, add_intercept=True, mode="statistics")
        found = pl.from_pandas(frame).select(fit).item()
        return found["coefficients"][0], found["standard_errors"][0]

    peers = {"statsmodels": statsmodels, "pyfixest": fixest, "fereg": rust} if is_dense_feasible else {}
    if all(dtype.kind == "f" for dtype in frame.dtypes):
        peers["polars-ols"] = polars
    if workload.absorbed:
        peers["pyfixest, absorbed"] = lambda: fixest(workload.absorbed)
        peers["fereg, absorbed"] = lambda: rust(workload.absorbed)
    return peers


def time_r(workload, frame, is_dense_feasible):
    runs = {"R lm": ("lm", workload.formula), "fixest": ("fixest", workload.formula)} if is_dense_feasible else {}
    if workload.absorbed:
        runs["fixest, absorbed"] = "fixest", workload.absorbed
    for name, run in runs.items():
        yield name, time_in_r(*run, frame, workload.weights, workload.checked)


def measure(workload, alone):
    frame = workload.make()
    data = pl.from_pandas(frame.astype({"g": str, "h": str})) if workload.as_polars else frame

    forgotten = formula_caches() if workload.first_sight else []

    def ours():
        for cache in forgotten:
            cache.cache_clear()
        model = lm(workload.formula, data, weights=workload.weights)
        return model, model.stderr

    seconds, (model, stderr) = best_time(ours)
    if alone:
        return print_row(workload.name, duration(seconds))
    is_dense_feasible = len(frame) * len(stderr) <= MOST_DENSE_VALUES
    peers = contenders(workload, frame, is_dense_feasible)
    results = {name: best_time(peer) for name, peer in peers.items()}
    if shutil.which("Rscript") and not workload.first_sight:
        results |= dict(time_r(workload, frame, is_dense_feasible))
    for name, (_, answer) in results.items():
        check_agreement(name, [model.coef[workload.checked], stderr[workload.checked]], answer, 1e-5)
    times = {name: seconds for name, (seconds, _) in results.items()}
    columns = [
        duration(times.get(name)) for name in ("statsmodels", "pyfixest", "fereg", "polars-ols", "R lm", "fixest")
    ]
    ratios = []
    for is_absorbed in (False, True):
        rivals = [(time, name) for name, time in times.items() if ("absorbed" in name) == is_absorbed]
        ratios.append(
            ", ".join(
                f"{time / seconds:.{1 if time > seconds / 10 else 2}f}x {name.partition(',')[0]}"
                for time, name in sorted(rivals)[:1]
            )
        )
    return print_row(workload.name, duration(seconds), *columns, *ratios)


def measure_start_up():
    data = "import pandas as pd; d = pd.DataFrame({'x': range(30), 'y': [n * n % 7 for n in range(30)]}); "
    programs = [
        data + "from linmod import lm; print(lm('y ~ x', d).summary())",
        data + "import statsmodels.formula.api as smf; print(smf.ols('y ~ x', d).fit().summary())",
    ]
    ours, theirs = (
        best_time(lambda p=p: subprocess.run([sys.executable, "-c", p], check=True, capture_output=True), 6)[0]
        for p in programs
    )
    ratio = f"{ours / theirs:.2f} of statsmodels' time"
    print_row("New process to printed summary", duration(ours), duration(theirs), *[""] * 5, ratio, "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="other shapes of data, in place of the headline ones")
    parser.add_argument("--only", default="", help="only workloads whose name holds this")
    parser.add_argument("--alone", action="store_true", help="time linmod without its peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    peers = ["statsmodels", "pyfixest", "fereg", "polars-ols"]
    print_header(peers, "Workload", "linmod", *peers, "R lm", "fixest", "Against the fastest", "Against absorbing")
    for workload in SHAPES if options.shapes else GOALS:
        if options.only in workload.name:
            measure(workload, options.alone)
    if not options.shapes and not options.only:
        measure_start_up()

"""Time many fits at once, from formula text and a frame to p-values, and cross-validation, beside their peers.

usage: python benchmarks/many.py [--shapes] [--only WORD]
R takes part if Rscript is on the PATH.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_ols
from harness import best_time, check_agreement, duration, print_header, print_row
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

from linmod import lm

SLOPES = ["x0", "x1", "x2"]
FIVE = "x0 + x1 + x2 + x3 + x4"


def make_groups(rows, groups, seed=0):
    """Groups of unequal size in shuffled rows. The columns are skewed, correlated and far from zero."""
    rng = np.random.default_rng(seed)
    shares = rng.gamma(8, size=groups)
    store = rng.choice(groups, rows, p=shares / shares.sum())
    common = rng.lognormal(size=rows)
    frame = pd.DataFrame({f"x{n}": 20 * n + common + rng.gamma(2, size=rows) for n in range(5)})
    frame["y"] = rng.normal(size=groups)[store] * frame.x0 + frame.x1 + rng.normal(size=rows)
    # Each store sells in a few of twelve months, so their levels differ.
    month = (store + rng.integers(0, 3 + store % 5)) % 12
    return frame.assign(store=store, month=pd.Categorical(month), region=pd.Categorical(rng.integers(5, size=rows)))


def make_responses(rows, count, missing=0.0):
    rng = np.random.default_rng(1)
    values = rng.lognormal(size=(rows, count)) + 5
    values[rng.random(values.shape) < missing] = np.nan
    return make_groups(rows, 10), pd.DataFrame(values, columns=[f"gene{number}" for number in range(count)])


def time_groups():
    frame = make_groups(1_000_000, 10_000)
    own, p_values = best_time(lambda: lm("y ~ x0 + x1 + x2", frame, by="store").p_values)
    in_polars = pl.from_pandas(frame[["store", "y", *SLOPES]])
    fit = polars_ols.compute_least_squares("y", *SLOPES, add_intercept=True, mode="statistics")
    peer, found = best_time(lambda: in_polars.group_by("store").agg(fit))
    theirs = found.sort("store").unnest("statistics")["p_values"].list.get(2)
    check_agreement("polars-ols", p_values["x2"], theirs, 1e-5)
    print_row("10,000 groups in 1,000,000 rows", duration(own), "polars-ols", duration(peer), f"{peer / own:.1f}x")


def time_responses():
    frame, genes = make_responses(100, 20_000)
    own, p_values = best_time(lambda: lm(f"Y ~ {FIVE}", frame, env={"Y": genes}).p_values)
    if not shutil.which("Rscript"):
        print_row("20,000 responses on 100 rows", duration(own), "", "", "")
        return
    with tempfile.TemporaryDirectory() as folder:
        np.hstack([frame[FIVE.split(" + ")], genes]).T.tofile(Path(folder, "values"))
        command = ["Rscript", Path(__file__).with_name("responses.R"), Path(folder, "values"), "100", "5"]
        peer, last = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    check_agreement("R", p_values.iloc[-1, -1], last)
    print_row("20,000 responses on 100 rows", duration(own), "R lm", duration(peer), f"{peer / own:.1f}x")


def time_cross_validation():
    frame, formula = make_groups(1_000_000, 10), "y ~ (x0 + x1 + x2)*region"
    fitting, _ = best_time(lambda: lm(formula, frame).p_values)
    own, errors = best_time(lm(formula, frame).cross_validate)
    columns = make_column_transformer(
        (OneHotEncoder(drop="first", sparse_output=False), ["region"]), ("passthrough", SLOPES)
    )
    pipeline = make_pipeline(columns, PolynomialFeatures(interaction_only=True, include_bias=False), LinearRegression())
    scoring = ["neg_root_mean_squared_error", "neg_mean_absolute_error", "r2"]
    peer, found = best_time(
        lambda: cross_validate(pipeline, frame, frame.y, cv=KFold(10, shuffle=True), scoring=scoring)
    )
    check_agreement("scikit-learn", errors.rmse, -found["test_neg_root_mean_squared_error"].mean(), 1e-3)
    name = f"10 folds of 1,000,000 rows: {own / fitting:.1f} times one fit of {duration(fitting)}"
    print_row(name, duration(own), "scikit-learn", duration(peer), f"{peer / own:.1f}x")


def shapes():
    """By name, what makes the data and what fits it."""

    def grouped(groups, formula="y ~ x0 + x1 + x2", rows=1_000_000, change=None, then=None, **options):
        frame = make_groups(rows, groups)
        frame = frame if change is None else change(frame)
        return lambda: (then or (lambda models: models.p_values))(lm(formula, frame, by="store", **options))

    def several(count, rows=100, missing=0.0, terms=FIVE, then=None, **options):
        frame, genes = make_responses(rows, count, missing)
        return lambda: (then or (lambda models: models.p_values))(
            lm(f"Y ~ {terms}", frame, env={"Y": genes}, **options)
        )

    def with_gaps(frame):
        return frame.assign(y=frame.y.mask(frame.x4 > 85), x1=frame.x1.mask(frame.x3 > 66))

    return {
        "10 groups": lambda: grouped(10),
        "300 groups": lambda: grouped(300),
        "100,000 groups": lambda: grouped(100_000),
        "50 groups in 5,000 rows": lambda: grouped(50, rows=5000),
        "10,000 groups, text ids": lambda: grouped(10_000, change=lambda d: d.assign(store="s" + d.store.astype(str))),
        "10,000 groups, Polars": lambda: grouped(
            10_000, change=lambda d: pl.from_pandas(d.drop(columns=["month", "region"]))
        ),
        "10,000 groups, missing values": lambda: grouped(10_000, change=with_gaps),
        "10,000 groups, a factor whose levels differ": lambda: grouped(10_000, "y ~ x0 + x1 + month"),
        "10,000 groups, an aliased column": lambda: grouped(10_000, "y ~ x0 + x1 + I(x0 - x1)"),
        "10,000 groups, HC3": lambda: grouped(10_000, vcov="HC3"),
        "10,000 groups, clustered": lambda: grouped(10_000, cluster="region"),
        "10,000 groups, type 2 anova": lambda: grouped(10_000, "y ~ x0*region", then=lambda models: models.anova(2)),
        "10,000 groups, residuals": lambda: grouped(10_000, then=lambda models: models.residuals),
        "1,000 groups, poly: separate fits": lambda: grouped(1000, "y ~ poly(x0, 2)"),
        "1,000 groups, absorbed: separate fits": lambda: grouped(1000, "y ~ x0 | month"),
        "20,000 responses, 2% missing": lambda: several(20_000, missing=0.02),
        "20,000 responses, HC3": lambda: several(20_000, vcov="HC3"),
        "20,000 responses, clustered": lambda: several(20_000, cluster="store"),
        "20,000 responses, absorbed": lambda: several(20_000, terms=f"{FIVE} | store"),
        "20,000 responses, tidy with FDR": lambda: several(20_000, then=lambda models: models.tidy(adjust="fdr")),
        "20 responses on 1,000,000 rows": lambda: several(20, rows=1_000_000),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="other kinds and sizes of data, without peers")
    parser.add_argument("--only", default="", help="only shapes with this in their names")
    arguments = parser.parse_args()
    if arguments.shapes:
        print_header([], "Workload", "linmod")
        for name, make in shapes().items():
            if arguments.only in name:
                print_row(name, duration(best_time(make(), 0.5)[0]))
        return
    print_header(["polars-ols", "scikit-learn"], "Workload", "linmod", "Peer", "Its time", "Ratio")
    time_groups()
    time_responses()
    time_cross_validation()


if __name__ == "__main__":
    main()

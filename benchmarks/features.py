"""Time each feature, with its fit included, beside statsmodels.

usage: python benchmarks/features.py [ROWS ...] [--input pandas|polars|csv|parquet] [--only WORD]
With a file as input, statsmodels' time includes pandas reading it; with Polars, the conversion to pandas.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf
from harness import best_time, check_agreement, duration, make_frame, print_header, print_row
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multicomp import pairwise_tukeyhsd
from statsmodels.stats.outliers_influence import variance_inflation_factor

from linmod import anova, diagnostics, lm

FORMULA = "y ~ x0 + x1 + g*x2"


def ols(data, formula=FORMULA, **options):
    return smf.ols(formula, data).fit(**options)


def robust(theirs, **ours):
    return lambda data: lm(FORMULA, data, **ours).stderr["x0"], lambda data: ols(data, **theirs(data)).bse["x0"]


def of_fit(ours, theirs):
    return lambda data: ours(lm(FORMULA, data)), lambda data: theirs(ols(data))


def predict(data):
    return lm(FORMULA, data).predict(data, interval="prediction")["upper"]


def their_influence(fit):
    influence = fit.get_influence()
    return influence.hat_matrix_diag, influence.resid_studentized_internal, influence.cooks_distance[0]


def their_vif(data):
    matrix = smf.ols("y ~ x0 + x1 + x2", data).exog
    return [variance_inflation_factor(matrix, column) for column in (1, 2, 3)]


def clustered(*names):
    return lambda data: {"cov_type": "cluster", "cov_kwds": {"groups": data[list(names)].to_numpy().squeeze()}}


FEATURES = {
    "summary": of_fit(lambda m: str(m.summary()) and m.r_squared, lambda f: str(f.summary()) and f.rsquared),
    "fitted, residuals": of_fit(lambda m: (m.fitted, m.residuals), lambda f: (f.fittedvalues, f.resid)),
    "HC1": robust(lambda _: {"cov_type": "HC1"}, vcov="HC1"),
    "HC3": robust(lambda _: {"cov_type": "HC3"}, vcov="HC3"),
    "one-way clusters": robust(clustered("firm"), cluster="firm"),
    "two-way clusters": (
        # One slope, since statsmodels does not repair the negative eigenvalues that more would bring.
        lambda data: lm("y ~ x0", data, cluster=["firm", "year"]).stderr["x0"],
        lambda data: ols(data, "y ~ x0", **clustered("firm", "year")(data)).bse["x0"],
    ),
    "Newey-West": robust(
        lambda _: {"cov_type": "HAC", "cov_kwds": {"maxlags": 4, "use_correction": True}}, vcov="HAC", lags=4
    ),
    "anova 1": of_fit(lambda m: m.anova().loc["g:x2", "sum_sq"], lambda f: anova_lm(f).loc["g:x2", "sum_sq"]),
    "anova 2": of_fit(lambda m: m.anova(2).loc["g", "sum_sq"], lambda f: anova_lm(f, typ=2).loc["g", "sum_sq"]),
    "anova 3": of_fit(lambda m: m.anova(3).loc["g", "sum_sq"], lambda f: anova_lm(f, typ=3).loc["g", "sum_sq"]),
    "nested anova": (
        lambda data: anova(lm("y ~ x0 + x1", data), lm(FORMULA, data))["statistic"].iloc[1],
        lambda data: anova_lm(ols(data, "y ~ x0 + x1"), ols(data))["F"].iloc[1],
    ),
    "test": of_fit(lambda m: m.test("x0 = x1", "x2 = 1").statistic, lambda f: f.f_test("x0 = x1, x2 = 1").fvalue),
    "prediction intervals": (predict, lambda data: ols(data).get_prediction(data).summary_frame()["obs_ci_upper"]),
    "Tukey's pairwise": (
        lambda data: lm("y ~ g", data).pairwise("g")["upper"],
        lambda data: -pairwise_tukeyhsd(data["y"], data["g"]).confint[:, 0],
    ),
    "influence": of_fit(lambda m: m.influence().to_numpy().T[[0, 1, 3]], their_influence),
    "vif": (lambda data: diagnostics.vif(lm("y ~ x0 + x1 + x2", data))["gvif"], their_vif),
    "Breusch-Pagan": of_fit(
        lambda m: diagnostics.breusch_pagan(m).statistic,
        lambda f: diagnostic.het_breuschpagan(f.resid, f.model.exog)[0],
    ),
    "White": of_fit(lambda m: diagnostics.white(m).statistic, lambda f: diagnostic.het_white(f.resid, f.model.exog)[0]),
    "Durbin-Watson": of_fit(
        lambda m: diagnostics.durbin_watson(m).statistic, lambda f: stattools.durbin_watson(f.resid)
    ),
    "Breusch-Godfrey": of_fit(
        lambda m: diagnostics.breusch_godfrey(m, 2).statistic, lambda f: diagnostic.acorr_breusch_godfrey(f, 2)[0]
    ),
    "Jarque-Bera": of_fit(lambda m: diagnostics.jarque_bera(m).statistic, lambda f: stattools.jarque_bera(f.resid)[0]),
    "RESET": of_fit(lambda m: diagnostics.reset(m).statistic, lambda f: diagnostic.linear_reset(f, use_f=True).fvalue),
}


def inputs(kind, rows, folder):
    """What linmod is given, and a function that gets statsmodels its frame from the same thing."""
    frame = make_frame(rows, 3, g=4).assign(firm=np.arange(rows) % (rows // 12), year=np.arange(rows) % 23)
    if kind == "pandas":
        return frame, lambda: frame
    if kind == "polars":
        table = pl.from_pandas(frame.astype({"g": str}))
        return table, table.to_pandas
    path = Path(folder, f"{rows}.{kind}")
    getattr(frame, f"to_{kind}")(path, index=False)
    return path, lambda: getattr(pd, f"read_{kind}")(path)


def measure(name, data, their_data):
    ours, theirs = FEATURES[name]
    seconds, answer = best_time(lambda: ours(data), 0.2)
    their_seconds, their_answer = best_time(lambda: theirs(their_data()), 0.2)
    check_agreement(name, answer, their_answer, 1e-4)
    return f"{duration(seconds)}, {their_seconds / seconds:.1f}x"


def measure_command(path):
    """The command line, against a script that prints statsmodels' summary of the same file."""
    script = "import sys, pandas, statsmodels.formula.api as smf; "
    script += f"print(smf.ols(sys.argv[1], pandas.read_{path.suffix[1:]}(sys.argv[2])).fit().summary())"
    commands = ([sys.executable, *start, FORMULA, path] for start in (["-m", "linmod"], ["-c", script]))
    ours, theirs = (best_time(partial(subprocess.check_output, command), 2)[0] for command in commands)
    return f"{duration(ours)}, {theirs / ours:.1f}x"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[500, 500_000])
    parser.add_argument("--input", choices=["pandas", "polars", "csv", "parquet"], default="pandas")
    parser.add_argument("--only", default="", help="only features whose name holds this")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header(["statsmodels"], "Feature", *(f"{rows:,} rows" for rows in options.rows))
    with tempfile.TemporaryDirectory() as folder:
        sizes = [inputs(options.input, rows, folder) for rows in options.rows]
        for name in FEATURES:
            if options.only in name:
                print_row(name, *(measure(name, *size) for size in sizes))
        if isinstance(sizes[0][0], Path) and not options.only:
            print_row("command line", *(measure_command(path) for path, _ in sizes))

"""The command line: `linmod FORMULA DATA`."""

import argparse
import io
import json
import math
import os
import sys
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, get_args

import pandas as pd

from linmod import datasets
from linmod.api import lm
from linmod.arguments import AdjustAcross
from linmod.data.columns.labels import MISSING_MARKS
from linmod.data.files.scan import TYPE_NAMES, Scan
from linmod.display.table import Table, titled
from linmod.errors import LinmodError, LinmodWarning, require, suggestion
from linmod.model import Model
from linmod.models import Models
from linmod.sample.row_filter import WEIGHT_TYPES

_SCAN_OPTIONS = ("separator", "decimal", "thousands", "encoding", "date_format", "sheet", "quote", "totals")
_FIT_OPTIONS = ("weights", "weight_type", "subset", "missing", "vcov", "cluster", "lags", "panel", "time", "by")
_ANOVA_TYPES: dict[str, Literal[1, 2, 3, "overall"]] = {"1": 1, "2": 2, "3": 3, "overall": "overall"}
_CRITERIA = ("pillai", "wilks", "hotelling", "roy")
_INTERRUPTED = 130
"""The status that shells give a command stopped by Ctrl-C: 128 plus the number of SIGINT."""
_PLOT_DPI = 150
"""Sharp enough for a slide or a report, which matplotlib's default of 100 is not."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("linmod", description="Fit a linear model and print its summary.")
    parser.add_argument("formula", help='such as "wage ~ educ + C(sex)*educ"')
    parser.add_argument(
        "data", nargs="+", help=f"files, a folder, a glob pattern, or one of: {', '.join(datasets.names())}"
    )
    fitting = parser.add_argument_group("fitting").add_argument
    fitting("--weights", metavar="EXPR", help='such as "1/income"')
    fitting(
        "--weight-type",
        choices=WEIGHT_TYPES,
        default="precision",
        help="inverse variances (the default), counts of observations, or survey weights",
    )
    fitting("--subset", metavar="EXPR", help='such as "age > 30"')
    fitting("--missing", choices=["drop", "raise"], default="drop", help="what to do with incomplete rows")
    fitting("--vcov", help="classical, HC0 to HC3, HAC, DK, or CR1 to CR3")
    fitting("--cluster", action="append", metavar="TERMS", help='such as "firm" or "firm + year"')
    fitting("--lags", type=int, help="for --vcov HAC or DK")
    fitting("--panel", metavar="TERM", help='the units within which time runs, such as "firm"')
    fitting("--time", metavar="EXPR", help='such as "year", "rank(date)" or "row()"')
    fitting("--by", action="append", metavar="TERMS", help='fit each group apart, as in "region" or "region:year"')
    output = parser.add_argument_group("output").add_argument
    output("--style", choices=["r", "eviews"], default="r", help="the summary's layout")
    output("--level", type=float, default=0.95, help="of all intervals (default 0.95)")
    output("--anova", nargs="?", const="1", choices=list(_ANOVA_TYPES), help="add the anova table of this type")
    output("--sphericity", action="store_true", help="correct the anova of repeated measures")
    output("--manova", nargs="?", const="pillai", choices=_CRITERIA, help="add the joint test of several responses")
    output("--test", action="append", metavar="HYPOTHESIS", help='add a test, such as "a = b"; repeat for a joint one')
    output("--bootstrap", type=int, metavar="DRAWS", help="make --test a wild cluster bootstrap")
    output("--adjust", choices=get_args(AdjustAcross), default="none", help="the p-values across many models")
    output("--keep", action="append", metavar="NAME", help="a coefficient, term or variable to show")
    output("--drop", action="append", metavar="NAME", help="one to leave out")
    output("--cross-validate", nargs="?", const="10", metavar="FOLDS", help="a number of folds, or a column")
    output("--predict", metavar="FILE", help="add a prediction for each row of this file")
    output("--interval", choices=["confidence", "prediction", "none"], help="of the predictions")
    output("--plot", metavar="FILE", help="save the plot of the fit, as .png, .svg or .pdf")
    output("--json", action="store_true", help="print JSON with every digit, in place of text")
    reading = parser.add_argument_group("reading files").add_argument
    reading("--separator", help="between cells, if it cannot be told from the header")
    reading("--type", action="append", metavar="COLUMN=TYPE", help=f"one of: {', '.join(TYPE_NAMES)}; may be repeated")
    reading("--quote", help="around cells; '' if quotes are plain text")
    reading("--totals", choices=["last", "first", "none"], help="which row holds totals, to be left out")
    reading("--decimal", choices=[".", ","], help="the decimal mark")
    reading("--thousands", help="the mark between thousands")
    reading("--encoding", help="such as cp1252, utf-16 or gbk")
    reading("--date-format", help="such as %%d/%%m/%%Y")
    reading("--na", action="append", metavar="TEXT", help="another cell that means missing")
    reading("--sheet", help="a workbook's sheet")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, by default on the process's own arguments, and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", LinmodWarning)
            warnings.showwarning = lambda message, *_, **__: print(f"linmod: warning: {message}", file=sys.stderr)
            print(_run(options), flush=True)
    except BrokenPipeError:
        # A reader such as `head` has seen enough. Python flushes again at exit, and that must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LinmodError, OSError) as error:
        print(f"linmod: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _data(paths: list[str], options: argparse.Namespace) -> pd.DataFrame | Scan:
    """A bundled data set by its name, or else files with the options for reading them."""
    if len(paths) == 1 and paths[0].isidentifier() and not os.path.exists(paths[0]):
        if paths[0] in datasets.names():
            return datasets.load(paths[0])
        raise LinmodError(
            f"{paths[0]!r} is neither a file nor a bundled data set. {suggestion(paths[0], datasets.names())}"
        )
    chosen = {name: getattr(options, name) for name in _SCAN_OPTIONS if getattr(options, name) is not None}
    if options.separator in ("\\t", "tab"):
        chosen["separator"] = "\t"
    types = {}
    for assignment in options.type or ():
        column, _, type_name = assignment.rpartition("=")
        types[column] = type_name
    return Scan(paths, types=types, missing_values=[*MISSING_MARKS, *(options.na or ())], **chosen)


def _run(options: argparse.Namespace) -> str:
    fitting = {name: getattr(options, name) for name in _FIT_OPTIONS}
    fitted: Model | Models = lm(options.formula, _data(options.data, options), **fitting)
    if options.bootstrap is not None and not options.test:
        raise LinmodError("--bootstrap needs a hypothesis. Give it with --test.")
    return _run_many(fitted, options) if isinstance(fitted, Models) else _run_one(fitted, options)


def _run_one(model: Model, options: argparse.Namespace) -> str:
    if options.manova or options.adjust != "none":
        raise LinmodError("--manova and --adjust are for many models. Write cbind(a, b) ~ x, or use --by.")
    tables: dict[str, pd.DataFrame] = {}
    if options.anova or options.sphericity:
        tables["anova"] = model.anova(_ANOVA_TYPES[options.anova or "1"], sphericity=options.sphericity)
    if folds := options.cross_validate:
        tables["cross_validation"] = model.cross_validate(int(folds) if folds.isdecimal() else folds)
    if options.predict:
        tables["predictions"] = _predictions(model, options, "confidence")
    test = model.test(*options.test, bootstrap=options.bootstrap) if options.test else None
    if options.plot:
        _save_plot(model, options.plot, options.level)
    if not options.json:
        texts = [model.summary(options.level, options.style, keep=options.keep, drop=options.drop).to_text()]
        if test is not None:
            texts.append(test.to_text())
        return "\n\n".join([*texts, *map(_as_text, tables.values())])
    inference = model._inference
    (statistics,) = _records(model.glance(), "row")
    del statistics["row"]
    if test is not None:
        tables["test"] = pd.DataFrame({"null": [test.null], "statistic": test.statistic, "p_value": test.p_value})
    about = {
        "formula": model.formula,
        "covariance": inference.covariance.description,
        "dropped_rows": inference.fit.dropped.incomplete,
        "statistics": statistics,
    }
    return _as_json(about, {"coefficients": model.tidy(options.level, keep=options.keep, drop=options.drop), **tables})


def _run_many(models: Models, options: argparse.Namespace) -> str:
    if options.plot or options.bootstrap or options.cross_validate or options.style != "r":
        raise LinmodError("--plot, --style, --bootstrap and --cross-validate are for one model. Pick it with --subset.")
    adjust = options.adjust
    tables: dict[str, pd.DataFrame] = {
        "coefficients": models.tidy(options.level, keep=options.keep, drop=options.drop, adjust=adjust),
        "statistics": models.glance(adjust=adjust),
    }
    kind: Any = _ANOVA_TYPES[options.anova or "1"]
    if options.anova or options.sphericity:
        tables["anova"] = models.anova(kind, sphericity=options.sphericity, adjust=adjust)
    if options.manova:
        tables["manova"] = models.manova(kind, options.manova)
    if options.test:
        tables["test"] = models.test(*options.test, adjust=adjust)
    if options.predict:
        tables["predictions"] = _predictions(models, options, "none")
    if options.json:
        failures = models.failures.to_frame()
        return _as_json({"formula": models.formula}, {**tables, "failures": failures})
    # Tables of thousands of models are abridged, as they are in Python. --json has every row.
    return "\n\n".join(_as_text(table) if name == "predictions" else repr(table) for name, table in tables.items())


def _predictions(fitted: Model | Models, options: argparse.Namespace, usual_interval: str) -> pd.DataFrame:
    interval: Any = options.interval or usual_interval
    newdata = _data([options.predict], options)
    found = fitted.predict(newdata, interval=None if interval == "none" else interval, level=options.level)
    if isinstance(found, Table):
        return found
    table = pd.DataFrame(found)
    table.columns = pd.Index([" ".join(name) if isinstance(name, tuple) else name for name in table.columns])
    return titled(table, "Predictions")


def _as_text(table: pd.DataFrame) -> str:
    return table.to_text() if isinstance(table, Table) else table.to_string()


def _save_plot(model: Model, path: str, level: float) -> None:
    require("matplotlib", "plot").use("Agg")
    figure = model.plot(level=level)
    try:
        figure.savefig(path, dpi=_PLOT_DPI)
    except ValueError as error:
        raise LinmodError(f"Cannot save {path}: {error}") from error


def _records(table: pd.DataFrame, label: str) -> list[dict[Hashable, object]]:
    """`label` names the index, unless it has names of its own."""
    named = table if any(table.index.names) else table.rename_axis(label)
    flat = named.reset_index(allow_duplicates=True)
    # JSON has no NaN or infinity, so they become null.
    return flat.astype(object).where(flat.notna() & ~flat.isin([math.inf, -math.inf]), None).to_dict("records")


def _as_json(about: Mapping[str, object], tables: Mapping[str, pd.DataFrame]) -> str:
    labels = {"coefficients": "name", "anova": "term", "manova": "term"}
    records = {name: _records(table, labels.get(name, "row")) for name, table in tables.items()}
    return json.dumps({**about, **records}, indent=2, allow_nan=False, default=str)

"""The axes of the matrix: kinds of model, covariances, sources of data, and routes by which a user comes to a model."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import linmod

FIRMS, YEARS = 10, 9
LEVELS = {
    "h": ["no", "yes"],
    "g": ["north", "south", "west"],
    "firm": [f"f{number}" for number in range(FIRMS)],
    "crew": ["c0", "c1", "c2"],
}
OTHER_RESPONSES = ["y1", "y2", "y3"]


@cache
def draw(seed, years=range(1, YEARS + 1), balanced=False):
    """A panel whose errors differ in variance and are shared within firms and years, so that no two covariances agree.

    Balanced, it is a split plot: h is given to whole firms, and each firm has every pair of x and g once. Otherwise it
    has a row that lacks x, and another that lacks only the response y1.
    """
    rng = np.random.default_rng(seed)
    count = FIRMS * len(years)
    firm, period = np.tile(np.arange(FIRMS), len(years)), np.repeat(np.arange(len(years)), FIRMS)
    rows = pd.DataFrame({name: rng.choice(levels, count) for name, levels in LEVELS.items()})
    rows = rows.assign(firm=np.take(LEVELS["firm"], firm), year=np.take(years, period), site="here")
    rows = rows.assign(x=rng.choice([1, 2, 3.5, 6], count), z=rng.choice([0, 1, 2.5], count))
    rows = rows.assign(a=rng.choice([-1.0, 1], count), b=rng.choice([-1.0, 1], count), o=rng.uniform(0, 0.5, count))
    rows = rows.assign(
        w=rng.uniform(0.5, 3, count), count=rng.choice([1, 1, 2, 3], count), fold=rng.integers(0, 4, count)
    )
    rows = rows.assign(noise=rng.normal(size=count), useful=rng.normal(size=count))
    if balanced:
        cell = (firm + period) % 9
        rows = rows.assign(h=np.take(LEVELS["h"], firm % 2), g=np.take(LEVELS["g"], cell % 3))
        rows = rows.assign(x=np.take([1, 2, 6.0], cell // 3))
    elif len(years) == YEARS:
        # The test of lack of fit needs rows that agree in every predictor.
        for name in ["x", "z", "g", "h", "crew"]:
            rows.loc[period == 5, name] = rows.loc[period == 2, name].to_numpy()
    mean = 3 + 0.4 * rows.x + (0.1 * rows.x + 0.2) * (rows.h == "yes") + 0.5 * (rows.g == "west") + 0.2 * rows.useful
    for name in ["y", *OTHER_RESPONSES]:
        shared = rng.normal(0, 0.2, FIRMS)[firm] + rng.normal(0, 0.1, len(years))[period]
        rows[name] = np.exp(mean + shared + rng.normal(size=count) * (0.1 + 0.05 * rows.x))
    if not balanced and len(years) == YEARS:
        rows.loc[33, "x"] = rows.loc[47, "y1"] = np.nan
    return rows


@cache
def new_rows():
    """Three firms in the next two years."""
    rows = draw(2, range(YEARS + 1, YEARS + 3))
    return rows[rows.firm.isin(["f1", "f4", "f6"])].reset_index(drop=True)


@dataclass(frozen=True)
class Kind:
    """A model as linmod is asked for it, and as the textbook reference builds it: from the names of its columns."""

    right_side: str
    terms: dict[str, list[str]]
    intercept: bool = True
    absorbed: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()
    offset: bool = False
    weight_type: str | None = None
    strata: bool = False
    options: dict = field(default_factory=dict)

    @property
    def formula(self):
        return f"log(y) ~ {self.right_side}"

    @property
    def weights(self):
        return {None: None, "frequency": "count"}.get(self.weight_type, "w")


def _terms(*numbers, h=("h[T.yes]",)):
    main = {"x": ["x"], "h": list(h), "g": ["g[T.south]", "g[T.west]"]}
    return main | {name: [name] for name in numbers} | {"x:h": ["x:h[T.yes]"]}


SUBSET = "o > 0.05"
IN_TIME = {"panel": "firm", "time": "year"}
_ABSORBING = {"intercept": False, "absorbed": ("firm", "crew")}
_SLOPES_ONLY = {"x": ["x"], "x:h": ["x:h[T.yes]"], "x:g": ["x:g[T.south]", "x:g[T.west]"]}
KINDS = {
    "plain": Kind("x*h + g", _terms()),
    "origin": Kind("0 + x + x:h + x:g", _SLOPES_ONLY, intercept=False),
    "cell-means": Kind("0 + x*h + g", _terms(h=["h[no]", "h[yes]"]), intercept=False),
    "offset": Kind("x*h + g + offset(o)", _terms(), offset=True),
    "subset": Kind("x*h + g", _terms(), options={"subset": SUBSET}),
    "precision": Kind("x*h + g", _terms(), weight_type="precision"),
    "frequency": Kind("x*h + g", _terms(), weight_type="frequency"),
    "sampling": Kind("x*h + g", _terms(), weight_type="sampling"),
    "aliased": Kind("x*h + g + z + I(2*z)", _terms("z", "I(2*z)"), aliased=("I(2*z)",)),
    "absorbed": Kind("x*h + g | firm + crew", _terms(), **_ABSORBING),
    "absorbed-precision": Kind("x*h + g | firm + crew", _terms(), weight_type="precision", **_ABSORBING),
    "absorbed-frequency": Kind("x*h + g | firm + crew", _terms(), weight_type="frequency", **_ABSORBING),
    "lags": Kind("x*h + g + lag(z)", _terms("lag(z)"), options=IN_TIME),
    "dynamic": Kind("x*h + g + lag(log(y))", _terms("lag(log(y))"), options=IN_TIME),
    "strata": Kind("x*h + g + Error(firm)", _terms(), strata=True),
    "everything": Kind(
        "x*h + g + z + I(2*z) + lag(z) + offset(o) | firm + crew",
        _terms("z", "I(2*z)", "lag(z)"),
        aliased=("I(2*z)",),
        offset=True,
        weight_type="sampling",
        options=IN_TIME,
        **_ABSORBING,
    ),
}

BANDWIDTH = 2
COVARIANCES = {
    **{name: {"vcov": name} for name in ["classical", "HC0", "HC1", "HC2", "HC3"]},
    **{name: {"vcov": name, "cluster": "firm"} for name in ["CR1", "CR2", "CR3"]},
    "two-way": {"cluster": "firm + year"},
    "HAC": {"vcov": "HAC", "lags": BANDWIDTH, **IN_TIME},
    "DK": {"vcov": "DK", "lags": BANDWIDTH, **IN_TIME},
}
SOURCES = ["pandas", "polars", "dict", "csv", "parquet", "dask"]
ROUTES = ["direct", "loaded", "by-group", "by-response"]
"""`lm` itself; a saved file; and one of the `Models` from `by=` or from `cbind`."""


class Case(NamedTuple):
    """One fitted model, to which every member is applied."""

    kind: str
    covariance: str
    source: str = "pandas"
    route: str = "direct"

    def __str__(self):
        return "/".join(self)

    @property
    def rows(self):
        return draw(1, balanced=KINDS[self.kind].strata)

    @property
    def other_rows(self):
        return draw(4, balanced=KINDS[self.kind].strata)

    @property
    def options(self):
        kind = KINDS[self.kind]
        weights = {"weights": kind.weights, "weight_type": kind.weight_type} if kind.weights else {}
        return kind.options | weights | COVARIANCES[self.covariance]

    @property
    def name_among_many(self):
        """The model under test comes last, so that the first one's answer cannot pass for it."""
        return "here" if self.route == "by-group" else "last"


def contained(rows, source, path):
    """The rows in a container, in several blocks where it has them. `path` is a file's name without its suffix."""
    if source == "polars":
        return pytest.importorskip("polars").from_pandas(rows)
    if source == "dict":
        return {name: rows[name].to_numpy() for name in rows}
    if source == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=3)
    if source in ("csv", "parquet"):
        path = path.with_suffix(f".{source}")
        getattr(rows, f"to_{source}")(path, index=False)
        return linmod.scan(path, batch_rows=37)
    return rows


def fit(case, folder):
    """The case's `Model`, or the `Models` that it is one of."""
    kind, rows = KINDS[case.kind], case.rows
    formula, options = kind.formula, case.options
    if case.route == "by-group":
        rows = pd.concat([rows, draw(3, balanced=kind.strata).assign(site="away")], ignore_index=True)
        options["by"] = "site"
    if case.route == "by-response":
        formula = f"cbind(log(y1), log(y2), log(y3), last=log(y)) ~ {kind.right_side}"
    fitted = linmod.lm(formula, contained(rows, case.source, folder / "rows"), **options)
    if case.route == "loaded":
        fitted.save(folder / "model.json")
        return linmod.load(folder / "model.json")
    return fitted

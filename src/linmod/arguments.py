"""Names for what the public functions accept. They serve editors and type checkers; each layer checks its own input."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

import pandas as pd
from numpy.typing import ArrayLike

from linmod.data.files.scan import Scan


class Frame(Protocol):
    """A pandas, Polars or Dask frame, or an Arrow table, described so that none of those packages need be installed."""

    @property
    def columns(self) -> object: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Frame | Mapping[str, Any] | pd.Series | ArrayLike | Path | Sequence[Path] | Scan
"""A frame; a mapping or Series of columns by name; a structured array; files or a glob pattern; or `linmod.scan`."""
RowValues: TypeAlias = ArrayLike | Sequence[object] | pd.Series
"""A value for each row: an array in the data's order, or a Series, which is aligned by index."""
Weights: TypeAlias = str | RowValues
"""An expression over the data, such as "1/income", or a number for each row."""
Subset: TypeAlias = str | RowValues
"""The rows to use: a condition on the data, such as "age > 30", or true or false for each row."""
Cluster: TypeAlias = str | RowValues | Sequence[str | RowValues] | pd.DataFrame
"""Terms such as "firm + year", or a label for each row; for two-way clustering, also a list or frame of two."""
Panel: TypeAlias = str | RowValues
"""The units of a panel: a term such as "firm" or "state:industry", or a label for each row."""
Time: TypeAlias = str | RowValues
"""Whole numbers or dates, as an expression or a value for each row; or "rank(date)" or "row()"."""
By: TypeAlias = str | RowValues | Sequence[str | RowValues] | pd.DataFrame
"""The groups to fit apart: a column, a list of them or "a:b" for their cells, or a label for each row."""
Env: TypeAlias = Mapping[str, Any]
"""Values and functions that a formula may name, besides the data's columns."""

Missing: TypeAlias = Literal["drop", "raise"]
Vcov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "DK", "CR1", "CR2", "CR3"]
WeightType: TypeAlias = Literal["precision", "frequency", "sampling"]
Interval: TypeAlias = Literal["confidence", "prediction"]
Scale: TypeAlias = Literal["model", "response"]
Alternative: TypeAlias = Literal["two-sided", "greater", "less"]
Adjust: TypeAlias = Literal["tukey", "dunnett", "holm", "bonferroni", "sidak", "scheffe", "fdr", "none"]


AdjustAcross: TypeAlias = Literal["none", "fdr", "holm", "bonferroni"]


class FitOptions(TypedDict, total=False):
    """The options that `lm` takes for one model and for many alike."""

    weights: Weights | None
    weight_type: WeightType
    subset: Subset | None
    missing: Missing
    vcov: Vcov | None
    cluster: Cluster | None
    lags: int | None
    panel: Panel | None
    time: Time | None
    env: Env | None


class Changes(FitOptions, total=False):
    """The arguments of `lm` that `update` can change."""

    data: Data

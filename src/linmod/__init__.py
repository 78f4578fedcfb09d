"""Linear models from R-style formulas.

>>> from linmod import datasets, lm
>>> model = lm("wage ~ educ + C(sex)*educ", datasets.load("wages"))

Then `model.summary()`, `model.anova()`, `model.predict(...)`, `model.plot()`; see `help(linmod.Model)`.
"""

import typing

from linmod import datasets, diagnostics, elsewhere
from linmod.api import anova, lm, load
from linmod.data.files.scan import Scan as scan
from linmod.errors import DataError, FormulaError, LinmodError, LinmodWarning
from linmod.inference.result import TestResult
from linmod.model import Model
from linmod.models import Models
from linmod.report.comparison import compare

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "FormulaError",
    "LinmodError",
    "LinmodWarning",
    "Model",
    "Models",
    "TestResult",
    "anova",
    "compare",
    "datasets",
    "diagnostics",
    "lm",
    "load",
    "scan",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not typing.TYPE_CHECKING:  # a type checker would take this to mean that every attribute exists

    def __getattr__(name):
        raise AttributeError(f"module 'linmod' has no attribute {name!r}. {elsewhere.PACKAGE.get(name, '')}".rstrip())

"""What the evaluator needs to know about a function. The evaluator asks this record, and never tests a name.

`__init__.py` shows how to add a function.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from linmod.arrays import Bools, Floats
from linmod.data.columns.column_types import ColumnType
from linmod.data.columns.contrasts import ContrastMatrix
from linmod.expression.statistics import Pass
from linmod.expression.values import Value

Arguments = Mapping[str, Any]
"""A call's values, by parameter name. Those of a function that takes any number of them are "0", "1" and so on.

Each is whatever the user's formula gave: a `Value`, or a `Word`. Defaults are not filled in.
"""
Rate = Floats | float
"""A derivative: one for each row, or the same for all."""
Rates = Mapping[str, Rate]
"""The derivatives of those arguments that vary."""


class State(ABC):
    """What a function learned from the fitted rows. It is applied unchanged to any later data."""

    @property
    def width(self) -> int:
        """The number of columns if the result is a matrix, and otherwise 0."""
        return 0

    @abstractmethod
    def apply(self, x: Value) -> Value:
        """The function's value on a block of rows."""

    def slope(self, x: Value) -> Rate | None:
        """The derivative of `apply`; None for a step function."""
        return None

    def for_column(self, learned_from: ColumnType) -> "State":
        """Learning sees plain numbers. A state that holds dates turns them back into dates here."""
        return self

    @abstractmethod
    def saved(self) -> object:
        """The state as lists, mappings and constants."""

    @classmethod
    @abstractmethod
    def restore(cls, saved: Any) -> Self:
        """The reverse of `saved`. The file is not trusted, so anything unsound raises an error."""


Learning = Generator[Pass, Any, State]
"""Yields each pass over the data that it needs, is sent that pass's summary, and returns what it learned."""


@dataclass(frozen=True)
class Learner:
    """A function that learns from its first argument, `x`."""

    learn: Callable[..., Learning]
    """Takes the call's other arguments, which must be fixed values."""
    state: type[State]
    """The class whose `restore` reads the state back from a saved model."""
    is_statistic: bool = False
    """The result is one fixed value, like a mean, so a bad value in any row spoils it."""


class Lags(NamedTuple):
    """What a call such as `lag(x, 0:2)` or `diff(x)` does with its `x`."""

    periods: tuple[int, ...]
    """How many periods back `x` is read. Leads are negative."""
    is_matrix: bool = False
    """The result has a column for each of the periods."""
    is_difference: bool = False
    """The result is `x` at the first of two periods less `x` at the second."""


@dataclass(frozen=True)
class Shifter:
    """A function that reads its first argument, `x`, at other times."""

    lags: Callable[..., Lags]
    """Takes the call's other arguments, which must be fixed values."""


@dataclass(frozen=True)
class Logarithm:
    """The function is log(x + added)/rate."""

    rate: float
    added: float = 0.0


@dataclass(frozen=True)
class Joint:
    """What a function of one column does with several, as in `poly(x, z, degree=2)`.

    The function is applied to each column with the call's named arguments, and the results are then combined.
    """

    keyword: str
    """The argument that must be named, since otherwise the second column would be taken for it."""
    combine: "Function"


@dataclass(frozen=True)
class Function:
    """All that is known of a built-in function. Most need only `compute` and `derivative`.

    The parameter named `x` is special: it is the column that the function is applied to.
    """

    compute: Callable[..., Value] | Learner | Shifter
    """The signature of `compute`, or of a learner's `learn` or a shifter's `lags`, is the function's own."""
    derivative: Callable[[Arguments, Rates], Rate | None] | None = None
    """How fast the result changes, given the rates of the arguments that vary. Marginal effects use it.

    Leave it out for a step function, and for a learner, whose derivative is its state's `slope`.
    """
    slope: Callable[[Floats], Floats] | None = None
    """The derivative as a plain function, if the function takes one number. It lets a hypothesis use the function."""
    lists: tuple[str, ...] = ()
    """Arguments that are lists of fixed values, even if one from `env` happens to be as long as the data."""
    words: tuple[str, ...] = ()
    """Arguments that are names, such as a contrast's, and arrive as a `Word`."""
    reads_labels: bool = False
    """A bare column as `x`, or as any argument if the function takes any number, is read as labels."""
    keeps_argument: bool = False
    """The result is `x` itself, at most with a coding attached."""
    missing: Callable[[Arguments, Value, Bools], Bools] | None = None
    """Where the result is rightly missing, given the arguments, the result, and the rows where an argument is."""
    logarithm: Logarithm | None = None
    """Set for a logarithm, so that predictions of a logged response can be put back on its original scale."""
    misuse_hint: str = ""
    """A sentence to add to the error when a call's arguments do not match the parameters."""
    joint: Joint | None = None

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """Those of the Python function, which for a learner or a shifter do not include `x`."""
        if isinstance(self.compute, Learner):
            return inspect.signature(self.compute.learn).parameters
        return inspect.signature(self.compute.lags if isinstance(self.compute, Shifter) else self.compute).parameters

    @cached_property
    def is_variadic(self) -> bool:
        """Whether it takes any number of arguments, without names, as `pmax` does."""
        return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self.parameters.values())

    def reads_as_labels(self, parameter: str) -> bool:
        return self.reads_labels and (self.is_variadic or parameter == "x")


@dataclass(frozen=True)
class Word:
    """A bare name such as `sum`, or one with arguments such as `Treatment("b")`."""

    text: str
    arguments: tuple[Value, ...] = ()
    matrix: ContrastMatrix | None = None
    """What the name stands for in `env`, if anything."""

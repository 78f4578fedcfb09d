"""Every public name tells an editor what it returns, and tells `help` what it is."""

import inspect
import re
from functools import cached_property
from importlib.resources import files
from typing import get_args, get_overloads

import pandas as pd
import pytest

import linmod
from linmod.arguments import Vcov
from linmod.display.table import Table
from linmod.inference.covariances.choice import COVARIANCES
from linmod.report.comparison import Comparison
from linmod.report.summary import Summary
from linmod.sklearn import FormulaRegressor


def members_of(cls):
    """The public methods and properties that linmod defines for a class, as plain functions."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, cached_property):
            member = member.func
        if not name.startswith("_") and inspect.isfunction(member) and member.__module__.startswith("linmod."):
            yield f"{cls.__name__}.{name}", member


def public_objects():
    found = {cls.__name__: cls for cls in (Comparison, FormulaRegressor, Summary, Table)}
    for module in (linmod, linmod.datasets, linmod.diagnostics):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for cls in list(filter(inspect.isclass, found.values())):
        found.update(members_of(cls))
    return found


PUBLIC = public_objects()
FUNCTIONS = [name for name, member in PUBLIC.items() if inspect.isfunction(member)]


def test_the_walk_reaches_every_kind_of_member():
    expected = {"linmod.lm", "linmod.diagnostics.vif", "Model.coef", "Model.plot", "Summary.to_text", "TestResult.df"}
    assert expected <= set(FUNCTIONS)


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_a_docstring(name):
    # A dataclass without a docstring is given its signature as one.
    assert PUBLIC[name].__doc__ and not PUBLIC[name].__doc__.startswith(f"{PUBLIC[name].__name__}(")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_says_what_it_takes_and_returns(name):
    for function in (PUBLIC[name], *get_overloads(PUBLIC[name])):
        signature = inspect.signature(function)
        assert signature.return_annotation is not signature.empty
        # An array's type has Any inside it, for its shape and precision, so only the outermost types are examined.
        outermost = str(signature.return_annotation).partition("ndarray[")[0]
        assert not re.search(r"\bAny\b", outermost)
        untyped = [
            parameter.name for parameter in signature.parameters.values() if parameter.annotation is signature.empty
        ]
        assert untyped in ([], ["self"])


def test_predict_returns_what_its_overloads_say(frame):
    model = linmod.lm("y ~ x", frame)
    declared = [overload.__annotations__["return"] for overload in get_overloads(linmod.Model.predict)]
    assert declared == [type(model.predict()), type(model.predict(interval="confidence"))] == [pd.Series, Table]


def test_lm_returns_what_its_overloads_say(frame):
    one, many = get_overloads(linmod.lm)
    assert one.__annotations__["by"] is None
    assert one.__annotations__["return"] is type(linmod.lm("y ~ x", frame)) is linmod.Model
    assert inspect.signature(many).parameters["by"].default is inspect.Parameter.empty
    for formula, by in [("y ~ x", "g"), ("cbind(y, z) ~ x", []), ("y ~ x", [])]:
        assert many.__annotations__["return"] is type(linmod.lm(formula, frame, by=by)) is linmod.Models


def test_the_package_is_marked_as_typed():
    assert (files("linmod") / "py.typed").is_file()


def test_the_type_of_vcov_lists_every_covariance():
    assert set(get_args(Vcov)) == set(COVARIANCES)

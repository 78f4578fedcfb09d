"""Every member, on every kind of model, gives the textbook's number or refuses as `refusals.py` says.

Kinds and covariances are crossed in full, in memory, for the members that read the covariance. Figures, the other
members, the sources and the routes each meet every kind and every covariance at least once. With LINMOD_FULL_MATRIX=1
every combination is run, which takes over an hour; `-k direct` leaves out the other routes.
"""

import inspect
import os
from itertools import combinations, product

import numpy as np
import pytest
from contract.cells import MEMBERS, MEMBERS_OF_MANY, faults_of
from contract.kinds import COVARIANCES, KINDS, ROUTES, SOURCES, Case, fit, new_rows
from contract.members import OF_DIAGNOSTICS, OF_LINMOD, OF_MODEL, OF_MODELS, Given
from contract.refusals import REFUSALS, refusals_of
from contract.textbook import Textbook

import linmod
from linmod import LinmodError, Model, Models, diagnostics
from linmod.inference.covariances import choice

IS_FULL = bool(os.environ.get("LINMOD_FULL_MATRIX"))
IN_MEMORY = [Case(kind, covariance) for kind, covariance in product(KINDS, COVARIANCES)]


def diagonal(step):
    """Each kind once, with the covariances in turn. A kind that refuses its turn takes the classical covariance."""
    names = list(COVARIANCES)
    cases = [Case(kind, names[(place + step) % len(names)]) for place, kind in enumerate(KINDS)]
    return [case._replace(covariance="classical") if refusals_of("lm", case) else case for case in cases]


def from_sources(step, sources, route):
    cases = enumerate(diagonal(step))
    return [case._replace(source=sources[place % len(sources)], route=route) for place, case in cases]


if IS_FULL:
    CASES = [Case(*axes) for axes in product(KINDS, COVARIANCES, SOURCES, ROUTES)]
else:
    CASES = [
        *IN_MEMORY,
        *from_sources(1, SOURCES[1:], "direct"),
        *from_sources(2, ["pandas"], "loaded"),
        *from_sources(4, ["pandas", "csv", "polars"], "by-group"),
        *from_sources(7, ["parquet", "pandas", "dict"], "by-response"),
        Case("precision", "CR2", route="loaded"),
        Case("absorbed", "CR1", route="loaded"),
        Case("plain", "classical", route="by-response"),
        Case("subset", "HC1", "dask", "by-group"),
        Case("lags", "HC1", "parquet", "by-response"),
        Case("lags", "DK", "parquet", "by-response"),
    ]
WITH_FIGURES = CASES if IS_FULL else [*diagonal(0), Case("plain", "classical", route="loaded")]
ONCE_FOR_EACH_KIND = {
    *["fitted", "residuals", "dropped", "design_matrix", "design_matrix new", "__reduce__ rows", "path", "press"],
    *["predict", "predict new", "predict response", "predict_terms sum", "forecast", "cross_validate", "influence"],
    *["breusch_pagan", "white", "white special", "jarque_bera", "shapiro_wilk", "durbin_watson", "breusch_godfrey"],
    *["vif", "condition_number", "summary markdown", "summary latex", "compare markdown", "compare latex"],
}
"""These do not read the covariance, or only set the same table in another markup."""


def members_for(case):
    is_among_many = case.route.startswith("by-")
    names = [*MEMBERS_OF_MANY, *MEMBERS] if is_among_many else list(MEMBERS)
    if case in WITH_FIGURES:
        return names
    if is_among_many and case.source != "pandas":
        return list(MEMBERS_OF_MANY)
    if case in IN_MEMORY and case.covariance != "classical":
        names = [name for name in names if name not in ONCE_FOR_EACH_KIND]
    return [name for name in names if not name.startswith("plot")]


@pytest.mark.parametrize("case", dict.fromkeys([*CASES, *WITH_FIGURES]), ids=str)
def test_each_member_gives_the_reference_or_refuses_with_a_remedy(case, tmp_path):
    faults = faults_of(case, members_for(case), tmp_path)
    assert not faults, "\n\n".join(faults)


def defined_by(cls):
    """The public members of a class, with the special methods by which Python and other packages use it."""
    machinery = {"__init__", "__getattr__", "__setattr__", "__delattr__"}
    special = {
        name
        for name, member in vars(cls).items()
        if name.endswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }
    return {name for name in dir(cls) if not name.startswith("_")} | special - machinery


def functions_in(module):
    return {name for name in module.__all__ if inspect.isfunction(getattr(module, name))}


@pytest.mark.parametrize(
    ("public", "covered"),
    [
        (defined_by(Model), OF_MODEL),
        (defined_by(Models) | {"compare"}, OF_MODELS),
        (functions_in(linmod) - {"lm", "load"}, OF_LINMOD),  # those two make the cases
        (functions_in(diagnostics), OF_DIAGNOSTICS),
        (set(choice.COVARIANCES) | {"two-way"}, COVARIANCES),
    ],
    ids=["Model", "Models", "linmod", "diagnostics", "covariances"],
)
def test_the_matrix_covers_everything_public(public, covered):
    assert {name.split()[0] for name in covered} == public


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: refusal.when)
def test_each_listed_refusal_is_met_by_some_case(refusal):
    for member in refusal.members.split(", "):
        cases = (case for case in [*CASES, *WITH_FIGURES] if refusal.applies(member, case))
        assert any(member == "lm" or member in members_for(case) for case in cases), member


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if not kind.strata])
def test_no_covariance_could_pass_for_another(kind):
    """So a robust model that gave the classical number would fail its cell, even where that is only printed."""
    stderrs = [Textbook.of(Case(kind, covariance)).tidy.stderr.dropna() for covariance in COVARIANCES]
    for first, second in combinations(stderrs, 2):
        assert np.abs(first / second - 1).max() > 0.005


def test_many_models_send_what_needs_one_model_to_one_of_them(tmp_path):
    case = Case("plain", "classical", route="by-group")
    models = fit(case, tmp_path)
    for name in defined_by(Model) - defined_by(Models):
        if not name.startswith("_"):
            with pytest.raises(AttributeError, match=rf"models\[name\]\.{name}"):
                getattr(models, name)
    given = Given(case, tmp_path, new_rows())
    for member in OF_DIAGNOSTICS.values():
        with pytest.raises(LinmodError, match=r"models\[name\]"):
            member.call(models, given)
    with pytest.raises(LinmodError, match=r"models\[name\]"):
        linmod.anova(models, models)

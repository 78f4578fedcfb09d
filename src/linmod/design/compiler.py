"""formulaic as the compiler: it chooses each term's coding, and supplies the contrasts and their names.

It is handed `Term` objects over opaque aliases and zero rows, so neither its parser nor its `eval` ever runs.
"""

from functools import lru_cache
from typing import NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import contrasts
from scipy import sparse

from linmod.arrays import Floats
from linmod.data.columns.contrasts import HELMERT, POLYNOMIAL, SAS, SUM, TREATMENT, Contrast
from linmod.errors import DataError
from linmod.linalg.orthopoly import lanczos

_CODERS = {
    TREATMENT.name: contrasts.TreatmentContrasts(),
    SUM.name: contrasts.SumContrasts(),
    HELMERT.name: contrasts.HelmertContrasts(),
    POLYNOMIAL.name: contrasts.PolyContrasts(),
}
_NO_ROWS = pd.DataFrame()
_NO_VALUES = np.zeros(0)


class PartVariable(NamedTuple):
    """One of the variables in a part of a term."""

    variable: int
    """Its position among the formula's variables."""
    by_contrasts: bool
    """True for a factor that is coded by its contrasts, rather than by an indicator for every level."""


Part = tuple[PartVariable, ...]
"""Variables whose columns are multiplied together to give a run of design columns.

Most terms are one part. A term whose margins are not in the model can take several to span its cells without
redundancy: in `y ~ g:h`, the parts are the contrasts of one factor, and those of the other within each of its levels.
"""


@lru_cache(maxsize=512)
def compile_terms(terms: tuple[tuple[int, ...], ...], intercept: bool, is_factor: tuple[bool, ...]) -> list[list[Part]]:
    """Each term's parts."""
    aliases = [Factor(f"v{variable}", eval_method="lookup") for variable in range(len(is_factor))]
    variable_of = {alias.expr: variable for variable, alias in enumerate(aliases)}
    stand_ins = {alias: _stand_in(is_factor[variable]) for alias, variable in variable_of.items()}

    aliased_terms = [Term(aliases[variable] for variable in term) for term in terms]
    if intercept:
        aliased_terms.insert(0, Term([Factor("1", eval_method="literal")]))
    formula = formulaic.SimpleFormula(aliased_terms, _ordering="none")
    spec = formulaic.ModelSpec(formula, na_action="ignore", output="numpy")
    coded_terms = spec.get_model_matrix(_NO_ROWS, context=stand_ins).model_spec.structure
    if intercept:
        coded_terms = coded_terms[1:]

    # formulaic calls a part a "scoped term", and any variable a "factor".
    return [
        [
            tuple(PartVariable(variable_of[member.factor.expr], member.reduced) for member in part.factors)
            for part in term.scoped_terms
        ]
        for term in coded_terms
    ]


def _stand_in(is_factor: bool) -> formulaic.FactorValues:
    """A variable with no rows. The choice of parts does not depend on how many levels a factor has, so two will do."""
    if not is_factor:
        return formulaic.FactorValues(_NO_VALUES, kind="numerical", encoded=True)
    levels = {0: _NO_VALUES, 1: _NO_VALUES}
    return formulaic.FactorValues(levels, kind="categorical", spans_intercept=True, drop_field=0, encoded=True)


class FactorColumns(NamedTuple):
    """The columns that a factor is coded as."""

    names: list[str]
    matrix: sparse.csr_array | None
    """The coding matrix, with a row for each level; None where the columns are plain indicators."""


def code_factor(name: str, labels: tuple[str, ...], contrast: Contrast, by_contrasts: bool) -> FactorColumns:
    """A factor's contrasts, or else an indicator for every level."""
    if not by_contrasts:
        return FactorColumns(_names(name, labels, TREATMENT, by_contrasts), None)
    count = contrast.column_count(len(labels))
    if contrast.matrix is not None:
        names = [f"{name}[{own}]" for own in contrast.matrix.names or ()]
    elif contrast.name == SAS.name:
        names = _names(name, (labels[-1], *labels[:-1]), TREATMENT, by_contrasts)
    else:
        names = _names(name, labels, contrast, by_contrasts)
    if contrast.is_indicators and contrast.how_many is None:
        return FactorColumns(names, None)
    return FactorColumns(names[:count], _coding_matrix(labels, contrast)[:, :count])


def _names(name: str, labels: tuple[str, ...], contrast: Contrast, by_contrasts: bool) -> list[str]:
    coder, levels = _CODERS[contrast.name], list(labels)
    template = coder.get_factor_format(levels, reduced_rank=by_contrasts)
    fields = coder.get_coding_column_names(levels, reduced_rank=by_contrasts)
    return [template.format(name=name, field=field) for field in fields]


def _coding_matrix(labels: tuple[str, ...], contrast: Contrast) -> sparse.csr_array:
    if contrast.matrix is not None:
        return sparse.csr_array(np.array(contrast.matrix.rows))
    if contrast.name == SAS.name:
        return sparse.csr_array(sparse.eye_array(len(labels), len(labels) - 1))
    if contrast.name == POLYNOMIAL.name:
        return sparse.csr_array(_polynomial_contrasts(len(labels), contrast.scores))
    return sparse.csr_array(_CODERS[contrast.name].get_coding_matrix(list(labels), reduced_rank=True).to_numpy())


def _polynomial_contrasts(level_count: int, scores: tuple[float, ...] | None) -> Floats:
    """Orthonormal polynomials over the scores. formulaic's own lose their orthogonality from 23 levels."""
    points = np.linspace(-1, 1, level_count, dtype=np.float64)
    if scores is not None:
        points = np.array(scores) / np.abs(scores).max()
        points -= points.mean()
    _, polynomials = lanczos(points, np.ones(level_count), level_count - 1, 0.0)
    if polynomials.shape[1] < level_count:
        raise DataError("Some scores are too close together to tell their levels apart. Space them further.")
    return polynomials[:, 1:]

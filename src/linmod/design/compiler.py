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
from linmod.data.columns.contrasts import HELMERT, POLYNOMIAL, SUM, TREATMENT, Contrast
from linmod.linalg.orthopoly import lanczos

_CODERS = {
    TREATMENT: contrasts.TreatmentContrasts(),
    SUM: contrasts.SumContrasts(),
    HELMERT: contrasts.HelmertContrasts(),
    POLYNOMIAL: contrasts.PolyContrasts(),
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
    coder = _CODERS[contrast if by_contrasts else TREATMENT]
    levels = list(labels)
    template = coder.get_factor_format(levels, reduced_rank=by_contrasts)
    fields = coder.get_coding_column_names(levels, reduced_rank=by_contrasts)
    names = [template.format(name=name, field=field) for field in fields]
    if not by_contrasts or contrast.is_indicators:
        return FactorColumns(names, None)
    if contrast == POLYNOMIAL:
        matrix = _polynomial_contrasts(len(levels))
    else:
        matrix = coder.get_coding_matrix(levels, reduced_rank=True).to_numpy()
    return FactorColumns(names, sparse.csr_array(matrix))


def _polynomial_contrasts(level_count: int) -> Floats:
    """Orthonormal polynomials over equally spaced scores. formulaic's own lose their orthogonality from 23 levels."""
    scores = np.linspace(-1, 1, level_count, dtype=np.float64)
    _, polynomials = lanczos(scores, np.ones(level_count), level_count - 1, 0.0)
    return polynomials[:, 1:]

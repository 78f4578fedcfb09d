"""formulaic as the compiler: it chooses each term's coding, and supplies the contrasts and their names.

It is handed `Term` objects over opaque aliases and zero rows, so neither its parser nor its `eval` ever runs.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import contrasts
from scipy import sparse

from linmod.linalg.orthopoly import lanczos

_CONTRASTS = {
    "treatment": contrasts.TreatmentContrasts(),
    "sum": contrasts.SumContrasts(),
    "helmert": contrasts.HelmertContrasts(),
    "poly": contrasts.PolyContrasts(),
}
_NO_ROWS = pd.DataFrame()
_EMPTY = np.zeros(0)

Part = tuple[tuple[int, bool], ...]
"""Variables that multiply into a run of columns, each with whether it is coded by contrasts."""


@lru_cache(maxsize=512)
def compile_terms(terms: tuple[tuple[int, ...], ...], intercept: bool, is_factor: tuple[bool, ...]) -> list[list[Part]]:
    """Each term's parts. The choice does not depend on how many levels a factor has, so each stands in with two."""
    aliases = [Factor(f"v{position}", eval_method="lookup") for position in range(len(is_factor))]
    stand_ins = {alias.expr: _stand_in(categorical) for alias, categorical in zip(aliases, is_factor)}
    compiled = [Term([Factor("1", eval_method="literal")])] * intercept + [Term(aliases[v] for v in t) for t in terms]
    spec = formulaic.ModelSpec(formulaic.SimpleFormula(compiled, _ordering="none"), na_action="ignore", output="numpy")
    structure = spec.get_model_matrix(_NO_ROWS, context=stand_ins).model_spec.structure
    return [
        [tuple((int(f.factor.expr[1:]), f.reduced) for f in scoped.factors) for scoped in encoded.scoped_terms]
        for encoded in structure[intercept:]
    ]


def _stand_in(categorical: bool) -> Any:
    if not categorical:
        return formulaic.FactorValues(_EMPTY, kind="numerical", encoded=True)
    levels = {0: _EMPTY, 1: _EMPTY}
    return formulaic.FactorValues(levels, kind="categorical", spans_intercept=True, drop_field=0, encoded=True)


class Contrast(NamedTuple):
    names: list[str]
    matrix: Any
    """Levels by columns, sparse; None where the columns are plain indicators."""


def code_factor(name: str, labels: tuple[str, ...], contrast: str, reduced: bool) -> Contrast:
    coder, levels = _CONTRASTS[contrast if reduced else "treatment"], list(labels)
    template = coder.get_factor_format(levels, reduced_rank=reduced)
    fields = coder.get_coding_column_names(levels, reduced_rank=reduced)
    names = [template.format(name=name, field=field) for field in fields]
    if not reduced or contrast == "treatment":
        return Contrast(names, None)
    if contrast == "poly":  # formulaic's own loses orthogonality from 23 levels
        scores = np.linspace(-1, 1, len(levels), dtype=np.float64)
        matrix = lanczos(scores, np.ones(len(levels)), len(levels) - 1, 0.0)[1][:, 1:]
    else:
        matrix = coder.get_coding_matrix(levels, reduced_rank=True).to_numpy()
    return Contrast(names, sparse.csr_array(matrix))

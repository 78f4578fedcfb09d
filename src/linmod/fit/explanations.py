"""Finding which absorbed terms explain an aliased column, so that the summary can name them."""

from dataclasses import replace

import numpy as np

from linmod.linalg.factorisation import Factorisation
from linmod.sample.absorbed import Absorbed

_ALIAS_NOISE = 200
"""The effects of a column that is aliased without their help are within this many times its rounding of zero."""
_ONE_TERM_EXPLAINS = 1e-9
"""The share of a sum of squares that may be left, as rounding, by a term that wholly explains it."""


def with_explanations(absorbed: Absorbed, qr: Factorisation) -> Absorbed:
    """Say of each aliased column which absorbed terms explain what the kept columns leave of it."""
    crossings = absorbed.crossings
    if not len(qr.aliased) or crossings is None:
        return absorbed
    spread = absorbed.spread
    lengths = np.where(spread.lengths > 0, spread.lengths, 1)[qr.aliased, None]
    effects = [(own[qr.aliased] - qr.alias_weights.T @ own[qr.kept]) / lengths for own in absorbed.effects]
    # Any term explains a constant, so that is taken out first.
    effects = [own - (own @ weights / weights.sum())[:, None] for own, weights in zip(effects, crossings.level_weights)]
    # One term explains a column alone if its levels' means have the whole sum of squares of the fitted effects.
    sums = crossings.times(effects)
    total = np.sum([np.einsum("ij,ij->i", own, summed) for own, summed in zip(effects, sums)], axis=0)
    between = [np.square(summed) @ (1 / weights) for summed, weights in zip(sums, crossings.level_weights)]
    noise = np.square(_ALIAS_NOISE * qr.alias_rounding / lengths[:, 0])
    coarsest_first = sorted(range(len(sums)), key=crossings.sizes.__getitem__)
    explanations: list[tuple[int, ...]] = []
    for column in range(len(qr.aliased)):
        allowed = _ONE_TERM_EXPLAINS * total[column] + noise[column]
        alone = [term for term in coarsest_first if total[column] - between[term][column] <= allowed]
        if total[column] <= noise[column]:
            explanations.append(())
        elif alone:
            explanations.append((alone[0],))
        else:
            explanations.append(tuple(range(len(sums))))
    return replace(absorbed, explained_by=tuple(explanations))

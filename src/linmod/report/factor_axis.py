"""An axis along which each combination of a model's factors has a place of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.display.canvas import some_of, wrapped
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.inference.effects.profiles import profile
from linmod.report.scene import short_texts
from linmod.sample.batch import Batch

_WIDTH = 0.8
"""How much of the space between two levels of the first factor the other factors spread over."""


class FactorAxis(NamedTuple):
    """The first factor's levels are at 0, 1, 2 and so on. Each later factor divides the places of those before it."""

    label: str
    levels: list[str]
    place: Callable[[Batch], Floats]
    """Each row's place. It holds no rows, so a pass may send it to any worker."""


def factor_axis(fit: Fit) -> FactorAxis | None:
    """The axis of the model's factors, and then of its numbers that take two values; None if it has neither."""
    design = fit.design
    in_factors = design.env.columns_in(*design.factor_nodes)
    numbers = [name for name in design.predictors if name not in in_factors]
    profiles = profile(fit, numbers) if numbers else {}
    pairs = {name: found.grid for name, found in profiles.items() if found.is_binary and len(found.grid) == 2}
    names = [node.text for node in design.factor_nodes] + list(pairs)
    levels = [list(factor.labels) for factor in design.factors] + [short_texts(grid) for grid in pairs.values()]
    if not names:
        return None
    sizes = [len(own) for own in levels]
    highs = {name: floats(grid)[1] for name, grid in pairs.items()}

    def place(batch: Batch) -> Floats:
        observed = batch.observed
        codes: list[Ints] = list(design.rows(observed).codes)
        for name, high in highs.items():
            codes.append((floats(observed.used(observed.block.column(name))) == high).astype(np.intp))
        places, width = codes[0].astype(float), _WIDTH
        for own, size in zip(codes[1:], sizes[1:]):
            width /= size
            places += width * (own - (size - 1) / 2)
        return places

    label = names[0] if len(names) == 1 else f"{names[0]}, and within it {some_of(names[1:])}"
    return FactorAxis(wrapped([label], 50), levels[0], place)

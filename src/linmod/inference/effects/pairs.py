"""Pairs of means, as two rows of positions, and the differences within them."""

from collections.abc import Sequence

import numpy as np

from linmod.arrays import Ints
from linmod.errors import LinmodError
from linmod.inference.effects.settings import MAX_GRID
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear
from linmod.inference.tidy import Estimates, join_estimates
from linmod.linalg.rows import block_height


def all_pairs(groups: Sequence[Ints]) -> list[Ints]:
    """For each group of means, its pairs in the order 1 and 2, 1 and 3, 2 and 3."""
    if sum(len(group) * (len(group) - 1) // 2 for group in groups) > MAX_GRID:
        raise LinmodError(f"That is over {MAX_GRID:,} pairs. Choose the levels to compare with at=.")
    return [group[np.array(np.triu_indices(len(group), 1))] for group in groups]


def differences(inference: Inference, means: Linear, pairs: Ints) -> Estimates:
    """Each pair's first mean less its second. There can be millions, so their directions are made a block at a time."""
    blocks = np.array_split(pairs, 1 + pairs.shape[1] // block_height(inference.fit.qr.rank), axis=1)
    return join_estimates([inference.assess(means.difference(first, second)) for first, second in blocks])

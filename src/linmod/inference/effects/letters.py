"""The compact letter display: means share a letter unless Tukey's test tells them apart."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Bools, Ints
from linmod.errors import LinmodError
from linmod.inference.effects.pairs import all_pairs, differences
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear
from linmod.inference.reference import TUKEY

_ALPHABET = string.ascii_lowercase + string.ascii_uppercase


class LetterDisplay(NamedTuple):
    """Each mean's letters, and the notes that say how to read them."""

    letters: list[str]
    notes: list[str]


def letter_display(inference: Inference, means: Linear, groups: Sequence[Ints], level: float) -> LetterDisplay:
    """Each group has letters of its own, from "a" for its lowest mean. A mean without a standard error has none."""
    estimate, stderr, _ = inference.assess(means)
    letters = [""] * len(estimate)
    has_untested_pair = False
    for group, pairs in zip(groups, all_pairs(groups)):
        differs = np.zeros((len(group), len(group)), bool)
        if pairs.size:
            difference, difference_stderr, df = differences(inference, means, pairs)
            with np.errstate(all="ignore"):
                p_values = TUKEY.p_values(difference / difference_stderr, df)
            differs[np.triu_indices(len(group), 1)] = p_values < 1 - level
            has_untested_pair |= bool((np.isnan(difference_stderr) & ~np.isnan(stderr[pairs]).any(axis=0)).any())
        ascending = np.argsort(estimate[group], kind="stable")
        ascending = ascending[~np.isnan(stderr[group[ascending]])]
        for letter, members in zip(_ALPHABET, sets_not_told_apart((differs | differs.T)[np.ix_(ascending, ascending)])):
            for member in members:
                letters[group[ascending[member]]] += letter
    within = "Within a group, means" if len(groups) > 1 else "Means"
    notes = [
        f"{within} that share a letter are not told apart by Tukey's test at {1 - level:.6g}, "
        "which does not show that they are equal."
    ]
    if has_untested_pair:
        notes.append("Some pairs share a letter only because their difference has no standard error; see pairwise().")
    return LetterDisplay(letters, notes)


def sets_not_told_apart(differs: Bools) -> list[list[int]]:
    """The largest sets within which no two means differ, in the order of their first members."""
    sets: list[frozenset[int]] = []
    for mean, row in enumerate(differs):
        alike = frozenset(np.flatnonzero(~row[:mean]).tolist())
        # The new mean joins as much of each set as it does not differ from. A set that it joins whole is replaced.
        joined = {members & alike for members in sets} or {alike}
        largest = [members | {mean} for members in joined if not any(members < other for other in joined)]
        sets = [members for members in sets if not members <= alike] + largest
        if len(sets) > len(_ALPHABET):
            raise LinmodError(
                f"These means need more than {len(_ALPHABET)} letters. Use pairwise(), or choose fewer with at=."
            )
    return sorted(sorted(members) for members in sets)

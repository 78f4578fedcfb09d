"""Which variables a plot of the fit shows when the user names none: the treatments, and not the blocks."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from linmod.design.design import Design
from linmod.inference.effects.profiles import Profile
from linmod.inference.effects.settings import setting_texts

_MOST_CHOSEN_LINES = 8
"""A factor gets a line for each level unasked only if each can have a colour of its own."""
_NEARLY_EQUAL = 0.65
"""The rarest level of a designed factor has at least this share of the commonest one's rows: it may lose 1 in 3."""
_BLOCK_WORD = re.compile(
    r"(block|bloc|blok|bloque|bloco|blk|rep|replicate|replication|row|col|column|batch|subject|subj|litter)s?(pos|no|id)?"
)
_LIKELY_BLOCKS = ("b", "loc", "location", "site", "farm", "field")
"""These may as well name a treatment, so they count only where the layout says that some factor is a block."""
_TREATMENT_WORD = re.compile(r"(treatment|treat|trt|variety|cultivar|genotype|entry|hybrid|dose|diet|drug|arm)s?")
_BLOCK_LABEL = re.compile(rf"[IVX]+|(?i:{_BLOCK_WORD.pattern}|[br])[ _.-]?([0-9]+|[IVX]+)")
"""Blocks are by custom numbered I, II, III, or with their word or its initial: "Rep 1", "B2"."""
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def is_discrete(found: Profile) -> bool:
    return found.moments is None or found.is_binary


def _is_named_as(kind: re.Pattern[str], name: str) -> bool:
    """Only the last word counts, but for a number's: `field_row` and `row_id` are blocks, and `row_spacing` is not."""
    words = [word.lower() for word in _WORDS.findall(name) if word.lower() not in ("id", "no", "number")]
    return bool(words) and kind.fullmatch(words[-1]) is not None


@dataclass(frozen=True)
class DefaultView:
    """A model's raw variables, with what its terms and their replication say about the part that each plays."""

    design: Design
    profiles: Mapping[str, Profile]
    nobs: int

    def across(self, free: list[str]) -> str:
        """The variable for the horizontal axis."""
        candidates = [name for name in free if name not in self._blocks] or free
        continuous = [name for name in candidates if not is_discrete(self.profiles[name])]
        crossed = [name for name in candidates if self._is_crossed(name)]
        # In `arm*visit + age` the crossed factors are the subject, and the number is only adjusted for.
        are_covariates = candidates[0] in crossed and not any(map(self._partners, continuous))
        if continuous and not are_covariates:
            return continuous[0]
        if crossed:
            return max(crossed, key=self._size)
        if self._is_equally_replicated:
            return candidates[-1]
        return max(candidates, key=lambda name: (bool(self._partners(name)), self._size(name)))

    def group(self, across: str, free: list[str], only_interacting: bool) -> list[str]:
        """A small factor that interacts with the variable across; or a number that does; or any other but a block."""
        discrete = [name for name in free if is_discrete(self.profiles[name])]
        small = [name for name in discrete if self._size(name) <= _MOST_CHOSEN_LINES]
        continuous = [name for name in free if name not in discrete]
        partners = self._partners(across)
        interacting = [name for name in small + continuous if name in partners]
        if interacting or only_interacting:
            return sorted(interacting, key=lambda name: name in self._blocks)[:1]
        return [name for name in small if name not in self._blocks][:1]

    @cached_property
    def _blocks(self) -> set[str]:
        """The variables that look like blocks, by their names or by their place in the design.

        With one row for each treatment in each block, the layout is the same whichever factor is called the
        treatment. Blocks are then told by custom: they are crossed with nothing, and are written first.
        """
        blocks = {name for name in self.profiles if _is_named_as(_BLOCK_WORD, name)}
        factors = [name for name, found in self.profiles.items() if is_discrete(found)]
        if self._is_equally_replicated and self.nobs <= math.prod(map(self._size, factors)):
            others = [name for name in factors if name not in blocks]
            named = [name for name in others if _is_named_as(_TREATMENT_WORD, name)]
            likely_treatments = named or [name for name in others if not self._is_likely_block(name)] or others
            treatments = [name for name in others if self._is_crossed(name)] or likely_treatments[-1:]
            blocks |= set(others) - set(treatments)
        return blocks

    def _is_likely_block(self, name: str) -> bool:
        labels = setting_texts(self.profiles[name].grid)
        return name.lower() in _LIKELY_BLOCKS or all(_BLOCK_LABEL.fullmatch(label) for label in labels)

    @cached_property
    def _is_equally_replicated(self) -> bool:
        tallies = [found.tally.weight for found in self.profiles.values() if found.tally is not None]
        return all(weights.min() >= _NEARLY_EQUAL * weights.max() for weights in tallies)

    @cached_property
    def _terms(self) -> list[set[str]]:
        """The raw variables of each term."""
        formula = self.design.formula
        return [set(self.design.env.columns_in(*(formula.variables[i] for i in term))) for term in formula.terms]

    def _partners(self, name: str) -> set[str]:
        """The raw variables that share a term with this one."""
        return {other for term in self._terms if name in term for other in term} - {name}

    def _is_crossed(self, name: str) -> bool:
        """Whether it interacts with another, each having a main effect. `a/b` nests, and does not cross."""
        return {name} in self._terms and any({other} in self._terms for other in self._partners(name))

    def _size(self, name: str) -> int:
        return len(self.profiles[name].grid)

"""Leaving out the rows that are alone in an absorbed level.

Such a row is fitted exactly by its own effect and says nothing about the slopes. Counting it would only make the
numbers of rows and of clusters, and with them the tests, look better than they are.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from linmod.arrays import Ints
from linmod.data.source import Block, Source
from linmod.errors import DataError
from linmod.linalg.absorbing.singletons import remaining_counts, sum_other_codes
from linmod.linalg.absorbing.sums import LevelSums, merge_each
from linmod.sample.absorbed_levels import LevelFinder
from linmod.sample.recipe import Recipe
from linmod.sample.survey import Survey, WholeSample, survey_observed, survey_source
from linmod.threads import in_parallel


def without_singletons(recipe: Recipe, source: Source, survey: Survey) -> tuple[Recipe, Survey]:
    """The recipe that leaves them out, and the survey of the rows that remain."""
    for term, own in zip(recipe.formula.absorbed, survey.absorbed):
        own.check_spellings(term)
    if all(levels.counts.min() > 1 for levels in survey.absorbed):
        return recipe, survey
    counts = _remaining_counts(recipe, source, survey)
    if not counts[0].any():
        raise DataError(
            f"Every row is alone in a level of {recipe.formula.absorbed_text}, or is once the other such rows are "
            "left out, so the effects fit it exactly. Absorb terms whose levels have several rows each."
        )
    emptied = tuple(LevelFinder(levels.keys[left == 0]) for levels, left in zip(survey.absorbed, counts))
    recipe = recipe._replace(side_columns=recipe.side_columns._replace(emptied_levels=emptied))
    if survey.whole is None:
        remaining = survey_source(recipe, source)
    else:
        remaining = _survey_remaining(recipe, survey, survey.whole, counts)
    levels = tuple(own._replace(counts=left).only(left > 0) for own, left in zip(survey.absorbed, counts))
    dropped = survey.dropped._replace(singletons=survey.nobs - remaining.nobs)
    return recipe, remaining._replace(absorbed=levels, dropped=dropped)


def _remaining_counts(recipe: Recipe, source: Source, survey: Survey) -> list[Ints]:
    counts = [levels.counts for levels in survey.absorbed]
    if len(counts) == 1:
        return [np.where(counts[0] > 1, counts[0], 0)]
    if survey.whole is None:
        finders = [LevelFinder(levels.keys) for levels in survey.absorbed]
        sums = source.reduce(partial(_sum_codes, recipe, finders), merge_each, recipe.plan)
    else:
        repeats = recipe.row_filter.repeats(survey.whole.observed)
        sums = sum_other_codes(survey.whole.effect_codes, list(map(len, counts)), repeats)
    return remaining_counts(counts, [own.in_full() for own in sums])


def _sum_codes(recipe: Recipe, finders: Sequence[LevelFinder], block: Block) -> list[LevelSums]:
    observed = recipe.observe(block)
    codes = recipe.side_columns.effect_codes(observed, finders)
    return sum_other_codes(codes, [len(finder.keys) for finder in finders], recipe.row_filter.repeats(observed))


def _survey_remaining(recipe: Recipe, survey: Survey, whole: WholeSample, counts: list[Ints]) -> Survey:
    """With the rows at hand, their levels only need numbering again, and not finding."""
    is_kept = np.ones(whole.observed.size, bool)
    for own, left in zip(whole.effect_codes, counts):
        if not left.all():
            is_kept &= (left > 0).take(own)
    kept = is_kept.nonzero()[0]

    def renumbered(term: int) -> Ints:
        own, has_rows = whole.effect_codes[term].take(kept), counts[term] > 0
        return own if has_rows.all() else (has_rows.cumsum() - 1).take(own)

    codes = in_parallel(renumbered, range(len(counts)), len(kept))
    observed = whole.observed.take(kept)
    return survey_observed(recipe, observed, survey.findings)._replace(whole=WholeSample(observed, codes))

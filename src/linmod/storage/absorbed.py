"""The section of a saved model that holds its absorbed effects."""

from typing import Any

import numpy as np

from linmod.arrays import Floats
from linmod.design.design import Design
from linmod.inference.effects.fixed_effects import normalised
from linmod.linalg.absorbing.crossings import Crossings, Pairs, factor_pairs
from linmod.linalg.absorbing.rank import Rank
from linmod.sample.absorbed import MOST_SAVED_PAIRS, Absorbed, Spread
from linmod.sample.absorbed_levels import Levels
from linmod.storage import fields

_DOES_NOT_FIT = "its absorbed effects do not fit its formula"


def saved_absorbed(absorbed: Absorbed) -> dict[str, object]:
    """Levels are written in sorted order, and each pair once, so the file does not show the order of the rows."""
    orders = [levels.order() for levels in absorbed.levels]
    crossings = None if absorbed.crossings is None else _in_order(absorbed.crossings, orders)
    if crossings is not None and crossings.pair_count > MOST_SAVED_PAIRS:
        crossings = None
    effects = absorbed.effects if absorbed.crossings is None else normalised(absorbed, absorbed.effects)
    terms = [
        {
            "labels": [own[order].tolist() for own in levels.labels],
            "counts": levels.counts[order],
            "effects": own[:, order],
        }
        for levels, own, order in zip(absorbed.levels, effects, orders)
    ]
    return {
        "terms": terms,
        "rank": absorbed.rank.value,
        "rank_is_exact": absorbed.rank.is_exact,
        "spread": absorbed.spread._asdict(),
        "explained_by": absorbed.explained_by,
        "open": [own[:, order] for own, order in zip(absorbed.open_combinations, orders)],
        "level_weights": None if crossings is None else crossings.level_weights,
        "pairs": None if crossings is None else [pairs._asdict() for pairs in crossings.pairs.values()],
    }


def _in_order(crossings: Crossings, orders: list[np.ndarray]) -> Crossings:
    places, sizes = [order.argsort() for order in orders], crossings.sizes
    pairs = {}
    for (i, j), (first, second, weights) in crossings.pairs.items():
        cells, positions = np.unique(places[i][first] * sizes[j] + places[j][second], return_inverse=True)
        pairs[i, j] = Pairs(cells // sizes[j], cells % sizes[j], np.bincount(positions, weights).astype(float))
    return Crossings(tuple(own[order] for own, order in zip(crossings.level_weights, orders)), pairs)


def restore_absorbed(saved: dict[str, Any], design: Design, aliased_count: int) -> Absorbed:
    terms = fields.list_of(saved["terms"], dict)
    if [len(term["labels"]) for term in terms] != [len(term.variables) for term in design.formula.absorbed]:
        raise ValueError(_DOES_NOT_FIT)
    levels = tuple(map(_levels, terms))
    sizes = [len(own.keys) for own in levels]
    width = design.roles.design_width + 1
    spread = Spread(
        _positive([saved["spread"]["total_weight"]], 1).item(),
        fields.array(saved["spread"]["means"], width),
        np.abs(fields.array(saved["spread"]["centred_lengths"], width)),
    )
    with np.errstate(over="ignore"):
        if not np.isfinite(spread.lengths).all():
            raise ValueError("a column's length overflows")
    rank = Rank(fields.one(saved["rank"], int), fields.one(saved["rank_is_exact"], bool))
    explained_by = tuple(tuple(fields.list_of(own, int)) for own in saved["explained_by"])
    is_rank_possible = max(sizes) <= rank.value <= sum(sizes)
    explains_aliased = len(explained_by) == aliased_count and set().union(*explained_by) <= set(range(len(sizes)))
    if not is_rank_possible or not explains_aliased or len(saved["open"]) not in (0, len(sizes)):
        raise ValueError(_DOES_NOT_FIT)
    return Absorbed(
        levels,
        tuple(fields.array(term["effects"], width, size) for term, size in zip(terms, sizes)),
        spread,
        rank,
        None if saved["pairs"] is None else _crossings(saved, sizes),
        explained_by,
        tuple(fields.array(own, len(saved["open"][0]), size) for own, size in zip(saved["open"], sizes)),
    )


def _levels(saved: dict[str, Any]) -> Levels:
    counts = np.array(fields.list_of(saved["counts"], int), np.int64)
    labels = [np.array([fields.level(one) for one in fields.one(own, list)], object) for own in saved["labels"]]
    if not len(counts) or any(own.shape != counts.shape for own in labels):
        raise ValueError(_DOES_NOT_FIT)
    levels = Levels.named(labels, counts)
    if len(np.unique(levels.keys)) < len(counts):
        raise ValueError("an absorbed level is listed twice")
    return levels


def _crossings(saved: dict[str, Any], sizes: list[int]) -> Crossings:
    if len(saved["level_weights"]) != len(sizes) or len(saved["pairs"]) != len(factor_pairs(len(sizes))):
        raise ValueError(_DOES_NOT_FIT)
    level_weights = tuple(map(_positive, saved["level_weights"], sizes))
    pairs = {}
    for factors, own in zip(factor_pairs(len(sizes)), saved["pairs"]):
        first, second = (np.array(fields.list_of(own[side], int), np.intp) for side in ("first", "second"))
        pairs[factors] = Pairs(first, second, _positive(own["weights"], len(first)))
        for factor, codes in zip(factors, (first, second)):
            if codes.max(initial=0) >= sizes[factor]:
                raise ValueError(_DOES_NOT_FIT)
            totals = np.bincount(codes, pairs[factors].weights, sizes[factor])
            if not np.allclose(totals, level_weights[factor], atol=0):
                raise ValueError("its pairs of levels do not add up to its levels")
    return Crossings(level_weights, pairs)


def _positive(values: object, size: int) -> Floats:
    numbers = fields.array(values, size)
    if not (numbers > 0).all():
        raise ValueError("a weight is not positive")
    return numbers

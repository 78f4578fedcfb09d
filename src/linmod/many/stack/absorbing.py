"""Stacks of responses with absorbed effects. One separate fit finds all that the design and the rows decide."""

from functools import partial
from typing import NamedTuple

import numpy as np

from linmod.arrays import Ints
from linmod.inference.covariances.clusters import nested_terms
from linmod.inference.covariances.nested_effects import uncounted_effects
from linmod.inference.inference import Inference
from linmod.linalg.absorbing.sums import LevelSums, merge_each, sum_by_level
from linmod.linalg.stacked.triangles import lengths
from linmod.many.request import Request
from linmod.many.responses import ResponseReader
from linmod.many.stack.building import Absorbing, Stacked, build_stacks
from linmod.many.stack.panels import StackReader
from linmod.many.stack.patterns import bundles_of
from linmod.sample.absorbed import Spread
from linmod.sample.batch import Batch

KINDS = ("classical", "HC0", "HC1", "CR1")
"""The covariances that need no leverage."""
_TOLERANCE = 1e-11
"""The error allowed in the residuals of an iterative solve, as for a small separate fit."""


class _Sums(NamedTuple):
    by_term: list[LevelSums]
    spread: Spread

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(merge_each(self.by_term, other.by_term), self.spread.merge(other.spread))


def stack_absorbed(request: Request, responses: ResponseReader, chosen: Ints, example: Inference) -> Stacked | None:
    """The chosen responses, of one of which `example` is the fit. None if stacks do not cover its case."""
    fit, choice = example.fit, request.choice
    absorbed = fit.sample.absorbed
    assert absorbed is not None
    if (
        not fit.is_testable
        or not fit.qr.rank
        or not fit.qr.is_sequential
        or example.covariance.leverage_one is not None
    ):
        return None
    sample = fit.sample.reading(name for name in request.plan.columns if name in fit.sample.source.names)
    reader = StackReader(sample.layout, responses, None, chosen)
    sums = sample.reduce(partial(_sum, reader, [len(own.keys) for own in absorbed.levels]), _Sums.merge)
    solved = absorbed.equations().solve([own.in_full() for own in sums.by_term], sums.spread.lengths, _TOLERANCE)
    is_kept = np.isin(np.arange(fit.qr.roles.first_response), [*fit.qr.kept, fit.qr.roles.constant])
    uncounted = uncounted_effects(fit, nested_terms(fit)) if choice.kind == "CR1" else 0
    return build_stacks(
        sample,
        reader._replace(effects=solved.by_factor),
        bundles_of(np.zeros(len(chosen), np.intp), sample.layout.width, 1),
        request.response_count,
        choice,
        Absorbing(sums.spread, is_kept, uncounted),
    )


def _sum(reader: StackReader, sizes: list[int], batch: Batch) -> _Sums:
    values, weights = reader.values(batch), batch.rows.weights
    by_term = [sum_by_level(codes, size, values, weights) for codes, size in zip(batch.effect_codes, sizes)]
    total_weight = float(len(batch.rows) if weights is None else weights.sum())
    means = by_term[-1].totals.sum(axis=1) / total_weight
    return _Sums(by_term, Spread(total_weight, means, lengths(batch.rows.weigh((values - means[:, None]).T).T)))

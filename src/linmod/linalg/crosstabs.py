"""The triangle of a design with several large factors, whose cells are too many to condense.

Split the columns into D, the factors' indicators, and N, the rest. DᵀWD is made of cross-tabulations, which take one
count for each pair of factors and have no cancellation. Its Cholesky factor is the triangle of D. The effects B
of N on D then follow, and what they leave of N goes through the usual QR:

    [ D  N ]  has the cross products of  [ R_D   R_D·B        ]
                                         [ 0     R of N − D·B ]

D has an indicator for every level here, so that no rare baseline can make it ill conditioned.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from linmod.arrays import Floats, Ints
from linmod.linalg.layout import NO_COLUMN, IndicatorBlock, Layout, identity_layout
from linmod.linalg.matrices import multiply, totals_by_code
from linmod.linalg.rows import Rows, block_height, cell_index
from linmod.linalg.triangle import factor_rows, householder, norms
from linmod.threads import in_parallel

_NO_PIVOT = 1e-13
"""Times the number of levels, what rounding can leave of a redundant indicator's unit square."""
_SMALLEST_PIVOT = 1e-3
"""With less than this share of an indicator's square new, the levels are too weakly connected for Cholesky."""
_LIGHTEST_ROW = 10
"""A single row can be all that connects two levels, so its share of the weight must be this far above rounding."""
_WHOLE_WITHIN = 1e-9
"""A weight in a combination of indicators that is this close to a whole number is that number."""
_WELL_EXPLAINED = 1e-2
"""If the effects leave less than this share of a column, their own error could show in it, and is taken out too."""


@dataclass(frozen=True, eq=False)
class Split:
    """A layout's indicator matrix as D and N."""

    layout: Layout
    indicators: tuple[IndicatorBlock, ...]
    """The blocks whose input is the constant."""
    others: Layout
    """Makes N."""
    other_columns: Ints
    """Where N's columns are in the indicator matrix."""

    @property
    def sizes(self) -> list[int]:
        return [len(block.targets) for block in self.indicators]


@lru_cache(maxsize=64)
def split_layout(layout: Layout) -> Split:
    indicators = tuple(block for block in layout.indicator_blocks if block.input_column == 0)
    slopes = [block for block in layout.indicator_blocks if block.input_column != 0]
    plain = [(input_column, column) for input_column, column in layout.plain if input_column != 0]
    in_slopes = [block.targets[block.targets != NO_COLUMN] for block in slopes]
    columns = np.sort(np.concatenate([[column for _, column in plain], *in_slopes]).astype(np.intp))
    places = np.full(layout.indicator_width + 1, NO_COLUMN)
    places[columns] = np.arange(len(columns))
    others = Layout(
        len(columns),
        tuple((input_column, int(places[column])) for input_column, column in plain),
        tuple(block._replace(targets=places[block.targets]) for block in slopes),
        layout.sizes,
    )
    return Split(layout, indicators, others, columns)


class _Cholesky(NamedTuple):
    """Of DᵀWD, over a largest set of independent indicators."""

    independent: Ints
    upper: Floats
    rows: Floats
    """R_D, with a column for every indicator."""


def factor_by_crosstabs(split: Split, rows: Rows, input_shift: Floats | None) -> Floats | None:
    """The R factor of √w·S over rows of data; None if Cholesky would lose digits."""
    layout, sizes = split.layout, split.sizes
    weights, rounding = rows.weights, _NO_PIVOT * sum(sizes)
    if weights is not None and not weights.min() > _LIGHTEST_ROW * rounding * weights.sum() / min(sizes):
        return None
    codes = in_parallel(lambda block: cell_index(rows.codes, layout.sizes, block.factors), split.indicators, len(rows))
    cholesky = _cholesky(_crosstabs(codes, sizes, weights), rounding)
    if cholesky is None:
        return None
    columns = split.others.scatter(rows, input_shift).T
    effects = _take_out_effects(cholesky, codes, sizes, columns, weights)
    left = factor_rows(identity_layout(len(columns)), Rows(columns, (), weights), None)
    explained = multiply(cholesky.upper, effects)
    if (np.abs(left.diagonal()) < _WELL_EXPLAINED * norms(explained)).any():
        explained += multiply(cholesky.upper, _take_out_effects(cholesky, codes, sizes, columns, weights))
        left = factor_rows(identity_layout(len(columns)), Rows(columns, (), weights), None)

    # The spare last column receives the baselines.
    rank = len(explained)
    whole = np.zeros((rank + len(left), layout.indicator_width + 1), order="F")
    whole[:rank, np.concatenate([block.targets for block in split.indicators])] = cholesky.rows
    constant = next(column for input_column, column in layout.plain if input_column == 0)
    whole[:rank, constant] = cholesky.rows[:, : sizes[0]].sum(axis=1)
    whole[:, split.other_columns] = np.vstack([explained, left])
    return householder(whole[:, :-1])


def _crosstabs(codes: list[Ints], sizes: list[int], weights: Floats | None) -> Floats:
    """The upper triangle of DᵀWD."""

    def tabulate(pair: tuple[int, ...]) -> np.ndarray:
        first, second = pair
        cells = codes[first] * sizes[second]
        cells += codes[second]
        return np.bincount(cells, weights, sizes[first] * sizes[second]).reshape(sizes[first], -1)

    spans = [slice(stop - size, stop) for stop, size in zip(itertools.accumulate(sizes), sizes)]
    gram = np.zeros((sum(sizes), sum(sizes)), order="F")
    totals = np.zeros(len(gram))
    pairs = list(itertools.combinations(range(len(sizes)), 2))
    for (first, second), table in zip(pairs, in_parallel(tabulate, pairs, len(codes[0]) * len(pairs))):
        gram[spans[first], spans[second]] = table
        totals[spans[first]], totals[spans[second]] = table.sum(axis=1), table.sum(axis=0)
    np.fill_diagonal(gram, totals)
    return gram


def _cholesky(gram: Floats, rounding: float) -> _Cholesky | None:
    lengths = np.sqrt(gram.diagonal())
    units = np.where(lengths > 0, lengths, 1)
    factor, pivots, rank, _ = lapack.dpstrf(gram / units / units[:, None], tol=rounding)
    order = pivots - 1
    if not rank or not factor[rank - 1, rank - 1] ** 2 > _SMALLEST_PIVOT:
        return None
    scaled = np.triu(factor[:rank]) * lengths[order]
    upper = scaled[:, :rank]
    # A redundant indicator is nearly always a sum and difference of others. Making that exact keeps it aliased later.
    combinations = solve_triangular(upper, scaled[:, rank:], check_finite=False)
    whole = np.rint(combinations)
    scaled[:, rank:] = multiply(upper, np.where(np.abs(combinations - whole) < _WHOLE_WITHIN, whole, combinations))
    return _Cholesky(order[:rank], upper, scaled[:, order.argsort()])


def _take_out_effects(
    cholesky: _Cholesky, codes: list[Ints], sizes: list[int], columns: Floats, weights: Floats | None
) -> Floats:
    """Replace each row of `columns` by its residuals on D, and return the effects of the independent indicators."""
    height = len(codes[0])
    sums = in_parallel(
        lambda term: totals_by_code(codes[term], sizes[term], columns, weights), range(len(codes)), height
    )
    found = cho_solve((cholesky.upper, False), np.hstack(sums).T[cholesky.independent], check_finite=False)
    effects = np.zeros((len(columns), sum(sizes)))
    effects[:, cholesky.independent] = found.T
    by_term = np.split(effects, np.cumsum(sizes)[:-1], axis=1)
    step = block_height(len(columns))

    def subtract(start: int) -> None:
        part = slice(start, start + step)
        for own_effects, own_codes in zip(by_term, codes):
            for column, of_levels in zip(columns, own_effects):
                column[part] -= of_levels.take(own_codes[part])

    in_parallel(subtract, range(0, height, step), height)
    return found

"""The planner's route costs, measured on this machine and printed beside the constants in linalg/planner.py.

usage: python benchmarks/calibrate.py
Run it on an idle machine. The planner only compares costs, so a constant needs changing only if its ratio is far from
the others' ratios. After a change, check whole fits with benchmarks/fit.py.
"""

from functools import partial

import numpy as np
from harness import best_time, print_header, print_row
from scipy.optimize import nnls

from linmod.linalg import planner
from linmod.linalg.cells import Grouping
from linmod.linalg.layout import IndicatorBlock, Layout, identity_layout
from linmod.linalg.reduction import Reduction, reduce_rows
from linmod.linalg.regrouping import regroup
from linmod.linalg.rows import Rows, cell_index
from linmod.linalg.triangle import PANEL, factor_rows

BUDGET = 0.2
"""Seconds for each timing."""
WIDTHS = np.array([8, 16, 32, 64, 128, 256])
BASE_WIDTHS = np.array([2, 3, 5, 8, 12, 16])


def nanoseconds(function, *arguments):
    return best_time(partial(function, *arguments), BUDGET)[0] * 1e9


def make_rows(count, width, levels=1):
    """The constant, `width` − 1 numeric columns, and a factor whose levels are equally common."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(width, count))
    columns[0] = 1
    return Rows(columns, [rng.permutation(count) % levels])


def polynomial_costs(widths, times, powers):
    """The costs, none negative, for which Σ cost·width^power has the least relative error in the times."""
    terms = np.column_stack([widths**power for power in powers])
    times = np.abs(times)
    return nnls(terms / times[:, None], np.ones(len(times)))[0]


def qr_time(count, width):
    return nanoseconds(factor_rows, identity_layout(width), make_rows(count, width), None)


def householder_costs():
    """A single panel always goes through Householder."""
    per_row = [qr_time(PANEL, width) / PANEL for width in WIDTHS]
    per_column, per_pair = polynomial_costs(WIDTHS, per_row, powers=[1, 2])
    return {"_HOUSEHOLDER_PER_COLUMN": per_column, "_HOUSEHOLDER_PER_PAIR": per_pair}


def cholesky_costs():
    """Both heights go through Cholesky, so their difference leaves out the cost of the preconditioner."""
    short, tall = 2 * PANEL, 16 * PANEL
    per_row = [(qr_time(tall, width) - qr_time(short, width)) / (tall - short) for width in WIDTHS]
    per_column, per_pair = polynomial_costs(WIDTHS, per_row, powers=[1, 2])
    return {"_CHOLESKY_PER_COLUMN": per_column, "_CHOLESKY_PER_PAIR": per_pair}


def setup_cost():
    """On a handful of rows, all that a grouped route adds to the direct one is its setup."""
    layout = Layout(4, ((0, 0), (1, 1), (2, 3)), (IndicatorBlock(0, (0,), np.array([-1, 2])),), (2,), (1, 2))
    rows = make_rows(20, 3, levels=2)

    def grouped():
        reduction = Reduction(*regroup(layout, (0,)))
        return reduction.finish(reduction.condense(rows))

    return {"_GROUPING_SETUP": nanoseconds(grouped) - nanoseconds(reduce_rows, layout, rows)}


def sort_cost():
    levels = 100
    rows = make_rows(planner._ROWS_PER_BLOCK, 1, levels)

    def sort():
        return cell_index(rows.codes, [levels], [0], np.uint8).argsort(kind="stable")

    return {"_SORT_PER_ROW": nanoseconds(sort) / len(rows)}


def cell_costs():
    """Condense the same rows in few cells and in many. A cell's triangle has a row for each base column."""
    count, few, many = 2**16, 256, 4096

    def condensing_time(width, cells):
        grouping = Grouping(identity_layout(width), factors=(0,), sizes=(cells,), cell_specific=1)
        return nanoseconds(grouping.condense, make_rows(count, width, cells))

    per_cell = [(condensing_time(width, many) - condensing_time(width, few)) / (many - few) for width in BASE_WIDTHS]
    setup, per_column, per_entry = polynomial_costs(BASE_WIDTHS, per_cell, powers=[0, 1, 2])
    return {"_CELL_SETUP": setup, "_CELL_PER_COLUMN": per_column, "_POOLING_PER_ENTRY": per_entry}


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def main():
    print_header([], "Cost", "In the planner, ns", "Measured, ns", "Ratio")
    for measure in (householder_costs, cholesky_costs, setup_cost, sort_cost, cell_costs):
        for name, measured in measure().items():
            constant = getattr(planner, name)
            print_row(name, figure(constant), figure(measured), f"{measured / constant:.2f}")


if __name__ == "__main__":
    main()

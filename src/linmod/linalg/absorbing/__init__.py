"""Least squares on the indicators D of factors that may have millions of levels, without forming D.

    sums.py         totals by level, which blocks of rows can merge
    crossings.py    DᵀWD: each level's weight, and the factors' cross-tabulations
    singletons.py   the rows that are alone in a level
    graphs.py       which levels the rows connect
    equations.py    solving DᵀWD·α = DᵀW·x; start here
    dense.py        the part of that for factors with few levels
    reduced.py      the equations that are left for factors with many
    iterative.py    solving those, by conjugate gradients
    multigrid.py    their preconditioner where the levels are weakly connected
    banded.py       the one where even that is slow
    rank.py         the rank of D, and which sums of effects can be estimated
    variances.py    d·(DᵀWD)⁻·dᵀ, for leverages and intervals

A factor is known here only by its position, and its levels by their codes. Every level has at least one row.
"""

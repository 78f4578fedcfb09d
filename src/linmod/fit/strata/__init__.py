"""The error strata of `y ~ terms + Error(block/plot)`, as R's aov has them.

Each term inside `Error()` groups the rows into units. A stratum is the variation between one term's units that earlier
terms leave, and the last is what is left within all of them. In a balanced design the strata are orthogonal, and each
has an error variance of its own.

    units.py      checks the balance, and counts each stratum's dimensions
    splitting.py  one pass that splits the design and the response among the strata
    estimates.py  each stratum's regression, and the coefficients and covariance that follow
"""

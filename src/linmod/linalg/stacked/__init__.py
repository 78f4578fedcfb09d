"""Many small least squares problems at once, as arrays whose first axis runs over the problems.

A problem has a **row set**, such as one group's rows, and any number of responses on it. NumPy's `qr` and `matmul`
loop over that first axis in C. `segments.py` pads the row sets to common heights, `triangles.py` reduces them, and
`solving.py` finds each one's aliased columns and coefficients.
"""

"""The covariance of the coefficients.

`choice.py` lists the kinds, each family of them has a file, and `sandwich.py` applies a robust one to an estimate.
"""

"""The covariance of the coefficients. `choice.py` lists the kinds, and each family of them has a file."""

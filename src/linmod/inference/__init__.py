"""Covariances, tests, anova, prediction and effects.

Nearly all of it is one of three things: a linear function of the coefficients (`Inference.linear`), a subspace of the
triangle (`Inference.wald`), or one more pass over the rows (`Sample.reduce`).
"""

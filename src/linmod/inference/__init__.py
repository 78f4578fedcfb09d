"""Standard errors, tests and intervals for a fitted model.

Start with `inference.py`. An `Inference` is a fit with its covariance, and nearly everything here asks it for one of
two things: the standard errors of linear functions of the coefficients (`Inference.assess`), or the F test of a
subspace of the model (`Inference.wald`).

    covariances/      the classical, heteroskedasticity-robust, Newey-West and clustered covariances
    tests/            restrictions on the coefficients, anova tables and nested models
    effects/          predictions, marginal means and their differences, and slopes
    linear.py         linear functions of the coefficients
    tidy.py           estimates and their standard errors as the columns of a table
    reference.py      p-values and critical values for a family of t statistics, adjusted or not
    adjustment.py     the adjustments that need only the p-values
    distributions.py  null distributions; Dunnett's is in largest_t.py
    blanks.py         why an estimate or its standard error is blank
    result.py         the result of one test
    rowwise.py        fitted values, residuals and dropped rows
"""

"""Fitting, and what a fit offers to the stages after it."""

from linmod.fit.fitting import extend_fit, fit_formula
from linmod.fit.result import Fit, linear_predictor, residuals
from linmod.fit.sample import Batch, Sample, labelled

__all__ = ["Batch", "Fit", "Sample", "extend_fit", "fit_formula", "labelled", "linear_predictor", "residuals"]

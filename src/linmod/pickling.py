"""How much of its data a model takes along when it is pickled."""

from linmod.estimation.options import Estimate
from linmod.inference.inference import Inference


def with_used_columns(estimate: Estimate) -> Estimate:
    """The same model, holding only those of the data's columns that the fit read."""
    sample = estimate.inference.fit.sample
    fit = estimate.inference.fit.with_source(sample.source.only(sample.plan.columns))
    options = estimate.options._replace(env=fit.design.env.as_given())
    return Estimate(Inference(fit, estimate.inference.covariance), options)


def without_rows(estimate: Estimate) -> Estimate:
    """The same model, holding none of the data. It can still predict for new rows."""
    inference = estimate.inference
    return Estimate(Inference(inference.fit.without_rows(), inference.covariance), estimate.options)

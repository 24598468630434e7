"""The prior as a posterior, for the prior predictive."""

import numpy as np

from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.design.summary import Summary
from credo.distributions.posterior import Posterior
from credo.errors import CredoError
from credo.inference import factors, linear
from credo.limits import require_memory
from credo.priors.prior import Kind, Prior
from credo.priors.scales import Conjugate
from credo.priors.specification import Specification


def prior_as_posterior(spec: Specification, prior: Prior) -> Posterior:
    """The posterior after no rows."""
    noise = prior.scales[0].prior if prior.noise_sd is None else None
    if Kind.FLAT in prior.kinds or (isinstance(noise, Conjugate) and not noise.rate):
        raise CredoError(
            "The prior predictive needs proper priors, and a flat one has no distribution. Give "
            "the slopes, the intercept and any noise one each: for example prior=Normal(0, 1), "
            "intercept_prior=Normal(0, 10), noise_prior=HalfNormal(1)."
        )
    if Kind.RELEVANCE in prior.kinds:
        raise CredoError("ARD's heavy-tailed prior has no prior predictive here. Use Shrinkage().")
    if spec.family == "gaussian":
        width = len(prior.layout.shift) + 1
        nothing = Summary(np.zeros(width), np.zeros((1, 1 + width)))
        return linear.from_summary(nothing, prior, 0, 0.0, 0.0)
    require_memory(prior.size**2, "The prior's covariance", "Use fewer columns.")
    zeros, flat = np.zeros(prior.size), Precision(np.zeros((prior.size, prior.size)))
    return factors.posterior_of(Quadratic(zeros, 0.0, zeros, flat), prior, prior.layout)

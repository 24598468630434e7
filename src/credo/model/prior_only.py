"""The prior as a posterior, for the prior predictive."""

import numpy as np

from credo.algebra.precision import Dense
from credo.algebra.quadratic import Quadratic
from credo.design.sufficient import SufficientStatistics
from credo.distributions.posterior import Posterior
from credo.errors import CredoError
from credo.inference.methods.exact import from_statistics
from credo.inference.scales.driver import of_fixed_factor
from credo.limits import require_memory
from credo.model.specification import Specification
from credo.priors.scales import Conjugate
from credo.terms.prior import Prior


def prior_as_posterior(spec: Specification, prior: Prior) -> Posterior:
    """The posterior after no rows."""
    noise = prior.scales[0].prior if prior.noise_sd is None else None
    if prior.flat.any() or (isinstance(noise, Conjugate) and not noise.rate):
        raise CredoError(
            "The prior predictive needs proper priors, and a flat one has no distribution. Give "
            "the slopes, the intercept and any noise one each: for example prior=Normal(0, 1), "
            "intercept_prior=Normal(0, 10), noise_prior=HalfNormal(1)."
        )
    if prior.heavy_tailed:
        raise CredoError(
            "A heavy-tailed prior (ARD, StudentT or Cauchy) has no prior predictive here. Use "
            "Normal or Shrinkage()."
        )
    if spec.family.is_exact:
        width = len(prior.layout.shift) + 1
        nothing = SufficientStatistics(np.zeros(width), np.zeros((1, 1 + width)))
        return from_statistics(nothing, prior, 0, 0.0, 0.0, spec.reporting)
    require_memory(prior.size**2, "The prior's covariance", "Use fewer columns.")
    zeros, flat = np.zeros(prior.size), Dense(np.zeros((prior.size, prior.size)))
    return of_fixed_factor(Quadratic(zeros, 0.0, zeros, flat), prior, prior.layout)

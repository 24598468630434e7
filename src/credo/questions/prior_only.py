"""The prior as a posterior, for the prior predictive."""

from dataclasses import replace

import numpy as np

from credo.engine.hyperparameters.integrate import of_fixed_factor
from credo.engine.least_squares import from_statistics
from credo.errors import CredoError, PriorWarning, warn
from credo.fitted import Model
from credo.limits import require_memory
from credo.linalg.precision import Dense
from credo.linalg.quadratic import Quadratic
from credo.model.assignment import assign
from credo.model.mixtures import mixtures
from credo.model.resolve import noise_depends_on_data, resolve, slopes_depend_on_data
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.priors.hyperpriors import Conjugate
from credo.rows.moments import measure
from credo.rows.sources import Rows
from credo.rows.sufficient import SufficientStatistics
from credo.terms.base import NOISE
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled


def with_proper_intercept(model: Model) -> Prior:
    """The model's prior. A stand-in takes the place of an intercept that is flat by default."""
    spec, moments, prior = model.spec, model.moments, model.posteriors[0].prior
    if not (spec.intercept and prior.flat[0]) or prior.flat[1:].any():
        return prior
    outcome = len(spec.feature_names)
    level, unit = (
        spec.family.intercept_prior(moments, outcome)[0],
        spec.family.unit(moments, outcome),
    )
    warn(
        PriorWarning,
        f"The intercept's prior is flat, and has no distribution. Normal({level:.4g}, {unit:.3g}) "
        "at the column means stands in for it. To choose, fit with prior={'Intercept': ...}.",
    )
    terms = (Scaled(prior.terms[0].at, np.full(1, unit), None), *prior.terms[1:])
    return replace(prior, mean=np.append(level, prior.mean[1:]), terms=terms)


def prior_as_posterior(spec: Specification, prior: Prior, rows: Rows | None = None) -> Posterior:
    """The posterior after no rows. Group terms need `rows`, for their shape alone."""
    if spec.family.unit_name and not spec.family.support.most_classes:
        raise CredoError(
            "A model with repeated(), or a Cox model with strata or late entry, has no prior "
            "predictive. To see what the priors imply, fit the formula without that part."
        )
    if mixtures(spec):
        raise CredoError("The prior predictive takes no Mixture. Look at each component in turn.")
    noise = prior.hyperparameters[0].prior if prior.noise_sd is None else None
    if prior.flat.any() or (isinstance(noise, Conjugate) and not noise.rate):
        raise CredoError(
            "The prior predictive needs proper priors, and a flat one has no distribution. Give "
            "the slopes, the intercept and any noise one each: for example prior=Normal(0, 1), "
            "intercept_prior=Normal(0, 10), noise_prior=HalfNormal(1). For credo.fit these are "
            "the keys '*', 'Intercept' and 'sigma' of prior."
        )
    if prior.heavy_tailed:
        raise CredoError(
            "A heavy-tailed prior (ARD, StudentT or Cauchy) has no prior predictive here. Use "
            "Normal or Shrinkage()."
        )
    zeros = np.zeros(prior.size)
    if rows is not None and rows.groups:
        shape = (prior.layout.dimensions,) * 2 * (prior.layout.dimensions > 1)
        none = prior.layout.design(rows).gram(np.zeros((len(rows), *shape)))
        return of_fixed_factor(Quadratic(zeros, 0.0, zeros, none), prior, prior.layout)
    if spec.family.noise_sd is None:  # it is integrated out exactly
        width = len(prior.layout.shift) + 1
        nothing = SufficientStatistics(np.zeros(width), np.zeros((1, 1 + width)))
        return from_statistics(nothing, prior, 0, 0.0, 0.0).posterior
    require_memory(prior.size**2, "The prior's covariance", "Use fewer columns.")
    flat = Dense(np.zeros((prior.size, prior.size)))
    return of_fixed_factor(Quadratic(zeros, 0.0, zeros, flat), prior, prior.layout)


def without_rows(spec: Specification, with_noise: bool) -> Model | None:
    """A model whose posterior is its prior, unless that is scaled to the rows.

    With no column means yet, the intercept's default prior applies at zero.
    """
    assignment = assign(spec)
    priors = [prior for *_, prior in assignment.slopes]
    if slopes_depend_on_data(spec):
        return None
    relative = any(
        getattr(p, "relative_to_noise", 0) for p in (*priors, *assignment.named.values())
    )
    if (
        spec.family.noise_sd is None
        and NOISE not in assignment.named
        and not (with_noise or relative)
    ):
        spec = replace(spec, noise_sd=1.0)  # it has no part in the answer
    if spec.family.priors_need_outcomes or noise_depends_on_data(spec):
        return None
    moments = measure(Rows(np.zeros((1, len(spec.columns))), np.zeros(1)))
    return Model(spec, moments, None, (prior_as_posterior(spec, resolve(spec, moments)),))

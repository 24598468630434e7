"""From a specification and what is kept of the rows to the posteriors, for the linear model."""

from dataclasses import replace

import numpy as np

from credo.arrays import floats
from credo.design.moments import Moments
from credo.design.rows import Source
from credo.design.shift import choose_shift
from credo.design.sufficient import SufficientStatistics
from credo.distributions.posterior import Posterior
from credo.inference.methods import exact
from credo.inference.plan import plan
from credo.model import explain
from credo.model.resolve import resolve
from credo.model.specification import Specification


def _rounding(spec: Specification, moments: Moments, outcome: int) -> float:
    at = len(spec.feature_names) + outcome
    rounding = exact.rounding_of(moments.mean[at], moments.spread[at]) / moments.typical_noise
    return rounding * len(spec.family.parameters)


def _finish_linear(
    spec: Specification, posterior: Posterior, moments: Moments, by_row: bool
) -> Posterior:
    if not posterior.reason:
        posterior = replace(posterior, reason=plan(spec.family, posterior.prior).reason)
    if not spec.noise_differs_by_row:
        return posterior
    typical = moments.weight * np.log(posterior.noise[0]) if by_row else 0.0
    return replace(
        posterior, log_evidence=posterior.log_evidence + typical - moments.total_log_noise
    )


def solve_linear(
    spec: Specification, moments: Moments, summary: SufficientStatistics
) -> tuple[Posterior, ...]:
    by_row = "noise_sd" in spec.per_row
    weight, noise_sd = moments.weight if spec.noise_differs_by_row else summary.weight, None
    if by_row:  # one typical sd stands for all, and each row is weighted by its ratio to that
        noise_sd = float(np.sqrt(moments.weight / summary.weight))
        summary = summary.discounted(noise_sd**2)
    posteriors = []
    for outcome in range(max(len(spec.outcomes), 1)):
        prior = resolve(spec, moments, outcome, noise_sd)
        rounding = _rounding(spec, moments, outcome)
        posterior = exact.from_statistics(summary, prior, outcome, weight, rounding, spec.reporting)
        posteriors.append(_finish_linear(spec, posterior, moments, by_row))
    return tuple(posteriors)


def solve_linear_rows(spec: Specification, moments: Moments, source: Source) -> Posterior:
    by_row, noise_sd = "noise_sd" in spec.per_row, None
    if by_row:
        total = source.reduce(lambda rows: float(floats(rows.precisions).sum()))
        noise_sd = float(np.sqrt(moments.weight / total))
    prior, rounding = resolve(spec, moments, 0, noise_sd), _rounding(spec, moments, 0)
    layout = prior.layout_near(spec.layout(source.peek(choose_shift)))
    posterior = exact.from_rows(source, prior, layout, moments.weight, rounding, spec.reporting)
    explain.warn_of_redundancy(spec, moments, prior, None)
    return _finish_linear(spec, posterior, moments, by_row)

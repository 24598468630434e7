"""From a specification and what is kept of the rows to the posteriors, for the linear model."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array
from credo.design.moments import Moments
from credo.design.rows import Rows, Source
from credo.design.shift import choose_shift
from credo.design.sufficient import SufficientStatistics
from credo.distributions.posterior import Posterior
from credo.inference.methods import exact
from credo.inference.plan import plan
from credo.inference.stream import Retired
from credo.model import explain
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.model.structure import with_best_structure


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


def from_statistics(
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
        posterior = exact.from_statistics(
            summary, prior, outcome, weight, rounding, spec.reporting, spec.method
        )
        posteriors.append(_finish_linear(spec, posterior, moments, by_row))
    return tuple(posteriors)


def from_rows(
    spec: Specification, moments: Moments, source: Source, retired: Retired | None = None
) -> tuple[Posterior, Retired]:
    """With groups. The second part is all the rows as one factor, which loses nothing."""
    by_row, totals = "noise_sd" in spec.per_row, source.reduce(_totals)
    weight, precision = totals + ([retired.weight, retired.curvature] if retired else 0.0)
    noise_sd = float(np.sqrt(weight / precision)) if by_row else None
    prior, rounding = resolve(spec, moments, 0, noise_sd), _rounding(spec, moments, 0)
    prior = prior if retired else with_best_structure(prior, source)
    layout = prior.layout_near(
        retired.layout if retired else spec.layout(source.peek(choose_shift))
    )
    earlier = retired.layout.move_factor(retired.factor, layout.shift) if retired else None
    posterior, squares = exact.from_rows(
        source,
        earlier,
        prior,
        layout,
        weight,
        rounding,
        spec.reporting,
        spec.method,
        noise_sd or 1.0,
    )
    explain.warn_of_redundancy(spec, moments, prior, None)
    whole = Retired(layout, squares, float(weight), float(precision), np.zeros((0, 3)))
    return _finish_linear(spec, posterior, moments, by_row), whole


def _totals(rows: Rows) -> Array:
    return np.array(
        [rows.weight, rows.weight if rows.precisions is None else rows.precisions.sum()]
    )

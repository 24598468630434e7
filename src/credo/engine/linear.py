"""The routes of `infer` for the linear model."""

from dataclasses import replace

import numpy as np

from credo.arrays import EPSILON, Array, floats
from credo.engine import findings, least_squares, plan, repeated_measures
from credo.engine.approximation import Approximation, Data
from credo.engine.factors.errors import Errors, errors_of_moments
from credo.engine.structure import with_best_structure
from credo.engine.summaries.stream import SummarisedRows
from credo.errors import CredoWarning
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.rows.moments import Moments
from credo.rows.shift import choose_shift
from credo.rows.sources import Rows
from credo.rows.sufficient import SufficientStatistics, sufficient_statistics
from credo.terms.prior import Prior


def _rounding(spec: Specification, moments: Moments, outcome: int) -> float:
    """Return how finely float64 resolves an outcome, if an unknown noise could shrink to that."""
    at = len(spec.feature_names) + outcome
    rounding = EPSILON * float(np.hypot(moments.mean[at], moments.spread[at]))
    return rounding / moments.typical_noise * len(spec.family.parameters)


def _approximation(
    spec: Specification,
    moments: Moments,
    solved: least_squares.Solved,
    summary: SufficientStatistics | SummarisedRows | None,
    found: list[CredoWarning],
) -> Approximation:
    """Under a heavy-tailed prior the Gaussians are EP's, and may need refining."""
    posterior, target = solved
    evidence = posterior.log_evidence
    if spec.noise_differs_by_row:
        typical = np.log(posterior.noise[0]) if "noise_sd" in spec.per_row else 0.0
        evidence += moments.weight * typical - moments.total_log_noise
    chosen = plan.for_linear_model(posterior.prior)._asdict()
    posterior = replace(posterior, log_evidence=evidence, **chosen).noting_all(found)
    if target is None:
        return Approximation(posterior, summary)
    errors = Errors(max(errors_of_moments(posterior, None, spec.reporting)))
    return Approximation(posterior, summary, errors, lambda: target(posterior))


def from_statistics(spec: Specification, data: Data, prior: Prior) -> list[Approximation]:
    """Return one for each outcome column."""
    moments, statistics = data.moments, data.statistics or sufficient_statistics(data.source)
    weight = moments.weight if spec.noise_differs_by_row else statistics.weight
    scaled, noise_sd, found = (
        statistics,
        None,
        findings.of_statistics(spec, moments, prior, statistics),
    )
    if "noise_sd" in spec.per_row:  # a typical sd stands for all, and weights make up the rest
        noise_sd = float(np.sqrt(moments.weight / statistics.weight))
        scaled = statistics.discounted(noise_sd**2)

    def of_outcome(at: int) -> Approximation:
        own = resolve(spec, moments, at, noise_sd) if at or noise_sd else prior
        solved = least_squares.from_statistics(
            scaled, own, at, weight, _rounding(spec, moments, at)
        )
        return _approximation(spec, moments, solved, statistics, found)

    return list(map(of_outcome, range(max(len(spec.outcomes), 1))))


def _totals(rows: Rows) -> Array:
    return floats([rows.weight, rows.weight if rows.precisions is None else rows.precisions.sum()])


def _with_visits(spec: Specification, data: Data, prior: Prior) -> Approximation:
    rows, moments = data.source, data.moments
    assert isinstance(rows, Rows)
    layout, unit = spec.layout(choose_shift(rows)), float(moments.spread[-1])
    solved = least_squares.Solved(repeated_measures.solve(rows, prior, layout, unit))
    gram = layout.design(rows).gram(rows.repeats).head
    found = findings.of_redundancy(spec, moments, prior, gram)
    return _approximation(spec, moments, solved, None, found)


def with_levels(spec: Specification, data: Data, prior: Prior) -> list[Approximation]:
    """Its summary is all the rows as one factor, which loses nothing."""
    moments, source, earlier = data.moments, data.source, data.earlier
    if prior.residuals:
        return [_with_visits(spec, data, prior)]
    totals = source.reduce(_totals) + ([earlier.weight, earlier.curvature] if earlier else 0.0)
    (weight, precision), noise_sd = totals.tolist(), 1.0
    if "noise_sd" in spec.per_row:
        prior = resolve(spec, moments, 0, noise_sd := (weight / precision) ** 0.5)
    prior = prior if earlier else with_best_structure(prior, source)
    layout = prior.layout_near(
        earlier.layout if earlier else spec.layout(source.peek(choose_shift))
    )
    older = earlier.layout.move_factor(earlier.factor, layout.shift) if earlier else None
    rounding = _rounding(spec, moments, 0)
    solved, squares = least_squares.from_rows(
        source, older, prior, layout, weight, rounding, noise_sd
    )
    whole = SummarisedRows(layout, squares, weight, precision, np.zeros((0, 3)))
    found = findings.of_redundancy(spec, moments, prior, None)
    return [_approximation(spec, moments, solved, whole, found)]

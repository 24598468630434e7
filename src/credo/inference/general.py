"""The fit of a family that has only a density with two derivatives.

It is Laplace's method at each value of the scales, moved to the mean, with an estimate of how far
its interval ends are off. `refinement` goes on from there if need be.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from credo.algebra.quadratic import Normalised, Quadratic
from credo.arrays import Array, floats
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.errors import ModelFitWarning, warn
from credo.inference.approximate import Result, separating_columns
from credo.inference.end_error import ACCEPTED, Errors, end_move, of_scales, watched, wide_node
from credo.inference.expansion import frozen
from credo.inference.likelihood import Likelihood
from credo.inference.methods.climbing import climb, other_modes
from credo.inference.methods.correction import drift_excess, measure_skew
from credo.inference.methods.differences import Bending, bending, row_variances
from credo.inference.methods.refitted import Laplace
from credo.inference.methods.tabulated import started_from_sample, tabulated
from credo.inference.modes import mixed
from credo.inference.problem import Problem
from credo.inference.scales.driver import Found, integrate
from credo.inference.separation import require_mode

_TOLERANCE, _SEEN_MODE, _FROZEN_ERROR = 1e-6, 0.01, 0.03
_WIDENING = 0.6  # an end's error, for each unit of relative change in the curvature


def _within_reason(found: Bending, posterior: Normalised) -> Array:
    """A move of over an sd is beyond what the expansion can tell."""
    gradient = np.nan_to_num(found.gradient, posinf=0, neginf=0)
    moves = posterior.factorisation.solve(gradient) ** 2 / posterior.factorisation.variances
    return floats(gradient / max(np.sqrt(moves.max()), 1.0))


@dataclass(eq=False)
class _Climbed(Laplace):
    corrected: bool = True

    def factor(self, likelihood: Likelihood, density: Quadratic, near: Found, rough: bool) -> Found:
        return Found(climb(likelihood, density, near.factor.point, self.tolerance))

    def correction(self, likelihood: Likelihood, factor: Quadratic, posterior: Normalised) -> Array:
        if not self.corrected:
            return super().correction(likelihood, factor, posterior)
        found = bending(likelihood, factor.point, posterior.mean, posterior.factorisation)
        return _within_reason(found, posterior)

    def expectation(
        self, scales: Array, found: Found, posterior: Normalised, used: float
    ) -> Callable[[Array], Array | float]:
        """To second order about the mode."""
        layout, family = self.likelihood.layout, self.likelihood.family

        def expected(points: Array) -> Array:
            distinct, which = np.unique(
                points[:, : len(family.parameters)], axis=0, return_inverse=True
            )

            def sums(rows: Rows) -> Array:
                a = layout.predictor(rows, posterior.mean)
                variances, totals = row_variances(layout, rows, posterior.factorisation), []
                for each in map(family.at, distinct):
                    value, _, curvature = each.derivatives(a, rows.outcomes)
                    spread = (curvature.reshape(variances.shape) * variances).sum(axis=(1, 2))
                    totals.append(
                        rows.repeats @ (value + each.constant(rows.outcomes) - spread / 2)
                    )
                return np.array(totals)

            total = self.likelihood.source.reduce(sums)
            return floats(total + self.likelihood.of_retired(posterior, distinct))[which.ravel()]

        return expected if family.parameters else lambda _: 0.0


def _measured(
    problem: Problem, posterior: Posterior, factor: Quadratic, scales: Array
) -> tuple[Bending, Normalised, Errors]:
    """At these scales, with the estimated error of an interval's end."""
    one, directions = (
        (factor + problem.density(scales)).normalised,
        watched(posterior, problem.reported),
    )
    if problem.prior.is_dense:  # a prediction far out, where all slopes push one way
        extreme = factor.precision.times(posterior.layout.slopes_of(one.mean))
        directions = np.column_stack([extreme, directions])
    moves = one.factorisation.solve(directions)
    moves /= np.sqrt((directions * moves).sum(axis=0) + np.finfo(float).tiny)
    found = bending(problem.likelihood.at(scales), factor.point, one.mean, one.factorisation, moves)
    with np.errstate(invalid="ignore"):
        ends = end_move(found.third, found.fourth) + _WIDENING * np.abs(found.widening)
        # Laplace's evidence misses this for each latent coefficient (Shun and McCullagh, 1995).
        missed = np.abs(found.fourth / 8 + 5 * found.third**2 / 24) / 2
    return found, one, Errors.of(posterior, ends, of_scales(posterior, missed))


def _by_sample(
    problem: Problem, factor: Quadratic, scales: Array
) -> tuple[Bending, Normalised, Errors] | None:
    """As `_measured`, without a pass, if the family has its third derivative and that is slight."""
    likelihood = problem.likelihood.at(scales)
    if not (likelihood.family.knows_skew and likelihood.samples):
        return None
    one = (factor + problem.density(scales)).normalised
    root = one.factorisation.head.root
    skew = measure_skew(likelihood, factor, one.mean, root @ root.T, problem.reported)
    found = Bending(skew.gradient + skew.drift_gradient, skew.drift_gradient, *np.zeros((4, 1)))
    return (found, one, Errors(skew.end_error)) if skew.end_error < ACCEPTED / 2 else None


def _with_one_factor(
    problem: Problem, factor: Quadratic, corrected: bool
) -> tuple[Posterior, Quadratic, Errors] | None:
    """For many rows. None if the factor turns out to depend on the prior's scales."""
    prior, scales = problem.prior, problem.prior.start
    for _ in range(3):
        posterior = frozen(problem, factor)
        scales = np.append(scales[: prior.parameters], posterior.weights @ posterior.nodes.points)
        found, one, error = _by_sample(problem, factor, scales) or _measured(
            problem, posterior, factor, scales
        )
        drift = one.factorisation.solve(found.drift) ** 2 / one.factorisation.variances
        if drift.max() < _FROZEN_ERROR**2:
            break
        likelihood = problem.likelihood.at(scales)
        factor = climb(likelihood, problem.density(scales), factor.point, 1e-3)
    else:
        return None
    if len(posterior.weights) > 1 and max(error) > ACCEPTED / 2:
        return None
    tilt = _within_reason(found, one) if corrected else found.drift
    if not prior.parameters:
        excess = drift_excess(found.drift, one.mean - factor.point)
        factor = factor.tilted(tilt).plus(problem.likelihood.constant - excess)
        return frozen(problem, factor), factor, error
    table = tabulated(problem, factor, scales, tilt - found.drift, found.drift)
    return table and (*table, error)


def _outer_nodes(posterior: Posterior) -> Iterator[int]:
    """The heaviest toward each end of the family's parameters that are far from known."""
    weights = posterior.weights
    for logs in posterior.parameters.T:
        sd = np.sqrt(weights @ (gaps := logs - weights @ logs) ** 2)
        for side in (1, -1) if sd > 0.2 else ():
            yield int((weights * (side * gaps > 0.8 * sd)).argmax())


def _with_each_factor(
    problem: Problem, factor: Quadratic, corrected: bool
) -> tuple[Posterior, Quadratic, Errors]:
    likelihood, prior = problem.likelihood, problem.prior
    tolerance = 1e-4 if likelihood.large else _TOLERANCE if prior.scales else problem.tolerance
    data = _Climbed(Found(factor), likelihood, tolerance, corrected=corrected)
    posterior = integrate(data, prior, likelihood.layout, prior.start)
    if prior.heavy_tailed:  # its sites are not part of the factor
        return posterior, data.best[1], Errors(np.inf)

    def measured(node: int) -> tuple[Bending, Normalised, Errors]:
        scales = posterior.nodes.points[node]
        own = climb(likelihood.at(scales), problem.density(scales), data.best[1].point, tolerance)
        return _measured(problem, posterior, own, scales)

    found = [measured(node) for node in {wide_node(posterior), *_outer_nodes(posterior)}]
    # An error in the evidence that changes with the family's parameters tilts their posterior.
    tilt = np.nan_to_num(np.ptp([each.missed for each, *_ in found]), nan=np.inf, posinf=np.inf)
    worst = np.max([(tilt, 0.0), *(errors for *_, errors in found)], axis=0)
    return posterior, data.best[1], Errors(*worst.tolist())


def _solved(problem: Problem, start: Array, corrected: bool) -> tuple[Posterior, Quadratic, Errors]:
    prior, scales = problem.prior, problem.prior.start
    likelihood, density = problem.likelihood.at(scales), problem.density(scales)
    if prior.flat.any() and likelihood.family.concave:
        start = require_mode(likelihood, prior, scales, start, problem.spread)
    frozen_serves = (
        likelihood.large and prior.is_dense and not (prior.heavy_tailed or likelihood.retired)
    )
    factor = climb(
        likelihood, density, start, min(problem.tolerance, 3.0) if frozen_serves else 1e-3
    )
    found = _with_one_factor(problem, factor, corrected) if frozen_serves else None
    return found or _with_each_factor(problem, factor, corrected)


def _modes(problem: Problem, posterior: Posterior, point: Array) -> list[tuple[float, Array]]:
    if problem.likelihood.family.concave or problem.likelihood.retired:
        return []
    scales = posterior.nodes.points[posterior.weights.argmax()]
    return other_modes(problem.likelihood.at(scales), problem.density(scales), point)


def _with_modes(problem: Problem, points: list[Array], corrected: bool) -> Posterior:
    scales, parts = problem.prior.start, []
    for point in points:
        factor = climb(problem.likelihood.at(scales), problem.density(scales), point, 1e-3)
        parts.append(_with_each_factor(problem, factor, corrected)[0])
    warn(
        ModelFitWarning,
        f"The posterior has {len(parts)} separate modes. The results cover them all, so a mean may "
        "lie between them. The rows may come from several populations: add the column that tells "
        "them apart.",
    )
    return mixed(parts)


def fit(problem: Problem, asked: str) -> Result:
    start, corrected = problem.origin, asked != "laplace"
    if coupling := problem.likelihood.coupling:
        problem = problem.starting_at(
            np.append(coupling.centre, problem.prior.start[len(coupling.centre) :])
        )
    elif problem.likelihood.large and problem.prior.is_dense and not problem.likelihood.retired:
        problem, start = started_from_sample(problem)
        if np.isfinite(problem.likelihood.family.limits).any():  # a sample may overstep them
            start = problem.origin
    posterior, factor, error = _solved(problem, start, corrected)
    if (modes := _modes(problem, posterior, factor.point)) and modes[0][0] > 0.5:
        posterior, factor, error = _solved(problem, modes[0][1], corrected)
        modes = _modes(problem, posterior, factor.point)
    if others := [point for log_odds, point in modes if log_odds > np.log(_SEEN_MODE)]:
        near = problem.starting_at(posterior.nodes.points[posterior.weights.argmax()])
        posterior, error = _with_modes(near, [factor.point, *others], corrected), Errors(np.inf)
    scales = posterior.nodes.points[posterior.weights.argmax()]
    suspected = error.common > 2 * ACCEPTED and problem.likelihood.family.can_separate
    separating = separating_columns(problem, scales, factor.point[: problem.prior.size], suspected)
    why = (
        "the posterior is nearly Gaussian" if max(error) <= ACCEPTED else "the posterior is skewed"
    )
    method = "corrected_laplace" if corrected else asked
    posterior = replace(
        posterior, method=method, reason=why if asked in ("auto", "refined") else "as asked"
    )
    return Result(posterior, factor, separating, error)

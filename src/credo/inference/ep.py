"""Expectation propagation: one Gaussian site a row, all updated at once.

A site is exp(shift * a - precision * a² / 2) in the linear predictor. A row of weight k is k
equal sites; a row lighter than 1 is one site on that power of its likelihood.
"""

from typing import Any

import numpy as np

from credo.arrays import Array, floats
from credo.design.quadratic import Gaussian, Quadratic
from credo.design.rows import Rows
from credo.errors import warn
from credo.families.discrete import Discrete
from credo.inference.likelihood import Likelihood

SWEEPS = 200
_TOLERANCE = 3e-4  # in posterior sds, and in log sds


def own_power(rows: Rows) -> Array | None:
    """How much of its likelihood one site of each row stands for; None for all of it."""
    if rows.weights is None or not (light := (rows.weights < 1) & (rows.weights > 0)).any():
        return None
    return np.where(light, rows.weights, 1.0)


def cavity(mean: Array, variance: Array, slope: Array, precision: Array) -> tuple[Array, Array]:
    """A marginal with its site divided out. `slope` is the site's, at the marginal's mean."""
    # A row that alone fixes a coefficient with a flat prior leaves a flat cavity.
    widened = variance / np.maximum(1 - precision * variance, 1e-8)
    return mean - widened * slope, floats(widened)


def _sweep(
    likelihood: Likelihood, current: Gaussian, origin: Array, states: Any, damping: float
) -> tuple[Quadratic, Any]:
    layout, family = likelihood.layout, likelihood.family
    assert isinstance(family, Discrete)

    def update(rows: Rows, site: Array | None) -> tuple[tuple[Any, ...], Array]:
        design, y = layout.design(rows), rows.outcome
        if site is None:  # Laplace's
            a = layout.predictor(rows, origin)
            _, slope, bend = family.derivatives(a, y, rows.trials)
            site = np.array([bend, slope + bend * a])
        mean, variance = layout.predictor(rows, current.mean), design.variances(current.factor)
        light = own_power(rows)
        power = 1.0 if light is None else light
        present = power if rows.weights is None else power * (rows.weights > 0)
        slope = site[1] - site[0] * mean
        centre, spread = cavity(mean, variance, present * slope, present * site[0])
        log_tilted, wanted_slope, wanted = family.tilted(centre, spread, y, rows.trials, light)
        wanted_slope = wanted_slope - wanted * (mean - centre)
        precision = site[0] + damping * (wanted / power - site[0])
        slope += damping * (wanted_slope / power - slope)
        # Scale each site so that it has the likelihood's integral against the cavity.
        gap, bend, pull = centre - mean, power * precision, power * slope
        log_site = (
            gap * (pull - bend * gap / 2)
            + ((pull - bend * gap) ** 2 * spread / (1 + bend * spread) - np.log1p(bend * spread))
            / 2
        )
        sums = (
            float(rows.weigh((log_tilted - log_site) / power).sum()),
            design.transposed_times(rows.weigh(slope)),
            design.gram(rows.weigh(precision)),
        )
        return sums, np.array([precision, slope + precision * mean])

    sums, states = likelihood.source.sweep(update, states)
    # The sites hold the likelihood's constant, and Laplace's factor does not.
    factor = Quadratic(current.mean, *sums).plus(-likelihood.row_constant)
    return likelihood.with_retired(factor), states


def propagate(
    likelihood: Likelihood, prior: Quadratic, factor: Quadratic, states: Any = None
) -> tuple[Quadratic, Any]:
    """The data's factor and its sites, starting from Laplace's factor or from earlier sites."""
    origin, joint = factor.point, factor + prior
    damping, last = 0.9, np.inf
    for _ in range(SWEEPS):
        before = joint.gaussian
        factor, states = _sweep(likelihood, before, origin, states, damping)
        joint = factor + prior
        step = joint.gaussian.mean - before.mean
        moved = np.sqrt(max(float(step @ joint.gradient), 0.0))
        resized = abs(joint.gaussian.factor.log_det - before.factor.log_det) / 2
        change = max(moved, resized) / (damping * np.sqrt(len(step)))
        if change < _TOLERANCE:
            return factor, states
        damping, last = (max(0.7 * damping, 0.1) if change > 0.95 * last else damping), change
    warn(
        f"EP did not converge in {SWEEPS} sweeps: the posterior still moves by {change:.1g} sd a "
        "sweep. Run check(), or use a firmer prior."
    )
    return factor, states

"""Many small groups: each level's effect is integrated out by adaptive Gauss-Hermite quadrature.

No Gaussian has the right integral for a level of a few binary rows, and thousands of such errors
bias the group sd (Breslow and Lin, 1995). With the effects integrated out, Newton's method finds
the other coefficients, by Louis's (1982) identity for the derivatives. The factor that is returned
gives that integral, and each effect's exact mean, variance and slope on the other coefficients.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from credo.arrays import Array, Matrix, dense, floats, log_sum_exp
from credo.engine.hyperparameters.method import FactorAt
from credo.engine.likelihood.likelihood import Likelihood
from credo.linalg.precision import Bordered
from credo.linalg.quadratic import Quadratic
from credo.linalg.quadrature import hermite
from credo.rows.groups import Grouped
from credo.rows.products import scale_rows
from credo.rows.sources import Rows

_POINTS = 24  # with a group sd of 3.5 on binary rows, twice as many move it by under 0.01 sd
_STEPS, _SETTLED = 60, 3e-3  # the second in posterior sds


class _Levels(NamedTuple):
    """Given the other coefficients: the log integral, its derivatives, and the effects' moments."""

    value: float
    gradient: Array
    curvature: Array
    means: Array
    variances: Array
    slopes: Matrix  # levels x other coefficients: how each mean moves with them


def _integrated(
    likelihood: Likelihood, rows: Rows, point: Array, variances: Array, precision: float
) -> _Levels:
    """The rule lies about each effect's place in `point`. `precision` is their prior's."""
    design, (nodes, weights) = likelihood.layout.design(rows), hermite(_POINTS)
    assert isinstance(design, Grouped)
    X, tail, size = design.head.explicit(), design.tail, len(point) - design.tail.levels
    moves = np.sqrt(variances)[:, None] * nodes
    effects, places = point[size:, None] + moves, (tail.codes, np.arange(len(rows)))
    a = likelihood.layout.predictor(rows, point)[:, None] + tail.values * moves[tail.codes]
    logs, slopes, curvatures = likelihood.family.evaluate(a, rows.outcomes[:, None])
    by_level = sparse.csr_array((rows.repeats, places), (tail.levels, len(rows)))
    logs = by_level @ logs + np.log(weights) + (nodes**2 - precision * effects**2) / 2
    totals = log_sum_exp(logs)
    shares = np.exp(logs - totals[:, None])
    means, own = (shares * effects).sum(axis=1), shares[tail.codes]
    gaps = effects - means[:, None]
    slopes, curvatures = (np.where(own > 0, part, 0.0) for part in (slopes, curvatures))
    slope = (own * slopes).sum(axis=1)
    slopes -= slope[:, None]
    curvature = design.head.gram(rows.weigh((own * curvatures).sum(axis=1))).head
    for at in range(_POINTS):  # less the variance of each level's gradient
        scores = by_level @ scale_rows(X, np.sqrt(own[:, at]) * slopes[:, at])
        curvature = curvature - dense(scores.T @ scores)
    return _Levels(
        float((totals + np.log(variances * precision) / 2).sum()),
        design.head.transposed_times(rows.weigh(slope)),
        curvature,
        means,
        (shares * gaps**2).sum(axis=1),
        by_level @ scale_rows(X, (own * gaps[tail.codes] * slopes).sum(axis=1)),
    )


def marginal_factor(
    likelihood: Likelihood, prior: Quadratic, near: Quadratic, variances: Array | None
) -> FactorAt:
    """The data's factor and the effects' variances, starting from those of a nearby fit."""
    rows, start = likelihood.source, (near + prior).normalised
    assert isinstance(rows, Rows)
    assert isinstance(prior.precision, Bordered)
    point, size = start.mean, len(prior.precision.head)
    precision = float(prior.precision.blocks.flat[0])
    variances = start.factorisation.variances[size:] if variances is None else variances
    trouble = "The quadrature over the group effects did not converge. Use method='ep'."
    for _ in range(_STEPS):
        found = _integrated(likelihood, rows, point, variances, precision)
        gradient = found.gradient + prior.at(point).gradient[:size]
        step = floats(np.linalg.solve(found.curvature + prior.precision.head, gradient))
        # A rule that missed a narrow peak sees no variance, and closes in on it by steps.
        narrowed = np.maximum(found.variances, variances / 16)
        shifts = (found.means - point[size:]) ** 2 / narrowed + np.log(narrowed / variances) ** 2
        if step @ gradient < _SETTLED**2 and shifts.max() < 0.25:
            trouble = ""
            break
        step /= max(np.abs(likelihood.layout.design(rows).head.times(step)).max(), 1.0)  # type: ignore[attr-defined]
        point, variances = (
            np.append(point[:size] + step, found.means + found.slopes @ step),
            narrowed,
        )
    means, weighted = found.means, scale_rows(found.slopes, 1 / narrowed)
    # Each effect's Gaussian, over its prior, integrates to 1 against that prior.
    value = found.value + (precision * means**2 - np.log(precision * narrowed)).sum() / 2
    curvature = Bordered(
        found.curvature + dense(found.slopes.T @ weighted),
        (1 / narrowed - precision)[:, None, None],
        -weighted,
    )
    gradient = np.append(found.gradient, precision * means)
    factor = Quadratic(np.append(point[:size], means), float(value), gradient, curvature)
    return FactorAt(factor, narrowed, trouble)

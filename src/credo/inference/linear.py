"""The linear model. Its factor is exact, and the noise only scales it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo.arrays import EPSILON, LOG_TWO_PI, Array
from credo.design.layout import Layout
from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows, Source
from credo.design.summary import Summary
from credo.distributions.posterior import Posterior
from credo.inference import conditional, factors, rowspace, spectral
from credo.limits import require_memory
from credo.priors.prior import NOISE, Kind, Prior


def _system(summary: Summary, layout: Layout, outcome: int) -> Array:
    """[features, outcome] in the layout's coordinates, as few rows with the data's sums."""
    columns = len(layout.shift)
    wanted = np.append(np.arange(1 - layout.intercept, 1 + columns), 1 + columns + outcome)
    system = summary.root[:, wanted]
    gaps = np.append(summary.shift[:columns] - layout.shift, summary.shift[columns + outcome])
    system[0, int(layout.intercept) :] += summary.root[0, 0] * gaps
    return system


def _by_noise(
    expand: Callable[[Array], Quadratic],
    prior: Prior,
    layout: Layout,
    weight: float,
    rounding: float,
) -> Posterior:
    """`expand` gives minus half the sum of squares, about a point."""
    start = prior.start
    squares = expand(np.zeros(prior.size))
    # Expand again near the posterior, where the squares are residuals and nothing cancels.
    for _ in range(2):
        precision = float(prior.noise_at(start)) ** -2
        squares = expand((squares * precision + prior.at(start, layout.shift)).gaussian.mean)
        squares = squares.plus(-weight * rounding**2 / 2)
        if NOISE in prior.position and weight > 2 * len(prior.mean):
            start[prior.position[NOISE]] = np.log(-2 * squares.value / weight) / 2

    def find(scales: Array, *_: object) -> conditional.DataFactor:
        variance = float(prior.noise_at(scales)) ** 2
        constant = -weight * (LOG_TWO_PI + np.log(variance)) / 2
        return conditional.DataFactor((squares * (1 / variance)).plus(constant))

    posterior = conditional.integrate(find, prior, layout, start)
    return replace(posterior, method="ep") if Kind.RELEVANCE in prior.kinds else posterior


def _from_system(system: Array, prior: Prior, weight: float, rounding: float) -> Posterior:
    def expand(point: Array) -> Quadratic:
        residual = system[:, -1] - system[:, :-1] @ point
        return Quadratic(point, -float(residual @ residual) / 2, residual @ system[:, :-1], gram)

    gram = Precision(system[:, :-1].T @ system[:, :-1])
    return _by_noise(expand, prior, prior.layout, weight, rounding)


def _solve(data: spectral.LeastSquares, prior: Prior) -> Posterior:
    require_memory(
        len(prior.mean) ** 2,
        f"The covariance of {len(prior.mean):,} coefficients",
        "Use fewer columns; with more columns than rows, Shrinkage() has no such limit.",
    )
    if spectral.applies(prior):
        return spectral.solve(data, prior)
    return _from_system(data.system, prior, data.weight, data.rounding)


def rounding_of(mean: float, spread: float) -> float:
    """How finely float64 resolves an outcome."""
    return EPSILON * float(np.hypot(mean, spread))


def from_summary(
    summary: Summary, prior: Prior, outcome: int, weight: float, rounding: float
) -> Posterior:
    data = spectral.LeastSquares(_system(summary, prior.layout, outcome), weight, 0.0, rounding)
    first, folded = int(prior.layout.intercept), rowspace.foldable(prior, len(data.system))
    if folded is not None:
        space = rowspace.RowSpace.of(data.system[:, first:-1], prior, folded)
        parts = [data.system[:, :first], space.columns, data.system[:, -1] - space.offset]
        data.system = np.column_stack(parts)
        return space.lift(_solve(data, space.inner_prior))
    posterior = _solve(data, prior)
    if prior.layout.intercept and spectral.applies(prior):
        # The summary's shift is zero where that is harmless, which keeps sparse rows sparse.
        return factors.moved(posterior, Layout(True, summary.shift[: len(prior.layout.shift)]))
    return posterior


def with_groups(
    source: Source, prior: Prior, layout: Layout, weight: float, rounding: float
) -> Posterior:
    """Group effects make the Gram matrix too large for a summary, but it has a sparse tail."""
    unit = prior.noise_sd or 1.0

    def precisions(rows: Rows) -> Array:
        given = rows.precisions
        return rows.repeats if rows.noise_sd is None or given is None else given * unit**2

    def sums(rows: Rows, point: Array) -> tuple[float, Array]:
        residual = rows.outcome - layout.predictor(rows, point)
        weighted = precisions(rows) * residual
        return -float(weighted @ residual) / 2, layout.design(rows).transposed_times(weighted)

    gram = source.reduce(lambda rows: layout.design(rows).gram(precisions(rows)))

    def expand(point: Array) -> Quadratic:
        return Quadratic(point, *source.reduce(lambda rows: sums(rows, point)), gram)

    return _by_noise(expand, prior, layout, weight, rounding)

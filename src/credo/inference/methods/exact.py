"""The linear model: S⁻¹ = S₀⁻¹ + ΦᵀΦ / σ² and m = S (S₀⁻¹m₀ + Φᵀy / σ²) (Bishop, 2006, 3.3).

The data's factor is exact, and the noise only scales it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from credo.algebra.factorisation import (
    SingularError,
)
from credo.algebra.precision import Dense, Precision
from credo.algebra.quadratic import Normalised, Quadratic
from credo.arrays import EPSILON, LOG_TWO_PI, Array, Matrix
from credo.design.layout import Layout
from credo.design.rows import Rows, Source
from credo.design.sufficient import SufficientStatistics
from credo.distributions.posterior import Posterior
from credo.errors import CredoError, ModelFitWarning, warn
from credo.families.gaussian import Gaussian
from credo.inference import rowspace
from credo.inference.end_error import estimate
from credo.inference.plan import needs_refining, plan
from credo.inference.refinement.finish import finish
from credo.inference.refinement.target import Target
from credo.inference.scales import spectral
from credo.inference.scales.driver import Data, Found, integrate
from credo.limits import require_memory
from credo.terms.base import NOISE
from credo.terms.prior import Prior

_SOUND_PIVOT = 1e-10  # leaves six digits, and room for the scales to vary a hundredfold


def _system(summary: SufficientStatistics, layout: Layout, outcome: int) -> Array:
    """[features, outcome] in the layout's coordinates, as few rows with the data's sums."""
    columns = len(layout.shift)
    wanted = np.append(np.arange(1 - layout.intercept, 1 + columns), 1 + columns + outcome)
    system = summary.root[:, wanted]
    gaps = np.append(summary.shift[:columns] - layout.shift, summary.shift[columns + outcome])
    system[0, int(layout.intercept) :] += summary.root[0, 0] * gaps
    return system


@dataclass(eq=False)
class _Squares(Data):
    """The first factor is minus half the sum of squares."""

    prior: Prior

    def log_likelihood(self, scales: Array) -> tuple[Array, Array]:
        """Its multiple of that factor, and its constant."""
        noise = self.prior.noise_at(scales)
        return noise**-2, -self.weight * (LOG_TWO_PI / 2 + np.log(noise))

    def find(self, scales: Array, density: Quadratic, near: Found, rough: bool) -> Found:
        precision, constant = self.log_likelihood(scales)
        return Found((self.first.factor * precision).plus(constant))

    def expectation(
        self, scales: Array, found: Found, posterior: Normalised, used: float
    ) -> Callable[[Array], Array]:
        squares = (
            self.first.factor.at(posterior.mean).value - used * self.prior.noise_at(scales) ** 2 / 2
        )
        return lambda points: np.dot([squares, 1], self.log_likelihood(points))


def _warn_if_stopped(posterior: Posterior, floor: float) -> None:
    if np.exp(posterior.weights @ np.log(posterior.noise)) < floor:
        warn(
            ModelFitWarning,
            "The fit is perfect, or the outcome is constant: sigma stops where the rounding of y "
            "and of the arithmetic hides it, and so do the intervals that follow from it. Check "
            "that no column or grouping is computed from the outcome, or give noise_sd.",
        )


def _least_pivot(precision: Precision) -> float:
    """The least share of a diagonal entry that survives elimination. Its digits are those lost."""
    try:
        pivots = precision.factorise().head.upper.diagonal() ** 2
    except (SingularError, np.linalg.LinAlgError):
        return 0.0
    return float((pivots / precision.head.diagonal()).min(initial=1))


def _finest_noise(gram: Precision, prior: Precision, noise: float) -> float:
    """The noise sd below which the prior would vanish beside the data, in a sum that needs it."""
    for probe in noise * np.array([1e-4, 1e-2, 1.0]):
        if pivot := _least_pivot(gram * probe**-2 + prior):  # where it is small, it goes as sd²
            return float(probe * np.sqrt(_SOUND_PIVOT / pivot)) if pivot < 1e-4 else 0.0
    return 0.0


def _by_noise(
    expand: Callable[[Array], Quadratic],
    prior: Prior,
    layout: Layout,
    weight: float,
    rounding: float,
    reported: Matrix,
    asked: str,
) -> Posterior:
    """`expand` gives minus half the sum of squares, about a point."""
    start, noise = prior.start, prior.position.get(NOISE)
    squares, density = expand(np.zeros(prior.size)), prior.at(start, layout.shift)

    def nearer(squares: Quadratic, sd: float) -> Quadratic:
        """Expanded near the posterior, where the squares are residuals and nothing cancels."""
        return expand((squares * sd**-2 + density).normalised.mean)

    def attempt(squares: Quadratic, finest: float) -> Quadratic | None:
        """None if levels with fewer rows than effects make so small a noise sd singular."""
        try:
            return nearer(squares, finest)
        except (SingularError, np.linalg.LinAlgError):
            if not 0 < finest < sd:
                raise
            return None

    sd, floor = float(prior.noise_at(start)), 300 * rounding
    for _ in range(2):
        squares = nearer(squares, sd)
        if noise is not None and weight > 2 * layout.width:
            sd = max(np.sqrt(-2 * squares.value / weight), 1e-2 * sd)
    if noise is not None and weight:
        finest = max(
            _finest_noise(squares.precision, density.precision, np.exp(start[noise])), rounding
        )
        # A series with a row at each time can pass through them all, with no fault in the data.
        spare = max(weight - prior.size, 0) if layout.is_sparse else weight
        finest, reach = (finest, 30) if spare else (finest / 10, 3)
        while (closest := attempt(squares, finest)) is None:
            finest *= 10
        if -2 * closest.value < weight * max(finest, 1e-4 * sd) ** 2:
            squares = nearer(closest, finest)
            lacking = max(max(spare, 1) * finest**2 + 2 * squares.value, 0.0)
            squares, floor = squares.plus(-lacking / 2), max(floor, reach * finest * (lacking > 0))
        squares = squares.plus(-weight * rounding**2 / 2)
        start[noise] = np.log(
            np.sqrt(-2 * squares.value / weight) if weight > 2 * prior.size else sd
        )
    elif (
        noise is None
        and _least_pivot(squares.precision * sd**-2 + density.precision) < _SOUND_PIVOT / 100
    ):
        raise CredoError(
            "noise_sd is so small beside the other sds that rounding would spoil their posterior. "
            "Check its units, or fit the groups' means."
        )

    data = _Squares(Found(squares), prior, weight=weight)
    posterior = integrate(data, prior, layout, start)
    _warn_if_stopped(posterior, floor)
    if not prior.heavy_tailed:
        return posterior
    method, reason = plan(Gaussian(), prior)
    posterior = replace(posterior, method=method, reason=reason)
    if not needs_refining(asked, error := max(estimate(posterior, None, reported))):
        return posterior
    powers, constants = data.log_likelihood(posterior.nodes.points)
    target = Target(posterior, Gaussian(), None, [squares], powers, constants, squares)
    return finish(posterior, lambda: target, asked == "refined", error)


def _from_system(
    system: Array, prior: Prior, weight: float, rounding: float, reported: Matrix, asked: str
) -> Posterior:
    def expand(point: Array) -> Quadratic:
        residual = system[:, -1] - system[:, :-1] @ point
        return Quadratic(point, -float(residual @ residual) / 2, residual @ system[:, :-1], gram)

    gram = Dense(system[:, :-1].T @ system[:, :-1])
    return _by_noise(expand, prior, prior.layout, weight, rounding, reported, asked)


def _solve(data: spectral.LeastSquares, prior: Prior, reported: Matrix, asked: str) -> Posterior:
    require_memory(
        len(prior.mean) ** 2,
        f"The covariance of {len(prior.mean):,} coefficients",
        "Use fewer columns; with more columns than rows, Shrinkage() has no such limit.",
    )
    if spectral.applies(prior):
        posterior = spectral.solve(data, prior)
        _warn_if_stopped(posterior, 300 * data.rounding)
        return posterior
    return _from_system(data.system, prior, data.weight, data.rounding, reported, asked)


def rounding_of(mean: float, spread: float) -> float:
    """How finely float64 resolves an outcome."""
    return EPSILON * float(np.hypot(mean, spread))


def from_statistics(
    summary: SufficientStatistics,
    prior: Prior,
    outcome: int,
    weight: float,
    rounding: float,
    reported: Matrix,
    asked: str,
) -> Posterior:
    data = spectral.LeastSquares(_system(summary, prior.layout, outcome), weight, 0.0, rounding)
    first, folded = int(prior.layout.intercept), rowspace.foldable(prior, len(data.system))
    if folded is not None:
        space = rowspace.RowSpace.of(data.system[:, first:-1], prior, folded)
        parts = [data.system[:, :first], space.columns, data.system[:, -1] - space.offset]
        data.system = np.column_stack(parts)
        return space.lift(_solve(data, space.inner_prior, reported, asked))
    posterior = _solve(data, prior, reported, asked)
    if prior.layout.intercept and spectral.applies(prior):
        # The summary's shift is zero where that is harmless, which keeps sparse rows sparse.
        return spectral.moved(posterior, Layout(True, summary.shift[: len(prior.layout.shift)]))
    return posterior


def from_rows(
    source: Source,
    earlier: Quadratic | None,
    prior: Prior,
    layout: Layout,
    weight: float,
    rounding: float,
    reported: Matrix,
    asked: str,
    unit: float,
) -> tuple[Posterior, Quadratic]:
    """Group effects make the Gram matrix too large for a summary, but it has a sparse tail.

    `earlier` and the result are minus half a sum of squares, each over its row's own noise
    variance. `unit` is the noise sd that stands for those.
    """

    def precisions(rows: Rows) -> Array:
        return rows.repeats if rows.precisions is None else rows.precisions

    def sums(rows: Rows, point: Array) -> tuple[float, Array]:
        residual = rows.outcome - layout.predictor(rows, point)
        weighted = precisions(rows) * residual
        return -float(weighted @ residual) / 2, layout.design(rows).transposed_times(weighted)

    gram = source.reduce(lambda rows: layout.design(rows).gram(precisions(rows)))

    latest: list[Quadratic] = []

    def expand(point: Array) -> Quadratic:
        own = Quadratic(point, *source.reduce(lambda rows: sums(rows, point)), gram)
        latest[:] = [own if earlier is None else own + earlier]
        return latest[0] if unit == 1 else latest[0] * unit**2

    return _by_noise(expand, prior, layout, weight, rounding, reported, asked), latest[0]

"""The linear model: S⁻¹ = S₀⁻¹ + ΦᵀΦ / σ² and m = S (S₀⁻¹m₀ + Φᵀy / σ²) (Bishop, 2006, 3.3).

The data's factor is exact, and the noise only scales it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from credo.arrays import LOG_TWO_PI, Array
from credo.engine.hyperparameters import spectral
from credo.engine.hyperparameters.integrate import integrate
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.engine.likelihood.row_space import RowSpace, foldable
from credo.engine.refine.target import Target
from credo.errors import CredoError, ModelFitWarning
from credo.families.gaussian import Linear
from credo.limits import require_memory
from credo.linalg.factorisation import FAILURES
from credo.linalg.precision import Dense, Precision
from credo.linalg.quadratic import Normalised, Quadratic
from credo.posterior.posterior import Posterior
from credo.rows.layout import Layout
from credo.rows.sources import Rows, Source
from credo.rows.sufficient import SufficientStatistics
from credo.terms.base import NOISE
from credo.terms.prior import Prior

_SOUND_PIVOT = 1e-10  # leaves six digits, and room for the hyperparameters to vary a hundredfold


def _system(summary: SufficientStatistics, layout: Layout, outcome: int) -> Array:
    """[features, outcome] in the layout's coordinates, as few rows with the data's sums."""
    columns = len(layout.shift)
    wanted = np.append(np.arange(1 - layout.intercept, 1 + columns), 1 + columns + outcome)
    system = summary.root[:, wanted]
    gaps = np.append(summary.shift[:columns] - layout.shift, summary.shift[columns + outcome])
    system[0, int(layout.intercept) :] += summary.root[0, 0] * gaps
    return system


@dataclass(eq=False)
class _Squares(Method):
    """The first factor is minus half the sum of squares."""

    prior: Prior

    def log_likelihood(self, theta: Array) -> tuple[Array, Array]:
        """Its multiple of that factor, and its constant."""
        constant = -self.weight * (LOG_TWO_PI / 2 + np.log(self.prior.noise_at(theta)))
        return self.multiple(theta), constant

    def multiple(self, theta: Array) -> Array:
        return self.prior.noise_at(theta) ** -2

    def find(self, theta: Array, density: Quadratic, near: FactorAt, rough: bool) -> FactorAt:
        precision, constant = self.log_likelihood(theta)
        return FactorAt((self.first.factor * precision).plus(constant))

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Array]:
        squares = (
            self.first.factor.at(posterior.mean).value - used * self.prior.noise_at(theta) ** 2 / 2
        )
        return lambda points: np.dot([squares, 1], self.log_likelihood(points))


class Solved(NamedTuple):
    posterior: Posterior
    target: Callable[[Posterior], Target] | None = None  # for draws, under a heavy-tailed prior


def _noting_perfect_fit(posterior: Posterior, floor: float) -> Posterior:
    if np.exp(posterior.weights @ np.log(posterior.noise)) >= floor:
        return posterior
    return posterior.noting(
        ModelFitWarning,
        "The fit is perfect, or the outcome is constant: sigma stops where the rounding of y and "
        "of the arithmetic hides it, and so do the intervals that follow from it. Check that no "
        "column or grouping is computed from the outcome, or give noise_sd.",
    )


def _least_pivot(precision: Precision) -> float:
    """The least share of a diagonal entry that survives elimination. Its digits are those lost."""
    try:
        pivots = precision.factorise().head.upper.diagonal() ** 2
    except FAILURES:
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
) -> Solved:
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
        except FAILURES:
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

    data = _Squares(FactorAt(squares), prior, weight=weight)
    posterior = _noting_perfect_fit(integrate(data, prior, layout, start), floor)

    def target(own: Posterior) -> Target:
        powers, constants = data.log_likelihood(own.nodes.points)
        return Target(own, Linear(), None, [squares], powers, constants, squares)

    return Solved(posterior, target if prior.heavy_tailed else None)


def _solve(data: spectral.LeastSquares, prior: Prior) -> Solved:
    require_memory(
        len(prior.mean) ** 2,
        f"The covariance of {len(prior.mean):,} coefficients",
        "Use fewer columns; with more columns than rows, Shrinkage() has no such limit.",
    )
    if spectral.applies(prior):
        return Solved(_noting_perfect_fit(spectral.solve(data, prior), 300 * data.rounding))
    features, y = data.system[:, :-1], data.system[:, -1]
    gram = Dense(features.T @ features)

    def expand(point: Array) -> Quadratic:
        residual = y - features @ point
        return Quadratic(point, -float(residual @ residual) / 2, residual @ features, gram)

    return _by_noise(expand, prior, prior.layout, data.weight, data.rounding)


def from_statistics(
    summary: SufficientStatistics, prior: Prior, outcome: int, weight: float, rounding: float
) -> Solved:
    data = spectral.LeastSquares(_system(summary, prior.layout, outcome), weight, 0.0, rounding)
    first, folded = int(prior.layout.intercept), foldable(prior, len(data.system))
    if folded is not None:
        space = RowSpace.of(data.system[:, first:-1], prior, folded)
        parts = [data.system[:, :first], space.columns, data.system[:, -1] - space.offset]
        data.system = np.column_stack(parts)
        return Solved(space.lift(_solve(data, space.inner_prior).posterior))
    solved = _solve(data, prior)
    if prior.layout.intercept and spectral.applies(prior):
        # The summary's shift is zero where that is harmless, which keeps sparse rows sparse.
        layout = Layout(True, summary.shift[: len(prior.layout.shift)])
        return Solved(spectral.moved(solved.posterior, layout))
    return solved


def from_rows(
    source: Source,
    earlier: Quadratic | None,
    prior: Prior,
    layout: Layout,
    weight: float,
    rounding: float,
    unit: float,
) -> tuple[Solved, Quadratic]:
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

    return _by_noise(expand, prior, layout, weight, rounding), latest[0]

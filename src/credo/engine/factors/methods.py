"""The approximate methods, each of which seeks its factor again at every value of θ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats
from credo.engine.factors.differences import mean_correction, within_reason
from credo.engine.factors.ep import propagate
from credo.engine.factors.newton import find_mode
from credo.engine.factors.quadrature import Marginal, marginal_factor
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.engine.likelihood.likelihood import Likelihood
from credo.families.base import Family
from credo.linalg.quadratic import Normalised, Quadratic
from credo.linalg.quadrature import hermite
from credo.rows.outcomes import Outcomes
from credo.rows.sources import Rows
from credo.terms.prior import Prior

_SHIFT_ERROR = 0.02  # in posterior sds: well inside the 0.05 that a mean may be off
_SHIFT_AN_SD = 0.008  # how much a shift of the mean may change, as the posterior moves by an sd


@dataclass(eq=False)
class Laplace(Method):
    """With `shared`, values of θ that leave the likelihood the same share one factor."""

    likelihood: Likelihood
    tolerance: float
    shared: dict[bytes, FactorAt] | None = None
    best: tuple[float, Quadratic] = field(init=False)  # the factor at the most probable θ
    follows_prior = True

    def __post_init__(self) -> None:
        self.best = -np.inf, self.first.factor
        layout, self.weight = self.likelihood.layout, self.likelihood.row_count
        self.row_work = layout.dimensions * (1500 + self.weight * (1 + layout.width**2 / 2000))

    def factor(
        self, likelihood: Likelihood, density: Quadratic, near: FactorAt, rough: bool
    ) -> FactorAt:
        return find_mode(likelihood, density, near.factor.point, self.tolerance)

    def correction(
        self, likelihood: Likelihood, found: FactorAt, posterior: Normalised, fall: float
    ) -> Array:
        """Return what to add to the factor's gradient, so that its mean is the posterior's.

        `fall` is that of the log density of θ from its highest so far.
        """
        return np.zeros(len(found.factor.point))

    def find(self, theta: Array, density: Quadratic, near: FactorAt, rough: bool) -> FactorAt:
        likelihood, known = self.likelihood.at(theta), {} if self.shared is None else self.shared
        if (key := theta[: len(likelihood.family.parameters)].tobytes()) not in known:
            # A shared factor may yet serve a value of much weight, so it is never rough.
            found = self.factor(likelihood, density, near, rough and self.shared is None)
            known[key] = found._replace(factor=found.factor.plus(likelihood.constant))
        return known[key]

    @staticmethod
    def expected_rows(family: Family, a: Array, variances: Array, own: Outcomes) -> Array:
        """Return each row's expected kernel. Laplace's method takes it to second order."""
        value, _, curvature = family.evaluate(a, own)
        return floats(value - (curvature * variances).sum(axis=tuple(range(1, curvature.ndim))) / 2)

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Array | float]:
        layout, family = self.likelihood.layout, self.likelihood.family
        of_rows = self.expected_rows  # a cluster must be sent this, and not the rows

        def expected(points: Array) -> Array:
            logs, which = np.unique(
                points[:, : len(family.parameters)], axis=0, return_inverse=True
            )

            def sums(rows: Rows) -> Array:
                a = family.nearest_possible(layout.predictor(rows, posterior.mean))
                own = rows.outcomes
                variances = layout.design(rows).variances(posterior.factorisation)
                each = (
                    of_rows(f, a, variances, own) + f.constant(own) for f in map(family.at, logs)
                )
                return np.array([rows.repeats @ values for values in each])

            total = self.likelihood.source.reduce(sums)
            return floats(total + self.likelihood.of_summarised(posterior, logs))[which.ravel()]

        return expected if family.parameters else lambda _: 0.0

    def mean(self, theta: Array, found: FactorAt, posterior: Normalised, log_joint: float) -> Array:
        fall = max(self.best[0] - log_joint, 0.0) if np.isfinite(log_joint) else 0.0
        gradient = self.correction(self.likelihood.at(theta), found, posterior, fall)
        if log_joint > self.best[0]:
            self.best = log_joint, found.factor.tilted(gradient)
        return posterior.mean + (posterior.factorisation.solve(gradient) if gradient.any() else 0.0)


class CorrectedLaplace(Laplace):
    def correction(
        self, likelihood: Likelihood, found: FactorAt, posterior: Normalised, fall: float
    ) -> Array:
        return mean_correction(likelihood, found.factor.point, posterior)


class ExpectationPropagation(Laplace):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.row_work *= 1 if self.likelihood.large else 2.5

    @property
    def state_bytes(self) -> int:  # type: ignore[override]
        return 128 * self.likelihood.row_count

    def factor(
        self, likelihood: Likelihood, density: Quadratic, near: FactorAt, rough: bool
    ) -> FactorAt:
        return propagate(likelihood, density, near.factor, near.state, rough)

    @staticmethod
    def expected_rows(family: Family, a: Array, variances: Array, own: Outcomes) -> Array:
        points, weights = hermite(5)
        values = a[:, None] + np.sqrt(variances)[:, None] * points
        return floats(family.kernel(values, own[:, None]) @ weights)


class _Shift(NamedTuple):
    means: Array  # of the posterior, where it was found
    sds: Array
    size: float  # of the largest move, in those sds
    gradient: Array
    of_effects: Array


class Quadrature(Laplace):
    """The last group term's effects are integrated out, and the others have corrected Laplace."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.row_work *= 10 if self.likelihood.large else 4
        self.shifts: list[_Shift] = []

    def factor(
        self, likelihood: Likelihood, density: Quadratic, near: FactorAt, rough: bool
    ) -> FactorAt:
        return marginal_factor(likelihood, density, near.factor)

    def is_skewed(self, prior: Prior) -> bool:
        """The last term's effects are exact, given a head that has no skew of its own."""
        return sum(term.latent for term in prior.terms) > 1 or bool(self.likelihood.family.further)

    def _shift(
        self, likelihood: Likelihood, found: FactorAt, posterior: Normalised, fall: float
    ) -> tuple[Array, Array]:
        """Return `Marginal.mean_shift`, or that at a value of θ with nearly the same widths.

        A value of little weight has little say in the means, so it may err by more.
        """
        sds, head = (
            np.sqrt(posterior.factorisation.variances),
            len(posterior.factorisation.head.upper),
        )
        if self.shifts:
            means, widths, sizes = (floats([own[at] for own in self.shifts]) for at in range(3))
            errors = sizes * np.abs(np.log(sds / widths)).max(axis=1)
            # A shift that was small far away may be large here.
            errors += _SHIFT_AN_SD * np.abs((posterior.mean - means) / sds)[:, :head].max(1)
            if errors.min() < _SHIFT_ERROR * np.exp(min(fall / 2, 3)):
                nearest = self.shifts[errors.argmin()]
                return nearest.gradient, nearest.of_effects
        gradient, shifts = Marginal(likelihood, found.state).mean_shift(posterior)
        moves = np.append(posterior.factorisation.head.solve(gradient), shifts) / sds
        self.shifts.append(
            _Shift(posterior.mean, sds, float(np.abs(moves).max()), gradient, shifts)
        )
        return gradient, shifts

    def correction(
        self, likelihood: Likelihood, found: FactorAt, posterior: Normalised, fall: float
    ) -> Array:
        gradient, shifts = self._shift(likelihood, found, posterior, fall)
        # The factor's precision turns the shift of the effects into a gradient.
        moved = np.append(0 * gradient, shifts)
        pulls = shifts.reshape(-1, len(found.state)) @ found.state
        whole = np.append(gradient, pulls) + found.factor.precision.times(moved)
        return within_reason(whole, posterior)[0]

    def expectation(
        self, theta: Array, found: FactorAt, posterior: Normalised, used: float
    ) -> Callable[[Array], Array | float]:
        likelihood, count = self.likelihood, len(self.likelihood.family.parameters)

        def expected(points: Array) -> Array:
            logs, which = np.unique(points[:, :count], axis=0, return_inverse=True)
            each = list(map(likelihood.at, logs))
            marginal = Marginal(likelihood.at(theta), found.state)
            kernels = marginal.expected(posterior, [own.family for own in each])
            return floats(kernels + [own.constant for own in each])[which.ravel()]

        return expected if count else lambda _: 0.0


METHODS = {
    "laplace": Laplace,
    "corrected_laplace": CorrectedLaplace,
    "ep": ExpectationPropagation,
    "quadrature": Quadrature,
}

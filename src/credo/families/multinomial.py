"""Three or more classes.

The data say nothing about the logits' common shift, so the predictors are coordinates in an
orthonormal basis of the logits that sum to zero. No class is special.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from credo import limits
from credo.algebra.curvature import RowCurvature
from credo.arrays import Array, floats, log_sum_exp
from credo.design.moments import Moments
from credo.design.outcomes import Outcomes
from credo.design.rows import Rows
from credo.distributions.base import Distribution
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments
from credo.families.base import METHODS, Family, LeftOut, Where, Words, places_in_step
from credo.families.classes import Indicators, Logits, Probabilities, predictor_points


@dataclass(frozen=True)
class Multinomial(Family):
    name = "multinomial"
    words = Words("The log odds of each class of {}", separated="the classes")
    continuous, most_classes, has_constant = False, limits.CLASSES, False
    per_row: ClassVar[tuple[str, ...]] = ()  # an offset common to all classes would cancel
    # EP needs sites in one dimension.
    methods: ClassVar[tuple[str, ...]] = tuple(name for name in METHODS if name != "ep")
    classes: int = 3

    @classmethod
    def of(cls, classes: int, noise_sd: float | None) -> Self:
        return cls(max(classes, 2))

    @property
    def labels(self) -> Array:
        return self.basis.T

    @property
    def class_columns(self) -> int:
        return self.classes

    @property
    def ratio_words(self) -> str:
        return "a class's probability to the geometric mean of all"

    def check(self, outcomes: Outcomes, what: str, where: Where) -> None:
        """Both doors code the labels themselves."""

    @cached_property
    def basis(self) -> Array:
        """Predictors times this are the centred logits."""
        return floats(helmert(self.classes))

    def log_probabilities(self, a: Array) -> Array:
        logits = a @ self.basis
        return logits - log_sum_exp(logits)[..., None]

    def kernel(self, a: Array, outcomes: Outcomes) -> Array:
        """`a` is rows x predictors, or rows x predictors x draws."""
        logits = np.tensordot(self.basis.T, a, (1, 1))
        own = logits[outcomes.values.ravel().astype(np.intp), np.arange(len(a))]
        return floats(own - log_sum_exp(logits, axis=0))

    def gradient(self, a: Array, outcomes: Outcomes) -> Array:
        residuals = -softmax(np.tensordot(self.basis.T, a, (1, 1)), axis=0)
        residuals[outcomes.values.ravel().astype(np.intp), np.arange(len(a))] += 1
        return floats(np.tensordot(self.basis, residuals, 1).swapaxes(0, 1))

    def derivatives(self, a: Array, outcomes: Outcomes) -> tuple[Array, Array, Array]:
        logs, labels = self.log_probabilities(a), outcomes.values.astype(np.intp)
        chances = np.exp(logs)
        centred = self._centred(chances)
        rows = np.arange(len(a))
        return logs[rows, labels], centred[rows, labels], (centred.mT * chances[:, None]) @ centred

    def skew(self, a: Array, gradient: Array, curvature: Array, variance: Array) -> Array:
        chances = np.exp(self.log_probabilities(a))
        centred = self._centred(chances)
        spread = ((centred @ variance) * centred).sum(axis=2)
        return floats(-np.einsum("nc,nca->na", chances * spread, centred))

    def spread(self, moves: Any) -> Any:
        """The draws themselves, as the classes' logits move together."""
        return moves

    def expected_terms(
        self, a: Array, spread: Any, outcomes: Outcomes
    ) -> tuple[Array, Array, RowCurvature]:
        """Over each draw and its opposite. The curvature has the right trace and a plain form."""
        own, count = (np.arange(len(a)), outcomes.values.astype(np.intp)), 2 * spread.shape[1]
        top = (a - a.max(axis=1, keepdims=True)).astype(np.float32)
        value, purity, shares = floats(top[own]), np.zeros(len(a)), np.zeros(a.shape)
        for side in (np.add, np.subtract):
            chances = side(top[:, None], spread)
            peak = chances.max(axis=2, keepdims=True)
            chances -= peak
            np.exp(np.maximum(chances, -30, out=chances), out=chances)  # denormals are slow
            total = chances.sum(axis=2, keepdims=True)
            chances /= total
            value -= floats(np.log(total) + peak).sum(axis=(1, 2)) / count
            shares += chances.sum(axis=1) / count
            purity += np.einsum("nkc,nkc->n", chances, chances) / count
        shares /= shares.sum(axis=1, keepdims=True)
        gradient = -shares
        gradient[own] += 1
        # Both differences are only rounding where one class is all but certain.
        kept = (1 - purity + 1e-5) / (1 - (shares * shares).sum(axis=1) + 1e-5)
        return value, gradient, RowCurvature(np.clip(kept, 0, 1), shares)

    def _centred(self, chances: Array) -> Array:
        """Each class's direction less the expected direction: rows x classes x predictors."""
        return floats(self.basis.T - (chances @ self.basis.T)[:, None, :])

    def information(self, moments: Moments) -> float:
        return min(max(moments.mean_outcome, 1e-3), 0.2)

    def expected(self, a: Array, outcomes: Outcomes) -> Array:
        return np.exp(self.log_probabilities(a))

    def scatter(self, expected: Array, outcomes: Outcomes) -> Array:
        return expected * (1 - expected)

    def predictive(self, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
        logits = Logits(posterior, rows, self)
        if kind == "link":
            return logits
        return Probabilities(logits) if kind == "mean" else Indicators(Probabilities(logits))

    def log_densities(self, posterior: Posterior, rows: Rows) -> Array:
        each = self.predictive(posterior, rows, "outcome").logpdf(1.0)
        return floats(each[np.arange(len(rows)), rows.outcome.astype(np.intp)])

    def left_out(self, posterior: Posterior, rows: Rows) -> LeftOut:
        """The row's Gaussian factor is divided out, and the cavity is averaged over even points."""
        means, variances = component_moments(posterior, rows)
        y, share = rows.outcome, rows.own_weight
        parts = np.empty((3, len(y), len(posterior.weights)))
        classes = np.empty((*parts.shape[1:], self.classes))
        for at in range(len(posterior.weights)):
            mean, variance = means[..., at], variances[..., at]
            _, gradient, curvature = self.derivatives(mean, rows.outcomes)
            if posterior.method != "laplace":
                sampled = predictor_points(mean, variance, 64)
                chances = np.exp(self.log_probabilities(sampled)).mean(axis=1)
                gradient = self.basis.T[y.astype(np.intp)] - chances @ self.basis.T
            held = share[:, None, None] * variance @ curvature
            leverage = np.einsum("naa->n", held)
            held *= (0.9 / np.maximum(leverage, 0.9))[:, None, None]
            spread = floats(np.linalg.solve(np.eye(self.predictors) - held, variance))
            centre = mean - np.einsum("nab,nb->na", spread, gradient * share[:, None])
            every = self.log_probabilities(predictor_points(centre, spread, 256))
            logs, classes[:, at] = (
                every[np.arange(len(y)), :, y.astype(np.intp)],
                np.exp(every).mean(axis=1),
            )
            density, evidence = (
                log_sum_exp(values) - np.log(logs.shape[1])
                for values in (logs, logs * share[:, None])
            )
            parts[:, :, at] = density, evidence, leverage
        return LeftOut(parts[0], parts[1], parts[2], classes, np.zeros(0))

    def places(self, posterior: Posterior, rows: Rows, parts: LeftOut) -> tuple[Array, Array]:
        """The classes are laid end to end, in their order, and the place is drawn in its own."""
        label = rows.outcome.astype(np.intp)[:, None, None]
        own = np.take_along_axis(parts.centre, label, 2)[..., 0]
        before = (parts.centre * (np.arange(self.classes) < label)).sum(axis=2)
        return own, before + places_in_step(rows) * own

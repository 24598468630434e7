"""Three or more classes.

The data say nothing about the logits' common shift, so the predictors are coordinates in an
orthonormal basis of the logits that sum to zero. No class is special.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from credo import limits
from credo.arrays import Array, floats, log_sum_exp
from credo.families.base import ClosedForm, Family, Where, Words
from credo.families.links import Identity, Logit
from credo.families.options import FamilyOptions
from credo.families.support import Support
from credo.linalg.curvature import RowCurvature
from credo.rows.moments import Moments
from credo.rows.outcomes import Outcomes


@dataclass(frozen=True, kw_only=True)
class Multinomial(Family):
    name = "multinomial"
    words = Words("The log odds of each class of {}", separated="the classes")
    links, takes_censoring, has_constant, priors_need_outcomes = (Logit(),), (), False, False
    per_row = ()  # an offset common to all classes would cancel
    is_log_concave = has_closed_skew = True
    closed_form = ClosedForm.CLASSES
    classes: int = 3

    def configured(self, options: FamilyOptions, classes: int, noise_sd: float | None) -> Family:
        return Multinomial(classes=max(classes, 2))

    @cached_property
    def support(self) -> Support:  # type: ignore[override]
        return Support(False, Identity(), 0, self.classes - 1, most_classes=limits.CLASSES)

    def start(self, moments: Moments) -> float:
        return 0.0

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

    def _logits(self, a: Array) -> Array:
        """Return the centred logits, with the classes on the first axis."""
        return floats(np.tensordot(self.basis.T, a, (1, 1)))

    def derivatives(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        labels, logs = outcomes.values.ravel().astype(np.intp), self._logits(a)
        logs -= log_sum_exp(logs, axis=0)
        yield logs[labels, np.arange(len(a))]
        chances = np.exp(logs, out=logs)
        own = self.basis.T[labels].reshape(*a.shape[:2], *[1] * (a.ndim - 2))
        yield own - np.tensordot(self.basis, chances, 1).swapaxes(0, 1)
        centred = self._centred(chances.T)
        yield (centred.mT * chances.T[:, None]) @ centred

    def skew(
        self, a: Array, outcomes: Outcomes, gradient: Array, curvature: Array, variance: Array
    ) -> Array:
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
        """Average over each draw and its opposite.

        The curvature is simplified, but keeps its trace.
        """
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

    def moments(self, a: Array, outcomes: Outcomes) -> Iterator[Array]:
        yield (chances := softmax(self._logits(a), axis=0).swapaxes(0, 1))
        yield chances * (1 - chances)

    def tail(self, a: Array, outcomes: Outcomes, upper: bool) -> Array:
        """The classes are laid end to end, in their order."""
        numbers = np.arange(self.classes).reshape(-1, *[1] * (a.ndim - 2))
        above = numbers > outcomes.values[:, None]
        return floats((self.mean(a, outcomes) * (above == upper)).sum(axis=1))

    def draw(self, a: Array, outcomes: Outcomes, random: np.random.Generator) -> Array:
        logits = self._logits(a)
        return floats((logits + random.gumbel(size=logits.shape)).argmax(axis=0))

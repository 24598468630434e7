"""Terms of named coefficients: the intercept and the slopes."""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma

import numpy as np
from scipy.linalg import cho_solve

from credo.arrays import LOG_TWO_PI, Array, Indices, floats
from credo.terms.base import TermPrior, Theta, stored

SHRINKAGE, RELEVANCE = "scale(Shrinkage)", "scale(ARD)"


@stored("uniform", at="places")
class Uniform(TermPrior):
    """A flat prior: Q is zero."""

    def entries(self, theta: Theta) -> Array:
        return np.zeros(len(self.at))

    def log_normaliser(self, theta: Theta) -> Array:
        return np.zeros(())


@stored("scaled", at="places", sd="vector", multiplier="text?", correlation_root="matrix?")
@dataclass(frozen=True, eq=False)
class Scaled(TermPrior):
    """A covariance that is known but for one multiplier: t² D C D, with D = diag(sd).

    t is the scale named `multiplier`, or 1. C is `correlation_root` times its transpose, or I.
    """

    sd: Array
    multiplier: str | None = None
    correlation_root: Array | None = None

    @cached_property
    def pattern(self) -> tuple[Indices, Indices]:
        if self.correlation_root is None:
            return self.at, self.at
        return np.repeat(self.at, len(self.at)), np.tile(self.at, len(self.at))

    def log_multiplier(self, theta: Theta) -> Array:
        return floats(0.0 if self.multiplier is None else theta[self.multiplier])

    def sds(self, theta: Theta) -> Array:
        return floats(self.sd * np.exp(self.log_multiplier(theta)))

    @cached_property
    def _unit(self) -> tuple[Array, float]:
        """The entries and the log normaliser at t = 1."""
        entries, sds = self.sd**-2, self.sd
        if (root := self.correlation_root) is not None:
            inverse = cho_solve((root, True), np.eye(len(root))) / np.outer(sds, sds)
            entries, sds = inverse.ravel(), sds * root.diagonal()
        return entries, -np.log(sds).sum() - len(sds) * LOG_TWO_PI / 2

    def entries(self, theta: Theta) -> Array:
        return floats(np.exp(-2 * self.log_multiplier(theta))[..., None] * self._unit[0])

    def log_normaliser(self, theta: Theta) -> Array:
        return self._unit[1] - len(self.at) * self.log_multiplier(theta)


@stored("ordered", at="places", sd="vector", correlation_root="matrix")
class Ordered(Scaled):
    """Thresholds, of whose orders the likelihood allows one."""

    def log_normaliser(self, theta: Theta) -> Array:
        return super().log_normaliser(theta) + lgamma(len(self.at) + 1)


def is_shrinking(term: TermPrior) -> bool:
    """Whether it learns from the data how large its slopes are."""
    return getattr(term, "multiplier", None) in (SHRINKAGE, RELEVANCE)

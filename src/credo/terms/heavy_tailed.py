"""Coefficients whose prior is a mixture of normals, which EP stands a Gaussian in for."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betaln

from credo.arrays import LOG_TWO_PI, Array, floats, log_sum_exp
from credo.priors.hyperpriors import HalfCauchy, log_density
from credo.terms.base import TermPrior, Theta, stored
from credo.terms.slopes import RELEVANCE

_NORMALS = 64  # of the scale mixture, whose log sds are then about 0.3 apart


@dataclass(frozen=True, eq=False)
class HeavyTailed(TermPrior):
    """Each coefficient over its `sd` is a mixture. Q is that of one normal, the slab."""

    sd: Array
    slab: ClassVar[float]
    widest: ClassVar[float]  # the sd that EP's stand-in may not exceed
    smooth: ClassVar[bool]  # enough for importance sampling and Hamiltonian steps

    def entries(self, theta: Theta) -> Array:
        return self.sds(theta) ** -2

    def sds(self, theta: Theta) -> Array:
        return self.slab * self.sd

    @abstractmethod
    def mixture(self, theta: Theta, near: Theta | None = None) -> tuple[Array, Array]:
        """Return the normals' variances, placed to suit the θ of `near`, and their log weights."""

    @abstractmethod
    def log_ratios(self, gaps: Array, theta: Theta) -> Array:
        """The log of the mixture's density over the slab's: coefficients x draws."""

    def pulls(self, gaps: Array) -> Array:
        """Minus the gradient of the mixture's log density, if it is `smooth`."""
        raise NotImplementedError


@stored("horseshoe", at="places", sd="vector")
class Horseshoe(HeavyTailed):
    """ARD: the regularised horseshoe (Piironen and Vehtari, 2017).

    Each slope has a half-Cauchy scale, softly capped at the slab's.
    """

    slab = widest = 2.5  # Weak()'s width
    smooth, multiplier = False, RELEVANCE

    def mixture(self, theta: Theta, near: Theta | None = None) -> tuple[Array, Array]:
        shared = (near or theta)[RELEVANCE]
        log_sd = np.linspace(min(np.min(shared), 0) - 9, max(np.max(shared), 0) + 9, _NORMALS)
        log_weight = log_density(HalfCauchy(1.0), log_sd - floats(theta[RELEVANCE])[..., None])
        variances = 1 / (np.exp(-2 * log_sd) + self.slab**-2)
        return variances, log_weight - log_sum_exp(log_weight)[..., None]

    def local_variances(self, theta: Theta) -> tuple[Array, Array]:
        """The same mixture, on a grid that moves with the shared scale, so its weights do not."""
        local = np.linspace(-5, 13, _NORMALS // 2)  # in logs. A half-Cauchy has 0.4% beyond
        log_sd = np.add.outer(theta[RELEVANCE], local)
        return 1 / (np.exp(-2 * log_sd) + self.slab**-2), log_density(HalfCauchy(1.0), local)

    def log_ratios(self, gaps: Array, theta: Theta) -> Array:
        (variances, log_weights), ratios = self.mixture(theta), np.empty(gaps.shape)
        for at, gap in enumerate(gaps / self.sd[:, None]):
            narrowing = gap[:, None] ** 2 * (1 / variances - self.slab**-2)
            ratios[at] = log_sum_exp(
                log_weights + (np.log(self.slab**2 / variances) - narrowing) / 2
            )
        return ratios


@stored("student", at="places", sd="vector", df="vector")
@dataclass(frozen=True, eq=False)
class Student(HeavyTailed):
    """Student-t: a normal whose precision is Gamma(df / 2, df / 2) (Andrews and Mallows, 1974)."""

    df: Array
    slab, widest, smooth = 1.5, 1e6, True

    def mixture(self, theta: Theta, near: Theta | None = None) -> tuple[Array, Array]:
        half = self.df[:, None] / 2
        # The points are close where the weight is, and reach as far as data could pull.
        width = np.minimum(half**-0.5, 1.0)
        t = np.linspace(-np.arcsinh(6), np.arcsinh(30 / width[:, 0]), 2 * _NORMALS, axis=1)
        log_variances = width * np.sinh(t)
        log_weights = np.log(np.cosh(t)) - half * (log_variances + np.exp(-log_variances))
        return np.exp(log_variances), log_weights - log_sum_exp(log_weights)[:, None]

    def log_ratios(self, gaps: Array, theta: Theta) -> Array:
        squares, df = (gaps / self.sd[:, None]) ** 2, self.df[:, None]
        constant = np.log(self.slab / np.sqrt(df)) + LOG_TWO_PI / 2 - betaln(df / 2, 0.5)
        return floats(constant - (df + 1) / 2 * np.log1p(squares / df) + squares / self.slab**2 / 2)

    def pulls(self, gaps: Array) -> Array:
        df = self.df[:, None]
        return floats((df + 1) * gaps / (df * self.sd[:, None] ** 2 + gaps**2))

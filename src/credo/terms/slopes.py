"""Terms of named coefficients: the intercept and the slopes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve

from credo.arrays import LOG_TWO_PI, Array, Indices, floats, log_sum_exp
from credo.priors.scales import HalfCauchy, log_density
from credo.terms.base import Scales, Term

SHRINKAGE, RELEVANCE = "scale(Shrinkage)", "scale(ARD)"
_SLAB = 2.5  # Weak()'s width, which no slope under ARD exceeds
_LOCAL_SCALES = 64


class Uniform(Term):
    """A flat prior: Q is zero."""

    def entries(self, scales: Scales) -> Array:
        return np.zeros(len(self.at))

    def log_normaliser(self, scales: Scales) -> Array:
        return np.zeros(())


@dataclass(frozen=True, eq=False)
class Scaled(Term):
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

    def log_multiplier(self, scales: Scales) -> Array:
        return floats(0.0 if self.multiplier is None else scales[self.multiplier])

    def sds(self, scales: Scales) -> Array:
        return floats(self.sd * np.exp(self.log_multiplier(scales)))

    @cached_property
    def _unit(self) -> tuple[Array, float]:
        """The entries and the log normaliser at t = 1."""
        entries, sds = self.sd**-2, self.sd
        if (root := self.correlation_root) is not None:
            inverse = cho_solve((root, True), np.eye(len(root))) / np.outer(sds, sds)
            entries, sds = inverse.ravel(), sds * root.diagonal()
        return entries, -np.log(sds).sum() - len(sds) * LOG_TWO_PI / 2

    def entries(self, scales: Scales) -> Array:
        return floats(np.exp(-2 * self.log_multiplier(scales))[..., None] * self._unit[0])

    def log_normaliser(self, scales: Scales) -> Array:
        return self._unit[1] - len(self.at) * self.log_multiplier(scales)


@dataclass(frozen=True, eq=False)
class Horseshoe(Term):
    """ARD: each slope over its `sd` is a mixture of normals, which EP approximates.

    This is the regularised horseshoe (Piironen and Vehtari, 2017): a half-Cauchy scale, softly
    capped at a slab's. Q is that of the slab, the widest of the normals.
    """

    sd: Array
    slab = _SLAB

    def entries(self, scales: Scales) -> Array:
        return self.sds(scales) ** -2

    def sds(self, scales: Scales) -> Array:
        return self.slab * self.sd

    def mixture(self, scales: Scales, near: Scales | None = None) -> tuple[Array, Array]:
        """The normals' variances, placed to suit the scales `near`, and their log weights."""
        shared = (near or scales)[RELEVANCE]
        log_sd = np.linspace(min(shared, 0) - 9, max(shared, 0) + 9, _LOCAL_SCALES)
        log_weight = log_density(HalfCauchy(1.0), log_sd - floats(scales[RELEVANCE])[..., None])
        variances = 1 / (np.exp(-2 * log_sd) + self.slab**-2)
        return variances, log_weight - log_sum_exp(log_weight)[..., None]

    def log_ratio(self, gaps: Array, scales: Scales) -> Array:
        """The log of the mixture's density over the slab's, for each column of its slopes."""
        (variances, log_weights), total = self.mixture(scales), np.zeros(gaps.shape[1])
        for gap, sd in zip(gaps, self.sd, strict=True):
            narrowing = (gap[:, None] / sd) ** 2 * (1 / variances - self.slab**-2)
            total += log_sum_exp(log_weights + (np.log(self.slab**2 / variances) - narrowing) / 2)
        return total


def is_shrinking(term: Term) -> bool:
    """Whether it learns from the data how large its slopes are."""
    return isinstance(term, Horseshoe) or getattr(term, "multiplier", None) == SHRINKAGE

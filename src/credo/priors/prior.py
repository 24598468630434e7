"""The prior as the maths needs it: a Gaussian for each value of the unknown scales."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from math import log
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from credo.arrays import LOG_TWO_PI, Array, Indices, Mask, floats, log_sum_exp
from credo.design.layout import Layout
from credo.design.precision import Precision, invert_upper
from credo.design.quadratic import Quadratic
from credo.priors.scales import HalfCauchy, ScalePrior, log_density

NOISE, SHAPE, SHRINKAGE, RELEVANCE = "sigma", "shape", "scale(Shrinkage)", "scale(ARD)"

_SLAB = 2.5
_LOCAL_SCALES = 64

_log_density_at = lru_cache(256)(log_density)  # a lattice meets few values of each scale


class Kind(IntEnum):
    """What multiplies a coefficient's `sd`."""

    FLAT = 0
    FIXED = 1  # nothing
    RELATIVE = 2  # the noise sd
    SHRUNK = 3  # one shared scale
    RELEVANCE = 4  # a scale of its own
    BLOCK = 5  # the scale of its smooth


@dataclass(frozen=True)
class Scale:
    """An unknown that is integrated over: the log of an sd, or the artanh of a correlation."""

    name: str
    prior: ScalePrior
    start: float


@dataclass(frozen=True)
class Block:
    """Coefficients from `start` on, in `levels` runs of `effects`, each run N(0, Σ)."""

    start: int
    levels: int
    effects: int
    first_scale: int  # the sds, then the partial correlations

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.levels * self.effects)

    def root(self, scales: Array) -> Array:
        """The lower Cholesky factor of Σ, at one point of the scales or at each row of several."""
        own = scales.T[self.first_scale :]
        root, at = np.zeros((self.effects, self.effects, *own.shape[1:])), self.effects
        for row in range(self.effects):
            left = np.exp(own[row])
            for column in range(row):
                root[column, row] = left * np.tanh(own[at])
                left = left / np.cosh(own[at])
                at += 1
            root[row, row] = left
        return root.T


@dataclass(frozen=True, eq=False)
class Prior:
    layout: Layout  # its shift is where the intercept's prior applies
    mean: Array
    sd: Array
    kind: Indices
    scales: tuple[Scale, ...] = ()
    noise_sd: float | None = None  # if it is known; 1 for the families without noise
    correlated: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    correlation_root: Array = field(default_factory=lambda: np.zeros((0, 0)))
    smooths: tuple[Block, ...] = ()
    groups: tuple[Block, ...] = ()  # the last is the tail of the precision

    def having(self, kind: Kind) -> Mask:
        return np.asarray(self.kind == kind.value)

    @cached_property
    def kinds(self) -> set[int]:
        return set(self.kind.tolist())

    @cached_property
    def position(self) -> dict[str, int]:
        return {scale.name: at for at, scale in enumerate(self.scales)}

    @property
    def size(self) -> int:
        return self.groups[-1].span.stop if self.groups else len(self.mean)

    @property
    def corner(self) -> int:
        """How many coefficients have a dense covariance: all but the largest factor's effects."""
        return self.groups[-1].start if self.groups else len(self.mean)

    @property
    def start(self) -> Array:
        return np.array([scale.start for scale in self.scales])

    def without_first_scale(self) -> "Prior":
        """For the shape, which comes first and leaves the coefficients' prior as it is."""
        smooths = tuple(replace(block, first_scale=block.first_scale - 1) for block in self.smooths)
        return replace(self, scales=self.scales[1:], smooths=smooths)

    def noise_at(self, scales: Array) -> Array:
        """The noise sd at one point of the scales, or at each row of several."""
        if self.noise_sd is not None:
            return np.full(scales.shape[:-1], self.noise_sd)
        return floats(np.exp(scales[..., self.position[NOISE]]))

    def log_scale_density(self, scales: Array) -> Array:
        one_point = scales.ndim == 1
        density = _log_density_at if one_point else log_density
        total: Any = 0.0 if one_point else np.zeros(scales.shape[:-1])
        for scale, values in zip(self.scales, scales.T, strict=True):
            # Shrinkage's prior is on its ratio to the noise. The integral runs over the scale
            # itself, which the data pin down apart from the noise.
            unit = np.log(self.noise_at(scales)) if scale.name == SHRINKAGE else 0.0
            total = total + density(scale.prior, values - unit)
        return floats(total)

    @property
    def unused_scales(self) -> int:
        """How many scales, from the first on, leave the coefficients' prior as it is."""
        return SHAPE in self.position or (
            NOISE in self.position and Kind.RELATIVE not in self.kinds
        )

    def sd_at(self, scales: Array) -> Array:
        """Each coefficient's sd; for ARD, the widest that its own scale can make it."""
        factors = np.array([np.inf, 1.0, float(self.noise_at(scales)), 1.0, _SLAB, 1.0])
        if SHRINKAGE in self.position:
            factors[Kind.SHRUNK] = np.exp(scales[self.position[SHRINKAGE]])
        sd: Array = self.sd * factors[self.kind]
        for block in self.smooths:
            sd[block.span] *= np.exp(scales[block.first_scale])
        return sd

    def local_scales(self, scales: Array) -> tuple[Array, Array]:
        """ARD's prior for a slope over its `sd`, as a mixture: variances, and their log weights.

        It is the regularised horseshoe: a half-Cauchy scale, softly capped at the slab's.
        """
        shared = scales[self.position[RELEVANCE]]
        log_sd = np.linspace(min(shared, 0) - 9, max(shared, 0) + 9, _LOCAL_SCALES)
        log_weight = log_density(HalfCauchy(1.0), log_sd - shared)
        return 1 / (np.exp(-2 * log_sd) + _SLAB**-2), log_weight - log_sum_exp(log_weight)

    @cached_property
    def _inverse_correlation(self) -> Array:
        inverse_root = solve_triangular(
            self.correlation_root, np.eye(len(self.correlated)), lower=True
        )
        return floats(inverse_root.T @ inverse_root)

    def at(self, scales: Array, shift: Array) -> Quadratic:
        """The log density given the scales, for the intercept taken at `shift`."""
        inverse_sd = 1 / self.sd_at(scales)
        proper = inverse_sd[inverse_sd > 0]
        value = np.log(proper).sum() - len(proper) * LOG_TWO_PI / 2
        width = self.corner
        corner, point = np.zeros((width, width)), np.zeros(self.size)
        point[: len(self.mean)] = self.mean
        corner.flat[: len(self.mean) * (width + 1) : width + 1] = inverse_sd**2
        if len(self.correlated):
            part = inverse_sd[self.correlated]
            inverse = self._inverse_correlation * np.outer(part, part)
            corner[np.ix_(self.correlated, self.correlated)] = inverse
            value -= np.log(self.correlation_root.diagonal()).sum()
        tail = None
        for block in self.groups:
            root = block.root(scales)
            inverse_root = invert_upper(root.T)
            inverse = inverse_root @ inverse_root.T
            value -= block.levels * sum(log(sd) + LOG_TWO_PI / 2 for sd in root.diagonal())
            if block is self.groups[-1]:
                tail = np.repeat(inverse[None], block.levels, axis=0)
            else:
                runs = np.arange(block.start, block.span.stop).reshape(-1, block.effects)
                corner[runs[:, :, None], runs[:, None, :]] = inverse
        if self.layout.intercept and shift is not self.layout.shift:
            # The intercept's prior is on its value at another place, which the slopes bear on too.
            lever, width = np.append(1.0, self.layout.shift - shift), self.layout.width
            for first in range(0, len(self.mean), width):
                own, strength = slice(first, first + width), corner[first, first]
                point[first] -= lever[1:] @ point[own][1:]
                if strength:
                    corner[first, first] = 0
                    corner[own, own] += (strength * lever)[:, None] * lever
        return Quadratic(point, float(value), np.zeros(self.size), Precision(corner, tail))

    def log_density(self, coefficients: Array, scales: Array, shift: Array) -> Array:
        """Of each column of coefficients, given the scales, with ARD's own scales summed out."""
        density = self.at(scales, shift)
        gaps = coefficients - density.point[:, None]
        total: Array = density.value - 0.5 * (gaps * (density.precision @ gaps)).sum(axis=0)
        for at in np.flatnonzero(self.having(Kind.RELEVANCE)):
            variances, log_weights = self.local_scales(scales)
            squares = (gaps[at, :, None] / self.sd[at]) ** 2
            ratio = np.log(_SLAB**2 / variances) - squares * (1 / variances - _SLAB**-2)
            total += log_sum_exp(log_weights + ratio / 2)
        return total

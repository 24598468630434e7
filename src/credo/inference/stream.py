"""Bounded state for the families that are not Gaussian.

Recent rows stay in a buffer and are fitted afresh. Older rows retire into one Gaussian factor,
taken at the posterior of their time. If the posterior later moves far from there, as when rows
come sorted by label, that factor is wrong; `error` measures by how much.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from credo.arrays import Array
from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.design.precision import Precision
from credo.design.quadratic import Quadratic
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments
from credo.families.base import Family
from credo.families.counts import NegativeBinomial
from credo.families.discrete import Discrete
from credo.inference.likelihood import Likelihood

_BUFFER_ROWS, _BUFFER_ELEMENTS = 10_000, 2**22
_SHAPE_STEP = 0.1


def capacity(rows: Rows) -> int:
    """The most rows that a buffer holds. Never fewer than a factor of their width would take."""
    columns = rows.X.shape[1]
    stored = rows.X.nnz // max(len(rows), 1) if sparse.issparse(rows.X) else columns
    return int(max(min(_BUFFER_ROWS, _BUFFER_ELEMENTS // (stored + 1)), columns))


@dataclass(frozen=True, eq=False)
class Retired:
    layout: Layout
    factor: Quadratic
    weight: float
    curvature: float  # summed over the rows, when they retired
    shape: Array = field(default_factory=lambda: np.zeros(3))  # see `Likelihood`
    drift: Quadratic | None = None  # None while all rows retired at the factor's point

    def _drift(self) -> Quadratic:
        """Minus half the rows' summed squared change in the predictor, since they retired."""
        if self.drift is not None:
            return self.drift
        per_row = self.factor.precision * (self.weight / max(self.curvature, 1e-300))
        return Quadratic(self.factor.point, 0.0, np.zeros(len(self.factor.point)), per_row)

    def remembering(self, older: "Retired") -> "Retired":
        """For a factor that includes `older`, whose rows stay as stale as they were."""
        share = max(1 - older.weight / self.weight, 0.0)
        return replace(self, drift=self._drift() * share + older._drift())

    def __add__(self, other: "Retired") -> "Retired":
        shift = self.layout.shift
        return Retired(
            self.layout,
            other.factor.moved(other.layout, shift) + self.factor,
            self.weight + other.weight,
            self.curvature + other.curvature,
            self.shape + other.shape,
            other._drift().moved(other.layout, shift) + self._drift(),
        )

    def discounted(self, kept: float) -> "Retired":
        return Retired(
            self.layout,
            self.factor * kept,
            self.weight * kept,
            self.curvature * kept,
            self.shape * kept,
            None if self.drift is None else self.drift * kept,
        )

    def error(self, mean: Array, weight: float, curvature: float) -> float:
        """Roughly how many posterior sds the stale expansions cost: their next term."""
        mean_square = -2 * self._drift().at(mean).value / weight
        return float(mean_square * np.sqrt(curvature) / 4)


def total_curvature(precision: Precision, likelihood: Likelihood, moments: Moments) -> float:
    """The sum of the rows' curvatures: how many unit observations they are worth."""
    if likelihood.layout.intercept:
        return float(precision.corner[0, 0])
    columns = len(likelihood.layout.shift)
    squares = (moments.mean**2 + moments.squares / moments.weight)[:columns]
    return float(precision.corner.diagonal()[:columns].sum() / max(squares.sum(), 1e-300))


def shape_polynomial(posterior: Posterior) -> Array:
    """What all of a fit's rows say about the log shape, as a parabola that is zero at its mean."""
    if posterior.shapes is None:
        return np.zeros(3)
    nodes, shape_only = posterior.nodes, replace(posterior.prior, scales=posterior.prior.scales[:1])
    mean = nodes.weights @ nodes.points[:, 0]
    variance = nodes.weights @ (nodes.points[:, 0] - mean) ** 2
    near = mean + _SHAPE_STEP * np.array([-1.0, 0.0, 1.0])
    log_ratio = -((near - mean) ** 2) / (2 * variance) - shape_only.log_scale_density(near[:, None])
    return np.polyfit(near, log_ratio - log_ratio[1], 2)


def _retire(rows: Rows, posterior: Posterior, family: Family) -> Retired:
    """The rows' factor at the posterior: their expected slope, and their curvature."""
    layout, shapes = posterior.layout, posterior.shapes
    if shapes is not None:
        family = NegativeBinomial(float(np.exp(posterior.weights @ np.log(shapes))))
    likelihood = Likelihood(rows, layout, family, len(rows))
    factor = likelihood.expand(posterior.mean).plus(likelihood.constant)

    def sums(block: Rows) -> tuple[Array, float]:
        a = layout.predictor(block, posterior.mean)
        terms = family.derivatives(a, block.outcome, block.trials)[1:]
        bend = block.weigh(terms[1])
        total = float(bend.sum() if isinstance(family, Discrete) else bend[:, 0, 0].sum())
        if posterior.method == "laplace":
            return np.zeros(len(posterior.mean)), total
        variance = component_moments(posterior.pooled or posterior, block)[1]
        variance = variance @ (posterior.pooled or posterior).weights
        skew = family.skew(a, *terms, np.clip(variance, -1, 1))
        return layout.design(block).transposed_times(block.weigh(skew)) / 2, total

    pull, curvature = rows.reduce(sums)
    shape = np.zeros(3)
    if isinstance(family, NegativeBinomial):
        near = np.log(family.shape) + _SHAPE_STEP * np.array([-1.0, 0.0, 1.0])
        others = (likelihood.with_shape(np.exp(at)) for at in near)
        values = [other.slope(posterior.mean)[0] + other.constant for other in others]
        shape = np.polyfit(near, np.array(values) - factor.value, 2)
    return Retired(layout, factor.pulled(pull), rows.weight, curvature, shape)


@dataclass(frozen=True, eq=False)
class Stream:
    retired: Retired | None = None
    buffer: Rows | None = None

    def __add__(self, later: "Stream") -> "Stream":
        retired, buffer = self.retired or later.retired, later.buffer
        if self.retired and later.retired:
            retired = self.retired + later.retired
        if self.buffer is not None:
            buffer = self.buffer if buffer is None else self.buffer.followed_by(buffer)
        return Stream(retired, buffer)

    def discounted(self, kept: float) -> "Stream":
        return Stream(
            self.retired and self.retired.discounted(kept),
            None if self.buffer is None else self.buffer.reweighted(kept),
        )

    @property
    def overfull(self) -> bool:
        return self.buffer is not None and len(self.buffer) > capacity(self.buffer)

    def trimmed(self, posterior: Posterior, family: Family) -> "Stream":
        """With the buffer cut to half its capacity."""
        assert self.buffer is not None
        cut = len(self.buffer) - capacity(self.buffer) // 2
        old = Stream(_retire(self.buffer[:cut], posterior, family))
        return Stream(self.retired) + old + Stream(None, self.buffer[cut:].copy())

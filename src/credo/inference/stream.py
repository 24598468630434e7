"""Bounded state for the families that are not Gaussian.

Up to 10,000 rows stay in a buffer and are fitted afresh. Past that, those whose predictors are best
known retire into one Gaussian factor, taken at the posterior of their time. If the posterior later
moves far from there, as when rows come sorted by label, that factor is wrong.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from credo.algebra.precision import Dense, Precision
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, floats
from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments
from credo.families.base import Family
from credo.inference.likelihood import Likelihood
from credo.priors.scales import log_density

_BUFFER_ROWS, _BUFFER_ELEMENTS = 10_000, 2**22
_MOST_FACTORS, _FEW_COLUMNS = 64, 10
DRIFT_LIMIT = 0.2  # in posterior sds: how far an update's means may be from one fit to all rows
_SKEW_OF_A_ROW = 0.25  # the most that rows move an interval's limit, over their predictors' sd
_STEPS = np.array([-0.1, 0.0, 0.1])  # in the log of a parameter


def capacity(rows: Rows) -> int:
    """The most rows that a buffer holds. Never fewer than a factor of their width would take."""
    columns = rows.X.shape[1]
    stored = rows.X.nnz // max(len(rows), 1) if sparse.issparse(rows.X) else columns
    stored += sum(1 + group.values.shape[1] for group in rows.groups)
    return int(max(min(_BUFFER_ROWS, _BUFFER_ELEMENTS // (stored + 1)), columns))


@dataclass(frozen=True, eq=False)
class Retired:
    layout: Layout
    factor: Quadratic
    weight: float
    curvature: float  # summed over the rows, when they retired
    parabolas: Array  # see `Likelihood`
    drift: Quadratic | None = None  # None while all rows retired at the factor's point
    skew_error: float = 0.0  # of an interval's end, if this Gaussian were all the data
    mixture: tuple[Quadratic, ...] = ()  # factors whose sum keeps the skew; see `from_draws.py`
    strict: bool = True  # whether an inexact update is refused. Older files promised a warning

    def _drift(self) -> Quadratic:
        """Minus half the rows' summed squared change in the predictor, since they retired."""
        if self.drift is not None:
            return self.drift
        per_row = self.factor.precision * (self.weight / max(self.curvature, 1e-300))
        return Quadratic(self.factor.point, 0.0, np.zeros(len(self.factor.point)), per_row)

    def remembering(self, older: "Retired") -> "Retired":
        """For a factor that includes `older`, whose rows stay as stale as they were."""
        share = max(1 - older.weight / self.weight, 0.0)
        stale = older.layout.move_factor(older._drift(), self.layout.shift)
        lost = self.skew_error + older.lost_skew(self.weight)
        return replace(
            self, drift=self._drift() * share + stale, skew_error=lost, strict=older.strict
        )

    def __add__(self, other: "Retired") -> "Retired":
        shift, mixture = self.layout.shift, []
        if self.mixture or other.mixture:
            theirs = [other.layout.move_factor(f, shift) for f in other.mixture or [other.factor]]
            mixture = [a + b for a in self.mixture or [self.factor] for b in theirs]
        return Retired(
            self.layout,
            other.layout.move_factor(other.factor, shift) + self.factor,
            self.weight + other.weight,
            self.curvature + other.curvature,
            self.parabolas + other.parabolas,
            other.layout.move_factor(other._drift(), shift) + self._drift(),
            sum(part.lost_skew(self.weight + other.weight) for part in (self, other)),
            tuple(mixture) if len(mixture) <= _MOST_FACTORS else (),
            self.strict and other.strict,
        )

    def discounted(self, kept: float) -> "Retired":
        return Retired(
            self.layout,
            self.factor * kept,
            self.weight * kept,
            self.curvature * kept,
            self.parabolas * kept,
            None if self.drift is None else self.drift * kept,
            self.skew_error,
            strict=self.strict,
        )

    def lost_skew(self, weight: float) -> float:
        """What having made these rows a Gaussian costs an interval's end, among so many in all.

        Other rows dilute it, unless there are groups: they may belong to other levels.
        """
        diluted = isinstance(self.factor.precision, Dense)
        return float(self.skew_error * (self.weight / max(weight, 1e-300)) ** (1.5 * diluted))

    def error(self, mean: Array, weight: float, curvature: float) -> float:
        """Roughly how many posterior sds the stale expansions cost: their next term.

        The constant is set by simulated updates, whose means were off by 0.1 to 1.2 times this.
        """
        drift = self._drift().at(mean)
        squares, common = -2 * drift.value, 0.0
        if self.layout.intercept:
            common = drift.gradient[0] ** 2 / max(drift.precision.head[0, 0], 1e-300)
        # A change that differs among rows spreads its error over the coefficients.
        spread = max(self.layout.width / _FEW_COLUMNS, 1.0) ** 0.5
        return float((common + (squares - common) / spread) / weight * np.sqrt(curvature) / 3)

    @property
    def mixture_gain(self) -> float:
        """About how many times smaller the `mixture` makes both errors, in simulated updates."""
        return min(1 + (8 / len(self.factor.point)) ** 2, 4.0) if self.mixture else 1.0


def total_curvature(precision: Precision, layout: Layout, moments: Moments) -> float:
    """The sum of the rows' curvatures: how many unit observations they are worth."""
    if layout.intercept:
        return float(precision.head[0, 0])
    columns = len(layout.shift)
    squares = (moments.mean**2 + moments.squares / moments.weight)[:columns]
    return float(precision.head.diagonal()[:columns].sum() / max(squares.sum(), 1e-300))


def predictor_variances(posterior: Posterior, rows: Rows) -> Array:
    """Of each row's least certain predictor, at the most probable scales."""
    alone = posterior.covariances.only(int(posterior.weights.argmax()))
    variances = alone.of_rows(posterior.layout.design(rows))
    return floats(variances.reshape(len(rows), posterior.layout.dimensions**2).max(axis=1))


def parabolas_of(posterior: Posterior) -> Array:
    """What a fit's rows say about each log parameter, as a parabola that is zero at its mean."""
    found = []
    for at, logs in enumerate(posterior.parameters.T):
        scale, mean, sds = posterior.prior.scales[at], posterior.weights @ logs, posterior.nodes.sds
        variance = posterior.weights @ (logs - mean) ** 2 if sds is None else sds[at] ** 2
        log_ratio = -(_STEPS**2) / (2 * variance) - log_density(scale.prior, mean + _STEPS)
        found.append(np.polyfit(mean + _STEPS, log_ratio - log_ratio[1], 2))
    return np.reshape(found, (-1, 3))


def retire(rows: Rows, posterior: Posterior, family: Family) -> Retired:
    """The rows' factor at the posterior: their expected gradient, and their curvature."""
    layout, logs = posterior.layout, posterior.weights @ posterior.parameters
    likelihood = Likelihood(rows, layout, family := family.at(logs), len(rows))
    factor = likelihood.expand(posterior.mean).plus(likelihood.constant)

    def sums(block: Rows) -> tuple[Array, float]:
        a = layout.predictor(block, posterior.mean)
        terms = family.derivatives(a, block.outcomes)[1:]
        curvature = block.weigh(terms[1])
        total = float(curvature.reshape(len(block), -1)[:, 0].sum())
        if posterior.method == "laplace":
            return np.zeros(len(posterior.mean)), total
        variance = component_moments(posterior.pooled or posterior, block)[1]
        variance = variance @ (posterior.pooled or posterior).weights
        skew = family.skew(a, *terms, np.clip(variance, -1, 1))
        return layout.design(block).transposed_times(block.weigh(skew)) / 2, total

    (gradient, curvature), parabolas = rows.reduce(sums), []
    for log, axis in zip(logs, np.eye(len(logs)), strict=True):
        others = (likelihood.at(logs + step * axis) for step in _STEPS)
        values = [other.gradient(posterior.mean)[0] + other.constant for other in others]
        parabolas.append(np.polyfit(log + _STEPS, np.array(values) - factor.value, 2))
    return Retired(
        layout, factor.tilted(gradient), rows.weight, curvature, np.reshape(parabolas, (-1, 3))
    )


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

    def trimmed(self, posterior: Posterior, family: Family, skew_error: float) -> "Stream":
        """With the buffer cut to half its capacity."""
        assert self.buffer is not None
        variances = predictor_variances(posterior, self.buffer)
        order = np.argsort(variances * self.buffer.own_weight, kind="stable")
        gone, kept = map(np.sort, np.split(order, [len(order) - capacity(self.buffer) // 2]))
        own = _SKEW_OF_A_ROW * float((variances * self.buffer.own_weight)[gone].max()) ** 0.5
        old = replace(retire(self.buffer[gone], posterior, family), skew_error=min(skew_error, own))
        return Stream(self.retired) + Stream(old) + Stream(None, self.buffer[kept].copy())

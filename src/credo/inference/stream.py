"""Bounded state for the families that are not Gaussian.

Up to 10,000 rows stay in a buffer and are fitted afresh. Past that, those whose predictors are best
known retire into one Gaussian factor, taken at the posterior of their time. If the posterior later
moves far from there, as when rows come sorted by label, that factor is wrong.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from credo.algebra.precision import Dense, Precision
from credo.algebra.quadratic import Quadratic
from credo.arrays import Array, floats
from credo.design.layout import Layout
from credo.design.moments import Moments
from credo.design.rows import Rows, add
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import component_moments
from credo.families.base import Family
from credo.inference.coupling import Coupling
from credo.inference.likelihood import Likelihood
from credo.inference.methods.tabulated import expanded_in_parameters
from credo.priors.scales import log_density

_BUFFER_ROWS, _BUFFER_ELEMENTS = 10_000, 2**22
_MOST_FACTORS, _FEW_COLUMNS = 64, 10
DRIFT_LIMIT = 0.2  # in posterior sds: how far an update's means may be from one fit to all rows
_SKEW_OF_A_ROW = 0.25  # the most that rows move an interval's limit, over their predictors' sd
_SKEW_STEP = 0.1  # in a predictor's sds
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
    coupling: Coupling | None = None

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
        lost = max(self.skew_error + older._diluted_skew(self.weight), older.lost_skew(self.weight))
        return replace(
            self, drift=self._drift() * share + stale, skew_error=lost, strict=older.strict
        )

    def __add__(self, other: "Retired") -> "Retired":
        shift, mixture = self.layout.shift, []
        both, weight = (self, other), self.weight + other.weight
        moved = partial(other.layout.move_factor, shift=shift)
        if self.mixture or other.mixture:
            theirs = [other.layout.move_factor(f, shift) for f in other.mixture or [other.factor]]
            mixture = [a + b for a in self.mixture or [self.factor] for b in theirs]
        return Retired(
            self.layout,
            other.layout.move_factor(other.factor, shift) + self.factor,
            weight,
            self.curvature + other.curvature,
            self.parabolas + other.parabolas,
            other.layout.move_factor(other._drift(), shift) + self._drift(),
            max(
                sum(part._diluted_skew(weight) for part in both),
                *(p.lost_skew(weight) for p in both),
            ),
            tuple(mixture) if len(mixture) <= _MOST_FACTORS else (),
            self.strict and other.strict,
            add(self.coupling, other.coupling and other.coupling.mapped(moved)),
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
            coupling=self.coupling and self.coupling * kept,
        )

    def _diluted_skew(self, weight: float) -> float:
        return float(self.skew_error * (self.weight / max(weight, 1e-300)) ** 1.5)

    def lost_skew(self, weight: float) -> float:
        """What having made these rows a Gaussian costs an interval's end, among so many in all.

        Other rows dilute it, unless there are groups: they may belong to other levels.
        """
        diluted = isinstance(self.factor.precision, Dense)
        return self._diluted_skew(weight) if diluted else self.skew_error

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

    def parameter_error(self, logs: Array, weight: float) -> float:
        """The same, for a move of the family's parameters, among rows of this weight in all."""
        if not self.coupling:
            return 0.0
        information = np.abs(2 * self.parabolas[:, 0]) * self.weight / weight
        return float(((logs - self.coupling.centre) ** 2 * np.sqrt(information)).max())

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


def parameter_skew(posterior: Posterior) -> float:
    """Roughly what a parabola in a parameter's log costs its interval's limits, in sds.

    That is the sd of the log while it is small. A loosely known one, such as nu, costs far more.
    """
    logs = posterior.parameters - posterior.weights @ posterior.parameters
    sd = float(np.sqrt(posterior.weights @ logs**2).max(initial=0))
    return sd + 5 * sd**2


def parabolas_of(posterior: Posterior) -> Array:
    """What a fit's rows say about each log parameter, as a parabola that is zero at its mean."""
    found = []
    for at, logs in enumerate(posterior.parameters.T):
        scale, mean, sds = posterior.prior.scales[at], posterior.weights @ logs, posterior.nodes.sds
        variance = posterior.weights @ (logs - mean) ** 2 if sds is None else sds[at] ** 2
        log_ratio = -(_STEPS**2) / (2 * variance) - log_density(scale.prior, mean + _STEPS)
        found.append(np.polyfit(mean + _STEPS, log_ratio - log_ratio[1], 2))
    return np.reshape(found, (-1, 3))


def _skew_gradient(family: Family, posterior: Posterior, rows: Rows) -> Array:
    """What averaging over each row's predictor adds to its gradient: a central difference."""
    layout, pooled, size = posterior.layout, posterior.pooled or posterior, family.dimensions
    a = layout.predictor(rows, posterior.mean).reshape(len(rows), size)
    variances = (component_moments(pooled, rows)[1] @ pooled.weights).reshape(-1, size, size)
    values, vectors = np.linalg.eigh(variances)

    def gradient(at: Array) -> Array:
        return family.gradient(at if size > 1 else at[:, 0], rows.outcomes)

    steps = np.moveaxis(vectors * np.sqrt(np.clip(values, 0, 1))[:, None], -1, 0) * _SKEW_STEP
    with np.errstate(invalid="ignore"):
        bends = sum(
            gradient(a + step) + gradient(a - step) for step in steps
        ) - 2 * size * gradient(a)
    bends = np.nan_to_num(bends, posinf=0, neginf=0) / (2 * _SKEW_STEP**2)
    return layout.design(rows).transposed_times(rows.weigh(bends))


def retire(rows: Rows, posterior: Posterior, family: Family) -> Retired:
    """The rows' factor at the posterior: their expected gradient, and their curvature."""
    layout, logs = posterior.layout, posterior.weights @ posterior.parameters
    likelihood = Likelihood(rows, layout, family := family.at(logs), len(rows))
    factor = likelihood.expand(posterior.mean).plus(likelihood.constant)

    def sums(block: Rows) -> tuple[Array, float]:
        curvature = family.derivatives(layout.predictor(block, posterior.mean), block.outcomes)[2]
        total = float(block.weigh(curvature).reshape(len(block), -1)[:, 0].sum())
        if posterior.method == "laplace":
            return np.zeros(len(posterior.mean)), total
        return _skew_gradient(family, posterior, block), total

    (gradient, curvature), parabolas, coupling = rows.reduce(sums), np.zeros((0, 3)), None
    if len(logs):
        _, parabolas, coupling = expanded_in_parameters(likelihood, factor, logs)
    coupling = coupling if family.general else None
    return Retired(
        layout, factor.tilted(gradient), rows.weight, curvature, parabolas, coupling=coupling
    )


def summarised(
    likelihood: Likelihood, posterior: Posterior, found: Quadratic, earlier: Retired | None
) -> tuple[Quadratic, Array, Coupling | None]:
    """All rows' factor, parabolas and coupling. `found` is the factor at the likeliest scales."""
    node = (np.log(posterior.weights + 1e-300) - posterior.nodes.log_cells).argmax()
    scales, mean = posterior.nodes.points[node], posterior.means[node]
    logs, there = scales[: posterior.prior.parameters], likelihood.at(scales)
    gradient = -posterior.prior.at(scales, likelihood.layout.shift).at(mean).gradient
    if posterior.prior.heavy_tailed:  # that is the gradient of only a part of the prior
        gradient = found.at(mean).gradient
    factor = Quadratic(mean, 0.0, gradient, found.precision)
    if not len(logs):
        return factor.plus(there.gradient(mean)[0] + there.constant), np.zeros((0, 3)), None
    if earlier and likelihood.retired and not likelihood.row_count:  # as after a merge
        return likelihood.retired, earlier.parabolas, likelihood.coupling
    old = there.retired.at(mean) if there.retired else None
    own = factor if old is None else factor + old * -1.0
    value, parabolas, coupling = expanded_in_parameters(likelihood, own, logs)
    if old is None or earlier is None or likelihood.coupling is None:
        return factor.plus(value), parabolas, coupling
    # The factor is that at these parameters, so what the older coupling adds there comes out.
    factor = factor.plus(value + old.value) + likelihood.coupling.at(logs) * -1.0
    return factor, parabolas + earlier.parabolas, likelihood.coupling + coupling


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

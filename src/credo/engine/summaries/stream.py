"""Bounded state for the families that are not Gaussian.

Up to 10,000 rows stay in a buffer and are fitted afresh. Past that, those whose predictors are best
known retire into one Gaussian factor, taken at the posterior of their time. If the posterior later
moves far from there, as when rows come sorted by label, that factor is wrong.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from credo.arrays import Array, floats
from credo.engine.factors.tabulated import expanded_in_parameters
from credo.engine.likelihood.coupling import Coupling
from credo.engine.likelihood.likelihood import Likelihood
from credo.families.base import Family
from credo.linalg.factorisation import FAILURES
from credo.linalg.precision import Dense, Precision
from credo.linalg.quadratic import Quadratic
from credo.posterior.posterior import Posterior
from credo.predictive.predictor import component_moments
from credo.priors.hyperpriors import log_density
from credo.rows.layout import Layout
from credo.rows.moments import Moments
from credo.rows.sources import Rows, add

# The buffer's limits: rows that are fitted afresh in a few milliseconds, and 32 MB.
_BUFFER_ROWS, _BUFFER_ELEMENTS = 10_000, 2**22
# The normals of two merged mixtures of eight, and the columns up to which drift counts in full, as
# set by simulated updates.
_MOST_FACTORS, _FEW_COLUMNS = 64, 10
DRIFT_LIMIT = 0.2  # in posterior sds: how far an update's means may be from one fit to all rows
_SKEW_OF_A_ROW = 0.25  # the most that rows move an interval's limit, over their predictors' sd
_SKEW_TO_DRIFT = 0.7  # set on 35 updates of real tables, so that each error over 0.2 sd is refused
_STEPS = np.array([-0.1, 0.0, 0.1])  # in the log of a parameter


def capacity(rows: Rows) -> int:
    """The most rows that a buffer holds. Never fewer than a factor of their width would take."""
    columns = rows.X.shape[1]
    stored = rows.X.nnz // max(len(rows), 1) if sparse.issparse(rows.X) else columns
    stored += sum(1 + group.values.shape[1] for group in rows.groups)
    return int(max(min(_BUFFER_ROWS, _BUFFER_ELEMENTS // (stored + 1)), columns))


@dataclass(frozen=True, eq=False)
class SummarisedRows:
    layout: Layout
    factor: Quadratic
    weight: float
    curvature: float  # summed over the rows, when they were summarised
    parabolas: Array  # see `Likelihood`
    drift: Quadratic | None = None  # None while all rows were summarised at the factor's point
    skew_error: float = 0.0  # of an interval's limit, if this Gaussian were all the data
    mixture: tuple[Quadratic, ...] = ()  # factors whose sum keeps the skew; see `from_draws.py`
    strict: bool = True  # whether an inexact update is refused. Older files promised a warning
    coupling: Coupling | None = None

    def _drift(self) -> Quadratic:
        """Return minus half the summed squared change in the rows' predictors since then."""
        if self.drift is not None:
            return self.drift
        per_row = self.factor.precision * (self.weight / max(self.curvature, 1e-300))
        return Quadratic(self.factor.point, 0.0, np.zeros(len(self.factor.point)), per_row)

    def remembering(self, older: "SummarisedRows") -> "SummarisedRows":
        """For a factor that includes `older`, whose rows stay as stale as they were."""
        share = max(1 - older.weight / self.weight, 0.0)
        stale = older.layout.move_factor(older._drift(), self.layout.shift)
        lost = max(self.skew_error + older._diluted_skew(self.weight), older.lost_skew(self.weight))
        return replace(
            self, drift=self._drift() * share + stale, skew_error=lost, strict=older.strict
        )

    def __add__(self, other: "SummarisedRows") -> "SummarisedRows":
        shift, mixture = self.layout.shift, []
        both, weight = (self, other), self.weight + other.weight
        moved = partial(other.layout.move_factor, shift=shift)
        if self.mixture or other.mixture:
            theirs = [other.layout.move_factor(f, shift) for f in other.mixture or [other.factor]]
            mixture = [a + b for a in self.mixture or [self.factor] for b in theirs]
        return SummarisedRows(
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

    def discounted(self, kept: float) -> "SummarisedRows":
        return SummarisedRows(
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

    def added_to(self, likelihood: Likelihood) -> Likelihood:
        """Return the likelihood of its own rows and these."""
        moved = partial(self.layout.move_factor, shift=likelihood.layout.shift)
        return replace(
            likelihood,
            summarised=moved(self.factor),
            parabolas=self.parabolas,
            summarised_mixture=tuple(map(moved, self.mixture)),
            coupling=self.coupling and self.coupling.mapped(moved),
        )

    def _diluted_skew(self, weight: float) -> float:
        return float(self.skew_error * (self.weight / max(weight, 1e-300)) ** 1.5)

    def lost_skew(self, weight: float) -> float:
        """What having made these rows a Gaussian costs an interval's limit, among so many in all.

        Other rows dilute it, unless there are groups: they may belong to other levels.
        """
        diluted = isinstance(self.factor.precision, Dense)
        return self._diluted_skew(weight) if diluted else self.skew_error

    def error(self, mean: Array, weight: float, curvature: float) -> float:
        """Estimate how many posterior sds the stale expansions cost, from their next term.

        The constant is set by simulated updates, whose means were off by 0.1 to 1.2 times this.
        """
        drift = self._drift().at(mean)
        squares, common = -2 * drift.value, 0.0
        if self.layout.intercept:
            common = drift.gradient[0] ** 2 / max(drift.precision.head[0, 0], 1e-300)
        # A change that differs among rows spreads its error over the coefficients.
        spread = max(self.layout.width / _FEW_COLUMNS, 1.0) ** 0.5
        return float((common + (squares - common) / spread) / weight * np.sqrt(curvature) / 3)

    def error_from_skew(self, mean: Array, prior: Quadratic, weight: float) -> float:
        """Estimate the same from these rows' third cumulant, times the squared move since."""
        try:
            alone = (self.factor + prior).normalised
        except FAILURES:  # they determine no posterior by themselves
            return 0.0
        move = float(((mean - alone.mean) ** 2 / alone.factorisation.variances).max())
        return float(_SKEW_TO_DRIFT * self.skew_error * move * (self.weight / weight) ** 0.5)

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
    """Return the variance of each row's least certain predictor, at the most probable θ."""
    alone = posterior.covariances.only(int(posterior.weights.argmax()))
    variances = alone.of_rows(posterior.layout.design(rows))
    return floats(variances.reshape(len(rows), posterior.layout.dimensions**2).max(axis=1))


def parameter_skew(posterior: Posterior) -> float:
    """Estimate what a parabola in a parameter's log costs its interval's limits, in sds.

    That is the sd of the log while it is small. A loosely known one, such as nu, costs far more.
    """
    logs = posterior.parameters - posterior.weights @ posterior.parameters
    sd = float(np.sqrt(posterior.weights @ logs**2).max(initial=0))
    return sd + 5 * sd**2


def parabolas_of(posterior: Posterior) -> Array:
    """What a fit's rows say about each log parameter, as a parabola that is zero at its mean."""
    found = []
    for at, logs in enumerate(posterior.parameters.T):
        scale, mean, sds = (
            posterior.prior.hyperparameters[at],
            posterior.weights @ logs,
            posterior.nodes.sds,
        )
        variance = posterior.weights @ (logs - mean) ** 2 if sds is None else sds[at] ** 2
        log_ratio = -(_STEPS**2) / (2 * variance) - log_density(scale.prior, mean + _STEPS)
        found.append(np.polyfit(mean + _STEPS, log_ratio - log_ratio[1], 2))
    return np.reshape(found, (-1, 3))


def needs_coupling(family: Family) -> bool:
    """Whether a summary must say how the best coefficients follow the family's parameters."""
    return bool(family.parameters) and not family.has_orthogonal_parameters


def summarise(rows: Rows, posterior: Posterior, family: Family) -> SummarisedRows:
    """The rows' factor at the posterior: their expected gradient, and their curvature."""
    layout, logs = posterior.layout, posterior.weights @ posterior.parameters
    likelihood = Likelihood(rows, layout, family := family.at(logs), len(rows))
    factor = likelihood.expand(posterior.mean).plus(likelihood.constant)

    def sums(block: Rows) -> tuple[Array, float]:
        a, pooled = layout.predictor(block, posterior.mean), posterior.pooled or posterior
        _, gradient, curvature = family.evaluate(a, block.outcomes)
        total = float(block.weigh(curvature).reshape(len(block), -1)[:, 0].sum())
        if posterior.method == "laplace":
            return np.zeros(len(posterior.mean)), total
        variances = component_moments(pooled, block)[1] @ pooled.weights
        # Over more than the likelihood's own width, no expansion can tell the mean gradient.
        excess = np.maximum(variances.reshape(len(block), -1).max(axis=1) / family.width**2, 1)
        skew = family.skew(a, block.outcomes, gradient, curvature, (variances.T / excess).T)
        skew = np.nan_to_num(skew, posinf=0, neginf=0)
        return layout.design(block).transposed_times(block.weigh(skew / 2)), total

    (gradient, curvature), parabolas, coupling = rows.reduce(sums), np.zeros((0, 3)), None
    if len(logs):
        _, parabolas, coupling = expanded_in_parameters(likelihood, factor, logs)
    coupling = coupling if needs_coupling(family) else None
    return SummarisedRows(
        layout, factor.tilted(gradient), rows.weight, curvature, parabolas, coupling=coupling
    )


def coupled_summary(
    likelihood: Likelihood, posterior: Posterior, found: Quadratic, earlier: SummarisedRows | None
) -> tuple[Quadratic, Array, Coupling | None]:
    """All rows' factor, parabolas and coupling.

    `found` is the factor at the likeliest hyperparameters.
    """
    node = (np.log(posterior.weights + 1e-300) - posterior.nodes.log_cells).argmax()
    theta, mean = posterior.nodes.points[node], posterior.means[node]
    logs, there = theta[: posterior.prior.parameters], likelihood.at(theta)
    gradient = -posterior.prior.at(theta, likelihood.layout.shift).at(mean).gradient
    if posterior.prior.heavy_tailed:  # that is the gradient of only a part of the prior
        gradient = found.at(mean).gradient
    factor = Quadratic(mean, 0.0, gradient, found.precision)
    if earlier and likelihood.summarised and not likelihood.row_count:  # as after a merge
        return likelihood.summarised, earlier.parabolas, likelihood.coupling
    old = there.summarised.at(mean) if there.summarised else None
    own = factor if old is None else factor + old * -1.0
    value, parabolas, coupling = expanded_in_parameters(likelihood, own, logs)
    if old is None or earlier is None or likelihood.coupling is None:
        return factor.plus(value), parabolas, coupling
    # The factor is that at these parameters, so what the older coupling adds there comes out.
    factor = factor.plus(value + old.value) + likelihood.coupling.at(logs) * -1.0
    return factor, parabolas + earlier.parabolas, likelihood.coupling + coupling


@dataclass(frozen=True, eq=False)
class Stream:
    summarised: SummarisedRows | None = None
    buffer: Rows | None = None

    def __add__(self, later: "Stream") -> "Stream":
        summarised, buffer = self.summarised or later.summarised, later.buffer
        if self.summarised and later.summarised:
            summarised = self.summarised + later.summarised
        if self.buffer is not None:
            buffer = self.buffer if buffer is None else self.buffer.followed_by(buffer)
        return Stream(summarised, buffer)

    def discounted(self, kept: float) -> "Stream":
        return Stream(
            self.summarised and self.summarised.discounted(kept),
            None if self.buffer is None else self.buffer.reweighted(kept),
        )

    @property
    def overfull(self) -> bool:
        return self.buffer is not None and len(self.buffer) > capacity(self.buffer)

    def trimmed(self, posterior: Posterior, family: Family, skew_error: float) -> "Stream":
        """Return it with the buffer cut to half its capacity, and the other rows summarised."""
        assert self.buffer is not None
        variances = predictor_variances(posterior, self.buffer)
        order = np.argsort(variances * self.buffer.own_weight, kind="stable")
        gone, kept = map(np.sort, np.split(order, [len(order) - capacity(self.buffer) // 2]))
        own = _SKEW_OF_A_ROW * float((variances * self.buffer.own_weight)[gone].max()) ** 0.5
        old = replace(
            summarise(self.buffer[gone], posterior, family), skew_error=min(skew_error, own)
        )
        return Stream(self.summarised) + Stream(old) + Stream(None, self.buffer[kept].copy())

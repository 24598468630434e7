"""The posterior as a mixture over the hyperparameters θ.

Given θ, the data's factor times the prior is a Gaussian, whose integral is p(y | θ). That times
p(θ) weighs it (Rue, Martino and Chopin, 2009).
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from credo import limits
from credo.arrays import Array, floats, slices
from credo.engine.hyperparameters import spectral
from credo.engine.hyperparameters.heavy_tails import Sites, settle
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.engine.hyperparameters.mode import find_peak
from credo.engine.hyperparameters.rules import best_rule, roughness
from credo.engine.hyperparameters.sparse_design import designed
from credo.errors import ApproximationWarning, Unconverged
from credo.linalg.factorisation import FAILURES, Factorisation
from credo.linalg.quadratic import Normalised, Quadratic
from credo.posterior.covariances import Factorised
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.progress import Progress
from credo.rows.layout import Layout
from credo.terms.prior import Prior

# The memory for recent fits to start from, and for a stack of fits that stays in the cache.
_WARM_START_BYTES, _STACK_BYTES = 2**27, 2**22
_SEPARATE_FITS = 1400  # the most, where each value of θ needs a call of its own
FEWEST_NODES = 30  # that a coarse lattice in two dimensions needs
_DIFFERENCE = 2e-4  # a step in θ, at which rounding and bias in a second difference are both small
_LATTICE_FITS = (1, 12, 65, 300, 900, 4750)  # the usual size of a lattice, by its dimensions
# In microseconds: the time that a lattice may take, or may take if no sparse design serves; and the
# time of one fit from which the fits along the design's axes also serve as its nodes.
_PATIENCE, _LONG_WAIT, _COSTLY = 2e5, 3e7, 3e4
_SOUND_DESIGN = 0.2  # the error in a design's log density that moves interval limits by 0.1 sd
_LIGHT = 3.0  # a fall in log density, beyond which a node has little say in the moments
_IGNORED_WEIGHT = 0.02  # of nodes that did not converge, which is too little to move an interval


class _Fit(NamedTuple):
    theta: Array
    found: FactorAt
    sites: Sites | None
    log_joint: Any


class _Node(NamedTuple):
    mean: Array
    factorisation: Factorisation
    unconverged: str = ""


def _node_bytes(prior: Prior) -> int:
    """The memory that one component keeps: its factorisation, the inverse, and the blocks' rows."""
    if prior.layout.is_sparse:
        entries = len(pattern.rows) if (pattern := prior.planner.pattern) else 0
        return 16 * (prior.dense_size**2 + entries) + 8 * prior.size * (prior.dense_size + 4)
    coupled = min(prior.dense_size, prior.layout.width + 64)  # further columns are stored sparse
    row = coupled + prior.terms[-1].block_size + 2
    return 16 * prior.dense_size**2 + 8 * (prior.size - prior.dense_size) * row


class _Fits:
    """Fits at given scales, each started from the nearest of the recent ones."""

    def __init__(self, data: Method, prior: Prior, layout: Layout) -> None:
        self.data, self.prior, self.shift = data, prior, layout.shift
        self.warm = data.follows_prior or prior.heavy_tailed is not None
        kept = np.clip(_WARM_START_BYTES // (data.state_bytes + _node_bytes(prior)), 1, 200)
        self.recent = deque([_Fit(prior.start + 1e9, data.first, None, np.inf)], int(kept))
        self.best, self.count = -np.inf, 0
        self.progress = Progress("integrating over the variance parameters")
        self.searched = deque[tuple[_Fit, Normalised]](maxlen=0)  # which may become nodes
        stacks = not self.warm and data.first.factor.precision.stacks and prior.dense_size < 100
        self.stack = _STACK_BYTES // _node_bytes(prior) if stacks else 1

    def at(self, theta: Array, searching: bool) -> tuple[_Fit, Normalised]:
        """At one value of the hyperparameters, or at a stack of them if no warm start is needed."""
        if known := [pair for pair in self.searched if np.array_equal(pair[0].theta, theta)]:
            return known[0]
        self.count += 1
        self.progress.report(f"at their value number {self.count:,}")
        near, light = self.recent[0], self.best - _LIGHT
        if self.warm:
            gaps = np.array([fit.theta for fit in self.recent]) - theta
            near = self.recent[int((gaps**2).sum(axis=1).argmin())]
        density, found, sites = self.prior.at(theta, self.shift), near.found, None
        rough = (searching or near.log_joint < light) and not self.prior.heavy_tailed
        if self.prior.heavy_tailed:

            def find(density: Quadratic) -> Quadratic:
                nonlocal found
                found = self.data.find(theta, density, found, False)
                return found.factor

            density, sites = settle(
                find, self.data.follows_prior, density, self.prior, theta, near.sites
            )
        else:
            found = self.data.find(theta, density, found, rough)
        posterior = (found.factor + density).normalised
        fit = _Fit(theta, found, sites, posterior.log_mass + self.prior.log_hyperprior(theta))
        if self.warm:
            self.recent.appendleft(fit)
            self.best = max(self.best, fit.log_joint)
            if rough and not searching and fit.log_joint >= light:
                return self.at(theta, searching)  # heavier than it looked
        return fit, posterior

    def with_gradient(self, theta: Array) -> tuple[float, Array]:
        return self._slopes(theta)[:2]

    def slopes(self, theta: Array) -> tuple[float, Array, Array]:
        try:
            return self._slopes(theta)
        except FAILURES:
            return -np.inf, 0 * theta, 1 + 0 * theta

    def _slopes(self, theta: Array) -> tuple[float, Array, Array]:
        """log p(y, θ), and its gradient: that of E log p(y, w, θ), by Fisher's identity.

        The last part is that expectation's curvature along each axis.
        """
        fit, posterior = self.at(theta, searching=True)
        self.searched.append((fit, posterior))
        prior, sites = self.prior, fit.sites
        of_prior, trace = prior.expectation(posterior, self.shift)
        used = prior.size - trace(theta) - (sites.trace if sites else 0.0)
        of_data = self.data.expectation(theta, fit.found, posterior, used)

        def expected(points: Array) -> Array:
            total = of_prior(points) + of_data(points) + prior.log_hyperprior(points)
            return floats(total + (sites.expectation(prior, theta, points) if sites else 0.0))

        steps = _DIFFERENCE * np.eye(len(theta))
        here, above, below = np.split(
            expected(theta + np.vstack([0 * theta, steps, -steps])), [1, 1 + len(theta)]
        )
        curvature = np.maximum(np.abs(2 * here - above - below) / _DIFFERENCE**2, 0.5)
        return float(fit.log_joint), (above - below) / (2 * _DIFFERENCE), curvature

    def nodes(self, points: Array) -> list[tuple[float, _Node | None]]:
        """Each point's log p(y, θ) and its Gaussian. Far out, the prior may be as good as flat."""
        if len(points) > self.stack:
            return [
                pair
                for part in slices(len(points), self.stack)
                for pair in self.nodes(points[part])
            ]
        try:
            fit, posterior = self.at(points[0] if len(points) == 1 else points, False)
        except FAILURES:
            if not self.prior.hyperparameters:
                raise
            halves = np.array_split(points, 2) if len(points) > 1 else []
            return [pair for half in halves for pair in self.nodes(half)] or [(-np.inf, None)]
        if len(points) == 1:
            mean = self.data.mean(fit.theta, fit.found, posterior, fit.log_joint)
            trouble = fit.found.unconverged or (fit.sites.unconverged if fit.sites else "")
            return [(float(fit.log_joint), _Node(mean, posterior.factorisation, trouble))]
        each = zip(
            posterior.mean,
            map(posterior.factorisation.__getitem__, range(len(points))),
            strict=True,
        )
        return list(zip(fit.log_joint.tolist(), (_Node(*pair) for pair in each), strict=True))


def _work(data: Method, prior: Prior, fits: _Fits) -> float:
    """Return roughly the microseconds that one fit takes."""
    own = (
        prior.dense_size**3 / 2e4
        + prior.dense_size**2 / 20
        + prior.size * min(prior.dense_size, 64) / 100
    )
    if prior.layout.is_sparse and (pattern := prior.planner.pattern):
        own += pattern.work * (1 + 3 * data.follows_prior)
    return own + data.row_work + 300 / fits.stack


def _by_design(
    fits: _Fits, start: Array, work: float, budget: int
) -> tuple[Nodes, float, list[Any], float] | None:
    """Where a lattice would be slow.

    Few rows leave the hyperparameters too skewed, and need far less.
    """
    prior, lattice = fits.prior, _LATTICE_FITS[min(len(start), 5)]
    patience = _PATIENCE if fits.data.weight > 2000 else 15 * _PATIENCE
    roomy, costly = min(lattice, _SEPARATE_FITS) <= budget, work > _COSTLY
    if len(start) < 2 - costly or prior.heavy_tailed or (lattice * work < patience and roomy):
        return None
    fits.searched = deque(maxlen=3 * len(start) + 1) if costly and not fits.warm else fits.searched
    if (found := designed(fits.slopes, fits.nodes, start, costly)) is None:
        return None
    affordable = (
        min(lattice, budget) * work < _LONG_WAIT and min(lattice, _SEPARATE_FITS) < 2 * budget
    )
    return None if found[3] > _SOUND_DESIGN and affordable else found


def integrate(data: Method, prior: Prior, layout: Layout, start: Array) -> Posterior:
    limits.require_memory(
        (2 * len(start) + 3) * _node_bytes(prior) / 8 * bool(len(start)),
        f"A posterior of {prior.size:,} coefficients mixed over {len(start)} hyperparameters",
        "Use fewer columns or levels, or one kind of prior for all coefficients.",
        limits.MIXTURE_BYTES,
    )
    fits = _Fits(data, prior, layout)
    budget = int(np.clip(limits.MIXTURE_BYTES // 6 // _node_bytes(prior), FEWEST_NODES, 3000))
    budget = budget if fits.stack > 1 else min(budget, _SEPARATE_FITS)
    found = _by_design(fits, start, _work(data, prior, fits), budget)
    nodes, log_evidence, kept, error = found or (
        *best_rule(fits.nodes, *find_peak(fits.with_gradient, start), budget),
        0.0,
    )
    means, factorisations, troubles = zip(*kept, strict=True)
    posterior = Posterior(
        prior, layout, nodes, np.array(means), Factorised(factorisations), log_evidence
    )
    troubled = nodes.weights * [bool(trouble) for trouble in troubles]
    if troubled.sum() > _IGNORED_WEIGHT:
        posterior = posterior.noting(Unconverged, troubles[troubled.argmax()])
    if error > _SOUND_DESIGN:
        return posterior.noting(
            ApproximationWarning,
            f"The {len(start)} variance parameters are so entangled that the interval limits of "
            f"the sds may be off by about {error / 2:.1f} sd. Fewer terms, or narrower priors on "
            "their sds, make them finer.",
        )
    return posterior.noting(ApproximationWarning, roughness(nodes, prior.reported(nodes.points)))


def of_fixed_factor(
    factor: Quadratic, prior: Prior, layout: Layout, weight: float = 0.0
) -> Posterior:
    """For a factor that does not change with the hyperparameters. One multiplier has a shortcut."""
    if not (prior.hyperparameters or prior.heavy_tailed):
        one = (factor + prior.at(prior.start, layout.shift)).normalised
        covariances = Factorised((one.factorisation,))
        return Posterior(
            prior, layout, Nodes.single(prior.start), one.mean[None], covariances, one.log_mass
        )
    if spectral.applies(prior):
        data = spectral.LeastSquares.of(layout.move_factor(factor, prior.layout.shift))
        return spectral.moved(spectral.solve(data, prior, fine=False), layout)
    return integrate(Method(FactorAt(factor), weight=weight), prior, layout, prior.start)

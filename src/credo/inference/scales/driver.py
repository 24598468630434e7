"""The posterior as a mixture over the scales θ.

Given θ, the data's factor times the prior is a Gaussian, whose integral is p(y | θ). That times
p(θ) weighs it (Rue, Martino and Chopin, 2009).
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from credo import limits
from credo.algebra.factorisation import Factorisation, SingularError
from credo.algebra.quadratic import Normalised, Quadratic
from credo.arrays import Array, floats, slices
from credo.design.layout import Layout
from credo.distributions.covariances import Factorised
from credo.distributions.nodes import Nodes
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, CredoWarning, collecting_warnings, issue, warn
from credo.inference.methods.relevance import Sites, settle
from credo.inference.scales import spectral
from credo.inference.scales.design import designed
from credo.inference.scales.mode import find_mode
from credo.inference.scales.rules import best_rule, warn_if_rough
from credo.progress import Progress
from credo.terms.prior import Prior

_WARM_START_BYTES, _STACK_BYTES = 2**27, 2**22
_SEPARATE_FITS = 1400  # the most, where each value of the scales needs a call of its own
FEWEST_NODES = 30
_DIFFERENCE = 2e-4
_LATTICE_FITS, _PATIENCE, _LONG_WAIT = (1, 12, 65, 300, 900, 4750), 2e5, 3e7  # then microseconds
_COSTLY = 3e4
_SOUND_DESIGN = 0.2  # the error of its log density
_LIGHT = 3.0  # a fall in log density, beyond which a node has little say in the moments
_FAILURES = (SingularError, np.linalg.LinAlgError)


class Found(NamedTuple):
    """The data's factor at one value of the scales, and what the next search can start from."""

    factor: Quadratic
    state: Any = None


@dataclass(eq=False)
class Data:
    """The data's factor as a function of the scales. This one does not change with them."""

    first: Found
    weight: float = field(default=0.0, kw_only=True)  # of the rows
    follows_prior = False  # then it is sought again for each value; else a stack is taken at once
    state_bytes = 0
    row_work = 0.0  # roughly the microseconds that it spends on the rows, for each value

    def find(self, scales: Array, density: Quadratic, near: Found, rough: bool) -> Found:
        """Under the prior `density`. If `rough`, only its evidence must be close."""
        return self.first

    def expectation(
        self, scales: Array, found: Found, posterior: Normalised, used: float
    ) -> Callable[[Array], Any]:
        """E log p(y | w, θ) as a function of θ, but for a constant. `used` is tr(precision S)."""
        return lambda _: 0.0

    def mean(self, scales: Array, found: Found, posterior: Normalised, log_joint: float) -> Array:
        """Called once for each node that is kept."""
        return posterior.mean


class _Fit(NamedTuple):
    scales: Array
    found: Found
    sites: Sites | None
    log_joint: Any


class _Node(NamedTuple):
    mean: Array
    factorisation: Factorisation
    warnings: list[CredoWarning]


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

    def __init__(self, data: Data, prior: Prior, layout: Layout) -> None:
        self.data, self.prior, self.shift = data, prior, layout.shift
        self.warm = data.follows_prior or prior.heavy_tailed is not None
        kept = np.clip(_WARM_START_BYTES // (data.state_bytes + _node_bytes(prior)), 1, 200)
        self.recent = deque([_Fit(prior.start + 1e9, data.first, None, np.inf)], int(kept))
        self.best, self.count = -np.inf, 0
        self.progress = Progress("integrating over the variance parameters")
        self.searched = deque[tuple[_Fit, Normalised]](maxlen=0)  # which may become nodes
        stacks = not self.warm and data.first.factor.precision.stacks and prior.dense_size < 100
        self.stack = _STACK_BYTES // _node_bytes(prior) if stacks else 1

    def at(self, scales: Array, searching: bool) -> tuple[_Fit, Normalised]:
        """At one value of the scales, or at a stack of them if no warm start is needed."""
        if known := [pair for pair in self.searched if np.array_equal(pair[0].scales, scales)]:
            return known[0]
        self.count += 1
        self.progress.report(f"at their value number {self.count:,}")
        near, light = self.recent[0], self.best - _LIGHT
        if self.warm:
            gaps = np.array([fit.scales for fit in self.recent]) - scales
            near = self.recent[int((gaps**2).sum(axis=1).argmin())]
        density, found, sites = self.prior.at(scales, self.shift), near.found, None
        rough = (searching or near.log_joint < light) and not self.prior.heavy_tailed
        if self.prior.heavy_tailed:

            def find(density: Quadratic) -> Quadratic:
                nonlocal found
                found = self.data.find(scales, density, found, False)
                return found.factor

            density, sites = settle(
                find, self.data.follows_prior, density, self.prior, scales, near.sites
            )
        else:
            found = self.data.find(scales, density, found, rough)
        posterior = (found.factor + density).normalised
        fit = _Fit(scales, found, sites, posterior.log_mass + self.prior.log_scale_density(scales))
        if self.warm:
            self.recent.appendleft(fit)
            self.best = max(self.best, fit.log_joint)
            if rough and not searching and fit.log_joint >= light:
                return self.at(scales, searching)  # heavier than it looked
        return fit, posterior

    def with_gradient(self, scales: Array) -> tuple[float, Array]:
        return self._slopes(scales)[:2]

    def slopes(self, scales: Array) -> tuple[float, Array, Array]:
        try:
            return self._slopes(scales)
        except _FAILURES:
            return -np.inf, 0 * scales, 1 + 0 * scales

    def _slopes(self, scales: Array) -> tuple[float, Array, Array]:
        """log p(y, θ), and its gradient: that of E log p(y, w, θ), by Fisher's identity.

        The last part is that expectation's curvature along each axis.
        """
        with collecting_warnings():
            fit, posterior = self.at(scales, searching=True)
        self.searched.append((fit, posterior))
        prior, sites = self.prior, fit.sites
        of_prior, trace = prior.expectation(posterior, self.shift)
        used = prior.size - trace(scales) - (sites.trace if sites else 0.0)
        of_data = self.data.expectation(scales, fit.found, posterior, used)

        def expected(points: Array) -> Array:
            total = of_prior(points) + of_data(points) + prior.log_scale_density(points)
            return floats(total + (sites.expectation(prior, scales, points) if sites else 0.0))

        steps = _DIFFERENCE * np.eye(len(scales))
        here, above, below = np.split(
            expected(scales + np.vstack([0 * scales, steps, -steps])), [1, 1 + len(scales)]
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
            with collecting_warnings() as warnings:
                fit, posterior = self.at(points[0] if len(points) == 1 else points, False)
        except _FAILURES:
            if not self.prior.scales:
                raise
            halves = np.array_split(points, 2) if len(points) > 1 else []
            return [pair for half in halves for pair in self.nodes(half)] or [(-np.inf, None)]
        if len(points) == 1:
            mean = self.data.mean(fit.scales, fit.found, posterior, fit.log_joint)
            return [(float(fit.log_joint), _Node(mean, posterior.factorisation, warnings))]
        each = zip(
            posterior.mean,
            map(posterior.factorisation.__getitem__, range(len(points))),
            strict=True,
        )
        return list(zip(fit.log_joint.tolist(), (_Node(*pair, []) for pair in each), strict=True))


def _work(data: Data, prior: Prior, fits: _Fits) -> float:
    """Roughly the microseconds of one fit."""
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
) -> tuple[Nodes, float, list[Any]] | None:
    """Where a lattice would be slow. Few rows leave the scales too skewed, and need far less."""
    prior, lattice = fits.prior, _LATTICE_FITS[min(len(start), 5)]
    patience = _PATIENCE if fits.data.weight > 2000 else 15 * _PATIENCE
    roomy, costly = min(lattice, _SEPARATE_FITS) <= budget, work > _COSTLY
    if len(start) < 2 - costly or prior.heavy_tailed or (lattice * work < patience and roomy):
        return None
    fits.searched = deque(maxlen=3 * len(start) + 1) if costly and not fits.warm else fits.searched
    if (found := designed(fits.slopes, fits.nodes, start, costly)) is None:
        return None
    if found[3] > _SOUND_DESIGN:
        if min(lattice, budget) * work < _LONG_WAIT and min(lattice, _SEPARATE_FITS) < 2 * budget:
            return None
        warn(
            ApproximationWarning,
            f"The {len(start)} unknown scales are so entangled that the interval ends of the sds "
            f"may be off by about {found[3] / 2:.1f} sd. Fewer terms, or firmer priors on their "
            "sds, make them finer.",
        )
    return found[:3]


def integrate(data: Data, prior: Prior, layout: Layout, start: Array) -> Posterior:
    limits.require_memory(
        (2 * len(start) + 3) * _node_bytes(prior) / 8 * bool(len(start)),
        f"A posterior of {prior.size:,} coefficients mixed over {len(start)} unknown scales",
        "Use fewer columns or levels, or one kind of prior for all coefficients.",
        limits.MIXTURE_BYTES,
    )
    fits = _Fits(data, prior, layout)
    budget = int(np.clip(limits.MIXTURE_BYTES // 6 // _node_bytes(prior), FEWEST_NODES, 3000))
    budget = budget if fits.stack > 1 else min(budget, _SEPARATE_FITS)
    found = _by_design(fits, start, _work(data, prior, fits), budget)
    nodes, log_evidence, kept = found or best_rule(
        fits.nodes, *find_mode(fits.with_gradient, start), budget
    )
    means, factorisations, warnings = zip(*kept, strict=True)
    warn_if_rough(nodes, prior.reported(nodes.points))
    troubled = np.array([bool(raised) for raised in warnings])
    if nodes.weights @ troubled > 0.02:
        issue(warnings[int((nodes.weights * troubled).argmax())][0])
    return Posterior(
        prior, layout, nodes, np.array(means), Factorised(factorisations), log_evidence
    )


def of_fixed_factor(
    factor: Quadratic, prior: Prior, layout: Layout, weight: float = 0.0
) -> Posterior:
    """For a factor that does not change with the scales. One multiplier has a shortcut."""
    if not (prior.scales or prior.heavy_tailed):
        one = (factor + prior.at(prior.start, layout.shift)).normalised
        covariances = Factorised((one.factorisation,))
        return Posterior(
            prior, layout, Nodes.single(prior.start), one.mean[None], covariances, one.log_mass
        )
    if spectral.applies(prior):
        data = spectral.LeastSquares.of(layout.move_factor(factor, prior.layout.shift))
        return spectral.moved(spectral.solve(data, prior, fine=False), layout)
    return integrate(Data(Found(factor), weight=weight), prior, layout, prior.start)

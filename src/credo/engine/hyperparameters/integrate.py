"""The posterior as a mixture over the hyperparameters θ.

Given θ, the data's factor times the prior is a Gaussian, whose integral is p(y | θ). That times
p(θ) weighs it (Rue, Martino and Chopin, 2009).
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credo import limits
from credo.arrays import Array, compacted, floats, slices
from credo.engine.hyperparameters import spectral
from credo.engine.hyperparameters.heavy_tails import Sites, settle
from credo.engine.hyperparameters.method import FactorAt, Method
from credo.engine.hyperparameters.mode import by_differences, by_gradients, find_peak
from credo.engine.hyperparameters.rules import CLOUD, MOST_ON_LATTICE, Integral, best_rule
from credo.engine.hyperparameters.sparse_design import MANY, Effort, designed, designed_near
from credo.errors import Unconverged
from credo.linalg.factorisation import FAILURES, Factorisation
from credo.linalg.precision import Precision
from credo.linalg.quadratic import Normalised, Quadratic
from credo.posterior.covariances import Factorised
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.posterior.recipe import Recipe, Refactorised
from credo.priors.hyperpriors import PartialCorrelation
from credo.progress import Progress
from credo.rows.layout import Layout
from credo.terms.group import Effects
from credo.terms.prior import Prior
from credo.threads import in_order

# The memory for recent fits to start from, and for a stack of fits that stays in the cache.
_WARM_START_BYTES, _STACK_BYTES = 2**27, 2**23
_SEPARATE_FITS = 1400  # the most, where each value of θ needs a call of its own
FEWEST_NODES = 30  # that a coarse lattice in two dimensions needs
_DIFFERENCE = 2e-4  # a step in θ, at which rounding and bias in a second difference are both small
# Of a lattice or of weighted points, by their dimensions.
_USUAL_FITS = (1, 12, 65, 300, 900, 20_000)
# In microseconds: the time that such a rule may take; and the time of one fit from which the fits
# along a sparse design's axes also serve as its nodes.
_PATIENCE, _COSTLY = 2e5, 3e4
# With no more rows, or with more correlations, the posterior of θ is usually skewed.
_FEW_ROWS, _FEW_CORRELATIONS = 2000, 2
_FEW_LEVELS = 25  # of a factor, below which the log of its sd is uncertain by over 0.15
# The variance that θ adds to a coefficient, over its own, from which a design gets so many nodes.
_STEADY, _MANY_NODES = 0.25, 32
_FURTHEST = 200.0  # from the start of θ, past which the square of an sd could underflow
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
    multiple: float = 1.0  # of the data's precision
    unconverged: str = ""
    of_data: Precision | None = (
        None  # if it has its own, which is far smaller than the factorisation
    )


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
        self._rough: Callable[[Array], Array] | None = None
        self.progress = Progress("integrating over the variance parameters")
        self.searched = deque[tuple[_Fit, Normalised]](maxlen=0)  # which may become nodes
        stacks = not self.warm and data.first.factor.precision.stacks and prior.dense_size < 100
        self.stack = max(_STACK_BYTES // _node_bytes(prior), 1) if stacks else 1
        self.is_cheap = self.stack > 1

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
        if self.warm and not found.unconverged:  # which would mislead the fits near it
            self.recent.appendleft(fit)
            self.best = max(self.best, fit.log_joint)
            if rough and not searching and fit.log_joint >= light:
                return self.at(theta, searching)  # heavier than it looked
        return fit, posterior

    def rough(self, cloud: Array) -> Callable[[Array], Array]:
        """Return `Prior.rough_density`. It is found once, at the middle of the first cloud."""
        if self._rough is None:
            self._rough, centre = self.prior.log_hyperprior, np.median(cloud, axis=0)
            with suppress(*FAILURES):
                self._rough = self.prior.rough_density(centre, self.at(centre, True)[1])
        return self._rough

    def with_gradient(self, theta: Array) -> tuple[float, Array]:
        return self._slopes(theta, strict=False)[:2]

    def values(self, points: Array) -> Array:
        """Return log p(y, θ) at a stack of values."""
        if len(points) > self.stack:
            parts = [points[at] for at in slices(len(points), self.stack)]
            return np.concatenate(list((in_order if self.stack > 1 else map)(self.values, parts)))
        try:
            return floats(
                self.at(points if self.stack > 1 else points[0], False)[0].log_joint
            ).ravel()
        except FAILURES:
            return floats([value for value, _ in self.nodes(points)])

    def peak(self, start: Array) -> tuple[Array, Array]:
        """Where a stack costs little more than one fit, differences are quicker than gradients."""
        if len(start) > 0 and len(start) ** 2 + len(start) < self.stack // 4:
            return find_peak(partial(by_differences, self.values), start)
        return find_peak(partial(by_gradients, self.with_gradient), start)

    def slopes(self, theta: Array) -> tuple[float, Array, Array]:
        try:
            return self._slopes(theta, strict=True)
        except FAILURES:
            return -np.inf, 0 * theta, 1 + 0 * theta

    def _slopes(self, theta: Array, strict: bool) -> tuple[float, Array, Array]:
        """log p(y, θ), and its gradient: that of E log p(y, w, θ), by Fisher's identity.

        The last part is that expectation's curvature along each axis. If `strict`, a fit that did
        not converge is a failure.
        """
        if np.abs(theta - self.prior.start).max() > _FURTHEST:
            raise np.linalg.LinAlgError("The hyperparameters are out of range.")
        fit, posterior = self.at(theta, searching=True)
        if strict and fit.found.unconverged:
            raise np.linalg.LinAlgError(fit.found.unconverged)
        self.searched.append((fit, posterior))
        prior, sites = self.prior, fit.sites
        if self.data.is_skewed(prior):
            posterior = replace(
                posterior, mean=self.data.mean(theta, fit.found, posterior, -np.inf)
            )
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
        if not np.isfinite([*above, *below, *here, fit.log_joint]).all():
            raise np.linalg.LinAlgError("The density of the hyperparameters is not finite here.")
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
        is_single = self.stack == 1 or not points.size
        try:
            fit, posterior = self.at(points[0] if is_single else points, False)
        except FAILURES:
            if not self.prior.hyperparameters:
                raise
            halves = np.array_split(points, 2) if len(points) > 1 else []
            return [pair for half in halves for pair in self.nodes(half)] or [(-np.inf, None)]
        if is_single:
            return [(float(fit.log_joint), self._node(fit, posterior))]
        each = map(posterior.factorisation.__getitem__, range(len(points)))
        nodes = map(_Node, posterior.mean, each, self.data.multiple(points).tolist())
        return list(zip(fit.log_joint.tolist(), nodes, strict=True))

    def _node(self, fit: _Fit, posterior: Normalised) -> _Node:
        mean = self.data.mean(fit.theta, fit.found, posterior, fit.log_joint)
        trouble = fit.found.unconverged or (fit.sites.unconverged if fit.sites else "")
        multiple, own = float(self.data.multiple(fit.theta)), fit.found.factor.precision
        node = _Node(mean, posterior.factorisation, multiple, trouble)
        if self.data.follows_prior and sparse.issparse(head := compacted(own.head)):
            return node._replace(of_data=replace(own, head=head))
        return node

    def covariances(self, points: Array, kept: list[_Node]) -> Factorised:
        """With the recipe for them, where that makes a model file smaller."""
        factorisations = tuple(node.factorisation for node in kept)
        of_data = tuple(node.of_data for node in kept if node.of_data)
        if not self.warm and self.data.has_one_precision and len(kept) > 1:
            of_data = (self.data.first.factor.precision,)
        elif self.prior.heavy_tailed or len(of_data) < len(kept):
            return Factorised(factorisations)
        multiples = floats([node.multiple for node in kept])
        recipe = Recipe(self.prior, self.shift, points, of_data, multiples, self.stack)
        return Refactorised(factorisations, recipe)


def _work(data: Method, prior: Prior, fits: _Fits) -> float:
    """Return roughly the microseconds that one fit takes."""
    own = (
        prior.dense_size**3 / 2e4
        + prior.dense_size**2 / 20
        + prior.size * min(prior.dense_size, 64) / 100
    )
    if prior.layout.is_sparse and (pattern := prior.planner.pattern):
        own += pattern.work * (1 + 3 * data.follows_prior)
    elif data.follows_prior:
        own *= 4  # it factorises at each of its steps
    return own + data.row_work + 300 / fits.stack


def _has_few_levels(prior: Prior) -> bool:
    """Whether some sd has so long a tail that a few nodes could not show its effects."""
    return any(len(term.group.levels) < _FEW_LEVELS for term in prior.terms_of(Effects))


def _nodes_needed(prior: Prior, budget: int, found: Integral[Any] | None) -> int:
    """A few Gaussians are too few where the reported coefficients change much with θ."""
    wanted = _MANY_NODES * (3 if _has_few_levels(prior) else 1)
    most = min(max(wanted, 2 * len(prior.hyperparameters) + 3), budget)
    if found is None:
        return most
    weights, count = found[0].weights, prior.layout.width * prior.layout.predictors
    means = np.array([node.mean[:count] for node in found[2]])
    within = np.array([node.factorisation.leading_variances(count) for node in found[2]])
    average = weights @ within
    between = weights @ (means - weights @ means) ** 2 / average
    unevenness = weights @ (within / average - 1) ** 2
    change = float(np.max(between + 2 * unevenness, initial=0))
    return most if change > _STEADY else len(weights)


def _by_design(
    fits: _Fits, start: Array, work: float, budget: int, near: Nodes | None
) -> Integral[Any] | None:
    """Return the integral from a sparse design, if another rule would be slow."""
    prior, size = fits.prior, len(start)
    if prior.residuals and size > MOST_ON_LATTICE:
        return designed(fits, start, Effort.GUIDED, partial(_nodes_needed, prior, budget))
    has_few_rows, costly = fits.data.weight <= _FEW_ROWS, work > _COSTLY
    patience = _PATIENCE * (1 if not has_few_rows else 15 if _has_few_levels(prior) else 5)
    usual = _USUAL_FITS[min(size, MOST_ON_LATTICE + 1)]
    if size > MOST_ON_LATTICE:
        is_quick = size < MANY and usual * work < 2 * patience
    else:  # with few rows, a design takes as many fits as a lattice of two dimensions
        is_quick = usual * work < patience or (has_few_rows and size <= 2)
        is_quick &= min(usual, _SEPARATE_FITS) <= budget
    if size < 2 - costly or prior.heavy_tailed or is_quick:
        return None
    if near and (has_few_rows or len(start) > 2):
        cloud, count = near.even_sample(CLOUD), _nodes_needed(prior, budget, None)
        return designed_near(fits, cloud, count)
    fits.searched = deque(maxlen=3 * len(start) + 1) if costly and not fits.warm else fits.searched
    correlations = sum(isinstance(own.prior, PartialCorrelation) for own in prior.hyperparameters)
    is_skewed = has_few_rows or correlations > _FEW_CORRELATIONS
    effort = Effort.FULL if is_skewed else Effort.LEAST if costly else Effort.USUAL
    return designed(fits, start, effort, partial(_nodes_needed, prior, budget))


def integrate(
    data: Method, prior: Prior, layout: Layout, start: Array, near: Nodes | None = None
) -> Posterior:
    """`near` is the posterior of θ under a rougher method, if one was tried."""
    limits.require_memory(
        (2 * len(start) + 3) * _node_bytes(prior) / 8 * bool(len(start)),
        f"A posterior of {prior.size:,} coefficients mixed over {len(start)} hyperparameters",
        "Use fewer columns or levels, or one kind of prior for all coefficients.",
        limits.MIXTURE_BYTES,
    )
    fits = _Fits(data, prior, layout)
    budget = int(np.clip(limits.MIXTURE_BYTES // 6 // _node_bytes(prior), FEWEST_NODES, 3000))
    budget = budget if fits.stack > 1 else min(budget, _SEPARATE_FITS)
    found = _by_design(fits, start, _work(data, prior, fits), budget, near)
    nodes, log_evidence, kept = found or best_rule(
        fits.nodes,
        *fits.peak(start),
        prior,
        budget,
        stacked=fits.values if fits.stack > 1 else None,
    )
    means, troubles = np.array([node.mean for node in kept]), [node.unconverged for node in kept]
    posterior = Posterior(
        prior, layout, nodes, means, fits.covariances(nodes.points, kept), log_evidence
    )
    troubled = nodes.weights * [bool(trouble) for trouble in troubles]
    if troubled.sum() > _IGNORED_WEIGHT:
        posterior = posterior.noting(Unconverged, troubles[troubled.argmax()])
    return posterior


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

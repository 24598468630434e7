"""The posterior: Gaussians (or Student-t's) mixed over the hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from credo.arrays import Array, Indices, Mask, floats
from credo.errors import CredoWarning, Unconverged
from credo.families.strata import Baselines
from credo.linalg.roots import triangular
from credo.posterior.covariances import Covariances, SharedBasis, Sketch
from credo.posterior.draws import FOR_ROWS, Binned, Draws
from credo.posterior.nodes import Nodes
from credo.posterior.skewness import Skewness
from credo.rows.layout import Layout
from credo.terms.base import NOISE
from credo.terms.group import Effects
from credo.terms.prior import Prior

# Below these, pooling the components moves a quantile by less than about 1e-4 sd.
_POOLED_MEAN_SQUARE, _POOLED_VARIANCE_CHANGE = 4e-3, 5e-3


@dataclass(frozen=True, eq=False)
class Posterior:
    """With finite degrees of freedom, the noise is integrated out and the components are t.

    With `draws`, those are the posterior, and the components are only where they started.
    """

    prior: Prior
    layout: Layout
    nodes: Nodes
    means: Array  # components x coefficients
    covariances: Covariances
    log_evidence: float
    method: str = "exact"
    degrees_of_freedom: float = np.inf
    reason: str = ""  # for the method
    draws: Draws | None = None
    level_error: float = 0.0  # of the interval limits of single levels, where that was let stand
    modes: Indices | None = None  # if there are several, the one that each component lies at
    skewness: Skewness | None = None  # if the components are bent out of their Gaussian shape
    baselines: Baselines | None = None  # of the hazard, if the coefficients do not hold them
    mixture_weights: Array | None = None  # of each choice among the components of Mixture priors
    findings: tuple[CredoWarning, ...] = ()  # what the engine noticed on its way; never stored

    def noting(self, kind: type[CredoWarning], message: str) -> "Posterior":
        """Return it with one more finding, unless the message is empty."""
        return self.noting_all([kind(message)] if message else [])

    def noting_all(self, found: Sequence[CredoWarning]) -> "Posterior":
        return replace(self, findings=(*self.findings, *found)) if found else self

    @property
    def is_unconverged(self) -> bool:
        return any(isinstance(finding, Unconverged) for finding in self.findings)

    @cached_property
    def gaussian(self) -> "Posterior":
        """The mixture of Gaussians alone, without any draws or skew."""
        if self.draws:
            return replace(self, draws=None, method=self.draws.start)
        return replace(self, skewness=None) if self.skewness else self

    @cached_property
    def binned(self) -> Binned | None:
        """The draws that predictions use."""
        return (
            Binned(self.draws.thinned(FOR_ROWS), self.parameters, self.modes)
            if self.draws
            else None
        )

    @property
    def is_sketch(self) -> bool:
        return isinstance(self.covariances, Sketch)

    @property
    def weights(self) -> Array:
        return self.nodes.weights

    @cached_property
    def mean(self) -> Array:
        if self.draws:
            return floats(self.draws.values.mean(axis=1))
        return floats(self.means[0] + self.weights @ (self.means - self.means[0]))

    @cached_property
    def diagonals(self) -> Array:
        return self.covariances.diagonals()

    @cached_property
    def variance(self) -> Array:
        """The variance of each coefficient, with the intercept at the layout's shift."""
        if self.draws:
            return floats(self.draws.values.var(axis=1))
        return floats(
            self.weights @ (self.inflation * self.diagonals + (self.means - self.mean) ** 2)
        )

    @property
    def noise(self) -> Array:
        return self.prior.noise_at(self.nodes.points)

    @property
    def parameters(self) -> Array:
        """The logs of the family's own parameters, in each component."""
        return self.nodes.points[:, : self.prior.parameters]

    def new_level_roots(self) -> list[Array]:
        """Return the root of the covariance of a new level's effects, by term and component."""
        named, nothing = self.prior.named(self.nodes.points), np.zeros((len(self.weights), 1, 1))
        roots = [term.new_level_root(named) for term in self.prior.terms_of(Effects)]
        return roots + [nothing] * len(self.prior.fields)  # a forecast has coefficients

    @property
    def inflation(self) -> float:
        """A component's variance over its squared scale."""
        return 1 / (1 - 2 / self.degrees_of_freedom) if self.degrees_of_freedom > 2 else np.inf

    @cached_property
    def _far_tail(self) -> Mask:
        points = self.nodes.points
        if self.degrees_of_freedom < np.inf:  # the noise comes first, and is integrated out
            points = points[:, 1:] - points[:, :1]
        return np.asarray((self.weights < 1e-8) & (points > self.weights @ points).any(axis=1))

    def diverges(self, per_component: Array) -> Mask:
        """Whether each mean over the hyperparameters rests on their far upper tail, and so is
        infinite.

        The components run along the last axis.
        """
        tail = self._far_tail
        in_tail = per_component[..., tail] @ self.weights[tail]
        return np.asarray(in_tail > 0.02 * (per_component @ self.weights))

    @cached_property
    def has_variance(self) -> bool:
        """Whether every coefficient has."""
        if self.degrees_of_freedom <= 2:
            return False
        return not (self._far_tail.any() and self.diverges(self.diagonals.T).any())

    @cached_property
    def pooled(self) -> "Posterior | None":
        """One component with this mean and covariance, where that is cheap to form."""
        if self.draws or self.skewness:
            return None
        if len(self.weights) == 1:
            return self
        if not isinstance(self.covariances, SharedBasis) or not self.has_variance:
            return None
        within = self.covariances.basis * np.sqrt(self.weights @ self.covariances.variances)
        between = (self.means - self.mean) * np.sqrt(self.weights / self.inflation)[:, None]
        root = triangular(np.concatenate([within.T, between])).T
        point = self.weights @ self.nodes.points
        if NOISE in self.prior.position:
            point[self.prior.position[NOISE]] = np.log(self.weights @ self.noise**2) / 2
        return replace(
            self,
            nodes=Nodes.single(point),
            means=self.mean[None, :],
            covariances=SharedBasis(root, np.ones((1, len(root)))),
        )

    @cached_property
    def compact(self) -> "Posterior":
        """The pooled posterior where the hyperparameters hardly matter, as on large data; else this
        one.
        """
        shared = self.covariances
        if len(self.weights) == 1 or not isinstance(shared, SharedBasis) or not self.has_variance:
            return self
        variances = np.column_stack([shared.variances, self.noise**2])
        average = self.weights @ variances
        if (self.weights @ (variances / average - 1) ** 2).max() > _POOLED_VARIANCE_CHANGE**2:
            return self
        moves = np.linalg.solve(shared.basis, (self.means - self.mean).T)
        if (moves**2 @ self.weights / average[:-1]).sum() > _POOLED_MEAN_SQUARE:
            return self
        return self.pooled or self

    def tail_factors(self, count: int, random: np.random.Generator) -> Array:
        """Draws of what turns a normal into a component's t."""
        df = self.degrees_of_freedom
        return np.sqrt(df / random.chisquare(df, count)) if df < np.inf else np.ones(count)

    def stretched(self, stretch: Array) -> "Posterior":
        """Return the posterior of w + `stretch` @ (the first coefficients, less their mean)."""
        first, size = stretch.shape[1], self.prior.dense_size

        def moved(values: Array) -> Array:
            return floats(values + stretch @ (values[:first] - self.mean[:first, None]))

        head = np.eye(size)
        head[:, :first] += stretch[:size]
        draws = self.draws and replace(self.draws, values=moved(self.draws.values))
        covariances = self.covariances.stretched(head)
        return replace(self, means=moved(self.means.T).T, covariances=covariances, draws=draws)

    def draw(self, count: int, random: np.random.Generator) -> tuple[Indices, Array, Array]:
        """Each draw's component, its coefficients (a column each) and its noise sd."""
        if self.draws:
            stored = len(self.draws.components)
            at = np.resize(random.permutation(stored), count)
            components = self.draws.components[at]
            return components, self.draws.values[:, at], self.noise[components]
        components = random.choice(len(self.weights), count, p=self.weights)
        stretch = self.tail_factors(count, random)
        size = self.covariances.white_size(self.means.shape[1])
        draws = random.standard_normal((size, count)) * stretch
        return components, self.unwhiten(components, draws), self.noise[components] * stretch

    def unwhiten(self, components: Indices, white: Array) -> Array:
        """Standard normal columns, each turned into a draw from its component."""
        draws = np.empty((self.means.shape[1], white.shape[1]))
        for component in np.unique(components):
            at = components == component
            own = white[:, at]
            own = self.skewness.bent(self.covariances, component, own) if self.skewness else own
            moves = self.covariances.unwhiten(component, own)
            draws[:, at] = self.means[component, :, None] + moves
        return draws

"""The posteriors of many fits, and each of them as an ordinary `Posterior`."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, Indices, floats
from credo.engine.batch.marginals import Normals, Quantiles
from credo.engine.batch.stack import StackedMoments
from credo.engine.plan import Plan, for_linear_model
from credo.linalg.quadrature import even_normal
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.posterior.covariances import SharedBasis
from credo.posterior.draws import FOR_ROWS, Draws
from credo.posterior.nodes import Nodes, peak
from credo.posterior.posterior import Posterior

# The grid over the log of an unknown noise sd, in its own sds. Cells widen toward the long tail.
_STEPS, _STRETCH = np.arange(-4.5, 10.6, 0.5), 0.22
GRID, CELLS = np.sinh(_STRETCH * _STEPS) / _STRETCH, 0.5 * np.cosh(_STRETCH * _STEPS)
_FINER = 6  # points to a cell, for the noise sd's own interval
_UNSEEN_SKEW = 0.04  # moves a 95% limit by 0.02 sd


@cache
def _finer_grid() -> tuple[Array, Array]:
    """Return the middles of finer cells, and the matrix that interpolates to them."""
    from scipy.interpolate import CubicSpline

    edges = np.linspace(_STEPS[0], _STEPS[-1], _FINER * (len(_STEPS) - 1) + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    return np.sinh(_STRETCH * middles) / _STRETCH, CubicSpline(_STEPS, np.eye(len(_STEPS)))(
        middles
    ).T


@dataclass(frozen=True, eq=False)
class Posteriors:
    """At each node the coefficients are `point` + `basis` z, where the z are independent normals.

    In the linear model with an unknown noise sd, a node is a value of that. With ρ its square over
    that of `noise`, each z has the precision (1 - `shares`) / ρ + `shares`, and the mean (`of_data`
    / ρ + `of_prior`) over that. Other models have one node, at which ρ is 1.
    """

    moments: StackedMoments
    point: Array
    basis: Array
    shares: Array
    of_data: Array
    of_prior: Array
    noise: Array  # its log, at which the basis was found; the middle of the grid; and the grid's sd
    weights: Array  # fits x nodes
    log_evidence: Array
    skew: Array  # fits x the third cumulants of z, flattened; no columns in the linear model

    def __getitem__(self, fits: Indices) -> "Posteriors":
        moments = StackedMoments(
            *(vars(self.moments)[n][fits] for n in self.moments.__dataclass_fields__)
        )
        names = list(self.__dataclass_fields__)[1:]
        return Posteriors(moments, *(vars(self)[name][fits] for name in names))

    @property
    def has_grid(self) -> bool:
        return bool(self.weights.shape[1] > 1)

    @cached_property
    def logs(self) -> Array:
        return floats(self.noise[:, 1:2] + self.noise[:, 2:] * (GRID if self.has_grid else 0))

    def white_moments(self, logs: Array) -> tuple[Array, Array]:
        """Return the means and variances of z at these logs of the noise sd, by fit and log."""
        scale = np.exp(2 * (self.noise[:, :1] - logs))[..., None]
        variances = 1 / ((1 - self.shares[:, None]) * scale + self.shares[:, None])
        return (self.of_data[:, None] * scale + self.of_prior[:, None]) * variances, variances

    @cached_property
    def _at_nodes(self) -> tuple[Array, Array]:
        return self.white_moments(self.logs)

    @cached_property
    def mean(self) -> Array:
        white = self.weights[:, None] @ self._at_nodes[0]
        return floats(self.point + (white @ self.basis.mT)[:, 0])

    def at_peak(self) -> tuple[Array, Array, Array]:
        """Return the likeliest log of the noise sd, and there the means and a covariance's root."""
        logs = self.logs
        if self.has_grid:
            logs = peak(logs, np.log(self.weights / CELLS + 1e-300))[:, None]
        means, variances = self.white_moments(logs)
        return logs, self.point + (means @ self.basis.mT)[:, 0], self.basis * np.sqrt(variances)

    def normals(self, directions: Array, constants: Array) -> Normals:
        """Return the marginals of these sums of the coefficients, without any skew."""
        loadings, (means, variances) = (directions[:, None] @ self.basis).mT, self._at_nodes
        centres = np.vecdot(directions, self.point) + constants
        return Normals(
            self.weights,
            centres[:, None] + (means @ loadings)[..., 0],
            (variances @ loadings**2)[..., 0],
        )

    def of_noise(self) -> Quantiles:
        middles, finer = _finer_grid()
        masses = np.exp(np.minimum(np.maximum(np.log(self.weights + 1e-300), -40) @ finer, 0))
        masses /= masses.sum(axis=1, keepdims=True)
        below = np.clip(masses.cumsum(axis=1) - masses / 2, 1e-15, 1 - 1e-15)
        return Quantiles(
            np.exp(self.noise[:, 1:2] + self.noise[:, 2:] * middles), ndtri(below), masses
        )

    def gaussians(self, spec: Specification, at: int) -> Posterior:
        """Return one fit's posterior, without its skew."""
        moments, (means, variances) = self.moments[at], (own[at] for own in self._at_nodes)
        prior, nodes = resolve(spec, moments), Nodes.single(np.zeros(0))
        if self.has_grid:
            widths, kept = self.noise[at, 2] * CELLS, self.weights[at] > 1e-12
            nodes = Nodes(
                self.logs[at, kept, None],
                self.weights[at, kept],
                np.log(widths[kept]),
                widths[kept, None],
            )
            means, variances = means[kept], variances[kept]
        method = Plan(
            "corrected_laplace", "one of many fits, with terms up to the fourth derivative"
        )
        return Posterior(
            prior,
            spec.layout(moments.mean),
            nodes,
            self.point[at] + means @ self.basis[at].T,
            SharedBasis(self.basis[at], variances),
            float(self.log_evidence[at]),
            **(method if self.skew.shape[1] else for_linear_model(prior))._asdict(),
        )

    def posterior(self, spec: Specification, at: int) -> Posterior:
        """Draws carry its skew: normals z, bent to z + T(z, z) / 6, have the third cumulants T."""
        found, size = self.gaussians(spec, at), self.point.shape[1]
        if np.linalg.norm(self.skew[at]) < _UNSEEN_SKEW:
            return found
        z = even_normal(2 * FOR_ROWS, size).T
        z = z[:, np.random.default_rng(0).permutation(z.shape[1])]
        z = z + self.skew[at].reshape(size, -1) @ (z[:, None] * z).reshape(size**2, -1) / 6
        z -= z.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(z @ z.T / z.shape[1])
        draws = (
            self.point[at, :, None] + self.basis[at] @ (vectors / np.sqrt(values) @ vectors.T) @ z
        )
        return replace(found, draws=Draws(draws, np.zeros(z.shape[1], np.intp), found.method))

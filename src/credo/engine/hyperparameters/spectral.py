"""The posterior of a least-squares factor, where one multiplier covers the prior's unknown part.

The coefficients whose prior is fixed in units of the noise are absorbed by QR. The rest are
diagonalised once, and each value of the hyperparameters then costs O(p).
"""

from dataclasses import dataclass, replace
from functools import partial
from math import lgamma

import numpy as np
from scipy.linalg import solve_triangular

from credo.arrays import EPSILON, LOG_TWO_PI, Array, floats
from credo.engine.hyperparameters.diagonalising import diagonalise
from credo.engine.hyperparameters.mode import by_differences, find_peak
from credo.engine.hyperparameters.rules import best_rule, scan
from credo.errors import CredoError
from credo.linalg.factorisation import SingularError, invert_upper
from credo.linalg.quadratic import Quadratic
from credo.linalg.roots import gram_root, triangular
from credo.posterior.covariances import SharedBasis
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.priors.hyperpriors import Conjugate, log_density
from credo.rows.layout import Layout
from credo.terms.base import NOISE
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled, Uniform

# Relative to a column's length. A remainder below this is taken for rounding.
_DEPENDENT = 1e-12


@dataclass(eq=False)
class LeastSquares:
    """The factor exp(constant - |b - Aw|² / 2σ²) / (2πσ²)^(weight / 2), for `system` = [A, b].

    The intercept is taken where the prior takes it. `solve` consumes the system, to save memory.
    """

    system: Array
    weight: float
    constant: float = 0.0
    rounding: float = 0.0  # of the outcome: the noise sd stops here

    @staticmethod
    def of(factor: Quadratic) -> "LeastSquares":
        root, pivots = gram_root(factor.precision.head)
        residual: Array = np.zeros(0)
        if len(pivots):
            residual = solve_triangular(
                root[:, pivots], factor.gradient[pivots], trans="T", check_finite=False
            )
        system = np.column_stack([root, root @ factor.point + residual])
        return LeastSquares(system, 0.0, factor.value + float(residual @ residual) / 2)


def _varying(prior: Prior) -> list[Scaled]:
    """The terms whose sds are not a fixed multiple of the noise's."""
    absorbed = NOISE if prior.noise_sd is None else None
    return [term for term in prior.terms_of(Scaled) if term.multiplier != absorbed]


def applies(prior: Prior) -> bool:
    plain = all(isinstance(term, Uniform | Scaled) for term in prior.terms)
    return plain and len({term.multiplier for term in _varying(prior)}) <= 1


def moved(posterior: Posterior, layout: Layout) -> Posterior:
    """A posterior from `solve`, with the intercept taken at another layout's shift."""
    shared, old = posterior.covariances, posterior.layout
    assert isinstance(shared, SharedBasis)
    covariances = SharedBasis(old.move_coefficients(shared.basis, layout.shift), shared.variances)
    means = old.move_coefficients(posterior.means.T, layout.shift).T
    return replace(posterior, layout=layout, means=means, covariances=covariances)


class _Spectrum:
    """The system in coordinates where the prior is white, reduced to independent directions."""

    def __init__(self, data: LeastSquares, prior: Prior) -> None:
        system, data.system = data.system, np.zeros((0, 0))
        self.prior, self.rounding = prior, data.rounding
        if prior.mean.any():
            system[:, -1] -= system[:, :-1] @ prior.mean
        self.sd, varying = np.ones(prior.size), _varying(prior)
        for term in prior.terms_of(Scaled):
            self.sd[term.at] = term.sd
        self.correlated = [t for t in prior.terms_of(Scaled) if t.correlation_root is not None]
        system[:, :-1] *= self.sd
        for term in self.correlated:
            system[:, term.at] = system[:, term.at] @ floats(term.correlation_root)
        self.shrunk = bool(varying) and varying[0].multiplier is not None
        varies = prior.where(varying.__contains__)
        self.fixed, self.varying = np.flatnonzero(~varies), np.flatnonzero(varies)
        strength = np.where(prior.flat[self.fixed], 0.0, prior.noise_sd or 1.0)
        self.top, rest = self._absorb(system, strength)
        del system
        self.singular, self.vectors, self.projected, remainder = diagonalise(
            rest[:, :-1], rest[:, -1]
        )
        self.remainder = remainder + data.weight * data.rounding**2
        self.count = data.weight - int((strength == 0).sum())
        pivots = np.abs(self.top.diagonal()) / np.where(strength > 0, strength, 1.0)
        self.constant = data.constant - self.count * LOG_TWO_PI / 2 - np.log(pivots).sum()

    def _absorb(self, system: Array, strength: Array) -> tuple[Array, Array]:
        """Rows that are triangular in the fixed coefficients, and the rows left for the others."""
        count = len(self.fixed)
        others = np.append(self.varying, system.shape[1] - 1)
        touched = system[:, self.fixed].any(axis=1)
        stack = np.zeros((int(touched.sum()) + count, system.shape[1]))
        stack[: len(stack) - count] = system[touched][:, np.append(self.fixed, others)]
        stack[len(stack) - count :, :count] = np.diag(strength)
        reduced = triangular(stack)
        self._require_independent(reduced[:count, :count], strength)
        rest = np.concatenate([reduced[count:, count:], system[np.ix_(~touched, others)]])
        return reduced[:count], rest

    def _require_independent(self, top: Array, strength: Array) -> None:
        if strength.all():
            return
        slack = _DEPENDENT * np.sqrt((top * top).sum(axis=0))
        layout = self.prior.layout
        if layout.intercept and self.fixed[0] == 0:  # a column far from zero is rounded coarsely
            centres = np.append(0.0, layout.shift)[self.fixed % layout.width]
            slack += 4 * EPSILON * np.abs(centres * top[0, 0])
        dependent = (np.abs(top.diagonal()) <= slack) & (strength == 0)
        if dependent.any():
            gram = np.zeros((len(self.prior.mean),) * 2)
            gram[np.ix_(self.fixed, self.fixed)] = top.T @ top
            raise SingularError(gram, int(self.fixed[dependent.argmax()]))

    def misfit(self, ratios: Array) -> tuple[Array, Array]:
        """Return the least squares and a log factor, for prior variances of `ratios` times σ²."""
        growth = np.multiply.outer(ratios, self.singular**2)
        squares = self.remainder + (1 / (1 + growth)) @ self.projected**2
        return squares, self.constant - np.log1p(growth).sum(axis=-1) / 2

    def ratios(self, points: Array) -> Array:
        variance = np.exp(2 * points[..., -1]) if self.shrunk else 1.0
        return floats(variance / self.prior.noise_at(points) ** 2)

    def log_joint(self, points: Array) -> Array:
        noise = self.prior.noise_at(points)
        squares, factor = self.misfit(self.ratios(points))
        likelihood = factor - self.count * np.log(noise) - squares / (2 * noise**2)
        return floats(likelihood + self.prior.log_hyperprior(points))

    def posterior(
        self, nodes: Nodes, log_evidence: float, degrees_of_freedom: float = np.inf
    ) -> Posterior:
        prior, count = self.prior, len(self.fixed)
        inverse = invert_upper(self.top[:, :count])
        basis = np.zeros((len(prior.mean),) * 2)
        basis[self.fixed, :count] = inverse
        basis[self.fixed, count:] = -inverse @ (self.top[:, count:-1] @ self.vectors)
        basis[self.varying, count:] = self.vectors
        for term in self.correlated:
            basis[term.at] = floats(term.correlation_root) @ basis[term.at]
        basis *= self.sd[:, None]
        variances = np.ones((len(nodes.weights), len(basis)))
        variances[:, count:] = 1 / (1 / self.ratios(nodes.points)[:, None] + self.singular**2)
        means = variances * np.concatenate([self.top[:, -1], self.singular * self.projected])
        variances *= prior.noise_at(nodes.points)[:, None] ** 2
        means, covariances = prior.mean + means @ basis.T, SharedBasis(basis, variances)
        return Posterior(
            prior,
            prior.layout,
            nodes,
            means,
            covariances,
            log_evidence,
            degrees_of_freedom=degrees_of_freedom,
        )


def _conjugate(spectrum: _Spectrum, noise: Conjugate) -> Posterior:
    """The noise integrates out in closed form, and leaves Student-t components."""
    shape = noise.shape + spectrum.count / 2
    if shape < 1e-9:
        raise CredoError(
            "There are too few rows to estimate the noise. That needs more than 1 sample, and one "
            "further row for each coefficient with a flat prior. Weights count as numbers of rows, "
            "so check that they do not sum to 1. Add rows, give noise_sd, or use a proper noise "
            "prior."
        )

    def rate_and_evidence(log_ratio: Array) -> tuple[Array, Array]:
        squares, factor = spectrum.misfit(np.exp(2 * log_ratio))
        rate = noise.rate + squares / 2
        return rate, factor + noise.constant + lgamma(shape) - shape * np.log(rate) - np.log(2)

    if not spectrum.shrunk:
        rate, evidence = rate_and_evidence(np.zeros(1))
        nodes = Nodes.single(np.log(rate / shape) / 2)
        return spectrum.posterior(nodes, float(evidence[0]), 2 * shape)
    ratio_prior = spectrum.prior.hyperparameters[-1].prior
    line, total = scan(lambda u: rate_and_evidence(u)[1] + log_density(ratio_prior, u), -30, 40)
    log_noise = np.log(rate_and_evidence(line.points[:, 0])[0] / shape)[:, None] / 2
    points = np.hstack([log_noise, log_noise + line.points])
    return spectrum.posterior(Nodes(points, line.weights, line.log_cells), total, 2 * shape)


def solve(data: LeastSquares, prior: Prior, fine: bool = True) -> Posterior:
    spectrum = _Spectrum(data, prior)
    if not prior.hyperparameters:
        point = np.zeros(0)
        return spectrum.posterior(Nodes.single(point), float(spectrum.log_joint(point)))
    first = prior.hyperparameters[0]
    relative = not len(spectrum.varying) or prior.hyperparameters[-1].per_noise
    if isinstance(first.prior, Conjugate) and relative:
        return _conjugate(spectrum, first.prior)
    if len(prior.hyperparameters) == 1:
        low, high = first.start - 40, first.start + 30
        nodes, total = scan(lambda grid: spectrum.log_joint(grid[:, None]), low, high, fine)
    else:
        density = spectrum.log_joint
        peak = find_peak(partial(by_differences, density), prior.start)
        nodes, total, _ = best_rule(
            lambda at: [(v, None) for v in density(at)], *peak, prior, 4000, fine
        )
    return spectrum.posterior(nodes, total)

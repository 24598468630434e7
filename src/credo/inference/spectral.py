"""The posterior of a least-squares factor, where one multiplier covers the prior's unknown part.

The coefficients whose prior is fixed in units of the noise are absorbed by QR. The rest are
diagonalised once, and each value of the scales then costs O(p).
"""

from dataclasses import dataclass
from math import lgamma

import numpy as np

from credo.arrays import EPSILON, LOG_TWO_PI, Array, floats
from credo.design.precision import SingularError, invert_upper
from credo.design.roots import triangular
from credo.distributions.covariances import Shared
from credo.distributions.posterior import Nodes, Posterior
from credo.errors import CredoError
from credo.inference.diagonalising import diagonalise
from credo.inference.scales import Integral, scan
from credo.priors.prior import NOISE, SHRINKAGE, Kind, Prior
from credo.priors.scales import Conjugate, log_density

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


def applies(prior: Prior) -> bool:
    if prior.groups or prior.kinds & {Kind.RELEVANCE, Kind.BLOCK}:
        return False
    mixed = prior.noise_sd is None and {Kind.FIXED, Kind.SHRUNK} <= prior.kinds
    return not mixed and prior.position.keys() <= {NOISE, SHRINKAGE}


class _Spectrum:
    """The system in coordinates where the prior is white, reduced to independent directions."""

    def __init__(self, data: LeastSquares, prior: Prior) -> None:
        system, data.system = data.system, np.zeros((0, 0))
        self.prior, self.rounding = prior, data.rounding
        if prior.mean.any():
            system[:, -1] -= system[:, :-1] @ prior.mean
        system[:, :-1] *= prior.sd
        if len(prior.correlated):
            system[:, prior.correlated] = system[:, prior.correlated] @ prior.correlation_root
        self.shrunk = Kind.SHRUNK in prior.kinds
        varies = prior.having(Kind.SHRUNK if self.shrunk or prior.noise_sd else Kind.FIXED)
        self.fixed, self.varying = np.flatnonzero(~varies), np.flatnonzero(varies)
        strength = np.array([0.0, prior.noise_sd or 1.0, 1.0])[prior.kind[self.fixed]]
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
        """For prior variances `ratios` times σ²: the least squares, and a log factor."""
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
        return floats(likelihood + self.prior.log_scale_density(points))

    def posterior(self, nodes: Nodes, log_evidence: float, freedom: float = np.inf) -> Posterior:
        prior, count = self.prior, len(self.fixed)
        inverse = invert_upper(self.top[:, :count])
        basis = np.zeros((len(prior.mean),) * 2)
        basis[self.fixed, :count] = inverse
        basis[self.fixed, count:] = -inverse @ (self.top[:, count:-1] @ self.vectors)
        basis[self.varying, count:] = self.vectors
        if len(prior.correlated):
            basis[prior.correlated] = prior.correlation_root @ basis[prior.correlated]
        basis *= prior.sd[:, None]
        variances = np.ones((len(nodes.weights), len(basis)))
        variances[:, count:] = 1 / (1 / self.ratios(nodes.points)[:, None] + self.singular**2)
        means = variances * np.concatenate([self.top[:, -1], self.singular * self.projected])
        variances *= prior.noise_at(nodes.points)[:, None] ** 2
        means, covariances = prior.mean + means @ basis.T, Shared(basis, variances)
        return Posterior(
            prior, prior.layout, nodes, means, covariances, log_evidence, freedom=freedom
        )


def _conjugate(spectrum: _Spectrum, noise: Conjugate) -> Posterior:
    """The noise integrates out in closed form, and leaves Student-t components."""
    shape = noise.shape + spectrum.count / 2
    if shape < 1e-9:
        raise CredoError(
            "There are too few rows to infer the noise (1 sample is never enough, each flat "
            "coefficient takes one more, and a weight counts as that many rows). Add rows, "
            "give noise_sd, or use a proper noise prior."
        )

    def rate_and_evidence(log_ratio: Array) -> tuple[Array, Array]:
        squares, factor = spectrum.misfit(np.exp(2 * log_ratio))
        rate = noise.rate + squares / 2
        return rate, factor + noise.constant + lgamma(shape) - shape * np.log(rate) - np.log(2)

    if not spectrum.shrunk:
        rate, evidence = rate_and_evidence(np.zeros(1))
        nodes = Nodes.single(np.log(rate / shape) / 2)
        return spectrum.posterior(nodes, float(evidence[0]), 2 * shape)
    ratio_prior = spectrum.prior.scales[-1].prior
    line, total = scan(lambda u: rate_and_evidence(u)[1] + log_density(ratio_prior, u), -30, 40)
    log_noise = np.log(rate_and_evidence(line.points[:, 0])[0] / shape)[:, None] / 2
    points = np.hstack([log_noise, log_noise + line.points])
    return spectrum.posterior(Nodes(points, line.weights, line.log_cells), total, 2 * shape)


def solve(data: LeastSquares, prior: Prior, fine: bool = True) -> Posterior:
    spectrum = _Spectrum(data, prior)
    if not prior.scales:
        point = np.zeros(0)
        return spectrum.posterior(Nodes.single(point), float(spectrum.log_joint(point)))
    first = prior.scales[0]
    absolute = len(spectrum.varying) and not spectrum.shrunk
    if isinstance(first.prior, Conjugate) and not absolute:
        return _conjugate(spectrum, first.prior)
    if len(prior.scales) == 1:
        low, high = first.start - 40, first.start + 30
        nodes, total = scan(lambda grid: spectrum.log_joint(grid[:, None]), low, high, fine)
    else:
        integral = Integral(lambda point: (float(spectrum.log_joint(point)), None), prior.start)
        nodes, total, _ = integral.rule(4000, fine)
    return spectrum.posterior(nodes, total)

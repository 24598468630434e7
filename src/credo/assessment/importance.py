"""Weighted draws from the true posterior, proposed by the approximation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, floats, log_sum_exp, slices
from credo.assessment.psis import smoothed_weights
from credo.design.rows import Rows, Source
from credo.distributions.posterior import Posterior
from credo.families.base import Family
from credo.model.fitted import Model

_ROW_DRAWS = 2e7
_ADAPTATIONS = 8
_FULL_COVARIANCE = 200


@dataclass(frozen=True, eq=False)
class Weighted:
    components: Indices
    coefficients: Array  # a column each
    weights: Array
    pareto_k: float


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def _log_likelihood(
    family: Family, posterior: Posterior, source: Source, components: Indices, draws: Array
) -> Array:
    layout = posterior.layout
    values, which = np.unique(posterior.parameters[components], axis=0, return_inverse=True)
    sets = [
        (family.at(logs), np.flatnonzero(which.ravel() == at)) for at, logs in enumerate(values)
    ]

    def sums(rows: Rows) -> Array:
        totals, outcomes = np.zeros(len(components)), rows.outcomes
        for family, members in sets:
            totals[members] += rows.repeats @ family.constant(outcomes)
            for run in slices(len(members), BLOCK_ELEMENTS // max(len(rows), 1)):
                a = layout.predictor(rows, draws[:, members[run]])
                with np.errstate(over="ignore", invalid="ignore"):
                    totals[members[run]] += rows.repeats @ family.kernel(a, outcomes[:, None])
        return totals

    return floats(np.nan_to_num(source.reduce(sums), nan=-np.inf, neginf=-np.inf))


class _Proposal:
    """A Student-t in the components' whitened coordinates, which moves toward the target."""

    def __init__(self, size: int) -> None:
        self.degrees_of_freedom = max(
            6.0, 2.0 * size
        )  # heavier tails in many dimensions would waste draws
        self.centre = np.zeros(size)
        self.root: Array | None = np.eye(size) if size <= _FULL_COVARIANCE else None

    def draw(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        size, degrees_of_freedom = len(self.centre), self.degrees_of_freedom
        white = random.standard_normal((size, count))
        white *= np.sqrt(degrees_of_freedom / random.chisquare(degrees_of_freedom, count))
        log_density = gammaln((degrees_of_freedom + size) / 2) - (
            degrees_of_freedom + size
        ) / 2 * np.log1p((white**2).sum(axis=0) / degrees_of_freedom)
        spread = white if self.root is None else self.root @ white
        return self.centre[:, None] + spread, log_density

    def adapt(self, points: Array, log_ratios: Array) -> bool:
        """Returns whether the proposal was good already."""
        power = 1.0
        while True:  # temper the weights until enough of them count to estimate a move
            weights = np.exp(power * log_ratios - log_sum_exp(power * log_ratios))
            if (effective := effective_size(weights)) > len(weights) / 10 or power < 1e-3:
                break
            power *= 0.8
        size, mean = len(self.centre), points @ weights
        if self.root is not None:
            gaps, trust = points - mean[:, None], effective / (effective + size**2 / 4)
            covariance = trust * (gaps * weights) @ gaps.T + (1 - trust) * self.root @ self.root.T
            self.root = floats(np.linalg.cholesky(covariance))
        self.centre += (mean - self.centre) * effective / (effective + size)
        return power == 1 and effective > 0.4 * len(weights)


def sample_true_posterior(
    model: Model, posterior: Posterior, source: Source, random: np.random.Generator
) -> Weighted:
    prior, nodes, size = posterior.prior, posterior.nodes, posterior.means.shape[1]
    family = model.spec.family
    log_dets = np.array([posterior.covariances.log_det(at) for at in range(len(nodes.weights))])
    of_component = (
        nodes.log_cells
        + prior.log_scale_density(nodes.points)
        - np.log(nodes.weights)
        + log_dets / 2
    )
    proposal = _Proposal(size)

    def draw(count: int) -> tuple[Array, Indices, Array, Array]:
        points, log_proposal = proposal.draw(count, random)
        components = random.choice(len(nodes.weights), count, p=nodes.weights)
        draws = posterior.unwhiten(components, points)
        log_ratios = _log_likelihood(family, posterior, source, components, draws) - log_proposal
        for component in np.unique(components):
            at = components == component
            density = prior.log_density(
                draws[:, at], nodes.points[component], posterior.layout.shift
            )
            log_ratios[at] += density + of_component[component]
        return points, components, draws, log_ratios

    count = int(np.clip(_ROW_DRAWS / max(model.moments.rows, 25 * size), 1500, 40_000))
    for _ in range(_ADAPTATIONS if size <= 10 * _FULL_COVARIANCE else 0):
        points, _, _, log_ratios = draw(max(count // 4, 500))
        if proposal.adapt(points, log_ratios):
            break
    _, components, draws, log_ratios = draw(count)
    return Weighted(components, draws, *smoothed_weights(log_ratios))

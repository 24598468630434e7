"""Importance sampling from a mixture of normals that adapts to the target (Cappé et al., 2008).

It is the cheap way, where there are few coefficients or the Gaussians are nearly right.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, ndtri

from credo.arrays import LOG_TWO_PI, Array, Indices, floats, log_sum_exp
from credo.engine.refine.psis import smoothed_weights
from credo.engine.refine.sample import AIMED_ERROR, Sample, monte_carlo_error, reweighted
from credo.engine.refine.target import Target
from credo.linalg.quadrature import even_cube
from credo.posterior.draws import matched
from credo.progress import Progress

# The points of a trial draw, and the fewest of a final one. The latter give a 95% limit to about
# 0.02 sd.
PILOT, LEAST = 2048, 16_384
_FEW, _FULL_COVARIANCE = 10, 100  # coefficients
# Each normal is a defensive mixture (Hesterberg, 1995) of three, with these shares and these logs
# of their widths, over the root of the dimension.
_TIER_SHARES, _TIER_WIDENING = np.array([0.8, 0.17, 0.03]), np.array([0.0, 1.0, 2.2])
# The quantiles along the skew at which one normal is split into four. They crowd toward the long
# tail.
_CUTS = np.array([0.35, 0.7, 0.92])
# The most trial draws, and the batches whose spread gives the Monte Carlo error.
_ADAPTATIONS, _BATCHES = 12, 32
# Effective draws, as a share of all. Chains do better below the second.
_HOPELESS, _FAIR, _GOOD = 0.03, 0.35, 0.8


def _efficiency(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights) / len(weights))


@dataclass(frozen=True, eq=False)
class _Drawn:
    nodes: Indices
    white: Array
    coefficients: Array
    log_ratios: Array
    memberships: Array  # the log of each part's density, times its share

    def weights(self, power: float = 1.0) -> Array:
        return floats(np.exp(power * self.log_ratios - log_sum_exp(power * self.log_ratios)))


@dataclass(frozen=True, eq=False)
class _Proposal:
    """Each normal has two wider copies, so that no tail of the target goes unvisited."""

    node_weights: Array
    shares: Array
    centres: Array
    roots: Array | None  # None stands for the identity

    def _points(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Standard normal columns, and two uniform rows."""
        if (size := self.centres.shape[1]) <= _FEW:
            cube = (even_cube(count, size + 2) + random.random(size + 2)).T
            cube -= cube >= 1
            return floats(ndtri(np.ascontiguousarray(cube[2:]))), cube[1::-1]
        half = random.standard_normal((size, count // 2, 1))
        uniform = (even_cube(count, 2) + random.random(2)).T % 1
        return (half * [1, -1]).reshape(size, count), uniform

    def draw(self, target: Target, count: int, random: np.random.Generator) -> _Drawn:
        white, uniform = self._points(count, random)
        size, widths = len(white), np.exp(_TIER_WIDENING / np.sqrt(len(white)))
        chances = np.outer(self.shares, _TIER_SHARES)
        parts, tiers = np.divmod(np.cumsum(chances)[:-1].searchsorted(uniform[0]), len(widths))
        nodes = np.cumsum(self.node_weights)[:-1].searchsorted(uniform[1])
        white *= widths[tiers] * target.signs
        for part, root in enumerate(() if self.roots is None else self.roots):
            own = np.flatnonzero(parts == part) if len(self.shares) > 1 else slice(None)
            white[:, own] = root @ white[:, own]
        white += self.centres.T[:, parts]
        memberships = np.empty((len(self.shares), count))
        for part, centre in enumerate(self.centres):
            gaps, constant = white - centre[:, None], np.log(chances[part] / widths**size)
            if self.roots is not None:
                gaps = np.linalg.inv(self.roots[part]) @ gaps
                constant -= np.log(self.roots[part].diagonal()).sum()
            squares = np.einsum("is,is->s", gaps, gaps)
            memberships[part] = log_sum_exp(
                constant[:, None] - np.outer(0.5 / widths**2, squares), 0
            )
        log_proposal = log_sum_exp(memberships, 0) + np.log(self.node_weights)[nodes]
        coefficients = target.posterior.unwhiten(nodes, white)
        log_ratios = target.log_density(nodes, coefficients) - log_proposal + size * LOG_TWO_PI / 2
        return _Drawn(nodes, white, coefficients, log_ratios, memberships)

    def adapted(self, drawn: _Drawn, split: bool) -> "_Proposal":
        """One step of EM. To `split` is to start several normals, in a row along the skew."""
        power = 1.0
        while _efficiency(weights := drawn.weights(power)) < 0.1 and power > 1e-3:
            power *= 0.8  # until enough draws count to estimate a move
        white, size, effective = drawn.white, len(drawn.white), _efficiency(weights) * len(weights)
        own, before = np.exp(drawn.memberships - log_sum_exp(drawn.memberships, 0)), self
        if split:
            gaps = white - (white @ weights)[:, None]
            order = np.argsort((gaps @ (weights * (gaps**2).sum(axis=0))) @ gaps)
            own = np.zeros((len(_CUTS) + 1, len(weights)))
            own[_CUTS.searchsorted(np.cumsum(weights[order])), order] = 1
            copies = [0] * len(own)
            assert self.roots is not None
            before = replace(self, centres=self.centres[copies], roots=self.roots[copies])
        centres, roots = (
            before.centres.copy(),
            None if before.roots is None else before.roots.copy(),
        )
        for part, share in enumerate(own * weights + 1e-100):
            share /= share.sum()
            count, mean = 1 / (share @ share), white @ share
            centres[part] += (mean - centres[part]) * count / (count + size)
            if roots is not None:
                gaps, trust = white - mean[:, None], count / (count + size**2)
                spread = trust * (gaps * share) @ gaps.T + (1 - trust) * roots[part] @ roots[part].T
                roots[part] = np.linalg.cholesky(spread)
        # A light normal lies in the tail, where an interval limits, so it gets more than its share.
        shares, start = np.sqrt(own @ weights + 1e-3), self.node_weights
        seen = np.bincount(drawn.nodes, weights, len(start))
        return _Proposal(
            reweighted(start, 0.7 * seen + 0.3 * start, effective / 20),
            shares / shares.sum(),
            centres,
            roots,
        )


def _resampled(white: Array, nodes: Indices, weights: Array, count: int) -> Indices:
    """Systematic resampling, cell by cell through the space, which adds little noise."""
    white = white[:14]
    levels = max(round(count ** (1 / len(white)) / 2), 2)
    cells = np.minimum((expit(1.7 * white) * levels).astype(np.intp), levels - 1)
    order = np.argsort(
        np.ravel_multi_index(tuple(cells), (levels,) * len(white)) + nodes * levels ** len(white)
    )
    return order[np.cumsum(weights[order])[:-1].searchsorted((np.arange(count) + 0.5) / count)]


def _sample(target: Target, directions: Array, drawn: _Drawn, kept: int) -> Sample:
    posterior, (weights, k) = target.posterior, smoothed_weights(drawn.log_ratios)
    at, efficiency = (
        _resampled(drawn.white * target.signs, drawn.nodes, weights, kept),
        _efficiency(weights),
    )
    error = monte_carlo_error(
        posterior, directions, drawn.nodes, drawn.coefficients, weights.reshape(_BATCHES, -1), at
    )
    # The tail's shape says nothing where even the largest weight is small.
    k = k if weights.max() > 1e-3 else min(k, 0.5)
    sound = k <= 0.7 and efficiency > 0.01
    coefficients = drawn.coefficients[:, at]
    coefficients = matched(coefficients, drawn.coefficients, weights) if sound else coefficients
    seen = floats(np.bincount(drawn.nodes, weights, len(posterior.weights)))
    return Sample(
        drawn.nodes[at],
        coefficients,
        reweighted(posterior.weights, seen, efficiency * len(weights)),
        error if sound else np.inf,
        k,
        float(log_sum_exp(drawn.log_ratios) - np.log(len(weights))),
    )


def weighted_draws(
    target: Target,
    directions: Array,
    most: int,
    kept: int,
    random: np.random.Generator,
    progress: Progress,
    alone: bool,
) -> Sample | None:
    """Draw at most `most` points at once. Return None if their weights stay too uneven.

    It tries harder if it works `alone`, with no chains to follow.
    """
    size, start = target.posterior.prior.size, target.posterior.weights**0.7
    roots = np.eye(size)[None] if size <= _FULL_COVARIANCE else None
    proposal, best = _Proposal(start / start.sum(), np.ones(1), np.zeros((1, size)), roots), 0.0
    for step in range(_ADAPTATIONS):
        progress.report(f"trial draw {step + 1}")
        drawn = proposal.draw(target, PILOT, random)
        efficiency = _efficiency(drawn.weights())
        stalled = efficiency < 1.05 * best and step >= (2 if size <= _FEW else 1)
        best = max(best, efficiency)
        if efficiency > _GOOD or stalled or (size > _FULL_COVARIANCE and step):
            break
        proposal = proposal.adapted(drawn, step == 1 and size <= _FEW)
    if size > _FEW and best < (_HOPELESS if alone else _FAIR):
        return None
    wanted = float(np.clip(2e6 / (target.work + 40), LEAST, 2 * LEAST))
    wanted *= (AIMED_ERROR / target.aim) ** 2 / (1 if size <= _FEW else best)
    while True:
        count = int(min(wanted, most)) // (2 * _BATCHES) * (2 * _BATCHES)
        progress.report(f"starting {count:,} weighted draws")
        drawn = proposal.draw(target, count, random)
        sample = _sample(target, directions, drawn, kept)
        wanted = 1.3 * count * min(max((sample.error / target.aim) ** 2, 1.5), 1e6)
        chains_are_faster = (
            wanted > (4 if size <= _FEW else 2) * most and best < _GOOD and not alone
        )
        is_close = sample.error <= target.aim * (1.15 if count > 2 * LEAST else 1)
        if is_close or count > 0.9 * most or chains_are_faster:
            return sample
        wanted = min(wanted, 3 * count)  # a better proposal may spare the rest
        proposal = proposal.adapted(drawn, size <= _FEW and len(proposal.shares) == 1)

"""Give a posterior with group effects its skew, and estimate what error is left after that.

The levels of the last group term get their shapes from quadrature, given the other coefficients.
Those others, the head, get the shapes that best match the skewness of many sums of them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.engine.factors.errors import (
    LAPLACE_WIDENING,
    SLOW_CHAINS,
    WATCHED_OF_A_TERM,
    Errors,
    evenly_by_rank,
    limit_error,
    row_cumulants,
    tilt_error,
    watched,
    wide_node,
    widest_rows,
)
from credo.engine.factors.levels import Batch, Rule
from credo.engine.factors.quadrature import Following, Marginal
from credo.engine.likelihood.problem import Problem
from credo.linalg.factorisation import Schur
from credo.posterior.covariances import Factorised
from credo.posterior.posterior import Posterior
from credo.posterior.skewness import MOST_SKEWNESS, Shapes, Skewness

# The quantiles of the effects' prior variance at which their shapes are measured. With few nodes,
# several fall on one.
_STRATA = np.array([0.02, 0.12, 0.3, 0.5, 0.7, 0.88, 0.98])
_RIDGE = 3e-3  # keeps the head's shapes modest, where the sums that they match are nearly alike
_WIDENING_PAIRS = 2  # of opposite draws of the head, at which its curvature is measured again
_FINER = 1.4  # times as many points on each axis, to measure the rule's own error
_HEAD_SKEW = 0.6  # beyond it, a skewness that was measured to first order says little
_AFFORDABLE = 2e6  # rows times coefficients, up to which every coefficient of the head is measured
_NAMED, _PREDICTION = -1, -2  # stand for a term's number, in sums that belong to no latent term
_NO_SKEW = 1e-3  # a skewness below which its dependence on the head is put down to rounding
_MOST_SPREAD = 3.0  # keeps the second-order terms of a draw small


class Measured(NamedTuple):
    """What a method finds along some directions in the head."""

    cumulants: Array  # the third and fourth
    widening: Array  # the error of a limit, in sds, that comes from the error of the variance
    missed: Array  # what the direction's shape adds to the log evidence
    missed_in_levels: float  # by the method, in the last term


Measure = Callable[[Problem, Posterior, int, Array], Measured]


def _factorisation(posterior: Posterior, node: int) -> Schur:
    assert isinstance(posterior.covariances, Factorised)
    found = posterior.covariances.factorisations[node]
    assert isinstance(found, Schur)
    return found


def _marginal(problem: Problem, posterior: Posterior, node: int) -> Marginal:
    theta = posterior.nodes.points[node]
    return Marginal.under(problem.likelihood.at(theta), problem.density(theta))


def by_rows(problem: Problem, posterior: Posterior, node: int, directions: Array) -> Measured:
    """For EP, whose variances are right. `row_pairs.py` measures what its evidence misses."""
    none = np.zeros(directions.shape[1])
    return Measured(row_cumulants(posterior, problem.likelihood, directions, node), none, none, 0.0)


def by_differences(
    problem: Problem, posterior: Posterior, node: int, directions: Array
) -> Measured:
    """For quadrature, which takes Laplace's approximation in the head."""
    marginal, mean = _marginal(problem, posterior, node), posterior.means[node]
    factorisation, size = _factorisation(posterior, node), posterior.prior.dense_size
    moves = factorisation.solve(directions)
    moves /= np.sqrt((directions * moves).sum(axis=0))
    third, fourth = marginal.higher_derivatives(mean, moves)
    white = np.zeros((len(mean), _WIDENING_PAIRS))
    white[:size] = np.random.default_rng(0).choice([-1.0, 1.0], (size, _WIDENING_PAIRS))
    draws, here = factorisation.unwhiten(np.hstack([white, -white])).T, marginal.expand(mean)
    change = np.mean([marginal.expand(mean + d).curvature for d in draws], axis=0) - here.curvature
    # A rise in the mean curvature narrows the posterior, and its skew widens it. The two usually
    # cancel in part. Where they do not, a limit moves by about the variance's relative error.
    narrowing = ((change @ moves[:size]) * moves[:size]).sum(axis=0)
    return Measured(
        np.array([third, fourth + 3 * third**2]),
        np.maximum(LAPLACE_WIDENING * np.abs(narrowing), third**2 / 2 - narrowing),
        np.abs(fourth / 8 + 5 * third**2 / 24) / 2,  # Shun and McCullagh, 1995
        abs(marginal.value(mean, _FINER) - here.value),
    )


def _of_levels(problem: Problem, posterior: Posterior, node: int) -> tuple[Array, float]:
    """Return the `Shapes` of the levels' standard normals, and the error that those leave."""
    marginal, factorisation = _marginal(problem, posterior, node), _factorisation(posterior, node)
    covariance = factorisation.head.covariance

    def of_batch(batch: Batch, rule: Rule) -> Array:
        gaps, shares, at = rule.effects - rule.means[:, None], rule.shares[..., None], batch.touched
        whitening = np.linalg.inv(factorisation.block_roots[batch.levels])
        white = gaps @ whitening.mT
        white /= np.sqrt((shares * white**2).sum(axis=1, keepdims=True))
        squares = shares * white * white
        third, fourth = (squares * white).sum(axis=1), (squares * white * white).sum(axis=1) - 3
        # The head changes each normal's mean and its variance, and their ratio gives the pull.
        own = Following.of(batch, rule, marginal.precision)
        of_mean, of_variance = whitening @ own.slopes, squares.mT @ own.scores
        weighted = of_mean @ covariance[at[:, :, None], at[:, None]]
        moved, shared = np.vecdot(weighted, of_mean) + 1e-300, np.vecdot(weighted, of_variance)
        pull = shared / moved * third / (third**2 + _NO_SKEW**2)
        spread = pull**2 * moved
        kept = np.sqrt(_MOST_SPREAD / np.maximum(spread, _MOST_SPREAD))
        return np.stack([third, fourth, pull * kept, spread * kept**2], axis=1)

    found = marginal.by_level(tuple(marginal.map(of_batch, posterior.means[node])))
    shapes = Shapes(*found.swapaxes(0, 1).reshape(4, -1))
    # The head's part is only right to first order, and a cubic can show only so much skew.
    size = np.abs(shapes.skewness)
    lost = size**2 * ((1 + shapes.spread) ** 1.5 - 1) + np.maximum(size - MOST_SKEWNESS, 0)
    # Nor can it show two modes. This is the error of a normal's limits for a pair of equal ones.
    flatness = np.maximum(-found[:, 1].ravel(), 0)
    return np.array(shapes), float((limit_error(lost, flatness) + flatness**2 / 5).max())


def _directions(problem: Problem, posterior: Posterior, node: int) -> tuple[Array, Indices]:
    """Return sums of the head's coefficients, and the number of each one's latent term."""
    prior, layout, likelihood = posterior.prior, posterior.layout, problem.likelihood
    latent = [term for term in prior.terms if term.latent]
    named = watched(posterior, problem.reported)
    named = named[:, : -sum(min(len(term.at), WATCHED_OF_A_TERM) for term in latent)]
    owners, parts = [np.full(named.shape[1], _NAMED)], [named]
    if layout.dimensions == 1 and likelihood.row_count <= SLOW_CHAINS:
        alone = posterior.covariances.only(node)
        rows = likelihood.source.peek(partial(widest_rows, layout, alone))
        rows[prior.dense_size :] = 0
        parts.append(np.unique(rows[:, rows.any(axis=0)], axis=1))
        owners.append(np.full(parts[-1].shape[1], _PREDICTION))
    for number, term in enumerate(latent[:-1]):
        most = len(term.at) if _measures_all(problem) else WATCHED_OF_A_TERM
        chosen = term.at[evenly_by_rank(posterior.variance[term.at], most)]
        parts.append(floats(np.arange(prior.size)[:, None] == chosen))
        owners.append(np.full(len(chosen), number))
    return np.hstack(parts), np.concatenate(owners)


def _measures_all(problem: Problem) -> bool:
    return problem.prior.dense_size * problem.likelihood.row_count <= _AFFORDABLE


def _of_head(problem: Problem, posterior: Posterior, measure: Measure) -> tuple[Array, Errors]:
    """Return the cumulants of the head's standard normals, and the errors that those leave."""
    prior, node = posterior.prior, wide_node(posterior)
    directions, owners = _directions(problem, posterior, node)
    found = measure(problem, posterior, node, directions)
    if not np.isfinite(found.cumulants).all():
        return np.zeros((2, prior.dense_size)), Errors(np.inf)
    loadings = directions[: prior.dense_size].T @ _factorisation(posterior, node).head.root
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    cubes = loadings**3
    if not _measures_all(problem):
        cubes[:, prior.where(lambda term: term.latent)[: prior.dense_size]] = 0
    normal = cubes.T @ cubes + _RIDGE * np.eye(prior.dense_size)
    third = np.clip(np.linalg.solve(normal, found.cumulants[0] @ cubes), -_HEAD_SKEW, _HEAD_SKEW)
    cumulants = np.array([third, 4 * third**2 / 3])  # those of a quadratic in a normal
    left = found.cumulants - [loadings**3 @ cumulants[0], loadings**4 @ cumulants[1]]
    # The shapes mend the symmetry, but the means and variances are only right to first order.
    errors = limit_error(*left) + limit_error(0 * left[0], found.cumulants[0] ** 2)
    errors += found.widening
    latent, missed = [term for term in prior.terms if term.latent][:-1], found.missed_in_levels
    for number, term in enumerate(latent):
        missed += len(term.at) * float(found.missed[owners == number].mean())
    grouped = [at for at, term in enumerate(latent) if term.block_size]
    of_levels = np.isin(owners, grouped + [_PREDICTION] * bool(grouped))
    common, levels = (float(errors[own].max(initial=0)) for own in (~of_levels, of_levels))
    return cumulants, Errors(common, levels, tilt_error(posterior, missed))


def with_skewness(
    problem: Problem, posterior: Posterior, measure: Measure
) -> tuple[Posterior, Errors]:
    """Return the posterior with its shapes, and the errors of its interval limits."""
    prior, weights = posterior.prior, posterior.weights
    widths = np.log(posterior.diagonals[:, prior.dense_size :]).mean(axis=1)
    order = np.argsort(widths)
    measured = np.unique(order[np.searchsorted(np.cumsum(weights[order])[:-1], _STRATA)])
    nearest = np.abs(widths[:, None] - widths[measured]).argmin(axis=1)
    head, errors = _of_head(problem, posterior, measure)
    tails, lost = zip(*(_of_levels(problem, posterior, node) for node in measured), strict=True)
    cumulants = np.array([np.hstack([np.vstack([head, 0 * head]), tail]) for tail in tails])
    if not np.isfinite(cumulants).all():
        return posterior, Errors(np.inf)
    levels = max(errors.levels, float(np.bincount(nearest, weights, len(lost)) @ lost))
    skewed = replace(posterior, skewness=Skewness(measured, nearest, cumulants))
    return skewed, errors._replace(levels=levels)

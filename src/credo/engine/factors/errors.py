"""How far a Gaussian's 95% limits are from the exact posterior's, estimated without draws.

To first order, a standardised quantity's third and fourth cumulants are sums over the rows: of
each row's own, times that power of its predictor's correlation with the quantity (Opper, Paquet and
Winther, 2013). Cornish and Fisher's (1937) expansion turns them into the move of a quantile.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import eval_hermitenorm

from credo.arrays import BLOCK_ELEMENTS, Array, Indices, Matrix, dense, floats, identity, slices
from credo.engine.likelihood.likelihood import Likelihood
from credo.linalg.quadrature import hermite
from credo.posterior.covariances import Covariances
from credo.posterior.posterior import Posterior
from credo.rows.layout import Layout
from credo.rows.sources import Rows

PROMISED = 0.1  # in posterior sds
ACCEPTED = 0.088  # an estimate needs some room
SLOW_CHAINS = 5000  # rows, from which refining takes seconds
# The coefficients whose error is estimated: of each latent term, evenly by their variance, and of
# the summary. Each costs a product with all rows.
WATCHED_OF_A_TERM, _WATCHED_NAMED = 24, 256
# The least certain predictions that are watched too, and the rows that are searched for them.
_WATCHED_ROWS, _SEARCHED_ROWS = 8, 2000


LAPLACE_WIDENING = 0.6  # a limit's error, for each unit of relative change in the curvature


class Errors(NamedTuple):
    """The errors of interval limits, in sds: of coefficients, of single levels, and of θ."""

    common: float
    levels: float = 0.0
    hyperparameters: float = 0.0

    @property
    def of_summary(self) -> float:
        return max(self.common, self.hyperparameters)

    @staticmethod
    def of(posterior: Posterior, watched: Array, theta: float) -> "Errors":
        """Take the worst errors of the `watched` quantities, of which the levels' come last."""
        terms = (
            t
            for t in posterior.prior.terms
            if t.at[0] >= posterior.layout.width * posterior.layout.predictors
        )
        split = len(watched) - sum(min(len(term.at), WATCHED_OF_A_TERM) for term in terms)
        found = np.nan_to_num(
            [watched[:split].max(initial=0), watched[split:].max(initial=0), theta],
            nan=np.inf,
            posinf=np.inf,
        )
        return Errors(*found.tolist())


def limit_error(third: Array, fourth: Array | float = 0.0) -> Array:
    return floats(0.474 * np.abs(third) + 0.069 * np.abs(fourth) + 0.146 * third**2)


def evenly_by_rank(sizes: Array, most: int) -> Indices:
    """Places that span the sizes, the largest included."""
    ranks = np.linspace(len(sizes) - 1, 0, min(most, len(sizes))).astype(np.intp)
    return np.argsort(sizes, kind="stable")[ranks]


def watched(posterior: Posterior, reported: Matrix | None = None) -> Array:
    """A column of weights for each reported coefficient, and for a sample of each latent term's.

    Without `reported`, they are the coefficients that the prior is on, which no shift can change.
    """
    prior, layout, variances = posterior.prior, posterior.layout, posterior.variance
    size = prior.size
    common = np.flatnonzero(prior.where(lambda term: not term.latent))
    mixing = identity(size, size)[common] if reported is None else reported
    at = np.arange(mixing.shape[0])
    if len(at) > _WATCHED_NAMED:  # a rare column is wide for its prior
        wide = variances / np.minimum(prior.sd_at(prior.start), 1e150) ** 2
        at = np.argsort(-((mixing * mixing) @ wide[: mixing.shape[1]]))[:_WATCHED_NAMED]
    named = np.zeros((size, len(at)))
    named[: mixing.shape[1]] = dense(mixing[at]).T
    fitted = reported is None
    parts = [prior.layout.move_features(named, layout.shift) if fitted else layout.from_zero(named)]
    for term in posterior.prior.terms:
        if term.latent:
            chosen = term.at[evenly_by_rank(variances[term.at], WATCHED_OF_A_TERM)]
            parts.append(floats(np.arange(size)[:, None] == chosen))
    return np.hstack(parts)


def _own_cumulants(log_factors: Array) -> Array:
    """Return third and fourth cumulants, from each row's log factor at Hermite's points."""
    points, weights = hermite(log_factors.shape[1])
    return floats(log_factors @ (weights * eval_hermitenorm([[3], [4]], points)).T).T


def wide_node(posterior: Posterior) -> int:
    """Intervals end where the hyperparameters make the posterior wide, and the skew is greater
    there.
    """
    order = np.argsort(np.log(posterior.diagonals).sum(axis=1))
    return int(order[np.searchsorted(np.cumsum(posterior.weights[order]), 0.75)])


def widest_rows(layout: Layout, covariance: Covariances, rows: Rows) -> Array:
    """A column of weights for each of the least certain predictions."""
    rows = rows[np.flatnonzero(rows.repeats)[:_SEARCHED_ROWS]]
    widest = rows[np.argsort(-covariance.of_rows(layout.design(rows))[:, 0])[:_WATCHED_ROWS]]
    return layout.design(widest).transposed_times(np.eye(len(widest)))


def errors_of_moments(
    posterior: Posterior, likelihood: Likelihood | None, reported: Matrix | None
) -> Errors:
    """For EP's posterior, whose means and variances are right. A Gaussian likelihood is None."""
    node, prior, layout = wide_node(posterior), posterior.prior, posterior.layout
    directions, alone = watched(posterior, reported), posterior.covariances.only(node)
    # With few rows a coefficient, the fitted rows are unlike any that will be predicted.
    if likelihood is not None and prior.is_dense and likelihood.row_count > 2 * prior.size:
        widest = likelihood.source.peek(partial(widest_rows, layout, alone))
        # A prediction far out, where all slopes push one way, is the most skewed.
        extreme = np.linalg.solve(
            alone.average(np.ones(1), prior.size), layout.slopes_of(posterior.mean)
        )
        directions = np.column_stack([widest, extreme, directions])
    cumulants = row_cumulants(posterior, likelihood, directions, node)
    theta = hyperparameter_error(posterior, cumulants[0] ** 2 / 12)
    return Errors.of(posterior, limit_error(*cumulants), theta)


def row_cumulants(
    posterior: Posterior, likelihood: Likelihood | None, directions: Array, node: int
) -> Array:
    """Return the third and fourth cumulants along each direction, at one node."""
    prior, layout, mean = posterior.prior, posterior.layout, posterior.means[node]
    covariances = posterior.covariances
    moves = covariances.times(floats(np.arange(len(posterior.weights)) == node), directions)
    moves /= np.sqrt((directions * moves).sum(axis=0) + np.finfo(float).tiny)
    theta, cumulants = posterior.nodes.points[node], np.zeros((2, moves.shape[1]))

    def summed(own: Array, covariance: Array, sds: Array) -> Array:
        correlations = covariance / np.maximum(sds, 1e-150)[:, None]
        cubes = correlations * correlations * correlations
        return np.array([own[0] @ cubes, own[1] @ (cubes * correlations)])

    if likelihood is not None:
        family, alone = likelihood.family.at(theta), covariances.only(node)

        def of_block(rows: Rows) -> Array:
            design = layout.design(rows)
            sds = np.sqrt(alone.of_rows(design)[:, 0])
            a = layout.predictor(rows, mean)[:, None] + sds[:, None] * hermite(12)[0]
            with np.errstate(over="ignore", invalid="ignore"):
                own = _own_cumulants(rows.weigh(family.kernel(a, rows.outcomes[:, None])))
                return summed(own, design.times(moves), sds)

        def of_rows(rows: Rows) -> Array:
            parts = slices(len(rows), 4 * BLOCK_ELEMENTS // moves.shape[1])
            return floats(sum(of_block(rows[part]) for part in parts))

        cumulants += likelihood.source.reduce(of_rows)
    if term := prior.heavy_tailed:
        sds = np.sqrt(posterior.diagonals[node, term.at])
        gaps = (mean - prior.mean)[term.at, None] + sds[:, None] * hermite(48)[0]
        cumulants += summed(
            _own_cumulants(term.log_ratios(gaps, prior.named(theta))), moves[term.at], sds
        )
    return cumulants


def hyperparameter_error(posterior: Posterior, each: Array) -> float:
    """`each` is what a watched coefficient's skewness g puts into the log evidence: g² / 12 for EP.

    That grows as about the fourth power of its sd, and so tilts the posterior of the
    hyperparameters.
    """
    missed = 0.0
    for term in reversed([term for term in posterior.prior.terms if term.latent]):
        count = min(len(term.at), WATCHED_OF_A_TERM)
        missed += len(term.at) * float(each[-count:].mean())
        each = each[:-count]
    return tilt_error(posterior, missed)


def tilt_error(posterior: Posterior, missed: float) -> float:
    """Return how far θ moves, in its sds, for an error in the log evidence that grows
    with an sd.
    """
    if not missed:
        return 0.0
    points, weights = posterior.nodes.points, posterior.weights
    return 4 * missed * float(np.sqrt(weights @ (points - weights @ points) ** 2).min())

"""Draws from the exact posterior, and their Monte Carlo error."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.posterior.posterior import Posterior

AIMED_ERROR = 0.028  # a standard error, in posterior sds: the promise is over three of them
# The tail of a 95% interval, and the multiples of it between which the density there is estimated.
_TAIL, _AROUND = 0.025, np.array([0.6, 1.0, 1.4])
SDS_A_MASS = 17.1  # how far a normal's 95% limit moves, for each unit of mass beyond it


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of equal weight. `error` is the worst standard error of a 95% limit, in sds."""

    nodes: Indices
    coefficients: Array  # a column each
    node_weights: Array
    error: float
    pareto_k: float = 0.0  # of the weights that it was drawn by, if any
    log_evidence: float | None = None
    by_mass: bool = False  # whether the error is as `monte_carlo_error` gives it with that option


def _quantities(
    posterior: Posterior, directions: Array, nodes: Indices, coefficients: Array
) -> Iterator[tuple[Array, Array]]:
    """The draws of each watched quantity, twice: the second spreads the hyperparameters over their
    cells.
    """
    for row in directions.T @ coefficients:
        yield row, row
    if at_nodes := posterior.prior.reported(posterior.nodes.points):
        uniform = np.random.default_rng(0).random(
            (len(nodes), len(posterior.prior.hyperparameters))
        )
        for name, row in posterior.prior.reported(posterior.nodes.spread(nodes, uniform)).items():
            yield at_nodes[name][nodes], row


def monte_carlo_error(
    posterior: Posterior,
    directions: Array,
    nodes: Indices,
    coefficients: Array,
    weights: Array,
    equal: Indices | slice,
    by_mass: bool = False,
) -> float:
    """Estimate the error of a 95% limit, from how the tails' masses vary among batches of draws.

    `weights` has a row for each batch, and `equal` picks draws that make a sample without weights.
    With `by_mass`, a tail's error is that of a normal's limit with as uncertain a mass beyond it.
    """
    worst, totals, batches = 0.0, weights.sum(axis=1), len(weights)
    for row, smooth in _quantities(posterior, directions, nodes, coefficients):
        ordered = np.sort(smooth[equal])
        at = (_TAIL * _AROUND * len(ordered)).astype(np.intp)
        lower, upper = ordered[at], ordered[-1 - at]
        # Under a very heavy tail the sd says little, so the interval's width stands in.
        sd = min(ordered.std(), (upper[1] - lower[1]) / 3) + np.finfo(float).tiny
        for ends, beyond in ((lower, row < lower[1]), (upper, row > upper[1])):
            masses = np.einsum("bs,bs->b", beyond.reshape(weights.shape), weights)
            error = np.sqrt(batches) * (masses - masses.sum() * totals).std(ddof=1)
            slope = abs(ends[2] - ends[0]) / (_TAIL * np.ptp(_AROUND))
            worst = max(worst, float(error * min(slope / sd, SDS_A_MASS if by_mass else np.inf)))
    return worst


def reweighted(start: Array, drawn: Array, effective: float) -> Array:
    """The nodes' weights, given their shares of the draws. A rare node keeps its own."""
    weights = start * (drawn * effective + 1) / (start * effective + 1)
    return floats(weights / weights.sum())

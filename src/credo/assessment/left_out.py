"""Each row's prediction without that row, by dividing its factor out of the posterior."""

import numpy as np

from credo.arrays import BLOCK_ELEMENTS, Array, Mask, log_sum_exp
from credo.design.rows import Rows
from credo.distributions.draws import Draws
from credo.distributions.posterior import Posterior
from credo.distributions.predictor import drawn_predictors, rows_at_once
from credo.families.base import Family, LeftOut

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_LEVERAGE |= {"variational": _LEVERAGE["laplace"], "quadrature": _LEVERAGE["ep"]}
_DIVERGENCE, _DRAWN_DIVERGENCE = 50.0, 30.0


def _by_draws(
    posterior: Posterior, rows: Rows, family: Family, draws: Draws
) -> tuple[LeftOut, Array, Mask]:
    """Each draw is a component, which loses the row's likelihood (Gelfand, Dey and Chang, 1992)."""
    a, outcomes = drawn_predictors(posterior, rows, draws), rows.outcomes[:, None]
    family = family.at(posterior.parameters[draws.components])
    density = family.drawn_density(a, outcomes)
    evidence = rows.own_weight[:, None] * density
    # A Gaussian's draw may make a row impossible, which no draw of the exact posterior does.
    logs = np.where(np.isfinite(evidence), -evidence, -np.inf)
    log_weights, nothing = logs - log_sum_exp(logs)[:, None], np.zeros(0)
    doubtful = np.exp(2 * log_weights).sum(axis=1) * len(draws.components) > _DRAWN_DIVERGENCE
    return LeftOut(density, evidence, nothing, a, nothing), log_weights, doubtful


def left_out(posterior: Posterior, rows: Rows, family: Family) -> tuple[LeftOut, Array, Mask]:
    """The parts, the components' log weights without each row, and where that is rough."""
    if draws := family.draws_of(posterior):
        return _by_draws(posterior, rows, family, draws)
    parts = family.left_out(posterior, rows)
    sound = parts.leverage < _LEVERAGE[posterior.method]
    doubtful = ~sound @ posterior.weights > 0.01
    log_weights = np.log(posterior.weights) - np.where(
        sound | doubtful[:, None], parts.evidence, np.inf
    )
    log_weights -= log_sum_exp(log_weights)[:, None]
    doubtful |= np.exp(2 * log_weights) @ (1 / posterior.weights) > _DIVERGENCE
    return parts, log_weights, doubtful


def rows_left_out_at_once(posterior: Posterior, family: Family) -> int:
    if draws := family.draws_of(posterior):
        return max(BLOCK_ELEMENTS // (len(draws.components) * family.dimensions), 1)
    return rows_at_once(posterior, 16)

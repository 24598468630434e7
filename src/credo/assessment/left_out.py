"""Each row's prediction without that row, by dividing its factor out of the posterior."""

import numpy as np

from credo.arrays import Array, Mask, log_sum_exp
from credo.design.rows import Rows
from credo.distributions.draws import Draws
from credo.distributions.posterior import Posterior
from credo.families.base import Family, LeftOut

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_LEVERAGE["variational"] = _LEVERAGE["laplace"]
_DIVERGENCE, _DRAWN_DIVERGENCE = 50.0, 30.0


def _by_draws(
    posterior: Posterior, rows: Rows, family: Family, draws: Draws
) -> tuple[LeftOut, Array, Mask]:
    """Each draw is a component, which loses the row's likelihood (Gelfand, Dey and Chang, 1992)."""
    a, outcomes = posterior.layout.predictor(rows, draws.values), rows.outcomes[:, None]
    family = family.at(posterior.parameters[draws.components])
    density = family.kernel(a, outcomes) + family.constant(outcomes)
    evidence = rows.own_weight[:, None] * density
    log_weights, nothing = -evidence - log_sum_exp(-evidence)[:, None], np.zeros(0)
    doubtful = np.exp(2 * log_weights).sum(axis=1) * len(draws.components) > _DRAWN_DIVERGENCE
    return LeftOut(density, evidence, nothing, a, nothing), log_weights, doubtful


def left_out(posterior: Posterior, rows: Rows, family: Family) -> tuple[LeftOut, Array, Mask]:
    """The parts, the components' log weights without each row, and where that is rough."""
    if posterior.binned:
        return _by_draws(posterior, rows, family, posterior.binned.draws)
    parts = family.left_out(posterior, rows)
    sound = parts.leverage < _LEVERAGE[posterior.method]
    doubtful = ~sound @ posterior.weights > 0.01
    log_weights = np.log(posterior.weights) - np.where(
        sound | doubtful[:, None], parts.evidence, np.inf
    )
    log_weights -= log_sum_exp(log_weights)[:, None]
    doubtful |= np.exp(2 * log_weights) @ (1 / posterior.weights) > _DIVERGENCE
    return parts, log_weights, doubtful

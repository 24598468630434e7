"""Each row's prediction without that row, by dividing its factor out of the posterior."""

import numpy as np

from credo.arrays import Array, Mask, log_sum_exp
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.families.base import Family, LeftOut

# Above these leverages, the division magnifies the method's own error too much.
_LEVERAGE = {"exact": 1 - 1e-8, "ep": 0.99, "laplace": 0.9, "corrected_laplace": 0.7}
_DIVERGENCE = 50.0


def left_out(posterior: Posterior, rows: Rows, family: Family) -> tuple[LeftOut, Array, Mask]:
    """The parts, the components' log weights without each row, and where that is rough."""
    parts = family.left_out(posterior, rows)
    sound = parts.leverage < _LEVERAGE[posterior.method]
    doubtful = ~sound @ posterior.weights > 0.01
    log_weights = np.log(posterior.weights) - np.where(
        sound | doubtful[:, None], parts.evidence, np.inf
    )
    log_weights -= log_sum_exp(log_weights)[:, None]
    doubtful |= np.exp(2 * log_weights) @ (1 / posterior.weights) > _DIVERGENCE
    return parts, log_weights, doubtful

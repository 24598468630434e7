"""Leave-one-out scores for the rows of small groups, whose effects no Gaussian describes.

Each level's effects are integrated out, with a row and without it. What is left depends only mildly
on the other coefficients, so a few draws of those serve (Merkle, Furr and Rabe-Hesketh, 2019).
"""

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.engine.factors.quadrature import Marginal
from credo.engine.likelihood.likelihood import Likelihood
from credo.families.base import Family
from credo.posterior.derived import JointDraws
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_MOST_ROWS = 8  # of a level. With more, leaving one out changes its shape little
# More rows pin the other coefficients down, and so need fewer draws of them.
_FEWEST_DRAWS, _MOST_DRAWS, _ROWS_TIMES_DRAWS = 8, 64, 60_000
_UNSTEADY = 1.0  # the sd of a row's log density among the draws, from which they are too few


def left_out_of_small_levels(posterior: Posterior, family: Family, rows: Rows) -> Array:
    """Return each row's left-out log density, or NaN where this method does not apply."""
    if posterior.skewness is None or (rows.own_weight % 1).any():
        return np.full(len(rows), np.nan)
    count = int(np.clip(_ROWS_TIMES_DRAWS // len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    draws, layout = JointDraws.even(posterior, count, count), posterior.layout
    likelihood, logs = Likelihood(rows, layout, family, len(rows)), []
    for theta, point in zip(posterior.nodes.points[draws.components], draws.values.T, strict=True):
        marginal = Marginal.under(
            own := likelihood.at(theta), posterior.prior.at(theta, layout.shift)
        )
        logs.append(marginal.left_out(point, _MOST_ROWS) + own.family.constant(rows.outcomes))
    with np.errstate(all="ignore"):
        found = np.log(len(logs)) - log_sum_exp(-floats(logs), 0)
        return np.where(np.std(logs, axis=0) < _UNSTEADY, found, np.nan)

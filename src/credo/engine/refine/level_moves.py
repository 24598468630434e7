"""A Metropolis step for every level at once, which crosses between the modes of single levels.

Under a heavy-tailed likelihood, a level whose two rows disagree may follow either of them, and no
Hamiltonian path leads from one to the other. Given the other coefficients, the levels of the last
group term are independent, so each accepts or refuses a long step of its own.
"""

import numpy as np

from credo.arrays import Array, Indices, floats
from credo.engine.refine.target import Target
from credo.rows.units import summing

_STEP = 2.0  # in a level's posterior sds, which is about the distance between two equal modes
_TRIES = 3  # in each step of the chains


def are_needed(target: Target) -> bool:
    posterior = target.posterior
    has_blocks = posterior.prior.terms[-1].block_size > 0 and not posterior.layout.is_sparse
    is_by_rows = target.rows is not None and not (target.factors or target.coupling)
    return has_blocks and is_by_rows and posterior.modes is None and not target.family.has_one_mode


def moved(target: Target, nodes: Indices, w: Array, random: np.random.Generator) -> Array:
    """Return the coefficients after the steps, with a column for each chain."""
    posterior, rows = target.posterior, target.rows
    assert rows is not None
    term, group = posterior.prior.terms[-1], rows.groups[-1]
    family, adding = (
        target.family.at(posterior.parameters[nodes]),
        summing(group.codes, group.levels),
    )

    def log_densities(w: Array) -> Array:
        kernels = family.kernel(posterior.layout.predictor(rows, w), rows.outcomes[:, None])
        gaps, pulls = target.gaps_and_pulls(nodes, w)
        squares = (gaps * pulls)[term.at].reshape(group.levels, term.block_size, -1).sum(axis=1)
        return floats(adding @ rows.weigh(kernels) - squares / 2)

    steps, here = _STEP * np.sqrt(posterior.variance[term.at, None]), log_densities(w)
    for _ in range(_TRIES):
        offered = w.copy()
        offered[term.at] += steps * random.standard_normal(w[term.at].shape)
        there = log_densities(offered)
        is_taken = there - here > -random.exponential(size=here.shape)
        kept = ~is_taken.repeat(term.block_size, axis=0)
        offered[term.at] = np.where(kept, w[term.at], offered[term.at])
        w, here = offered, np.where(is_taken, there, here)
    return w

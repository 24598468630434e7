"""A posterior with several modes, as a mixture of the approximations at each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.algebra.factorisation import Factorisation
from credo.arrays import floats, log_sum_exp
from credo.distributions.covariances import Factorised
from credo.distributions.nodes import Nodes
from credo.distributions.posterior import Posterior

_SAMPLE_OF_SCALES = 8192


def mixed(parts: Sequence[Posterior]) -> Posterior:
    """Each part weighs as much as its evidence."""
    evidences = floats([part.log_evidence for part in parts])
    shares = np.exp(evidences - (total := log_sum_exp(evidences)))
    cloud, pairs = None, list(zip(parts, shares, strict=True))
    if parts[0].prior.scales:
        cloud = np.vstack(
            [part.nodes.even_sample(int(share * _SAMPLE_OF_SCALES) + 1) for part, share in pairs]
        )
    nodes = Nodes(
        np.vstack([part.nodes.points for part in parts]),
        np.concatenate([share * part.weights for part, share in pairs]),
        np.concatenate([part.nodes.log_cells for part in parts]),
        cloud=cloud,
    )
    factorisations: list[Factorisation] = []
    for part in parts:
        assert isinstance(part.covariances, Factorised)
        factorisations += part.covariances.factorisations
    return replace(
        parts[0],
        nodes=nodes,
        means=np.vstack([part.means for part in parts]),
        covariances=Factorised(tuple(factorisations)),
        log_evidence=float(total),
        modes=np.repeat(np.arange(len(parts)), [len(part.weights) for part in parts]),
    )

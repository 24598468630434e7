"""A posterior under `Mixture` priors: the mixture of those under each choice of their components.

A choice's weight is its prior weight times its evidence.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.arrays import Array, Indices, floats, log_sum_exp
from credo.errors import CredoError
from credo.linalg.factorisation import Factorisation
from credo.posterior.covariances import Factorised, converted
from credo.posterior.draws import Draws
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.posterior.skewness import Skewness

_DRAWS, _CLOUD = 2**15, 8192  # as many as one posterior keeps


def _draws(parts: Sequence[Posterior], moves: list[Array], shares: Array) -> Draws:
    random, values, components, start = np.random.default_rng(0), [], list[Indices](), 0
    for part, move, count in zip(parts, moves, (shares * _DRAWS).round().astype(int), strict=True):
        own, drawn, _ = part.draw(count, random)
        drawn += part.mean[:, None] - (
            drawn.mean(axis=1, keepdims=True) if count > 100 else part.mean[:, None]
        )
        values.append(np.vstack([move @ drawn[: len(move)], drawn[len(move) :]]))
        components.append(start + own)
        start += len(part.weights)
    order = random.permutation(sum(map(len, components)))
    start_method = parts[int(shares.argmax())].gaussian.method
    return Draws(np.hstack(values)[:, order], np.concatenate(components)[order], start_method)


def mixed(parts: Sequence[Posterior], prior_weights: Array) -> Posterior:
    logs = np.log(prior_weights) + [own.log_evidence for own in parts]
    shares = np.exp(logs - (total := float(log_sum_exp(logs))))
    first = parts[int(shares.argmax())]
    if any(own.is_sketch or own.degrees_of_freedom < np.inf for own in parts):
        raise CredoError("A Mixture prior needs the full covariance. Use method='auto'.")
    size, counts = first.prior.dense_size, [len(own.weights) for own in parts]
    moves = [own.layout.move_coefficients(np.eye(size), first.layout.shift) for own in parts]
    factorisations: list[Factorisation] = []
    for own, move in zip(parts, moves, strict=True):
        factorisations += converted(own.covariances, np.arange(len(own.weights)), move)
    clouds = [
        own.nodes.even_sample(int(share * _CLOUD) + 1)
        for own, share in zip(parts, shares, strict=True)
        if first.prior.hyperparameters
    ]
    nodes = Nodes(
        np.vstack([own.nodes.points for own in parts]),
        np.concatenate([share * own.weights for own, share in zip(parts, shares, strict=True)])
        + 1e-300,
        np.concatenate([own.nodes.log_cells for own in parts]),
        cloud=np.vstack(clouds) if clouds else None,
    )
    found = replace(
        first.gaussian,
        nodes=nodes,
        means=np.vstack(
            [own.layout.move_coefficients(own.means.T, first.layout.shift).T for own in parts]
        ),
        covariances=Factorised(tuple(factorisations)),
        log_evidence=total,
        modes=None,
        mixture_weights=floats(shares),
    )
    if any(own.draws for own in parts):
        return replace(
            found,
            draws=_draws(parts, moves, shares),
            method="refined",
            reason="no Gaussian is close enough",
        )
    if len(shapes := [own.skewness for own in parts if own.skewness]) < len(parts):
        return found
    starts, places = np.cumsum([0, *counts]), np.cumsum([0, *(len(own.measured) for own in shapes)])
    skewness = Skewness(
        np.concatenate([own.measured + at for own, at in zip(shapes, starts, strict=False)]),
        np.concatenate([own.nearest + at for own, at in zip(shapes, places, strict=False)]),
        np.concatenate([own.shapes for own in shapes]),
    )
    return replace(found, skewness=skewness)

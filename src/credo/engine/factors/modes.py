"""A posterior with several modes, as a mixture of the approximations at each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from credo.arrays import Array, floats, log_sum_exp
from credo.engine.factors.newton import find_mode
from credo.engine.likelihood.likelihood import Likelihood
from credo.errors import ModelFitWarning
from credo.linalg.factorisation import FAILURES, Factorisation
from credo.linalg.quadratic import Quadratic
from credo.posterior.covariances import Factorised
from credo.posterior.nodes import Nodes
from credo.posterior.posterior import Posterior
from credo.rows.sources import Rows

_SAMPLE_OF_THETA = 8192  # points that show the hyperparameters' interval limits to 0.01 sd
_APART = 3.0  # in posterior sds, from which two searches have found different modes
# Beside the three starts that follow the fit. Each costs two searches for a mode.
_RANDOM_STARTS = 2


def _subsets(likelihood: Likelihood, rows: Rows, point: Array) -> list[Array]:
    """Return weights that keep the rows on one side of the fit, those that fit worst, or a few."""
    family, a = likelihood.family, likelihood.layout.predictor(rows, point)
    fits, gradient = family.evaluate(a, rows.outcomes, 1)
    fits, above = fits + family.constant(rows.outcomes), family.first(gradient) > 0
    share = min(3 * likelihood.layout.width / len(rows), 0.3)
    few = np.random.default_rng(0).random((_RANDOM_STARTS, len(rows))) < share
    return [floats(kept) for kept in (above, ~above, fits <= np.quantile(fits, 1 / 3), *few)]


def other_modes(
    likelihood: Likelihood, prior: Quadratic, start: Array, has_integrated_levels: bool
) -> list[tuple[float, Array]]:
    """Return each with its log odds against the mode near `start`. Rows must be in memory.

    An integral over each level's effects already covers the modes that differ only in those.
    """
    rows = likelihood.samples[0] if likelihood.samples else likelihood.source
    if not isinstance(rows, Rows) or (likelihood.large and not likelihood.samples):
        return []
    whole, found = likelihood.on_sample(rows), list[tuple[float, Array]]()
    known = find_mode(whole, prior, start, 1e-4).factor + prior
    head = known.normalised.factorisation.head.upper

    def squared(gap: Array) -> float:
        if has_integrated_levels:
            return float(((head @ gap[: len(head)]) ** 2).sum())
        return float(gap @ known.precision.times(gap))

    for weights in _subsets(whole, rows, known.point):
        try:
            part = find_mode(whole.on_sample(rows.reweighted(weights)), prior, known.point, 0.3)
            other = (find_mode(whole, prior, part.factor.point, 1e-4).factor + prior).normalised
        except FAILURES:
            continue
        gaps = other.mean - np.array([known.normalised.mean, *(mode for _, mode in found)])
        if all(squared(gap) > _APART**2 for gap in gaps):
            found.append((float(other.log_mass - known.normalised.log_mass), other.mean))
    return sorted(found, key=lambda pair: -pair[0])


def mixed(parts: Sequence[Posterior]) -> Posterior:
    """Each part weighs as much as its evidence."""
    evidences = floats([part.log_evidence for part in parts])
    shares = np.exp(evidences - (total := log_sum_exp(evidences)))
    cloud, pairs = None, list(zip(parts, shares, strict=True))
    if parts[0].prior.hyperparameters:
        cloud = np.vstack(
            [part.nodes.even_sample(int(share * _SAMPLE_OF_THETA) + 1) for part, share in pairs]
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
    ).noting(
        ModelFitWarning,
        f"The posterior has {len(parts)} separate modes. The results cover them all, so a mean may "
        "lie between them. The rows may come from several populations: add the column that tells "
        "them apart.",
    )

"""Choose the way to draw from the exact posterior, and refuse draws that did not converge."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo import limits
from credo.engine.factors.errors import PROMISED, watched
from credo.engine.hyperparameters.sparse_design import reweighted
from credo.engine.refine import chains, importance
from credo.engine.refine.sample import AIMED_ERROR, SDS_A_MASS, Sample
from credo.engine.refine.target import Target, work_of_a_point
from credo.errors import ApproximationWarning, CredoError, NotConvergedError
from credo.model.specification import Specification
from credo.posterior.draws import Draws
from credo.posterior.posterior import Posterior
from credo.progress import Progress

TRUSTED_ERROR = PROMISED / 2  # a Monte Carlo standard error, of which two are within the promise
_ERROR_OF_A_COPY = 0.065  # four pooled copies already halve it
_KEPT_ELEMENTS = 2**24  # of stored draws, unless that leaves too few
# The most points of importance sampling at once, and the most draws that a fit keeps.
_MOST_POINTS, _MOST_KEPT = 2**17, 2**15
_OUTERMOST, _ESCAPED = 2e-3, 0.05  # shares of the nodes' weight, before and after


def could_afford(posterior: Posterior, budget: float = np.inf) -> bool:
    """Whether its coefficients alone leave room, before any row is counted."""
    fits = posterior.prior.size * importance.LEAST <= limits.REFINED_ELEMENTS
    return fits and work_of_a_point(posterior, 0) * 2 * importance.LEAST <= budget


def draw(
    target: Target, random: np.random.Generator, progress: Progress, budget: float = np.inf
) -> Sample | None:
    """Draw by importance sampling, or else by chains. Return None if the budget allows neither."""
    posterior, most = target.posterior, budget / target.work
    room, term = limits.REFINED_ELEMENTS, posterior.prior.heavy_tailed
    if most < 2 * importance.LEAST:
        return None
    kept = int(np.clip(_KEPT_ELEMENTS // posterior.prior.size, importance.LEAST, _MOST_KEPT))
    kept = int(kept * (AIMED_ERROR / target.aim) ** 2)
    chainable = most > chains.LEAST and chains.root_elements(posterior) < 2 * room
    affordable = max(_KEPT_ELEMENTS // posterior.prior.size // 2, importance.LEAST)
    directions, points = watched(posterior), int(min(most / 2, _MOST_POINTS, affordable))
    with np.errstate(all="ignore"):
        sample = None
        if not posterior.prior.is_peaked:
            sample = importance.weighted_draws(
                target, directions, points, kept, random, progress, alone=not chainable
            )
        # Weights cannot show a heavy tail that no point has reached, but a poor fit hints at one.
        if chainable and term and sample and sample.pareto_k > 0.4:
            sample = None
        if chainable and (sample is None or sample.error > 1.5 * target.aim):
            other = chains.chain_draws(target, directions, most, kept, random, progress)
            sample = other if sample is None or other.error < sample.error else sample
    if sample is None:
        return None
    # The draws cannot leave the nodes, so a crowd at their edge means that the mass lies beyond.
    order = np.argsort(posterior.weights)
    outermost = order[np.cumsum(posterior.weights[order]) < _OUTERMOST]
    return (
        replace(sample, error=np.inf) if sample.node_weights[outermost].sum() > _ESCAPED else sample
    )


def with_draws(posterior: Posterior, sample: Sample) -> Posterior:
    return replace(
        posterior.gaussian,
        nodes=reweighted(posterior.nodes, sample.node_weights),
        draws=Draws(sample.coefficients, sample.nodes, posterior.method),
        log_evidence=posterior.log_evidence
        if sample.log_evidence is None or sample.error > TRUSTED_ERROR
        else sample.log_evidence,
        method="refined",
    )


def finish(
    posterior: Posterior,
    make_target: Callable[[], Target | None],
    spec: Specification,
    error: float,
    quick: str,
) -> Posterior:
    """Return the posterior with exact draws. `error` is that of the Gaussians' interval limits.

    Only where the draws would not fit in memory, and were not asked for, do the Gaussians stay.
    Messages name the `quick` method as a way to do without the draws.
    """
    asked = spec.method == "refined"
    shortcut = f"For a quick approximation, pass method={quick!r}."
    progress = Progress("drawing from the exact posterior", shortcut)
    target = make_target() if could_afford(posterior) else None
    if target and spec.copy:
        target = replace(target, aim=_ERROR_OF_A_COPY)
    sample = draw(target, np.random.default_rng(spec.copy), progress) if target else None
    amount = "over 1" if error > 1 else f"about {error:.1f}"
    if sample is None:
        cause = (
            f"Draws from the exact posterior of {posterior.prior.size:,} coefficients and effects "
            "would need too much memory"
        )
        if asked:
            raise CredoError(f"{cause}. Use method='auto', or a part of the data.")
        message = (
            f"{cause}, so the posterior is approximated by Gaussians. It is skewed, and interval "
            f"limits may be off by {amount} sd."
        )
        return posterior.noting(ApproximationWarning, message * (error > PROMISED))
    if sample.error > PROMISED:
        raise NotConvergedError(
            "The posterior is far from Gaussian, and draws from it did not converge. A narrower "
            f"prior with lighter tails, such as Normal(0, 2.5), makes that easier. {shortcut}"
        )
    why = "as asked" if asked else "no Gaussian is close enough"
    accuracy = f"; interval limits ± {max(sample.error, 0.01):.2f} sd"
    if sample.by_mass:
        share = sample.error / SDS_A_MASS
        accuracy = f"; a tail is long, and the chance beyond each limit is 2.5% ± {share:.1%}"
    return replace(with_draws(posterior, sample), reason=why + accuracy)

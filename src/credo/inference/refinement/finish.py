"""Choose the way to draw, within a budget, and say how well it went."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from credo import limits
from credo.distributions.draws import Draws
from credo.distributions.posterior import Posterior
from credo.errors import ApproximationWarning, CredoError, warn
from credo.inference.end_error import PROMISED, watched
from credo.inference.refinement import chains, importance
from credo.inference.refinement.sample import AIMED_ERROR, Sample
from credo.inference.refinement.target import Target, work_of_a_point
from credo.inference.scales.design import reweighted

TRUSTED_ERROR = PROMISED / 2
LIFTED = 8  # times the memory, when refining is asked for
_MOST_POINTS, _MOST_KEPT = 2**17, 2**15
_OUTERMOST, _ESCAPED = 2e-3, 0.05  # shares of the nodes' weight, before and after


def could_afford(posterior: Posterior, budget: float, widened: int) -> bool:
    """Whether its coefficients alone leave room, before any row is counted."""
    fits = posterior.prior.size * importance.LEAST <= widened * limits.REFINED_ELEMENTS
    return fits and work_of_a_point(posterior, 0) * 2 * importance.LEAST <= budget


def draw(target: Target, budget: float, widened: int, random: np.random.Generator) -> Sample | None:
    """By importance sampling, or else by chains. None if the budget allows neither."""
    posterior, most = target.posterior, budget / target.work
    room, term = widened * limits.REFINED_ELEMENTS, posterior.prior.heavy_tailed
    if most < 2 * importance.LEAST:
        return None
    kept = int(
        np.clip(limits.REFINED_ELEMENTS // posterior.prior.size, importance.LEAST, _MOST_KEPT)
    )
    chainable = (
        most > chains.LEAST
        and chains.root_elements(posterior) < 2 * room
        and (not term or term.smooth)
    )
    directions, points = (
        watched(posterior),
        int(min(most / 2, _MOST_POINTS, max(room // posterior.prior.size // 2, importance.LEAST))),
    )
    with np.errstate(all="ignore"):
        sample = importance.weighted_draws(
            target, directions, points, kept, random, alone=not chainable
        )
        # Weights cannot show a heavy tail that no point has reached, but a poor fit hints at one.
        if chainable and term and sample and sample.pareto_k > 0.4:
            sample = None
        if chainable and (sample is None or sample.error > 1.5 * AIMED_ERROR):
            other = chains.chain_draws(target, directions, most, kept, random)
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
        posterior,
        nodes=reweighted(posterior.nodes, sample.node_weights),
        draws=Draws(sample.coefficients, sample.nodes, posterior.method),
        log_evidence=posterior.log_evidence
        if sample.log_evidence is None or sample.error > TRUSTED_ERROR
        else sample.log_evidence,
        method="refined",
    )


def _gap(posterior: Posterior, sample: Sample) -> float:
    """How far the draws put the Gaussians' ends, to judge by their means and sds alone."""
    sds = sample.coefficients.std(axis=1) + np.finfo(float).tiny
    moves = np.abs(sample.coefficients.mean(axis=1) - posterior.mean)
    return float(((moves + 2 * np.abs(sds - np.sqrt(posterior.variance))) / sds).max())


def _amount(error: float) -> str:
    return "over 1" if error > 1 else f"about {error:.1f}"


def finish(
    posterior: Posterior,
    make_target: Callable[[int], Target | None],
    asked: bool,
    error: float,
) -> Posterior:
    """`error` is the Gaussians' estimated one. If refining was `asked` for, it has no budget."""
    budget, widened = (np.inf, LIFTED) if asked else (limits.REFINED_WORK, 1)
    target = make_target(widened) if could_afford(posterior, budget, widened) else None
    sample = draw(target, budget, widened, np.random.default_rng(0)) if target else None
    if target is None or sample is None:
        if asked:
            raise CredoError(
                f"A model of {posterior.prior.size:,} coefficients and effects, with these rows, "
                "needs too much memory for method='refined'. Use method='auto', or a part of the "
                "data."
            )
        if error > PROMISED:
            warn(
                ApproximationWarning,
                f"Interval ends may be off by {_amount(error)} "
                f"sd, as the posterior is skewed and too large to refine within the default "
                f"budget. method='refined' lifts the budget.",
            )
        return posterior
    if sample.error > TRUSTED_ERROR:
        least = min(2 * sample.error, max(error, _gap(posterior, sample), PROMISED))
        warn(
            ApproximationWarning,
            f"Refining did not converge, so interval ends may be off by {_amount(least)} sd. A "
            f"firmer prior, with lighter tails, makes it easier."
            + " method='refined' lifts the budget."
            * (target.work > 1000 and not asked),
        )
        if least < 2 * sample.error:  # the Gaussians are the better answer
            return posterior
    why = "as asked" if asked else "no Gaussian is close enough"
    accuracy = f"; interval ends ± {max(sample.error, 0.01):.2f} sd" if sample.error < 0.5 else ""
    return replace(with_draws(posterior, sample), reason=why + accuracy)

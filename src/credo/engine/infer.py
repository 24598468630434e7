"""`infer`: the only way from a model and its rows to a posterior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import floats
from credo.engine import linear, plan, routes
from credo.engine.approximation import Approximation, Data
from credo.engine.factors.errors import Errors
from credo.engine.mixtures import mixed
from credo.engine.plan import Route
from credo.engine.refine.finish import finish
from credo.engine.sandwich.robust import Request, widen
from credo.engine.sandwich.robustness import Robustness
from credo.engine.summaries.stream import SummarisedRows
from credo.errors import CredoWarning, NotConvergedError, Unconverged
from credo.model.mixtures import choices
from credo.model.resolve import resolve
from credo.model.specification import Specification
from credo.posterior.posterior import Posterior
from credo.rows.sufficient import SufficientStatistics

_ROUTES = {
    Route.STATISTICS: linear.from_statistics,
    Route.EXACT: linear.with_levels,
    Route.VARIATIONAL: routes.variational,
    Route.ROW_SPACE: routes.in_row_space,
    Route.APPROXIMATE: routes.by_gaussians,
}


class Solution(NamedTuple):
    posteriors: tuple[Posterior, ...]  # one for each outcome column of the linear model; else one
    summary: SufficientStatistics | SummarisedRows | None  # of all rows, for an update
    robustness: Robustness  # how to widen each posterior
    findings: tuple[CredoWarning, ...]  # what users should know; the entry points warn of these


def infer(
    spec: Specification, data: Data, widening: Request | None = None, refine: bool = True
) -> Solution:
    """Return the posterior. Without `refine` it is only a rough one, for use inside an update."""
    if data.earlier and spec.method == "variational":  # that needs the rows themselves
        spec = replace(spec, method="auto")
    weights, models = zip(*choices(spec), strict=True)  # one model, unless a prior is a mixture
    each, summaries = zip(*(_unwidened(own, data, refine) for own in models), strict=True)
    posteriors, likeliest = each[0], 0
    if len(models) > 1:
        posteriors = (mixed([own[0] for own in each], floats(weights)),)
        likeliest = int(np.argmax(floats(posteriors[0].mixture_weights)))
    # Widen the intervals, where the rows contradict the model.
    robustness, misfits = widen(spec, data.moments, posteriors, widening)
    found = [own for posterior in posteriors for own in posterior.findings] + misfits
    findings = {own.args: own for own in found if not isinstance(own, Unconverged)}
    return Solution(posteriors, summaries[likeliest], robustness, tuple(findings.values()))


def _unwidened(
    spec: Specification, data: Data, refine: bool
) -> tuple[tuple[Posterior, ...], SufficientStatistics | SummarisedRows | None]:
    # Plan.
    prior = resolve(spec, data.moments)
    whole = None if data.earlier else data.rows
    route = Route.STATISTICS if data.statistics else plan.route(spec, prior, whole)
    # Find the data's Gaussian factor at each value of the hyperparameters, and integrate over them.
    approximations = _ROUTES[route](spec, data, prior)
    # Refine by draws, where no mixture of Gaussians is close enough.
    posteriors = (_refined(spec, data, own) if refine else own.posterior for own in approximations)
    return tuple(posteriors), approximations[0].summary


def _refined(spec: Specification, data: Data, approximation: Approximation) -> Posterior:
    """Gaussians that did not converge are no answer, though exact draws may start from them."""
    posterior, _, errors, target, needs_draws = approximation
    unconverged = [own for own in posterior.findings if isinstance(own, Unconverged)]
    errors = Errors(np.inf) if unconverged else errors
    if plan.tolerates_levels(spec.method, posterior, errors, data.row_count):
        return replace(posterior, level_error=errors.levels)
    if target and (needs_draws or plan.needs_refining(spec.method, max(errors))):
        posterior = finish(
            posterior, target, spec, max(errors), plan.without_draws(spec, posterior.method)
        )
    if unconverged and not posterior.draws:
        raise NotConvergedError(*unconverged[0].args)
    return posterior

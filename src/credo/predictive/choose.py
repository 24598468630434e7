"""The predictive distribution of any family: in closed form where it has one, else from draws."""

from dataclasses import replace

import numpy as np

from credo.arrays import Array, floats
from credo.families.base import ClosedForm, Family
from credo.posterior.base import Distribution
from credo.posterior.posterior import Posterior
from credo.predictive import classes, closed_form, drawn, sets
from credo.predictive.flattened import Flattened
from credo.predictive.of_draws import OfDraws
from credo.predictive.predictor import Predictor
from credo.predictive.visits import VisitOutcomes
from credo.rows.sources import Rows


def is_linear(family: Family) -> bool:
    """Whether an expected outcome is a sum of coefficients, and so needs no draws."""
    return family.closed_form is ClosedForm.NORMAL_NOISE


def _of_units(family: Family, posterior: Posterior, rows: Rows, kind: str) -> Distribution | None:
    """Return it where a row's prediction depends on the other rows of its unit."""
    if posterior.prior.residuals:
        return VisitOutcomes(posterior, rows) if kind == "outcome" and len(rows) else None
    if kind == "link":  # against a row of zeros, since there is no intercept
        return Predictor(
            replace(posterior, baselines=None), replace(rows, ones=np.zeros(len(rows)))
        )
    if not family.support.most_classes:
        return None
    if kind == "outcome":
        family.require_outcomes()
    return sets.chances(posterior, rows, family)


def predictive(family: Family, posterior: Posterior, rows: Rows, kind: str) -> Distribution:
    """Return the distribution of each row's "outcome", "mean" or "link"."""
    if family.unit_name and (found := _of_units(family, posterior, rows, kind)):
        return found
    match family.closed_form, kind:
        case ClosedForm.CLASSES, "link":
            return classes.Logits(posterior, rows, family)
        case _, "link" if family.dimensions > 1:
            return OfDraws(posterior, rows, lambda a, *_: a[:, 0])
        case (ClosedForm.NORMAL_NOISE, _) | (_, "link"):
            return Predictor(posterior, rows, noisy=kind == "outcome")
        case _, "outcome" if family.class_columns:
            return classes.Indicators(predictive(family, posterior, rows, "mean"))
        case ClosedForm.CLASSES, _:
            return classes.Probabilities(classes.Logits(posterior, rows, family))
        case ClosedForm.THROUGH_LINK, _:
            kind_of = closed_form.Expected if kind == "mean" else closed_form.NewOutcomes
            return kind_of(Predictor(posterior, rows), family)
    if np.isfinite(family.limits).any() and len(rows):
        drawn.warn_if_impossible(family, predictive(family, posterior, rows, "link"))
    return (drawn.means if kind == "mean" else drawn.NewOutcomes)(posterior, rows, family)


def population_mean(family: Family, posterior: Posterior, rows: Rows) -> Distribution:
    """Return the distribution of the mean outcome over the effects of the rows' new levels."""
    match family.closed_form:
        case ClosedForm.NORMAL_NOISE:
            return Predictor(posterior, replace(rows, groups=tuple(g.known() for g in rows.groups)))
        case ClosedForm.THROUGH_LINK:
            return closed_form.Expected(Flattened(posterior, rows, family.link), family)
    return drawn.population_means(posterior, rows, family)


def log_densities(family: Family, posterior: Posterior, rows: Rows) -> Array:
    """Return the log predictive density of each row's own outcome, censored or not."""
    if not family.closed_form:
        return drawn.log_densities(posterior, rows, family)
    outcome = predictive(family, posterior, rows, "outcome")
    if not family.class_columns:
        return outcome.logpdf(rows.outcome)
    return floats(outcome.logpdf(1.0)[np.arange(len(rows)), rows.outcome.astype(np.intp)])

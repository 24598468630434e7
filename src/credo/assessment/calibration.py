"""Left-out predictions set against the outcomes."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, floats, slices
from credo.assessment.left_out import left_out, rows_left_out_at_once
from credo.design.moments import measure
from credo.design.rows import Rows
from credo.distributions.posterior import Posterior
from credo.model.fitted import Model
from credo.threads import using_cores

_MOST_ROWS = 5000


def plotted_rows(model: Model, rows: Rows) -> Rows:
    """Enough of the training rows for a plot."""
    model.require_training_rows(rows, "A left-out plot")
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows.repeats))[:_MOST_ROWS]
    return rows[np.sort(chosen)]


def _posterior(model: Model) -> Posterior:
    """A family that leaves rows out by draws has the best of them."""
    posterior = model.posteriors[0]
    return posterior if model.spec.family.general else posterior.gaussian.compact


def chances_and_events(model: Model, rows: Rows) -> tuple[Array, Array, Array]:
    """For labels: left-out probabilities of the event or of every class, outcomes, and weights."""
    posterior, family = _posterior(model), model.spec.family

    def of_part(rows: Rows) -> Array:
        parts, logs, _ = left_out(posterior, rows, family)
        if family.class_columns:
            return floats(np.einsum("nk,nkc->nc", np.exp(logs), family.class_chances(parts)))
        own = (np.exp(logs) * np.exp(parts.density)).sum(axis=1)
        return floats(np.where(rows.outcome == 1, own, 1 - own))

    parts = slices(len(rows), rows_left_out_at_once(posterior, family))
    chances = np.concatenate([of_part(rows[part]) for part in parts])
    if chances.ndim == 1:
        return chances, rows.outcome, rows.repeats
    events = floats(rows.outcome[:, None] == np.arange(chances.shape[1]))
    return chances.ravel(), events.ravel(), np.repeat(rows.repeats, chances.shape[1])


def quantile_residuals(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Left-out means, and each outcome's place in its left-out distribution as a normal score.

    A count's place is drawn inside its step of the cdf. Under a true model the scores are N(0, 1).
    """
    posterior, family = _posterior(model), model.spec.family

    def of_part(rows: Rows) -> Array:
        parts, log_weights, _ = left_out(posterior, rows, family)
        return floats((np.exp(log_weights) * family.places(posterior, rows, parts)).sum(axis=2))

    with using_cores():
        parts = slices(len(rows), rows_left_out_at_once(posterior, family))
        means, places = np.concatenate([of_part(rows[part]) for part in parts], axis=1)
    return means, floats(ndtri(np.clip(places, 1e-15, 1 - 1e-15)))


def residuals_of(model: Model, rows: Rows) -> Array:
    """Of any rows. Those that are not the fit's own need not be left out."""
    own = model.moments.describes_same_rows(measure(rows))
    given = rows if own else replace(rows, weights=np.zeros(len(rows)))
    return quantile_residuals(model, given)[1]

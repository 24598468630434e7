"""Left-out predictions set against the outcomes, for plots."""

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, floats
from credo.assessment.left_out import left_out
from credo.design.rows import Rows
from credo.families.base import LeftOut
from credo.model.fitted import Model

_MOST_ROWS = 5000


def _left_out_sample(model: Model, rows: Rows) -> tuple[Rows, LeftOut, Array]:
    """Enough of the training rows for a plot, their parts, and their components' weights."""
    model.require_training_rows(rows, "A left-out plot")
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(rows.repeats))[:_MOST_ROWS]
    sample = rows[np.sort(chosen)]
    parts, log_weights, _ = left_out(
        model.posteriors[0].gaussian.compact, sample, model.spec.family
    )
    return sample, parts, np.exp(log_weights)


def chances_and_events(model: Model, rows: Rows) -> tuple[Array, Array, Array]:
    """For labels: left-out probabilities of the event or of every class, outcomes, and weights."""
    rows, parts, weights = _left_out_sample(model, rows)
    if parts.centre.ndim == 2:
        own = (weights * np.exp(parts.density)).sum(axis=1)
        return np.where(rows.outcome == 1, own, 1 - own), rows.outcome, rows.repeats
    chances = np.einsum("nk,nkc->nc", weights, parts.centre)
    events = floats(rows.outcome[:, None] == np.arange(chances.shape[1]))
    return chances.ravel(), events.ravel(), np.repeat(rows.repeats, chances.shape[1])


def quantile_residuals(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Left-out means, and each outcome's place in its left-out distribution as a normal score.

    A count's place is drawn inside its step of the cdf. Under a true model the scores are N(0, 1).
    """
    rows, parts, weights = _left_out_sample(model, rows)
    means, places = model.spec.family.places(model.posteriors[0].gaussian.compact, rows, parts)
    place = np.clip((weights * places).sum(axis=1), 1e-15, 1 - 1e-15)
    return floats((weights * means).sum(axis=1)), floats(ndtri(place))

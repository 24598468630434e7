"""Predictions for categories that the fit has no coefficients for."""

import numpy as np

from credo.arrays import Mask
from credo.errors import CredoError, DataWarning, listing, warn
from credo.fitted import Model
from credo.formula import levels
from credo.formula.encoding import Encoding
from credo.formula.learning import require_room
from credo.formula.missing import complete_rows
from credo.formula.specifying import respecified
from credo.model.resolve import resolve
from credo.posterior.posterior import Posterior
from credo.predictive.extended import with_columns, with_new_coefficients
from credo.tables.base import Selection
from credo.tables.columns import Chunk
from credo.terms.slopes import Scaled
from credo.updating.rebasing import widened


def report_unknown(encoding: Encoding, selection: Selection, unknown: str) -> None:
    """Before any row is predicted: refuse them, or say which rows will go without."""

    def count(chunk: Chunk) -> tuple[levels.Found, int]:
        news = levels.new_categories(encoding, complete_rows(chunk), unknown)
        return news.unknown, int(news.rows.sum())

    if unknown == "prior" or (unknown == "error" and selection.in_memory):
        return
    found, rows = selection.reduce(count)
    if rows:
        shown = listing([f"{encoding.column_of(name)}={level}" for name, level in found], 6)
        warn(
            DataWarning,
            f"Levels that the model has never seen ({shown}) leave {rows:,} of the rows "
            "without a prediction; unknown='prior' gives them a wide one.",
        )


def _with_priors(model: Model, posterior: Posterior, wider: Encoding) -> Posterior:
    spec, posterior = respecified(model.spec, wider), posterior.compact
    columns, first = levels.among(model.spec.columns, spec.columns), int(spec.intercept)
    prior = resolve(spec, widened(model.moments, columns), 0, posterior.prior.noise_sd)
    added = np.setdiff1d(np.arange(columns.size), columns.places)
    if not prior.where(lambda term: isinstance(term, Scaled))[added + first].all():
        raise CredoError(
            f"The coefficients {listing(np.array(spec.columns)[added], 4)} are new, and only a "
            "Normal, Weak or Shrinkage prior can stand in for them. Use unknown='missing', or add "
            "rows of those levels with update."
        )
    named = posterior.prior.named(posterior.nodes.points)
    points = np.array([named[scale.name] for scale in prior.hyperparameters]).T
    points = points.reshape(len(posterior.weights), len(prior.hyperparameters))
    sds = np.array([prior.sd_at(point)[added + first] for point in points])
    kept = np.append(columns.places, np.arange(columns.size, len(spec.feature_names)))
    return with_columns(posterior, kept, added, prior.mean[added + first], sds, spec.owners[added])


def admitted(
    model: Model, posterior: Posterior, encoding: Encoding, chunk: Chunk, unknown: str
) -> tuple[Posterior, Encoding, Mask]:
    """What predicts the levels in this chunk of complete rows, and which rows it can predict."""
    news = levels.new_categories(encoding, chunk, unknown)
    found = news.declared + news.unknown if unknown == "prior" else news.declared
    able = ~news.rows | (unknown == "prior")
    if not found:
        return posterior, encoding, able
    wider = levels.with_levels(encoding, found)
    require_room(wider, chunk.length, True)
    return _with_priors(model, posterior, wider), wider, able


def with_forecasts(posterior: Posterior, encoding: Encoding, chunk: Chunk) -> Posterior:
    """Return the posterior with the times in this chunk that a series was not fitted at."""
    for at, (own, term) in enumerate(zip(encoding.fields, posterior.prior.fields, strict=True)):
        if extension := own["term"].extension(encoding.call(own["factor"]), chunk):
            parts = [extension(posterior.prior.named(point)) for point in posterior.nodes.points]
            posterior = with_new_coefficients(posterior, len(encoding.groups) + at, term.at, parts)
    return posterior

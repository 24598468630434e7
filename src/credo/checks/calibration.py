"""Left-out predictions set against the outcomes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from credo.arrays import Array, floats
from credo.checks.left_out import LeftOut, in_blocks, left_out
from credo.fitted import Model
from credo.rows.moments import measure
from credo.rows.sources import Rows
from credo.rows.units import whole_units
from credo.threads import using_cores

_MOST_ROWS = 5000  # more would not change what a plot shows


def plotted_rows(model: Model, rows: Rows) -> Rows:
    """Enough of the training rows for a plot."""
    model.require_training_rows(rows, "A left-out plot")
    random = np.random.default_rng(0)
    if model.spec.family.leaves_out_units:
        units = np.asarray(rows.units)
        return rows[np.sort(whole_units(random.permutation(units.max() + 1)[units], _MOST_ROWS)[0])]
    chosen = random.permutation(np.flatnonzero(rows.repeats))[:_MOST_ROWS]
    return rows[np.sort(chosen)]


def _left_out(model: Model, rows: Rows, work: Callable[[Rows, LeftOut], Array]) -> Array:
    """Return what `work` makes of each block, with its first axis in the order of the rows."""
    posterior, family = model.posteriors[0], model.spec.family
    posterior = posterior if posterior.draws else posterior.compact
    numbers, blocks = zip(*in_blocks(posterior, family, rows), strict=True)
    with using_cores():
        found = np.concatenate([work(own, left_out(posterior, own, family)) for own in blocks])
    return floats(found[np.argsort(np.concatenate(numbers))])


def chances_and_events(model: Model, rows: Rows) -> tuple[Array, Array, Array]:
    """Return the left-out probabilities of the event or of each class, the outcomes and weights."""
    chances = _left_out(model, rows, lambda _, left: left.average(left.parts.mean()))
    if chances.ndim == 1:
        return chances, rows.outcome, rows.repeats
    events = floats(rows.outcome[:, None] == np.arange(chances.shape[1]))
    return chances.ravel(), events.ravel(), np.repeat(rows.repeats, chances.shape[1])


def quantile_residuals(model: Model, rows: Rows) -> tuple[Array, Array]:
    """Return left-out means, and each outcome's place in its left-out distribution as a normal
    score.

    Where the outcome has a mass, as a count or a censored time has, the place is drawn within that
    (Dunn and Smyth, 1996). Under a true model the scores are standard normal.
    """
    model.spec.family.require_outcomes()
    support = model.spec.family.support

    def of_block(own: Rows, left: LeftOut) -> Array:
        # The seed is one that no simulated column will share.
        uniform = np.random.default_rng([own.first_row, 8_675_311]).random(len(own))
        mass, mean = np.exp(left.log_density), left.average(left.parts.mean())
        has_mass = (own.outcome == 0) & support.has_zeros | (not support.continuous)
        place = left.average(left.parts.cdf()) - has_mass * (1 - uniform) * mass
        if (side := own.censoring) is not None:
            place = np.where(side == 0, place, (side > 0) * (1 - mass) + uniform * mass)
        return np.column_stack([mean if mean.ndim == 1 else mass, place])

    means, places = _left_out(model, rows, of_block).T
    return means, floats(ndtri(np.clip(places, 1e-15, 1 - 1e-15)))


def residuals_of(model: Model, rows: Rows) -> Array:
    """Return the residuals of any rows. Those that are not the fit's own need not be left out."""
    own = model.moments.describes_same_rows(measure(rows))
    given = rows if own else replace(rows, weights=np.zeros(len(rows)))
    return quantile_residuals(model, given)[1]

"""Statistics of the outcomes, beside those of outcomes that the model draws for the same rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credo.arrays import Array, floats, slices
from credo.fitted import Model
from credo.posterior.base import check_level
from credo.questions.predict import predictive
from credo.rows.sources import Rows

MOST_REPEATS = 10**6  # rows that one drawn table may have, when weights count as repeats
# The outcomes that are drawn in all, which take about a second, and those drawn at once.
_VALUES, _AT_ONCE = 2e7, 2**22
# Drawn tables in a plot. More would hide the outcomes.
_SHOWN = 30


class Replication(NamedTuple):
    names: list[str]
    observed: Array
    drawn: Array  # draws x statistics
    outcomes: Array  # the observed ones, then some drawn sets; for classes, their indicators
    sampled: bool  # whether the rows' repeats were too many to take all

    def summary(self, level: float) -> Array:
        """The observed value, the drawn mean and interval, and the mid-p chance of more."""
        tails = 0.5 + np.array([-0.5, 0.5]) * check_level(level)
        ends = np.quantile(self.drawn, tails, axis=0)
        above = (np.sign(self.drawn - self.observed).mean(axis=0) + 1) / 2
        return np.column_stack([self.observed, self.drawn.mean(axis=0), *ends, above])


def _statistics(values: Array, classes: list[str], counts: bool) -> dict[str, Array]:
    """`values` is sets x rows, or sets x rows x classes."""
    if classes:
        shares = values.mean(axis=1).reshape(len(values), -1).T
        return {
            f"share of {c}": share for c, share in zip(classes[-len(shares) :], shares, strict=True)
        }
    found = {
        "mean": values.mean(axis=1),
        "sd": values.std(axis=1, ddof=min(values.shape[1] - 1, 1)),
    }
    found |= {
        "min": values.min(axis=1),
        "median": np.median(values, axis=1),
        "max": values.max(axis=1),
    }
    return found | ({"zeros": floats((values == 0).sum(axis=1))} if counts else {})


def _observations(rows: Rows, random: np.random.Generator) -> tuple[Rows, bool]:
    """Each repeat has an outcome of its own."""
    repeats = np.where(rows.indivisible, rows.repeats > 0, np.ceil(rows.repeats))
    if sampled := bool(repeats.sum() > max(MOST_REPEATS, len(rows))):
        repeats = random.multinomial(MOST_REPEATS, repeats / repeats.sum())
    return rows[np.repeat(np.arange(len(rows)), repeats.astype(np.intp))], sampled


def _imputed(model: Model, rows: Rows, random: np.random.Generator) -> Array:
    """Replace each censored outcome by a draw from the predictive beyond its limit."""
    own, above = (
        predictive(model.spec, model.posteriors, rows, "outcome"),
        floats(rows.censoring) > 0,
    )
    below = own.cdf(rows.outcome - (above & (not model.spec.family.support.continuous)))
    uniform = random.uniform(1e-9, 1 - 1e-9, len(rows))
    drawn = own.ppf(np.where(above, below + uniform * (1 - below), uniform * below))
    return np.where(np.isfinite(drawn), drawn, rows.outcome)


def replicate(
    model: Model, rows: Rows, classes: list[str], random: np.random.Generator
) -> Replication:
    """The posterior predictive check of Gelman, Meng and Stern (1996)."""
    model.spec.family.require_outcomes()
    rows, sampled = _observations(rows, random)
    observed = rows.outcome
    if model.spec.classes:
        observed = floats(observed[:, None] == np.arange(len(classes)))
    counts = not model.spec.family.support.continuous or bool((observed == 0).sum() > 1)
    outcomes = predictive(
        model.spec, model.posteriors, replace(rows, y=None), "outcome", keep=False
    )
    if rows.censoring is not None and (at := np.flatnonzero(rows.censoring)).size:
        observed = observed.copy()
        observed[at] = _imputed(model, rows[at], random)
    if horizon := model.spec.horizon("outcome"):  # the drawn times stop there too
        observed = np.minimum(observed, horizon)
    count, drawn, shown = int(np.clip(_VALUES / observed.size, 200, 2000)), [], [observed]
    for part in slices(count, _AT_ONCE // observed.size):
        values = outcomes.sample(part.stop - part.start, random)
        drawn.append(np.column_stack(list(_statistics(values, classes, counts).values())))
        shown += [each.copy() for each in values[: max(_SHOWN + 1 - len(shown), 0)]]
    own = _statistics(observed[None], classes, counts)
    return Replication(
        list(own), np.concatenate(list(own.values())), np.vstack(drawn), np.array(shown), sampled
    )

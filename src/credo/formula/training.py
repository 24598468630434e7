"""The rows that a model is fitted to, and the tables that would make that fit mislead."""

from functools import partial

import numpy as np

from credo.arrays import Array
from credo.errors import CredoError
from credo.families.options import LIMITS
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.formula.holes import predictor_columns
from credo.formula.missing import complete_apart_from, refuse_gaps, usable_rows
from credo.tables.base import Selection
from credo.tables.columns import Chunk, Labels, is_missing

_CHANCE = 0.01  # that outcomes which are missing at random all fall among the censored rows
# Weights are taken for counts of repeated rows, unless they are this large on average. Then the
# outcome must be discrete, and a table of so many rows must have some cell with a small count.
_LARGE_WEIGHT, _MANY_ROWS, _SMALL_COUNT = 20, 30, 5


def _empty_outcomes(encoding: Encoding, keyword: str, chunk: Chunk) -> tuple[Array, list[str]]:
    """Counts of rows, by whether they may be censored and whether they lack their outcome."""
    outcome = expression(*encoding.outcome).columns
    chunk = chunk[np.flatnonzero(complete_apart_from(chunk, outcome))]
    empty = np.any([is_missing(chunk.columns[name]) for name in outcome], axis=0)
    values = encoding.censoring_values(keyword, chunk)
    censored = values == 0 if keyword == "event" else ~np.isnan(values)
    places = [chunk.where(int(row)) for row in np.flatnonzero(empty & censored)[:1]]
    return np.bincount(2 * censored + empty, minlength=4).astype(float), places


def _refuse_empty_outcomes(encoding: Encoding, rows: Selection) -> None:
    """Dropping only censored rows would leave a biased sample."""
    for keyword in (name for name in ("event", *LIMITS) if encoding.columns_of(name)):
        counts, places = rows.reduce(partial(_empty_outcomes, encoding, keyword))
        (seen, seen_empty), (censored, empty) = counts.reshape(2, 2)
        if not empty:
            continue
        from scipy.stats import hypergeom  # slow to import

        chance = hypergeom.sf(empty - 1, counts.sum(), censored + empty, empty + seen_empty)
        if chance < _CHANCE or (seen and not censored):
            needed = "the time when it was last seen" if keyword == "event" else "its limit"
            raise CredoError(
                f"{encoding.outcome[0]!r} is empty in {empty:,.0f} censored rows, the first of "
                f"which is {places[0]}. Dropping them would bias the fit. As its outcome, a "
                f"censored row needs {needed}."
            )


def training_rows(
    encoding: Encoding, rows: Selection, missing: str, is_update: bool = False
) -> tuple[Selection, int, set[str]]:
    """Return the same as `usable_rows`, after the checks that only a fit needs."""
    if clusters := encoding.columns_of("clusters"):
        refuse_gaps(rows, clusters, "Every row needs its cluster. Fill it in, or drop the row.")
    _refuse_empty_outcomes(encoding, rows)
    labels = {name for group in encoding.groups for name in group["factors"]}
    sources = [
        encoding.outcome,
        *(own for name, own in encoding.factors.items() if name not in labels),
    ]
    used = (
        own
        for own in (expression(*source) for source in sources)
        if own.expansion not in ("C", "icar")
    )
    quantities = dict.fromkeys(name for own in used for name in own.columns)
    imputable = predictor_columns(encoding) if missing == "drop" and not is_update else ()
    return usable_rows(rows, missing, list(quantities), imputable)


def require_counts(encoding: Encoding, rows: Selection) -> None:
    """For weights whose kind is not stated: refuse those that cannot well count repeated rows."""

    def sums(chunk: Chunk) -> Array:
        weights = encoding.repeats(chunk)
        assert weights is not None
        outcome, weights = (
            chunk.columns[expression(*encoding.outcome).columns[0]],
            weights[weights > 0],
        )
        measured = not isinstance(outcome, Labels) and (outcome != outcome.round()).any()
        broken = np.abs(weights - weights.round()) > 1e-9 * weights
        return np.array(
            [len(weights), weights.sum(), broken.sum(), (weights < _SMALL_COUNT).sum(), measured]
        )

    count, total, broken, small, measured = rows.reduce(sums)
    large = total >= _LARGE_WEIGHT * count > 0 and (measured or (count >= _MANY_ROWS and not small))
    if broken or large:
        reason = "are not all whole numbers" if broken else f"average {total / count:,.0f}"
        raise CredoError(
            f"The weights {reason}, so they are unlikely to be counts of repeated rows. As counts "
            f"they would stand for {total:,.6g} rows, not {count:,.0f}. Say what they are, with "
            'weight_kind="sampling" for a survey, weight_kind="precision" for inverse variances, '
            'or weight_kind="frequency" for repeats after all.'
        )


def refuse_outcome_as_predictor(encoding: Encoding) -> None:
    """A change may be regressed on its baseline, which is only a part of the outcome."""
    outcome = expression(*encoding.outcome)
    for name in encoding.factors if outcome.columns else ():
        if set(outcome.columns) <= set(encoding.factor(name).columns):
            raise CredoError(
                f"The outcome {outcome.name!r} is also on the right of the formula, in {name!r}, "
                "so the model would explain it by itself. Leave that term out."
            )

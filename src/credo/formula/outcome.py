"""What a family learns from the outcome before the fit: its order, or a baseline's knots."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from credo.arrays import Array, floats
from credo.errors import CredoError, DataWarning, listing, warn
from credo.formula import categories
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import Expression, quoted
from credo.rows.variable import Chunks, Variable
from credo.tables.columns import Chunk, label_of


def _as_numbers(labels: list[str]) -> list[str] | None:
    try:
        return sorted(labels, key=float)
    except ValueError:
        return None


def _warn_of_empty(name: str, empty: list[str]) -> None:
    if empty:
        warn(
            DataWarning,
            f"No row has the level {listing(empty)} of {name!r}. It is left out, and so is never "
            "predicted.",
            lasting=True,
        )


def ordered_levels(outcome: Expression, tally: Tally | None, values: Variable) -> list[str]:
    """Those that rows have, from the lowest."""
    if tally is None:
        found = values.distinct()
        whole = (found == found.round()).all() and len(found) and np.ptp(found) < 2 * len(found)
        gaps = np.setdiff1d(np.arange(found[0], found[-1]), found) if whole else found[:0]
        _warn_of_empty(outcome.name, list(map(label_of, gaps.tolist())))
        return list(map(label_of, found.tolist()))
    column = quoted(outcome.columns[0])
    if "levels" in dict(outcome.keywords) or len(outcome.arguments) > 1:
        listed = categories.coding(outcome, tally)["levels"]
    elif tally.order == "ordered":
        listed = list(tally.counts)
    elif tally.order == "lost":
        raise CredoError(
            f"The file says that {outcome.name!r} had an order of its own, but Parquet does not "
            f"store the order of numbers. List its levels {listing(tally.levels)} from the lowest, "
            f"as in C({column}, levels=[...]) ~ x."
        )
    elif not (listed := _as_numbers(list(tally.counts))):
        raise CredoError(
            f"{outcome.name!r} has no stated order, and the alphabet's would be a guess. List its "
            f"levels {listing(tally.levels)} from the lowest, as in C({column}, levels=[...]) ~ x, "
            "or make it an ordered categorical."
        )
    _warn_of_empty(outcome.name, [level for level in listed if not tally.counts[level]])
    return [level for level in listed if tally.counts[level]]


def _seen(encoding: Encoding, weights: object, chunk: Chunk) -> Array:
    """Each row's weight, or zero if it is censored."""
    y = encoding.outcomes(chunk)
    sides = encoding.censoring(y, chunk)
    return floats(
        (weights(chunk) if callable(weights) else np.ones(len(y))) * (sides is None or sides == 0)
    )


def with_events_as_in_r(
    encoding: Encoding, variable: Callable[[tuple[str, bool]], Variable], text_columns: set[str]
) -> Encoding:
    """`Surv()` also takes 1 for a censored row and 2 for an event."""
    if "event" not in encoding.extras or set(encoding.columns_of("event")) & text_columns:
        return encoding
    text, is_column = source = encoding.extras["event"]
    if variable(source).distinct().tolist() not in ([1, 2], [2]):
        return encoding
    coded = f"{quoted(text) if is_column else f'({text})'} == 2"
    return replace(encoding, extras=encoding.extras | {"event": (coded, False)})


def censored_rows(encoding: Encoding, rows: Chunks) -> int | None:
    def count(chunk: Chunk) -> int:
        return int(np.count_nonzero(floats(encoding.censoring(encoding.outcomes(chunk), chunk))))

    return rows.reduce(count) if encoding.options.censoring else None


def with_events(encoding: Encoding, outcome: Variable) -> Encoding:
    """Refuses outcomes that are all censored. A baseline's knots go among those that are not."""
    family = encoding.likelihood  # which refuses censoring that it cannot take
    seen = replace(outcome, weights=partial(_seen, encoding, outcome.weights))
    if encoding.options.censoring and not seen.weight():
        given = listing(f"{name}={encoding.extras[name][0]}" for name in encoding.options.censoring)
        raise CredoError(
            f"There are no events: under {given} every outcome is censored, so the data give only "
            "a bound. Check that it marks the rows as it should."
        )
    options = family.learned(encoding.options, lambda: (outcome, seen))
    return replace(encoding, censored=censored_rows(encoding, outcome.rows), options=options)

"""Each row's matched set, stratum or subject, and its visit."""

import re
from typing import Any

import numpy as np
import pandas as pd

from credo import limits
from credo.arrays import Indices
from credo.errors import CredoError, listing
from credo.families.strata import FEWEST_EVENTS
from credo.formula import categories
from credo.formula.categories import Tally
from credo.formula.expressions import Expression, text_of
from credo.tables.columns import Chunk, Labels, is_dates
from credo.tables.dates import days_of
from credo.terms.base import numbered

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def numbered_units(
    labels: Labels, first: tuple[str, ...], chunk: Chunk
) -> tuple[Indices, list[str]]:
    """Return each row's unit, and the units' labels: the `first`, then others as they appear."""
    known = np.full(chunk.length, len(first))
    if first:
        known = categories.codes(labels, numbered(first), chunk, "", allow_new=True)
    is_other = known >= len(first)
    codes, others = pd.factorize(labels.codes[is_other])
    known[is_other] = len(first) + codes
    return known, [*first, *map(labels.names.__getitem__, others.tolist())]


def refuse_thin_strata(codes: Indices, labels: list[str], known: int, chunk: Chunk) -> None:
    if (thin := codes >= known).any():
        row = int(thin.argmax())
        raise CredoError(
            f"The stratum {labels[codes[row]]!r} in {chunk.where(row)} has no baseline hazard, "
            f"because the fit had fewer than {FEWEST_EVENTS} events in it. Leave out its rows, or "
            "merge it with another stratum and fit again. kind='link' needs no baseline."
        )


def refuse_repeated_visits(subjects: Labels, visits: Labels, chunk: Chunk) -> None:
    keys = subjects.codes * len(visits.names) + visits.codes
    if (again := pd.Index(keys).duplicated()).any():
        first, second = np.flatnonzero(keys == keys[again.argmax()])[:2].tolist()
        raise CredoError(
            f"The subject {subjects.names[subjects.codes[first]]!r} has two rows for the visit "
            f"{visits.names[visits.codes[first]]!r}: {chunk.where(first)} and "
            f"{chunk.where(second)}. Keep one, or average them. If each site numbers its own "
            "subjects, write repeated(visit | site:id)."
        )


def _naturally(label: str) -> list[Any]:
    return [
        float(part) if at % 2 else part.casefold() for at, part in enumerate(_NUMBER.split(label))
    ]


def ordered_visits(visit: Expression, labels: Labels, needs_order: bool) -> tuple[str, ...]:
    """Return them in the order of time. The alphabet would put week 12 before week 4."""
    levels = (tally := Tally.of(labels)).levels
    if not 1 < len(levels) <= limits.VISITS:
        raise CredoError(
            f"repeated() takes 2 to {limits.VISITS} visits, and {visit.name!r} has "
            f"{len(levels):,}: {listing(levels, 4)}. If each subject has times of its own, write "
            "(time | id)."
        )
    if "levels" in dict(visit.keywords):
        return tuple(own for own in categories.coding(visit, tally)["levels"] if tally.counts[own])
    is_declared = tally.order == "ordered" or (tally.order == "own" and levels != sorted(levels))
    if is_declared or tally.order == "numeric":
        return tuple(levels)
    if is_dates(labels):
        return tuple(levels[at] for at in np.argsort(days_of(tuple(levels), visit.name)))
    if not pd.to_numeric(pd.Series(levels), errors="coerce").isna().any():
        return tuple(sorted(levels, key=float))
    words = {tuple(_naturally(level)[::2]) for level in levels}
    if needs_order and len(words) > 1 and len(levels) > 2:
        raise CredoError(
            f"This covariance depends on the order of the visits, and {listing(levels)} do not "
            f"show one. List them from the first, as in repeated(C({text_of(visit.tree)}, "
            "levels=[...]) | id, ...), or make the column an ordered categorical."
        )
    return tuple(sorted(levels, key=_naturally))

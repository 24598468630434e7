"""Levels: counting them, and coding them."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.arrays import Indices, Mask
from credo.errors import CredoError, listing, nearest
from credo.formula.expressions import Expression
from credo.tables.columns import Chunk, Labels, label_of, require_few_levels
from credo.tables.dates import DATE

_DECLARED = ("own", "ordered")
_UNKNOWN = ("error", "missing", "prior")
_TRUTHS = {"0": "false", "1": "true", "false": "0", "true": "1"}


@dataclass
class Tally:
    """How often each label occurs, in the column's own order."""

    counts: Counter[str]
    order: str

    @staticmethod
    def of(labels: Labels) -> "Tally":
        counts = np.bincount(labels.codes, minlength=len(labels.names)).tolist()
        return Tally(Counter(dict(zip(labels.names, counts, strict=True))), labels.order)

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.counts.copy()
        counts.update(other.counts)
        require_few_levels(len(counts), "")
        return Tally(counts, self.order if self.counts else other.order)

    @property
    def levels(self) -> list[str]:
        used = [name for name, count in self.counts.items() if count]
        if self.order in _DECLARED:
            return used
        return sorted(used, key=float if self.order in ("numeric", "lost") else str)


def check_unknown(unknown: Any) -> str:
    if not isinstance(unknown, str) or unknown not in _UNKNOWN:
        raise CredoError(f"unknown must be one of {listing(_UNKNOWN)}, not {unknown!r}.")
    return unknown


def united(levels: list[str], others: Iterable[str]) -> list[str]:
    """In the order that the first are in, if they are sorted; else the new ones come last."""
    every = list(dict.fromkeys([*levels, *others]))
    for key in (float, str):
        with suppress(ValueError):
            if levels == sorted(levels, key=key):
                return sorted(every, key=key)
    return every


def coding(factor: Expression, tally: Tally) -> dict[str, Any]:
    """A factor's levels, its contrast's letter, the level that it drops, and its unused levels.

    Those are declared by a categorical column. They have no coefficients until rows bring them.
    """
    levels = tally.levels
    options = dict(zip(("contrasts", "levels"), factor.arguments, strict=False))
    options.update(factor.keywords)
    contrast, listed = options.pop("contrasts", ("T", None)), options.pop("levels", levels)
    if (
        options
        or not isinstance(contrast, tuple)
        or contrast[:1] not in (("T",), ("S",))
        or not isinstance(listed, list)
    ):
        raise CredoError(
            f"Cannot use the options in {factor.name!r}. It takes Treatment('base'), Sum and "
            "levels=[...]."
        )
    listed = list(dict.fromkeys(label_of(level) for level in listed))
    if unlisted := set(levels) - set(listed):
        raise CredoError(f"{factor.name!r} does not list the levels {listing(sorted(unlisted))}.")
    if len(listed) < 2:
        raise CredoError(
            f"{factor.name!r} has only one level in the rows used, {listing(listed)}, so it can "
            "explain nothing. Leave it out of the formula."
        )
    letter, base = contrast
    if base is not None and base not in listed:
        raise CredoError(f"In {factor.name!r}, {base!r} is not a level: {listing(listed)}.")
    return {
        "levels": listed,
        "contrast": letter,
        "base": base or listed[0 if letter == "T" else -1],
        "unused": sorted(tally.counts.keys() - set(listed)) if tally.order in _DECLARED else [],
    }


def _refuse_respelled_dates(labels: Labels, new: Mask, known: str, chunk: Chunk, name: str) -> None:
    """A known day in another spelling would pass as a new level."""

    def spelling(label: str) -> str:
        date = DATE.fullmatch(label)
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d\d?", "0", date[1])) if date else ""

    for at in np.flatnonzero(new) if spelling(known) else ():
        label = labels.names[at]
        odd = spelling(label) != spelling(known) and re.search(r"\d{2}", label)
        if odd and (rows := labels.codes == at).any():
            raise CredoError(
                f"Column {name!r} has {label!r} in {chunk.where(int(rows.argmax()))}, but the "
                f"model's levels are dates spelled as {known!r} is. Spell them alike."
            )


def codes(
    labels: Labels,
    known: dict[str, int],
    chunk: Chunk,
    name: str,
    allow_new: bool = False,
    remedy: str = "fit again with that level",
) -> Indices:
    """Each row's place among the known levels; new levels, if allowed, follow those."""
    places = np.array([known.get(label, -1) for label in labels.names], dtype=np.intp)
    if (places < 0).any():
        alike: dict[str, int] = {}
        # 'MALE' is 'male', and '1.0' is '1', unless that is unclear.
        for level, place in known.items():
            alike[_loose(level)] = -1 if _loose(level) in alike else place
        for at in np.flatnonzero(places < 0):
            places[at] = alike.get(_loose(labels.names[at]), -1)
    new = places < 0
    if allow_new:
        _refuse_respelled_dates(labels, new, next(iter(known)), chunk, name)
        places[new] = len(known) + np.arange(new.sum())
    result = places[labels.codes]
    if not allow_new and new.any() and (result < 0).any():
        row = int(result.argmin())
        level = labels.names[labels.codes[row]]
        raise CredoError(
            f"Column {name!r} has the level {level!r} in {chunk.where(row)}, which the model has "
            f"never seen.{nearest(level, list(known)[:1000])} Its levels are {listing(known)}. "
            f"Correct the cell, or {remedy}."
        )
    return result


def known_level(value: Any, levels: list[str], name: str) -> str:
    """The level that a user means by this value."""
    if (label := label_of(value)) in levels:
        return label
    spellings = {_loose(label), _TRUTHS.get(_loose(label))}
    if len(alike := [level for level in levels if _loose(level) in spellings]) != 1:
        raise CredoError(
            f"{name!r} has no level {label!r} that the model has seen."
            f"{nearest(label, levels[:1000])} Use one of {listing(levels)}."
        )
    return alike[0]


def _loose(label: str) -> str:
    """Return a form of the label that the spellings of older models and other files share."""
    long = re.fullmatch(r"-?\d+\.(?=.{3})\d*[1-9](e-\d+)?", label)
    label = label_of(float(label) if long else label)
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", label.casefold().removesuffix(" days"))

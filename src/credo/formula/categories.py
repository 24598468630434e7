"""Levels: counting them, telling real ones from mistyped numbers and dates, and coding them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from credo.arrays import Indices
from credo.errors import CredoError, listing, nearest
from credo.formula.expressions import Expression
from credo.storage.columns import Chunk, Labels, label_of

MOST_LEVELS = 2_000_000
_MANY = 12
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_QUANTITY = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,'\s]*\D{0,4}")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH}\.? \d{{1,2}},? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)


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
        if len(counts) > MOST_LEVELS:
            raise CredoError(f"A column has over {MOST_LEVELS:,} levels. Drop it, or merge levels.")
        return Tally(counts, self.order if self.counts else other.order)

    @property
    def levels(self) -> list[str]:
        used = [name for name, count in self.counts.items() if count]
        return (
            used
            if self.order == "own"
            else sorted(used, key=float if self.order == "numeric" else str)
        )


def suspect(name: str, tally: Tally, is_outcome: bool = False) -> tuple[str, str] | None:
    """Why text that would silently become categories should not: a label, and a message about it.

    The message has a null character where the label and its place belong.
    """
    levels, counts = tally.levels, tally.counts
    if tally.order != "sorted" or not levels:
        return None
    rows, escape = counts.total(), f"For categories, write C({_quoted(name)})."
    words = [level for level in levels if not _NUMBER.fullmatch(level)]
    quantities = [level for level in levels if _QUANTITY.fullmatch(level)]
    numbers, strays = len(levels) - len(words), sum(counts[word] for word in words)
    few_strays = (
        numbers >= 2 and 0 < strays <= max(rows // 50, 1 + (rows > 10)) and strays < rows / 3
    )
    if all(_DATE.fullmatch(level) for level in levels[:50]) and len(levels) > 2:
        return levels[
            0
        ], f"holds dates, such as \0. Turn them into a number, such as days since a start. {escape}"
    mostly_numbers = 2 * sum(counts[level] for level in quantities) > rows
    measured = len(quantities) > _MANY or bool(
        words and sum("." in q or "," in q for q in set(quantities) - set(words)) > 2
    )
    padded_codes = not words and any(
        level.isdigit() and level[0] == "0" != level for level in levels
    )
    if (few_strays or (mostly_numbers and measured)) and not padded_codes:
        words = words or [
            label for label in counts if not _NUMBER.fullmatch(label)
        ]  # in dropped rows
        stray = min(
            words or levels, key=lambda word: (bool(_QUANTITY.fullmatch(word)), counts[word])
        )
        cause = "numbers, but also \0" if words and numbers else "numbers as text, such as \0"
        remedy = "Make every cell a plain number, or empty if it is missing."
        return stray, f"holds {cause}. {remedy} {escape}"
    spellings: dict[str, str] = {}
    for level in sorted(levels, key=counts.__getitem__, reverse=True):
        if (usual := spellings.setdefault(level.casefold(), level)) != level:
            return (
                level,
                f"has {usual!r} and also \0, which differ only in letter case. Spell them alike. "
                f"{escape}",
            )
    if len(levels) > max(4 * _MANY, rows / 2) and not is_outcome:
        return levels[0], (
            f"has {len(levels):,} different labels in {rows:,} rows, such as \0, so it looks like "
            f"an identifier. Leave it out (y ~ . - {_quoted(name)}). {escape}"
        )
    return None


def _quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def coding(factor: Expression, levels: list[str]) -> dict[str, Any]:
    """A categorical factor's levels, its contrast's letter and the level that it drops."""
    options = dict(zip(("contrasts", "levels"), factor.arguments, strict=False)) | dict(
        factor.keywords
    )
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
    }


def codes(
    labels: Labels, known: dict[str, int], chunk: Chunk, name: str, allow_new: bool = False
) -> Indices:
    """Each row's place among the known levels; new levels, if allowed, follow those."""
    places = np.array([known.get(label, -1) for label in labels.names], dtype=np.intp)
    if (places < 0).any():
        alike: dict[str, int] = {}
        for (
            level,
            place,
        ) in known.items():  # 'MALE' is 'male', and '1.0' is '1', unless that is unclear
            alike[_loose(level)] = -1 if _loose(level) in alike else place
        for at in np.flatnonzero(places < 0):
            places[at] = alike.get(_loose(labels.names[at]), -1)
    new = places < 0
    if allow_new:
        places[new] = len(known) + np.arange(new.sum())
    result = places[labels.codes]
    if not allow_new and new.any() and (result < 0).any():
        row = int(result.argmin())
        level = labels.names[labels.codes[row]]
        raise CredoError(
            f"Column {name!r} has the level {level!r} in {chunk.where(row)}, which the model has "
            f"never seen.{nearest(level, list(known)[:1000])} Its levels are {listing(known)}. "
            "Correct the cell, or fit again with that level."
        )
    return result


def _loose(label: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", label.casefold())

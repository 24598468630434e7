"""Levels that an encoding lacks: finding them in new rows, and making room for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from credo.arrays import Indices, Mask
from credo.errors import CredoError, listing
from credo.formula import categories
from credo.formula.encoding import Encoding
from credo.tables.columns import Chunk, Labels, require_few_levels
from credo.terms.base import numbered
from credo.updating.rebasing import Move

_REMEDY = "pass unknown='prior' to allow new levels ('missing' leaves them unpredicted)"
# By a factor's name, or the number of a group term: how many rows have each new level.
Found = Counter[tuple[Any, str]]


class News(NamedTuple):
    declared: Found  # unused levels of a categorical
    unknown: Found
    rows: Mask  # that have an unknown level


def _counted(key: Any, names: Iterable[str], codes: Indices) -> Found:
    counts = zip(names, np.bincount(codes).tolist(), strict=False)
    return Counter({(key, name): count for name, count in counts if count})


def new_categories(encoding: Encoding, chunk: Chunk, unknown: str) -> News:
    """Find the new levels in a complete chunk. Under "error", an unknown one is refused."""
    news = News(Counter(), Counter(), np.zeros(chunk.length, bool))
    for name, state in encoding.states.items():
        if "levels" not in state:
            continue
        labels, used = encoding.labels(name, chunk), len(state["levels"])
        known = numbered([*state["levels"], *state["unused"]])
        column, welcome = encoding.column_of(name), unknown != "error"
        codes = categories.codes(labels, known, chunk, column, welcome, _REMEDY)
        new = codes >= len(known)
        news.declared.update(_counted(name, state["unused"], codes[(codes >= used) & ~new] - used))
        news.unknown.update(_counted(name, labels.names, labels.codes[new]))
        news.rows[new] = True
    return news


def new_groups(encoding: Encoding, chunk: Chunk) -> Found:
    found: Found = Counter()
    for at, group in enumerate(encoding.groups):
        labels: Labels = encoding.group_labels(group["factors"], chunk)
        known, name = numbered(group["levels"]), ":".join(group["factors"])
        new = categories.codes(labels, known, chunk, name, allow_new=True) >= len(known)
        found += _counted(at, labels.names, labels.codes[new])
    return found


def _require_addable(encoding: Encoding, name: str, added: Iterable[str]) -> None:
    slopes = (own for group in encoding.groups for block in group["blocks"] for own, _ in block)
    if name in slopes:
        reason = "each of its levels has a group sd of its own"
    elif encoding.states[name]["contrast"] == "S":
        reason = "Sum coding measures every level from the mean of them all"
    else:
        return
    raise CredoError(
        f"{name!r} cannot take the new levels {listing(sorted(added))}: {reason}. Fit again with "
        "every level listed, as in C(g, levels=[...]); or predict with unknown='missing'."
    )


def with_levels(encoding: Encoding, found: Iterable[tuple[Any, str]]) -> Encoding:
    """Each factor keeps its reference level."""
    by_key: dict[Any, list[str]] = {}
    for key, level in found:
        by_key.setdefault(key, []).append(level)
    states, groups = dict(encoding.states), list(encoding.groups)
    for key, named in by_key.items():
        old: Mapping[str, Any] = groups[key] if isinstance(key, int) else states[key]
        if not (added := set(named) - set(old["levels"])):
            continue
        levels = categories.united(old["levels"], sorted(added))
        require_few_levels(len(levels), "" if isinstance(key, int) else key)
        if isinstance(key, int):
            groups[key] = {**old, "levels": levels}
        else:
            _require_addable(encoding, key, added)
            unused = [level for level in old["unused"] if level not in added]
            states[key] = {**old, "levels": levels, "unused": unused}
    return replace(encoding, states=states, groups=groups)


def among(old: Iterable[str], new: Iterable[str]) -> Move:
    places = numbered(new)
    return Move(np.array([places[name] for name in old], np.intp), len(places))

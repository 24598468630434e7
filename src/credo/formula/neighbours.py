"""`neighbours=`: the table of pairs of areas that a map is given."""

import os
from typing import Any

import numpy as np

from credo.arrays import Indices
from credo.errors import CredoError, listing
from credo.formula import categories
from credo.tables.base import Wanted
from credo.tables.columns import Labels, as_labels, label_of
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.terms.base import numbered


def _sides(given: Any, areas: list[str]) -> list[Labels]:
    if given is None:
        raise CredoError("icar() needs neighbours=: a table or file with one pair of areas a row.")
    if isinstance(given, list | tuple | np.ndarray) and all(
        np.shape(pair) == (2,) for pair in given
    ):
        given = {"area": [pair[0] for pair in given], "neighbour": [pair[1] for pair in given]}
    table = open_table(given, Options(), [])
    if len(names := [name for name in table.names if name not in table.index]) != 2:
        raise CredoError(
            f"neighbours must have two columns, one for each area of a pair, not {listing(names)}."
        )
    chunk = table.select(Wanted(names, [], names)).whole()
    sides = [as_labels(chunk.columns[name], name) for name in names]
    heads = list(map(label_of, names))
    if not isinstance(given, str | os.PathLike) or {
        *areas,
        *sides[0].names,
        *sides[1].names,
    }.isdisjoint(heads):
        return sides
    # The file has no header, so its first line is a pair too.
    return [
        Labels(np.append(own.codes, len(own.names)), (*own.names, head))
        for own, head in zip(sides, heads, strict=True)
    ]


def read_neighbours(given: Any, areas: list[str]) -> tuple[list[str], Indices]:
    """Return every area that the table names, and its pairs as their numbers; -1 if missing."""
    sides = _sides(given, areas)
    labels = categories.united([], (label for side in sides for label in side.names))
    known = numbered(labels)
    return labels, np.column_stack(
        [np.array([*map(known.get, s.names), -1])[s.codes] for s in sides]
    )

"""`covariance=`: a square table, labelled by the levels of a grouping factor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array
from credo.errors import CredoError, listing
from credo.formula import categories
from credo.tables.base import Wanted
from credo.tables.columns import as_labels, label_of
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.terms.base import numbered


def _square(given: Any, what: str) -> tuple[list[str], Array]:
    """The labels of its columns, and its numbers with the rows in that order."""
    if isinstance(given, np.ndarray):
        raise CredoError(f"{what} needs labels. Give a data frame with the levels as its columns.")
    if hasattr(given, "reset_index") and given.shape[0] == given.shape[1]:
        heads, rows = ([label_of(v) for v in axis] for axis in (given.columns, given.index))
        numbered = rows == [str(at) for at in range(len(rows))] and set(rows) != set(heads)
        given = given.set_axis(heads, axis=1).reset_index(drop=True)
        if not numbered:
            given.insert(0, " ", rows)
    table = open_table(given, Options(), [])
    if len(table.names) > limits.RELATED_LEVELS + 1:
        raise CredoError(f"{what} has over {limits.RELATED_LEVELS:,} levels. Keep those with rows.")
    first = table.names[0]
    chunk = table.select(Wanted(table.names, [], [])).whole()
    names = table.names[-chunk.length :] if chunk.length else []
    if len(table.names) - chunk.length not in (0, 1):
        raise CredoError(
            f"{what} must be square, with perhaps a first column of labels, but it has "
            f"{chunk.length:,} rows and {len(table.names):,} columns."
        )
    heads = [label_of(name) for name in names]
    matrix = np.column_stack([chunk.numbers(chunk.columns[name], name) for name in names])
    if first in names:
        return heads, matrix
    own = as_labels(table.select(Wanted([first], [], [first])).whole().columns[first], first)
    places = {own.names[code]: at for at, code in enumerate(own.codes)}
    if lacking := [head for head in heads if head not in places]:
        raise CredoError(
            f"{what} has a column for {listing(lacking)}, but no row. Label both alike."
        )
    return heads, matrix[[places[head] for head in heads]]


def read_covariances(given: Any, names: list[str]) -> dict[str, tuple[list[str], Array]]:
    """Return the labels, in their usual order, and the matrix of each factor that has a table."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        known = f"those are {listing(dict.fromkeys(names))}" if names else "add (1 | species)"
        raise CredoError(
            'covariance must give a table for a grouping factor, as in covariance={"species": '
            f"table}}; {known}."
        )
    found = {}
    for name, table in given.items():
        heads, matrix = _square(table, f"The covariance of {name!r}")
        order = list(map(numbered(heads).__getitem__, levels := categories.united([], heads)))
        found[name] = levels, matrix[np.ix_(order, order)]
    return found

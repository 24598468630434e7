"""Columns that lie within each other, as countries do within continents."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credo.analysis import columns
from credo.arrays import Indices, Mask
from credo.formula.encoding import Encoding
from credo.tables.columns import Chunk, as_labels, label_of, patterns


def _meetings(inner: Indices, outer: Indices) -> Any:
    return sparse.csr_array((np.ones(len(inner)), (inner, outer)))


def sorts_levels(chunk: Chunk, factors: list[str], by: list[str]) -> bool:
    """Whether the cells of `by` mostly hold different levels of these factors.

    The share of rows that lie in their level's commonest cell must be over halfway from what
    chance would give to all.
    """
    table = _meetings(patterns(chunk, factors)[1], patterns(chunk, by)[1])
    chance = table.sum(axis=0).max() / chunk.length
    return bool(chance < 1 and table.max(axis=1).sum() / chunk.length > (1 + chance) / 2)


class Nest(NamedTuple):
    """Each level of the inner column occurs with one level of the outer."""

    inner: str
    outer: str
    parents: dict[str, str]

    def allows(self, setting: Mapping[str, Any]) -> bool:
        if not {self.inner, self.outer} <= setting.keys():
            return True
        return self.parents.get(label_of(setting[self.inner])) == label_of(setting[self.outer])

    def possible(self, chunk: Chunk) -> Mask:
        inner, outer = (as_labels(chunk.columns[name], name) for name in (self.inner, self.outer))
        places = {label: at for at, label in enumerate(outer.names)}
        parents = np.array([places.get(self.parents.get(label, ""), -1) for label in inner.names])
        return np.asarray(parents[inner.codes] == outer.codes)


def nests(encoding: Encoding, chunk: Chunk) -> Iterator[Nest]:
    """Find the categories that nest in others.

    The other combinations of their levels cannot exist.
    """
    names = columns.columns_in(encoding, encoding.predictor_factors)
    levels = {name: columns.model_levels(encoding, name) for name in names if name in chunk.columns}
    labels = {name: as_labels(chunk.columns[name], name) for name, own in levels.items() if own}
    for (inner, ours), (outer, theirs) in permutations(labels.items(), 2):
        pairs = np.transpose(_meetings(ours.codes, theirs.codes).nonzero())
        parents = {ours.names[a]: theirs.names[b] for a, b in pairs}
        complete = len(pairs) == len(parents) == len(levels[inner][0])  # type: ignore[index]
        if complete and len(set(parents.values())) == len(levels[outer][0]):  # type: ignore[index]
            yield Nest(inner, outer, parents)

"""The rows that an average runs over: their weights, their cells, or a balanced grid of them."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from credo import limits
from credo.analysis.columns import column_of, columns_in, levels_of, model_levels
from credo.arrays import Array, Indices, floats
from credo.errors import CredoError, DataWarning, listing, warn
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.rows.variable import Variable
from credo.tables.base import Selection
from credo.tables.columns import Chunk, as_labels, patterns


@dataclass(frozen=True, eq=False)
class Population:
    chunk: Chunk
    weights: Array
    # For rows that are merged: the root of their summed squared weights, over their sum.
    spreads: Array | None = None

    def variable(self, name: str) -> Variable:
        """Whole weights count as repeats. Others have no scale, and count as if they were large."""
        values, weights = self.chunk.numbers(self.chunk.columns[name], name), self.weights
        if (weights != weights.round()).any():
            weights = weights * (1e9 / weights.sum())
        return Variable(Selection.of(self.chunk), lambda _: values, lambda _: weights)

    def distinct(self, names: list[str]) -> "Population":
        first, which = patterns(self.chunk, names)
        totals, squares = (floats(np.bincount(which, self.weights**power)) for power in (1, 2))
        return Population(self.chunk[first], totals, np.sqrt(squares) / np.maximum(totals, 1e-300))


def _crossed(parts: list[Chunk]) -> Chunk:
    if (size := prod(part.length for part in parts)) > limits.GRID_ROWS:
        raise CredoError(
            f"The balanced grid would have {size:,} rows; the limit is {limits.GRID_ROWS:,}. Fix "
            "some factors with at, or average over the rows themselves."
        )
    places = np.indices([part.length for part in parts]).reshape(len(parts), size)
    columns = {
        n: c[at] for part, at in zip(parts, places, strict=True) for n, c in part.columns.items()
    }
    return Chunk(columns, size, lambda _: "the balanced grid")


def balanced_grid(
    encoding: Encoding, rows: Population, free: list[str], by: list[str]
) -> Population:
    """Every level of the `free` columns equally, and numbers at their means (Searle et al., 1980).

    Factors that name a group together, as nested ones do, keep the combinations that occur.
    """
    chunk, terms = rows.chunk, (columns_in(encoding, g["factors"]) for g in encoding.groups)
    joint = [name for term in terms if len(term) > 1 and set(term) <= set(free) for name in term]
    parts = []
    for names in filter(None, [joint, *([name] for name in free if name not in joint)]):
        if names is joint or names[0] in by:
            found = chunk[patterns(chunk, names)[0]]
            columns = {name: found.columns[name] for name in names}
        else:
            levels = levels_of(encoding, chunk, names[0])
            values: list[Any] = [*levels] if levels else [rows.variable(names[0]).mean()]
            columns = {names[0]: column_of(values, chunk.columns[names[0]])}
        parts.append(replace(chunk, columns=columns, length=len(columns[names[0]])))
    grid = _crossed(parts)
    return Population(grid, np.ones(grid.length))


def _ranks(encoding: Encoding, chunk: Chunk, name: str) -> tuple[Indices, list[str]]:
    """Each row's place among the column's labels, which are in the model's order if it has one."""
    labels = as_labels(chunk.columns[name], name)
    present = Tally.of(labels).levels
    known = (model_levels(encoding, name) or ([],))[0]
    first = {label: at for at, label in enumerate(known)}
    present.sort(key=lambda label: first.get(label, len(first)))
    places = {label: at for at, label in enumerate(present)}
    return np.array([places.get(label, -1) for label in labels.names], np.intp)[
        labels.codes
    ], present


def _warn_of_absent(
    encoding: Encoding, chunk: Chunk, by: list[str], found: list[list[str]], cells: int
) -> None:
    absent = []
    for name, present in zip(by, found, strict=True):
        declared = getattr(chunk.columns[name], "names", ())
        absent += [f"{name}={label}" for label in sorted(set(declared) - set(present))]
    crossed = set(by) <= set(columns_in(encoding, encoding.predictor_factors))
    crossed &= all(model_levels(encoding, name) for name in by)
    if absent or (crossed and cells < prod(map(len, found))):
        which = listing(absent) or f"some combinations of {listing(by)}"
        warn(
            DataWarning,
            f"There are no complete rows for {which}, so those subgroups are left out. To ask what "
            "the model expects there, set the values with at.",
        )


def in_cells(
    encoding: Encoding, rows: Population, by: list[str]
) -> tuple[Population, Indices, list[str]]:
    """The rows, cell by cell and with shares for weights; where each cell starts; its name."""
    chunk, names = rows.chunk, [""]
    cells = np.zeros(chunk.length, np.intp)
    if by:
        first, which = patterns(chunk, by)
        if len(first) > limits.CELLS:
            raise CredoError(
                f"by splits the rows into {len(first):,} cells ({listing(by)}); the limit is "
                f"{limits.CELLS:,}. Put a number into bands first, or ask for part of the rows "
                "at a time."
            )
        ranks, found = zip(*(_ranks(encoding, chunk[first], name) for name in by), strict=True)
        order = np.lexsort(ranks[::-1])
        cells = np.argsort(order)[which]
        names = [
            ", ".join(f"{n}={labels[r[at]]}" for n, labels, r in zip(by, found, ranks, strict=True))
            for at in order
        ]
        _warn_of_absent(encoding, chunk, by, list(found), len(names))
    totals = np.bincount(cells, rows.weights, len(names))
    if not totals.all():
        which_rows = (
            f"The subgroup {names[int(totals.argmin())]!r} is empty" if by else "The table is empty"
        )
        raise CredoError(
            f"{which_rows}: all its rows have a weight of zero. Drop them, or give other weights."
        )
    kept = np.flatnonzero(rows.weights)
    kept = kept[np.argsort(cells[kept], kind="stable")]
    starts = np.searchsorted(cells[kept], np.arange(len(names) + 1))
    spreads = None if rows.spreads is None else rows.spreads[kept]
    return Population(chunk[kept], (rows.weights / totals[cells])[kept], spreads), starts, names

"""Dask arrays and data frames, as aligned blocks of rows.

Dask plans each collection on its own, and a shuffle orders the rows anew each time that it runs.
So columns that come from X's own frame must be computed with it, in one plan.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from credo.errors import CredoError
from credo.rows.partitioned import is_dask, is_shuffled


def _is_frame(values: Any) -> bool:
    return hasattr(values, "to_dask_array")


def first_rows(values: Any) -> Any:
    """An empty stand-in with the collection's columns, known without computing."""
    return values._meta if _is_frame(values) else np.zeros((0, *values.shape[1:]))


def _related(frame: Any, other: Any) -> bool:
    if not (_is_frame(frame) and _is_frame(other)):
        return False
    steps = {step._name for step in frame.expr.walk()}
    return any(step._name in steps for step in other.expr.walk())


def _packed(*parts: Any) -> Any:
    """One partition of each collection, as the only cell of a partition."""
    import pandas as pd

    return pd.Series([parts], dtype=object)


def _partitions(frames: list[Any]) -> list[list[Any]]:
    """The delayed partitions of related frames, all from one plan."""
    from dask.dataframe import map_partitions

    if len({frame.npartitions for frame in frames}) > 1:
        if any(map(is_shuffled, frames)):
            raise CredoError(
                "X and its other columns come from one shuffled Dask frame, but have different "
                "partitions, so their rows cannot be paired. Repartition the frame, then split it."
            )
        return [frame.to_delayed() for frame in frames]
    options = {"meta": (None, object), "enforce_metadata": False, "transform_divisions": False}
    joined = map_partitions(_packed, *frames, **options).to_delayed()
    return [[part.iloc[0][at] for part in joined] for at in range(len(frames))]


def _as_array(values: Any, parts: list[Any] | None, lengths: tuple[int, ...]) -> Any:
    import dask.array as da
    from dask.delayed import delayed

    if parts is not None:
        rest = first_rows(values).shape[1:]
        pairs = zip(map(delayed(np.asarray), parts), lengths, strict=True)
        return da.concatenate([da.from_delayed(p, (n, *rest), object) for p, n in pairs])
    if not is_dask(values):
        return da.from_array(np.asarray(values))
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


def map_blocks(
    work: Callable[[Any, dict[str, Any], int], Any], X: Any, columns: dict[str, Any]
) -> list[Any]:
    """Delayed `work(rows of X, their share of each column, number of the first row)`."""
    from dask.base import compute
    from dask.delayed import delayed

    given = {"X": X} | columns
    arrays = [
        name for name, values in given.items() if not _is_frame(values) and is_shuffled(values)
    ]
    if arrays and any(np.ndim(values) for values in columns.values()):
        raise CredoError(
            f"{arrays[0]} is a Dask array that comes from a shuffled frame, whose rows take "
            "another order each time that it is computed, so X and y cannot be paired. Pass "
            "columns of the frame itself, or persist it before you make arrays of it."
        )
    parts = {name: values.to_delayed() for name, values in given.items() if _is_frame(values)}
    if related := [name for name in columns if _related(X, given[name])]:
        names = ["X", *related]
        parts |= zip(names, _partitions([given[name] for name in names]), strict=True)
    (sizes,) = compute({name: list(map(delayed(len), own)) for name, own in parts.items()})
    if "X" not in parts:
        array = _as_array(X, None, ())
        parts["X"], sizes["X"] = list(array.rechunk({1: -1}).to_delayed().ravel()), array.chunks[0]
    lengths = tuple(sizes["X"])

    def split(name: str, values: Any) -> list[Any]:
        if not is_dask(values) and np.ndim(values) == 0:
            return [values] * len(lengths)
        if tuple(sizes.get(name, ())) == lengths:
            return list(map(delayed(np.asarray), parts[name]))
        column = _as_array(values, parts.get(name), sizes.get(name, ()))
        if len(column) != sum(lengths):
            raise CredoError(f"X has {sum(lengths):,} rows, but {name} has {len(column):,}.")
        return list(column.rechunk((lengths, *column.shape[1:])).to_delayed().ravel())

    shares = {name: split(name, values) for name, values in columns.items()}
    starts, task = np.cumsum([0, *lengths]), delayed(work, traverse=False)
    return [
        task(block, {name: own[at] for name, own in shares.items()}, int(starts[at]))
        for at, block in enumerate(parts["X"])
    ]

"""Dask arrays and data frames, as aligned blocks of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credo.design.partitioned import is_dask
from credo.errors import CredoError


def _as_array(values: Any) -> Any:
    import dask.array as da

    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    if not is_dask(values):
        return da.from_array(np.asarray(values))
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


def first_rows(values: Any) -> Any:
    """An empty stand-in with the collection's columns, known without computing."""
    return values._meta if hasattr(values, "to_dask_array") else np.zeros((0, *values.shape[1:]))


def map_blocks(
    work: Callable[[Any, dict[str, Any], int], Any], X: Any, columns: dict[str, Any]
) -> list[Any]:
    """Delayed `work(rows of X, their share of each column, number of the first row)`."""
    from dask.delayed import delayed

    array = _as_array(X)
    lengths = array.chunks[0]
    blocks = X.to_delayed() if hasattr(X, "to_dask_array") else array.rechunk({1: -1}).to_delayed()

    def split(name: str, values: Any) -> list[Any]:
        if not is_dask(values) and np.ndim(values) == 0:
            return [values] * len(lengths)
        column = _as_array(values)
        if len(column) != len(array):
            raise CredoError(f"X has {len(array):,} rows, but {name} has {len(column):,}.")
        return list(column.rechunk((lengths, *column.shape[1:])).to_delayed().ravel())

    shares = {name: split(name, values) for name, values in columns.items()}
    starts, task = np.cumsum([0, *lengths]), delayed(work, traverse=False)
    blocks = blocks if isinstance(blocks, list) else blocks.ravel()
    return [
        task(block, {name: parts[at] for name, parts in shares.items()}, int(starts[at]))
        for at, block in enumerate(blocks)
    ]

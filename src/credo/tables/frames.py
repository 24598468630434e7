"""Tables of pandas, Dask, Arrow and Polars."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk, Column
from credo.tables.conversion import from_arrow, from_pandas, pandas_roles
from credo.tables.readers import UNNAMED


def _chunk(columns: dict[str, Column], length: int, place: str = "") -> Chunk:
    return Chunk(columns, length, lambda row: f"row {row}{place}")


def _frame_chunk(frame: Any, own_names: Mapping[str, Any], place: str = "") -> Chunk:
    columns = {name: from_pandas(frame[own], name) for name, own in own_names.items()}
    return _chunk(columns, len(frame), place)


class FrameTable(Table):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, [str(name) for name in frame.columns]
        self.index = [name for name in self.names if name.startswith(UNNAMED)]

    def own_names(self, names: Sequence[str]) -> dict[str, Any]:
        labels = dict(zip(self.names, self.frame.columns, strict=True))
        return {name: labels[self.find(name)] for name in names}

    def _select(self, wanted: Wanted) -> Selection:
        return Selection.of(_frame_chunk(self.frame, self.own_names(wanted.names)))


class DaskTable(FrameTable):
    def _select(self, wanted: Wanted) -> Selection:
        from dask.delayed import delayed

        own = self.own_names(wanted.names)
        frame = self.frame[list(dict.fromkeys(own.values())) or self.frame.columns[:1]]
        make = delayed(lambda part, at: _frame_chunk(part, own, f" of partition {at}"))
        parts = [make(part, at) for at, part in enumerate(frame.to_delayed())]
        return Selection.on_cluster(parts, lambda: _frame_chunk(frame.compute(), own))


class ArrowTable(Table):
    def __init__(self, table: Any) -> None:
        self.table, self.names = table, list(table.column_names)
        self.index, self.categorical = pandas_roles(table.schema)

    def _select(self, wanted: Wanted) -> Selection:
        own = {name: self.find(name) for name in wanted.names}
        columns = {
            n: from_arrow(self.table[c], n, self.categorical.get(c, "")) for n, c in own.items()
        }
        return Selection.of(_chunk(columns, len(self.table)))


class PolarsTable(Table):
    """Only the wanted columns are collected, so the others may be of any type."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame.lazy(), list(frame.collect_schema())

    def _select(self, wanted: Wanted) -> Selection:
        import polars as pl

        own = {name: self.find(name) for name in wanted.names}
        places = sorted({self.names.index(name) for name in own.values()}) or [0]
        frame = self.frame.select(pl.nth(places)).collect()  # a name would be read as a pattern

        def converted(series: Any, name: str) -> Column:
            if str(series.dtype) in ("Int128", "UInt128", "Object"):  # Arrow has no such types
                return from_pandas(pd.Series(series.to_list(), dtype=object), name)
            return from_arrow(pa.chunked_array([series.to_arrow()]), name)

        columns = {name: converted(frame[column], name) for name, column in own.items()}
        return Selection.of(_chunk(columns, len(frame)))

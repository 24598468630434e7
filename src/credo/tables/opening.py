"""Whatever a user gives as `data`, as a `Table`."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from credo.errors import CredoError
from credo.frames import from_records, is_records
from credo.rows.partitioned import is_dask
from credo.tables.base import Table
from credo.tables.files import Files, FileTable
from credo.tables.frames import ArrowTable, DaskTable, FrameTable, PolarsTable
from credo.tables.readers import Options


def open_table(data: Any, options: Options, expected: Collection[str]) -> Table:
    """`expected` are names that the table should have. They show a file's header row."""
    if isinstance(data, str | os.PathLike):
        data = Files(os.fspath(data), options)
    if isinstance(data, Files):
        return FileTable(data, expected)
    if is_dask(data) and hasattr(data, "columns"):
        return DaskTable(data)
    if isinstance(data, pd.DataFrame):
        return FrameTable(data)
    if is_records(data):
        return FrameTable(from_records(data))
    if isinstance(data, list) and not data:
        return FrameTable(pd.DataFrame(columns=list(expected), dtype=float))
    if isinstance(data, Mapping):
        try:
            several = any(pd.api.types.is_list_like(values) for values in data.values())
            return FrameTable(pd.DataFrame(dict(data), index=None if several else [0]))
        except (TypeError, ValueError) as error:
            raise CredoError(f"data's columns must be flat, and of one length: {error}.") from None
    if type(data).__module__.startswith("polars.") and hasattr(data, "collect_schema"):
        return PolarsTable(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
        return ArrowTable(pa.table(data))
    raise CredoError(
        f"data is a {type(data).__name__}. Give a pandas, Polars, Arrow or Dask table, a dict of "
        "columns, a list of records, or a path. For arrays, use the estimators."
    )

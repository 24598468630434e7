"""Whatever a user gives as `data`, as a `Table`."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from credo.design.partitioned import is_dask
from credo.errors import CredoError
from credo.storage.cluster import DaskTable
from credo.storage.files import FileTable
from credo.storage.readers import Options
from credo.storage.tables import ArrowTable, FrameTable, Table


def open_table(data: Any, options: Options) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return FileTable(os.fspath(data), options)
    if is_dask(data) and hasattr(data, "columns"):
        return DaskTable(data)
    if isinstance(data, pd.DataFrame):
        return FrameTable(data)
    if isinstance(data, Mapping):
        try:
            several = any(pd.api.types.is_list_like(values) for values in data.values())
            return FrameTable(pd.DataFrame(dict(data), index=None if several else [0]))
        except (TypeError, ValueError) as error:
            raise CredoError(f"data's columns must be flat, and of one length: {error}.") from None
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # a lazy Polars frame
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.Series):
        return ArrowTable(pa.table(data))
    raise CredoError(
        f"data is a {type(data).__name__}. Give a pandas, Polars, Arrow or Dask table, a dict of "
        "columns, or a path. For arrays, use the estimators."
    )

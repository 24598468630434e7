"""Parquet files, whose columns have types already."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from credo.errors import CredoError
from credo.tables.conversion import pandas_roles
from credo.tables.readers import Batch, Reader
from credo.threads import reading_ahead

_CHUNK_CELLS = 2**21  # about 16 MB at a time


class ParquetReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self._starts = list(
                accumulate((file.metadata.row_group(at).num_rows for at in groups), initial=0)
            )
        self.index, self.categorical = pandas_roles(schema)
        unnamed = ("__index_level_", "__null_dask_index__")
        self.names = [name for name in schema.names if not name.startswith(unnamed)]

    def starts(self) -> list[int]:
        return self._starts

    def _open(self) -> Any:
        from pyarrow import parquet

        try:
            # Unbuffered, Arrow would read a whole row group, which may be the whole file.
            return parquet.ParquetFile(self.path, buffer_size=2**18, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise CredoError(f"{self.path.name} is not a readable Parquet file: {error}") from None

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        span = range(self._starts[-1]) if span is None else span
        groups = [at for at, start in enumerate(self._starts[:-1]) if start in span]
        row, size = span.start, max(_CHUNK_CELLS // max(len(names), 8), 1)
        with self._open() as file:
            try:
                batches = file.iter_batches(size, groups, list(names)) if groups else iter(())
                for batch in reading_ahead(batches):
                    table = pa.Table.from_batches([batch])
                    yield Batch(table, np.arange(row, row + len(batch)), table)
                    row += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise CredoError(f"{self.path.name} is damaged after row {row}: {error}") from None

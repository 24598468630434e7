"""Parquet files, whose columns have types already."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from credo.errors import CredoError
from credo.storage.readers import Batch, Reader

_CHUNK_CELLS = 2**21


class ParquetReader(Reader):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            schema, self.row_count = file.schema_arrow, file.metadata.num_rows
        self.names = [name for name in schema.names if not name.startswith("__index_level_")]

    def _open(self) -> Any:
        from pyarrow import parquet

        try:
            # Unbuffered, Arrow would read a whole row group, which may be the whole file.
            return parquet.ParquetFile(self.path, buffer_size=2**18, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise CredoError(f"{self.path.name} is not a readable Parquet file: {error}") from None

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        row, size = 0, max(_CHUNK_CELLS // max(len(names), 8), 1)
        with self._open() as file:
            try:
                for batch in file.iter_batches(size, columns=list(names)):
                    yield pa.table(batch), np.arange(row, row + len(batch))
                    row += len(batch)
            except (pa.ArrowException, OSError) as error:
                raise CredoError(f"{self.path.name} is damaged after row {row}: {error}") from None

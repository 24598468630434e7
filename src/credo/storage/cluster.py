"""Tables whose partitions live on Dask workers."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import pyarrow as pa

from credo.errors import CredoError
from credo.storage import cells
from credo.storage.columns import Chunk, from_arrow
from credo.storage.files import FileTable
from credo.storage.parquet_reader import ParquetReader
from credo.storage.readers import Reader
from credo.storage.tables import FrameTable, Selection, frame_chunk
from credo.storage.text_readers import CsvReader


class DaskTable(FrameTable):
    def chunk_maker(
        self, names: Sequence[str], as_text: Collection[str]
    ) -> Callable[[Any, str], Chunk]:
        own = self.own_names(names)
        return lambda frame, place: frame_chunk(frame, own, place)

    def select(self, names: Sequence[str], as_text: Collection[str] = ()) -> Selection:
        from dask.delayed import delayed

        make = self.chunk_maker(names, as_text)
        frame = self.frame[
            list(dict.fromkeys(self.own_names(names).values())) or self.frame.columns[:1]
        ]
        parts = [
            delayed(make, traverse=False)(part, f" of partition {at}")
            for at, part in enumerate(frame.to_delayed())
        ]
        return Selection(
            lambda: (part.compute() for part in parts),
            lambda: make(frame.compute(), ""),
            False,
            parts,
        )


class ClusterTable(DaskTable):
    """Files that the workers read for themselves. Text is typed here first, in one pass."""

    def __init__(self, files: FileTable) -> None:
        import dask.dataframe as dd

        def read(reader: Reader) -> Any:
            if isinstance(reader, ParquetReader):
                return dd.read_parquet(str(reader.path.resolve()), split_row_groups=True)
            if not isinstance(reader, CsvReader):
                raise CredoError("A cluster reads CSV and Parquet files. Convert the workbook.")
            return dd.read_csv(
                str(reader.path.resolve()),
                sep=reader.separator,
                encoding=reader.encoding,
                skiprows=reader.header_lines,
                header=None,
                names=reader.names,
                dtype=str,
                na_filter=False,
            )

        super().__init__(dd.concat([read(reader) for reader in files.readers]))
        self.files, self.options = files, files.options

    def chunk_maker(
        self, names: Sequence[str], as_text: Collection[str]
    ) -> Callable[[Any, str], Chunk]:
        if not self.files.readers[0].separator:
            return super().chunk_maker(names, as_text)
        own, kinds = self.own_names(names), self.files.kinds(names, as_text)

        def make(frame: Any, place: str) -> Chunk:
            texts = (
                cells.tidy(pa.chunked_array(pa.array(frame[own[n]])).cast(pa.string()))
                for n in names
            )
            typed = zip(names, map(cells.convert, texts, kinds), strict=True)
            columns = {name: from_arrow(column, name) for name, column in typed}
            return Chunk(columns, len(frame), lambda row: f"row {row}{place}")

        return make

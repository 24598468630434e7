"""A table in one file or several. A small one is read once; a large one for every pass."""

import glob
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from credo.arrays import Indices
from credo.errors import CredoError, listing
from credo.storage import cells
from credo.storage.columns import Chunk, from_arrow
from credo.storage.parquet_reader import ParquetReader
from credo.storage.readers import UNNAMED, Options, Reader
from credo.storage.tables import Selection, Table
from credo.storage.text_readers import CsvReader, ExcelReader

IN_MEMORY_CELLS = 2**23

# Told the rows read so far in a pass, and their total if it is known.
progress: ContextVar[Callable[[int, int | None], None] | None] = ContextVar(
    "progress", default=None
)

Piece = tuple[Any, Indices, Reader]


def _open_reader(path: Path, options: Options) -> Reader:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(4)
    if suffix in (".parquet", ".pq") or (not suffix and start == b"PAR1"):
        return ParquetReader(path)
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return ExcelReader(path, options)
    return CsvReader(path, options)


def _chunk(pieces: list[Piece], names: Sequence[str]) -> Chunk:
    """The pieces' columns are in the order of `names`."""
    starts = np.cumsum([0, *(len(numbers) for _, numbers, _ in pieces)])
    places = [(numbers, reader.unit, reader.path.name) for _, numbers, reader in pieces]

    def where(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        numbers, unit, file = places[at]
        return f"{unit} {numbers[row - starts[at]]} of {file}"

    if not pieces:
        return Chunk({name: np.zeros(0) for name in names}, 0, where)
    try:
        table = pa.concat_tables([piece[0] for piece in pieces], promote_options="permissive")
    except pa.ArrowException as error:
        raise CredoError(f"The files' columns differ in type: {error}.") from None
    columns = {name: from_arrow(table.column(at), name) for at, name in enumerate(names)}
    return Chunk(columns, int(starts[-1]), where)


class FileTable(Table):
    def __init__(self, pattern: str, options: Options) -> None:
        if options.decimal not in (None, ".", ","):
            raise CredoError(f"decimal must be '.' or ',', not {options.decimal!r}.")
        found = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not found or not all(map(os.path.isfile, found)):
            raise CredoError(
                f"There is no file {pattern!r}. For several, use a pattern: 'dir/*.csv'."
            )
        try:
            self.readers = [_open_reader(Path(path), options) for path in found]
        except OSError as error:
            raise CredoError(f"Cannot read {pattern!r}: {error}") from None
        first = self.readers[0]
        self.names, self.options = first.names, options
        for other in self.readers[1:]:
            if type(other) is not type(first):
                raise CredoError(
                    f"{first.path.name} and {other.path.name} are of different formats."
                )
            if odd := set(other.names) ^ set(self.names):
                raise CredoError(
                    f"{first.path.name} and {other.path.name} differ in the columns "
                    f"{listing(sorted(odd))}. All files must have the same ones."
                )

    def _read(self, names: Sequence[str], total: int | None) -> Iterator[Piece]:
        report, done = progress.get(), 0
        for reader in self.readers:
            if report and not done:
                report(0, total)
            for table, numbers in reader.batches(names):
                yield table, numbers, reader
                done += len(numbers)
                if report:
                    report(done, total)

    @cached_property
    def _survey(self) -> tuple[int, dict[str, str], list[Piece] | None]:
        """The row count, each text column's kind from all its cells, and the cells if few."""
        if not self.readers[0].separator:
            return sum(r.row_count for r in self.readers if isinstance(r, ParquetReader)), {}, None
        names, rows = list(dict.fromkeys(self.names)), 0
        readings = dict.fromkeys(names, cells.Readings())
        kept: list[Piece] = []
        for piece in self._read(names, None):
            rows += len(piece[1])
            kept = [*kept, piece] if rows * len(names) <= IN_MEMORY_CELLS else []
            for name in names:
                if readings[name].point or readings[name].comma or readings[name].truth:
                    readings[name] += cells.Readings.of(piece[0][name])
        separator = self.readers[0].separator
        decimal = "." if separator == "cell" else self.options.decimal
        return rows, cells.decide(readings, separator, decimal), kept or None

    def kinds(self, names: Sequence[str], as_text: Collection[str]) -> list[str]:
        known = self._survey[1]
        kinds = [
            "text" if name in as_text else known.get(self.find(name), "typed") for name in names
        ]
        if "ambiguous" in kinds:
            name = names[kinds.index("ambiguous")]
            raise CredoError(
                f"Column {name!r} is ambiguous: in a number such as 1,234 or 1.234 the mark may be "
                "a decimal or a thousands separator. Name the decimal mark with --decimal "
                "(decimal= in Python)."
            )
        return kinds

    def pieces(self, names: Sequence[str], as_text: Collection[str] = ()) -> Iterator[Piece]:
        """Typed Arrow tables, with their columns in the order of `names`."""
        rows, _, kept = self._survey
        own, kinds = [self.find(name) for name in names], self.kinds(names, as_text)
        for table, numbers, reader in kept or self._read(list(dict.fromkeys(own)), rows):
            columns = [
                cells.convert(table[name], kind) for name, kind in zip(own, kinds, strict=True)
            ]
            yield pa.table(columns, names=list(names)), numbers, reader

    def with_originals(
        self, names: Sequence[str], as_text: Collection[str]
    ) -> Iterator[tuple[Chunk, Any]]:
        """Each chunk, beside all columns of its rows."""
        own = [self.find(name) for name in names]
        self.kinds(names, as_text)
        unclear = [name for name, kind in self._survey[1].items() if kind == "ambiguous"]
        shown = [
            n for n in self.names if not n.startswith(UNNAMED) or self._survey[1].get(n) != "empty"
        ]
        if not self._survey[0]:
            yield _chunk([], names), pa.table({name: pa.array([], pa.string()) for name in shown})
        text = [self.find(name) for name in as_text if name in names]
        for table, numbers, reader in self.pieces(shown, [*text, *unclear]):
            yield _chunk([(table.select(own), numbers, reader)], names), table

    def select(self, names: Sequence[str], as_text: Collection[str] = ()) -> Selection:
        for name in names:  # before the file is read
            self.find(name)

        def whole() -> Chunk:
            return _chunk(list(self.pieces(names, as_text)), names)

        if self._survey[0] * len(names) <= IN_MEMORY_CELLS:
            return Selection.of(whole())
        return Selection(lambda: (_chunk([p], names) for p in self.pieces(names, as_text)), whole)

"""One file's wanted columns, given their types."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from credo.arrays import Indices
from credo.errors import CredoError
from credo.tables import cells
from credo.tables.columns import Chunk
from credo.tables.conversion import from_arrow
from credo.tables.readers import Batch, Reader


@dataclass(frozen=True)
class File:
    reader: Reader
    partition: dict[str, str]  # cells that all its rows share, from its folders' names

    @property
    def names(self) -> list[str]:
        return [*self.reader.names, *self.partition]

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        for batch in self.reader.batches([n for n in names if n not in self.partition], span):
            text, numbers, numerals = batch
            for name in self.partition.keys() & names:
                column = pa.repeat(self.partition[name], len(numbers))
                text, numerals = (table.append_column(name, column) for table in (text, numerals))
            if len(numbers):
                yield Batch(text, numbers, numerals)


class Piece(NamedTuple):
    columns: dict[str, Any]  # Arrow's, with their types
    numbers: Indices
    reader: Reader


def typed(batch: Batch, reader: Reader, kinds: dict[str, str]) -> Piece:
    """`kinds` has each column's, as `cells.kind_of` names them, or "typed" for Parquet's."""
    columns = {
        name: batch.cells[name] if kind == "text" else cells.convert(batch.numerals[name], kind)
        for name, kind in kinds.items()
    }
    return Piece(columns, batch.numbers, reader)


def chunk_of(pieces: list[Piece], own_names: dict[str, str]) -> Chunk:
    """`own_names` maps the formula's spelling of each column to the files'."""
    starts = np.cumsum([0, *(len(piece.numbers) for piece in pieces)])
    places = [(numbers, reader.unit, reader.path.name) for _, numbers, reader in pieces]

    def where(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        numbers, unit, file = places[at]
        return f"{unit} {numbers[row - starts[at]]} of {file}"

    if not pieces:
        return Chunk({name: np.zeros(0) for name in own_names}, 0, where)
    try:
        table = pa.concat_tables(
            [pa.table(p.columns) for p in pieces], promote_options="permissive"
        )
    except pa.ArrowException as error:
        raise CredoError(f"The files' columns differ in type: {error}.") from None
    categorical = pieces[0].reader.categorical
    columns = {
        n: from_arrow(table[own], n, categorical.get(own, "")) for n, own in own_names.items()
    }
    return Chunk(columns, int(starts[-1]), where)

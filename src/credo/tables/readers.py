"""What every file reader offers: batches of Arrow columns, with each row's number."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import Indices

UNNAMED = "Unnamed: "


@dataclass(frozen=True)
class Options:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    seen: tuple[str, ...] = ()  # the separator and decimal mark of a model's own file


class Batch(NamedTuple):
    cells: Any  # an Arrow table
    numbers: Indices  # of its rows, as the user would look for them
    numerals: Any  # the same cells, as they are to be read where they are numbers


class Reader(ABC):
    path: Path
    names: list[str]
    index: Collection[str] = ()
    categorical: Mapping[str, str] = MappingProxyType({})  # as `pandas_roles` gives them
    unit = "row"
    separator: str | None = None  # None where the columns have types; else cells are text

    @abstractmethod
    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        """All rows, or those whose numbers lie in `span`, which must start where a batch does."""

    def starts(self) -> list[int] | None:
        """The numbers at which a span may start, then the end, if known without reading."""
        return None


def text_batch(
    columns: list[Any], numbers: Indices, wanted: dict[str, int], numerals: list[Any] | None = None
) -> Batch:
    """The wanted columns, by their places, without the rows that are blank in all columns."""
    filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    kept = np.flatnonzero(filled.to_numpy(zero_copy_only=False))

    def table(arrays: list[Any]) -> Any:
        whole = pa.table({name: arrays[at] for name, at in wanted.items()} or {"": filled})
        return whole.filter(filled) if len(kept) < len(numbers) else whole

    cells = table(columns)
    return Batch(cells, numbers[kept], cells if numerals is None else table(numerals))

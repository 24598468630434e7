"""What every table offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

from credo.errors import CredoError, listing, nearest
from credo.rows.chunked import Chunked
from credo.rows.partitioned import Partitioned, tree_sum
from credo.rows.sources import Rows, Source, Total, add
from credo.tables.columns import Chunk
from credo.tables.readers import Options


@dataclass(frozen=True)
class Wanted:
    """Columns to read, with what a file's text cannot say about them."""

    names: Sequence[str]
    as_text: Collection[str] = ()  # kept as written, even if they look numeric
    categories: Collection[str] = ()  # in these, 1.1 and 1.10 are two labels
    observations: bool = True  # then a row of totals is refused
    may_be_empty: Collection[str] = ()  # in these, an empty cell leaves its row complete
    dates_in_utc: bool = False  # else a date with a time zone counts on its own clock

    def marked(self, chunk: Chunk) -> Chunk:
        return replace(chunk, may_be_empty=self.may_be_empty, dates_in_utc=self.dates_in_utc)


class Table(ABC):
    names: list[str]
    index: Collection[str] = ()  # columns that only number the rows, which a formula's dot skips
    options = Options()

    @abstractmethod
    def _select(self, wanted: Wanted) -> "Selection": ...

    def select(self, wanted: Wanted) -> "Selection":
        found = self._select(wanted)
        return found.map(wanted.marked) if wanted.may_be_empty or wanted.dates_in_utc else found

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(name, []).append(name)
            found.setdefault(f"~{name.strip().casefold()}", []).append(name)
        return found

    def find(self, name: str) -> str:
        """The table's own spelling of a name: letter case and stray spaces may differ."""
        matches = self._by_spelling.get(name) or self._by_spelling.get(
            f"~{name.strip().casefold()}"
        )
        if not matches:
            raise CredoError(
                f"There is no column {name!r}.{nearest(name, self.names)} "
                f"The columns are {listing(self.names, 12)}."
            )
        if len(matches) > 1:
            raise CredoError(f"Several columns are named {name!r}: {listing(matches)}. Rename one.")
        return matches[0]


@dataclass(frozen=True)
class Selection:
    """Chunks of some columns, to be read any number of times."""

    chunks: Callable[[], Iterator[Chunk]]
    whole: Callable[[], Chunk]
    in_memory: bool = False
    delayed: list[Any] | None = None
    narrow: Callable[[Collection[str]], "Selection"] | None = None  # to read only some columns

    @staticmethod
    def of(chunk: Chunk) -> "Selection":
        return Selection(lambda: iter([chunk]), lambda: chunk, in_memory=True)

    @staticmethod
    def on_cluster(parts: list[Any], whole: Callable[[], Chunk]) -> "Selection":
        """`parts` are delayed chunks."""
        return Selection(lambda: (part.compute() for part in parts), whole, False, parts)

    def _on_workers(self, work: Callable[[Chunk], Any]) -> list[Any]:
        from dask.delayed import delayed

        assert self.delayed is not None
        return [delayed(work, traverse=False)(chunk) for chunk in self.delayed]

    def map(self, change: Callable[[Chunk], Chunk]) -> "Selection":
        if self.in_memory:
            return Selection.of(change(self.whole()))
        delayed = None if self.delayed is None else self._on_workers(change)
        return Selection(
            lambda: map(change, self.chunks()), lambda: change(self.whole()), False, delayed
        )

    def reduce(self, visit: Callable[[Chunk], Total]) -> Total:
        total: Total
        if self.delayed is None:
            total = reduce(add, map(visit, self.chunks()))
        else:
            total = tree_sum(self._on_workers(visit)).compute()
        return total

    def as_source(self, encode: Callable[[Chunk], Rows]) -> Source:
        if self.in_memory:
            return encode(self.whole())
        if self.delayed is not None:
            return Partitioned(self._on_workers(encode))
        return Chunked(lambda: map(encode, self.chunks()))


class ChunkTable(Table):
    """Columns that have been read already."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.names = chunk, list(chunk.columns)

    def _select(self, wanted: Wanted) -> Selection:
        columns = {name: self.chunk.columns[self.find(name)] for name in wanted.names}
        return Selection.of(replace(self.chunk, columns=columns))

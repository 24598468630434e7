"""What every table offers, and the tables that are in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from credo.design.chunked import Chunked
from credo.design.partitioned import Partitioned, tree_sum
from credo.design.rows import Rows, Source, Total, add
from credo.errors import CredoError, listing, nearest
from credo.storage.columns import Chunk, from_arrow, from_pandas
from credo.storage.readers import Options


class Table(ABC):
    names: list[str]
    options = Options()

    @abstractmethod
    def select(self, names: Sequence[str], as_text: Collection[str] = ()) -> "Selection":
        """These columns. A file keeps those in `as_text` as written, even if they look numeric."""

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

    @staticmethod
    def of(chunk: Chunk) -> "Selection":
        return Selection(lambda: iter([chunk]), lambda: chunk, in_memory=True)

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


def frame_chunk(frame: Any, own_names: Mapping[str, Any], place: str = "") -> Chunk:
    columns = {name: from_pandas(frame[own], name) for name, own in own_names.items()}
    return Chunk(columns, len(frame), lambda row: f"row {row}{place}")


class FrameTable(Table):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, [str(name) for name in frame.columns]

    def own_names(self, names: Sequence[str]) -> dict[str, Any]:
        labels = dict(zip(self.names, self.frame.columns, strict=True))
        return {name: labels[self.find(name)] for name in names}

    def select(self, names: Sequence[str], as_text: Collection[str] = ()) -> Selection:
        return Selection.of(frame_chunk(self.frame, self.own_names(names)))


class ArrowTable(Table):
    def __init__(self, table: Any) -> None:
        self.table, self.names = table, list(table.column_names)

    def select(self, names: Sequence[str], as_text: Collection[str] = ()) -> Selection:
        columns = {name: from_arrow(self.table[self.find(name)], name) for name in names}
        return Selection.of(Chunk(columns, len(self.table), lambda row: f"row {row}"))

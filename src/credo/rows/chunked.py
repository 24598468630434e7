"""Rows that are read again for every pass, a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from credo.rows.sources import Rows, Source, Total, Visit, accumulate


@dataclass(frozen=True)
class Chunked(Source):
    read: Callable[[], Iterator[Rows]]

    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        pairs = zip(self.read(), states or repeat(None), strict=False)
        return accumulate(chunk.sweep(visit, state) for chunk, state in pairs)

    def peek(self, look: Callable[[Rows], Total]) -> Total:
        for chunk in self.read():
            if chunk.repeats.any():
                break
        return look(chunk)


@dataclass(frozen=True)
class Joined(Source):
    """The rows of two sources."""

    first: Source
    second: Source

    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        pairs = zip((self.first, self.second), states or (None, None), strict=True)
        return accumulate(source.sweep(visit, state) for source, state in pairs)

    def peek(self, look: Callable[[Rows], Total]) -> Total:
        return self.second.peek(look)


@dataclass(frozen=True)
class Mapped(Source):
    """Another source's rows, changed block by block."""

    source: Source
    change: Callable[[Rows], Rows]

    def sweep(self, visit: Visit[Total], states: Any = None) -> tuple[Total, Any]:
        change = self.change  # a cluster must be sent this, not the rows
        return self.source.sweep(lambda rows, state: visit(change(rows), state), states)

    def reduce(self, visit: Callable[[Rows], Total], in_place: bool = False) -> Total:
        change = self.change
        return self.source.reduce(lambda rows: visit(change(rows)))

    def peek(self, look: Callable[[Rows], Total]) -> Total:
        change = self.change
        return self.source.peek(lambda rows: look(change(rows)))

"""What every file reader offers: batches of Arrow columns, with each row's number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from credo.arrays import Indices

UNNAMED = "Unnamed: "

Batch = tuple[Any, Indices]


@dataclass(frozen=True)
class Options:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None


class Reader(ABC):
    path: Path
    names: list[str]
    unit = "row"
    separator = ""  # of a file whose cells are text

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[Batch]: ...

"""A table in one file or several. A small one is read once; a large one for every pass."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from credo.errors import CredoError, listing
from credo.tables import cells, paths
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk, require_few_levels
from credo.tables.csv_reader import CsvReader
from credo.tables.excel_reader import ExcelReader
from credo.tables.labelled_reader import PROGRAMS, LabelledReader
from credo.tables.parquet_reader import ParquetReader
from credo.tables.pieces import File, Piece, chunk_of, typed
from credo.tables.readers import UNNAMED, Batch, Options, Reader
from credo.tables.totals import Totals

IN_MEMORY_CELLS = 2**23  # a table of up to so many cells, about 64 MB, is read once and kept
_PARTS_OF_A_CSV = 32  # on a cluster. Each part must first skip the lines above it
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Told the rows read so far in a pass, and their total if it is known.
progress: ContextVar[Callable[[int, int | None], None] | None] = ContextVar(
    "progress", default=None
)


@dataclass(frozen=True)
class Files:
    """A path, a folder or a pattern, and how to read it."""

    pattern: str
    options: Options
    on_cluster: bool = False


class _Survey(NamedTuple):
    """What one pass over the wanted columns finds."""

    rows: int
    kinds: dict[str, str]
    starts: list[list[int]]  # for each file, where its batches start, and then its end
    kept: list[tuple[Batch, Reader]] | None  # the cells, if they are few


def _open_reader(path: Path, options: Options, expected: Collection[str]) -> Reader:
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(4)
    if suffix in (".parquet", ".pq") or (not suffix and start == b"PAR1"):
        return ParquetReader(path)
    if suffix in PROGRAMS:
        return LabelledReader(path, options)
    if suffix in (".rds", ".rda", ".rdata"):
        reading = f'readRDS("{path.name}")' if suffix == ".rds" else f'get(load("{path.name}"))'
        raise CredoError(
            f"{path.name} is one of R's own files, which credo cannot read. Convert it in R: "
            f'write.csv({reading}, "{path.stem}.csv", row.names = FALSE, na = "")'
        )
    if suffix in _WORKBOOKS:
        return ExcelReader(path, options, expected)
    if start == b"PK\x03\x04" and suffix != ".zip":
        raise CredoError(
            f"{path.name} is a workbook or a ZIP archive, not text. End its name in .xlsx or .zip."
        )
    return CsvReader(path, options, expected)


def _span_chunk(file: File, span: range, kinds: dict[str, str], own: dict[str, str]) -> Chunk:
    return chunk_of([typed(b, file.reader, kinds) for b in file.batches(list(kinds), span)], own)


class FileTable(Table):
    def __init__(self, given: Files, expected: Collection[str]) -> None:
        pattern, self.options, self.on_cluster = given.pattern, given.options, given.on_cluster
        if self.options.decimal not in (None, ".", ","):
            raise CredoError(f"decimal must be '.' or ',', not {self.options.decimal!r}.")
        if not (found := paths.matching(pattern)):
            raise CredoError(
                f"There is no file {pattern!r}. For several, use a pattern: 'dir/*.csv'."
            )
        self.files = []
        for path in found:
            try:
                reader = _open_reader(path.absolute(), self.options, expected)
            except OSError as error:
                raise CredoError(f"Cannot read {pattern!r}: {error}") from None
            shared = paths.partition_cells(pattern, path)
            self.files.append(
                File(reader, {n: c for n, c in shared.items() if n not in reader.names})
            )
        first = self.files[0].reader
        self.names, self.index = self.files[0].names, first.index
        for file in self.files[1:]:
            pair = f"{first.path.name} and {file.reader.path.name}"
            if type(file.reader) is not type(first):
                raise CredoError(f"{pair} are of different formats.")
            if odd := set(file.names) ^ set(self.names):
                raise CredoError(
                    f"{pair} differ in the columns {listing(sorted(odd))}. All files must have "
                    "the same ones."
                )

    def _read(self, names: Sequence[str], total: int | None) -> Iterator[tuple[Batch, Reader]]:
        report, done = progress.get() or (lambda *_: None), 0
        report(0, total)
        for file in self.files:
            for batch in file.batches(names):
                yield batch, file.reader
                done += len(batch.numbers)
                report(done, total)

    def _survey(self, wanted: Wanted) -> _Survey:
        """Each text column gets its kind from all of its cells."""
        names = list(dict.fromkeys(map(self.find, wanted.names)))
        as_text = {self.find(name) for name in wanted.as_text if name in wanted.names}
        fractions: dict[str, set[str]] = {self.find(name): set() for name in wanted.categories}
        starts = {file.reader: file.reader.starts() or [] for file in self.files}
        readings: dict[str, cells.Readings] = {}
        rows, kept = 0, list[tuple[Batch, Reader]]()
        if self.files[0].reader.separator is None:
            rows = sum(own[-1] for own in starts.values())
            for name in self.files[0].partition.keys() - as_text:
                readings[name] = cells.Readings.of(
                    pa.array([f.partition[name] for f in self.files])
                )
        else:
            readings = {name: cells.Readings() for name in names if name not in as_text}
            for batch, reader in self._read(names, None):
                rows += len(batch.numbers)
                starts[reader][-1:] = [int(batch.numbers[0]), int(batch.numbers[-1]) + 1]
                kept = [*kept, (batch, reader)] if rows * len(names) <= IN_MEMORY_CELLS else []
                for name, so_far in readings.items():
                    if so_far.point or so_far.comma or so_far.truth:
                        readings[name] += cells.Readings.of(batch.numerals[name])
                        if name in fractions:
                            fractions[name] |= cells.with_fractions(batch.cells[name])
                            require_few_levels(len(fractions[name]), name)
        as_text |= {n for n, f in fractions.items() if len({c.rstrip("0") for c in f}) < len(f)}
        kinds = dict.fromkeys(names, "typed") | dict.fromkeys(as_text, "text")
        kinds |= self._kinds({n: readings[n] for n in names if n in readings and n not in as_text})
        return _Survey(rows, kinds, list(starts.values()), kept or None)

    def _kinds(self, readings: dict[str, cells.Readings]) -> dict[str, str]:
        """Find each column's type, and note the decimal mark in `options` for the model."""
        shown = cells.shown_marks(readings.values())
        separators = {file.reader.separator or "" for file in self.files}
        kinds = {}
        for name, column in readings.items():
            found = {cells.kind_of(column, shown, each, self.options) for each in separators}
            if len(found) > 1 or "ambiguous" in found:
                raise CredoError(
                    f"Column {name!r} is ambiguous: in a number such as 1,234 or 1.234 the mark "
                    "may be a decimal or a thousands separator. Name the decimal mark with "
                    "--decimal (decimal= in Python)."
                )
            kinds[name] = found.pop()
        if len(shown) == len(separators) == 1:
            self.options = replace(self.options, seen=(separators.pop(), shown.pop()))
        return kinds

    def _pieces(self, survey: _Survey) -> Iterator[Piece]:
        for batch, reader in survey.kept or self._read(list(survey.kinds), survey.rows):
            yield typed(batch, reader, survey.kinds)

    def _refuse_totals(self, survey: _Survey) -> None:
        numeric = [name for name, kind in survey.kinds.items() if kind in (".", ",")]
        if not numeric or self.files[0].reader.separator is None:
            return
        totals = {file.reader: Totals(len(numeric)) for file in self.files}
        for columns, numbers, reader in self._pieces(survey):
            totals[reader].add(np.column_stack([columns[n].to_numpy() for n in numeric]), numbers)
        for reader, sums in totals.items():
            if (number := sums.found()) is not None:
                raise CredoError(
                    f"In {reader.path.name}, {reader.unit} {number} holds the sums of the rows "
                    "above, so it looks like a row of totals. Delete it, or move it to the top if "
                    "it is an observation."
                )

    def _parts(self, survey: _Survey, own: dict[str, str]) -> list[Any]:
        """Delayed chunks, which the workers read with the same readers."""
        from dask.delayed import delayed

        parts = []
        for file, starts in zip(self.files, survey.starts, strict=True):
            step = 1 if file.reader.separator is None else len(starts) // _PARTS_OF_A_CSV + 1
            for span in pairwise([*starts[:-1:step], *starts[-1:]]):
                read = partial(_span_chunk, file, range(*span), survey.kinds, own)
                parts.append(delayed(read, traverse=False)())
        return parts

    def _select(self, wanted: Wanted) -> Selection:
        own = {name: self.find(name) for name in wanted.names}
        survey = self._survey(wanted)
        if wanted.observations:
            self._refuse_totals(survey)

        def whole() -> Chunk:
            return chunk_of(list(self._pieces(survey)), own)

        if self.on_cluster and survey.rows:
            return Selection.on_cluster(self._parts(survey, own), whole)
        if survey.rows * len(own) <= IN_MEMORY_CELLS:
            return Selection.of(whole())

        def streamed(names: Collection[str]) -> Selection:
            few = {name: own[name] for name in names} or own
            part = survey._replace(kinds={name: survey.kinds[name] for name in few.values()})
            return Selection(lambda: (chunk_of([p], few) for p in self._pieces(part)), whole)

        return replace(streamed(own), narrow=streamed)

    def with_originals(self, wanted: Wanted) -> Iterator[tuple[Chunk, Any]]:
        """Each chunk, beside all cells of its rows as they were typed.

        Only wanted numbers with a decimal comma are respelled, to match the predictions.
        """
        own, survey = {name: self.find(name) for name in wanted.names}, self._survey(wanted)
        names = [
            name
            for name in dict.fromkeys(self.names)
            if name in own.values() or self._has_cells(name)
        ]
        if not survey.rows:
            yield chunk_of([], own), pa.table({name: pa.array([], pa.string()) for name in names})
        for batch, reader in self._read(names, survey.rows):
            piece = typed(batch, reader, survey.kinds)
            shown = [
                piece.columns[n] if survey.kinds.get(n) == "," else batch.cells[n] for n in names
            ]
            yield wanted.marked(chunk_of([piece], own)), pa.table(shown, names=names)

    def _has_cells(self, name: str) -> bool:
        """False for the column that a separator at the end of each line seems to start."""
        if not name.startswith(UNNAMED) or self.files[0].reader.separator is None:
            return True
        return any(
            cells.Readings.of(batch.cells[name]).filled for batch, _ in self._read([name], None)
        )

"""CSV and Excel files: find the header, and give the cells below it as text."""

import csv
import io
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import Indices
from credo.errors import CredoError, listing, nearest, warn
from credo.storage.cells import tidy
from credo.storage.columns import label_of
from credo.storage.readers import UNNAMED, Batch, Options, Reader

_SEPARATORS = "\t;|,"
_SNIFFED_LINES, _LONGEST_LINE = 100, 2**22
_TOTAL = re.compile(r"((grand )?totals?|sum)\W*", re.IGNORECASE)


def _header_row(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The first row that is as wide and about as full as the rest, and how many rows match it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count)
    if not widths:
        return 0, 0
    width = max(widths, key=lambda size: (widths[size], size))
    alike = [at for at, row in enumerate(rows) if len(row) == width and filled[at]]
    fullest = max(filled[at] for at in alike)
    header = next(at for at in alike if filled[at] > fullest / 2)
    return header, sum(at >= header for at in alike) * (width > 1)


def _column_names(cells: Sequence[str]) -> list[str]:
    return [cell.strip() or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]


class TextReader(Reader):
    """Cells are tidied, and blank rows skipped."""

    @abstractmethod
    def _cells(self) -> Iterator[tuple[list[Any], Indices]]: ...

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        wanted, last = [self.names.index(name) for name in names], None
        for columns, numbers in self._cells():
            columns = [tidy(column) for column in columns]
            filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
            table = pa.table([columns[at] for at in wanted] or [filled], names=list(names) or [""])
            kept = np.flatnonzero(filled.to_numpy(zero_copy_only=False))
            if len(kept):
                last = numbers[kept[-1]], [column[int(kept[-1])].as_py() for column in columns]
                yield (
                    (table.filter(filled), numbers[kept])
                    if len(kept) < len(numbers)
                    else (table, numbers)
                )
        if last and _TOTAL.fullmatch(next(cell for cell in last[1] if cell)):
            raise CredoError(
                f"The last {self.unit} of {self.path.name}, {self.unit} {last[0]}, looks like a "
                "row of totals, not an observation. Delete it, or move it up if it is one."
            )


class CsvReader(TextReader):
    unit = "line"

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.encoding = path, options.encoding or "utf-8"
        try:
            with io.TextIOWrapper(pa.input_stream(path), self.encoding, newline="") as file:
                lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _SNIFFED_LINES))
        except LookupError:
            raise CredoError(f"Unknown encoding {self.encoding!r}. Try utf-8 or cp1252.") from None
        except UnicodeError:
            raise self._not_text() from None
        if any("\0" in line for line in lines):
            raise self._not_text()
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        layouts = [self._layout(lines, separator) for separator in _SEPARATORS]
        best = max(layouts, key=lambda layout: layout[0])
        _, self.separator, self.header_lines, self.names = best if best[0] else layouts[-1]
        if not self.names:
            raise CredoError(f"{path.name} is empty. It needs a header, then a line for each row.")

    def _not_text(self) -> CredoError:
        return CredoError(
            f"{self.path.name} is not {self.encoding} text. Name its encoding with --encoding "
            "(encoding= in Python): cp1252 and utf-16 are usual for Windows. Or save it as UTF-8."
        )

    def _layout(self, lines: list[str], separator: str) -> tuple[int, str, int, list[str]]:
        parser = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, parser.line_num) for row in parser]
        except csv.Error:  # a cell too long to be one: this is not the separator
            rows = []
        header, matching = _header_row([row for row, _ in rows])
        cells, last_line = rows[header] if rows else ([], 0)
        return matching, separator, last_line, _column_names(cells)

    def _cells(self) -> Iterator[tuple[list[Any], Indices]]:
        from pyarrow import csv as arrow_csv

        skipped: list[int] = []
        broken: list[Any] = []

        def on_odd_row(row: Any) -> str:
            if row.text.strip(f"{self.separator} \t\r\n\x1a"):
                broken.append(row)
                return "error"
            skipped.append(row.number)
            return "skip"

        names, line = [str(at) for at in range(len(self.names))], self.header_lines + 1
        try:
            for batch in arrow_csv.open_csv(
                self.path,
                arrow_csv.ReadOptions(
                    use_threads=False,  # else a broken row's number is unknown
                    block_size=_LONGEST_LINE,
                    skip_rows=self.header_lines,
                    column_names=names,
                    encoding=self.encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                numbers = np.arange(line, line + len(batch) + len(skipped))
                numbers = np.setdiff1d(numbers, skipped, assume_unique=True)[: len(batch)]
                line = int(numbers[-1]) + 1 if len(numbers) else line
                skipped[:] = [number for number in skipped if number >= line]
                yield batch.columns, numbers
        except UnicodeError:
            raise self._not_text() from None
        except pa.ArrowInvalid as error:
            if broken:
                raise CredoError(
                    f"Line {broken[0].number} of {self.path.name} has {broken[0].actual_columns} "
                    f"cells, but the header has {len(names)}: {broken[0].text[:60]!r}. Mend or "
                    f"delete it; a cell that holds {self.separator!r} needs quotes."
                ) from None
            if "UTF8" in str(error):
                raise self._not_text() from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise CredoError(
                    f"{self.path.name} cannot be read past line {line}: look for a quote that is "
                    f"never closed, or a line above {_LONGEST_LINE >> 20} MiB."
                ) from None


class ExcelReader(TextReader):
    separator = "cell"

    def __init__(self, path: Path, options: Options) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.path = path
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheet = self._choose(book.sheet_names, options.sheet)
                values = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise CredoError(f"{path.name} is not a readable workbook: {error}.") from None
        rows = [[label_of(cell) for cell in row] for row in values]
        if not any(map(any, rows)):
            raise CredoError(
                f"Sheet {sheet!r} of {path.name} is empty. Choose another with --sheet."
            )
        self.header = _header_row(rows[:_SNIFFED_LINES])[0]
        self.names, self.rows = _column_names(rows[self.header]), rows[self.header + 1 :]

    def _choose(self, sheets: list[str], wanted: str | None) -> str:
        if wanted is None and len(sheets) > 1:
            warn(f"Reading the first of the sheets {listing(sheets)}. Choose another with --sheet.")
        if wanted is not None and wanted not in sheets:
            raise CredoError(
                f"{self.path.name} has no sheet {wanted!r}.{nearest(wanted, sheets)} "
                f"Its sheets are {listing(sheets)}."
            )
        return wanted or sheets[0]

    def _cells(self) -> Iterator[tuple[list[Any], Indices]]:
        if self.rows:
            columns = [pa.array(cells, pa.string()) for cells in zip(*self.rows, strict=True)]
            yield columns, np.arange(len(self.rows)) + self.header + 2

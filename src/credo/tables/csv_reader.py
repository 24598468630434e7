"""CSV files: the cells below the header, as text, with each row's line."""

import io
import lzma
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from credo.arrays import Indices
from credo.errors import CredoError, listing
from credo.tables.cells import NUMBER, tidy
from credo.tables.dialect import LONGEST_LINE, sniff, squeezed
from credo.tables.header import SEARCHED_ROWS
from credo.tables.readers import UNNAMED, Batch, Options, Reader, text_batch

_LINE_BREAK = r"\r\n|\r|\n"


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    """The file's bytes. Arrow unpacks .gz, .bz2, .lz4 and .zst itself."""
    try:
        with ExitStack() as stack:
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
                if len(names) != 1:
                    raise CredoError(
                        f"{path.name} is a ZIP archive of {len(names)} files: {listing(names)}. "
                        "Unpack it, and give the one that holds the table."
                    )
                yield stack.enter_context(archive.open(names[0]))
            else:
                opener = lzma.open if path.suffix.lower() == ".xz" else pa.input_stream
                yield stack.enter_context(opener(path))
    except (zipfile.BadZipFile, lzma.LZMAError, EOFError, OSError, NotImplementedError) as error:
        raise CredoError(f"Cannot read {path.name}: {error}") from None


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Whether the lines of one record look like rows of their own, which a stray quote joined."""
    kept = (c if re.search(_LINE_BREAK, c) else c.replace(separator, "_") for c in cells)
    lines = (line.split(separator) for line in re.split(_LINE_BREAK, separator.join(kept)))
    numeric = [
        {at for at, cell in enumerate(line) if NUMBER.fullmatch(cell.strip())}
        for line in lines
        if len(line) == len(cells)
    ]
    return any(above & below or not above | below for above, below in pairwise(numeric))


class CsvReader(Reader):
    unit = "line"
    separator: str

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        self.path, self.encoding = path, options.encoding or "utf-8"
        try:
            with (
                _unpacked(path) as stream,
                io.TextIOWrapper(stream, self.encoding, newline="") as file,
            ):
                lines = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), SEARCHED_ROWS))
        except LookupError:
            raise CredoError(f"Unknown encoding {self.encoding!r}. Try utf-8 or cp1252.") from None
        except UnicodeError:
            raise self._not_text() from None
        if any("\0" in line for line in lines):
            raise self._not_text()
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        self.separator, self.header_lines, self.names, self._is_aligned = sniff(lines, expected)
        self.index = [name for name in self.names if name.startswith(UNNAMED)]
        if not self.names:
            raise CredoError(f"{path.name} is empty. It needs a header, then a line for each row.")

    def _not_text(self) -> CredoError:
        return CredoError(
            f"{self.path.name} is not {self.encoding} text. Name its encoding with --encoding "
            "(encoding= in Python): cp1252 and utf-16 are usual for Windows. Or save it as UTF-8."
        )

    def _stray_quote(self, line: int) -> CredoError:
        return CredoError(
            f"Line {line} of {self.path.name} has a quote that is not closed on that line, so the "
            "rows below it would be read as one cell. Close the quote, or delete it."
        )

    def _broken(self, row: Any, line: int) -> CredoError:
        if re.search(_LINE_BREAK, row.text.strip()) and row.text.splitlines()[0].count('"') % 2:
            cause = "Look for a quote that is not closed on that line."
        elif row.actual_columns < len(self.names):
            cause = "Mend it, or delete it if it is a note or a row of totals."
        else:
            cause = f"Mend or delete it; a cell that holds {self.separator!r} needs quotes"
            cause += ", as a number with a decimal comma does." if self.separator == "," else "."
        return CredoError(
            f"Line {line} of {self.path.name} has {row.actual_columns} cells, but the header has "
            f"{len(self.names)}: {row.text[:60]!r}. {cause}"
        )

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        """Arrow takes each space for a separator, so aligned columns go through a plain copy."""
        with _unpacked(self.path) as stream:
            if not self._is_aligned:
                yield stream
                return
            with tempfile.TemporaryFile() as copy, io.TextIOWrapper(stream, self.encoding) as file:
                lines = iter(lambda: file.readline(2 * LONGEST_LINE), "")
                copy.writelines(squeezed(line).encode() for line in lines)
                copy.seek(0)
                yield copy

    def _records(self, first: int, odd: list[Any]) -> Iterator[list[Any]]:
        """Batches of columns, from this line on. Records of another width go to `odd`."""
        from pyarrow import csv

        def set_aside(row: Any) -> str:
            odd.append(row)
            return "skip"

        names = [str(at) for at in range(len(self.names))]
        read = csv.ReadOptions(
            use_threads=False,  # else an odd record's number is unknown
            block_size=LONGEST_LINE,
            skip_rows=first - 1,
            column_names=names,
            encoding="utf-8" if self._is_aligned else self.encoding,
        )
        parse = csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        convert = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with self._bytes() as stream:
            for batch in csv.open_csv(stream, read, parse, convert):
                yield batch.columns
        yield [pa.array([], pa.string())] * len(names)  # odd records may come after the last batch

    def _inner_breaks(self, columns: list[Any]) -> tuple[Indices, int | None]:
        """How many line breaks each record holds, and the first that has swallowed rows."""
        breaks, separators = np.zeros((2, len(columns[0])), np.intp)
        for column in columns:
            if (np.frombuffer(column.buffers()[2] or b"", np.uint8) <= ord("\r")).any():
                breaks += pc.count_substring_regex(column, _LINE_BREAK).to_numpy()
                separators += pc.count_substring(column, self.separator).to_numpy()
        for at in np.flatnonzero((breaks > 0) & (separators >= len(columns) - 1)).tolist():
            if _holds_rows([column[at].as_py() for column in columns], self.separator):
                return breaks, at
        return breaks, None

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        wanted, odd = {name: self.names.index(name) for name in names}, list[Any]()
        record = line = self.header_lines + 1 if span is None else span.start
        try:
            for columns in self._records(line, odd):
                # Arrow numbers records, not lines, and may have parsed beyond this batch.
                count = len(columns[0])
                others = np.array([row.number - record for row in odd], np.intp)
                passed = int((others - np.arange(len(others)) <= count).sum())
                places = np.delete(np.arange(count + passed), others[:passed])
                breaks, swallowing = self._inner_breaks(columns)
                heights = np.ones(count + passed, np.intp)
                heights[places] += breaks
                lines = line + np.cumsum(heights) - heights
                for place, row in zip(others[:passed], odd, strict=False):
                    filled = row.text.strip(f"{self.separator} \t\r\n\x1a")
                    if filled and (swallowing is None or place < places[swallowing]):
                        raise self._broken(row, lines[place])
                if swallowing is not None:
                    raise self._stray_quote(lines[places[swallowing]])
                del odd[:passed]
                record, line = record + len(heights), line + int(heights.sum())
                inside = count if span is None else int(np.searchsorted(lines[places], span.stop))
                if inside:
                    yield text_batch(
                        [tidy(c[:inside]) for c in columns], lines[places][:inside], wanted
                    )
                if span is not None and line >= span.stop:
                    return
        except UnicodeError:
            raise self._not_text() from None
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise self._not_text() from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise CredoError(
                    f"{self.path.name} cannot be read past line {line}: look for a quote that is "
                    f"never closed, or a line above {LONGEST_LINE >> 20} MiB."
                ) from None

"""Workbooks: one sheet's cells below the header, as text."""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from credo.errors import CredoError, listing, nearest
from credo.tables.columns import label_of
from credo.tables.header import SEARCHED_ROWS, Header, column_names, find_header
from credo.tables.readers import UNNAMED, Batch, Options, Reader, text_batch


def _numeral(cell: Any, text: str) -> str:
    """A number cell is spelled without a mark, as 15e-1, to mean the same under either."""
    if not isinstance(cell, float) or "." not in text:
        return text
    sign, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


class _Sheet(NamedTuple):
    name: str
    values: list[list[Any]]
    header: Header | None

    @staticmethod
    def of(book: Any, name: str, expected: Collection[str]) -> "_Sheet":
        values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        first = next((at for at, row in enumerate(values) if any(map(label_of, row))), 0)
        rows = [list(map(label_of, row)) for row in values[first : first + SEARCHED_ROWS]]
        header = find_header(rows, expected)
        return _Sheet(
            name, values, header and header._replace(at=first + header.at, last=first + header.last)
        )


class ExcelReader(Reader):
    separator = ""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.path = path
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = [
                    _Sheet.of(book, name, expected)
                    for name in self._candidates(book, options.sheet)
                ]
        except CalamineError as error:
            raise CredoError(f"{path.name} is not a readable workbook: {error}.") from None
        sheet = self._choose(sheets, expected)
        if sheet.header is None:
            raise CredoError(
                f"Sheet {sheet.name!r} of {path.name} is empty. Choose another with --sheet."
            )
        values, self.header_rows = sheet.values, sheet.header.last + 1
        self.names = column_names(list(map(label_of, values[sheet.header.at])))
        self.index = [name for name in self.names if name.startswith(UNNAMED)]
        self.cells, self.numerals = [], []
        for column in zip(*values[self.header_rows :], strict=True):
            texts = list(map(label_of, column))
            self.cells.append(pa.array(texts, pa.string()))
            self.numerals.append(pa.array(map(_numeral, column, texts), pa.string()))

    def _candidates(self, book: Any, wanted: str | None) -> list[str]:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names: list[str] = [sheet.name for sheet in sheets]
        shown = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible] or names
        if not names or wanted not in (None, *names):
            raise CredoError(
                f"{self.path.name} has no sheet {wanted!r}.{nearest(wanted or '', names)} "
                f"Its sheets are {listing(names)}."
            )
        return [wanted] if wanted else shown

    def _choose(self, sheets: list[_Sheet], expected: Collection[str]) -> _Sheet:
        """The one that has the expected columns."""
        sheets = [sheet for sheet in sheets if sheet.header] or sheets[:1]
        counts = [sheet.header.named if sheet.header else 0 for sheet in sheets]
        best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
        if len(best) > 1 and expected:
            found = "each have" if max(counts) else "have none of"
            raise CredoError(
                f"The sheets {listing(sheet.name for sheet in best)} of {self.path.name} {found} "
                f"the columns {listing(dict.fromkeys(expected))}. Choose one with --sheet "
                "(sheet= in Python)."
            )
        return best[0]

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        """There is one batch, so a span holds all rows."""
        if self.cells:
            numbers = np.arange(len(self.cells[0])) + self.header_rows + 1
            wanted = {name: self.names.index(name) for name in names}
            yield text_batch(self.cells, numbers, wanted, self.numerals)

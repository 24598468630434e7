"""Workbooks: one sheet's cells below the header, as text."""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from credo.errors import CredoError, DataWarning, listing, nearest, warn
from credo.tables.columns import label_of
from credo.tables.header import SEARCHED_ROWS, column_names, find_header
from credo.tables.readers import UNNAMED, Batch, Options, Reader, text_batch


def _numeral(cell: Any, text: str) -> str:
    """A number cell is spelled without a mark, as 15e-1, to mean the same under either."""
    if not isinstance(cell, float) or "." not in text:
        return text
    sign, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


class ExcelReader(Reader):
    separator = ""

    def __init__(self, path: Path, options: Options, expected: Collection[str]) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.path = path
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheet, sheets = self._choose(book, options.sheet), book.sheet_names
                values = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise CredoError(f"{path.name} is not a readable workbook: {error}.") from None
        first = next((at for at, row in enumerate(values) if any(map(label_of, row))), 0)
        rows = [list(map(label_of, row)) for row in values[first : first + SEARCHED_ROWS]]
        if (header := find_header(rows, expected)) is None:
            raise CredoError(
                f"Sheet {sheet!r} of {path.name} is empty. Choose another with --sheet."
            )
        if expected and not header.named and len(sheets) > 1:
            raise CredoError(
                f"Sheet {sheet!r} of {path.name} has none of the columns {listing(expected)}. "
                f"Choose among {listing(sheets)} with --sheet (sheet= in Python)."
            )
        self.names, self.header_rows = column_names(rows[header.at]), first + header.at + 1
        self.index = [name for name in self.names if name.startswith(UNNAMED)]
        self.cells, self.numerals = [], []
        for column in zip(*values[self.header_rows :], strict=True):
            texts = list(map(label_of, column))
            self.cells.append(pa.array(texts, pa.string()))
            self.numerals.append(pa.array(map(_numeral, column, texts), pa.string()))

    def _choose(self, book: Any, wanted: str | None) -> str:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names: list[str] = [sheet.name for sheet in sheets]
        shown = [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible] or names
        if wanted is None and len(shown) > 1:
            message = (
                f"Reading the first of the sheets {listing(shown)}. Choose another with --sheet."
            )
            warn(DataWarning, message)
        if not names or wanted not in (None, *names):
            raise CredoError(
                f"{self.path.name} has no sheet {wanted!r}.{nearest(wanted or '', names)} "
                f"Its sheets are {listing(names)}."
            )
        return wanted or shown[0]

    def batches(self, names: Sequence[str], span: range | None = None) -> Iterator[Batch]:
        """There is one batch, so a span holds all rows."""
        if self.cells:
            numbers = np.arange(len(self.cells[0])) + self.header_rows + 1
            wanted = {name: self.names.index(name) for name in names}
            yield text_batch(self.cells, numbers, wanted, self.numerals)

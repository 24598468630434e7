"""What a `Fit` holds: its model, and how it reads tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from credo.errors import CredoWarning
from credo.fitted import Model
from credo.formula.categories import check_unknown
from credo.formula.encoding import Encoding
from credo.formula.missing import complete_rows, usable_rows
from credo.rows.sources import Source
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk
from credo.tables.opening import open_table
from credo.tables.readers import Options


def with_present(table: Table, wanted: Wanted, optional: Sequence[str]) -> Wanted:
    """With those of the optional columns that the table has."""
    has = {name.strip().casefold() for name in table.names}
    present = (name for name in optional if name.strip().casefold() in has)
    return replace(wanted, names=list(dict.fromkeys([*wanted.names, *present])))


@dataclass(frozen=True)
class FittedFormula:
    """`model` has the likelihood's own posterior, which checks need. Answers use `answering`."""

    model: Model
    encoding: Encoding
    missing: str
    warnings: tuple[CredoWarning, ...]
    options: Options

    @property
    def answering(self) -> Model:
        return self.model.widened

    def unknown(self, given: str | None) -> str:
        return self.encoding.unknown if given is None else check_unknown(given)

    def select(self, data: Any, wanted: Wanted, optional: Sequence[str] = ()) -> Selection:
        table = open_table(data, self.options, wanted.names)
        return self.together(table.select(with_present(table, wanted, optional)))

    def together(self, selection: Selection) -> Selection:
        """Return the rows as one chunk, if some of them belong together."""
        return Selection.of(selection.whole()) if self.encoding.needs_whole_table else selection

    def read(self, data: Any, needed: list[str], optional: list[str]) -> Chunk:
        """The complete rows, in memory."""
        table = open_table(data, self.options, [*needed, *optional])
        wanted = Wanted(needed, self.encoding.text_columns, dates_in_utc=self.encoding.dates_in_utc)
        wanted = with_present(table, wanted, optional)
        if not wanted.names:  # any column will tell how many rows there are
            chunk = table.select(replace(wanted, names=table.names[:1])).whole()
            return replace(chunk, columns={})
        return usable_rows(table.select(wanted), self.missing)[0].whole()

    def source(self, selection: Selection) -> Source:
        return selection.as_source(partial(self.encoding.rows, training=True))

    def with_outcomes(self, data: Any) -> Selection:
        return self.select(data, self.encoding.wanted(training=True))

    def training_rows(self, data: Any) -> Source:
        return self.source(self.with_outcomes(data).map(complete_rows))

    @property
    def as_fitted(self) -> list[str]:
        """For `Encoding.rows`, where rows with outcomes may bring new levels."""
        return ["fitted"] * len(self.encoding.groups)

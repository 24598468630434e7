"""What a `Fit` holds: its model, and how it reads tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from credo.errors import CredoError, CredoWarning
from credo.fitted import Model
from credo.formula.categories import check_unknown
from credo.formula.encoding import Encoding
from credo.formula.missing import complete_rows, usable_rows
from credo.imputation.stored import Completions, Imputation
from credo.rows.sources import Source
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk
from credo.tables.opening import open_table
from credo.tables.readers import Options

_COMPLETIONS = 25  # of a row in an average, whose error is then under 0.1 of its posterior sd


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
    imputation: Imputation | None = None

    @property
    def answering(self) -> Model:
        return self.model.widened

    def unknown(self, given: str | None) -> str:
        return self.encoding.unknown if given is None else check_unknown(given)

    def select(self, data: Any, wanted: Wanted, optional: Sequence[str] = ()) -> Selection:
        """After imputation, each empty predictor gets one plausible value."""
        if self.imputation:
            return Selection.of(self.completions(data, wanted, optional, 1)[1].first)
        table = open_table(data, self.options, wanted.names)
        return self.together(table.select(with_present(table, wanted, optional)))

    def completions(
        self, data: Any, wanted: Wanted, optional: Sequence[str], count: int
    ) -> tuple[Chunk, Completions]:
        """Return the wanted columns, and values for their holes that use all that the table has."""
        assert self.imputation
        table = open_table(data, self.options, wanted.names)
        wanted, known = with_present(table, wanted, optional), self.imputation.wanted(self.encoding)
        every = with_present(table, replace(wanted, as_text=known.as_text), known.names)
        chunk = table.select(every).whole()
        found = self.imputation.completions(self.encoding, chunk, count, self.model)
        return chunk, found.of_columns(wanted.names)

    def on_one_table(self, data: Any) -> "FittedFormula":
        """Return a fit to one completed table in place of a pooled one, for checks of its rows."""
        if not self.model.pooling:
            return self
        rows = self.encoding.rows(self.with_outcomes(data).map(complete_rows).whole(), True)
        if not np.isclose(rows.weight, self.model.moments.weight):
            raise CredoError(
                f"This needs the table that was fitted, with its {self.model.moments.weight:,.10g} "
                f"rows, and this one has {rows.weight:,.10g}. After pool, give a completed table."
            )
        # It must go on completing the table as the pooled model did.
        own = self.imputation and replace(
            self.imputation, model=self.imputation.model or self.model
        )
        return replace(self, model=Model.fit(self.model.spec, rows), imputation=own)

    def together(self, selection: Selection) -> Selection:
        """Return the rows as one chunk, if some of them belong together."""
        return Selection.of(selection.whole()) if self.encoding.needs_whole_table else selection

    def read(self, data: Any, needed: list[str], optional: list[str]) -> Chunk:
        """Return the complete rows, in memory.

        After imputation, an incomplete row comes once for each of several completions. Its shares
        of the row's weight are then in the column `SHARE`.
        """
        table = open_table(data, self.options, [*needed, *optional])
        wanted = Wanted(needed, self.encoding.text_columns, dates_in_utc=self.encoding.dates_in_utc)
        wanted = with_present(table, wanted, optional)
        if not wanted.names:  # any column will tell how many rows there are
            chunk = table.select(replace(wanted, names=table.names[:1])).whole()
            return replace(chunk, columns={})
        if self.imputation:
            found = self.completions(data, wanted, (), _COMPLETIONS)[1].with_shares()
            return usable_rows(Selection.of(found), self.missing)[0].whole()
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

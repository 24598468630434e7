"""What every part of a `Fit` has: its model, and the reading of tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from credo.design.rows import Source
from credo.errors import CredoWarning
from credo.formula.categories import check_unknown
from credo.formula.encoding import Encoding
from credo.formula.missing import complete_rows, usable_rows
from credo.model.fitted import Model
from credo.tables.base import Selection, Table, Wanted
from credo.tables.columns import Chunk
from credo.tables.opening import open_table
from credo.tables.readers import Options


def with_present(table: Table, wanted: Wanted, optional: Sequence[str]) -> Wanted:
    """With those of the optional columns that the table has."""
    has = {name.strip().casefold() for name in table.names}
    present = (name for name in optional if name.strip().casefold() in has)
    return replace(wanted, names=list(dict.fromkeys([*wanted.names, *present])))


class Fitted:
    """`_model` has the likelihood's own posterior, which checks need. Answers use `_answering`."""

    def __init__(
        self,
        model: Model,
        encoding: Encoding,
        missing: str,
        warnings: tuple[CredoWarning, ...],
        options: Options,
    ) -> None:
        self._model, self._encoding, self._missing = model, encoding, missing
        self._warnings, self._options = warnings, options

    @property
    def _answering(self) -> Model:
        return self._model.widened

    def _unknown(self, given: str | None) -> str:
        return self._encoding.unknown if given is None else check_unknown(given)

    def _select(self, data: Any, wanted: Wanted, optional: Sequence[str] = ()) -> Selection:
        table = open_table(data, self._options, wanted.names)
        return table.select(with_present(table, wanted, optional))

    def _read(self, data: Any, needed: list[str], optional: list[str]) -> Chunk:
        """The complete rows, in memory."""
        table = open_table(data, self._options, [*needed, *optional])
        wanted = Wanted(
            needed, self._encoding.text_columns, dates_in_utc=self._encoding.dates_in_utc
        )
        wanted = with_present(table, wanted, optional)
        if not wanted.names:  # any column will tell how many rows there are
            chunk = table.select(replace(wanted, names=table.names[:1])).whole()
            return replace(chunk, columns={})
        return usable_rows(table.select(wanted), self._missing)[0].whole()

    def _source(self, selection: Selection) -> Source:
        return selection.as_source(partial(self._encoding.rows, training=True))

    def _with_outcomes(self, data: Any) -> Selection:
        return self._select(data, self._encoding.wanted(training=True))

    def _training_rows(self, data: Any) -> Source:
        return self._source(self._with_outcomes(data).map(complete_rows))

    @property
    def _as_fitted(self) -> list[str]:
        """For `Encoding.rows`, where rows with outcomes may bring new levels."""
        return ["fitted"] * len(self._encoding.groups)

"""A term's arguments in the formula, as the term itself reads them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, Indices, floats
from credo.errors import CredoError
from credo.families.outcomes import refuse_rows
from credo.formula import categories, steps
from credo.formula.categories import Tally
from credo.formula.expressions import Expression, Numbers, column_name
from credo.rows.variable import Chunks
from credo.tables.columns import Chunk, Labels, as_labels, crossed, is_dates
from credo.terms.base import Call, Steps


@dataclass(frozen=True)
class Read:
    """One expression, or several whose labels are crossed. It implements `terms.base.Argument`."""

    name: str
    parts: tuple[Expression, ...]
    numbers_of: Numbers
    scalings: Mapping[str, Any]
    counted: Tally | None = None  # its labels in the whole table, if a pass has found them already

    def numbers(self, chunk: Chunk) -> Array:
        return self.numbers_of(self.parts[0], chunk)

    def labels(self, chunk: Chunk) -> Labels:
        each = (as_labels(part.evaluate(chunk, self.scalings), part.name) for part in self.parts)
        return reduce(partial(crossed, name=self.name), each)

    def is_number(self, rows: Chunks) -> bool:
        first, part = next(chunk for chunk in rows.chunks() if chunk.length), self.parts[0]
        return not (part.expansion or isinstance(part.evaluate(first, self.scalings), Labels))

    def tally(self, rows: Chunks) -> Tally:
        return self.counted or rows.reduce(lambda chunk: Tally.of(self.labels(chunk)))

    def levels(self, rows: Chunks) -> list[str]:
        return self.tally(rows).levels

    def codes(self, chunk: Chunk, known: dict[str, int], remedy: str | None) -> Indices:
        allow_new = remedy is None
        return categories.codes(
            self.labels(chunk), known, chunk, self.name, allow_new, remedy or ""
        )

    def label(self, chunk: Chunk, row: int) -> str:
        return (labels := self.labels(chunk)).names[int(labels.codes[row])]

    def _in_utc(self, chunk: Chunk) -> Array | None:
        """Return its dates as days in UTC, or None if it holds plain numbers."""
        is_date = is_dates(chunk.columns.get(column_name(self.parts[0].tree) or ""))
        return self.numbers(replace(chunk, dates_in_utc=True)) if is_date else None

    def steps(self, rows: Chunks, term: str) -> Steps:
        def distinct(chunk: Chunk) -> list[tuple[Array, bool]]:
            local, utc = self.numbers(chunk), self._in_utc(chunk)
            instants, first = np.unique(local if utc is None else utc, return_index=True)
            return [(np.array([local[first], instants]), utc is not None)]

        parts, dated = zip(*rows.reduce(distinct), strict=True)
        local, elapsed = np.hstack(parts)
        instants, first = np.unique(elapsed, return_index=True)
        if len(instants) > limits.LEVELS:
            raise CredoError(
                f"{term!r} has over {limits.LEVELS:,} times. Round them to a longer unit."
            )
        if len(instants) < 3:
            raise CredoError(
                f"{term!r} needs at least three times, and a series with more than one."
            )
        found = steps.learn(local[first], instants if any(dated) else None, term)
        return found._replace(zone=float(local[first[0]] - instants[0]))

    def places(self, chunk: Chunk, grid: Steps, last: float, term: str) -> Array:
        values, utc = self.numbers(chunk), self._in_utc(chunk)
        times = steps.on_clock(steps.as_days(values, grid.digits), grid.clock)
        if grid.clock == steps.ELAPSED:
            times = values - grid.zone if utc is None else utc
        places = (times - grid.origin) / grid.step
        # A step that was averaged over few months drifts.
        slack = steps.slack(grid.step, grid.clock) * np.maximum(np.abs(places) / max(last, 1), 1)
        rule = (
            f"The series has steps of {steps.in_words(grid.step, grid.clock)}, and that is no "
            "whole number of them from its fitted times."
        )
        off_grid = ~(np.abs(places - places.round()) <= np.minimum(slack, 0.4))
        refuse_rows(off_grid, values, repr(term), rule, chunk.where)
        return floats(places.round())


def call_of(name: str, factor: Expression, read: Callable[[str, Expression], Read]) -> Call:
    """Return the call of a smooth, a series or a map."""
    variables = [read(own.variable.name, own) for own in (factor, factor.beside) if own]
    by = read(factor.by.name, factor.by) if factor.by else None
    return Call(name, factor.expansion, variables, by, factor.arguments, dict(factor.keywords))

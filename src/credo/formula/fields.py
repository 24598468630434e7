"""Series and maps: their nodes, learned from the table, and each row's node."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, Indices
from credo.errors import CredoError, listing
from credo.families.outcomes import refuse_rows
from credo.formula import categories, steps
from credo.formula.categories import Tally
from credo.formula.expressions import Expression, Numbers, column_name
from credo.tables.base import Selection, Wanted
from credo.tables.columns import Chunk, Labels, as_labels, is_dates, label_of
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.terms.field import Map, Series


def _times(factor: Expression, numbers: Numbers, chunk: Chunk) -> tuple[Array, Array | None]:
    """Each row's time; and for dates, the same in UTC."""
    local = numbers(factor, chunk)
    is_date = is_dates(chunk.columns.get(column_name(factor.tree) or ""))
    return local, numbers(factor, replace(chunk, dates_in_utc=True)) if is_date else None


def _series(
    name: str, factor: Expression, rows: Selection, numbers: Numbers, scalings: Any, copies: int
) -> Series:
    labels = rows.reduce(lambda chunk: Tally.of(factor.by_labels(chunk, scalings))).levels
    known = {label: at for at, label in enumerate(labels)}

    def seen(chunk: Chunk) -> list[tuple[Array, bool]]:
        series = categories.codes(factor.by_labels(chunk, scalings), known, chunk, name, True)
        local, elapsed = _times(factor, numbers, chunk)
        instants = local if elapsed is None else elapsed
        first = np.unique(series + 1j * instants, return_index=True)[1]
        return [(np.array([series, local, instants])[:, first], elapsed is not None)]

    parts, dated = zip(*rows.reduce(seen), strict=True)
    series, local, elapsed = np.hstack(parts)
    instants, first = np.unique(elapsed, return_index=True)
    if len(instants) > limits.LEVELS:
        raise CredoError(f"{name!r} has over {limits.LEVELS:,} times. Round them to a longer unit.")
    if len(instants) < 3 or len(np.unique(series + 1j * elapsed)) == len(labels):
        raise CredoError(f"{name!r} needs at least three times, and a series with more than one.")
    digits, clock, origin, step = steps.learn(local[first], instants if any(dated) else None, name)
    times = (
        elapsed if clock == steps.ELAPSED else steps.on_clock(steps.as_days(local, digits), clock)
    )
    pairs = np.unique(series + 1j * np.round((times - origin) / step))
    return Series(
        name,
        factor.expansion == "ar1",
        origin,
        step,
        tuple(labels),
        pairs.real.astype(np.intp),
        pairs.imag.astype(np.intp),
        copies,
        clock,
        digits,
        float(local[first[0]] - instants[0]),
    )


def _neighbours(given: Any, areas: list[str]) -> list[Labels]:
    if given is None:
        raise CredoError("icar() needs neighbours=: a table or file with one pair of areas a row.")
    if isinstance(given, list | tuple | np.ndarray) and all(
        np.shape(pair) == (2,) for pair in given
    ):
        given = {"area": [pair[0] for pair in given], "neighbour": [pair[1] for pair in given]}
    table = open_table(given, Options(), [])
    if len(names := [name for name in table.names if name not in table.index]) != 2:
        raise CredoError(
            f"neighbours must have two columns, one for each area of a pair, not {listing(names)}."
        )
    chunk = table.select(Wanted(names, [], names)).whole()
    sides = [as_labels(chunk.columns[name], name) for name in names]
    heads = list(map(label_of, names))
    if not isinstance(given, str | os.PathLike) or {
        *areas,
        *sides[0].names,
        *sides[1].names,
    }.isdisjoint(heads):
        return sides
    # The file has no header, so its first line is a pair too.
    return [
        Labels(np.append(own.codes, len(own.names)), (*own.names, head))
        for own, head in zip(sides, heads, strict=True)
    ]


def _map(name: str, factor: Expression, neighbours: Any, areas: list[str], copies: int) -> Map:
    sides = _neighbours(neighbours, areas)
    labels = categories.united([], (label for side in sides for label in side.names))
    known = {label: at for at, label in enumerate(labels)}
    pairs = np.column_stack(
        [np.array([*map(known.get, side.names), -1])[side.codes] for side in sides]
    )
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    if not len(pairs := pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] != pairs[:, 1])]):
        raise CredoError(
            f"neighbours has no pair of areas. For unrelated areas, use (1 | {factor.columns[0]})."
        )
    return Map.of(name, tuple(labels), pairs.ravel(), copies)


def learn(
    name: str,
    factor: Expression,
    rows: Selection,
    numbers: Numbers,
    scalings: Any,
    neighbours: Any,
    copies: int,
) -> Series | Map:
    if factor.arguments or factor.keywords:
        raise CredoError(
            f"Cannot use the options in {name!r}. A series takes by, and a map takes none."
        )
    if factor.expansion == "icar":
        areas = rows.reduce(lambda chunk: Tally.of(as_labels(factor.evaluate(chunk, scalings))))
        return _map(name, factor, neighbours, areas.levels, copies)
    return _series(name, factor, rows, numbers, scalings, copies)


def _areas(field: Map, factor: Expression, chunk: Chunk, scalings: Any) -> Indices:
    known = {label: at for at, label in enumerate(field.labels)}
    labels = as_labels(factor.evaluate(chunk, scalings), factor.name)
    codes = categories.codes(labels, known, chunk, factor.name, allow_new=True)
    if (new := codes >= field.nodes).any():
        row = int(new.argmax())
        raise CredoError(
            f"The area {labels.names[labels.codes[row]]!r} in {chunk.where(row)} "
            f"is not among the neighbours of {field.name!r}. Add its pairs; for an island, add a "
            "row that pairs it with itself."
        )
    return codes


def nodes(
    field: Series | Map, factor: Expression, numbers: Numbers, scalings: Any, chunk: Chunk
) -> tuple[Indices, Any]:
    """Each row's node, where new ones follow the fitted; and those, as series + 1j × time."""
    if isinstance(field, Map):
        return _areas(field, factor, chunk, scalings), np.zeros(0, complex)
    (values, elapsed), known = (
        _times(factor, numbers, chunk),
        {v: at for at, v in enumerate(field.labels)},
    )
    times = steps.on_clock(steps.as_days(values, field.digits), field.clock)
    if field.clock == steps.ELAPSED:
        times = values - field.zone if elapsed is None else elapsed
    labels, places = factor.by_labels(chunk, scalings), (times - field.origin) / field.step
    rule = (
        f"The series has steps of {steps.in_words(field.step, field.clock)}, and that is no whole "
        "number of them from its fitted times."
    )
    # A step that was averaged over few months drifts.
    slack = steps.slack(field.step, field.clock) * np.maximum(
        np.abs(places) / max(field.times.max(), 1), 1
    )
    off_grid = ~(np.abs(places - places.round()) <= np.minimum(slack, 0.4))
    refuse_rows(off_grid, values, repr(field.name), rule, chunk.where)
    walk = partial(
        categories.codes, remedy="use ar1(), as a random walk has no start for a new series"
    )
    series = walk(labels, known, chunk, factor.by.name if factor.by else "", field.stationary)
    keys, wanted = field.series + 1j * field.times, series + 1j * places.round()
    codes = np.minimum(np.searchsorted(keys, wanted), field.nodes - 1)
    new, which = np.unique(wanted[unseen := keys[codes] != wanted], return_inverse=True)
    codes[unseen] = field.nodes + which
    return codes, new

"""Series and maps: their nodes, learned from the table, and each row's node."""

from functools import partial
from typing import Any

import numpy as np

from credo import limits
from credo.arrays import Array, Indices
from credo.errors import CredoError, listing
from credo.families.outcomes import refuse_rows
from credo.formula import categories
from credo.formula.categories import Tally
from credo.formula.expressions import Expression, Numbers
from credo.tables.base import Selection, Wanted
from credo.tables.columns import Chunk, Labels, as_labels
from credo.tables.opening import open_table
from credo.tables.readers import Options
from credo.terms.field import Map, Series

_CALENDAR_STEPS = ((27.9, 31.1), (88.9, 92.1), (364.9, 366.1))  # in days
_LONGEST = 1e12  # steps


def _slack(step: float) -> float:
    """How far from the grid a time may lie, in steps. Months and years differ in length."""
    return 0.15 if any(low < step < high for low, high in _CALENDAR_STEPS) else 0.02


def _step(times: Array, name: str) -> float:
    gaps = np.diff(times)
    usual = gaps[gaps < 1.2 * gaps.min()].mean()
    step = float(np.ptp(times) / np.round(gaps / usual).sum())
    places = (times - times[0]) / step
    whole = (times == times.round()).all()
    if (
        np.abs(places - places.round()).max()
        <= (_slack(step) if not whole or _slack(step) > 0.1 else 0)
        and places[-1] < _LONGEST
    ):
        return step
    if whole and np.ptp(times) < _LONGEST:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    at = int(np.abs(places - places.round()).argmax())
    raise CredoError(
        f"{name!r} needs equally spaced times, with any gaps. The closest two are {gaps.min():.6g} "
        f"apart, and {times[at]:.10g} is no whole number of such steps after {times[0]:.10g}. "
        "Round the times to a unit, as in ar1(round(24 * day)), or use a smooth, s(time)."
    )


def is_evenly_spaced(times: Array) -> bool:
    """Whether a series could have these times."""
    try:
        return bool(np.median(np.diff(times)) < 3 * _step(times, ""))
    except CredoError:
        return False


def _series(
    name: str, factor: Expression, rows: Selection, numbers: Numbers, scalings: Any, copies: int
) -> Series:
    labels = rows.reduce(lambda chunk: Tally.of(factor.by_labels(chunk, scalings))).levels
    known = {label: at for at, label in enumerate(labels)}

    def seen(chunk: Chunk) -> list[Any]:
        series = categories.codes(factor.by_labels(chunk, scalings), known, chunk, name, True)
        return [np.unique(series + 1j * numbers(factor, chunk))]

    pairs = np.unique(np.concatenate(rows.reduce(seen)))
    if len(pairs) > limits.LEVELS:
        raise CredoError(f"{name!r} has over {limits.LEVELS:,} times. Round them to a longer unit.")
    if len(times := np.unique(pairs.imag)) < 3 or len(pairs) == len(labels):
        raise CredoError(f"{name!r} needs at least three times, and a series with more than one.")
    step = _step(times, name)
    counted = np.round((pairs.imag - times[0]) / step).astype(np.intp)
    return Series(
        name,
        factor.expansion == "ar1",
        float(times[0]),
        step,
        tuple(labels),
        pairs.real.astype(np.intp),
        counted,
        copies,
    )


def _neighbours(given: Any) -> list[Labels]:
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
    return [as_labels(chunk.columns[name], name) for name in names]


def _map(name: str, factor: Expression, neighbours: Any, copies: int) -> Map:
    sides = _neighbours(neighbours)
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
        return _map(name, factor, neighbours, copies)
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
    values, known = numbers(factor, chunk), {label: at for at, label in enumerate(field.labels)}
    labels, places = factor.by_labels(chunk, scalings), (values - field.origin) / field.step
    rule = f"The series has steps of {field.step:.6g} from {field.origin:.10g}. Use such a time."
    # A step that was averaged over few months drifts.
    slack = _slack(field.step) * np.maximum(np.abs(places) / max(field.times.max(), 1), 1)
    refuse_rows(
        np.abs(places - places.round()) > np.minimum(slack, 0.4),
        values,
        repr(field.name),
        rule,
        chunk.where,
    )
    walk = partial(
        categories.codes, remedy="use ar1(), as a random walk has no start for a new series"
    )
    series = walk(labels, known, chunk, factor.by.name if factor.by else "", field.stationary)
    keys, wanted = field.series + 1j * field.times, series + 1j * places.round()
    codes = np.minimum(np.searchsorted(keys, wanted), field.nodes - 1)
    new, which = np.unique(wanted[unseen := keys[codes] != wanted], return_inverse=True)
    codes[unseen] = field.nodes + which
    return codes, new

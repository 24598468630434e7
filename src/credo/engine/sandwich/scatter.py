"""One pass over the rows, which gathers the sums for every kind of misfit."""

from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import permutations
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from credo.arrays import Indices
from credo.engine.sandwich import clusters, serial
from credo.engine.sandwich import rows as by_row
from credo.engine.sandwich.clusters import ClusterScatter, LevelSums, Unit
from credo.engine.sandwich.influence import Influence
from credo.engine.sandwich.rows import RowScatter
from credo.engine.sandwich.serial import SerialScatter, Times
from credo.engine.sandwich.transfer import Transfer
from credo.limits import require_memory
from credo.rows.sources import Rows, Source, add
from credo.terms.group import Effects

Part = TypeVar("Part", ClusterScatter, SerialScatter)


@dataclass(frozen=True)
class Dependence:
    """Where rows may depend on each other.

    `Rows.clusters` has a column of codes for each unit, and then one for each of the times.
    """

    units: dict[str, int] = field(default_factory=dict)  # each one's number of levels
    times: tuple[Times, ...] = ()
    # By a series term and the unit that tells its series apart: each coefficient's level.
    series: dict[tuple[str, str], Indices] = field(default_factory=dict)
    are_named: bool = False  # whether the user chose the first unit


def _joined(ours: dict[str, Part], theirs: dict[str, Part]) -> dict[str, Part]:
    return {key: add(ours.get(key), theirs.get(key)) for key in ours | theirs}


@dataclass(frozen=True, eq=False)
class Scatter:
    """How the rows' gradients vary: all that the widening needs of them. It holds no row."""

    rows: RowScatter
    clusters: dict[str, ClusterScatter] = field(default_factory=dict)  # by unit
    series: dict[str, SerialScatter] = field(default_factory=dict)  # by time and predictor
    nesting: tuple[tuple[str, str], ...] = ()  # units, and the units that they lie within

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(
            self.rows + other.rows,
            _joined(self.clusters, other.clusters),
            _joined(self.series, other.series),
            tuple(pair for pair in self.nesting if pair in other.nesting),
        )

    def followed_by(self, later: "Scatter") -> "Scatter":
        """A number may pass for a time in a few new rows, so only many can bring a new one."""
        many = later.rows.weight >= self.rows.weight
        series = {key: own for key, own in later.series.items() if many or key in self.series}
        return self + replace(later, series=series)

    def transferred(self, transfer: Transfer) -> "Scatter":
        return Scatter(
            self.rows.transferred(transfer),
            {name: own.transferred(transfer) for name, own in self.clusters.items()},
            {key: own.transferred(transfer) for key, own in self.series.items()},
            self.nesting,
        )

    def for_saving(self) -> "Scatter":
        kept = {name: own.without_small_levels() for name, own in self.clusters.items()}
        return replace(self, clusters=kept)


def _enclosing_levels(
    source: Source, units: dict[str, int], known: Scatter | None
) -> dict[tuple[str, str], Indices]:
    """For units whose levels lie within another's, return the level that holds each, or -1.

    A few new rows would seem nested by chance, so what is `known` of the earlier ones decides.
    """
    names = list(units)
    pairs = [
        (inner, outer)
        for inner, outer in permutations(names, 2)
        if units[inner] >= units[outer] and (known is None or (inner, outer) in known.nesting)
    ]

    def meetings(rows: Rows) -> tuple[Any, ...]:
        assert rows.clusters is not None
        codes = dict(zip(names, rows.clusters.T, strict=False))
        return tuple(
            sparse.csr_array((rows.repeats, (codes[a], codes[b])), (units[a], units[b]))
            for a, b in pairs
        )

    tables = zip(pairs, source.reduce(meetings) if pairs else (), strict=True)
    return {
        pair: np.where(table.sum(axis=1) > 0, table.argmax(axis=1), -1)
        for pair, table in tables
        if known or (table > 0).sum(axis=1).max() <= 1
    }


def _unit(
    influence: Influence,
    name: str,
    dependence: Dependence,
    enclosing: dict[tuple[str, str], Indices],
) -> Unit:
    levels, owners = dependence.units[name], np.full(len(influence.mean), -1)
    enclosing = enclosing | {(name, name): np.arange(levels)}
    for term in influence.prior.terms_of(Effects):
        if (term.group.name, name) in enclosing and term.block_size:
            owners[term.at] = enclosing[term.group.name, name].repeat(term.block_size)
    for series in influence.prior.fields:
        owners[series.at] = dependence.series.get((series.name, name), -1)
    return Unit.of(influence, name, levels, owners)


def measure(
    influence: Influence,
    source: Source,
    dependence: Dependence,
    is_whole: bool,
    known: Scatter | None = None,
) -> Scatter:
    """`is_whole` says that these are all the model's rows. Else `known` may describe the others."""
    enclosing, times = _enclosing_levels(source, dependence.units, known), dependence.times
    units = [_unit(influence, name, dependence, enclosing) for name in dependence.units]
    most = max([0, *dependence.units.values(), *(own.series * own.length for own in times)])
    require_memory(most * influence.count, "The clusters' scores", "Use fewer columns.")
    draws = serial.probes(influence) if times else np.zeros(0)

    def block(rows: Rows) -> tuple[Any, ...]:
        given = rows, influence.scores(rows), influence.moves(rows, influence.columns)
        codes = iter(() if rows.clusters is None else rows.clusters.T)
        return (
            by_row.of_block(influence, *given, matrices=True),
            tuple(clusters.of_block(influence, unit, next(codes), *given) for unit in units),
            tuple(serial.of_block(influence, own, next(codes), *given, draws) for own in times),
        )

    rows, by_unit, by_time = source.reduce(
        lambda rows: reduce(add, map(block, influence.blocks(rows, fewest=most)))
    )
    series = {
        f"{own.name}, {own.by}, {at}": SerialScatter.of(
            influence, own, sums, rows.expected, rows.weight
        )
        for own, by_predictor in zip(times, by_time, strict=True)
        for at, sums in enumerate(by_predictor)
    }
    return Scatter(
        rows,
        {
            unit.name: ClusterScatter.of(influence, unit, LevelSums(*sums), rows.weight, is_whole)
            for unit, sums in zip(units, by_unit, strict=True)
        },
        {key: own for key, own in series.items() if own},
        tuple(enclosing),
    )

"""A Markov chain over the empty cells of a table (Bartlett, Seaman, White and Carpenter, 2015).

Each column in turn is drawn in proportion to p(y | x) p(xⱼ | the other x). The second factor
proposes a few candidates. One of those, or the cell's present value, is then chosen by the first.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from credo.arrays import Array, Indices, Mask, floats
from credo.formula import categories
from credo.formula.encoding import Encoding
from credo.formula.expressions import STRATA
from credo.formula.roles import SUBJECT
from credo.imputation.covariates import Covariate
from credo.imputation.outcome import Likelihoods, possible
from credo.imputation.regressions import CovariateModel, Levels, among
from credo.rows.units import summing, unit_totals, whole_units
from credo.tables.columns import Chunk, Labels
from credo.terms.base import numbered

_CANDIDATES = 12  # with so many, a cell rarely stays unless the outcome all but fixes its value
_STAYING, _STEPS = 0.35, 0.25 ** np.arange(1, 8)  # above that chance to stay, smaller steps follow
_TURNS = 8  # the most in which the empty cells of one subject or set move apart from each other
_ROWS_AT_ONCE = 2**16 // _CANDIDATES


def factor_labels(encoding: Encoding, chunk: Chunk) -> dict[str, Labels]:
    """Return each row's group, subject, set and cluster, as far as the chunk has them."""
    found = {}
    for factors in (group["factors"] for group in encoding.groups):
        if {n for own in factors for n in encoding.factor(own).columns} <= chunk.columns.keys():
            found[":".join(factors)] = encoding.group_labels(factors, chunk)
    for role in (SUBJECT, STRATA, "clusters"):
        if encoding.has(role, chunk):
            found.setdefault(encoding.extras[role][0], encoding.role_labels(role, chunk))
    return found


def levels_of(labels: Labels, chunk: Chunk, known: tuple[str, ...] = ()) -> Levels:
    if known:
        return Levels(categories.codes(labels, numbered(known), chunk, "", allow_new=True), known)
    present, codes = np.unique(labels.codes, return_inverse=True)
    return Levels(codes, tuple(labels.names[at] for at in present))


class _Cells(NamedTuple):
    """A column's unknown values. Each fills one row, or all the rows of a level."""

    rows: Indices
    owners: Indices  # the cell of each of those rows
    first: Indices  # a row of each cell

    @staticmethod
    def of(is_empty: Mask, codes: Indices) -> "_Cells":
        rows = np.flatnonzero(is_empty)
        _, first, owners = np.unique(codes[rows], return_index=True, return_inverse=True)
        return _Cells(rows, owners, rows[first])


class Chain:
    """Holds the table with a value in every cell. In training, holes start at observed values."""

    def __init__(
        self,
        encoding: Encoding,
        chunk: Chunk,
        covariates: Sequence[Covariate],
        factors: Mapping[str, Levels],
        random: np.random.Generator,
        is_training: bool,
    ) -> None:
        self.encoding, self.chunk, self.factors, self.random = encoding, chunk, factors, random
        self.covariates = {own.name: own for own in covariates}
        self.values, self.holes, self.cells = (
            dict[str, Array](),
            dict[str, Indices](),
            dict[str, _Cells](),
        )
        self._features: dict[str, Array] = {}
        for name, covariate in self.covariates.items():
            values, codes = covariate.read(chunk), self._codes(name)
            self.holes[name], is_seen = np.flatnonzero(np.isnan(values)), ~np.isnan(values)
            by_level = np.full(codes.max(initial=0) + 1, np.nan)
            by_level[codes[is_seen]] = values[is_seen]
            values = np.where(is_seen, values, by_level[codes])
            if len((cells := _Cells.of(np.isnan(values), codes)).rows):
                starts = values[is_seen] if is_training else [covariate.start]
                values[cells.rows] = random.choice(starts, len(cells.first))[cells.owners]
                self.cells[name] = cells
            self.values[name] = values
            self._write(name)
        self.has_moved = {name: np.zeros(len(own.first), bool) for name, own in self.cells.items()}

    def _codes(self, name: str) -> Indices:
        """Rows with one code share one value."""
        within = self.covariates[name].constant_within
        return (
            self.factors[within].codes if within in self.factors else np.arange(self.chunk.length)
        )

    def _write(self, name: str) -> None:
        covariate, values, holes = self.covariates[name], self.values[name], self.holes[name]
        self._features[name] = covariate.features(values)
        if len(holes):
            self.chunk = covariate.written(self.chunk, holes, values[holes])

    def given(self, name: str, rows: Indices) -> tuple[Array, dict[str, Levels]]:
        """Return what predicts the column in these rows: for a level, its rows' mean columns."""
        others = [own for other, own in self._features.items() if other != name]
        if not self.covariates[name].constant_within:
            features = np.hstack([np.zeros((len(rows), 0)), *(own[rows] for own in others)])
            return features, among(self.factors, rows)
        codes, features = self._codes(name), np.hstack([np.zeros((self.chunk.length, 0)), *others])
        return floats(
            unit_totals(codes, features)[codes[rows]] / np.bincount(codes)[codes[rows], None]
        ), {}

    def distinct_rows(self, name: str) -> Indices:
        """Return one row for each of the column's separate values."""
        if not self.covariates[name].constant_within:
            return np.arange(self.chunk.length)
        return np.unique(self._codes(name), return_index=True)[1]

    def _with_values(self, name: str, rows: Indices, table: Array) -> Chunk:
        """Return the rows once for each column of the table."""
        chunk = self.chunk[np.tile(rows, table.shape[1])]
        return self.covariates[name].written(chunk, np.arange(chunk.length), table.T.ravel())

    def _set(self, name: str, values: Array) -> None:
        cells = self.cells[name]
        self.has_moved[name] |= values != self.values[name][cells.first]
        self.values[name][cells.rows] = values[cells.owners]
        self._write(name)

    def draw(self, model: CovariateModel, uniforms: Array) -> None:
        """Draw a column without regard to the outcome, at these quantiles: 2 x cells."""
        name = model.covariate.name
        first = self.cells[name].first
        values = model.quantiles(*self.given(name, first), uniforms[..., None], self.random)[:, 0]
        values = np.where(np.isnan(values), present := self.values[name][first], values)
        is_possible = possible(self.encoding, self._with_values(name, first, values[:, None]), name)
        self._set(name, np.where(is_possible, values, present))

    def _turns(
        self, name: str, units: Indices | None
    ) -> Iterator[tuple[Indices, Indices, Indices]]:
        """Yield rows that are judged together: their numbers, their cell or -1, and their block."""
        cells = self.cells[name]
        if units is None or self.covariates[name].constant_within in self.factors:
            yield cells.rows, cells.owners, cells.owners
            return
        order = np.argsort(own := units[cells.rows], kind="stable")
        ranks = np.empty(len(own), np.intp)
        ranks[order] = np.arange(len(own)) - own[order].searchsorted(own[order])
        for turn in range(min(ranks.max() + 1, _TURNS)):
            moving, owners = ranks % _TURNS == turn, np.full(len(units), -1)
            owners[cells.rows[moving]] = cells.owners[moving]
            rows = np.flatnonzero(np.isin(units, own[moving]))
            yield rows, owners[rows], units[rows]

    def _choose(self, name: str, offered: Array, likelihoods: Likelihoods) -> float:
        """Move each cell to one of its candidates. Return the mean chance of staying."""
        within, staying, count = self.covariates[name].constant_within, 0.0, 0
        for all_rows, all_owners, all_blocks in self._turns(name, likelihoods.model.units):
            values = self.values[name][self.cells[name].first]
            for part in whole_units(all_blocks, _ROWS_AT_ONCE):
                rows, owners = all_rows[part], all_owners[part]
                blocks = np.unique(all_blocks[part], return_inverse=True)[1]
                present = self.values[name][rows, None]
                table = np.hstack(
                    [present, np.where(owners[:, None] < 0, present, offered[owners])]
                )
                table = np.where(is_refused := np.isnan(table), present, table)
                chunk = self._with_values(name, rows, table)
                if not (is_possible := possible(self.encoding, chunk, name)).all():
                    is_refused |= ~is_possible.reshape(-1, len(rows)).T
                    chunk = self._with_values(name, rows, np.where(is_refused, present, table))
                logs = np.where(is_refused, -np.inf, likelihoods.of(rows, chunk, name, within))
                if blocks[-1] + 1 < len(rows):
                    logs = summing(blocks, blocks[-1] + 1) @ logs
                logs[:, 0] = np.maximum(logs[:, 0], -1e300)  # so that some candidate has a chance
                chances = softmax(logs, axis=1)
                picks = (chances.cumsum(axis=1)[:, :-1] < self.random.random((len(logs), 1))).sum(1)
                moving = np.flatnonzero(owners >= 0)
                values[owners[moving]] = table[moving, picks[blocks[moving]]]
                staying, count = staying + chances[:, 0].sum(), count + len(logs)
            self._set(name, values)
        return staying / count

    def move(self, model: CovariateModel, likelihoods: Likelihoods) -> None:
        """Draw a column given the other columns and the outcome."""
        name, random = model.covariate.name, self.random
        given = self.given(name, first := self.cells[name].first)
        uniforms = random.random((2, len(first), _CANDIDATES))
        choose = partial(self._choose, name, likelihoods=likelihoods)
        staying = choose(model.quantiles(*given, uniforms, random))
        for step in _STEPS if model.of_amount and not model.covariate.constant_within else ():
            if staying < _STAYING:
                break
            staying = choose(
                model.nearby(*given, self.values[name][first], step, _CANDIDATES, random)
            )

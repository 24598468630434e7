"""What the model expects along one column, with the rows themselves to draw under it."""

from dataclasses import replace
from typing import Any

import numpy as np

from credo.analysis.columns import (
    column_of,
    has_steps,
    is_time_of_series,
    levels_of,
    row_weights,
    with_days,
    with_values,
)
from credo.analysis.population import Population
from credo.analysis.unknown import with_forecasts
from credo.arrays import Array, Mask, dense, floats
from credo.errors import CredoError, collecting_warnings
from credo.fitted import Model
from credo.formula.categories import Tally
from credo.formula.encoding import Encoding
from credo.formula.expressions import expression
from credo.questions.predict import predictive
from credo.report.plots import COLOURS, Curve, Line, Surface
from credo.rows.sources import Rows
from credo.tables.columns import Chunk, as_labels, is_dates, label_of

# Chosen by eye: more points, levels, dots or bins than these only crowd a plot.
_CURVE_POINTS, _MOST_LEVELS_DRAWN, _MOST_DOTS, _BINS = 80, 25, 1500, 10
# About one time for each pixel of a panel's width, and the grid that looks smooth for a surface.
_MOST_TIMES, _SURFACE_POINTS = 600, 40
_MOST_LINES = 2 * len(COLOURS)


def outcome_name(encoding: Encoding) -> str:
    name, end = expression(*encoding.outcome).name, encoding.options.stops_at
    return f"{name} up to {end:.6g}" if end else name


def outcome_label(encoding: Encoding) -> str:
    name = outcome_name(encoding)
    if encoding.likelihood.why_no_outcomes:
        return f"log ratio of {encoding.likelihood.ratio_words} to the typical row's"
    if len(encoding.classes) > 2 or "trials" in encoding.extras:
        return "probability"
    return f"P({name} = {encoding.classes[1]})" if encoding.classes else name


class Curves:
    """Curves for a row in a typical group, with each other column at its median or mode."""

    def __init__(self, model: Model, encoding: Encoding, chunk: Chunk, level: float) -> None:
        self.model, self.encoding, self.level = model, encoding, level
        self.dated = {name for name, column in chunk.columns.items() if is_dates(column)}
        chunk = with_days(encoding, chunk)
        weights = row_weights(encoding, chunk)[0]
        self.chunk, self.weights = chunk[np.flatnonzero(weights)], weights[weights > 0]
        self.rows, values = Population(self.chunk, self.weights), {}
        for name in encoding.wanted(training=False, noise=False).names:
            values[name] = self._typical(name)
        self.typical = with_values(
            Chunk({n: chunk.columns[n][:1] for n in values}, 1, chunk.where), values
        )
        self.outcomes = self._outcomes()

    def _typical(self, name: str) -> Any:
        if levels_of(self.encoding, self.chunk, name):
            labels = as_labels(self.chunk.columns[name])
            return labels.names[np.bincount(labels.codes, self.weights).argmax()]
        values, middle = (
            floats(self.chunk.columns[name]),
            self.rows.variable(name).quantiles(np.array([0.5])),
        )
        return values[np.abs(values - middle).argmin()]

    def _outcomes(self) -> Array | None:
        """A column for each line, on the curve's scale: of one trial, and at the typical offset."""
        encoding, family = self.encoding, self.model.spec.family
        has_outcomes = set(expression(*encoding.outcome).columns) <= self.chunk.columns.keys()
        if family.why_no_outcomes or not has_outcomes:
            return None
        ways = ["typical"] * len(encoding.groups)
        rows, usual = (
            encoding.rows(self.chunk, True, ways),
            encoding.rows(self.typical, False, ways, forecasting=True),
        )
        y = rows.outcome / (1.0 if rows.trials is None else rows.trials)
        if rows.offset is not None and usual.offset is not None and not family.support.most_classes:
            move = usual.offset - rows.offset
            y = y + move if family.is_additive else y * np.exp(family.offset_effect * move)
        return (
            floats(y[:, None] == np.arange(len(encoding.classes)))
            if self.model.spec.classes
            else y[:, None]
        )

    def _positions(self, name: str) -> tuple[Any, list[Any], Array]:
        """The axis, the values to set, and each row's place on the axis; NaN if it has none."""
        column, levels = self.chunk.columns[name], levels_of(self.encoding, self.chunk, name)
        if not levels and len(distinct := np.unique(floats(column))) > 2:
            grid = np.linspace(distinct[0], distinct[-1], _CURVE_POINTS)
            if is_time_of_series(self.encoding, name):
                grid = distinct[:: len(distinct) // _MOST_TIMES + 1]
            elif has_steps(self.encoding, name) and name in self.dated:
                grid = distinct[:_MOST_TIMES]
            return grid, grid.tolist(), floats(column)
        shown, labels = (
            (levels or list(map(label_of, distinct)))[:_MOST_LEVELS_DRAWN],
            as_labels(column),
        )
        places = floats([shown.index(n) if n in shown else np.nan for n in labels.names])
        return shown, shown if levels else distinct.tolist(), places[labels.codes]

    def _dots(
        self, x: Array, chosen: Mask, line: int, discrete: bool
    ) -> tuple[Array, Array] | None:
        """The rows themselves, or for a probability the shares in bins of them."""
        at = np.flatnonzero(chosen & ~np.isnan(x))
        if self.outcomes is None or not len(at):
            return None
        if not self.model.spec.family.support.most_classes:
            at = np.random.default_rng(0).permutation(at)[:_MOST_DOTS]
            return x[at], self.outcomes[at, line]
        x, y, weights = x[at], self.outcomes[at, line], self.weights[at]
        edges = np.quantile(
            x, np.linspace(0, 1, int(np.clip(weights.sum() // 10, 2, _BINS)) + 1)[1:-1]
        )
        bins = np.unique(x if discrete else np.searchsorted(edges, x), return_inverse=True)[1]
        totals = np.bincount(bins, weights)
        return np.bincount(bins, weights * x) / totals, np.bincount(bins, weights * y) / totals

    def _splits(self, by: str | None) -> list[tuple[str, dict[str, Any], Mask]]:
        """Return each line's label, the values that it sets, and its rows."""
        if by is None:
            return [("", {}, np.ones(self.chunk.length, bool))]
        column, levels = self.chunk.columns[by], levels_of(self.encoding, self.chunk, by)
        if not levels:
            x = floats(column)
            values = np.unique(x)
            if len(values) > len(COLOURS):
                values = np.unique(self.rows.variable(by).quantiles(np.array([0.1, 0.5, 0.9])))
            nearest = np.abs(x[:, None] - values).argmin(axis=1)
            return [(f"{by}={v:.3g}", {by: v}, nearest == at) for at, v in enumerate(values)]
        labels = as_labels(column)
        if len(levels := Tally.of(labels).levels) > _MOST_LINES:
            raise CredoError(
                f"{by!r} has {len(levels):,} levels, and a plot has room for {_MOST_LINES}. Give "
                "the rows of fewer."
            )
        return [(v, {by: v}, labels.codes == labels.names.index(v)) for v in levels]

    def _bands(self, grid: Chunk, ways: list[str]) -> Array:
        """Return the mean and the interval's limits, as 3 x rows x classes.

        The median stands in for a mean that is infinite, as it can be with few groups.
        """
        encoding, is_relative = self.encoding, bool(self.model.spec.family.why_no_outcomes)
        if is_relative:
            encoding = replace(encoding, options=replace(encoding.options, conditional=False))
        rows = replace(encoding.rows(grid, False, ways, forecasting=True), trials=None)
        if is_relative:
            rows = Rows(dense(rows.X) - dense(encoding.rows(self.typical, False, ways).X))
        posterior = with_forecasts(self.model.posteriors[0], self.encoding, grid)
        expected = predictive(self.model.spec, [posterior], rows, "link" if is_relative else "mean")
        with collecting_warnings():
            centre = expected.mean()
        centre = centre if np.isfinite(centre).all() else expected.ppf(0.5)
        return np.reshape([centre, *expected.interval(self.level)], (3, grid.length, -1))

    def surface(self, names: list[str], ways: list[str]) -> Surface:
        """Return the surface over two columns, for the first class.

        It is blank far from any row.
        """
        from scipy.spatial import KDTree

        seen = np.column_stack([floats(self.chunk.columns[name]) for name in names])
        axes = np.linspace(seen.min(axis=0), seen.max(axis=0), _SURFACE_POINTS).T
        points, spans = np.reshape(np.meshgrid(*axes), (2, -1)), np.ptp(seen, axis=0)
        grid = self.typical[np.zeros(points.shape[1], np.intp)]
        mean, lower, upper = self._bands(
            replace(grid, columns=grid.columns | dict(zip(names, points, strict=True))), ways
        )[..., 0]
        near = KDTree(seen / spans).query(points.T / spans)[0] < 0.1
        centre, doubt = (
            np.where(near, v, np.nan).reshape(_SURFACE_POINTS, -1)
            for v in (mean, (upper - lower) / 2)
        )
        return Surface(names, axes, centre, doubt, seen[:: len(seen) // _MOST_DOTS + 1])

    def along(self, name: str, by: str | None, ways: list[str]) -> Curve:
        spec, lines = self.model.spec, []
        positions, values, x = self._positions(name)
        grid = self.typical[np.zeros(len(values), np.intp)]
        grid = replace(
            grid, columns=grid.columns | {name: column_of(values, self.chunk.columns[name])}
        )
        for label, setting, chosen in self._splits(by):
            bands = self._bands(with_values(grid, setting), ways)
            for at, outcome in enumerate(spec.classes or [""]):
                dots = self._dots(x, chosen, at, isinstance(positions, list))
                mean, lower, upper = bands[:, :, at]
                title = ", ".join(filter(None, [outcome, label]))
                lines.append(Line(title, mean, lower, upper, dots))
        return Curve(name, positions, lines, name in self.dated and not isinstance(positions, list))

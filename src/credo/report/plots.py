"""Figures, drawn from numbers that are worked out elsewhere."""

import textwrap
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr

from credo.arrays import Array, floats
from credo.errors import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

COLOURS = ("#1f62a8", "#d9730d", "#23794b", "#b0356b", "#6b4fa3", "#7a6a53")
GREY = "#8793a0"
_MOST_COEFFICIENTS, _MOST_LEVELS = 60, 40  # the rows of a forest plot that stay legible on a page


class Line(NamedTuple):
    label: str
    mean: Array
    lower: Array
    upper: Array
    dots: tuple[Array, Array] | None  # the data; on an axis of levels, at their places


class Curve(NamedTuple):
    """The expected outcome along one column, with a line for each class or subgroup."""

    column: str
    positions: Array | list[str]
    lines: list[Line]
    dated: bool = False  # whether the positions are days since 1970


class Surface(NamedTuple):
    """The expected outcome over two columns, and half the width of its interval."""

    columns: list[str]
    axes: Array
    mean: Array
    doubt: Array
    dots: Array


def plain(text: object, width: int = 36) -> str:
    """Users' text as a label: short, and with no dollar sign to start Matplotlib's maths."""
    lines = textwrap.wrap(printable(str(text)), width, max_lines=2, placeholder="…")
    return "\n".join(lines).replace("$", r"\$")


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple["Figure", Any]:
    """A figure that pyplot does not hold on to, and its axes as a flat array."""
    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            """Lets a notebook show the figure before pyplot has been imported."""
            import io

            self.savefig(buffer := io.BytesIO(), format="png")
            return buffer.getvalue()

    figure = Shown(figsize=(width, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def coefficients(wide: "pd.DataFrame", narrow: "pd.DataFrame", level: float) -> "Figure":
    clearest = np.sort(
        np.argsort(-(wide["mean"] / wide["sd"]).abs().to_numpy())[:_MOST_COEFFICIENTS]
    )
    figure, (axes,) = new_figure(5.6, 1.0 + 0.27 * len(clearest))
    if len(clearest) < len(wide):
        axes.set_title(f"The {len(clearest)} clearest of {len(wide):,}", fontsize=10)
    places = -np.arange(len(clearest))
    for table, thickness in ((wide.iloc[clearest], 1.2), (narrow.iloc[clearest], 3.5)):
        axes.hlines(places, table["lower"], table["upper"], color=COLOURS[0], linewidth=thickness)
    axes.plot(table["mean"], places, "o", color=COLOURS[0], markerfacecolor="white", markersize=4.5)
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(places, [plain(name, 30) for name in table.index], fontsize=9)
    axes.set(xlabel=f"mean, 50% and {100 * level:g}% intervals", ylim=(places[-1] - 0.6, 0.6))
    return figure


def forest(tables: dict[str, "pd.DataFrame"], level: float) -> "Figure":
    """A panel for each group effect, with its levels in the order of their means."""
    columns = min(len(tables), 3)
    rows, tallest = -(-len(tables) // columns), min(max(map(len, tables.values())), _MOST_LEVELS)
    figure, panels = new_figure(3.6 * columns, (1.2 + 0.16 * tallest) * rows, rows, columns)
    for axes in panels[len(tables) :]:
        axes.remove()
    for axes, (name, table) in zip(panels, tables.items(), strict=False):
        places = np.arange(min(len(table), _MOST_LEVELS))
        shown = table.sort_values("mean").iloc[np.linspace(0, len(table) - 1, len(places)).round()]
        axes.hlines(places, shown["lower"], shown["upper"], color=COLOURS[0], linewidth=1.2)
        axes.plot(shown["mean"], places, "o", color=COLOURS[0], markersize=3.5)
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
        axes.set_yticks(
            places, [plain(label, 40)[:20].rstrip("\\") for label in shown.index], fontsize=8
        )
        some = f"\n{len(shown)} of {len(table):,}, evenly by rank" * (len(shown) < len(table))
        axes.set_title(plain(name, 30) + some, fontsize=10)
        axes.set(xlabel=f"mean and {100 * level:g}% interval", ylim=(-0.7, len(places) - 0.3))
    return figure


def _draw_line(axes: Any, curve: Curve, at: int) -> Any:
    line, colour = curve.lines[at], COLOURS[at % len(COLOURS)]
    first_round, of_levels = at < len(COLOURS), isinstance(curve.positions, list)
    gap = min(0.2, 0.7 / len(curve.lines))
    aside = gap * (at - (len(curve.lines) - 1) / 2) * of_levels
    if line.dots:
        x, y = line.dots
        scatter = np.random.default_rng(0).uniform(-0.5, 0.5, len(x)) * gap * of_levels
        opacity = float(np.clip(4 / np.sqrt(len(x)), 0.12, 0.6))
        shade = colour if len(curve.lines) > 1 else GREY
        axes.scatter(
            x + aside + scatter, y, s=11, color=shade, alpha=opacity, linewidths=0, rasterized=True
        )
    if of_levels:
        places = np.arange(len(line.mean)) + aside
        axes.vlines(places, line.lower, line.upper, color=colour)
        return axes.plot(
            places, line.mean, "o" if first_round else "s", color=colour, markersize=4
        )[0]
    axes.fill_between(curve.positions, line.lower, line.upper, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(curve.positions, line.mean, "-" if first_round else "--", color=colour)[0]


def survival(times: Array, lines: Sequence[Line], outcome: str) -> "Figure":
    """Each line's dots are the corners of the data's own steps."""
    figure, (axes,) = new_figure(5.2, 3.4)
    for line, colour in zip(lines, COLOURS, strict=False):
        axes.fill_between(times, line.lower, line.upper, color=colour, alpha=0.2, linewidth=0)
        axes.plot(times, line.mean, color=colour, label=plain(line.label))
        if line.dots:
            axes.step(*line.dots, where="post", color=colour if line.label else GREY, linewidth=0.8)
    if len(lines) > 1:
        axes.legend(
            axes.lines[:: 1 + bool(lines[0].dots)],
            [plain(line.label) for line in lines],
            frameon=False,
        )
    axes.set(
        xlabel=plain(outcome), ylabel="chance of lasting longer", ylim=(0, 1.02), xlim=(0, None)
    )
    return figure


def departures(times: Array, panels: dict[str, tuple[Array, Array]], outcome: str) -> "Figure":
    """Each panel has a coefficient's departures by period, and their intervals' half widths."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure, every = new_figure(3.6 * columns, 2.7 * rows, rows, columns)
    for axes in every[len(panels) :]:
        axes.remove()
    for axes, (name, (means, halves)) in zip(every, panels.items(), strict=False):
        at = np.isfinite(halves)
        axes.errorbar(times[at], means[at], halves[at], fmt="o-", color=COLOURS[0], markersize=4)
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        axes.set(xlabel=plain(outcome), ylabel="log hazard ratio, less the fit's")
        axes.set_title(plain(name, 30), fontsize=10)
    return figure


def _draw_surface(figure: "Figure", pair: Any, surface: Surface, outcome: str) -> None:
    maps = ((surface.mean, "viridis", plain(outcome)), (surface.doubt, "Oranges", "± its interval"))
    for axes, (values, colours, title) in zip(pair, maps, strict=True):
        figure.colorbar(
            axes.pcolormesh(*surface.axes, values, cmap=colours, rasterized=True), ax=axes
        )
        axes.scatter(
            *surface.dots.T, s=1.5, color="black", alpha=0.4, linewidths=0, rasterized=True
        )
        axes.set(xlabel=plain(surface.columns[0]), ylabel=plain(surface.columns[1]))
        axes.set_title(title, fontsize=10)


def effects(curves: Sequence[Curve], outcome: str, surfaces: Sequence[Surface] = ()) -> "Figure":
    count = len(curves) + 2 * len(surfaces)
    columns = 2 if surfaces else min(count, 3)
    rows = -(-count // columns)
    figure, panels = new_figure((4.0 if surfaces else 3.6) * columns, 2.9 * rows, rows, columns)
    for axes in panels[count:]:
        axes.remove()
    for at, surface in enumerate(surfaces):
        _draw_surface(figure, panels[2 * at : 2 * at + 2], surface, outcome)
    for axes, curve in zip(panels[2 * len(surfaces) :], curves, strict=False):
        if curve.dated:
            dates: Any = import_module("matplotlib.dates")
            axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=7))
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        handles = [_draw_line(axes, curve, at) for at in range(len(curve.lines))]
        if isinstance(curve.positions, list):
            labels = [plain(position, 14) for position in curve.positions]
            crowded = sum(map(len, labels)) + 2 * len(labels) > 36
            axes.set_xticks(
                range(len(labels)), labels, rotation=90 * crowded, fontsize=8 if crowded else 9
            )
            axes.set_xlim(-0.6, len(labels) - 0.4)
        if len(handles) > 1:
            labels = [plain(line.label, 20) for line in curve.lines[:12]]
            axes.legend(handles[:12], labels, fontsize=8, ncols=1 + (len(labels) > 6))
        axes.set(xlabel=plain(curve.column), ylabel=plain(outcome, 30))
    return figure


def _against_the_diagonal(xlabel: str, ylabel: str) -> tuple["Figure", Any]:
    figure, (axes,) = new_figure(3.6, 3.3)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _share_interval(hits: Array, totals: Array | float) -> list[Array]:
    return [betaincinv(hits + 0.5, totals - hits + 0.5, tail) for tail in (0.025, 0.975)]


def class_calibration(chances: Array, events: Array, weights: Array) -> "Figure":
    figure, axes = _against_the_diagonal("left-out probability", "share that happened")
    bins = np.array_split(np.argsort(chances), int(np.clip(len(chances) // 25, 2, 10)))
    totals, hits, expected = np.array(
        [
            [w.sum() for w in (weights[b], (weights * events)[b], (weights * chances)[b])]
            for b in bins
        ]
    ).T
    axes.vlines(expected / totals, *_share_interval(hits, totals), color=COLOURS[0], linewidth=1)
    axes.plot(expected / totals, hits / totals, "o", color=COLOURS[0], markersize=4)
    return figure


def interval_calibration(scores: Array) -> "Figure":
    figure, axes = _against_the_diagonal(
        "level of the left-out interval", "share of outcomes inside"
    )
    levels = np.linspace(0, 1, 101)
    hits = floats(np.searchsorted(np.sort(2 * ndtr(np.abs(scores)) - 1), levels, "right"))
    axes.fill_between(
        levels, *_share_interval(hits, len(scores)), color=COLOURS[0], alpha=0.2, linewidth=0
    )
    axes.plot(levels, hits / len(scores), color=COLOURS[0])
    return figure


def residuals(means: Array, scores: Array, outcome: str) -> "Figure":
    figure, (axes,) = new_figure(3.6, 3.3)
    opacity = float(np.clip(15 / np.sqrt(len(means)), 0.2, 0.8))
    axes.scatter(means, scores, s=9, color=COLOURS[0], alpha=opacity, linewidths=0, rasterized=True)
    for height, style in ((-1.96, ":"), (0, "-"), (1.96, ":")):
        axes.axhline(height, color=GREY, linewidth=0.8, linestyle=style)
    axes.set(xlabel=plain(f"left-out mean of {outcome}"), ylabel="residual, as a normal score")
    return figure


def replicated_outcomes(outcomes: Array, outcome: str) -> "Figure":
    """The histogram of the first row, the observed one, over those of the others."""
    figure, (axes,) = new_figure(4.6, 3.3)
    ends = np.quantile(outcomes, [0.002, 0.99], axis=1)
    low, high = min(np.median(ends[0]), ends[0, 0]), max(np.median(ends[1]), ends[1, 0])
    count = int(np.clip(np.sqrt(outcomes.shape[1]), 6, 30))
    edges = np.linspace(low, high + (high == low), count + 1)
    if (outcomes == outcomes.round()).all():
        step = np.ceil((high - low + 1) / 30)
        edges = np.arange(np.floor(low) - 0.5, high + step + 0.5, step)
    observed, *drawn = (np.histogram(each, edges)[0] / len(each) for each in outcomes)
    for shares in drawn:
        model = axes.stairs(shares, edges, color=COLOURS[0], alpha=0.2, linewidth=0.8)
    own = axes.stairs(observed, edges, color="black", linewidth=1.6)
    axes.legend([own, model], ["observed", "drawn from the model"], fontsize=8)
    axes.set(xlabel=plain(outcome), ylabel="share of rows")
    return figure


def replicated_shares(table: "pd.DataFrame", level: float) -> "Figure":
    figure, (axes,) = new_figure(4.6, 1.4 + 0.3 * len(table))
    places = -np.arange(len(table))
    axes.hlines(places, table["lower"], table["upper"], color=COLOURS[0], linewidth=5, alpha=0.4)
    axes.plot(table["observed"], places, "o", color="black", markersize=4)
    axes.set_yticks(places, [plain(name, 24) for name in table.index], fontsize=9)
    axes.set(
        xlabel=f"observed, in the model's {100 * level:g}% interval", ylim=(places[-1] - 0.6, 0.6)
    )
    return figure


def by_size(table: "pd.DataFrame", panels: Sequence[tuple[list[str], str]]) -> "Figure":
    """Each panel has its columns of a study's summary, and the label of its axis."""
    figure, each = new_figure(3.8 * len(panels), 3.0, 1, len(panels))
    for axes, (names, label) in zip(each, panels, strict=True):
        for name, colour in zip(names, COLOURS, strict=False):
            bars = 2 * table[f"{name}_se"]
            axes.errorbar(table.index, table[name], bars, fmt="o-", color=colour, ms=4, label=name)
        axes.set(xlabel="size, in rows", ylabel=label, ylim=(0, None))
    each[0].legend(frameon=False)
    each[0].set_ylim(0, min(each[0].get_ylim()[1] * 1.15, 1.02))
    each[0].grid(axis="y", color=GREY, alpha=0.25)
    return figure

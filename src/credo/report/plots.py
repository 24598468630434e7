"""Figures, drawn from numbers that are worked out elsewhere."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv, ndtr

from credo.arrays import Array, floats
from credo.errors import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

COLOURS = ("#1f62a8", "#d9730d", "#23794b", "#b0356b", "#6b4fa3", "#7a6a53")
GREY = "#8793a0"
_MOST_COEFFICIENTS = 60


@dataclass(frozen=True, eq=False)
class Curve:
    """The expected outcome along one column, with a column of values for each class if any."""

    column: str
    positions: Array | list[str]
    mean: Array
    lower: Array
    upper: Array
    classes: tuple[str, ...]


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


def effects(curves: Sequence[Curve], outcome: str) -> "Figure":
    columns = min(len(curves), 3)
    rows = -(-len(curves) // columns)
    figure, panels = new_figure(3.6 * columns, 2.9 * rows, rows, columns)
    for axes in panels[len(curves) :]:
        axes.remove()
    for axes, curve in zip(panels, curves, strict=False):
        lines = [np.atleast_2d(values.T) for values in (curve.mean, curve.lower, curve.upper)]
        handles = []
        for at, (mean, lower, upper) in enumerate(zip(*lines, strict=True)):
            colour = COLOURS[at % len(COLOURS)]
            if isinstance(curve.positions, list):
                places = np.arange(len(mean)) + 0.15 * (at - (len(lines[0]) - 1) / 2)
                axes.vlines(places, lower, upper, color=colour)
                handles += axes.plot(places, mean, "o", color=colour, markersize=4)
            else:
                axes.fill_between(
                    curve.positions, lower, upper, color=colour, alpha=0.2, linewidth=0
                )
                handles += axes.plot(curve.positions, mean, color=colour)
        if isinstance(curve.positions, list):
            labels = [plain(position, 14) for position in curve.positions]
            crowded = sum(map(len, labels)) + 2 * len(labels) > 36
            axes.set_xticks(
                range(len(labels)), labels, rotation=90 * crowded, fontsize=8 if crowded else 9
            )
            axes.set_xlim(-0.6, len(labels) - 0.4)
        if curve.classes:
            axes.legend(handles[:8], [plain(label, 16) for label in curve.classes[:8]], fontsize=8)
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

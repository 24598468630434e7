"""The figure of a table's missing values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from credo.arrays import Array
from credo.report.plots import COLOURS, new_figure, plain

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_PATTERNS, _MOST_COLUMNS = 10, 11  # that stay legible


class Column(NamedTuple):
    name: str
    observed: Array
    imputed: Array
    classes: list[str]  # if the values are places among these


def _patterns(axes: Any, counts: "pd.Series[int]", names: list[str]) -> None:
    from matplotlib.colors import ListedColormap

    shown = counts.iloc[:_MOST_PATTERNS]
    is_empty = shown.index.to_frame().to_numpy(float)[:, : len(names)]
    colours = ListedColormap(COLOURS[:2])
    axes.pcolormesh(is_empty, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=1.5)
    axes.set_yticks(np.arange(len(shown)) + 0.5, [f"{count:,}" for count in shown], fontsize=9)
    slant = {"rotation": 40, "ha": "right"} if len(names) > 3 else {}
    axes.set_xticks(np.arange(len(names)) + 0.5, [plain(n, 14) for n in names], fontsize=9, **slant)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.set_ylabel("rows with this pattern")
    axes.set_title("Patterns" if len(shown) == len(counts) else "The commonest patterns", size=10)


def _values(axes: Any, column: Column) -> None:
    both = column.observed, column.imputed
    if count := len(column.classes):
        edges = np.arange(count + 1) - 0.5
        slant = {"rotation": 40, "ha": "right"} if count > 4 else {}
        axes.set_xticks(range(count), [plain(own, 12) for own in column.classes], size=9, **slant)
    else:
        ends = np.quantile(np.concatenate(both), [0.001, 0.999])
        is_whole = (column.observed % 1 == 0).all()
        step = np.ceil(np.ptp(ends) / 16 + 1e-9) if is_whole else np.ptp(ends) / 16
        edges = (np.floor(ends[0]) - 0.5 if is_whole else ends[0]) + step * np.arange(18)
    weights = [np.full(len(own), 1 / max(len(own), 1)) for own in both]
    axes.hist(both, edges, weights=weights, color=COLOURS[:2], label=["observed", "imputed"])
    axes.set_ylabel("share")
    axes.set_title(plain(column.name), size=10)


def figure(counts: "pd.Series[int]", columns: Sequence[Column]) -> "Figure":
    """`counts` has the rows of each pattern, and an index level for each column."""
    columns = columns[:_MOST_COLUMNS]
    across = min(len(columns) + 1, 3)
    rows = -(-(len(columns) + 1) // across)
    found, panels = new_figure(3.3 * across, 2.7 * rows, rows, across)
    _patterns(panels[0], counts, [own.name for own in columns])
    for axes, column in zip(panels[1:], columns, strict=False):
        _values(axes, column)
    panels[1].legend(frameon=False, fontsize=9)
    for axes in panels[len(columns) + 1 :]:
        axes.remove()
    return found

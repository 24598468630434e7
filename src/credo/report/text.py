"""A fit in print: 80 columns for a terminal, or HTML for a notebook."""

import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from math import floor, isfinite, isnan, log10
from typing import TYPE_CHECKING, Any

from credo.errors import printable

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 80
_HEADS = {"p_positive": "P(>0)", "p_above": "P(above)", "missing_information": "missing"}


@dataclass(frozen=True, eq=False)
class Description:
    formula: str
    in_words: str
    facts: dict[str, str]
    levels: dict[str, str]
    priors: dict[str, str]
    table: "pd.DataFrame"
    level: float
    warnings: tuple[str, ...]
    intervals: str  # how they differ from the model's own, if they do


def _heads(table: "pd.DataFrame", is_ratio: bool = False) -> list[str]:
    heads = _HEADS | ({"p_positive": "P(>1)"} if is_ratio else {})
    return [heads.get(name, name) for name in table.columns]


def _number_rows(table: "pd.DataFrame") -> list[list[str]]:
    """Each row with as many digits as its sd supports."""
    chances, rows = [name in (*_HEADS, "p_value") for name in table.columns], []
    spreads = table["sd"] if "sd" in table else (table["upper"] - table["lower"]) / 4
    for row, spread in zip(table.to_numpy().tolist(), spreads, strict=True):
        size = max((abs(value) for value in row if isfinite(value)), default=0)
        places = 2 - floor(log10(spread)) if spread > 0 and isfinite(spread) else 3
        plain = places <= 7 and size < 10.0 ** (9 - max(places, 0))
        form = f".{max(places, 0)}f" if plain else ".4g"
        rows.append(
            [
                format(value, form) if not chance else "" if isnan(value) else f"{value:.3f}"
                for value, chance in zip(row, chances, strict=True)
            ]
        )
    return rows


def aligned(row_names: Any, rows: list[list[str]]) -> list[str]:
    """The first of `rows` is the heads."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    numbers = [
        "".join(cell.rjust(width + 2) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]
    names = ["", *(printable(str(name)) for name in row_names)]
    room, lines = min(max(map(len, names)), _WIDTH - len(numbers[0])), []
    for name, cells in zip(names, numbers, strict=True):
        if len(name) > room:  # a long name gets lines of its own, and is never cut
            lines += textwrap.wrap(name, _WIDTH)
        lines.append(("" if len(name) > room else name).ljust(room) + cells.rstrip())
    return lines


def with_error(value: float, error: float) -> tuple[str, str]:
    """Return the number and its error, to the same decimal place, as in 0.802 and ±0.013."""
    if not (isfinite(value) and error > 0 and isfinite(error)):
        return f"{value:.6g}" if isfinite(value) else "-", ""
    places = max(floor(1.3 - log10(error)), 0)  # so that the error's digits read 2 to 20
    return f"{value:.{places}f}", f"±{error:.{places}f}"


def for_print(table: "pd.DataFrame", positive: Collection[str]) -> "pd.DataFrame":
    """An sd is positive by definition, and a chance of 1.000 beside it would read as a finding."""
    return table.assign(p_positive=table["p_positive"].mask(table.index.isin(list(positive))))


def table_lines(table: "pd.DataFrame", is_ratio: bool = False) -> list[str]:
    return aligned(table.index, [_heads(table, is_ratio), *_number_rows(table)])


def paragraph(words: str) -> str:
    """What stands in double quotes is to be typed as it is, so it stays on one line."""
    joined = re.sub(r'"[^"]*"', lambda found: found[0].replace(" ", "\0"), printable(words))
    lines = textwrap.fill(joined, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\0", " ")


def comparison_text(table: "pd.DataFrame") -> str:
    places = (1, 1, 1, 3, 1, 3)
    rows = [
        [f"{v:.{p}f}".replace("nan", "-") for v, p in zip(row, places, strict=True)]
        for row in table.to_numpy()
    ]
    return "\n".join(aligned(table.index, [list(table.columns), *rows]))


def labelled(label: str, value: str) -> str:
    head = f"{label}: ".ljust(14) if label else " " * 14
    return textwrap.fill(printable(value), _WIDTH, initial_indent=head, subsequent_indent=" " * 14)


def as_text(fit: Description) -> str:
    lines = [
        labelled(label, value) for label, value in ({"Formula": fit.formula} | fit.facts).items()
    ]
    lines += [
        labelled("" if at else "Levels", f"{name}: {levels}")
        for at, (name, levels) in enumerate(fit.levels.items())
    ]
    lines += [
        labelled("" if at else "Priors", f"{name} ~ {prior}")
        for at, (name, prior) in enumerate(fit.priors.items())
    ]
    lines += [
        "",
        *table_lines(fit.table),
        f"lower and upper bound the {100 * fit.level:g}% interval.",
    ]
    if "missing_information" in fit.table:
        lines.append("missing is the share of the variance that is due to the missing values.")
    if fit.intervals:
        lines += ["", paragraph(fit.intervals)]
    for warning in fit.warnings:
        lines += ["", paragraph(f"Warning: {warning}")]
    return "\n".join(lines)


@cache
def template(name: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("credo.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cells": _number_rows, "heads": _heads}
    return environment.get_template(name)


def as_html(fit: Description) -> str:
    return str(template("notebook.html").render(fit=fit))

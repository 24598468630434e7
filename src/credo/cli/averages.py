"""`credo means` and `credo effect`, which share most of their options."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from credo.cli import options as o
from credo.cli.results import print_answer
from credo.cli.terminal import tell
from credo.errors import CredoError

By = Annotated[list[str] | None, Option(help="Split the rows by this column. May be repeated.")]
At = Annotated[list[str] | None, Option(help="Set a column, as in 'dose=1,2'. May be repeated.")]
Weights = Annotated[
    str | None, Option(help="A column of weights for the rows. The default is the model's own.")
]
Balanced = Annotated[
    bool,
    Option(
        "--balanced",
        help="Weight every level equally and hold numbers at their means, in place of averaging "
        "over the rows.",
    ),
]
Draws = Annotated[
    int | None, Option(help="Write so many joint draws as CSV, in place of the summary.")
]


def _settings(texts: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts or ():
        name, _, values = text.partition("=")
        if not (name and values) or "\n" in values:
            raise CredoError(
                f"Cannot read --at {text!r}. Write COLUMN=VALUE, or COLUMN=VALUE,VALUE."
            )
        found.setdefault(name.strip(), []).extend(next(csv.reader([values], skipinitialspace=True)))
    return found


@contextmanager
def _fit_and_table(model: Path, data: str, *reading: Any) -> Iterator[tuple[Any, Any]]:
    from credo.cli.inputs import load_fit, opened
    from credo.tables.readers import Options

    fit = load_fit(model)
    for warning in fit.warnings:
        tell("warning", warning)
    with opened(data, Options(*reading), fit._fitted.options) as table:
        yield fit, table


def means(
    model: o.Model,
    data: o.Data,
    column: Annotated[
        str | None, Argument(metavar="[COLUMN]", help="Set this to each of its values.")
    ] = None,
    by: By = None,
    at: At = None,
    weights: Weights = None,
    balanced: Balanced = False,
    groups: o.Groups = "population",
    above: o.Above = None,
    median: o.Median = False,
    draws: Draws = None,
    horizon: o.Horizon = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Print the expected outcome, averaged over DATA's rows."""
    with _fit_and_table(model, data, encoding, sheet, decimal) as (fit, table):
        found = fit.means(
            table,
            column,
            by=by,
            at=_settings(at),
            weights=weights,
            balanced=balanced,
            groups=groups,
            level=level,
            above=above,
            median=median,
            draws=draws,
            horizon=horizon,
        )
    print_answer(found, as_json, draws is not None)


def effect(
    model: o.Model,
    data: o.Data,
    column: Annotated[str, Argument(metavar="COLUMN", help="The column to change.")],
    low: Annotated[
        str | None,
        Option(
            help="The value to start from. The default is the reference level, or the lower "
            "quartile."
        ),
    ] = None,
    high: Annotated[
        str | None,
        Option(
            help="The value to change to. The default is each other level, or the upper quartile."
        ),
    ] = None,
    scale: Annotated[
        str, Option(help="How to express the change: difference, ratio, odds_ratio or slope.")
    ] = "difference",
    pairs: Annotated[bool, Option("--pairs", help="Compare every pair of levels.")] = False,
    by: By = None,
    at: At = None,
    weights: Weights = None,
    balanced: Balanced = False,
    groups: o.Groups = "population",
    above: o.Above = None,
    median: o.Median = False,
    draws: Draws = None,
    horizon: o.Horizon = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Print how the average outcome changes with one column."""
    with _fit_and_table(model, data, encoding, sheet, decimal) as (fit, table):
        found = fit.effect(
            table,
            column,
            low,
            high,
            scale=scale,
            pairs=pairs,
            by=by,
            at=_settings(at),
            weights=weights,
            balanced=balanced,
            groups=groups,
            level=level,
            above=above,
            median=median,
            draws=draws,
            horizon=horizon,
        )
    print_answer(found, as_json, draws is not None, scale.endswith("ratio"))

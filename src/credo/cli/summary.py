from typing import Annotated

from typer import Option

from credo.cli import options as o
from credo.cli.results import print_fit
from credo.cli.terminal import tell


def summary(
    model: o.Model,
    level: o.Level = 0.95,
    exponentiate: Annotated[
        bool, Option("--exponentiate", help="Show the coefficients as ratios.")
    ] = False,
    median: o.Median = False,
    as_json: o.Json = False,
) -> None:
    """Print a saved model's posterior."""
    from credo.cli.inputs import load_fit

    fit = load_fit(model)
    for warning in fit.warnings:
        tell("warning", warning)
    print_fit(fit, level, as_json, exponentiate, median)

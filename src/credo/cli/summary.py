from typing import Annotated

from typer import Option

from credo.cli import options as o
from credo.cli.results import print_fit, print_fits
from credo.cli.terminal import tell
from credo.errors import CredoError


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
    from credo.analysis.fits import Fits
    from credo.cli.inputs import load_fits

    if isinstance(fit := load_fits(model), Fits):
        if exponentiate or median:
            raise CredoError("The models of --by take neither --exponentiate nor --median.")
        print_fits(fit, level, as_json)
        return
    for warning in fit.warnings:
        tell("warning", warning)
    print_fit(fit, level, as_json, exponentiate, median)

"""The `credo` command."""

import atexit
import gc
from typing import Annotated

import typer

import credo
from credo.cli import (
    averages,
    compare,
    demo,
    fit,
    merge,
    pool,
    predict,
    report,
    simulate,
    summary,
    update,
)
from credo.cli.terminal import reporting

app = typer.Typer(
    help="Bayesian regression without the sampler.\n\n"
    "Start with: credo fit 'y ~ x + group' data.csv -o model.credo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"credo {credo.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before a command."""


for command in (
    fit.fit,
    summary.summary,
    predict.predict,
    averages.means,
    averages.effect,
    compare.compare,
    report.report,
    update.update,
    merge.merge,
    pool.pool,
    simulate.simulate,
    demo.demo,
):
    app.command()(reporting(command))


def main() -> None:
    # Importing makes many objects and little garbage: collect seldom, and not at all on leaving.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # On Windows, Typer would expand the * of a glob, and of a formula.
    app(prog_name="credo", windows_expand_args=False)

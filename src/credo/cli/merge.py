from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from credo.cli import options as o
from credo.cli.results import print_fit
from credo.errors import CredoError


def merge(
    models: Annotated[
        list[Path],
        Argument(
            metavar="MODEL...",
            help="Two or more files of the same model, fitted to different rows.",
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="Save the merged model here.")],
    level: o.Level = 0.95,
    as_json: o.Json = False,
    keep_rows: o.KeepRows = False,
) -> None:
    """Combine models of different rows into one."""
    from credo.atomic import exclusive
    from credo.cli.inputs import load_fit
    from credo.posterior.base import check_level
    from credo.tables.paths import matching

    check_level(level)
    models = [path for pattern in models for path in matching(str(pattern)) or [pattern]]
    if len(models) < 2:
        raise CredoError("Give two or more model files.")
    with exclusive(output):
        merged = load_fit(models[0])
        for path in models[1:]:
            merged = merged.merge(load_fit(path))
        merged.save(output, keep_rows)
    print_fit(merged, level, as_json)

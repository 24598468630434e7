from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import credo
from credo.cli import options as o
from credo.cli.results import print_fit


def pool(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="A model file for each completed table.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here.")] = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
) -> None:
    """Combine models of tables that were imputed elsewhere."""
    from credo.cli.inputs import load_fit
    from credo.posterior.base import check_level
    from credo.tables.paths import matching, refuse_overwriting

    check_level(level)
    models = [path for pattern in models for path in matching(str(pattern)) or [pattern]]
    refuse_overwriting(output, *models)
    pooled = credo.pool(map(load_fit, models))
    if output:
        pooled.save(output)
    print_fit(pooled, level, as_json)

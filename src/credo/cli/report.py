from pathlib import Path
from typing import Annotated

from typer import Option

from credo.cli import options as o


def report(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="Write the page here.")],
    level: o.Level = 0.95,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Write one HTML page about a model, from its training rows."""
    from credo.cli.inputs import load_fit, opened
    from credo.tables.paths import refuse_overwriting
    from credo.tables.readers import Options

    fit = load_fit(model)
    refuse_overwriting(output, model, data)
    with opened(data, Options(encoding, sheet, decimal), fit._fitted.options) as table:
        fit.report(table, output, level)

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
    from credo.analysis.report_page import report_page
    from credo.atomic import replacing
    from credo.cli.inputs import load_fit, opened, refuse_overwriting
    from credo.tables.readers import Options

    fit = load_fit(model)
    refuse_overwriting(output, model, data)
    with opened(data, Options(encoding, sheet, decimal), fit._options) as table:
        page = report_page(fit, table, level)
    with replacing(output) as file:
        file.write(page.encode())

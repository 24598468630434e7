import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from credo.cli import options as o
from credo.errors import CredoError


def predict(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the CSV here.")] = None,
    kind: Annotated[str, Option(help="outcome (a new observation), mean or link.")] = "outcome",
    above: Annotated[
        float | None, Option(help="Add p_above: the chance of a value above this.")
    ] = None,
    level: o.Level = 0.95,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Write CSV: each row of DATA, then its prediction."""
    from credo.cli.inputs import load_fit, opened, refuse_overwriting
    from credo.storage.atomic import replacing
    from credo.storage.csv_output import write_csv
    from credo.storage.readers import Options

    fit = load_fit(model)
    refuse_overwriting(output, model, data)
    if above is not None and fit.family == "multinomial":
        raise CredoError("--above needs an outcome with an order, and classes have none.")
    names, as_text = (
        fit._encoding.needed_columns(False, kind == "outcome"),
        fit._encoding.text_columns,
    )
    with (
        opened(data, Options(encoding, sheet, decimal), fit._options) as table,
        replacing(output) if output else nullcontext(sys.stdout.buffer) as file,
    ):
        fit._report_gaps(table.select(names, as_text))
        for at, (chunk, original) in enumerate(table.with_originals(names, as_text)):
            predictive = partial(fit._chunk_predictive, chunk)
            predictions = fit._prediction_table(predictive, kind, level)
            if above is not None:
                predictions["p_above"] = predictive(kind).sf(above)
            write_csv(file, original, predictions, header=not at)

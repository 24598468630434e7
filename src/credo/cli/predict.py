import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from credo.cli import options as o
from credo.errors import CredoError, collecting_warnings

if TYPE_CHECKING:
    from credo.tables.columns import Chunk


def predict(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the CSV here.")] = None,
    kind: Annotated[
        str,
        Option(
            help="What to predict: outcome (a new observation), mean (its expected value) or link "
            "(the linear predictor)."
        ),
    ] = "outcome",
    above: o.Above = None,
    groups: o.Groups = "fitted",
    median: o.Median = False,
    horizon: o.Horizon = None,
    unknown: o.Unknown = None,
    level: o.Level = 0.95,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Write CSV: each row of DATA, then its prediction."""
    from credo.analysis import predicting
    from credo.analysis.fits import Fits
    from credo.analysis.predictions import horizon_words
    from credo.atomic import replacing
    from credo.cli.inputs import load_fits, opened
    from credo.tables.csv_output import write_csv
    from credo.tables.files import FileTable
    from credo.tables.paths import refuse_overwriting
    from credo.tables.readers import Options

    loaded = load_fits(model)
    refuse_overwriting(output, model, data)
    fits = loaded if isinstance(loaded, Fits) else None
    fit = loaded._example() if isinstance(loaded, Fits) else loaded
    if fits and (above is not None or median or unknown):
        raise CredoError("The models of --by take none of --above, --median and --unknown.")
    if above is not None and len(fit._encoding.classes) > 2:
        raise CredoError("--above needs an outcome with an order, and classes have none.")
    if end := fit._model.spec.horizon(kind, horizon):
        print(horizon_words(end, by_segment=bool(fits) and horizon is None), file=sys.stderr)
    with (
        opened(data, Options(encoding, sheet, decimal), fit._fitted.options) as files,
        replacing(output) if output else nullcontext(sys.stdout.buffer) as file,
    ):
        table = FileTable(files, predicting.needed(fit._fitted, kind, groups).names)
        wanted = predicting.wanted_of(fit._fitted, table, kind, groups)
        predicting.report_gaps(
            fit._fitted, table.select(wanted), way := fit._fitted.unknown(unknown)
        )

        def predicted(chunk: "Chunk") -> Any:
            found = predicting.chunk_predictions(
                fit._fitted, chunk, kind, level, groups, median, way, horizon
            )
            if above is not None:
                with collecting_warnings():  # it has just given the same ones
                    predictive = predicting.chunk_predictive(fit._fitted, chunk, kind, groups, way)
                found["p_above"] = predictive.sf(above)
            return found

        together = predicting.uses_outcomes(fit._fitted, kind)
        whole, done = predicted(table.select(wanted).whole()) if together and not fits else None, 0
        whole = fits.predict(files, kind, level, groups=groups, horizon=horizon) if fits else whole
        for at, (chunk, original) in enumerate(table.with_originals(wanted)):
            own = predicted(chunk) if whole is None else whole[done : (done := done + chunk.length)]
            write_csv(file, original, own, header=not at)

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import credo
from credo.cli import options as o
from credo.cli.priors import read_priors
from credo.cli.results import print_fit, print_fits


def _covariance_files(given: list[str]) -> dict[str, Path]:
    if odd := [text for text in given if "=" not in text]:
        raise credo.CredoError(f"Cannot read --covariance {odd[0]!r}. Write FACTOR=FILE.")
    return {name: Path(file) for name, _, file in (text.partition("=") for text in given)}


def fit(
    formula: Annotated[
        str, Argument(metavar="FORMULA", help="The model, such as 'y ~ x + s(z) + (1 | site)'.")
    ],
    data: o.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here.")] = None,
    by: Annotated[
        list[str] | None,
        Option(help="Fit a separate model for each value of this column. May be repeated."),
    ] = None,
    family: o.Family = "auto",
    link: o.Link = None,
    event: o.Event = None,
    censor_below: o.CensorBelow = None,
    censor_above: o.CensorAbove = None,
    power: Annotated[
        float | None, Option(help="Fix the power of the Tweedie family, between 1 and 2.")
    ] = None,
    neighbours: Annotated[
        Path | None,
        Option(help="A file with a pair of neighbouring areas in each row, for icar(area)."),
    ] = None,
    covariance: Annotated[
        list[str] | None,
        Option(help="FACTOR=FILE: the known covariance among a group term's levels."),
    ] = None,
    prior: o.Priors = None,
    method: o.Method = "auto",
    weights: o.Weights = None,
    weight_kind: o.WeightKind = None,
    offset: o.Offset = None,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    noise_sd: o.NoiseSd = None,
    robust: o.Robust = None,
    cluster: o.Cluster = None,
    missing: Annotated[
        str,
        Option(
            help="What to do with incomplete rows: drop them with a warning, stop with an error, "
            "or impute their predictors."
        ),
    ] = "drop",
    using: Annotated[
        list[str] | None, Option(help="A further column that helps to impute. May be repeated.")
    ] = None,
    copies: Annotated[
        int | None,
        Option(
            help="How many completed tables to pool. By default credo makes as many as it needs."
        ),
    ] = None,
    unknown: o.Unknown = None,
    forgetting: o.Forgetting = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    keep_rows: o.KeepRows = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Fit a formula to a table, and print its posterior."""
    from credo.cli.inputs import on_cluster, opened
    from credo.posterior.base import check_level
    from credo.tables.paths import refuse_overwriting
    from credo.tables.readers import Options

    priors, level = read_priors(prior), check_level(level)
    if cluster and robust is False:
        raise credo.CredoError("--cluster asks for a sandwich, and --no-robust for none. Keep one.")
    if (using or copies is not None) and missing != "impute":
        raise credo.CredoError("--using and --copies belong to imputation. Add --missing impute.")
    if by and keep_rows:
        raise credo.CredoError("The models of --by keep no rows. Leave out --keep-rows.")
    tables = _covariance_files(covariance or [])
    refuse_overwriting(output, data, *([neighbours] if neighbours else []), *tables.values())
    reading = Options(encoding, sheet, decimal)
    with (
        opened(data, reading, on_cluster=bool(scheduler and not by)) as table,
        on_cluster(scheduler),
    ):
        fitting: Any = partial(credo.fit_each, by=by) if by else credo.fit
        result = fitting(
            formula,
            table,
            family=family,
            link=link,
            event=event,
            censor_below=censor_below,
            censor_above=censor_above,
            power=power,
            neighbours=neighbours,
            covariance=tables or None,
            prior=priors,
            method=method,
            weights=weights,
            weight_kind=weight_kind,
            offset=offset,
            exposure=exposure,
            trials=trials,
            noise_sd=o.number_or_column(noise_sd),
            robust=cluster or ("auto" if robust is None else robust),
            missing=credo.Impute(using or (), copies) if missing == "impute" else missing,
            unknown=unknown or "error",
            forgetting=1.0 if forgetting is None else forgetting,
        )
    if output:
        result.save(output, *[keep_rows] * (not by))
    (print_fits if by else print_fit)(result, level, as_json)

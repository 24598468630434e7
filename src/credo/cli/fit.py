from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import credo
from credo.cli import options as o
from credo.cli.priors import read_priors
from credo.cli.results import print_fit


def _covariance_files(given: list[str]) -> dict[str, Path]:
    if odd := [text for text in given if "=" not in text]:
        raise credo.CredoError(f"Cannot read --covariance {odd[0]!r}. Write FACTOR=FILE.")
    return {name: Path(file) for name, _, file in (text.partition("=") for text in given)}


def _cluster(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise credo.CredoError(
            "--scheduler needs Dask. Install credo with its extra: '.[dask]'."
        ) from None
    try:
        return Client(address, timeout=15)
    except (OSError, ValueError) as error:
        raise credo.CredoError(f"No Dask scheduler answers at {address!r}: {error}") from None


def fit(
    formula: Annotated[
        str, Argument(metavar="FORMULA", help="Such as 'y ~ x + s(z) + (1 | site)'.")
    ],
    data: o.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model here.")] = None,
    family: o.Family = "auto",
    link: Annotated[str | None, Option(help="probit, cloglog, log or identity.")] = None,
    event: Annotated[
        str | None, Option(help="True where a time was observed, as in 'status == 2'.")
    ] = None,
    censor_below: Annotated[str | None, Option(help="A lower limit: a number or a column.")] = None,
    censor_above: Annotated[
        str | None, Option(help="An upper limit: a number or a column.")
    ] = None,
    power: Annotated[float | None, Option(help="Fix the Tweedie's power.")] = None,
    neighbours: Annotated[
        Path | None, Option(help="For icar(area): a file with a pair of areas a row.")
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
    robust: Annotated[
        bool | None,
        Option(
            "--robust/--no-robust",
            help="Always use a sandwich covariance, or never. By default intervals are widened "
            "where the data contradict the model.",
            show_default=False,
        ),
    ] = None,
    cluster: Annotated[
        str | None, Option(help="A column of clusters, or 'a:b', for a sandwich covariance.")
    ] = None,
    missing: Annotated[
        str, Option(help="For incomplete rows: drop (with a warning), error, or impute.")
    ] = "drop",
    using: Annotated[
        list[str] | None, Option(help="A further column that helps to impute. May be repeated.")
    ] = None,
    copies: Annotated[
        int | None, Option(help="How many completed tables to pool. Default: as many as needed.")
    ] = None,
    unknown: o.Unknown = None,
    forgetting: o.Forgetting = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    keep_rows: o.KeepRows = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    scheduler: Annotated[
        str | None, Option(help="Fit on the Dask cluster at this address.")
    ] = None,
) -> None:
    """Fit a formula to a table, and print its posterior."""
    from credo.cli.inputs import opened
    from credo.posterior.base import check_level
    from credo.tables.paths import refuse_overwriting
    from credo.tables.readers import Options

    priors, level = read_priors(prior), check_level(level)
    if cluster and robust is False:
        raise credo.CredoError("--cluster asks for a sandwich, and --no-robust for none. Keep one.")
    if (using or copies is not None) and missing != "impute":
        raise credo.CredoError("--using and --copies belong to imputation. Add --missing impute.")
    tables = _covariance_files(covariance or [])
    refuse_overwriting(output, data, *([neighbours] if neighbours else []), *tables.values())
    with ExitStack() as stack:
        table = stack.enter_context(
            opened(data, Options(encoding, sheet, decimal), on_cluster=bool(scheduler))
        )
        if scheduler:
            stack.enter_context(_cluster(scheduler))
        result = credo.fit(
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
        result.save(output, keep_rows)
    print_fit(result, level, as_json)

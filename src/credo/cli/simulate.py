from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import credo
from credo.cli import options as o
from credo.cli.priors import read_priors
from credo.cli.results import print_json


def _numbers(text: str, option: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise credo.CredoError(
            f"{option} takes numbers with commas between them, not {text!r}."
        ) from None


def _truth(texts: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        own = o.number_or_column(value)
        found |= {name.strip(): own} if isinstance(own, float) else read_priors([text], "--truth")
    return found


def simulate(
    formula: Annotated[str, Argument(metavar="FORMULA", help="The planned analysis.")],
    design: Annotated[
        str, Argument(metavar="DESIGN", help="A table of predictors, whose rows are repeated.")
    ],
    truth: Annotated[
        list[str] | None,
        Option(
            help="The true value of a parameter, as in 'dose=0.5' or 'dose=normal(0.5,0.2)'. "
            "Repeat it for each row of the summary."
        ),
    ] = None,
    pilot: Annotated[
        Path | None, Option(help="The model file of a pilot study, in place of --truth.")
    ] = None,
    sizes: Annotated[str | None, Option(help="The numbers of rows to try, as 100,200,400.")] = None,
    looks: Annotated[str, Option(help="Interim analyses, as shares of a size: 0.5,1.")] = "1",
    success: Annotated[
        str | None, Option(help="A rule for success, such as 'P(dose > 0) > 0.975'.")
    ] = None,
    futility: Annotated[str | None, Option(help="A rule for stopping without success.")] = None,
    target: Annotated[str | None, Option(help="The coefficient whose bias is measured.")] = None,
    runs: Annotated[int, Option(help="How many studies to simulate at each size.")] = 1000,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write an HTML page here.")
    ] = None,
    family: o.Family = "auto",
    link: o.Link = None,
    prior: o.Priors = None,
    method: o.Method = "auto",
    offset: o.Offset = None,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    noise_sd: o.NoiseSd = None,
    event: o.Event = None,
    censor_below: o.CensorBelow = None,
    censor_above: o.CensorAbove = None,
    robust: o.Robust = None,
    cluster: o.Cluster = None,
    level: o.Level = 0.95,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Simulate a planned study, for its power and error rates."""
    from credo.cli.inputs import load_fit, on_cluster, opened
    from credo.tables.paths import refuse_overwriting
    from credo.tables.readers import Options

    if bool(truth) == bool(pilot):
        raise credo.CredoError("Give either --truth for each parameter, or a --pilot model.")
    refuse_overwriting(output, design, *([pilot] if pilot else []))
    with opened(design, Options(encoding, sheet, decimal)) as table, on_cluster(scheduler):
        study = credo.simulate(
            formula,
            table,
            load_fit(pilot) if pilot else _truth(truth or []),
            sizes=None if sizes is None else _numbers(sizes, "--sizes"),  # type: ignore[arg-type]
            looks=_numbers(looks, "--looks"),
            success=success,
            futility=futility,
            target=target,
            level=level,
            runs=runs,
            random_state=seed,
            family=family,
            link=link,
            prior=read_priors(prior) if prior else None,
            method=None if method == "auto" else method,
            offset=offset,
            exposure=exposure,
            trials=trials,
            noise_sd=o.number_or_column(noise_sd),
            event=event,
            censor_below=censor_below,
            censor_above=censor_above,
            robust=cluster or robust,
        )
    if output:
        study.report(output)
    if as_json:
        print_json({"runs": runs}, study.summary(), "sizes")
    else:
        print(study)

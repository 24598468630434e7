from typing import Annotated

from typer import Argument

import credo
from credo.cli import options as o
from credo.cli.priors import read_priors
from credo.cli.results import print_json


def compare(
    data: o.Data,
    formulas: Annotated[
        list[str], Argument(metavar="FORMULA...", help="Two or more formulas for the same outcome.")
    ],
    family: o.Family = "auto",
    prior: o.Priors = None,
    method: o.Method = "auto",
    weights: o.Weights = None,
    weight_kind: o.WeightKind = None,
    offset: o.Offset = None,
    exposure: o.Exposure = None,
    trials: o.Trials = None,
    noise_sd: o.NoiseSd = None,
    missing: o.Missing = "drop",
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
) -> None:
    """Rank formulas by leave-one-out prediction, best first."""
    from credo.cli.inputs import opened
    from credo.report.text import comparison_text
    from credo.tables.readers import Options

    if len(set(formulas)) < 2:
        raise credo.CredoError("Give two or more different formulas after DATA.")
    priors, noise = read_priors(prior), o.number_or_column(noise_sd)
    with opened(data, Options(encoding, sheet, decimal)) as table:
        fits = {
            formula: credo.fit(
                formula,
                table,
                family=family,
                prior=priors,
                method=method,
                weights=weights,
                weight_kind=weight_kind,
                offset=offset,
                exposure=exposure,
                trials=trials,
                noise_sd=noise,
                missing=missing,
            )
            for formula in formulas
        }
        ranking = credo.compare(fits, table)
    if as_json:
        print_json({"notes": ranking.attrs["notes"]}, ranking, "models")
    else:
        print(comparison_text(ranking))

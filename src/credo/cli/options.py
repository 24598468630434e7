"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file, from `credo fit -o`.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or Excel file, a folder, a quoted glob, or - for stdin.",
    ),
]
Level = Annotated[float, Option(help="The probability that each interval holds.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
KeepRows = Annotated[
    bool, Option("--keep-rows", help="Store recent rows in the model file, for more exact updates.")
]
Encoding = Annotated[
    str | None, Option(help="The text encoding of DATA, such as cp1252. Default: utf-8.")
]
Sheet = Annotated[str | None, Option(help="The Excel sheet. Default: the first that is shown.")]
Decimal = Annotated[
    str | None, Option(help="The decimal mark, . or , for where 1,234 is ambiguous.")
]
Family = Annotated[
    str, Option(help="Such as gaussian, logistic or poisson. A wrong name lists them all.")
]
Method = Annotated[
    str,
    Option(
        help="laplace, corrected_laplace, ep, refined, variational or matrix_free; auto takes the "
        "cheapest that is accurate."
    ),
]
Priors = Annotated[
    list[str] | None,
    Option(
        "--prior",
        help="NAME=PRIOR, as in 'dose=normal(0,1)' or 'sigma=halfnormal(5)'; or a prior for all "
        "slopes: weak, shrinkage, ard, flat. May be repeated.",
    ),
]
Weights = Annotated[str | None, Option(help="A column of weights: see --weight-kind.")]
WeightKind = Annotated[
    str | None, Option(help="frequency (repeats, the default), precision, or sampling (surveys).")
]
Exposure = Annotated[str | None, Option(help="A column whose logarithm is an offset.")]
Median = Annotated[bool, Option("--median", help="Add the medians.")]
Above = Annotated[float | None, Option(help="Add p_above: the chance of a value above this.")]
Groups = Annotated[
    str, Option(help="population (averaged over all levels), fitted (these levels) or typical.")
]
Offset = Annotated[str | None, Option(help="A column or expression, such as 'log(exposure)'.")]
Trials = Annotated[str | None, Option(help="A column of trials, for the binomial family.")]
NoiseSd = Annotated[str | None, Option(help="The known noise sd: a number, or a column.")]
Missing = Annotated[str, Option(help="drop incomplete rows with a warning, or make them an error.")]
Unknown = Annotated[
    str | None,
    Option(help="For a category never seen: error, missing (no prediction) or prior (a wide one)."),
]
Forgetting = Annotated[
    float | None, Option(help="Each row multiplies the weight of all earlier rows by this.")
]
Link = Annotated[str | None, Option(help="probit, cloglog, log or identity.")]
Event = Annotated[str | None, Option(help="True where a time was observed, as in 'status == 2'.")]
CensorBelow = Annotated[str | None, Option(help="A lower limit: a number or a column.")]
CensorAbove = Annotated[str | None, Option(help="An upper limit: a number or a column.")]
Robust = Annotated[
    bool | None,
    Option(
        "--robust/--no-robust",
        help="Always use a sandwich covariance, or never. By default intervals are widened "
        "where the data contradict the model.",
        show_default=False,
    ),
]
Cluster = Annotated[
    str | None, Option(help="A column of clusters, or 'a:b', for a sandwich covariance.")
]
Scheduler = Annotated[str | None, Option(help="Run on the Dask cluster at this address.")]


def number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text

"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file, from `credo fit -o`.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="The table: a CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file, a folder, a quoted "
        "pattern such as 'data/*.csv', or - for standard input.",
    ),
]
Level = Annotated[float, Option(help="The probability that each interval holds.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
KeepRows = Annotated[
    bool, Option("--keep-rows", help="Store recent rows in the model file, for more exact updates.")
]
Encoding = Annotated[
    str | None, Option(help="The text encoding of the table, such as cp1252. The default is utf-8.")
]
Sheet = Annotated[
    str | None,
    Option(help="The Excel sheet. By default it is the one that has the formula's columns."),
]
Decimal = Annotated[
    str | None,
    Option(
        help="The decimal mark, '.' or ','. It is needed only if a number such as 1,234 could be "
        "read either way."
    ),
]
Family = Annotated[
    str,
    Option(
        help="The distribution of the outcome, such as gaussian, logistic or poisson. An unknown "
        "name prints the whole list."
    ),
]
Method = Annotated[
    str,
    Option(
        help="How to compute the posterior: laplace, corrected_laplace, ep, refined, variational "
        "or matrix_free. auto takes the fastest one that is accurate."
    ),
]
Priors = Annotated[
    list[str] | None,
    Option(
        "--prior",
        help="A prior for one parameter, as in 'dose=normal(0,1)' or 'sigma=halfnormal(5)', or "
        "for all slopes: weak, shrinkage, ard or flat. May be repeated.",
    ),
]
Weights = Annotated[str | None, Option(help="A column of weights for the rows.")]
WeightKind = Annotated[
    str | None,
    Option(
        help="What the weights are: frequency (counts of repeated rows), precision (inverse "
        "variances) or sampling (a survey's weights)."
    ),
]
Exposure = Annotated[
    str | None,
    Option(
        help="A column of exposures for counts, such as years at risk. Its logarithm is added to "
        "the linear predictor."
    ),
]
Median = Annotated[bool, Option("--median", help="Add the medians.")]
Horizon = Annotated[
    float | None,
    Option(
        help="For times to an event, use the time lived up to this horizon, whose mean is the "
        "restricted mean. A Cox model stops by default at the end of follow-up."
    ),
]
Above = Annotated[
    float | None,
    Option(help="Add the column p_above, which is the chance of a value above this one."),
]
Groups = Annotated[
    str,
    Option(
        help="Which group effects to use: fitted (each row's own), population (averaged over all "
        "possible groups) or typical (zero)."
    ),
]
Offset = Annotated[
    str | None,
    Option(
        help="A known part of the linear predictor: a column, or an expression such as "
        "'log(years)'."
    ),
]
Trials = Annotated[str | None, Option(help="A column of trials, for the binomial family.")]
NoiseSd = Annotated[str | None, Option(help="The known noise sd: a number, or a column.")]
Missing = Annotated[
    str,
    Option(
        help="What to do with incomplete rows: drop them with a warning, or stop with an error."
    ),
]
Unknown = Annotated[
    str | None,
    Option(
        help="What to do with a category that the fit never saw: stop with an error, leave the "
        "prediction missing, or use the prior."
    ),
]
Forgetting = Annotated[
    float | None,
    Option(
        help="Let old rows fade: each new row multiplies the weights of all earlier ones by this "
        "number, such as 0.99."
    ),
]
Link = Annotated[
    str | None,
    Option(help="Use another link than the family's usual one: probit, cloglog, log or identity."),
]
Event = Annotated[
    str | None,
    Option(
        help="A column or an expression that is true where the event was observed, as in 'status "
        "== 2'."
    ),
]
CensorBelow = Annotated[
    str | None,
    Option(
        help="A number or a column. An outcome at this limit is only known to lie at or below it."
    ),
]
CensorAbove = Annotated[
    str | None,
    Option(
        help="A number or a column. An outcome at this limit is only known to lie at or above it."
    ),
]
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
    str | None,
    Option(
        help="Give robust intervals that allow for dependence within the levels of this column, "
        "or of two columns written 'a:b'."
    ),
]
Scheduler = Annotated[str | None, Option(help="Run on the Dask cluster at this address.")]


def number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text

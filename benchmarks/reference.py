"""Public data sets, and posteriors from long MCMC runs. The tests read them through here too."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

import credo

SHARED = Path(os.environ.get("CREDO_SHARED", Path(__file__).resolve().parents[2] / "shared"))
LOGISTIC = ("pima", "endometrial", "ionosphere", "sonar")
GROUPED = ("sleepstudy", "penicillin", "cbpp", "contraception")


def path(name):
    return SHARED / "data" / f"{name if '/' in name else 'datasets/' + name}.csv"


def table(name):
    return pd.read_csv(path(name))


def values(name):
    return json.loads((SHARED / f"{name}.json").read_text())


def errors(summary, parameters):
    """The worst error of a mean, in reference sds, and the worst relative error of an sd."""
    truth = pd.DataFrame(parameters).set_index("name")
    ours = summary.loc[truth.index]
    means = (ours["mean"] - truth["mean"]).abs() / truth["sd"]
    return means.max(), (ours["sd"] / truth["sd"] - 1).abs().max()


def end_errors(summary, parameters):
    """The worst error of an end in reference sds, and the worst beyond twice the reference's.

    posteriordb gives 90% intervals, so its summaries must have that level.
    """
    truth = pd.DataFrame(parameters).set_index("name")
    gaps = np.abs(
        summary.loc[truth.index, ["lower", "upper"]].to_numpy() - truth.filter(regex="^q")
    )
    gaps = gaps.max(axis=1) / truth["sd"]
    own = truth.get("end_error", 2.67 / truth.get("ess", 10_000) ** 0.5)  # as for a normal
    return gaps.max(), (gaps - 2 * own).max()


def standardised(frame):
    return (frame - frame.mean()) / frame.std(ddof=1)


def logistic_case(name, method="auto"):
    entry = values("reference/nuts")[name]
    data = table(name)
    X, y = standardised(data[entry["predictors"]]), data[entry["outcome"]]
    model = credo.BayesianLogisticRegression(
        credo.Normal(0, 2.5), intercept_prior=credo.Normal(0, 5), method=method
    )
    return model.fit(X, y), X, y, entry["parameters"]


def priors_of(entry):
    prior = {}
    for key, text in entry["priors"].items():
        if match := re.fullmatch(r"(\w+)\((.*)\)", text):
            numbers = [float(number) for number in match[2].split(",")]
            prior["*" if key == "slopes" else key] = getattr(credo, match[1])(*numbers)
    return prior


def wide_fit(name):
    """A model of nuts-wide.json, and its reference parameters."""
    entry = values("reference/nuts-wide")[name]
    options = {"family": entry["family"], "prior": priors_of(entry), "robust": False}
    options |= entry["keywords"]
    if "neighbours" in options:
        options["neighbours"] = SHARED / "data" / options["neighbours"]
    return credo.fit(entry["formula"], SHARED / "data" / entry["csv"], **options), entry[
        "parameters"
    ]


def nuts_fit(name, data=None):
    """A formula model of nuts.json, and its reference parameters."""
    entry = values("reference/nuts")[name]
    prior = priors_of(entry)
    options = {key: entry[key] for key in ("family", "offset", "trials") if key in entry}
    data = table(name) if data is None else data
    return credo.fit(entry["formula"], data, prior=prior, robust=False, **options), entry[
        "parameters"
    ]


def _prior(entry):
    kind = {
        "flat": credo.Flat,
        "normal": credo.Normal,
        "half_normal": credo.HalfNormal,
        "half_cauchy": credo.HalfCauchy,
    }[entry["dist"]]
    return kind(**{key: value for key, value in entry.items() if key != "dist"})


def posteriordb_cases():
    """The regressions, as (name, formula, table, priors by name, reference parameters)."""
    keys = {"intercept": "Intercept", "slopes": "*", "sigma": "sigma"}
    for name, entry in values("data/posteriordb/reference").items():
        if "|" not in entry["formula"]:
            prior = {keys[key]: _prior(given) for key, given in entry["priors"].items() if given}
            data = table(f"posteriordb/{entry['csv'][:-4]}")
            yield name, entry["formula"], data, prior, entry["parameters"]


def eight_schools(level=0.95):
    """The fit, its summary with the schools' effects, and the reference parameters."""
    entry = values("data/posteriordb/reference")["eight_schools-eight_schools_noncentered"]
    prior = {"Intercept": credo.Normal(0, 5), "sd(1|school)": credo.HalfCauchy(5)}
    data = table("posteriordb/eight_schools")
    fit = credo.fit(entry["formula"], data, prior=prior, noise_sd="se", robust=False)
    effects = fit.group_effects(level)
    effects.index = [f"school[{level}]" for level in data["school"]]
    summary = pd.concat([fit.summary(level).rename({"sd(1|school)": "tau"}), effects])
    return fit, summary, entry["parameters"]


def nist_digits(name):
    """The fewest correct digits among the coefficients."""
    entry, data = values("data/nist/certified")[name], table(f"nist/{name}")
    X = data.drop(columns="y").to_numpy(float)
    if entry["degree"]:
        X = X ** np.arange(1, entry["degree"] + 1)
    model = credo.BayesianLinearRegression(credo.Flat(), fit_intercept=entry["intercept"])
    estimate = model.fit(X, data["y"]).posterior_.mean()
    return -np.log10(max(np.abs(estimate / entry["coef"] - 1).max(), 1e-16))

"""The reference models against Bambi with nutpie, at the same accuracy. Needs Python 3.12."""

import logging
import re
import sys
import time
import warnings
from pathlib import Path

import arviz
import bambi
import numpy as np
import nutpie

import credo
from benchmarks import reference
from benchmarks.accuracy import heads, row

TAIL_DRAWS = 8000  # effective ones, which give a normal's 95% limit a standard error of 0.03 sd
FAMILIES = {
    "logistic": "bernoulli",
    "negative_binomial": "negativebinomial",
    "multinomial": "categorical",
    "student_t": "t",
}
# Where Bambi writes a formula in its own way. Its psi is the chance of no extra zero.
FORMULAS = {
    "lung": ["censored(time, side) ~ age + C(sex)"],
    "cars": ["dist ~ speed", "sigma ~ speed"],
    "salamanders": ["count ~ mined + (1 | site)", "psi ~ mined"],
}
OWN_NAMES = {"slopes": "common", "*": "common", "shape": "alpha", "precision": "kappa"}
# nutpie cannot store the draws of Bambi's ordinal model, so wine is left out.
CASES = ["leuk", "iris", "toenail", "stackloss", "gasoline", "lung", "cars", "salamanders"]


def _prior(text):
    name, numbers = re.fullmatch(r"(\w+)\((.*)\)", text).groups()
    keys = ("sigma",) if name == "HalfNormal" else ("mu", "sigma")
    return bambi.Prior(name, **dict(zip(keys, map(float, numbers.split(",")), strict=True)))


def _case(name):
    """The table, and the reference's entry with a formula."""
    entry = (reference.values("reference/nuts") | reference.values("reference/nuts-wide"))[name]
    entry["name"] = name
    data = reference.table(Path(entry["csv"]).stem if "keywords" in entry else name)
    if "predictors" in entry:
        data[entry["predictors"]] = reference.standardised(data[entry["predictors"]])
        entry["formula"] = f"{entry['outcome']} ~ {' + '.join(entry['predictors'])}"
    return data, entry


def _bambi_model(data, entry):
    """With the reference's priors. Bambi's group slopes are uncorrelated, which is easier."""
    formula, given = entry["formula"], entry["priors"]
    if "trials" in entry:
        formula = re.sub(r"^(\w+)", rf"p(\1, {entry['trials']})", formula)
    if "offset" in entry:
        formula += f" + offset({entry['offset']})"
    priors = {}
    for key, text in given.items():
        if key.startswith("sd("):
            priors[key[3:-1]] = bambi.Prior("Normal", mu=0, sigma=_prior(text))
        elif text != "uniform" and ":" not in key:
            priors[OWN_NAMES.get(key, key)] = _prior(text)
    if entry["family"] == "weibull":
        data = data.assign(side=np.where(data.eval(entry["keywords"]["event"]), "none", "right"))
        del priors["sigma"]
    formula = bambi.Formula(*FORMULAS.get(entry["name"], [formula]))
    family = FAMILIES.get(entry["family"], entry["family"])
    link = "log" if family == "gamma" else None
    return bambi.Model(formula, data, family, priors, link, center_predictors=False)


def _compiled(data, entry):
    model = _bambi_model(data, entry)
    model.build()
    return nutpie.compile_pymc_model(model.backend.model)


def _timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def compare(name):
    data, entry = _case(name)
    options = {key: entry[key] for key in ("family", "offset", "trials") if key in entry}
    options |= {"prior": reference.priors_of(entry), **entry.get("keywords", {})}
    credo.fit(entry["formula"], data, **options)  # imports are not timed
    ours = _timed(lambda: credo.fit(entry["formula"], data, **options).summary())[1]
    _compiled(data, entry)  # fills the compile cache
    compiled, building = _timed(lambda: _compiled(data, entry))
    trace, sampling = _timed(
        lambda: nutpie.sample(compiled, draws=1500, tune=400, chains=2, progress_bar=False, seed=0)
    )
    effective = arviz.ess(trace, method="tail")
    least = min(float(np.nanmin(values)) for values in effective.data_vars.values())
    # Only the draws after tuning are scaled up to the accuracy wanted.
    theirs = building + sampling * (400 + 1500 * max(TAIL_DRAWS / least, 1)) / 1900
    row(
        name,
        f"{ours:.3g} s",
        f"{building + sampling:.3g} s",
        f"{least:,.0f}",
        f"{theirs:.3g} s",
        f"{theirs / ours:.3g}",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    heads(
        "case",
        "credo",
        "Bambi, 3,000 draws",
        "its least tail ESS",
        "scaled to 8,000",
        "times faster",
    )
    for name in sys.argv[1:] or (*reference.values("reference/nuts"), *CASES):
        compare(name)

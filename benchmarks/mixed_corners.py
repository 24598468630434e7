"""Models that cost more than their neighbours, in time or in the size of their file.

python -m benchmarks.mixed_corners [PATTERN]
"""

import io
import re
import sys
from functools import partial

import numpy as np
import pandas as pd

import credo
from benchmarks.published_models import seconds_of
from benchmarks.real_coverage import table
from benchmarks.tables import duration, figure, header, row
from benchmarks.timing import in_r

NMES = "health + chronic + gender + school + insurance"
CHICKS = "weight ~ factor(Diet) * Time + (Time | Chick)"
TICKS = "TICKS ~ YEAR + HEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)"
OHIO = "resp ~ age + smoke + (1 | id)"
# By table: credo's formula and family, and the arguments of glmmTMB.
AGAINST_R = {
    "lme4/grouseticks": (TICKS, "poisson", f"{TICKS}, d, poisson"),
    "geepack/ohio": (OHIO, "logistic", f"{OHIO}, d, binomial"),
    "AER/NMES1988": (
        f"visits ~ {NMES}; zero ~ {NMES}",
        "zero_inflated_negative_binomial",
        f"visits ~ {NMES}, d, nbinom2, ~ {NMES}",
    ),
    "datasets/ChickWeight": (f"{CHICKS}; sigma ~ Time", "gaussian", f"{CHICKS}, d, disp=~Time"),
}


def _seconds(formula, data, **keywords):
    return seconds_of(lambda: credo.fit(formula, data, **keywords).summary())


def _compared(case, ours, peer, theirs):
    row(case, duration(ours), peer, duration(theirs), figure(ours / theirs))


def _file_size(case, fit):
    fit.save(file := io.BytesIO())
    row(f"{case}: its file", f"{figure(file.getbuffer().nbytes / 1e6)} MB", "", "", "")


def against_r(name, _):
    (formula, family, call), data = AGAINST_R[name], table(name)
    theirs = in_r(data, "glmmTMB", f"glmmTMB({call})", 3)
    _compared(name, _seconds(formula, data, family=family), "glmmTMB", theirs)


def identity_link(random):
    x = random.uniform(0, 10, 150)
    data = {"x": x, "y": random.gamma(5, (5 + 2 * np.sin(x)) / 5)}
    own, usual = (_seconds("y ~ s(x)", data, family="gamma", link=k) for k in ("identity", "log"))
    _compared("gamma with the identity link and `s(x)`, 150 rows", own, "the log link", usual)


def _ratings(groups, random):
    g, x = np.arange(groups).repeat(20), random.normal(size=20 * groups)
    latent = x + random.normal(size=groups)[g] + random.logistic(size=len(g))
    return {"y": np.digitize(latent, [-1.5, 0, 1.5]), "x": x, "g": g}


def ordinal(random):
    formula, small, large = "y ~ x + (1 | g)", _ratings(100, random), _ratings(1000, random)
    ours, theirs = (_seconds(formula, data, family="ordinal") for data in (large, small))
    _compared(case := "ordinal, 20,000 rows in 1,000 groups", ours, "a tenth of both", theirs)
    _file_size(case, credo.fit(formula, large, family="ordinal"))


def cox_prediction(random):
    data = pd.DataFrame({"x": random.normal(size=2000), "seen": random.random(2000) < 0.7})
    data["time"] = random.weibull(1.5, 2000) * np.exp(data["x"] / 2)
    fits = [credo.fit("Surv(time, seen) ~ x", data, family=name) for name in ("cox", "weibull")]
    cox, weibull = (seconds_of(partial(fit.predict, data)) for fit in fits)
    _compared("Cox, `predict` of 2,000 rows", cox, "the Weibull's", weibull)


def series_file(random):
    y = np.sin(np.arange(200) / 9) + random.normal(0, 0.4, 200)
    _file_size("`ar1` of 200 rows", credo.fit("y ~ ar1(t)", {"y": y, "t": np.arange(200)}))


def crossed_file(random):
    g, h = random.integers(3000, size=(2, 30_000))
    y = random.normal(size=3000)[g] + random.normal(size=3000)[h] + random.normal(size=len(g))
    fit = credo.fit("y ~ (1 | g) + (1 | h)", {"y": y, "g": g, "h": h})
    _file_size("two crossed factors of 3,000 levels", fit)


OTHERS = identity_link, ordinal, cox_prediction, series_file, crossed_file
CASES = {name: partial(against_r, name) for name in AGAINST_R} | {f.__name__: f for f in OTHERS}


def main(pattern=""):
    header(("case", "credo", "against", "its time", "ratio"))
    for name, case in CASES.items():
        if re.search(pattern, name):
            case(np.random.default_rng(0))


if __name__ == "__main__":
    main(*sys.argv[1:])

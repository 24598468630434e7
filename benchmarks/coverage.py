"""How often the intervals of weighted, clustered and multicentre analyses hold the truth."""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import credo
from benchmarks.accuracy import heads, row
from benchmarks.interval_ends import on_all_cores

SLOPE, REPEATS = 0.5, 1000


def _weighted_problem(design, seed):
    """Rows, credo's keywords, and those of statsmodels' fit."""
    random = np.random.default_rng(seed)
    kind, family = design.split(", ")
    rows = 8000 if kind == "sampling" else 400
    site = np.arange(rows) % 40
    x = random.normal(size=rows) + (kind == "clustered") * random.normal(size=40)[site]
    w, noise = np.exp(random.normal(size=rows)), random.normal(size=rows)
    if kind == "clustered":  # a Gaussian copula, which leaves each row's own distribution as it is
        noise = (noise + random.normal(size=40)[site]) / np.sqrt(2)
    noise *= {"precision": w**-0.5, "robust": np.exp(x / 2)}.get(kind, 1)
    y = SLOPE * x + noise if family == "gaussian" else 1 * (ndtr(noise) < expit(SLOPE * x))
    data = pd.DataFrame({"x": x + 20, "y": y, "w": w, "site": site})
    if kind == "sampling":  # the chance of selection depends on the outcome
        chance = 0.02 + 0.08 * expit(2 * (y - y.mean()) * x)
        data = data.assign(w=1 / chance)[random.random(rows) < chance]
    return (
        data,
        family,
        *{
            "precision": ({"weights": "w", "weight_kind": "precision"}, {}),
            "sampling": ({"weights": "w", "weight_kind": "sampling"}, {"cov_type": "HC0"}),
            "robust": ({"robust": True}, {"cov_type": "HC0"}),
            "clustered": (
                {"robust": "site"},
                {"cov_type": "cluster", "cov_kwds": {"groups": site}},
            ),
        }[kind],
    )


def _weighted(task):
    import statsmodels.api as sm

    data, family, ours, theirs = _weighted_problem(*task)
    found = credo.fit("y ~ x", data, **ours).summary().loc["x"]
    peer = sm.GLM(
        data["y"],
        sm.add_constant(data["x"]),
        sm.families.Gaussian() if family == "gaussian" else sm.families.Binomial(),
        var_weights=data["w"] if "weights" in ours else None,
    ).fit(**theirs)
    low, high = peer.conf_int().loc["x"]
    return found["lower"] < SLOPE < found["upper"], low < SLOPE < high, found["sd"] / peer.bse["x"]


def weights():
    heads("design", "95% coverage", "statsmodels' coverage", "sd over statsmodels', median")
    kinds = product(("sampling", "clustered"), ("gaussian", "logistic"))
    for design in ("precision, gaussian", "robust, gaussian", *map(", ".join, kinds)):
        found = np.array(on_all_cores(_weighted, product([design], range(REPEATS))))
        row(design, *found[:, :2].mean(axis=0), np.median(found[:, 2]))


def _multicentre(task):
    """15 centres of 40 patients. Their levels and their effects differ, each with the sd 0.5."""
    family, seed = task
    random, centre, arm = np.random.default_rng(seed), np.arange(600) // 40, np.arange(600) % 2
    own = random.normal(0, 0.5, (15, 2))[centre]
    a = own[:, 0] + (SLOPE + own[:, 1]) * (arm - 0.5)
    y = random.normal(a) if family == "gaussian" else random.binomial(1, expit(a))
    z, mass = np.polynomial.hermite_e.hermegauss(40)
    risk = expit(SLOPE / 2 + z * np.hypot(0.5, 0.25)) @ mass / mass.sum()
    truth, data = (
        SLOPE if family == "gaussian" else 2 * risk - 1,
        {"y": y, "arm": arm, "centre": centre},
    )
    fit = credo.fit("y ~ arm + (arm | centre)", data)
    found = (fit.effect(data, "arm", groups=how).iloc[0] for how in ("population", "fitted"))
    return [each["lower"] < truth < each["upper"] for each in found]


def multicentre():
    heads("multicentre trials", "groups='population' covers", "groups='fitted' covers")
    for family in ("gaussian", "logistic"):
        row(family, *np.mean(on_all_cores(_multicentre, product([family], range(REPEATS))), axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in (weights, multicentre):
        if not sys.argv[1:] or table.__name__ in sys.argv[1:]:
            table()

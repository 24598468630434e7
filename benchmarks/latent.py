"""Crossed factors, series, maps and smooths: against R's packages, at scale, and their coverage."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import credo
from benchmarks import reference
from benchmarks.timing import in_r, once, race

SMOOTHS = "s(hr) + s(temp) + s(hum) + s(day)"
CROSSED = "Anger + Gender + btype + situ + (1 | id) + (1 | item)"
# By case: the table, credo's formula and family, and R's calls on `d`.
AGAINST_R = {
    "insteval": (
        "insteval",
        "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
        "gaussian",
        ["lmer({}, d)", "glmmTMB({}, d)"],
    ),
    "verbagg": (
        "verbagg",
        f"I(r2 == 'Y') ~ {CROSSED}",
        "logistic",
        ["glmer({}, d, binomial)", "glmmTMB({}, d, binomial)"],
    ),
    "groups, logistic": (
        None,
        "yes ~ x + z + (1 | g)",
        "logistic",
        ["glmer({}, d, binomial)", "glmmTMB({}, d, binomial)"],
    ),
    "groups, negative binomial": (
        None,
        "count ~ x + z + (1 | g)",
        "negative_binomial",
        ["glmmTMB({}, d, nbinom2)"],
    ),
    "smooths, gaussian": (
        "bikeshare",
        f"log(bikers) ~ {SMOOTHS}",
        "gaussian",
        ["gam({}, data=d, method='REML')"],
    ),
    "smooths, negative binomial": (
        "bikeshare",
        f"bikers ~ {SMOOTHS}",
        "negative_binomial",
        ["gam({}, nb(), d, method='REML')"],
    ),
}


def grid_pairs(side):
    areas = np.arange(side * side).reshape(side, side)
    across, down = (np.c_[own[:, :-1].ravel(), own[:, 1:].ravel()] for own in (areas, areas.T))
    return np.vstack([across, down])


def many_groups():
    random, rows = np.random.default_rng(0), 100_000
    x, z, g = *random.normal(size=(2, rows)), random.integers(20_000, size=rows)
    a = 0.5 * x - 0.3 * z + random.normal(0, 0.7, 20_000)[g]
    count = random.negative_binomial(3, 3 / (3 + np.exp(a + 1)))
    return pd.DataFrame(
        {"x": x, "z": z, "g": g, "yes": 1 * (random.random(rows) < expit(a)), "count": count}
    )


def _in_r(data, formula, call):
    """The seconds of the fitting call alone. Its smooths get credo's basis."""
    smooths = formula.replace(") +", ", bs='ps', k=20) +").removesuffix(")") + ", bs='ps', k=20)"
    name = call.partition("(")[0]
    package = {"gam": "mgcv", "glmmTMB": "glmmTMB"}.get(name, "lme4")
    return in_r(data, package, call.format(smooths if name == "gam" else formula))


def _summary(formula, data, **keywords):
    return credo.fit(formula, data, **keywords).summary()


def against_r():
    print("| case | credo, s | fastest in R | its time, s | times faster |\n|---|---|---|---|---|")
    for case in sys.argv[2:] or AGAINST_R:
        name, formula, family, calls = AGAINST_R[case]
        data = reference.table(f"datasets/{name}") if name else many_groups()
        ours = race({"": partial(_summary, formula, data, family=family)})[""].seconds
        theirs, call = min((_in_r(data, formula, call), call.partition("(")[0]) for call in calls)
        print(f"| {case} | {ours:.2f} | {call} | {theirs:.2f} | {theirs / ours:.1f} |", flush=True)


def large_cases():
    random = np.random.default_rng(0)
    for times in (10_000, 100_000):
        a = 1 + np.convolve(random.normal(0, 0.2, times), 0.9 ** np.arange(200))[:times]
        data = {"t": np.arange(times), "y": random.poisson(np.exp(a))}
        yield f"a Poisson series of {times:,} times", "y ~ ar1(t)", data, {"family": "poisson"}
    areas = np.arange(10_000)
    data = {
        "area": areas,
        "y": random.poisson(np.exp(2 + np.sin(areas % 100 / 9) * np.cos(areas / 1500))),
    }
    yield (
        "a Poisson map of 10,000 areas",
        "y ~ icar(area)",
        data,
        {"family": "poisson", "neighbours": grid_pairs(100)},
    )
    pupil = np.arange(20_000).repeat(4)
    school = np.where(random.random(80_000) < 0.01, random.integers(250, size=80_000), pupil // 80)
    room = 20 * school + random.integers(20, size=80_000)
    y = (
        random.normal(size=20_000)[pupil]
        + random.normal(0, 0.5, 5000)[room]
        + random.normal(size=80_000)
    )
    yield (
        "20,000 pupils in 5,000 classes",
        "y ~ (1 | pupil) + (1 | room)",
        {"y": y, "pupil": pupil, "room": room},
        {},
    )


def scale():
    print("| case | seconds | peak MB |\n|---|---|---|")
    for case, formula, data, keywords in large_cases():
        run = once(partial(_summary, formula, data, **keywords))
        print(f"| {case} | {run.seconds:.1f} | {run.megabytes:.0f} |", flush=True)


def _simulated(kind, random):
    """A formula's terms, a table, the true predictor, and which rows to hide."""
    if kind == "surface":
        x, z = random.random((2, 400))
        a = np.sin(4 * x + 6 * random.random()) * np.cos(3 * z + 6 * random.random())
        return "s(x, z, k=7)", pd.DataFrame({"x": x, "z": z}), a, np.arange(400) >= 350
    if kind == "map":
        touching = np.zeros((100, 100))
        touching[*grid_pairs(10).T] = touching[*grid_pairs(10).T[::-1]] = 1
        values, vectors = np.linalg.eigh(np.diag(touching.sum(axis=0)) - touching)
        a = vectors[:, 1:] @ (0.6 * random.normal(size=99) / np.sqrt(values[1:]))
        return "icar(area)", pd.DataFrame({"area": range(100)}), a, np.arange(100) % 7 == 0
    steps = random.normal(0, 0.15 if kind == "rw" else 0.35, 200)
    a = steps[80:].cumsum() if kind == "rw" else np.convolve(steps, 0.8 ** np.arange(80))[80:200]
    return (
        f"{kind}(t)",
        pd.DataFrame({"t": range(120)}),
        a - a.mean() * (kind == "rw"),
        np.arange(120) >= 105,
    )


def coverage(repeats=40):
    print("| term | family | fitted rows | rows without data |\n|---|---|---|---|")
    for kind in ("ar1", "rw", "map", "surface"):
        for family in ("gaussian", "poisson"):
            random, found = np.random.default_rng(0), []
            for _ in range(repeats):
                terms, data, a, hidden = _simulated(kind, random)
                a = a + 2
                data["y"] = (
                    random.poisson(np.exp(a)) if family == "poisson" else random.normal(a, 0.4)
                )
                pairs = grid_pairs(10) if kind == "map" else None
                ends = credo.fit(
                    f"y ~ {terms}", data[~hidden], family=family, neighbours=pairs
                ).predict(data, "link")
                inside = (ends["lower"] < a) & (a < ends["upper"])
                found.append([inside[~hidden].mean(), inside[hidden].mean()])
            print(
                "| {} | {} | {:.1%} | {:.1%} |".format(kind, family, *np.mean(found, axis=0)),
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"r": against_r, "scale": scale, "coverage": coverage}[sys.argv[1]]()

"""Large crossed factors against GPBoost, and a map against pyLGM.

python -m benchmarks.large_peers
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import credo
from benchmarks.latent import grid_pairs
from benchmarks.tables import duration, figure, header, row
from benchmarks.timing import once


def _compared(case, ours, peer, theirs):
    """Each call returns its estimate of the slope, to show that both fit the same model."""
    slopes = []
    times = [once(lambda own=own: slopes.append(own()), False).seconds for own in (ours, theirs)]
    found = "{:.3f}; {:.3f}".format(*slopes)
    row(case, duration(times[0]), peer, duration(times[1]), figure(times[0] / times[1]), found)


def _in_credo(formula, data, **keywords):
    return credo.fit(formula, data, **keywords).summary().loc["x", "mean"]


def _in_gpboost(data, likelihood):
    import gpboost

    model = gpboost.GPModel(group_data=data[["g", "h"]].to_numpy(), likelihood=likelihood)
    model.fit(data["y"].to_numpy(float), np.column_stack([np.ones(len(data)), data["x"]]))
    return np.ravel(model.get_coef())[1]


def crossed(random):
    for family, levels in (("gaussian", 1000), ("gaussian", 3000), ("logistic", 1000)):
        g, h = random.integers(levels, size=(2, 20 * levels))
        x = random.normal(size=len(g))
        a = x / 2 + random.normal(0, 0.7, levels)[g] + random.normal(0, 0.5, levels)[h]
        is_binary = family == "logistic"
        y = random.random(len(a)) < expit(a) if is_binary else a + random.normal(size=len(a))
        data = pd.DataFrame({"y": y, "x": x, "g": g, "h": h})
        _compared(
            f"{family}, two crossed factors of {levels:,} levels, {len(g):,} rows",
            partial(_in_credo, "y ~ x + (1 | g) + (1 | h)", data),
            "GPBoost",
            partial(_in_gpboost, data, "bernoulli_logit" if is_binary else "gaussian"),
        )


def _in_pylgm(data, pairs):
    import pylgm

    graph = {area: [] for area in data["area"]}
    for one, other in [*pairs.tolist(), *pairs[:, ::-1].tolist()]:
        graph[one].append(other)
    precision = pylgm.Hyperparameter("precision", 1.0, pylgm.priors.PCPrecision(1, 0.01))
    terms = pylgm.Fixed("1 + x") + pylgm.Besag("area", "area", graph, precision)
    found = pylgm.LGM("y", pylgm.Poisson(), terms).fit(data, "laplace", hyperparameters="integrate")
    return found.latent_marginals("fixed").mean[1]


def on_a_map(random, side=20):
    areas, x, pairs = np.arange(side**2), random.normal(size=side**2), grid_pairs(side)
    a = 2 + x / 5 + np.sin(areas % side / 4) * np.cos(areas // side / 6)
    data = pd.DataFrame({"y": random.poisson(np.exp(a)), "x": x, "area": areas})
    ours = partial(_in_credo, "y ~ x + icar(area)", data, family="poisson", neighbours=pairs)
    _compared(f"a Poisson map of {side**2:,} areas", ours, "pyLGM", partial(_in_pylgm, data, pairs))


if __name__ == "__main__":
    import gpboost  # noqa: F401
    import pylgm  # noqa: F401

    _in_credo("y ~ x", {"y": [1, 3, 2, 5], "x": [1, 2, 3, 4]})  # so that no time includes imports
    header(("case", "credo", "against", "its time", "ratio", "the two slopes"))
    crossed(np.random.default_rng(0))
    on_a_map(np.random.default_rng(0))

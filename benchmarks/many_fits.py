"""`fit_each` and `simulate`: against exact answers, against a loop of fits, and for speed.

python -m benchmarks.many_fits [exact] [tails] [segments] [speed]
"""

import sys
import tracemalloc
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, log_expit

import credo
from benchmarks.tables import duration, figure, header, row
from benchmarks.timing import race
from credo.engine.batch.solve import Solved
from credo.engine.batch.stack import Batch
from credo.planning import simulation

ARMS, EFFECT = {"arm": ["control", "drug"]}, "arm[T.drug]"
WINS = f"P({EFFECT} > 0) > 0.975"
FLAT = {"Intercept": credo.Normal(0, 1000), EFFECT: credo.Normal(0, 1000)}


def power_of_t_test(sizes=(8, 20, 60, 200), runs=20_000):
    """Return, by size, the simulated chance of success, its error and the exact power."""
    truth = {"Intercept": 0, EFFECT: 0.5, "sigma": 1}
    prior = FLAT | {"sigma": credo.LogNormal(0, 100)}
    keywords = {"sizes": sizes, "success": WINS, "runs": runs, "prior": prior, "robust": False}
    table = credo.simulate("y ~ arm", ARMS, truth, **keywords).summary()
    rows = table.index.to_numpy()
    exact = stats.nct.sf(stats.t.ppf(0.975, rows - 2), rows - 2, 0.5 * np.sqrt(rows / 4))
    return table[["success", "success_se"]].assign(exact=exact)


def five_looks(runs=100_000):
    """The exact chance is half of Armitage's 0.142, for two sides (1969, table 2)."""
    keywords = {"looks": [0.2, 0.4, 0.6, 0.8, 1], "noise_sd": 1, "prior": FLAT, "robust": False}
    truth = {"Intercept": 0, EFFECT: 0}
    study = credo.simulate(
        "y ~ arm", ARMS, truth, family="gaussian", sizes=100, success=WINS, runs=runs, **keywords
    )
    return study.summary()[["success", "success_se"]].assign(exact=0.071)


def two_binary_arms(arm=20, runs=40_000):
    """The exact chance sums over all pairs of counts, each with its posterior on a grid."""
    prior = {"Intercept": credo.Normal(0, 2.5), EFFECT: credo.Normal(0, 2.5)}
    grid = np.linspace(-12, 12, 600)
    level, effect = np.meshgrid(grid, grid)
    chances, exact = expit([-1.0, 0.5]), 0.0
    logs = [log_expit(own) for own in (level, -level, level + effect, -level - effect)]
    for a, b in product(range(arm + 1), repeat=2):
        density = np.tensordot([a, arm - a, b, arm - b], logs, 1) - (level**2 + effect**2) / 12.5
        weights = np.exp(density - density.max())
        if weights[effect > 0].sum() > 0.975 * weights.sum():
            exact += stats.binom.pmf([a, b], arm, chances).prod()
    keywords = {"sizes": 2 * arm, "success": WINS, "runs": runs, "prior": prior, "robust": False}
    truth = {"Intercept": -1, EFFECT: 1.5}
    study = credo.simulate("y ~ arm", ARMS, truth, family="logistic", **keywords)
    return study.summary()[["success", "success_se"]].assign(exact=exact)


def mixture_error():
    """Return the worst error of the mean, the sd, the weights and the log evidence."""
    y = np.random.default_rng(0).normal(-0.3, 1, 12)
    weights, means, sds = np.array([[0.8, 0.2], [-1, 0], [0.2, 2.5]])
    prior = credo.Mixture(list(zip(weights, map(credo.Normal, means, sds), strict=True)))
    fit = credo.fit("y ~ 1", {"y": y}, prior={"Intercept": prior}, noise_sd=1, robust=False)
    evidences = weights * [
        stats.multivariate_normal(np.full(12, mean), np.eye(12) + sd**2).pdf(y)
        for mean, sd in zip(means, sds, strict=True)
    ]
    shares, variances = evidences / evidences.sum(), 1 / (12 + 1 / sds**2)
    centres = variances * (y.sum() + means / sds**2)
    mean = shares @ centres
    sd = np.sqrt(shares @ (variances + (centres - mean) ** 2))
    found = [*fit.summary().iloc[0, :2], *fit.mixture_weights["posterior"], fit.log_evidence]
    return np.abs(np.subtract(found, [mean, sd, *shares, np.log(evidences.sum())])).max()


def exact():
    header(("design", "rows", "simulated", "its error", "exact"))
    cases = {
        "two Gaussian arms, against the t test": power_of_t_test,
        "five looks with no effect": five_looks,
        "two binary arms, against enumeration": two_binary_arms,
    }
    for name, case in cases.items():
        for size, values in case().iterrows():
            row(name, str(size), *(f"{value:.4f}" for value in values))
    print(f"\nA mixture prior differs from its closed form by {mixture_error():.0e}.")


def _grid_limits(solved, at):
    """Return the slope's sd and 95% limits, by integrating one fit's posterior on a grid."""
    tails, stack = solved.tails, solved.stack
    sds = np.linalg.norm(tails.root[at], axis=1)
    axes = tails.mode[at, :, None] + sds[:, None] * np.linspace(-12, 12, 241)
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    outcomes = stack[np.array([at])].outcomes
    values = solved.spec.family.evaluate(points @ stack.features[0].T, outcomes)[0].sum(axis=1)
    values += solved.priors.at(points, np.full(len(points), at))[0]
    masses = np.exp(values - values.max()).reshape(241, 241).sum(axis=1)
    masses /= masses.sum()
    scores = stats.norm.ppf(np.clip(masses.cumsum(), 1e-12, 1 - 1e-12))
    limits = np.interp([-1.96, 1.96], scores, axes[1] + sds[1] / 20)
    return np.sqrt(masses @ (axes[1] - masses @ axes[1]) ** 2), limits


def errors_of_tails(family, rows, predictor, level, runs=12):
    """Return the batch's estimated and true errors of a slope's limits, in sds."""
    random = np.random.default_rng(rows)
    x = {"binary": np.arange(rows) % 2, "skewed": random.exponential(size=rows)}[predictor]
    analysis = simulation.analysis_of("y ~ x", {"family": family, "robust": False})
    size = simulation._sizes(analysis, {"x": x}, {"Intercept": level, "x": 0.7}, None, [1.0])[0][0]
    spec, source, moments, request = size.looks[0].batch
    y = size.truth.draw(runs, random)[1].T
    solved = Solved.of(spec, moments, Batch.of_outcomes(source, y), request)
    marginals = solved.marginals(np.array([0.0, 1.0]))
    found, errors = np.column_stack([marginals.ppf(0.025), marginals.ppf(0.975)]), []
    for at in np.flatnonzero(solved.is_good):
        sd, limits = _grid_limits(solved, at)
        errors.append((solved.errors[at], np.abs(found[at] - limits).max() / sd))
    return np.reshape(errors, (-1, 2))


def tails():
    header(("family", "rows", "share kept in the batch", "worst error of a limit, in sds"))
    for family, rows in product(("logistic", "poisson"), (10, 20, 50, 200)):
        cases = product(("binary", "skewed"), (-2.5, -1, 0))
        errors = np.vstack([errors_of_tails(family, rows, *case) for case in cases])
        row(family, str(rows), f"{len(errors) / 72:.0%}", f"{errors[:, 1].max(initial=0):.3f}")


def segments(family, sizes, seed=0):
    """One in ten has a slope so steep that a small binary segment is separated."""
    random, store = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x, z = random.normal(size=(2, len(store)))
    is_steep = (store % 10 == 0) & (family == "logistic")
    a = 0.3 + np.where(is_steep, 8, 0.4) * x - 0.3 * z
    y = {
        "gaussian": lambda: 100 + 10 * random.normal(a),
        "logistic": lambda: random.binomial(1, expit(a)),
        "poisson": lambda: random.poisson(np.exp(a)),
    }[family]()
    return pd.DataFrame({"store": store, "x": 50 + 10 * x, "z": z, "y": y})


def against_a_loop(data, formula="y ~ x + z", **keywords):
    """Return the worst gaps of a mean and of a limit in sds, and the share that was batched."""
    with warnings.catch_warnings(action="ignore", category=credo.CredoWarning):
        fits = credo.fit_each(formula, data, by="store", **keywords)
        table, gaps = fits.summary(), []
        for store, part in data.groupby("store"):
            if part["y"].nunique() == 1:  # alone, such a table does not show its two classes
                continue
            own = credo.fit(formula, part, **keywords).summary()
            gaps.append((table.loc[store] - own).abs().div(own["sd"], axis=0))
    worst = pd.concat(gaps).max()
    return worst["mean"], worst[["lower", "upper"]].max(), len(fits._batched) / len(fits)


def each_against_a_loop():
    header(("family", "worst mean, in sds", "worst limit, in sds", "share batched"))
    for family in ("gaussian", "logistic", "poisson"):
        data = segments(family, np.geomspace(5, 500, 500).round().astype(int))
        mean, limit, share = against_a_loop(data, family=family)
        row(family, f"{mean:.3f}", f"{limit:.3f}", f"{share:.0%}")


def _logistic_trials(runs):
    design = {"arm": ["control", "drug"] * 100, "age": np.random.default_rng(0).normal(50, 10, 200)}
    truth = {"Intercept": -1.5, EFFECT: 0.5, "age": 0.02}
    return credo.simulate(
        "y ~ arm + age", design, truth, family="logistic", success=WINS, runs=runs
    )


def _statsmodels_loop(family, tables):
    import statsmodels.api as sm

    kind = {"gaussian": "Gaussian", "logistic": "Binomial", "poisson": "Poisson"}[family]
    for y, X in tables:
        sm.GLM(y, X, getattr(sm.families, kind)()).fit()


def _each(family, data):
    with warnings.catch_warnings(action="ignore", category=credo.CredoWarning):
        credo.fit_each("y ~ x + z", data, by="store", family=family).summary()


def speed():
    header(("job", "credo", "a loop of statsmodels' GLM.fit", "times faster"))
    random = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), np.arange(200) % 2, random.normal(50, 10, 200)])
    trials = [(y, X) for y in random.binomial(1, expit(X @ [-1.5, 0.5, 0.02]), (10_000, 200))]
    jobs = {"10,000 logistic trials of 200 rows": (partial(_logistic_trials, 10_000), trials)}
    for family in ("gaussian", "poisson"):
        data = segments(family, [100] * 5000)
        X = data.assign(one=1.0)[["one", "x", "z"]].to_numpy().reshape(5000, 100, 3)
        tables = list(zip(data["y"].to_numpy().reshape(5000, 100), X, strict=True))
        jobs[f"5,000 {family} segments of 100 rows"] = partial(_each, family, data), tables
    for name, (call, tables) in jobs.items():
        loop = partial(_statsmodels_loop, name.split()[1], tables)
        ours, theirs = (own.seconds for own in race({"credo": call, "loop": loop}).values())
        row(name, duration(ours), duration(theirs), figure(theirs / ours))
    header(("logistic trials", "time", "peak memory"))
    for runs in (10_000, 100_000):
        seconds = race({"credo": partial(_logistic_trials, runs)})["credo"].seconds
        tracemalloc.start()
        _logistic_trials(runs)
        row(f"{runs:,}", duration(seconds), f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    parts = {"exact": exact, "tails": tails, "segments": each_against_a_loop, "speed": speed}
    for part in sys.argv[1:] or parts:
        parts[part]()

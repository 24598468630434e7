"""Interval limits against exact answers. Arguments pick tables by name."""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, ndtr, softmax
from threadpoolctl import threadpool_limits

import credo
from benchmarks import long_run
from benchmarks.accuracy import heads, row

FAMILIES = (
    "gaussian",
    "logistic",
    "probit",
    "binomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "multinomial",
)


def on_all_cores(work, tasks):
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        return list(pool.map(work, tasks))


def _outcomes(family, a, k, trials, random):
    """`a` has a column for each class, or one."""
    if family == "multinomial":
        return random.multinomial(1, softmax(a, axis=1)).argmax(axis=1)
    a = a[:, 0]
    return {
        "gaussian": lambda: random.normal(a, k),
        "logistic": lambda: random.binomial(1, expit(a)),
        "probit": lambda: random.binomial(1, ndtr(a)),
        "binomial": lambda: random.binomial(trials, expit(a)),
        "poisson": lambda: random.poisson(np.exp(a)),
        "negative_binomial": lambda: random.poisson(np.exp(a) * random.gamma(k, 1 / k, len(a))),
        "gamma": lambda: random.gamma(k, np.exp(a) / k),
    }[family]()


def exact_trial(control, treated, size=100, sds=(5.0, 2.5)):
    """The summary of the intercept and the log odds ratio, from a fine grid."""
    grids = np.linspace(-25, 5, 1501), np.linspace(-15, 15, 1501)
    a, b = np.meshgrid(*grids, indexing="ij", sparse=True)
    logs = -((a / sds[0]) ** 2 + (b / sds[1]) ** 2) / 2
    for events, predictor in ((control, a), (treated, a + b)):
        logs = logs + events * predictor + size * log_expit(-predictor)
    joint, rows = np.exp(logs - logs.max()), []
    for grid, mass in zip(grids, (joint.sum(axis=1), joint.sum(axis=0)), strict=True):
        mass = mass / mass.sum()
        mean, cdf = mass @ grid, np.cumsum(mass) - mass / 2
        ends = np.interp([0.025, 0.975], cdf, grid)
        rows.append([mean, (mass @ (grid - mean) ** 2) ** 0.5, *ends, 1 - np.interp(0, grid, cdf)])
    return np.array(rows)


def fit_trial(control, treated, size=100, **options):
    data = {"arm": [0, 1], "events": [control, treated], "n": [size, size]}
    prior = {"Intercept": credo.Normal(0, 5), "arm": credo.Normal(0, 2.5)}
    return credo.fit("events ~ arm", data, trials="n", prior=prior, robust=False, **options)


def _trial_errors(events):
    exact = exact_trial(*events)
    gaps = np.abs(fit_trial(*events).summary().to_numpy() - exact)
    return (gaps[:, 0] / exact[:, 1]).max(), (gaps[:, 2:4].T / exact[:, 1]).max(), gaps[:, 4].max()


def trials():
    heads("two-arm trials", "worst mean", "worst limit", "worst `p_positive`")
    errors = on_all_cores(_trial_errors, product(range(11), repeat=2))
    row("0 to 10 events in 100, in each arm", *(f"{e:.4f}" for e in np.max(errors, axis=0)))


def _random_problem(seed):
    """Uncentred and rare columns, rare events and strong effects. One in three has groups."""
    random, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    grouped = family != "multinomial" and random.random() < 1 / 3
    rows, groups = int(np.exp(random.uniform(np.log(10), np.log(2000)))), None
    if grouped:
        sizes = random.integers(2, random.integers(3, 22), random.integers(4, 40))
        rows, groups = sizes.sum(), np.repeat(np.arange(len(sizes)), sizes)
    columns = [
        random.normal(random.choice([0, 2]), 1, rows)
        if random.random() < 0.6
        else random.permutation(np.arange(rows) < max(rows * random.choice([0.03, 0.2, 0.5]), 2))
        for _ in range(random.integers(1, 6))
    ]
    X, trials = np.column_stack(columns).astype(float), np.ones(rows, int)
    if family == "binomial":
        trials = random.integers(1, 15, rows)
    classes, logged = 1 + 2 * (family == "multinomial"), family in FAMILIES[4:7]
    strength = random.choice([0.3, 0.8] if logged else [0.3, 1, 3])
    while True:
        a = (X - X.mean(axis=0)) @ random.normal(0, strength, (X.shape[1], classes))
        a += random.choice([-3, -1, 0, 1])
        if grouped:
            a += random.normal(0, random.choice([0.2, 0.7, 1.5]), (len(sizes), 1))[groups]
        y = _outcomes(family, a, np.exp(random.normal(0.5, 0.7)), trials, random)
        if len(np.unique(y)) >= max(classes, 2):
            return long_run.Regression(
                family, np.column_stack([np.ones(rows), X]), y, trials, groups
            )


def _fit(model):
    data = pd.DataFrame(model.X[:, 1:]).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    prior = {
        "Intercept": credo.Normal(0, long_run.INTERCEPT_SD),
        "*": credo.Normal(0, long_run.SLOPE_SD),
    }
    if model.family in long_run.PARAMETERS:
        prior[long_run.PARAMETERS[model.family]] = credo.LogNormal(*long_run.LOG_PARAMETER)
    if model.groups is not None:
        formula, data["g"], prior["sd"] = (
            formula + " + (1 | g)",
            model.groups,
            credo.HalfNormal(long_run.GROUP_SCALE),
        )
    options = {"trials": "n"} if model.family == "binomial" else {}
    with warnings.catch_warnings(record=True, action="always") as raised:
        fit = credo.fit(
            formula,
            data.assign(y=model.y, n=model.trials),
            family=model.family,
            prior=prior,
            robust=False,
            **options,
        )
    return fit, any(each.category is credo.ApproximationWarning for each in raised)


def random_case(seed):
    """The errors are those beyond two of the long run's own standard errors."""
    model = _random_problem(seed)
    (fit, warned), (exact, own) = _fit(model), long_run.summary(model, np.random.default_rng(seed))
    gaps = np.abs(fit.summary().to_numpy()[:, :4] - exact) / exact[:, 1:2]
    return {
        "method": fit.method,
        "warned": warned,
        "mean": (
            gaps[:, 0] - 0.7 * own.mean(axis=1)
        ).max(),  # a mean's error is a third of an end's
        "end": (gaps[:, 2:] - 2 * own).max(),
        "raw end": gaps[:, 2:].max(),
        "own": own.max(),
    }


def random_problems():
    found = pd.DataFrame(on_all_cores(random_case, range(200)))
    met, worst = (found["mean"] <= 0.05) & (found["end"] <= 0.1), found[["mean", "end"]].max(axis=1)
    heads("200 random problems", "result")
    row("methods", ", ".join(f"{n} {name}" for name, n in Counter(found["method"]).most_common()))
    row("meet the aim", f"{met.mean():.1%}")
    row(
        "limits within 0.1 sd, with nothing allowed for the long run's error",
        f"{(found['raw end'] <= 0.1).mean():.1%}",
    )
    row("worst error without a warning, in sds", worst[~found["warned"]].max())
    row(
        "warn; warn needlessly",
        f"{found['warned'].mean():.1%}; {(found['warned'] & met).mean():.1%}",
    )
    row(
        "the long run's worst standard error: median, largest",
        f"{found['own'].median():.3f}, {found['own'].max():.3f}",
    )
    return found


def _ranks(task):
    """The true coefficients' places in the posterior of rows that were drawn from the prior."""
    family, seed = task
    random, classes = (
        np.random.default_rng([seed, FAMILIES.index(family)]),
        1 + 2 * (family == "multinomial"),
    )
    X, truth, k = (
        random.standard_normal((30, 3)),
        random.standard_normal((classes, 4)),
        np.exp(random.normal(0.5, 0.7)),
    )
    y = _outcomes(family, truth[:, 0] + X @ truth[:, 1:].T, k, 6, random)
    prior = {"*": credo.Normal(0, 1), "Intercept": credo.Normal(0, 1)}
    if family in long_run.PARAMETERS:
        prior[long_run.PARAMETERS[family]] = credo.LogNormal(0.5, 0.7)
    if family == "multinomial":
        model = credo.BayesianLogisticRegression(prior).partial_fit(X, y, classes=[0, 1, 2])
        return model.posterior_.cdf((truth - truth.mean(axis=0)).ravel())
    model = (
        credo.BayesianLinearRegression(prior)
        if family == "gaussian"
        else credo.BayesianGLM(family, prior)
    )
    return model.fit(X, y, **({"trials": 6} if family == "binomial" else {})).posterior_.cdf(
        truth[0]
    )


def from_the_prior():
    heads("family", "95% coverage", "rank distance")
    for family in FAMILIES:
        ranks = np.sort(np.concatenate(on_all_cores(_ranks, product([family], range(1000)))))
        distance = np.abs(ranks - (np.arange(len(ranks)) + 0.5) / len(ranks)).max()
        row(family, np.mean(np.abs(ranks - 0.5) < 0.475), distance)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in (trials, random_problems, from_the_prior):
        if not sys.argv[1:] or table.__name__ in sys.argv[1:]:
            table()

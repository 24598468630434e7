"""The general families: coverage under the prior, and speed against their peers."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import credo
from benchmarks.timing import race

EVENT = {"event": "status == 2"}
# By name: a formula with a place for its terms, and keywords.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "student_t": ("real ~ {0}", {"family": "student_t"}),
    "spread": ("real ~ {0}; sigma ~ {0}", {"family": "gaussian"}),
    "censored": ("floored ~ {0}", {"family": "gaussian", "censor_below": 0}),
    "beta": ("share ~ {0}", {"family": "beta"}),
    "tweedie": ("cost ~ {0}", {"family": "tweedie"}),
    "ordinal": ("rating ~ {0}", {"family": "ordinal"}),
    "multinomial": ("label ~ {0}", {"family": "multinomial"}),
    "cloglog": ("status ~ {0}", {"family": "logistic", "link": "cloglog"}),
    "weibull": ("time ~ {0}", {"family": "weibull", **EVENT}),
    "lognormal": ("skewed ~ {0}", {"family": "lognormal"}),
    "cox": ("time ~ {0}", {"family": "cox", **EVENT}),
    "inflated": ("count ~ {0}; zero ~ {0}", {"family": "zero_inflated_poisson"}),
    "inflated nb": ("wide ~ {0}", {"family": "zero_inflated_negative_binomial"}),
    "hurdle": ("count ~ {0}; zero ~ {0}", {"family": "hurdle_poisson"}),
    "hurdle nb": ("wide ~ {0}", {"family": "hurdle_negative_binomial"}),
    "hurdle gamma": ("spent ~ {0}", {"family": "hurdle_gamma"}),
    "hurdle lognormal": ("paid ~ {0}", {"family": "hurdle_lognormal"}),
    "beta binomial": ("hits ~ {0}", {"family": "beta_binomial", "trials": "tries"}),
}


def outcomes(a: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """One of each kind, for this linear predictor."""
    count, mean = len(a), np.exp(a)
    event, end = mean * random.weibull(1.5, count), random.exponential(3, count)
    kept, rating = random.random(count) > 0.3, a * 2 + random.logistic(size=count)
    real = 2 * a + random.standard_t(8, count)
    return {
        "real": real,
        "floored": np.maximum(real, 0),
        "share": random.beta(8 * expit(a), 8 * expit(-a)),
        "cost": random.gamma(random.poisson(mean**0.5), mean**0.5),
        "skewed": mean * random.lognormal(0, 0.5, count),
        "rating": 1 + np.searchsorted([-1.5, 0, 1.5], rating),
        "label": np.array(list("abc"))[(random.gumbel(size=(3, count)) + [-a, 0 * a, a]).argmax(0)],  # noqa: RUF005
        "time": np.minimum(event, end),
        "status": 1 + (event < end),
        "count": kept * random.poisson(3 * mean),
        "wide": kept * random.negative_binomial(3, 3 / (3 + 5 * mean)),
        "spent": kept * random.gamma(3, mean / 3),
        "paid": kept * mean * random.lognormal(0, 0.5, count),
        "tries": (tries := random.integers(5, 30, count)),
        "hits": random.binomial(tries, random.beta(8 * expit(a), 8 * expit(-a))),
    }


def table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(1)
    x, g, site = random.normal(5, 2, rows), random.random(rows) < 0.3, random.integers(8, size=rows)
    a = 0.3 * (x - 5) + 0.4 * g + 0.15 * np.linspace(-1, 1, 8)[site]
    columns = {"x": x, "g": np.where(g, "b", "a"), "site": [f"s{at}" for at in site]}
    return pd.DataFrame(columns | outcomes(a, random))


def _from_the_prior(family: str, random: np.random.Generator) -> tuple[dict[str, Any], ...]:
    """A table, the priors and the true values."""
    x, (start, slope, zero) = random.normal(size=80), random.normal([0.7, 0, -0.7], 0.5)
    a, log = start + slope * x, credo.LogNormal
    prior, true = (
        {"*": credo.Normal(0, 0.5), "Intercept": credo.Normal(0.7, 0.5)},
        {"x": slope, "Intercept": start},
    )
    end, mean = random.exponential(6, 80), np.exp(a)

    def drawn(name: str, centre: float, sd: float = 0.4) -> float:
        prior[name], true[name] = log(centre, sd), random.lognormal(centre, sd)
        return true[name]

    if family == "student_t":
        y = a + drawn("sigma", 0) * random.standard_t(drawn("nu", 1.5, 0.7), 80)
    elif family == "beta":
        y = np.clip(random.beta(*drawn("precision", 3) * expit([a, -a])), 1e-12, 1 - 1e-12)
    elif family == "tweedie":
        phi, p = drawn("dispersion", 0), true.setdefault("power", random.uniform(1.01, 1.99))
        counts = random.poisson(mean ** (2 - p) / phi / (2 - p))
        y = random.gamma(counts * (2 - p) / (p - 1), phi * (p - 1) * mean ** (p - 1))
    elif family == "ordinal":
        cuts = np.sort(random.normal(0, 1.5, 3))
        y = np.searchsorted(cuts, slope * x + random.logistic(size=80))
        prior = {"*": prior["*"], "cut": credo.Normal(0, 1.5)}
        true = {"x": slope} | {f"cut[{at}|{at + 1}]": cut for at, cut in enumerate(cuts)}
        if len(set(y)) < 4:  # leaving out data sets by their outcomes keeps the coverage
            return _from_the_prior(family, random)
    elif family in ("weibull", "lognormal"):
        errors = -random.gumbel(size=80) if family == "weibull" else random.normal(size=80)
        y = np.exp(a + drawn("sigma", -0.3) * errors)
    elif family == "cox":
        y, prior, true = (
            (random.exponential(size=80) * np.exp(-slope * x)) ** 0.7 * 2,
            {"*": prior["*"]},
            {"x": slope},
        )
    else:
        shape = drawn("shape", 1) if family.endswith("binomial") else 1e9
        draws = random.poisson(mean * random.gamma(shape, 1 / shape, (400, 80)))
        y = draws[(draws > 0).argmax(axis=0) * family.startswith("hurdle"), np.arange(80)]
        y = y * (random.random(80) > expit(zero))
        prior["zero:Intercept"], true["zero:Intercept"] = credo.Normal(-0.7, 0.5), zero
    if family in ("weibull", "lognormal", "cox"):
        return {"x": x, "y": np.minimum(y, end), "seen": y < end}, prior, true
    return {"x": x, "y": y}, prior, true


def coverage(repeats: int = 400) -> None:
    print("| family | 95% intervals that cover | of | fits that warned |\n|---|---|---|---|")
    for family in (
        "student_t",
        "beta",
        "tweedie",
        "ordinal",
        "weibull",
        "lognormal",
        "cox",
        "zero_inflated_poisson",
        "zero_inflated_negative_binomial",
        "hurdle_poisson",
        "hurdle_negative_binomial",
    ):
        random, covered, warned = np.random.default_rng(0), list[bool](), 0
        for _ in range(repeats):
            data, prior, true = _from_the_prior(family, random)
            with warnings.catch_warnings(record=True, action="always") as raised:
                fit = credo.fit(
                    "y ~ x",
                    data,
                    family=family,
                    prior=prior,
                    event="seen" if "seen" in data else None,
                )
            found = fit.summary().loc[list(true)]
            covered += list((found["lower"] < pd.Series(true)) & (pd.Series(true) < found["upper"]))
            warned += any(each.category is credo.ApproximationWarning for each in raised or ())
        print(f"| {family} | {np.mean(covered):.1%} | {len(covered):,} | {warned} |", flush=True)


def _row(case: str, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]]) -> None:
    times = {name: run.seconds for name, run in race({"": ours} | peers).items()}
    own = times.pop("")
    name = min(times, key=times.__getitem__)
    print(
        f"| {case} | {own:.2f} | {name} | {times[name]:.2f} | {times[name] / own:.1f} |", flush=True
    )


def speed() -> None:
    import glum
    import lifelines
    from sklearn.linear_model import TweedieRegressor
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    print("| case | credo, s | fastest peer | its time, s | times faster |\n|---|---|---|---|---|")
    random = np.random.default_rng(0)
    X = random.normal(size=(1_000_000, 50))
    a = X @ random.normal(0, 0.08, 50)
    for family, power, y in (
        ("gamma", 2, random.gamma(2, np.exp(a) / 2)),
        ("tweedie", 1.5, outcomes(a, random)["cost"]),
    ):
        models = {
            "credo": credo.BayesianGLM(family, power=power if power < 2 else None),
            "glum": glum.GeneralizedLinearRegressor(
                family=glum.TweedieDistribution(power), alpha=0
            ),
        } | {
            f"scikit-learn, {s}": TweedieRegressor(power=power, alpha=0, solver=s)
            for s in ("lbfgs", "newton-cholesky")
        }
        fits = {name: partial(model.fit, X, y) for name, model in models.items()}
        _row(f"{family}, 1,000,000 x 50", fits.pop("credo"), fits)
    columns = pd.DataFrame(X[:100_000, :20]).add_prefix("x")
    y, terms = (
        outcomes(columns.to_numpy() @ random.normal(0, 0.15, 20), random),
        " + ".join(columns),
    )
    times, rated = (
        columns.assign(time=y["time"], seen=y["status"] == 2),
        columns.assign(y=y["rating"]),
    )
    ordered = OrderedModel(rated["y"], columns, distr="logit")
    _row(
        "ordinal, 100,000 x 20",
        partial(credo.fit, f"y ~ {terms}", rated, family="ordinal"),
        {
            f"statsmodels, {m}": partial(ordered.fit, method=m, disp=False)
            for m in ("bfgs", "lbfgs")
        },
    )
    for family, peer in (("weibull", lifelines.WeibullAFTFitter), ("cox", lifelines.CoxPHFitter)):
        ours = partial(credo.fit, f"time ~ {terms}", times, family=family, event="seen")
        _row(
            f"{family}, 100,000 x 20",
            ours,
            {"lifelines": partial(peer().fit, times, "time", "seen")},
        )


if __name__ == "__main__":
    {"coverage": coverage, "speed": speed}[sys.argv[1]]()

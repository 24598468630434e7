"""Accuracy against reference posteriors and by simulation. Arguments pick tables by name."""

import pickle
import sys
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import BayesianRidge, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import credo
from benchmarks import ordinary, reference
from credo import BayesianLinearRegression as Linear
from credo import BayesianLogisticRegression as Classifier


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def heads(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def _against(name, method, summary, truth):
    (means, sds), (ends, beyond) = (
        reference.errors(summary, truth),
        reference.end_errors(summary, truth),
    )
    row(
        name,
        method,
        f"{means:.3f}" + " **off**" * int(means > 0.05),
        f"{sds:.1%}",
        f"{ends:.3f}" + " **off**" * int(beyond > 0.1),
    )


def posteriors():
    heads(
        "case",
        "method",
        "worst mean error, in sds",
        "worst sd error",
        "worst interval limit, in sds",
    )
    for name, formula, data, prior, truth in reference.posteriordb_cases():
        _against(
            name, "exact", credo.fit(formula, data, prior=prior, robust=False).summary(0.9), truth
        )
    for name in reference.LOGISTIC:
        for method in ("auto", "ep", "laplace"):
            model, _, _, truth = reference.logistic_case(name, method)
            _against(
                name, model.method_ + ", as asked" * (method != "auto"), model.summary(), truth
            )
    wide = reference.values("reference/nuts-wide")
    for name in ("insurance", "quine", *reference.GROUPED, *wide):
        fit, truth = (reference.wide_fit if name in wide else reference.nuts_fit)(name)
        _against(name, fit.method, fit.summary(), truth)
    _against("eight schools", "exact", *reference.eight_schools(0.9)[1:])


def digits():
    heads("check", "result")
    found = {name: reference.nist_digits(name) for name in reference.values("data/nist/certified")}
    row(
        "NIST: fewest correct digits",
        ", ".join(f"{name} {value:.1f}" for name, value in found.items()),
    )
    truth = reference.values("reference/r")["mcycle"]
    curve = credo.fit("accel ~ s(times, k=20)", reference.path("mcycle"), robust=False).predict(
        pd.DataFrame(truth["at"]), "mean"
    )
    worst = (
        ((curve["mean"] - truth["fit"]).abs() / truth["se"]).max(),
        (curve["sd"] / truth["se"] - 1).abs().max(),
    )
    row(
        "mcycle against mgcv",
        f"curve within {worst[0]:.2f} standard errors; those within {worst[1]:.0%}",
    )
    model, X, y, _ = reference.logistic_case("pima")
    X, y, elpd = X.to_numpy(), y.to_numpy(), model.loo(X, y).elpd
    refits = sum(
        credo.log_density_scorer(model.fit(np.delete(X, at, 0), np.delete(y, at)), X[[at]], y[[at]])
        for at in range(len(y))
    )
    row("`loo` on pima against 532 refits", f"{elpd:.3f} against {refits:.3f}")


def _held_out(models, rows, slopes_of, repeats):
    """Each model's coverage and mean log density."""
    random, scores = np.random.default_rng(0), []
    for _ in range(repeats):
        slopes = slopes_of(random)
        X = random.standard_normal((rows + 100, len(slopes)))
        y = X @ slopes + random.standard_normal(rows + 100)
        for model in models:
            model.fit(X[:rows], y[:rows])
            new = (
                model.predictive(X[rows:])
                if isinstance(model, Linear)
                else stats.norm(*model.predict(X[rows:], True))
            )
            scores.append(
                [np.mean(np.abs(new.cdf(y[rows:]) - 0.5) < 0.475), new.logpdf(y[rows:]).mean()]
            )
    return np.reshape(scores, (repeats, -1)).mean(axis=0).tolist()


def coverage():
    heads(
        "rows, columns",
        "`Shrinkage()` coverage",
        "log score",
        "`BayesianRidge` coverage",
        "log score",
    )
    for rows, columns in ((8, 3), (30, 20), (20, 50), (200, 10)):
        row(
            f"{rows}, {columns}",
            *_held_out(
                [Linear(), BayesianRidge()],
                rows,
                lambda r, p=columns: r.normal(0, 1.5 / p**0.5, p),
                400,
            ),
        )


def relevance():
    heads("rows", "`ARD()` coverage", "log score", "`Shrinkage()` coverage", "log score")
    for rows in (20, 50, 200):
        row(
            rows,
            *_held_out(
                [Linear(credo.ARD(), method="ep"), Linear()],
                rows,
                lambda _: np.append([2, -1.5, 1], np.zeros(47)),
                20,
            ),
        )


def log_loss():
    heads("data", "credo", "`LogisticRegressionCV`", "the same, tuned for log loss")
    for name in ("pima", "sonar", "ionosphere", "german_credit"):
        data, folds = reference.table(name), StratifiedKFold(5, shuffle=True, random_state=0)
        X, y = pd.get_dummies(data.iloc[:, :-1], dtype=float), data.iloc[:, -1]
        peers = [
            make_pipeline(StandardScaler(), LogisticRegressionCV(scoring=s, max_iter=1000))
            for s in ("accuracy", "neg_log_loss")
        ]
        row(
            name,
            *(
                -cross_val_score(m, X, y, cv=folds, scoring="neg_log_loss").mean()
                for m in (Classifier(), *peers)
            ),
        )


def curves_and_groups():
    heads("simulated", "95% intervals that hold the truth")
    random, hits = np.random.default_rng(0), {}
    for repeat in range(60):
        x, g, effects = random.uniform(-1, 1, 200), np.arange(200) % 20, random.normal(0, 0.8, 20)
        curve, noise = np.sin((2 + repeat % 5) * x + repeat), random.normal(0, 0.5, 200)
        band = credo.fit("y ~ s(x)", {"x": x, "y": curve + noise}).predict({"x": x}, "mean")
        found = {"curves": (band, curve)}
        for name, y in (
            ("Gaussian", effects[g] + noise),
            ("logistic", random.binomial(1, expit(effects[g]))),
        ):
            found[f"{name} group effects"] = (
                credo.fit("y ~ (1 | g)", {"g": g, "y": y}).group_effects(),
                effects,
            )
        for name, (table, truth) in found.items():
            hits.setdefault(name, []).append(
                np.mean((table["lower"] < truth) & (truth < table["upper"]))
            )
    for name, shares in hits.items():
        row(name, np.mean(shares))


def streams():
    heads(
        "logistic 100,000 x 20, in batches of 100",
        "worst mean error, in sds",
        "worst sd error",
        "refused",
    )
    random = np.random.default_rng(0)
    X = random.standard_normal((100_000, 20))
    y = random.binomial(1, expit(X @ random.normal(0, 0.3, 20)))
    whole = Classifier().fit(X, y).posterior_
    for name, order in (
        ("shuffled", np.arange(len(y))),
        ("sorted by label", np.argsort(y, kind="stable")),
    ):
        model, taken = Classifier(), 0
        with suppress(credo.CredoError):
            for at in np.split(order, 1000):
                model.partial_fit(X[at], y[at], classes=[0, 1])
                taken += len(at)
        if taken < len(y):
            row(name, "", "", f"after {taken:,} rows")
            continue
        found = model.posterior_
        mean_error = np.abs((found.mean() - whole.mean()) / whole.std()).max()
        row(name, mean_error, f"{np.abs(found.std() / whole.std() - 1).max():.1%}", "no")


def forgetting():
    heads(
        "a million single rows, `forgetting=0.99`, one column idle",
        "finite throughout",
        "state, first and last",
    )
    random, model, sizes = np.random.default_rng(0), Linear(forgetting=0.99), []
    finite = True
    for batch in range(1000):
        X = random.standard_normal((1000, 5)) * [1, 1, 1, 1, batch == 0]
        y = X[:, 0] + random.standard_normal(1000)
        for at in range(1000):
            model.partial_fit(X[at : at + 1], y[at : at + 1])
        finite &= bool(np.isfinite(model.predict(X[:1] + 1, return_std=True)).all())
        sizes.append(len(pickle.dumps(model._model.memory)))
    row("default priors", "yes" if finite else "no", f"{sizes[0]} and {sizes[-1]} bytes")


def ordinary_warnings():
    heads("data", "formula", "warning")
    for name, formula, options in ordinary.MODELS:
        with warnings.catch_warnings(record=True, action="always") as raised:
            credo.fit(formula, reference.path(name), **options)
        for each in raised:
            row(name, formula, f"{each.category.__name__}: {each.message}")


TABLES = [coverage, relevance, curves_and_groups, streams, forgetting]
TABLES = [posteriors, digits, log_loss, ordinary_warnings] * reference.SHARED.is_dir() + TABLES

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for table in TABLES:
        if not sys.argv[1:] or table.__name__ in sys.argv[1:]:
            table()

"""credo's estimators against scikit-learn, glum, river and bayesianbandits."""

from functools import partial

import numpy as np
from sklearn import linear_model as sk

import credo
from benchmarks import reference
from benchmarks.problems import MILLION, estimator, posterior_sds, simulate
from benchmarks.tables import ratio_row
from benchmarks.timing import Measured, once, race


def gap(peer, model):
    """The worst distance of a peer's slopes from credo's, in posterior sds."""
    return np.abs((peer.coef_.ravel() - model.coef_.ravel()) / model.posterior_.std()[1:]).max()


def agreement(model, *peers, within=0.1):
    def check():
        assert max(gap(peer, model) for peer in peers) < within

    return check


def linear_case(rows, columns, against):
    X, y = simulate("gaussian", rows, columns)
    model, peers = estimator("gaussian"), {"BayesianRidge": sk.BayesianRidge(), "Ridge": sk.Ridge()}
    calls = {name: partial(peer.fit, X, y) for name, peer in peers.items()}
    calls["X.T @ X"] = partial(np.matmul, X.T, X)
    # With few rows the two priors differ enough to show.
    within = 0.1 if rows > columns else 0.5
    runs = race(
        {"": partial(posterior_sds, model, X, y)} | {name: calls[name] for name in against},
        agreement(model, *(peers[name] for name in against if name in peers), within=within),
    )
    for name in against:
        ratio_row(f"linear {rows:,} x {columns:,}", name, runs[""], runs[name])


def linear():
    linear_case(MILLION, 100, ["BayesianRidge", "Ridge", "X.T @ X"])
    linear_case(MILLION, 20, ["BayesianRidge"])
    linear_case(50_000, 1000, ["BayesianRidge"])
    linear_case(500, 8, ["BayesianRidge"])


def wide():
    linear_case(500, 20_000, ["BayesianRidge"])


def loosest(make, X, y, mode, patience=np.inf):
    """The peer at the loosest tolerance that leaves it within 0.1 sd of the mode, and its time."""
    for tolerance in 10.0 ** -np.arange(2, 9, 0.5):
        peer = make(tolerance)
        seconds = once(partial(peer.fit, X, y), memory=False).seconds
        if gap(peer, mode) < 0.1:
            return seconds, tolerance
        if seconds > patience:
            break
    return np.inf, None


def point_estimators(family):
    from glum import GeneralizedLinearRegressor

    kind = (
        partial(sk.LogisticRegression, C=np.inf)
        if family == "logistic"
        else partial(sk.PoissonRegressor, alpha=0)
    )
    name = "binomial" if family == "logistic" else family
    return {
        "scikit-learn lbfgs": lambda tol: kind(tol=tol, max_iter=1000),
        "scikit-learn newton-cholesky": lambda tol: kind(tol=tol, solver="newton-cholesky"),
        "glum": lambda tol: GeneralizedLinearRegressor(family=name, alpha=0, gradient_tol=tol),
    }


def against_the_fastest(case, family, X, y):
    model = estimator(family)
    mode = credo.BayesianGLM(family, credo.Normal(0, 100), method="laplace").fit(X, y)
    best, chosen = np.inf, None
    for name, make in point_estimators(family).items():
        seconds, tolerance = loosest(make, X, y, mode, patience=best)
        if seconds < best:
            best, chosen = seconds, (f"{name}, tol {tolerance:.0e}", make(tolerance))
    calls = {"": partial(posterior_sds, model, X, y), "peer": partial(chosen[1].fit, X, y)}
    # The peer is within 0.1 sd of the mode; shrinkage and skew move credo's mean a little more.
    runs = race(calls, agreement(model, chosen[1], within=0.5), budget=12)
    ratio_row(case, chosen[0], runs[""], runs["peer"])


def logistic():
    for columns in (100, 20):
        for label, options in (
            ("", {}),
            (", correlated", {"correlation": 0.9}),
            (", 1% events", {"level": -5.1}),
        ):
            X, y = simulate("logistic", MILLION, columns, **options)
            case = f"logistic 1,000,000 x {columns}{label}"
            against_the_fastest(case, "logistic", X, y)


def poisson():
    against_the_fastest("Poisson 1,000,000 x 50", "poisson", *simulate("poisson", MILLION, 50))


def many_columns():
    X, y = simulate("logistic", 50_000, 1000)
    mode = credo.BayesianLogisticRegression(credo.Normal(0, 100), method="laplace").fit(X, y)
    make = point_estimators("logistic")["scikit-learn newton-cholesky"]
    peer, model = make(loosest(make, X, y, mode)[1]), estimator("logistic", method="laplace")
    calls = {"": partial(posterior_sds, model, X, y), "peer": partial(peer.fit, X, y)}
    # With 50 rows a column the default prior shrinks the slopes, so the check uses a wide one.
    runs = race(calls, agreement(mode, peer))
    ratio_row("logistic 50,000 x 1,000, Laplace", "newton-cholesky", runs[""], runs["peer"])


def small_logistic():
    X, y = simulate("logistic", 500, 8)
    model, peer = estimator("logistic"), sk.LogisticRegressionCV(scoring="neg_log_loss")
    calls = {"": partial(posterior_sds, model, X, y), "peer": partial(peer.fit, X, y)}
    runs = race(calls, agreement(model, peer, within=1))  # the peer picks from ten penalties
    ratio_row("logistic 500 x 8", "LogisticRegressionCV", runs[""], runs["peer"])
    if reference.SHARED.is_dir():
        model, X, y, _ = reference.logistic_case("sonar", "ep")
        X, y, peer = X.to_numpy(), y.to_numpy(), sk.LogisticRegression()
        runs = race({"": partial(posterior_sds, model, X, y), "peer": partial(peer.fit, X, y)})
        ratio_row("EP on sonar", "LogisticRegression", runs[""], runs["peer"])


def prediction():
    X, y = simulate("gaussian", MILLION, 100)
    model, peer = (
        m.fit(X[:100_000], y[:100_000])
        for m in (credo.BayesianLinearRegression(), sk.BayesianRidge())
    )
    assert np.allclose(
        model.predict(X[:99], True), peer.predict(X[:99], return_std=True), atol=0.01
    )
    runs = race(
        {
            "": partial(model.predict, X, return_std=True),
            "peer": partial(peer.predict, X, return_std=True),
            "intervals": lambda: model.predictive(X).interval(),
        }
    )
    ratio_row("mean and sd, 1,000,000 x 100", "BayesianRidge", runs[""], runs["peer"])
    ratio_row("95% intervals, the same rows", "its mean and sd", runs["intervals"], runs[""])


def single_rows():
    from bayesianbandits import NormalRegressor
    from river.linear_model import BayesianLinearRegression

    X, y = simulate("gaussian", 2000, 20)
    records, last = [dict(enumerate(row)) for row in X.tolist()], {}

    def by_arrays(name, model):
        for at in range(len(y)):
            model.partial_fit(X[at : at + 1], y[at : at + 1])
            last[name] = model.predict(X[at : at + 1])[0]

    def by_records():
        model = BayesianLinearRegression(alpha=1, beta=1)
        for record, outcome in zip(records, y.tolist(), strict=True):
            model.learn_one(record, outcome)
            last["river"] = model.predict_one(record)

    ours = partial(
        credo.BayesianLinearRegression, credo.Normal(0, 1), noise_sd=1, fit_intercept=False
    )
    calls = {
        "": lambda: by_arrays("", ours()),
        "river": by_records,
        "bayesianbandits": lambda: by_arrays("bayesianbandits", NormalRegressor(1.0, 1.0)),
    }
    runs = race(calls, lambda: np.testing.assert_allclose(list(last.values()), last[""]), budget=8)
    each = {name: Measured(run.seconds / len(y), run.megabytes) for name, run in runs.items()}
    for name in ("river", "bayesianbandits"):
        ratio_row("update and predict one row, 20 columns", name, each[""], each[name])


CASES = [linear, wide, logistic, poisson, many_columns, small_logistic, prediction, single_rows]

"""Laplace, EP and the classifier, against quadrature and direct optimisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp
from simulate import distance, problem

import credo
from credo import BayesianLogisticRegression as Classifier
from credo import Normal

FIXED = {"prior": Normal(0, 2), "intercept_prior": Normal(0, 2)}


def test_laplace_is_the_mode_and_its_curvature():
    X, y, _ = problem("logistic", 50)
    F = np.column_stack([np.ones(50), X + 20])
    mode = optimize.root(lambda w: F.T @ (y - expit(F @ w)) - w / 4, np.zeros(4), tol=1e-13).x
    chance = expit(F @ mode)
    S = np.linalg.inv(F.T * (chance * (1 - chance)) @ F + np.eye(4) / 4)
    peak = log_expit((2 * y - 1) * (F @ mode)).sum() + stats.norm(0, 2).logpdf(mode).sum()
    model = Classifier(method="laplace", **FIXED).fit(X + 20, y)
    assert_allclose(model.posterior_.mean(), mode, atol=1e-8)
    assert_allclose(model.posterior_.cov(), S, rtol=1e-5)
    assert model.log_evidence_ == pytest.approx(peak + np.linalg.slogdet(2 * np.pi * S)[1] / 2)
    a, v = F @ mode, np.diag(F @ S @ F.T)
    assert_allclose(model.predict_proba(X + 20, "plugin")[:, 1], expit(a), atol=1e-7)
    shortcut = expit(a / np.sqrt(1 + np.pi * v / 8))
    assert_allclose(model.predict_proba(X + 20, "probit")[:, 1], shortcut, atol=1e-6)
    exact = stats.norm(a[0], v[0] ** 0.5).expect(expit)
    assert model.predict_proba(X + 20)[0, 1] == pytest.approx(exact, abs=1e-6)


def on_a_grid(x, y, log_prior):
    b, w = (axis.ravel() for axis in np.mgrid[-6:6:0.03, -8:14:0.03])
    logs = log_expit((2 * y - 1) * (b[:, None] + w[:, None] * x)).sum(axis=1) + log_prior(b, w)
    weights = np.exp(logs - logsumexp(logs))
    mean = np.array([b, w]) @ weights
    return (
        mean,
        np.sqrt(np.array([b, w]) ** 2 @ weights - mean**2),
        logsumexp(logs) + 2 * np.log(0.03),
    )


def test_ep_and_check_recover_a_skewed_posterior():
    X, y, _ = problem("logistic", 16, 1, seed=3)
    mean, sd, evidence = on_a_grid(X[:, 0], y, lambda b, w: stats.norm(0, 2).logpdf([b, w]).sum(0))
    ep, laplace = (Classifier(method=method, **FIXED).fit(X, y) for method in ("ep", "laplace"))
    assert_allclose(ep.posterior_.mean() / sd, mean / sd, atol=0.01)
    assert abs(ep.log_evidence_ - evidence) < abs(laplace.log_evidence_ - evidence) < 0.1
    verdict = laplace.check(X, y)
    assert not verdict.ok
    assert "method='refined'" in str(verdict).replace("\n", " ")
    assert_allclose(verdict.summary()[["mean", "sd"]].T / sd, [mean, sd] / sd, atol=0.02)


def test_shrinkage_learns_its_scale():
    X, y, _ = problem("logistic", 40, 1)
    x = (X[:, 0] - X.mean()) / X.std()
    scales = np.exp(np.arange(-8, 6, 0.1))

    def log_prior(b, w):
        grid, where = np.unique(w, return_inverse=True)
        cells = np.diff(
            stats.norm(0, scales[:, None]).cdf(np.append(grid, grid[-1] + 0.03) - 0.015)
        )
        slope = (2 * stats.t(4, scale=2.5).pdf(scales) * scales * 0.1) @ cells / 0.03
        return stats.norm(0, 10).logpdf(b) + np.log(slope)[where]

    mean, sd, evidence = on_a_grid(x, y, log_prior)
    model = Classifier().fit(x[:, None], y)
    assert_allclose(model.posterior_.mean() / sd, mean / sd, atol=0.03)
    assert_allclose(model.posterior_.std(), sd, rtol=0.03)
    assert model.log_evidence_ == pytest.approx(evidence, abs=0.03)


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (-1.0, 1.0), (3, 7)])
def test_labels_of_any_type(labels):
    X, y, _ = problem("logistic")
    model = Classifier().fit(X, np.array(labels)[y])
    assert_allclose(model.coef_, Classifier().fit(X, y).coef_)
    assert set(model.predict(X)) == set(labels)
    assert_allclose(expit(model.decision_function(X)), model.predict_proba(X)[:, 1])


def test_no_class_of_the_multinomial_is_special():
    X, y, _ = problem("multinomial")
    model, renamed = (
        Classifier(method="corrected_laplace").fit(X, labels) for labels in (y, (y + 1) % 3)
    )
    assert model.posterior_.names[4:6] == ["1:Intercept", "1:x0"]
    assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-12)
    assert_allclose(np.roll(model.coef_, 1, axis=0), renamed.coef_, atol=1e-5)


def test_a_rare_column_that_the_sample_misses_is_still_refined():
    X, y, _ = problem("logistic", 50_000, 3)
    rare = np.zeros(len(y))
    rare[[*np.flatnonzero(y == 0)[:4], np.flatnonzero(y)[0]]] = 1
    X = np.column_stack([X, rare])
    model = Classifier(**FIXED).fit(X, y)
    assert model.method_ == "refined"
    assert distance(model, Classifier(method="laplace", **FIXED).fit(X, y))[0] > 0.05
    assert max(distance(model, Classifier(method="ep", **FIXED).fit(X, y))) < 0.03


def test_more_columns_than_rows(random, monkeypatch):
    X, y = random.normal(size=(25, 420)), np.arange(25) % 2
    folded = Classifier(Normal(0.01, 0.1)).fit(X, y)
    monkeypatch.setattr("credo.engine.likelihood.row_space.LARGE_MATRIX", 10**9)
    direct = Classifier(Normal(0.01, 0.1)).fit(X, y)
    assert max(distance(folded, direct)) < 2e-3
    assert_allclose(folded.predict_proba(X + 0.5), direct.predict_proba(X + 0.5), atol=2e-3)


def test_ard_shrinks_idle_columns(random):
    X = random.normal(size=(150, 12))
    y = random.binomial(1, expit(2 * X[:, 0]))
    sparse, shared = Classifier(credo.ARD()).fit(X, y), Classifier().fit(X, y)
    assert np.abs(sparse.coef_[0, 1:]).sum() < 0.6 * np.abs(shared.coef_[0, 1:]).sum()
    assert abs(sparse.coef_[0, 0] - 2) < 3 * sparse.posterior_.std()[1]


@pytest.mark.parametrize(
    ("limit", "method"), [("ep.SWEEPS", "ep"), ("newton._NEWTON_STEPS", "laplace")]
)
def test_a_fit_that_has_not_converged_goes_on_or_is_refused(monkeypatch, limit, method):
    monkeypatch.setattr(f"credo.engine.factors.{limit}", 1)
    X, y, _ = problem("logistic", 30)
    with pytest.raises(credo.CredoError, match="did not converge"):
        Classifier(method=method, **FIXED).fit(X, y)
    hindered = Classifier(**FIXED).fit(X, y)
    monkeypatch.undo()
    assert hindered.method_ == "refined"
    assert max(distance(hindered, Classifier(method="refined", **FIXED).fit(X, y))) < 0.03

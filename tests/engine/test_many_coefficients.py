"""The variational fit, with a covariance and without."""

import numpy as np
import pytest
from scipy import sparse
from simulate import FAMILIES, TABLE, distance, estimator, problem, take

import credo
from benchmarks.production import embeddings, hashed
from credo import limits

PRIOR = credo.Normal(0, 0.5)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "gaussian"])
@pytest.mark.parametrize("prior", [PRIOR, "auto"])
@pytest.mark.parametrize(("method", "sds"), [("variational", 0.06), ("matrix_free", 0.2)])
def test_it_agrees_with_the_other_methods(family, prior, method, sds, random):
    X, y, extras = problem(family, 1500, 30)
    X, weights = 3 + X * random.uniform(0.5, 2, 30), random.integers(0, 3, 1500)
    exact, found = (
        estimator(family, prior, method=name).fit(X, y, weights, **extras)
        for name in ("corrected_laplace", method)
    )
    means, widths = distance(found, exact)
    assert means < 0.06
    # It holds the hyperparameters at their mode, so its widths are those of the likeliest
    # component.
    whole = exact._model.posteriors[0]
    alone = np.sqrt(whole.diagonals[whole.weights.argmax()] / whole.variance).min()
    assert widths < sds + 1 - alone
    new = [m.predictive(X[:50], "mean", **take(extras, slice(50))) for m in (found, exact)]
    assert np.abs((new[0].mean() - new[1].mean()) / new[1].std()).max() < 0.1
    if method == "variational":
        assert found.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1)


def test_the_linear_model_against_dense_algebra(monkeypatch, random):
    X = sparse.random_array((3000, 400), density=0.02, rng=random, format="csr")
    y = X @ random.normal(0, 0.5, 400) + random.normal(size=3000)
    covariance = np.linalg.inv((X.T @ X).toarray() + 4 * np.eye(400))
    monkeypatch.setattr(limits, "MATRIX_BYTES", 2**20)
    with pytest.warns(credo.ApproximationWarning):
        model = estimator("gaussian", PRIOR, noise_sd=1, fit_intercept=False).fit(X, y)
    sds = np.sqrt(covariance.diagonal())
    assert model.method_ == "matrix_free"
    assert np.abs((model.coef_ - covariance @ (X.T @ y)) / sds).max() < 0.01
    np.testing.assert_allclose(model.posterior_.std(), sds, rtol=0.05)


def test_hashed_columns_against_expectation_propagation(tmp_path):
    X, y = hashed(6000, 400)
    exact, found = (estimator("logistic", PRIOR, method=m).fit(X, y) for m in ("ep", "matrix_free"))
    assert distance(found, exact)[0] < 0.05
    found.save(tmp_path / "model.credo")
    ratios = credo.load(tmp_path / "model.credo").predictive(X, "link").std()
    assert np.mean(np.abs(ratios / exact.predictive(X, "link").std() - 1) < 0.15) > 0.9


@pytest.mark.parametrize("family", ["logistic", "multinomial"])
def test_what_needs_the_covariance_is_refused(family):
    X, y, _ = problem(family, 300)
    model = estimator(family, method="matrix_free").fit(X, y)
    before = model.predict_proba(X)
    for call in (
        model.posterior_.cov,
        model.predictive(X[:3]).cov,
        model.predictive(X[:3], "mean").cov,
        lambda: model.loo(X, y),
        lambda: model.check(X, y),
        lambda: model.partial_fit(X, y),
        lambda: model.merge(model),
    ):
        with pytest.raises(credo.CredoError, match=r"full covariance.*means, sds"):
            call()
    np.testing.assert_array_equal(model.predict_proba(X), before)
    assert model.log_evidence_ is None


def test_a_formula_fit_says_what_is_approximate():
    fit = credo.fit("y ~ x + g", TABLE, method="matrix_free")
    exact = credo.fit("y ~ x + g", TABLE).summary()
    assert "sds from draws" in str(fit)
    assert ((fit.summary()["mean"] - exact["mean"]) / exact["sd"]).abs().max() < 0.15
    with pytest.raises(credo.CredoError, match="sandwich needs the full"):
        credo.fit("y ~ x + g", TABLE, method="matrix_free", robust=True)
    with pytest.raises(credo.CredoError, match="no groups"):
        credo.fit("won ~ x + (1 | g)", TABLE, method="matrix_free")


@pytest.mark.filterwarnings("ignore::credo.ApproximationWarning")
def test_many_classes_take_it_by_default_and_can_be_updated():
    X, y = embeddings(1500, 80, 8)
    with pytest.warns(credo.ApproximationWarning):
        model, later = (estimator("multinomial").fit(X[:rows], y[:rows]) for rows in (1500, 1000))
    later.partial_fit(X[1000:], y[1000:])
    assert model.method_ == "variational"
    assert max(distance(later, model)) < 0.05
    assert model.loo(X, y).elpd < np.log(model.predict_proba(X)[np.arange(1500), y]).sum()

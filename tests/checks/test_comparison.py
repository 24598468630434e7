import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax
from simulate import TABLE, problem

import credo
from credo import CredoError
from credo.engine.refine.psis import smoothed_weights

FITS = {formula: credo.fit(formula, TABLE) for formula in ("y ~ g", "y ~ x", "y ~ 1 + h")}


def test_compare():
    table = credo.compare(FITS, TABLE)
    assert list(table.index) == list(FITS)
    pointwise = np.array([fit.loo(TABLE).pointwise for fit in FITS.values()])
    assert_allclose(table["elpd_diff"], (pointwise - pointwise[0]).sum(axis=1))
    assert_allclose(table["diff_se"], (pointwise - pointwise[0]).std(axis=1, ddof=1) * 240**0.5)
    assert_allclose(table["probability"], softmax([fit.log_evidence for fit in FITS.values()]))
    others = np.random.default_rng(0).dirichlet(np.ones(3), 3000)
    scores = np.log(np.vstack([table["weight"], others]) @ np.exp(pointwise)).sum(axis=1)
    assert scores.argmax() == 0


@pytest.mark.parametrize(
    ("prior", "words"), [(credo.Flat(), "flat slopes"), (credo.Shrinkage(), "improper")]
)
def test_evidence_that_is_not_comparable_is_left_out(prior, words):
    with pytest.warns(credo.PriorWarning):
        table = credo.compare(FITS | {"odd": credo.fit("y ~ x", TABLE, prior=prior)}, TABLE)
    assert list(table.index[table["probability"].isna()]) == ["odd"]
    assert words in table.attrs["notes"][0]


@pytest.mark.filterwarnings("ignore::credo.DataWarning")
def test_other_rows_or_outcomes_are_refused():
    holes = TABLE.assign(x=TABLE["x"].mask(TABLE.index == 3))
    with pytest.raises(CredoError, match="different outcomes"):
        credo.compare(FITS | {"log": credo.fit("exp(y) ~ x", TABLE, family="gaussian")}, TABLE)
    with pytest.raises(CredoError, match="different rows"):
        credo.compare({f: credo.fit(f, holes) for f in ("y ~ x", "y ~ g")}, holes)
    with pytest.raises(CredoError, match="training rows"):
        credo.compare(FITS, TABLE[1:])


def test_an_average_is_the_mixture():
    weights = {"y ~ g": 0.3, "y ~ x": 0.7, "y ~ 1 + h": 0}
    mixed, rows = credo.average(FITS, weights), TABLE[:4]
    table, draws = mixed.predict(rows), mixed.predictive(rows).sample(100_000, 0)
    assert_allclose(
        table["mean"], sum(w * FITS[f].predict(rows)["mean"] for f, w in weights.items())
    )
    assert_allclose(
        table[["lower", "upper"]].T, np.quantile(draws, [0.025, 0.975], axis=0), atol=0.04
    )
    assert_allclose(mixed.predictive(rows).cov(), np.cov(draws.T), atol=0.03)


@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_estimators_of_counts():
    X, y, _ = problem("negative_binomial", 300)
    models = {name: credo.BayesianGLM(name).fit(X, y) for name in ("poisson", "negative_binomial")}
    table = credo.compare(models, X, y)
    assert table.index[0] == "negative_binomial"
    outcome = credo.average(models, table["weight"] + 0.5).predictive(X)
    upper = outcome.ppf(0.9)
    assert ((outcome.cdf(upper - 1) < 0.9) & (outcome.cdf(upper) >= 0.9)).all()


def test_loo_refits_a_row_that_holds_most_of_the_noise():
    X, y, _ = problem("gaussian", 30)
    y[0] = 500
    model = credo.BayesianLinearRegression(credo.Normal(0, 1), noise_prior=credo.HalfCauchy(1))
    sigma = np.exp(np.arange(-2, 8, 0.02))

    def log_evidence(X, y):
        shared = 1e8 + X @ X.T  # a flat intercept, whose constant cancels
        values, vectors = np.linalg.eigh(shared)
        each = stats.norm(0, np.sqrt(values + sigma[:, None] ** 2)).logpdf(y @ vectors).sum(axis=1)
        return logsumexp(each + stats.halfcauchy.logpdf(sigma) + np.log(sigma))

    expected = log_evidence(X, y) - log_evidence(X[1:], y[1:])
    assert model.fit(X, y).loo(X, y).pointwise[0] == pytest.approx(expected, abs=1e-4)


def test_loo_with_the_noise_integrated_out():
    X, y, _ = problem("gaussian", 12)
    model = credo.BayesianLinearRegression(credo.Flat())
    expected = [
        model.fit(np.delete(X, at, 0), np.delete(y, at)).predictive(X[[at]]).logpdf(y[at])[0]
        for at in range(12)
    ]
    assert_allclose(model.fit(X, y).loo(X, y).pointwise, expected)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_of_a_known_tail(shape):
    ratios = stats.genpareto(shape).rvs(400_000, random_state=0)
    assert smoothed_weights(np.log(ratios))[1] == pytest.approx(shape, abs=0.1)

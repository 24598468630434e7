"""One suite over the families whose predictions have closed forms."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse, stats
from scipy.special import expit, ndtr
from simulate import FAMILIES, distance, estimator, problem, take

import credo
from credo.families import catalogue
from credo.families.catalogue import family_named
from credo.families.links import Logit, Probit
from credo.rows.outcomes import Outcomes

LAWS = {
    "logistic": lambda a, n: stats.bernoulli(expit(a)),
    "probit": lambda a, n: stats.bernoulli(ndtr(a)),
    "binomial": lambda a, n: stats.binom(n, expit(a)),
    "poisson": lambda a, n: stats.poisson(np.exp(a)),
    "negative_binomial": lambda a, n, k=1.7: stats.nbinom(k, k / (k + np.exp(a))),
    "gamma": lambda a, n, k=1.7: stats.gamma(k, scale=np.exp(a) / k),
    "gaussian": lambda a, n, sd=1.7: stats.norm(a, sd),
}


def family_of(name):
    return family_named(name, 3).at(np.log([1.7]))


def log_density(law, y):
    return law.logpmf(y) if hasattr(law, "pmf") else law.logpdf(y)


def test_every_family_with_closed_forms_is_in_this_suite():
    plain = {name for name, family in catalogue.FAMILIES.items() if family.closed_form}
    assert {*LAWS, "multinomial"} == set(FAMILIES) == plain


def test_no_code_outside_the_families_names_one():
    quoted = re.compile(
        rf"""(?<!integration )(==|!=| in) \(?["']({"|".join(catalogue.FAMILIES)})["']"""
    )
    sources = (p for p in Path(credo.__file__).parent.rglob("*.py") if p.parent.name != "families")
    assert [p.name for p in sources if quoted.search(p.read_text("utf-8"))] == ["version1.py"]


@pytest.mark.parametrize("name", LAWS)
def test_likelihood_and_derivatives(name):
    X, y, extras = problem(name, 30)
    family, a, outcomes = family_of(name), 2 * X[:, 0], Outcomes(y.astype(float), **extras)
    value, gradient, curvature = family.evaluate(a, outcomes)
    law = LAWS[name](a, outcomes.trials)
    assert_allclose(value + family.constant(outcomes), log_density(law, y), atol=1e-9)
    assert_allclose(family.kernel(a, outcomes), value)
    assert_allclose(family.mean(a, outcomes), law.mean())
    up, down = (np.array(family.evaluate(a + h, outcomes)) for h in (1e-5, -1e-5))
    third = family.skew(a, outcomes, gradient, curvature, np.ones(30))
    assert_allclose((up - down) / 2e-5, [gradient, -curvature, -third], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", LAWS)
def test_a_new_outcome_against_scipy(name, random):
    """The predictive is SciPy's law, averaged over draws of the predictor and the parameter."""
    X, y, extras = problem(name, 60)
    model, extras = estimator(name).fit(X, y, **extras), take(extras, slice(3))
    posterior, new = model._model.posteriors[0], model.predictive(X[:3], **extras)
    components, a, noise = model.predictive(X[:3], "link", **extras)._draw(100_000, random)
    own = np.exp(posterior.parameters[components]) if name != "gaussian" else noise[:, None]
    law = LAWS[name](a, extras.get("trials"), *([own] if own.size else []))
    assert_allclose(new.cdf(y[:3]), law.cdf(y[:3]).mean(axis=0), atol=2e-3)
    assert_allclose(new.sf(y[:3]), 1 - new.cdf(y[:3]), atol=1e-7)
    assert_allclose(
        np.exp(new.logpdf(y[:3])), np.exp(log_density(law, y[:3])).mean(axis=0), rtol=0.01
    )
    draws = new.sample(100_000, 0)
    assert_allclose(
        [draws.mean(axis=0), draws.std(axis=0)], [new.mean(), new.std()], rtol=0.03, atol=0.01
    )
    assert_allclose(np.mean(draws <= new.ppf(0.9), axis=0), new.cdf(new.ppf(0.9)), atol=4e-3)
    assert (new.cdf(new.ppf(0.9)) > 0.9 - 1e-7).all()


@pytest.mark.parametrize("name", FAMILIES)
def test_leaving_a_row_out_against_a_refit(name):
    X, y, extras = problem(name, 80)
    model, rest = estimator(name, credo.Normal(0, 1)), slice(1, None)
    left_out = model.fit(X, y, **extras).loo(X, y, **extras).pointwise[0]
    model.fit(X[rest], y[rest], **take(extras, rest))
    assert left_out == pytest.approx(
        credo.log_density_scorer(model, X[:1], y[:1], **take(extras, slice(1))), abs=0.02
    )


def test_multinomial_derivatives(random):
    family, a, y = (
        family_of("multinomial"),
        random.normal(size=(9, 2)),
        Outcomes(np.arange(9.0) % 3),
    )
    _, gradient, curvature = family.evaluate(a, y)
    variance = np.broadcast_to([[2.0, 0.5], [0.5, 1.0]], (9, 2, 2))
    for axis, h in enumerate(1e-5 * np.eye(2)):
        up, down = family.evaluate(a + h, y), family.evaluate(a - h, y)
        assert_allclose((up[0] - down[0]) / 2e-5, gradient[:, axis], atol=1e-7)
        assert_allclose((down[1] - up[1]) / 2e-5, curvature[:, axis], atol=1e-7)
        third = ((down[2] - up[2]) / 2e-5 * variance).sum(axis=(1, 2))
        assert_allclose(third, family.skew(a, y, gradient, curvature, variance)[:, axis], atol=1e-7)


@pytest.mark.parametrize("sd", [0.001, 0.1, 0.9, 3, 30, 1000])
@pytest.mark.parametrize(("link", "inverse"), [(Logit(), expit), (Probit(), ndtr)])
def test_mean_and_variance_of_a_probability(link, inverse, sd):
    for mean in (-40.0, -3.0, 0.2, 8.0):
        breaks = np.clip((np.array([-30, -5, 0, 5, 30]) - mean) / sd, -9, 9)

        def moment(power, mean=mean, breaks=breaks):
            def integrand(z):
                return inverse(mean + sd * z) ** power * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

            return integrate.quad(integrand, -10, 10, points=breaks, epsabs=1e-12, limit=200)[0]

        at = np.array([mean]), np.array([float(sd) ** 2])
        assert link.average(*at)[0] == pytest.approx(moment(1), abs=1e-8)
        assert link.variance(*at)[0] == pytest.approx(moment(2) - moment(1) ** 2, abs=2e-8)


@pytest.mark.parametrize(
    ("name", "y", "trials"),
    [
        ("logistic", 1, None),
        ("probit", 0, None),
        ("binomial", 0, 5),
        ("binomial", 7999, 8000),
        ("poisson", 0, None),
        ("poisson", 40, None),
        ("gamma", 0.01, None),
        ("gamma", 30, None),
        ("negative_binomial", 3, None),
    ],
)
@pytest.mark.parametrize(("mean", "sd"), [(0.5, 0.05), (-2, 0.7), (3, 2), (-8, 9)])
def test_integrals_against_a_normal(name, y, trials, mean, sd):
    a, step = np.linspace(-90, 80, 170_001, retstep=True)
    normal, law = stats.norm(mean, sd).logpdf(a), LAWS[name](a, trials)
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(log_density(law, y), nan=-np.inf) + normal
        cdf = np.nansum(law.cdf(y) * np.exp(normal)) * step
    weights = np.exp(logs - logs.max())
    centre = np.average(a, weights=weights)
    variance = np.average((a - centre) ** 2, weights=weights)
    m, v, count = (np.array([float(value)]) for value in (mean, sd**2, y))
    n = None if trials is None else np.array([float(trials)])
    value, slope, precision = family_of(name).tilted(m, v, Outcomes(count, n))
    assert value[0] == pytest.approx(logs.max() + np.log(weights.sum() * step), abs=1e-5)
    assert 1 / (1 / v + precision)[0] == pytest.approx(variance, rel=1e-4)
    assert (m + slope / (1 / v + precision))[0] == pytest.approx(centre, abs=1e-4)
    if name != "logistic":
        assert family_of(name).average_tail(m, v, Outcomes(count, n), False)[0] == pytest.approx(
            cdf, abs=2e-5
        )


@pytest.mark.parametrize("kind", ["outcome", "mean", "link"])
@pytest.mark.parametrize("name", FAMILIES)
def test_predictive_agrees_with_its_own_draws(name, kind):
    X, y, extras = problem(name, 60)
    model = estimator(name).fit(X, y, **extras)
    predictive = model.predictive(1.5 * X[:3], kind, **take(extras, slice(3)))
    draws = predictive.sample(60_000, 0)
    sd = predictive.std()
    assert draws.shape == (60_000, *sd.shape)
    assert_allclose(draws.mean(axis=0) / sd, predictive.mean() / sd, atol=0.025)
    assert_allclose(draws.std(axis=0), sd, rtol=0.04)
    covariance = predictive.cov().reshape(sd.size, sd.size) / np.outer(sd, sd)
    assert_allclose(np.corrcoef(draws.reshape(-1, sd.size).T), covariance, atol=0.04)
    for q in (0.05, 0.5, 0.9):
        quantile = predictive.ppf(q)
        assert_allclose((draws <= quantile).mean(axis=0), predictive.cdf(quantile), atol=0.012)
        assert_allclose(predictive.cdf(quantile) + predictive.sf(quantile), 1, atol=1e-7)
        if kind == "outcome" and not family_of(name).support.continuous:
            below, upto = predictive.cdf(quantile - 1), predictive.cdf(quantile)
            assert (below < q).all()
            assert (upto >= q).all()
            assert_allclose(np.exp(predictive.logpdf(quantile)), upto - below, atol=1e-5)
        elif (name, kind) != ("multinomial", "mean"):
            assert_allclose(predictive.cdf(quantile), q, atol=1e-8)
            slope = (predictive.cdf(quantile + 1e-6) - predictive.cdf(quantile - 1e-6)) / 2e-6
            assert_allclose(np.exp(predictive.logpdf(quantile)), slope, rtol=1e-4)


@pytest.mark.parametrize("prior", ["auto", credo.Weak()])
@pytest.mark.parametrize("name", FAMILIES)
def test_default_method_passes_its_check(name, prior):
    X, y, extras = problem(name, 150)
    model = estimator(name, prior).fit(X, y, **extras)
    verdict = model.check(X, y, **extras)
    ours, corrected = model.summary(), verdict.summary()
    assert verdict.ok, verdict
    assert ((ours["mean"] - corrected["mean"]).abs() / ours["sd"]).max() < 0.05


@pytest.mark.parametrize("name", FAMILIES)
def test_loo_matches_refitting(name):
    X, y, extras = problem(name, 40, 2)
    weights = np.append([2.0, 0.5, 0.0], np.ones(37))
    settings = {"prior": credo.Normal(0, 1), "intercept_prior": credo.Normal(0, 2)}
    settings |= {"noise_prior": credo.HalfNormal(2)} if name == "gaussian" else {}
    model = estimator(name, **settings).fit(X, y, weights, **extras)
    loo = model.loo(X, y, weights, **extras)
    for row in range(8):
        fewer = weights - np.minimum(weights, 1) * (np.arange(40) == row)
        refit = estimator(name, **settings).fit(X, y, fewer, **extras)
        score = credo.log_density_scorer(refit, X[[row]], y[[row]], **take(extras, [row]))
        tolerance = {"gaussian": 1e-6, "multinomial": 0.1}.get(name, 0.04)
        assert loo.pointwise[row] == pytest.approx(score, abs=tolerance)
    assert loo.elpd == pytest.approx(weights @ loo.pointwise)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_sparse_equals_dense(name, random):
    X, y, extras = problem(name, 200, 4)
    X = X * (random.random(X.shape) < 0.4)
    X[:, 0] += 1e6
    dense, packed = (estimator(name).fit(M, y, **extras) for M in (X, sparse.csc_matrix(X)))
    assert max(distance(packed, dense)) < 1e-6
    spreads = [
        m.predictive(M, **extras).std() for m, M in ((dense, X), (packed, sparse.coo_array(X)))
    ]
    assert_allclose(*spreads, rtol=1e-6)


@pytest.mark.parametrize("name", FAMILIES[1:])
def test_the_fast_path_for_many_rows_finds_the_same_posterior(name, monkeypatch):
    X, y, extras = problem(name, 45_000, 4)
    fast = estimator(name).fit(X, y, **extras)
    monkeypatch.setattr("credo.engine.likelihood.likelihood.LARGE_ROWS", 10**9)
    plain = estimator(name).fit(X, y, **extras)
    assert fast.method_ == "corrected_laplace"
    assert max(distance(fast, plain)) < 5e-3
    assert fast.log_evidence_ == pytest.approx(plain.log_evidence_, abs=0.03)


def test_extreme_counts_have_the_conjugate_answer():
    from scipy.special import digamma, polygamma

    ones, wide = np.ones((1, 1)), {"prior": credo.Normal(0, 1000), "fit_intercept": False}
    millions = credo.BayesianGLM("poisson", **wide).fit(ones, [3_000_000]).posterior_
    assert millions.mean()[0] == pytest.approx(digamma(3e6), abs=1e-7)
    assert millions.std()[0] == pytest.approx(polygamma(1, 3e6) ** 0.5, rel=1e-4)
    model = credo.BayesianGLM("binomial", **wide).fit(ones, [7999], trials=[8000])
    assert model.coef_[0] == pytest.approx(digamma(7999) - digamma(1), abs=2e-3)
    assert model.posterior_.var()[0] == pytest.approx(polygamma(1, [7999, 1]).sum(), rel=2e-3)

"""The linear model against dense algebra, classical results and brute-force integrals."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from simulate import distance, problem
from sklearn.preprocessing import PolynomialFeatures

import credo
from credo import BayesianLinearRegression as Linear
from credo import Flat, HalfCauchy, HalfNormal, InverseGamma, Normal, Shrinkage, Weak


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize(("rows", "columns"), [(12, 3), (3, 6)])
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_known_noise_matches_mpmath(random, rows, columns):
    X, y = random.normal(2, 1, (rows, columns)), random.normal(size=rows)
    new, offset = random.normal(size=(4, columns)), random.normal(size=rows)
    mean, half = random.normal(size=columns), random.normal(size=(columns, columns))
    cov = half @ half.T + np.eye(columns)
    model = Linear(Normal(mean, cov=cov), intercept_prior=Normal(1, 3), noise_sd=0.5)
    model.fit(X, y, offset=offset)

    def floats(matrix):
        return np.array(matrix.tolist(), dtype=float)

    with mp.workdps(50):
        S0 = mp.zeros(columns + 1)
        S0[0, 0], S0[1:, 1:] = 9, mp.matrix(cov)
        m0, F, G = mp.matrix([1, *mean]), mp.matrix(with_ones(X)), mp.matrix(with_ones(new))
        target = mp.matrix(y - offset)
        S = (S0**-1 + 4 * F.T * F) ** -1
        m = S * (S0**-1 * m0 + 4 * F.T * target)
        K, gap = F * S0 * F.T + mp.eye(rows) / 4, target - F * m0
        evidence = -((gap.T * K**-1 * gap)[0] + mp.log(mp.det(2 * mp.pi * K))) / 2
        assert_allclose(model.posterior_.mean(), floats(m)[:, 0], rtol=1e-9)
        assert_allclose(model.posterior_.cov(), floats(S), rtol=1e-9)
        assert_allclose(model.log_evidence_, float(evidence), rtol=1e-9)
        after, before = (
            model.predictive(new, offset=0),
            model.prior_predictive(new, "mean", offset=0),
        )
        assert_allclose(after.mean(), floats(G * m)[:, 0], rtol=1e-9)
        assert_allclose(after.cov(), floats(G * S * G.T + mp.eye(4) / 4), rtol=1e-9)
        assert_allclose(before.cov(), floats(G * S0 * G.T), rtol=1e-9)


def test_flat_prior_gives_the_classical_t_intervals():
    X, y, _ = problem("gaussian", 15)
    F = with_ones(X)
    estimate, (squares,), *_ = np.linalg.lstsq(F, y)
    inverse = np.linalg.inv(F.T @ F)
    model = Linear(Flat()).fit(X, y)
    classical = stats.t(11, estimate, np.sqrt(squares / 11 * np.diag(inverse)))
    table = model.summary(0.9)
    assert_allclose(table[["lower", "upper"]][:4].T, classical.interval(0.9))
    assert_allclose(table["sd"][:4], classical.std())
    assert_allclose(table["p_positive"][:4], classical.sf(0))
    variance = stats.invgamma(5.5, scale=squares / 2)
    assert_allclose(table.loc["sigma", ["lower", "upper"]] ** 2, variance.interval(0.9))
    assert_allclose(table.loc["sigma", "mean"], variance.expect(np.sqrt))
    new = stats.t(11, F @ estimate, np.sqrt(squares / 11 * (1 + np.diag(F @ inverse @ F.T))))
    assert_allclose(model.predictive(X).logpdf(y), new.logpdf(y))
    assert model.log_evidence_ is None


def brute_force(X, y, intercept_sd, noise_density):
    """Shrinkage by dense algebra on a grid. A flat intercept is a very wide one, rescaled."""
    centred = X - X.mean(axis=0) * (intercept_sd is None)
    F, wide = with_ones(centred), intercept_sd or 1e4
    logs, moments = [], []
    for sigma in np.exp(np.arange(-3, 3, 0.12)):
        for u in np.arange(-24, 14, 0.5):
            prior = np.append(wide**2, sigma**2 * np.exp(u) / (X.shape[1] * X.var(axis=0)))
            S = np.linalg.inv(np.diag(1 / prior) + F.T @ F / sigma**2)
            m = S @ F.T @ y / sigma**2
            fit = ((y - F @ m) ** 2).sum() / sigma**2 + m @ (m / prior)
            volume = np.linalg.slogdet(S)[1] - np.log(prior).sum()
            likelihood = (volume - fit - len(y) * np.log(2 * np.pi * sigma**2)) / 2
            logs.append(
                likelihood + np.log(noise_density(sigma) * sigma / (2 * np.pi * np.cosh(u / 2)))
            )
            moments.append([*m[1:], sigma, *(np.diag(S) + m**2)[1:], sigma**2])
    evidence = logsumexp(logs)
    mean, square = (np.exp(logs - evidence) @ np.array(moments)).reshape(2, -1)
    flat = 0 if intercept_sd else np.log(wide * np.sqrt(2 * np.pi))
    return mean, np.sqrt(square - mean**2), evidence + np.log(0.12 * 0.5) + flat


@pytest.mark.parametrize(
    ("settings", "intercept_sd", "density", "tolerance"),
    [
        ({}, None, lambda sigma: 1 / sigma, 1e-4),
        ({"noise_prior": HalfNormal(2)}, None, stats.halfnorm(scale=2).pdf, 1e-4),
        (
            {"noise_prior": HalfCauchy(1), "intercept_prior": Normal(0, 2)},
            2,
            stats.halfcauchy().pdf,
            5e-3,
        ),
    ],
)
def test_shrinkage_integrates_over_both_scales(settings, intercept_sd, density, tolerance):
    X, y, _ = problem("gaussian", 14)
    model = Linear(**settings).fit(X + 1, y)
    mean, sd, evidence = brute_force(X + 1, y, intercept_sd, density)
    assert_allclose(model.summary()["mean"][1:], mean, atol=tolerance)
    assert_allclose(model.summary()["sd"][1:], sd, rtol=tolerance)
    assert model.log_evidence_ == pytest.approx(evidence, abs=tolerance)


def test_wide_data_is_solved_in_the_space_of_the_rows(random):
    X, y, new = random.normal(size=(20, 500)), random.normal(size=20), random.normal(size=(3, 500))
    model = Linear(Normal(0.01, 0.1), intercept_prior=Normal(0, 2), noise_sd=0.7).fit(X, y)
    F, G = with_ones(X), with_ones(new)
    prior, centre = np.append(4, np.full(500, 0.01)), np.append(0, np.full(500, 0.01))
    S = np.linalg.inv(np.diag(1 / prior) + F.T @ F / 0.49)
    assert_allclose(model.posterior_.mean(), S @ (centre / prior + F.T @ y / 0.49), atol=1e-10)
    assert_allclose(model.posterior_.cov(), S, atol=1e-10)
    assert_allclose(model.posterior_.var(), np.diag(S))
    assert_allclose(model.predictive(new, "mean").var(), np.diag(G @ S @ G.T))
    assert_allclose(model.posterior_.sample(8000, 0).std(axis=0), np.diag(S) ** 0.5, rtol=0.05)
    marginal = stats.multivariate_normal(F @ centre, F * prior @ F.T + 0.49 * np.eye(20))
    assert model.log_evidence_ == pytest.approx(marginal.logpdf(y))


@pytest.mark.parametrize("noise", [1.0, 1e-9])
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray])
def test_many_rows_match_least_squares(random, form, noise):
    X = random.normal(5, 1, (60_000, 12))
    y = X @ np.arange(12.0) + noise * random.normal(size=len(X))
    estimate, (squares,), *_ = np.linalg.lstsq(with_ones(X), y)
    model = Linear(Flat()).fit(form(X), y)
    assert np.abs((model.posterior_.mean() - estimate) / model.posterior_.std()).max() < 0.01
    assert model.summary().loc["sigma", "mean"] == pytest.approx((squares / 59_987) ** 0.5, 1e-4)


def test_float32_is_computed_in_float64():
    X, y, _ = problem("gaussian", 50_000, 8)
    narrow = (X + 100).astype(np.float32)
    assert max(distance(Linear().fit(narrow, y), Linear().fit(narrow.astype(float), y))) < 1e-9


def test_columns_of_very_different_scales_under_one_prior(random):
    X = random.normal(size=(40, 3)) * [1e12, 1, 1e-3]
    y = X @ [1e-12, 1, 0] + random.normal(size=40)
    raw = Linear(Normal(0, 1)).fit(X, y)
    rescaled = Linear(Normal(0, [1e4, 1, 1])).fit(X / [1e12, 1, 1], y)
    assert_allclose(raw.predict(X), rescaled.predict(X / [1e12, 1, 1]), atol=1e-6)


def test_several_outcomes_are_fitted_each_on_its_own(random):
    X, y, _ = problem("gaussian")
    Y = pd.DataFrame({"a": y, "b": 100 * random.normal(size=len(y))})
    both, second = Linear().fit(X, Y), Linear().fit(X, Y["b"])
    assert both.posterior_.names[4:6] == ["b:Intercept", "b:x0"]
    assert_allclose(both.summary().loc[["b:x1", "b:sigma"]], second.summary().loc[["x1", "sigma"]])
    assert_allclose(both.predictive(X).interval()[1][:, 1], second.predictive(X).interval()[1])
    assert both.predictive(X[:5]).sample(1).shape == (1, 5, 2)
    assert both.coef_.shape == (2, 3)
    assert_allclose(both.posterior_.cov()[4:, 4:], second.posterior_.cov())


def test_basis_and_sampled_functions(random):
    x = random.uniform(-1, 1, (30, 1))
    x -= x.mean()
    y = x[:, 0] ** 2 + 0.1 * random.normal(size=30)
    by_function = Linear(basis=lambda x: x ** [1, 2]).fit(x, y)
    by_transformer = Linear(basis=PolynomialFeatures(2, include_bias=False)).fit(x, y)
    assert_allclose(by_function.predict(x), by_transformer.predict(x))
    assert by_transformer.posterior_.names == ["Intercept", "x0", "x0^2"]
    f = by_function.sample_functions(20_000, 1)
    assert_allclose(f(x)[:, :3], f(x[:3]))
    assert_allclose(f(x).std(axis=0), by_function.predictive(x, "mean").std(), rtol=0.03)


def test_prior_predictive_needs_a_fit_only_for_scaled_priors():
    X, y, _ = problem("gaussian")
    fixed = Linear(Normal(0, 2), intercept_prior=Normal(1, 1), noise_prior=InverseGamma(3, 2))
    assert_allclose(fixed.prior_predictive(X).var(), 1 + 4 * (X**2).sum(axis=1) + 1, rtol=1e-5)
    heavy = Linear(Normal(0, 2), intercept_prior=Normal(1, 1), noise_prior=HalfCauchy(1))
    assert np.isinf(heavy.prior_predictive(X).var()).all()
    with pytest.raises(ValueError, match="call fit first"):
        Linear(Weak(), intercept_prior=Normal(0, 1)).prior_predictive(X)
    with pytest.raises(credo.CredoError, match="proper priors"):
        Linear().fit(X, y).prior_predictive(X)


def test_priors_by_name():
    X, y, _ = problem("gaussian")
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    by_name = {"a": Normal(5, 1e-4), "*": Shrinkage(), "sigma": HalfNormal(10)}
    assert Linear(by_name).fit(frame, y).coef_[0] == pytest.approx(5, abs=1e-3)
    with pytest.raises(credo.CredoError, match=r"'aa'.*Valid keys.*'Intercept'"):
        Linear({"aa": Flat()}).fit(frame, y)
    with pytest.raises(credo.CredoError, match="both"):
        Linear(by_name, noise_prior=Flat()).fit(frame, y)


def test_ard_finds_the_few_slopes_that_matter(random):
    X = random.normal(size=(60, 30))
    y = X[:, :2] @ [2, -2] + random.normal(size=60)
    sparse, shared = Linear(credo.ARD()).fit(X, y), Linear().fit(X, y)
    assert np.abs(sparse.coef_[2:]).sum() < np.abs(shared.coef_[2:]).sum() / 2
    assert (np.abs(sparse.coef_[:2] - [2, -2]) < 3 * sparse.posterior_.std()[1:3]).all()


def test_ard_on_one_slope_matches_quadrature(random):
    x = random.normal(size=25)
    y = 0.3 * x + random.normal(size=25)
    model = Linear(credo.ARD(), fit_intercept=False, noise_sd=1.0).fit(x[:, None], y)
    scales = np.abs(stats.cauchy.rvs(size=(2, 400_000), random_state=1)).prod(axis=0)
    prior = (y.std() / x.std()) ** 2 / (scales**-2 + 2.5**-2)
    variance = 1 / (1 / prior + x @ x)
    weights = np.sqrt(variance / prior) * np.exp(variance * (x @ y) ** 2 / 2)
    evidence = np.log(weights.mean()) + stats.norm.logpdf(y).sum()
    assert model.coef_[0] == pytest.approx(
        np.average(variance * (x @ y), weights=weights), abs=5e-3
    )
    assert model.log_evidence_ == pytest.approx(evidence, abs=0.02)

"""Integrals over more hyperparameters than a lattice can hold."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import credo
from credo.engine.hyperparameters.weighted_points import moved, resampled, weighted_points
from credo.posterior.marginals import weighted_row

SHAPES = np.linspace(2, 9, 14)
MIXING = np.eye(14) + np.tri(14, k=-1) / 4  # its determinant is 1


def of_log_gammas(points):
    own = points @ np.linalg.inv(MIXING)
    return (SHAPES * own - np.exp(own)).sum(axis=1)


def limit_errors(cloud):
    ends = np.quantile(cloud @ np.linalg.inv(MIXING), [0.025, 0.975], axis=0)
    return np.abs(ends - stats.loggamma.ppf([[0.025], [0.975]], SHAPES)) / stats.loggamma.std(
        SHAPES
    )


@pytest.mark.slow
def test_weighted_points_find_a_skewed_density_from_a_poor_guess():
    found = weighted_points(of_log_gammas, np.ones(14), np.eye(14), 24_000, 200_000)
    assert found.log_integral == pytest.approx(gammaln(SHAPES).sum(), abs=0.05)
    assert limit_errors(resampled(found.points, found.weights, 24_000)).max() < 0.1


def test_moves_part_copies_of_a_few_points(random):
    few = np.log(random.gamma(SHAPES, size=(100, 14))) @ MIXING
    assert limit_errors(few).max() > 0.5
    assert limit_errors(moved(of_log_gammas, few.repeat(160, axis=0))).max() < 0.12


def several_slopes(effects, random, levels=40, each=15):
    X = random.normal(size=(levels, each, effects))
    X[..., 0] = 1
    own = random.normal(size=(levels, effects)) + 0.6 * random.normal(size=(levels, 1))
    y = np.einsum("lne,le->ln", X, 0.5 * own + 0.3) + random.normal(size=(levels, each))
    names = [f"x{at}" for at in range(1, effects)]
    data = pd.DataFrame(X[..., 1:].reshape(-1, effects - 1), columns=names)
    data = (data - data.mean()).assign(y=y.ravel(), g=np.arange(levels).repeat(each))
    return f"y ~ {' + '.join(names)} + ({' + '.join(names)} | g)", data


def dense_log_likelihoods(data, sigmas, roots):
    """Return them with the slopes integrated out under N(0, 1), by Woodbury's identity."""
    X = data.assign(one=1.0)[["one", *data.columns[:-2], "y"]].to_numpy()
    X, eye = X.reshape(data["g"].nunique(), -1, X.shape[1]), np.eye(roots.shape[1])
    grams = (X.mT @ X) / sigmas[:, None, None, None] ** 2
    seen = roots.mT[:, None] @ grams[:, :, :-1]
    of_levels = eye + seen[..., :-1] @ roots[:, None]
    sums = (grams - seen.mT @ np.linalg.solve(of_levels, seen)).sum(axis=1)
    inner, pulls = sums[:, :-1, :-1] + eye, sums[:, :-1, -1:]
    log_dets = np.linalg.slogdet(of_levels)[1].sum(axis=1) + np.linalg.slogdet(inner)[1]
    squares = sums[:, -1, -1] - (pulls.mT @ np.linalg.solve(inner, pulls)).ravel()
    return -(log_dets + squares + len(data) * np.log(2 * np.pi * sigmas**2)) / 2


@pytest.mark.slow
def test_correlated_slopes_agree_with_dense_algebra(random):
    """The reference is plain importance sampling. credo's answer only suggests where to look."""
    formula, data = several_slopes(6, random)
    prior = dict.fromkeys(["Intercept", *data.columns[:-2]], credo.Normal(0, 1))
    fit = credo.fit(formula, data, prior=prior, robust=False)
    posterior = fit._model.posteriors[0]
    cloud, own = posterior.nodes.cloud, posterior.prior
    offered = stats.multivariate_t(cloud.mean(axis=0), np.cov(cloud.T), df=12, seed=0)
    points = offered.rvs(200_000)
    roots = own.terms[-1].root(own.named(points))
    parts = (np.split(each, 400) for each in (own.noise_at(points), roots))
    logs = np.concatenate(list(map(partial(dense_log_likelihoods, data), *parts)))
    logs += own.log_hyperprior(points) - offered.logpdf(points)
    weights, reported = softmax(logs), own.reported(points)
    exact = np.array([weighted_row(values, weights, 0.95)[:4] for values in reported.values()])
    gaps = np.abs(fit.summary().loc[list(reported)].to_numpy()[:, :4] - exact) / exact[:, 1:2]
    assert gaps[:, 0].max() < 0.05
    assert np.quantile(gaps[:, 2:], 0.9) < 0.1  # both have noise, which the worst of 44 would show
    assert fit.log_evidence == pytest.approx(logsumexp(logs) - np.log(len(logs)), abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_upper_limit_of_an_sd_that_may_be_zero_agrees_with_a_fine_grid(seed):
    """In a balanced table, the likelihood of the three sds has a closed form."""
    random, (rows, columns) = np.random.default_rng(seed), (40, 12)
    y = random.normal(size=(rows, columns)) + random.normal(0, [[0.1]], (rows, 1))
    y += random.normal(0, 1, columns)
    a, b = np.indices(y.shape).reshape(2, -1)
    prior = {"Intercept": credo.Flat(), "sd": credo.HalfNormal(2), "sigma": credo.HalfNormal(2)}
    data = {"y": y.ravel(), "a": a, "b": b}
    found = credo.fit("y ~ 1 + (1 | a) + (1 | b)", data, prior=prior, robust=False).summary()

    of_a, of_b = y.mean(axis=1, keepdims=True) - y.mean(), y.mean(axis=0) - y.mean()
    axes = [np.linspace(*ends, 150) for ends in ((0.002, 0.6), (0.2, 3.5), (0.8, 1.25))]
    sd_a, sd_b, sigma = np.meshgrid(*axes, indexing="ij", sparse=True)
    logs = -(sd_a**2 + sd_b**2 + sigma**2) / 8
    for squares, count, variance in (
        (columns * (of_a**2).sum(), rows - 1, sigma**2 + columns * sd_a**2),
        (rows * (of_b**2).sum(), columns - 1, sigma**2 + rows * sd_b**2),
        (((y - y.mean() - of_a - of_b) ** 2).sum(), (rows - 1) * (columns - 1), sigma**2),
    ):
        logs = logs - (squares / variance + count * np.log(variance)) / 2
    weights = softmax(logs).sum(axis=(1, 2))
    upper = np.interp(0.975, weights.cumsum() - weights / 2, axes[0])
    assert abs(found.loc["sd(1|a)", "upper"] - upper) < 0.1 * found.loc["sd(1|a)", "sd"]

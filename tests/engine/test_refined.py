"""Interval limits of skewed posteriors, against grids and an independent sampler."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit
from simulate import FAMILIES, estimator, problem

import credo
from benchmarks import interval_ends
from credo import Normal, limits

pytestmark = pytest.mark.filterwarnings(
    "ignore::credo.SeparationWarning", "ignore::credo.PriorWarning"
)
ARMS = {"arm": [0, 1], "n": [100, 100]}


def on_a_grid(values, logs):
    """The summary row of a quantity, from its values and their log masses."""
    values, logs = (part.ravel() for part in np.broadcast_arrays(values, logs))
    distinct, which = np.unique(values, return_inverse=True)
    mass = np.bincount(which, np.exp(logs - logs.max()))
    mass /= mass.sum()
    mean, ends = mass @ distinct, np.interp([0.025, 0.975], np.cumsum(mass) - mass / 2, distinct)
    return np.array([mean, (mass @ (distinct - mean) ** 2) ** 0.5, *ends])


def assert_close(row, exact, within=0.05):
    assert_allclose(np.ravel(row)[:4].astype(float) / exact[1], exact / exact[1], atol=within)


@pytest.mark.parametrize("events", [(7, 1), (0, 0), (0, 5), (10, 10)])
def test_two_arm_trials(events):
    fit, exact = interval_ends.fit_trial(*events), interval_ends.exact_trial(*events)
    assert fit.method == "refined"
    for row, expected in zip(fit.summary().to_numpy(), exact, strict=True):
        assert_close(row, expected[:4], 0.03)
        assert row[4] == pytest.approx(expected[4], abs=0.002)


def test_the_skew_reaches_every_question(tmp_path):
    a, b = np.meshgrid(np.arange(-6, 0, 0.02), np.arange(-14, 4, 0.02), sparse=True)
    logs = stats.norm(0, 5).logpdf(a) + stats.norm(0, 2.5).logpdf(b)
    logs += 7 * a + 100 * (log_expit(-a) + log_expit(-a - b))
    mass = np.exp(logs) / np.exp(logs).sum()
    interval_ends.fit_trial(7, 0).save(tmp_path / "trial.credo")
    fit, treated = credo.load(tmp_path / "trial.credo"), {"arm": [1], "n": [100]}
    both = on_a_grid((a + b).round(6), logs)
    assert_close(fit.contrast("Intercept + arm"), both)
    assert_close(fit.predict(treated, "link"), both)
    assert_close(fit.predict(treated, "mean"), on_a_grid(100 * expit((a + b).round(6)), logs), 0.08)
    assert_close(fit.effect(ARMS, "arm", 0, 1), on_a_grid(expit(a + b) - expit(a), logs), 0.06)
    assert_close(fit.summary(exponentiate=True).loc["arm"], on_a_grid(np.exp(b), logs), 0.08)
    for draws in (fit.posterior.sample(20_000, 0)[:, 1], fit.to_arviz(20_000, 0).posterior["arm"]):
        assert_close(on_a_grid(np.ravel(draws), 0.0), on_a_grid(b, logs), 0.08)
    far = (mass * stats.binom(100, expit(a + b)).sf(5)).sum()
    assert fit.predictive(treated).sf(5)[0] == pytest.approx(far, rel=0.2)
    assert_allclose(fit.predictive(ARMS, "link").cov()[0, 0], fit.posterior.cov()[0, 0], rtol=1e-6)
    assert fit.log_evidence == pytest.approx(
        np.log(np.exp(logs).sum() * 0.02**2 * 16_007_560_800), abs=0.01
    )


def test_loo_against_a_grid():
    w, y = np.arange(-12, 4, 0.01), np.arange(30) < 3
    each = log_expit(np.outer(2 * y - 1, w))
    logs = stats.norm(0, 3).logpdf(w) + each.sum(axis=0)
    fit = credo.fit("y ~ 1", {"y": y}, prior={"Intercept": Normal(0, 3)})
    exact = np.log(np.exp(logs).sum() / np.exp(logs - each).sum(axis=1))
    assert_allclose(fit.loo({"y": y}).pointwise, exact, atol=0.02)


@pytest.mark.parametrize("seed", [4, 6, 9, 10, 25, 38, 39, 43])
def test_against_an_independent_sampler(seed):
    found = interval_ends.random_case(seed)
    assert (found["method"], found["warned"]) == ("refined", False)
    assert found["mean"] < 0.05
    assert found["end"] < 0.1


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_chains_agree_with_importance_sampling(family, monkeypatch):
    X, y, extras = problem(family, 25, 1)
    weighted = estimator(family, method="refined").fit(X, y, **extras).summary()
    monkeypatch.setattr("credo.engine.refine.importance.weighted_draws", lambda *_, **__: None)
    chained = estimator(family, method="refined").fit(X, y, **extras).summary()
    gaps = (chained - weighted).abs().div(weighted["sd"], axis=0)
    assert 0 < gaps["mean"].max() < 0.05
    assert gaps[["lower", "upper"]].max().max() < 0.15


def test_group_effects_and_new_levels_against_a_grid():
    events = np.array([0, 0, 1, 6, 2, 0])
    data = pd.DataFrame({"y": events, "n": 8, "g": range(6)})
    prior = {"Intercept": Normal(0, 1e-4), "sd": credo.HalfNormal(3)}
    fit = credo.fit("y ~ (1 | g)", data, trials="n", prior=prior)
    sd, u = np.arange(0.025, 14, 0.05)[:, None], np.arange(-45, 45, 0.02)
    spread = stats.norm(0, sd).pdf(u)
    each = stats.binom(8, expit(u)).pmf(events[:, None]) @ spread.T
    of_sd = stats.halfnorm(0, 3).pdf(sd) * each.prod(axis=0)[:, None]
    first = (of_sd / each[0][:, None] * spread).sum(axis=0) * expit(-u) ** 8
    assert_close(fit.summary().loc["sd(1|g)"], on_a_grid(sd, np.log(of_sd + 1e-300)), 0.1)
    assert_close(fit.group_effects().iloc[0], on_a_grid(u, np.log(first + 1e-300)), 0.1)
    new = on_a_grid(u, np.log((of_sd * spread).sum(axis=0)))
    assert_close(fit.predict({"g": [99], "n": [8]}, "link"), new, 0.12)


def test_the_same_on_every_run_and_through_batches():
    X, y, _ = problem("logistic", 30)
    whole, parts = estimator("logistic").fit(X, y), estimator("logistic").fit(X[:12], y[:12])
    assert whole.method_ == "refined"
    assert whole.summary().equals(estimator("logistic", n_jobs=1).fit(X, y).summary())
    assert_allclose(
        parts.merge(estimator("logistic").fit(X[12:], y[12:])).summary(), whole.summary(), atol=0.01
    )


def test_an_update_without_the_rows_keeps_their_skew(tmp_path):
    interval_ends.fit_trial(7, 1).save(tmp_path / "trial.credo")
    more = {"arm": [0], "events": [1], "n": [10]}
    exact = interval_ends.fit_trial(7, 1).update(more).summary()
    found = credo.load(tmp_path / "trial.credo").update(more).summary()
    assert (found - exact).abs().div(exact["sd"], axis=0).iloc[:, :4].max(axis=None) < 0.1


def test_only_a_lack_of_memory_leaves_the_gaussians(monkeypatch):
    monkeypatch.setattr(limits, "REFINED_ELEMENTS", 100)
    with pytest.warns(credo.ApproximationWarning, match=r"too much memory.*about 0\.\d sd"):
        assert interval_ends.fit_trial(7, 1).method == "ep"
    with pytest.raises(credo.CredoError, match="too much memory"):
        interval_ends.fit_trial(7, 1, method="refined")


def test_long_work_reports_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("credo.progress._QUIET_SECONDS", 0)
    interval_ends.fit_trial(7, 1)
    assert "drawing from the exact posterior" in caplog.text
    assert caplog.text.count("pass method='ep'") == 1


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_the_limits_of_ard_against_quadrature(family, random):
    X = random.normal(size=(40, 2)) @ [[1, 0.8], [0, 0.6]]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, 0] + random.logistic(size=40)
    y, known = (y, {"noise_sd": 1.8}) if family == "gaussian" else (1 * (y > 0), {})
    model = estimator(family, credo.ARD(), fit_intercept=False, **known).fit(X, y)
    unit = model._model.posteriors[0].prior.heavy_tailed.sd[0]
    edges = np.sinh(np.linspace(-7.5, 7.5, 402)) * 0.005
    grid, logs = (edges[1:] + edges[:-1]) / 2, np.linspace(-10, 10, 81)
    sds = unit * (np.exp(-2 * np.add.outer(logs, logs)) + 2.5**-2) ** -0.5
    cells = np.diff(stats.norm.cdf(edges, 0, sds[..., None]))
    given_shared = np.einsum("l,tlw->tw", 1 / np.cosh(logs), cells)
    prior = given_shared.T / np.cosh(logs + np.log(2)) @ given_shared
    a = X[:, 0] * grid[:, None, None] + X[:, 1] * grid[:, None]
    each = -((y - a) ** 2) / 2 / 1.8**2 if known else y * a - np.logaddexp(0, a)
    mass = prior * np.exp(each.sum(axis=2))
    cdfs = [np.cumsum(mass.sum(axis=axis)) / mass.sum() for axis in (1, 0)]
    exact = np.transpose([np.interp([0.025, 0.975], cdf, edges[1:]) for cdf in cdfs])
    assert np.abs((model.posterior_.interval() - exact) / model.posterior_.std()).max() < 0.1


def test_check_judges_the_ends():
    data = ARMS | {"events": [7, 1]}
    gaussian, refined = (
        interval_ends.fit_trial(7, 1, method=m).check(data) for m in ("ep", "auto")
    )
    assert refined.ok
    assert not gaussian.ok
    assert_close(gaussian.summary().loc["arm"], interval_ends.exact_trial(7, 1)[1, :4])


@pytest.mark.slow
def test_check_reaches_a_verdict_on_hundreds_of_effects(random):
    g = np.arange(400) % 200
    data = {"g": g, "y": random.poisson(np.exp(3 + 0.5 * random.normal(size=200)[g]))}
    assert credo.fit("y ~ (1 | g)", data, family="poisson", method="ep").check(data).ok


@pytest.mark.parametrize(
    "prior", [credo.Cauchy(0, 0.5), credo.StudentT(3, 1, 0.3), credo.StudentT(200)]
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("rows", [6, 3000])
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_heavy_tailed_priors_against_a_grid(prior, family, rows, random):
    x = random.normal(2, 0.5, rows)
    y = random.normal(x * 1.5 - 2) if family == "gaussian" else random.poisson(np.exp(x * 1.5 - 2))
    options = {"noise_sd": 1.0} if family == "gaussian" else {}
    fit = credo.fit(
        "y ~ x",
        {"x": x, "y": y},
        family=family,
        prior={"x": prior, "Intercept": credo.StudentT(4, 0, 2)},
        robust=False,
        **options,
    )
    table = fit.summary()
    a, b = np.meshgrid(
        *(row[0] + row[1] * np.linspace(-9, 9, 500) for row in table.to_numpy()), sparse=True
    )
    logs = stats.t(4, 0, 2).logpdf(a) + stats.t(prior.df, prior.mean, prior.scale).logpdf(b)
    logs += a * y.sum() + b * (x @ y)
    if family == "gaussian":
        logs -= (rows * a**2 + 2 * a * b * x.sum() + b**2 * (x @ x)) / 2
    else:
        logs -= np.exp(a) * np.exp(b * x).sum(axis=1, keepdims=True)
    assert_close(table.loc["Intercept"], on_a_grid(a, logs), 0.1)
    assert_close(table.loc["x"], on_a_grid(b, logs), 0.1)


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (credo.HalfT(3, 2), stats.t(3, 0, 2)),
        (credo.Gamma(3, 4), stats.gamma(3, scale=0.25)),
        (credo.Exponential(2), stats.expon(scale=0.5)),
    ],
)
def test_priors_for_positives_against_a_grid(prior, twin, tmp_path):
    y, sigma = np.array([0.3, 1.9, -0.8, 0.4, 1.1, 0.2]), np.arange(0.002, 20, 0.002)
    credo.fit("y ~ 1", {"y": y}, prior={"sigma": prior}).save(tmp_path / "m.credo")
    logs = twin.logpdf(sigma) - 5 * np.log(sigma) - 3 * y.var() / sigma**2
    assert_close(
        credo.load(tmp_path / "m.credo").summary().loc["sigma"], on_a_grid(sigma, logs), 0.02
    )


@pytest.mark.filterwarnings("ignore::credo.ApproximationWarning")
@pytest.mark.slow
def test_a_cauchy_tail_that_separation_leaves_open():
    prior = {"Intercept": Normal(0, 2), "arm": credo.Cauchy(0, 2.5)}
    fit = credo.fit(
        "y ~ arm", {"arm": [0, 1], "y": [10, 12], "n": [20, 12]}, trials="n", prior=prior
    )
    a, b = np.meshgrid(
        np.arange(-3, 3, 0.05), stats.cauchy(0, 2.5).ppf(np.arange(5e-5, 1, 1e-4)), sparse=True
    )
    logs = stats.norm(0, 2).logpdf(a) + 10 * (log_expit(a) + log_expit(-a)) + 12 * log_expit(a + b)
    assert_allclose(fit.summary().loc["arm", ["lower", "upper"]], on_a_grid(b, logs)[2:], rtol=0.12)


def test_heavy_tails_with_groups_streams_and_the_file(tmp_path):
    X, y, _ = problem("gaussian", 60)
    data, prior = (
        pd.DataFrame(X, columns=list("abc")).assign(y=y, g=np.arange(60) % 10),
        credo.Cauchy(0, 0.1),
    )
    grouped = credo.fit("y ~ a + b + c + (1 | g)", data, prior=prior)
    assert grouped.check(data).ok
    credo.fit("y ~ a + b + c", data[:30], prior=prior).save(tmp_path / "m.credo")
    updated, whole = (
        credo.load(tmp_path / "m.credo").update(data[30:]),
        credo.fit("y ~ a + b + c", data, prior=prior),
    )
    assert_allclose(updated.summary(), whole.summary(), atol=0.01)
    assert np.isfinite(whole.loo(data).elpd)


def test_shrinkage_in_the_columns_own_units():
    X, y, _ = problem("gaussian", 30)
    turn = stats.ortho_group.rvs(3, random_state=0)
    plain, turned = (
        estimator("gaussian", credo.Shrinkage(standardize=False)).fit(Z, y)
        for Z in (X * [1, 9, 1], X * [1, 9, 1] @ turn)
    )
    assert_allclose(plain.coef_, turn @ turned.coef_, atol=1e-8)


def test_two_kinds_of_heavy_tails_are_refused():
    options = {"prior": {"x0": credo.ARD(), "*": credo.Cauchy()}}
    with pytest.raises(credo.CredoError, match="cannot be mixed"):
        estimator("logistic", **options).fit(*problem("logistic")[:2])


@pytest.mark.slow
def test_a_limit_among_the_rare_nonzero_values_of_a_slope_does_not_end_the_fit():
    random, slopes = np.random.default_rng(0), np.append([2, -1.5, 1], np.zeros(47))
    for _ in range(4):
        X = random.standard_normal((120, 50))
        y = X @ slopes + random.standard_normal(120)
    model = credo.BayesianLinearRegression(credo.ARD()).fit(X[:20], y[:20])
    lower, upper = model.predictive(X[20:]).interval()
    assert np.mean((lower < y[20:]) & (y[20:] < upper)) > 0.85

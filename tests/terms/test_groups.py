"""Group effects and smooths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import credo
from credo import CredoError, HalfNormal, Normal


def grouped(sd=1.0, levels=12, each=8, seed=2):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(levels), each)
    data = pd.DataFrame(
        {"g": g, "h": np.arange(len(g)) % 4, "x": random.normal(size=len(g)), "n": 5}
    )
    a = 0.5 * data["x"] + sd * random.normal(size=levels)[g]
    return data.assign(
        y=a + random.normal(size=len(g)),
        won=random.binomial(1, expit(a)),
        hits=random.binomial(5, expit(a)),
        count=random.negative_binomial(3, 3 / (3 + np.exp(a + 1))),
    )


def test_a_random_intercept_against_the_marginal_normal():
    data = grouped(levels=6, each=4)
    prior = {
        "Intercept": Normal(0, 3),
        "x": Normal(0, 3),
        "sigma": HalfNormal(2),
        "sd(1|g)": HalfNormal(2),
    }
    fit = credo.fit("y ~ x + (1 | g)", data, prior=prior)
    x, same = data["x"].to_numpy(), data["g"].to_numpy()[:, None] == data["g"].to_numpy()
    sigma, tau = (axis.ravel() for axis in np.mgrid[0.31:3:0.04, 0.02:8:0.04])
    K = (
        9
        + 9 * np.outer(x, x)
        + tau[:, None, None] ** 2 * same
        + sigma[:, None, None] ** 2 * np.eye(24)
    )
    solved = np.linalg.solve(K, data["y"].to_numpy())
    logs = -(solved @ data["y"] + np.linalg.slogdet(2 * np.pi * K)[1]) / 2
    logs += stats.halfnorm(scale=2).logpdf([sigma, tau]).sum(axis=0)
    weights, table = np.exp(logs - logsumexp(logs)), fit.summary()
    assert fit.log_evidence == pytest.approx(logsumexp(logs) + 2 * np.log(0.04), abs=5e-3)
    assert_allclose(table["mean"][1:], np.array([9 * solved @ x, sigma, tau]) @ weights, atol=5e-3)
    assert weights @ (tau < table.loc["sd(1|g)", "upper"]) == pytest.approx(0.975, abs=3e-3)
    first_effect = weights @ (tau**2 * solved[:, :4].sum(axis=1))
    assert fit.group_effects().loc["1|g[0]", "mean"] == pytest.approx(first_effect, abs=5e-3)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("won", {}),
        ("won", {"family": "probit"}),
        ("hits", {"trials": "n"}),
        ("hits", {"family": "poisson"}),
        ("count", {"family": "negative_binomial"}),
    ],
)
def test_every_family_is_confirmed_by_importance_sampling(outcome, options):
    data = grouped(each=14)
    fit = credo.fit(f"{outcome} ~ x + (1 | g)", data, **options)
    assert fit.check(data).ok
    assert fit.summary().loc["sd(1|g)", "upper"] > 0.5
    assert np.isfinite(fit.loo(data).elpd)


@pytest.mark.parametrize(
    ("terms", "scales"),
    [
        ("(1 + x | g)", ["sd(1|g)", "sd(x|g)", "cor(1,x|g)"]),
        ("(0 + x | g)", ["sd(x|g)"]),
        ("(x || g)", ["sd(1|g)", "sd(x|g)"]),
        ("(1 | g / h)", ["sd(1|g)", "sd(1|g:h)"]),
        ("(1 | g) + (1 | h)", ["sd(1|g)", "sd(1|h)"]),
        (
            "s(x, k=8) + (x | g) + (1 | h)",
            ["sd(s(x, k=8))", "sd(1|g)", "sd(x|g)", "cor(1,x|g)", "sd(1|h)"],
        ),
    ],
)
def test_known_and_new_levels(terms, scales):
    fit = credo.fit(f"y ~ x + {terms}", grouped())
    assert list(fit.summary().index) == ["Intercept", "x", "sigma", *scales]
    new = fit.predictive({"g": [0, 98, 98, 99], "h": [0, 0, 0, 7], "x": [1.0, 1, 1, -1]}, "mean")
    draws = new.sample(100_000, 0)
    assert_allclose(draws[:, 1], draws[:, 2])
    assert_allclose(np.cov(draws.T), new.cov(), atol=0.04 * new.var().max())
    assert new.std()[1] > new.std()[0]


def test_group_priors_are_free_of_units():
    data = grouped()
    plain, scaled = (
        credo.fit("y ~ x + (x | g)", d).predict(d)
        for d in (data, data.assign(x=data["x"] * 1e4, y=data["y"] * 1e-3))
    )
    assert_allclose(scaled * 1e3, plain, atol=1e-5)


def test_groups_that_do_not_differ():
    assert credo.fit("y ~ x + (1 | g)", grouped(sd=0)).summary().loc["sd(1|g)", "lower"] < 0.03


def test_loo_and_compare():
    data = grouped()
    prior = {"x": Normal(0, 3), "sigma": HalfNormal(2), "sd(1|g)": HalfNormal(2)}
    fit = credo.fit("y ~ x + (1 | g)", data, prior=prior)
    refit = credo.fit("y ~ x + (1 | g)", data[1:], prior=prior).predictive(data[:1])
    assert fit.loo(data).pointwise[0] == pytest.approx(refit.logpdf(data["y"][0])[0], abs=2e-3)
    assert (
        credo.compare({"pooled": credo.fit("y ~ x", data), "grouped": fit}, data).index[0]
        == "grouped"
    )


def test_smooths_follow_curves_and_go_on_straight(random):
    data = pd.DataFrame(random.uniform(-3, 3, (400, 2)), columns=["a", "b"])
    truth = np.sin(2 * data["a"]) + data["b"] ** 2 / 4
    fit = credo.fit("y ~ s(a) + s(b, k=10)", data.assign(y=truth + 0.3 * random.normal(size=400)))
    curve = fit.predict(data, kind="mean")
    assert truth.between(curve["lower"], curve["upper"]).mean() > 0.88
    assert (curve["mean"] - truth).std() < 0.1
    beyond = fit.predict({"a": [3.0, 4, 5], "b": [0, 0, 0]}, kind="mean")
    assert np.diff(beyond["mean"], 2) == pytest.approx(0, abs=1e-9)
    assert (np.diff(beyond["sd"]) > 0.1).all()


def test_bad_groups():
    data = grouped()
    with pytest.raises(CredoError, match="only one level"):
        credo.fit("y ~ x + (1 | n)", data)
    with pytest.raises(CredoError, match="one row per level"):
        credo.fit("y ~ (1 | x)", data)


def test_many_small_binary_groups_against_a_fine_grid(random):
    g, x = np.repeat(np.arange(1200), 2), np.tile([0, 1], 1200)
    y = random.random(2400) < expit(-1 + x + random.normal(0, 3, 1200)[g])
    prior = {"Intercept": credo.Normal(0, 3), "x": credo.Normal(0, 3), "sd": credo.HalfNormal(5)}
    fit = credo.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, prior=prior, robust=False)
    axes = np.linspace(-2, 0, 41), np.linspace(0.2, 1.8, 41), np.linspace(1.8, 4.8, 41)
    start, slope, sd = (own[..., None] for own in np.meshgrid(*axes, indexing="ij"))
    z, counts = np.linspace(-7, 7, 81), np.bincount(2 * y[::2] + y[1::2])
    chances = [expit(start + step + sd * z) for step in (0, slope)]
    logs = (
        stats.norm.logpdf([start, slope], 0, 3).sum(0)[..., 0]
        + stats.halfnorm.logpdf(sd, 0, 5)[..., 0]
    )
    for pattern, count in enumerate(counts):
        first, second = (
            p if seen else 1 - p for p, seen in zip(chances, divmod(pattern, 2), strict=True)
        )
        logs += count * np.log(first * second @ softmax(-(z**2) / 2))
    mass, summary = softmax(logs), fit.summary()
    assert fit.method == "quadrature"
    for values, (_, row) in zip((start, slope, sd), summary.iterrows(), strict=True):
        mean = (mass * values[..., 0]).sum()
        assert row["mean"] == pytest.approx(mean, abs=0.05 * row["sd"])
        assert row["sd"] == pytest.approx(
            (mass * (values[..., 0] - mean) ** 2).sum() ** 0.5, rel=0.02
        )
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    assert fit.log_evidence == pytest.approx(logsumexp(logs) + np.log(cell), abs=0.1)
    assert np.isfinite(fit.loo({"y": y, "x": x, "g": g}).elpd)

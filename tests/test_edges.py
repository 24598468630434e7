"""Fits at the edge are right, or say what is wrong."""

import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from simulate import TABLE

import credo


@pytest.mark.parametrize("terms", ["1", "x", "x + (1 | h)"])
def test_groups_that_fit_perfectly(terms):
    random, g = np.random.default_rng(0), np.arange(150) % 30
    u = random.normal(50, 10, 30).round(1)
    data = {"g": g, "h": np.arange(150) // 30, "y": u[g], "x": random.normal(size=150)}
    with pytest.warns(credo.ModelFitWarning):
        table = credo.fit(f"y ~ {terms} + (1 | g)", data).summary()
    assert_allclose(table.loc["sd(1|g)"][:2], [8.3, 1.1], atol=0.15)
    assert_allclose(table.loc["Intercept"][:2], [u.mean(), 8.35 / 30**0.5], atol=0.03)


def test_a_small_noise_beside_groups_is_not_a_perfect_fit(random):
    g = np.arange(150) % 30
    y = random.normal(50, 10, 30)[g] + (noise := 1e-3 * random.normal(size=150))
    within = np.sqrt(noise.reshape(5, 30).var(axis=0, ddof=1).mean())
    sigma = credo.fit("y ~ (1 | g)", {"g": g, "y": y}).summary().loc["sigma", "mean"]
    assert sigma == pytest.approx(within, rel=0.015)


@pytest.mark.parametrize(
    ("formula", "y"),
    [("y ~ s(x)", 1 + 2 * TABLE["x"]), ("y ~ (1 | g)", 0.0), ("y ~ x + (x | g)", 3 - TABLE["x"])],
)
def test_other_perfect_fits(formula, y):
    data = TABLE.assign(y=y)
    with pytest.warns(credo.ModelFitWarning):
        fit = credo.fit(formula, data)
    assert_allclose(fit.predict(data)["upper"], data["y"], atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "ep"])
def test_the_mean_of_a_level_without_events(method):
    data = {"y": [3, 2, 0, 4, 1, 0] * 10, "g": list("abc") * 20}
    fit = credo.fit("y ~ (1 | g)", data, family="poisson", method=method)
    # Only a Gaussian's tail needs a cap.
    with pytest.warns(credo.ApproximationWarning) if method == "ep" else nullcontext():
        table = fit.predict({"g": ["a", "c"]})
    assert table["mean"][0] == pytest.approx(3.5, abs=0.1)
    assert 0 < table["mean"][1] < 0.2
    assert table["sd"][1] < 0.6


@pytest.mark.parametrize("levels", [5, 10, 20, 200])
def test_the_mean_of_a_new_level(levels, random):
    g = np.arange(10 * levels) % levels
    y = random.poisson(np.exp(1 + 0.7 * random.normal(size=levels)[g]))
    new = credo.fit("y ~ (1 | g)", {"y": y, "g": g}, family="poisson").predictive(
        {"g": [-1]}, "mean"
    )
    with warnings.catch_warnings(record=True, action="always") as raised:
        mean, sd = new.mean()[0], new.std()[0]
    draws = np.minimum(new.sample(100_000, 0), new.ppf(0.99 if raised else 1))
    assert mean == pytest.approx(draws.mean(), rel=0.25)
    assert sd == pytest.approx(draws.std(), rel=0.25)
    assert bool(raised) == (levels == 5) or levels in (10, 20)


def test_an_idle_column_changes_nothing_for_the_others(random):
    X = np.column_stack([random.normal(size=50), np.zeros(50)])
    y = X[:, 0] + random.normal(size=50)
    both = credo.BayesianLinearRegression().partial_fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    alone = credo.BayesianLinearRegression().fit(X[:, :1], y)
    assert_allclose(both.summary().drop("x1"), alone.summary(), rtol=1e-5)
    assert_allclose(both.posterior_.cov()[:2, :2], alone.posterior_.cov(), rtol=1e-5)
    assert_allclose(both.predict(X, True), alone.predict(X[:, :1], True), rtol=1e-5)
    assert both.posterior_.std()[2] == both.predict([[0, 1]], True)[1][0] == np.inf


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "terms", ["bs(x, df=5)", "cr(x, df=4)", "s(x)", "poly(x, 3)", "scale(x) * h", "(0 + x | g)"]
)
def test_what_a_formula_learns_counts_weights_as_repeats(terms, streamed, tmp_path, monkeypatch):
    data = TABLE.assign(w=(TABLE["k"] * TABLE["x"]).astype(int) % 4 * (TABLE["x"] < 4.5))
    repeated = credo.fit(f"y ~ {terms}", data.loc[data.index.repeat(data["w"])])
    data.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr("credo.tables.files.IN_MEMORY_CELLS", 0)
    weighted = credo.fit(
        f"y ~ {terms}", tmp_path / "rows.parquet" if streamed else data, weights="w"
    )
    assert_allclose(weighted.summary(), repeated.summary(), rtol=1e-5, atol=1e-7)


def test_an_offset_without_its_logarithm(random):
    data = pd.DataFrame({"e": random.uniform(100, 4000, 200), "x": random.normal(size=200)})
    data["k"] = random.poisson(data["e"] / 300)
    with pytest.raises(credo.CredoError, match=r"row 0.*log\(exposure\)"):
        credo.fit("k ~ x", data, family="poisson", offset="e")
    with pytest.raises(credo.CredoError, match=r"log\(exposure\)"):
        credo.BayesianGLM().fit(data[["x"]], data["k"], offset=data["e"])
    with pytest.raises(credo.CredoError, match="exposure="):
        credo.fit("k ~ x", data, family="poisson", offset="e / 500")
    assert not credo.fit("k ~ x", data, family="poisson", exposure="e / 500").warnings
    assert not credo.fit(
        "k ~ x", data.assign(e=np.log(data["e"])), family="poisson", offset="e"
    ).warnings


@pytest.mark.parametrize("drift", [0, 0.06])
def test_a_drift_is_remembered_from_one_saved_day_to_the_next(drift, random, tmp_path):
    def day(number):
        x = random.normal(size=5000)
        return {"x": x, "k": random.binomial(1, expit(-2 + 0.5 * x + drift * number))}

    fit = credo.fit("k ~ x", day(0))
    for number in range(1, 30):
        fit.save(tmp_path / "model")
        with warnings.catch_warnings(record=True, action="always") as raised:
            fit = credo.load(tmp_path / "model").update(day(number))
    assert [each.category for each in raised] == [credo.ApproximationWarning] * bool(drift)
    fit.save(tmp_path / "model")
    assert credo.load(tmp_path / "model").warnings == tuple(str(each.message) for each in raised)

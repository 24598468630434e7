"""Fits at the edge are right, or say what is wrong."""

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


def test_the_mean_of_a_level_without_events():
    data = {"y": [3, 2, 0, 4, 1, 0] * 10, "g": list("abc") * 20}
    table = credo.fit("y ~ (1 | g)", data, family="poisson").predict({"g": ["a", "c"]})
    assert table["mean"][0] == pytest.approx(3.5, abs=0.1)
    assert 0 < table["mean"][1] < 0.2
    assert table["sd"][1] < 0.6


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
@pytest.mark.parametrize("levels", [4, 20, 200])
def test_a_new_levels_mean_is_its_mean_or_is_infinite(levels, family, random):
    g = np.arange(10 * levels) % levels
    y = random.poisson(np.exp(1 + (1.5 if levels == 4 else 0.7) * random.normal(size=levels)[g]))
    power = {"power": 1.3} if family == "tweedie" else {}
    fit = credo.fit("y ~ (1 | g)", {"y": y, "g": g}, family=family, robust=False, **power)
    with pytest.warns(credo.PriorWarning, match="infinite") if levels == 4 else nullcontext():
        row = fit.predict({"g": [-1]}, "mean").iloc[0]
    draws = fit.predictive({"g": [-1]}, "mean").sample(100_000, 0)
    if levels == 4:
        assert row["mean"] == row["sd"] == np.inf
        assert row["median"] == pytest.approx(np.median(draws), rel=0.1)
    else:
        assert_allclose(row[["mean", "sd"]], [draws.mean(), draws.std()], rtol=0.25)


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
        return pd.DataFrame({"x": x, "k": random.binomial(1, expit(-2 + 0.5 * x + drift * number))})

    days, path = list(map(day, range(30))), tmp_path / "model"
    credo.fit("k ~ x", days[0]).save(path)
    with pytest.raises(credo.CredoError, match="set forgetting") if drift else nullcontext():
        for later in days[1:]:
            credo.load(path).update(later).save(path)
    fit = credo.load(path)
    whole = credo.fit("k ~ x", pd.concat(days)[: fit._model.moments.rows]).summary()
    assert ((fit.summary() - whole)["mean"].abs() / whole["sd"]).max() < 0.2
    for later in days[fit._model.moments.rows // 5000 :]:
        fit = fit.update(later, forgetting=0.999)

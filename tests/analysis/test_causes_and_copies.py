"""Valid input is fitted, a message names the true cause, and a copy holds no rows."""

import copy
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import credo
from benchmarks.real_coverage import table
from credo import CredoError


@pytest.fixture
def data(random):
    return pd.DataFrame({"x": random.normal(size=300), "arm": random.choice(["a", "b"], 300)})


def test_levels_with_fewer_rows_than_effects():
    data = table("HLMdiag/autism")
    fit = credo.fit("vsae ~ age2 * sicdegp + (age2 | childid)", data, robust=False)
    assert fit.summary().loc["age2", "mean"] == pytest.approx(7.3, abs=0.1)


def test_a_censored_count_whose_tail_underflows_at_the_start(random):
    x = np.linspace(-2.5, 2.5, 300)
    y = np.minimum(random.poisson(1000 * np.exp(x / 2)), 3000)
    fit = credo.fit("y ~ x", {"x": x, "y": y}, family="poisson", censor_above=3000, robust=False)

    def loss(b):
        rate = np.exp(b[0] + b[1] * x)
        return -np.where(
            y < 3000, stats.poisson.logpmf(y, rate), stats.poisson.logsf(2999, rate)
        ).sum()

    mode = optimize.minimize(loss, [6.9, 0.5], method="Nelder-Mead", tol=1e-8).x
    assert (y == 3000).any()
    assert_allclose(fit.summary()["mean"], mode, atol=1e-4)


def test_corrected_laplace_takes_group_terms(data, random):
    data["g"] = np.arange(300) % 10
    data["y"] = random.random(300) < special.expit(data["x"] - 1.5 + data["g"] / 8)
    exact, plain, corrected = (
        credo.fit("y ~ x + (1 | g)", data, method=method, robust=False).summary()[:2]
        for method in ("refined", "laplace", "corrected_laplace")
    )
    errors = [(own["mean"] - exact["mean"]).abs() / exact["sd"] for own in (plain, corrected)]
    assert errors[1].max() < 0.05 < errors[0].max()


@pytest.mark.parametrize(
    ("formula", "family", "outcome", "words"),
    [
        (
            "y ~ x",
            "student_t",
            lambda d: d["x"].where(d.index % 5 > 2, 0).to_numpy()[::-1],
            "60% of",
        ),
        ("y ~ arm; sigma ~ arm", "gaussian", lambda d: d["x"] * (d["arm"] == "a"), "is constant"),
        ("y ~ x", "beta", 0.5, "Every outcome is 0.5"),
        ("y ~ x", "gamma", 2.5, "Every outcome is 2.5"),
    ],
)
def test_outcomes_without_scatter_are_named(formula, family, outcome, words, data):
    with pytest.raises(CredoError, match=words):
        credo.fit(formula, data.assign(y=outcome), family=family)


@pytest.mark.filterwarnings("ignore::credo.ApproximationWarning", "ignore::credo.ModelFitWarning")
@pytest.mark.parametrize(
    ("formula", "family", "outcome", "words"),
    [
        (
            "y ~ arm; zero ~ arm",
            "zero_inflated_poisson",
            lambda d: 1 + d.index % 4,
            "no extra zero",
        ),
        ("y ~ x", "hurdle_poisson", lambda d: d.index % 2, "No count is above 1"),
        ("y ~ x", "hurdle_poisson", lambda d: 1 + d.index % 4, "No count is zero"),
        ("y ~ x", "hurdle_poisson", 0, "Every count is zero"),
        ("Surv(y, arm == 'a') ~ arm", "weibull", lambda d: np.exp(d["x"]), "rows without events"),
    ],
)
def test_separation_is_told_in_the_familys_words(formula, family, outcome, words, data):
    with pytest.warns(credo.SeparationWarning, match=words):
        credo.fit(formula, data.assign(y=outcome), family=family)


@pytest.mark.filterwarnings("ignore::credo.CollinearityWarning")
def test_the_default_prior_gives_way_to_a_well_determined_slope(data, random):
    data["z"] = data["x"] + random.normal(0, 0.02, 300)
    data["y"] = 50 * (data["z"] - data["x"]) + random.normal(0, 0.5, 300)
    flat = credo.fit("y ~ x + z", data, prior=credo.Flat()).summary()
    with pytest.warns(credo.PriorWarning, match="larger scale"):
        credo.fit("y ~ x + z", data, prior=credo.Weak())
    fit = credo.fit("y ~ x + z", data)
    joined = credo.fit("y ~ x + z", data[:200]).update(data[200:])
    for own in (fit, joined):
        assert ((own.summary()["mean"] - flat["mean"]).abs() < 0.5 * flat["sd"]).all()
    assert "Weak(scale=25" in str(fit)


def _holds(content, values):
    return sum(value.tobytes() in content for value in values)


def test_a_pickle_holds_no_rows_and_a_copy_does(data):
    X, y = data[["x"]].to_numpy(), (data["arm"] == "a").to_numpy()
    model = credo.BayesianLogisticRegression().fit(X[:200], y[:200])
    for fitted in (model, credo.fit("arm ~ x", data)):
        assert not _holds(pickle.dumps(fitted), X[:, 0])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    updated = copy.deepcopy(model).partial_fit(X[200:], y[200:])
    assert_allclose(updated.coef_, model.fit(X, y).coef_, rtol=1e-6)


def test_a_file_holds_no_columns_extremes(data):
    X = np.column_stack([data["x"], data.index < 20])
    credo.BayesianLinearRegression().fit(X, np.sin(data.index)).save(file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not _holds(content, [*X[:, 0], *-X[:, 0]])


def test_a_large_predictive_outlives_its_input(random):
    X = random.normal(size=(450_000, 10))
    model = credo.BayesianLinearRegression().fit(X[:50], random.normal(size=50))
    predictive, expected = model.predictive(X, "mean"), model.predictive(X[:3], "mean").std()
    X[:] = 0
    assert_allclose(predictive.std()[:3], expected)


@pytest.mark.filterwarnings("ignore::credo.CollinearityWarning")
def test_loo_refits_every_doubtful_row(random):
    """Most rows are the only ones of their level, so each one moves the posterior."""
    level = np.append(np.arange(45), np.full(55, 45))
    X, y = np.eye(46)[level, :45], 1 + random.poisson(4, 100)
    options = {"prior": credo.Normal(0, 2), "intercept_prior": credo.Normal(0, 3), "method": "ep"}
    found = credo.BayesianGLM("poisson", **options).fit(X, y).loo(X, y).pointwise
    rest = credo.BayesianGLM("poisson", **options).fit(X[45:], y[45:])
    assert_allclose(found[:45], rest.predictive(X[:45]).logpdf(y[:45]), atol=0.05)

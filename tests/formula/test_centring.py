"""No default prior depends on where a column's zero is."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import credo
from credo import Flat, HalfNormal, Normal


def table(seed=0, rows=160):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "z": random.uniform(1, 3, rows)})
    data["g"] = random.choice(list("abc"), rows, p=[0.6, 0.3, 0.1])
    data["site"], data["n"] = np.arange(rows) % 8, random.integers(1, 9, rows)
    slopes = random.normal(0.4, 0.4, 8)[data["site"]] + 0.4 * (data["g"] == "b")
    a = slopes * data["x"] - 0.2 * data["x"] ** 2 + 0.3 * data["x"] * (data["z"] - 2)
    return data.assign(
        y=a + random.normal(size=rows),
        won=random.binomial(1, expit(a)),
        hits=random.binomial(data["n"], expit(a)),
        count=random.poisson(np.exp(a + 1)),
        kind=np.digitize(a + random.logistic(size=rows), [-1, 0.5]).astype(str),
    )


TERMS = [
    "x * g",
    "x * z * g",
    "g / x",
    "0 + g + x:g",
    "0 + g + x",
    "x + x:z + z",
    "x + I(x**2) + I(x**3)",
    "(x + I((x - 3)**2 / 7)) * C(g, Sum)",
    "poly(x, 2, raw=True) * z",
    "scale(x) + square(x) + z + I(x * z)",
    "poly(x, 2) * z",
    "bs(z, df=4) * x",
]
OUTCOMES = [
    ("y", {}),
    ("won", {}),
    ("won", {"family": "probit"}),
    ("hits", {"trials": "n"}),
    ("count", {"family": "poisson"}),
    ("count", {"family": "negative_binomial"}),
    ("kind", {}),
]
changes = st.tuples(
    st.sampled_from(["x", "z"]), st.sampled_from([-7, 2000, 1e6]), st.sampled_from([1e-4, -1, 1e3])
)


def worst_change(formula, options, seed, change):
    """In sds: of the predictions' means, or of their sds."""
    column, shift, unit = change
    if f"bs({column}" in formula:  # a mirrored column leaves out the spline at its other end
        unit = abs(unit)
    data = table(seed)
    moved = data.assign(**{column: (data[column] + shift) * unit})
    plain, other = (credo.fit(formula, d, **options).predictive(d, "link") for d in (data, moved))
    return np.abs(
        np.array([other.mean() - plain.mean(), other.std() - plain.std()]) / plain.std()
    ).max()


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("terms", TERMS)
@settings(max_examples=6)
@given(st.sampled_from(OUTCOMES), st.integers(0, 99), changes)
def test_a_shift_and_a_unit_change_no_prediction(terms, outcome, seed, change):
    options = outcome[1] | {"method": "corrected_laplace"}
    assert worst_change(f"{outcome[0]} ~ {terms}", options, seed, change) < 0.002


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@given(st.sampled_from(TERMS), st.sampled_from(OUTCOMES[1:6]), st.integers(0, 99), changes)
def test_nor_where_the_fit_may_be_refined(terms, outcome, seed, change):
    assert worst_change(f"{outcome[0]} ~ {terms}", outcome[1], seed, change) < 0.02


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@settings(max_examples=6)
@given(
    st.sampled_from(["x + (x | site)", "x * z + (z | site)", "s(x, k=6) + z + x:z"]),
    st.sampled_from(OUTCOMES[:5]),
    st.integers(0, 99),
    changes,
)
@pytest.mark.slow
def test_nor_with_group_slopes_or_smooths(terms, outcome, seed, change):
    assert worst_change(f"{outcome[0]} ~ {terms}", outcome[1], seed, change) < 0.02


def test_nor_does_the_outcomes_zero_without_an_intercept():
    data = table()
    plain, moved = (credo.fit("y ~ 0 + g + x", d) for d in (data, data.assign(y=data["y"] + 1e4)))
    assert_allclose(moved.predict(data) - [1e4, 0, 1e4, 1e4], plain.predict(data), atol=1e-6)


@pytest.mark.parametrize("terms", [*TERMS[:4], "x + x:z", "x:z", "x + x:g", "z + I(z**2) + x:z"])
def test_coefficients_are_reported_as_written(terms):
    data = table().assign(x=lambda d: d["x"] + 30)
    matrix = formulaic.model_matrix(terms, data).astype(float)
    fit = credo.fit(f"y ~ {terms}", data, prior=Flat())
    estimate, squares = np.linalg.lstsq(matrix, data["y"])[:2]
    covariance = np.linalg.inv(matrix.T @ matrix) * squares / (len(data) - len(estimate) - 2)
    assert_allclose(fit.posterior.mean(), estimate, rtol=1e-6)
    assert_allclose(fit.posterior.cov(), covariance, rtol=1e-4, atol=1e-10)
    first, last = matrix.columns[[0, -1]]
    assert fit.contrast(f"{first} + {last}")["mean"] == pytest.approx(estimate[[0, -1]].sum())


def test_an_interaction_with_the_year():
    year, g = np.tile(np.arange(2010, 2020), 20), np.repeat([0, 1], 100)
    y = 0.3 * g * (year - 2015) + np.random.default_rng(0).normal(size=200)
    row = credo.fit("y ~ year * g", {"y": y, "year": year, "g": g}).summary().loc["year:g"]
    assert_allclose(row[:2], [0.24, 0.05], atol=0.005)


def test_real_years(shared):
    co2 = shared.table("co2").rename(columns={"time": "t", "year": "t"})
    assert credo.fit("co2 ~ t + I(t**2)", co2).posterior.mean()[-1] == pytest.approx(
        0.0128, abs=1e-4
    )
    assert credo.fit("co2 ~ t * I(t > 1980)", co2).posterior.mean()[-1] == pytest.approx(
        0.467, abs=2e-3
    )
    sleep = shared.table("sleepstudy").eval("Year = Days + 2000")
    slopes = [
        credo.fit(f"Reaction ~ {t} + ({t} | Subject)", sleep).summary().loc[f"sd({t}|Subject)"]
        for t in ("Year", "Days")
    ]
    assert_allclose(*slopes, rtol=1e-6)
    assert 6 < slopes[0]["mean"] < 7


def test_a_users_prior_is_on_the_coefficient_as_written():
    data = table().assign(x=lambda d: d["x"] + 5)
    prior = {"Intercept": Normal(1, 0.5), "x": Normal(0, 0.3), "*": Flat()}
    fit = credo.fit("y ~ x * z", data, prior=prior, noise_sd=1)
    F = formulaic.model_matrix("x * z", data).to_numpy()
    S = np.linalg.inv(F.T @ F + np.diag([4, 0.3**-2, 0, 0]))
    assert_allclose(fit.posterior.mean(), S @ (F.T @ data["y"] + [4, 0, 0, 0]))
    assert_allclose(fit.posterior.cov(), S)


def test_group_effects_and_their_sds_are_reported_as_written():
    data = table().assign(x=lambda d: d["x"] + 3)
    fit = credo.fit("y ~ x + (x | site)", data, prior={"sd(x|site)": HalfNormal(1)})
    at_zero = fit.predictive({"x": [0.0, 0.0], "site": [2, 99]}, "mean")
    effects, summary = fit.group_effects(), fit.summary()
    assert at_zero.mean()[0] - at_zero.mean()[1] == pytest.approx(effects.loc["1|site[2]", "mean"])
    own = at_zero.var()[1] - summary.loc["Intercept", "sd"] ** 2
    assert own == pytest.approx((summary.loc["sd(1|site)"][:2] ** 2).sum())
    draws = at_zero.sample(200_000, 0)
    assert np.var(draws[:, 0] - draws[:, 1]) == pytest.approx(
        own + effects.loc["1|site[2]", "sd"] ** 2, rel=0.03
    )


def test_the_scale_of_a_meta_analysis_counts_the_known_noise():
    studies = {"y": [0.30, 0.31, 0.29], "study": list("abc"), "se": [0.2] * 3}
    for noise_sd in (0.2, "se"):
        table = credo.fit("y ~ 1 + (1 | study)", studies, noise_sd=noise_sd).summary()
        assert 0.3 < table.loc["sd(1|study)", "upper"] < 1


@pytest.mark.filterwarnings("ignore::credo.CollinearityWarning")
def test_a_default_prior_that_would_move_a_clear_coefficient_is_widened():
    """Without z, a shift of x is another model, so x cannot be centred."""
    data = table().assign(x=lambda d: d["x"] + 2000)
    data["y"] += (data["g"] == "b") * (data["x"] - 2000)
    found, flat = (
        credo.fit("y ~ x * g + x:z", data, **given).summary()
        for given in ({}, {"prior": credo.Flat()})
    )
    assert ((found["mean"] - flat["mean"]).abs() < flat["sd"]).all()


@pytest.mark.parametrize("keep_rows", [False, True])
@pytest.mark.parametrize("terms", ["x * g + I(x**2)", "0 + g + x:g"])
@pytest.mark.parametrize(("outcome", "options"), [("y", {}), ("y", {"noise_sd": "z"}), ("won", {})])
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")  # these terms miss the truth
def test_updates_and_merges_move_the_centres(tmp_path, terms, outcome, options, keep_rows):
    data = table(rows=3000).assign(x=lambda d: d["x"] + 2000 + 0.5 * (d.index > 1000))
    whole, first, second = (
        credo.fit(f"{outcome} ~ {terms}", part, weights="n", **options)
        for part in (data, data[:1000], data[1000:])
    )
    first.save(tmp_path / "first", keep_rows)
    first, expected = credo.load(tmp_path / "first"), whole.predictive(data, "link")
    stale = outcome == "won" and not keep_rows
    for join in (lambda: first.update(data[1000:]), lambda: second.merge(first)):
        if stale:  # the later rows move the posterior too far for a summary of the first
            with pytest.raises(credo.CredoError, match="moved far"):
                join()
            continue
        found = (fit := join()).predictive(data, "link")
        gap = np.abs(found.mean() - expected.mean()) / expected.std()
        assert gap.max() < 1e-6
        assert np.isfinite(fit.loo(data).elpd)  # it knows its rows again

"""Studies with known standard errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import credo
from benchmarks import exact_designs as exact

STUDIES = pd.DataFrame(
    {
        "study": list("abcdefg"),
        "y": [-0.9, -1.6, -1.3, -1.4, -0.2, -0.8, 0.0],
        "se": [0.57, 0.44, 0.64, 0.14, 0.23, 0.08, 0.06],
    }
)


def test_i_squared_and_a_new_study_agree_with_a_grid():
    prior = {"Intercept": credo.Normal(0, 2), "sd": credo.HalfNormal(1)}
    fit = credo.fit("y ~ (1 | study)", STUDIES, noise_sd="se", prior=prior)
    mean, sd = (own.ravel() for own in np.meshgrid(np.linspace(-4, 3, 351), np.linspace(0, 4, 401)))
    y, se = STUDIES[["y", "se"]].to_numpy().T[..., None]
    logs = stats.norm.logpdf(y, mean, np.hypot(se, sd)).sum(axis=0)
    weights, precisions = softmax(logs - mean**2 / 8 - sd**2 / 2), se**-2
    typical = 6 * precisions.sum() / (precisions.sum() ** 2 - (precisions**2).sum())
    table = fit.heterogeneity()
    assert table.loc["I2", "mean"] == pytest.approx(weights @ (sd**2 / (sd**2 + typical)), abs=2e-3)
    limits = table.loc["new study", ["lower", "upper"]].to_numpy()[:, None]
    assert_allclose(stats.norm.cdf(limits, mean, sd + 1e-9) @ weights, [0.025, 0.975], atol=1e-3)
    assert "I²" in str(fit)


def test_the_student_t_takes_known_standard_errors():
    prior = {"Intercept": credo.Normal(0, 2), "nu": credo.LogNormal(1.5, 0.5)}
    data = STUDIES.assign(se=3 * STUDIES["se"])
    fit = credo.fit("y ~ 1", data, family="student_t", noise_sd="se", prior=prior, robust=False)

    def log_density(at):
        each = stats.t.logpdf(data["y"], np.exp(at[:, 1:]), at[:, :1], data["se"])
        return each.sum(axis=1) - at[:, 0] ** 2 / 8 - 2 * (at[:, 1] - 1.5) ** 2

    draws = exact.sample(log_density, np.zeros(2))
    mean, limit = exact.errors(fit.summary(), {"Intercept": draws[:, 0], "nu": np.exp(draws[:, 1])})
    assert mean < 0.05
    assert limit < 0.1


def test_a_student_t_meta_analysis_discounts_a_wild_study():
    data = STUDIES.assign(y=[0.2, 0.1, 0.3, 0.25, 0.15, 0.2, 3.0], se=0.1)
    fit = credo.fit("y ~ (1 | study)", data, family="student_t", noise_sd="se")
    assert np.isfinite(fit.heterogeneity()[["lower", "upper"]]).all(axis=None)
    assert fit.summary().loc["Intercept", "mean"] < data["y"].mean()

"""Residuals, predictive checks, R², ICC, degrees of freedom, left-out groups and sensitivity."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from simulate import FAMILIES, TABLE, problem
from test_questions import centres

import credo
from credo import Flat, Normal


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_a_right_model_passes_its_checks_and_draws_its_report(family, tmp_path):
    X, y, extras = problem(family, rows=500)
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y, **extras})
    fit = credo.fit("y ~ a + b + c", data, family=family, **{name: name for name in extras})
    assert stats.kstest(fit.residuals(data), "norm").pvalue > 0.01
    assert fit.predictive_check(data)["p_above"].between(0.005, 0.995).all()
    assert 0.02 < fit.r2(data)["mean"] < 0.7
    assert fit.sensitivity(data)["shift"].max() < 0.2
    fit.report(data, tmp_path / "page.html")
    assert "We report posterior" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_gaussian_residuals_are_the_studentised_ones_and_r2_is_the_usual():
    fit, X = credo.fit("y ~ x", TABLE, prior=Flat()), np.column_stack([np.ones(240), TABLE["x"]])
    hat = X @ np.linalg.pinv(X)
    gaps, free = TABLE["y"] - hat @ TABLE["y"], 1 - hat.diagonal()
    student = gaps / np.sqrt(free * (gaps @ gaps - gaps**2 / free) / 237)
    assert_allclose(fit.residuals(TABLE), stats.norm.ppf(stats.t(237).cdf(student)), atol=0.01)
    assert fit.r2(TABLE)["mean"] == pytest.approx(1 - gaps.var() / TABLE["y"].var(), abs=0.005)


def test_a_predictive_check_finds_extra_zeros(random):
    data = {"y": random.poisson(5, 300) * (random.random(300) < 0.8)}
    with pytest.warns(credo.ModelFitWarning):
        found = credo.fit("y ~ 1", data, family="poisson").predictive_check(data)
    assert (
        found.loc["zeros", "observed"] == (data["y"] == 0).sum() > 3 * found.loc["zeros", "upper"]
    )


@pytest.mark.parametrize("outcome", ["y", "won"])
def test_icc_against_draws(outcome):
    fit = credo.fit(f"{outcome} ~ arm + (1 | centre)", centres(count=20))
    draws = fit.draws(40_000, 0)
    between, within = draws["sd(1|centre)"] ** 2, draws.get("sigma", np.pi / 3**0.5) ** 2
    share = between / (between + within)
    assert_allclose(
        fit.icc().loc["centre", ["mean", "lower", "upper"]],
        [share.mean(), *share.quantile([0.025, 0.975])],
        atol=0.1 * share.std(),
    )


def test_degrees_of_freedom_are_the_trace_of_the_smoother(random):
    x = np.linspace(0, 6, 300)
    fit = credo.fit(
        "y ~ s(x)", {"x": x, "y": np.sin(2 * x) + random.normal(0, 0.2, 300)}, noise_sd=0.2
    )
    leverages = fit.predictive({"x": x}, "mean").std() ** 2 / 0.2**2
    assert fit.edf()["s(x)"] == pytest.approx(leverages.sum() - 1, abs=0.1)


def test_leaving_out_a_level_is_a_ratio_of_evidences():
    data, prior = centres(count=5), {"*": Normal(0, 1), "Intercept": Normal(0, 2)}
    prior |= {"sigma": credo.HalfNormal(2), "sd": credo.HalfNormal(1)}

    def fitted(rows):
        return credo.fit("y ~ arm + (1 | centre)", rows, prior=prior)

    whole = fitted(data)
    expected = [
        whole.log_evidence - fitted(data[data["centre"] != at + 1]).log_evidence for at in range(5)
    ]
    assert_allclose(whole.loo(data, groups="centre").pointwise, expected, atol=0.01)


@pytest.mark.filterwarnings("ignore::credo.PriorWarning")
def test_sensitivity_is_a_refit_under_other_priors():
    def fitted(sd):
        return credo.fit("y ~ x", TABLE, noise_sd=1, prior=Normal(0, sd))

    found = fitted(0.1).sensitivity(TABLE)
    assert_allclose(found["tighter"], fitted(0.05).summary()["mean"])
    assert_allclose(found["wider"], fitted(0.2).summary()["mean"])


def test_the_prior_predictive_says_that_a_flat_intercept_has_a_stand_in():
    with pytest.warns(credo.PriorWarning, match="stands in"):
        assert np.isfinite(
            credo.fit("y ~ x", TABLE).prior_predictive(TABLE[:2], "mean").std()
        ).all()

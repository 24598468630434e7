"""Quadrature over the effects of small groups, and the skew of single levels."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import credo
from benchmarks import interval_ends
from benchmarks.exact_groups import PRIOR, Exact, simulated, worst_errors
from benchmarks.real_coverage import table
from benchmarks.small_groups import FORMULA, errors_of_levels
from credo.engine import plan
from credo.engine.factors.quadrature import Marginal
from credo.engine.likelihood.likelihood import Likelihood


def fitted(family, data):
    return credo.fit(FORMULA, data, family=family, prior=PRIOR, robust=False)


@pytest.fixture(scope="module")
def binary():
    data = simulated("logistic", 150, 3, 3, 0)
    return data, fitted("logistic", data)


# The second has counts of over 100,000 beside groups that have only zeros.
@pytest.mark.parametrize(("family", "size", "sd"), [("logistic", 2, 4), ("poisson", 2, 4)])
def test_the_posterior_agrees_with_plain_quadrature(family, size, sd):
    data = simulated(family, 300, size, sd, 18)
    fit, exact = fitted(family, data), Exact(family, data).solve()
    assert fit.method == "quadrature"
    for mean, limit in (
        worst_errors(fit.summary(), exact.summary),
        errors_of_levels(fit, data, exact),
    ):
        assert mean < 0.02
        assert limit < 0.08
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=0.02)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_slope_by_group_agrees_with_a_fine_grid(family, random):
    g, x = np.arange(12).repeat(5), random.normal(size=60)
    y = random.poisson(2, 60) if family == "poisson" else 1.0 * (random.random(60) < 0.4)
    data = pd.DataFrame({"y": y, "x": x - x.mean(), "g": g})
    fit = credo.fit("y ~ x + (x | g)", data, family=family, method="laplace", robust=False)
    rows, model = fit._fitted.training_rows(data), fit._model
    layout, covariance = model.posteriors[0].layout, np.array([[2.0, 0.6], [0.6, 0.8]])
    likelihood = Likelihood(rows, layout, model.spec.family, 60)
    marginal, z = Marginal(likelihood, np.linalg.inv(covariance)), np.linspace(-7, 7, 141)
    effects = np.stack(np.meshgrid(z, z), axis=-1).reshape(-1, 2)
    prior = stats.multivariate_normal(cov=covariance).logpdf(effects) + 2 * np.log(z[1] - z[0])

    def exact(head):
        a = layout.predictor(rows, np.append(head, np.zeros(24)))[:, None]
        a = a + rows.groups[0].values @ effects.T
        each = y[:, None] * a - (np.exp(a) if family == "poisson" else np.logaddexp(0, a))
        return logsumexp(each.reshape(12, 5, -1).sum(axis=1) + prior, axis=1).sum()

    head, steps = np.array([0.3, -0.2]), 1e-2 * np.eye(2)
    found = marginal.expand(np.append(head, np.zeros(24)))
    above, below = np.array([[exact(head + side * step) for step in steps] for side in (1, -1)])
    assert found.value == pytest.approx(exact(head), abs=0.01)
    assert found.gradient == pytest.approx((above - below) / 2e-2, abs=0.01)
    bends = (2 * exact(head) - above - below) / 1e-4
    assert found.curvature.diagonal() == pytest.approx(bends, rel=0.01)


def test_draws_have_the_skew_of_the_intervals(binary):
    data, fit = binary
    link = fit.predictive(data[::15], "link")
    ends = np.quantile(link.sample(40_000, 0), [0.025, 0.975], axis=0)
    assert np.abs((ends - link.interval()) / link.std()).max() < 0.1
    leans = (sum(link.interval()) - 2 * link.mean()) / link.std()
    assert np.abs(leans).max() > 0.3


def test_the_skew_goes_through_a_small_file(binary):
    data, fit = binary
    fit.save(file := io.BytesIO())
    loaded = credo.load(io.BytesIO(file.getvalue()))
    assert len(file.getvalue()) < 300_000
    pd.testing.assert_frame_equal(loaded.group_effects(), fit.group_effects(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(data[:9]), fit.predict(data[:9]), check_exact=True)


def test_the_order_of_rows_and_weights_as_repeats_change_nothing(binary, random):
    data, fit = binary
    shuffled = fitted("logistic", data.iloc[random.permutation(len(data))])
    assert max(worst_errors(shuffled.summary(), fit.summary().iloc[:, :4])) < 1e-3
    repeated = fitted("logistic", pd.concat([data, data[data["x"] == 0]]))
    settings = {"prior": PRIOR, "robust": False, "weights": "1 + (x == 0)"}
    weighted = credo.fit(FORMULA, data, weight_kind="frequency", **settings)
    assert max(worst_errors(weighted.summary(), repeated.summary().iloc[:, :4])) < 0.01


def test_an_update_agrees_with_one_fit(binary):
    data, fit = binary
    updated = fitted("logistic", data[:300]).update(data[300:])
    assert max(worst_errors(updated.summary(), fit.summary().iloc[:, :4])) < 0.02


def test_leaving_a_row_out_agrees_with_the_evidence_without_it(binary):
    data, fit = binary
    pointwise, firsts = fit.loo(data).pointwise, data.groupby("g")["y"].transform("sum")
    for row in data.groupby([firsts, "y"]).head(1).index:
        expected = fit.log_evidence - fitted("logistic", data.drop(row)).log_evidence
        assert pointwise[row] == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "family"),
    [("(1 | h/g)", "logistic"), ("(1 | g)", "ordinal"), ("(1 | g)", "negative_binomial")],
)
def test_other_designs_need_no_draws_and_pass_the_check(terms, family, random):
    g, x = np.arange(90).repeat(4), random.normal(3, 1, 360)
    a = x / 2 - 2 + random.normal(0, 1.2, 90)[g] + random.normal(0, 0.7, 15)[g // 6]
    y = {
        "logistic": random.random(360) < expit(a),
        "ordinal": np.digitize(a + random.logistic(size=360), [-1, 0.5]),
        "negative_binomial": random.poisson(np.exp(a) * random.gamma(2, 0.5, 360)),
    }[family]
    data = {"y": y, "x": x, "g": g, "h": g // 6}
    fit = credo.fit(f"y ~ x + {terms}", data, family=family, robust=False)
    assert fit.method == "quadrature"
    assert fit.check(data).ok


@pytest.mark.slow
def test_a_rare_column_beside_groups_is_not_left_too_narrow():
    """Five rows with one event, where Laplace's sd is 7% too small."""
    assert interval_ends.random_case(185)["end"] < 0.1


def test_pairs_of_rows_mend_most_of_the_bias_in_the_sd_that_ep_finds(monkeypatch):
    """Quadrature and draws are switched off, as they are for large crossed factors."""
    for name in ("has_level_integrals", "needs_refining"):
        monkeypatch.setattr(plan, name, lambda *_: False)
    data = simulated("logistic", 2000, 4, 2, 0)
    plain = credo.fit(FORMULA, data, prior=PRIOR, robust=False, method="ep")
    exact = Exact("logistic", data).solve().summary.loc["sd(1|g)", "mean"]
    before, after = (
        fit.summary().loc["sd(1|g)", "mean"] - exact for fit in (plain, fitted("logistic", data))
    )
    assert abs(after) < 0.2 * abs(before)


@pytest.mark.parametrize(
    ("family", "sd"),
    [("logistic", 3.5), ("logistic", 8), ("student_t", 2), ("ordinal", 5), ("hurdle_gamma", 2)],
)
def test_a_right_model_with_small_groups_is_not_widened(family, sd, random):
    g, x = np.arange(500).repeat(2), random.normal(size=1000)
    a = 0.8 * x + random.normal(0, sd, 500)[g]
    y = {
        "logistic": a + random.logistic(size=1000) > 0,
        "student_t": a + random.standard_t(8, 1000),
        "ordinal": np.digitize(a + random.logistic(size=1000), [-1, 0, 1.5]),
        "hurdle_gamma": np.exp(a) * random.gamma(2, 0.5, 1000) * (random.random(1000) > 0.25),
    }[family]
    fit = credo.fit("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family=family)
    assert fit._model.robustness.widenings[0].causes == ()


@pytest.mark.slow
def test_a_level_whose_two_rows_disagree_may_follow_either(random):
    g = np.arange(40).repeat(2)
    y = np.append([-20, 20], random.normal(0, 20, 40)[g[2:]] + random.standard_t(5, 78))
    fit = credo.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, family="student_t", robust=False)
    link = fit.predictive({"g": [0]}, "link")
    assert np.ravel(link.interval(0.8)) == pytest.approx([-20, 20], abs=3)


@pytest.mark.slow
def test_nested_small_groups_do_not_settle_on_an_sd_of_zero():
    """Rodríguez and Goldman (2001) give 2.6 for the mothers and 1.1 for the communities."""
    terms = "kid2p + mom25p + ord + ethn + momEd + husEd + momWork + rural + pcInd81"
    data = table("mlmRev/guImmun").fillna("none")
    means = credo.fit(f"immun ~ {terms} + (1 | mom) + (1 | comm)", data).summary()["mean"]
    assert means[["sd(1|mom)", "sd(1|comm)"]].tolist() == pytest.approx([2.6, 1.1], abs=0.15)

"""A question gets its own answer, from the model that a statistician would expect."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import credo
from benchmarks.real_coverage import table
from credo import CredoError

QUICK = {"method": "corrected_laplace"}


def remedy(error, keyword):
    """The value that a message tells the user to type."""
    return re.search(rf'{keyword}="([^"]*)"', str(error.value))[1]


def test_splitting_by_what_the_groups_lie_within_keeps_them_fitted():
    data = table("gapminder/gapminder")
    found = credo.fit("lifeExp ~ year + (year | country)", data).means(data, by="continent")
    assert_allclose(found["mean"], data.groupby("continent")["lifeExp"].mean(), atol=0.3)


@pytest.mark.parametrize(
    ("more", "keywords"),
    [("; sigma ~ arm", {}), ("", {"family": "student_t"}), ("", {"censor_above": "log(900)"})],
)
def test_the_ratio_of_a_logged_outcome_is_the_same_in_every_model(more, keywords, random):
    arm = np.arange(400) % 2
    data = {"arm": arm, "y": np.minimum(160 * 2**arm * random.lognormal(0, 0.5, 400), 900)}
    plain = credo.fit("log(y) ~ arm", data).effect(data, "arm", scale="ratio")
    found = credo.fit(f"log(y) ~ arm{more}", data, **keywords).effect(data, "arm", scale="ratio")
    assert found["mean"].item() == pytest.approx(plain["mean"].item(), rel=0.03)
    assert 1.8 < found["mean"].item() < 2.2


@pytest.mark.parametrize("codes", [(0, 1), (1, 2)])
def test_the_effect_on_the_treated(codes, random):
    data = pd.DataFrame({"law": random.choice(codes, 200), "x": random.normal(size=200)})
    fit = credo.fit("y ~ law * x", data.assign(y=data["law"] * 2 + random.normal(size=200)))
    treated = data[data["law"] == codes[1]]
    pd.testing.assert_frame_equal(fit.effect(treated, "law"), fit.effect(treated, "law", *codes))


def test_a_cox_effect_is_a_restricted_mean():
    data = table("survival/gbsg")
    fit = credo.fit("Surv(rfstime, status) ~ hormon", data)
    assert fit.effect(data, "hormon", horizon=1825)["mean"].item() == pytest.approx(149, abs=15)
    last = data["rfstime"].max()
    assert_allclose(fit.effect(data, "hormon"), fit.effect(data, "hormon", horizon=last))
    assert f"restricted mean of rfstime up to {last}" in str(fit.means(data).attrs)


def test_a_cox_model_knows_only_the_time_up_to_the_end_of_follow_up(random):
    """Most rows outlive the study. Their uncut times would put R² near zero."""
    x = random.normal(size=3000)
    lived = np.minimum((random.exponential(size=3000) * np.exp(2 - x)) ** 3, 1)
    data = pd.DataFrame({"x": x, "time": lived, "died": lived < 1})
    left = lived - np.polynomial.Polynomial.fit(x, lived, 5)(x)
    fit = credo.fit("Surv(time, died) ~ x", data, **QUICK)
    assert fit.r2(data)["mean"] == pytest.approx(1 - left.var() / lived.var(), abs=0.02)
    check = fit.predictive_check(data)
    assert check.loc["mean", "observed"] == pytest.approx(lived.mean())
    assert check.loc["mean", "mean"] == pytest.approx(lived.mean(), abs=0.01)
    axes = fit.plot("residuals", data).axes[0]
    assert axes.get_xlabel() == "left-out mean of time up to 1"
    assert axes.collections[0].get_offsets()[:, 0].mean() == pytest.approx(lived.mean(), abs=0.01)


@pytest.fixture(scope="module")
def short_study():
    """About half of the rows outlive its 10 months."""
    random = np.random.default_rng(4)
    x = random.normal(size=400)
    lived = np.minimum(15 * np.exp(-x) * random.exponential(size=400), 10)
    return pd.DataFrame({"x": x, "time": lived, "died": lived < 10, "site": np.arange(400) % 2})


@pytest.mark.parametrize(
    ("family", "terms", "horizon"),
    [("cox", "x", None), ("cox", "x + strata(site)", None), ("cox", "x", 4), ("weibull", "x", 4)],
)
def test_a_predicted_time_stops_at_the_horizon(short_study, family, terms, horizon):
    fit = credo.fit(f"Surv(time, died) ~ {terms}", short_study, family=family, **QUICK)
    new, end = {"x": [-0.5], "site": [0]}, horizon or 10
    times = np.linspace(0, end, 201)
    lasting = fit.survival(new, times)["mean"].to_numpy()
    mean, square = (integrate.simpson(y, x=times) for y in (lasting, 2 * times * lasting))
    found = fit.predict(new, median=True, horizon=horizon)
    assert found["mean"].item() == pytest.approx(mean, rel=2e-3)
    assert found["sd"].item() == pytest.approx(np.sqrt(square - mean**2), rel=0.01)
    assert found["median"].item() == found["upper"].item() == end
    assert np.interp(found["lower"].item(), times, lasting) == pytest.approx(0.975, abs=1e-3)
    assert f"lived up to {end}," in str(found.attrs)
    assert fit.predict(new, "mean", horizon=horizon)["mean"].item() == pytest.approx(mean, rel=2e-3)
    drawn = fit.predictive(new, horizon=horizon).sample(20_000, 0)
    assert drawn.max() == end
    assert drawn.mean() == pytest.approx(mean, rel=0.01)


def test_a_cox_model_extrapolates_only_when_it_is_asked_to(short_study):
    fit, new = credo.fit("Surv(time, died) ~ x", short_study, **QUICK), {"x": [0.0]}
    found = fit.predict(new, median=True, horizon=np.inf)
    beyond = fit.survival(new, found["upper"].item())
    assert beyond["mean"].item() == pytest.approx(0.025, abs=2e-3)
    assert "Follow-up ended at 10." in str(beyond.attrs)
    assert not found.attrs
    assert not fit.survival(new, 10).attrs
    with pytest.raises(CredoError, match="horizon must be positive"):
        fit.predict(new, horizon=0)


def test_an_average_of_models_stops_where_its_cox_model_does(short_study):
    families, new = ("cox", "weibull"), {"x": [-0.5, 2.0]}
    fits = [credo.fit("Surv(time, died) ~ x", short_study, family=f, **QUICK) for f in families]
    found = credo.average(fits, [0.25, 0.75]).predict(new)
    means = [fit.predict(new, horizon=10)["mean"] for fit in fits]
    assert found["mean"].tolist() == pytest.approx(np.average(means, 0, [0.25, 0.75]))
    assert found["upper"][0] == 10 > found["upper"][1]


def test_each_segment_stops_at_its_own_end_of_follow_up(short_study):
    data = short_study.assign(time=short_study["time"] * (1 + short_study["site"]))
    fits = credo.fit_each("Surv(time, died) ~ x", data, by="site", **QUICK)
    new = {"x": [-1, -1], "site": [0, 1]}
    assert fits.predict(new)["upper"].tolist() == [10, 20]
    assert fits.predict(new, horizon=5)["upper"].tolist() == [5, 5]


@pytest.mark.parametrize("family", ["cox", "weibull", "lognormal", "gamma"])
def test_a_restricted_mean_is_the_area_under_the_survival_curve(family, random):
    data = {"x": random.normal(size=200), "y": 30 * random.weibull(1.3, 200)}
    fit, times = credo.fit("y ~ x", data, family=family, **QUICK), np.linspace(0, 40, 201)
    area = integrate.simpson(fit.survival({"x": [1]}, times)["mean"], x=times)
    assert fit.means({"x": [1]}, horizon=40)["mean"].item() == pytest.approx(area, rel=1e-3)
    with pytest.raises(CredoError, match="horizon is for times"):
        credo.fit("y ~ x", data).means(data, horizon=40)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("clusters", [None, "village"])
def test_a_surveys_rows_are_a_sample_too(family, clusters, random):
    village = np.arange(500) // 5
    x = random.normal(size=100)[village] if clusters else random.normal(size=500)
    data = pd.DataFrame({"x": x, "w": random.uniform(1, 5, 500), "village": village})
    data["y"] = np.exp(x / 3) * random.gamma(50, 1, 500)
    keywords = {"weights": "w", "weight_kind": "sampling", "robust": clusters or "auto"}
    found = credo.fit("y ~ x", data, family=family, **keywords).means(data)
    shares = data["w"] / data["w"].sum()
    parts = (shares * (data["y"] - shares @ data["y"])).groupby(village if clusters else data.index)
    assert found["sd"].item() == pytest.approx(np.linalg.norm(parts.sum()), rel=0.08)


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
def test_averages_leave_out_cells_that_cannot_exist(random):
    drug = random.choice(list("ABCDE"), 200, p=[0.3, 0.1, 0.2, 0.3, 0.1])
    data = pd.DataFrame({"drug": drug, "route": np.where(drug < "C", "oral", "skin")})
    data["y"] = pd.factorize(drug, sort=True)[0] + random.normal(size=200)
    fit, cells = credo.fit("y ~ route / drug", data), data.groupby(["route", "drug"])["y"].mean()
    balanced = fit.means(data, "route", balanced=True)
    assert_allclose(balanced["mean"], cells.groupby("route").mean(), atol=0.02)
    assert balanced["sd"].max() < 0.2
    assert_allclose(fit.means(data, "route")["mean"], data.groupby("route")["y"].mean(), atol=0.02)
    assert_allclose(fit.means(data, ["route", "drug"])["mean"], cells, atol=0.02)


@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_a_student_t_without_a_mean_is_refused(random):
    data = {"y": random.standard_t(0.6, 500)}
    with pytest.raises(CredoError, match="has no mean"):
        credo.fit("y ~ 1", data, family="student_t").means(data)


def test_an_effect_reaches_the_times_of_dropped_rows(random):
    data = pd.DataFrame({"id": np.arange(120) // 20, "t": np.arange(120) % 20})
    data = data.assign(x=random.normal(size=120), y=random.normal(size=120))
    data.loc[7, "y"] = np.nan
    with pytest.warns(credo.DataWarning, match="dropped"):
        fit = credo.fit("y ~ x + ar1(t, by=id)", data)
    found = fit.effect(data, "x", 0, 1)[["mean", "sd"]].iloc[0]
    assert_allclose(found, fit.summary().loc["x", ["mean", "sd"]], atol=0.01 * found["sd"])
    assert fit.means(data)["mean"].item() == pytest.approx(
        fit.predict(data)["mean"].mean(), abs=1e-4
    )


@pytest.mark.slow
def test_a_hurdle_has_the_formulas_terms():
    data = table("AER/NMES1988")
    formula = "visits ~ hospital + health + chronic + gender + school + insurance"
    fit = credo.fit(formula, data, family="hurdle_negative_binomial")
    assert fit.effect(data, "insurance")["mean"].item() == pytest.approx(1.06, abs=0.03)


def test_a_hurdle_of_its_own_replaces_them(random):
    data = {"x": random.normal(size=200), "y": random.poisson(1.5, 200)}
    fits = (credo.fit(f, data, family="hurdle_poisson") for f in ("y ~ x", "y ~ x; zero ~ 1"))
    assert ["zero:x" in fit.posterior.names for fit in fits] == [True, False]


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_numeric_by_multiplies_a_curve(unit, random):
    x, z = random.uniform(size=400), random.integers(0, 5, 400)
    data = {"x": x, "z": z * unit, "y": z * (3 + np.sin(6 * x)) + random.normal(0, 0.5, 400)}
    new, truth = {"x": [0.5] * 3, "z": [0, 4 * unit, 2.5 * unit]}, 3 + np.sin(3)
    assert_allclose(
        credo.fit("y ~ s(x, by=z)", data).predict(new)["mean"],
        np.array([0, 4, 2.5]) * truth,
        atol=0.3,
    )
    by_level = credo.fit("y ~ s(x, by=C(z))", data).predict(pd.DataFrame(new)[:2])
    assert_allclose(by_level["mean"], [0, 4 * truth], atol=0.4)


def test_each_piece_of_a_map_has_a_level(random):
    pairs = [(at, at + 1) for at in range(19) if at != 9]
    data = pd.DataFrame({"area": range(20), "y": random.poisson(np.repeat([25, 100], 10))})
    fitted = credo.fit("y ~ icar(area)", data, family="poisson", neighbours=pairs).predict(data)
    pieces = data["area"] // 10
    assert_allclose(fitted.groupby(pieces)["mean"].mean(), data.groupby(pieces)["y"].mean(), 0.02)


def rounded_times(random, rows=2000):
    x = random.normal(size=rows)
    times = np.ceil(random.exponential(np.exp(-0.7 * x) / 0.4))
    return pd.DataFrame({"x": x, "t": np.minimum(times, 5), "seen": times <= 5})


def test_cox_handles_tied_times(random):
    fit = credo.fit("t ~ x", rounded_times(random), family="cox", event="seen")
    found = fit.survival({"x": [0]}, [1, 2, 5])
    assert (np.abs(found["mean"] - np.exp(-0.4 * np.array([1, 2, 5]))) < 3 * found["sd"]).all()
    assert (found["sd"] < 0.015).all()
    slope = fit.summary().loc["x"]
    assert abs(slope["mean"] - 0.7) < 3 * slope["sd"] < 0.1


def test_tied_times_have_the_derivatives_of_their_chance(random):
    data = rounded_times(random, 200)
    fit = credo.fit("t ~ x", data, family="cox", event="seen", **QUICK)
    posterior, family = fit._model.posteriors[0], fit._model.spec.family
    rows = fit._fitted.training_rows(data)
    a, steps = posterior.layout.predictor(rows, posterior.mean), 1e-5 * np.eye(family.dimensions)
    _, gradient, curvature = family.evaluate(a, rows.outcomes)
    for at, step in enumerate(steps):
        above, below = (family.evaluate(a + sign * step, rows.outcomes) for sign in (1, -1))
        assert_allclose((above[0] - below[0]) / 2e-5, gradient[:, at], atol=1e-6)
        assert_allclose((below[1] - above[1]) / 2e-5, curvature[:, at], atol=1e-5)


def test_the_cox_estimator_takes_weights_as_repeats_and_nearly_all_times_tied(random):
    X, y, weights = random.normal(size=(90, 1)), random.exponential(size=90), np.arange(90) % 3
    model = credo.BayesianGLM("cox", **QUICK)
    weighted = model.fit(X, y, weights).summary()
    assert_allclose(
        weighted, model.fit(X.repeat(weights, 0), y.repeat(weights)).summary(), atol=1e-4
    )
    with pytest.raises(CredoError, match="one time"):
        model.fit(X, np.ones(90))
    assert np.isfinite(model.fit(X, np.append([1.0, 3.0], np.full(88, 2.0))).coef_).all()


@pytest.mark.parametrize("family", ["cox", "weibull", "lognormal"])
def test_a_row_censored_at_time_zero_adds_nothing(family, random):
    data = pd.DataFrame({"x": random.normal(size=99), "t": random.exponential(size=99), "seen": 1})
    more = pd.concat([data, pd.DataFrame({"x": [0.0], "t": [0.0], "seen": [0]})])
    fits = (credo.fit("Surv(t, seen) ~ x", rows, family=family, **QUICK) for rows in (data, more))
    assert_allclose(*(fit.summary().loc["x"] for fit in fits), atol=2e-3)


@pytest.mark.slow
def test_exposure_scales_a_tweedies_variance(random):
    years = np.tile([0.05, 1], 1500)
    data = pd.DataFrame({"years": years, "loss": random.gamma(2 * random.poisson(years), 50)})
    fit = credo.fit("loss ~ 1", data, family="tweedie", exposure="years")
    found = fit.predictive(data[:2])
    assert_allclose(found.cdf(0), np.exp(-years[:2]), atol=0.02)
    assert_allclose(found.var(), years[:2] * 6 * 50**2, rtol=0.15)
    assert_allclose(np.mean(found.sample(4000, 0) == 0, axis=0), np.exp(-years[:2]), atol=0.03)
    assert stats.kstest(fit.residuals(data), "norm").pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("studies", [2, 3])
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
def test_a_few_studies_that_agree_do_not_set_their_own_prior(studies, random):
    def covers():
        data = {"s": range(studies), "y": random.normal(0, np.hypot(0.3, 0.1), studies)}
        found = credo.fit("y ~ 1 + (1 | s)", data, noise_sd=0.1).summary().loc["Intercept"]
        return found["lower"] < 0 < found["upper"]

    assert np.mean([covers() for _ in range(400)]) >= 0.93


def test_a_limit_on_the_wrong_scale_is_refused_and_censored_rows_are_counted(random):
    arm = np.arange(400) % 2
    data = {"arm": arm, "y": np.minimum(160 * 2**arm * random.lognormal(0, 0.5, 400), 300)}
    with pytest.raises(CredoError, match=r"log\(300\)") as error:
        credo.fit("log(y) ~ arm", data, censor_above=300)
    fit = credo.fit("log(y) ~ arm", data, censor_above=remedy(error, "censor_above"))
    assert fit.summary().loc["arm", "mean"] == pytest.approx(0.69, abs=0.12)
    count = (data["y"] == 300).sum()
    assert f"of which {count} are censored" in str(fit)
    assert f"of which {2 * count} are censored" in str(fit.update(data))


def test_the_outcome_cannot_be_its_own_predictor(random):
    data = {"time": random.exponential(size=50), "x": random.normal(size=50)}
    with pytest.raises(CredoError, match="also on the right"):
        credo.fit("time ~ x + x:log(time)", data, family="cox")
    assert credo.fit("I(time - x) ~ x", data).posterior.mean()[1] < 0


@pytest.mark.parametrize("weights", ["round(500 + 2500 * u)", "1 + u"])
@pytest.mark.parametrize("outcome", ["y", "I(y > 0)"])
def test_weights_that_are_no_counts_need_their_kind(weights, outcome, random):
    data = {"u": random.uniform(size=200), "y": random.normal(size=200)}
    with pytest.raises(CredoError, match="unlikely to be counts") as error:
        credo.fit(f"{outcome} ~ 1", data, weights=weights)
    fit = credo.fit(
        f"{outcome} ~ 1", data, weights=weights, weight_kind=remedy(error, "weight_kind")
    )
    assert fit.posterior.std()[0] > 0.05


def test_a_table_of_large_counts_needs_no_kind():
    data = {"arm": list("aabb"), "won": [0, 1, 0, 1], "n": [9000, 1000, 8800, 1200]}
    assert credo.fit("won ~ arm", data, weights="n").posterior.std()[1] < 0.05


def test_two_prices_are_numbers_and_two_codes_are_classes():
    data = {"price": [9.99, 19.99] * 20, "code": [1, 2] * 20}
    assert credo.fit("price ~ 1", data).means(data)["mean"].item() == pytest.approx(14.99)
    assert credo.fit("code ~ 1", data).family == "logistic"


def test_an_unlogged_offset_is_refused(random):
    years, x = random.uniform(1, 20, 300), random.normal(size=300)
    data = {"x": x, "years": years, "y": random.poisson(years * np.exp(0.3 * x))}
    with pytest.raises(CredoError, match="exposure="):
        credo.fit("y ~ x", data, family="poisson", offset="years")


@pytest.fixture
def rows(random):
    x, site = random.uniform(1, 3, 120), np.arange(120) % 3
    data = {
        "x": x,
        "my site": site,
        "hits": random.poisson(2 * x),
        "misses": random.poisson(3, 120),
    }
    times = {"t": random.exponential(x), "status": random.integers(1, 3, 120)}
    return pd.DataFrame(data | times).assign(n=lambda d: d["hits"] + d["misses"])


@pytest.mark.parametrize(
    ("as_in_r", "plain", "keywords"),
    [
        ("t ~ factor(`my site`)", "t ~ C(`my site`)", {}),
        ("t ~ as.factor(status):x", "t ~ C(status):x", {}),
        ("t ~ factor(status, levels=c(2, 1))", "t ~ C(status, levels=[2, 1])", {}),
        ("t ~ pmin(x, 2) + pmax(x, 2.5)", "t ~ minimum(x, 2) + maximum(x, 2.5)", {}),
        ("t ~ ifelse(x > 2, x, 0)", "t ~ where(x > 2, x, 0)", {}),
        ("t ~ ifelse(x > 2, 'long', 'brief')", "t ~ I(x > 2)", {}),
        ("t ~ offset(x) + status + offset(hits / 9)", "t ~ status", {"offset": "x + hits / 9"}),
        ("cbind(hits, misses) ~ x", "hits ~ x", {"trials": "n"}),
        ("cbind(hits, n - hits) ~ x", "hits ~ x", {"trials": "n"}),
        ("Surv(t, status) ~ x", "t ~ x", {"family": "cox", "event": "status == 2"}),
        ("Surv(t, status == 2) ~ x", "t ~ x", {"family": "cox", "event": "status == 2"}),
        ("Surv(t) ~ x", "t ~ x", {"family": "cox"}),
    ],
)
def test_rs_spellings(as_in_r, plain, keywords, rows, tmp_path):
    credo.fit(as_in_r, rows, **QUICK).save(tmp_path / "model")
    ours, theirs = credo.load(tmp_path / "model"), credo.fit(plain, rows, **QUICK, **keywords)
    assert_allclose(ours.summary(), theirs.summary(), rtol=1e-6, atol=1e-9)
    assert_allclose(ours.predict(rows[:3], "mean"), theirs.predict(rows[:3], "mean"), rtol=1e-6)


def test_cbind_predicts_a_chance_for_rows_without_outcomes(rows):
    fit = credo.fit("cbind(hits, misses) ~ x", rows)
    assert fit.predict({"x": [2]}, "mean")["mean"].item() == pytest.approx(4 / 7, abs=0.05)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("t ~ te(x, n)", r"s\(x, z\)"),
        ("t ~ ar1(n + 0 | status)", r"ar1\(t, by=g\)"),
        ("hits ~ x | n", "zero ~ z"),
        ("t ~ us(n | status)", r"\(visit \| id\)"),
        ("t ~ x:offset(n)", "terms of their own"),
        ("t ~ x; sigma ~ offset(n)", "first predictor"),
    ],
)
def test_other_spellings_are_answered_with_credos(formula, words, rows):
    with pytest.raises(CredoError, match=words):
        credo.fit(formula, rows)


def test_an_event_in_words_is_answered_with_a_comparison(rows):
    data = rows.assign(status=np.where(rows["status"] == 2, "dead", "alive"))
    with pytest.raises(CredoError) as error:
        credo.fit("t ~ x", data, family="weibull", event="status")
    assert remedy(error, "event") == "status == 'dead'"
    credo.fit("t ~ x", data, family="weibull", event=remedy(error, "event"))


def test_a_series_may_be_by_two_columns(rows):
    data = rows.assign(
        step=np.arange(120) // 6, half=np.arange(120) // 3 % 2, both=np.arange(120) % 6
    )
    fits = (credo.fit(f"t ~ ar1(step, by={by})", data) for by in ("`my site`:half", "both"))
    assert_allclose(*(fit.summary() for fit in fits), rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore::credo.ApproximationWarning")
def test_a_curve_through_few_values_goes_on_as_mgcvs():
    """The trees were measured at seven ages, up to 1,582 days. mgcv gives 159 ± 24."""
    fit = credo.fit("circumference ~ s(age) + (age | Tree)", table("datasets/Orange"))
    ahead = fit.predict({"age": [2000], "Tree": [1]}, "mean", groups="typical")
    assert ahead["mean"].item() == pytest.approx(159, abs=12)

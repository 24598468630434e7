"""The general families, as users meet them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import credo
from benchmarks.families import MODELS, table
from credo.analysis.checks import usable
from credo.questions.predict import log_densities

pytestmark = pytest.mark.filterwarnings("ignore::credo.PriorWarning")
QUICK = {"method": "corrected_laplace"}


def fitted(case, data, terms="x + g", **more):
    formula, keywords = MODELS[case]
    return credo.fit(formula.format(terms), data, **keywords | more)


@pytest.fixture(scope="module")
def data():
    return table(300)


@pytest.mark.parametrize("case", MODELS)
@pytest.mark.slow
def test_it_answers_every_question(case, data, tmp_path):
    fit, few = fitted(case, data), data[:4]
    summary, predicted = fit.summary(), fit.predict(few)
    slope = next(name for name in summary.index if name == "x" or name.endswith("c:x"))
    assert abs(summary.loc[slope, "mean"]) > 2 * summary.loc[slope, "sd"]
    assert np.isfinite(predicted).all(axis=None)
    assert fit.check(data).ok
    assert stats.kstest(fit.residuals(data), "norm").pvalue > 0.005
    assert fit.predictive_check(data)["p_above"].iloc[0] == pytest.approx(0.5, abs=0.3)
    assert 0 < fit.r2(data)["mean"] < 1
    means = fit.predictive(data, "mean").mean()
    means = (means / data["tries"] if case == "beta binomial" else means).mean(axis=0)
    assert_allclose(fit.means(data)["mean"], means, rtol=0.01, atol=0.002)
    assert (fit.effect(data, "x")["sd"] > 0).all()
    with warnings.catch_warnings(action="ignore", category=credo.ModelFitWarning):
        ranked = credo.compare({"x": fit, "none": fitted(case, data, "g", **QUICK)}, data)
    assert ranked.index[0] == ranked["log_evidence"].idxmax() == "x"
    fit.save(tmp_path / "model")
    loaded = credo.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(few), predicted)
    assert repr(loaded) == repr(fit)


@pytest.mark.parametrize("case", MODELS)
@pytest.mark.slow
def test_groups_and_smooths_in_every_predictor(case, data, tmp_path):
    with warnings.catch_warnings(action="ignore", category=credo.ApproximationWarning):
        fit = fitted(case, data, "s(x, k=5) + (1 | site)", **QUICK)
    assert len(fit.edf()) == 1 + (";" in fit.formula or "hurdle" in case)
    assert np.isfinite(fit.group_effects(total=True)).all(axis=None)
    new = data[:3].assign(site="new")
    own, fresh = (fit.predictive(rows, "link").std() for rows in (data[:3], new))
    assert (fresh > own).all()
    averaged = fit.predictive(new, "mean", groups="population").mean()
    assert_allclose(fit.predictive(new, "mean").mean(), averaged, rtol=0.02, atol=0.01)
    averaged = averaged / new["tries"] if case == "beta binomial" else averaged
    assert_allclose(fit.means(new)["mean"], averaged.mean(axis=0), rtol=0.02, atol=0.005)
    fit.save(tmp_path / "model")
    pd.testing.assert_frame_equal(credo.load(tmp_path / "model").summary(), fit.summary())


@pytest.mark.parametrize("case", ["student_t", "tweedie", "cox", "inflated", "beta", "spread"])
def test_a_new_outcome_is_consistent(case, data):
    new = fitted(case, data).predictive(data[:3])
    draws = new.sample(40_000, 0)
    assert_allclose(new.mean(), draws.mean(axis=0), rtol=0.03, atol=0.03)
    for q in (0.3, 0.975):
        end = new.ppf(q)
        assert (new.cdf(end) >= q - 1e-6).all()
        assert (new.cdf(end - 1e-4) <= q).all()
        assert_allclose((draws <= end).mean(axis=0), new.cdf(end), atol=0.012)


@pytest.mark.parametrize("case", ["ordinal", "cox", "tweedie", "inflated"])
def test_left_out_rows_against_refits(case, data):
    scores = fitted(case, data).loo(data).pointwise
    for row in (0, 1):
        others = fitted(case, data.drop(index=row), **QUICK)
        rows = others._encoding.rows(usable(others._fitted, data[row : row + 1]), True)
        exact = log_densities(others._model.spec, others._model.posteriors, rows)
        assert scores[row] == pytest.approx(exact[0], abs=0.05)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(MODELS)), st.floats(-2000, 2000), st.floats(1e-3, 1e3))
def test_shifts_units_order_and_repeats(case, shift, unit):
    data = table(150).assign(w=np.arange(150) % 3)
    before = fitted(case, data, "x * g", weights="w", **QUICK)
    moved = data.assign(x=unit * (data.x + shift))
    after = fitted(case, moved.loc[moved.index.repeat(moved.w)][::-1], "x * g", **QUICK)
    old, new = before.predictive(data[:5], "mean"), after.predictive(moved[:5], "mean")
    assert np.abs((old.mean() - new.mean()) / old.std()).max() < 0.02
    assert after.log_evidence == pytest.approx(before.log_evidence, abs=0.01)


@pytest.mark.parametrize(
    ("case", "column"),
    [
        ("student_t", "real"),
        ("spread", "real"),
        ("tweedie", "cost"),
        ("weibull", "time"),
        ("cox", "time"),
    ],
)
def test_the_outcomes_units_do_not_matter(case, column, data):
    small = fitted(case, data, **QUICK).predictive(data[:5], "mean")
    large = fitted(case, data.assign(**{column: data[column] * 1e4}), **QUICK).predictive(
        data[:5], "mean"
    )
    assert np.abs((large.mean() / 1e4 - small.mean()) / small.std()).max() < 0.02
    assert_allclose(large.std() / 1e4, small.std(), rtol=0.03)


@pytest.mark.parametrize("case", ["ordinal", "weibull", "hurdle"])
def test_files_in_chunks_and_dask(case, data, tmp_path):
    import dask.dataframe as dd

    expected = fitted(case, data, **QUICK).summary()
    for part in range(3):
        data[part::3].to_csv(tmp_path / f"{part}.csv", index=False)
    for source in (tmp_path, dd.from_pandas(data, 2)):
        assert_allclose(fitted(case, source, **QUICK).summary(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "case", ["tweedie", "weibull", "ordinal", "inflated nb", "student_t", "cox"]
)
def test_many_rows_agree_with_their_weights(case):
    """The rows themselves take the shortcuts for large data, and the weights do not."""
    data = table(1000)
    weighted = fitted(case, data.assign(w=45), weights="w", weight_kind="frequency").summary()
    repeated = fitted(case, pd.concat([data] * 45)).summary()
    gaps = (repeated - weighted)[["mean", "lower", "upper"]].div(weighted["sd"], axis=0)
    assert gaps.abs().max(axis=None) < 0.06


def test_updates_work_or_say_why(data):
    whole, half = (fitted("weibull", rows, **QUICK) for rows in (data, data[:150]))
    assert_allclose(half.update(data[150:]).summary(), whole.summary(), rtol=1e-4, atol=1e-5)
    with pytest.raises(credo.CredoError, match="knots of its baseline"):
        fitted("cox", data).update(data)


def test_the_ordinal_is_reported_without_an_intercept(data):
    fit = fitted("ordinal", data)
    means = fit.summary()["mean"]
    assert list(means.index) == ["x", "g[T.b]", "cut[1|2]", "cut[2|3]", "cut[3|4]"]
    link = fit.predict(data[:5], "link")["mean"]
    assert_allclose(
        link, means["x"] * data.x[:5] + means["g[T.b]"] * (data.g[:5] == "b"), atol=1e-6
    )
    chances = fit.predict(data[:5])[["p_1", "p_2", "p_3", "p_4"]]
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(chances["p_1"], expit(means["cut[1|2]"] - link), atol=0.01)


def test_the_ordinal_evidence_against_the_prior(random):
    y, cuts = np.array([1, 1, 2, 2, 2, 3, 3, 3, 3, 3]), np.sort(random.normal(0, 2, (400_000, 2)))
    chances = np.diff(expit(cuts), prepend=0, append=1)
    fit = credo.fit("y ~ 1", {"y": y}, family="ordinal", prior={"cut": credo.Normal(0, 2)})
    assert fit.log_evidence == pytest.approx(
        np.log(chances[:, y - 1].prod(axis=1).mean()), abs=0.02
    )


def test_labels_need_a_stated_order(data):
    words = ["poor", "fair", "good", "best"]
    text = data.assign(rating=np.array(words)[data.rating - 1])
    for unordered in (text, text.astype({"rating": "category"})):
        with pytest.raises(credo.CredoError, match="no stated order"):
            fitted("ordinal", unordered)
    listed = credo.fit(f"C(rating, levels={words}) ~ x + g", text, family="ordinal").summary()
    assert_allclose(listed, fitted("ordinal", data).summary())
    declared = text.assign(rating=pd.Categorical(text.rating, ["awful", *words], ordered=True))
    with pytest.warns(credo.DataWarning, match="'awful'"):
        pd.testing.assert_frame_equal(fitted("ordinal", declared).summary(), listed)


def test_survival_curves(data):
    fit, times = fitted("weibull", data), [0, 0.5, 2]
    curves = fit.survival(data[:2], times)
    assert_allclose(
        curves["mean"].unstack().T, fit.predictive(data[:2]).sf(np.c_[times]), atol=2e-3
    )
    assert_allclose(
        fitted("cox", data).survival(data[:2], times)["mean"], curves["mean"], atol=0.06
    )
    assert len(fit.plot("survival", data, by="g").axes[0].lines) == 4
    with pytest.raises(credo.CredoError, match="no survival curve"):
        fitted("beta", data).survival(data, 1)


@pytest.mark.parametrize("case", ["ordinal", "cox", "inflated"])
def test_the_report_and_new_levels(case, data, tmp_path):
    fit = fitted(case, data)
    fit.report(data, tmp_path / "page.html")
    assert ("Kaplan-Meier" in (tmp_path / "page.html").read_text("utf-8")) == (case == "cox")
    known, new = (fit.predictive(data[:1].assign(g=g), "link", unknown="prior") for g in "az")
    assert new.std() > 3 * known.std()


@pytest.mark.parametrize("method", ["corrected_laplace", "auto"])
def test_two_populations_give_a_posterior_with_both_modes(method, random):
    y = np.append(random.normal(-6, 0.5, 20), random.normal(6, 0.5, 20))
    y = np.append(y + np.eye(40)[0] / 3, -y)
    prior = {"nu": credo.LogNormal(0, 0.001), "sigma": credo.LogNormal(-0.7, 0.001)}
    with pytest.warns(credo.ModelFitWarning, match="separate modes"):
        fit = credo.fit("y ~ 1", {"y": y}, family="student_t", prior=prior, method=method)
    grid = np.linspace(-8, 8, 8001)
    mass = softmax(stats.cauchy.logpdf(y[:, None], grid, np.exp(-0.7)).sum(axis=0))
    exact = [mass @ grid, *np.interp([0.025, 0.975], mass.cumsum(), grid), mass[4000:].sum()]
    found = fit.summary().loc["Intercept", ["mean", "lower", "upper", "p_positive"]]
    assert_allclose(found, exact, atol=0.06)


def test_gross_outliers_do_not_move_the_student_t(data):
    spoiled = data.assign(real=data.real.where(data.index % 40 > 0, 1e5))
    clean, found = (fitted("student_t", rows).summary().loc["x"] for rows in (data, spoiled))
    assert abs(found["mean"] - clean["mean"]) < clean["sd"]


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("cost ~ x", {"family": "gamma"}, "row .*tweedie"),
        ("I(share > 0.5) ~ x", {"family": "beta"}, "row .*binomial"),
        ("real ~ x", {"family": "weibull"}, "row .*above zero"),
        ("real ~ x", {"family": "tweedie"}, "zero or more"),
        ("time ~ x", {"family": "cox", "event": "status"}, "event='status == 2'"),
        ("time ~ x", {"family": "weibull", "event": "status == 3"}, "no events"),
        ("real ~ x", {"censor_below": 0}, "beyond censor_below"),
        ("real ~ x; zero ~ x", {}, "only for 'sigma'"),
        ("real ~ x; x", {}, "After a semicolon"),
        ("count ~ x", {"family": "poisson", "link": "probit"}, "cannot have link"),
        ("count ~ x", {"family": "hurdle_poisson", "event": "status == 2"}, "takes no event"),
        ("cost ~ x", {"family": "tweedie", "power": 2}, "between 1 and 2"),
        ("real ~ x", {"power": 1.5}, "tweedie family"),
        ("status ~ x", {"family": "ordinal"}, "family='logistic'"),
        ("time ~ x", {"family": "cox", "prior": {"Intercept": credo.Flat()}}, "not a parameter"),
    ],
)
def test_bad_input(formula, keywords, words, data):
    with pytest.raises(credo.CredoError, match=words):
        credo.fit(formula, data, **keywords)


@pytest.mark.parametrize(
    ("family", "column"),
    [
        ("student_t", "real"),
        ("tweedie", "cost"),
        ("beta", "share"),
        ("cox", "time"),
        ("zero_inflated_poisson", "count"),
    ],
)
def test_the_estimator_agrees_with_the_formula(family, column, data):
    X, y = data[["x"]], data[column]
    model = credo.BayesianGLM(family, credo.Weak(), **QUICK).fit(X, y)
    fit = credo.fit(f"{column} ~ x", data, family=family, **QUICK)
    assert_allclose(model.coef_, fit.summary().loc["x", "mean"], rtol=1e-4)
    assert_allclose(model.predict(X[:3]), fit.predict(X[:3])["mean"], rtol=1e-3)
    assert model.sample_functions(3, 0)(X[:2]).shape == (3, 2)
    assert model.partial_fit(X[:5], y[:5]).coef_.shape == (1,)


@pytest.mark.parametrize(
    ("case", "csv", "formula", "keywords"),
    [
        ("job_tweedie", "job_training", "re78 ~ train + age + educ + re75", {"family": "tweedie"}),
        (
            "job_censored",
            "job_training",
            "re78 ~ train + age + educ + re75",
            {"censor_below": 0, "family": "gaussian"},
        ),
        (
            "salamanders_hurdle",
            "salamanders",
            "count ~ mined + cover; zero ~ mined",
            {"family": "hurdle_poisson"},
        ),
        (
            "lung_cox",
            "lung",
            "time ~ age + C(sex) + ph_ecog",
            {"family": "cox", "event": "status == 2"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::credo.DataWarning", "ignore::credo.ModelFitWarning")
def test_against_r(case, csv, formula, keywords, shared):
    known = shared.values("reference/r-wide")[case]
    found = credo.fit(
        formula, shared.SHARED / "data" / "datasets" / f"{csv}.csv", robust=False, **keywords
    )
    own, zero = found.summary().loc[found.posterior.names], known.get("zero", {})
    estimates, errors = ((known[key] + zero.get(key, []))[: len(own)] for key in ("estimate", "se"))
    assert (np.abs(own["mean"] - estimates) / errors).max() < 0.3
    assert_allclose(own["sd"], errors, rtol=0.15)


@pytest.mark.parametrize("case", ["stackloss", "gasoline", "wine", "lung", "cars", "salamanders"])
def test_against_long_chains(case, shared):
    fit, parameters = shared.wide_fit(case)
    known = pd.DataFrame(parameters).set_index("name")
    found = fit.summary().loc[known.index]
    assert (np.abs(found["mean"] - known["mean"]) / known["sd"]).max() < 0.05
    gaps = found[["lower", "upper"]].to_numpy() - known[["q025", "q975"]]
    assert gaps.div(known["sd"], axis=0).abs().max(axis=None) < 0.1


def test_counts_without_extra_zeros_say_so(random):
    data = {"x": random.normal(size=200), "y": 1 + random.poisson(2, 200)}
    with pytest.warns(credo.SeparationWarning):
        fit = credo.fit("y ~ x", data, family="hurdle_poisson")
    assert fit.summary().loc["zero:Intercept", "upper"] < -3


@pytest.mark.parametrize("case", [case for case in MODELS if case not in ("cox", "student_t")])
def test_every_family_is_updated_and_merged_without_its_rows(case):
    data = table(6000).eval("year = x + 2000")
    whole, first, second = (
        fitted(case, part, "year * g", robust=False, **QUICK)
        for part in (data, data[:3000], data[3000:])
    )
    expected, first = whole.summary(), first.drop_rows()
    for fit in (
        first.update(data[3000:4000]).drop_rows().update(data[4000:]),
        first.merge(second.drop_rows()),
    ):
        assert (fit.summary() - expected).abs().div(expected["sd"], axis=0).iloc[:, :4].max(
            axis=None
        ) < 0.2
        assert fit.log_evidence == pytest.approx(whole.log_evidence, abs=0.5)


@pytest.mark.parametrize("case", ["censored", "spread", "multinomial"])
@pytest.mark.slow
def test_updates_with_groups_bring_new_levels_and_go_through_a_file(case, tmp_path):
    data = table(4000)
    early = data["site"].ne("s7") & (data.index < 2500)
    fitted(case, data[early], "x + (1 | site)", robust=False).save(tmp_path / "model")
    found = credo.load(tmp_path / "model").update(data[~early]).summary()
    expected = fitted(case, data, "x + (1 | site)", robust=False).summary()
    assert (found - expected).abs().div(expected["sd"], axis=0).iloc[:, :4].max(axis=None) < 0.2


@pytest.mark.parametrize("family", ["weibull", "student_t"])
def test_an_estimator_streams_more_rows_than_it_can_hold(family, random):
    X = random.normal(size=(24_000, 2))
    a = X @ [0.5, -0.2]
    y = (
        np.exp(a) * random.weibull(2, len(a))
        if family == "weibull"
        else a + random.standard_t(4, len(a))
    )
    model = credo.BayesianGLM(family)
    for at in range(0, len(y), 6000):
        model.partial_fit(X[at : at + 6000], y[at : at + 6000])
    expected = credo.BayesianGLM(family).fit(X, y).summary()
    assert (model.summary() - expected).abs().div(expected["sd"], axis=0).iloc[:, :4].max(
        axis=None
    ) < 0.2


def test_a_loosely_known_nu_cannot_be_summarised(data):
    with pytest.raises(credo.CredoError, match="keep_rows"):
        fitted("student_t", data).drop_rows().update(data[:100])

"""Tuning, serving and bandits."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from scipy import sparse
from simulate import TABLE, distance, estimator, problem
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metadata_routing import get_routing_for_object

import credo


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def exposed(random):
    X, years = random.normal(size=(300, 2)), random.uniform(0.2, 5, 300)
    return X, random.poisson(years * np.exp(X[:, 0] / 2)), years


@pytest.mark.usefixtures("routing")
def test_scorers_get_routed_weights_and_offsets_in_a_dict(exposed, random):
    (X, y, years), weights = exposed, random.integers(1, 9, 300)
    model = credo.BayesianGLM().set_fit_request(sample_weight=True)
    scoring = {"density": credo.log_density_scorer, "covered": credo.coverage_scorer(0.9)}
    carried = {"sample_weight": weights, "offset": np.log(years)}
    found = cross_validate(
        model, X, y, scoring=scoring, params=carried, cv=KFold(2), return_estimator=True
    )
    held_out = found["estimator"][0].predictive(X[:150], offset=np.log(years[:150]))
    expected = np.average(held_out.logpdf(y[:150]), weights=weights[:150])
    assert found["test_density"][0] == pytest.approx(expected)
    assert (found["test_covered"] > 0.85).all()


@pytest.mark.usefixtures("routing")
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("scoring", [credo.log_density_scorer, None])
def test_a_nested_search_tunes_a_priors_sd_in_a_pipeline(exposed, scoring):
    X, y, years = exposed
    pipeline = make_pipeline(StandardScaler(), credo.BayesianGLM(prior=credo.Normal(0, 1)))
    if not get_routing_for_object(check_scoring(pipeline, scoring)).consumes("score", ["offset"]):
        assert scoring is None
        pytest.skip("this scikit-learn routes nothing to a pipeline's own score")
    grid = {"bayesianglm__prior__sd": [0.001, 1.0]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=2, error_score="raise")
    found = cross_validate(
        search, X, y, scoring=credo.log_density_scorer, params={"offset": np.log(years)}, cv=2,
        return_estimator=True, error_score="raise",
    )  # fmt: skip
    assert np.isfinite(found["test_score"]).all()
    assert [list(each.best_params_.values()) for each in found["estimator"]] == [[1.0], [1.0]]


def test_rates_with_exposure_as_weights_are_counts_with_an_offset(exposed):
    X, y, years = exposed
    counts = credo.BayesianGLM().fit(X, y, offset=np.log(years))
    rates = credo.BayesianGLM().fit(X, y / years, sample_weight=years)
    assert max(distance(rates, counts)) < 1e-6
    np.testing.assert_allclose(rates.predict(X) * years, counts.predict(X, offset=np.log(years)))


@pytest.mark.parametrize("given", ["balanced", {0: 1, 1: 3}])
def test_class_weights_are_row_weights(given):
    X, y, _ = problem("logistic")
    weighted = estimator("logistic").fit(X, y, compute_sample_weight(given, y))
    model = estimator("logistic", class_weight=given).fit(X, y)
    assert max(distance(model, weighted)) < 1e-6
    np.testing.assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)))


def test_compare_takes_pipelines():
    X, y, _ = problem("gaussian")
    models = {"plain": estimator("gaussian")}
    models["scaled"] = make_pipeline(StandardScaler(), estimator("gaussian"))
    table = credo.compare({name: model.fit(X, y) for name, model in models.items()}, X, y)
    assert table.loc["scaled", "elpd"] == pytest.approx(table.loc["plain", "elpd"])


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
def test_before_any_row_draws_come_from_the_prior(family):
    model = estimator(family, credo.Normal(0, 0.5), fit_intercept=False)
    assert model.predictive([[1.0, 2.0]], "link").var()[0] == pytest.approx(5 / 4)
    draws = model.sample_functions(4000, 0)(np.array([[1.0, 2.0]]))
    middle = model.predictive([[1.0, 2.0]], "mean").ppf(0.8)
    assert np.mean(draws.reshape(4000, -1)[:, -1] < middle) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
@pytest.mark.parametrize("prior", ["auto", credo.Normal(0, 1)])
def test_single_draws_between_single_rows_follow_the_posterior(family, prior, random):
    (X, y, _), model = problem(family, 200), estimator(family, prior)
    model.partial_fit(X[:20], y[:20])
    for at in range(20, 200):
        model.sample_functions(1, random)
        model.partial_fit(X[at : at + 1], y[at : at + 1])
    draws = np.array([model.sample_functions(1, random)(X[:3])[0] for _ in range(3000)])
    batch = estimator(family, prior).fit(X, y).predictive(X[:3], "mean")
    assert np.abs((draws.mean(axis=0) - batch.mean()) / batch.std()).max() < 0.2
    np.testing.assert_allclose(draws.std(axis=0), batch.std(), rtol=0.12)


def test_file_objects_and_records():
    fit, file = credo.fit("y ~ x + g", TABLE), io.BytesIO()
    fit.save(file)
    loaded = credo.load(io.BytesIO(file.getvalue()))
    assert loaded.predict(TABLE[:5].to_dict("records")).equals(fit.predict(TABLE[:5]))
    model, file = estimator("gaussian").fit(TABLE[["x", "k"]], TABLE["y"]), io.BytesIO()
    model.save(file)
    records = TABLE[["k", "x"]][:5].to_dict("records")
    found = credo.load(io.BytesIO(file.getvalue())).predict(records)
    np.testing.assert_allclose(found, model.predict(TABLE[["x", "k"]][:5]))


@pytest.mark.parametrize("step", [1, 7])
def test_predictions_during_updates_come_from_whole_states(step):
    X, y, _ = problem("gaussian", 300)
    model, twin = (estimator("gaussian").fit(X[:20], y[:20]) for _ in range(2))
    parts = [slice(at, at + step) for at in range(20, 300, step)]
    states = [twin.predict(X[:2])] + [twin.partial_fit(X[p], y[p]).predict(X[:2]) for p in parts]
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [model.partial_fit(X[p], y[p]) for p in parts])
        seen = [model.predict(X[:2])]
        while not writer.done():
            seen.append(model.predict(X[:2]))
        writer.result()
    gaps = np.abs(np.array(seen)[:, None] - np.array(states)).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-6
    assert max(distance(model, twin)) < 1e-6


def test_dropping_the_rows_changes_no_prediction():
    X, y, _ = problem("logistic")
    model = estimator("logistic").fit(X, y)
    before = model.predict_proba(X)
    assert model._model.holds_rows
    assert not model.drop_rows()._model.holds_rows
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_shrinkage_gives_rare_and_common_indicators_one_prior(hold, random):
    X = np.column_stack([random.random(2000) < p for p in (0.01, 0.1, 0.45)]) * [1.0, 1.0, 7.0]
    y = random.normal(size=2000)
    model = estimator("gaussian", intercept_prior=credo.Normal(0, 1e-6), noise_sd=1).fit(hold(X), y)
    lower, upper = model.prior_predictive(np.diag([1.0, 1.0, 7.0]), "mean").interval(0.5)
    np.testing.assert_allclose(upper - lower, upper[0] - lower[0], rtol=1e-6)
    halves = estimator("gaussian").partial_fit(hold(X[:30]), y[:30]).partial_fit(X[30:], y[30:])
    assert max(distance(halves, estimator("gaussian").fit(X, y))) < 1e-6

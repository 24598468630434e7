import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulate import FAMILIES, TABLE, distance, estimator, problem, take

import credo
from credo import BayesianLinearRegression as Linear
from credo import CredoError, Normal

FIXED = {"prior": Normal(0, 2), "intercept_prior": Normal(0, 2)}


def streamed(model, X, y, extras, size):
    classes = {"classes": np.unique(y)} if hasattr(model, "predict_proba") else {}
    for at in range(0, len(y), size):
        rows = slice(at, at + size)
        model.partial_fit(X[rows], y[rows], **classes, **take(extras, rows))
    return model


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_state_is_bounded_and_the_posterior_stays_near_the_batch_fit(family, monkeypatch):
    monkeypatch.setattr("credo.engine.summaries.stream._BUFFER_ROWS", 1000)
    X, y, extras = problem(family, 6000)
    model, whole = (
        streamed(estimator(family), X, y, extras, 100),
        estimator(family).fit(X, y, **extras),
    )
    halves = [
        estimator(family).fit(X[at::2], y[at::2], **take(extras, slice(at, None, 2)))
        for at in (0, 1)
    ]
    assert len(model._model.memory.buffer) <= 1000
    for other in (model, halves[0].merge(halves[1])):
        means, sds = distance(other, whole)
        assert means < 0.2
        assert sds < 0.05
        assert other.log_evidence_ == pytest.approx(whole.log_evidence_, abs=2)
        assert_allclose(other.summary()["mean"], whole.summary()["mean"], rtol=0.02, atol=0.005)


@pytest.mark.filterwarnings("ignore::credo.SeparationWarning")
@pytest.mark.parametrize("batch", [1, 500])
@pytest.mark.parametrize("shuffled", [0, 11_000])
def test_rows_sorted_by_label_are_refused_and_leave_the_model_as_it_was(shuffled, batch):
    X, y, _ = problem("logistic", 30_000)
    order = np.append(np.arange(shuffled), shuffled + np.argsort(y[shuffled:]))
    X, y, model, taken = X[order], y[order], estimator("logistic"), 0

    def feed():
        nonlocal taken
        for taken in range(0, len(y), batch):
            model.partial_fit(
                X[taken:][:batch], y[taken:][:batch], classes=None if taken else [0, 1]
            )

    with pytest.raises(credo.CredoError, match="the model is unchanged"):
        feed()
    assert model._unsolved.moments.rows == taken
    if shuffled and batch > 1:
        assert distance(model, estimator("logistic").fit(X[:taken], y[:taken]))[0] < 0.2


def test_a_stream_keeps_the_rows_of_a_rare_level():
    X, y, _ = problem("logistic", 25_000)
    X, y[:8] = np.column_stack([X, np.arange(len(y)) < 8]), np.arange(8) < 1
    model = streamed(estimator("logistic", credo.Weak(0.1)), X, y, {}, 2500)
    whole = estimator("logistic", credo.Weak(0.1)).fit(X, y).posterior_
    assert (
        np.abs(np.subtract(model.posterior_.interval(), whole.interval()) / whole.std()).max() < 0.1
    )


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_forgetting_is_a_weight_on_each_row(family):
    X, y, _ = problem(family)
    settings = FIXED | ({"noise_sd": 1.0} if family == "gaussian" else {})
    weighted = estimator(family, **settings).fit(X, y, 0.97 ** np.arange(119, -1, -1))
    for size in (1, 7, 120):
        model = streamed(estimator(family, forgetting=0.97, **settings), X, y, {}, size)
        assert max(distance(model, weighted)) < 1e-8
        assert_allclose(model.predict(X[:1]), weighted.predict(X[:1]))


@pytest.mark.parametrize("shift", [0, 1e7])
@pytest.mark.parametrize(
    "settings",
    [{}, {"forgetting": 0.99}, {"fit_intercept": False}, {"intercept_prior": Normal(3, 1)}],
)
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_predictions_between_single_rows_are_those_of_the_batch_fit(settings, shift):
    X, y, _ = problem("gaussian", 600)
    X, y = X + shift, y + 50
    model, batch = (Linear(Normal(0.5, 2), noise_sd=0.8, **settings) for _ in range(2))
    for at in range(600):
        model.partial_fit(X[[at]], y[[at]])
        if at in (0, 3, 4, 300, 599):
            assert_allclose(
                model.predict(X[:1]), batch.fit(X[: at + 1], y[: at + 1]).predict(X[:1])
            )
    assert model.log_evidence_ == pytest.approx(batch.log_evidence_)


def test_an_idle_column_returns_to_its_prior_and_the_state_does_not_grow():
    X, y, _ = problem("gaussian", 1500)
    X[100:, 0] = 0
    model = streamed(Linear(forgetting=0.9, noise_sd=1.0, **FIXED), X[:200], y[:200], {}, 1)
    size = len(pickle.dumps(model))
    streamed(model, X[200:], y[200:], {}, 1)
    assert len(pickle.dumps(model)) < 1.05 * size
    assert_allclose([model.coef_[0], model.posterior_.std()[1]], [0, 2], atol=1e-9)


def test_a_model_predicts_from_its_first_row_where_that_is_proper():
    X, y, _ = problem("gaussian")
    assert np.isfinite(
        Linear(noise_sd=1.0).partial_fit(X[:1], y[:1]).predictive(X).interval()
    ).all()
    assert estimator("logistic").partial_fit(X[:1], [1], classes=[0, 1]).predict(X[:1]) == 1
    model = Linear().partial_fit(X[:1], y[:1])
    with pytest.raises(CredoError, match="too few rows"):
        model.predict(X)
    assert max(distance(model.partial_fit(X[1:], y[1:]), Linear().fit(X, y))) < 1e-8


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
@pytest.mark.parametrize("rows", [1, 20])
def test_a_bad_batch_is_refused_whole_and_an_empty_one_changes_nothing(family, rows):
    X, y, _ = problem(family)
    model, bad = estimator(family).fit(X, y), X[:rows].copy()
    bad[-1, -1] = np.nan
    for batch in ((bad, y[:rows]), (X[:rows, :2], y[:rows]), (X[:rows], np.full(rows, np.inf))):
        with pytest.raises(CredoError):
            model.partial_fit(*batch)
    model.partial_fit(X[:0], y[:0]).partial_fit(X[:5], y[:5])
    assert (
        max(distance(model, estimator(family).fit(np.vstack([X, X[:5]]), np.append(y, y[:5]))))
        < 1e-8
    )


@pytest.mark.parametrize("outcome", ["y", "won"])
def test_formula_updates_and_merges(outcome):
    whole, first, second = (
        credo.fit(f"{outcome} ~ x + g", part) for part in (TABLE, TABLE[:120], TABLE[120:])
    )
    for fit in (first.update(TABLE[120:]), first.merge(second)):
        assert_allclose(fit.summary(), whole.summary(), atol=1e-8)
        assert fit.log_evidence == pytest.approx(whole.log_evidence)
    assert first.update(TABLE[:0]) is first
    with pytest.raises(CredoError, match="'g' has the level 'new'"):
        first.update(TABLE.assign(g="new"))


@pytest.mark.parametrize(
    ("formula", "rows", "options", "words"),
    [
        ("won ~ x + h", TABLE, {}, "formula"),
        ("won ~ x + g", TABLE[TABLE["g"] != "c"], {}, "encoding.*'g'"),
        ("won ~ x + g", TABLE, {"family": "probit"}, "family"),
        ("won ~ x + g", TABLE, {"prior": Normal(0, 3)}, "prior"),
    ],
)
def test_unlike_models_are_not_merged(formula, rows, options, words):
    with pytest.raises(CredoError, match=f"differ in.*{words}"):
        credo.fit("won ~ x + g", TABLE).merge(credo.fit(formula, rows, **options))


def test_a_merge_keeps_what_either_fit_found_in_its_rows():
    sound = credo.fit("k ~ x", TABLE, family="poisson")
    with pytest.warns(credo.ModelFitWarning):
        wild = credo.fit("k ~ x", TABLE.assign(k=TABLE["k"] ** 4), family="poisson")
    assert sound.merge(wild).warnings == wild.merge(sound).warnings == wild.warnings

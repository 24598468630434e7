import os
import threading

import numpy as np
import pandas as pd
import pytest
from simulate import problem, threads_of_a_large_fit
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

import credo
from credo import threads


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@parametrize_with_checks(
    [credo.BayesianLinearRegression(), credo.BayesianLogisticRegression(method="corrected_laplace")]
)
def test_conventions(estimator, check):
    """The checks' toy classes are separated, so refining all their fits would take minutes."""
    check(estimator)


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(
    "name", ["fit_idempotent", "methods_subset_invariance", "methods_sample_order_invariance"]
)
@pytest.mark.slow
def test_conventions_of_a_refined_fit(name):
    getattr(estimator_checks, f"check_{name}")(
        "refined", credo.BayesianLogisticRegression(method="refined")
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")  # of the absurd prior
def test_grid_search_over_a_pipeline_of_data_frames():
    X, y, _ = problem("logistic")
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), credo.BayesianLogisticRegression()
    )
    grid = {"bayesianlogisticregression__prior": [credo.Normal(5, 0.01), credo.Weak()]}
    search = GridSearchCV(pipeline, grid, scoring=credo.log_density_scorer, n_jobs=2)
    best = search.fit(pd.DataFrame(X, columns=list("abc")), y).best_estimator_[-1]
    assert best.prior == credo.Weak()
    assert best.posterior_.names == ["Intercept", "a", "b", "c"]


def test_scorers():
    X, y, _ = problem("gaussian", 1000)
    scoring = {"density": credo.log_density_scorer, "coverage": credo.coverage_scorer(0.8)}
    scores = cross_validate(credo.BayesianLinearRegression(), X, y, scoring=scoring)
    assert scores["test_coverage"].mean() == pytest.approx(0.8, abs=0.04)
    assert scores["test_density"].mean() == pytest.approx(-np.log(2 * np.pi * np.e) / 2, abs=0.07)


def test_blas_is_left_as_it_was_found_when_threads_fit_at_once():
    X, y, _ = problem("logistic", 50_000, 10)
    before = threadpool_info()
    fits = [credo.BayesianLogisticRegression().fit for _ in range(4)]
    running = [threading.Thread(target=fit, args=(X, y)) for fit in fits]
    for thread in running:
        thread.start()
    for thread in running:
        thread.join()
    assert threadpool_info() == before


def test_a_worker_that_is_held_to_one_thread_starts_no_others():
    with threadpool_limits(1):
        used = set(threads.in_order(lambda _: threading.get_ident(), range(8)))
    assert used == {threading.get_ident()}


def test_a_parallel_search_does_not_oversubscribe():
    search = GridSearchCV(
        credo.BayesianLinearRegression(), {}, scoring=threads_of_a_large_fit, n_jobs=2, cv=2
    )
    assert search.fit(*problem("gaussian")[:2]).best_score_ <= max(os.cpu_count() // 2, 1)
    blas = [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]
    assert threads_of_a_large_fit() == min(blas)

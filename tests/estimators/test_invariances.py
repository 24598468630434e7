"""What must not matter: row order, batches, units, and weights in place of repeats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulate import FAMILIES, distance, estimator, problem, take

import credo

seeds, families = st.integers(0, 1000), st.sampled_from(FAMILIES)
priors = st.sampled_from(["auto", credo.Weak()])
pytestmark = pytest.mark.filterwarnings("ignore::credo.ApproximationWarning")


@given(families, priors, seeds)
def test_row_order(family, prior, seed):
    X, y, extras = problem(family, seed=seed)
    order = np.random.default_rng(seed).permutation(len(y))
    shuffled = estimator(family, prior).fit(X[order], y[order], **take(extras, order))
    assert max(distance(shuffled, estimator(family, prior).fit(X, y, **extras))) < 1e-6


@given(families, priors, seeds)
def test_weights_are_repeats(family, prior, seed):
    X, y, extras = problem(family, seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = estimator(family, prior).fit(X, y, counts, **extras)
    repeated = estimator(family, prior).fit(X[rows], y[rows], **take(extras, rows))
    assert max(distance(weighted, repeated)) < 1e-6
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_, abs=1e-5)


@given(families, priors, seeds, st.sampled_from([(1e-8, 0), (1e8, 0), (1, 1e9)]))
def test_units_of_a_column(family, prior, seed, change):
    X, y, extras = problem(family, seed=seed)
    X[:, 0] = X[:, 0] + change[1] - change[1]  # round the input as the shift will
    moved = X * [change[0], 1, 1] + [change[1], 0, 0]
    plain, other = (
        estimator(family, prior)
        .fit(M, y, **extras)
        .predictive(M[:9], "link", **take(extras, slice(9)))
        for M in (X, moved)
    )
    assert_allclose(other.mean(), plain.mean(), atol=1e-6)
    assert_allclose(other.std(), plain.std(), rtol=1e-6)


@given(st.sampled_from(["auto", credo.Weak(), credo.ARD()]), seeds, st.sampled_from([1e-8, 1e8]))
def test_units_of_the_outcome(prior, seed, unit):
    X, y, _ = problem("gaussian", seed=seed)
    plain, scaled = (estimator("gaussian", prior).fit(X, y * u).predictive(X) for u in (1, unit))
    assert_allclose(np.array(scaled.interval()) / unit, plain.interval(), atol=1e-7)


@given(priors, seeds, st.lists(st.integers(0, 120), max_size=6), st.sampled_from([0, 1e6]))
def test_linear_batches_and_merges(prior, seed, cuts, offset):
    X, y, _ = problem("gaussian", seed=seed)
    X += offset
    whole, stream = estimator("gaussian", prior).fit(X, y), estimator("gaussian", prior)
    batches = np.split(np.random.default_rng(seed).permutation(120), sorted(cuts))
    parts = [estimator("gaussian", prior).partial_fit(X[at], y[at]) for at in batches if len(at)]
    for at in batches:
        stream.partial_fit(X[at], y[at])
    while len(parts) > 1:
        parts = [*parts[2:], parts[1].merge(parts[0])]
    for model in (stream, parts[0]):
        assert max(distance(model, whole)) < 1e-8
        assert model.log_evidence_ == pytest.approx(whole.log_evidence_, abs=1e-7)
        assert model.loo(X, y).elpd == pytest.approx(whole.loo(X, y).elpd)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_the_number_of_threads(family):
    X, y, _ = problem(family, 60_000, 20)
    one, two = (estimator(family, n_jobs=jobs).fit(X, y).posterior_.mean() for jobs in (1, 2))
    assert (one == two).all()

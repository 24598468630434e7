"""Bad input to the estimators names its cause; awkward input gives a sensible posterior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from simulate import estimator, problem

import credo
from credo import BayesianGLM as GLM
from credo import BayesianLinearRegression as Linear
from credo import BayesianLogisticRegression as Classifier
from credo import CredoError, Flat, Normal

X, y, _ = problem("logistic", 60)
FRAME = pd.DataFrame(X, columns=["age", "dose", "size"])


def changed(values, row, value):
    values = np.array(values, dtype=float)
    values[row] = value
    return values


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("rows", "value"), [(60, np.nan), (70_000, -np.inf)])
def test_non_finite_cells_are_named(family, form, rows, value):
    good, outcome, _ = problem(family, rows, 6)
    bad = form(changed(good, (rows - 1, 4), value))
    words = f"(NaN|infinity) in row {rows - 1}, column 'x4'"
    with pytest.raises(CredoError, match=words):
        estimator(family).fit(bad, outcome)
    with pytest.raises(CredoError, match=words):
        estimator(family).fit(good, outcome).predict(bad)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Linear().fit(X, changed(y, 3, np.nan)), "y contains NaN in row 3"),
        (lambda: Classifier().fit(X, [None, *"ab" * 29, "a"]), "NaN in row 0"),
        (lambda: Linear().fit(X, y[:-1]), "X has 60 rows, but y has shape"),
        (lambda: Linear().fit(X, y).predict(X[:, :2]), "expecting 3 features"),
        (lambda: Linear().fit(X, y, changed(y, 5, -1)), "-1 in row 5.*negative"),
        (lambda: Linear().fit(FRAME.assign(dose="a"), y), "'dose' is not numeric"),
        (lambda: Linear().fit(X * 1e200, y), "overflow"),
        (lambda: Linear().fit(X[:1], y[:1]), "too few rows"),
        (lambda: Linear(Normal(0, cov=np.ones((3, 3)))), "not positive definite"),
        (lambda: Linear(Normal(0, [1, 2])).fit(X, y), "2 entries, but it covers 3"),
        (lambda: Linear("ridge").fit(X, y), "not a prior"),
        (lambda: Linear(noise_sd=-1).fit(X, y), "noise_sd must be positive"),
        (lambda: Linear(forgetting=2).fit(X, y), "forgetting"),
        (lambda: Linear().fit(X, y).predictive(X, "odds"), "Unknown kind"),
        (lambda: Linear().fit(X, y).summary(95), "level must lie"),
        (lambda: Linear().fit(X, y).predictive(np.zeros((10**5, 3))).cov(), "GiB.*std"),
        (lambda: Linear().fit(sparse.eye_array(10**5), np.zeros(10**5)), "not constant"),
        (lambda: Linear(credo.ARD()).fit(sparse.eye_array(10**5), np.arange(1e5)), "GiB"),
        (lambda: Classifier().fit(X, 0 * y), "one class"),
        (lambda: Classifier(method="mcmc").fit(X, y), "Unknown method"),
        (lambda: Classifier(Flat()).fit(FRAME, X[:, 1] > 0), "'dose'.*separate.*Weak"),
        (
            lambda: Classifier(Flat()).fit(FRAME.assign(size=y * (X[:, 0] > 0)), y),
            "Column 'size' sep",
        ),
        (lambda: GLM("poisson", Flat()).fit(FRAME.assign(size=1 - y), y), "'size'.*all zero"),
        (lambda: GLM("poison").fit(X, y), "Did you mean 'poisson'"),
        (lambda: GLM().fit(X, changed(y, 2, -1)), "row 2.*negative"),
        (lambda: GLM().fit(X, changed(y, 2, 0.5)), "row 2.*whole number"),
        (lambda: GLM("binomial").fit(X, changed(y, 2, 9), trials=3), "row 2.*than trials"),
        (lambda: GLM().fit(X, y, offset=X[:, 0]).predict(X), "need offset="),
        (lambda: GLM().fit(X, y).loo(X[1:], y[1:]), "training rows"),
        (lambda: GLM().fit(X, y).check(X, y[::-1]), "training rows"),
        (lambda: Linear().fit(X, y).check(X + 1e-3, y), "training rows"),
    ],
)
def test_errors_name_the_cause(call, words):
    with pytest.raises(CredoError, match=words):
        call()


@pytest.mark.parametrize("kind", [Linear, Classifier])
def test_redundant_columns(kind):
    twice, constant = FRAME.assign(again=2 * FRAME["dose"] + 1), FRAME.assign(unit=0.1)
    with pytest.raises(CredoError, match=r"'dose', 'again' are collinear.*Weak"):
        kind(Flat()).fit(twice, y)
    with pytest.raises(CredoError, match="'unit' is constant"):
        kind(Flat()).fit(constant, y)
    with pytest.warns(credo.CollinearityWarning):
        table = kind().fit(twice, y).summary()
    assert table.loc["dose", "mean"] == pytest.approx(2 * table.loc["again", "mean"])
    with pytest.warns(credo.CollinearityWarning):
        table = kind().fit(constant, y).summary()
    assert table.loc["unit", "p_positive"] == pytest.approx(0.5)
    assert np.isfinite(table).all(axis=None)


@pytest.mark.parametrize("prior", ["auto", credo.Weak(), Flat()])
@pytest.mark.parametrize("outcome", [X @ [1, 2, 3] + 4, np.full(60, 0.3), np.zeros(60)])
def test_perfect_fit_and_constant_outcome(prior, outcome):
    with pytest.warns(credo.ModelFitWarning):
        model = Linear(prior).fit(X, outcome)
    assert_allclose(model.predictive(X).interval(), [outcome, outcome], atol=1e-12)
    assert np.isfinite(model.summary()).all(axis=None)


@pytest.mark.parametrize("prior", ["auto", credo.Weak()])
def test_separated_classes_under_a_default_prior(prior):
    with pytest.warns(credo.SeparationWarning):
        model = Classifier(prior).fit(FRAME, X[:, 1] > 0)
    assert model.summary().loc["dose", "lower"] > 1
    assert np.isfinite(model.summary()).all(axis=None)
    assert model.score(FRAME, X[:, 1] > 0) > 0.95


@pytest.mark.parametrize("family", ["logistic", "probit"])
def test_an_outlier_is_not_separation(family):
    far = changed(X, (y.argmax(), 0), 1e5)
    assert 0 < GLM(family, Flat(), method="laplace").fit(far, y).coef_[0] < 3
    with pytest.raises(CredoError, match="separate"):
        GLM(family, Flat()).fit(far, X[:, 1] > 0)


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("others", [0 * y, y])
def test_a_class_with_one_row(others):
    model = Classifier().fit(X, changed(others, 0, 2))
    assert 0.5 / 60 < model.predict_proba(X)[:, -1].mean() < 2.5 / 60


def test_a_failed_fit_leaves_the_old_one():
    model = Linear().fit(FRAME, y)
    before = model.predict(FRAME)
    with pytest.raises(CredoError):
        model.fit(changed(X[:, :2], 0, np.nan), y)
    assert (model.predict(FRAME) == before).all()

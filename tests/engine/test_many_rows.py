"""From 40,000 rows on, a sample starts the fit. It must not show in the result."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from simulate import distance, estimator, problem

import credo

ROWS = 120_000


def without_a_sample(monkeypatch, fit):
    with monkeypatch.context() as patch:
        patch.setattr("credo.engine.likelihood.likelihood.LARGE_ROWS", 10**9)
        return fit()


@pytest.mark.parametrize("family", ["logistic", "binomial", "poisson"])
@pytest.mark.parametrize("form", ["plain", "fortran", "far from zero", "float32"])
def test_weights_offsets_and_memory_layouts(family, form, random, monkeypatch):
    X, y, extras = problem(family, ROWS, 10)
    forms = {"fortran": np.asfortranarray(X), "far from zero": X + 50, "float32": X.astype("f4")}
    X, weights = forms.get(form, X), random.integers(0, 3, ROWS)
    extras["offset"] = random.normal(0, 0.1, ROWS)

    def fit():
        return estimator(family).fit(X, y, weights, **extras)

    quick, plain = fit(), without_a_sample(monkeypatch, fit)
    assert max(distance(quick, plain)) < 0.01
    assert quick.log_evidence_ == pytest.approx(plain.log_evidence_, abs=0.02)
    assert quick._model.moments.describes_same_rows(plain._model.moments)


@pytest.mark.parametrize(
    ("family", "columns"), [("logistic", 5), ("logistic", 50), ("poisson", 20)]
)
def test_the_sample_leaves_a_thousandth_of_an_sd(family, columns, monkeypatch):
    X, y, _ = problem(family, 200_000, columns)

    def fit():
        return estimator(family).fit(X, y)

    assert max(distance(fit(), without_a_sample(monkeypatch, fit))) < 1e-3


@pytest.mark.parametrize("prior", [credo.Flat(), credo.Weak(), credo.Shrinkage()])
@pytest.mark.parametrize("rare", ["columns", "reference level"])
def test_rows_that_the_sample_misses(prior, rare, random, monkeypatch):
    X = np.column_stack([random.normal(size=ROWS), np.zeros((ROWS, 6))])
    y = random.random(ROWS) < expit(2 * X[:, 0])
    few = random.choice(ROWS, (6, 4), replace=False)
    if rare == "columns":
        X[few, np.arange(1, 7)[:, None]] = 1
    else:
        X[np.arange(ROWS), random.integers(1, 7, ROWS)] = 1
        X[few[0], 1:] = 0
    y[few] = [0, 1, 0, 1]

    def fit():
        return credo.BayesianLogisticRegression(prior, method="laplace").fit(X, y)

    assert max(distance(fit(), without_a_sample(monkeypatch, fit))) < 0.02


@pytest.mark.parametrize("row", [0, 54_321, ROWS - 1])
def test_nan_is_named_whether_or_not_the_sample_holds_it(row):
    X, y, _ = problem("logistic", ROWS, 10)
    X[row, 9] = np.nan
    with pytest.raises(credo.CredoError, match=f"NaN in row {row}, column 'x9'"):
        credo.BayesianLogisticRegression().fit(X, y)


@pytest.mark.parametrize("family", ["probit", "poisson", "negative_binomial"])
@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_other_families_match_and_can_be_saved(family, method, tmp_path, monkeypatch):
    X, y, _ = problem(family, 50_000, 4)

    def fit():
        return estimator(family, method=method).fit(X, y)

    quick, plain = fit(), without_a_sample(monkeypatch, fit)
    assert max(distance(quick, plain)) < 2e-3
    assert quick.log_evidence_ == pytest.approx(plain.log_evidence_, abs=0.01)
    quick.save(tmp_path / "model.credo")
    assert max(distance(credo.load(tmp_path / "model.credo"), quick)) < 1e-12


@pytest.mark.filterwarnings("ignore::credo.SeparationWarning")
@pytest.mark.parametrize("family", ["poisson", "logistic"])
@pytest.mark.parametrize(("rows", "method"), [(6, "ep"), (8, "auto"), (300, "auto")])
@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
def test_a_rare_level_has_its_own_rows_treated_exactly(family, rows, method, monkeypatch):
    X, y, _ = problem(family, 60_000, 4)
    X[:, 0] = np.arange(60_000) % (60_000 // rows) == 7

    def fit():
        return estimator(family, prior=credo.Weak(), method=method).fit(X, y)

    quick, plain = fit(), without_a_sample(monkeypatch, fit)
    assert quick.method_ == plain.method_
    assert max(distance(quick, plain)) < 0.02
    assert quick.log_evidence_ == pytest.approx(plain.log_evidence_, abs=0.02)


@pytest.mark.parametrize("family", ["logistic", "negative_binomial"])
def test_a_sorted_file_is_sampled_as_it_is_read(family, tmp_path, monkeypatch):
    X, y, _ = problem(family, 60_000, 3)
    table = pd.DataFrame(X, columns=list("abc")).assign(y=y).sort_values("y")
    table.to_parquet(tmp_path / "rows.parquet")
    whole = credo.fit("y ~ .", table, family=family)
    monkeypatch.setattr("credo.tables.files.IN_MEMORY_CELLS", 0)
    monkeypatch.setattr("credo.tables.parquet_reader._CHUNK_CELLS", 2**16)
    monkeypatch.setattr("credo.engine.likelihood.sampling._SAMPLE_ELEMENTS", 50_000)
    streamed = credo.fit("y ~ .", tmp_path / "rows.parquet", family=family)
    gaps = (streamed.summary() - whole.summary()).iloc[:, :4].div(whole.summary()["sd"], axis=0)
    assert gaps.abs().max(axis=None) < 0.02
    assert streamed.log_evidence == pytest.approx(whole.log_evidence, abs=0.02)


def test_the_tweedie_takes_its_skew_from_a_sample(monkeypatch, random):
    X = random.normal(size=(50_000, 3))
    mean = np.exp(X @ [0.3, -0.2, 0])
    y = random.gamma(random.poisson(mean**0.7), mean**0.3)

    def fit():
        return credo.BayesianGLM("tweedie", power=1.3).fit(X, y)

    quick, plain = fit(), without_a_sample(monkeypatch, fit)
    assert max(distance(quick, plain)) < 5e-3
    assert quick.log_evidence_ == pytest.approx(plain.log_evidence_, abs=0.03)

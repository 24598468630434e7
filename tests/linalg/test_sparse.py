"""The sparse factorisation against dense algebra, and the choice of it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import credo
from credo import limits
from credo.engine import structure
from credo.engine.hyperparameters import integrate as driver
from credo.linalg.pattern import Planner
from credo.linalg.sparse import SparseBordered


@pytest.mark.parametrize(("size", "density"), [(3, 1), (60, 0.02), (300, 0.004), (300, 0.02)])
@pytest.mark.parametrize("head", [0, 3])
def test_every_answer_against_the_dense_inverse(size, density, head, random):
    root = sparse.random_array((size, size), density=density, rng=random) + sparse.eye_array(size)
    tail, cross = (
        sparse.csr_array(root.T @ root + sparse.eye_array(size)),
        random.normal(0, 0.1, (size, head)),
    )
    precision = SparseBordered(size * np.eye(head), tail, cross, Planner(tail.sign()))
    whole = precision @ np.eye(head + size)
    found, covariance = precision.factorise(), np.linalg.inv(whole)
    assert_allclose(found.solve(np.eye(len(whole))), covariance, atol=1e-12)
    assert_allclose(found.log_det, np.linalg.slogdet(covariance)[1])
    assert_allclose(found.variances, covariance.diagonal())
    draws = found.unwhiten(np.eye(len(whole)))
    assert_allclose(draws @ draws.T, covariance, atol=1e-12)
    rows, columns = np.array(tail.nonzero()) + head
    assert_allclose(found.selected_inverse(rows, columns), covariance[rows, columns], atol=1e-12)
    heads, tails = (
        random.normal(size=(40, head)),
        sparse.random_array((40, size), density=2 / size, rng=random, format="csr"),
    )
    both = np.hstack([heads, tails.toarray()])
    assert_allclose(
        found.row_covariances([heads], [tails], {})[:, 0, 0],
        ((both @ covariance) * both).sum(axis=1),
        atol=1e-12,
    )


def crossed(rows, random, levels=(40, 25)):
    codes = [random.integers(count, size=rows) for count in levels]
    data = pd.DataFrame(
        {f"g{at}": own for at, own in enumerate(codes)} | {"x": random.normal(9, 1, rows)}
    )
    a = 0.3 * (data.x - 9) + sum(
        random.normal(0, 0.6, n)[own] for n, own in zip(levels, codes, strict=True)
    )
    return data.assign(y=a + random.normal(size=rows), count=random.poisson(np.exp(a + 1)))


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", "gaussian"), ("count", "poisson"), ("y", "student_t")]
)
@pytest.mark.slow
def test_it_agrees_with_the_schur_complement(outcome, family, monkeypatch, random, tmp_path):
    data, formula = crossed(900, random), f"{outcome} ~ x + (1 | g0) + (1 | g1)"
    method = {"gaussian": "auto", "poisson": "ep"}.get(family, "corrected_laplace")
    usual = credo.fit(formula, data, family=family, method=method, robust=False)
    monkeypatch.setattr(structure, "_PLAINLY_DENSE", 0)
    monkeypatch.setattr(structure, "_FLOPS", 1e-9)
    credo.fit(formula, data, family=family, method=method, robust=False).save(tmp_path / "model")
    found, new = credo.load(tmp_path / "model"), data[:5].assign(g0=[0, 1, 2, 3, 99])
    assert found._model.posteriors[0].layout.is_sparse
    for answer in (
        lambda f: f.summary(),
        lambda f: f.group_effects(),
        lambda f: f.predict(new, "mean"),
    ):
        expected = answer(usual)
        gaps = (answer(found) - expected)[["mean", "lower", "upper"]].div(expected["sd"], axis=0)
        assert gaps.abs().max(axis=None) < (0.1 if family == "student_t" else 0.01)
    with pytest.raises(credo.CredoError, match="Fit all rows at once"):
        found.update(data)


def test_a_factor_that_would_fill_memory_is_refused(monkeypatch, random):
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 100_000)
    with pytest.raises(credo.CredoError, match="cross widely"):
        credo.fit("y ~ (1 | g0) + (1 | g1)", crossed(20_000, random, (2000, 1800)))


@pytest.mark.parametrize("levels", [(200, 12), (60, 20, 8)])
def test_a_design_of_points_agrees_with_the_lattice(levels, monkeypatch, random):
    data = crossed(3000, random, levels)
    formula = "y ~ x + " + " + ".join(f"(1 | g{at})" for at in range(len(levels)))
    fits = []
    for patience in (0, np.inf):
        monkeypatch.setattr(driver, "_PATIENCE", patience)
        fits.append(credo.fit(formula, data))
    few, lattice = fits
    assert few._model.posteriors[0].nodes.cloud is not None
    assert lattice._model.posteriors[0].nodes.cloud is None
    assert few.log_evidence == pytest.approx(lattice.log_evidence, abs=0.03)
    gaps = (few.summary() - lattice.summary()).div(lattice.summary()["sd"], axis=0).abs()
    assert gaps["mean"].max() < 0.05
    assert gaps[["lower", "upper"]].max(axis=None) < 0.1

"""Factorisations, terms and the driver, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from simulate import TABLE

import credo
from credo.engine.hyperparameters import integrate as driver
from credo.linalg.precision import Bordered, Dense
from credo.linalg.quadratic import Quadratic


def precisions(random, effects):
    """One matrix, as each kind of precision."""
    blocks = np.array([each @ each.T for each in random.normal(size=(5, effects, 4))])
    cross, tail = random.normal(size=(5 * effects, 3)), linalg.block_diag(*blocks)
    head = cross.T @ np.linalg.solve(tail, cross) + np.diag([1.0, 2, 3])
    matrix = np.block([[head, cross.T], [cross, tail]])
    return matrix, [
        Dense(matrix),
        *(Bordered(head, blocks, c) for c in (cross, sparse.csr_array(cross))),
    ]


@pytest.mark.parametrize("effects", [1, 2])
@pytest.mark.parametrize("kind", range(3))
def test_factorisations_are_interchangeable(effects, kind, random):
    matrix, kinds = precisions(random, effects)
    precision, inverse, identity = kinds[kind], np.linalg.inv(matrix), np.eye(len(matrix))
    found = precision.factorise()
    assert_allclose(precision @ identity, matrix)
    assert_allclose(found.solve(identity), inverse, atol=1e-10)
    assert_allclose(found.unwhiten(identity) @ found.unwhiten(identity).T, inverse, atol=1e-10)
    assert_allclose(found.variances, inverse.diagonal())
    assert found.log_det == pytest.approx(np.linalg.slogdet(inverse)[1])
    for pairs in (np.array([[0, 2], [1, 2]]), np.array([[3, 3], [3, 2 + effects]])):
        assert_allclose(found.selected_inverse(*pairs), inverse[tuple(pairs)], atol=1e-10)
    if precision.stacks:
        factor = Quadratic(np.zeros(len(matrix)), 1.0, random.normal(size=len(matrix)), precision)
        stack, alone = (factor * np.array([1.0, 3.0])).normalised, (factor * 3.0).normalised
        assert_allclose([*stack.mean[1], stack.log_mass[1]], [*alone.mean, alone.log_mass])
        assert_allclose(stack.factorisation[1].variances, alone.factorisation.variances)


def test_the_terms_make_a_normal_density(random):
    given = {"Intercept": credo.Normal(1, 2), "g": credo.Normal([0, 1], cov=[[1, 0.5], [0.5, 2]])}
    fit = credo.fit(
        "y ~ g + s(x, k=5) + (1 | h) + (flag | k)",
        TABLE,
        prior=given | {"s(x, k=5)": credo.Normal(0, 3)},
    )
    prior = fit._model.posteriors[0].prior
    points = random.normal(0, 0.5, (2, len(prior.hyperparameters)))
    _, bends, h, first, second = np.exp(points[1, :5])
    between = first * second * np.tanh(points[1, 5])
    covariance = linalg.block_diag(
        4,
        given["g"].cov,
        9,
        bends**2 * np.eye(3),
        h**2 * np.eye(2),
        *[[[first**2, between], [between, second**2]]] * 3,
    )
    w = random.normal(size=prior.size)
    stacked = prior.at(points, prior.layout.shift).at(w).value
    assert stacked[1] == pytest.approx(stats.multivariate_normal(prior.mean, covariance).logpdf(w))


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(
    ("formula", "options", "tolerance"),
    [
        ("y ~ x + (x | g) + (1 | h)", {}, 1e-5),
        (
            "y ~ s(x) + I(k + 50)",
            {"prior": {"Intercept": credo.Normal(0, 1, relative_to_noise=True)}},
            1e-5,
        ),
        (
            "y ~ I(x + 50) + (1 | g)",
            {"prior": {"Intercept": credo.Normal(0, 1, relative_to_noise=True)}},
            1e-5,
        ),
        ("y ~ x + k + h", {"prior": credo.ARD()}, 0.1),
        ("won ~ x + (1 | g)", {}, 0.02),
        ("k ~ x + (1 | g)", {"family": "negative_binomial"}, 0.02),
    ],
)
def test_the_gradient_of_the_evidence_against_differences(formula, options, tolerance, monkeypatch):
    seen, peak = [], driver._Fits.peak
    monkeypatch.setattr(driver._Fits, "peak", lambda *given: seen.append(given) or peak(*given))
    credo.fit(formula, TABLE, **options)
    with_gradient, start = seen[-1][0].with_gradient, seen[-1][1]
    step = 1e-4 if tolerance < 0.01 else 0.05
    differences = [
        (with_gradient(start + move)[0] - with_gradient(start - move)[0]) / (2 * step)
        for move in step * np.eye(len(start))
    ]
    assert_allclose(with_gradient(start)[1], differences, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("formula", "options", "line"),
    [
        ("y ~ x", {}, "exact: the posterior is Gaussian, given the variance parameters"),
        ("won ~ `my z`", {}, "corrected_laplace: the posterior is nearly Gaussian"),
        ("won ~ x", {"method": "ep"}, "ep: as asked"),
    ],
)
def test_the_printed_fit_says_why_it_took_its_method(formula, options, line):
    assert line in str(credo.fit(formula, TABLE, **options))

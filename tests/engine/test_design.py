"""The promises that the engine's design makes to those who extend it."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from simulate import TABLE

import credo
from credo.checks.calibration import chances_and_events
from credo.engine.approximate import approximate
from credo.engine.likelihood.likelihood import Likelihood
from credo.engine.likelihood.problem import Problem
from credo.families.base import Family, Words
from credo.families.links import Logit
from credo.families.support import COUNTS
from credo.linalg.precision import Dense
from credo.rows.features import Design
from credo.rows.layout import Layout
from credo.rows.moments import measure
from credo.rows.sources import Rows
from credo.terms.prior import Prior
from credo.terms.slopes import Scaled

SOURCE = Path(credo.__file__).parent


def test_the_engine_returns_findings_and_never_warns():
    for path in [*(SOURCE / "engine").rglob("*.py"), SOURCE / "fitted.py"]:
        names = {
            node.id
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.Name)
        }
        assert not names & {"warn", "issue", "warnings", "collecting_warnings"}, path


def test_only_the_plan_asks_whether_a_family_is_exact():
    asking = [
        path.name
        for path in SOURCE.rglob("*.py")
        if "families" not in path.parts and re.search(r"family\.is_exact", path.read_text("utf-8"))
    ]
    assert asking == ["plan.py"]


def test_a_fit_and_an_estimator_have_no_mixins_of_credos():
    assert credo.Fit.__bases__ == (object,)
    own = [kind for kind in credo.BayesianLogisticRegression.__mro__ if "credo" in kind.__module__]
    assert [kind.__name__ for kind in own] == ["BayesianLogisticRegression", "Estimator"]


@dataclass(frozen=True, kw_only=True)
class Matched(Family):
    """The conditional likelihood of three rows, of which one is the case.

    The outcome says which.
    """

    name, words, support, links, dimensions = "matched", Words("{}"), COUNTS, (Logit(),), 3
    check = moments = tail = draw = None

    def derivatives(self, a, outcomes):
        chances = softmax(a, axis=1)
        is_case = np.arange(3).reshape(3, *[1] * (a.ndim - 2)) == outcomes.values[:, None]
        yield np.log((chances * is_case).sum(axis=1))
        yield is_case - chances
        yield chances[..., None] * (np.eye(3) - chances[:, None])


@dataclass(frozen=True, eq=False)
class OfUnits(Design):
    X: np.ndarray  # units x rows x columns

    def times(self, coefficients):
        return self.X @ coefficients

    def transposed_times(self, per_row):
        return np.tensordot(self.X, per_row, ([0, 1], [0, 1]))

    def gram(self, weights):
        return Dense(np.einsum("uai,uab,ubj->ij", self.X, weights, self.X))

    def variances(self, factorisation):
        return self.X @ factorisation.solve(np.eye(2)) @ self.X.mT


class InThrees(Layout):
    dimensions = 3

    def _build(self, rows):
        return OfUnits(rows.X.reshape(len(rows), 3, 2))


def test_a_unit_may_hold_several_rows(random):
    """It is then a unit with one predictor for each row, and the engine needs no change."""
    X = random.normal(size=(150, 3, 2))
    case = (X @ [0.8, -0.5] + random.gumbel(size=(150, 3))).argmax(axis=1)
    rows, layout = Rows(X.reshape(150, 6), case.astype(float)), InThrees(False, np.zeros(2))
    prior = Prior(layout, np.zeros(2), (Scaled(np.arange(2), np.full(2, 2.5)),), noise_sd=1.0)
    problem = Problem(Likelihood(rows, layout, Matched(), 150), prior, measure(rows))
    posterior = approximate(problem, "auto").posterior
    grid = np.stack(np.meshgrid(*[np.linspace(-2, 2, 161)] * 2)).reshape(2, -1)
    logs = np.log(softmax(X @ grid, axis=1)[np.arange(150), case]).sum(axis=0)
    weights = softmax(logs - (grid**2).sum(axis=0) / 12.5)
    sds = np.sqrt((grid - (mean := grid @ weights)[:, None]) ** 2 @ weights)
    assert_allclose(posterior.mean / sds, mean / sds, atol=0.01)
    assert_allclose(np.sqrt(posterior.variance), sds, rtol=0.015)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("won ~ x", {"link": "cloglog"}),
        ("k ~ x", {"family": "poisson", "censor_above": 5}),
        ("I(500 * (y + abs(y))) ~ x", {"censor_below": 0}),
        ("exp(y) ~ x", {"family": "weibull", "event": "won"}),
    ],
)
def test_another_link_and_censoring_keep_ep(formula, options):
    ep, exact = (
        credo.fit(formula, TABLE[:60], method=method, robust=False, **options)
        for method in ("ep", "refined")
    )
    ours, theirs = ep.summary(), exact.summary()
    assert ep.method == "ep"
    assert_allclose(ours["mean"] / theirs["sd"], theirs["mean"] / theirs["sd"], atol=0.04)
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.04)
    assert ep.log_evidence == pytest.approx(exact.log_evidence, abs=0.05)


def test_the_moments_quantiles_draws_and_residuals_of_a_refined_fit_agree():
    data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [0, 0, 0, 1, 0, 1, 1, 1]}
    fit = credo.fit("y ~ x", data)
    table, draws, posterior = fit.summary(), fit.draws(40_000, 0), fit._model.posteriors[0]
    assert fit.method == "refined"
    assert_allclose(draws.mean(), table["mean"], rtol=0.01)
    assert_allclose(np.sqrt(fit.posterior.cov().diagonal()), table["sd"], rtol=1e-6)
    assert_allclose(np.sqrt(posterior.variance[1]), table.loc["x", "sd"], rtol=1e-6)
    assert_allclose(draws["x"].quantile([0.025, 0.975]), table.loc["x", ["lower", "upper"]], 0.04)
    # The calibration plot has the same left-out predictions as loo.
    chances, events, _ = chances_and_events(fit._model, fit._fitted.training_rows(data))
    assert_allclose(np.log(np.where(events, chances, 1 - chances)), fit.loo(data).pointwise, 0.01)

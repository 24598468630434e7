"""`Mixture` priors, against a closed form and against a grid."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_expit

import credo
from benchmarks import many_fits

pytestmark = pytest.mark.filterwarnings("ignore::credo.errors.PriorWarning")
BORROWING = credo.Mixture([(0.8, credo.Normal(-1, 0.2)), (0.2, credo.Normal(0, 2.5))])


def test_a_gaussian_mean_has_its_closed_form():
    assert many_fits.mixture_error() < 1e-6


@pytest.mark.parametrize("cured", [1, 5, 10, 16])
def test_a_control_arm_borrows_as_a_grid_says(cured, tmp_path):
    data = {"drug": np.repeat([0, 1], 20), "y": np.r_[np.arange(20) < cured, np.arange(20) < 12]}
    prior = {"Intercept": BORROWING, "drug": credo.Normal(0, 2)}
    fit = credo.fit("y ~ drug", data, prior=prior, robust=False)
    grid = np.linspace(-9, 9, 1201)
    level, effect = np.meshgrid(grid, grid, indexing="ij")
    logs = [log_expit(own) for own in (level, -level, level + effect, -level - effect)]
    rest = np.exp(np.tensordot([cured, 20 - cured, 12, 8], logs, 1) - effect**2 / 8)
    parts = np.array(
        [w * stats.norm.pdf(level, p.mean, p.sd) * rest for w, p in BORROWING.components]
    )
    parts /= parts.sum()
    assert_allclose(fit.mixture_weights["posterior"], parts.sum(axis=(1, 2)), atol=0.01)
    for name, masses in (("Intercept", parts.sum(axis=(0, 2))), ("drug", parts.sum(axis=(0, 1)))):
        mean, row = masses @ grid, fit.summary().loc[name]
        sd = np.sqrt(masses @ (grid - mean) ** 2)
        limits = np.interp([0.025, 0.975], masses.cumsum() - masses / 2, grid)
        assert_allclose(row[["mean", "sd"]], [mean, sd], atol=0.05 * sd)
        assert_allclose(row[["lower", "upper"]], limits, atol=0.1 * sd)
    fit.save(tmp_path / "model.credo")
    loaded = credo.load(tmp_path / "model.credo")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.mixture_weights, fit.mixture_weights)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1 | g)"])
def test_an_update_gives_the_fit_to_all_rows(formula):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(5, 1, 60), "g": np.arange(60) % 6})
    data["y"] = random.normal(-0.55 * data["x"])
    keywords = {"prior": {"x": BORROWING}, "robust": False}
    whole = credo.fit(formula, data, **keywords)
    updated = credo.fit(formula, data[:30], **keywords).update(data[30:])
    assert_allclose(updated.summary().loc["x"], whole.summary().loc["x"], atol=0.01)


@pytest.mark.parametrize(
    "components",
    [
        [],
        [(1, 2)],
        [(1, credo.Cauchy(0, 1))],
        [(-1, credo.Normal(0, 1)), (2, credo.Normal(0, 1))],
    ],
)
def test_a_bad_mixture_is_refused(components):
    with pytest.raises(credo.CredoError, match="Mixture"):
        credo.Mixture(components)

"""A family that is one file works with everything else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulate import TABLE

import credo

NOISE = np.random.default_rng(3).gamma(4, 1 / 4, 240)
DATA = TABLE.assign(cost=900 * np.exp(np.sin(TABLE["x"]) + 0.4 * (TABLE["g"] == "b")) * NOISE)


@pytest.mark.parametrize("terms", ["poly(x, 3) + g", "s(x) + g", "poly(x, 3) + (1 | g)"])
def test_terms_checks_plots_and_the_file(terms, tmp_path):
    fit = credo.fit(f"cost ~ {terms}", DATA, family="gamma")
    assert 3 < fit.summary().loc["shape", "mean"] < 5
    assert fit.check(DATA).ok
    table = fit.predict(DATA, level=0.8)
    assert DATA["cost"].between(table["lower"], table["upper"]).mean() == pytest.approx(
        0.8, abs=0.05
    )
    assert (
        fit.loo(DATA).elpd
        > credo.fit(f"cost ~ {terms}", DATA, family="gaussian").loo(DATA).elpd + 20
    )
    for kind in ("coefficients", "effects", "calibration", "residuals"):
        assert all(axes.has_data() for axes in fit.plot(kind, DATA).axes)
    fit.save(tmp_path / "model")
    assert (
        credo.load(tmp_path / "model")
        .predict(DATA[:5], level=0.8)
        .equals(fit.predict(DATA[:5], level=0.8))
    )


def test_the_outcomes_unit_changes_only_the_intercept():
    plain, cents = (
        credo.fit("cost ~ x", DATA.assign(cost=DATA["cost"] * unit), family="gamma")
        for unit in (1, 1e12)
    )
    assert_allclose(cents.predict(DATA) / 1e12, plain.predict(DATA), rtol=1e-4)


def test_a_zero_is_refused():
    with pytest.raises(credo.CredoError, match=r"0 in row 2.*above zero"):
        credo.fit("y ~ 1", {"y": [1.5, 2, 0]}, family="gamma")


def test_leukaemia_survival_against_nuts(shared):
    fit, truth = shared.wide_fit("leuk")
    assert shared.errors(fit.summary(), truth)[0] < 0.05

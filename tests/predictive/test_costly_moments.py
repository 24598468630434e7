"""The shortcuts for the Cox family's moments agree with working out every draw."""

import numpy as np
import pandas as pd
import pytest

import credo
from credo.predictive import drawn, interpolated


@pytest.mark.parametrize("kind", ["outcome", "mean"])
def test_cox_predictions_agree_with_every_draw(kind, monkeypatch, random):
    data = pd.DataFrame({"x": random.normal(5, 1, 1500), "seen": random.random(1500) < 0.8})
    data["time"] = random.weibull(1.5, 1500) * np.exp(data["x"] / 2)
    fit = credo.fit("Surv(time, seen) ~ x", data, family="cox")
    quick = fit.predict(data[:12], kind)
    monkeypatch.setattr(drawn, "_FEW_DRAWS", 10**6)
    monkeypatch.setattr(interpolated, "_DRAWS_A_TERM", 10**6)
    whole = fit.predict(data[:12], kind)
    assert 0 < (quick - whole).abs().div(whole["sd"], axis=0).max(axis=None) < 0.03


def test_a_parameter_that_does_not_vary_is_matched_as_it_is():
    values = np.full((1, 4096), 0.1)
    assert drawn._matched(values, 48) == pytest.approx(values[:, :48])

"""`credo.fit_each`, against a loop of `credo.fit`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import credo
from benchmarks import many_fits
from benchmarks.many_fits import against_a_loop, segments

pytestmark = pytest.mark.filterwarnings("ignore::credo.errors.CredoWarning")
SIZES = np.geomspace(5, 500, 24).round().astype(int)


@pytest.mark.parametrize(
    ("family", "keywords"),
    [
        ("gaussian", {}),
        ("gaussian", {"robust": True}),
        ("gaussian", {"noise_sd": 10}),
        ("gaussian", {"noise_sd": "n"}),
        ("gaussian", {"weights": "n"}),
        ("gaussian", {"offset": "z", "formula": "y ~ x + C(n)"}),
        ("gaussian", {"prior": {"Intercept": credo.Normal(80, 20), "x": credo.Normal(0, 1)}}),
        ("gaussian", {"prior": {"sigma": credo.HalfNormal(8)}}),
        ("logistic", {}),
        ("poisson", {}),
        ("poisson", {"exposure": "n"}),
    ],
)
def test_the_answers_are_those_of_a_loop(family, keywords):
    data = segments(family, SIZES)
    data["n"] = 1 + np.arange(len(data)) % 3
    mean, limit, batched = against_a_loop(data, family=family, **keywords)
    assert mean < 0.05
    assert limit < 0.1
    assert batched > 0.4


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ x + (1 | g)"])
def test_other_models_agree_too(formula):
    data = segments("gaussian", [40, 60, 80])
    mean, limit, _ = against_a_loop(data.assign(g=np.arange(180) % 6), formula)
    assert max(mean, limit) < 0.02


def test_misfit_is_widened_as_in_a_loop():
    data, random = segments("poisson", [150] * 12), np.random.default_rng(0)
    data["y"] = random.poisson(data["y"] * 2)
    mean, limit, batched = against_a_loop(data, family="poisson")
    assert max(mean, limit) < 0.05
    assert batched > 0.8
    widened, plain = (
        credo.fit_each("y ~ x", data, by="store", family="poisson", robust=own).summary()["sd"]
        for own in ("auto", False)
    )
    assert (widened > 1.3 * plain).all()


def test_a_series_in_each_segment_is_widened_as_in_a_loop():
    data = segments("gaussian", [80] * 4).assign(day=np.tile(pd.date_range("2024", periods=80), 4))
    data["x"], data["y"] = (
        data.groupby("store")[own].transform(lambda v: (v - v.mean()).cumsum()) for own in "xy"
    )
    assert max(against_a_loop(data, "y ~ x + day")[:2]) < 0.02


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_the_batch_knows_which_limits_it_gets_right(family):
    errors = np.vstack([many_fits.errors_of_tails(family, n, "skewed", -1, 6) for n in (15, 150)])
    assert len(errors) >= 8
    assert errors[:, 1].max() < 0.06


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_a_segment_is_an_ordinary_fit_and_survives_a_file(family, tmp_path):
    data = segments(family, [8, 90, 100, 110])
    fits = credo.fit_each("y ~ x + z", data, by="store", family=family)
    fits.save(tmp_path / "all.credo")
    loaded, new = credo.load(tmp_path / "all.credo"), data.sample(20, random_state=0)
    pd.testing.assert_frame_equal(loaded.summary(), fits.summary())
    pd.testing.assert_frame_equal(loaded.predict(new), fits.predict(new))
    for store, part in new.groupby("store"):
        alone = credo.fit("y ~ x + z", data[data["store"] == store], family=family)
        wanted, own = alone.predict(part, "mean"), fits[store]
        gaps = (fits.predict(new, "mean").loc[part.index] - wanted)[["mean", "sd"]]
        assert (gaps.abs().max(axis=1) < 0.05 * wanted["sd"]).all()
        assert own.log_evidence == pytest.approx(alone.log_evidence, abs=0.02)
        own.save(tmp_path / "one.credo")
        pd.testing.assert_frame_equal(credo.load(tmp_path / "one.credo").summary(), own.summary())


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(-1e4, 1e4), st.floats(1e-3, 1e3))
def test_order_shifts_and_units_do_not_matter(seed, shift, unit):
    data = segments("poisson", [30, 35, 80], seed)
    other = data.assign(x=(data["x"] + shift) * unit).sample(frac=1, random_state=seed)
    one, two = (
        credo.fit_each("y ~ x + z", own, by="store", family="poisson").summary().xs("x", level=1)
        for own in (data, other)
    )
    assert_allclose(two.iloc[:, :4] * unit, one.iloc[:, :4], atol=1e-3 * one["sd"].min())


def test_a_failure_does_not_stop_the_others():
    data = segments("gaussian", [30, 30, 30])
    data.loc[data["store"] == 1, "y"] = np.nan
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = credo.fit_each("y ~ x", data, by="store")
    assert (list(fits), fits.failed.index.tolist()) == ([0, 2], [1])
    assert any("1 of the 3 segments could not be fitted" in str(own.message) for own in caught)
    with pytest.raises(credo.CredoError, match="could not be fitted"):
        fits[1]
    with pytest.warns(credo.DataWarning, match="have no model"):
        assert fits.predict({"store": [0, 1], "x": 50})["mean"].isna().tolist() == [False, True]


def test_several_columns_name_a_segment():
    data = segments("gaussian", [40, 40]).assign(year=np.tile(["a", "b"], 40))
    fits = credo.fit_each("y ~ .", data, by=["store", "year"])
    assert list(fits) == [(0, "a"), (0, "b"), (1, "a"), (1, "b")]
    assert fits[1, "a"].summary().index.tolist() == ["Intercept", "x", "z", "sigma"]
    assert len(fits.plot().axes) == 2


@pytest.mark.parametrize(
    ("by", "message"), [("shop", "shop"), (3, "by must name"), ("holes", "needs its segment")]
)
def test_bad_segments_are_refused(by, message):
    data = segments("gaussian", [10, 10]).assign(holes=[None, *"a" * 19])
    with pytest.raises(credo.CredoError, match=message):
        credo.fit_each("y ~ x", data, by=by)

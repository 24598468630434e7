"""Dates keep their time zone and their calendar."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import credo

ZONES = st.sampled_from(["Europe/Paris", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland"])
NOISE = np.random.default_rng(0).normal(size=(2, 400))
Y = lfilter([1], [1, -0.75], NOISE[0]) + NOISE[1]


def through(container, data, folder):
    if container == "csv":
        data.to_csv(folder / "rows.csv", index=False)
    elif container == "parquet":
        data.to_parquet(folder / "rows.parquet")
    return {"frame": data, "arrow": pa.table(data)}.get(container, folder / f"rows.{container}")


every_container = pytest.mark.parametrize("container", ["frame", "arrow", "csv", "parquet"])


@every_container
@given(zone=ZONES, part=st.sampled_from(["weekday", "month", "year", "dayofyear"]))
def test_calendar_parts_are_on_the_local_clock(container, tmp_path_factory, zone, part):
    days = pd.date_range("2020-12-01", periods=400, tz=zone)
    attribute = {"weekday": "day_of_week", "dayofyear": "day_of_year"}.get(part, part)
    data = pd.DataFrame({"t": days, "y": NOISE[0], "part": getattr(days, attribute)})
    given = through(container, data, tmp_path_factory.mktemp("dates"))
    fits = (credo.fit(f"y ~ {term}", given, robust=False) for term in (f"{part}(t)", "part"))
    assert_allclose(*(fit.summary() for fit in fits), rtol=1e-7)


@pytest.mark.parametrize(
    ("zone", "step"),
    [
        ("Europe/Paris", "D"),
        ("Europe/Paris", "h"),
        ("Pacific/Auckland", "7D"),
        ("America/New_York", "h"),
    ],
)
def test_a_series_crosses_a_change_of_daylight_saving(zone, step):
    start = {"Europe/Paris": "2021-10-30", "Pacific/Auckland": "2021-09-25"}.get(zone, "2021-11-06")
    data = pd.DataFrame({"t": pd.date_range(start, periods=64, freq=step, tz=zone), "y": Y[:64]})
    counted = data.assign(t=np.arange(64))
    dated, plain = (credo.fit("y ~ rw(t)", rows[:60]) for rows in (data, counted))
    assert_allclose(dated.summary(), plain.summary(), rtol=1e-6)
    assert_allclose(dated.predict(data), plain.predict(counted), rtol=1e-6)
    assert_allclose(dated.means(data), plain.means(counted), rtol=1e-6)


MONTHS = pd.period_range("2015-03", periods=64, freq="M")
QUARTERS = pd.period_range("2001Q3", periods=64, freq="Q")
DAYS, WEEKS = (pd.date_range("2019-12-02", periods=64, freq=step) for step in ("D", "7D"))
TIMES = {
    "1 month": [
        MONTHS,
        MONTHS.astype(str),
        MONTHS.strftime("%Y%m").astype(int),
        MONTHS.strftime("%Y%m15").astype(int),
        MONTHS.strftime("%b %Y"),
        pd.date_range("2015-01-31", periods=64, freq="BME"),
    ],
    "2 months": [pd.date_range("2000-01-01", periods=64, freq="2MS")],
    "3 months": [QUARTERS, QUARTERS.strftime("%Y%q").astype(int)],
    "6 months": [pd.date_range("1990-06-30", periods=64, freq="6ME")],
    "2 years": [pd.date_range("1890-01-01", periods=64, freq="2YS")],
    "1 day": [DAYS.strftime("%Y%m%d").astype(int)],
    "1 week": [WEEKS.strftime("%G%V").astype(int), WEEKS.to_period("W")],
    "4 weeks": [pd.date_range("2019-12-02", periods=64, freq="28D")],
}


@pytest.fixture(scope="module")
def in_steps():
    counted = pd.DataFrame({"t": np.arange(64), "y": Y[:64]})
    plain = credo.fit("y ~ rw(t)", counted[:60])
    return plain.summary(), plain.predict(counted[60:])


@every_container
@pytest.mark.parametrize(("step", "times"), [(step, t) for step, own in TIMES.items() for t in own])
def test_the_unit_of_time_does_not_matter(step, times, container, in_steps, tmp_path):
    data = pd.DataFrame({"t": times, "y": Y[:64]})
    fit = credo.fit("y ~ rw(t)", through(container, data[:60], tmp_path))
    assert_allclose(fit.summary(), in_steps[0], rtol=1e-6)
    fit.save(tmp_path / "model")
    ahead = credo.load(tmp_path / "model").predict(through(container, data[60:], tmp_path))
    assert_allclose(ahead, in_steps[1], rtol=1e-6)
    assert f"{step} in rw(t)" in str(fit)


@every_container
def test_a_timedelta_counts_in_days(container, tmp_path):
    hours = np.ceil(100 * np.exp(NOISE[0, :100]))
    data = pd.DataFrame({"t": pd.to_timedelta(hours, "h"), "x": NOISE[1, :100], "days": hours / 24})
    given, keywords = (
        through(container, data, tmp_path),
        {"family": "lognormal", "method": "laplace"},
    )
    assert_allclose(
        *(credo.fit(f"{y} ~ x", given, **keywords).summary() for y in ("t", "days")), rtol=1e-6
    )


@pytest.mark.parametrize("odd", ["1500-03-01", "9999-12-31"])
def test_far_dates_are_fitted_or_refused_plainly(odd):
    data = {"t": [odd, *DAYS.strftime("%Y-%m-%d")[:9]], "y": NOISE[0, :10]}
    if pd.__version__ < "3":
        with pytest.raises(credo.CredoError, match=odd):
            credo.fit("y ~ year(t)", data)
    else:
        years = data | {"t": [int(text[:4]) for text in data["t"]]}
        assert_allclose(
            credo.fit("y ~ year(t)", data).summary(), credo.fit("y ~ t", years).summary()
        )

"""Intervals that are widened where the data contradict the model, and only there."""

import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.signal import lfilter
from simulate import estimator, problem
from typer.testing import CliRunner

import credo
from benchmarks import real_coverage
from credo import CredoError, Flat
from credo.cli.main import app

NARROW_PREDICTIONS = pytest.mark.filterwarnings("ignore:The model fails a check")


def uneven(rows=200, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"arm": 1.0 * (np.arange(rows) % 5 == 0), "x": random.normal(50, 5, rows)})
    return data.assign(y=data["x"] / 10 + random.normal(size=rows) * (1 + 3 * data["arm"]))


def panel(units=24, times=10, seed=0):
    """Each unit has a slope of its own."""
    random = np.random.default_rng(seed)
    unit, day = np.repeat(np.arange(units), times), np.tile(np.arange(times), units)
    a = random.normal(size=units)[unit] + random.normal(0, 0.4, units)[unit] * (day - 4.5)
    data = {"unit": [f"u{at:02}" for at in unit], "day": day, "x": random.normal(size=len(day))}
    counts = random.poisson(5 * np.exp(a / 3))
    return pd.DataFrame(data | {"y": a + random.normal(size=len(a)), "count": counts})


def series(points=300, correlation=0.7, seed=0):
    random, t = np.random.default_rng(seed), np.arange(points)
    noise = lfilter([1], [1, -correlation], random.normal(size=points + 50))[50:]
    data = {"t": t, "step": 1.0 * (t > points / 2), "x": random.normal(size=points), "y": noise}
    return pd.DataFrame(data).assign(date=pd.date_range("2020-01-01", periods=points))


def counts(rows=300, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pd.DataFrame(
        {"x": x, "y": random.poisson(np.exp(1 + x / 3) * random.gamma(3, 1 / 3, rows))}
    )


CASES = {
    "spread": ("y ~ arm + x", uneven(), {}, "arm"),
    "dispersion": ("y ~ x", counts(), {"family": "poisson"}, "x"),
    "groups": ("y ~ day + x + (1 | unit)", panel(), {}, "day"),
    "dummies": ("y ~ day + x + unit", panel(), {}, "day"),
    "counts in groups": (
        "count ~ day + (1 | unit)",
        panel(),
        {"family": "poisson", "method": "ep"},
        "day",
    ),
    "trend": ("y ~ step + t + x", series(), {}, "step"),
    "date": ("y ~ step + date", series(), {}, "step"),
}
every_case = pytest.mark.parametrize("case", CASES)


def fitted(case, data=None, **more):
    formula, own, keywords, _ = CASES[case]
    return credo.fit(formula, own if data is None else data, **keywords | more)


def saved(fit):
    fit.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def half_width(fit, name):
    return np.diff(fit.summary().loc[name, ["lower", "upper"]])[0] / 2


def bell_mccaffrey(X, y, clusters, column):
    """The half width of their interval, by the dense algebra of Imbens and Kolesár (2016)."""
    bread = np.linalg.inv(X.T @ X)
    annihilator = np.eye(len(X)) - X @ bread @ X.T
    parts = []
    for at in (np.flatnonzero(clusters == level) for level in np.unique(clusters)):
        root = linalg.fractional_matrix_power(annihilator[np.ix_(at, at)], -0.5).real
        parts.append(annihilator[:, at] @ root @ X[at] @ bread[column])
    values = np.linalg.eigvalsh(np.array(parts) @ np.array(parts).T)
    return np.linalg.norm(parts @ y) * stats.t.ppf(0.975, values.sum() ** 2 / (values**2).sum())


@pytest.mark.parametrize("robust", [True, "site"])
def test_small_samples_follow_bell_and_mccaffrey(robust):
    data = uneven(60).assign(site=np.arange(60) % 10 + 10 * (np.arange(60) > 39))
    fit = credo.fit("y ~ arm + x", data, robust=robust, prior=Flat())
    X = np.column_stack([np.ones(60), data[["arm", "x"]]])
    clusters = np.arange(60) if robust is True else data["site"].to_numpy()
    for column, name in enumerate(["arm", "x"], 1):
        expected = bell_mccaffrey(X, data["y"].to_numpy(), clusters, column)
        assert half_width(fit, name) == pytest.approx(expected, rel=0.07)


def test_a_step_in_a_series_gets_about_its_true_sd():
    X = np.column_stack([np.ones(2000), series(2000)[["step", "t", "x"]]])
    weights, true = np.linalg.pinv(X), linalg.toeplitz(0.7 ** np.arange(2000)) / (1 - 0.7**2)
    found = [fitted("trend", series(2000, seed=seed)).posterior.std() for seed in range(9)]
    assert_allclose(
        np.median(found, axis=0), np.sqrt(np.diag(weights @ true @ weights.T)), rtol=0.15
    )


@every_case
def test_misfit_widens_and_nothing_narrows(case):
    (_, data, _, name), fit, own = CASES[case], fitted(case), fitted(case, robust=False)
    assert fit.widening[name] > 1.25
    assert (own.widening == 1).all()
    assert_allclose(fit.posterior.mean(), own.posterior.mean(), atol=1e-9)
    assert_allclose(fit.posterior.std(), fit.widening * own.posterior.std())
    assert linalg.eigh(fit.posterior.cov(), own.posterior.cov())[0].min() > 0.995
    assert (fit.log_evidence, fit.loo(data).elpd) == (own.log_evidence, own.loo(data).elpd)
    assert "widened" in str(fit)
    assert "widened" not in str(own)
    pd.testing.assert_frame_equal(credo.load(saved(fit)).summary(), fit.summary())


def test_every_answer_is_widened():
    data, fit = uneven(), fitted("spread")
    sd, arm = fit.summary().loc["arm", "sd"], data[data["arm"] == 1]
    assert fit.contrast("arm")["sd"].item() == pytest.approx(sd)
    assert fit.effect(data, "arm")["sd"].item() == pytest.approx(sd)
    assert fit.draws(20_000, 0)["arm"].std() == pytest.approx(sd, rel=0.03)
    plain = arm["y"].std() / np.sqrt(len(arm))
    assert fit.means(arm)["sd"].item() == pytest.approx(plain, rel=0.1)
    assert fit.predict({"arm": [1], "x": [50]}, "mean")["sd"].item() == pytest.approx(
        plain, rel=0.1
    )


@NARROW_PREDICTIONS
def test_a_skewed_posterior_keeps_its_skew():
    data = {"arm": [0] * 30 + [1] * 8, "y": [0, 1, 14, 2, 0, 9] * 5 + [0] * 6 + [1, 2]}
    fit, own = (credo.fit("y ~ arm", data, family="poisson", robust=r) for r in ("auto", False))
    skews = [stats.skew(each.draws(20_000, 0)["arm"]) for each in (fit, own)]
    assert fit.widening.max() > 1.5
    assert skews[0] == pytest.approx(skews[1], abs=0.15)
    assert skews[1] < -0.3
    assert fit.check(data).ok


@pytest.mark.parametrize("family", real_coverage.RIGHT)
def test_every_family_is_left_alone_if_right_and_widened_if_rows_are_copied(family):
    random, rows = np.random.default_rng(1), 300
    data = pd.DataFrame({"x": random.normal(size=rows), "n": 10, "batch": np.arange(rows) % 30})
    data["y"] = real_coverage.RIGHT[family](random, 0.4 * data["x"].to_numpy())
    keywords = {"family": family, "method": "corrected_laplace"}
    keywords |= {"trials": "n"} if family == "binomial" else {}
    own = credo.fit("y ~ x", data, **keywords)
    assert (own.widening == 1).all()
    # Four copies of a row are no more evidence than one.
    copied = credo.fit("y ~ x", pd.concat([data] * 4), robust="batch", **keywords)
    slopes = [name.endswith("x") for name in own.posterior.names]
    assert_allclose(copied.posterior.std()[slopes], own.posterior.std()[slopes], rtol=0.4)
    assert copied.widening[slopes].min() > 1.4


def test_known_standard_errors_that_the_data_contradict():
    y, se = np.random.default_rng(0).normal(0, 0.5, 40), np.full(40, 0.3)
    with pytest.warns(credo.ModelFitWarning, match="hold only"):
        fit = credo.fit("y ~ 1", {"y": y * 1.3, "se": se}, noise_sd="se")
    expected = 1.3 * y.std(ddof=1) / 40**0.5 * stats.t.ppf(0.975, 39)
    assert half_width(fit, "Intercept") == pytest.approx(expected, rel=0.02)
    assert "noise_sd allows" in " ".join(str(fit).split())


def test_each_of_two_crossed_factors_counts():
    random = np.random.default_rng(0)
    a, b, x = np.arange(3600) % 60, np.arange(3600) // 60, random.normal(size=3600)
    slopes = random.normal(size=60)[a] + random.normal(size=60)[b]
    data = {"a": a, "b": b, "x": x, "y": slopes * x + random.normal(size=3600)}
    fit = credo.fit("y ~ x + (1 | a) + (1 | b)", data, family="gaussian")
    by_one = [np.var(pd.Series(slopes).groupby(codes).mean()) / 60 for codes in (a, b)]
    assert fit.summary().loc["x", "sd"] == pytest.approx(np.sqrt(sum(by_one)), rel=0.15)


def test_two_series_with_correlated_noise_and_a_step_in_one():
    data = pd.concat([series(150, seed=seed).assign(city=seed) for seed in (0, 1)])
    assert credo.fit("y ~ step * city + t", data).widening["step:city"] > 1.7


def test_a_series_term_that_explains_the_correlation_leaves_nothing_to_widen():
    assert (credo.fit("y ~ step + t + ar1(t)", series()).widening == 1).all()


def test_an_age_is_not_a_time():
    random = np.random.default_rng(0)
    age = random.integers(20, 65, 1000)
    y = np.sin(age / 5) + random.normal(size=1000)
    assert credo.fit("y ~ age", {"age": age, "y": y}).widening["age"] < 1.15


@pytest.mark.parametrize("robust", ["auto", "unit"])
def test_a_law_in_one_state_is_named_and_dummies_are_not(robust):
    data = panel().assign(law=lambda d: 1.0 * ((d["unit"] == "u03") & (d["day"] > 4)))
    with pytest.warns(credo.ApproximationWarning, match="'law' rests on only one or two") as found:
        fit = credo.fit("y ~ law + x + unit", data, robust=robust)
    assert len(found) == 1
    assert "u0" not in str(found[0].message)
    assert fit.widening.drop("x").min() > 0.99


@every_case
@given(seed=st.integers(0, 99), unit=st.sampled_from([1e-3, 1e4]), shift=st.sampled_from([0, 1e3]))
def test_order_units_and_shifts_do_not_matter(case, seed, unit, shift):
    _, data, _, name = CASES[case]
    changed = data.sample(frac=1, random_state=seed).assign(x=lambda d: (d["x"] + shift) * unit)
    assert fitted(case, changed).widening[name] == pytest.approx(
        fitted(case).widening[name], rel=2e-3
    )


@pytest.mark.parametrize("case", ["spread", "dispersion", "groups"])
@NARROW_PREDICTIONS
def test_weights_are_repeats(case):
    data = CASES[case][1].assign(k=lambda d: 1 + np.arange(len(d)) % 3)
    repeated = fitted(case, data.loc[data.index.repeat(data["k"])])
    assert_allclose(fitted(case, data, weights="k").widening, repeated.widening, rtol=2e-3)


@every_case
@pytest.mark.parametrize("container", ["files", "dask"])
def test_files_and_dask_give_the_same_widening(case, container, tmp_path, monkeypatch):
    data = CASES[case][1]
    if container == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    else:
        monkeypatch.setattr("credo.tables.files.IN_MEMORY_CELLS", 0)
        for at in range(3):
            data[at::3].to_parquet(tmp_path / f"{at}.parquet")
        given = tmp_path
    assert_allclose(fitted(case, given).widening, fitted(case).widening, rtol=2e-3)


@every_case
@pytest.mark.parametrize("split", ["alternate", "in order"])
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
def test_updates_and_merges_keep_the_widening(case, split):
    _, data, _, name = CASES[case]
    first = data.index % 2 == 0 if split == "alternate" and "t" not in data else data.index < 170
    # Each part of a series is judged on its own, with fewer degrees of freedom.
    whole = pytest.approx(fitted(case, data).widening[name], rel=0.2 if "t" in data else 0.1)
    parts = [credo.load(saved(fitted(case, data[own], unknown="prior"))) for own in (first, ~first)]
    assert parts[0].update(data[~first]).widening[name] == whole
    if case != "dummies" or split == "alternate":  # else the reference levels differ
        assert parts[0].merge(parts[1]).widening[name] == whole


def test_later_days_of_the_same_units_are_set_beside_their_earlier_ones():
    data = panel()
    later = credo.load(saved(fitted("groups", data[data["day"] < 5]))).update(
        data[data["day"] >= 5]
    )
    assert later.widening["day"] == pytest.approx(fitted("groups").widening["day"], rel=0.07)


def test_arms_that_each_fit_alone_are_widened_together():
    data = uneven()
    quiet, noisy = (credo.fit("y ~ x", data[data["arm"] == arm]) for arm in (0, 1))
    with pytest.warns(credo.CredoWarning):
        first = credo.fit("y ~ arm + x", data[data["arm"] == 0])
    assert (quiet.widening == 1).all()
    assert (noisy.widening == 1).all()
    later = first.update(data[data["arm"] == 1])
    assert later.widening["arm"] == pytest.approx(fitted("spread").widening["arm"], rel=0.03)


def test_forgetting_lets_go_of_old_misfit():
    calm = uneven(2000, 1).assign(y=lambda d: np.random.default_rng(5).normal(d["x"] / 10))
    fit = fitted("spread", forgetting=0.995)
    assert fit.widening["arm"] > 1.4
    assert (fit.update(calm).widening == 1).all()
    assert fit.update(calm[:3]).widening["arm"] > 1.4


def test_the_file_holds_no_label_of_a_cluster_and_no_score_of_a_tiny_level():
    data = panel().assign(pair=np.arange(240) // 2)
    with zipfile.ZipFile(saved(credo.fit("y ~ day", data, robust="unit"))) as archive:
        assert "u03" not in json.dumps(json.loads(archive.read("model.json")))
    loaded = credo.load(saved(credo.fit("y ~ x + (1 | pair)", data)))
    kept = loaded._model.robustness.widenings[0].scatter.clusters["pair"]
    # What is left is each pair's mean features times its summed residual.
    assert_allclose(
        kept.scores * kept.curvatures[:, -1], kept.curvatures[:, :, 0] * kept.scores[:, -1:]
    )


@pytest.mark.parametrize("case", ["spread", "dispersion", "groups", "trend", "date"])
def test_the_advice_runs_as_typed_and_removes_the_need(case):
    formula, data, keywords, name = CASES[case]
    kind, typed = re.search(
        r'(formula|family=)\s*"(.*)"', str(fitted(case)).split("better")[1]
    ).groups()
    better = {"formula": formula, "data": data} | keywords | {kind.rstrip("="): typed}
    assert credo.fit(**better).widening[name] == 1


@pytest.mark.parametrize("rare", [False, True])
def test_a_sample_of_many_rows_misses_no_misfit(rare):
    data = uneven(100_000)
    if rare:
        data["arm"] = 1.0 * (np.arange(100_000) % 2500 == 0)
        data["y"] = np.random.default_rng(0).normal(size=100_000) * (1 + 3 * data["arm"])
    X = np.column_stack([np.ones(len(data)), data[["arm", "x"]]])
    weights = np.linalg.pinv(X)
    expected = np.linalg.norm(weights[1] * (data["y"] - X @ (weights @ data["y"])))
    found = fitted("spread", data, family="gaussian").summary().loc["arm", "sd"]
    # The quiet arm keeps the model's own sd, and forty rows get a t.
    assert 1 <= found / expected < (1.08 if rare else 1.03)


@pytest.mark.parametrize(
    ("formula", "keywords", "means"),
    [
        ("meddol ~ before", {"family": "tweedie", "power": 1.7}, r"\d{3,}.*average 179"),
        ("meddol ~ xage + female", {"family": "lognormal"}, r"19\d.*average 232"),
    ],
)
@pytest.mark.filterwarnings("ignore::credo.PriorWarning")
def test_a_wrong_mean_is_a_failed_check(formula, keywords, means):
    data = real_coverage.table("sampleSelection/RandHIE").sort_values(["zper", "year"])
    data = data.assign(before=data.groupby("zper")["meddol"].shift()).dropna(subset="before")
    data = data[data["meddol"] > 0] if keywords["family"] == "lognormal" else data
    with pytest.warns(credo.ModelFitWarning, match=f"fitted mean is {means}"):
        credo.fit(formula, data, **keywords)


def test_the_report_never_says_ok_of_predictions_that_miss(tmp_path):
    data = counts().assign(y=lambda d: d["y"] * 7)
    with pytest.warns(credo.ModelFitWarning, match='hold only .*family="negative_binomial"'):
        fit = credo.fit("y ~ x", data, family="poisson")
    fit.report(data, tmp_path / "page.html")
    text = re.sub(r'src="[^"]*"', "", (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "Failed check." in text
    assert "were widened" in text
    assert "OK" not in text


def test_too_few_rows_are_said_once():
    fit = credo.fit("y ~ x", {"x": [1, 2, 4], "y": [1.0, 2.5, 3.1]})
    assert " ".join(str(fit).split()).count("too few rows") == 1
    assert (fit.widening == 1).all()


@pytest.mark.parametrize(
    ("robust", "words"),
    [
        ("one", "'one' has only one"),
        ("gappy", "'gappy' is missing in row 7"),
        (3, "must be 'auto'"),
    ],
)
def test_bad_clusters(robust, words):
    data = panel().assign(one="a", gappy=lambda d: d["unit"].mask(d.index == 7))
    with pytest.raises(CredoError, match=words):
        credo.fit("y ~ day", data, robust=robust)


def test_clusters_may_be_crossed_columns_and_stand_beside_a_series():
    data = panel().assign(half=lambda d: d["day"] // 5)
    named = data.assign(both=data["unit"] + data["half"].astype(str))
    first, second = (credo.fit("y ~ x + rw(day)", named, robust=r) for r in ("unit:half", "both"))
    assert_allclose(first.summary(), second.summary())
    assert "clustered by unit:half" in str(first)


@pytest.mark.parametrize("case", ["spread", "dispersion"])
def test_estimators(case):
    formula, data, keywords, _ = CASES[case]
    X, family = data[re.findall(r"arm|x", formula)], keywords.get("family", "gaussian")
    with pytest.warns(credo.ModelFitWarning, match='robust="auto"'):
        own = estimator(family, prior=credo.Weak()).fit(X, data["y"])
    assert_allclose(own.posterior_.std(), fitted(case, robust=False).posterior.std(), rtol=1e-3)
    model, expected = estimator(family, prior=credo.Weak(), robust="auto"), fitted(case)
    loaded = credo.load(saved(model.fit(X, data["y"])))
    assert_allclose(loaded.summary()["sd"], expected.summary()["sd"], rtol=1e-3)
    assert_allclose(
        loaded.predictive(X, "mean").std(), expected.predict(data, "mean")["sd"], rtol=1e-3
    )
    streamed = estimator(family, prior=credo.Weak(), robust="auto")
    for part in np.array_split(np.arange(len(X)), 10):
        streamed.partial_fit(X.iloc[part], data["y"].iloc[part])
    assert_allclose(streamed.posterior_.std(), model.posterior_.std(), rtol=0.08)
    assert_allclose(model.merge(model).posterior_.std() * 2**0.5, model.posterior_.std(), rtol=0.04)


def test_each_outcome_column_has_its_own_widening():
    data, (_, y, _) = uneven(), problem("gaussian", 200)
    X, both = data[["arm", "x"]], np.column_stack([data["y"], y])
    together = credo.BayesianLinearRegression(robust="auto").fit(X, both).posterior_.std()
    alone = [credo.BayesianLinearRegression(robust="auto").fit(X, own) for own in both.T]
    assert_allclose(together, np.concatenate([each.posterior_.std() for each in alone]), rtol=1e-6)
    with pytest.raises(CredoError, match=r"use credo\.fit"):
        credo.BayesianLinearRegression(robust="site").fit(X, y)


def test_the_command_line(tmp_path):
    uneven().to_csv(path := tmp_path / "rows.csv", index=False)

    def widening(*flags):
        result = CliRunner().invoke(app, ["fit", "y ~ arm + x", str(path), "--json", *flags])
        return json.loads(result.stdout)["widening"]["arm"]

    assert widening() == pytest.approx(fitted("spread").widening["arm"])
    assert widening("--no-robust") == 1
    assert widening("--robust") == pytest.approx(fitted("spread", robust=True).widening["arm"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["20 rows against 80, Gaussian", "step, AR(1) 0.6, 200 points", "gun laws, dummies"]
)
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
def test_placebos_are_rarely_found(name):
    made = (real_coverage.PLACEBOS[name](np.random.default_rng(seed)) for seed in range(200))
    chances = np.array([credo.fit(f, d, **k).summary().loc["a", "p_positive"] for f, d, k in made])
    assert np.mean(np.abs(chances - 0.5) > 0.475) <= 0.08


def test_a_smooth_does_not_magnify_the_widening():
    """Its sd is uncertain, so the posterior's components differ greatly in their spread."""
    data = series()
    smooth, straight = (credo.fit(f"y ~ step + t + {x}", data).widening for x in ("s(x)", "x"))
    assert smooth["step"] == pytest.approx(straight["step"], rel=0.05)
    assert smooth["s(x)[linear]"] < 1.1


def test_dummies_do_not_magnify_the_widening_of_a_slope():
    data = real_coverage.table("AER/Fatalities").assign(rate=lambda d: 1e4 * d["fatal"] / d["pop"])
    within = data[["rate", "beertax"]] - data.groupby("state")[["rate", "beertax"]].transform(
        "mean"
    )
    years = pd.get_dummies(data["year"], drop_first=True) - 1 / 7
    X = np.column_stack([within["beertax"], years])
    expected = bell_mccaffrey(X, within["rate"].to_numpy(), data["state"].to_numpy(), 0)
    fit = credo.fit("rate ~ beertax + state + C(year)", data)
    assert half_width(fit, "beertax") == pytest.approx(expected, rel=0.1)

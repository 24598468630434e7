"""Kinds of weights, exposure and sandwich covariances, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import credo
from credo import CredoError, Flat

INVERSES = {"gaussian": lambda a: a, "logistic": expit, "poisson": np.exp}
VARIANCES = {"gaussian": np.ones_like, "logistic": lambda m: m * (1 - m), "poisson": lambda m: m}


def survey(family="gaussian", rows=3000):
    random = np.random.default_rng(0)
    x, site = random.normal(size=rows), np.arange(rows) % 150
    a = 0.5 * x + (1 + x) * random.normal(0, 0.4, 150)[site]
    y = {
        "gaussian": a + random.normal(size=rows) * np.exp(x / 2),
        "logistic": random.binomial(1, expit(a)),
        "poisson": random.poisson(np.exp(a)),
    }[family]
    return pd.DataFrame({"x": x + 30, "site": site, "y": y, "w": random.uniform(50, 400, rows)})


def sandwich_sds(data, family, mean, weights, clusters):
    X = np.column_stack([np.ones(len(data)), data["x"]])
    fitted = INVERSES[family](X @ mean)
    bread = np.linalg.inv(X.T @ (X * (weights * VARIANCES[family](fitted))[:, None]))
    scores = (
        pd.DataFrame(X * (weights * (data["y"].to_numpy() - fitted))[:, None])
        .groupby(clusters)
        .sum()
    )
    return np.sqrt(np.diag(bread @ scores.to_numpy().T @ scores.to_numpy() @ bread))


@pytest.mark.parametrize("family", INVERSES)
@pytest.mark.parametrize("robust", [True, "site"])
@pytest.mark.parametrize("weighted", [False, True])
def test_sandwiches(family, robust, weighted, tmp_path):
    data = survey(family)
    options = {"weights": "w", "weight_kind": "sampling"} if weighted else {}
    credo.fit("y ~ x", data, family=family, robust=robust, **options).save(tmp_path / "m")
    fit = credo.load(tmp_path / "m")
    found, weights = fit.summary()[:2], data["w"].to_numpy() ** weighted
    clusters = data.index if robust is True else data["site"]
    assert_allclose(
        found["sd"],
        sandwich_sds(data, family, found["mean"].to_numpy(), weights, clusters),
        rtol=0.025,
    )
    assert fit.predict({"x": [0]}, "link")["sd"][0] == pytest.approx(found["sd"].iloc[0], rel=1e-3)
    if weighted or robust is not True:
        with pytest.raises(CredoError, match="sandwich"):
            fit.update(data)
    else:
        assert_allclose(fit.update(data).posterior.std(), found["sd"] / 2**0.5, rtol=0.01)


def test_sampling_weights_have_no_scale_and_no_evidence():
    data = survey()
    first, second = (
        credo.fit("y ~ x", data, weights=w, weight_kind="sampling") for w in ("w", "w / 7000")
    )
    assert_allclose(first.summary(), second.summary(), rtol=1e-6)
    assert first.log_evidence is None
    assert first.means(data)["mean"].iloc[0] == pytest.approx(
        np.average(data["y"], weights=data["w"])
    )


def test_precision_weights_are_weighted_least_squares():
    data = survey(rows=40).assign(w=lambda d: np.exp(30 - d["x"]))
    fit = credo.fit("y ~ x", data, weights="w", weight_kind="precision", prior=Flat())
    X = np.column_stack([np.ones(40), data["x"]]) * np.sqrt(data[["w"]].to_numpy())
    mean, (squares,), *_ = np.linalg.lstsq(X, data["y"] * np.sqrt(data["w"]), rcond=None)
    errors = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / 38)
    assert_allclose(fit.summary()["upper"][:2], stats.t(38, mean, errors).ppf(0.975), rtol=1e-7)
    joined = credo.fit(
        "y ~ x", data[:20], weights="w", weight_kind="precision", prior=Flat()
    ).update(data[20:])
    assert_allclose(joined.summary(), fit.summary(), rtol=1e-7)
    row = np.array([1, 30])
    width = np.sqrt((row @ np.linalg.inv(X.T @ X) @ row + 1 / 4) * squares / 38)
    assert fit.predict({"x": [30], "w": [4]})["upper"][0] == pytest.approx(
        stats.t(38, row @ mean, width).ppf(0.975)
    )
    with pytest.raises(credo.CredoError, match="Add w, or"):
        fit.predict({"x": [30]})
    assert fit.predict({"x": [30]}, kind="mean")["mean"][0] == pytest.approx(row @ mean)


def test_exposure_is_the_offset_s_exponential():
    data = survey("poisson", 200)
    first, second = (
        credo.fit("y ~ x", data, family="negative_binomial", **options)
        for options in ({"exposure": "w"}, {"offset": "log(w)"})
    )
    assert_allclose(first.summary(), second.summary())
    assert_allclose(first.predict(data[:3]), second.predict(data[:3]))


def test_doubtful_weights_need_their_kind():
    data = survey()
    with pytest.raises(credo.CredoError, match="weight_kind"):
        credo.fit("x ~ 1", data, weights="w")
    credo.fit("x ~ 1", data, weights="w", weight_kind="frequency")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weight_kind": "sampling"}, "without weights"),
        ({"weights": "w", "weight_kind": "survey"}, "must be one of"),
        ({"weights": "w", "weight_kind": "precision", "family": "poisson"}, "no precision weights"),
        ({"exposure": "w"}, "log scale"),
        ({"exposure": "site", "family": "poisson"}, "must be positive"),
        ({"robust": "site * 0"}, "two clusters"),
        ({"robust": "sight"}, "sight"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(CredoError, match=words):
        credo.fit("y ~ x", survey("poisson", 200), **options)

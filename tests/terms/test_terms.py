"""Series, maps, cyclic curves, curves by group, surfaces and dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import credo
from benchmarks.latent import grid_pairs
from credo.predictive.predictor import component_moments

PRIOR = {"Intercept": credo.Normal(0, 3), "*": credo.Normal(0, 1)}
TIMES = np.array([0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 16])
NEW = np.array([-3, -1, 2, 4, 5, 10, 17, 18, 25])


def series(random):
    data = pd.DataFrame({"t": np.tile(1990 + TIMES / 4, 4), "g": np.repeat(list("abab"), 12)})
    data["x"] = random.normal(5, 1, 48)
    return data.assign(y=np.sin(3 * data.t) + data.x + random.normal(0, 0.4, 48))


def kriged(covariance, data, new, noise):
    """The mean and covariance of the new rows, by the textbook. The first rows are the data's."""
    x, count = np.append(data.x, new.x), len(data)
    whole = covariance + 9 + np.outer(x, x)
    gain = np.linalg.solve(
        whole[:count, :count] + noise**2 * np.eye(count), whole[:count, count:]
    ).T
    return gain @ data.y, whole[count:, count:] - gain @ whole[:count, count:]


def at_one_node(fit, new):
    predictor = fit.predictive(new, "link")
    posterior, node = predictor._posterior, predictor._posterior.weights.argmax()
    means, variances = (part[:, node] for part in component_moments(posterior, predictor._rows))
    within = predictor._within(1.0 * (np.arange(len(posterior.weights)) == node))
    assert_allclose(within.diagonal(), variances, rtol=1e-9)
    return means, within, posterior.prior.reported(posterior.nodes.points[node])


@pytest.mark.parametrize("term", ["ar1(t)", "rw(t)", "ar1(t, by=g)", "rw(t, by=g)"])
def test_a_series_with_gaps_and_forecasts_against_dense_algebra(term, random):
    data = series(random)
    new = pd.DataFrame({"t": np.tile(1990 + NEW / 4, 2), "g": np.repeat(["a", "b"], 9), "x": 4.0})
    means, within, scales = at_one_node(credo.fit(f"y ~ x + {term}", data, prior=PRIOR), new)
    both = pd.concat([data, new])
    steps, same = (
        np.round(4 * (both.t - 1990)).to_numpy(),
        np.equal.outer(*[both.g.to_numpy()] * 2) | ("by" not in term),
    )
    if term.startswith("ar1"):
        unit = scales[f"cor({term})"] ** np.abs(np.subtract.outer(steps, steps))
    else:
        fitted = [np.abs(np.subtract.outer(own, TIMES)).mean(axis=1) for own in (steps, TIMES)]
        unit = (
            np.add.outer(fitted[0], fitted[0])
            - np.abs(np.subtract.outer(steps, steps))
            - fitted[1].mean()
        ) / 2
    expected = kriged(scales[f"sd({term})"] ** 2 * unit * same, data, new, scales["sigma"])
    assert_allclose(means, expected[0], atol=1e-8)
    assert_allclose(within, expected[1], atol=1e-8)


def test_a_map_in_pieces_with_an_island_against_dense_algebra(random):
    pairs = np.vstack([grid_pairs(4), grid_pairs(3) + 16, [[25, 25], [1, 0], [0, 1]]])
    data = pd.DataFrame({"area": np.tile(np.arange(2, 26), 2), "x": random.normal(size=48)})
    data["y"], new = (
        np.sin(data.area / 3) + random.normal(0, 0.3, 48),
        pd.DataFrame({"area": [0, 1, 20, 25], "x": 1}),
    )
    means, within, scales = at_one_node(
        credo.fit("y ~ x + icar(area)", data, prior=PRIOR, neighbours=pairs), new
    )
    unit = np.eye(26)
    for side, own in ((4, slice(16)), (3, slice(16, 25))):
        touching = np.zeros((side**2,) * 2)
        touching[*grid_pairs(side).T] = touching[*grid_pairs(side).T[::-1]] = 1
        inverse = np.linalg.pinv(np.diag(touching.sum(axis=0)) - touching)
        unit[own, own] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    areas = np.append(data.area, new.area)
    covariance = scales["sd(icar(area))"] ** 2 * unit
    covariance[16:25, 16:25] += (5 * data["y"].std(ddof=0)) ** 2  # the smaller piece's own level
    expected = kriged(covariance[np.ix_(areas, areas)], data, new, scales["sigma"])
    assert_allclose(means, expected[0], atol=1e-8)
    assert_allclose(within, expected[1], atol=1e-8)


@pytest.fixture(scope="module")
def mixed():
    random, rows = np.random.default_rng(3), 400
    data = pd.DataFrame({name: random.uniform(10, 20, rows) for name in ("x", "z")})
    data = data.assign(
        t=random.integers(30, size=rows),
        area=random.integers(16, size=rows),
        g=random.choice(list("ab"), rows),
    )
    a = np.sin(data.x / 2) / 2 + np.cos(data.t / 4) / 2 + data.area / 16
    rating = np.searchsorted([-0.5, 1.5], 2 * a + random.logistic(size=rows))
    return data.assign(
        y=a + random.normal(0, 0.3, rows), count=random.poisson(np.exp(a + 1)), rating=rating
    )


@pytest.mark.filterwarnings("ignore::credo.PriorWarning", "ignore::credo.ModelFitWarning")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x, z, k=5) + rw(t)", "gaussian"),
        ("y ~ g + s(x, by=g, k=6) + (1 | area)", "gaussian"),
        ("count ~ s(t, period=25, k=6) + icar(area)", "poisson"),
        ("count ~ x + ar1(t)", "poisson"),
        ("rating ~ x + rw(t)", "ordinal"),
        ("rating ~ x + rw(t)", "multinomial"),
        ("y ~ x + (1 | area); sigma ~ rw(t)", "gaussian"),
    ],
)
@pytest.mark.slow
def test_terms_combine_and_answer(formula, family, mixed, tmp_path):
    method = "ep" if family == "poisson" else "corrected_laplace"
    pairs = grid_pairs(4) if "icar" in formula else None
    fit = credo.fit(formula, mixed, family=family, method=method, neighbours=pairs)
    new = mixed[:3].assign(t=[5, 31, 40])
    expected = fit.predictive(new, "mean")
    assert_allclose(expected.sample(4000, 0).std(axis=0), expected.std(), rtol=0.15)
    assert_allclose(
        fit.means(mixed, groups="fitted")["mean"],
        fit.predictive(mixed, "mean").mean().mean(axis=0),
        rtol=0.01,
    )
    assert np.isfinite(fit.loo(mixed).elpd)
    fit.save(tmp_path / "model")
    pd.testing.assert_frame_equal(credo.load(tmp_path / "model").predict(new), fit.predict(new))
    fit.plot("effects", mixed)
    assert "linear]" not in repr(fit).split("Priors")[0]


def test_a_series_without_noise_is_no_perfect_fit(random):
    """sigma's posterior runs on down to zero, as a dense grid over both scales shows."""
    t = np.arange(120)
    y = 40 * t + random.normal(size=120).cumsum()
    prior = {"t": credo.Flat(), "sigma": credo.HalfNormal(1), "sd(rw(t))": credo.HalfNormal(1)}
    found = credo.fit("y ~ t + rw(t)", {"y": y, "t": t}, prior=prior).summary().loc["sigma"]
    noise, step = np.meshgrid(np.linspace(0.001, 1, 500), np.linspace(0.5, 1.6, 60))
    basis = null_space(np.ones((1, 119)))
    second = np.diff(np.eye(120), axis=0)
    values, vectors = np.linalg.eigh(basis.T @ second @ second.T @ basis)
    variances = step[..., None] ** 2 + noise[..., None] ** 2 * values
    terms = np.log(variances) + (np.diff(y) @ basis @ vectors) ** 2 / variances
    mass = np.exp(-(terms.sum(axis=2) + noise**2 + step**2) / 2).sum(axis=0)
    ends = np.interp([0.025, 0.975], (mass.cumsum() - mass / 2) / mass.sum(), noise[0])
    assert_allclose(found[["lower", "upper"]], ends, atol=0.1 * found["sd"])


def test_a_forecast_widens(mixed):
    fit = credo.fit("count ~ sin(x / 2) + area + rw(t)", mixed, family="poisson")
    sds = fit.predict(mixed.iloc[[0] * 4].assign(t=[29, 30, 35, 60]).reset_index(), "link")["sd"]
    assert sds.is_monotonic_increasing
    assert sds[3] ** 2 - sds[2] ** 2 == pytest.approx(
        25 * fit.draws(4000, 0)["sd(rw(t))"].pow(2).mean(), rel=0.1
    )


def test_curves_by_group_sum_to_zero_and_a_cycle_closes(mixed):
    fit = credo.fit("y ~ g + s(x, by=g)", mixed)
    heights = fit.predict(mixed, "link")["mean"].groupby(mixed.g).mean()
    assert_allclose(heights, fit.summary()["mean"][:2].cumsum())
    cycle = credo.fit("y ~ s(t, period=25)", mixed).predict({"t": [0, 25, -50, 3, 28]}, "link")
    assert_allclose(cycle.iloc[[1, 2, 4]], cycle.iloc[[0, 0, 3]])


def test_a_surface_does_not_depend_on_units(mixed):
    moved = mixed.assign(x=2000 + mixed.x / 100, z=-7 * mixed.z)
    before, after = (
        credo.fit("y ~ s(x, z, k=5)", rows).predict(rows[:9], "link") for rows in (mixed, moved)
    )
    assert_allclose(after, before, atol=1e-4)


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_are_days(spelling, random):
    days = pd.Series(pd.date_range("2021-11-20", periods=90))
    plain = pd.DataFrame({"n": (days - pd.Timestamp(0)).dt.days, "y": random.normal(size=90)})
    plain = plain.assign(
        a=days.dt.year, b=days.dt.month, c=days.dt.day_of_week, d=days.dt.day_of_year
    )
    dated = plain.assign(day=days.dt.strftime(spelling) if spelling else days)
    for ours, theirs in (
        ("day + C(weekday(day)) + month(day)", "n + C(c) + b"),
        (
            "s(day) + year(day) + sin(2 * pi * dayofyear(day) / 7)",
            f"s(n) + a + sin({2 * np.pi} * d / 7)",
        ),
    ):
        assert_allclose(
            credo.fit(f"y ~ {ours}", dated).summary(),
            credo.fit(f"y ~ {theirs}", plain).summary(),
            1e-6,
            1e-9,
        )


def test_months_are_equal_steps_and_a_column_named_pi_stays_one(random):
    data = pd.DataFrame(
        {"day": pd.date_range("2019-01-01", periods=40, freq="MS"), "pi": range(40)}
    )
    data = data.assign(y=random.normal(size=40).cumsum()).drop(index=range(10, 22))
    dated, counted = credo.fit("y ~ rw(day)", data), credo.fit("y ~ rw(pi)", data)
    assert_allclose(
        dated.predict({"day": ["2023-01-01"]}), counted.predict({"pi": [48]}), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ ar1(x)", {}, "equally spaced"),
        ("y ~ icar(area)", {}, "needs neighbours"),
        ("y ~ icar(area)", {"neighbours": grid_pairs(3)}, "not among the neighbours"),
        ("y ~ x", {"neighbours": grid_pairs(3)}, "no icar"),
        ("y ~ g:rw(t)", {}, "by=g"),
        ("y ~ s(x, period=-1)", {}, "above zero"),
        ("y ~ month(x)", {}, "must hold dates"),
        ("y ~ day", {}, "whether the day or the month"),
    ],
)
def test_bad_input(formula, keywords, words, mixed):
    with pytest.raises(credo.CredoError, match=words):
        credo.fit(formula, mixed.assign(day=[f"0{1 + t % 9}/03/2020" for t in mixed.t]), **keywords)


@pytest.mark.filterwarnings("ignore::credo.ModelFitWarning")
@pytest.mark.parametrize(
    ("case", "table", "formula", "gap"),
    [
        ("nottem_cyclic", "nottem", "value ~ s(month, period=12)", 0.5),
        ("bikeshare_by", "bikeshare", "log(bikers) ~ C(workingday) + s(hr, by=workingday)", 0.5),
        ("quakes_surface", "quakes", "depth ~ s(long, lat)", 1),
    ],
)
def test_against_mgcv(case, table, formula, gap, shared):
    known, data = shared.values("reference/r-wide")[case], shared.table(f"datasets/{table}")
    fit = credo.fit(formula, data.assign(month=np.arange(len(data)) % 12))
    found = fit.predict(pd.DataFrame(known["at"]).astype(float), "mean")
    assert np.median(np.abs(found["mean"] - known["fit"]) / known["se"]) < gap
    assert np.median(found["sd"] / known["se"]) == pytest.approx(1, abs=0.25)


def test_columbus_against_a_long_chain(shared):
    fit, parameters = shared.wide_fit("columbus")
    known = pd.DataFrame(parameters).set_index("name")
    found = fit.summary().loc[known.index]
    assert (np.abs(found["mean"] - known["mean"]) / known["sd"]).max() < 0.05
    gaps = found[["lower", "upper"]].to_numpy() - known[["q025", "q975"]]
    assert gaps.div(known["sd"], axis=0).abs().max(axis=None) < 0.1

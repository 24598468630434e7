"""`means`, `effect`, contrasts and group effects."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from simulate import FAMILIES, TABLE, problem

import credo
from credo import CredoError, Flat

ENDS = ["mean", "sd", "lower", "upper"]
ARMS = pd.DataFrame({"arm": ["control", "new"], "sales": [500, 560], "visits": [10_000, 10_000]})


def of_draws(draws):
    return [draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])]


def assert_within(found, expected, sds, heavy_tailed=False):
    found, expected = np.ravel(found[ENDS]), np.ravel(expected)
    steady = [0, 2, 3] if heavy_tailed else slice(None)  # draws cannot pin such an sd
    assert_allclose(found[steady], expected[steady], atol=sds * expected[1])


def centres(seed=0, count=8, rows=30):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"centre": np.repeat(np.arange(count) + 1, rows)})
    data["arm"], data["age"] = np.arange(len(data)) % 2, random.normal(60, 8, len(data))
    own = random.normal(0, 0.8, (count + 1, 2))[data["centre"]]
    a = own[:, 0] + (0.3 + own[:, 1]) * data["arm"] + 0.03 * (data["age"] - 60)
    return data.assign(
        y=a + random.normal(size=len(a)),
        won=random.binomial(1, expit(a)),
        count=random.poisson(np.exp(a)),
    )


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(
    ("name", "formula", "column", "by"),
    [
        ("warpbreaks", "breaks ~ wool * tension", "tension", "wool"),
        ("penguins", "body_mass_g ~ species + sex + flipper_length_mm", "species", None),
    ],
)
def test_against_emmeans(shared, name, formula, column, by):
    data, truth = shared.table(name), shared.values("reference/r-wide")[f"{name}_means"]
    fit = credo.fit(formula, data, prior=Flat(), robust=False)
    means = fit.means(data, column, by=by, balanced=True)
    pairs = fit.effect(data, column, by=by, balanced=True, pairs=True)
    assert (len(means), len(pairs)) == (len(truth["means"]), len(truth["pairs"]))
    for row in truth["means"]:
        ours = means.loc[f"{column}={row[column]}" + (f" | {by}={row[by]}" if by else "")]
        theirs = [row["emmean"], row["lower.CL"], row["upper.CL"]]
        assert_allclose(ours[["mean", "lower", "upper"]], theirs, rtol=1e-6)
    for row in truth["pairs"]:
        first, second = row["contrast"].split(" - ")
        ours = pairs.loc[f"{column}: {first} to {second}" + (f" | {by}={row[by]}" if by else "")]
        theirs = stats.t(row["df"], -row["estimate"], row["SE"]).ppf([0.5, 0.025, 0.975])
        assert_allclose(ours[["mean", "lower", "upper"]], theirs, rtol=1e-5)


def test_the_population_effect_is_the_coefficient_and_the_fitted_one_is_narrower():
    data = centres()
    fit = credo.fit("y ~ arm + age + (arm | centre)", data)
    for scale in ("difference", "slope"):
        found = fit.effect(data, "arm", scale=scale)
        assert_allclose(found.iloc[0], fit.summary().loc["arm"], rtol=1e-6)
    own = " + ".join(f"0.125 * arm|centre[{at + 1}]" for at in range(8))
    fitted = fit.effect(data, "arm", groups="fitted")
    assert_allclose(fitted.iloc[0], fit.contrast(f"arm + {own}"), rtol=1e-6)
    assert fitted["sd"].iloc[0] < 0.6 * found["sd"].iloc[0]
    assert "population of levels of centre" in found.attrs["description"]
    assert "these very levels" in " ".join(repr(fitted).split())
    totals = fit.group_effects(total=True).filter(like="arm|", axis=0)
    assert_allclose(fit.effect(data, "arm", by="centre"), totals, atol=1e-6)
    sites = fit.effect(data, "centre")
    assert list(sites.index) == [f"centre: 1 to {at}" for at in range(2, 9)]
    assert (sites["sd"] > 0.1).all()


@pytest.mark.parametrize(("outcome", "family"), [("won", "logistic"), ("count", "poisson")])
def test_the_three_meanings_of_groups_against_draws(outcome, family):
    data, (z, mass) = centres(count=15), np.polynomial.hermite_e.hermegauss(30)
    fit = credo.fit(
        f"{outcome} ~ arm + age + (1 | centre)",
        data,
        family=family,
        robust=family == "poisson",
    )
    draws, inverse = fit.draws(20_000, 0), expit if family == "logistic" else np.exp
    rows = data[::23]
    a = draws[["Intercept", "arm"]].sum(axis=1).to_numpy() + np.outer(rows["age"], draws["age"])
    own = draws[[f"1|centre[{centre}]" for centre in rows["centre"]]].to_numpy().T
    spread = np.multiply.outer(draws["sd(1|centre)"].to_numpy(), z)
    for groups, each in {
        "typical": inverse(a),
        "fitted": inverse(a + own),
        "population": inverse(a[..., None] + spread) @ mass / mass.sum(),
    }.items():
        heavy = family == "poisson"
        found = fit.means(rows, at={"arm": 1}, groups=groups)
        assert_within(found, of_draws(each.mean(axis=0)), 0.1, heavy)
        found = fit.predict(rows[:1].assign(arm=1), "mean", groups=groups)
        assert_within(found, of_draws(each[0]), 0.1, heavy)


@pytest.mark.parametrize("scale", ["difference", "ratio", "odds_ratio"])
def test_counts_weighted_rows_and_single_rows_agree(scale):
    counts = pd.DataFrame(
        {
            "arm": list("aabb"),
            "old": [0, 1, 0, 1],
            "won": [20, 45, 70, 30],
            "n": [200, 100, 400, 50],
        }
    )
    weighted = pd.concat(
        [counts.assign(y=1, w=counts["won"]), counts.assign(y=0, w=counts["n"] - counts["won"])],
        ignore_index=True,
    )
    single = weighted.loc[weighted.index.repeat(weighted["w"])]
    prior = {"*": credo.Normal(0, 3), "Intercept": credo.Normal(0, 3)}
    first, *others = (
        credo.fit(f"{y} ~ arm * old", data, prior=prior, **options).effect(data, "arm", scale=scale)
        for y, data, options in (
            ("won", counts, {"trials": "n"}),
            ("y", weighted, {"weights": "w"}),
            ("y", single, {}),
        )
    )
    for other in others:
        assert_within(other, first[ENDS], 0.01)


def test_an_a_b_test_against_beta_posteriors(random):
    fit = credo.fit("sales ~ arm", ARMS, trials="visits")
    a, b = (random.beta(k, 10_000 - k, 400_000) for k in ARMS["sales"])
    for scale, truth in {
        "difference": b - a,
        "ratio": b / a,
        "odds_ratio": b / a * (1 - a) / (1 - b),
    }.items():
        found = fit.effect(ARMS, "arm", scale=scale, above=np.quantile(truth, 0.2), median=True)
        assert_within(found, of_draws(truth), 0.02)
        assert found["p_above"].iloc[0] == pytest.approx(0.8, abs=0.004)
        assert found["p_positive"].iloc[0] == pytest.approx((b > a).mean(), abs=0.002)
        assert found["median"].iloc[0] == pytest.approx(np.median(truth), abs=0.02 * truth.std())
    draws = fit.means(ARMS, "arm", draws=20_000)
    assert_allclose(of_draws(draws["arm=new"] - draws["arm=control"]), of_draws(b - a), atol=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_averages_its_own_predictions(family, tmp_path):
    X, y, extras = problem(family)
    data = pd.DataFrame({"a": X[:, 0] + 50, "b": X[:, 1], "c": X[:, 2], "y": y, **extras})
    credo.fit("y ~ a + b + c", data, family=family, **{name: name for name in extras}).save(
        tmp_path / "m"
    )
    fit, weights = credo.load(tmp_path / "m"), extras.get("trials", np.ones(len(y)))

    def average(rows):
        return np.sum(fit.predictive(rows, "mean").mean(), axis=0) / weights.sum()

    low, high = (average(data.assign(a=a)) for a in (49, 51))
    assert_allclose(fit.effect(data, "a", 49, 51)["mean"], high - low, rtol=3e-3, atol=3e-4)
    slope = (
        average(data.assign(a=data["a"] + 0.01)) - average(data.assign(a=data["a"] - 0.01))
    ) / 0.02
    assert_allclose(fit.effect(data, "a", scale="slope")["mean"], slope, rtol=3e-3, atol=3e-4)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_weights_are_repeats_in_any_order_and_a_number_keeps_its_quartiles(seed, unit):
    data = TABLE.sample(frac=1, random_state=seed)
    repeated = TABLE.loc[TABLE.index.repeat(TABLE["k"])]
    found = credo.fit("won ~ x * h", data.assign(x=data["x"] * unit), weights="k").effect(
        data.assign(x=data["x"] * unit), "x"
    )
    assert_within(found, credo.fit("won ~ x * h", repeated).effect(repeated, "x")[ENDS], 0.03)


def test_poststratification_is_a_weighted_sum_of_cells():
    fit = credo.fit("y ~ g * h", TABLE)
    census = pd.DataFrame(
        {"area": ["n", "n", "s"], "g": ["a", "b", "c"], "h": "u", "people": [1, 3, 5]}
    )
    found = fit.means(census, by="area", weights="people")
    cells = fit.contrast(["Intercept + 0.75 * g[b]", "Intercept + g[c]"])
    assert list(found.index) == ["area=n", "area=s"]
    assert_allclose(found, cells, rtol=1e-8)


def test_a_logged_outcome_and_a_meta_analysis_give_ratios():
    data = TABLE.assign(y=np.exp(TABLE["y"]))
    for log, base in (("log", np.e), ("log10", 10)):
        fit = credo.fit(f"{log}(y) ~ x + h", data)
        expected = base ** fit.summary(median=True).loc["h[T.v]", ["lower", "upper", "median"]]
        for found in (
            fit.summary(exponentiate=True, median=True).loc["h[T.v]"],
            fit.contrast("h[v] - h[u]", exponentiate=True, median=True),
            fit.effect(data, "h", scale="ratio", median=True).iloc[0],
        ):
            assert_allclose(found[expected.index], expected, rtol=1e-6)
    studies = {"log_rr": [-0.3, -0.1, -0.5], "se": [0.1, 0.2, 0.2]}
    pooled = credo.fit("log_rr ~ 1", studies, noise_sd="se").summary(exponentiate=True)
    assert_allclose(
        pooled.iloc[0][["lower", "upper"]], np.exp(stats.norm(-0.3, 150**-0.5).interval(0.95))
    )
    with pytest.raises(CredoError, match="no ratios"):
        credo.fit("y ~ x", TABLE).summary(exponentiate=True)


def test_the_printed_fit_gives_levels_prior_sds_and_degrees_of_freedom():
    fit = credo.fit("y ~ s(x) + g", TABLE)
    text = " ".join(repr(fit).split())
    assert "g: a (reference), b, c" in text
    assert (
        f"{2.5 * TABLE['y'].std(ddof=0) / (TABLE['g'] == 'b').std(ddof=0):.3g} for g[T.b]" in text
    )
    assert f"s(x) has {fit.edf().iloc[0]:.1f} degrees of freedom" in text
    assert "[linear]" not in text.split("P(>0)")[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scale": "ratio"}, "denominator can be zero.*scale='difference'"),
        ({"by": "id"}, "2,400 cells.*bands"),
        ({"high": "z"}, "no level 'z'.*Use one of"),
        ({"by": "h", "weights": "w"}, "subgroup 'h=v' is empty"),
        ({"scale": "odds_ratio"}, "no probability"),
        ({"scale": "slope"}, "no slope"),
        ({"groups": "all"}, "groups must be one of"),
        ({"at": {"xx": 1}}, "Did you mean 'x'"),
    ],
)
def test_a_bad_question_says_what_to_do(options, words):
    data = TABLE.assign(y=TABLE["y"] - TABLE["y"][TABLE["g"] == "a"].mean())
    rows = pd.concat([data] * 10).assign(id=range(2400), w=lambda d: 1.0 * (d["h"] == "u"))
    with pytest.raises(CredoError, match=words):
        credo.fit("y ~ x + g", data).effect(rows, "g", **options)


def test_a_subgroup_without_rows_is_named():
    rows = TABLE.astype({"g": "category"}).query("g != 'b'")
    with pytest.warns(credo.DataWarning, match="g=b"):
        assert list(credo.fit("y ~ x + g", TABLE).means(rows, by="g").index) == ["g=a", "g=c"]

"""Fits with `missing="impute"`."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from typer.testing import CliRunner

import credo
from benchmarks import exact_designs as exact
from benchmarks.families import outcomes
from benchmarks.imputation import against_mice, against_sampler, simulated
from credo.cli.main import app
from credo.families.catalogue import FAMILIES

FEW = credo.Impute(copies=4)


def reopened(fit):
    fit.save(file := io.BytesIO())
    return credo.load(io.BytesIO(file.getvalue()))


def punched(data, columns, share=0.2, seed=0):
    random = np.random.default_rng(seed)
    return data.assign(**{n: data[n].mask(random.random(len(data)) < share) for n in columns})


def gaps(fit, whole):
    """Return how far its means are from those of the fit to the whole table, in its own sds."""
    ours = fit.summary()
    return ((ours["mean"] - whole.summary()["mean"]) / ours["sd"]).abs()


@pytest.fixture(scope="module")
def large():
    data = simulated("gaussian", np.random.default_rng(0), 4000)
    return data, credo.fit("y ~ x * z", data, missing=credo.Impute(copies=20))


@pytest.fixture(scope="module")
def mixed():
    random, rows = np.random.default_rng(1), 300
    u = random.normal(size=rows)

    def like():
        return 0.6 * u + random.normal(size=rows)

    data = pd.DataFrame({"income": 1e4 * np.exp(like()), "visits": random.poisson(4 * np.exp(u))})
    data["cigarettes"], data["share"] = np.maximum(10 * like(), 0), expit(like())
    data["smokes"], data["town"] = (
        like() > 0.5,
        np.array(list("abc"))[(like() // 1 % 3).astype(int)],
    )
    data["grade"] = pd.cut(like(), [-9, -1, 0, 1, 9], labels=["low", "mid", "high", "top"])
    data["dose"] = np.array([0, 2.5, 10])[np.digitize(like(), [-0.5, 0.5])]
    data = punched(data, data.columns, 0.15).assign(y=u + random.normal(size=rows))
    data["smokes"], data["visits"] = (
        data["smokes"].astype("boolean"),
        data["visits"].astype("Int64"),
    )
    formula = "y ~ log(income) + visits + cigarettes + share + smokes + town + grade + C(dose)"
    return data.set_axis(range(7, 307)), credo.fit(formula, data, missing=FEW)


def test_ozone_agrees_with_mice(shared):
    gap, ratio = against_mice()
    assert gap < 0.35
    assert abs(ratio - 1) < 0.2


def test_a_small_gaussian_case_agrees_with_the_joint_posterior():
    gap, ratio = against_sampler()
    assert gap < 0.1
    assert abs(ratio - 1) < 0.1


def test_holes_that_follow_the_outcome_bias_no_slope_and_no_mean(large):
    data, fit = large
    summary, truth = fit.summary(), [0, 0.6, 0.5, -0.5, 1]
    assert ((summary["mean"] - truth) / summary["sd"]).abs().max() < 3
    with pytest.warns(credo.DataWarning, match='loses 3.% of the table.*missing="impute"'):
        dropped = credo.fit("y ~ x * z", data).summary()
    assert ((dropped["mean"] - truth) / dropped["sd"]).abs().max() > 6
    assert summary.loc["x", "missing_information"] > 0.1
    assert fit.means(data)["mean"].item() == pytest.approx(data["y"].mean(), abs=0.005)
    assert "the 4,000 rows given" in repr(fit.means(data))


def test_a_prediction_with_a_hole_mixes_over_its_values(large):
    """Given z = 0, x is standard normal, and its slope is 0.6."""
    rows = pd.DataFrame({"x": [0, np.nan, np.nan], "z": [0, 0, np.nan]})
    found = reopened(large[1]).predict(rows)
    assert_allclose(found["sd"][:2], [1, 1.36**0.5], atol=0.04)
    assert_allclose(
        found.loc[1, ["lower", "upper"]], np.array([-1.96, 1.96]) * 1.36**0.5, atol=0.15
    )
    assert_allclose(found["mean"], [0, 0, 0.275], atol=0.07)
    distribution = large[1].predictive(rows)
    assert_allclose(distribution.cdf(found["upper"]), 0.975, atol=0.006)
    assert_allclose(distribution.sample(4000, 0).std(axis=0), found["sd"], rtol=0.06)


def test_imputed_values_are_of_the_columns_own_kind(mixed):
    data, fit = mixed
    tables = fit.imputed(data)
    assert len(tables) == 4
    for table in tables:
        assert table.notna().all(axis=None)
        pd.testing.assert_frame_equal(table.mask(data.isna()), data)
        assert table["income"].min() > 0
        assert table["cigarettes"].min() == table["visits"].min() == 0
        assert table["share"].between(0, 1, "neither").all()
        assert set(table["dose"]) == {0, 2.5, 10}
        assert 0.25 < (table["cigarettes"][data["cigarettes"].isna()] == 0).mean() < 0.75


def test_the_completed_tables_are_those_that_were_pooled(mixed):
    data, fit = mixed
    pooled = credo.pool([credo.fit(fit.formula, table) for table in reopened(fit).imputed(data)])
    assert gaps(pooled, fit).max() < 1e-3


def test_files_give_the_same_fit_and_every_question_has_an_answer(mixed, tmp_path):
    data, fit = mixed
    data.to_parquet(path := tmp_path / "holes.parquet", index=False)
    assert_allclose(credo.fit(fit.formula, path, missing=FEW).summary(), fit.summary())
    assert fit.imputed(path, 2)[1].notna().all(axis=None)
    for found in (fit.predict(data[:20]), fit.effect(data, "town"), fit.predictive_check(data)):
        assert np.isfinite(found).all(axis=None)
    assert np.isfinite([*fit.residuals(data), *fit.r2(data), *fit.contrast("share - visits")]).all()
    fit.report(data, page := tmp_path / "page.html")
    assert "Observed and imputed values" in page.read_text()
    for refused in (fit.loo, fit.update):
        with pytest.raises(credo.CredoError, match="imputation"):
            refused(data)


def test_the_file_holds_no_rows(large):
    small = credo.fit("y ~ x * z", large[0][:200], missing=credo.Impute(copies=20), robust=False)
    large[1].save(first := io.BytesIO())
    small.save(second := io.BytesIO())
    assert len(first.getvalue()) < 2.2 * len(second.getvalue())
    assert large[0]["x"].dropna().iloc[0].tobytes() not in first.getvalue()


def test_an_auxiliary_column_recovers_information_and_adds_no_bias(random):
    x, noise = random.normal(size=(2, 3000))
    data = pd.DataFrame(
        {"y": x + noise, "proxy": x + 0.2 * random.normal(size=3000), "echo": noise + x}
    )
    data = data.assign(
        x=np.where(random.random(3000) < 0.5, np.nan, x),
        echo=data["echo"] + random.normal(0, 0.5, 3000),
    )
    fits = {
        name: credo.fit("y ~ x", data, missing=credo.Impute([name], 20))
        for name in ("proxy", "echo")
    }
    proxy, echo = (own.summary().loc["x"] for own in fits.values())
    assert proxy["missing_information"] < 0.15 < echo["missing_information"]
    assert abs(echo["mean"] - 1) < 3 * echo["sd"]
    fit = reopened(fits["proxy"])
    assert fit.predict({"x": [np.nan], "proxy": [2]})["mean"].item() == pytest.approx(1.92, abs=0.1)
    assert fit.predict({"x": [np.nan]})["sd"].item() == pytest.approx(2**0.5, abs=0.1)


def test_an_outcome_that_all_but_fixes_the_value_is_followed(random):
    x, z = random.normal(size=(2, 200))
    data = pd.DataFrame({"x": x, "z": z, "y": 2 * x + z + 0.002 * random.normal(size=200)})
    fit = credo.fit("y ~ x + z", holed := punched(data, "x", 0.3), missing="impute")
    assert gaps(fit, credo.fit("y ~ x + z", data)).max() < 2
    assert_allclose(fit.imputed(holed, 2)[0]["x"], x, atol=0.006)


def test_a_column_of_whole_groups_gets_one_value_for_each(random):
    g, x = np.arange(60).repeat(30), random.normal(size=60)
    data = pd.DataFrame({"g": g, "x": x[g]})
    data["y"] = (2 * x + 0.5 * random.normal(size=60))[g] + random.normal(size=len(g))
    holed = data.assign(x=data["x"].mask((g < 20) | (data.index % 7 == 0)))
    fit = credo.fit("y ~ x + (1 | g)", holed, missing=credo.Impute(copies=20))
    assert gaps(fit, credo.fit("y ~ x + (1 | g)", data)).max() < 2
    values = fit.imputed(holed, 2)[0].groupby("g")["x"]
    assert values.nunique().max() == 1
    assert np.corrcoef(values.first()[:20], x[:20])[0, 1] > 0.85


def test_a_weight_counts_as_repeats():
    table = pd.DataFrame(
        {"y": [0, 1] * 3, "x": [0, 0, 1, 1, None, None], "n": [80, 20, 30, 40, 10, 60]}
    )
    settings = {"missing": credo.Impute(copies=60), "method": "ep"}
    fit = credo.fit("y ~ x", table, weights="n", **settings)
    rows = credo.fit("y ~ x", table.loc[table.index.repeat(table["n"])], **settings)
    assert gaps(fit, rows).max() < 0.25
    assert_allclose(fit.summary()["sd"], rows.summary()["sd"], rtol=0.1)
    assert fit.imputed(table, 2)[0]["n"].sum() == 240


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_stays_near_its_fit_to_the_whole_table(family, random):
    from engine.test_combinations import COLUMNS

    x, z = random.normal(size=(2, 400))
    data = pd.DataFrame(outcomes(0.6 * x + 0.2 * z, random)).assign(x=x + 50, z=z)
    data = data.assign(
        level=data["real"],
        won=random.logistic(size=400) < x,
        number=random.poisson(np.exp(0.6 * x)),
    )
    formula = f"{COLUMNS[family]} ~ x + z"
    keywords = {"family": family} | ({"trials": "tries"} if COLUMNS[family] == "hits" else {})
    fit = credo.fit(
        formula, holed := punched(data, "x"), missing=credo.Impute(copies=8), **keywords
    )
    assert gaps(fit, credo.fit(formula, data, **keywords)).max() < 1.5
    assert np.isfinite(reopened(fit).predict(holed[holed["x"].isna()][:2])).all(axis=None)


def _designs():
    random = np.random.default_rng(4)
    plain = simulated("gaussian", random).assign(
        x=random.uniform(6, 12, 300), t=np.arange(300) // 10
    )
    plain["y"] += np.sin(plain["x"]) * 2 + 0.5 * np.sin(plain["t"] / 3)
    trial = exact.trial(random, 100)
    trial["x"] = trial.groupby("id")["y"].transform("first") + random.normal(size=100)[trial["id"]]
    sets, times = exact.matched_sets(random, 120), exact.follow_up(random, 300, 3)
    return {
        "smooth": ("y ~ s(x) + z", plain, {}),
        "transform": ("y ~ log(x - 5.9) + C(floor(x / 4)) + poly(x, 2)", plain, {}),
        "slopes": ("y ~ x + (x | g)", plain, {}),
        "series": ("y ~ x + ar1(t)", plain, {}),
        "spread": ("y ~ x; sigma ~ x", plain, {}),
        "censored": ("y ~ s(x)", plain.assign(y=plain["y"].clip(-1)), {"censor_below": -1}),
        "clusters": ("y ~ x + z", plain, {"robust": "g", "prior": credo.Shrinkage()}),
        "visits": ("y ~ x + arm * visit + repeated(visit | id)", trial, {}),
        "sets": ("case ~ x + z + strata(set)", sets, {}),
        "strata": ("Surv(start, stop, event) ~ x * z + strata(site)", times, {}),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("name", _designs())
def test_every_term_stays_near_its_fit_to_the_whole_table(name):
    formula, data, keywords = _designs()[name]
    holed = (
        punched(data, "x") if name != "visits" else data.assign(x=data["x"].mask(data["id"] < 20))
    )
    fit = reopened(credo.fit(formula, holed, missing=credo.Impute(copies=10), **keywords))
    whole = credo.fit(formula, data, **keywords)
    ours, theirs = (own.predict(data[:30], "link") for own in (fit, whole))
    assert ((ours["mean"] - theirs["mean"]) / ours["sd"]).abs().max() < 2
    assert (ours["sd"] / theirs["sd"]).between(0.75, 1.8).all()
    assert np.isfinite(fit.predict(holed[:30])).all(axis=None)
    if name != "sets":
        assert np.isfinite(fit.means(holed[:30])).all(axis=None)


def test_rows_without_an_outcome_are_counted_and_change_nothing(random):
    data = simulated("gaussian", random, 100)
    more = pd.concat([data, data[:9].assign(y=np.nan)], ignore_index=True)
    with pytest.warns(credo.DataWarning, match="9 of 109"):
        fit = credo.fit("y ~ x + z", more, missing=FEW)
    assert_allclose(fit.summary(), credo.fit("y ~ x + z", data, missing=FEW).summary())
    assert "9 rows, which add nothing" in str(fit)
    assert fit.imputed(more)[0]["x"].notna().all()


def test_a_complete_table_gives_the_usual_fit_and_can_predict_holes(random):
    data = simulated("gaussian", random, 100).dropna()
    fit = credo.fit("y ~ x + z", data, missing="impute")
    assert_allclose(fit.summary().iloc[:, :5], credo.fit("y ~ x + z", data).summary())
    known, unknown = fit.predict({"x": [0, None], "z": 0})["sd"]
    assert unknown > known


@pytest.mark.parametrize(
    ("formula", "keywords", "column", "message"),
    [
        ("y ~ x + (1 | g)", {}, "g", "'g' is missing in row 3. It names a group"),
        ("y ~ x + ar1(g)", {}, "g", r"'g' is missing in row 3. It places the row in ar1\(g\)"),
        ("y ~ x", {"weights": "g"}, "g", "'g' is missing in row 3. It gives the weights"),
        ("y ~ x + day", {}, "day", "'day' is missing in row 3. It holds dates"),
        ("y ~ x + none", {}, "none", "'none' is empty in every row"),
    ],
)
def test_holes_that_cannot_be_imputed_are_named(formula, keywords, column, message, random):
    data = simulated("gaussian", random, 60).assign(
        day=pd.date_range("2020", periods=60), none=np.nan
    )
    data[column] = data[column].mask(data.index == 3)
    with pytest.raises(credo.CredoError, match=message):
        credo.fit(formula, data, missing="impute", **keywords)


@pytest.mark.slow
def test_a_chain_that_does_not_settle_raises(random):
    x = random.normal(size=3000)
    data = {"y": x + random.normal(size=3000), "x": np.where(np.arange(3000) < 5, x, np.nan)}
    with pytest.raises(credo.CredoError, match="'x' did not settle"):
        credo.fit("y ~ x", data, missing="impute")


def test_the_command_line(tmp_path, monkeypatch, random):
    monkeypatch.chdir(tmp_path)
    simulated("gaussian", random, 100).to_csv("holes.csv", index=False)
    words = ["fit", "y ~ x", "holes.csv", "--missing", "impute", "--using", "z", "--copies", "5"]
    assert "5 completed tables" in CliRunner().invoke(app, [*words, "-o", "m.credo"]).stdout
    predicted = CliRunner().invoke(app, ["predict", "m.credo", "holes.csv"]).stdout
    assert pd.read_csv(io.StringIO(predicted))["upper"].notna().all()

"""New categories and new rows for a fitted formula."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from typer.testing import CliRunner

import credo
from credo.cli.main import app

pytestmark = pytest.mark.filterwarnings("ignore::credo.PriorWarning")


def stream(rows=600, sites=30, seed=0):
    """Sites, the category c and later years all arrive as the rows go on."""
    random = np.random.default_rng(seed)
    site = np.minimum(random.integers(0, 4, rows) + np.arange(rows) * sites // rows, sites)
    year = 2000 + random.uniform(0, 8, rows) + 4 * np.arange(rows) / rows
    g = random.choice(["b", "d"], rows)
    g[rows // 2 :][random.random(rows - rows // 2) < 0.3] = "c"
    effects = random.normal(size=(sites + 1, 2)) * [0.8, 0.1]
    a = effects[site, 0] + (0.1 + effects[site, 1]) * (year - 2006) + 0.5 * (g == "c")
    return pd.DataFrame(
        {
            "site": site,
            "rater": random.integers(0, 3 + np.arange(rows) * 4 // rows),
            "year": year,
            "z": np.append([0, 1], random.random(rows - 2)),
            "g": g,
            "w": random.uniform(0.5, 2, rows),
            "y": a + random.normal(size=rows),
            "won": random.binomial(1, expit(a)),
            "count": random.negative_binomial(4, 4 / (4 + np.exp(a + 1))),
            "label": random.choice(["x", "y", "z"], rows),
        }
    )


DATA = stream()
EARLY = DATA[:300]


def parts(data, count):
    return [data.iloc[at] for at in np.array_split(np.arange(len(data)), count)]


def reopened(fit, folder, **keywords):
    fit.save(folder / "model.credo", **keywords)
    return credo.load(folder / "model.credo")


def gap(table, batch):
    assert list(table.index) == list(batch.index)
    columns = ["mean", "lower", "upper"]
    return (table[columns] - batch[columns]).abs().div(batch["sd"], axis=0).max().max()


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ year + g + (1 | site)", {}),
        ("y ~ year * g + (year | site)", {}),
        ("y ~ year + s(z) + (1 | site) + (1 | rater)", {}),
        ("y ~ 0 + g + (0 + year | site)", {}),
        ("y ~ year * g + (1 | site)", {"noise_sd": "w"}),
        ("y ~ year * g + (1 | site)", {"weights": "w", "weight_kind": "precision"}),
        ("y ~ year * g + (1 | site)", {"forgetting": 0.998}),
        ("y ~ year * g", {"forgetting": 0.99}),
        ("y ~ year * g + g:C(rater)", {"prior": credo.Shrinkage()}),
    ],
)
@pytest.mark.slow
def test_gaussian_updates_through_a_file_give_the_batch_fit(formula, keywords, tmp_path):
    """The model's own posterior is exact. `test_robust.py` has the updates of its widening."""
    first, *later = parts(DATA, 10)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", credo.CredoWarning)
        fit = credo.fit(formula, first, unknown="prior", robust=False, **keywords)
        for part in later:
            fit = reopened(fit, tmp_path).update(part)
        batch = credo.fit(formula, DATA, robust=False, **keywords)
    assert gap(fit.summary(), batch.summary()) < 0.01
    assert gap(fit.predict(DATA[::50], "mean"), batch.predict(DATA[::50], "mean")) < 0.01
    if "|" in formula:
        assert gap(fit.group_effects(), batch.group_effects()) < 0.01
    if "forgetting" not in keywords:
        assert fit.log_evidence == pytest.approx(batch.log_evidence, abs=0.01)
        assert fit.loo(DATA).elpd == pytest.approx(batch.loo(DATA).elpd, abs=0.01)


@given(st.integers(100, 500))
def test_a_merge_unites_the_levels_wherever_the_rows_are_cut(cut):
    formula = "y ~ year * g + (1 | site)"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", credo.CredoWarning)
        ours, theirs = (credo.fit(formula, d, unknown="prior") for d in (DATA[:cut], DATA[cut:]))
        batch, merged = credo.fit(formula, DATA), theirs.merge(ours)
    assert gap(merged.summary(), batch.summary()) < 0.005
    assert gap(merged.group_effects(), batch.group_effects()) < 0.005


@pytest.mark.parametrize(
    ("formula", "family"),
    [("won ~ year + g + (1 | site)", "auto"), ("count ~ g + (1 | site)", "negative_binomial")],
)
def test_other_families_refit_the_rows_that_they_hold(formula, family, tmp_path):
    fit = credo.fit(formula, EARLY, family=family, unknown="missing", method="ep")
    batch = credo.fit(formula, DATA, family=family, method="ep")
    updated = reopened(fit, tmp_path, keep_rows=True).update(DATA[300:])
    assert gap(updated.summary(), batch.summary()) < 0.02
    assert gap(updated.group_effects(), batch.group_effects()) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_without_its_rows_a_logistic_model_of_groups_is_close_or_warns(seed):
    data, formula = stream(sites=60, seed=seed), "won ~ year + (1 | site)"
    fit = credo.fit(formula, data[:200]).drop_rows()
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        fit = fit.update(data[200:])
    warned = any(issubclass(each.category, credo.ApproximationWarning) for each in found)
    assert gap(fit.summary(), credo.fit(formula, data).summary()) < (0.6 if warned else 0.15)


def test_update_takes_forgetting_as_weights_would():
    fit = credo.fit("y ~ year * z", EARLY, prior=credo.Flat()).update(DATA[300:], forgetting=0.99)
    aged = DATA.assign(w=0.99 ** np.minimum(np.arange(599, -1, -1), 300))
    weighted = credo.fit(
        "y ~ year * z", aged, prior=credo.Flat(), weights="w", weight_kind="frequency"
    )
    assert gap(fit.summary(), weighted.summary()) < 1e-6
    with pytest.raises(credo.CredoError, match="without forgetting"):
        fit.update(DATA[:1], forgetting=1).loo(pd.concat([DATA, DATA[:1]]))


def test_new_rows_beyond_the_knots_are_refused():
    fit = credo.fit("y ~ s(year)", EARLY)
    with pytest.raises(credo.CredoError, match="Fit all rows again"):
        fit.update(DATA[300:].assign(year=lambda d: d.year + 5))


@pytest.mark.parametrize(
    ("formula", "keywords", "change", "cause"),
    [
        ("y ~ g + (1 | site)", {}, {}, "unknown='prior'"),
        ("y ~ C(g, Sum)", {"unknown": "prior"}, {}, "Sum coding"),
        ("y ~ g + (g | site)", {"unknown": "prior"}, {}, "group sd"),
        ("y ~ g + (1 | site)", {"unknown": "prior"}, {"y": "high"}, "must hold numbers"),
    ],
)
def test_a_refused_update_changes_nothing(formula, keywords, change, cause):
    fit = credo.fit(formula, EARLY, **keywords)
    before, again = fit.summary(), fit.update(EARLY).summary()
    with pytest.raises(credo.CredoError, match=cause):
        fit.update(DATA[300:].assign(**change))
    pd.testing.assert_frame_equal(fit.summary(), before)
    pd.testing.assert_frame_equal(fit.update(EARLY).summary(), again)


NEW = pd.DataFrame({"g": ["b", "c", "c", "e"], "year": [2003.0, 2004, 2009, 2004], "site": 2})


def test_an_unknown_category_is_an_error_or_a_gap():
    fit = credo.fit("y ~ year + g", EARLY)
    with pytest.raises(credo.CredoError, match="'c' in row"):
        fit.predict(NEW)
    with pytest.raises(credo.CredoError, match="unknown must be"):
        fit.predict(NEW, unknown="ignore")
    with pytest.warns(credo.DataWarning):
        table = fit.predict(NEW.assign(year=[2003, 2004, np.nan, 2004]), unknown="missing")
    pd.testing.assert_frame_equal(table[:1], fit.predict(NEW[:1]))
    assert table[1:].isna().all().all()
    with pytest.warns(credo.DataWarning):
        assert fit.predict(NEW[1:], unknown="missing").isna().all().all()


@pytest.mark.filterwarnings("ignore::credo.CollinearityWarning")
@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ year * {}", {}),
        ("y ~ 0 + {} + year", {}),
        ("y ~ year + {}", {"prior": credo.Shrinkage()}),
        ("y ~ year + {} + (1 | site)", {"prior": credo.Normal(1, 2)}),
        ("won ~ year + {}", {}),
        ("won ~ year + {}", {"method": "refined"}),
        ("label ~ year + {}", {"method": "laplace"}),
    ],
)
def test_the_prior_predicts_as_a_fit_that_lists_the_level(formula, keywords, tmp_path):
    keywords = keywords | {"robust": False}
    fit = reopened(credo.fit(formula.format("g"), EARLY, unknown="prior", **keywords), tmp_path)
    listed = credo.fit(formula.format("C(g, levels=['b', 'c', 'd', 'e'])"), EARLY, **keywords)
    ours, theirs = fit.predictive(NEW, "link"), listed.predictive(NEW, "link")
    sds, size = theirs.std().ravel(), theirs.mean().size
    assert np.abs((ours.mean() - theirs.mean()).ravel() / sds).max() < 0.05
    expected = theirs.cov().reshape(size, size) / np.outer(sds, sds)
    found = ours.cov().reshape(size, size) / np.outer(sds, sds)
    np.testing.assert_allclose(found, expected, atol=0.05)
    below = [(d.sample(20_000, 0) < theirs.ppf(0.8)).reshape(-1, size) for d in (ours, theirs)]
    np.testing.assert_allclose(*(1.0 * each.T @ each / 20_000 for each in below), atol=0.025)
    np.testing.assert_allclose(fit.predict(NEW)[:1], fit.predict(NEW[:1]), rtol=1e-6)


def test_a_prior_that_is_not_normal_cannot_stand_in():
    fit = credo.fit("y ~ g", EARLY, prior=credo.Flat(), unknown="prior")
    with pytest.raises(credo.CredoError, match="unknown='missing'"):
        fit.predict(NEW)


def test_declared_levels_are_known():
    declared = EARLY.assign(g=pd.Categorical(EARLY.g, ["a", "b", "c", "d"]))
    fit, plain = credo.fit("y ~ g", declared), credo.fit("y ~ g", EARLY, unknown="prior")
    pd.testing.assert_frame_equal(fit.summary(), plain.summary())
    pd.testing.assert_frame_equal(fit.predict(NEW[:3]), plain.predict(NEW[:3]))
    assert gap(fit.update(DATA[300:]).summary(), credo.fit("y ~ g", DATA).summary()) < 1e-6
    with pytest.raises(credo.CredoError, match="'e' in row"):
        fit.predict(NEW)


def test_the_command_line_takes_unknown_and_forgetting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EARLY.to_csv("early.csv", index=False)
    DATA[300:].to_csv("late.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    for command in (
        "fit y~g+(1|site) early.csv -o m.credo --unknown missing",
        "update m.credo late.csv --forgetting 0.999",
        "predict m.credo new.csv -o gaps.csv",
        "predict m.credo new.csv -o wide.csv --unknown prior",
    ):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", credo.DataWarning)
            assert CliRunner().invoke(app, command.split()).exit_code == 0
    assert pd.read_csv("gaps.csv")["mean"].isna().tolist() == [False, False, False, True]
    assert pd.read_csv("wide.csv")["sd"].idxmax() == 3

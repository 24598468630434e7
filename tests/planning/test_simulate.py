"""`credo.simulate`, against exact answers and against `credo.fit`."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credo
from benchmarks import many_fits
from benchmarks.many_fits import ARMS, EFFECT, FLAT, WINS
from credo import parallel
from credo.families.catalogue import FAMILIES
from credo.planning import looks

TRUTH = {"Intercept": 0, EFFECT: 0.5, "sigma": 1}


def simulated(formula="y ~ arm", design=ARMS, truth=TRUTH, **keywords):
    keywords = {"sizes": 40, "success": WINS, "runs": 400} | keywords
    return credo.simulate(formula, design, truth, **keywords)


def is_near(row, name, value, errors=3):
    return abs(row[name] - value) <= errors * row[f"{name}_se"]


@pytest.mark.parametrize(
    "case",
    [
        lambda: many_fits.power_of_t_test(runs=4000),
        lambda: many_fits.five_looks(10_000),
        lambda: many_fits.two_binary_arms(8, 4000),
        pytest.param(many_fits.two_binary_arms, marks=pytest.mark.slow),
    ],
)
def test_the_chance_of_success_is_the_exact_one(case):
    assert all(is_near(row, "success", row["exact"]) for _, row in case().iterrows())


def test_a_prior_as_the_truth_gives_assurance():
    truth = {"Intercept": 0, EFFECT: credo.Normal(0.5, 0.3)}
    keywords = {"family": "gaussian", "noise_sd": 1, "prior": FLAT, "robust": False}
    row = simulated(truth=truth, sizes=100, runs=8000, **keywords).summary().iloc[0]
    assert is_near(row, "success", stats.norm.sf(1.96 * 0.2, 0.5, np.hypot(0.2, 0.3)))
    assert is_near(row, "coverage", 0.95)
    assert is_near(row, "bias", 0)
    assert row["width"] == pytest.approx(2 * 1.96 * 0.2, rel=1e-3)


def test_the_expected_rows_follow_the_chances_of_stopping():
    keywords = {"family": "gaussian", "noise_sd": 1, "prior": FLAT, "robust": False}
    truth, futility = {"Intercept": 0, EFFECT: 0.3}, f"P({EFFECT} > 0) < 0.5 and look == 1"
    study = simulated(truth=truth, sizes=200, looks=[0.5], futility=futility, runs=8000, **keywords)
    wins, loses = stats.norm.sf(1.96, 1.5), stats.norm.cdf(0, 1.5)
    assert is_near(row := study.summary().iloc[0], "rows", 200 - 100 * (wins + loses))
    assert is_near(row, "futility", loses)
    assert study.looks.loc[(200, 100)].tolist() == pytest.approx([wins, loses], abs=0.016)


@pytest.mark.parametrize(
    ("rule", "same"),
    [
        (f"lower({EFFECT}) > 0", WINS),
        (f"P(0 >= {EFFECT}) < 0.025", WINS),
        (f"P(2 * {EFFECT} - 1 > -1) > 0.975", WINS),
        (f"P(0 < {EFFECT} < 100) > 0.975", WINS),
        (f"rows > 99 or (sd({EFFECT}) > 0 and ({WINS} or look == 7))", WINS),
        (f"mean({EFFECT} + 1) > 1.5", f"mean({EFFECT}) > 0.5"),
    ],
)
def test_rules_that_mean_the_same_give_the_same(rule, same):
    one, other = (simulated(success=own).summary()["success"].item() for own in (rule, same))
    assert 0 < one == other < 1


@pytest.mark.parametrize(
    ("family", "truth", "keywords"),
    [
        ("gaussian", {"sigma": 2}, {}),
        ("gaussian", {"sigma": 2}, {"robust": True}),
        ("logistic", {}, {}),
        ("poisson", {}, {"exposure": "days"}),
        ("binomial", {}, {"trials": "days"}),
        (
            "logistic",
            {},
            {
                "prior": {
                    EFFECT: credo.Mixture([(0.5, credo.Normal(0, 0.1)), (0.5, credo.Normal(0, 2))])
                }
            },
        ),
    ],
)
def test_a_batch_answers_as_the_ordinary_engine_does(family, truth, keywords, monkeypatch):
    random, seen, answers = np.random.default_rng(0), [], looks.Look.answers
    design = {"arm": ["control", "drug"] * 40, "age": random.normal(50, 9, 80)}
    design["days"] = random.integers(1, 5, 80)

    def both(look, *arguments):
        assert look.batch
        alone = looks.replace(look, batch=None)
        seen.extend([found := answers(look, *arguments), answers(alone, *arguments)])
        return found

    monkeypatch.setattr(looks.Look, "answers", both)
    truth = truth | {"Intercept": -1, EFFECT: 0.5, "age": 0.01}
    simulated("y ~ arm + age", design, truth, family=family, sizes=80, runs=30, **keywords)
    (batch, _), (ordinary, _) = seen
    gaps = np.abs(batch - ordinary)
    assert gaps[:, 0].max() < 0.02
    assert (gaps[:, 1:].T / (ordinary[:, 3] - ordinary[:, 2]) * 4).max() < 0.1


@pytest.mark.parametrize(("family", "level"), [("logistic", -1), ("poisson", 0.5)])
def test_a_tally_of_outcomes_answers_as_the_rows_do(family, level, monkeypatch):
    seen, answers = [], looks.Look.answers

    def both(look, *arguments):
        assert look.kinds is not None
        by_row = looks.replace(look, kinds=None)
        seen.extend([found := answers(look, *arguments), answers(by_row, *arguments)])
        return found

    monkeypatch.setattr(looks.Look, "answers", both)
    simulated(truth={"Intercept": level, EFFECT: 0.5}, family=family, sizes=120, runs=300)
    np.testing.assert_allclose(seen[0][0], seen[1][0], atol=1e-6)


def truth_for(formula, design, **keywords):
    """The refusal of an empty truth lists the names."""
    with pytest.raises(credo.CredoError, match="It needs all of") as refusal:
        simulated(formula, design, {}, **keywords)
    names = str(refusal.value).partition("all of")[2].split("'")[1::2]
    special = {"power": 1.5, "nu": 5, "precision": 8, "shape": 2, EFFECT: 0.5}
    return {name: special.get(name, 0.2 if "Intercept" in name else 0.7) for name in names}


@pytest.mark.parametrize("family", sorted(FAMILIES))
def test_every_family_recovers_its_truth(family):
    formula, design, keywords = "y ~ arm", dict(ARMS), {"family": family, "sizes": 300}
    if family in ("weibull", "lognormal", "cox"):
        formula, design["y"] = "Surv(y, died) ~ arm", [2.0, 2.0]
    if family in ("binomial", "beta_binomial"):
        keywords["trials"], design["n"] = "n", [6, 6]
    if family == "ordinal":
        truth = {EFFECT: 0.5, "cut[low|mid]": -0.5, "cut[mid|high]": 1}
    elif family == "multinomial":
        truth = {f"{own}:{name}": 0.0 for own in "abc" for name in ("Intercept", EFFECT)}
        truth |= {f"a:{EFFECT}": -0.5, f"b:{EFFECT}": 0.5}
        keywords["success"] = f"P(b:{EFFECT} > 0) > 0.975"
    else:
        truth = truth_for(formula, design, **keywords)
    row = simulated(formula, design, truth, runs=12, **keywords).summary().iloc[0]
    assert abs(row["bias"]) < 3.5 * row["width"] / 3.92 / np.sqrt(12)
    assert row["coverage"] >= 0.75
    assert not row["failed"]


def test_each_repeat_of_the_design_brings_new_groups():
    design = {"arm": np.repeat(["control", "drug"], 5), "school": np.repeat([1, 2], 5)}
    truth = TRUTH | {"sd(1|school)": 1}
    row = simulated("y ~ arm + (1 | school)", design, truth, sizes=200, runs=30).summary().iloc[0]
    assert row["width"] == pytest.approx(2 * 2.02 * np.sqrt(4 * 1.2 / 40), rel=0.1)


def test_censored_outcomes_are_less_informative_and_unbiased():
    whole, censored = (
        simulated(sizes=200, runs=30, **own).summary().iloc[0]
        for own in ({}, {"censor_below": 0.8})
    )
    assert is_near(censored, "bias", 0)
    assert censored["width"] > 1.15 * whole["width"]


def test_a_pilot_stands_for_its_posterior():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"arm": ["control", "drug"] * 30, "y": random.normal([0, 0.5] * 30)})
    pilot = credo.fit("y ~ arm", data, noise_sd=1, robust=False)
    mean, sd = pilot.summary().loc[EFFECT, ["mean", "sd"]]
    study = simulated(truth=pilot, sizes=100, runs=6000, noise_sd=1, prior=FLAT, robust=False)
    exact = stats.norm.sf(1.96 * 0.2, mean, np.hypot(0.2, sd))
    assert is_near(study.summary().iloc[0], "success", exact)


@pytest.mark.slow
def test_the_seed_alone_settles_the_result(monkeypatch):
    from dask.distributed import Client

    alone = simulated(sizes=[40, 400], runs=3000, n_jobs=1).summary()
    monkeypatch.setattr(parallel, "_WORTH_PROCESSES", 0)
    pd.testing.assert_frame_equal(simulated(sizes=[40, 400], runs=3000, n_jobs=2).summary(), alone)
    cluster = Client(processes=False, n_workers=1, dashboard_address=None)
    with cluster, joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(simulated(sizes=[40, 400], runs=3000).summary(), alone)
    assert not simulated(sizes=[40, 400], runs=3000, random_state=1).summary().equals(alone)


def test_studies_that_cannot_be_fitted_are_counted():
    design, truth = ARMS | {"t": [0.08, 0.08]}, {EFFECT: 0.5}
    with pytest.warns(credo.ModelFitWarning, match="could not be fitted"):
        study = simulated("Surv(t, died) ~ arm", design, truth, family="cox", sizes=20, runs=20)
    assert 0 < study.summary()["failed"].item() == study.failures.sum() < 20
    assert "failed" in repr(study)


def test_size_for_interpolates_or_says_that_no_size_is_enough():
    study = simulated(sizes=[60, 200], runs=8000, robust=False)
    assert study.size_for(0.8) == pytest.approx(128, abs=4)  # that of the t test
    with pytest.raises(credo.CredoError, match=r"No size reaches a chance of 0\.99"):
        study.size_for(0.99)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"truth": {"Intercept": 0, "sigma": 1}}, r"lacks 'arm\[T.drug\]'. It needs all of"),
        ({"truth": TRUTH | {"arm": 1}}, "no parameter of this model.*The names are"),
        ({"truth": TRUTH | {"sigma": -1}}, "An sd must be positive"),
        ({"truth": TRUTH | {"sigma": "1"}}, "must be a finite number"),
        ({"success": "P(arm[T.drug] > 0"}, "never closed"),
        ({"success": "P(dose > 0) > 0.9"}, "Cannot use the rule success"),
        ({"success": "P(arm[T.drug] > 0)"}, "must be true or false"),
        ({"futility": "__import__('os').system('true')"}, "Cannot use the rule futility"),
        ({"looks": [0.02]}, "too few rows to fit"),
        ({"looks": [20]}, "shares of a study's size"),
        ({"runs": 10**10}, "runs must be a whole number from 1 to"),
        ({"sizes": [10**12]}, "A size must be"),
        ({"design": {"arm": ["control"] * 20 + ["drug"] * 20}, "looks": [0.5]}, "arms alternate"),
    ],
)
def test_bad_input_is_refused(keywords, message):
    with pytest.raises(credo.CredoError, match=message):
        simulated(**keywords)


def test_the_page_keeps_text_as_text(tmp_path):
    effect = "arm[T.<script>]"
    truth, design = {"Intercept": 0, effect: 1, "sigma": 1}, {"arm": ["0", "<script>"]}
    study = simulated(design=design, truth=truth, success=f"P({effect} > 0) > 0.9", looks=[0.5])
    study.report(page := tmp_path / "plan.html")
    assert "&lt;script&gt;" in page.read_text()
    assert "<script>" not in page.read_text()

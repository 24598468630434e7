"""Conditional logistic regression, with `strata(set)`."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import credo
from benchmarks import exact_designs as exact
from benchmarks.study_designs import PRIOR, PRIOR_SD, against_r, matched_errors
from credo.families.matched import Matched
from credo.rows.outcomes import Outcomes

FORMULA = "case ~ x + z + strata(set)"


def fitted(data, formula=FORMULA, **keywords):
    return credo.fit(formula, data, **{"family": "logistic"} | keywords)


def pairs(random, count):
    data = pd.DataFrame({"set": np.arange(count).repeat(2), "x": random.normal(size=2 * count)})
    ranks = (data["x"] + random.gumbel(size=2 * count)).groupby(data["set"]).rank()
    return data.assign(case=ranks.astype(int) - 1)


@pytest.fixture(scope="module")
def study():
    data = exact.matched_sets(np.random.default_rng(2), 150)
    return data, fitted(data)


@pytest.mark.parametrize("strength", [0.5, 30])
def test_the_likelihood_and_its_derivatives_agree_with_listing_all_ways(strength, random):
    data = exact.matched_sets(random, 12, 13)
    X, y, sets = data[["x", "z"]].to_numpy(), data["case"].to_numpy(float), data["set"].to_numpy()
    slopes, steps = strength * np.array([1.0, -0.5]), 1e-3 * np.eye(2)

    def listed(at):
        return exact.conditional_likelihood(X, y, sets, slopes + at)

    values, gradient, _ = Matched().evaluate(X @ slopes, outcomes := Outcomes(y, units=sets))
    hessian = [
        listed(s + steps) - listed(s - steps) - listed(steps - s) + listed(-s - steps)
        for s in steps
    ]
    assert values.sum() == pytest.approx(listed(0 * steps)[0], abs=1e-8)
    assert_allclose(X.T @ gradient, (listed(steps) - listed(-steps)) / 2e-3, atol=1e-4)
    curvature = X.T @ Matched().curvature(X @ slopes, outcomes)(X)
    assert_allclose(curvature, np.array(hessian) / -4e-6, atol=1e-4)


def test_a_large_table_of_counts_has_fishers_noncentral_likelihood():
    """Its 5,000 subjects come as four weighted rows, and then one by one."""
    table = pd.DataFrame({"case": [1, 1, 0, 0], "x": [1, 0, 1, 0], "n": [420, 1080, 700, 2800]})
    slopes = np.linspace(0, 1, 201)
    logs = stats.nchypergeom_fisher.logpmf(420, 5000, 1120, 1500, np.exp(slopes))
    weights = np.exp((logs := logs + stats.norm.logpdf(slopes, 0, PRIOR_SD)) - logsumexp(logs))
    mean, sd = weights @ slopes, np.cov(slopes, aweights=weights, ddof=0) ** 0.5
    for data in (table, table.loc[table.index.repeat(table["n"])].assign(n=1)):
        fit = fitted(data.assign(set=1), "case ~ x + strata(set)", weights="n", prior=PRIOR)
        assert_allclose(fit.summary().loc["x", ["mean", "sd"]], [mean, sd], atol=0.01 * sd)


def test_a_small_study_agrees_with_a_sampler():
    mean, limit = matched_errors()
    assert mean < 0.05
    assert limit < 0.1


def test_infert_agrees_with_clogit(shared):
    gap, ratio = against_r("infert")
    assert gap < 0.2
    assert abs(ratio - 1) < 0.08


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_order_units_and_a_shift_within_each_set_change_nothing(study, seed, unit):
    data, fit = study
    shifts = np.random.default_rng(seed).normal(0, 100, 150)[data["set"]]
    other = data.assign(x=unit * (data["x"] + shifts), set="s" + data["set"].astype(str))
    summary = fitted(other.sample(frac=1, random_state=seed)).summary().iloc[:, :4]
    summary.loc["x"] *= unit
    assert_allclose(summary, fit.summary().iloc[:, :4], atol=0.005)


def test_sets_without_a_case_or_a_control_are_counted_and_change_nothing(study):
    data, fit = study
    idle = pd.DataFrame({"set": [900, 900, 901], "case": [0, 0, 1], "x": [0, 99, 5], "z": 1})
    other = fitted(pd.concat([data, idle]))
    assert_allclose(other.summary(), fit.summary(), atol=0.005)
    assert "152 sets. Of these, 2 have no case or no control" in " ".join(str(other).split())


def test_predictions_share_out_each_sets_case_and_survive_a_file(random):
    fit = fitted(data := pairs(random, 80), "case ~ x + strata(set)")
    fit.save(file := io.BytesIO())
    chances = credo.load(io.BytesIO(file.getvalue())).predict(data.drop(columns="case"))["mean"]
    assert_allclose(chances.groupby(data["set"]).sum(), 1)
    assert_allclose(chances, fit.predict(data)["mean"])


def test_loo_leaves_out_a_set(random):
    data, slopes = pairs(random, 25), np.linspace(-4, 8, 1201)
    gaps = (data["x"] * (2 * data["case"] - 1)).groupby(data["set"]).sum().to_numpy()
    each = -np.logaddexp(0, -np.outer(gaps, slopes))
    whole = each.sum(axis=0) + stats.norm.logpdf(slopes, 0, PRIOR_SD)
    fit = fitted(data, "case ~ x + strata(set)", prior=PRIOR, method="refined", robust=False)
    assert fit.loo(data).elpd == pytest.approx(
        (logsumexp(whole) - logsumexp(whole - each, axis=1)).sum(), abs=0.05
    )
    assert fit.log_evidence == pytest.approx(logsumexp(whole) + np.log(0.01), abs=0.02)


@pytest.mark.filterwarnings("ignore::credo.DataWarning")
@pytest.mark.parametrize("term", ["C(set)", "(1|set)", "factor(set)", "( 1 | set )"])
@pytest.mark.parametrize("holes", [0, 3])
def test_a_matched_study_is_recognised(term, holes, random):
    data = pairs(random, 40)
    data["x"] = data["x"].mask(data.index < holes)
    with pytest.warns(credo.ModelFitWarning, match=r"matched study.*strata\(set\)"):
        fit = credo.fit(f"case ~ {term} + x", data)
    assert_allclose(fit.summary(), fitted(data, "case ~ x + strata(set)").summary())


@pytest.mark.parametrize("terms", ["x + (x | set)", "x + age + (1 | set)", "x * C(set)"])
def test_it_is_refused_where_strata_cannot_take_the_terms_place(terms, random):
    with pytest.raises(credo.CredoError, match=r"matched study.*strata\(set\)"):
        credo.fit(f"case ~ {terms}", pairs(random, 40).eval("age = set % 7"))


def test_the_way_around_that_refusal_works_as_typed(random):
    fit = credo.fit("case ~ x + (1 | set)", pairs(random, 40), family="binomial", trials="1")
    assert fit.summary().loc["x", "lower"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign(z=data["set"] % 3), "'z'.*within every set"),
        (lambda data: data.assign(z=data["x"] + data["set"]), None),
        (lambda data: data.assign(case=data["set"] % 2), "No level of 'set' has both"),
    ],
)
def test_columns_and_sets_that_tell_nothing_are_named(study, change, message):
    named = pytest.raises(credo.CredoError, match=message)
    with named if message else pytest.warns(credo.CollinearityWarning, match="'x'.*'z'"):
        fitted(change(study[0]))


def test_questions_about_how_common_the_outcome_is_are_refused(study):
    data, fit = study
    with pytest.raises(credo.CredoError, match="odds ratios"):
        fit.means(data, "z")
    with pytest.raises(credo.CredoError, match="sets that it has already used"):
        fit.update(data)

"""Every pair of options is fitted, and then answers every question, or is refused with a reason.

`refusal` is the table in docs/families.md. Each seeded case joins many pairs that it allows.
"""

import io
from itertools import combinations, pairwise, product

import numpy as np
import pandas as pd
import pytest

import credo
from benchmarks.families import outcomes
from credo import CredoError
from credo.families.catalogue import FAMILIES

ROWS = 144
COLUMNS = {
    "gaussian": "level", "student_t": "level", "logistic": "won", "probit": "won",
    "binomial": "hits", "beta_binomial": "hits", "poisson": "number", "negative_binomial": "wide",
    "gamma": "skewed", "multinomial": "label", "ordinal": "rating", "beta": "share",
    "tweedie": "cost", "weibull": "time", "lognormal": "skewed", "cox": "time",
    "zero_inflated_poisson": "count", "zero_inflated_negative_binomial": "wide",
    "hurdle_poisson": "count", "hurdle_negative_binomial": "wide", "hurdle_gamma": "spent",
    "hurdle_lognormal": "paid",
}  # fmt: skip
SITES = [f"s{at}" for at in range(6)]
TERMS = {
    "plain": ("x * g", {}),
    "smooth": ("s(x, k=5)", {}),
    "group": ("x + (1 | site)", {}),
    "related": (
        "x + (1 | site)",
        {"covariance": {"site": pd.DataFrame(np.eye(6) + 1, SITES, SITES)}},
    ),
    "series": ("x + rw(t)", {}),
    "map": ("x + icar(site)", {"neighbours": list(pairwise(SITES))}),
    "sigma": ("x; sigma ~ g", {}),
    "zero": ("x; zero ~ g", {}),
}
OPTIONS = {
    "family": list(FAMILIES),
    "link": [None, "identity", "log", "logit", "probit", "cloglog"],
    "censoring": [None, "event", "censor_below", "censor_above"],
    "term": list(TERMS),
    "method": ["auto", "laplace", "corrected_laplace", "ep", "refined", "variational"],
    "weights": [None, "frequency", "precision", "sampling"],
    "robust": ["auto", False, True, "ward"],
}
CLASSICAL = ("logistic", "probit", "binomial", "poisson", "negative_binomial", "gamma", "tweedie")
TIMES = ("weibull", "lognormal")
UNCENSORED = ("logistic", "probit", "binomial", "beta_binomial", "multinomial", "ordinal")


def refusal(family, link, censoring, term, method, weights, robust):
    """A part of the message, if these options are refused."""
    kind = FAMILIES[family]
    links = [own.name for own in kind.links]
    if link and link not in links:
        return "link"
    if censoring and (family in UNCENSORED or "zero" in kind.takes_further):
        return censoring
    if (family, censoring) == ("cox", "censor_below"):
        return censoring
    if term in ("sigma", "zero") and term not in kind.takes_further:
        return term
    usual = link in (None, links[0]) or (family, link) == ("logistic", "probit")
    usual = usual and not censoring and term != "sigma"
    is_linear = family == "gaussian" and usual
    if weights == "precision" and not is_linear:
        return "precision"
    is_concave = link in (None, links[0], "probit", "cloglog") and term != "sigma"
    if method == "ep" and not (is_concave and family in (*CLASSICAL, "gaussian", *TIMES)):
        return "method"
    plain = usual and family in (*CLASSICAL, "multinomial") and term == "plain"
    return "method" if method == "variational" and not (is_linear or plain) else ""


def cases():
    """Allowed cases that cover all the pairs they can, and a refused one for each other pair."""
    every = list(product(*OPTIONS.values()))
    np.random.default_rng(0).shuffle(order := np.arange(len(every)))
    allowed = [every[at] for at in order if not refusal(*every[at])]
    numbers = {}
    pairs = np.array(
        [
            [numbers.setdefault(p, len(numbers)) for p in combinations(enumerate(c), 2)]
            for c in allowed
        ]
    )
    lacking, chosen = np.ones(len(numbers), bool), []
    while lacking.any():
        chosen.append(allowed[best := lacking[pairs].sum(axis=1).argmax()])
        lacking[pairs[best]] = False
    refused, usual = {}, ["gaussian", None, None, "plain", "auto", None, "auto"]
    for (first, ours), (second, theirs) in combinations(enumerate(OPTIONS.values()), 2):
        for pair in product(((first, v) for v in ours), [(second, v) for v in theirs]):
            if pair not in numbers:
                refused[tuple(dict(pair).get(at, value) for at, value in enumerate(usual))] = None
    return chosen, list(refused)


ALLOWED, REFUSED = cases()


def table():
    random = np.random.default_rng(3)
    x, at = random.uniform(3, 7, ROWS), np.arange(ROWS)
    a = 0.15 * (x - 5) + 0.1 * np.sin(at % 6)
    data = pd.DataFrame(outcomes(a, random)).assign(x=x, site=np.array(SITES)[at % 6], t=at // 24)
    data = data.assign(g=random.choice(["a", "b"], ROWS), ward=at // 12, w=1 + at % 2)
    won, number = random.random(ROWS) < 0.4 + a / 3, random.poisson(6 * np.exp(a))
    # Few zeros, so that the identity link keeps every mean well above zero.
    data["cost"] = random.gamma(random.poisson(2.5 * np.exp(a / 2)), np.exp(a / 2))
    return data.assign(level=data["real"] + 10, won=won, number=number, seen=at % 5 > 0)


DATA = table()


def fitted(family, link, censoring, term, method, weights, robust):
    (terms, settings), outcome, data = TERMS[term], COLUMNS[family], DATA
    settings = settings | {"family": family, "link": link, "method": method, "robust": robust}
    settings |= {"trials": "tries"} if outcome == "hits" else {}
    settings |= {"weights": "w", "weight_kind": weights} if weights else {}
    if censoring == "event":
        settings["event"] = "seen"
        data = data.assign(seen=data["seen"] | (data[outcome] == 0))
    elif censoring and outcome not in ("label", "won"):
        is_low = censoring == "censor_below"
        limit = settings[censoring] = float(data[outcome].quantile(0.4 if is_low else 0.9, "lower"))
        data = data.assign(
            **{outcome: (np.maximum if is_low else np.minimum)(data[outcome], limit)}
        )
    elif censoring:
        settings[censoring] = 1
    return credo.fit(f"{outcome} ~ {terms}", data, **settings), data


def named(case):
    return "-".join(map(str, case))


@pytest.mark.parametrize("case", REFUSED, ids=named)
def test_a_refused_pair_has_its_reason(case):
    with pytest.raises(CredoError, match=refusal(*case)):
        fitted(*case)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize("case", ALLOWED, ids=named)
def test_an_allowed_case_answers_every_question(case):
    (fit, data), (family, _, _, term, _, weights, robust) = fitted(*case), case
    few, limits = data[:4], ["lower", "upper"]
    assert np.isfinite(fit.summary()[limits]).all(axis=None)
    predicted = fit.predict(few)
    assert not predicted.isna().any(axis=None)
    for found in (fit.means(few), fit.effect(few, "x"), fit.predictive_check(data)):
        assert np.isfinite(found[limits]).all(axis=None)
    assert np.isfinite([fit.loo(data).elpd, *fit.residuals(data), *fit.r2(data)]).all()
    assert np.isfinite(fit.draws(10)).all(axis=None)
    fit.save(file := io.BytesIO(), keep_rows=True)
    loaded = credo.load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.predict(few), predicted)
    assert repr(loaded) == repr(fit)
    if (
        family == "cox"
        or term in ("related", "series", "map")
        or "ward" in case
        or weights == "sampling"
    ):
        with pytest.raises(CredoError, match="cannot be updated"):
            loaded.update(few)
    elif fit.method != "refined":  # which would only repeat its draws
        assert np.isfinite(loaded.update(few).summary()[limits]).all(axis=None), robust

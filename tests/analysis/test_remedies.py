"""Where a message gives something to type, typing it works."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import cross_val_predict, cross_val_score
from typer.main import get_command

import credo
from credo import BayesianGLM, BayesianLinearRegression, BayesianLogisticRegression, CredoError
from credo.cli.main import app
from credo.families.catalogue import FAMILIES


def table():
    random, count = np.random.default_rng(0), 120
    x, g = random.normal(size=count), np.resize(list("abcdef"), count)
    data = pd.DataFrame({"x": x, "z": random.normal(size=count), "g": g, "h": g < "d"})
    data["id"], data["visit"] = np.arange(count) // 4, np.arange(count) % 4
    data["y"] = x + random.normal(size=30)[data["id"]] + random.normal(size=count)
    data["years"] = random.uniform(0.5, 8, count)
    data["k"] = random.poisson(3 * data["years"])
    data["n"], data["won"] = data["k"] + random.poisson(9, count), random.integers(2, size=count)
    data["time"], data["amount"] = random.exponential(size=(2, count)) + 0.01
    data["status"], data["code"] = np.where(data["won"], "dead", "alive"), 3 + 2 * data["won"]
    data["share"] = np.clip(random.normal(0.5, 0.3, count), 0, 1)
    data["tied"] = np.where(random.random(count) < 0.6, 0, data["amount"])
    data["grade"] = random.choice(["low", "mid", "high"], count)
    data["day"] = (np.cumsum(random.integers(1, 4, count)) + random.uniform(0, 0.2, count)) / 24
    return data.assign(w=random.uniform(0.5, 3, count), one=1, start=0.0, sign=x > 0, twin=2 * x)


D = table()
X = D[["x", "z"]].to_numpy()
NEW = D[:3].assign(g="new")
FLAT = credo.Flat()


def fit(formula, data=D, **settings):
    return credo.fit(formula, data, **settings)


# The call's arguments, a part of the message, and the arguments as the message says to change them.
FITS = [
    ("k ~ x", {"exposure": "years"}, "family='poisson'", {"family": "poisson"}),
    (
        "k ~ x",
        {"family": "poisson", "offset": "years"},
        "exposure=",
        {"offset": None, "exposure": "years"},
    ),
    (
        "one ~ x",
        {"family": "cox", "event": "won"},
        "link='cloglog'",
        {"formula": "won ~ x", "family": "logistic", "link": "cloglog", "event": None},
    ),
    (
        "share ~ x",
        {"family": "beta"},
        "censor_below=0 and censor_above=1",
        {"family": "gaussian", "censor_below": 0, "censor_above": 1},
    ),
    ("k ~ x", {"family": "tweedie", "power": 1}, "poisson", {"family": "poisson", "power": None}),
    (
        "time ~ x",
        {"family": "weibull", "event": "status"},
        "event=\"status == '",
        {"event": "status == 'dead'"},
    ),
    (
        "time ~ x",
        {"family": "weibull", "event": "code"},
        "event='code == 5'",
        {"event": "code == 5"},
    ),
    ("y ~ s(visit)", {}, "C()", "y ~ C(visit)"),
    ("y ~ x", {"robust": "one"}, "robust=True", {"robust": True}),
    ("y ~ relevel(g, 'b')", {}, "C(x, Treatment('level'))", "y ~ C(g, Treatment('b'))"),
    ("y ~ ns(x, 4)", {}, "cr(x, df=4)", "y ~ cr(x, df=4)"),
    ("y ~ te(x, z)", {}, "s(x, z)", "y ~ s(x, z)"),
    ("y ~ x + strata(g)", {}, "(1 | stratum)", "y ~ x + (1 | g)"),
    ("y ~ x + us(visit | id)", {}, "repeated(visit | id)", "y ~ x + repeated(visit | id)"),
    ("y ~ cs(visit | id)", {}, "'exchangeable')", "y ~ repeated(visit | id, 'exchangeable')"),
    ("y ~ repeated(visit | one/id)", {}, "site:id", "y ~ repeated(visit | one:id)"),
    ("won ~ x * h + strata(g)", {}, "x + x:h", "won ~ x + x:h + strata(g)"),
    ("cbind(k) ~ x", {}, "cbind(successes, failures)", "cbind(k, n - k) ~ x"),
    ("y ~ ar1(visit + 0 | id)", {}, "ar1(t, by=g)", "y ~ ar1(visit, by=id)"),
    ("k ~ x | z", {"family": "hurdle_poisson"}, "zero ~", "I(k * won) ~ x; zero ~ z"),
    ("y ~ s(x):h", {}, "by=g", "y ~ s(x, by=h)"),
    ("won ~ x", {"family": "ordinal"}, "family='logistic'", {"family": "logistic"}),
    (
        "grade ~ x",
        {"family": "ordinal"},
        "C(grade, levels=[...]) ~ x",
        "C(grade, levels=['low', 'mid', 'high']) ~ x",
    ),
    ("y ~ (1 | id) + (x | id)", {}, "(0 + x | g)", "y ~ (1 | id) + (0 + x | id)"),
    ("y ~ ar1(day)", {}, "ar1(round(24 * day))", "y ~ ar1(round(24 * day))"),
    ("y ~ ar1(day)", {}, "s(time)", "y ~ s(day)"),
    ("y ~ x", {"weights": "w"}, 'weight_kind="sampling"', {"weight_kind": "sampling"}),
    ("y ~ x", {"weights": "w"}, 'weight_kind="precision"', {"weight_kind": "precision"}),
    ("y ~ x", {"weights": "w"}, 'weight_kind="frequency"', {"weight_kind": "frequency"}),
    ("won ~ (1 | g)", {"method": "variational"}, "method='auto'", {"method": "auto"}),
    ("time ~ x", {"family": "cox", "method": "ep"}, "'refined'", {"method": "refined"}),
    ("tied ~ x", {"family": "student_t"}, "family='tweedie'", {"family": "tweedie"}),
    ("tied ~ x", {"family": "gamma"}, "the tweedie", {"family": "tweedie"}),
    ("sign ~ x", {"prior": FLAT}, "prior=Weak()", {"prior": credo.Weak()}),
    ("y ~ x + twin", {"prior": FLAT}, "prior=Weak()", {"prior": credo.Weak()}),
    ("y ~ x + z", {"data": D[:3], "robust": True}, "robust=False", {"robust": False}),
    (
        "y ~ x",
        {"trials": "n", "family": "poisson"},
        "family='binomial'",
        {"formula": "k ~ x", "family": "binomial"},
    ),
    ("k ~ x; sigma ~ z", {"family": "poisson"}, "gaussian", {"family": "gaussian"}),
    (
        "log(amount) ~ x",
        {"data": D.assign(amount=D["amount"].clip(upper=2)), "censor_above": 2},
        "log(2)",
        {"censor_above": "log(2)"},
    ),
]


@pytest.mark.parametrize(("formula", "settings", "advice", "change"), FITS)
def test_a_refused_fit_works_as_advised(formula, settings, advice, change):
    call = {"formula": formula} | settings
    with pytest.raises(CredoError, match=re.escape(advice)):
        fit(**call)
    with warnings.catch_warnings(action="ignore", category=credo.CredoWarning):
        mended = fit(**call | ({"formula": change} if isinstance(change, str) else change))
    assert np.isfinite(mended.summary()[["lower", "upper"]]).all(axis=None)


def precise():
    return fit("y ~ x", weights="w", weight_kind="precision")


def wide(keep_rows):
    file, data = io.BytesIO(), np.random.default_rng(0).normal(size=(12, 400))
    BayesianLogisticRegression(method="ep").fit(data, [0, 1] * 6).save(file, keep_rows)
    return credo.load(io.BytesIO(file.getvalue())).partial_fit(data[:2], [0, 1]).coef_


def opened(text, saved_as, tmp_path, **options):
    (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
    return fit("y ~ x", tmp_path / "t.csv", **options).summary()


PROPER = {"intercept_prior": credo.Normal(0, 10), "noise_prior": credo.HalfNormal(1)}
QUESTIONS = [
    (lambda: fit("y ~ x").edf(), "s(x)", lambda: fit("y ~ s(x)").edf()),
    (
        lambda: fit("y ~ x").group_effects(),
        "(1 | site)",
        lambda: fit("y ~ (1 | id)").group_effects(),
    ),
    (
        lambda: fit("y ~ x").effect(D, "x", [0, 1], 2),
        "pairs=True",
        lambda: fit("y ~ x").effect(D, "x", at={"x": [0, 1, 2]}, pairs=True),
    ),
    (
        lambda: fit("y ~ g").effect(D, "g", scale="slope"),
        "scale='difference'",
        lambda: fit("y ~ g").effect(D, "g", scale="difference"),
    ),
    (
        lambda: fit("amount ~ h").effect(D, "h", scale="odds_ratio"),
        "scale='ratio'",
        lambda: fit("amount ~ h").effect(D, "h", scale="ratio"),
    ),
    (
        lambda: fit("x ~ h").effect(D, "h", scale="ratio"),
        "scale='difference'",
        lambda: fit("x ~ h").effect(D, "h", scale="difference"),
    ),
    (
        lambda: fit("y ~ x").means({"x": range(1200)}, "x"),
        "at={'x': [1, 2]}",
        lambda: fit("y ~ x").means(D, "x", at={"x": [1, 2]}),
    ),
    (
        lambda: fit("amount ~ x").summary(exponentiate=True),
        "log(y)",
        lambda: fit("log(amount) ~ x").summary(exponentiate=True),
    ),
    (
        lambda: precise().predict(D[["x"]]),
        'kind="mean"',
        lambda: precise().predict(D[["x"]], kind="mean"),
    ),
    (
        lambda: fit("y ~ g").predict(NEW),
        "unknown=",
        lambda: fit("y ~ g").predict(NEW, unknown="prior"),
    ),
    (
        lambda: fit("y ~ x", prior=credo.Cauchy(0, 1)).prior_predictive(D),
        "Shrinkage()",
        lambda: (
            fit("y ~ x", prior={"x": credo.Shrinkage(), "sigma": credo.HalfNormal(1)})
            .prior_predictive(D)
            .ppf(0.5)
        ),
    ),
    (
        lambda: BayesianLinearRegression(FLAT).fit(X, D["y"]).prior_predictive(X),
        "noise_prior=HalfNormal(1)",
        lambda: BayesianLinearRegression(credo.Normal(0, 1), **PROPER).prior_predictive(X).std(),
    ),
    (
        lambda: BayesianLogisticRegression().partial_fit(X[:1], [1]),
        "partial_fit(classes=...)",
        lambda: (
            BayesianLogisticRegression(method="ep").partial_fit(X[:1], [1], classes=[0, 1]).coef_
        ),
    ),
    (lambda: wide(False), "keep_rows=True", lambda: wide(True)),
    (lambda: credo.Normal(0, np.inf), "Flat()", lambda: fit("y ~ x", prior=FLAT).summary()),
]


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(("refused", "advice", "mended"), QUESTIONS)
def test_a_refused_question_works_as_advised(refused, advice, mended):
    with pytest.raises(CredoError, match=re.escape(advice)):
        refused()
    assert np.isfinite(np.asarray(mended(), float)).all()


@pytest.mark.parametrize(
    ("text", "encoding", "advice", "option"),
    [
        ("x,y,née\n1,2,é\n2,3,é\n3,5,é\n4,6,é\n", "cp1252", "encoding=", {"encoding": "cp1252"}),
        ("x;y\n1,200;2\n2,100;3\n3,300;5\n4,000;6\n", "utf-8", "decimal=", {"decimal": ","}),
    ],
)
def test_a_refused_file_opens_as_advised(text, encoding, advice, option, tmp_path):
    with pytest.raises(CredoError, match=advice):
        opened(text, encoding, tmp_path)
    assert opened(text, encoding, tmp_path, **option).loc["x", "mean"] > 1


def test_an_offset_is_cross_validated_as_advised():
    given = {"params": {"offset": np.log(D["years"].to_numpy())}}
    with sklearn.config_context(enable_metadata_routing=True):
        model = BayesianGLM().set_fit_request(offset=True)
        with pytest.raises(CredoError, match=r"scoring=credo\.log_density_scorer"):
            cross_val_predict(model, X, D["k"], **given)
        scores = cross_val_score(model, X, D["k"], scoring=credo.log_density_scorer, **given)
    assert (scores > -3.5).all()


def test_every_option_and_family_that_the_source_names_exists():
    source = "".join(p.read_text("utf-8") for p in Path(credo.__file__).parent.rglob("*.py"))
    commands = get_command(app)
    parameters = (p for each in (commands, *commands.commands.values()) for p in each.params)
    options = {name for p in parameters for name in (*p.opts, *p.secondary_opts)} | {"--help"}
    assert set(re.findall(r"(?<=[\s(])--[a-z][a-z-]+", source)) <= options
    assert set(re.findall(r"family=['\"](\w+)", source)) <= {*FAMILIES, "auto"}

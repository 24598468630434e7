"""`credo.pool`, for tables that were imputed elsewhere."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import credo
from benchmarks.imputation import simulated
from credo.cli.main import app


def copies(name, count=6, rows=200):
    data, random = simulated(name, np.random.default_rng(0), rows), np.random.default_rng(1)
    data["z"] = 40 + 3 * data["z"]
    return [
        data.assign(x=100 + data["x"].fillna(pd.Series(random.normal(size=rows))))
        for _ in range(count)
    ]


@pytest.mark.filterwarnings("ignore::credo.CredoWarning")
@pytest.mark.parametrize(
    ("name", "formula", "keywords"),
    [
        ("gaussian", "y ~ x * z + I(x**2)", {}),
        ("gaussian", "y ~ x + z", {"prior": credo.Flat(), "robust": True}),
        ("gaussian", "y ~ x * z + (1 | g)", {}),
        ("logistic", "y ~ x * z", {"method": "refined"}),
        ("logistic", "y ~ x + (1 | g)", {}),
        ("poisson", "C(minimum(y, 2)) ~ x * z", {}),
        ("cox", "Surv(y, event) ~ x + strata(z)", {}),
    ],
)
def test_the_pooled_posterior_follows_rubins_rules(name, formula, keywords):
    tables = copies(name)
    fits = [credo.fit(formula, table, **keywords) for table in tables]
    pooled, rows = credo.pool(fits), tables[0][:3]
    questions = [lambda fit: fit.summary().loc[fit.posterior.names]]
    questions += [lambda fit: fit.group_effects()] * ("|" in formula)
    questions += [lambda fit: fit.survival(rows, [0.5])] * (name == "cox")
    questions += [lambda fit: fit.predict(rows, "link")] * (name != "poisson")
    for ask in questions:
        means, sds = np.array([ask(fit)[["mean", "sd"]].T for fit in fits]).swapaxes(0, 1)
        total = np.sqrt((sds**2).mean(axis=0) + 7 / 6 * means.var(axis=0, ddof=1))
        assert np.abs((ask(pooled)["mean"] - means.mean(axis=0)) / total).max() < 0.04
        assert_allclose(ask(pooled)["sd"], total, rtol=0.03)
    means, ours = np.array([fit.posterior.mean() for fit in fits]), questions[0](pooled)
    between = 7 / 6 * means.var(axis=0, ddof=1)
    assert_allclose(ours["missing_information"], between / ours["sd"] ** 2)


def test_unlike_fits_are_refused():
    first, second = copies("gaussian", 2)
    fit = credo.fit("y ~ x", first)
    for other, message in {
        credo.fit("y ~ x + z", second): "differ in formula",
        credo.fit("y ~ x", second[:100]): "use merge",
        credo.fit("y ~ x", second, prior=credo.Flat()): "differ in prior",
        None: "results of credo.fit",
    }.items():
        with pytest.raises(credo.CredoError, match=message):
            credo.pool([fit, other])
    with pytest.raises(credo.CredoError, match="give their knots"):
        credo.pool([credo.fit("y ~ bs(x, df=5)", table) for table in (first, second)])


@pytest.mark.parametrize("name", ["gaussian", "logistic", "poisson"])
def test_merge_points_to_pool_only_for_copies(name, random):
    tables = [own.assign(w=np.sin(own.index)) for own in copies(name, 2)]
    first, second = (credo.fit("y ~ x + w", table, family=name) for table in tables)
    with pytest.raises(credo.CredoError, match=r"credo\.pool"):
        first.merge(second)
    if name == "logistic":  # another batch may well have as many events
        other = tables[1].assign(y=random.permutation(tables[1]["y"]))
        assert "400" in str(first.merge(credo.fit("y ~ x + w", other)))


def test_the_command(tmp_path):
    for at, table in enumerate(copies("gaussian", 3)):
        credo.fit("y ~ x", table).save(tmp_path / f"copy{at}.credo")
    words = ["pool", str(tmp_path / "copy*.credo"), "-o", str(tmp_path / "pooled.credo")]
    assert "3 completed tables" in CliRunner().invoke(app, words).stdout
    assert "missing_information" in credo.load(tmp_path / "pooled.credo").summary()

"""A known covariance among a grouping factor's levels."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import credo
from credo import CredoError
from credo.cli.main import app

NAMES = [f"s{at}" for at in range(12)]


def relatedness(rank):
    root = np.random.default_rng(0).normal(size=(12, rank)) / rank**0.5
    return pd.DataFrame(root @ root.T, NAMES, NAMES)


K = relatedness(20)


def table(rows=60):
    """The last two species have no rows."""
    random = np.random.default_rng(1)
    codes, x = np.arange(rows) % 10, random.normal(5, 2, rows)
    a = 0.3 * (x - 5) + random.multivariate_normal(np.zeros(12), K)[codes]
    data = {"species": np.array(NAMES)[codes], "x": x, "y": a + random.normal(0, 0.5, rows)}
    return pd.DataFrame(data | {"k": random.poisson(np.exp(a)), "site": np.arange(rows) % 7})


DATA = table()


def fit(covariance=K, formula="y ~ x + (1 | species)", data=DATA, **settings):
    return credo.fit(formula, data, covariance={"species": covariance}, **settings)


@pytest.mark.parametrize("rank", [20, 5])
def test_against_dense_algebra(rank):
    known, prior = relatedness(rank), {"x": credo.Normal(0, 2), "Intercept": credo.Normal(0, 3)}
    found = fit(known, prior=prior, noise_sd=0.5, robust=False)
    posterior = found._model.posteriors[0]
    Z = (DATA["species"].to_numpy()[:, None] == np.array(NAMES)).astype(float)
    X, means, squares, logs = np.column_stack([np.ones(60), DATA["x"]]), [], [], []
    for sd in np.exp(posterior.nodes.points[:, 0]):
        cross = sd**2 * known.to_numpy() @ Z.T
        whole = X @ np.diag([9, 4]) @ X.T + Z @ cross + 0.25 * np.eye(60)
        means.append(cross @ np.linalg.solve(whole, DATA["y"]))
        variances = sd**2 * np.diag(known) - np.diag(cross @ np.linalg.solve(whole, cross.T))
        squares.append(variances + means[-1] ** 2)
        logs.append(stats.multivariate_normal(np.zeros(60), whole).logpdf(DATA["y"]))
    logs += posterior.nodes.log_cells + posterior.prior.log_hyperprior(posterior.nodes.points)
    weights = np.exp(logs - found.log_evidence)
    assert_allclose(weights, posterior.weights, atol=1e-8)
    effects = found.group_effects().loc[[f"1|species[{name}]" for name in NAMES]]
    assert_allclose(effects["mean"], weights @ means, atol=1e-8)
    assert_allclose(effects["sd"] ** 2, weights @ squares - (weights @ means) ** 2, atol=1e-8)


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y ~ x + (x | species)", {}),
        ("k ~ x + (1 | species)", {"family": "poisson", "method": "ep"}),
    ],
)
def test_a_multiple_of_the_identity_is_the_ordinary_model(formula, settings):
    plain = credo.fit(formula, DATA, robust=False, **settings)
    scaled = fit(pd.DataFrame(4 * np.eye(12), NAMES, NAMES), formula, robust=False, **settings)
    new = DATA[:3].assign(species="s11")
    for groups in ("fitted", "population"):
        expected, found = (own.predict(new, "link", groups=groups) for own in (plain, scaled))
        assert_allclose(found, expected, atol=0.03 * expected["sd"].min())
    sds = (own.summary().loc["sd(1|species)", "mean"] for own in (plain, scaled))
    assert next(sds) == pytest.approx(2 * next(sds), rel=0.03)


def test_every_form_of_the_table_and_the_file(tmp_path):
    expected, shuffled = fit().summary(), K.iloc[::-1, [*range(3, 12), 0, 1, 2]]
    shuffled.to_csv(tmp_path / "k.csv")
    K.to_csv(tmp_path / "bare.csv", index=False)
    for form in (shuffled, tmp_path / "k.csv", tmp_path / "bare.csv", K.reset_index()):
        assert_allclose(fit(form).summary(), expected, rtol=1e-7)
    numbered = DATA.assign(species=DATA["species"].str[1:].astype(int))
    assert_allclose(fit(pd.DataFrame(K.to_numpy()), data=numbered).summary(), expected, rtol=1e-6)
    DATA.to_csv(tmp_path / "data.csv", index=False)
    command = [
        "fit",
        "y ~ x + (1 | species)",
        str(tmp_path / "data.csv"),
        "-o",
        str(tmp_path / "m"),
    ]
    done = CliRunner().invoke(app, [*command, "--covariance", f"species={tmp_path / 'k.csv'}"])
    assert done.exit_code == 0, done.output
    assert_allclose(credo.load(tmp_path / "m").predict(DATA), fit().predict(DATA), rtol=1e-7)


def test_one_row_a_level_and_a_rounded_singular_matrix():
    found = fit(relatedness(5).round(6), data=DATA[:10])
    found.save(file := io.BytesIO())
    assert repr(credo.load(io.BytesIO(file.getvalue()))) == repr(found)
    assert_allclose(found.summary(), fit(relatedness(5), data=DATA[:10]).summary(), atol=1e-3)


def changed(row, column, value, both=True):
    known = K.copy()
    known.loc[row, column] = value
    known.loc[column, row] = value if both else K.loc[column, row]
    return known


@pytest.mark.parametrize(
    ("known", "words"),
    [
        (changed("s1", "s4", 0.9, both=False), "not symmetric: row 's1', column 's4'"),
        (changed("s1", "s4", 9.0), "not positive semidefinite.*'s[14]'"),
        (changed("s1", "s4", np.nan), "no number in row 's1', column 's4'"),
        (changed("s2", "s2", -1.0), "'s2' the variance -1"),
        (K.drop(index="s3", columns="s3"), "lacks the levels 's3'"),
        (K.rename(index={"s3": "t3"}), "column for 's3', but no row"),
        (K[:5], "must be square"),
        (K.to_numpy(), "needs labels"),
    ],
)
def test_a_bad_covariance_is_refused_by_its_level_or_cell(known, words):
    with pytest.raises(CredoError, match=words):
        fit(known)


def test_a_level_or_a_factor_that_it_lacks_is_refused():
    with pytest.raises(CredoError, match=r"'dodo'.*add it to the known covariance"):
        fit().predict(DATA[:1].assign(species="dodo"))
    with pytest.raises(CredoError, match="those are 'site'"):
        fit(formula="y ~ x + (1 | site)")

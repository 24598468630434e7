import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from simulate import TABLE as DATA

import credo
from credo import CredoError, CredoWarning, Flat, Normal


@pytest.mark.parametrize(
    "terms",
    [
        "g * h + x:g",
        "0 + g + h",
        "g / h + flag",
        "(x + g + h) ** 2 - x:h",
        "`my z` + np.log(x) + I(x ** 2) + {x * k}",
        "C(k) + scale(x) + center(`my z`):h",
        "poly(x, 3) + bs(`my z`, df=5)",
        "bs(x, knots=[2, 3], degree=2):h",
        "C(g, Treatment('b')) + C(k, contr.sum):x",
    ],
)
def test_terms_names_and_columns_are_formulaics(terms):
    matrix = formulaic.model_matrix(terms, DATA).astype(float)
    estimate = np.linalg.lstsq(matrix, DATA["y"])[0]
    fit = credo.fit(f"y ~ {terms}", DATA, prior=Flat())
    assert fit.posterior.names == list(matrix.columns)
    assert_allclose(fit.posterior.mean(), estimate, rtol=1e-7)
    assert_allclose(fit.predict(DATA[5:6])["mean"], matrix[5:6] @ estimate)


def test_a_dot_leaves_out_columns_with_another_role():
    fit = credo.fit("log(x) ~ . - g - won - y", DATA, weights="k")
    assert fit.posterior.names == ["Intercept", "my z", "h[T.v]", "flag"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.to_dict("list"),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)).lazy(),
        lambda d: d.convert_dtypes(),
        lambda d: d.astype(object),
        lambda d: d.astype({"g": "category", "k": float}).rename(columns={"x": " X"}),
    ],
)
def test_every_kind_of_table(convert):
    formula = "y ~ x + g + C(k) + flag"
    pd.testing.assert_frame_equal(
        credo.fit(formula, convert(DATA)).summary(), credo.fit(formula, DATA).summary()
    )


def test_outcomes_of_any_type_give_one_fit_that_names_the_event():
    words = DATA["won"].map({0: "no", 1: "yes"})
    plain = credo.fit("won ~ x", DATA)
    for outcome, event in ((DATA["won"] == 1, "True"), (words, "yes"), (DATA["won"] + 1, "2")):
        fit = credo.fit("won ~ x", DATA.assign(won=outcome))
        assert_allclose(fit.summary(), plain.summary())
        assert f"won = {event}" in str(fit)
    reversed_order = DATA.assign(won=pd.Categorical(words, ["yes", "no"]))
    assert_allclose(
        credo.fit("won ~ x", reversed_order).posterior.mean(), -plain.posterior.mean(), 1e-6
    )
    assert (
        credo.fit("g ~ x", DATA)
        .predict(DATA)[["p_a", "p_b", "p_c"]]
        .sum(axis=1)
        .round(9)
        .eq(1)
        .all()
    )


def test_priors_by_term_weights_offsets_and_known_noise():
    fit = credo.fit(
        "y ~ x + g", DATA, prior={"g": Normal(0, 2), "x": Flat()}, offset="2 * x", noise_sd="k"
    )
    F = np.column_stack([np.ones(240), DATA["x"], DATA["g"] == "b", DATA["g"] == "c"])
    weighted = F.T / DATA["k"].to_numpy() ** 2
    S = np.linalg.inv(weighted @ F + np.diag([0, 0, 0.25, 0.25]))
    assert_allclose(fit.posterior.mean(), S @ weighted @ (DATA["y"] - 2 * DATA["x"]))
    assert_allclose(fit.predictive(DATA).var(), np.diag(F @ S @ F.T) + DATA["k"] ** 2)
    repeated = DATA.loc[DATA.index.repeat(DATA["k"])]
    assert_allclose(
        credo.fit("y ~ x", DATA, weights="k").summary(), credo.fit("y ~ x", repeated).summary()
    )


def test_contrasts_effects_ratios_and_draws():
    fit = credo.fit("y ~ x + g", DATA)
    recoded = credo.fit("y ~ x + C(g, Treatment('c'))", DATA, prior=Flat()).summary().iloc[3]
    assert_allclose(credo.fit("y ~ x + g", DATA, prior=Flat()).contrast("g[T.b] - g[T.c]"), recoded)
    assert_allclose(fit.effect(DATA, "x", 1, 2).iloc[0], fit.summary().loc["x"])
    assert list(fit.effect(DATA, "g").index) == ["g: a to b", "g: a to c"]
    odds = credo.fit("won ~ x + h", DATA)
    low, high = (odds.predictive(DATA.assign(x=x), "mean").mean().mean() for x in (2, 4))
    assert odds.effect(DATA, "x", 2, 4)["mean"].item() == pytest.approx(high - low, abs=2e-3)
    ratios = np.exp(odds.posterior.sample(200_000, 0))
    assert_allclose(
        odds.summary(exponentiate=True)[["mean", "sd"]].T,
        [ratios.mean(0), ratios.std(0)],
        rtol=0.02,
    )
    draws = fit.to_arviz(20_000, 0)["posterior"]
    for name, row in fit.summary().iterrows():
        assert float(draws[name].std()) == pytest.approx(row["sd"], rel=0.03)


def test_missing_rows_are_counted_and_keep_their_place():
    holes = DATA.assign(x=DATA["x"].mask(DATA.index < 3), g=DATA["g"].mask(DATA.index == 9))
    with pytest.warns(credo.DataWarning):
        fit = credo.fit("y ~ scale(x) + g", holes)
    assert_allclose(fit.summary(), credo.fit("y ~ scale(x) + g", holes.dropna()).summary())
    with pytest.warns(credo.DataWarning):
        table = fit.predict(holes[::-1])
    assert list(table.index[table["mean"].isna()]) == [9, 2, 1, 0]
    assert len(fit.loo(holes).pointwise) == 236
    with pytest.raises(CredoError, match=r"4 of 240.*'x' 3, 'g' 1.*row 0"):
        credo.fit("y ~ x + g", holes, missing="error")


def test_new_rows_are_coded_as_the_old_were():
    fit = credo.fit("y ~ k + bs(x, df=4)", DATA.astype({"k": "category"}))
    assert_allclose(fit.predict(DATA), fit.predict(DATA.astype({"k": "category"})))
    beyond = fit.predict({"k": [1] * 3, "x": [6, 7, 8]}, kind="mean")
    assert np.diff(beyond["mean"], 2) == pytest.approx(0, abs=1e-9)
    with pytest.raises(CredoError, match="'k' has the level '9' in row 1"):
        fit.predict({"k": [1, 9], "x": [2, 2]})


def test_many_levels_are_stored_sparse(random):
    data = pd.DataFrame({"g": np.arange(3000) % 150, "x": random.normal(size=3000)})
    data["y"] = data["g"] % 7 + data["x"] + random.normal(size=3000)
    fit = credo.fit("y ~ C(g) + x", data, prior=Flat())
    assert fit._fitted.training_rows(data).X.nnz < 6000
    assert_allclose(
        fit.posterior.mean(),
        np.linalg.lstsq(formulaic.model_matrix("C(g) + x", data), data["y"])[0],
    )


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ __import__('os').getcwd()", "not allowed"),
        ("y ~ I(x.__class__)", "not allowed"),
        ("y ~ I((lambda: 1)())", "not allowed"),
        ("y ~ I([c for c in x])", "not allowed"),
        ("y ~ C(g, levels=open('f'))", "not allowed"),
        ("np.load('f') ~ x", "not allowed"),
        ("y ~ I(9 ** 9 ** 9 * x)", "infinity in row 0"),
        ("y ~ " + "(" * 40 + "x" + ")" * 40, "nested"),
        ("y ~ " + "x + " * 6000 + "x", "characters"),
        ("y ~ " + " * ".join(f"c{at}" for at in range(30)), "terms"),
        ("y ~ (x + g) ** 99999999", "terms"),
        ("y ~ C(x):C(`my z`):C(-x)", "GiB"),
        ("y ~ poly(x, 10 ** 9)", "not allowed"),
        ("y ~ flagg", "Did you mean 'flag'"),
        ("y ~ log(`my z`)", "NaN in row"),
        ("y ~ log(g)", "must hold numbers"),
        ("y ~ x +", "Cannot read"),
        ("x + y", "outcome"),
        ("y ~ s(k)", "too few distinct"),
        ("y ~ s(x):g", "term of its own"),
    ],
)
def test_bad_formulas(formula, words):
    with pytest.raises(CredoError, match=words):
        credo.fit(formula, DATA)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (DATA["x"].astype(object).mask(DATA.index == 17, "unknown"), "'unknown' in row 17"),
        (DATA["x"].map("${:.2f}".format), "numbers as text"),
        (DATA["g"].mask(DATA.index == 4, "A"), "letter case"),
        ([f"id{at}" for at in range(240)], "identifier"),
        ("same", "only one level"),
    ],
)
def test_text_that_should_not_become_categories(column, words):
    with pytest.raises(CredoError, match=words):
        credo.fit("y ~ c", DATA.assign(c=column))


@pytest.mark.parametrize(
    ("formula", "data", "options", "kind"),
    [
        ("won ~ x + z", DATA.assign(z=DATA["won"] * DATA["flag"]), {}, credo.SeparationWarning),
        (
            "won ~ x + z + (1 | g)",
            DATA.assign(z=DATA["won"] * DATA["flag"]),
            {},
            credo.SeparationWarning,
        ),
        ("y ~ x + z", DATA.assign(z=2 * DATA["x"]), {}, credo.CollinearityWarning),
        ("y ~ x + z", DATA.assign(z=DATA["x"] + DATA["my z"] / 100), {}, credo.CollinearityWarning),
        ("y ~ x", DATA, {"prior": Normal(0.5, 0.01)}, credo.PriorWarning),
        ("y ~ x", DATA, {"prior": Normal(-2, 0.3)}, credo.PriorWarning),
        ("y ~ x + g + `my z`", DATA[:10], {}, credo.ModelFitWarning),
        ("n ~ x", DATA.assign(n=DATA["k"] ** 4), {"family": "poisson"}, credo.ModelFitWarning),
    ],
)
def test_warnings(formula, data, options, kind):
    with pytest.warns(kind):
        fit = credo.fit(formula, data, **options)
    assert "Warning" in str(fit)


def test_printing_is_narrow_and_keeps_text_as_text():
    data = DATA.assign(g=DATA["g"].replace({"b": "b<img src=x>\x1b[2J" + "long " * 30}))
    fit = credo.fit("y ~ g", data)
    assert max(map(len, str(fit).splitlines())) <= 80
    assert "\x1b" not in str(fit)
    assert "<img" not in fit._repr_html_()
    assert all(word in str(fit) for word in ("gaussian", "exact", "240", "Weak", "HalfCauchy"))


@pytest.mark.parametrize("kind", ["coefficients", "effects", "calibration", "residuals"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "auto"), ("won", "auto"), ("k", "poisson")])
def test_plots(kind, outcome, family):
    figure = credo.fit(f"{outcome} ~ x + g", DATA, family=family).plot(kind, DATA)
    assert len(figure.axes) == (2 if kind == "effects" else 1)
    assert all(axes.has_data() and axes.get_xlabel() for axes in figure.axes)


def test_a_column_name_in_one_warning_does_not_silence_another():
    data = DATA.assign(separator=(DATA["x"] + DATA["my z"] / 100).mask(DATA.index == 0))
    with pytest.warns(CredoWarning) as raised:
        credo.fit("y ~ x + separator", data)
    assert [each.category for each in raised] == [credo.DataWarning, credo.CollinearityWarning]

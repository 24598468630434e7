"""Messages name the true cause, and a warning comes only where it is worth reading."""

import io
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulate import TABLE, problem

import credo
from credo import CredoError

DATA = TABLE.assign(**{"unit price": TABLE["x"], "pre-test": TABLE["x"], "Solar.R": TABLE["x"]})
DATA = DATA.assign(**{"cost%": TABLE["x"], "pre": 1.0, "test": 2.0})


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ unit price", "write `unit price`"),
        ("y ~ log(unit price)", "write `unit price`"),
        ("y ~ k + pre-test", "write `pre-test`"),
        ("y ~ cost%", "write `cost%`"),
    ],
)
def test_other_spellings_get_credos(formula, words):
    with pytest.raises(CredoError, match=words):
        credo.fit(formula, DATA)


@pytest.mark.filterwarnings("ignore::credo.CollinearityWarning")
def test_rs_powers_and_dotted_names_work():
    assert_allclose(
        credo.fit(
            "y ~ Solar.R + I(Solar.R^2 + 1) + log(Solar.R)", DATA, prior=credo.Flat()
        ).summary()[:1],
        credo.fit("y ~ x + I(x**2 + 1) + log(x)", DATA, prior=credo.Flat()).summary()[:1],
    )


def test_contrasts():
    fit = credo.fit('y ~ x + C(g, Treatment("b")) + h', DATA)
    assert_allclose(fit.contrast('C(g,Treatment("b"))[T.a]'), fit.summary().iloc[2])
    assert_allclose(fit.contrast("h[T.v] - h[T.u]"), fit.summary().loc["h[T.v]"])
    for text, words in (
        ("x > 2", "'x > 2' is a comparison"),
        ("exp(x)", r"'exp\(x\)' is neither a coefficient"),
        ("xx", "Did you mean 'x'"),
    ):
        with pytest.raises(CredoError, match=words):
            fit.contrast(text)


@pytest.mark.parametrize("options", [{"trials": "n"}, {"family": "poisson"}])
def test_few_cells_of_many_trials_are_not_few_rows(options):
    cells = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "k": [900, 1000, 1100, 1250], "n": [200_000] * 4}
    assert not credo.fit("k ~ a * b", cells, **options).warnings


@pytest.mark.parametrize("kind", [credo.BayesianLinearRegression, credo.BayesianLogisticRegression])
def test_shrinkage_expects_all_levels_and_empty_buckets(kind):
    X = pd.get_dummies(DATA[["x", "g"]], dtype=float).assign(empty=0.0)
    assert np.isfinite(kind().fit(X, DATA["won"]).partial_fit(X, DATA["won"]).coef_).all()


def test_updates_do_not_repeat_a_warning(tmp_path):
    X = problem("logistic", 300)[0]
    model = credo.BayesianLogisticRegression(credo.Normal(0, 1))
    with pytest.warns(credo.SeparationWarning) as raised:  # noqa: PT031
        for part in np.split(X, 5):
            model.partial_fit(part, part[:, 0] > 0).save(tmp_path / "model", keep_rows=True)
            model = credo.load(tmp_path / "model")
    assert len(raised) == 1
    with pytest.warns(credo.CollinearityWarning):
        fit = credo.fit("won ~ x + I(2 * x)", DATA)
    assert fit.update(DATA).warnings == fit.warnings


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("terms", ["1", "x", "x * k", "scale(x)"])
@pytest.mark.parametrize(
    "options", [{}, {"noise_sd": 1}, {"family": "poisson"}, {"prior": credo.Shrinkage()}]
)
@pytest.mark.slow
def test_very_few_rows_raise_no_other_librarys_warnings(rows, terms, options):
    pytest.importorskip("matplotlib.pyplot")  # what it says on import is not about the fit
    data = pd.DataFrame({"y": [3, 5, 4], "x": [1.0, 2.5, 2], "k": [0, 1, 3]})[:rows]
    with warnings.catch_warnings(record=True, action="always") as raised, suppress(CredoError):
        fit = credo.fit(f"y ~ {terms}", data, **{"family": "gaussian"} | options)
        str(fit), fit.predict(data), fit.loo(data), fit.check(data), fit.to_arviz
        for kind in ("coefficients", "calibration", "residuals", "effects"):
            fit.plot(kind, data).savefig(io.BytesIO())
    assert [str(each) for each in raised if not issubclass(each.category, credo.CredoWarning)] == []


def test_an_sd_has_no_chance_of_being_positive_in_print():
    lines = {
        line.split()[0]: line.split()[1:]
        for line in str(credo.fit("y ~ x + (x | g)", DATA)).splitlines()
        if line
    }
    assert [len(lines[name]) for name in ("x", "sigma", "sd(x|g)", "cor(1,x|g)")] == [5, 4, 4, 5]

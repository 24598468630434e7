"""Cases beside the headline ones, where a fit could fall off its fast path."""

import compileall
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

import credo
from benchmarks import reference
from benchmarks.problems import MILLION, estimator, posterior_sds, simulate
from benchmarks.scaling import write_parquet
from benchmarks.tables import ratio_row
from benchmarks.timing import CREDO, Measured, Process, in_r, race
from credo.rows import products


def negative_binomial():
    X, y = simulate("poisson", MILLION, 50)
    poisson, model = estimator("poisson"), credo.BayesianGLM("negative_binomial")
    wide = np.random.default_rng(1).negative_binomial(3, 3 / (3 + poisson.fit(X, y).predict(X)))
    runs = race(
        {"": partial(posterior_sds, model, X, wide), "peer": partial(posterior_sds, poisson, X, y)}
    )
    ratio_row("negative binomial 1,000,000 x 50", "credo's Poisson", *runs.values())


def rare_level():
    X, y = simulate("poisson", MILLION, 50)
    for prior, rows in (("auto", 30), (credo.Weak(), 200), (credo.Weak(), 30)):
        model, rare = estimator("poisson", prior=prior), X.copy()
        rare[:, 0] = np.arange(MILLION) % (MILLION // rows) == 7
        runs = race({n: partial(posterior_sds, model, M, y) for n, M in enumerate((rare, X))})
        case = f"Poisson 1,000,000 x 50, a level of {rows} rows" + ", `Weak()`" * (prior != "auto")
        ratio_row(case, "the same without it", *runs.values())


def without_the_kernel():
    X, y = simulate("logistic", MILLION, 100)
    peer = LogisticRegression(C=np.inf, tol=3e-5)
    calls = {
        "": partial(posterior_sds, estimator("logistic"), X, y),
        "peer": partial(peer.fit, X, y),
    }
    with patch.object(products, "LANES", 0):
        runs = race(calls, budget=8)
    ratio_row("logistic 1,000,000 x 100, no kernel", "scikit-learn lbfgs", *runs.values())


def _processes(case, ours, name, theirs):
    ratio_row(case, name, *race({"": ours, "peer": theirs}).values())


def from_parquet():
    with tempfile.TemporaryDirectory() as folder:
        write_parquet(path := str(Path(folder) / "rows.parquet"), 20)
        ours = Process(CREDO, "fit", "logistic ~ " + "+".join(f"x{at}" for at in range(20)), path)
        theirs = Process(f"from pyarrow import parquet; parquet.read_table({path!r})")
        _processes("logistic, Parquet 20,000,000 x 20", ours, "`read_table`", theirs)


def start_up():
    compileall.compile_dir(Path(credo.__file__).parent, quiet=1)  # as installing a wheel does
    path, pandas = str(reference.path("sleepstudy")), Process("import pandas")
    with tempfile.TemporaryDirectory() as folder:
        model = str(Path(folder) / "model")
        for words in (("fit", "Reaction ~ Days", path, "-o", model), ("predict", model, path)):
            case = f"`credo {words[0]}` on 180 rows"
            _processes(case, Process(CREDO, *words), "`import pandas`", pandas)
    libraries = Process("import formulaic, pandas, scipy.linalg, scipy.special, typer")
    _processes("importing credo's libraries", libraries, "`import pandas`", pandas)


def small_groups():
    import statsmodels.formula.api as smf

    data, formula = reference.table("sleepstudy"), "Reaction ~ Days + (Days | Subject)"
    mixed = partial(smf.mixedlm, "Reaction ~ Days", data, groups="Subject", re_formula="~Days")
    assert np.allclose(mixed().fit().fe_params, credo.fit(formula, data).posterior.mean(), 0.01)
    runs = race({"": lambda: credo.fit(formula, data).summary(), "peer": lambda: mixed().fit()})
    ratio_row("sleepstudy", "statsmodels MixedLM", *runs.values())
    seconds = in_r(data, "lme4", f"lmer({formula}, d)", repeats=21)
    ratio_row("sleepstudy", "lmer", runs[""], Measured(seconds, np.nan))


CASES = [negative_binomial, rare_level, without_the_kernel, from_parquet]
CASES += [start_up, small_groups] if reference.SHARED.is_dir() else []

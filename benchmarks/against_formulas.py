"""Formulas and the command line against statsmodels and Bambi. These need the public data."""

import logging
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import credo
from benchmarks import reference
from benchmarks.timing import Measured, duration, once, race, ratio_row

DIAMONDS = "np.log(price) ~ np.log(carat) + cut + color + clarity"


def _process(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def command_line():
    import statsmodels.formula.api as smf

    path, data = str(reference.path("diamonds")), reference.table("diamonds")
    with tempfile.TemporaryDirectory() as folder:
        credo.fit(DIAMONDS, path).save(Path(folder) / "model")
        fit, peer = credo.load(Path(folder) / "model"), smf.ols(DIAMONDS, data).fit()
    assert np.allclose(fit.predict(data[:99])["mean"], peer.predict(data[:99]), atol=1e-4)
    script = "import numpy as np, pandas as pd, statsmodels.formula.api as smf; "
    script += f"print(smf.ols({DIAMONDS!r}, pd.read_csv({path!r})).fit().summary())"
    for case, ours, name, theirs, target in (
        (
            "`credo fit` on diamonds",
            _process("-m", "credo", "fit", DIAMONDS, path),
            "statsmodels",
            _process("-c", script),
            1,
        ),
        (
            "`credo --help`",
            _process("-m", "credo", "--help"),
            "`import sklearn.linear_model`",
            _process("-c", "import sklearn.linear_model"),
            2,
        ),
        (
            "one row from a loaded fit",
            partial(fit.predict, data[:1]),
            "statsmodels",
            partial(peer.predict, data[:1]),
            1,
        ),
    ):
        runs = race({"": ours, "peer": theirs}, 1)
        ratio_row(case, name, runs[""], runs["peer"], target)
    data = reference.table("sleepstudy")
    mixed = partial(smf.mixedlm, "Reaction ~ Days", data, groups="Subject", re_formula="~Days")
    runs = race(
        {
            "": lambda: reference.nuts_fit("sleepstudy", data)[0].summary(),
            "peer": lambda: mixed().fit(),
        }
    )
    assert np.allclose(
        mixed().fit().fe_params, reference.nuts_fit("sleepstudy")[0].posterior.mean(), rtol=0.01
    )
    ratio_row("sleepstudy", "statsmodels MixedLM", runs[""], runs["peer"], 0.5)


def _bambi_cases():
    """Name, table, credo's formula and options, Bambi's formula and family, target."""
    table = reference.table
    pima, sonar = (" + ".join(table(name).columns[:-1]) for name in ("pima", "sonar"))
    schools = table("posteriordb/eight_schools")
    cases = [
        ("pima", f"diabetes ~ {pima}", {}, None, "bernoulli", 100),
        ("sonar", f"y ~ {sonar}", {}, None, "bernoulli", 100),
        ("diamonds", DIAMONDS, {}, None, "gaussian", 100),
        ("sleepstudy", "Reaction ~ Days + (1 + Days | Subject)", {}, None, "gaussian", 20),
        ("penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", {}, None, "gaussian", 20),
        (
            "cbpp",
            "incidence ~ C(period) + (1 | herd)",
            {"trials": "size"},
            "p(incidence, size) ~ C(period) + (1 | herd)",
            "binomial",
            20,
        ),
        (
            "contraception",
            "use ~ age + urban + (1 | district)",
            {},
            "use['Y'] ~ age + urban + (1 | district)",
            "bernoulli",
            20,
        ),
    ]
    for name, formula, options, theirs, family, target in cases:
        yield name, table(name), formula, options, theirs or formula, family, target
    # Bambi has no known noise by row; an offset on the log of sigma is the same model.
    schools = schools.assign(log_se=np.log(schools["se"]))
    theirs = ("y ~ 1 + (1 | school)", "sigma ~ 0 + offset(log_se)")
    yield "eight schools", schools, theirs[0], {"noise_sd": "se"}, theirs, "gaussian", 20


def samplers():
    if not find_spec("bambi"):
        print("Bambi is not installed: run with PYTHON=python3.12 or later.", file=sys.stderr)
        return
    import bambi
    import nutpie

    logging.disable(logging.WARNING)
    for name, data, formula, options, theirs, family, target in sorted(
        _bambi_cases(), key=lambda case: len(case[1])
    ):
        last = {}

        def sample(draws=1000, data=data, theirs=theirs, family=family, last=last):
            written = bambi.Formula(*theirs) if isinstance(theirs, tuple) else theirs
            # credo's own priors for logistic slopes; elsewhere the data outweigh the priors.
            slopes = data.columns[:-1] if family == "bernoulli" and "|" not in theirs else []
            priors = {c: bambi.Prior("Normal", mu=0, sigma=2.5 / data[c].std()) for c in slopes}
            model = bambi.Model(written, data, family=family, priors=priors)
            model.build()
            compiled = nutpie.compile_pymc_model(model.backend.model)
            run = partial(nutpie.sample, compiled, progress_bar=False, seed=0)
            run = run if draws == 1000 else partial(run, draws=draws, tune=draws)
            last["sampling"] = once(lambda: last.update(trace=run()), memory=False).seconds

        def ours(data=data, formula=formula, options=options):
            return credo.fit(formula, data, **options).summary()

        sample(draws=5)  # fills the compile cache
        runs, table = race({"": ours, "peer": sample}, 0), ours()
        draws = last["trace"]["posterior"]
        for slope in set(table.index) & set(draws) - {"Intercept"}:
            assert abs(draws[slope].mean() - table.loc[slope, "mean"]) < table.loc[slope, "sd"], (
                slope
            )
        peer = f"Bambi with nutpie (sampling alone: {duration(last['sampling'])})"
        ratio_row(f"{name} by formula", peer, runs[""], Measured(runs["peer"].seconds, 0), target)


CASES = [command_line, samplers] if reference.SHARED.is_dir() else []

"""Formulas and the command line against statsmodels and Bambi. These need the public data."""

import logging
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import credo
from benchmarks import reference
from benchmarks.tables import duration, ratio_row
from benchmarks.timing import CREDO, Process, once, race

DIAMONDS = "np.log(price) ~ np.log(carat) + cut + color + clarity"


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
            Process(CREDO, "fit", DIAMONDS, path),
            "statsmodels",
            Process(script),
            1,
        ),
        (
            "`credo --help`",
            Process(CREDO, "--help"),
            "`import sklearn.linear_model`",
            Process("import sklearn.linear_model"),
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
        runs = race({"": ours, "peer": theirs}, budget=1)
        ratio_row(case, name, runs[""], runs["peer"], target)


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


def _against_bambi(name, data, formula, options, theirs, family, target):
    import bambi
    import nutpie

    written = bambi.Formula(*theirs) if isinstance(theirs, tuple) else theirs
    rows = credo.fit(formula, data, **options).posterior.names[1:]
    slopes = {row.partition("[")[0] for row in rows} if family != "gaussian" else ()
    # Bambi's own priors for log odds are firm, so it gets credo's. A level's sd is near 0.4.
    spreads = {term: data[term].std() if term in rows else 0.4 for term in slopes}
    priors = {term: bambi.Prior("Normal", mu=0, sigma=2.5 / sd) for term, sd in spreads.items()}
    traces, sampling = [], []

    def sample(**settings):
        model = bambi.Model(written, data, family=family, priors=priors)
        model.build()
        compiled = nutpie.compile_pymc_model(model.backend.model)
        run = partial(nutpie.sample, compiled, progress_bar=False, seed=0, **settings)
        sampling.append(once(lambda: traces.append(run()), memory=False).seconds)

    def ours():
        return credo.fit(formula, data, **options).summary()

    def check():
        table, draws = ours(), traces[-1]["posterior"]
        terms = table.index.str.replace(r"\[.*", "", regex=True)
        # These draws have the intercept at the column means, so it counts only where it is alone.
        for term in set(terms) & set(draws) - {"Intercept"} or {"Intercept"}:
            own = table[terms == term]
            gaps = (draws[term].mean(("chain", "draw")).values - own["mean"]) / own["sd"]
            assert gaps.abs().max() < 0.5, gaps

    sample(draws=5, tune=5)  # fills the compile cache
    runs = race({"": ours, "peer": sample}, check, budget=0)
    peer = f"Bambi (sampling alone: {duration(np.median(sampling[1:]))})"
    ratio_row(f"{name} by formula", peer, runs[""], runs["peer"], target)


def samplers():
    if not find_spec("bambi"):
        print("Bambi is not installed: run with PYTHON=python3.12 or later.", file=sys.stderr)
        return
    logging.disable(logging.WARNING)
    for case in sorted(_bambi_cases(), key=lambda case: len(case[1])):
        _against_bambi(*case)


CASES = [command_line, samplers] if reference.SHARED.is_dir() else []

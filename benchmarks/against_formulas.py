"""Formulas and the command line against statsmodels. These need the public data."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import credo
from benchmarks import reference
from benchmarks.tables import ratio_row
from benchmarks.timing import CREDO, Process, race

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
    for case, ours, name, theirs in (
        (
            "`credo fit` on diamonds",
            Process(CREDO, "fit", DIAMONDS, path),
            "statsmodels",
            Process(script),
        ),
        (
            "`credo --help`",
            Process(CREDO, "--help"),
            "`import sklearn.linear_model`",
            Process("import sklearn.linear_model"),
        ),
        (
            "one row from a loaded fit",
            partial(fit.predict, data[:1]),
            "statsmodels",
            partial(peer.predict, data[:1]),
        ),
    ):
        runs = race({"": ours, "peer": theirs}, budget=1)
        ratio_row(case, name, runs[""], runs["peer"])


CASES = [command_line] if reference.SHARED.is_dir() else []

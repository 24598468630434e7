"""Thirty problems with two to four rows a group, against plain quadrature and lme4's.

python -m benchmarks.small_groups [PATTERN]
"""

import re
import sys
from functools import partial
from itertools import cycle, product

import credo
from benchmarks.exact_groups import PRIOR, Exact, simulated, worst_errors
from benchmarks.tables import duration, header, row
from benchmarks.timing import in_r, once

FORMULA = "y ~ x + (1 | g)"


def problems():
    designs = product(("logistic", "poisson"), (600, 6000, 48_000), (1, 2, 3, 4, 5))
    for seed, ((family, rows, sd), size) in enumerate(zip(designs, cycle((2, 3, 4)))):
        name = f"{family}, {rows // size:,} groups of {size}, sd {sd}"
        yield name, family, simulated(family, rows // size, size, sd, seed)


def _summarised(fits, family, data):
    fits.append(credo.fit(FORMULA, data, family=family, prior=PRIOR, robust=False))
    fits[-1].summary()


def errors_of_levels(fit, data, exact):
    totals, expected = data.groupby("g")["y"].sum().to_numpy(), exact.effects()
    return worst_errors(fit.group_effects().groupby(totals).first().loc[expected.index], expected)


def main(pattern=""):
    _summarised([], "logistic", simulated("logistic", 60, 2, 1, 0))  # to import all that is needed
    header(
        ("problem", "method", "worst mean", "worst limit", "the same, of levels", "credo", "lme4")
    )
    for name, family, data in problems():
        if re.search(pattern, name):
            ours = once(partial(_summarised, fits := [], family, data), memory=False).seconds
            exact, fit = Exact(family, data).solve(), fits[0]
            errors = [f"{error:.3f}" for error in worst_errors(fit.summary(), exact.summary)]
            errors.append("{:.3f}; {:.3f}".format(*errors_of_levels(fit, data, exact)))
            in_lme4 = "poisson" if family == "poisson" else "binomial"
            theirs = in_r(data, "lme4", f"try(glmer({FORMULA}, d, {in_lme4}, nAGQ=25), TRUE)")
            row(name, fit.method, *errors, duration(ours), duration(theirs))


if __name__ == "__main__":
    main(*sys.argv[1:])

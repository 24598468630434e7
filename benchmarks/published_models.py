"""Mixed models from textbooks and papers, timed beside lme4 in one run.

    python -m benchmarks.published_models [PATTERN]

credo's time includes `summary()`. lme4's is that of the fitting call alone.
"""

import re
import statistics
import sys
import warnings
from functools import partial

import credo
from benchmarks import reference
from benchmarks.real_coverage import table
from benchmarks.tables import duration, figure, header, row
from benchmarks.timing import in_r, once

QUICK, SLOW = (
    0.5,
    3.0,
)  # seconds: below the first R runs several times, and above the second credo once


def cases(pattern=""):
    """Yield each model's name, formula, family in credo, table, and lme4's results."""
    for name, case in reference.values("reference/published-models").items():
        if re.search(pattern, name):
            formula, family = case["formula"], case["family"]
            family = "logistic" if family == "binomial" and "cbind" not in formula else family
            yield name, formula, family, table(name.partition("#")[0]), case["lme4"]


def seconds_of(call):
    """A first call may import modules, so only a very slow one counts."""
    if (first := once(call, memory=False).seconds) > SLOW:
        return first
    return statistics.median(once(call, memory=False).seconds for _ in range(5 - 4 * (first > 1)))


def _summarised(fits, formula, data, family):
    fits.append(credo.fit(formula, data, family=family))
    fits[-1].summary()


def _in_lme4(formula, family, data, repeats):
    if family == "gaussian":
        return in_r(data, "lme4", f"lmer({formula}, d)", repeats)
    family = "poisson" if family == "poisson" else "binomial"
    return in_r(data, "lme4", f"glmer({formula}, d, {family})", repeats)


def main(pattern=""):
    header(("model", "rows", "method", "credo", "lme4", "ratio", "warnings of approximation"))
    ratios = []
    for name, formula, family, data, published in cases(pattern):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ours = seconds_of(partial(_summarised, fits := [], formula, data, family))
        doubts = {str(w.message) for w in caught if w.category is credo.ApproximationWarning}
        theirs = _in_lme4(formula, family, data, 7 if published["seconds"] < QUICK else 1)
        ratios.append(ours / theirs)
        times = duration(ours), duration(theirs), figure(ratios[-1])
        row(name, f"{published['rows']:,}", fits[-1].method, *times, str(len(doubts)))
    print(f"\nThe median ratio is {statistics.median(ratios):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
